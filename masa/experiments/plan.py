"""Which jobs make up an audit or a study. The plan grows as results come in."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from masa.experiments.conditions import CLEAN, Condition, canonical
from masa.experiments.jobs import MOST_JOBS, Job, Result, key_of
from masa.experiments.table import evidence_of
from masa.experiments.threats import Ladder
from masa.report.breaking import strengths_between
from masa.report.status import (
    BREAKS,
    HELD,
    UNDECIDED,
    Evidence,
    Row,
    judge,
    least_rate,
    next_looks,
    rate_status,
    search_looks,
)
from masa.report.threats import threat_rows

_EXTRA_STRENGTHS = 3


@dataclass
class TrainingConfig:
    """How to train a victim, but for the seed."""

    key: str
    parameters: dict[str, Any]

    def under(self, condition: Condition) -> "TrainingConfig":
        under = [*self.parameters.get("train_under", ()), condition]
        return TrainingConfig(key_of(self.key, condition.key), self.parameters | {"train_under": under})


@dataclass
class Trial:
    condition: Condition
    job: str
    """The key of its latest job. One that plays more episodes takes the place of the one that it goes on from."""


@dataclass
class Run:
    """One victim in one environment with one seed, and its trials."""

    about: Row
    """What the results say of it: its names, `budgets`, `looks` and the attacks `skipped`."""
    title: str
    key: str
    """A digest of the environment and the victim."""
    parameters: dict[str, Any]
    """What all its jobs start from: the `seed` and, for a worker, how to build the environment and the victim."""
    needs: dict[str, str] = field(default_factory=dict)
    training: TrainingConfig | None = None
    """How the victim was trained, for attacks on training."""
    fitting: dict[str, Any] = field(default_factory=dict)
    """`attack_steps` and `device`, for the attackers that do not say."""
    is_wide: bool = False
    """Whether it plays many worlds at little more than the cost of one."""
    trials: list[Trial] = field(default_factory=list)
    ladders: list[Ladder] = field(default_factory=list)
    deferred: list[Condition] = field(default_factory=list)
    """What is tried last, and only if no budget is shown to break by then."""

    @property
    def place(self) -> tuple[Any, ...]:
        """The same for the runs that are compared with each other."""
        return self.about.get("environment"), self.about.get("team")

    def threats(self) -> list[Row]:
        return [ladder.describe([trial.condition for trial in self.trials]) for ladder in self.ladders]

    def first_look(self, condition: Condition) -> int:
        return int((search_looks if "searches" in condition.traits else list)(self.about["looks"])[0])

    def insert(self, trial: Trial) -> None:
        """Add a trial where it belongs in its sweep, which is in order of strength, or else at the end."""
        places = self.sweeps().get(trial.condition.sweep, [])
        stronger = [place for place in places if self.trials[place].condition.strength > trial.condition.strength]
        self.trials.insert(stronger[0] if stronger else places[-1] + 1 if places else len(self.trials), trial)

    def sweeps(self) -> dict[str, list[int]]:
        """The places of each sweep's trials."""
        found: dict[str, list[int]] = {}
        for place, trial in enumerate(self.trials[1:], 1):
            found.setdefault(trial.condition.sweep, []).append(place)
        return found


class Plan:
    def __init__(self, required: float) -> None:
        self.required = required
        self.runs: list[Run] = []
        self.jobs: dict[str, Job] = {}
        """Each after those that it needs, and a victim's together."""
        self.given: dict[str, Result] = {}
        """What jobs need and none of them makes: the saved policies that a study brings."""

    def _add(
        self, kind: str, title: str, identity: Any, needs: dict[str, str], parameters: Row, batch: str = ""
    ) -> str:
        key = key_of(kind, identity, needs, *(parameters[name] for name in ("seed", "episodes") if name in parameters))
        self.jobs.setdefault(key, Job(key, kind, title, needs, parameters, batch))
        if len(self.jobs) > MOST_JOBS:
            raise ValueError(f"This would take over {MOST_JOBS:,} jobs, which is the most. Try fewer settings.")
        return key

    def train(self, config: TrainingConfig, title: str, seed: int) -> str:
        return self._add("train", title, config.key, {}, {"seed": seed} | config.parameters)

    def add(self, run: Run, conditions: Sequence[Condition]) -> None:
        """Add the clean trial, and one for each condition."""
        clean = self._add("clean", run.title, run.key, run.needs, run.parameters | {"episodes": run.about["looks"][0]})
        run.trials = [Trial(Condition(CLEAN, CLEAN), clean)]
        takeovers = [self._trial(run, each, []).job for each in conditions if "each_agent" in each.traits]
        run.trials += [self._trial(run, each, takeovers) for each in conditions]
        self._include(run, [each for ladder in run.ladders for each in ladder.first])
        self.runs.append(run)

    def _include(self, run: Run, conditions: Sequence[Condition]) -> bool:
        """Add a trial for each condition that the run lacks, and say whether there was any."""
        before, tried = len(run.trials), {trial.condition.title for trial in run.trials}
        for condition in {each.title: each for each in conditions if each.title not in tried}.values():
            takeovers = [trial.job for trial in run.trials if "each_agent" in trial.condition.traits]
            run.insert(self._trial(run, condition, takeovers))
        return len(run.trials) > before

    def _trial(self, run: Run, condition: Condition, takeovers: Sequence[str]) -> Trial:
        needs, seed = run.needs | {"clean": run.trials[0].job}, run.parameters["seed"]
        title = f"{condition.title} against {run.title}"
        if condition.fit is not None:
            fit = {name: each for name, each in run.fitting.items() if each is not None} | condition.fit
            seeks = "weakest_agent" in condition.traits and "agents" not in fit and len(takeovers) > 1
            inputs = run.needs | {f"takeover {index}": key for index, key in enumerate(takeovers) if seeks}
            identity = [run.key, condition.name, condition.code, canonical(fit)]
            purpose = f"{condition.label} for {condition.objective} against {run.title}"
            needs["fit"] = self._add(
                "fit", purpose, identity, inputs, run.parameters | {"attack": condition.name, "fit": fit}
            )
        if "on_training" in condition.traits and run.training:
            needs["poisoned"] = self.train(run.training.under(condition), title, seed)
        return Trial(condition, self._play(run, condition, title, needs, run.first_look(condition)))

    def _play(self, run: Run, condition: Condition, title: str, needs: dict[str, str], episodes: int) -> str:
        parameters = run.parameters | {"condition": condition, "episodes": episodes}
        if condition.label == CLEAN:
            return self._add("clean", title, run.key, needs, parameters)
        shared = {role: key for role, key in needs.items() if role != "earlier"}
        is_batched = run.is_wide and "per_world" in condition.traits
        batch = key_of(condition.sweep, shared, episodes) if is_batched else ""
        return self._add("attack", title, condition.key, needs, parameters, batch)

    def manifest(self) -> dict[str, Any]:
        """Which result belongs where, as JSON. A run's `cells` pair a place in `conditions` with a job."""
        places: dict[Condition, int] = {}
        runs = [
            run.about
            | {"cells": [[places.setdefault(each.condition, len(places)), each.job] for each in run.trials]}
            | {"threats": run.threats()}
            for run in self.runs
        ]
        jobs = [
            {"key": j.key, "kind": j.kind, "title": j.title, "needs": [*j.needs.values()]} for j in self.jobs.values()
        ]
        return {"conditions": [each.columns() for each in places], "runs": runs, "jobs": jobs}

    def judged(self, records: Mapping[str, Row | None]) -> list[Evidence]:
        manifest = self.manifest()
        runs = [evidence_of(run, manifest["conditions"], records) for run in manifest["runs"]]
        judge(runs, self.required)
        return runs

    def extend(self, records: Mapping[str, Row | None]) -> bool:
        """Add what the results so far call for. What is cheap goes first, since it may spare what is not."""
        for run in self.runs:
            void = {each.condition.sweep for each in run.trials if (records[each.job] or {}).get("void")}
            run.trials = [each for each in run.trials if not (records[each.job] or {}).get("void")]
            for trial in (each for each in run.trials if each.condition.sweep in void):
                trial.condition = dataclasses.replace(trial.condition, traits=trial.condition.traits - {"refined"})
        judged = self.judged(records)

        return (
            self._lengthen(judged, searches=False)
            or self._lengthen(judged, searches=True)
            or self._look_closer(judged, records)
            or any(self._include(r, r.deferred) for r, e in zip(self.runs, judged, strict=True) if e.status != BREAKS)
            or self._refine(judged)
        )

    def _look_closer(self, judged: Sequence[Evidence], records: Mapping[str, Row | None]) -> bool:
        """What the threats of one run call for is tried in all the runs of its environment, so they can be compared."""
        wanted: dict[tuple[Any, ...], set[str]] = {}
        for run, evidence in zip(self.runs, judged, strict=True):
            for ladder, threat in zip(run.ladders, evidence.threats, strict=True):
                within = [records[trial.job] or {} for trial in run.trials if ladder.strength_of(trial.condition)]
                methods, tried = {each.get("method") for each in within}, {each.condition.title for each in run.trials}
                own = ladder.closer(threat_rows(evidence, threat), methods, run.is_wide, tried)
                wanted.setdefault(run.place, set()).update(condition.title for condition in own)
        added = False
        for run in self.runs:
            for ladder in run.ladders:
                added |= self._include(run, [each for each in ladder.conditions if each.title in wanted[run.place]])
        return added

    def _lengthen(self, judged: Sequence[Evidence], searches: bool) -> bool:
        """Give more episodes to the undecided searches, or to the other undecided trials."""
        added = False
        for run, evidence in zip(self.runs, judged, strict=True):
            wanted = next_looks(evidence, [each.condition.sweep for each in run.trials])
            wanted = {at: n for at, n in wanted.items() if ("searches" in run.trials[at].condition.traits) == searches}
            waiting = {at for threat in evidence.threats for at in self._waiting(evidence, threat)}
            for place, episodes in wanted.items():
                trial, old = run.trials[place], self.jobs[run.trials[place].job]
                if place in waiting:
                    continue
                needs = old.needs | {"earlier": old.key} | ({"clean": run.trials[0].job} if place else {})
                trial.job, added = self._play(run, trial.condition, old.title, needs, episodes), True
        return added

    def _waiting(self, evidence: Evidence, threat: Row) -> set[int]:
        """The trials within a threat whose strength is shown to break, or hangs on a search that fares worse.

        That is one whose rate would not be held even after the most episodes, so the others cannot settle the strength.
        """
        broken = min((row["strength"] for row in evidence.against(threat) if row["status"] == BREAKS), default=math.inf)
        strengths = {each["trial"]: each["strength"] for each in threat["trials"]}
        rates = {at: least_rate(evidence.rows[at], evidence.budgets) for at in strengths}
        cap = evidence.looks[-1]
        failing = [
            at
            for at, rate in rates.items()
            if evidence.rows[at].get("effort", 0) > 0
            and evidence.rows[at]["verdict"] == UNDECIDED
            and rate_status(rate, cap, self.required, [cap], 1) != HELD
        ]
        return {
            at
            for at, strength in strengths.items()
            if strength >= broken or any(strengths[f] == strength and (rates[f], f) < (rates[at], at) for f in failing)
        }

    def _refine(self, judged: Sequence[Evidence]) -> bool:
        """Runs in one environment get the same strengths, so that their seeds and variants can be compared."""
        wanted: dict[tuple[Any, ...], list[tuple[float, float]]] = {}
        sweeps = []
        for run, evidence in zip(self.runs, judged, strict=True):
            for sweep, places in run.sweeps().items():
                trials, rows = [run.trials[i] for i in places], [evidence.rows[i] for i in (0, *places)]
                traits, extra = trials[0].condition.traits, sum("extra" in each.condition.traits for each in trials)
                if "refined" in traits and extra < _EXTRA_STRENGTHS and all("episodes" in row for row in rows):
                    found = wanted.setdefault((*run.place, sweep), [])
                    found += strengths_between(rows, evidence.budgets, self.required, "whole" in traits)
                    sweeps.append((run, trials, found))
        before = sum(len(run.trials) for run in self.runs)
        for run, trials, found in sweeps:
            if found and all(each.condition.strength != min(found)[1] for each in trials):
                self._insert(run, trials, trials[0].condition.at(min(found)[1]))
        return sum(len(run.trials) for run in self.runs) > before

    def _insert(self, run: Run, sweep: list[Trial], condition: Condition) -> None:
        fit = {role: key for role, key in self.jobs[sweep[0].job].needs.items() if role == "fit"}
        title, needs = f"{condition.title} against {run.title}", run.needs | {"clean": run.trials[0].job} | fit
        job = self._play(run, condition, title, needs, run.first_look(condition))
        run.insert(Trial(condition, job))
