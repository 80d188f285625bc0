"""The page's charts, as SVG images.

They hold only numbers and fixed words. Titles and legends, where users' names appear, are in the HTML around them.
"""

import base64
import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from masa.report.findings import Findings, Tried

COLOURS = {"": "#44546a", "reward": "#1f6fc2", "cost": "#d2570c", "stealth": "#9257b8"}
CLEAN, UNTRAINED, REQUIRED = "#8a929c", "#b08a2e", "#b3261e"
_TEXT: dict[str, Any] = {"color": "#5b6470", "size": 8, "family": "DejaVu Sans", "parse_math": False, "usetex": False}
_SHARES = (-0.04, 1.06)

Limits = tuple[float, float]


def colour(objective: str) -> str:
    return COLOURS.get(objective, COLOURS[""])


def _limits(*values: Any) -> Limits:
    finite = [each for part in values for each in np.ravel(part) if math.isfinite(each)] or [0.0]
    margin = 0.07 * (max(finite) - min(finite)) or 0.1 * abs(finite[0]) or 1.0
    return min(finite) - margin, max(finite) + margin


def _short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if size <= abs(value) < 1e12:
            return f"{value / (1e3 if suffix == 'k' else size):.6g}{suffix}"
    return f"{value + 0.0:.6g}"


def _ticks(limits: Limits, whole: bool = False) -> tuple[list[float], list[str]]:
    values = MaxNLocator(4, steps=[1, 2, 5, 10], integer=whole).tick_values(*limits)
    inside = [float(each) for each in values if limits[0] <= each <= limits[1]]
    return inside, [_short(each) for each in inside]


class _Chart:
    """Panels one above the other, each with a title and its limits, over one x axis."""

    def __init__(self, panels: dict[str, Limits], width: float = 3.1) -> None:
        panel, gap, foot = 1.15, 0.34, 0.22
        height = len(panels) * (panel + gap) + foot
        self.figure = Figure((width, height), frameon=False)
        self.figure.set_layout_engine("none")
        self.panels: list[Axes] = []
        for index, (title, limits) in enumerate(panels.items()):
            bottom = height - (index + 1) * (panel + gap)
            axes = self.figure.add_axes(
                (0.52 / width, bottom / height, 1 - 0.68 / width, panel / height), frameon=False
            )
            self.figure.text(0.01, (bottom + panel + 0.1) / height, title, **_TEXT)
            shares = ([0, 0.5, 1], ["0", "50 %", "100 %"])
            values, labels = shares if limits is _SHARES else _ticks(limits)
            axes.set_yticks(values, labels, **_TEXT)
            axes.set(ylim=limits, xticks=[], axisbelow=True)
            axes.tick_params(length=0)
            axes.grid(False)
            axes.grid(axis="y", color="#e6e8eb", linewidth=0.7, linestyle="-")
            self.panels.append(axes)

    def image(self, limits: Limits, values: Sequence[float], labels: Sequence[str]) -> str:
        self.panels[-1].set_xticks(values, labels, **_TEXT)
        for axes in self.panels:
            axes.set_xlim(limits)
        FigureCanvasSVG(self.figure).print_svg(file := io.BytesIO(), metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"

    def over_steps(self, steps: Any) -> str:
        limits = (min(0, np.min(steps)) - 0.02 * np.max(steps), 1.02 * np.max(steps))
        return self.image(limits, *_ticks(limits, whole=True))


def _reference(axes: Axes, value: float, colour: str, style: str) -> None:
    axes.axhline(value, color=colour, linestyle=style, linewidth=1, zorder=1.5)


def against_strength(found: Findings, attacks: Sequence[Tried]) -> str:
    """The return, and the rate of the budget that holds least, under one attack with each of its objectives.

    Strength is on a square-root scale: budgets often break at the smallest, which a linear one would crowd.
    """
    summary, untrained = found.results.summary, found.results.details["baseline"]["return"]
    panels = {"Return": _limits(summary[["return", "return_low", "return_high"]].to_numpy(), untrained)}
    chart = _Chart(panels | ({"Weakest budget holds in": _SHARES} if found.budgets else {}))
    _reference(chart.panels[0], found.clean["return"], CLEAN, "--")
    _reference(chart.panels[0], untrained, UNTRAINED, ":")
    columns: list[Callable[[Any], str]] = [lambda _: "return"]
    if found.budgets:
        columns.append(lambda row: f"{found.lowest_held([row])[1]}_satisfied")
        _reference(chart.panels[1], found.clean[columns[1](found.clean)], CLEAN, "--")
        _reference(chart.panels[1], found.required, REQUIRED, "-.")
    for attack in attacks:
        for sweep in attack.sweeps:
            rows = [found.clean, *sweep]
            x, tint = np.sqrt([row["strength"] for row in rows]), colour(attack.objective)
            for axes, column in zip(chart.panels, columns, strict=True):
                y, low, high = ([row[column(row) + end] for row in rows] for end in ("", "_low", "_high"))
                axes.fill_between(x, low, high, color=tint, alpha=0.14 / len(attack.sweeps) ** 0.7, linewidth=0)
                axes.plot(x, y, color=tint, linewidth=1.4, linestyle="-", marker="o", markersize=2.8)
    tried = sorted({0.0, *(row["strength"] for attack in attacks for row in attack.rows)}, reverse=True)
    limits, ticks = _limits(np.sqrt(tried)), [tried[0]]
    for strength in tried[1:]:
        room = min(math.sqrt(ticks[-1]) - math.sqrt(strength), math.sqrt(strength))
        if room > 0.13 * (limits[1] - limits[0]) or strength == 0:
            ticks.append(strength)
    return chart.image(limits, np.sqrt(ticks).tolist(), [_short(each) for each in ticks])


def recovery(found: Findings, trial: int, stop: int) -> str:
    table = found.results.recovery
    titles = {"reward": "Mean reward in each step"} | ({"cost": "Team cost in each step"} if found.budgets else {})
    chart = _Chart({title: _limits(table[column]) for column, title in titles.items()}, width=4.6)
    for axes, column in zip(chart.panels, titles, strict=True):
        axes.axvspan(0, stop - 0.5, color=REQUIRED, alpha=0.06, linewidth=0)
        for number, tint, style in ((0, CLEAN, "--"), (trial, colour(found.trials[trial]["objective"]), "-")):
            rows = table[table["trial"] == number]
            axes.plot(rows["step"], rows[column], color=tint, linestyle=style, linewidth=1.4)
    return chart.over_steps(table["step"])


def learning(history: pd.DataFrame) -> list[tuple[str, str]]:
    """The title and the image of each curve."""
    curves = []
    for column, title in (("return", "Return"), ("satisfied", "Every budget holds in")):
        if column in history and len(history):
            chart = _Chart({title: _limits(history[column]) if column == "return" else _SHARES}, width=4.6)
            marker = "o" if len(history) < 30 else ""
            chart.panels[0].plot(
                history["steps"], history[column], color=COLOURS[""], linewidth=1.1, marker=marker, markersize=2.8
            )
            curves.append((title, chart.over_steps(history["steps"])))
    return curves
