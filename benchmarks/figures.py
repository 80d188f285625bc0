"""What the benchmarks of the environment families share."""

import argparse
import contextlib
import os
from pathlib import Path

from PIL import Image

from masa import evaluate, make_marl_env, train
from masa.policies.base import UniformPolicy


def cpu_seconds():
    """Of this process and of the workers that have ended."""
    return sum(os.times()[:4])


def show(title, policy, id, episodes, **env_kwargs):
    """Print the means with their 95 % intervals."""
    began = cpu_seconds()
    with contextlib.closing(make_marl_env(id, env_kwargs=env_kwargs)) as env:
        found = evaluate(policy, env, episodes=episodes)
    row, lengths = found.summary, found.episodes["length"]
    rate = lengths.sum() / max(cpu_seconds() - began, 0.01)
    print(f"{id}, {title}: {episodes} episodes of {lengths.mean():.4g} steps, at {rate:,.0f} steps/s")
    for name in ("return", *env.statistics, f"{env.budgets[0].name}_cum_cost", "shared_cum_cost", "satisfied"):
        print(f"  {name}: {row[name]:.6g} ({row[f'{name}_low']:.6g} to {row[f'{name}_high']:.6g})", flush=True)


def save_picture(name, pixels):
    Image.fromarray(pixels).save(Path(__file__).parents[1] / "docs" / "images" / f"{name}.png", optimize=True)


def random(options):
    for id in options.ids:
        show("random", UniformPolicy(), id, options.episodes)


def learning(options):
    for seed in options.seeds:
        for id in options.ids:
            began = cpu_seconds()
            with contextlib.closing(make_marl_env(id)) as env:
                policy = train(options.algorithm, env, steps=options.steps, seed=seed)
            steps, seconds = policy.training["steps"], cpu_seconds() - began
            if options.save:
                policy.save(options.save / f"{id}_{options.algorithm}_{seed}")
            show(f"{options.algorithm}, seed {seed}, {steps:,} steps in {seconds:.0f} s", policy, id, options.episodes)


def run(description, ids, parts, episodes, **more):
    """Call the one of `parts` that the command line names. `more` has the arguments of any further options."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("part", choices=named)
    parser.add_argument("--ids", nargs="+", choices=ids, default=ids)
    parser.add_argument("--episodes", type=int, default=episodes)
    parser.add_argument("--algorithm", default="mappo")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--save", type=Path, help="a folder for the trained policies")
    for name, arguments in more.items():
        parser.add_argument(f"--{name}", **arguments)
    options = parser.parse_args()
    named[options.part](options)
