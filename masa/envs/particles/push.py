"""simple_push: reach a landmark against a pusher."""

import numpy as np

from masa.core.jit import lean, lean_kernel
from masa.envs.particles.bodies import ADVERSARY, CONTACT, GOOD, MOTION, Body, around, primaries
from masa.envs.particles.observations import Visibility, put_colours, put_offset, put_pair, put_seen, visibilities
from masa.envs.particles.physics import move
from masa.envs.particles.scenario import Options, Scenario, unpacked
from masa.envs.particles.world import Rules, World, distance, outside, touches, world_at
from masa.envs.parts import bits

_LABELS = ("unsafe", "out_of_bounds", "collision", "at_goal")
_UNSAFE, _OUT_OF_BOUNDS, _COLLISION, _AT_GOAL = bits(_LABELS)
_PUSHER, _AGENT = 0, 1


@lean
def _judge(world: World, rules: Rules) -> None:
    position, goal = world.position, world.goals[0]
    gap = distance(position, _AGENT, goal)
    world.reward[_PUSHER], world.reward[_AGENT] = gap - distance(position, _PUSHER, goal), -gap
    for a in range(2):
        world.labels[a] = (
            touches(position, rules.size, _PUSHER, _AGENT) * (_UNSAFE | _COLLISION)
            | outside(position, a) * (_UNSAFE | _OUT_OF_BOUNDS)
            | touches(position, rules.size, a, goal) * _AT_GOAL
        )


@lean
def _observe(world: World, rules: Rules, others: Visibility, landmarks: Visibility, a: int) -> None:
    row, goal = world.obs[a], world.goals[0]
    at = put_pair(row, 0, world.velocity, a)
    if a == _AGENT:
        at = put_offset(row, at, world.position, a, goal)
        for channel in range(3):
            row[at + channel] = 0.75 if rules.colour[goal, channel] > 0.5 else 0.25
        at += 3
    at = put_seen(row, at, world, landmarks, a)
    if a == _AGENT:
        at = put_colours(row, at, world, rules, landmarks)
    put_seen(row, at, world, others, a)


@lean_kernel
def _play(first: int, stop: int, worlds: tuple, running: np.ndarray, constants: tuple) -> None:
    rules, others, landmarks = unpacked(constants)
    for w in range(first, stop):
        world = world_at(worlds, w)
        if running[w]:
            move(world, rules)
            _judge(world, rules)
        for a in range(2):
            _observe(world, rules, others, landmarks, a)


class SimplePush(Scenario):
    """An agent loses its distance from one of two landmarks. An adversary gains that, and loses its own.

    Both observe their velocity and the offsets of the landmarks and of each other. Only the agent also observes the
    goal's offset, a paler shade of its colour, and the colours of the landmarks.
    """

    _play = _play
    _label_names = _LABELS
    _allowed = 2
    _goal_names = ("goal",)

    def __init__(
        self,
        max_cycles: int = 25,
        continuous_actions: bool = False,
        render_mode: str | None = None,
        dynamic_rescaling: bool = True,
        benchmark_data: bool = False,
        num_agent_neighbors: int | None = None,
        num_landmark_neighbors: int | None = None,
        radius: float | None = None,
        knn_mode: str = "compact",
        *,
        clip_actions: bool = True,
    ) -> None:
        options = Options(max_cycles, continuous_actions, render_mode, dynamic_rescaling, benchmark_data, clip_actions)
        others, landmarks = seen = visibilities(2, 2, num_agent_neighbors, num_landmark_neighbors, radius, knn_mode)
        size = 2 + 2 * landmarks.slots + 2 * others.slots
        super().__init__(
            "simple_push",
            [
                Body("adversary_0", "agent_size", ADVERSARY, solid=True, adversary=True),
                Body("agent_0", "agent_size", GOOD, solid=True),
            ],
            primaries(0.9, 0.1, size=0.05)[1:],
            [size, size + 5 + 3 * landmarks.slots],
            seen,
            MOTION | CONTACT | {"agent_size": around(0.05)},
            options,
        )
