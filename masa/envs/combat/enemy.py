"""The scripted enemy, after SMAClite's. It decides once a step, as the agents do."""

import math

import numpy as np

from masa.core.jit import lean
from masa.envs.combat.field import NOBODY, reach, squared_distance
from masa.envs.combat.units import HEAL
from masa.envs.combat.weapons import can_affect

_SCAN = 5.0
"""From edge to edge, a unit notices others this far away, or as far as its weapon reaches."""


@lean
def _notices(units: np.ndarray, kinds: np.ndarray, u: int, v: int) -> bool:
    beyond_weapon = max(_SCAN - kinds[units[u].kind].range, 0.0)
    return squared_distance(units[u], units[v]) <= (reach(kinds, units[u], units[v]) + beyond_weapon) ** 2


@lean
def _victim(units: np.ndarray, kinds: np.ndarray, allies: int, u: int) -> int:
    """Its target while that is in reach or fights back. Or else, of attackers and allies nearby, the nearest.

    Healers come before all others.
    """
    unit, old = units[u], units[u].target
    if old != NOBODY and units[old].alive:  # noqa: SIM102
        if units[old].target == u or squared_distance(unit, units[old]) <= reach(kinds, unit, units[old]) ** 2:
            return old
    best, least = NOBODY, (True, math.inf)
    for a in range(allies):
        ally, kind = units[a], kinds[units[a].kind]
        if ally.alive and can_affect(kinds[unit.kind], kind) and (ally.target == u or _notices(units, kinds, u, a)):
            rank = (kind.weapon != HEAL, squared_distance(unit, ally))
            if rank < least:
                best, least = a, rank
    return best


@lean
def _patient(units: np.ndarray, kinds: np.ndarray, allies: int, u: int) -> int:
    """Of its side's ground units nearby, the wounded one with the least health, or else the nearest, to stay with."""
    best, least = NOBODY, (math.inf, math.inf)
    for v in range(allies, len(units)):
        other, kind = units[v], kinds[units[v].kind]
        if other.alive and not kind.flies and _notices(units, kinds, u, v):
            rank = (other.health if other.health < kind.health else math.inf, squared_distance(units[u], other))
            if rank < least:
                best, least = v, rank
    return best


@lean
def command_enemies(units: np.ndarray, kinds: np.ndarray, allies: int) -> None:
    """Give each enemy a target. One that finds none walks on to where the allies started."""
    for u in range(allies, len(units)):
        if not units[u].alive:
            units[u].target = NOBODY
        elif kinds[units[u].kind].weapon == HEAL:
            units[u].target = _patient(units, kinds, allies, u)
        else:
            units[u].target = _victim(units, kinds, allies, u)
