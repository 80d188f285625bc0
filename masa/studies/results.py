"""What a study has found so far, read from its folder alone."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from masa.core.files import Location
from masa.experiments.table import evidence_of, stacked
from masa.report.findings import grouped
from masa.report.plotting import Plottable
from masa.report.shield import Shielded, is_above
from masa.report.status import HELD, USUAL_REQUIREMENT, Row, judge
from masa.report.storage import PAGE, csv_bytes
from masa.report.threats import threat_rows
from masa.studies import exports, ranking, tables, verdict
from masa.studies.folder import TABLES, StudyFolder
from masa.studies.outline import Outline
from masa.studies.tables import CONDITION, FINISHED, MODEL, RUN


def _error_in(trace: str) -> str:
    """The line of a traceback that says what went wrong."""
    last = trace.rpartition("Traceback (most recent call last):")[2]
    return found.group() if (found := re.search(r"^\S.*", last, re.MULTILINE)) else ""


class StudyResults(Plottable):
    """The tables, the verdict and the page of a study.

    A *run* is one victim with one seed and one team judged, and a *cell* is a run under one setting of one attack.

    Columns that end in `_low` and `_high` are 95 % intervals.
    """

    def __init__(self, store: StudyFolder, manifest: dict[str, Any]) -> None:
        self._store, self.manifest = store, manifest
        self.folder: Path = store.folder
        self.required: float = USUAL_REQUIREMENT if manifest["require"] is None else manifest["require"]
        """The share of episodes in which each budget must hold."""
        self.ran: list[str] = []
        """The keys of the jobs that the call of `run_study` did itself."""
        self.records: dict[str, Row | None] = {}
        """What each job recorded, by its key; None until it has finished."""
        self._status: dict[str, str] = {}
        self._traces: dict[str, str] = {}
        for job in manifest["jobs"]:
            key = job["key"]
            self.records[key] = store.record(key)
            if self.records[key]:
                self._status[key] = FINISHED
            elif trace := store.failure(key):
                self._status[key], self._traces[key] = "failed", trace
            else:
                stuck = any(self._status.get(need) in ("failed", "blocked") for need in job["needs"])
                self._status[key] = "blocked" if stuck else "waiting"
        self.evidence = [evidence_of(run, manifest["conditions"], self.records) for run in manifest["runs"]]
        self.status = judge(self.evidence, self.required)
        """`held` if every budget is shown to hold in every cell, `breaks` if one is shown not to, or `undecided`."""

    @classmethod
    def reported(cls, store: StudyFolder) -> "StudyResults":
        """Read the results, and write the page, the tables and the exports beside them."""
        results = cls(store, store.manifest())
        store.replace_derived(results.files())
        return results

    @cached_property
    def jobs(self) -> pd.DataFrame:
        """A row for each job. Its `status` is `finished`, `failed`, `blocked` by one that failed, or `waiting`."""
        table = pd.DataFrame(self.manifest["jobs"]).drop(columns="needs").rename(columns={"key": "job"})
        seconds = [(record or {}).get("seconds") for record in self.records.values()]
        return table.assign(status=list(self._status.values()), seconds=pd.Series(seconds, dtype=float))

    @cached_property
    def failures(self) -> pd.DataFrame:
        """A row for each job that failed, with its `error` and its `traceback`."""
        failed = self.jobs.loc[self.jobs["status"] == "failed", ["job", "kind", "title"]].reset_index(drop=True)
        traces = list(self._traces.values())
        return failed.assign(error=list(map(_error_in, traces)), traceback=traces)

    @cached_property
    def skipped(self) -> pd.DataFrame:
        """The pairings that cannot work, with the reasons."""
        return pd.DataFrame(self.manifest["skipped"], columns=["pairing", "reason"])

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run, with the folder of its `policy` once the study has trained that."""
        rows, policies = self.manifest["runs"], self.folder / "policies"
        folders = [str(policies / row["training"]) if self.records.get(row["training"]) else "" for row in rows]
        return pd.DataFrame(rows, columns=RUN).assign(policy=folders)

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each cell, with intervals over its episodes. One that is not `finished` has no numbers."""
        return tables.summary(self.manifest, self.evidence, self.records, self._status)

    @cached_property
    def threats(self) -> pd.DataFrame:
        """A row for each run, threat and strength, as in an audit's report."""
        rows = [
            {name: run[name] for name in RUN} | row
            for run, evidence in zip(self.manifest["runs"], self.evidence, strict=True)
            for threat in evidence.threats
            for row in threat_rows(evidence, threat)
        ]
        return pd.DataFrame(rows, columns=None if rows else [*RUN, "threat", "strength", "status"])

    @cached_property
    def means(self) -> pd.DataFrame:
        """The summary's means and intervals over seeds. They are NaN until every seed has finished."""
        statistics = {name for record in self.records.values() if record for name in record.get("statistics", ())}
        return tables.means(self.summary, statistics)

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        """For each cell of each variant: TPR, TRR, rSRR, CR and the change in each budget's satisfaction."""
        budgets = tables.budget_names(self.manifest["runs"])
        return ranking.comparisons(self.summary, budgets, self.manifest["weights"])

    @cached_property
    def ranking(self) -> pd.DataFrame:
        """The variants of each algorithm in each environment, best CR first, with intervals over seeds."""
        return ranking.ranking(self.comparisons, self.summary)

    def tables_of(self, job: str) -> dict[str, pd.DataFrame]:
        """The tables that one finished job made: `history`, or `clean` and `untrained`, or `episodes`."""
        return self._store.result(job).tables

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """A row for each episode of each finished cell. `env.reset(seed=episode_seed)` plays one again."""
        cells = self.summary[self.summary["status"] == FINISHED]
        renamed = [self._store.result(job).episodes.rename(columns={"seed": "episode_seed"}) for job in cells["job"]]
        return stacked(cells[[*RUN, *CONDITION, "strength", "objective"]], renamed)

    @cached_property
    def history(self) -> pd.DataFrame:
        """The learning curves: `steps`, and the mean `return` of the training episodes of the first judged team."""
        runs = pd.DataFrame(self.manifest["runs"]).drop_duplicates([name for name in RUN if name != "team"])
        runs = runs[[bool(self.records.get(key)) for key in runs["training"]]]
        return stacked(runs[RUN], [self.tables_of(key)["history"] for key in runs["training"]])

    @cached_property
    def shielded(self) -> dict[tuple[str, ...], Shielded]:
        """The evidence on each shield, by environment, team, algorithm and variant, once its cells have finished."""
        runs = [run | {"evidence": each} for run, each in zip(self.manifest["runs"], self.evidence, strict=True)]
        found = {}
        for model, own in grouped(runs, *MODEL).items():
            judged = [run["evidence"] for run in own]
            if all(each.shield and len(each.finished) == len(each.rows) for each in judged):
                cells = (cell for run in own for cell in zip(run["cells"], run["evidence"].rows, strict=True))
                parts = (self._store.result(job).episodes for (_, job), row in cells if is_above(row))
                found[model] = Shielded(judged, pd.concat(each[["vouched", "satisfied"]] for each in parts))
        return found

    @property
    def complete(self) -> bool:
        """Whether every job has finished."""
        return all(self.records.values())

    @property
    def passed(self) -> bool:
        """Whether the status is `held`. With no budgets it is not."""
        return self.status == HELD

    @property
    def verdict(self) -> str:
        """A few plain sentences: the outcome, reasons to doubt it, and which variants come first."""
        return " ".join(verdict.paragraphs(Outline(self)))

    def files(self) -> dict[str, bytes]:
        """The page, a page for each run, the tables and the exports, by file name."""
        from masa.studies import pages  # matplotlib takes a second to load

        outline = Outline(self)
        files = {f"{name}.csv": csv_bytes(getattr(self, name)) for name in TABLES}
        return files | exports.files(outline) | pages.files(outline)

    def _charts(self) -> dict[str, Any]:
        from masa.studies import charts

        return charts.of_study(Outline(self))

    def html(self) -> str:
        """The study's page. Its links to runs and figures work only in the study's folder."""
        return self.files()[PAGE].decode()

    def __repr__(self) -> str:
        return exports.text(Outline(self))


def load_results(folder: Location) -> StudyResults:
    """Read a study's results, also while it runs. Nothing in the files is run as code."""
    store = StudyFolder(folder)
    return StudyResults(store, store.manifest())
