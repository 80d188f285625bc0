"""Rendering pages from templates, and what an audit's page shows beyond its tables."""

import functools
import json
import math
from typing import Any

import jinja2

from masa.report import breaking, changes, figures, shield, threats, verdict, wording
from masa.report.findings import Findings, worst_for
from masa.report.status import Row, measure, severity

_FILTERS = ("counted", "definition", "exact", "figure", "level", "listing", "percent", "share", "signed", "span")
_MODULES = (breaking, changes, figures, shield, threats, verdict)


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


@functools.cache
def _templates(package: str) -> jinja2.Environment:
    """The templates of `package`, and those of this one. Every value is escaped."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("masa.report")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {name: getattr(wording, name) for name in _FILTERS} | {"plain": _plain}
    templates.globals |= {"measure": measure, "severity": severity, "worst_for": worst_for}
    templates.globals |= {each.__name__.removeprefix("masa.report."): each for each in _MODULES}
    return templates


def rendered(template: str, package: str = "masa.report", /, **values: Any) -> str:
    return _templates(package).get_template(template).render(values)


def render(found: Findings) -> str:
    """An audit's page."""
    results = found.results
    derived = {"traitors": _traitors(found), "takeovers": _takeovers(found), "meters": _meters(found)}
    return rendered("page.html", found=found, details=results.details, replay=results.replay, **derived)
