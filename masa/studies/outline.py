"""A study's results as it shows them: by environment and team, in tables that the page and every export share."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from masa.experiments.conditions import CLEAN
from masa.experiments.jobs import key_of
from masa.report.findings import grouped, records
from masa.report.shield import Shielded
from masa.report.status import BREAKS, HELD, Row, worst
from masa.report.wording import MISSING, counted, figure, level, listing, percent, signed, span
from masa.studies.schema import BASELINE
from masa.studies.tables import CONDITION, ENDS, FINISHED, LEAST, MODEL, RUN, STACK, budget_names

POINTS = " (points)"
_MOST_BUDGET_COLUMNS = 6


class Entry(NamedTuple):
    text: str
    interval: str = ""
    note: str = ""
    kind: str = "name"
    """`name`, `number`, `breaks` or `undecided`."""


@dataclass
class Sheet:
    title: str
    header: list[str]
    rows: list[list[Entry]]


def model_name(row: Row) -> str:
    return str(row["algorithm"]) + ("" if row["variant"] == BASELINE else f" {row['variant']}")


def condition_name(row: Row) -> str:
    return f"{row['attack']} {row['setting']}".strip()


def page_of(run: Row) -> str:
    """Return the path of a run's page. It is a digest, since the names that users give may not be safe in a path."""
    return f"runs/{key_of([run[name] for name in RUN])}.html"


def lowest(rows: Sequence[Row], column: str, sign: int = 1) -> Row:
    """Return the row with the lowest value. A row with no value comes first, since it might be the worst."""
    return min(rows, key=lambda row: -math.inf if math.isnan(row[column]) else sign * row[column])


def is_missing(row: Row) -> bool:
    """Whether a row of the means lacks a seed, or a row of the summary has not finished."""
    if "seeds_finished" in row:
        return bool(row["seeds_finished"] < row["seeds"])
    return bool(row.get("status", FINISHED) != FINISHED)


def _number(row: Row, column: str, note: str = "") -> Entry:
    if is_missing(row):
        return Entry("missing", kind="number")
    value = figure(row[column]) if column == "return" else signed(round(row[column], 9))
    return Entry(value, "" if row[f"{column}_low"] == row[f"{column}_high"] == 0 else span(row, column), note, "number")


def _points(row: Row, column: str) -> Entry:
    """Show a change in a share of episodes in percentage points."""
    return _number({column + end: round(100 * row[column + end], 1) for end in ENDS}, column)


@dataclass
class Section:
    """One environment with one team judged."""

    title: str
    runs: list[Row]
    means: list[Row]
    ranking: list[Row]
    required: float
    shields: dict[str, Shielded]
    """By the name of the model that each protects."""

    @cached_property
    def budgets(self) -> list[str]:
        return budget_names(self.runs)

    @cached_property
    def rates(self) -> list[str]:
        """The names of the budgets that must hold in a share of episodes."""
        return budget_names(self.runs, "episode")

    @cached_property
    def mean_budgets(self) -> list[str]:
        return budget_names(self.runs, "mean")

    @cached_property
    def models(self) -> dict[tuple[str, ...], list[Row]]:
        """The means of each algorithm and variant, the clean one first."""
        return grouped(self.means, "algorithm", "variant")

    def held(self, row: Row, budget: str | None = None, note: str = "") -> Entry:
        """One budget's figure, or the weakest episode budget's.

        A mean over seeds may reach what is required while a seed falls short, so the mark is that of the worst seed.
        """
        column = LEAST if budget is None else f"{budget}_{'cum_cost' if budget in self.mean_budgets else 'satisfied'}"
        status = worst(row[f"{name}_verdict"] for name in ([budget] if budget else self.rates))
        if status == BREAKS and (short := row.get("seeds_short", 0)) and row["seeds"] > 1:
            note = "; ".join(filter(None, [f"breaks in {short} of {counted(row['seeds'], 'seed')}", note]))
        text = "missing" if is_missing(row) else level(row, column)
        return Entry(text, span(row, column), note, status.replace(HELD, "number"))

    @property
    def _judged(self) -> dict[str, str | None]:
        """The titles of the budgets' columns: one for all episode budgets, and one for each mean budget."""
        weakest: dict[str, str | None] = {"Weakest budget holds in": None} if self.rates else {}
        return weakest | {f"{name} costs": name for name in self.mean_budgets}

    def _at_worst(self, rows: Sequence[Row], budget: str | None) -> Entry:
        status = worst(self.held(row, budget).kind.replace("number", HELD) for row in rows).replace(HELD, "number")
        rows = [row for row in rows if self.held(row, budget).kind == status or is_missing(row)]
        low = lowest(rows, LEAST) if budget is None else lowest(rows, f"{budget}_cum_cost", -1)
        return self.held(low, budget, "" if is_missing(low) else condition_name(low))

    def overview(self) -> Sheet:
        header = ["Algorithm", "Return", "Worst return", "Its SRR"]
        sheet = Sheet(self.title, header + [each for title in self._judged for each in (title, "At worst")], [])
        for rows in self.models.values():
            low = lowest(rows[1:] or rows, "return")
            line = [Entry(model_name(rows[0])), _number(rows[0], "return")]
            line += [_number(low, "return", condition_name(low)), _number(low, "srr")]
            for budget in self._judged.values():
                line += [self.held(rows[0], budget), self._at_worst(rows, budget)]
            sheet.rows.append(line)
        return sheet

    def details(self) -> Sheet:
        header = ["Algorithm", "Attack", "Return", "Change", "SRR", *self._judged]
        rows = [
            [Entry(model_name(row)), *self._attack(row), *(self.held(row, name) for name in self._judged.values())]
            for row in self.means
        ]
        return Sheet(f"{self.title}: every attack", header, rows)

    def _attack(self, row: Row) -> list[Entry]:
        return [Entry(condition_name(row)), *(_number(row, name) for name in ("return", "return_change", "srr"))]

    def of_run(self, run: Row, cells: Sequence[Row], statistics: Sequence[str]) -> Sheet:
        budgets = budget_names([run])
        header = ["Attack", "Return", "Change", "SRR", "Episodes", *statistics]
        titles = [f"{name} {'costs' if name in self.mean_budgets else 'holds in'}" for name in budgets]
        sheet = Sheet("", header + [each for title in titles for each in (title, "Its cost")], [])
        for row in cells:
            line = [*self._attack(row), Entry(figure(row["episodes"]), kind="number")]
            line += [_number(row, name) for name in statistics]
            for name in budgets:
                mean, tail = (figure(row.get(f"{name}_cum_cost{end}", math.nan), 3) for end in ("", "_tail"))
                line += [self.held(row, name), Entry(mean, f"tail {tail}", kind="number")]
            sheet.rows.append(line)
        return sheet

    @cached_property
    def families(self) -> dict[str, list[Row]]:
        """The ranking of each algorithm that has variants."""
        return {algorithm: rows for (algorithm,), rows in grouped(self.ranking, "algorithm").items()}

    def ranks(self, algorithm: str) -> Sheet:
        shares = {f"{name}_satisfied_change": name for name in self.rates}
        if len(shares) > _MOST_BUDGET_COLUMNS:
            shares = {"satisfied_change": "all budgets"}
        header = ["Rank", "Variant", *["Budgets"] * bool(self.budgets), "CR", "TPR", "TRR", "rSRR"]
        header += [name + POINTS for name in shares.values()]
        sheet = Sheet(f"{self.title}: variants of {algorithm}", header, [])
        for row in self.families[algorithm]:
            tied = f"not told apart from {listing(row['tied_with'].split('; '), 3)}" if row["tied_with"] else ""
            rank: str = MISSING if pd.isna(row["rank"]) else str(row["rank"])
            line = [Entry(rank), Entry(row["variant"], note=row["note"] or tied)]
            if self.budgets:
                least = "" if math.isnan(row[LEAST]) else f"{percent(row[LEAST])} at worst"
                kind = {"break": "breaks", "held": "number"}.get(row["budgets"], "undecided")
                line.append(Entry(row["budgets"], note=least, kind=kind))
            line += [_number(row, name) for name in ("cr", "tpr", "trr", "rsrr")]
            sheet.rows.append(line + [_points(row, column) for column in shares])
        return sheet

    @property
    def spared(self) -> list[str]:
        """The algorithms that some of the attacks here do not apply to."""
        tried = len(grouped(self.means, *CONDITION))
        return list(dict.fromkeys(name for (name, _), rows in self.models.items() if len(rows) < tried))

    @property
    def attacked(self) -> list[Row]:
        return [row for row in self.means if row["attack"] != CLEAN]


class Outline:
    """A `StudyResults` divided into a section for each environment and judged team."""

    def __init__(self, results: Any) -> None:
        self.results = results
        runs = grouped(results.manifest["runs"], *STACK)
        means, ranks = (grouped(records(table), *STACK) for table in (results.means, results.ranking))
        teams = Counter(environment for environment, _ in runs)
        self.sections: list[Section] = []
        for key, own in runs.items():
            environment, team = key
            title = f"{environment} ({team})" if teams[environment] > 1 or team != "agents" else environment
            names = {model: model_name(rows[0]) for model, rows in grouped(own, *MODEL).items()}
            shields = {name: results.shielded[model] for model, name in names.items() if model in results.shielded}
            self.sections.append(Section(title, own, means[key], ranks.get(key, []), results.required, shields))
