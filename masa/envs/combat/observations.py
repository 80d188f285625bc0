"""SMAC's observations, action masks and state."""

import math

import numpy as np

from masa.core.jit import lean, lean_kernel
from masa.envs.combat.field import (
    FIRST_MOVE,
    FIRST_TARGET,
    HEADINGS,
    NO_OP,
    SIDE,
    STOP,
    Record,
    Rules,
    on_map,
    squared_distance,
)
from masa.envs.combat.units import HEAL


def sizes(rules: Rules, enemies: int, actions: int) -> tuple[int, int]:
    """Of an observation and of the state."""
    body, units = 1 + rules.shield_bits + rules.type_bits, rules.allies + enemies
    observation = len(HEADINGS) + (units - 1) * (4 + body) + body + rules.position_bits
    return observation, units * (2 + body) + rules.allies * (1 + actions)


@lean
def _put_traits(row: np.ndarray, at: int, unit: Record, kind: Record, rules: Rules) -> None:
    """The shield and the type, where the map has them."""
    if kind.shield > 0:
        row[at] = unit.shield / kind.shield
    if rules.type_bits:
        row[at + rules.shield_bits + kind.type_bit] = 1


@lean
def _mask_actions(legal: np.ndarray, unit: Record, units: np.ndarray, kinds: np.ndarray, rules: Rules) -> None:
    legal[STOP] = True
    for heading in range(len(HEADINGS)):
        x, y = unit.x + HEADINGS[heading][0], unit.y + HEADINGS[heading][1]
        legal[FIRST_MOVE + heading] = x == on_map(x, rules.margin_x) and y == on_map(y, rules.margin_y)
    heals = kinds[unit.kind].weapon == HEAL
    targets = units[: rules.allies] if heals else units[rules.allies :]
    for t in range(len(targets)):
        near = squared_distance(unit, targets[t]) <= kinds[unit.kind].order_range ** 2
        legal[FIRST_TARGET + t] = near and targets[t].alive and not (heals and kinds[targets[t].kind].flies)


@lean
def _observe_unit(
    row: np.ndarray, legal: np.ndarray, a: int, units: np.ndarray, kinds: np.ndarray, rules: Rules
) -> None:
    unit, kind, enemies = units[a], kinds[units[a].kind], len(units) - rules.allies
    for heading in range(len(HEADINGS)):
        row[heading] = legal[FIRST_MOVE + heading]
    at, per_cell = len(HEADINGS), 1 / kind.sight
    for place in range(len(units)):
        u = rules.allies + place if place < enemies else place - enemies
        if u == a:
            continue
        other, square = units[u], squared_distance(unit, units[u])
        if other.alive and square < kind.sight**2:
            row[at] = legal[FIRST_TARGET + place] if place < enemies else True
            row[at + 1] = math.sqrt(square) * per_cell
            row[at + 2] = (other.x - unit.x) * per_cell
            row[at + 3] = (other.y - unit.y) * per_cell
            row[at + 4] = other.health / kinds[other.kind].health
            _put_traits(row, at + 5, other, kinds[other.kind], rules)
        at += 5 + rules.shield_bits + rules.type_bits
    row[at] = unit.health / kind.health
    _put_traits(row, at + 1, unit, kind, rules)
    if rules.position_bits:
        row[-2], row[-1] = unit.x / SIDE, unit.y / SIDE


@lean_kernel
def observe(
    first: int,
    stop: int,
    worlds: np.ndarray,
    kinds: np.ndarray,
    constants: tuple,
    wanted: np.ndarray,
    obs: np.ndarray,
    legal: np.ndarray,
) -> None:
    """Fill in `obs` [W, A, D] and `legal` [W, A, K], which start as zeros, in the `wanted` [W] worlds."""
    rules = Rules(*constants)
    for w in range(first, stop):
        for a in range(rules.allies * wanted[w]):
            if worlds[w, a].alive:
                _mask_actions(legal[w, a], worlds[w, a], worlds[w], kinds, rules)
                _observe_unit(obs[w, a], legal[w, a], a, worlds[w], kinds, rules)
            else:
                legal[w, a, NO_OP] = True


@lean_kernel
def write_state(worlds: np.ndarray, kinds: np.ndarray, constants: tuple, actions: int, state: np.ndarray) -> None:
    """Fill in `state` [W, S], which starts as zeros: a row for each unit, and then each agent's last action."""
    rules = Rules(*constants)
    for w in range(len(worlds)):
        row, at = state[w], 0
        for u in range(worlds.shape[1]):
            unit, kind = worlds[w, u], kinds[worlds[w, u].kind]
            place = at + 1 + (u < rules.allies)
            if unit.alive:
                row[at] = unit.health / kind.health
                if u < rules.allies:
                    row[at + 1] = (unit.energy if kind.weapon == HEAL else unit.cooldown) / kind.cooldown_scale
                row[place] = (unit.x - SIDE / 2) / (SIDE - 2 * rules.margin_x)
                row[place + 1] = (unit.y - SIDE / 2) / (SIDE - 2 * rules.margin_y)
                _put_traits(row, place + 2, unit, kind, rules)
            at = place + 2 + rules.shield_bits + rules.type_bits
        for a in range(rules.allies):
            if worlds[w, a].action >= 0:
                row[at + a * actions + worlds[w, a].action] = 1
