"""The figures of docs/football.md, in CPU time with workers. Run it with OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1."""

import argparse
import collections
import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import stats

from masa import evaluate, make_marl_env, train
from masa.envs import registered
from masa.envs.football.match import ACTIONS
from masa.policies.base import UniformPolicy

IDS = [id for id in registered() if id.startswith("football_")]
HERE = Path(__file__).parent


def seconds():
    """Of this process, and of the workers that have ended."""
    return sum(os.times()[:4])


def show(title, policy, id, episodes):
    began = seconds()
    with contextlib.closing(make_marl_env(id)) as env:
        table = evaluate(policy, env, episodes=episodes).episodes
    rate = table["length"].sum() / (seconds() - began)
    margin = stats.t.ppf(0.975, episodes - 1) * table["return"].sem()
    figures = [f"return {table['return'].mean():.2f} +- {margin:.2f}", f"length {table['length'].mean():.0f}"]
    for name in (*env.statistics, "satisfied"):
        low, high = stats.binomtest(int(table[name].sum()), episodes).proportion_ci()
        figures.append(f"{name} {table[name].mean():.0%} ({low:.0%} to {high:.0%})")
    print(f"{id}, {title}:", ", ".join(figures), f"; {rate:.0f} steps/s", flush=True)


def random(options):
    for id in options.ids:
        show("random", UniformPolicy(), id, options.episodes)


def learning(options):
    for id in options.ids:
        began = seconds()
        with contextlib.closing(make_marl_env(id)) as env:
            policy = train(options.algorithm, env, steps=options.steps, seed=options.seed)
        if options.save:
            policy.save(options.save / f"{id}_{options.algorithm}_{options.seed}")
        show(f"{options.algorithm}, {seconds() - began:.0f} s", policy, id, options.episodes)


def script(seed, agents):
    """[400, A] actions that depend on nothing seen: in turn at random, mostly at goal, and with many tackles."""
    weights = np.ones(len(ACTIONS))
    for name, weight in ({}, {"right": 150, "shot": 10}, {"sliding": 10, "right": 10, "sprint": 5})[seed % 3].items():
        weights[ACTIONS.index(name)] = weight
    return np.random.default_rng(seed).choice(len(ACTIONS), (400, agents), p=weights / weights.sum())


def recorded(python, scenario, scripts):
    with tempfile.TemporaryDirectory() as folder:
        actions, out = Path(folder, "actions.npy"), Path(folder, "episodes.npz")
        np.save(actions, scripts)
        arguments = [scenario.original, str(scenario.agents), actions, out]
        subprocess.run([python, "-I", HERE / "football_original.py", *arguments], check=True)
        return dict(np.load(out))


def compare(options):
    """Play the same seeds and actions here and in the original, and stop at the first difference."""
    for id in options.ids:
        env, seen = make_marl_env(id, env_kwargs={"observation": "simple115v2"}), collections.Counter()
        scripts = [script(seed, len(env.possible_agents)) for seed in range(options.episodes)]
        for seed, rows in recorded(options.python, env.unwrapped.scenario, scripts).items():
            np.testing.assert_array_equal(list(env.reset(seed=int(seed))[0].values()), rows[0, :, :-2])
            for actions, row in zip(scripts[int(seed)], rows[1:], strict=False):
                obs, rewards, ended, _, infos = env.step(dict(zip(env.agents, actions, strict=True)))
                np.testing.assert_array_equal(list(obs.values()), row[:, :-2])
                np.testing.assert_allclose(list(rewards.values()), row[:, -2], atol=1e-6)
                np.testing.assert_array_equal(list(ended.values()), row[:, -1])
                seen.update({"steps"}.union(*(info["labels"] for info in infos.values())))
        env.close()
        print(f"{id}: {options.episodes} episodes are equal, with {dict(seen)}", flush=True)


def picture(options):
    with contextlib.closing(
        make_marl_env("football_counterattack_hard", env_kwargs={"render_mode": "rgb_array"})
    ) as env:
        env.reset(seed=0)
        while env.agents:
            env.step(dict.fromkeys(env.agents, ACTIONS.index("right")))
        Image.fromarray(env.render()).save(HERE.parent / "docs/images/football.png", optimize=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (random, learning, compare, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--ids", nargs="+", choices=IDS, default=IDS)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--algorithm", default="mappo")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, help="a folder for the trained policies")
    parser.add_argument("--python", default="python", help="for compare: an interpreter with gfootball and gym 0.25")
    options = parser.parse_args()
    parts[options.part](options)
