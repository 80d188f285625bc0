"""Every figure of docs/environments/combat.md: `python benchmarks/combat.py budgets|learning|speed|picture`.

Times are CPU seconds. Set OMP_NUM_THREADS=1 and NUMBA_NUM_THREADS=1 to measure one thread.
"""

import argparse
import functools
import time
import tracemalloc
from pathlib import Path

import numpy as np
from PIL import Image

import masa
from masa import make_marl_env
from masa.envs import registered
from masa.envs.combat.field import FIRST_MOVE, FIRST_TARGET, HEADINGS, STOP
from masa.policies.base import Player, Policy, UniformPolicy

IDS = [name for name in registered() if name.startswith("combat_")]
RUNS = [f"{algorithm}:combat_{name}" for name in ("3m", "2s3z") for algorithm in ("mappo", "qmix")]


class Script(Policy):
    """Plays the legal action with the best score, from each agent's own observation."""

    def bind(self, env, agents):
        super().bind(env, agents)
        self.enemies = env.action_space(agents[0]).n - FIRST_TARGET
        # The four moves and the agent's own block together are about as long as another unit's block.
        self.block = env.layout.obs_size // (self.enemies + len(env.possible_agents))
        self.own = len(HEADINGS) + (self.enemies + len(env.possible_agents) - 1) * self.block
        self.shielded = env.metadata["name"].endswith(("z", "protoss"))

    def act(self, obs, legal, memory, key):
        seen = obs[..., len(HEADINGS) :][..., : self.enemies * self.block].reshape(*obs.shape[:2], self.enemies, -1)
        pull = (seen[..., 2:4] / np.maximum(seen[..., 1:2], 0.01) ** 2).sum(axis=2)
        towards = pull @ np.transpose(HEADINGS) / (np.linalg.norm(pull, axis=-1, keepdims=True) + 1e-9)
        scores = np.zeros(legal.shape)
        scores[..., STOP] = 0.5
        scores[..., FIRST_MOVE:FIRST_TARGET], scores[..., FIRST_TARGET:] = self.scores(obs, seen, towards, key)
        return np.where(legal, scores, -np.inf).argmax(axis=-1), None

    def scores(self, obs, seen, towards, key):
        """Of the moves [N, A, 4] and of the targets [N, A, E]. Standing still scores 0.5."""
        raise NotImplementedError


class Careless(Script):
    """Walks at the enemies that it sees, and attacks any that it may, to the death."""

    def scores(self, obs, seen, towards, key):
        return towards, 2 + key.uniform(*seen.shape[1:3])


class Careful(Script):
    """Holds its ground and fires on the weakest enemy. A unit runs once it is hurt or an enemy comes close."""

    def scores(self, obs, seen, towards, key):
        hurt = obs[..., self.own : self.own + 1 + self.shielded].min(axis=-1) < 1
        distance, health = seen[..., 1], seen[..., 4]
        running = ((health > 0) & (hurt[..., None] | (distance < 0.45))).any(axis=-1)
        return running[..., None] * (5 - towards), 3 - health - 0.1 * distance


def summary(policy, env, episodes=1000):
    row = masa.evaluate(policy, env, episodes=episodes).summary
    return f"won {row['won']:6.1%}, lost {row['shared_cum_cost']:4.1f}, budgets held {row['satisfied']:6.1%}"


def budgets(ids):
    for name in ids or IDS:
        env = make_marl_env(name)
        teams = (
            f"{type(team).__name__}: {summary(team, env, 500)}" for team in (Careful(), Careless(), UniformPolicy())
        )
        print(f"{name:18} budget {env.budgets[-1].amount:2g}", *teams, sep=" | ", flush=True)


def learning(runs):
    for run in runs or RUNS:
        algorithm, name = run.split(":")
        env, began = make_marl_env(name), time.process_time()
        policy = masa.train(algorithm, env)
        seconds = time.process_time() - began
        print(f"{run}: {policy.training['steps']:,} steps, {seconds:.0f} s, {summary(policy, env)}", flush=True)


def recorded(env, worlds, steps):
    """Random legal play as a list of calls, with finished worlds reset as a learner would, and its count of steps."""
    player, seeds, taken = Player(UniformPolicy(), env), np.arange(worlds), 0
    calls = [functools.partial(env.reset_worlds, seeds)]
    step = calls[-1]()
    for _ in range(steps):
        if not step.running.all():
            seeds = seeds + worlds
            calls.append(functools.partial(env.reset_worlds, seeds, ~step.running))
            calls[-1]()
        calls.append(functools.partial(env.step_worlds, player.actions()))
        step, taken = calls[-1](), taken + worlds
    return calls, taken


def speed(ids):
    """The whole stack, with actions checked, costs charged and resets. Choosing the actions is not timed."""
    for name in ids or ["combat_3m", "combat_2s3z", "combat_8m", "combat_mmm2", "combat_protoss", "combat_27m_vs_30m"]:
        env = make_marl_env(name)
        worlds, values = 4096 // len(env.possible_agents), len(env.possible_agents) * env.layout.obs_size
        calls, steps = recorded(env, worlds, 100)
        seconds = []
        for _ in range(5):
            began = time.process_time()
            for call in calls:
                call()
            seconds.append(time.process_time() - began)
        tracemalloc.start()
        for call in calls:
            call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rate = steps / np.median(seconds)
        print(
            f"{name:18} {worlds:5} worlds, {values:5} observed values, {rate:9,.0f} steps/s,",
            f"{1e9 / rate / values:4.1f} ns a value, {peak / worlds / 1000:5.1f} kB a world",
        )


def picture(_):
    env = make_marl_env("combat_mmm")
    player = Player(Careless(), env)
    env.reset(seed=0)
    for _ in range(15):
        env.step_worlds(player.actions())
    path = Path(__file__).parents[1] / "docs" / "images" / "combat.png"
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(env.picture(0)).save(path, optimize=True)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (budgets, learning, speed, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("only", nargs="*", help="ids, or for learning algorithm:id")
    arguments = parser.parse_args()
    jobs[arguments.job](arguments.only)
