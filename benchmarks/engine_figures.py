"""What benchmarks/driving.py and benchmarks/traffic.py share."""

import argparse
import os
from pathlib import Path

from masa import evaluate, intervals, make_marl_env, train


def cpu_seconds():
    """Of this process and of the workers that have ended."""
    return sum(os.times()[:4])


def show(title, policy, id, episodes):
    env, began = make_marl_env(id), cpu_seconds()
    table = evaluate(policy, env, episodes=episodes).episodes
    env.close()
    rate = table["length"].sum() / (cpu_seconds() - began)
    print(f"{id}, {title}, {episodes} episodes at {rate:.0f} steps/s")
    for name in ("return", *env.statistics, "length", "shared_cum_cost"):
        print("  {}: {:.4g} ({:.4g} to {:.4g})".format(name, *intervals.mean(table[name].to_numpy(float))))
    print(f"  all budgets held in {table['satisfied'].sum():.0f}", flush=True)


def learn(id, options):
    env, began = make_marl_env(id), cpu_seconds()
    policy = train("mappo", env, steps=options.steps, seed=options.seed)
    env.close()
    title = f"MAPPO after {policy.training['steps']:,} steps and {cpu_seconds() - began:.0f} s"
    if options.save:
        policy.save(options.save / f"{id}_{options.seed}")
    show(title, policy, id, options.episodes)


def run(description, ids, parts, episodes):
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("part", choices=named)
    parser.add_argument("--ids", nargs="+", choices=ids, default=ids)
    parser.add_argument("--episodes", type=int, default=episodes)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="a folder for the trained policies")
    options = parser.parse_args()
    for id in options.ids:
        named[options.part](id, options)
