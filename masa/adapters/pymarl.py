"""Anybody's PyMARL environment as a PettingZoo ParallelEnv."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from masa.adapters.pymarl_driver import Driver, View
from masa.adapters.translated import FORKING, TranslatedEnv
from masa.core.actions import ActionCodec
from masa.core.batched import ByAgent
from masa.core.checks import known_agents, suggests_keywords
from masa.core.masked_actions import MaskedDiscrete, illegal_action


class PyMARLEnv(TranslatedEnv):
    """Wraps an instance of a `MultiAgentEnv`. Its agents, `agent_0` and on, all stay to the end.

    Each agent's info holds its `action_mask` and, after a step, a copy of the environment's info. The interface has no
    labels, so give the environment or `make_marl_env` a `label_fn`.

    Args:
        env: The environment.
        reseed: `reseed(env, seed)` is called before each seeded reset, and must make the seed decide the episode. It is
            not needed where `reset` takes a `seed`, as in EPyMARL. With neither, runs are compared unpaired.
    """

    render_mode = None

    @suggests_keywords
    def __init__(self, env: Any, reseed: Callable[[Any, int], Any] | None = None) -> None:
        if not (reseed is None or callable(reseed)):
            raise TypeError(f"reseed must be a function of the environment and a seed, not {reseed!r}.")
        driver = self._driver = Driver(env)
        self.env, self.reseed, self.repeatable = env, reseed, reseed is not None or driver.takes_seed
        self.metadata = {"name": type(env).__name__, "render_modes": []}
        agents = self.possible_agents = [f"agent_{a}" for a in range(driver.agents)]
        self.agents: list[str] = []
        self._masks = np.ones((driver.agents, driver.actions), np.int8)
        self.observation_spaces = {agent: spaces.Box(-np.inf, np.inf, driver.obs_shape) for agent in agents}
        self.action_spaces = {agent: MaskedDiscrete(self._masks, a) for a, agent in enumerate(agents)}
        self.state_space = spaces.Box(-np.inf, np.inf, driver.state_shape)
        self._codecs = [ActionCodec(agent, space) for agent, space in self.action_spaces.items()]
        self._state: np.ndarray | None = None
        self._adopt_declarations(but=(*FORKING, "state", "state_space"))  # its get_state() is what critics see

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        self.agents = []
        if self.reseed is not None and seed is not None:
            self.reseed(self.env, seed)
        shown = self._shown(self._driver.reset(None if self.reseed else seed), {})
        self.agents = list(self.possible_agents)
        return shown

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise RuntimeError("No episode is running. Call reset() first.")
        chosen, agents = self._checked(actions), self.agents
        self.agents = []  # a step that fails ends the episode
        view, result = self._driver.step(chosen)
        self.agents = [] if result.terminated or result.truncated else agents
        observations, infos = self._shown(view, result.info)
        rewards = dict(zip(agents, result.reward.tolist(), strict=True))
        terminations, truncations = dict.fromkeys(agents, result.terminated), dict.fromkeys(agents, result.truncated)
        return observations, rewards, terminations, truncations, infos

    def _checked(self, actions: Mapping[str, Any]) -> np.ndarray:
        if missing := [agent for agent in self.agents if agent not in actions]:
            raise ValueError(f"There is no action for {missing}. PyMARL's agents all act to the end, even when dead.")
        known_agents(actions, self.agents)
        chosen = np.zeros((len(self.agents), 1), np.int64)
        for agent, codec, own, mask in zip(self.agents, self._codecs, chosen, self._masks, strict=True):
            codec.encode(actions[agent], own)
            if not mask[own[0]]:
                raise illegal_action(agent, own[0], mask)
        return chosen[:, 0]

    def _shown(self, view: View, info: dict[str, Any]) -> tuple[ByAgent, ByAgent]:
        # An agent must send something, so one with no available action may send any.
        self._masks[:], self._state = view.legal | ~view.legal.any(axis=1, keepdims=True), view.state
        agents, own = self.possible_agents, self._infos(info)
        infos = {agent: own[agent] | {"action_mask": self._masks[a].copy()} for a, agent in enumerate(agents)}
        return dict(zip(agents, view.obs, strict=True)), infos

    def state(self) -> np.ndarray:
        if self._state is None:
            raise RuntimeError("The environment has not been reset. Call reset() first.")
        return self._state.copy()

    def close(self) -> None:
        # PyMARL's base class leaves close() unimplemented, and an environment with nothing to release may too.
        with contextlib.suppress(NotImplementedError):
            getattr(self.env, "close", lambda: None)()
