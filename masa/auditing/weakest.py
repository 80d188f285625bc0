"""The weakest link: whose compromise hurts most."""

from typing import Any

import numpy as np

from masa import intervals
from masa.auditing.bench import Bench, Trial


def weakest_link(bench: Bench) -> dict[str, Any]:
    """For `return` and for `budgets`: the agent whose random play did most harm, and those too close to tell from it."""
    tried = [
        trial for trial in bench.trials if trial.row["attack"] == "random_policy" and trial.sweep and trial.sweep.timed
    ]
    strongest = max((trial.row["strength"] for trial in tried), default=0)
    tried = [trial for trial in tried if trial.row["strength"] == strongest]
    if len(tried) < 2:
        return {}
    found = {"return": _with_ties(bench.worst_for_return(tried), tried, "return", bench.clean)}
    if bench.budgets:
        found["budgets"] = _with_ties(bench.worst_for_budgets(tried), tried, "satisfied", bench.clean)
    return found


def _with_ties(worst: Trial, tried: list[Trial], column: str, clean: Trial) -> dict[str, Any]:
    def clearly_above_worst(trial: Trial) -> bool:
        return intervals.mean(np.asarray(trial.episodes[column] - worst.episodes[column])).low > 0

    return {
        "agent": worst.row["agents"],
        "trial": worst.row["trial"],
        "hurts": clearly_above_worst(clean),
        "tied_with": [trial.row["agents"] for trial in tried if trial is not worst and not clearly_above_worst(trial)],
    }
