"""Letting agents see how much of their budgets is left."""

from typing import Any

import numpy as np
from gymnasium import spaces

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import ByAgent, chain
from masa.core.step import Start, Step
from masa.wrappers.base import Wrapper

_KEY = "budgets_left"


def _is_vector(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1


def _extended(space: Any, size: int) -> spaces.Space:
    left = spaces.Box(-1, 1, (size,), np.float32)
    if _is_vector(space):
        low, high = np.concatenate([space.low, left.low]), np.concatenate([space.high, left.high])
        return spaces.Box(low, high, dtype=low.dtype)
    return spaces.Dict([*(space.items() if isinstance(space, spaces.Dict) else [("observation", space)]), (_KEY, left)])


class ObserveBudgets(Wrapper):
    """Adds to an agent's observation the share that is left of each budget it belongs to, from 1 down to -1.

    After those comes, for each of these budgets that has a rule, the agent's state in the rule's automaton: one-hot,
    or in binary where there are more than 32 states.

    A vector grows at its end. Any other observation is, or becomes, a dict that gains the key `budgets_left`.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if self.ledger is None:
            raise ValueError("ObserveBudgets needs budgets beneath it: ObserveBudgets(make_marl_env(...)).")
        if any(isinstance(layer, ObserveBudgets) for layer in chain(self.inner)):
            raise ValueError("This environment already shows its budgets. Apply ObserveBudgets once.")
        self._own = {a: own for a, row in enumerate(self.ledger.members) if len(own := np.flatnonzero(row))}
        shown, rules = self.observation_spaces, self.ledger.rules
        for a, own in self._own.items():
            size = len(own) + sum(rules[b].automaton.features.shape[1] for b in own.tolist() if b in rules)
            shown[self.layout.agents[a]] = _extended(self.layout.observations[a].space, size)
        self.layout = AgentSpaces(shown, self.action_spaces)

    def after_reset(self, step: Step, start: Start) -> Step:
        return self.after_step(step)

    def after_step(self, step: Step) -> Step:
        ledger = self.ledger
        assert ledger is not None
        left = ledger.left(ledger.charged(step))
        states = dict(zip(ledger.rules, ledger.rule_features(step.rule_states), strict=True)) if ledger.rules else {}
        obs = np.zeros((*step.alive.shape, self.layout.obs_size), self.layout.obs_dtype)
        obs[:, :, : step.obs.shape[2]] = step.obs
        for a, own in self._own.items():
            shown = (
                np.hstack([left[:, own], *(states[b][:, a] for b in own.tolist() if b in states)])
                if states
                else left[:, own]
            )
            obs[:, a, self.inner.layout.observations[a].size : self.layout.observations[a].size] = shown
        return step.replace(obs=obs)

    def observations(self, world: int) -> ByAgent:
        observations, obs = self.inner.observations(world), self.current.obs[world]
        for a in self._own:
            agent, inner, outer = self.layout.agents[a], self.inner.layout.observations[a], self.layout.observations[a]
            if agent in observations and _is_vector(inner.space):
                observations[agent] = outer.decode(obs[a])
            elif agent in observations:
                rest = (
                    observations[agent]
                    if isinstance(inner.space, spaces.Dict)
                    else {"observation": observations[agent]}
                )
                observations[agent] = {**rest, _KEY: obs[a, inner.size : outer.size].astype(np.float32)}
        return observations
