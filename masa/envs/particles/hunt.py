"""What simple_tag and simple_world_comm share: predators, faster prey, and obstacles."""

import math

import numpy as np

from masa.core.batched import Factor
from masa.core.jit import lean
from masa.envs.particles.bodies import ADVERSARY, CONTACT, GOOD, INERTIA, Body, around
from masa.envs.particles.observations import Visibility, candidate, put_pair
from masa.envs.particles.world import Rules, World, contacts, outside
from masa.envs.parts import bits

HUNT_LABELS = ("unsafe", "out_of_bounds", "collision", "caught", "catch")
_UNSAFE, _OUT_OF_BOUNDS, _COLLISION, CAUGHT, _CATCH = bits(HUNT_LABELS)

PREDATOR = Body(
    size="predator_size",
    colour=ADVERSARY,
    solid=True,
    adversary=True,
    acceleration="predator_acceleration",
    max_speed="predator_max_speed",
)
PREY = Body(size="prey_size", colour=GOOD, solid=True, acceleration="prey_acceleration", max_speed="prey_max_speed")
INLAND = (0.0, 0.0, 0.9)
OBSTACLE = Body(size="obstacle_size", solid=True, area=INLAND)


def hunt_factors(prey_size: float) -> dict[str, Factor]:
    values = {
        "predator_size": 0.075,
        "predator_acceleration": 3.0,
        "predator_max_speed": 1.0,
        "prey_size": prey_size,
        "prey_acceleration": 4.0,
        "prey_max_speed": 1.3,
        "obstacle_size": 0.2,
    }
    return INERTIA | CONTACT | {name: around(value) for name, value in values.items()}


@lean
def _straying(coordinate: float) -> float:
    """The penalty that keeps prey from running away for good."""
    far = abs(coordinate)
    return max(far - 0.9, 0.0) * 10 if far < 1 else min(math.exp(2 * far - 2), 10.0)


@lean
def judge_hunt(world: World, rules: Rules, bounty: float, straying: float) -> None:
    """Label contacts. For each catch the prey pays `bounty` and every predator gains it."""
    position, size, predators = world.position, rules.size, rules.adversaries
    catches = 0
    for a in range(rules.agents):
        pack = contacts(position, size, a, 0, predators)
        herd = contacts(position, size, a, predators, rules.agents)
        obstacles = contacts(position, size, a, rules.agents, rules.solids)
        if a < predators:
            labels, bumps = (herd > 0) * _CATCH, pack + obstacles
        else:
            labels, bumps = (pack > 0) * (_UNSAFE | CAUGHT), herd + obstacles
            catches += pack
            world.reward[a] = -bounty * pack - straying * (_straying(position[a, 0]) + _straying(position[a, 1]))
        world.labels[a] = (
            labels | (bumps > 0) * (_UNSAFE | _COLLISION) | outside(position, a) * (_UNSAFE | _OUT_OF_BOUNDS)
        )
    for a in range(predators):
        world.reward[a] = bounty * catches


def prey_velocities_size(others: Visibility, prey: int, agent: Body) -> int:
    """How many values `put_prey_velocities` writes for an agent."""
    return 2 * (others.slots if others.ranked else prey - (not agent.adversary))


@lean
def put_prey_velocities(row: np.ndarray, at: int, world: World, rules: Rules, others: Visibility, a: int) -> int:
    """The velocities of the prey just seen. Ranked slots might all hold prey, so each takes room."""
    for s in range(others.slots):
        if world.slots[s] >= rules.adversaries:
            put_pair(row, at, world.velocity, world.slots[s])
        if others.ranked or candidate(others, a, s) >= rules.adversaries:
            at += 2
    return at
