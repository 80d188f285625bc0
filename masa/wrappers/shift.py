"""A change in the physics, between training and deployment."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, cast

from masa.adapters.foreign import ForeignEnv, as_batched
from masa.core.checks import known_keywords, number
from masa.core.simulator import Simulator
from masa.core.step import Start, Step
from masa.wrappers.attack import NothingToAttackError
from masa.wrappers.base import Wrapper, innermost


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
    parameters = inspect.signature(base.make.function).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        known_keywords("EnvironmentShift's factors", factors, parameters)
    shifted = as_batched(base.make(**factors))
    same = shifted.observation_spaces == base.observation_spaces and shifted.action_spaces == base.action_spaces
    shifted.close()
    if not same:
        raise ValueError(f"The factors {factors} change the agents or their spaces, so no policy would fit both.")
