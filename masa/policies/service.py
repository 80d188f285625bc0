"""Answering the protocol's requests with a policy, apart from any HTTP."""

import base64
import copy
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from masa.adapters.foreign import as_batched
from masa.core.checks import known_agents, unknown
from masa.core.draws import Draws
from masa.core.space_json import layout_to_json
from masa.policies.base import Policy, as_policy
from masa.policies.protocol import Request
from masa.policies.trained import TrainedPolicy


class PolicyFailedError(RuntimeError):
    """The request was sound, and the policy could not answer it."""


def _arrays(memory: Any) -> dict[tuple[Any, ...], np.ndarray]:
    """The arrays in a policy's memory, by the keys that lead to each."""
    if isinstance(memory, dict):
        return {(key, *path): array for key, part in memory.items() for path, array in _arrays(part).items()}
    return {} if memory is None else {(): np.asarray(memory)}


def _record(memory: Any) -> np.dtype:
    """One world's memory as a record. Its bytes travel as base64, which is exact and far quicker than numbers."""
    return np.dtype([("", array.dtype, array.shape[1:]) for array in _arrays(memory).values()])


def _packed(memory: Any, fresh: Any) -> list[str] | None:
    record, arrays, expected = _record(fresh), _arrays(memory), _arrays(fresh)
    if arrays.keys() != expected.keys() or any(arrays[path].shape != each.shape for path, each in expected.items()):
        raise ValueError("Memory must keep the form that initial_memory(worlds) gives it.")
    if not expected:
        return None
    records = np.zeros(len(next(iter(expected.values()))), record)
    for index, path in enumerate(expected):
        np.copyto(records[f"f{index}"], arrays[path], casting="safe")
    return [base64.b64encode(each.tobytes()).decode() for each in records]


def _restore(texts: list[Any], memory: Any) -> None:
    """Write what the client sent into a fresh `memory`, in the worlds whose episode is under way."""
    record, rows = _record(memory), [w for w, text in enumerate(texts) if text is not None]
    if not rows:
        return
    try:
        pieces = [base64.b64decode(texts[w], validate=True) for w in rows]
        records = np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces]).view(record)
        if {len(piece) for piece in pieces} != {record.itemsize}:
            raise ValueError(f"each entry must hold {record.itemsize} bytes")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"memory is not from this policy ({error}). Send null, or what the last reply held."
        ) from error
    for index, array in enumerate(_arrays(memory).values()):
        array[rows] = records[f"f{index}"]


class Service:
    """A policy and its spaces. A request that does not fit them is a ValueError."""

    def __init__(self, policy: Any, env: Any = None) -> None:
        self.policy = as_policy(policy)
        if type(self.policy).decide is not Policy.decide or self.policy.is_served:
            raise TypeError(
                f"Only a trained policy, a TorchPolicy or a Policy with act() can be served, not {policy!r}. Make it "
                "one of those, or write a server of your own for it."
            )
        if self.policy.has_reset:
            raise TypeError(
                f"{type(policy).__name__} has a reset(), so it keeps an episode's state on itself, and a server is "
                "not told when one begins. Keep that state in `memory`, and remove reset()."
            )
        if env is None and not isinstance(self.policy, TrainedPolicy):
            raise TypeError(
                f"{type(self.policy).__name__} does not know its spaces. Give its environment as env= or ENV."
            )
        self._env = None if env is None else as_batched(env)
        self.layout = self.policy.layout if self._env is None else self._env.layout
        own = set(map(str, self.policy.agents if isinstance(self.policy, TrainedPolicy) else self.layout.agents))
        self._agents = {str(agent): agent for agent in self.layout.agents if str(agent) in own}
        self._index = {str(agent): a for a, agent in enumerate(self.layout.agents)}
        # One copy plays on from request to request. A new one for each would forget whatever the policy keeps on
        # itself, and so play as another policy, with nothing for the client's checks to notice.
        self._bound = functools.lru_cache(16)(self._bind)
        if _record(self._bind(tuple(self._agents.values()), None).initial_memory(1)).hasobject:
            raise TypeError(f"The memory of {type(self.policy).__name__} holds Python objects. Use arrays of numbers.")

    def describe(self) -> dict[str, Any]:
        sampled = None if self.policy.sampled is None else bool(self.policy.sampled)
        return {"protocol": 1, "sampled": sampled, "agents": list(self._agents), "spaces": layout_to_json(self.layout)}

    def _bind(self, agents: tuple[Any, ...], sampled: bool | None) -> Policy:
        """A copy that acts for these agents. Its owner may switch `sampled`, which therefore keys the copies too."""
        if self._env is not None:
            return self.policy.bound(self._env, agents)
        twin = copy.copy(self.policy)
        assert isinstance(twin, TrainedPolicy)
        twin.bind_spaces(self.layout, agents)
        return twin

    def _fill(self, field: str, given: Mapping[str, Any], out: np.ndarray, widths: list[int]) -> np.ndarray:
        """Write each agent's rows into `out` [N, A, ...]. Without `widths`, a row is one value."""
        for name, rows in given.items():
            if name not in self._index:
                raise ValueError(f"In {field}: {unknown('agent', name, self._index)}")
            a = self._index[name]
            if len(rows) != len(out) or (widths and set(map(len, rows)) != {widths[a]}):
                each = f", each of {widths[a]} values" if widths else ""
                raise ValueError(f"{field} of {name!r} must have as many entries as seeds, {len(out)}{each}.")
            with np.errstate(over="ignore"):
                out[(slice(None), a, slice(widths[a])) if widths else (slice(None), a)] = rows
        return out

    def answer(self, request: Request) -> dict[str, Any]:
        layout, worlds = self.layout, len(request.seeds)
        agents = [self._agents[name] for name in known_agents(request.agents, list(self._agents))]
        if missing := [name for name in self._index if name not in request.observations]:
            raise ValueError(f"There are no observations for {missing}. Send those of every agent.")
        texts = [None] * worlds if request.memory is None else request.memory
        if {len(request.steps), len(texts), *map(len, request.observations.values())} != {worlds}:
            raise ValueError(
                f"steps, memory and each agent's observations must have as many entries as seeds, {worlds}."
            )
        obs = np.zeros((worlds, len(layout.agents), layout.obs_size), layout.obs_dtype)
        self._fill("observations", request.observations, obs, [codec.size for codec in layout.observations])
        if not np.isfinite(obs).all():
            raise ValueError(f"An observation is too large for {obs.dtype}.")
        legal = layout.all_legal[None].repeat(worlds, axis=0)
        self._fill("masks", request.masks, legal, layout.all_legal.sum(axis=1).tolist())
        alive = self._fill("alive", request.alive, np.ones(obs.shape[:2], bool), [])
        policy = self._bound(tuple(agents), self.policy.sampled)
        fresh = policy.initial_memory(worlds)
        memory = copy.deepcopy(fresh)
        _restore(texts, memory)
        key = Draws(np.array(request.seeds, np.int64), np.array(request.steps, np.int64), request.stream)
        try:
            chosen, memory = policy.act_for(alive, obs, legal, memory, key)
            actions, packed = layout.checked_actions(chosen, alive & layout.mask_of(agents)), _packed(memory, fresh)
        except Exception as error:
            raise PolicyFailedError(f"The policy failed with {type(error).__name__}: {error}") from error
        columns = {str(agent): layout.index[agent] for agent in agents}
        decoded = {name: [layout.actions[a].decode(row) for row in actions[:, a]] for name, a in columns.items()}
        return {"actions": decoded, "memory": packed}
