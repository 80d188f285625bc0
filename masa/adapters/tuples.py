"""A Gymnasium environment with one entry for each agent in its spaces, as a PettingZoo ParallelEnv."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from masa.adapters.translated import TranslatedEnv
from masa.core.batched import ByAgent


class TupleEnv(TranslatedEnv):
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
        self._adopt_declarations()

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        if type(self.unwrapped).__module__.startswith("lbforaging."):
            for player in self.unwrapped.players:  # it avoids their old places, so a seed would not decide the episode
                player.position = None
        observations, info = self.env.reset(seed=seed, options=options)
        self.agents = list(self.possible_agents)
        return self._by_agent("observations", observations), self._infos(info)

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        agents = self.possible_agents
        result = self.env.step(tuple(actions[agent] for agent in agents))
        if len(result) != 5:
            raise TypeError(
                f"step() of {self.env} returned {len(result)} values. It must return observations, reward, terminated, "
                "truncated and info. The old Gym's `done` is `terminated`, or `truncated` at a time limit."
            )
        observations, reward, terminated, truncated, info = result
        ended, cut = self._flags("terminations", terminated), self._flags("truncations", truncated)
        over = all(ended[agent] or cut[agent] for agent in agents)
        self.agents = [] if over else list(agents)
        ended, cut = ({agent: over and flag for agent, flag in flags.items()} for flags in (ended, cut))
        observations, rewards = self._by_agent("observations", observations), self._shared("rewards", reward)
        return observations, rewards, ended, cut, self._infos(info)

    def _flags(self, name: str, value: Any) -> dict[str, bool]:
        # A list that holds False is itself true.
        return {agent: bool(np.asarray(flag).item()) for agent, flag in self._shared(name, value).items()}

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def close(self) -> None:
        self.env.close()
