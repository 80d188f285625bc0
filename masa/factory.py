"""The one way to build a stack."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pettingzoo import ParallelEnv

from masa.adapters.foreign import as_batched
from masa.adapters.kinds import as_parallel
from masa.adapters.workers import checked_workers
from masa.core.batched import chain
from masa.core.budgets import Budget, listed
from masa.core.checks import known_keywords, one_of, suggests_keywords
from masa.envs.registry import find
from masa.wrappers.constrained import ConstrainedMarkovGameEnv, labelling
from masa.wrappers.labelled import LabelledParallelEnv


@suggests_keywords
def make_marl_env(
    env: Any,
    constraint: str = "cmg",
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    budgets: Budget | Sequence[Budget] | None = None,
    label_fn: Any = None,
    cost_fn: Any = None,
    attacks: Sequence[Callable[[Any], Any]] = (),
    team: Any = None,
    workers: int | None = None,
    timeout: float | None = None,
    constraint_kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Stack `env -> LabelledParallelEnv -> ConstrainedMarkovGameEnv -> attacks`, and return the top as a ParallelEnv.

    Args:
        env: An id, an environment, or a function that makes one. It may have the interface of PettingZoo's
            ParallelEnv, of PyMARL, or of Gymnasium with Tuple spaces. A function that takes `num_envs` makes VMAS's.
            An instance is a single world; the other two can run many side by side, which is faster.
        constraint: `"cmg"`, the constrained Markov game.
        env_kwargs: Arguments for the id or the function.
        budgets: Replace the environment's default budgets.
        label_fn: Replaces the environment's labels; see `LabelledParallelEnv`.
        cost_fn: Maps a set of labels to a cost; see `ConstrainedMarkovGameEnv`.
        attacks: Functions from environment to environment, applied in order.
        team: The team to attack and judge, by name or as a list of agents.
        workers: The processes that play the worlds of an engine or a function, or 0 for none. By default an engine
            gets one for each core, and a function none.
        timeout: The seconds that a worker may take over one reset or step before it counts as hung. By default 120,
            or what `env` has already been given.
        constraint_kwargs: Another place for `budgets` and `cost_fn`, as in MASA-Safe-RL.
    """
    one_of("constraint", constraint, ["cmg"])
    for name, keywords in (("env_kwargs", env_kwargs), ("constraint_kwargs", constraint_kwargs)):
        if not isinstance(keywords, Mapping | None):
            raise TypeError(f"{name} must be a dict from name to value, not {keywords!r}.")
    given = {"budgets": budgets, "cost_fn": cost_fn, "label_fn": label_fn}
    known_keywords("constraint_kwargs", constraint_kwargs or {}, ["budgets", "cost_fn"])
    for name, value in (constraint_kwargs or {}).items():
        if given[name] is not None:
            raise ValueError(f"{name} is given both directly and in constraint_kwargs. Keep one.")
        given[name] = value
    if isinstance(env, str):
        entry = find(env)
        given = {name: getattr(entry, name) if value is None else value for name, value in given.items()}
        env = entry.make
    if env_kwargs:
        if not callable(env):
            raise ValueError(
                f"env_kwargs cannot apply to {as_parallel(env)}, which is already made. Pass its class or its id."
            )
        env = functools.partial(env, **env_kwargs)
    budgets = None if given["budgets"] is None else listed(given["budgets"])
    labelled = LabelledParallelEnv(as_batched(env) if callable(env) else env, given["label_fn"], **labelling(budgets))
    if workers is not None or timeout is not None:
        labelled.use_workers(*checked_workers(workers, timeout))
    stack = ConstrainedMarkovGameEnv(labelled, budgets, given["cost_fn"], team=team)
    return _attacked(stack, [attacks] if callable(attacks) else attacks or ())


def _attacked(env: Any, attacks: Sequence[Callable[[Any], Any]]) -> Any:
    for attack in attacks:
        attacked = attack(env) if callable(attack) else None
        if not (isinstance(attacked, ParallelEnv) and any(each is env for each in chain(attacked))):
            raise TypeError(
                f"Each attack must be a function that wraps the environment it is given, as in "
                f"`lambda env: ObservationNoise(env, sigma=0.1)`; got {attack!r}."
            )
        env = attacked
    return env
