"""simple_world_comm: a led pack hunts prey that hide and feed."""

import numpy as np

from masa.core.jit import lean, lean_kernel
from masa.envs.particles.bodies import CHANNEL, Body, around, how_many, numbered
from masa.envs.particles.hunt import (
    HUNT_LABELS,
    INLAND,
    OBSTACLE,
    PREDATOR,
    PREY,
    hunt_factors,
    judge_hunt,
    prey_velocities_size,
    put_prey_velocities,
)
from masa.envs.particles.observations import (
    Visibility,
    line_up,
    put,
    put_colours,
    put_lined_up,
    put_pair,
    put_seen,
    visibilities,
)
from masa.envs.particles.physics import move
from masa.envs.particles.scenario import Options, Scenario, unpacked
from masa.envs.particles.world import Rules, World, contacts, nearest, touches, world_at
from masa.envs.parts import bits

_LABELS = (*HUNT_LABELS, "feeding", "in_forest")
_FEEDING, _IN_FOREST = bits(_LABELS)[-2:]
_LEADER = 0
_FOOD = Body(size=0.03, colour=(0.15, 0.15, 0.65), area=INLAND)
_FOREST = Body(size="forest_size", colour=(0.6, 0.9, 0.6), area=INLAND)


@lean
def _judge(world: World, rules: Rules, forests: int) -> None:
    """Food lies between the solid bodies and `forests`, the index of the first forest."""
    position = world.position
    judge_hunt(world, rules, 5.0, 2.0)
    for a in range(rules.agents):
        world.labels[a] |= (contacts(position, rules.size, a, forests, len(position)) > 0) * _IN_FOREST
        if a < rules.adversaries:
            world.reward[a] -= 0.1 * nearest(position, a, rules.adversaries, rules.agents)
        else:
            bites = contacts(position, rules.size, a, rules.solids, forests)
            world.reward[a] += 2 * bites - 0.05 * nearest(position, a, rules.solids, forests)
            world.labels[a] |= (bites > 0) * _FEEDING


@lean
def _concealed(world: World, rules: Rules, forests: int, a: int, b: int) -> bool:
    """Two agents see each other where they share a forest, or where both are in the open."""
    wooded = shared = False
    for forest in range(forests, len(world.position)):
        here, there = touches(world.position, rules.size, a, forest), touches(world.position, rules.size, b, forest)
        wooded, shared = wooded | here | there, shared | (here & there)
    return wooded and not shared


@lean
def _put_others(row: np.ndarray, at: int, world: World, rules: Rules, others: Visibility, forests: int, a: int) -> int:
    """Their offsets and, in ranked slots, whether each is prey, a follower or the leader."""
    line_up(world.slots, others, a)
    if a != _LEADER:
        for s in range(others.candidates):
            if _concealed(world, rules, forests, a, world.slots[s]):
                world.slots[s] = -1
    at = put_lined_up(row, at, world, others, a)
    if others.ranked:
        for s in range(others.slots):
            seen = world.slots[s]
            if seen >= 0:
                row[at + int(seen < rules.adversaries) + int(seen == _LEADER)] = 1
            at += 3
    return at


@lean
def _put_forests(row: np.ndarray, at: int, world: World, rules: Rules, forests: int, a: int) -> int:
    for forest in range(forests, len(world.position)):
        row[at] = 1 if touches(world.position, rules.size, a, forest) else -1
        at += 1
    return at


@lean_kernel
def _play(first: int, stop: int, worlds: tuple, running: np.ndarray, constants: tuple, forests: int) -> None:
    rules, others, landmarks = unpacked(constants)
    for w in range(first, stop):
        world = world_at(worlds, w)
        if running[w]:
            move(world, rules)
            _judge(world, rules, forests)
        for a in range(rules.agents):
            row = world.obs[a]
            at = put_pair(row, 0, world.velocity, a)
            at = put_pair(row, at, world.position, a)
            at = put_seen(row, at, world, landmarks, a)
            if landmarks.ranked:
                at = put_colours(row, at, world, rules, landmarks)
            at = _put_others(row, at, world, rules, others, forests, a)
            if a < rules.adversaries:
                at = put_prey_velocities(row, at, world, rules, others, a)
                at = _put_forests(row, at, world, rules, forests, a)
                put(row, at, world.said[_LEADER], rules.channel_gain)
            else:
                at = _put_forests(row, at, world, rules, forests, a)
                put_prey_velocities(row, at, world, rules, others, a)


class SimpleWorldComm(Scenario):
    """simple_tag with food for the prey, forests that hide whoever is in them, and a leader who sees through those.

    A catch is worth 5. Predators also lose a tenth of the distance to the nearest prey. Prey gain 2 for each piece of
    food they touch and lose a twentieth of the distance to the nearest. Besides what they observe in simple_tag,
    agents observe which forests they are in, and predators the leader's message.
    """

    _play = _play
    _label_names = _LABELS
    _allowed = 3
    _words = 4
    _adversaries_judged = True

    def __init__(
        self,
        num_good: int = 2,
        num_adversaries: int = 4,
        num_obstacles: int = 1,
        num_food: int = 2,
        max_cycles: int = 25,
        num_forests: int = 2,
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
        followers = numbered("adversary", how_many("num_adversaries", num_adversaries) - 1, PREDATOR)
        prey = numbered("agent", how_many("num_good", num_good), PREY)
        agents = [PREDATOR._replace(name="leadadversary_0", speaks=True), *followers, *prey]
        things = [OBSTACLE] * how_many("num_obstacles", num_obstacles, 0) + [_FOOD] * how_many("num_food", num_food)
        forests = [_FOREST] * how_many("num_forests", num_forests, 0)
        self._settings = (len(agents) + len(things),)
        things += forests
        seen = visibilities(len(agents), len(things), num_agent_neighbors, num_landmark_neighbors, radius, knn_mode)
        size = 4 + sum((5 if visibility.ranked else 2) * visibility.slots for visibility in seen) + len(forests)
        sizes = [
            size + prey_velocities_size(seen[0], len(prey), agent) + self._words * agent.adversary for agent in agents
        ]
        factors = hunt_factors(prey_size=0.045) | CHANNEL | {"forest_size": around(0.3)}
        super().__init__("simple_world_comm", agents, things, sizes, seen, factors, options)
