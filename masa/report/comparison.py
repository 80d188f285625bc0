"""`compare`: what changed between two audits of one environment."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from masa import intervals
from masa.core.checks import flag
from masa.core.files import Location, write_files
from masa.report import changes
from masa.report.findings import Findings
from masa.report.plotting import Plottable
from masa.report.results import Report, load_report
from masa.report.status import Row, measure
from masa.report.storage import csv_bytes
from masa.report.wording import exact

TABLE, PAGE = FILES = "comparison.csv", "comparison.html"
_REPAIRS = ("Shield", "ObserveBudgets")  # the layers that belong to the team, and not to its task


def _task(found: Findings) -> Row:
    """All that two audits must share, keyed by how an error message names each part."""
    layers = [layer for layer in found.environment["layers"] if layer["class"] not in _REPAIRS]
    task = {"the environment": found.environment["name"], "the stack": [layer["class"] for layer in layers]}
    for place, layer in enumerate(layers):
        task |= {f"{key} of {layer['class']} (layer {place})": value for key, value in layer["arguments"].items()}
    task["the teams"] = list(found.environment["teams"].values())
    return task | {f"the budget {name}": budget for name, budget in found.budgets.items()}


def _check_alike(before: Findings, after: Findings) -> None:
    sides = _task(before), _task(after)
    for side, found in zip(sides, (before, after), strict=True):
        shared = (each for each in found.evidence.threats if each["name"] in before.threats.keys() & after.threats)
        side |= {f"the kind and scale of the threat {each['name']}": [each["kind"], each["scale"]] for each in shared}
    if all(changes.shifts(found) and "factors" in found.results.details["settings"] for found in (before, after)):
        for side, found in zip(sides, (before, after), strict=True):
            side["factors"] = found.results.details["settings"]["factors"] or "as the environment declares"
    old, new = sides
    if differences := [
        f"{name} is {old.get(name, 'not given')} before, and {new.get(name, 'not given')} after"
        for name in old | new
        if old.get(name) != new.get(name)
    ]:
        raise ValueError(f"These reports cannot be compared: {'; '.join(differences[:4])}.")


def _cases(found: Findings) -> dict[str, tuple[Row, Row, list[Row]]]:
    """What one audit tried, by name: the columns that say what it is, its judged row, and the trials within it."""
    cases = {"no attack": ({"kind": "clean", "strength": 0.0}, found.clean, [found.clean])}
    for threat in found.evidence.threats:
        for row in found.evidence.against(threat):
            about = {"kind": "threat", "strength": float(row["strength"])}
            name = f"{threat['name']} at {exact(row['strength'])}"
            cases[name] = about, row | {"verdict": row["status"]}, row["within"]
    trials = {found.label(row): ({"kind": "trial", "strength": row["strength"]}, row, [row]) for row in found.attacked}
    return cases | trials


def _differences(
    sides: Sequence[Findings], judged: Sequence[Row], within: Sequence[list[Row]], tables: Any
) -> Iterator[Row]:
    """A row for each measure of one case. Of several trials the worst counts, over the episodes that all played."""
    found, n = sides[0], min(row["episodes"] for rows in within for row in rows)
    played = [{row["trial"]: own[row["trial"]][:n] for row in rows} for own, rows in zip(tables, within, strict=True)]
    seeds = [next(iter(own.values()))["seed"].tolist() for own in played]
    paired = all(side.evidence.paired for side in sides) and seeds[0] == seeds[1]
    verdicts = dict.fromkeys(["return", *["satisfied"] * bool(found.rates)], "verdict")
    for column, verdict in (verdicts | {measure(found.clean, b): f"{b}_verdict" for b in found.budgets}).items():
        sign = -1 if column.endswith("_cum_cost") else 1
        old, new = ({trial: sign * each[column].to_numpy(float) for trial, each in own.items()} for own in played)
        trials = [min((each.mean(), trial) for trial, each in own.items())[1] for own in (old, new)]
        difference = intervals.rate_difference if column.endswith("satisfied") else intervals.difference
        # The trial that looks worst may not be. So each end sets one side's choice, whose risk is shared among all of
        # that side's trials, against every trial of the other side.
        low = min(difference(each, old[trials[0]], paired, 0.025 / len(old)).low for each in new.values())
        high = max(difference(new[trials[1]], each, paired, 0.025 / len(new)).high for each in old.values())
        row = {"measure": column, "before": sign * old[trials[0]].mean(), "after": sign * new[trials[1]].mean()}
        row["change"] = row["after"] - row["before"]
        row["change_low"], row["change_high"] = (low, high) if sign > 0 else (0 - high, 0 - low)
        row |= {"episodes": n, "paired": paired, "trial_before": trials[0], "trial_after": trials[1]}
        yield row | {"status_before": judged[0][verdict], "status_after": judged[1][verdict]}


class Comparison(Plottable):
    """Two reports, `before` and `after`, and their differences. A `replay` has the frames of one episode in each."""

    def __init__(self, before: Report, after: Report, replay: Row | None = None) -> None:
        self.before, self.after, self.replay = before, after, replay
        self.sides = Findings(before), Findings(after)
        _check_alike(*self.sides)
        old, new = map(_cases, self.sides)
        tables = [dict(iter(report.episodes.groupby("trial"))) for report in (before, after)]
        self.table = pd.DataFrame(
            {"case": name} | about | row
            for name, (about, judged, within) in old.items()
            if name in new
            for row in _differences(self.sides, (judged, new[name][1]), (within, new[name][2]), tables)
        )
        """A row for each measure of the clean run, of each threat and strength, and of each trial that both have."""
        self.only_before, self.only_after = [name for name in old if name not in new], [n for n in new if n not in old]
        """The threats and trials that the other report lacks."""

    def html(self) -> str:
        """The page, which needs no other file and no network."""
        from masa.report.page import rendered  # matplotlib takes a second to load

        found = self.sides[0]
        meters = list(enumerate(found.budgets))
        return rendered("comparison.html", compared=self, found=found, replay=self.replay, meters=meters)

    def _charts(self) -> dict[str, Any]:
        from masa.report.figures import before_and_after

        before, after = self.sides
        return {name: before_and_after(self.sides, name) for name in before.threats if name in after.threats}

    def files(self) -> dict[str, bytes]:
        """The saved form, by file name."""
        return {TABLE: csv_bytes(self.table), PAGE: self.html().encode()}

    def save(self, folder: Location, overwrite: bool = False) -> None:
        """Write `comparison.csv` and `comparison.html` into `folder`."""
        write_files(Path(folder).expanduser(), self.files(), overwrite=flag("overwrite", overwrite))

    def __repr__(self) -> str:
        return changes.text(self)


def compare(before: Report | Location, after: Report | Location) -> Comparison:
    """The changes in return and budgets from one audit to another, with 95 % intervals.

    Each is a report or its folder. The policies may differ, and so may a `Shield`; the environment and budgets may not.
    """
    for each in (before, after):
        if not isinstance(each, Report | str | os.PathLike):
            raise TypeError(f"compare takes two reports from audit, or their folders, and not a {type(each).__name__}.")
    old, new = (each if isinstance(each, Report) else load_report(each) for each in (before, after))
    return Comparison(old, new)
