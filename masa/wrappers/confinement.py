"""Holding an attacked observation within its attacker's reach."""

import math
from typing import Any

import numpy as np

from masa.core.jit import inline, kernel


@inline
def confined(true: Any, wanted: Any, epsilon: float, low: Any, high: Any, kind: Any) -> Any:
    """The value nearest to `wanted` that is within the bounds and `epsilon` of the truth, once rounded to `kind`."""
    # A true value that is already out of bounds is not pulled in.
    least, most = max(true - epsilon, min(low, true)), min(true + epsilon, max(high, true))
    exact = min(max(wanted, least), most)
    # Choices between values, and no branches, since which side is hit cannot be predicted.
    rounded, half_a_place = kind(exact), abs(exact) * 2.0**-24
    exact = max(exact - half_a_place, true) if rounded > most else exact
    exact = min(exact + half_a_place, true) if rounded < least else exact
    return kind(exact if (low < high) & math.isfinite(true) else true)


@kernel
def confine(proposal: np.ndarray, targets: np.ndarray, bounds: tuple[np.ndarray, ...]) -> tuple[np.ndarray, bool]:
    """The proposal within an attack's `bounds`, and whether both it and the truth were all finite."""
    true, low, high, reach, scale = bounds
    out, finite = true.copy(), True
    for w in range(len(reach)):
        for a in range(true.shape[1]):
            for d in range(true.shape[2] * targets[w, a]):
                x, wanted = true[w, a, d], proposal[w, a, d]
                finite &= (math.isfinite(wanted) & math.isfinite(x)) | (low[a, d] >= high[a, d])
                out[w, a, d] = confined(x, wanted, reach[w] * scale[a, d], low[a, d], high[a, d], true.dtype.type)
    return out, finite
