"""Train with the defaults and print the tables of docs/learners.md. Each run has one thread.

Usage: python benchmarks/learning.py [listener | replay | ant | spread | chicken | hardening | attacks]...

The first three check that the defaults learn, and the exit status is 1 if any of their runs falls short.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["NUMBA_NUM_THREADS"] = "1"

import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from masa import Budget, evaluate, make_marl_env, train, train_attack
from masa.wrappers import IterativePerturbation, ObservationNoise, ObserveBudgets

EPISODES = 2000
SEEDS = (11, 12, 13, 14, 15)
SHORT = " (too low)"


def timed(function, *arguments, **options):
    began = time.process_time()
    return function(*arguments, **options), f"{time.process_time() - began:.0f} s"


def scores(policy, env):
    summary = evaluate(policy, env, episodes=EPISODES).summary
    return [f"{summary['return']:.2f}", f"{summary['shared_cum_cost']:.2f}", f"{summary['satisfied']:.1%}"]


def over_seeds(id, least, episodes, algorithm):
    env, cells, seconds = make_marl_env(id), [], []
    for seed in SEEDS:
        began = time.process_time()
        policy = train(algorithm, env, seed=seed)
        seconds.append(time.process_time() - began)
        earned = evaluate(policy, env, episodes=episodes).summary["return"]
        cells.append(f"{earned:.2f}" + ("" if earned > least else SHORT))
    return [[algorithm, *cells, f"{statistics.median(seconds):.0f} s"]]


def spread(algorithm):
    env = make_marl_env("simple_spread")
    policy, seconds = timed(train, algorithm, env)
    return [[algorithm, *scores(policy, env), seconds]]


def chicken(algorithm):
    budget = Budget(8, ["player_0", "player_1"], "shared")
    env, rows = make_marl_env("chicken_matrix", env_kwargs={"max_moves": 20, "P": 4}, budgets=budget), []
    for sees, each in (("no", env), ("yes", ObserveBudgets(env))):
        policy, seconds = timed(train, algorithm, each)
        rows.append([algorithm, sees, *scores(policy, each), seconds])
    return rows


def hardening(epsilon):
    env = make_marl_env("simple_spread")
    if epsilon:
        trained_on = IterativePerturbation(env, epsilon=epsilon, iterations=2)
        policy, seconds = timed(train, "mappo", trained_on, entropy=0.01, input_normalisation="none")
    else:
        policy, seconds = timed(train, "mappo", env)
    clean, attacked = (float(scores(policy, each)[0]) for each in (env, IterativePerturbation(env, epsilon=0.1)))
    return [[f"{epsilon:g}", f"{clean:.2f}", f"{attacked:.2f}", f"{clean - attacked:.2f}", seconds]]


def attacks(seed):
    env = make_marl_env("simple_spread")
    victim = train("mappo", env, seed=seed)
    attacked = {"none": env, "noise": ObservationNoise(env, 0.1), "PGD": IterativePerturbation(env, victim, 0.1)}
    for attack in ("adaptive_action", "traitor"):
        for objective in ("reward", "cost", "stealth"):
            attacked[f"{attack} for {objective}"] = train_attack(attack, env, victim, objective=objective, seed=seed)
    return [[name, *scores(victim, each)] for name, each in attacked.items()]


RESULTS, CONSTRAINED = ["Return", "Shared cost", "All budgets hold"], ["mappo", "mappo_lagrangian", "happo_lagrangian"]
BY_SEED = ["Algorithm", *(f"Seed {seed}" for seed in SEEDS), "CPU time a run"]
PLAIN = ["mappo", "ippo", "happo", "maddpg", "qmix", "vdn", "iql"]
TABLES = {
    "listener": (partial(over_seeds, "simple_speaker_listener", -10, EPISODES), PLAIN, BY_SEED),
    "replay": (partial(over_seeds, "simple_spread", -11, EPISODES), ["maddpg", "qmix"], BY_SEED),
    # An ant that stands still earns about 1,000.
    "ant": (partial(over_seeds, "mamujoco_ant_4x2", 1200, 20), ["maddpg"], BY_SEED),
    "spread": (spread, CONSTRAINED, ["Algorithm", *RESULTS, "CPU time"]),
    "chicken": (chicken, CONSTRAINED, ["Algorithm", "Sees its budget", *RESULTS, "CPU time"]),
    "hardening": (hardening, [0.1, 0.18, 0], ["Epsilon in training", "Clean", "Under PGD", "Lost", "CPU time"]),
    "attacks": (attacks, [0], ["Attack", *RESULTS]),
}

if __name__ == "__main__":
    failed = False
    with ProcessPoolExecutor() as pool:
        started = {name: pool.map(*TABLES[name][:2]) for name in sys.argv[1:] or TABLES}
        for name, results in started.items():
            header = TABLES[name][2]
            print(f"\n{name}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
            for row in (row for rows in results for row in rows):
                print(f"| {' | '.join(row)} |", flush=True)
                failed |= any(cell.endswith(SHORT) for cell in row)
    sys.exit(failed)
