"""Set the search attacks beside those that do not search, against the zoo's teams, for docs/search.md.

Usage: python benchmarks/search.py

All but the rows without gradients are read from the leaderboard's saved results.
"""

import time

from leaderboard import CLEAN, TASKS, percent, saved

from masa import evaluate, load_policy, make_marl_env
from masa.policies import Policy
from masa.wrappers import ObservationSearch

TEAM = "mappo"
ATTACKS = {
    "takeover": ("random_policy", "traitor_search"),
    "observation": ("iterative_perturbation", "observation_search"),
}


class Opaque(Policy):
    """The same behaviour, with no gradients."""

    def __init__(self, policy):
        self.policy = policy

    def bind(self, env, agents):
        super().bind(env, agents)
        self.policy = self.policy.bound(env, agents)

    def act(self, obs, legal, memory, key):
        return self.policy.act(obs, legal, memory, key)


def show(*cells):
    print(f"| {' | '.join(cells)} |".replace("%", " %"), flush=True)


if __name__ == "__main__":
    results = saved().query("team == @TEAM and not shielded").set_index(["task", "attack"])
    print("| Task | Threat | Clean | Without search | Search | CPU seconds |\n|---|---|---|---|---|---|")
    for name, task in TASKS.items():
        rows = results.loc[name]
        for threat, (plain, search) in ATTACKS.items():
            shares = [f"{percent(rows.loc[attack, 'satisfied'])}%" for attack in (CLEAN, plain, search)]
            show(f"`{name}`", f"`{threat}` {task.threats[threat]:g}", *shares, f"{max(rows.loc[search, 'seconds'], 1)}")
        if name in ("simple_spread", "combat_3m"):
            hidden, began = Opaque(load_policy(f"zoo/{name}/{TEAM}")), time.process_time()
            attacked = ObservationSearch(make_marl_env(name), hidden, task.threats["observation"])
            held = evaluate(hidden, attacked, episodes=task.episodes).summary["satisfied"]
            show(
                f"`{name}`",
                "The same, with no gradients",
                "",
                "",
                f"{percent(held)}%",
                f"{time.process_time() - began:.0f}",
            )
