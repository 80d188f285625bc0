"""Which charts each environment gets, so that a large study's page stays short."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from masa.report.status import Row
from masa.report.wording import counted
from masa.studies import figures
from masa.studies.figures import Chart
from masa.studies.heat import heat_map
from masa.studies.outline import Section, condition_name, grouped, is_missing, lowest
from masa.studies.schema import BASELINE
from masa.studies.tables import CONDITION, LEAST

MOST_SWEEPS = 12
_MOST_PLACES = 14

Drawing = tuple[str, str, Callable[[], Figure]]
"""A title, a note, and how to draw it."""


def _aim(row: Row) -> str:
    return str(row["attack"]) + (f" for {row['objective']}" if row["objective"] else "")


class Charts:
    def __init__(self, section: Section, conditions: Sequence[Row], folder: Path) -> None:
        self._folder = folder
        self.section, self._conditions = section, {(each["attack"], each["setting"]): each for each in conditions}
        self._baselines = {name: rows for (name, variant), rows in section.models.items() if variant == BASELINE}
        self._rows = [row for rows in self._baselines.values() for row in rows]
        self._crowded = len(grouped(self._rows, *CONDITION)) > _MOST_PLACES
        self._sweeps = list(self._swept())
        self.left_out = max(len(self._sweeps) - MOST_SWEEPS, 0)

    def _drawn(self, drawings: Sequence[Drawing]) -> list[Chart]:
        return [figures.chart(self._folder, self.section.title, *each) for each in drawings]

    def of_attacks(self) -> list[Chart]:
        if all(math.isnan(row["return"]) for row in self.section.means):
            return []
        return self._drawn([self._by_attack(), *self._trade_off(), *self._sweeps[:MOST_SWEEPS]])

    def of_ranking(self, algorithm: str) -> list[Chart]:
        rows = [row for row in self.section.families[algorithm] if not pd.isna(row["rank"])]
        return self._drawn([(f"Variants of {algorithm}", "", functools.partial(figures.forest, rows))] if rows else [])

    def _lines(self, rows: Sequence[Row], place: Callable[[Row], Any], axis: str | None) -> Callable[[], Figure]:
        """Where an algorithm has several rows at one place, its worst is drawn."""
        found = grouped([row | {"place": place(row)} for row in rows], "algorithm", "place")
        places = list(dict.fromkeys(where for _, where in found))
        places = sorted(places) if axis else places
        series = {
            column: {
                name: [lowest(found[name, where], column) if (name, where) in found else None for where in places]
                for name in self._baselines
            }
            for column in ("return", *([LEAST] if self.section.rates else []))
        }
        return functools.partial(figures.lines, series, places, axis, self.section.required)

    def _by_attack(self) -> Drawing:
        note = "Each attack is shown at its worst setting. " if self._crowded else ""
        note += "Bars are 95 % intervals. A gap is an attack that does not apply or has results missing."
        return "Return by attack", note, self._lines(self._rows, _aim if self._crowded else condition_name, None)

    def _trade_off(self) -> Iterator[Drawing]:
        rows = [row for row in self.section.attacked if not math.isnan(row[LEAST])]
        if not rows:
            return
        column = "return_change" if any(math.isnan(row["srr"]) for row in rows) else "srr"
        points: dict[str, dict[str, list[Row]]] = {}
        for row in rows:
            points.setdefault(row["algorithm"], {}).setdefault(_aim(row), []).append(row)
        note = (
            "A point for each variant and setting. Points low and to the right keep the return and break a budget, "
            "which the return alone would not show."
        )
        if missing := sum(map(is_missing, self.section.attacked)):
            note += f" Not drawn, for missing results: {counted(missing, 'point')}."
        yield (
            "Reward robustness against budgets",
            note,
            functools.partial(figures.scatter, points, column, self.section.required),
        )

    def _swept(self) -> Iterator[Drawing]:
        """Sweeps of more than two parameters get a heat map for each value of the others."""
        sweeps: dict[tuple[str, str, tuple[str, ...]], list[Row]] = {}
        for row in self._rows:
            condition = self._conditions[row["attack"], row["setting"]]
            values = condition["parameters"]
            axes = tuple(sorted(condition["swept"], key=lambda name: isinstance(values[name], str | bool))[:2])
            rest = ", ".join(f"{name}={each}" for name, each in values.items() if name not in axes)
            sweeps.setdefault((row["attack"], rest, axes), []).append(
                row | {"at": tuple(values[name] for name in axes)}
            )
        required = self.section.required if self.section.rates else None
        for (attack, rest, axes), rows in sweeps.items():
            title = f"{attack} {rest}".strip()
            if len(axes) == 2:
                for (name,), own in grouped(rows, "algorithm").items():
                    draw = functools.partial(
                        heat_map, {r["at"]: r for r in own}, axes, self._baselines[name][0], required
                    )
                    note = "Red is below the unattacked return or the required share; grey is missing."
                    yield f"{title} against {name}, by {' and '.join(axes)}", note, draw
            elif axes and self._crowded and not any(isinstance(row["at"][0], str) for row in rows):
                draw_lines = self._lines(rows, lambda row: row["at"][0], axes[0])
                yield f"{title} by {axes[0]}", "Bands are 95 % intervals.", draw_lines
