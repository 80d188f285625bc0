"""The charts of an audit and of a comparison. On their pages, legends and x labels are in the HTML around them."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from masa import intervals
from masa.report import charts
from masa.report.charts import HOLDS, MARKERS, REQUIRED, Chart, Curve, Level, Lines, Panel, estimates, image, label
from masa.report.findings import Findings, records, worst_for
from masa.report.status import LEAST, Row

COLOURS = {"": "#44546a", "reward": "#1f6fc2", "cost": "#d2570c", "stealth": "#9257b8"}
CLEAN, UNTRAINED = "#8a929c", "#b08a2e"
_STATUSES = {"held": "#25704a", "undecided": "#d9a521", "breaks": REQUIRED}
BEFORE, AFTER = "#d2570c", "#25704a"


def colour(objective: str) -> str:
    return COLOURS.get(objective, COLOURS[""])


@charts.styled()
def shown(chart: Chart) -> str:
    return image(chart.figure())


def _against_strength(
    found: Findings, axis: str, sweeps: Sequence[tuple[str, str, list[Row]]], judged: bool = False
) -> dict[str, Panel]:
    """The return and the weakest budgets. Each sweep is a name, a colour, and rows that begin with the clean one."""

    def panel(title: str, columns: str | None, *levels: Level) -> Panel:
        """With no `columns`, each point is of the episode budget that holds least there."""
        curves = []
        for (name, tint, rows), marker in zip(sweeps, itertools.cycle(MARKERS)):
            own = [columns or f"{found.lowest_held([row], found.rates)[1]}_satisfied" for row in rows]
            values = np.hstack([estimates([row], column) for row, column in zip(rows, own, strict=True)])
            dots = [_STATUSES[row.get("status") or row["verdict"]] for row in rows if judged and found.budgets]
            strengths = [row["strength"] for row in rows]
            curves.append(Curve(name, strengths, values, {"color": tint, "marker": marker}, dots))
        return Panel(title, label(axis), Lines(curves, columns is None, levels))

    clean = functools.partial(Level, "unattacked", colour=CLEAN, dashes="--")
    untrained = Level(f"{found.baseline_name} policy", found.results.details["baseline"]["return"], UNTRAINED, ":")
    panels = {"return": panel("Return", "return", clean(found.clean["return"]), untrained)}
    if found.rates:
        least = min(found.clean[f"{name}_satisfied"] for name in found.rates)
        panels[LEAST] = panel(HOLDS, None, clean(least), Level("required", found.required))
    if found.means:
        mean = found.lowest_held(found.rows, found.means)[1]
        limit = Level("budget", found.budgets[mean]["amount"])
        panels["cost"] = panel(f"Mean cost of {label(mean, 24)}", f"{mean}_cum_cost", limit)
    return panels


def _on_root_scale(axes: Axes) -> None:
    """Budgets often break at the smallest strengths, which a linear scale would crowd in a small panel."""
    tried = {float(x) for line in axes.lines if line.get_gid() == "curve" for x in np.asarray(line.get_xdata())}
    ticks = [most := max(tried)]
    for strength in sorted(tried - {most}, reverse=True):
        room = min(math.sqrt(ticks[-1]) - math.sqrt(strength), math.sqrt(strength))
        ticks += [strength] if room > 0.15 * math.sqrt(most) or strength == 0 else []
    axes.set_xscale("function", functions=(lambda x: np.sign(x) * np.sqrt(np.abs(x)), lambda x: x * np.abs(x)))
    axes.set_xticks(ticks, [f"{each:.6g}" for each in ticks])


def _threat(found: Findings, name: str) -> Chart:
    sweep = "worst attack found", COLOURS[""], [found.clean, *found.threats[name]]
    return Chart(name, _against_strength(found, f"Strength of the {name} threat", [sweep], judged=True))


@charts.styled()
def withstood(found: Findings) -> str:
    """A panel for each threat: its weakest budget at each strength, or the return where there are no budgets."""
    measure = LEAST if found.rates else "cost" if found.means else "return"
    panels = {name: _threat(found, name).panels[measure]._replace(title=label(name)) for name in found.threats}
    figure = Chart("", panels, width=min(3.3 * len(panels), 9), height=1.5).figure()
    for axes in figure.axes:
        _on_root_scale(axes)
    return image(figure)


def _attack(found: Findings, name: str) -> Chart:
    attacks, sweeps = [each for each in found.attacks if each.name == name], []
    for attack in attacks:
        purpose = f"for {attack.objective}" if attack.objective else name
        for rows in attack.sweeps:
            target = f" to {aim}" if (aim := rows[0].get("aim")) else f" on {rows[0]['agents']}"
            title = purpose + target if attack.sweeps[1:] else purpose
            sweeps.append((label(title), colour(attack.objective), [found.clean, *rows]))
    return Chart(name, _against_strength(found, attacks[0].unit, sweeps), width=3.1, stacked=True)


@charts.styled()
def against_strength(found: Findings, name: str) -> str:
    """The return, and the rate of the budget that holds least, under one attack with each of its objectives."""
    figure = _attack(found, name).figure()
    figure.axes[0].update_datalim([(0, each) for each in estimates(found.rows, "return").flat])  # one scale for all
    _on_root_scale(figure.axes[0])
    figure.axes[0].autoscale_view()
    return image(figure)


def recovery(found: Findings, trial: int, stop: int) -> Chart:
    table, row = found.results.recovery, found.trials[trial]
    titles = {"reward": "Mean reward in each step"} | ({"cost": "Team cost in each step"} if found.budgets else {})
    styles = {0: {"color": CLEAN, "linestyle": "--"}, trial: {"color": colour(row["objective"])}}
    panels = {}
    for column, title in titles.items():
        curves = []
        for number, style in styles.items():
            own, name = table[table["trial"] == number], label(found.label(found.trials[number]), 60)
            curves.append(Curve(name, own["step"], estimates(records(own), column), style))
        panels[column] = Panel(title, "Step", Lines(curves, shaded_until=stop - 0.5))
    return Chart("recovery", panels, stacked=True)


def learning(found: Findings) -> Chart:
    history, panels = found.results.history, {}
    shares = {} if found.means and not found.rates else {"satisfied": "Every episode budget holds in"}
    titles = {"return": "Return"} | shares
    for column, title in titles.items():
        if column in history and len(history):
            style = {"color": COLOURS[""], "linewidth": 1.1, "marker": "o" if len(history) < 30 else ""}
            curve = Curve("", history["steps"], estimates(records(history[[column]]), column), style)
            panels[column] = Panel(title, "Training steps", Lines([curve], column == "satisfied"))
    return Chart("learning", panels, width=4.6 * len(panels))


def costs(found: Findings) -> Row | None:
    """Each agent's cost, unattacked and in the trial where all budgets hold least often.

    A budget with a cost of its own is recorded only as a whole, so it stands beside the agents.
    """
    if not found.budgets:
        return None
    worst = [worst_for("budgets", found.attacked)] if found.attacked else []
    episodes, agents = found.results.episodes, []
    own = [name for name, budget in found.budgets.items() if "cost" in budget]
    is_ordinary = len(own) < len(found.budgets) or any(episodes[f"{each}_cum_cost"].any() for each in found.everybody)
    for agent in [*found.everybody] * is_ordinary + own:
        cost = episodes[f"{agent}_cum_cost"]
        samples = [cost[episodes["trial"] == row["trial"]].to_numpy() for row in (found.clean, *worst)]
        bars = [{"mean": each.mean(), "tail": intervals.tail(each)} for each in samples]
        name = f"budget {agent}" if agent in own else agent
        agents.append({"name": name, "judged": agent in (*found.team, *own), "bars": bars, "largest": cost.max()})
    scale = max(bar["tail"] for agent in agents for bar in agent["bars"]) or 1
    return {"worst": worst[0] if worst else None, "agents": agents, "scale": scale}


def _cost_by_agent(found: Findings) -> Chart:
    def draw(measure: str, axes: Axes) -> None:
        places = np.arange(len(agents))
        for side, (row, tint) in enumerate(zip(filter(None, [found.clean, worst]), (CLEAN, BEFORE), strict=False)):
            heights = [agent["bars"][side][measure] for agent in agents]
            axes.bar(places + 0.4 * side - 0.2, heights, 0.4, color=tint, label=label(found.label(row), 60))
        axes.set_xticks(places, [label(agent["name"]) for agent in agents])

    agents, worst = ((costs(found) or {}).get(key, ()) for key in ("agents", "worst"))
    titles = {"mean": "Mean cost of an episode", "tail": "Mean of the costliest twentieth"} if agents else {}
    return Chart("cost by agent", {k: Panel(title, "Agent", functools.partial(draw, k)) for k, title in titles.items()})


def of_report(found: Findings) -> dict[str, Chart]:
    every = [_threat(found, name) for name in found.threats]
    every += [_attack(found, name) for name in dict.fromkeys(each.name for each in found.attacks)]
    every += [recovery(found, each["trial"], each["stop"]) for each in found.results.details["recovery"]]
    every += [_cost_by_agent(found), learning(found)]
    return charts.by_name((each.title, each) for each in every if each.panels)


def before_and_after(sides: Sequence[Findings], threat: str) -> Chart:
    """The share of episodes within all budgets, and the return, at each strength of a threat in two audits."""
    titles, panels = ({"satisfied": "Within all budgets"} if sides[0].rates else {}) | {"return": "Return"}, {}
    for column, title in titles.items():
        curves = []
        for found, name, tint in zip(sides, ("before", "after"), (BEFORE, AFTER), strict=True):
            rows = [found.clean, *found.threats[threat]]
            strengths = [row["strength"] for row in rows]
            curves.append(Curve(name, strengths, estimates(rows, column), {"color": tint, "marker": "o"}))
        panels[column] = Panel(title, label(f"Strength of the {threat} threat"), Lines(curves, column == "satisfied"))
    return Chart(threat, panels, width=5.2)
