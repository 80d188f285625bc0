"""Breaking points, gathered so that they stay readable with many agents and budgets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from masa.report.findings import Attack, Findings, records
from masa.report.wording import counted, exact, percent, span

_MOST_COLUMNS = 5


class Cell(NamedTuple):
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
    rest, failing = [name for name in names if name not in apart], found.short([found.clean])
    groups = [[name] for name in apart] + [[n for n in rest if (n in failing) == fails] for fails in (False, True)]
    return [
        Column(group[0] if len(group) == 1 else f"worst of {counted(len(group), 'budget')}", group)
        for group in groups
        if group
    ]


class BreakingPoints:
    def __init__(self, found: Findings) -> None:
        self.found, self._points = found, records(found.results.breaking_points)

    def cell(self, attack: Attack, budgets: Sequence[str]) -> Cell:
        """Where the first of `budgets` gives way to `attack`, on whichever agents it was tried."""
        found = self.found
        points = [
            point
            for point in self._points
            if (point["attack"], point["objective"]) == (attack.name, attack.objective) and point["budget"] in budgets
        ]
        if set(budgets) & set(found.short([found.clean])):
            # There is no point left to find, but how much lower the attack takes the budget is still news.
            row, name = found.lowest_held(attack.rows, budgets)
            return Cell("fails", f"lowest {percent(row[f'{name}_satisfied'])}", span(row, f"{name}_satisfied"))
        low = exact(min(point["strength_low"] for point in points))
        if broken := [point["strength"] for point in points if point["status"] == "breaks"]:
            highs = [point["strength_high"] for point in points if not math.isnan(point["strength_high"])]
            high = exact(min(highs)) if highs else f"beyond {exact(attack.largest)}"
            return Cell("breaks", f"breaks at {exact(min(broken))}", f"{low} to {high}")
        text = f"held up to {exact(attack.largest)}"
        if set(budgets) & set(found.short([found.clean, *attack.rows], "_low")):
            return Cell("undecided", text, "undecided" if low == "0" else f"undecided above {low}")
        return Cell("held", text, "")
