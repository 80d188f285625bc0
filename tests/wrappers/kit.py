"""Victims that need no training, and a way to build any attack from the names of its parameters."""

import inspect

import numpy as np
import torch

from masa import make_marl_env
from masa.adapters.foreign import as_batched
from masa.policies import Policy, TorchPolicy
from masa.policies.base import UniformPolicy
from masa.wrappers.base import innermost
from masa.wrappers.registry import attack_specs

ATTACKS = attack_specs()
STRENGTHS = {"sigma": 0.5, "epsilon": 0.5, "probability": 0.6, "delay": 2, "traitors": 1}


class Always(Policy):
    """Plays one option, or one for each agent."""

    def __init__(self, option):
        self.option = option

    def act(self, obs, legal, memory, key):
        return np.broadcast_to(self.option, obs.shape[:2]), None


def chicken(rounds=10, **arguments):
    return make_marl_env("chicken_matrix", env_kwargs={"max_moves": rounds}, **arguments)


def linear(weight, bias=0.0):
    weight = torch.tensor(np.array(weight), dtype=torch.float32)
    module = torch.nn.Linear(*weight.shape[::-1])
    module.load_state_dict({"weight": weight, "bias": torch.zeros(len(weight)) + torch.tensor(bias)})
    return module


def arbitrary_victim(env):
    """A white-box policy with fixed random weights that fits any environment."""
    layout, generator = as_batched(env).layout, np.random.default_rng(0)
    modules = {
        seen.agent: linear(generator.normal(size=(sum(moves.choices) + moves.continuous, seen.size)) / 4, 0.5)
        for seen, moves in zip(layout.observations, layout.actions, strict=True)
    }
    return TorchPolicy(modules, sampled=bool(layout.choices.any()))


def kind_of(attack):
    return ATTACKS[attack].build


def parameters_of(attack):
    return inspect.signature(kind_of(attack)).parameters


def _other_factors(env):
    layer = as_batched(env)
    ranges = {name: (each.low, each.high) for name, each in layer.factors.items()}
    return {name: high for name, (_, high) in getattr(innermost(layer), "factor_ranges", ranges).items()}


def attacked(attack, env, **given):
    """`env` under the named attack, with a fair value for each parameter that is not `given`."""
    makers = {"victim": arbitrary_victim, "adversary": lambda _: UniformPolicy(), "factors": _other_factors}
    wanted = parameters_of(attack).keys() - given.keys()
    spec = ATTACKS[attack]
    strength = max(spec.strengths) if spec.each_agent else STRENGTHS.get(spec.strength, max(spec.strengths))
    usual = {
        name: value
        for name, value in {spec.strength: strength, "iterations": 2, "effort": 20}.items()
        if name in wanted
    }
    usual |= {"objective": "reward"} if "objective" in wanted and not as_batched(env).budgets else {}
    return kind_of(attack)(env, **usual, **{name: makers[name](env) for name in wanted & makers.keys()}, **given)
