"""simple_speaker_listener and simple_reference: only somebody else knows where an agent should go."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from masa.core.checks import number
from masa.core.jit import lean, lean_kernel
from masa.envs.particles.bodies import CHANNEL, GOOD, MOTION, Body, numbered, primaries
from masa.envs.particles.observations import put, put_pair, put_seen, visibilities
from masa.envs.particles.physics import move
from masa.envs.particles.scenario import Options, Scenario, unpacked
from masa.envs.particles.world import Rules, World, contacts, distance, outside, squared_distance, touches, world_at
from masa.envs.parts import bits

_LABELS = ("unsafe", "out_of_bounds", "wrong_landmark", "at_goal")
_UNSAFE, _OUT_OF_BOUNDS, _WRONG_LANDMARK, _AT_GOAL = bits(_LABELS)
_SPEAKER, _LISTENER = 0, 1


@lean
def _whereabouts(world: World, rules: Rules, a: int, goal: int) -> int:
    """The labels of a guided agent. Landmarks can overlap, so one that is on its goal is never on a wrong one."""
    labels = outside(world.position, a) * (_UNSAFE | _OUT_OF_BOUNDS)
    if touches(world.position, rules.size, a, goal):
        return labels | _AT_GOAL
    if contacts(world.position, rules.size, a, rules.agents, len(world.position)):
        return labels | _UNSAFE | _WRONG_LANDMARK
    return labels


@lean_kernel
def _play_speaker_listener(first: int, stop: int, worlds: tuple, running: np.ndarray, constants: tuple) -> None:
    rules, _, landmarks = unpacked(constants)
    for w in range(first, stop):
        world = world_at(worlds, w)
        goal = world.goals[0]
        if running[w]:
            move(world, rules)
            world.reward[_SPEAKER] = world.reward[_LISTENER] = -squared_distance(world.position, _LISTENER, goal)
            world.labels[_LISTENER] = _whereabouts(world, rules, _LISTENER, goal)
        put(world.obs[_SPEAKER], 0, rules.colour[goal], 1.0)
        row = world.obs[_LISTENER]
        at = put_pair(row, 0, world.velocity, _LISTENER)
        at = put_seen(row, at, world, landmarks, _LISTENER)
        put(row, at, world.said[_SPEAKER], rules.channel_gain)


@lean_kernel
def _play_reference(
    first: int, stop: int, worlds: tuple, running: np.ndarray, constants: tuple, local_ratio: float
) -> None:
    rules, _, landmarks = unpacked(constants)
    for w in range(first, stop):
        world = world_at(worlds, w)
        if running[w]:
            move(world, rules)
            gaps = distance(world.position, 0, world.goals[0]), distance(world.position, 1, world.goals[1])
            for a in range(2):
                world.reward[a] = -(gaps[0] + gaps[1]) / 2 * (1 - local_ratio) - gaps[1 - a] * local_ratio
                world.labels[a] = _whereabouts(world, rules, a, world.goals[a])
        for a in range(2):
            row = world.obs[a]
            at = put_pair(row, 0, world.velocity, a)
            at = put_seen(row, at, world, landmarks, a)
            at = put(row, at, rules.colour[world.goals[1 - a]], 1.0)
            put(row, at, world.said[1 - a], rules.channel_gain)


class SimpleSpeakerListener(Scenario):
    """Both agents lose the squared distance from the listener to one of three landmarks.

    The speaker cannot move, and observes that landmark's colour. The listener cannot speak, and observes its velocity,
    the offsets of the landmarks and the speaker's message.
    """

    _play = _play_speaker_listener
    _label_names = _LABELS
    _allowed = 3
    _goal_names = ("goal",)
    _words = 3

    def __init__(
        self,
        max_cycles: int = 25,
        continuous_actions: bool = False,
        render_mode: str | None = None,
        dynamic_rescaling: bool = True,
        benchmark_data: bool = False,
        *,
        clip_actions: bool = True,
    ) -> None:
        options = Options(max_cycles, continuous_actions, render_mode, dynamic_rescaling, benchmark_data, clip_actions)
        agents = [Body("speaker_0", 0.075, GOOD, moves=False, speaks=True), Body("listener_0", 0.075, GOOD)]
        landmarks = primaries(0.65, 0.15, size=0.04)
        super().__init__(
            "simple_speaker_listener", agents, landmarks, [3, 11], visibilities(2, 3), MOTION | CHANNEL, options
        )

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        """With the usual entropy bonus, these two often settle for a return of -11.5 where -7.6 is within reach."""
        explores = algorithm in ("mappo", "happo") and not self.continuous_actions
        return {**super().learner_defaults(algorithm), **({"entropy": 0.1} if explores else {})}


class SimpleReference(Scenario):
    """Each of two agents knows the other's goal among three landmarks, and loses the other's distance from it.

    `local_ratio` weighs that loss against the mean of both. An agent observes its velocity, the offsets of the
    landmarks, the colour of the other's goal and the other's message.
    """

    _play = _play_reference
    _label_names = _LABELS
    _allowed = 3
    _goal_names = ("goal of 0", "goal of 1")
    _words = 10

    def __init__(
        self,
        local_ratio: float = 0.5,
        max_cycles: int = 25,
        continuous_actions: bool = False,
        render_mode: str | None = None,
        dynamic_rescaling: bool = True,
        benchmark_data: bool = False,
        *,
        clip_actions: bool = True,
    ) -> None:
        options = Options(max_cycles, continuous_actions, render_mode, dynamic_rescaling, benchmark_data, clip_actions)
        self.local_ratio = number("local_ratio", local_ratio, 0, 1)
        self._settings = (self.local_ratio,)
        agents = numbered("agent", 2, Body(colour=GOOD, speaks=True))
        landmarks = primaries(0.75, 0.25, size=0.05)
        super().__init__("simple_reference", agents, landmarks, [21, 21], visibilities(2, 3), MOTION | CHANNEL, options)
