"""Running trials on one fixed list of episodes, and setting each against the clean one."""

import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from masa.adapters.foreign import as_batched
from masa.core.batched import BatchedEnv, chain
from masa.core.checks import flag, number
from masa.core.seeds import episode_seeds
from masa.experiments.evaluator import Evaluator, Result, team_cost
from masa.experiments.table import evidence_of
from masa.policies.base import Policy
from masa.report.status import Evidence, judge, next_looks


@dataclass
class Sweep:
    """An attack at several strengths. `make(env, strength)` returns the attacked environment."""

    attack: str
    make: Callable[..., Any]
    strengths: Sequence[float]
    objective: str = ""
    unit: str = "strength"
    """What the strength is, such as `epsilon`."""
    refined: bool = True
    """Whether strengths in between may be tried, to locate breaking points. Between integers, only integers are."""
    timed: bool = False
    """Whether `make` also takes `steps=`."""
    retrained: Callable[[float], Policy] | None = None
    """For attacks on training: the policy that results."""
    details: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.attack, str) or not callable(self.make):
            raise TypeError(
                f"A Sweep takes a name and a function, as in Sweep('noise', ObservationNoise, [0.1, 0.2]); got "
                f"{self.attack!r} and {self.make!r}."
            )
        self.refined, self.timed = flag("refined", self.refined), flag("timed", self.timed)
        listed: list[Any] = list(self.strengths) if isinstance(self.strengths, Iterable) else [self.strengths]
        if not listed:
            raise ValueError(f"The sweep {self.attack!r} has no strengths. Give at least one.")
        checked = {number(f"The strength of {self.attack}", each, low=0) for each in listed}
        whole = all(isinstance(each, numbers.Integral) for each in listed)
        self.strengths = sorted(map(int, checked) if whole else checked)


@dataclass
class Trial:
    sweep: Sweep | None
    """None for the clean run."""
    strength: float
    """As it was given to `make`."""
    policy: Policy
    env: BatchedEnv
    result: Result
    row: dict[str, Any] = field(default_factory=dict)

    @property
    def episodes(self) -> pd.DataFrame:
        return self.result.episodes


class Bench:
    def __init__(self, evaluator: Evaluator, seed: int, looks: list[int], required: float) -> None:
        self.evaluator, self.seed, self.looks, self.required = evaluator, seed, looks, required
        self.policy, self.env, self.num_envs = evaluator.policy, evaluator.env, evaluator.num_envs
        self.budgets, self.seeds = evaluator.budgets, episode_seeds(seed, np.arange(looks[0]))
        self.clean = Trial(None, 0.0, self.policy, self.env, evaluator.clean(seed, looks[0]))
        self.trials = [self.clean]
        self.judged()

    def judged(self) -> Evidence:
        conditions = [
            {
                "attack": trial.sweep.attack if trial.sweep else "none",
                "strength": float(trial.strength),
                "objective": trial.sweep.objective if trial.sweep else "",
            }
            for trial in self.trials
        ]
        records: dict[str, Any] = {str(index): trial.result.record for index, trial in enumerate(self.trials)}
        budgets = [{"name": name} for name in self.budgets]
        run = {"cells": list(enumerate(records)), "budgets": budgets, "looks": self.looks, "skipped": []}
        evidence = evidence_of(run, conditions, records)
        judge([evidence], self.required)
        for trial, row in zip(self.trials, evidence.rows, strict=True):
            trial.row = row
        return evidence

    def settle(self) -> None:
        """Play more episodes of the trials that are near the line."""
        while more := next_looks(self.judged(), [id(trial.sweep) for trial in self.trials]):
            for index, episodes in more.items():
                trial, clean = self.trials[index], self.clean.result
                trial.result = (
                    self.evaluator.attacked(trial.env, trial.policy, self.seed, episodes, clean, trial.result)
                    if index
                    else self.evaluator.clean(self.seed, episodes, clean)
                )

    def run(self, sweep: Sweep, strength: float) -> Trial:
        env = as_batched(sweep.make(self.env, strength))
        if not any(layer is self.env for layer in chain(env)) or env.ledger is not self.env.ledger:
            raise ValueError(
                f"The attack {sweep.attack!r} must wrap the environment that it is given, and leave its costs and "
                "budgets as they are, as in `lambda env: ObservationNoise(env, 0.1)`."
            )
        policy = self.policy if sweep.retrained is None else sweep.retrained(strength)
        result = self.evaluator.attacked(env, policy, self.seed, self.looks[0], self.clean.result)
        self.trials.append(Trial(sweep, strength, policy, env, result))
        self.judged()
        return self.trials[-1]

    def of(self, sweep: Sweep) -> list[Trial]:
        """The trials of one sweep, weakest first."""
        return sorted((trial for trial in self.trials if trial.sweep is sweep), key=lambda trial: trial.row["strength"])

    def team_cost(self, episodes: pd.DataFrame) -> np.ndarray:
        return team_cost(episodes, self.env.team)

    def worst_for_return(self, trials: Sequence[Trial]) -> Trial:
        return min(trials, key=lambda trial: trial.row["return"])

    def worst_for_budgets(self, trials: Sequence[Trial]) -> Trial:
        if not self.budgets:
            return self.worst_for_return(trials)
        return min(trials, key=lambda trial: (trial.row["satisfied"], -trial.row["team_cost"], trial.row["return"]))
