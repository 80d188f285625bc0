"""Train on images with the defaults, and print the tables of docs/learners.md. Each run has one thread.

Usage, from the repository's root: python -m benchmarks.images [signs | pursuit]...
Pursuit needs `pip install "pettingzoo[sisl]"`.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["NUMBA_NUM_THREADS"] = "1"

import resource
import sys
import time

from masa import evaluate, train
from masa.policies.base import UniformPolicy
from tests.picture_tasks import Signs


def signs():
    print("| Return on signs after 4,000 steps | Seed 0 | Seed 1 | Seed 2 |\n|---|---|---|---|")
    for title, convolutional in (("Convolutions", True), ("Perceptron", False)):
        policies = [train("mappo", Signs, steps=4000, seed=seed, convolutional=convolutional) for seed in range(3)]
        returns = [f"{evaluate(policy, Signs, episodes=500).summary['return']:.2f}" for policy in policies]
        print(f"| {title} | {' | '.join(returns)} |", flush=True)


def pursuit():
    from pettingzoo.sisl import pursuit_v6

    began = time.process_time()
    policy = train("mappo", pursuit_v6.parallel_env)
    seconds, megabytes = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{policy.training['steps']:,} steps took {seconds:.0f} CPU-seconds and {megabytes:.0f} MB.")
    print("| Return on pursuit | Mean | Standard error |\n|---|---|---|")
    for title, player in (("Random play", UniformPolicy()), ("`mappo`", policy)):
        returns = evaluate(player, pursuit_v6.parallel_env, episodes=12).episodes["return"]
        print(f"| {title} | {returns.mean():.1f} | {returns.sem():.1f} |", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("signs", "pursuit"):
        {"signs": signs, "pursuit": pursuit}[name]()
