"""The report as one HTML file."""

import json
import math
from typing import Any

import jinja2

from masa.report import breaking, figures, shield, threats, verdict, wording
from masa.report.findings import Findings, Tried, worst_for
from masa.report.status import Row, measure, severity

_FILTERS = ("counted", "definition", "exact", "figure", "level", "listing", "percent", "share", "signed", "span")


def _traitors(found: Findings) -> list[Row]:
    """The strongest trial of each attack on part of the team, with what both parts cost unattacked."""
    rows = [sweep[-1] for attack in found.attacks if attack.name != "random_policy" for sweep in attack.sweeps]
    traitors = []
    for row in rows:
        if not math.isnan(row.get("attacked_cost", math.nan)):
            hit = [each for each in found.everybody if f", {each}, " in f", {row['agents']}, "]
            own, others = (sum(found.clean[f"{a}_cum_cost"] for a in part) for part in (hit, {*found.team} - {*hit}))
            traitors.append(row | {"own_before": own, "others_before": others})
    return traitors


def _takeovers(found: Findings) -> list[Row]:
    links = found.results.details["weakest_link"]
    if not links or any("chosen" in link for link in links.values()):
        return []
    worst = found.trials[links["return"]["trial"]]
    rows = [row for row in found.attacked if all(row[key] == worst[key] for key in ("attack", "strength"))]
    return sorted(rows, key=lambda row: row["return"])


def _meters(found: Findings) -> list[tuple[int, str]]:
    """The replay's budgets with their places in a frame, those that the attacked episode breaks first."""
    holds = found.results.replay["attacked"]["frames"][-1]["holds"] if found.results.replay else []
    return sorted(zip(range(len(holds)), found.budgets, strict=False), key=lambda meter: holds[meter[0]])


def _plain(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)


def templates_of(*packages: str) -> jinja2.Environment:
    """The templates of these packages, in which every value is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in packages]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {name: getattr(wording, name) for name in _FILTERS} | {"plain": _plain}
    templates.globals |= {"measure": measure, "severity": severity}
    return templates


def render(found: Findings) -> str:
    by_name: dict[str, list[Tried]] = {}
    for attack in found.attacks:
        by_name.setdefault(attack.name, []).append(attack)
    page = templates_of("masa.report").get_template("page.html")
    return page.render(
        found=found,
        details=found.results.details,
        replay=found.results.replay,
        verdict=verdict,
        threats=threats,
        shield=shield,
        figures=figures,
        worst_for=worst_for,
        breaking=breaking,
        by_name=by_name,
        costs=figures.costs(found),
        traitors=_traitors(found),
        takeovers=_takeovers(found),
        meters=_meters(found),
    )
