"""A change in the physics, between training and deployment."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from masa.adapters.foreign import ForeignEnv, as_batched
from masa.adapters.world import declared
from masa.core.batched import BatchedEnv, functions_in
from masa.core.checks import known_keywords, number, suggests_keywords
from masa.core.simulator import Simulator
from masa.core.step import Start, Step
from masa.wrappers.attack import NothingToAttackError, OutOfReachError
from masa.wrappers.base import Wrapper, innermost
from masa.wrappers.spec import AttackSpec


class EnvironmentShift(Wrapper):
    """Plays episodes with other values of the environment's `factors`, leaving `env` itself as it is.

    For a custom environment made by a function or a class, the factors are that one's keyword arguments.
    """

    is_attack = True

    def __init__(self, env: Any, factors: Mapping[str, Any]) -> None:
        super().__init__(env)
        if not isinstance(factors, Mapping):
            raise TypeError(f"factors must be a dict from name to new value, not {factors!r}.")
        if not factors:
            raise NothingToAttackError("factors is empty, so nothing would shift. Give at least one new value.")
        base = innermost(self.inner)
        if isinstance(base, ForeignEnv):
            self.shift = dict(factors)
            if base.make and (reason := base.shift_obstacle(functions_in(self.inner))):
                raise OutOfReachError(reason)
            _check_foreign(base, self.shift)
        else:
            known_keywords("EnvironmentShift's factors", factors, self.factors)
            self.shift = {name: number(name, value) for name, value in factors.items()}
            cast(Simulator, base).check_factors(self.shift)
            self.factors = {
                name: each._replace(value=self.shift.get(name, each.value)) for name, each in self.factors.items()
            }

    def reset_batch(self, start: Start) -> Step:
        return super().reset_batch(dataclasses.replace(start, factors={**self.shift, **start.factors}))


def _check_foreign(base: ForeignEnv, factors: Mapping[str, Any]) -> None:
    if base.make is None:
        raise NothingToAttackError(
            f"{base.env} is already made, so its arguments cannot change. Give make_marl_env its class, or a "
            "function that makes it from keyword arguments."
        )
    parameters = inspect.signature(base.make.fn).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        known_keywords("EnvironmentShift's factors", factors, parameters)
    shifted = as_batched(base.make(**factors))
    same = shifted.observation_spaces == base.observation_spaces and shifted.action_spaces == base.action_spaces
    shifted.close()
    if not same:
        raise ValueError(f"The factors {factors} change the agents or their spaces, so no policy would fit both.")


class Range(NamedTuple):
    low: float
    high: float
    whole: bool
    """Whether only whole numbers will do."""


def _usual(env: BatchedEnv) -> dict[str, Any]:
    """The environment's own value of each factor, where that is known."""
    if not isinstance(base := innermost(env), ForeignEnv):
        return {name: factor.value for name, factor in env.factors.items()}
    parameters = inspect.signature(base.make.fn).parameters if base.make else {}
    return {name: each.default for name, each in parameters.items() if type(each.default) in (int, float)}


def _rounded(values: Mapping[str, float], ranges: Mapping[str, Range]) -> dict[str, float]:
    return {name: round(value) if ranges[name].whole else float(value) for name, value in values.items()}


def ranges_of(env: BatchedEnv, search: Mapping[str, Any] | None = None) -> dict[str, Range]:
    """The ranges to search: `search` as {name: (low, high)}, or else those that the environment declares."""
    if not isinstance(search, Mapping | None):
        raise TypeError(f"factors must be a dict from name to (low, high), not {search!r}.")
    base, asked, usual = innermost(env), search is not None, _usual(env)
    if isinstance(base, ForeignEnv):
        search = declared(base.env, "factor_ranges") if search is None else search
    elif search is None:
        search = {name: (factor.low, factor.high) for name, factor in env.factors.items()}
    else:
        known_keywords("factors", search, env.factors)
    if not search:
        raise NothingToAttackError(
            "The environment declares no factors. Give ranges of its constructor's arguments as "
            "factors={'name': (low, high)}."
        )
    ranges = {}
    for name, ends in search.items():
        if not (isinstance(ends, list | tuple) and len(ends) == 2):
            raise TypeError(f"The range of {name} must be a pair (low, high), not {ends!r}.")
        low = number(f"The low end of {name}", ends[0])
        whole = isinstance(base, ForeignEnv) and all(type(each) is int for each in (*ends, usual.get(name, 0)))
        ranges[name] = Range(low, number(f"The high end of {name}", ends[1], low=low), whole)
    try:
        for end in (0, 1):
            EnvironmentShift(env, _rounded({name: each[end] for name, each in ranges.items()}, ranges))
    except (TypeError, ValueError) as error:
        if asked or isinstance(error, OutOfReachError):
            raise
        raise NothingToAttackError(f"The factors that the environment declares cannot be set. {error}") from error
    return ranges


def scaled_ranges(env: BatchedEnv, search: Mapping[str, Any] | None, scale: Any) -> dict[str, list[float]]:
    """The ends of `ranges_of`, with their distance from the usual value multiplied as `scale` says of each factor."""
    ranges, usual = ranges_of(env, search), _usual(env)
    if not isinstance(scale, Mapping | None):
        raise TypeError(f"The scale of a shift must be a dict from factor to number, not {scale!r}.")
    known_keywords("the scale of a shift", scale or {}, [name for name in ranges if name in usual])
    ends = {name: [each.low, each.high] for name, each in ranges.items()}
    for name, each in (scale or {}).items():
        ends[name] = [usual[name] + number(f"The scale of {name}", each, 0) * (end - usual[name]) for end in ends[name]]
    return {name: [round(end) for end in own] if ranges[name].whole else own for name, own in ends.items()}


def _fit(fitting: Any, search: Mapping[str, Any] | None = None) -> dict[str, float]:
    ranges = ranges_of(fitting.env, search)
    worst = fitting.search(lambda values: EnvironmentShift(fitting.env, _rounded(values, ranges)), ranges)
    return _rounded(worst, ranges)


@suggests_keywords
def _partly_shifted(env: Any, factors: Mapping[str, Any], share: float = 1) -> EnvironmentShift:
    """A shift by a `share` of the way from the usual values to `factors`. Whole numbers stay whole."""
    if number("share", share, 0, 1) == 1:
        return EnvironmentShift(env, factors)
    usual = _usual(env := as_batched(env))
    if unknown := [name for name in factors if name not in usual]:
        raise ValueError(f"share={share} needs the usual value of {unknown}. Give the constructor defaults for them.")
    moved = {name: usual[name] + share * (value - usual[name]) for name, value in factors.items()}
    whole = [name for name in factors if type(factors[name]) is type(usual[name]) is int]
    return EnvironmentShift(env, moved | {name: round(moved[name]) for name in whole})


def _has_ranges(env: BatchedEnv, search: Any = None, factors: Any = None) -> None:
    if factors is None:
        ranges_of(env, search)


def _usual_is_known(env: BatchedEnv, factors: Mapping[str, Any]) -> bool:
    return factors.keys() <= _usual(env).keys()


SPECS: tuple[AttackSpec, ...] = (
    AttackSpec(
        "environment_shift",
        "Physical factors take other values",
        _partly_shifted,
        "share",
        (0.25, 0.5, 1),
        unit="share of the shift",
        most=1,
        needs=[_has_ranges],
        fit=_fit,
        fits="factors",
        graded=_usual_is_known,
        threat="shift",
    ),
)
