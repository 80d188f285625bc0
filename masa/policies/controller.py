"""Playing any policy in a plain PettingZoo loop."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from masa.adapters.foreign import as_batched
from masa.core.checks import known_agents
from masa.core.seeds import seed_or_random
from masa.core.turn import Turn
from masa.policies.base import Player, as_policy


class Controller:
    """Any policy as a function from one environment's observations to actions, for a PettingZoo loop of your own.

    Args:
        policy: Anything that `evaluate` takes.
        env: The environment that the loop steps. It gives the spaces, and is neither reset nor stepped here.
        agents: Those to act for; by default, all.
    """

    def __init__(self, policy: Any, env: Any, agents: Any = None) -> None:
        self._env = as_batched(env)
        wanted = None if agents is None else known_agents(agents, self._env.layout.agents)
        self._player = Player(as_policy(policy), self._env, wanted)
        self._instance = lambda world: self._env.instance(world) if env is self._env else env
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Before each episode: clear the policy's memory, and seed any sampling."""
        self._seeds, self._t = np.array([seed_or_random(seed)]), 0

    def __call__(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any] | None = None) -> dict[Any, Any]:
        """Actions for the living agents, whose `observations` these are. Pass `infos` if the action masks are there."""
        layout, infos = self._env.layout, infos or {}
        known_agents(observations, layout.agents)
        obs, legal = layout.encode_observations(observations, infos)
        alive = layout.mask_of(observations)
        step = SimpleNamespace(
            t=np.array([self._t]), obs=obs, legal=legal, alive=alive[None], seeds=self._seeds, keys=self._seeds
        )
        world = SimpleNamespace(
            current=step,
            layout=layout,
            observations=lambda _: observations,
            infos=lambda _: infos,
            instance=self._instance,
        )
        actions = self._player.choose(Turn(cast(Any, world), None))
        self._t += 1
        return layout.decode_actions(actions[0], alive & layout.mask_of(self._player.policy.agents))
