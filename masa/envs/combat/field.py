"""What the kernels know of a battle. It has U units: first the A allies, who are the agents, and then the enemies."""

import math
from typing import Any, NamedTuple

import numpy as np

from masa.core.jit import lean

SIDE = 32.0
"""Of the square map."""
NO_OP, STOP, FIRST_MOVE, FIRST_TARGET = 0, 1, 2, 6
HEADINGS = ((0.0, 1.0), (0.0, -1.0), (1.0, 0.0), (-1.0, 0.0))
"""North, south, east and west."""
NOBODY = -1

Record = Any
"""One entry of an array of `UNIT`, or of a table of kinds. Kernels read its fields as attributes."""

UNIT = np.dtype(
    [
        ("x", float),
        ("y", float),
        ("goal_x", float),  # where it walks while it has no target
        ("goal_y", float),
        ("next_x", float),  # where this game loop takes it
        ("next_y", float),
        ("health", float),
        ("shield", float),
        ("energy", float),
        ("cooldown", float),  # game loops until it can fire
        ("unhit", np.int32),  # game loops since it was last hit
        ("kind", np.int32),  # its row in the table of kinds
        ("target", np.int32),  # the unit that it attacks or heals, or NOBODY
        ("action", np.int32),  # an ally's latest, or -1
        ("alive", bool),  # as of the start of this game loop, so that units can kill each other
        ("fired", bool),  # in this step
    ],
    align=True,
)


class Rules(NamedTuple):
    """What is the same in every world. Kernels are handed it as a plain tuple, which Numba recognises sooner."""

    allies: int
    margin_x: float
    """The width of the strip that cannot be entered, at the west and at the east of the map."""
    margin_y: float
    loops: int
    """Game loops in a step."""
    shield_bits: int
    type_bits: int
    position_bits: int
    """How many entries of an observation give a unit's shield, its type, and the agent's own position."""


@lean
def squared_distance(one: Record, other: Record) -> float:
    return (one.x - other.x) ** 2 + (one.y - other.y) ** 2


@lean
def reach(kinds: np.ndarray, unit: Record, target: Record) -> float:
    """The distance between centres at which the unit's weapon reaches the target."""
    return kinds[unit.kind].range + kinds[unit.kind].radius + kinds[target.kind].radius


@lean
def on_map(value: float, margin: float) -> float:
    return min(max(value, margin), SIDE - margin)


@lean
def jostle(units: np.ndarray, kinds: np.ndarray, rules: Rules) -> None:
    """Push overlapping units apart, each by half the overlap, and keep all on the map. Fliers pass over the rest."""
    for u in range(len(units)):
        unit = units[u]
        if not unit.alive:
            continue
        radius, flies = kinds[unit.kind].radius, kinds[unit.kind].flies
        for v in range(u + 1, len(units)):
            other = units[v]
            square, touching = squared_distance(unit, other), radius + kinds[other.kind].radius
            if square < touching * touching and other.alive and kinds[other.kind].flies == flies:
                gap = math.sqrt(square)
                x, y = ((other.x - unit.x) / gap, (other.y - unit.y) / gap) if gap else (1.0, 0.0)
                push = (touching - gap) / 2
                unit.x, unit.y = unit.x - push * x, unit.y - push * y
                other.x, other.y = other.x + push * x, other.y + push * y
        unit.x, unit.y = on_map(unit.x, rules.margin_x), on_map(unit.y, rules.margin_y)
