"""Small pieces that most families of environments are built from."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from masa.core.batched import Factor
from masa.core.checks import count, number

_MOST_STEPS = 10**6
_LARGEST_PAYOFF = 1e15
"""So that returns stay finite, and so do the squares of rewards in float32."""


def episode_length(name: str, value: int) -> int:
    """A checked horizon. Evaluation plays episodes to their ends, so a far longer one would seem to hang."""
    return count(name, value, 1, _MOST_STEPS)


def payoff(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A checked constant of a game's rewards."""
    return number(name, value, max(low, -_LARGEST_PAYOFF), min(high, _LARGEST_PAYOFF))


def near(value: float, low: float = -math.inf, high: float = math.inf) -> Factor:
    """A factor that ranges a quarter of `value` to either side, or 0.25 around zero, within `low` and `high`."""
    reach = abs(value) / 4 or 0.25
    return Factor(value, max(value - reach, low), min(value + reach, high))


def bits(names: Sequence[str]) -> list[int]:
    """The mask of each label in `LabelTable.of_bits(names)`."""
    return [1 << bit for bit in range(len(names))]


def separation(positions: np.ndarray) -> np.ndarray:
    """[W, A] the distance from each of `positions` [W, A, n] to the nearest other one, or infinity if there is none."""
    gaps = positions[:, :, None] - positions[:, None]
    squares = np.einsum("wabn,wabn->wab", gaps, gaps)
    return np.sqrt(squares.min(axis=2, where=~np.eye(positions.shape[1], dtype=bool), initial=np.inf))


def unbounded(*shape: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, shape, np.float32)
