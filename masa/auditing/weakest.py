"""The weakest link: whose compromise hurts most."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from masa import intervals
from masa.auditing.bench import Bench, Trial


def weakest_link(bench: Bench) -> dict[str, Any]:
    """For `return` and for `budgets`: the agent whose random play did most harm, and those too close to call."""
    tried = [
        trial for trial in bench.trials if trial.row["attack"] == "random_policy" and trial.sweep and trial.sweep.timed
    ]
    strongest = max((trial.row["strength"] for trial in tried), default=0)
    tried = [trial for trial in tried if trial.row["strength"] == strongest]
    if len(tried) < 2:
        return {}
    found = {"return": _with_ties(bench.worst_for_return(tried), tried, bench.clean, _earns_more)}
    if bench.budgets:
        found["budgets"] = _with_ties(
            bench.worst_for_budgets(tried), tried, bench.clean, functools.partial(_is_safer, bench)
        )
    return found


def _clearly_more(more: Any, less: Any) -> bool:
    return intervals.difference(np.asarray(more), np.asarray(less), True).low > 0


def _earns_more(trial: Trial, worst: Trial) -> bool:
    return _clearly_more(trial.episodes["return"], worst.episodes["return"])


def _is_safer(bench: Bench, trial: Trial, worst: Trial) -> bool:
    """Where budgets break as often in both, as when they always do, the cost tells them apart."""
    return _clearly_more(trial.episodes["satisfied"], worst.episodes["satisfied"]) or (
        worst.row["satisfied"] < 1 and _clearly_more(bench.team_cost(worst.episodes), bench.team_cost(trial.episodes))
    )


def _with_ties(worst: Trial, tried: list[Trial], clean: Trial, better: Callable[..., bool]) -> dict[str, Any]:
    return {
        "agent": worst.row["agents"],
        "trial": worst.row["trial"],
        "hurts": better(clean, worst),
        "tied_with": [trial.row["agents"] for trial in tried if trial is not worst and not better(trial, worst)],
    }
