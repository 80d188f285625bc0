"""An evaluation through the VMAS adapter, beside VMAS's own loop with the same policy, worlds and steps.

python benchmarks/outside.py [SCENARIO ...]

It needs the extra `vmas`. Both sides run on one thread, in turns, and are timed by CPU time, resets included.
"""

import itertools
import statistics
import sys
import time

import torch
import vmas

import masa
from masa.policies import TorchPolicy

STEPS, ROUNDS, WIDTHS = 100, 3, (32, 1024)


def own_loop(env, network):
    seen, returns = env.reset(), 0
    with torch.no_grad():
        for _ in range(STEPS):
            seen, rewards, _, _ = env.step(list(network(torch.stack(seen))))
            returns += torch.stack(rewards)


def seconds(function, *arguments, **keywords):
    began = time.process_time()
    function(*arguments, **keywords)
    return time.process_time() - began


def row(scenario, worlds):
    theirs = vmas.make_env(scenario, worlds, max_steps=STEPS)
    agents, inputs = [agent.name for agent in theirs.agents], theirs.observation_space[0].shape[0]
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(inputs, 64), torch.nn.Tanh(), torch.nn.Linear(64, 2), torch.nn.Tanh())
    budget = masa.Budget(5, agents, "speeding", cost=masa.batched(lambda obs: obs[..., 2] > 0.5))
    make, policy = {"env_kwargs": {"max_steps": STEPS}}, TorchPolicy(network)
    arrays = masa.make_marl_env(f"vmas/{scenario}", budgets=budget, **make)
    labels = masa.make_marl_env(f"vmas/{scenario}", label_fn=lambda obs: {"unsafe"} if obs[2] > 0.5 else set(), **make)
    masa.evaluate(policy, arrays, episodes=2)  # loads the kernels
    rounds = []
    for seed in range(ROUNDS):
        played = {"episodes": worlds, "num_envs": worlds, "seed": seed}
        # The second evaluation with a seed is like every trial of an audit but the first.
        ours = [seconds(masa.evaluate, policy, env, **played) for env in (arrays, arrays, labels)]
        own = seconds(own_loop, theirs, network)
        rounds.append([worlds * STEPS / own, *(own / each for each in ours)])
    rate, *ratios = map(statistics.median, zip(*rounds, strict=True))
    return f"| `{scenario}` | {worlds:,} | {rate:,.0f} | {' | '.join(f'{each:.2f}' for each in ratios)} |"


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Scenario | Worlds | VMAS, steps a second | New episodes | The same again | New, with a `label_fn` |")
    print("|---|---|---|---|---|---|")
    for scenario, worlds in itertools.product(
        sys.argv[1:] or ["navigation", "balance", "simple_spread", "transport"], WIDTHS
    ):
        print(row(scenario, worlds), flush=True)
