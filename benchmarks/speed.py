"""Time the stack beside mpe2, in one run. Use a quiet machine: only ratios within a run mean much."""

import importlib
import os
import platform
import statistics
import time

import numpy as np
from rich.console import Console
from rich.table import Table

from masa import evaluate, make_marl_env, train
from masa.wrappers import IterativePerturbation, ObservationNoise

SCENARIOS = {"simple_spread": "v4", "simple_tag": "v4", "simple_world_comm": "v3"}
WORLDS = 4096


def rates(*jobs, rounds=5, seconds=0.5):
    """The median steps a second of each job, which returns how many it took. Jobs take turns, so drift hits all."""
    measured = [[] for _ in jobs]
    for job in jobs:
        job()
    for _ in range(rounds):
        for job, results in zip(jobs, measured, strict=True):
            steps, began = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - began) < seconds:
                steps += job()
            results.append(steps / elapsed)
    return [statistics.median(results) for results in measured]


def loop(env):
    """Whole episodes through PettingZoo's API, resets included, with actions drawn beforehand."""
    generator, script = np.random.default_rng(0), []
    env.reset(seed=0)
    while env.agents:
        script.append({agent: int(generator.integers(env.action_space(agent).n)) for agent in env.agents})
        env.step(script[-1])

    def episode():
        env.reset()
        for actions in script:
            env.step(actions)
        return len(script)

    return episode


def wide(env):
    """The same through the array contract, with actions checked and costs charged."""
    options = [env.action_space(agent).n for agent in env.possible_agents]
    script = np.random.default_rng(0).integers(options, size=(env.horizon, WORLDS, len(options)))

    def episodes():
        env.reset_worlds(np.arange(WORLDS))
        for actions in script:
            env.step_worlds(actions)
        return WORLDS * len(script)

    return episodes


def peer(name):
    return importlib.import_module(f"mpe2.{name}_{SCENARIOS[name]}").parallel_env()


def main():
    table = Table("Work", "Steps/s", "mpe2, steps/s", "Ratio", title=f"{platform.machine()}, {os.cpu_count()} cores")

    def row(work, ours, theirs=None):
        table.add_row(work, f"{ours:,.0f}", *((f"{theirs:,.0f}", f"{ours / theirs:,.2f}") if theirs else ()))

    for name in SCENARIOS:
        theirs, one, many = rates(loop(peer(name)), loop(make_marl_env(name)), wide(make_marl_env(name)))
        row(f"{name}, PettingZoo API", one, theirs)
        row(f"{name}, {WORLDS:,} worlds", many, theirs)
    around = make_marl_env(peer("simple_spread"), label_fn=lambda obs: {"unsafe"} if obs[2] > 1 else set())
    row("our stack and noise around mpe2", *rates(loop(ObservationNoise(around, 0.1)), loop(peer("simple_spread"))))
    row("chicken_matrix, PettingZoo API", *rates(loop(make_marl_env("chicken_matrix"))))

    env = make_marl_env("simple_spread")
    policy = train("mappo", env, steps=20_000)
    for work, attacked in (("noise", ObservationNoise(env, 0.1)), ("PGD", IterativePerturbation(env, policy, 0.1))):
        row(f"evaluate under {work}", *rates(lambda env=attacked: evaluate(policy, env).episodes["length"].sum()))
    learning = rates(lambda: train("mappo", env, steps=200_000, num_envs=256, rollout=26).training["steps"], rounds=3)
    row("train MAPPO, 256 worlds", *learning)
    Console().print(table)


if __name__ == "__main__":
    main()
