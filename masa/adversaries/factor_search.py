"""Black-box search for the physical factors that suit an attacker best."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from masa.adapters.foreign import ForeignEnv, declared
from masa.adversaries.objectives import Objective
from masa.core.batched import BatchedEnv
from masa.core.checks import count, known_keywords, number
from masa.core.seeds import episode_seeds
from masa.policies.base import Policy
from masa.rollout import play
from masa.wrappers.attack import NothingToAttackError
from masa.wrappers.base import innermost
from masa.wrappers.shift import EnvironmentShift


class Range(NamedTuple):
    low: float
    high: float
    whole: bool
    """Whether only whole numbers will do."""
    usual: float | None
    """The environment's own value, where that is known."""

    def fitted(self, value: float) -> float:
        return round(value) if self.whole else float(value)


def ranges_of(env: BatchedEnv, factors: Mapping[str, Any] | None) -> dict[str, Range]:
    """The ranges to search: `factors` as {name: (low, high)}, or else those that the environment declares."""
    if not isinstance(factors, Mapping | None):
        raise TypeError(f"factors must be a dict from name to (low, high), not {factors!r}.")
    base, asked = innermost(env), factors is not None
    usual: dict[str, Any] = {name: factor.value for name, factor in env.factors.items()}
    if isinstance(base, ForeignEnv):
        factors = declared(base.env, "factor_ranges") if factors is None else factors
        parameters = inspect.signature(base.make.function).parameters if base.make else {}
        usual = {name: each.default for name, each in parameters.items() if type(each.default) in (int, float)}
    elif factors is None:
        factors = {name: (factor.low, factor.high) for name, factor in env.factors.items()}
    else:
        known_keywords("factors", factors, env.factors)
    if not factors:
        raise NothingToAttackError(
            "The environment declares no factors. Give ranges of its constructor's arguments as "
            "factors={'name': (low, high)}."
        )
    ranges = {}
    for name, ends in factors.items():
        if not (isinstance(ends, list | tuple) and len(ends) == 2):
            raise TypeError(f"The range of {name} must be a pair (low, high), not {ends!r}.")
        low = number(f"The low end of {name}", ends[0])
        high = number(f"The high end of {name}", ends[1], low=low)
        whole = isinstance(base, ForeignEnv) and all(type(each) is int for each in (*ends, usual.get(name, 0)))
        ranges[name] = Range(low, high, whole, usual.get(name))
    try:
        for end in (0, 1):
            EnvironmentShift(env, {name: each.fitted((each.low, each.high)[end]) for name, each in ranges.items()})
    except (TypeError, ValueError) as error:
        if asked:
            raise
        raise NothingToAttackError(f"The factors that the environment declares cannot be set. {error}") from error
    return ranges


def search_factors(
    env: BatchedEnv, victim: Policy, objective: Objective, ranges: Mapping[str, Range], steps: int | None, seed: int
) -> EnvironmentShift:
    """Differential evolution over about `steps` steps, with every candidate playing the same training episodes."""
    steps = (500_000 if env.batched else 20_000) if steps is None else count("steps", steps)
    length = play(victim, env, episode_seeds(seed, np.arange(3), training=True)).lengths.mean()
    candidates = int(np.clip(steps / length / 10, 20, 40 * len(ranges)))
    seeds = episode_seeds(seed, np.arange(max(int(steps / length / candidates), 1)), training=True)

    def factors_at(point: np.ndarray) -> dict[str, float]:
        # The search reaches past both ends, because the worst values are usually the ends themselves.
        shares = np.clip(point, 0, 1)
        return {
            name: r.fitted(r.low + s * (r.high - r.low)) for (name, r), s in zip(ranges.items(), shares, strict=True)
        }

    def loss(point: np.ndarray) -> float:
        played = play(victim, EnvironmentShift(env, factors_at(point)), seeds)
        return -float(objective.score(played.returns, played.spent, played.charges).mean())

    multiple = max(-(-8 // len(ranges)), 2)
    generations = max(candidates // (multiple * len(ranges)) - 1, 1)
    try:
        found = optimize.differential_evolution(
            loss, [(-0.25, 1.25)] * len(ranges), popsize=multiple, maxiter=generations, tol=0, polish=False, rng=seed
        )
    except RuntimeError as error:
        # SciPy replaces a TypeError or ValueError of the environment's by a complaint about its own arguments.
        if "map-like" in str(error) and error.__cause__:
            raise error.__cause__ from None
        raise
    return EnvironmentShift(env, factors_at(found.x))
