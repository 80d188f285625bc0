"""One observation space and one action space for unlike agents, as outside trainers need."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, PadActionSpaceParallelV1, PadObservationsParallelV1

from masa.core.batched import ByAgent


def padded(env: Any) -> Any:
    """`env` with the same spaces for all agents. An action mask forbids the actions that padding has added."""
    for kind, pad in (("action", _PaddedActions), ("observation", _PaddedObservations)):
        own = {agent: getattr(env, f"{kind}_space")(agent) for agent in env.possible_agents}
        if any(space != own[env.possible_agents[0]] for space in own.values()):
            try:
                env = pad(env)
            except AssertionError as error:
                raise ValueError(
                    f"The {kind} spaces {own} cannot be padded to one ({error}). Wrap the stack so that they are all "
                    "Discrete, or all Boxes of one dtype and number of dimensions."
                ) from error
    return env


def _covering(own: list[Any]) -> spaces.Space:
    """The space that these are all padded to, part by part."""
    first = own[0]
    if all(each == first for each in own):
        return first
    if all(isinstance(each, spaces.Dict) and each.keys() == first.keys() for each in own):
        return spaces.Dict([(key, _covering([each[key] for each in own])) for key in first])
    if all(isinstance(each, spaces.Tuple) and len(each) == len(first) for each in own):
        return spaces.Tuple(_covering(list(parts)) for parts in zip(*own, strict=True))
    own = [spaces.Box(0, 1, each.shape, np.int8) if isinstance(each, spaces.MultiBinary) else each for each in own]
    holder = ParallelEnv()
    holder.possible_agents, holder.observation_space = range(len(own)), own.__getitem__
    return PadObservationsParallelV1(holder).observation_space(0)


def _filled(space: spaces.Space, value: Any) -> Any:
    """`value` with zeros at the end of each axis, up to the shapes in `space`."""
    if isinstance(space, spaces.Dict):
        return {key: _filled(part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_filled, space.spaces, value))
    if not isinstance(space, spaces.Box) or np.shape(value) == space.shape:
        return value
    return np.pad(value, [(0, new - old) for new, old in zip(space.shape, np.shape(value), strict=True)])


class _Changed(BaseParallelWrapper):
    """A wrapper that changes each agent's observation and info."""

    def changed(self, agent: Any, value: Any, is_info: bool) -> Any:
        raise NotImplementedError

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[ByAgent, ByAgent]:
        observations, infos = super().reset(seed, options)
        return self._all(observations, False), self._all(infos, True)

    def step(self, actions: ByAgent) -> tuple[Any, ...]:
        observations, *outcome, infos = super().step(actions)
        return self._all(observations, False), *outcome, self._all(infos, True)

    def _all(self, values: ByAgent, is_info: bool) -> ByAgent:
        return {agent: self.changed(agent, value, is_info) for agent, value in values.items()}


class _PaddedObservations(_Changed):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._space = _covering([env.observation_space(agent) for agent in env.possible_agents])

    def observation_space(self, agent: Any) -> spaces.Space:
        return self._space

    def changed(self, agent: Any, value: Any, is_info: bool) -> Any:
        return value if is_info else _filled(self._space, value)


class _PaddedActions(_Changed, PadActionSpaceParallelV1):
    def observation_space(self, agent: Any) -> spaces.Space:
        space, actions = self.env.observation_space(agent), self.action_space(agent)
        if not (isinstance(space, spaces.Dict) and "action_mask" in space.spaces and hasattr(actions, "n")):
            return space
        mask = spaces.Box(0, 1, (actions.n,), space["action_mask"].dtype)  # type: ignore[arg-type]
        return spaces.Dict(list((space.spaces | {"action_mask": mask}).items()))

    def changed(self, agent: Any, value: Any, is_info: bool) -> Any:
        actions = self.action_space(agent)
        if not (isinstance(value, Mapping) and value.get("action_mask") is not None and hasattr(actions, "n")):
            return value
        mask, before = np.asarray(value["action_mask"]), self.env.action_space(agent).start - actions.start
        return {**value, "action_mask": np.pad(mask, (before, actions.n - before - len(mask)))}
