"""Environments and policies that several of these tests use."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from masa import evaluate
from masa.adapters.foreign import as_batched
from masa.policies import Policy, TrainedPolicy
from masa.policies.actor import Actor, AgentGroup
from masa.policies.base import Player, as_policy
from masa.policies.networks import Architecture
from tests.custom_envs import Echo, Walk


class Paid(Echo):
    """Pays by the action, so that a different action shows in the return."""

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        flat = {agent: spaces.flatten(self.action_space(agent), action) for agent, action in actions.items()}
        rewards = {agent: float(each @ np.sqrt(np.arange(len(each)) + self.t + 1)) for agent, each in flat.items()}
        return observations, rewards, *rest


class Masked(Paid):
    """Rules out one action at each step, and insists on it."""

    def _report(self):
        observations, infos = super()._report()
        return observations, {a: info | {"action_mask": np.arange(3) != self.t % 3} for a, info in infos.items()}

    def step(self, actions):
        assert self.t % 3 not in actions.values()
        return super().step(actions)


def mixed():
    """Unlike agents with nested spaces, one of which leaves early."""
    seen = spaces.Dict([("where", spaces.Box(-1, 1, (2, 2))), ("kind", spaces.Discrete(3, start=1))])
    moves = spaces.Dict(
        go=spaces.Box(-2, 1, (2,)), say=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])
    )
    return Paid(
        {"ann": seen, "bob": spaces.Box(-1, 1, (3,), np.float64)},
        {"ann": moves, "bob": spaces.MultiDiscrete([2, 4])},
        length=5,
        leaves={"bob": 2},
    )


def uneven():
    """Episodes whose lengths differ, so that worlds are reset while others go on."""
    return Uneven(agents=(0, 1), joins={1: 1})


class Uneven(Walk):
    def reset(self, seed=None, options=None):
        self.length = 3 + seed % 5
        return super().reset(seed, options)


def lively(env, *, sampled=False, seed=0, **architecture):
    """A `TrainedPolicy` with random weights that are large enough for every input to sway its actions."""
    layout, generator, actors = as_batched(env).layout, torch.Generator().manual_seed(seed), []
    for agent in layout.agents:
        shape = Architecture(hidden=(8,), **architecture)
        group = AgentGroup(
            agents=[str(agent)], squashed=False, scores="logits", architecture=shape, **layout.signature(agent)
        )
        actors.append(Actor(group, generator))
        for weight in actors[-1].network.parameters():
            weight.data.normal_(0, 0.6, generator=generator)
    return TrainedPolicy(actors, layout, sampled=sampled)


class Drifter(Policy):
    """Samples, and remembers in a dict. Its __init__ does not call the base class's."""

    sampled = True

    def __init__(self, options=3):
        self.options = options

    def initial_memory(self, worlds):
        return {"steps": np.ones(worlds, np.int64), "inner": {"total": np.zeros((worlds, len(self.layout.agents)))}}

    def act(self, obs, legal, memory, key):
        total = memory["inner"]["total"] + key.uniform(obs.shape[1])
        actions = (total.astype(int) + memory["steps"][:, None]) % self.options
        return actions, {"steps": memory["steps"] + 1, "inner": {"total": total}}


def rows(policy, env, episodes=8, **options):
    return evaluate(policy, env, episodes=episodes, seed=3, **options).episodes


def blocks(page, language="python"):
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def two_worlds(policy, env):
    """Play two episodes side by side from their first step, which `evaluate` does only once it has played one alone."""
    env = as_batched(env)
    player, step = Player(as_policy(policy), env), env.reset_worlds([0, 1])
    while step.running.any():
        step = env.step_batch(player.actions())


def plain_returns(choose, env, episodes):
    """Ann's return in each of the `episodes` of a table, in a PettingZoo loop. `choose()` makes an episode's policy."""
    returns = []
    for seed in episodes["seed"]:
        (observations, infos), act, total = env.reset(seed=int(seed)), choose(), 0.0
        while env.agents:
            actions = {agent: act(agent, observations[agent], infos[agent]) for agent in env.agents}
            observations, rewards, _, _, infos = env.step(actions)
            total += rewards.get("ann", 0)
        returns.append(total)
    assert len(set(returns)) > 2, "so few returns would not tell two policies apart"
    return pytest.approx(returns, rel=1e-4, abs=1e-4)


def shaken(module, seed=0, size=0.6):
    """`module`, with weights that are large enough for every input to sway its actions."""
    generator = torch.Generator().manual_seed(seed)
    for weight in module.parameters():
        weight.data.normal_(0, size, generator=generator)
    return module
