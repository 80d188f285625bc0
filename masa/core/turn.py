"""What a policy or an attack is shown when it is its turn, and the memory that it keeps between turns."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from masa.core.batched import BatchedEnv
from masa.core.draws import Draws
from masa.core.fork import Fork
from masa.core.step import every


class Turn:
    """The N worlds of `env` that need a decision now: those where `mask` [W] is True.

    `delay` is 1 for a decision about the step just taken, such as what reward it shows. The arrays are copies, so
    that writing into them cannot change what is measured.
    """

    def __init__(self, env: BatchedEnv, mask: np.ndarray | None, delay: int = 0) -> None:
        self.env, self.step = env, env.current
        self.size = len(self.step.t) if mask is None or every(mask) else int(np.count_nonzero(mask))
        self.whole = self.size == len(self.step.t)
        self.rows: Any = slice(None) if mask is None or self.whole else np.flatnonzero(mask)
        self.t = self.pick(self.step.t) if not delay else self.step.t[self.rows] - delay
        """[N] the number of the step that is being decided, from 0."""

    @property
    def worlds(self) -> list[int]:
        return list(range(self.size)) if self.whole else self.rows.tolist()

    @property
    def obs(self) -> np.ndarray:
        """[N, A, D]"""
        return self.pick(self.step.obs)

    @property
    def alive(self) -> np.ndarray:
        """[N, A]"""
        return self.pick(self.step.alive)

    @property
    def legal(self) -> np.ndarray:
        """[N, A, K]"""
        if self.step.legal is None:
            return self.env.layout.all_legal[None].repeat(self.size, axis=0)
        return self.pick(self.step.legal)

    def pick(self, values: np.ndarray) -> np.ndarray:
        """[N, ...] a copy of these worlds' part of `values` [W, ...]."""
        return values.copy() if self.whole else values[self.rows]

    def draws_of(self, stream: int) -> Draws:
        return Draws(self.step.keys[self.rows], self.t, stream)

    def spread(self, values: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
        """[W, ...] `values` in these worlds, and `others` or zeros in the rest."""
        if self.whole:
            return values
        if others is None:
            out = np.zeros((len(self.step.t), *values.shape[1:]), values.dtype)
        else:
            out = others.astype(np.result_type(others, values))
        out[self.rows] = values
        return out


def map_memory(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """`function` of each array in a memory, and of the same arrays in `others`."""
    if isinstance(first, dict):
        return {key: map_memory(function, first[key], *(other[key] for other in others)) for key in first}
    return None if first is None else function(first, *others)


def copied(memory: Any) -> Any:
    """A memory that shares nothing with this one. Rows that hold the same Python object each get their own."""

    def own(part: Any) -> np.ndarray:
        if (array := np.asarray(part)).dtype != object:
            return array.copy()
        return np.fromiter(map(copy.deepcopy, array.flat), object, array.size).reshape(array.shape)

    return map_memory(own, memory)


def _checked(memory: Any, worlds: int) -> Any:
    def with_a_row_each(part: Any) -> np.ndarray:
        # A tuple such as an LSTM's (h, c) would pass for an array with a row each wherever there are two worlds.
        if isinstance(part, tuple) or np.shape(part)[:1] != (worlds,):
            found = "a tuple" if isinstance(part, tuple) else f"shape {tuple(np.shape(part))}"
            raise ValueError(
                f"Memory must be an array with a row for each of the {worlds} worlds, or a dict of those; got {found}."
            )
        return np.asarray(part)

    return map_memory(with_a_row_each, memory)


def _keys(memory: Any) -> Any:
    return map_memory(lambda _: "array", memory)


class Memory:
    """State for each world that starts afresh with each episode: None, an array [W, ...], or a dict of those."""

    def __init__(self, fresh: Callable[[int], Any], value: Any = None, worlds: int = 0) -> None:
        self._fresh, self.value, self._worlds = fresh, value, worlds

    def read(self, turn: Turn) -> Any:
        if self._worlds != len(turn.step.t):
            fresh = _checked(self._fresh(len(turn.step.t)), len(turn.step.t))
            if fresh is not None and turn.t.any():
                raise RuntimeError("These episodes began without this memory, so it knows nothing of them. Reset them.")
            self.value, self._worlds = fresh, len(turn.step.t)
        if self.value is None:
            return None
        value, starting = map_memory(turn.pick, self.value), turn.t == 0
        if not starting.any():
            return value
        return map_memory(
            lambda old, new: np.where(starting.reshape(-1, *[1] * (old.ndim - 1)), new, old),
            value,
            _checked(self._fresh(turn.size), turn.size),
        )

    def fork(self, fork: Fork) -> "Memory":
        twin = Memory(self._fresh)
        # Memory that is left from a run of fewer worlds has not been read since the reset, and would start afresh.
        if self._worlds > fork.worlds.max():
            twin._worlds, twin.value = len(fork.worlds), copied(fork.take(self.value))
        return twin

    def write(self, turn: Turn, value: Any) -> None:
        if value is None and self.value is None:
            return
        if _keys(value) != _keys(self.value):
            raise ValueError(
                f"Memory must keep the form that initial_memory(worlds) gives it, which is {_keys(self.value)} and not "
                f"{_keys(value)}. Override that method."
            )
        self.value = map_memory(turn.spread, _checked(value, turn.size), self.value)
