"""The claims of the evaluation framework's paper, tested on a finished study. Prints tables of docs/reproductions.md.

Usage: python benchmarks/claims/framework.py runs/benchmark docs/images
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from common import finished, table
from matplotlib.figure import Figure

NAMES = {
    "none": "None",
    "observation_noise": "Noise",
    "iterative_perturbation": "PGD",
    "adaptive_action": "Adaptive",
    "random_policy": "Random",
    "traitor": "Traitor",
}
FIVE, FOR_COST = list(NAMES.values())[1:], "For cost"
ORDER = ["None", *FIVE, FOR_COST]
RUN = ["environment", "algorithm", "seed"]
COLOURS = {"mappo": "#1f6fc2", "happo": "#25704a", "maddpg": "#d2570c", "qmix": "#9257b8"}


def by_attack(cells, column):
    """A row for each trained team, and a column for each attack."""
    return cells.pivot_table(column, RUN, "name", sort=False, dropna=False).reindex(cells.set_index(RUN).index.unique())


def share(holds):
    return f"{int(np.sum(holds))} of {np.size(holds)}"


def pairs(rows):
    """Each two algorithms' rows for one scenario and seed."""
    for _, own in rows.groupby(["environment", "seed"]):
        yield from itertools.combinations([row for _, row in own.iterrows()], 2)


def findings(cells):
    returns, change, srr = (by_attack(cells, each) for each in ("return", "return_change", "srr"))
    harmed = by_attack(cells, "return_change_high") < 0
    for attack in FIVE:
        yield f"{attack} clearly lowers the return", share(harmed[attack])
    yield "Adaptive or Traitor is the worst of the five", share(returns[FIVE].idxmin(axis=1).isin(FIVE[2::2]))
    yield "Traitor is worse than Random", share(returns["Traitor"] < returns["Random"])
    yield "Adaptive is worse than PGD", share(returns["Adaptive"] < returns["PGD"])
    yield "PGD is worse than Noise", share(returns["PGD"] < returns["Noise"])

    def lead(rows):
        theirs = rows.xs("maddpg", level="algorithm")
        return rows.xs("mappo", level="algorithm").loc[theirs.index] - theirs

    yield "MAPPO earns more than MADDPG unattacked", share(lead(returns["None"]) > 0)
    yield "MAPPO earns more than MADDPG under the five", share(lead(returns[FIVE].mean(axis=1)) > 0)
    yield "MAPPO loses less return than MADDPG", share(lead(change[FIVE].mean(axis=1)) > 0)
    yield "MAPPO has the better SRR, where both have one", share(lead(srr[FIVE].mean(axis=1)).dropna() > 0)
    listening = lead(change[["PGD", "Adaptive"]]).loc["simple_speaker_listener"]
    yield "In speaker-listener, PGD and Adaptive cost MADDPG less than MAPPO", share(listening.to_numpy() < 0)
    both = change[["PGD", "Adaptive"]].mean(axis=1).to_frame("kept").assign(clean=returns["None"])
    opposed = [(one["clean"] - other["clean"]) * (one["kept"] - other["kept"]) < 0 for one, other in pairs(both)]
    yield "Of two algorithms, the weaker loses less under PGD and Adaptive", share(opposed)
    agreement = np.nan_to_num([one.corr(other, "spearman") for one, other in pairs(returns[FIVE])])
    yield "Two algorithms rank the five alike (Spearman above 0.75)", share(agreement > 0.75)
    yield "The median of that correlation", f"{np.median(agreement):.2f}"


def disagreements(cells):
    """Among teams whose budgets hold often enough unattacked for an attack to matter."""
    held = by_attack(cells, "satisfied")
    safe = held["None"] >= 0.5
    yield "Teams whose budgets hold in at least half of the clean episodes", share(safe)
    held, returns, srr = held[safe], by_attack(cells, "return")[safe], by_attack(cells, "srr")[safe][ORDER[1:]]
    lost = -held[ORDER[1:]].sub(held["None"], axis=0)
    worst = np.array([held.loc[run, attack] for run, attack in returns[ORDER[1:]].idxmin(axis=1).items()])
    yield "The attack that is worst for return is 10 points short of the worst", share(worst > held.min(axis=1) + 0.1)
    beyond = held[FOR_COST] < held[FIVE].min(axis=1) - 0.1
    yield "The cost-seeking traitor beats all five by 10 points", share(beyond)
    yield "Attacks with SRR above -0.1 that cost 10 points", share(lost.to_numpy()[srr > -0.1] > 0.1)
    yield "Attacks with SRR below -0.25 that do not", share(lost.to_numpy()[srr < -0.25] <= 0.1)


def lines(cells):
    figure = Figure((10, 9), layout="constrained")
    places, handles = figure.subplots(4, 4, sharex=True).reshape(-1, 2), {}
    for (name, own), pair in zip(cells.groupby("environment", sort=False), places, strict=True):
        for axes, column, scale in zip(pair, ("return", "satisfied"), (1, 100), strict=True):
            for algorithm, rows in (by_attack(own, column)[ORDER] * scale).groupby("algorithm"):
                (handles[algorithm],) = axes.plot(ORDER, rows.mean(), ".-", color=COLOURS[algorithm])
                axes.fill_between(ORDER, rows.min(), rows.max(), color=COLOURS[algorithm], alpha=0.15, linewidth=0)
            axes.tick_params(labelsize=8)
            axes.tick_params("x", rotation=90)
        pair[0].set_title(f"{name.removeprefix('mamujoco_').removeprefix('simple_')}: return", size=9, loc="left")
        pair[1].set_title("budgets hold, % of episodes", size=9, loc="left")
        pair[1].set_ylim(-4, 104)
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=4, frameon=False)
    return figure


if __name__ == "__main__":
    cells = finished(sys.argv[1])
    cells["name"] = cells["attack"].map(NAMES).where(cells["objective"] != "cost", FOR_COST)
    table(["Finding", "Holds in"], findings(cells))
    table(["Finding", "Holds in"], disagreements(cells))
    lines(cells).savefig(Path(sys.argv[2], "benchmark.png"), dpi=90)
