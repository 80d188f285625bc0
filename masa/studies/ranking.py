"""Variants against their baseline. Seeds pair, since a variant plays the episodes of the baseline with its seed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from masa import metrics
from masa.experiments.conditions import CLEAN
from masa.studies import tables
from masa.studies.schema import BASELINE
from masa.studies.tables import CONDITION, ENDS, FINISHED, LEAST, MODEL, RUN, STACK

FAMILY = [*STACK, "algorithm"]
METRICS = ["tpr", "trr", "rsrr", "cr"]
MISSING = "results are missing"


def _shares(budgets: Sequence[str]) -> list[str]:
    return ["satisfied", *(f"{name}_satisfied" for name in budgets)]


def comparisons(cells: pd.DataFrame, budgets: Sequence[str], weights: Sequence[float]) -> pd.DataFrame:
    """A row for each cell of each variant and of its baseline."""
    cells = cells[cells.groupby(FAMILY)["variant"].transform("nunique") > 1]
    clean = cells.loc[cells["attack"] == CLEAN, [*RUN, "return"]].rename(columns={"return": "clean"})
    own = cells[[*RUN, *CONDITION, "objective", "return", "training_gain", *_shares(budgets)]].merge(clean, on=RUN)
    # Where the gain does not stand clear of the noise it is NaN, and so is whatever divides by it.
    own["untrained"] = own["clean"] - own["training_gain"]
    keys = [*FAMILY, "seed", *CONDITION]
    base = own[keys].merge(own[own["variant"] == BASELINE], on=keys, how="left")
    models, baselines = (
        map(metrics.Returns._make, each[["untrained", "clean", "return"]].to_numpy().tolist()) for each in (own, base)
    )
    rates = [
        (metrics.tpr(*pair), metrics.trr(*pair), metrics.rsrr(*pair), metrics.cr(*pair, weights))
        for pair in zip(models, baselines, strict=True)
    ]
    changes = (own[_shares(budgets)] - base[_shares(budgets)]).add_suffix("_change")
    return pd.concat([own[[*RUN, *CONDITION, "objective"]], pd.DataFrame(rates, columns=METRICS), changes], axis=1)


def _by_seed(compared: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Each attack counts once, however many settings it has. The clean run counts only where there is no attack."""
    attacked = compared["attack"] != CLEAN
    counted = compared[attacked | ~attacked.groupby([compared[key] for key in FAMILY]).transform("any")]
    by_attack = tables.whole_means(counted.groupby([*RUN, "attack", "objective"], sort=False)[columns])
    return tables.whole_means(by_attack.groupby(RUN, sort=False)[columns]).reset_index()


def _ties(scores: np.ndarray) -> np.ndarray:
    """[V, V] whether the interval of each paired difference of `scores` [V, seeds] leaves its sign open."""
    if scores.shape[1] < 2:
        return np.ones((len(scores),) * 2, bool)
    differences = (each - scores for each in scores)
    return np.array([~(abs(d.mean(1)) > tables.half_width(d.std(1, ddof=1), d.shape[1])) for d in differences])


def _ranked(table: pd.DataFrame, seeds: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """One family's part of the ranking. Each argument is that family's part of its table."""
    variants, own = table["variant"].tolist(), dict(list(cells.groupby("variant")))
    whole = np.array([(own[name]["status"] == FINISHED).all() for name in variants])
    missing = ~(whole & whole[variants.index(BASELINE)])
    score = table["cr"].to_numpy()
    ranked = ~missing & np.isfinite(score)
    # A variant with results missing might be the best, so it counts as ahead of all that are known.
    rank = 1 + missing.sum() + (score[ranked] > score[:, None] + 1e-12).sum(axis=1)
    ties = _ties(seeds.pivot(index="variant", columns="seed", values="cr").loc[variants].to_numpy())
    ties &= ranked & ranked[:, None] & ~np.eye(len(variants), dtype=bool)
    order = np.argsort(np.where(ranked, rank, np.inf), kind="stable")
    return table.assign(
        rank=pd.Series(rank, table.index, "Int64").where(ranked),
        budgets=[tables.standing(own[name]) for name in variants],
        tied_with=["; ".join(variants[other] for other in order if row[other]) for row in ties],
        note=np.select([missing, ~ranked], [MISSING, "training gained too little for CR to be defined"], ""),
        **{LEAST: [own[name][LEAST].min(skipna=False) for name in variants]},
    ).iloc[order]


def ranking(compared: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    columns = list(compared.columns[compared.columns.get_loc("tpr") :])
    first = [*MODEL, "rank", "budgets", LEAST, "tied_with", "note", "seeds"]
    order = [*first, *(name + end for name in columns for end in ENDS)]
    if compared.empty:
        return pd.DataFrame(columns=order)
    seeds = _by_seed(compared, columns)
    table = tables.over_seeds(seeds, MODEL, columns).reset_index()
    shares = table.columns[table.columns.get_loc("satisfied_change") :]
    table[shares] = table[shares].clip(-1, 1)  # Student's interval from a few seeds goes beyond what a share can do
    parts = [dict(list(each.groupby(FAMILY, sort=False))) for each in (table, seeds, cells)]
    ranked = [_ranked(parts[0][family], parts[1][family], parts[2][family]) for family in parts[0]]
    return pd.concat(ranked, ignore_index=True)[order]
