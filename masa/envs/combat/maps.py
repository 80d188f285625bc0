"""Battles between fixed armies: the maps of SMAC (Samvelyan et al., 2019), and your own."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from masa.core.checks import count, number, one_of
from masa.envs.combat.field import SIDE
from masa.envs.combat.simulator import MOST_UNITS, Combat, Options
from masa.envs.combat.starts import formation
from masa.envs.combat.units import ENEMY_ROWS, HEAL, KINDS, NAMES

_CORRIDOR, _ARENA = (0.0, 8.0), (3.0, 3.0)


class Map(NamedTuple):
    name: str
    allies: Mapping[str, int]
    enemies: Mapping[str, int]
    limit: int
    """Steps until truncation."""
    losses: int
    """The default shared budget."""
    margins: tuple[float, float] = _CORRIDOR
    distance: float = 14.0
    """Between the middles of the two armies at the start."""
    steps: int | None = None
    """Of training, where fewer than the usual are enough."""


def _roster(side: str, army: Mapping[str, int]) -> list[str]:
    """The kind of each unit, in the order of their numbers."""
    if not isinstance(army, Mapping):
        raise TypeError(f"{side} must be a dict from kind to number, such as {{'marine': 3}}; got {army!r}.")
    counts = [(one_of("kind of unit", kind, KINDS), count(f"{side}[{kind!r}]", n, 0)) for kind, n in army.items()]
    count(f"The number of {side}", sum(n for _, n in counts), 1, MOST_UNITS)
    roster = sorted((kind for kind, n in counts for _ in range(n)), key=NAMES.index)
    if all(KINDS[kind].weapon == HEAL for kind in roster):
        raise ValueError(f"{side} has only medivacs, and so has lost already. Add a unit that can fight.")
    return roster


class FixedArmies(Combat):
    """Two blocks of units that face each other across the middle of the map."""

    def __init__(self, plan: Map, options: Options) -> None:
        allies, enemies = _roster("allies", plan.allies), _roster("enemies", plan.enemies)
        super().__init__(
            *(plan.name, len(allies), len(enemies), allies, enemies, options),
            margins=plan.margins,
            losses=plan.losses,
            smacv2=False,
        )
        self._steps = plan.steps
        west, east = (
            formation([KINDS[kind].radius for kind in side], (SIDE - plan.distance) / 2) for side in (allies, enemies)
        )
        self._places = np.concatenate([west, SIDE - east])
        self._rows = [NAMES.index(kind) for kind in allies] + [NAMES.index(kind) + ENEMY_ROWS for kind in enemies]

    def _choose_units(self, seeds: np.ndarray, mask: np.ndarray) -> None:
        self._units["kind"][mask] = self._rows
        self._units["x"][mask], self._units["y"][mask] = self._places.T


class Skirmish(FixedArmies):
    """Any two armies, each a dict from kind to number, that start `distance` apart. One ally must survive."""

    def __init__(
        self,
        allies: Mapping[str, int],
        enemies: Mapping[str, int],
        *,
        distance: float = 14.0,
        max_cycles: int = 200,
        step_mul: int = 8,
        jitter: float = 0.5,
        reward_sparse: bool = False,
        reward_only_positive: bool = True,
        reward_scale: bool = True,
        render_mode: str | None = None,
    ) -> None:
        losses, distance = len(_roster("allies", allies)) - 1, number("distance", distance, 0, SIDE)
        options = Options(max_cycles, step_mul, jitter, reward_sparse, reward_only_positive, reward_scale, render_mode)
        super().__init__(Map("skirmish", allies, enemies, max_cycles, losses, distance=distance), options)


class SmacMap(FixedArmies):
    """One of SMAC's maps. `max_cycles` is by default the map's own limit."""

    plan: ClassVar[Map]

    def __init__(
        self,
        *,
        max_cycles: int | None = None,
        step_mul: int = 8,
        jitter: float = 0.5,
        reward_sparse: bool = False,
        reward_only_positive: bool = True,
        reward_scale: bool = True,
        render_mode: str | None = None,
    ) -> None:
        limit = self.plan.limit if max_cycles is None else max_cycles
        options = Options(limit, step_mul, jitter, reward_sparse, reward_only_positive, reward_scale, render_mode)
        super().__init__(self.plan, options)


_MMM = {"marauder": 2, "marine": 7, "medivac": 1}


class Combat3m(SmacMap):
    plan = Map("combat_3m", {"marine": 3}, {"marine": 3}, limit=60, losses=1, steps=500_000)


class Combat8m(SmacMap):
    plan = Map("combat_8m", {"marine": 8}, {"marine": 8}, limit=120, losses=4)


class Combat2s3z(SmacMap):
    plan = Map(
        "combat_2s3z", {"stalker": 2, "zealot": 3}, {"stalker": 2, "zealot": 3}, limit=120, losses=3, steps=1_200_000
    )


class Combat3s5z(SmacMap):
    plan = Map("combat_3s5z", {"stalker": 3, "zealot": 5}, {"stalker": 3, "zealot": 5}, limit=150, losses=5)


class Combat5mVs6m(SmacMap):
    plan = Map("combat_5m_vs_6m", {"marine": 5}, {"marine": 6}, limit=70, losses=3)


class Combat3sVs5z(SmacMap):
    plan = Map("combat_3s_vs_5z", {"stalker": 3}, {"zealot": 5}, limit=250, losses=1, margins=_ARENA)


class CombatMMM(SmacMap):
    plan = Map("combat_mmm", _MMM, _MMM, limit=150, losses=5)


class CombatMMM2(SmacMap):
    plan = Map("combat_mmm2", _MMM, {"marauder": 3, "marine": 8, "medivac": 1}, limit=180, losses=6)


class Combat27mVs30m(SmacMap):
    plan = Map("combat_27m_vs_30m", {"marine": 27}, {"marine": 30}, limit=180, losses=22)
