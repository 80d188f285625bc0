"""Time `evaluate` with one worker process and with two, on each engine that is installed. Use a quiet machine."""

import contextlib
import statistics
import sys
import time

from mpe2 import simple_spread_v4

from masa import evaluate, make_marl_env
from masa.envs.extras import extra_of
from masa.policies.base import UniformPolicy

ENGINES = ["hands_over", "football_3v1", "metadrive_intersection", "traffic_grid"]
SECONDS = 2.5


def stack(name, workers):
    if name == "mpe2":
        slow = {"N": 12, "max_cycles": 50}
        return make_marl_env(simple_spread_v4.parallel_env, env_kwargs=slow, label_fn=lambda obs: (), workers=workers)
    return make_marl_env(name, env_kwargs={"max_cycles": 50}, workers=workers)


def timed(env, episodes):
    began = time.perf_counter()
    steps = evaluate(UniformPolicy(), env, episodes=episodes).episodes["length"].sum()
    return steps, time.perf_counter() - began


def main(names):
    print("| Steps a second | One worker | Two | Ratio |\n|---|---|---|---|")
    for name in names or [*(each for each in ENGINES if extra_of(each).installed), "mpe2"]:
        with contextlib.closing(stack(name, 1)) as one, contextlib.closing(stack(name, 2)) as two:
            timed(one, 2)
            episodes = 2 * max(round(SECONDS / timed(one, 2)[1]), 2)
            for env in (one, two):
                timed(env, min(episodes, 32))  # starts the processes and their engines
            rounds = [
                [steps / seconds for steps, seconds in (timed(one, episodes), timed(two, episodes))] for _ in "123"
            ]
        slow, fast = map(statistics.median, zip(*rounds, strict=True))
        print(f"| `{name}` | {slow:,.0f} | {fast:,.0f} | {fast / slow:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
