"""simple_spread: cover the landmarks without colliding."""

import numpy as np

from masa.core.checks import flag, number
from masa.core.jit import lean, lean_kernel
from masa.core.simulator import Outcome
from masa.envs.particles.backup import stay_apart
from masa.envs.particles.bodies import CONTACT, GOOD, MOTION, Body, around, how_many, numbered
from masa.envs.particles.observations import put_pair, put_seen, visibilities
from masa.envs.particles.physics import move
from masa.envs.particles.scenario import Curriculum, Options, Scenario, unpacked
from masa.envs.particles.world import Rules, World, contacts, nearest, world_at
from masa.envs.parts import bits

_LABELS = ("unsafe", "collision", "all_covered")
_UNSAFE, _COLLISION, _ALL_COVERED = bits(_LABELS)
_COVERED_WITHIN = 0.1


@lean
def _judge(world: World, rules: Rules, local_ratio: float, penalty: float) -> None:
    total = farthest = 0.0
    for landmark in range(rules.agents, len(world.position)):
        gap = nearest(world.position, landmark, 0, rules.agents)
        total, farthest = total + gap, max(farthest, gap)
    for a in range(rules.agents):
        hits = contacts(world.position, rules.size, a, 0, rules.agents)
        world.reward[a] = -total * (1 - local_ratio) - hits * penalty * local_ratio
        world.labels[a] = (hits > 0) * (_UNSAFE | _COLLISION) | (farthest < _COVERED_WITHIN) * _ALL_COVERED


@lean_kernel
def _play(
    first: int, stop: int, worlds: tuple, running: np.ndarray, constants: tuple, local_ratio: float, penalty: float
) -> None:
    rules, others, landmarks = unpacked(constants)
    for w in range(first, stop):
        world = world_at(worlds, w)
        if running[w]:
            move(world, rules)
            _judge(world, rules, local_ratio, penalty)
        for a in range(rules.agents):
            row = world.obs[a]
            at = put_pair(row, 0, world.velocity, a)
            at = put_pair(row, at, world.position, a)
            at = put_seen(row, at, world, landmarks, a)
            put_seen(row, at, world, others, a)


class SimpleSpread(Curriculum, Scenario):
    """N agents lose the distance from each of N landmarks to its nearest agent, and 1 for each agent they touch.

    `local_ratio` weighs the second loss against the first; stage 0 of the curriculum drops the second. An agent
    observes its velocity and position, the offsets of landmarks and of other agents, and two zeros for each of those
    agents, who are silent.
    """

    _play = _play
    _label_names = _LABELS
    _allowed = 2
    _shows_all = True
    _stages = (0.0, 1.0)

    def __init__(
        self,
        N: int = 3,
        local_ratio: float = 0.5,
        max_cycles: int = 25,
        continuous_actions: bool = False,
        render_mode: str | None = None,
        dynamic_rescaling: bool = True,
        benchmark_data: bool = False,
        curriculum: bool = False,
        terminate_on_success: bool = False,
        num_agent_neighbors: int | None = None,
        num_landmark_neighbors: int | None = None,
        radius: float | None = None,
        knn_mode: str = "compact",
        *,
        clip_actions: bool = True,
    ) -> None:
        options = Options(max_cycles, continuous_actions, render_mode, dynamic_rescaling, benchmark_data, clip_actions)
        N = how_many("N", N)
        self.local_ratio, self.curriculum = number("local_ratio", local_ratio, 0, 1), flag("curriculum", curriculum)
        self._ending = _ALL_COVERED * flag("terminate_on_success", terminate_on_success)
        others, landmarks = seen = visibilities(N, N, num_agent_neighbors, num_landmark_neighbors, radius, knn_mode)
        super().__init__(
            "simple_spread",
            numbered("agent", N, Body(size="agent_size", colour=GOOD, solid=True)),
            [Body()] * N,
            [4 + 2 * landmarks.slots + 4 * others.slots] * N,
            seen,
            MOTION | CONTACT | {"agent_size": around(0.15)},
            options,
        )

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        self._settings = (self.local_ratio, self._difficulty)
        return super()._step(actions, running)

    def safe_for_ever(self) -> np.ndarray:
        return stay_apart(self._worlds.position, self._worlds.velocity, self._constants[0])
