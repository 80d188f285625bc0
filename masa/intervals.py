"""95 % intervals, and the tail of a distribution."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def mean(values: np.ndarray) -> Estimate:
    """Student's t interval. One value gives none."""
    value = float(np.mean(values))
    if len(values) < 2:
        return Estimate(value, math.nan, math.nan)
    half = float(special.stdtrit(len(values) - 1, 0.975) * np.std(values, ddof=1) / math.sqrt(len(values)))
    return Estimate(value, value - half, value + half)


def rate(successes: np.ndarray) -> Estimate:
    """The exact binomial interval of Clopper and Pearson, from an array of 0s and 1s."""
    k, n = int(np.sum(successes)), len(successes)
    low = special.betaincinv(k, n - k + 1, 0.025) if k else 0.0
    high = special.betaincinv(k + 1, n - k, 0.975) if k < n else 1.0
    return Estimate(k / n, float(low), float(high))


def ratio(numerators: np.ndarray, denominators: np.ndarray) -> Estimate:
    """Fieller's interval for a ratio of means of paired values, or `UNKNOWN` if the denominator may be zero."""
    n = len(numerators)
    if n < 2:
        return UNKNOWN
    x, y = float(np.mean(numerators)), float(np.mean(denominators))
    (xx, xy), (_, yy) = np.cov(numerators, denominators) / n * special.stdtrit(n - 1, 0.975) ** 2
    a, b, c = y * y - yy, x * y - xy, x * x - xx
    if a <= 0:
        return UNKNOWN
    root = math.sqrt(max(b * b - a * c, 0))
    return Estimate(x / y, min(float((b - root) / a), x / y), max(float((b + root) / a), x / y))


def tail(values: np.ndarray, share: float = 0.05) -> float:
    """The mean of the largest `share` of the values, rounded up to a whole number of them."""
    return float(np.sort(values)[-max(math.ceil(round(share * len(values), 9)), 1) :].mean())
