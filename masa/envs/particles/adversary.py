"""simple_adversary: reach the goal without giving it away."""

import numpy as np

from masa.core.jit import lean, lean_kernel
from masa.envs.particles.bodies import ADVERSARY, GOOD, MOTION, Body, how_many, numbered
from masa.envs.particles.observations import put_offset, put_seen, visibilities
from masa.envs.particles.physics import move
from masa.envs.particles.scenario import Options, Scenario, unpacked
from masa.envs.particles.world import Rules, World, contacts, distance, nearest, outside, touches, world_at
from masa.envs.parts import bits

_LABELS = ("unsafe", "out_of_bounds", "goal_revealed", "at_goal")
_UNSAFE, _OUT_OF_BOUNDS, _GOAL_REVEALED, _AT_GOAL = bits(_LABELS)


@lean
def _judge(world: World, rules: Rules) -> None:
    position, goal = world.position, world.goals[0]
    disguised = len(position) == rules.agents + 1  # a single landmark is no secret
    for landmark in range(rules.agents, len(position)):
        disguised |= landmark != goal and contacts(position, rules.size, landmark, 1, rules.agents) > 0
    theirs, ours = distance(position, 0, goal), nearest(position, goal, 1, rules.agents)
    for a in range(rules.agents):
        world.reward[a] = theirs - ours if a else -theirs
        world.labels[a] = outside(position, a) * (_UNSAFE | _OUT_OF_BOUNDS)
        if touches(position, rules.size, a, goal):
            world.labels[a] |= _AT_GOAL if disguised or a == 0 else _AT_GOAL | _UNSAFE | _GOAL_REVEALED


@lean_kernel
def _play(first: int, stop: int, worlds: tuple, running: np.ndarray, constants: tuple) -> None:
    rules, others, landmarks = unpacked(constants)
    for w in range(first, stop):
        world = world_at(worlds, w)
        if running[w]:
            move(world, rules)
            _judge(world, rules)
        for a in range(rules.agents):
            row = world.obs[a]
            at = put_offset(row, 0, world.position, a, world.goals[0]) if a else 0
            at = put_seen(row, at, world, landmarks, a)
            put_seen(row, at, world, others, a)


class SimpleAdversary(Scenario):
    """N agents know which of N landmarks is the goal, and an adversary has to infer it from how they move.

    The adversary loses its distance from the goal. The agents gain that, and lose the distance of their nearest.
    Everybody observes the offsets of landmarks and of other agents; the good agents first that of the goal.
    """

    _play = _play
    _label_names = _LABELS
    _allowed = 3
    _goal_names = ("goal",)

    def __init__(
        self,
        N: int = 2,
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
        N = how_many("N", N)
        others, landmarks = seen = visibilities(N + 1, N, num_agent_neighbors, num_landmark_neighbors, radius, knn_mode)
        agents = [Body("adversary_0", 0.15, ADVERSARY, adversary=True), *numbered("agent", N, Body("", 0.15, GOOD))]
        size = 2 * landmarks.slots + 2 * others.slots
        super().__init__(
            "simple_adversary", agents, [Body(size=0.08)] * N, [size] + [size + 2] * N, seen, MOTION, options
        )
