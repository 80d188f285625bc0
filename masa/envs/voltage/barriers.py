"""MAPDN's penalties on a bus's voltage, as functions of its distance e from 1 p.u."""

import math
from collections.abc import Callable

import numpy as np


def _bowl(e: np.ndarray) -> np.ndarray:
    density = np.exp(-0.5 * (e / 0.1) ** 2) / (0.1 * math.sqrt(2 * math.pi))
    return np.where(e > 0.05, 2 * e - 0.095, 0.04 - 0.01 * density)


def _bump(e: np.ndarray) -> np.ndarray:
    # The floor turns the ends of the bump, and all beyond them, into exp(-1000) = 0.
    return np.exp(-1 / np.maximum(1 - (1 - e) ** 4, 1e-3)) * (e < 1)


BARRIERS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "l1": lambda e: e,
    "l2": lambda e: 2 * e**2,
    "bowl": _bowl,
    "courant_beltrami": lambda e: np.maximum(e - 0.05, 0) ** 2,
    "bump": _bump,
}
