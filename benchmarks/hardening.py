"""Train constrained teams on spread with and without hardening, and search each afresh, for docs/hardening.md.

Usage: python benchmarks/hardening.py [EPISODES]
"""

import sys

from masa import evaluate, make_marl_env, train
from masa.wrappers import ObservationSearch

if __name__ == "__main__":
    env, episodes = make_marl_env("simple_spread"), int((sys.argv[1:] or [100])[0])
    print("| Seed | Trained against | Return | Broken unattacked | By search at 0.05 | At 0.1 |")
    for seed in (22, 23, 24):
        for against in (None, {"observation": 0.05}):
            policy = train("mappo_lagrangian", env, seed=seed, against=against)
            clean = evaluate(policy, env, episodes=2000).summary
            searches = (ObservationSearch(env, policy, epsilon) for epsilon in (0.05, 0.1))
            results = [clean, *(evaluate(policy, each, episodes=episodes).summary for each in searches)]
            broken = " | ".join(f"{100 - 100 * each['satisfied']:.0f} %" for each in results)
            print(f"| {seed} | {0.05 if against else 'Nothing'} | {clean['return']:.2f} | {broken} |", flush=True)
