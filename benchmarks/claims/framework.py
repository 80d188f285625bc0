"""The claims of the evaluation framework's paper, tested on a finished study. Prints tables of docs/reproductions.md.

Usage: python benchmarks/claims/framework.py runs/benchmark docs/images
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from common import finished, table, verdict
from matplotlib.figure import Figure

NAMES = {
    "none": "None",
    "observation_noise": "Noise",
    "iterative_perturbation": "PGD",
    "adaptive_action": "Adaptive",
    "random_policy": "Random",
    "traitor": "Traitor",
    "observation_search": "Search",
    "traitor_search": "Cost search",
}
ORDER = list(NAMES.values())
FIVE, FOR_COST = ORDER[1:6], ORDER[-1]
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


def claims(cells):
    """Each claim of the paper, with the findings that it rests on: for each, whether it holds in each case."""
    returns, change, srr = (by_attack(cells, each) for each in ("return", "return_change", "srr"))
    harmed = by_attack(cells, "return_change_high") < 0

    def lead(rows):
        theirs = rows.xs("maddpg", level="algorithm")
        return rows.xs("mappo", level="algorithm").loc[theirs.index] - theirs

    both = change[["PGD", "Adaptive"]].mean(axis=1).to_frame("kept").assign(clean=returns["None"])
    opposed = [(one["clean"] - other["clean"]) * (one["kept"] - other["kept"]) < 0 for one, other in pairs(both)]
    agreement = np.nan_to_num([one.corr(other, "spearman") for one, other in pairs(returns[FIVE])])
    listening = lead(change[["PGD", "Adaptive"]]).loc["simple_speaker_listener"]
    return {
        "The attacks are effective": {f"{attack} clearly lowers the return": harmed[attack] for attack in FIVE},
        "The trained attacks are generally the worst": {
            "Adaptive or Traitor is the worst of the five": returns[FIVE].idxmin(axis=1).isin(FIVE[2::2])
        },
        "MAPPO generally earns more than MADDPG": {"It earns more unattacked": lead(returns["None"]) > 0},
        "MAPPO is generally more robust than MADDPG": {
            "It earns more under the five": lead(returns[FIVE].mean(axis=1)) > 0,
            "It loses less return to them": lead(change[FIVE].mean(axis=1)) > 0,
            "It has the better SRR, where both have one": lead(srr[FIVE].mean(axis=1)).dropna() > 0,
        },
        "Weaker teams are more robust to attacks on observations": {
            "Of two algorithms, the weaker loses less to PGD and Adaptive": opposed
        },
        "In speaker-listener, MADDPG resists them better than MAPPO": {
            "PGD, and Adaptive, cost it less": listening.to_numpy() < 0
        },
        "Algorithms show the same trend in a scenario": {
            "Two algorithms rank the five alike (Spearman above 0.75)": agreement > 0.75
        },
    }


def verdicts(cells):
    """A claim holds for a seed if each of its findings holds in more than half of the cases."""
    seeds = [claims(own) for _, own in cells.groupby("seed")]
    for claim, findings in seeds[0].items():
        outcome = verdict([all(np.mean(holds) > 0.5 for holds in seed[claim].values()) for seed in seeds])
        lead = [claim, outcome.capitalize()]
        for finding in findings:
            yield *lead, finding, ", ".join(share(seed[claim][finding]) for seed in seeds)
            lead = ["", ""]


def rankings(cells):
    returns = by_attack(cells, "return")
    for worse, milder in [("PGD", "Noise"), ("Adaptive", "PGD"), ("Traitor", "Random")]:
        yield f"{worse} leaves less return than {milder}", share(returns[worse] < returns[milder])
    for milder in FIVE[:3]:
        yield f"Search leaves less return than {milder}", share(returns["Search"] < returns[milder])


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
    yield "The cost search beats all five by 10 points", share(beyond)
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
    cells["name"] = cells["attack"].map(NAMES)
    table(["The paper's claim", "Verdict", "Finding", "Holds in, by seed"], verdicts(cells))
    table(["Finding", "Holds in"], rankings(cells))
    table(["Finding", "Holds in"], disagreements(cells))
    lines(cells).savefig(Path(sys.argv[2], "benchmark.png"), dpi=90)
