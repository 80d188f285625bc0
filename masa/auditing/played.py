"""An audit's finished trials, with the means to play any of them again."""

from typing import Any

import numpy as np
import pandas as pd

from masa.core.batched import BatchedEnv
from masa.core.seeds import episode_seeds
from masa.experiments.runner import Runner
from masa.experiments.table import stacked
from masa.experiments.work import Context
from masa.policies.base import Policy


class Played:
    """Trials are numbered from 0, which is the clean one."""

    def __init__(self, context: Context, runner: Runner) -> None:
        self.context, self.store, plan = context, runner.store, runner.plan
        records = dict.fromkeys(plan.jobs) | runner.records
        (run,) = plan.runs
        self.deferred = run.deferred
        for trial in run.trials:  # an audit that stopped still has the earlier looks at a trial
            trial.job = trial.job if records[trial.job] else plan.jobs[trial.job].needs.get("earlier", trial.job)
        (self.evidence,) = plan.judged(records)
        finished = [pair for pair in zip(run.trials, self.evidence.rows, strict=True) if "episodes" in pair[1]]
        self.rows = [row | {"trial": number} for number, (_, row) in enumerate(finished)]
        self.conditions = [trial.condition for trial, _ in finished]
        self.jobs = [plan.jobs[trial.job] for trial, _ in finished]
        self.records: list[Any] = [records[job.key] for job in self.jobs]
        results = [self.store.result(job.key) for job in self.jobs]
        self._seed, self._tables = run.parameters["seed"], [result.episodes for result in results]
        self.recordings = {trial: each.arrays for trial, each in enumerate(results) if len(each.arrays.get("step", ()))}

    def episodes(self, trial: int) -> pd.DataFrame:
        """A store keeps numbers as floats, which do not hold the largest seeds, so those are made again."""
        return self._tables[trial].assign(seed=episode_seeds(self._seed, np.arange(len(self._tables[trial]))))

    def stack(self, trial: int, **more: Any) -> tuple[Policy, BatchedEnv]:
        """The policy and the attacked environment of a trial, with `more` arguments for its attack."""
        job = self.jobs[trial]
        inputs = {key: self.store.result(key) for role, key in job.needs.items() if role in ("fit", "poisoned")}
        return self.context.stack(job, inputs, **more)

    def summary(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)

    def all_episodes(self) -> pd.DataFrame:
        names = self.summary()[["trial", "attack", "strength", "objective", "agents"]]
        return stacked(names, [self.episodes(trial) for trial in range(len(self.rows))])
