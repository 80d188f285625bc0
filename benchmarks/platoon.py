"""The figures of docs/environments/platoon.md, in CPU time. Run it with OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1."""

import time
import tracemalloc

import numpy as np
from figures import learning, run, save_picture, show

from masa import make_marl_env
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


def scripts(options):
    for id in options.ids:
        for title, policy in (("random", UniformPolicy()), ("all 3", Constant(3, 3)), ("3, then 2", Constant(3, 2))):
            show(title, policy, id, options.episodes)
    for action in (0, 3):
        show(f"start_ratio 2.5, all {action}", Constant(action, action), "platoon_slowdown", 1, start_ratio=2.5)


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
    save_picture("platoon", env.render())


if __name__ == "__main__":
    run(__doc__, IDS, [scripts, learning, speed, picture], episodes=1000)
