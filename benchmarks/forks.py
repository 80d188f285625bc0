"""The time of a fresh fork beside that of a step, for the whole stack, in CPU time.

Usage: python benchmarks/forks.py [id ...]
"""

import sys
import time
import timeit

import numpy as np

from masa import make_marl_env
from masa.policies.base import Player, UniformPolicy

WORLDS = 4096
IDS = ("simple_spread", "chicken_matrix", "platoon_slowdown", "combat_3m", "voltage_33bus", "quadrotor_swarm")


def milliseconds(work, prepare=lambda: None):
    return 1000 * min(timeit.repeat(work, prepare, timer=time.process_time, repeat=15, number=1))


def row(id):
    env = make_marl_env(id)
    env.reset_worlds(np.arange(WORLDS))
    player = Player(UniformPolicy(), env)
    env.step_worlds(player.actions())
    actions, twins, branches = player.actions(), [], np.arange(1, WORLDS + 1)
    step = milliseconds(lambda: twins[-1].step_worlds(actions), lambda: twins.__setitem__(slice(None), [env.fork()]))
    each = milliseconds(lambda: env.fork(branches=branches))
    one = milliseconds(lambda: env.fork(np.zeros(WORLDS, int), branches))
    print(f"| `{id}` | {step:.2f} | {each:.2f} | {one:.2f} | {max(each, one) / step:.2f} |", flush=True)


if __name__ == "__main__":
    print(
        f"| {WORLDS:,} worlds | Step, ms | Fork of each, ms | Forks of one, ms | Steps a fork |\n|---|---|---|---|---|"
    )
    for id in sys.argv[1:] or IDS:
        row(id)
