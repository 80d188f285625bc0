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
    """For `return` and for `budgets`: the agent whose random play did most harm, and those too close to call."""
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
