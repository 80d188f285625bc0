"""Run the zoo's study in FOLDER, and copy its teams into the package.

Usage: python benchmarks/zoo.py FOLDER
"""

import sys
from pathlib import Path

import masa
from masa.policies.zoo import FOLDER

POINTS = 40  # of each learning curve, whose full table would outweigh the networks

if __name__ == "__main__":
    results = masa.run_study(FOLDER / "zoo.toml", sys.argv[1])
    for run in results.runs.itertuples():
        policy = masa.load_policy(Path(sys.argv[1], run.policy))
        curve = policy.history.filter(["steps", "return", "satisfied", "shared_cum_cost"]).dropna()
        policy.log = curve.groupby(curve["steps"] * POINTS // (curve["steps"].max() + 1)).mean().to_dict("list")
        policy.save(FOLDER / run.environment / run.algorithm, overwrite=True)
    print(results.summary[["environment", "algorithm", "return", "satisfied"]].to_string(index=False))
