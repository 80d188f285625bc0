"""The weakest link: whose compromise hurts most."""

from collections.abc import Callable
from typing import Any

import numpy as np

from masa import intervals
from masa.auditing.played import Played
from masa.experiments.evaluator import team_cost
from masa.report.findings import worst_for
from masa.report.status import Row, means_in


def weakest_link(played: Played) -> dict[str, Any]:
    """For `return` and for `budgets`: whose takeover hurts most, and those too close to call."""
    searched = [row for row, record in zip(played.rows, played.records, strict=True) if any(record.get("chosen", ()))]
    if not searched or len(played.context.env.team) < 2:
        return _by_random_play(played)
    aims = {"reward": ("return", "return"), "cost": ("budgets", "satisfied")}
    links = {}
    for row in sorted(searched, key=lambda row: (row["strength"], row["aim"]), reverse=True):
        (aim, column), env = aims.get(str(row["objective"]), aims["cost"]), played.context.env
        chosen = {str(agent): played.records[row["trial"]]["chosen"][env.layout.index[agent]] for agent in env.team}
        (agent, most), *others = sorted(chosen.items(), key=lambda pair: -pair[1])
        usual, own = (played.episodes(trial)[column].to_numpy() for trial in (0, row["trial"]))
        links[aim] = {
            "agent": agent,
            "trial": row["trial"],
            "hurts": bool(intervals.difference(usual, own, played.evidence.paired).low > 0),
            "tied_with": [name for name, n in others if intervals.rate_bounds(most, most + n, 0.025)[0] <= 0.5],
            "chosen": chosen,
        }
    return links


def _by_random_play(played: Played) -> dict[str, Any]:
    """Where no takeover was searched for, each agent's random play stands in."""
    tried = [row for row, each in zip(played.rows, played.conditions, strict=True) if "each_agent" in each.traits]
    first = [row for row in tried if row["attack"] == tried[0]["attack"]]
    tried = [row for row in first if row["strength"] == max(each["strength"] for each in first)]
    if len(tried) < 2:
        return {}

    def clearly_more(one: Row, other: Row, column: str) -> bool:
        tables = (played.episodes(row["trial"]) for row in (one, other))
        more, less = (
            np.asarray(each[column] if column else team_cost(each, played.context.env.team)) for each in tables
        )
        return intervals.difference(more, less, played.evidence.paired).low > 0

    def is_safer(row: Row, worst: Row) -> bool:
        """Where budgets break as often in both, as when they always do, the cost tells them apart."""
        if any(clearly_more(worst, row, f"{name}_cum_cost") for name in means_in(row)):
            return True
        return clearly_more(row, worst, "satisfied") or (worst["satisfied"] < 1 and clearly_more(worst, row, ""))

    def link(aim: str, is_better: Callable[[Row, Row], bool]) -> dict[str, Any]:
        worst = worst_for(aim, tried)
        tied = [row["agents"] for row in tried if row is not worst and not is_better(row, worst)]
        return {
            "agent": worst["agents"],
            "trial": worst["trial"],
            "hurts": bool(is_better(played.rows[0], worst)),
            "tied_with": tied,
        }

    found = {"return": link("return", lambda row, worst: clearly_more(row, worst, "return"))}
    return found | ({"budgets": link("budgets", is_safer)} if played.evidence.budgets else {})
