"""Battles whose armies and starts are drawn anew for each episode, as in SMACv2 (Ellis et al., 2023)."""

from typing import ClassVar

import numpy as np

from masa.core.checks import count, number
from masa.envs.combat.army import usual_losses
from masa.envs.combat.simulator import MOST_UNITS, Combat, Options
from masa.envs.combat.starts import draw_armies
from masa.envs.combat.units import NAMES


class DrawnArmies(Combat):
    """`n_units` allies fight `n_enemies`, by default as many. `surrounded` is the share of episodes that start so."""

    race: ClassVar[str]
    kinds: ClassVar[tuple[str, str, str]]
    """Two common kinds and a rare one."""

    def __init__(
        self,
        n_units: int = 5,
        n_enemies: int | None = None,
        *,
        surrounded: float = 0.5,
        max_cycles: int = 200,
        step_mul: int = 8,
        jitter: float = 0.5,
        reward_sparse: bool = False,
        reward_only_positive: bool = True,
        reward_scale: bool = True,
        render_mode: str | None = None,
    ) -> None:
        allies = count("n_units", n_units, 1, MOST_UNITS)
        enemies = allies if n_enemies is None else count("n_enemies", n_enemies, 1, MOST_UNITS)
        self.surrounded = number("surrounded", surrounded, 0, 1)
        self._race = np.array([NAMES.index(kind) for kind in self.kinds])
        options = Options(max_cycles, step_mul, jitter, reward_sparse, reward_only_positive, reward_scale, render_mode)
        super().__init__(
            *(f"combat_{self.race}", allies, enemies, self.kinds, self.kinds, options),
            margins=(0.0, 0.0),
            losses=usual_losses(allies),
            smacv2=True,
        )

    def _choose_units(self, seeds: np.ndarray, mask: np.ndarray) -> None:
        draw_armies(self._units, self._kinds, self._rules.allies, self._race, self.surrounded, seeds, mask)


class CombatTerran(DrawnArmies):
    race, kinds = "terran", ("marauder", "marine", "medivac")


class CombatProtoss(DrawnArmies):
    race, kinds = "protoss", ("stalker", "zealot", "colossus")


class CombatZerg(DrawnArmies):
    race, kinds = "zerg", ("zergling", "hydralisk", "baneling")
