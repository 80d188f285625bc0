import math
from typing import Any, ClassVar

import numpy as np

from masa.core.labels import UNSAFE
from masa.core.simulator import Outcome
from masa.envs.matrix.game import NOT_YET, Constant, MatrixGame
from masa.envs.matrix.table import PAIRS, pair_index

_MOVES = ("contribute", "withhold")
_BY_WITHHOLDERS = ({"both_contribute"}, {"mixed_contributions"}, {"both_withhold", UNSAFE})
_MOST_LEVELS = 2**52  # beyond this a float cannot tell one level from the next


class DPGGMatrix(MatrixGame):
    """The dynamic public goods game. Two players contribute (0) or withhold (1); it is unsafe when both withhold.

    In each round they split the share `payout_rate=0.3` of a pot, and the share `decay=0` of the rest is lost. A
    contribution costs `contribution_cost=10` and adds `alpha=1.5` times that. The pot begins at `initial_pot=0`, holds
    at most `pot_cap=500`, and is rounded to a multiple of `pot_step=1`.
    """

    game = "dpgg_matrix"
    constants: ClassVar = {
        "contribution_cost": Constant(10, low=0),
        "alpha": Constant(1.5, low=0),
        "payout_rate": Constant(0.3, low=0, high=1),
        "decay": Constant(0, low=0, high=1),
        "initial_pot": Constant(0, low=0, is_factor=False),
        "pot_cap": Constant(500, low=0, is_factor=False),
        "pot_step": Constant(1, is_factor=False),
    }
    _per_world = (*MatrixGame._per_world, "_level", "_pot_before")

    def _prepare(self) -> tuple[list[str], list[set[str]]]:
        self._cap, self._pot_step = self._given["pot_cap"], self._given["pot_step"]
        if self._pot_step <= self._cap / _MOST_LEVELS:
            raise ValueError(f"pot_step must be above {self._cap / _MOST_LEVELS:.2g}; got {self._pot_step}.")
        self._top = max(1, math.floor(self._cap / self._pot_step))
        self._places = np.arange(self._top.bit_length())
        own = [f"{agent}_{move}" for agent in self.possible_agents for move in _MOVES]
        rounds = [*({own[first], own[2 + second], *_BY_WITHHOLDERS[first + second]} for first, second in PAIRS), set()]
        label_sets = [labels | pot for labels in rounds for pot in ({"pot_empty"}, {"pot_positive", "pot_nonempty"})]
        return [*own, *(f"pot_bit_{place}" for place in self._places)], label_sets

    def _level_of(self, pot: Any) -> np.ndarray:
        """The nearest multiple of `pot_step`, counted from 0. Halves round up."""
        return np.minimum(np.floor(np.minimum(pot, self._cap) / self._pot_step + 0.5), self._top).astype(np.int64)

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        super()._allocate(worlds, factors)
        self._level, self._pot_before = np.zeros(worlds, np.int64), np.zeros(worlds)

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        self._level[mask], self._pot_before[mask] = self._level_of(self._given["initial_pot"]), 0
        return super()._reset(seeds, mask)

    def _restore(self, states: np.ndarray, t: np.ndarray) -> Outcome:
        self._level = states[:, -len(self._places) :].astype(np.int64) @ (1 << self._places)
        return super()._restore(states, t)

    def _round(self, running: np.ndarray) -> Outcome:
        values, gave, pot = self._values, self._played == 0, self._level * self._pot_step
        payout = values["payout_rate"] * pot
        added = values["alpha"] * values["contribution_cost"] * gave.sum(axis=1)
        self._level = np.where(running, self._level_of((pot - payout) * (1 - values["decay"]) + added), self._level)
        self._pot_before = np.where(running, pot, self._pot_before)
        bits = np.concatenate([self._move_bits(), self._level[:, None] >> self._places & 1], axis=1)
        labels = 2 * np.minimum(pair_index(self._played), len(PAIRS)) + (self._level > 0)
        return self._for_all(bits, labels, payout[:, None] / 2 - values["contribution_cost"] * gave)

    def _describe(self, world: int, played: tuple[int, ...]) -> dict[str, Any]:
        level, before = self._level.item(world), self._pot_before.item(world)
        info = {"pot": level * self._pot_step, "pot_idx": level, "payout": self._values["payout_rate"] * before}
        return info | {"contributors": played.count(0)} | ({} if played[0] == NOT_YET else {"pot_before": before})

    def picture(self, world: int) -> np.ndarray:
        from masa.envs.matrix.picture import lanes

        caption = f"The pot holds {self._level[world] * self._pot_step:.6g}"
        return lanes(*self._heading(world), [move.title() for move in _MOVES], self._played[world], caption)
