"""What the kernels know of a particle world.

It has E bodies: first the A agents, of which the adversaries come first, and then the landmarks.
"""

import math
from typing import NamedTuple

import numpy as np

from masa.core.draws import key_of, uniform_at
from masa.core.jit import kernel, lean
from masa.core.seeds import stream_id

EDGE = 1.2
"""Half the width of the arena. Bodies start within 1, and the margin lets an agent stop on the outermost landmark."""

_START = stream_id("particle start")


class World(NamedTuple):
    """One world or, with a leading axis of W on every array, all of them. The first four are new at each step."""

    actions: np.ndarray
    """[A, M] float32."""
    obs: np.ndarray
    """[A, D] float32, zero until written."""
    reward: np.ndarray
    """[A], zero until written."""
    labels: np.ndarray
    """[A] bit masks, zero until written."""
    position: np.ndarray
    """[E, 2]."""
    velocity: np.ndarray
    """[A, 2] per second."""
    said: np.ndarray
    """[A, C] each agent's latest message."""
    goals: np.ndarray
    """[G] the landmarks drawn for this episode, as indices of bodies."""
    pace: np.ndarray
    """[A] multiplies an agent's acceleration and top speed in this episode."""
    force: np.ndarray
    """[A, 2] working space."""
    slots: np.ndarray
    """[S] working space: the body that an agent sees in each slot of its observation, or -1."""
    gaps: np.ndarray
    """[S] working space."""


class Rules(NamedTuple):
    """What is the same in every world."""

    size: np.ndarray
    """[E] radii."""
    colour: np.ndarray
    """[E, 3]."""
    acceleration: np.ndarray
    """[A] the force of a full push. It is an acceleration at the usual mass of 1."""
    max_speed: np.ndarray
    """[A]."""
    moves: np.ndarray
    """[A] whether an agent's action has a push."""
    speaks: np.ndarray
    """[A] whether it has a message."""
    agents: int
    adversaries: int
    solids: int
    """So many of the first bodies repel each other."""
    continuous: bool
    clip: bool
    mass: float
    damping: float
    """The share of its velocity that an agent loses in a step."""
    contact_force: float
    """Per unit of overlap."""
    channel_gain: float
    """Multiplies messages on their way into observations."""


@lean
def world_at(arrays: tuple, w: int) -> World:
    """Views of one world, from the fields of all."""
    worlds = World(*arrays)
    return World(
        worlds.actions[w],
        worlds.obs[w],
        worlds.reward[w],
        worlds.labels[w],
        worlds.position[w],
        worlds.velocity[w],
        worlds.said[w],
        worlds.goals[w],
        worlds.pace[w],
        worlds.force[w],
        worlds.slots[w],
        worlds.gaps[w],
    )


@lean
def squared_distance(position: np.ndarray, i: int, j: int) -> float:
    x, y = position[i, 0] - position[j, 0], position[i, 1] - position[j, 1]
    return x * x + y * y


@lean
def distance(position: np.ndarray, i: int, j: int) -> float:
    return math.sqrt(squared_distance(position, i, j))


@lean
def nearest(position: np.ndarray, i: int, first: int, stop: int) -> float:
    """The distance from body `i` to the nearest of a range of bodies."""
    least = math.inf
    for j in range(first, stop):
        least = min(least, squared_distance(position, i, j))
    return math.sqrt(least)


@lean
def touches(position: np.ndarray, size: np.ndarray, i: int, j: int) -> bool:
    reach = size[i] + size[j]
    return squared_distance(position, i, j) < reach * reach


@lean
def contacts(position: np.ndarray, size: np.ndarray, i: int, first: int, stop: int) -> int:
    """How many of a range of bodies touch body `i`, not counting itself."""
    found = 0
    for j in range(first, stop):
        found += (j != i) & touches(position, size, i, j)
    return found


@lean
def outside(position: np.ndarray, i: int) -> bool:
    return max(abs(position[i, 0]), abs(position[i, 1])) > EDGE


@kernel
def scatter(
    seeds: np.ndarray, mask: np.ndarray, areas: np.ndarray, agents: int, position: np.ndarray, goals: np.ndarray
) -> None:
    """Draw the positions and goals of the masked worlds. `areas` [E, 3] holds squares as x, y and half the width."""
    bodies = len(areas)
    for w in range(len(seeds)):
        if mask[w]:
            key = key_of(seeds[w], _START, 0)
            for i in range(2 * bodies + goals.shape[1]):
                u = uniform_at(key, i)
                if i < 2 * bodies:
                    position[w, i // 2, i % 2] = areas[i // 2, i % 2] + areas[i // 2, 2] * (2 * u - 1)
                else:
                    goals[w, i - 2 * bodies] = agents + int(u * (bodies - agents))
