"""The kinds of unit, with the statistics of SMAClite (Michalski et al., 2023) and the sights of SMACv2."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from masa.core.batched import Factor
from masa.core.checks import number

LOOPS_PER_SECOND = 22.4
LIGHT, ARMOURED = 1, 2
GUN, BEAM, BLAST, HEAL = range(4)


class Kind(NamedTuple):
    """Distances are in cells of the map, and times in seconds."""

    health: float
    shield: float
    armour: float
    damage: float
    """Of one hit."""
    cooldown: float
    speed: float
    range: float
    """From edge to edge."""
    radius: float
    sight: float
    cooldown_scale: float
    """The state gives a cooldown in game loops, or a healer's energy, as a share of this."""
    build: int = LIGHT
    bonus: float = 0
    """Added to each hit on a unit whose build is `bonus_against`."""
    bonus_against: int = 0
    hits: int = 1
    weapon: int = GUN
    hits_air: bool = False
    flies: bool = False
    regeneration: float = 0
    """Health a second."""


KINDS = {
    "marauder": Kind(125, 0, 1, 10, 1.07, 3.15, 6, 0.5625, 10, 25, ARMOURED, 10, ARMOURED),
    "marine": Kind(45, 0, 0, 6, 0.61, 3.15, 5, 0.375, 9, 15, hits_air=True),
    "medivac": Kind(150, 0, 1, 0, 0, 3.5, 4, 0.75, 11, 200, ARMOURED, weapon=HEAL, flies=True),
    "stalker": Kind(80, 80, 1, 13, 1.34, 4.13, 6, 0.625, 10, 35, ARMOURED, 5, ARMOURED, hits_air=True),
    "zealot": Kind(100, 50, 1, 8, 0.86, 3.15, 0.1, 0.5, 9, 22, hits=2),
    "colossus": Kind(200, 150, 1, 10, 1.07, 3.15, 7, 1, 10, 24, ARMOURED, 5, LIGHT, hits=2, weapon=BEAM),
    "zergling": Kind(35, 0, 0, 5, 0.497, 4.13, 0.1, 0.375, 8, 11, regeneration=0.38),
    "hydralisk": Kind(80, 0, 0, 12, 0.59, 3.15, 5, 0.625, 9, 10, hits_air=True),
    "baneling": Kind(30, 0, 0, 16, 1, 3.15, 0.25, 0.375, 8, 1, 0, 19, LIGHT, weapon=BLAST, regeneration=0.38),
}
NAMES = list(KINDS)
ENEMY_ROWS = len(KINDS)
"""A table of kinds has a row for each among the allies, and from this row on for each among the enemies."""

FACTORS = {
    f"{side}_{what}": Factor(1.0, 0.8, 1.25) for side in ("ally", "enemy") for what in ("damage", "health", "speed")
} | {"sight": Factor(1.0, 0.7, 1.3)}

_ROW = np.dtype([*Kind.__annotations__.items(), ("order_range", float), ("type_bit", int)], align=True)
_SCALED = {"damage": ("damage", "bonus"), "health": ("health", "shield"), "speed": ("speed",)}
_SMAC_SIGHT, _SMAC_ORDER_RANGE, _LEAST_ORDER_RANGE = 9, 6, 2


def kind_table(factors: Mapping[str, float], types: Sequence[str], *, own_ranges: bool) -> np.ndarray:
    """Records of every `Kind` on both sides, with the factors applied.

    Each also has `order_range`, the distance between centres within which it may be given a target, and `type_bit`,
    its place in the one-hot over `types`. Without `own_ranges` all kinds see and take orders equally far, as in SMAC.
    """
    factors = {
        name: number(name, value, 0 if name.endswith(("damage", "speed")) else 0.01, 100)
        for name, value in factors.items()
    }
    table = np.array([(*kind, _SMAC_ORDER_RANGE, 0) for kind in KINDS.values()] * 2, _ROW)
    if own_ranges:
        table["order_range"] = np.maximum(table["range"], _LEAST_ORDER_RANGE)
    else:
        table["sight"] = _SMAC_SIGHT
    table["sight"] *= factors["sight"]
    # SMAC numbers these two the other way round among the enemies.
    enemy_types = types[::-1] if list(types) == ["stalker", "zealot"] else types
    for side, rows, order in (("ally", table[:ENEMY_ROWS], types), ("enemy", table[ENEMY_ROWS:], enemy_types)):
        rows["type_bit"][[NAMES.index(name) for name in order]] = range(len(order))
        for what, columns in _SCALED.items():
            for column in columns:
                rows[column] *= factors[f"{side}_{what}"]
    return table
