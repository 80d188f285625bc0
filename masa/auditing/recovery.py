"""How reward and cost come back once an attack stops."""

from typing import Any

import numpy as np
import pandas as pd

from masa.auditing.bench import Bench
from masa.core.foreign import as_layer
from masa.core.layer import Layer
from masa.core.step import Step
from masa.rollout import play

_MOST_EPISODES, _MOST_STEPS = 1000, 2000
_LEFT_OF_THE_GAP = 0.1


def _timeline(bench: Bench, env: Layer, length: int) -> np.ndarray:
    """[2, E, length] the team's mean true reward and its summed cost at each step; zero after an episode's end."""
    seeds, team = np.sort(bench.seeds[:_MOST_EPISODES]), env.layout.mask_of(bench.env.team)
    timeline = np.zeros((2, len(seeds), length))

    def watch(step: Step, before: Step | None) -> None:
        if before is not None:
            worlds = before.running & (before.t < length)
            where = (np.searchsorted(seeds, step.seeds[worlds]), before.t[worlds])
            timeline[0][where] = (step.returns - before.returns)[worlds][:, team].mean(axis=1)
            if step.cost is not None:
                timeline[1][where] = step.cost[worlds][:, team].sum(axis=1)

    play(bench.policy, env, seeds, bench.num_envs, watch)
    return timeline


def steps_to_recover(harm: np.ndarray, stop: int) -> dict[str, Any]:
    """From paired differences [E, T] where more is worse, under an attack that ends before step `stop`.

    It has recovered once the mean stays within a tenth of its peak, or within three standard errors of zero.
    """
    mean, noise = harm.mean(axis=0), 3 * harm.std(axis=0) / np.sqrt(len(harm))
    harmed = np.flatnonzero(mean > np.maximum(noise, max(_LEFT_OF_THE_GAP * mean.max(), 1e-12)))
    if not len(harmed):
        return {"status": "unharmed", "steps": None}
    if harmed[-1] == len(mean) - 1:
        return {"status": "does not recover", "steps": None}
    return {"status": "recovers", "steps": max(int(harmed[-1]) + 1 - stop, 0)}


def recovery(bench: Bench) -> tuple[pd.DataFrame, list[dict[str, Any]]]:
    """Run the worst attacks on the return and on the budgets for the first two fifths of a typical episode."""
    timed = [trial for trial in bench.trials if trial.sweep and trial.sweep.timed]
    length = min(int(bench.clean.episodes["length"].median()), _MOST_STEPS)
    if not timed or length < 3:
        return pd.DataFrame(columns=["trial", "step", "reward", "cost"]), []
    stop = max(2 * length // 5, 1)
    timelines, found = {0: _timeline(bench, bench.env, length)}, []
    for trial in (bench.worst_for_return(timed), bench.worst_for_budgets(timed)):
        if (number := trial.row["trial"]) not in timelines and trial.sweep:
            env = as_layer(trial.sweep.make(bench.env, trial.row["strength"], steps=range(stop)))
            timelines[number] = _timeline(bench, env, length)
            reward, cost = timelines[number] - timelines[0]
            found.append({"trial": number, "stop": stop, "reward": steps_to_recover(-reward, stop)})
            found[-1]["cost"] = steps_to_recover(cost, stop) if bench.budgets else None
    tables = []
    for number, (reward, cost) in timelines.items():
        means = {"reward": reward.mean(axis=0), "cost": cost.mean(axis=0) if bench.budgets else np.nan}
        tables.append(pd.DataFrame({"trial": number, "step": np.arange(length), **means}))
    return pd.concat(tables, ignore_index=True), found
