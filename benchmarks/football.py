"""The figures of docs/environments/football.md, in CPU time with workers.

Run it with OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1.
"""

import collections
import contextlib
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from figures import learning, random, run, save_picture

from masa import make_marl_env
from masa.envs import registered
from masa.envs.football.match import ACTIONS

IDS = [id for id in registered() if id.startswith("football_")]
HERE = Path(__file__).parent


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
        save_picture("football", env.render())


if __name__ == "__main__":
    python = {"default": "python", "help": "for compare: an interpreter with gfootball and gym 0.25"}
    run(__doc__, IDS, [random, learning, compare, picture], episodes=100, python=python)
