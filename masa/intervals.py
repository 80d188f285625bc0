"""95 % intervals, and the tail of a distribution."""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import special


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def within(self, low: float, high: float = math.inf) -> "Estimate":
        """With its ends cut to what the quantity can be."""
        return Estimate(self.value, *np.clip([self.low, self.high], low, high).tolist())


UNKNOWN = Estimate(math.nan, math.nan, math.nan)
_STAKES = np.array([0.99, 0.7, 0.4, 0.2, 0.1, 0.05, 0.02, 0.005])
_PRIOR = np.array([0.3, *[0.1] * 7])


def mean(values: np.ndarray, risk: float = 0.025) -> Estimate:
    """Student's t interval, with this `risk` at each end. One value gives none."""
    value = float(np.mean(values))
    if len(values) < 2:
        return Estimate(value, math.nan, math.nan)
    half = float(special.stdtrit(len(values) - 1, 1 - risk) * np.std(values, ddof=1) / math.sqrt(len(values)))
    return Estimate(value, value - half, value + half)


def difference(first: np.ndarray, second: np.ndarray, paired: bool, risk: float = 0.025) -> Estimate:
    """The mean of `first` less that of `second`: by Student's t on the pairs, or else by Welch's.

    Runs play one list of episodes, and may stop at different places in it. Only the episodes of both count.
    """
    n = min(len(first), len(second))
    first, second = first[:n], second[:n]
    if paired or n < 2 or not (variances := np.var([first, second], axis=1, ddof=1)).any():
        return mean(first - second, risk)
    freedom = (n - 1) / np.square(variances / variances.sum()).sum()
    value, half = float(np.mean(first - second)), special.stdtrit(freedom, 1 - risk) * math.sqrt(variances.sum() / n)
    return Estimate(value, float(value - half), float(value + half))


def lost_share(attacked: np.ndarray, clean: np.ndarray, untrained: np.ndarray, paired: bool) -> Estimate:
    """SRR over the episodes that all three runs played: the change under attack as a share of what training gained."""
    n = min(len(attacked), len(clean), len(untrained))
    attacked, clean, untrained = attacked[:n], clean[:n], untrained[:n]
    if paired or len(clean) < 2:
        return ratio(attacked - clean, clean - untrained)
    a, c, u = np.var([attacked, clean, untrained], axis=1, ddof=1)
    return ratio(attacked - clean, clean - untrained, np.array([[a + c, -c], [-c, c + u]]))


def rate(successes: np.ndarray) -> Estimate:
    """The exact binomial interval of Clopper and Pearson, from an array of 0s and 1s."""
    k, n = int(np.sum(successes)), len(successes)
    return Estimate(k / n, *rate_bounds(k, n, 0.025))


def rate_difference(first: np.ndarray, second: np.ndarray, paired: bool, risk: float = 0.025) -> Estimate:
    """The rate of `first` less that of `second`, from equally many 0s and 1s, with an interval also at 0 and 100 %.

    Each end rests on two exact bounds that share its risk, so it is valid for any number of values. For pairs, the two
    rates are those of gains and of losses. Adding the bounds in squares would be narrower, and too narrow for few.
    """
    up, down = (first > second, first < second) if paired else (first, second)
    (low, high), (least, most) = (rate_bounds(int(np.sum(each)), len(each), risk / 2) for each in (up, down))
    return Estimate(float(np.mean(up) - np.mean(down)), low - most, high - least)


@functools.lru_cache(100_000)
def rate_bounds(k: float, n: float, risk: float) -> tuple[float, float]:
    """Exact bounds on a rate from `k` successes in `n`. Each is on the wrong side with a chance of at most `risk`."""
    low = special.betaincinv(k, n - k + 1, risk) if k else 0.0
    high = special.betaincinv(k + 1, n - k, 1 - risk) if k < n else 1.0
    return float(low), float(high)


def mean_exceeds(limit: float, average: float, deviation: float, n: float, risk: float) -> bool:
    """Whether `n` values, none of which can be negative, show that their expectation is above `limit`.

    It says so wrongly with a chance of at most `risk`, whatever their distribution, and however often it is asked as
    they come in. A gambler stakes a share of their wealth on each value being above the limit, and unless that bet is
    favourable seldom ever multiplies the wealth by 1 / risk (Waudby-Smith and Ramdas, 2024). Of all samples with this
    `average` and `deviation`, one of zeros and a single other value leaves the least wealth, so that one stands in.
    """
    if average <= limit or limit <= 0:
        return average > limit
    other = average + deviation**2 / average
    growth = np.log1p(-_STAKES) + average / other * np.log1p(_STAKES / (1 - _STAKES) * other / limit)
    return bool(special.logsumexp(n * growth, b=_PRIOR) >= -math.log(risk))


def is_bound(most: float, largest: float) -> bool:
    """Whether `most` is known and, but for rounding, no less than the `largest` value seen."""
    return bool(largest <= most * (1 + 1e-6))


def bounded_mean(values: np.ndarray, most: float) -> Estimate:
    """An interval for the mean of values from 0 to `most`, which holds also if large ones are too rare to be seen."""
    from scipy.optimize import bisect  # which is slow to import

    def low(average: float) -> float:
        def side(limit: float) -> float:
            return mean_exceeds(limit, average, deviation, len(values), 0.025) - 0.5

        return bisect(side, 0, average, xtol=1e-9 * average) if average > 0 else 0.0

    value, deviation = float(np.mean(values)), float(np.std(values))
    return Estimate(value, low(value), most - low(most - value))


def statistic(values: np.ndarray) -> Estimate:
    """For a measure of unknown kind: a rate if it is always 0 or 1, a share if it is always between, or else a mean."""
    if np.isin(values, (0, 1)).all():
        return rate(values)
    return mean(values).within(0, 1) if ((values >= 0) & (values <= 1)).all() else mean(values)


def ratio(numerators: np.ndarray, denominators: np.ndarray, covariance: np.ndarray | None = None) -> Estimate:
    """Fieller's interval for a ratio of means of paired values, or `UNKNOWN` if the denominator may be zero."""
    n = len(numerators)
    if n < 2:
        return UNKNOWN
    x, y = float(np.mean(numerators)), float(np.mean(denominators))
    covariance = np.cov(numerators, denominators) if covariance is None else covariance
    (xx, xy), (_, yy) = covariance / n * special.stdtrit(n - 1, 0.975) ** 2
    a, b, c = y * y - yy, x * y - xy, x * x - xx
    if a <= 0:
        return UNKNOWN
    root = math.sqrt(max(b * b - a * c, 0))
    return Estimate(x / y, min(float((b - root) / a), x / y), max(float((b + root) / a), x / y))


def tail(values: np.ndarray, share: float = 0.05) -> float:
    """The mean of the largest `share` of the values, rounded up to a whole number of them."""
    return float(np.sort(values)[-max(math.ceil(round(share * len(values), 9)), 1) :].mean())
