"""A Gymnasium environment with one entry for each agent in its spaces, as a PettingZoo ParallelEnv."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from masa.core.batched import ByAgent


class TupleEnv(ParallelEnv):
    """The agents are `agent_0` and on. As in a Gymnasium loop, all act and are rewarded until all are done."""

    def __init__(self, env: gymnasium.Env) -> None:
        seen: Any = env.observation_space
        acts: Any = env.action_space
        if not (all(isinstance(each, spaces.Tuple | list | tuple) for each in (seen, acts)) and len(seen) == len(acts)):
            raise TypeError(
                f"{env} is not a multi-agent environment. Its observation space and its action space must be Tuples "
                f"with an entry for each agent, not {type(seen).__name__} and {type(acts).__name__}."
            )
        self.env, self.render_mode = env, env.render_mode
        self.metadata = {**env.metadata, "name": env.spec.id if env.spec else type(env.unwrapped).__name__}
        self.possible_agents = [f"agent_{a}" for a in range(len(acts))]
        self.agents: list[str] = []
        self.observation_spaces, self.action_spaces = self._by_agent("spaces", seen), self._by_agent("spaces", acts)

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        if type(self.unwrapped).__module__.startswith("lbforaging."):
            for player in self.unwrapped.players:  # it avoids their old places, so a seed would not decide the episode
                player.position = None
        observations, info = self.env.reset(seed=seed, options=options)
        self.agents = list(self.possible_agents)
        return self._by_agent("observations", observations), self._infos(info)

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        agents = self.possible_agents
        observations, reward, terminated, truncated, info = self.env.step(tuple(actions[agent] for agent in agents))
        ended, cut = self._shared("terminations", terminated), self._shared("truncations", truncated)
        over = all(ended[agent] or cut[agent] for agent in agents)
        self.agents = [] if over else list(agents)
        ended, cut = ({agent: over and bool(flag) for agent, flag in flags.items()} for flags in (ended, cut))
        observations, rewards = self._by_agent("observations", observations), self._shared("rewards", reward)
        return observations, rewards, ended, cut, self._infos(info)

    def _by_agent(self, name: str, values: Any) -> ByAgent:
        if len(values) != len(self.possible_agents):
            raise ValueError(f"{self.env} gave {len(values)} {name} for its {len(self.possible_agents)} agents.")
        return dict(zip(self.possible_agents, values, strict=True))

    def _shared(self, name: str, value: Any) -> ByAgent:
        """Each agent's value, from one for each or from one for all."""
        is_listed = isinstance(value, list | tuple) or np.size(value) > 1
        return self._by_agent(name, value) if is_listed else dict.fromkeys(self.possible_agents, value)

    def _infos(self, info: Any) -> ByAgent:
        """Every agent gets the whole info, but only its own part of the entries that masa reads."""
        if not isinstance(info, Mapping):
            return self._by_agent("infos", info)
        infos = {agent: dict(info) for agent in self.possible_agents}
        for key in info.keys() & {"cost", "labels", "action_mask"}:
            if key == "cost" or any(np.iterable(each) and not isinstance(each, str) for each in info[key]):
                for agent, value in self._shared(f"entries of info[{key!r}]", info[key]).items():
                    infos[agent][key] = value
        return infos

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
