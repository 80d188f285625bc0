"""What an audit returns."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from masa.core.checks import count, flag
from masa.core.files import Location, write_files
from masa.report import counterexamples, storage, table, verdict
from masa.report.breaking import breaking_points
from masa.report.findings import Findings, Results
from masa.report.plotting import Plottable
from masa.report.status import HELD


class Report(Results, Plottable):
    """A trial is one attack, with one objective, on one set of agents, at one strength. Trial 0 is the clean run."""

    @property
    def status(self) -> str:
        """`held` if every budget is shown to hold in every trial, `breaks` if one is shown not to, or `undecided`."""
        return Findings(self).status

    @property
    def passed(self) -> bool:
        """Whether the status is `held`. With no budgets it is not."""
        return self.status == HELD

    @property
    def verdict(self) -> str:
        """A few plain sentences: the outcome, reasons to doubt it, and the worst cases for return and budgets."""
        return " ".join(verdict.paragraphs(Findings(self)))

    def trace(self, trial: int, episode: int) -> pd.DataFrame:
        """One of the `counterexamples`, by step and agent: what was true, shown, chosen and executed."""
        kept = self.counterexamples
        seeds = kept["seed"][(kept["trial"] == trial) & (kept["episode"] == episode)].tolist()
        if not seeds:
            raise ValueError(f"Episode {episode!r} of trial {trial!r} is not among the report's counterexamples.")
        steps, kind = counterexamples.episodes_in(self.recordings[trial])[seeds[0]], self._how(trial)["kind"]
        budgets = [budget["name"] for budget in self.details["environment"]["budgets"]]
        return counterexamples.trace(steps, self.details["spaces"], kind, budgets)

    def attack(self, trial: int) -> Callable[[Any], Any]:
        """A function that wraps an environment in what a trial's attack did, with no attacker.

        It acts in that trial's `counterexamples`, which `env.reset(seed=seed)` begins. A shift acts in all episodes.
        """
        from masa.wrappers.recorded import replayed

        how, tapes = self._how(trial), counterexamples.tapes_of(self.recordings.get(trial, {}))
        return functools.partial(replayed, how=how, tapes=tapes)

    def _how(self, trial: int) -> dict[str, Any]:
        replays = self.details.get("replays", [None] * len(self.summary))
        if (how := replays[count("trial", trial, 0, len(replays) - 1)]) is None:
            raise ValueError(
                f"Trial {trial} was not recorded: that takes a single attack on observations, actions or factors."
            )
        return dict(how)

    def html(self) -> str:
        """The page, which needs no other file and no network."""
        from masa.report.page import render  # matplotlib takes a second to load

        return render(Findings(self))

    def _charts(self) -> dict[str, Any]:
        from masa.report import figures

        return figures.of_report(Findings(self))

    def files(self) -> dict[str, bytes]:
        """The saved form, by file name."""
        return storage.to_files(self) | {storage.PAGE: self.html().encode()}

    def save(self, folder: Location, overwrite: bool = False) -> None:
        """Write the tables, `report.json` and `report.html` into `folder`, for `load_report`."""
        write_files(Path(folder).expanduser(), self.files(), overwrite=flag("overwrite", overwrite))

    def __repr__(self) -> str:
        return table.text(Findings(self))


def judged(report: Report) -> Report:
    """`report` with the statuses in its summary, its breaking points and its threats."""
    found = Findings(report)
    statuses = pd.DataFrame(found.rows)[["verdict", *(f"{name}_verdict" for name in found.budgets)]]
    report.summary, report.breaking_points = report.summary.assign(**statuses), breaking_points(found)
    columns = None if found.threats else ["threat", "strength", "status"]
    report.threats = pd.DataFrame(found.threat_rows, columns=columns)
    return report


def load_report(folder: Location) -> Report:
    """Read a report from where `save` or the command line put it. Nothing in the files is run as code."""
    report = Report(**storage.from_files(storage.folder_of(folder)))
    return report if "threats" in report.details else judged(report)  # earlier formats lack some of what it adds
