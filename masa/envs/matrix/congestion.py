import itertools
from typing import Any, ClassVar

import numpy as np

from masa.core.checks import count
from masa.core.labels import UNSAFE
from masa.core.simulator import Outcome
from masa.envs.matrix.game import NOT_YET, Constant, MatrixGame

_ROADS = "AB"


class CongestionMatrix(MatrixGame):
    """`num_agents=6` drivers take road A (0) or road B (1). A jam on either road is unsafe for all of them.

    A driver on road A with n in all loses `base_A + slope_A * n`, and likewise on B; all four are 1 by default. A road
    jams with `jam_threshold=5` drivers or more, who each lose `jam_penalty=5` on top.
    """

    game = "congestion_matrix"
    players, takes_any_number = 6, True
    _safe_moves = (0, 1)
    constants: ClassVar = {
        **{f"{name}_{road}": Constant(1) for name in ("base", "slope") for road in _ROADS},
        "jam_threshold": Constant(5, low=1, is_factor=False),
        "jam_penalty": Constant(5, low=0),
    }

    def _prepare(self) -> tuple[list[str], list[set[str]]]:
        self._threshold = count("jam_threshold", self._given["jam_threshold"])
        self._counts = np.arange(len(self.possible_agents) + 1)
        choices = [f"{agent}_road{road}" for agent in self.possible_agents for road in _ROADS]
        # There are 2 ** N label sets, so each is made when it first occurs.
        return [*choices, *(f"load{road}_{load}" for road in _ROADS for load in self._counts), "jam"], []

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        super()._allocate(worlds, factors)
        values = self._values
        self._travel = np.array([values[f"base_{road}"] + values[f"slope_{road}"] * self._counts for road in _ROADS])
        """[2, N + 1] the cost of each road at each load, before any penalty."""
        self._rewards = -self._travel - values["jam_penalty"] * (self._counts >= self._threshold)

    def _round(self, running: np.ndarray) -> Outcome:
        moves = self._move_bits()
        loads = moves.reshape(len(moves), -1, 2).sum(axis=1)
        load_bits = (loads[:, :, None] == self._counts).reshape(len(loads), -1)
        bits = np.concatenate([moves, load_bits, loads.max(axis=1, keepdims=True) >= self._threshold], axis=1)
        packed = np.packbits(moves, axis=1)
        keys = packed.view(f"V{packed.shape[1]}").ravel().tolist()
        ids = {key: self._labels(bits[w], *loads[w].tolist()) for key, w in dict(zip(keys, itertools.count())).items()}
        by_road = self._rewards[(0, 1), loads]
        reward = np.where(self._played == 0, by_road[:, :1], by_road[:, 1:])
        return self._for_all(bits, np.array([ids[key] for key in keys]), reward)

    def safe_for_ever(self) -> bool:
        """With too many drivers, even an equal split jams."""
        return (len(self.possible_agents) + 1) // 2 < self._threshold

    def _labels(self, bits: np.ndarray, on_a: int, on_b: int) -> int:
        more = {"roadA_empty": on_a == 0, "roadB_empty": on_b == 0, "balanced_load": on_a == on_b, UNSAFE: bits[-1]}
        labels = itertools.compress([*self.channels, *more], [*bits.tolist(), *more.values()])
        return self.label_table.intern(frozenset(labels))

    def _describe(self, world: int, played: tuple[int, ...]) -> dict[str, Any]:
        on_a, on_b = played.count(0), played.count(1)
        info = {"loads": (on_a, on_b), "jam": max(on_a, on_b) >= self._threshold}
        if played[0] != NOT_YET:
            info["costs"] = (self._travel.item(0, on_a), self._travel.item(1, on_b))
        return info

    def picture(self, world: int) -> np.ndarray:
        from masa.envs.matrix.picture import lanes

        caption = f"A road jams at {self._threshold} drivers"
        return lanes(*self._heading(world), ("Road A", "Road B"), self._played[world], caption)
