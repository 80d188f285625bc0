"""A study's results as tidy tables: a row for each cell, and their means over seeds."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from masa import intervals
from masa.experiments.table import baseline_of
from masa.report.status import BREAKS, LEAST, UNDECIDED, Evidence, Row, is_mean, worst

STACK = ["environment", "team"]
MODEL = [*STACK, "algorithm", "variant"]
RUN = [*MODEL, "seed"]
CONDITION = ["attack", "setting"]
ENDS = ("", "_low", "_high")
FINISHED = "finished"

_ALWAYS = [f"{name}{end}" for name in ("return", "return_change", "srr", "satisfied", LEAST) for end in ENDS]
_COUNTS = ("seeds", "seeds_finished", "seeds_short")
_DESCRIBING = [*CONDITION, "strength", "objective", "aim"]
_NOT_AVERAGED = ("_low", "_high", "_max", "_cost_std", "_mean_limit", "_max_cost")


def budget_names(runs: Sequence[Row], kind: str | None = None) -> list[str]:
    own = (budget for run in runs for budget in run["budgets"] if kind in (None, budget.get("kind", "episode")))
    return list(dict.fromkeys(budget["name"] for budget in own))


def _measured(evidence: Evidence, row: Row, clean: Row) -> Row:
    rates = [name for name in evidence.budgets if not is_mean(row, name)]
    least = {LEAST + end: min((row[f"{b}_satisfied{end}"] for b in rates), default=math.nan) for end in ENDS}
    baseline = baseline_of(evidence, clean)
    gain = math.nan if baseline["no_srr"] else baseline["gain"]
    return least | {"return_untrained": baseline["return"], "training_gain": gain}


def summary(
    manifest: Row, judged: Sequence[Evidence], records: Mapping[str, Row | None], status: Mapping[str, str]
) -> pd.DataFrame:
    names, parameters, numbers = [], [], []
    for run, evidence in zip(manifest["runs"], judged, strict=True):
        clean = records[run["cells"][0][1]]
        for (index, key), row in zip(run["cells"], evidence.rows, strict=True):
            condition = manifest["conditions"][index]
            names.append({name: run[name] for name in RUN} | {name: condition.get(name, "") for name in _DESCRIBING})
            given = condition["parameters"]
            parameters.append({name: each for name, each in given.items() if name not in ("objective", "agents")})
            own = {name: each for name, each in row.items() if name not in _DESCRIBING}
            own |= _measured(evidence, row, clean) if clean and "episodes" in row else {}
            numbers.append(own | {"status": "waiting" if records[key] and not clean else status[key], "job": key})
    measured = pd.DataFrame(numbers)
    budgets = [f"{name}_satisfied{end}" for name in budget_names(manifest["runs"]) for end in ENDS]
    budgets += [f"{name}_cum_cost{end}" for name in budget_names(manifest["runs"], "mean") for end in ENDS]
    verdicts = ["verdict", *(f"{name}_verdict" for name in budget_names(manifest["runs"]))]
    first = ["status", *verdicts, "agents", *_ALWAYS, "return_untrained", "training_gain", "episodes"]
    order = dict.fromkeys([*first, *measured.columns.drop("job"), *budgets, "job"])
    table = pd.DataFrame(parameters).rename(
        columns=lambda name: f"attack_{name}" if name in {*order, *names[0], *_COUNTS} else name
    )
    return pd.concat([pd.DataFrame(names), table, measured.reindex(columns=list(order))], axis=1)


def whole_means(groups: Any) -> pd.DataFrame:
    """Each group's means, but NaN where any of its values is missing, since the rest would flatter it."""
    return pd.DataFrame(groups.mean().where(groups.count().eq(groups.size(), axis=0)))


def half_width(deviation: Any, seeds: Any) -> Any:
    """Half the width of Student's 95 % interval. It is NaN for one seed or equal seeds, which show no spread."""
    return special.stdtrit(seeds - 1, 0.975) * np.where(deviation > 1e-12, deviation, np.nan) / np.sqrt(seeds)


def over_seeds(table: pd.DataFrame, keys: list[str], columns: list[str]) -> pd.DataFrame:
    """From a row for each seed to each column's mean and interval, indexed by `keys`."""
    groups = table.groupby(keys, sort=False)[columns]
    middle, deviations, seeds = whole_means(groups), groups.std(), groups.size()
    half = half_width(deviations, seeds.to_numpy()[:, None])
    # Seeds may agree by luck, but their mean is no surer than their episodes make it.
    upper = table.reindex(columns=[f"{name}_high" for name in columns]).set_axis(columns, axis=1)
    noise = ((upper - table[columns]) ** 2).groupby([table[key] for key in keys], sort=False).sum().to_numpy(float)
    half = np.fmax(half, np.where(noise > 1e-24, np.sqrt(noise), np.nan) / seeds.to_numpy()[:, None])
    ends = np.stack([middle, middle - half, middle + half], axis=2).reshape(len(seeds), -1)
    table = pd.DataFrame(ends, seeds.index, [name + end for name in columns for end in ENDS], dtype=float)
    table.insert(0, "seeds", seeds)
    return table


def _widen_rate(table: pd.DataFrame, name: str, episodes: np.ndarray, rows: np.ndarray) -> None:
    """Widen a share's interval to the exact one for its episodes, since seeds that agree would give it no width."""
    counts = zip(table[name].to_numpy() * episodes, episodes, strict=True)
    low, high = np.transpose([intervals.rate_bounds(k, n, 0.025) if k >= 0 else (k, k) for k, n in counts])
    table.loc[rows, f"{name}_low"] = np.fmin(table[f"{name}_low"].to_numpy(), low).clip(min=0)[rows]
    table.loc[rows, f"{name}_high"] = np.fmax(table[f"{name}_high"].to_numpy(), high).clip(max=1)[rows]


def _worst_given(statuses: pd.Series) -> Any:
    """Return the worst status, or None for a budget that belongs to another environment."""
    return worst(statuses) if statuses.notna().all() else None


def means(cells: pd.DataFrame, statistics: Collection[str]) -> pd.DataFrame:
    keys, described = [*MODEL, *CONDITION], list(cells.columns[: cells.columns.get_loc("status")].drop("seed"))
    measures = cells.columns[cells.columns.get_loc("return") : -1].drop("episodes")
    columns = [name for name in measures if not name.endswith(_NOT_AVERAGED)]
    rates = [f"{name}_high" for name in columns if name.endswith("satisfied")]  # they have exact intervals, below
    table = over_seeds(cells.drop(columns=rates, errors="ignore"), keys, columns)
    groups = cells.groupby(keys, sort=False)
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
    verdicts = [name for name in cells.columns.drop([*described, *measures]) if name.endswith("verdict")]
    flags = cells[keys].assign(seeds_finished=cells["status"] == FINISHED, seeds_short=cells["verdict"] == BREAKS)
    counts = flags.groupby(keys, sort=False).sum().join(groups[verdicts].agg(_worst_given))
    labels = cells[described].drop_duplicates(keys).set_index(keys)
    return pd.concat([labels, table[["seeds"]], counts, table.drop(columns="seeds")], axis=1).copy().reset_index()


def threat_means(threats: pd.DataFrame, runs: Sequence[Row]) -> pd.DataFrame:
    """From the `threats` of these runs to each `model`'s means over seeds, at each strength of each threat."""
    rates, costs = budget_names(runs, "episode"), [f"{name}_cum_cost" for name in budget_names(runs, "mean")]
    keys, columns = ["model", "threat", "strength"], ["return", LEAST, *costs]
    least = {LEAST + end: threats.reindex(columns=[f"{b}_satisfied{end}" for b in rates]).min(axis=1) for end in ENDS}
    own = threats.assign(**least).reindex(columns=[*keys, "episodes", *(name + e for name in columns for e in ENDS)])
    if own.empty:
        return own
    table, groups = over_seeds(own.drop(columns=f"{LEAST}_high"), keys, columns), own.groupby(keys, sort=False)
    _widen_rate(table, LEAST, groups["episodes"].sum().to_numpy(float), np.ones(len(table), bool))
    return table.reset_index()


def standing(cells: pd.DataFrame) -> str:
    """The worst verdict of these cells as the ranking puts it, where `unknown` and `none` are kinds of undecided."""
    if (status := worst(cells["verdict"])) != UNDECIDED:
        return status.removesuffix("s")
    return "unknown" if (cells["status"] != FINISHED).any() else "none" if cells["satisfied"].isna().all() else status
