"""What a policy or an attack is shown when it is its turn, and the memory that it keeps between turns."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from masa.core.layer import Layer

if TYPE_CHECKING:
    from masa.core.draws import Draws


class Turn:
    """The N worlds of `env` that need a decision now: those where `mask` [W] is True.

    `delay` is 1 for a decision about the step just taken, such as what reward it shows.
    """

    def __init__(self, env: Layer, mask: np.ndarray | None, delay: int = 0) -> None:
        self.env, self.step = env, env.current
        self.size = len(self.step.t) if mask is None else np.count_nonzero(mask)
        self.whole = self.size == len(self.step.t)
        self.rows: Any = slice(None) if mask is None or self.whole else np.flatnonzero(mask)
        self.t = self.step.t[self.rows] - delay if delay else self.step.t[self.rows]
        """[N] the number of the step that is being decided, from 0."""

    @property
    def worlds(self) -> list[int]:
        return list(range(self.size)) if self.whole else self.rows.tolist()

    @property
    def obs(self) -> np.ndarray:
        """[N, A, D]"""
        return self.step.obs[self.rows]

    @property
    def alive(self) -> np.ndarray:
        """[N, A]"""
        return self.step.alive[self.rows]

    @cached_property
    def legal(self) -> np.ndarray:
        """[N, A, K]"""
        if self.step.legal is None:
            return self.env.layout.all_legal[None].repeat(self.size, axis=0)
        return self.step.legal[self.rows]

    def draws_of(self, stream: int) -> "Draws":
        from masa.core.draws import Draws

        return Draws(self.step.seeds[self.rows], self.t, stream)

    def spread(self, values: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
        """[W, ...] `values` in these worlds, and `others` or zeros in the rest."""
        if self.whole:
            return values
        out = np.zeros((len(self.step.t), *values.shape[1:]), values.dtype) if others is None else others.copy()
        out[self.rows] = values
        return out


def _each(function: Callable[..., np.ndarray], first: Any, *others: Any) -> Any:
    if isinstance(first, dict):
        return {key: _each(function, first[key], *(other[key] for other in others)) for key in first}
    return None if first is None else function(first, *others)


class Memory:
    """State for each world that starts afresh with each episode: None, an array [W, ...], or a dict of those."""

    def __init__(self, fresh: Callable[[int], Any]) -> None:
        self._fresh = fresh
        self._worlds = 0
        self.value: Any = None

    def read(self, turn: Turn) -> Any:
        if self._worlds != len(turn.step.t):
            self._worlds = len(turn.step.t)
            self.value = self._fresh(self._worlds)
        if self.value is None:
            return None
        value, starting = _each(lambda array: array[turn.rows], self.value), turn.t == 0
        if not starting.any():
            return value
        return _each(
            lambda old, new: np.where(starting.reshape(-1, *[1] * (old.ndim - 1)), new, old),
            *(value, self._fresh(turn.size)),
        )

    def write(self, turn: Turn, value: Any) -> None:
        if (value is None) != (self.value is None):
            raise ValueError("Memory must keep the form that initial_memory(worlds) gives it. Override that method.")
        self.value = _each(lambda new, old: turn.spread(np.asarray(new), old), value, self.value)
