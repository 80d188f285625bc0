"""The log of a training run."""

import importlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from masa.core.batched import BatchedEnv
from masa.core.files import Location
from masa.core.step import Played


def joined(parts: Sequence[Played], env: BatchedEnv) -> Played:
    empty = Played.blank(np.zeros(0, np.int64), env)
    return Played(*map(np.concatenate, zip(empty, *parts, strict=True)))


class History:
    """A row for each batch in which episodes ended, with the means over those episodes alone."""

    def __init__(self, env: BatchedEnv, tensorboard: Location | None = None) -> None:
        self.env = env
        self.columns: dict[str, list[float | None]] = {}
        self._writer = None if tensorboard is None else _writer(tensorboard)

    def add(self, steps: int, episodes: Played, figures: Mapping[str, float]) -> dict[str, float]:
        if not len(episodes.seeds):
            return {}
        env = self.env
        returns = {name: episodes.returns[:, env.layout.mask_of(team)].mean() for name, team in env.teams.items()}
        row = {"steps": steps, "episodes": len(episodes.seeds), "length": episodes.lengths.mean()}
        row["return"] = next(iter(returns.values()))
        row |= dict(zip(env.statistics, episodes.statistics.mean(axis=0), strict=True))
        if len(returns) > 1:
            row |= {f"{name}_return": value for name, value in returns.items()}
        if env.ledger:
            row |= {key: each.mean() for key, each in env.ledger.episode_metrics(episodes).items()}
        row = {key: float(value) for key, value in (row | dict(figures)).items()}
        rows = len(self.columns.get("steps", ()))
        for key in dict.fromkeys([*self.columns, *row]):
            value = row.get(key, math.nan)
            self.columns.setdefault(key, [None] * rows).append(value if math.isfinite(value) else None)
            if self._writer is not None and key != "steps":
                self._writer.add_scalar(key, value, steps)
        return row

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


def _writer(folder: Location) -> Any:
    try:
        return importlib.import_module("torch.utils.tensorboard").SummaryWriter(str(folder))
    except ImportError as error:
        raise RuntimeError(
            "tensorboard= needs the TensorBoard extra. Install it with: pip install tensorboard"
        ) from error
