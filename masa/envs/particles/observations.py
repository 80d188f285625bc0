"""Which bodies an agent sees, and how they are written into its observation.

Each `put` function writes from index `at` of a row of zeros and returns the index that follows.
"""

import math
from typing import NamedTuple

import numpy as np

from masa.core.checks import count, number, one_of
from masa.core.jit import lean
from masa.envs.particles.world import Rules, World, distance

MOST_NEIGHBOURS = 300


class Visibility(NamedTuple):
    """How an agent sees one class of bodies: the other agents, or the landmarks."""

    first: int
    stop: int
    """The class is this range of bodies, less the agent itself."""
    candidates: int
    most: int
    """It sees the nearest so many."""
    radius: float
    limited: bool
    ranked: bool
    """Slots hold the nearest first. Otherwise each body has its own."""
    slots: int


def visibilities(
    agents: int,
    landmarks: int,
    num_agent_neighbors: int | None = None,
    num_landmark_neighbors: int | None = None,
    radius: float | None = None,
    knn_mode: str = "compact",
) -> tuple[Visibility, Visibility]:
    """The visibility of other agents and that of landmarks, from a scenario's arguments."""
    compact = one_of("knn_mode", knn_mode, ["compact", "masked"]) == "compact"
    reach = math.inf if radius is None else number("radius", radius, low=1e-9)

    def visibility(first: int, stop: int, candidates: int, name: str, neighbours: int | None) -> Visibility:
        most = candidates if neighbours is None else count(name, neighbours, high=MOST_NEIGHBOURS)
        limited = neighbours is not None or radius is not None
        return Visibility(
            first, stop, candidates, most, reach, limited, limited and compact, most if compact else candidates
        )

    return (
        visibility(0, agents, agents - 1, "num_agent_neighbors", num_agent_neighbors),
        visibility(agents, agents + landmarks, landmarks, "num_landmark_neighbors", num_landmark_neighbors),
    )


@lean
def candidate(visibility: Visibility, a: int, s: int) -> int:
    """The body that owns slot `s` of agent `a` where slots are not ranked."""
    body = visibility.first + s
    return body + ((visibility.first <= a) & (a <= body))


@lean
def line_up(slots: np.ndarray, visibility: Visibility, a: int) -> None:
    """Put every body of a class in its own slot."""
    for s in range(visibility.candidates):
        slots[s] = candidate(visibility, a, s)


@lean
def narrow(position: np.ndarray, slots: np.ndarray, gaps: np.ndarray, visibility: Visibility, a: int) -> None:
    """Of the bodies lined up, keep those that a limited visibility reaches."""
    for s in range(visibility.candidates):
        gaps[s] = distance(position, a, slots[s]) if slots[s] >= 0 else math.inf
    for s in range(visibility.slots):
        slots[s] = -1
    for rank in range(min(visibility.most, visibility.candidates)):
        best = 0
        for s in range(1, visibility.candidates):
            if gaps[s] < gaps[best]:
                best = s
        if gaps[best] > visibility.radius or gaps[best] == math.inf:
            break
        slots[rank if visibility.ranked else best] = candidate(visibility, a, best)
        gaps[best] = math.inf


@lean
def put(row: np.ndarray, at: int, values: np.ndarray, gain: float) -> int:
    for i in range(len(values)):
        row[at + i] = values[i] * gain
    return at + len(values)


@lean
def put_pair(row: np.ndarray, at: int, pairs: np.ndarray, i: int) -> int:
    """The position or velocity of body `i`."""
    row[at], row[at + 1] = pairs[i, 0], pairs[i, 1]
    return at + 2


@lean
def put_offset(row: np.ndarray, at: int, position: np.ndarray, a: int, body: int) -> int:
    """Where a body lies from agent `a`."""
    row[at], row[at + 1] = position[body, 0] - position[a, 0], position[body, 1] - position[a, 1]
    return at + 2


@lean
def put_lined_up(row: np.ndarray, at: int, world: World, visibility: Visibility, a: int) -> int:
    """The offsets of those lined up that agent `a` sees. They stay in `world.slots` for what is written next."""
    if visibility.limited:
        narrow(world.position, world.slots, world.gaps, visibility, a)
    for s in range(visibility.slots):
        if world.slots[s] >= 0:
            put_offset(row, at + 2 * s, world.position, a, world.slots[s])
    return at + 2 * visibility.slots


@lean
def put_seen(row: np.ndarray, at: int, world: World, visibility: Visibility, a: int) -> int:
    """As `put_lined_up`, where nothing is concealed."""
    line_up(world.slots, visibility, a)
    return put_lined_up(row, at, world, visibility, a)


@lean
def put_colours(row: np.ndarray, at: int, world: World, rules: Rules, visibility: Visibility) -> int:
    """The colours of the bodies just seen."""
    for s in range(visibility.slots):
        if world.slots[s] >= 0:
            put(row, at + 3 * s, rules.colour[world.slots[s]], 1.0)
    return at + 3 * visibility.slots
