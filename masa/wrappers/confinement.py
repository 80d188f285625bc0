"""Holding an attacked observation within its attacker's reach."""

import math
from typing import Any

import numpy as np

from masa.core.jit import inline, kernel


@inline
def confined(true: Any, wanted: Any, epsilon: float, low: Any, high: Any, kind: Any) -> Any:
    """The value nearest to `wanted` that is within the bounds and `epsilon` of the truth, once rounded to `kind`."""
    # A bound that the truth is beyond does not hold an attacker either.
    least, most = max(true - epsilon, low if low <= true else -math.inf), true + epsilon
    most = min(most, high if true <= high else math.inf)
    exact = min(max(wanted, least), most)
    # Choices between values, and no branches, since which side is hit cannot be predicted.
    rounded, half_a_place = kind(exact), abs(exact) * 2.0**-24
    exact = max(exact - half_a_place, true) if rounded > most else exact
    exact = min(exact + half_a_place, true) if rounded < least else exact
    return kind(exact if (low < high) & math.isfinite(true) else true)


@kernel
def confine(proposal: np.ndarray, targets: np.ndarray, bounds: tuple[np.ndarray, ...]) -> tuple[np.ndarray, bool, bool]:
    """The proposal within an attack's `bounds`, whether it and the truth were finite, and whether the truth fitted."""
    true, low, high, reach, scale = bounds
    out, finite, inside = true.copy(), True, True
    for w in range(len(reach)):
        for a in range(true.shape[1]):
            for d in range(true.shape[2] * targets[w, a]):
                x, wanted = true[w, a, d], proposal[w, a, d]
                finite &= (math.isfinite(wanted) & math.isfinite(x)) | (low[a, d] >= high[a, d])
                inside &= not ((x < low[a, d]) | (x > high[a, d])) or low[a, d] >= high[a, d]
                out[w, a, d] = confined(x, wanted, reach[w] * scale[a, d], low[a, d], high[a, d], true.dtype.type)
    return out, finite, inside
