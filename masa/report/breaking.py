"""Breaking points: the strength at which each attack breaks each budget."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from masa.report.findings import Findings, Tried
from masa.report.status import BREAKS, HELD, UNDECIDED, Row, is_mean, measure, worst
from masa.report.wording import counted, exact, level, span

FAILS = "fails unattacked"
_MOST_COLUMNS, _CLOSE_ENOUGH = 5, 0.15
_NAMES = ["attack", "objective", "aim", "agents"]
_POINT = ["budget", "status", "strength", "strength_low", "strength_high", "largest_tried"]


def _falls_short(row: Row, budget: str, required: float) -> bool:
    value = row[measure(row, budget)]
    return bool(value > row[f"{budget}_mean_limit"] if is_mean(row, budget) else value < required)


def breaking_point(rows: Sequence[Row], budget: str, required: float) -> dict[str, Any]:
    """Where `budget` breaks, from judged rows in order of strength with the clean one first.

    It held at every strength up to `strength_low`, and first breaks at `strength_high`. `strength` is the best guess
    between them: the smallest at which the measured rate fell short, or the mean was too high.
    """
    statuses = [row[f"{budget}_verdict"] for row in rows]
    doubtful = next((index for index, status in enumerate(statuses) if status != HELD), len(rows))
    return {
        "budget": budget,
        "status": FAILS if statuses[0] == BREAKS else worst(statuses),
        "strength": next((row["strength"] for row in rows if _falls_short(row, budget, required)), math.nan),
        "strength_low": rows[max(doubtful - 1, 0)]["strength"],
        "strength_high": rows[statuses.index(BREAKS)]["strength"] if BREAKS in statuses else math.nan,
        "largest_tried": rows[-1]["strength"],
    }


def strengths_between(
    rows: Sequence[Row], budgets: Sequence[str], required: float, whole: bool
) -> list[tuple[float, float]]:
    """For each wide gap in which a budget breaks: its lower end as a share of its upper end, and its middle."""
    tried, found = [row["strength"] for row in rows], []
    for point in (breaking_point(rows, budget, required) for budget in budgets):
        if point["status"] == BREAKS and (end := point["strength"]) > 0:
            start = tried[tried.index(end) - 1]
            middle = round((start + end) / 2) if whole else float(f"{(start + end) / 2:.2g}")
            found += [(start / end, middle)] if start < (1 - _CLOSE_ENOUGH) * end and middle not in tried else []
    return found


def breaking_points(found: Findings) -> pd.DataFrame:
    """A row for each sweep and budget."""
    points = [
        {"aim": ""} | sweep[0] | breaking_point([found.clean, *sweep], budget, found.required)
        for attack in found.attacks
        for sweep in attack.sweeps
        for budget in found.budgets
    ]
    return pd.DataFrame(points, columns=_NAMES + _POINT)


class Summary(NamedTuple):
    """How a group of budgets fares under one attack, in words."""

    kind: str
    """`fails` (unattacked), `breaks`, `undecided` or `held`."""
    text: str
    note: str


class Column(NamedTuple):
    title: str
    budgets: list[str]


def columns(found: Findings) -> list[Column]:
    """A column for each budget. Where there are many, most share two: one for those that fail unattacked."""
    names = list(found.worst_by_budget())
    if len(names) <= _MOST_COLUMNS:
        return [Column(name, [name]) for name in names]
    apart = [name for name in names if len(found.budgets[name]["agents"]) > 1][: _MOST_COLUMNS - 2]
    rest, failing = [name for name in names if name not in apart], found.failing
    groups = [[name] for name in apart] + [[n for n in rest if (n in failing) == fails] for fails in (False, True)]
    return [
        Column(group[0] if len(group) == 1 else f"worst of {counted(len(group), 'budget')}", group)
        for group in groups
        if group
    ]


def summary(found: Findings, attack: Tried, budgets: Sequence[str]) -> Summary:
    """Where the first of `budgets` gives way to `attack`, on whichever agents it was tried."""
    if set(budgets) & set(found.failing):
        # There is no point left to find, but how much lower the attack takes the budget is still news.
        row, name = found.lowest_held(attack.rows, budgets)
        column, extreme = measure(row, name), "highest" if is_mean(row, name) else "lowest"
        return Summary("fails", f"{extreme} {level(row, column)}", span(row, column))
    points = [breaking_point([found.clean, *own], name, found.required) for own in attack.sweeps for name in budgets]
    status, low = worst(point["status"] for point in points), exact(min(point["strength_low"] for point in points))
    if status == BREAKS:
        high = exact(min(point["strength_high"] for point in points if point["status"] == BREAKS))
        return Summary(status, f"breaks at {high}", f"{low} to {high}")
    if status == UNDECIDED:
        return Summary(status, status, "" if low == "0" else f"held up to {low}")
    return Summary(status, f"held up to {exact(attack.largest)}", "")
