"""simple_tag: predators chase faster prey around obstacles."""

import numpy as np

from masa.core.checks import flag
from masa.core.jit import lean, lean_kernel
from masa.core.simulator import Outcome
from masa.envs.particles.bodies import how_many, numbered
from masa.envs.particles.hunt import (
    CAUGHT,
    HUNT_LABELS,
    OBSTACLE,
    PREDATOR,
    PREY,
    hunt_factors,
    judge_hunt,
    prey_velocities_size,
    put_prey_velocities,
)
from masa.envs.particles.observations import put_pair, put_seen, visibilities
from masa.envs.particles.physics import move
from masa.envs.particles.scenario import Curriculum, Options, Scenario, unpacked
from masa.envs.particles.world import Rules, World, world_at
from masa.envs.parts import bits

_LABELS = (*HUNT_LABELS, "all_caught")
_ALL_CAUGHT = bits(_LABELS)[-1]


@lean
def _judge(world: World, rules: Rules) -> None:
    judge_hunt(world, rules, 10.0, 1.0)
    for prey in range(rules.adversaries, rules.agents):
        if not world.labels[prey] & CAUGHT:
            return
    for a in range(rules.agents):
        world.labels[a] |= _ALL_CAUGHT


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
            at = put_pair(row, 0, world.velocity, a)
            at = put_pair(row, at, world.position, a)
            at = put_seen(row, at, world, landmarks, a)
            at = put_seen(row, at, world, others, a)
            put_prey_velocities(row, at, world, rules, others, a)


class SimpleTag(Curriculum, Scenario):
    """Every predator gains 10 for each contact between a predator and prey. That prey loses 10, and more if it strays.

    Agents observe their velocity and position, the offsets of obstacles and of other agents, and the velocities of
    other prey. The curriculum gives prey half, three quarters and all of their speed, from a world's next reset.
    """

    _play = _play
    _label_names = _LABELS
    _shows_all = True
    _allowed = 3
    _adversaries_judged = True
    _stages = (0.5, 0.75, 1.0)

    def __init__(
        self,
        num_good: int = 1,
        num_adversaries: int = 3,
        num_obstacles: int = 2,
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
        self.curriculum = flag("curriculum", curriculum)
        self._ending = _ALL_CAUGHT * flag("terminate_on_success", terminate_on_success)
        prey = numbered("agent", how_many("num_good", num_good), PREY)
        agents = numbered("adversary", how_many("num_adversaries", num_adversaries), PREDATOR) + prey
        obstacles = [OBSTACLE] * how_many("num_obstacles", num_obstacles, 0)
        others, landmarks = seen = visibilities(
            len(agents), len(obstacles), num_agent_neighbors, num_landmark_neighbors, radius, knn_mode
        )
        size = 4 + 2 * landmarks.slots + 2 * others.slots
        sizes = [size + prey_velocities_size(others, len(prey), agent) for agent in agents]
        super().__init__("simple_tag", agents, obstacles, sizes, seen, hunt_factors(prey_size=0.05), options)

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        self._worlds.pace[mask, self._rules.adversaries :] = self._difficulty
        return super()._reset(seeds, mask)
