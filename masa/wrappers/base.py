"""The base of our wrappers."""

import copy
import dataclasses
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, Self

import cloudpickle
import numpy as np
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper

from masa.adapters.foreign import as_batched
from masa.core.batched import BatchedEnv, ByAgent, functions_in
from masa.core.fork import Fork
from masa.core.functions import most_worlds, obstacle
from masa.core.step import Start, Step


class Wrapper(BatchedEnv, BaseParallelWrapper):
    """A PettingZoo wrapper that changes nothing. `env` is what it was given, and `inner` the same as a `BatchedEnv`."""

    _followed: Step | None = None
    """The step of `inner` from which `last` was made."""
    passed: Any = None
    """[W, A, M] the actions that it passed to `inner` at the latest step."""

    def __init__(self, env: Any) -> None:
        inner = self.inner = as_batched(env)
        self.env = env if isinstance(env, ParallelEnv) else inner
        self.layout, self.teams, self.ledger = inner.layout, inner.teams, inner.ledger
        self.factors, self.horizon, self.batched = inner.factors, inner.horizon, inner.batched
        self.statistics, self.repeatable, self.redraws = inner.statistics, inner.repeatable, inner.redraws
        self.deterministic, self.has_instances = inner.deterministic, inner.has_instances
        self.possible_agents, self.quantities = list(inner.possible_agents), inner.quantities
        self.search_effort, self.rehearses = inner.search_effort, self.rehearses or inner.rehearses
        self.metadata, self.render_mode, self.is_foreign = inner.metadata, inner.render_mode, inner.is_foreign

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "inner":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.inner, name)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if not all(function.pure for function in functions_in(self)):
            # deepcopy shares functions, so one with a closure would keep the original's state or read the original.
            return pickle.loads(cloudpickle.dumps(self))
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def reset_batch(self, start: Start) -> Step:
        if start.mask is not None:
            self._check_followed()
        step = self.inner.reset_batch(self._with_functions(start) if self.functions else start)
        self.last, self._followed = self.after_reset(step, start), step
        return self.last

    def _with_functions(self, start: Start) -> Start:
        """Get this layer's functions ready for new episodes, and tell the layers beneath of them."""
        if start.mask is None and (found := obstacle(self.functions, self.has_instances)) and len(start.seeds) > 1:
            raise ValueError(f"This environment can play only one world at a time. {found[1]}")
        for function in {id(each.owner): each for each in self.functions}.values():
            function.reset(int(start.seeds[0]))
        return dataclasses.replace(start, functions=(*start.functions, *self.functions))

    def step_batch(self, actions: np.ndarray) -> Step:
        inner = self.inner
        if inner.last is not self._followed:
            self._check_followed()
        self.passed = self.before_step(actions)
        step = inner.step_batch(self.passed)
        self.last, self._followed = self.after_step(step), step
        return self.last

    def fork_batch(self, fork: Fork) -> Self:
        self._check_followed()
        if found := obstacle(self.functions, self.has_instances):
            raise ValueError(f"This environment cannot fork, since the copies would disturb each other. {found[1]}")
        twin = super().fork_batch(fork)
        twin.env = twin.inner = self.inner.fork_batch(fork)
        twin._followed = twin.inner.last
        if self.layout is self.inner.layout:
            twin.layout = twin.inner.layout
        if self.last is self._followed:
            twin.last = twin._followed
        return twin

    def moved_to(self, inner: BatchedEnv) -> Self:
        """A copy of this layer on top of `inner`, which has the same agents, actions and budgets as its own."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self), env=inner, inner=inner, _followed=inner.last, statistics=inner.statistics)
        if self.layout is self.inner.layout:
            twin.layout = inner.layout
        return twin

    def _check_followed(self) -> None:
        """Refuse to go on from a step that this layer has not seen, whose costs it would miss."""
        if self.inner.last is not self._followed:
            raise RuntimeError(
                f"The environment inside this {type(self).__name__} has been used directly or by another wrapper "
                "since, or its last step failed. Call reset() on this one."
            )

    def before_step(self, actions: np.ndarray) -> np.ndarray:
        """The actions to pass inwards."""
        return actions

    def after_step(self, step: Step) -> Step:
        """The step to pass outwards."""
        return step

    def after_reset(self, step: Step, start: Start) -> Step:
        """What to pass outwards after a reset. Worlds outside the mask must stay as they were in `last`."""
        return step

    def one_world(self) -> Step:
        """As for any layer, and this one must have seen every step of the episode."""
        if self.last is None or self.inner.one_world() is not self._followed:
            BatchedEnv.one_world(self)
            self._check_followed()
        return self.last or self.current

    def state_worlds(self) -> np.ndarray:
        return self.inner.state_worlds()

    def measure(self, quantity: str) -> np.ndarray:
        return self.inner.measure(quantity)

    def states(self, worlds: Sequence[int]) -> list[Any]:
        return self.inner.states(worlds)

    def instance(self, world: int) -> Any:
        return self.inner.instance(world)

    def learner_defaults(self, algorithm: str) -> Mapping[str, Any]:
        return self.inner.learner_defaults(algorithm)

    def width(self, wanted: int, *, asked: bool = True) -> int:
        return most_worlds(self.functions, self.has_instances, self.inner.width(wanted, asked=asked))

    def use_workers(self, workers: int | None, timeout: float | None) -> None:
        self.inner.use_workers(workers, timeout)

    def picture(self, world: int) -> np.ndarray | None:
        return self.inner.picture(world)

    def observations(self, world: int) -> ByAgent:
        return self.inner.observations(world)

    def outcome(self, world: int) -> tuple[ByAgent, ByAgent, ByAgent]:
        return self.inner.outcome(world)

    def infos(self, world: int) -> ByAgent:
        return self.inner.infos(world)

    @property
    def agents(self) -> list[Any]:
        return self.inner.agents

    @property
    def unwrapped(self) -> Any:
        return self.inner.unwrapped

    def state(self) -> Any:
        return self.inner.state()

    def render(self) -> Any:
        return self.inner.render()

    def close(self) -> None:
        self.inner.close()


def innermost(layer: BatchedEnv) -> BatchedEnv:
    """The simulator or the adapter beneath our wrappers."""
    return innermost(layer.inner) if isinstance(layer, Wrapper) else layer
