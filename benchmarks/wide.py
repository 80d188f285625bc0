"""Steps a second through each way in, at sizes that nothing was tuned on. Use a quiet machine.

Usage: python benchmarks/wide.py
"""

import time
import warnings

import torch
from mpe2 import simple_spread_v4

from masa import evaluate, make_marl_env, train, wrappers
from masa.learners.registry import ALGORITHMS
from masa.policies import HttpPolicy, TorchPolicy
from masa.policies.server import serving


def row(title, work, size):
    """`work(size)` returns its steps. A small run comes first, to load the kernels."""
    work(2)
    began = time.perf_counter()
    steps = work(size)
    print(f"| {title} | {float(f'{steps / (time.perf_counter() - began):.2g}'):,.0f} |", flush=True)


def playing(title, policy, env, episodes, **options):
    row(title, lambda count: evaluate(policy, env, episodes=count, **options).episodes["length"].sum(), episodes)


def learning(title, algorithm, env, steps, worlds=128, **settings):
    def work(count):
        return train(algorithm, env, steps=count, num_envs=worlds, rollout=26, **settings).training["steps"]

    row(f"`train`, `{algorithm}`{title}", work, steps)


def evaluations(env, crowd):
    team = train("mappo", env, steps=200)
    playing("`evaluate`, 100 episodes", team, env, 100)
    playing("`evaluate`, one world", team, env, 40, num_envs=1)
    playing("`evaluate`, 10,000 worlds", team, env, 20_000, num_envs=10_000)
    playing("`evaluate`, 50 particles", train("mappo", crowd, steps=200), crowd, 200)
    playing("`evaluate`, recurrent", train("mappo", env, steps=200, recurrent=True), env, 4000)
    playing("`evaluate`, unshared", train("mappo", env, steps=200, share_parameters=False), env, 10_000)
    layers = torch.nn.Sequential(torch.nn.Linear(18, 64), torch.nn.Tanh(), torch.nn.Linear(64, 5))
    playing("`evaluate`, a torch module", TorchPolicy(layers), env, 10_000)
    playing("`evaluate`, a plain function", lambda seen: dict.fromkeys(seen, 0), env, 1000)
    with serving(team) as url:
        playing("`evaluate`, over HTTP", HttpPolicy(url), env, 1000)
    foreign = make_marl_env(simple_spread_v4.parallel_env, label_fn=lambda obs: set())
    playing("`evaluate`, in mpe2's spread", team, foreign, 100)
    for attack, arguments in (
        (wrappers.ObservationNoise, [0.1]),
        (wrappers.DelayedObservation, [2]),
        (wrappers.DroppedObservation, [0.1]),
        (wrappers.RandomAction, [0.1]),
        (wrappers.DelayedAction, [2]),
        (wrappers.StuckAction, [0.1]),
        (wrappers.RandomPolicy, []),
        (wrappers.Traitor, [team]),
        (wrappers.IterativePerturbation, [team]),
        (wrappers.AdaptiveAction, [team, team.untrained]),
    ):
        playing(f"`evaluate`, `{attack.__name__}`", team, attack(env, *arguments), 2500)


def trainings(env, crowd):
    for algorithm in ALGORITHMS:
        learning("", algorithm, env, 60_000)
    learning(", unshared", "mappo", env, 60_000, share_parameters=False)
    learning(", recurrent", "mappo", env, 20_000, recurrent=True)
    learning(", recurrent", "qmix", env, 20_000, recurrent=True)
    learning(", 50 particles", "mappo", crowd, 2000, worlds=16)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # these runs are too short to learn
    print("| `simple_spread` through | Steps a second |\n|---|---|")
    for part in (evaluations, trainings):
        part(make_marl_env("simple_spread"), make_marl_env("simple_spread", env_kwargs={"N": 50}))
