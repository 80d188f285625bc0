"""One agent's actions, between their own form and a row of slots.

A row holds the agent's choices first, each as an index from 0, and then its continuous values.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from masa.core.observations import leaves, value_at

_MOST_CHOICES = 2**24  # larger indices are not exact in float32
_NO_BOUND = 1e30  # some spaces write the largest float where they mean infinity


def _is_continuous(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)


def _limits(agent: Any, space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each entry."""
    low: Any
    high: Any
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.Discrete):
        low, high = space.start, space.start + space.n - 1
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape), np.ones(space.shape)
    else:
        raise TypeError(
            f"The action space of {agent!r} holds {space}. Supported are Box, Discrete, MultiDiscrete and "
            "MultiBinary, alone or in a Dict or Tuple."
        )
    low, high = np.asarray(low, np.float64).ravel(), np.asarray(high, np.float64).ravel()
    if not _is_continuous(space) and (high - low >= _MOST_CHOICES).any():
        raise ValueError(
            f"The action space of {agent!r}, {space}, has more than {_MOST_CHOICES:,} choices in an entry."
        )
    return np.where(low > -_NO_BOUND, low, -np.inf), np.where(high < _NO_BOUND, high, np.inf)


def _assemble(space: spaces.Space, values: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _assemble(part, values) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(part, values) for part in space.spaces)
    return next(values)


def _flat_masks(space: spaces.Space, mask: Any) -> list[np.ndarray]:
    """A mask in the nested form that `space.sample` takes, or already flat, as flat pieces."""
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        return [piece for key, part in space.items() for piece in _flat_masks(part, mask.get(key))]
    if isinstance(space, spaces.Tuple) and isinstance(mask, tuple):
        return [piece for part, each in zip(space.spaces, mask, strict=True) for piece in _flat_masks(part, each)]
    if mask is None:
        return [np.ones(sum(ActionCodec(None, space).choices), bool)]
    if isinstance(space, spaces.MultiBinary) and np.shape(mask) == space.shape:
        # Gymnasium's convention: 0 and 1 fix the entry, and 2 leaves it free.
        return [np.stack([np.ravel(mask) != 1, np.ravel(mask) != 0], axis=1).ravel()]
    return _pieces(mask)


def _pieces(mask: Any) -> list[np.ndarray]:
    return [piece for each in mask for piece in _pieces(each)] if isinstance(mask, tuple | list) else [np.ravel(mask)]


class ActionCodec:
    """Checks one agent's actions and writes them into a row of slots, and reads them back."""

    def __init__(self, agent: Any, space: spaces.Space) -> None:
        self.agent, self.space = agent, space
        parts = [(path, part, *_limits(agent, part)) for path, part in leaves(space)]
        discrete = [(low, high) for _, part, low, high in parts if not _is_continuous(part)]
        self.choices = tuple(int(n) for low, high in discrete for n in high - low + 1)
        """The number of options in each discrete slot."""
        self.slots = sum(len(low) for _, _, low, _ in parts)
        self.continuous = self.slots - len(self.choices)
        self.dtype = np.result_type(np.float32, *(part.dtype for _, part, _, _ in parts if _is_continuous(part)))
        self._largest = float(np.finfo(self.dtype).max)
        self.low, self.high = np.zeros(self.slots), np.zeros(self.slots)
        self._parts: list[tuple[Any, Any, slice, np.ndarray | None]] = []
        cursor = {False: 0, True: len(self.choices)}
        for path, part, low, high in parts:
            continuous = _is_continuous(part)
            where = slice(cursor[continuous], cursor[continuous] + len(low))
            cursor[continuous] = where.stop
            self.low[where], self.high[where] = (low, high) if continuous else (0, high - low)
            self._parts.append((path, part, where, None if continuous else low))
        self._range = range(space.start, space.start + space.n) if isinstance(space, spaces.Discrete) else range(0)
        self._vector = (self.slots,) if _is_continuous(space) else None

    def encode(self, action: Any, out: np.ndarray) -> None:
        """Check `action` and write it into the start of `out`. Continuous values may lie outside their bounds."""
        if isinstance(action, (int, np.integer)) and int(action) in self._range:
            out[0] = int(action) - self._range.start
            return
        # On a few values, Python's arithmetic is several times quicker than NumPy's. NaN fails the comparison.
        is_vector = type(action) is np.ndarray and action.shape == self._vector and action.dtype.kind == "f"
        if is_vector and math.hypot(*action.tolist()) <= self._largest:
            out[: self.slots] = action
            return
        for path, _, where, first in self._parts:
            try:
                value = np.asarray(value_at(action, path)).ravel()
            except (LookupError, TypeError, ValueError):
                value = np.empty(0)
            valid = value.dtype.kind in "biuf" and len(value) == where.stop - where.start
            valid = valid and bool((np.abs(value, dtype=np.float64) <= self._largest).all())
            if valid and first is not None:
                value = value - first
                valid = ((value >= 0) & (value <= self.high[where]) & (value % 1 == 0)).all()
            if not valid:
                raise ValueError(f"The action {action!r} of {self.agent!r} is not in its space, {self.space}.")
            out[where] = value

    def decode(self, row: np.ndarray) -> Any:
        if self._range:
            return self._range.start + int(row[0])
        values = []
        for _, part, where, first in self._parts:
            value = (row[where] if first is None else row[where] + first).astype(part.dtype).reshape(part.shape)
            values.append(int(value) if isinstance(part, spaces.Discrete) else value)
        return _assemble(self.space, iter(values))

    def legal(self, observation: Any, info: Any) -> np.ndarray | None:
        """The flat action mask from `action_mask` in the observation or the info, where PettingZoo keeps it."""
        for source in (observation, info):
            if (
                self.choices
                and type(source) is not np.ndarray
                and isinstance(source, Mapping)
                and source.get("action_mask") is not None
            ):
                mask = np.concatenate(_flat_masks(self.space, source["action_mask"])) != 0
                if len(mask) != sum(self.choices):
                    raise ValueError(
                        f"The action mask of {self.agent!r} has {len(mask)} entries, but {self.space} has "
                        f"{sum(self.choices)} options."
                    )
                return mask
        return None
