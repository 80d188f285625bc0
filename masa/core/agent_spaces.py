"""Where each agent's observations and actions lie in the arrays."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from masa.core.actions import ActionCodec
from masa.core.checks import unknown
from masa.core.observations import ObservationCodec


def _padded(rows: Sequence[Any], width: int, dtype: Any) -> np.ndarray:
    out = np.zeros((len(rows), width), dtype)
    for index, row in enumerate(rows):
        out[index, : len(row)] = row
    return out


class AgentSpaces:
    """The spaces of A agents, padded to D observed values, M action slots and K discrete options."""

    def __init__(self, observation_spaces: Mapping[Any, spaces.Space], action_spaces: Mapping[Any, spaces.Space]):
        self.agents = tuple(observation_spaces)
        self.index = {agent: a for a, agent in enumerate(self.agents)}
        self._everyone = list(enumerate(self.agents))
        self.observations = [ObservationCodec(agent, observation_spaces[agent]) for agent in self.agents]
        self.actions = [ActionCodec(agent, action_spaces[agent]) for agent in self.agents]

        self.obs_size = max(codec.size for codec in self.observations)
        self.obs_dtype = np.result_type(*{codec.dtype for codec in self.observations})
        self._plain = all(codec.is_vector and codec.space.dtype == self.obs_dtype for codec in self.observations)
        self.all_boxes = all(isinstance(codec.space, spaces.Box) for codec in self.observations)
        """Whether the flat observations hold all that the agents see."""
        self.obs_low = _padded([codec.low for codec in self.observations], self.obs_size, self.obs_dtype)
        self.obs_high = _padded([codec.high for codec in self.observations], self.obs_size, self.obs_dtype)
        self.measured = self.obs_low < self.obs_high
        """[A, D] the entries that an attack may move: no padding, masks, constants or discrete parts."""

        self.slots = max(codec.slots for codec in self.actions)
        self.action_dtype = np.result_type(*{codec.dtype for codec in self.actions})
        self.action_low = _padded([codec.low for codec in self.actions], self.slots, self.action_dtype)
        self.action_high = _padded([codec.high for codec in self.actions], self.slots, self.action_dtype)
        self.choices = _padded([codec.choices for codec in self.actions], self.slots, np.int64)
        """[A, M] the number of options in each slot; 0 in continuous slots and padding."""
        self.continuous = _padded([np.ones(codec.slots) for codec in self.actions], self.slots, bool)
        self.continuous &= self.choices == 0
        options = self.choices.sum(axis=1)
        self.all_legal = np.arange(options.max()) < options[:, None]
        """[A, K] the mask of an environment that has none."""
        self.outputs = int((options + self.continuous.sum(axis=1)).max())
        """The width of a network's output: a score for each option, then each continuous value."""

    def among(self, flags: np.ndarray, world: int) -> list[tuple[int, Any]]:
        """The place and the name of each agent whose entry in `flags` [W, A] is True in one world."""
        key = (flags if len(flags) == 1 else flags[world]).tobytes()
        return self._everyone if 0 not in key else list(itertools.compress(self._everyone, key))

    def mask_of(self, agents: Iterable[Any]) -> np.ndarray:
        """[A] True for these agents."""
        mask = np.zeros(len(self.agents), bool)
        mask[[self.index[agent] for agent in agents]] = True
        return mask

    def encode_actions(self, actions: Any, acting: Sequence[bool], out: np.ndarray) -> None:
        """Check one world's dict of actions and write those of the `acting` agents into `out` [A, M]."""
        if type(actions) is not dict and not isinstance(actions, Mapping):
            raise TypeError(f"Actions must be a dict from agent to action, not {actions!r}.")
        for agent in actions:
            if agent not in self.index:
                raise ValueError(unknown("agent", agent, self.agents))
        for a, agent in self._everyone:
            if acting[a]:
                if agent not in actions:
                    raise ValueError(f"There is no action for {agent!r}. Give one for every agent in env.agents.")
                self.actions[a].encode(actions[agent], out[a])

    def decode_actions(self, actions: np.ndarray, acting: Sequence[bool]) -> dict[Any, Any]:
        """One world's actions [A, M] as a dict over the `acting` agents."""
        return {agent: self.actions[a].decode(actions[a]) for a, agent in self._everyone if acting[a]}

    def decode_observations(self, obs: np.ndarray, agents: list[tuple[int, Any]]) -> dict[Any, Any]:
        """One world's observations [A, D] as new values, for some agents as `among` lists them."""
        codecs = self.observations
        if self._plain and obs.dtype == self.obs_dtype:
            obs = obs.copy()
            return {agent: obs[a, : codecs[a].size] for a, agent in agents}
        return {agent: codecs[a].decode(obs[a]) for a, agent in agents}

    def encode_observations(
        self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """One world's observations [1, A, D], and its action masks [1, A, K] if it has any."""
        out, legal = np.zeros((1, len(self.agents), self.obs_size), self.obs_dtype), None
        for a, agent in self._everyone:
            if agent not in observations:
                continue
            observation, info = observations[agent], infos.get(agent)
            self.observations[a].encode(observation, out[0, a])
            if type(observation) is np.ndarray and type(info) is dict and "action_mask" not in info:
                continue
            if (mask := self.actions[a].legal(observation, info)) is not None and mask.any():
                legal = self.all_legal[None].copy() if legal is None else legal
                legal[0, a, : len(mask)] = mask
        return out, legal

    def checked_actions(self, actions: Any, acting: np.ndarray) -> np.ndarray:
        """`actions` as a safe array [W, A, M] for kernels. [W, A] will do where each agent has one slot."""
        given = np.asarray(actions)
        shape = (*acting.shape, self.slots)
        if given.dtype.kind not in "biuf" or (given.shape != shape and (*given.shape, 1) != shape):
            raise ValueError(f"Actions must be numbers of shape {shape}; got {given.dtype} of shape {given.shape}.")
        checked = np.array(given, self.action_dtype, order="C").reshape(shape)
        from masa.core.validity import first_invalid

        w, a = first_invalid(checked, acting, self.choices)
        if w >= 0:
            codec = self.actions[a]
            raise ValueError(f"The action {given[w, a]} of {codec.agent!r} is not in its space, {codec.space}.")
        return checked

    def clipped(self, actions: np.ndarray) -> np.ndarray:
        """Actions [N, A, M] with continuous values moved within their bounds."""
        return actions.clip(self.action_low, self.action_high) if self.continuous.any() else actions

    def signature(self, agent: Any) -> dict[str, Any]:
        """What a network must know of an agent's spaces, as JSON."""
        observation, action = self.observations[self.index[agent]], self.actions[self.index[agent]]
        bounds = zip(action.low[len(action.choices) :], action.high[len(action.choices) :], strict=True)
        return {
            "inputs": observation.size,
            "choices": list(action.choices),
            "bounds": [[float(x) if np.isfinite(x) else None for x in pair] for pair in bounds],
        }
