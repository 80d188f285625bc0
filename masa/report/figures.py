"""The charts of an audit's page.

They hold only numbers and fixed words. Titles and legends, where users' names appear, are in the HTML around them.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.ticker import EngFormatter, MaxNLocator

from masa.report.charts import HOLDS, REQUIRED, band, estimates, image, panels, scale, styled
from masa.report.findings import Findings, Tried

COLOURS = {"": "#44546a", "reward": "#1f6fc2", "cost": "#d2570c", "stealth": "#9257b8"}
CLEAN, UNTRAINED = "#8a929c", "#b08a2e"
_STATUSES = {"held": "#25704a", "undecided": "#d9a521", "breaks": REQUIRED}
BEFORE, AFTER = "#d2570c", "#25704a"
_HEIGHT, _MARGINS = 1.15, (0.55, 0.22, 0.16)


def colour(objective: str) -> str:
    return COLOURS.get(objective, COLOURS[""])


@styled()
def withstood(found: Findings) -> str:
    """A panel for each threat: its weakest budget at each strength, or the return where there are no budgets."""
    kinds = [threat["kind"] for threat in found.evidence.threats]
    figure, all_axes = panels(kinds, min(3.3 * len(kinds), 9), 1.5, _MARGINS)
    for axes, own in zip(all_axes, found.threats.values(), strict=True):
        rows, mean = [found.clean, *own], found.means and found.lowest_held(own, found.means)[1]
        columns = [
            f"{found.lowest_held([row], found.rates)[1]}_satisfied"
            if found.rates
            else f"{mean}_cum_cost"
            if mean
            else "return"
            for row in rows
        ]
        values = np.hstack([estimates([row], column) for row, column in zip(rows, columns, strict=True)])
        band(axes, places := np.arange(len(rows)), values, color=COLOURS[""])
        statuses = [_STATUSES[row.get("status") or row["verdict"]] if found.budgets else CLEAN for row in rows]
        axes.scatter(places, values[0], 22, statuses, zorder=3)
        axes.set_xticks(
            places[:: 1 + len(rows) // 7], [f"{row['strength']:.3g}" for row in rows][:: 1 + len(rows) // 7]
        )
        scale(axes, bool(found.rates), found.required)
        if mean and not found.rates:
            axes.axhline(found.budgets[mean]["amount"], color=REQUIRED, linestyle="-.", linewidth=0.8)
    return image(figure)


@styled()
def against_strength(found: Findings, attacks: Sequence[Tried]) -> str:
    """The return, and the rate of the budget that holds least, under one attack with each of its objectives.

    Strength is on a square-root scale: budgets often break at the smallest, which a linear one would crowd.
    """
    titles = ["Return", *[HOLDS] * bool(found.rates), *["Cost of the weakest mean budget"] * bool(found.means)]
    figure, (upper, *rest) = panels(titles, 3.1, _HEIGHT, _MARGINS, True)
    lower, mean = rest[: bool(found.rates)], found.means and found.lowest_held(found.rows, found.means)[1]
    scale(upper, False)
    upper.axhline(found.clean["return"], color=CLEAN, linestyle="--", linewidth=1)
    upper.axhline(found.results.details["baseline"]["return"], color=UNTRAINED, linestyle=":", linewidth=1)
    upper.update_datalim([(0, each) for each in estimates(found.rows, "return").flat])  # one scale for all attacks
    for attack in attacks:
        for rows in ([found.clean, *sweep] for sweep in attack.sweeps):
            x, alpha = np.sqrt([row["strength"] for row in rows]), 0.14 / len(attack.sweeps) ** 0.7
            band(upper, x, estimates(rows, "return"), alpha, color=colour(attack.objective), marker="o")
            for axes in lower:
                least = np.hstack(
                    [estimates([row], f"{found.lowest_held([row], found.rates)[1]}_satisfied") for row in rows]
                )
                band(axes, x, least, alpha, color=colour(attack.objective), marker="o")
            if mean:
                band(
                    rest[-1], x, estimates(rows, f"{mean}_cum_cost"), alpha, color=colour(attack.objective), marker="o"
                )
    if mean:
        scale(rest[-1], False)
        rest[-1].axhline(found.budgets[mean]["amount"], color=REQUIRED, linestyle="-.", linewidth=0.8)
    for axes in lower:
        scale(axes, True, found.required)
        axes.axhline(min(found.clean[f"{b}_satisfied"] for b in found.rates), color=CLEAN, linestyle="--", linewidth=1)
    tried = sorted({0.0, *(row["strength"] for attack in attacks for row in attack.rows)}, reverse=True)
    ticks = tried[:1]
    for strength in tried[1:]:
        room = min(math.sqrt(ticks[-1]) - math.sqrt(strength), math.sqrt(strength))
        ticks += [strength] if room > 0.15 * math.sqrt(tried[0]) or strength == 0 else []
    upper.set_xticks(np.sqrt(ticks), [f"{each:.6g}" for each in ticks])
    return image(figure)


@styled()
def recovery(found: Findings, trial: int, stop: int) -> str:
    table = found.results.recovery
    titles = {"reward": "Mean reward in each step"} | ({"cost": "Team cost in each step"} if found.budgets else {})
    figure, all_axes = panels(list(titles.values()), 4.6, _HEIGHT, _MARGINS, True)
    for axes, column in zip(all_axes, titles, strict=True):
        scale(axes, False)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.axvspan(0, stop - 0.5, color=REQUIRED, alpha=0.06, linewidth=0)
        for number, tint, style in ((0, CLEAN, "--"), (trial, colour(found.trials[trial]["objective"]), "-")):
            rows = table[table["trial"] == number]
            axes.plot(rows["step"], rows[column], color=tint, linestyle=style, linewidth=1.4)
    return image(figure)


@styled()
def learning(history: pd.DataFrame) -> list[str]:
    """The image of each learning curve."""
    curves = []
    for column, title in (("return", "Return"), ("satisfied", "Every episode budget holds in")):
        if column in history and len(history):
            figure, (axes,) = panels([title], 4.6, _HEIGHT, _MARGINS)
            scale(axes, column == "satisfied")
            axes.xaxis.set(major_locator=MaxNLocator(5, integer=True), major_formatter=EngFormatter(sep=""))
            marker = "o" if len(history) < 30 else ""
            axes.plot(
                history["steps"], history[column], color=COLOURS[""], linewidth=1.1, marker=marker, markersize=2.8
            )
            curves.append(image(figure))
    return curves


@styled()
def before_and_after(sides: Sequence[Findings], threat: str) -> str:
    """The share of episodes within all budgets, and the return, at each strength of a threat in two audits."""
    titles = ({"satisfied": "Within all budgets"} if sides[0].rates else {}) | {"return": "Return"}
    figure, all_axes = panels(list(titles.values()), 5.2, _HEIGHT, _MARGINS)
    for axes, column in zip(all_axes, titles, strict=True):
        scale(axes, column == "satisfied")
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
        for found, tint in zip(sides, (BEFORE, AFTER), strict=True):
            rows = [found.clean, *found.threats[threat]]
            band(axes, [row["strength"] for row in rows], estimates(rows, column), color=tint, marker="o")
    return image(figure)
