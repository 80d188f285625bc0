"""Set the search attacks beside the attacks that do not search, on freshly trained teams.

    python benchmarks/search.py FOLDER [TEAM...]

The teams are kept in FOLDER, so a second run only attacks.
"""

import sys
import time
from pathlib import Path

from masa import Budget, evaluate, load_policy, make_marl_env, train
from masa.policies import Policy
from masa.wrappers import IterativePerturbation, ObservationNoise, ObservationSearch, RandomPolicy, TraitorSearch

SEED = 2
AGENTS = [f"agent_{a}" for a in range(3)]
LOOSE = [*(Budget(6, agent, f"{agent}_budget") for agent in AGENTS), Budget(12, AGENTS, "shared")]
# The environment, its budgets, the learner and its steps, the episodes, and the sizes of the observation threat.
VICTIMS = {
    "loose_spread": ("simple_spread", LOOSE, "mappo", 1e6, 200, (0.02, 0.1)),
    "constrained_spread": ("simple_spread", None, "mappo_lagrangian", None, 200, (0.05, 0.1)),
    "combat_3m": ("combat_3m", None, "mappo", None, 200, (0.02, 0.05)),
    "platoon_slowdown": ("platoon_slowdown", None, "mappo", None, 200, (0.2,)),
    "voltage_33bus": ("voltage_33bus", None, "mappo", None, 50, (0.005,)),
    "quadrotor_swarm": ("quadrotor_swarm", None, "mappo", None, 100, (0.03,)),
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


def row(name, threat, victim, env, plain, search, episodes):
    def held(attacked):
        return f"{100 * evaluate(victim, attacked, episodes=episodes).summary['satisfied']:g} %"

    clean, lowest = held(env), min((held(each) for each in plain), key=lambda text: float(text[:-2]), default="")
    began = time.process_time()
    found = held(search)
    print(f"| {name} | {threat} | {clean} | {lowest} | {found} | {time.process_time() - began:.0f} |", flush=True)


def main(folder, *names):
    print("| Team | Threat | Clean | Without search | Search | CPU seconds |\n|---|---|---|---|---|---|")
    for name in names or VICTIMS:
        task, budgets, algorithm, steps, episodes, sizes = VICTIMS[name]
        env, saved = make_marl_env(task, budgets=budgets), Path(folder, name, "policy")
        if not saved.exists():
            train(algorithm, env, steps=steps, seed=SEED, progress=False).save(saved)
        victim = load_policy(saved)
        victim.sampled = False
        at_random = [RandomPolicy(env, agents=agent) for agent in env.team]
        row(name, "takeover 1", victim, env, at_random, TraitorSearch(env, victim), episodes)
        for size in sizes:
            plain = [IterativePerturbation(env, victim, size), ObservationNoise(env, size)]
            row(name, f"observation {size}", victim, env, plain, ObservationSearch(env, victim, size), episodes)
        if name in ("loose_spread", "combat_3m"):
            hidden = Opaque(victim)
            row(
                name,
                f"observation {size}, no gradients",
                hidden,
                env,
                [],
                ObservationSearch(env, hidden, size),
                episodes,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
