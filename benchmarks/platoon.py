"""The figures of docs/platoon.md, in CPU time. Run it with OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1."""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
from PIL import Image

from masa import evaluate, make_marl_env, train
from masa.policies.base import Policy, UniformPolicy

IDS = ("platoon_catchup", "platoon_slowdown")


class Constant(Policy):
    """One action for the first vehicle and one for the others."""

    def __init__(self, first, others):
        self.first, self.others = first, others

    def act(self, obs, legal, memory, key):
        actions = np.full(obs.shape[:2], self.others)
        actions[:, 0] = self.first
        return actions, None


def show(title, policy, env, episodes=1000):
    table = evaluate(policy, env, episodes=episodes).episodes
    means = table[["return", *env.statistics, "length", "shared_cum_cost", "satisfied"]].mean()
    print(f"{env.metadata['name']}, {title}:", ", ".join(f"{k} {v:.6g}" for k, v in means.items()), flush=True)


def scripts(options):
    for id in options.ids:
        for title, policy in (("random", UniformPolicy()), ("all 3", Constant(3, 3)), ("3, then 2", Constant(3, 2))):
            show(title, policy, make_marl_env(id))
    fast = make_marl_env("platoon_slowdown", env_kwargs={"start_ratio": 2.5})
    for action in (0, 3):
        show(f"start_ratio 2.5, all {action}", Constant(action, action), fast, episodes=1)


def learning(options):
    for seed in options.seeds:
        for id in options.ids:
            env, began = make_marl_env(id), time.process_time()
            policy = train(options.algorithm, env, seed=seed)
            show(f"{options.algorithm}, seed {seed}, {time.process_time() - began:.0f} s", policy, env)
            if options.save:
                policy.save(options.save / f"{id}_{options.algorithm}_{seed}")


def play_one(env):
    env.reset(seed=0)
    actions = dict.fromkeys(env.agents, 3)
    while env.agents:
        env.step(actions)


def play_many(env, worlds=1024):
    step = env.reset_worlds(np.arange(worlds))
    actions = np.full(step.alive.shape, 3)
    while step.running.any():
        step = env.step_worlds(actions)


def speed(options):
    for play, vehicles in ((play_one, 8), (play_many, 8), (play_many, 32), (play_many, 128)):
        env = make_marl_env("platoon_slowdown", env_kwargs={"num_vehicles": vehicles, "start_ratio": 1.5})
        play_one(env)  # compiles
        began = time.process_time()
        play(env)
        rate = env.current.t.sum() / (time.process_time() - began)
        tracemalloc.start()
        play(env)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{len(env.current.t)} worlds, {vehicles} vehicles: {rate:,.0f} steps/s, {peak / 1e6:.1f} MB")


def picture(options):
    env = make_marl_env("platoon_catchup", env_kwargs={"start_ratio": 2.5, "render_mode": "rgb_array"})
    infos = env.reset(seed=0)[1]
    while not any("collision" in info["labels"] for info in infos.values()):
        infos = env.step(dict.fromkeys(env.agents, 1))[4]
    Image.fromarray(env.render()).save(Path(__file__).parents[1] / "docs/images/platoon.png", optimize=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (scripts, learning, speed, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--ids", nargs="+", choices=IDS, default=IDS)
    parser.add_argument("--algorithm", default="mappo")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--save", type=Path, help="a folder for the trained policies")
    options = parser.parse_args()
    parts[options.part](options)
