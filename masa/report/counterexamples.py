"""The broken episodes that an audit has kept, as tables."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from masa.report.status import Row

Steps = dict[str, np.ndarray]
"""Arrays with a row for each step of some episodes, in order. docs/formats.md describes them."""

COLUMNS = ["trial", "episode", "seed", "budget", "step"]


def episodes_in(steps: Steps) -> dict[int, Steps]:
    """The steps of each episode, by its seed."""
    starts = np.flatnonzero(steps.get("step", np.zeros(0)) == 1)
    parts = (slice(start, end) for start, end in zip(starts, [*starts[1:], None], strict=False))
    return {int(steps["seed"][part][0]): {name: each[part] for name, each in steps.items()} for part in parts}


def tapes_of(steps: Steps, name: str = "tape") -> dict[int, np.ndarray]:
    return {seed: own[name] for seed, own in episodes_in(steps).items()}


def violation(steps: Steps) -> tuple[int, int]:
    """Of the budgets that one episode ends up breaking: the first step over a limit, and that budget's index."""
    over = steps["over"] & steps["over"][-1]
    row = int(over.any(axis=1).argmax())
    return row + 1, int(over[row].argmax())


def listed(recordings: Mapping[int, Steps], episodes: pd.DataFrame, budgets: Sequence[str]) -> pd.DataFrame:
    """A row for each episode that was kept."""
    rows = []
    for trial, steps in recordings.items():
        numbers = episodes[episodes["trial"] == trial].set_index("seed")["episode"].to_dict()
        for seed, own in episodes_in(steps).items():
            step, budget = violation(own)
            rows.append((trial, numbers[seed], seed, budgets[budget], step))
    return pd.DataFrame(sorted(rows), columns=COLUMNS)


def trace(steps: Steps, spaces: Sequence[Row], kind: str, budgets: Sequence[str]) -> pd.DataFrame:
    """A row for each step of one episode and each agent that acted in it. `kind` is that of its attack."""
    true, rows = steps["true"], []
    shown = (true + np.nan_to_num(steps["tape"])).astype(true.dtype) if kind == "observation" else true
    for t, a in np.argwhere(steps["acting"]).tolist():
        space, row = spaces[a], {"step": t + 1, "agent": spaces[a]["agent"]}
        row |= {"true_observation": true[t, a, : space["inputs"]], "shown_observation": shown[t, a, : space["inputs"]]}
        for name, column in (("honest", "unattacked"), ("chosen", "chosen"), ("executed", "executed")):
            action = steps[name][t, a, : len(space["choices"]) + len(space["bounds"])]
            is_choice = len(action) == 1 and space["choices"]
            row[f"{column}_action"] = None if np.isnan(action).any() else int(action[0]) if is_choice else action
        labels = json.loads(steps["labels"][t, a])
        row |= {"labels": None if labels is None else set(labels), "cost": steps["cost"][t, a]}
        rows.append(row | {f"{name}_cum_cost": each for name, each in zip(budgets, steps["charged"][t], strict=True)})
    return pd.DataFrame(rows)
