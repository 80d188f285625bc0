"""Who fights, and where they start."""

import math

import numpy as np

from masa.core.draws import key_of, uniform_at
from masa.core.jit import lean, lean_kernel
from masa.core.seeds import stream_id
from masa.envs.combat.field import NOBODY, SIDE, Record, Rules, jostle
from masa.envs.combat.units import BLAST, ENEMY_ROWS, HEAL
from masa.envs.combat.weapons import START_ENERGY

_TEAMS, _PLACES, _JITTER = (stream_id(f"combat {name}") for name in ("teams", "places", "jitter"))
_CENTRE = SIDE / 2
_GAP = 0.05
_FIRST_SHARE, _SECOND_SHARE = 0.45, 0.45
_NEAREST_CORNER = 2.0
_SETTLING_LOOPS = 12
_LONG_AGO = 10**6


def formation(radii: list[float], x: float) -> np.ndarray:
    """[N, 2] a square block around (x, the middle of the map), filled from west to east and from south to north."""
    depth = math.ceil(math.sqrt(len(radii)))
    column, row = np.divmod(np.arange(len(radii)), depth)
    in_column = np.bincount(column)[column]
    offsets = np.stack([column - column[-1] / 2, row - (in_column - 1) / 2], axis=1)
    return offsets * (2 * max(radii) + _GAP) + (x, _CENTRE)


@lean
def _can_win(side: np.ndarray, kinds: np.ndarray) -> bool:
    for u in range(len(side)):  # noqa: SIM110
        if kinds[side[u].kind].weapon not in (HEAL, BLAST):
            return True
    return False


@lean
def _draw_teams(units: np.ndarray, kinds: np.ndarray, allies: int, race: np.ndarray, seed: int) -> None:
    """Enemy i is of ally i's kind, where there is an ally i. Sides of nothing but medivacs or banelings are redrawn."""
    attempt = 0
    while True:
        key = key_of(seed, _TEAMS, attempt)
        for u in range(len(units)):
            draw = uniform_at(key, u if u < allies else u - allies)
            choice = int(draw > _FIRST_SHARE) + int(draw > _FIRST_SHARE + _SECOND_SHARE)
            units[u].kind = race[choice] + ENEMY_ROWS * (u >= allies)
        if _can_win(units[:allies], kinds) and _can_win(units[allies:], kinds):
            return
        attempt += 1


@lean
def _reflect(units: np.ndarray, allies: int, key: np.uint64) -> None:
    """Allies anywhere in the west. Enemy i is where ally i is, or would have been, in the mirror."""
    for u in range(len(units)):
        i = u if u < allies else u - allies
        x = (_CENTRE - 1) * uniform_at(key, 2 * i)
        units[u].x, units[u].y = x if u < allies else SIDE - x, SIDE * uniform_at(key, 2 * i + 1)


@lean
def _surround(units: np.ndarray, allies: int, key: np.uint64) -> None:
    """Allies in the centre, and enemies in one to four groups, each on another diagonal."""
    groups = 1 + int(4 * uniform_at(key, 0))
    start, turn = int(4 * uniform_at(key, 1)), uniform_at(key, 2)
    for u in range(len(units)):
        units[u].x = units[u].y = _CENTRE
        if u >= allies:
            group = int(groups * uniform_at(key, 7 + u))
            # The second group is opposite the first in a third of all cases, as when diagonals are shuffled.
            corner = start ^ (group if group == 0 else 1 + (group + int(3 * turn)) % 3)
            out = _NEAREST_CORNER + (_CENTRE - _NEAREST_CORNER) * uniform_at(key, 3 + group)
            units[u].x += out if corner & 1 else -out
            units[u].y += out if corner & 2 else -out


@lean
def _precedes(one: Record, other: Record) -> bool:
    return (one.kind, one.x, one.y) < (other.kind, other.x, other.y)


@lean
def _number(allies: np.ndarray) -> None:
    """Sort by kind, x and y."""
    for a in range(1, len(allies)):
        while a and _precedes(allies[a], allies[a - 1]):
            one, other = allies[a], allies[a - 1]
            one.kind, one.x, one.y, other.kind, other.x, other.y = other.kind, other.x, other.y, one.kind, one.x, one.y
            a -= 1


@lean_kernel
def draw_armies(
    worlds: np.ndarray,
    kinds: np.ndarray,
    allies: int,
    race: np.ndarray,
    surrounded: float,
    seeds: np.ndarray,
    mask: np.ndarray,
) -> None:
    """SMACv2's draw of the kind and the place of every unit, from a `race` of three kinds with the rare one last."""
    for w in range(len(worlds)):
        if mask[w]:
            _draw_teams(worlds[w], kinds, allies, race, seeds[w])
            if uniform_at(key_of(seeds[w], _PLACES, 0), 0) < surrounded:
                _surround(worlds[w], allies, key_of(seeds[w], _PLACES, 1))
            else:
                _reflect(worlds[w], allies, key_of(seeds[w], _PLACES, 1))
            _number(worlds[w, :allies])


@lean_kernel
def start_units(
    worlds: np.ndarray, kinds: np.ndarray, constants: tuple, jitter: float, seeds: np.ndarray, mask: np.ndarray
) -> None:
    """Bring units that have a kind and a place to life, each up to `jitter` off that place along each axis."""
    rules = Rules(*constants)
    for w in range(len(worlds)):
        if not mask[w]:
            continue
        units, key = worlds[w], key_of(seeds[w], _JITTER, 0)
        home_x = home_y = 0.0
        for a in range(rules.allies):
            home_x, home_y = home_x + units[a].x / rules.allies, home_y + units[a].y / rules.allies
        for u in range(len(units)):
            unit, kind = units[u], kinds[units[u].kind]
            unit.x += jitter * (2 * uniform_at(key, 2 * u) - 1)
            unit.y += jitter * (2 * uniform_at(key, 2 * u + 1) - 1)
            unit.goal_x, unit.goal_y, unit.target, unit.action = home_x, home_y, NOBODY, -1
            unit.health, unit.shield, unit.energy = kind.health, kind.shield, START_ENERGY
            unit.cooldown, unit.unhit, unit.alive, unit.fired = 0.0, _LONG_AGO, True, False
        for _ in range(_SETTLING_LOOPS):
            jostle(units, kinds, rules)
