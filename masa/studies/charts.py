"""Which charts each environment gets, so that a large study's page stays short."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd

from masa.report.charts import HOLDS, Chart, Curve, Level, Lines, Panel, by_name, estimates, label
from masa.report.findings import grouped, records
from masa.report.status import Row
from masa.report.wording import counted
from masa.studies import figures
from masa.studies.figures import LEGEND, WIDTH, heat_map
from masa.studies.outline import Outline, Section, condition_name, is_missing, lowest, model_name
from masa.studies.schema import BASELINE
from masa.studies.tables import CONDITION, LEAST, threat_means

_MOST_PLACES = 14
_BANDS = "Bands are 95 % intervals."


def _aim(row: Row) -> str:
    return str(row["attack"]) + (f" for {row['objective']}" if row["objective"] else "")


class Charts:
    """The charts of one section. Variants get lines of their own only while there are colours for all."""

    def __init__(self, section: Section, results: Any) -> None:
        self.section, self._results = section, results
        self._conditions = {(each["attack"], each["setting"]): each for each in results.manifest["conditions"]}
        is_few = len(section.models) <= len(figures.COLOURS)
        self._models = {
            model_name(rows[0]): rows for key, rows in section.models.items() if is_few or key[1] == BASELINE
        }
        self._rows = [row | {"model": name} for name, rows in self._models.items() for row in rows]
        self._crowded = len(grouped(self._rows, *CONDITION)) > _MOST_PLACES
        has_results = not all(math.isnan(row["return"]) for row in section.means)
        self.leading = [*self._threats(), self._by_attack(), *self._trade_off()] if has_results else []
        self.sweeps = list(self._swept()) if has_results else []
        ranked = {name: [row for row in rows if not pd.isna(row["rank"])] for name, rows in section.families.items()}
        self.ranks = {name: figures.forest(f"Variants of {name}", rows) for name, rows in ranked.items() if rows}

    def _own(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows of a table that are of this environment and of models that are drawn, with the `model`'s name."""
        own = table[table["environment"] == self.section.runs[0]["environment"]]
        own = own.assign(model=[model_name(row) for row in records(own[["algorithm", "variant"]])])
        return own[own["model"].isin(self._models)]

    def _lines(self, title: str, note: str, rows: Sequence[Row], place: Callable[[Row], Any], axis: str = "") -> Chart:
        """A line for each model through its worst row at each `place`, which is a number on `axis` or else a name."""
        found, section = grouped([row | {"place": place(row)} for row in rows], "model", "place"), self.section
        places = list(dict.fromkeys(where for _, where in found))
        names = [] if axis else [label(each) for each in places]
        titles = {"return": "Return"} | ({LEAST: HOLDS} if section.rates else {})
        titles |= {f"{name}_cum_cost": f"Mean cost of {label(name, 24)}" for name in section.mean_budgets[:2]}
        limits = {f"{each['name']}_cum_cost": [Level("budget", each["amount"])] for each in section.runs[0]["budgets"]}
        limits, panels = limits | {LEAST: [Level("required", section.required)]}, {}
        for column, heading in titles.items():
            curves, sign = [], -1 if column.endswith("_cum_cost") else 1
            for index, name in enumerate(self._models):
                own = sorted(where for model, where in found if model == name) if axis else places
                worst = [lowest(found[name, where], column, sign) if (name, where) in found else None for where in own]
                style = figures.style(index) | ({} if axis else {"linestyle": ":", "markersize": 4})
                curves += [Curve(label(name, 24), own if axis else range(len(own)), estimates(worst, column), style)]
            lines = Lines([each for each in curves if len(each.x)], column == LEAST, limits.get(column, ()), names)
            panels[column] = Panel(heading, label(axis), lines)
        below = 0.5 if axis else 0.3 + 0.042 * max(map(len, names))
        return Chart(title, panels, note, WIDTH, 2.3, (0.7 if axis else 1.0, below, LEGEND))

    def _threats(self) -> Iterator[Chart]:
        table = self._own(self._results.threats)
        table = threat_means(table[table["team"] == self.section.runs[0]["team"]], self.section.runs)
        clean = [rows[0] | {"model": name} for name, rows in self._models.items()]
        for (name,), rows in grouped(records(table), "threat").items():
            note, axis = "Each point is the worst attack found up to that strength. " + _BANDS, f"Strength of {name}"
            yield self._lines(f"{name} threat", note, [*clean, *rows], lambda row: row["strength"], axis)

    def learning(self) -> Iterator[Chart]:
        """A line for each seed. The pages of the runs have these curves, so the study's own page leaves them out."""
        history, curves = self._own(self._results.history), []
        for index, name in enumerate(self._models):
            for _, own in history[history["model"] == name].groupby("seed"):
                style = figures.style(index) | {"marker": "", "linewidth": 0.9}
                curves.append(Curve(label(name), own["steps"], estimates(records(own[["return"]]), "return"), style))
        if curves:
            yield Chart("Learning", {"return": Panel("Return", "Training steps", Lines(curves))})

    def _by_attack(self) -> Chart:
        note = "Each attack is shown at its worst setting. " if self._crowded else ""
        note += "Bars are 95 % intervals. A gap is an attack that does not apply or has results missing."
        return self._lines("Return by attack", note, self._rows, _aim if self._crowded else condition_name)

    def _trade_off(self) -> Iterator[Chart]:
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
        yield figures.scatter("Reward robustness against budgets", note, points, column, self.section.required)

    def _swept(self) -> Iterator[Chart]:
        """Sweeps of more than two parameters get a heat map for each value of the others."""
        sweeps: dict[tuple[str, str, tuple[str, ...]], list[Row]] = {}
        for row in self._rows:
            condition = self._conditions[row["attack"], row["setting"]]
            values = condition["parameters"]
            # Objectives have strengths and attackers of their own, so each gets a chart and not a row of a heat map.
            swept = [name for name in condition["swept"] if name != "objective"]
            axes = tuple(sorted(swept, key=lambda name: isinstance(values[name], str | bool))[:2])
            rest = ", ".join(f"{name}={each}" for name, each in values.items() if name not in axes)
            place = tuple(values[name] for name in axes)
            sweeps.setdefault((row["attack"], rest, axes), []).append(row | {"at": place})
        required = self.section.required if self.section.rates else None
        for (attack, rest, axes), rows in sweeps.items():
            title = f"{attack} {rest}".strip()
            if len(axes) == 2:
                for (name,), own in grouped(rows, "model").items():
                    cells, heading = {row["at"]: row for row in own}, f"{title} against {name}, by {' and '.join(axes)}"
                    yield heat_map(heading, cells, axes, self._models[name][0], required)
            elif axes and not any(isinstance(row["at"][0], str | bool) for row in rows):
                yield self._lines(f"{title} by {axes[0]}", _BANDS, rows, lambda row: row["at"][0], axes[0])


def of_study(outline: Outline) -> dict[str, Chart]:
    """Every chart, with the sweeps that the page has no room for."""
    every = (Charts(section, outline.results) for section in outline.sections)
    return by_name(
        (f"{own.section.title}: {chart.title}", chart)
        for own in every
        for chart in (*own.leading, *own.sweeps, *own.ranks.values(), *own.learning())
    )
