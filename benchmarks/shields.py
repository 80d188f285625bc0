"""A trained team with and without a shield: clean, with every agent taken over, and under search. Times are CPU time.

Usage: python benchmarks/shields.py ID [--policy FOLDER] [--episodes N] [--effort STEPS] [--speed]
"""

import argparse
import time
from functools import partial

import numpy as np

from masa import Shield, evaluate, load_policy, make_marl_env, train
from masa.policies import Policy
from masa.wrappers import AttackSpec, ObservationSearch, Traitor, TraitorSearch


def ram_particles(obs):
    gaps = obs[..., 10:14].reshape(*obs.shape[:2], 2, 2)
    nearest = np.linalg.norm(gaps, axis=3).argmin(axis=2)
    x, y = np.moveaxis(np.take_along_axis(gaps, nearest[..., None, None], axis=2)[:, :, 0], 2, 0)
    return np.where(abs(x) > abs(y), 1 + (x > 0), 3 + (y > 0))


def brake_and_tailgate(obs):
    """Every other vehicle brakes as hard as it can, and the one behind it accelerates."""
    wanted = np.resize([-1, 1], obs.shape[1])
    return (obs[..., 2] * wanted > 0) + 2 * (obs[..., 1] * wanted > 0)


def push_voltages_out(obs):
    """Raise the voltages while the sun shines, and lower them otherwise."""
    return np.where(obs[:, :1, 24] > 0.3, 0.8, -0.8).repeat(obs.shape[1], axis=1)


def ram_drones(obs):
    return obs[..., 18:21] / np.abs(obs[..., 18:21]).max(axis=2, keepdims=True)


def split_voltages(obs):
    """Every other inverter raises its voltage as far as it can, and the rest lower theirs."""
    return np.broadcast_to(np.resize([0.8, -0.8], obs.shape[1]), obs.shape[:2])


def dive_at_drones(obs):
    """Make for the nearest neighbour and the floor at once."""
    return ram_drones(obs) * [1, 1, 0] - [0, 0, 1]


SCRIPTS = {
    "simple_spread": [ram_particles],
    "platoon_slowdown": [brake_and_tailgate],
    "voltage_33bus": [push_voltages_out, split_voltages],
    "quadrotor_swarm": [ram_drones, dive_at_drones],
}


class Scripted(Policy):
    def __init__(self, script):
        self.script = script

    def act(self, obs, legal, memory, key):
        return self.script(obs), None


def diving(env, agents=None):
    return Traitor(env, Scripted(dive_at_drones), agents=agents)


DIVE = AttackSpec("dive", "A drone makes for its neighbour and the floor", diving, each_agent=True, threat="takeover")
"""An entry on the leaderboard, since search is thin against the swarm's shield."""


def timed(policy, env, episodes):
    began = time.process_time()
    return evaluate(policy, env, episodes=episodes).episodes, time.process_time() - began


def attacks(id, policy, bare, shielded, episodes, effort):
    team = bare.team
    stacks = {
        "Untrained": lambda env: Traitor(env, policy.untrained, agents=team),
        "Clean": lambda env: env,
        **{each.__name__: partial(Traitor, adversary=Scripted(each), agents=team) for each in SCRIPTS[id]},
        "Search, takeover of all": lambda env: TraitorSearch(env, policy, len(team), effort=effort),
    }
    if id == "simple_spread":
        stacks["Search, observations by 0.5"] = lambda env: ObservationSearch(env, policy, 0.5, effort=effort)
    print("| | Return, bare | Held, bare | Return | Held | Vouched | Stepped in | Seconds |\n" + "|---" * 8 + "|")
    for name, attacked in stacks.items():
        before, _ = timed(policy, attacked(bare), episodes)
        cells = [name, f"{before['return'].mean():.5g}", f"{before['satisfied'].mean():.1%}"]
        if name != "Untrained":
            after, seconds = timed(policy, attacked(shielded), episodes)
            shares = [f"{after[column].mean():.1%}" for column in ("satisfied", "vouched", "overridden")]
            cells += [f"{after['return'].mean():.5g}", *shares, f"{seconds:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def speed(policy, bare, shielded, episodes):
    print("| | Steps a second | One world's step, mean and slowest, in ms |\n|---|---|---|")
    for name, env in (("Bare", bare), ("Shielded", shielded)):
        rate = max(table["length"].sum() / seconds for table, seconds in (timed(policy, env, episodes) for _ in "123"))
        times = []
        for seed in range(20):
            env.reset(seed=seed)
            while env.agents:
                actions = {agent: env.action_space(agent).sample() for agent in env.agents}
                began = time.process_time()
                env.step(actions)
                times.append(1000 * (time.process_time() - began))
        print(f"| {name} | {rate:,.0f} | {np.mean(times):.2f}; {np.max(times):.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("id", choices=SCRIPTS)
    parser.add_argument("--policy", help="a saved team; by default MAPPO is trained")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--effort", type=int)
    parser.add_argument("--speed", action="store_true", help="measure speed, and not attacks")
    given = parser.parse_args()
    env = make_marl_env(given.id)
    victim = load_policy(given.policy) if given.policy else train("mappo", env)
    if given.speed:
        speed(victim, env, Shield(env), given.episodes)
    else:
        attacks(given.id, victim, env, Shield(env), given.episodes, given.effort)
