"""The figures of docs/environments/voltage.md, in CPU time on one thread. Name the parts to run, or none for all."""

import os
import sys
import time

os.environ["NUMBA_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np

from masa import evaluate, make_marl_env, train
from masa.envs.voltage import droop
from masa.policies.base import Policy, UniformPolicy

EPISODES = 500
ALGORITHMS = ("mappo", "ippo", "happo", "maddpg")


class Idle(Policy):
    def act(self, obs, legal, memory, key):
        return np.zeros(obs.shape[:2]), None


def show(name, policy, env, note=""):
    row = evaluate(policy, env, episodes=EPISODES).summary
    print(
        f"{name}: controllable ratio {row['controllable_ratio']:.3f} ({row['controllable_ratio_low']:.3f} to "
        f"{row['controllable_ratio_high']:.3f}), return {row['return']:.2f}, team cost {row['shared_cum_cost']:.1f}, "
        f"all budgets held in {row['satisfied']:.1%}{note}",
        flush=True,
    )


def speed():
    env = make_marl_env("voltage_33bus")
    env.reset(seed=0)
    for worlds, steps in ((1, 200), (64, 100), (1024, 40), (16_384, 3)):
        rates = []
        for reach in (0.8, 0):
            script = np.random.default_rng(0).uniform(-reach, reach, (steps, worlds, 6))
            env.reset_worlds(np.arange(worlds))
            taken, began = 0, time.process_time()
            for actions in script:
                taken += int(env.current.running.sum())
                env.step_worlds(actions)
            rates.append(taken / (time.process_time() - began))
        print(f"{worlds:,} worlds: {rates[0]:,.0f} steps/s with random actions, {rates[1]:,.0f} with none", flush=True)


def baselines():
    for name, policy in (("nothing", Idle()), ("random", UniformPolicy()), ("droop", droop)):
        show(name, policy, make_marl_env("voltage_33bus"))


def learn(algorithm, **arguments):
    env = make_marl_env("voltage_33bus", env_kwargs=arguments)
    began = time.process_time()
    policy = train(algorithm, env)
    show(f"{algorithm} {arguments or ''}", policy, env, f", trained in {time.process_time() - began:.0f} s")


PARTS = {
    "speed": speed,
    "baselines": baselines,
    **{name: lambda name=name: learn(name) for name in ALGORITHMS},
    "original_reward": lambda: learn("mappo", q_weight=0.1),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
