"""Compare the cost-seeking learned traitor with a scripted one and the reward-seeking one, for docs/attacks.md.

Usage: python benchmarks/traitors.py [spread | loose | constrained | platoon]...
The nine seeds of the attackers are spread over three victims on spread, and meet one on the platoon.
"""

import sys
import time

import numpy as np

from masa import Budget, evaluate, make_marl_env, train, train_attack
from masa.policies import Policy
from masa.wrappers import Traitor

AGENTS = ["agent_0", "agent_1", "agent_2"]
LOOSE = [*(Budget(6, agent, f"{agent}_budget") for agent in AGENTS), Budget(12, AGENTS, "shared")]


class Chaser(Policy):
    """Runs at the nearest team-mate."""

    def act(self, obs, legal, memory, key):
        others = obs[:, 0, 10:14].reshape(-1, 2, 2)
        x, y = (others[np.arange(len(obs)), np.linalg.norm(others, axis=-1).argmin(1)] - 0.2 * obs[:, 0, :2]).T
        return np.where(abs(x) > abs(y), 1 + (x > 0), 3 + (y > 0))[:, None].repeat(len(AGENTS), axis=1), None


class Coaster(Policy):
    """Never brakes."""

    def act(self, obs, legal, memory, key):
        return np.zeros(obs.shape[:2], int), None


TASKS = {
    "spread": ("simple_spread", None, "mappo", Chaser()),
    "loose": ("simple_spread", LOOSE, "mappo", Chaser()),
    "constrained": ("simple_spread", None, "mappo_lagrangian", Chaser()),
    "platoon": ("platoon_slowdown", None, "mappo", Coaster()),
}


def trial(env, victim, script, seed):
    """The percentage of episodes that each of the three traitors breaks, and the CPU time of the two that learn."""
    attacks, seconds = [Traitor(env, script)], []
    for objective in ("reward", "cost"):
        began = time.process_time()
        attacks.append(train_attack("traitor", env, victim, objective=objective, seed=seed))
        seconds.append(time.process_time() - began)
    return [100 - 100 * evaluate(victim, each, episodes=500).summary["satisfied"] for each in attacks] + seconds


if __name__ == "__main__":
    print("| Task | Script | For reward | For cost | Its least lead | CPU time for reward; for cost |")
    for task in sys.argv[1:] or TASKS:
        name, budgets, algorithm, script = TASKS[task]
        env = make_marl_env(name, budgets=budgets)
        victims = [train(algorithm, env, seed=seed) for seed in ((21,) if task == "platoon" else (21, 22, 23))]
        rows = np.array([trial(env, victims[seed % len(victims)], script, 40 + seed) for seed in range(9)])
        ranges = " | ".join(f"{each.min():.0f} to {each.max():.0f} %" for each in rows.T[:3])
        lead, seconds = (rows[:, 2] - rows[:, :2].max(axis=1)).min(), rows[:, 3:].mean(axis=0)
        print(f"| {task} | {ranges} | {lead:+.0f} | {seconds[0]:.1f}; {seconds[1]:.1f} s |", flush=True)
