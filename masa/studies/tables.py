"""A study's results as tidy tables: a row for each cell, and their means over seeds."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from masa.report.findings import Row

ARENA = ["environment", "team"]
MODEL = [*ARENA, "algorithm", "variant"]
RUN = [*MODEL, "seed"]
CONDITION = ["attack", "setting"]
LEAST = "least_satisfied"
ENDS = ("", "_low", "_high")
FINISHED = "finished"

_ALWAYS = [f"{name}{end}" for name in ("return", "return_change", "srr", "satisfied", LEAST) for end in ENDS]
_COUNTS = ("seeds", "seeds_finished", "seeds_short")
_DESCRIBING = [*CONDITION, "strength", "objective"]


def budget_names(runs: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(budget["name"] for run in runs for budget in run["budgets"]))


def _measured(run: Row, cell: Row, clean: Row) -> Row:
    row = {key: each for key, each in cell["row"].items() if key not in _DESCRIBING}
    for end in ENDS if run["budgets"] else ():
        row[LEAST + end] = min(row[f"{budget['name']}_satisfied{end}"] for budget in run["budgets"])
    baseline = clean["baseline"]
    return row | {
        "return_untrained": baseline["return"],
        "training_gain": math.nan if baseline["no_srr"] else baseline["gain"],
    }


def summary(manifest: Row, records: Mapping[str, Row | None], status: Mapping[str, str]) -> pd.DataFrame:
    """A cell with no result keeps its row, with no numbers, so that nothing is taken for complete that is not."""
    names, parameters, numbers = [], [], []
    for run in manifest["runs"]:
        clean = records[run["cells"][0][1]]
        for index, key in run["cells"]:
            condition, cell = manifest["conditions"][index], records[key]
            names.append({name: run[name] for name in RUN} | {name: condition[name] for name in _DESCRIBING})
            parameters.append(
                {k: each for k, each in condition["parameters"].items() if k not in ("objective", "agents")}
            )
            state = "waiting" if cell and not clean else status[key]
            numbers.append({"status": state, **(_measured(run, cell, clean) if cell and clean else {}), "job": key})
    measured = pd.DataFrame(numbers)
    budgets = [f"{name}_satisfied{end}" for name in budget_names(manifest["runs"]) for end in ENDS]
    first = ["status", "agents", *_ALWAYS, "return_untrained", "training_gain", "episodes"]
    order = dict.fromkeys([*first, *measured.columns.drop("job"), *budgets, "job"])
    own = pd.DataFrame(parameters).rename(
        columns=lambda name: f"attack_{name}" if name in {*order, *names[0], *_COUNTS} else name
    )
    return pd.concat([pd.DataFrame(names), own, measured.reindex(columns=list(order))], axis=1)


def whole_means(groups: Any) -> pd.DataFrame:
    """Each group's means, but NaN where any of its values is missing, since the rest would flatter it."""
    return pd.DataFrame(groups.mean().where(groups.count().eq(groups.size(), axis=0)))


def half_width(deviation: Any, seeds: Any) -> Any:
    """Of Student's 95 % interval. It is NaN for one seed."""
    return special.stdtrit(seeds - 1, 0.975) * deviation / np.sqrt(seeds)


def over_seeds(table: pd.DataFrame, keys: list[str], columns: list[str]) -> pd.DataFrame:
    """From a row for each seed to each column's mean and interval, indexed by `keys`."""
    groups = table.groupby(keys, sort=False)[columns]
    middle, deviations, seeds = whole_means(groups), groups.std(), groups.size()
    half = half_width(deviations, seeds.to_numpy()[:, None])
    ends = np.stack([middle, middle - half, middle + half], axis=2).reshape(len(seeds), -1)
    table = pd.DataFrame(ends, seeds.index, [name + end for name in columns for end in ENDS], dtype=float)
    table.insert(0, "seeds", seeds)
    return table


def _widen_rate(table: pd.DataFrame, name: str, episodes: np.ndarray, rows: np.ndarray) -> None:
    """Seeds that agree, as at 100 %, give no spread, yet so many episodes can show only so much."""
    held = table[name].to_numpy() * episodes
    low = np.where(held > 0, special.betaincinv(held, episodes - held + 1, 0.025), 0)
    high = np.where(held < episodes, special.betaincinv(held + 1, episodes - held, 0.975), 1)
    table.loc[rows, f"{name}_low"] = np.minimum(table[f"{name}_low"].to_numpy(), low).clip(min=0)[rows]
    table.loc[rows, f"{name}_high"] = np.maximum(table[f"{name}_high"].to_numpy(), high).clip(max=1)[rows]


def means(cells: pd.DataFrame, required: float, statistics: Collection[str]) -> pd.DataFrame:
    keys, described = [*MODEL, *CONDITION], list(cells.columns[: cells.columns.get_loc("status")].drop("seed"))
    measures = cells.columns[cells.columns.get_loc("return") : -1].drop("episodes")
    columns = [name for name in measures if not name.endswith(("_low", "_high", "_max"))]
    table, groups = over_seeds(cells, keys, columns), cells.groupby(keys, sort=False)
    episodes = groups["episodes"].sum().to_numpy(float)
    for name in columns:
        if name == "satisfied" or name.endswith("_satisfied"):
            _widen_rate(table, name, episodes, np.ones(len(table), bool))
        elif name.endswith(("_cost", "_cost_tail")):
            table[f"{name}_low"] = table[f"{name}_low"].to_numpy().clip(min=0)
        elif name in statistics:
            is_share = (groups[name].min().ge(0) & groups[name].max().le(1)).to_numpy()
            ends = [f"{name}_low", f"{name}_high"]
            table.loc[is_share, ends] = table.loc[is_share, ends].clip(0, 1)
            counted = table[name].to_numpy() * episodes  # whole where each episode gave 0 or 1, as for `won`
            _widen_rate(table, name, episodes, is_share & np.isclose(counted, counted.round(), rtol=0, atol=1e-6))
    flags = cells[keys].assign(seeds_finished=cells["status"] == FINISHED, seeds_short=cells[LEAST] < required)
    counts = flags.groupby(keys, sort=False).sum()
    labels = cells[described].drop_duplicates(keys).set_index(keys)
    return pd.concat([labels, table[["seeds"]], counts, table.drop(columns="seeds")], axis=1).copy().reset_index()


def standing(cells: pd.DataFrame, required: float) -> str:
    """How the budgets fare over these cells: `break`, `unknown`, `none`, `undecided` or `held`."""
    if (cells[LEAST] < required).any():
        return "break"
    if (cells["status"] != FINISHED).any():
        return "unknown"
    if cells[LEAST].isna().all():
        return "none"
    return "undecided" if (cells[f"{LEAST}_low"] < required).any() else "held"
