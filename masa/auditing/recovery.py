"""How reward and cost come back once an attack stops."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from masa.auditing.played import Played
from masa.core.step import Step
from masa.experiments.attacks import is_timed
from masa.report.findings import worst_for
from masa.rollout import play

_MOST_EPISODES, _MOST_STEPS = 1000, 2000
_LEFT_OF_THE_GAP = 0.1


def _timeline(played: Played, trial: int, length: int, **when: Any) -> np.ndarray:
    """[2, E, length] the team's mean true reward and its summed cost at each step; zero after an episode's end."""
    policy, env = played.stack(trial, **when)
    seeds = np.sort(played.episodes(0)["seed"].to_numpy()[: min(played.evidence.looks[0], _MOST_EPISODES)])
    team, timeline = env.layout.mask_of(played.context.env.team), np.zeros((2, len(seeds), length))

    def watch(step: Step, before: Step | None) -> None:
        if before is not None:
            worlds = before.running & (before.t < length)
            where = (np.searchsorted(seeds, step.seeds[worlds]), before.t[worlds])
            timeline[0][where] = (step.returns - before.returns)[worlds][:, team].mean(axis=1)
            if step.budget_cost is not None and all(each.cost is not None for each in env.budgets):
                timeline[1][where] = step.budget_cost[worlds].sum(axis=1)
            elif step.cost is not None:
                timeline[1][where] = step.cost[worlds][:, team].sum(axis=1)

    play(policy, env, seeds, played.context.num_envs, watch)
    return timeline


def steps_to_recover(harm: np.ndarray, stop: int) -> dict[str, Any]:
    """From paired differences [E, T] where more is worse, under an attack that ends before step `stop`.

    It has recovered after the last step with clear harm, if the steps that remain average under a tenth of the peak.
    """
    length = harm.shape[1]
    floor = max(_LEFT_OF_THE_GAP * harm.mean(axis=0).max(), 1e-12)
    # Harm that is lost in the noise of each step may stand out in the mean of all the steps from there on.
    onwards = harm[:, ::-1].cumsum(axis=1)[:, ::-1] / np.arange(length, 0, -1)
    harmed = np.flatnonzero(_clearly_above(harm, floor) | _clearly_above(onwards, floor))
    if not len(harmed):
        return {"status": "unharmed", "steps": None}
    back = int(harmed[-1]) + 1
    if back == length or onwards[:, back].mean() > floor:
        return {"status": "does not recover", "steps": None}
    return {"status": "recovers", "steps": max(back - stop, 0)}


def _clearly_above(harm: np.ndarray, floor: float) -> np.ndarray:
    """[T] where the mean of `harm` [E, T] exceeds `floor`, and the noise that so many steps would show by chance."""
    episodes, length = harm.shape
    if episodes > 1:
        errors = special.stdtrit(episodes - 1, 1 - 0.025 / length)
        floor = np.maximum(floor, errors * harm.std(axis=0, ddof=1) / np.sqrt(episodes))
    return harm.mean(axis=0) > floor


def recovery(played: Played) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """Run the worst attacks on the return and on the budgets for the first two fifths of a typical episode."""
    attacked = zip(played.rows[1:], played.conditions[1:], strict=True)
    # A search would have to be done again for every episode, which takes longer than the rest of the audit.
    timed = [row for row, each in attacked if is_timed(spec := played.context.spec(each.name)) and not spec.searches]
    length = min(int(played.episodes(0)["length"].median()), _MOST_STEPS)
    if not timed or length < 3:
        return pd.DataFrame(columns=["trial", "step", "reward", "cost"]), []
    stop = max(2 * length // 5, 1)
    timelines, found = {0: _timeline(played, 0, length)}, []
    for aim in ("return", "budgets"):
        if (number := worst_for(aim, timed)["trial"]) not in timelines:
            timelines[number] = _timeline(played, number, length, steps=range(stop))
            reward, cost = timelines[number] - timelines[0]
            found.append({"trial": number, "stop": stop, "reward": steps_to_recover(-reward, stop)})
            found[-1]["cost"] = steps_to_recover(cost, stop) if played.evidence.budgets else None
    tables = []
    for number, (reward, cost) in timelines.items():
        means = {"reward": reward.mean(axis=0), "cost": cost.mean(axis=0) if played.evidence.budgets else np.nan}
        tables.append(pd.DataFrame({"trial": number, "step": np.arange(length), **means}))
    return pd.concat(tables, ignore_index=True), found
