"""What every policy is, and the kinds that need no network."""

import contextlib
import copy
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any, Self

import numpy as np

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import BatchedEnv, chain, functions_in
from masa.core.checks import flag, suggests_keywords
from masa.core.choosing import random_actions
from masa.core.draws import Draws
from masa.core.fork import Fork
from masa.core.functions import UserFunction, obstacle
from masa.core.seeds import stream_id
from masa.core.teams import members
from masa.core.turn import Memory, Turn
from masa.policies.mixing import checked_act, checking


class Policy:
    """Chooses actions in many worlds at once. Subclass it and implement `act`."""

    layout: AgentSpaces
    """The spaces of the environment being played, set by `bind`."""
    agents: tuple[Any, ...]
    """The agents whose actions are wanted, set by `bind`."""
    sampled: bool | None = None
    """Whether actions are sampled or greedy, where that is known."""
    most_worlds: int | None = None
    """How many worlds the policy can keep apart, if there is a limit."""
    functions: Sequence[UserFunction] = ()
    """The user's plain functions that it calls."""
    keyed = False
    """Whether it is known to keep its state in `memory` and to draw from `key` alone, so that its episodes repeat."""
    is_served = False
    """Whether a server chooses its actions, which is checked for state of its own as a user's subclass is."""
    has_reset = False
    """Whether a user's subclass has a `reset()`, which is called before each episode."""
    _unbound: Any = None
    """For a bound copy of such a subclass, the user's own object. That one plays, since other code may refer to it."""
    _bound_names: Set[str] = frozenset()

    def __init_subclass__(cls) -> None:
        reset = getattr(cls, "reset", None)
        if callable(reset) and not getattr(reset, "__module__", "").startswith("masa."):
            cls.has_reset, cls.most_worlds = True, 1

    def bind(self, env: BatchedEnv, agents: Sequence[Any]) -> None:
        """Get ready to act for `agents` in `env`, or raise an error if the policy does not fit it."""
        self.layout, self.agents = env.layout, tuple(agents)
        for agent in agents if type(self).decide is Policy.decide and not isinstance(self, UniformPolicy) else ():
            env.layout.observations[env.layout.index[agent]].require_flat(type(self).__name__)

    def initial_memory(self, worlds: int) -> Any:
        """The memory at the start of an episode: None, an array [worlds, ...] or a dict of such arrays."""
        return None

    def act(self, obs: np.ndarray, legal: np.ndarray, memory: Any, key: Draws) -> tuple[np.ndarray, Any]:
        """Actions [N, A] or [N, A, M], and the next memory, from flat observations [N, A, D] and masks [N, A, K].

        Keep state only in `memory`, and take random numbers only from `key`, so that episodes repeat.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement act(obs, legal, memory, key).")

    def act_for(
        self, alive: np.ndarray, obs: np.ndarray, legal: np.ndarray, memory: Any, key: Draws
    ) -> tuple[np.ndarray, Any]:
        """`act`, for policies that need to know which agents are `alive` [N, A]."""
        return self.act(obs, legal, memory, key)

    def decide(self, turn: Turn, memory: Any, key: Draws) -> tuple[np.ndarray, Any]:
        """`act`, for policies that need more than the arrays."""
        given = turn.alive, turn.obs, turn.legal, memory, key
        if self.has_reset:
            with self._as_original() as own:
                # One that also labels or charges was reset with the environment, and has been called since.
                if turn.t[0] == 0 and not any(each.owner is own for each in functions_in(turn.env)):
                    own.reset()
                return own.act_for(*given)
        if turn.size > 1 and checking.get() and is_unwatched(self):
            return checked_act(self, *given)
        return self.act_for(*given)

    def white_box(self, env: BatchedEnv, agents: Sequence[Any]) -> Any:
        """The `DifferentiablePolicy` in this one that gives gradients for all of `agents`, bound to them, or None."""
        return None

    def bound(self, env: BatchedEnv, agents: Sequence[Any]) -> Self:
        """A shallow copy that is bound, so that one policy can play several parts at once.

        The copies of a subclass with a `reset()` leave the playing to the original.
        """
        (twin := copy.copy(self)).bind(env, agents)
        if self.has_reset:
            names = {name for name, each in vars(twin).items() if vars(self).get(name, twin) is not each}
            twin._unbound, twin._bound_names = self._unbound or self, {"layout", "agents", *names, *self._bound_names}
        return twin

    @contextlib.contextmanager
    def _as_original(self) -> Iterator[Any]:
        """The object that this is a bound copy of, which holds what `bind` has set for the length of the block."""
        own, names = vars(self._unbound or self), self._bound_names
        before = {name: own[name] for name in names & own.keys()}
        own.update({name: vars(self)[name] for name in names})
        try:
            yield self._unbound or self
        finally:
            vars(self).update({name: own.pop(name) for name in names})
            own.update(before)


def originals(policy: Policy) -> list[Policy]:
    """The user's subclasses with a `reset()` that play in a policy, each of which has one episode's state."""
    if isinstance(policy, Lineup):
        return [each for part in policy.parts for each in originals(part)]
    return [policy._unbound or policy] * policy.has_reset


def is_unwatched(policy: Policy) -> bool:
    """Whether it is a user's subclass or a server, so that only playing shows if it keeps worlds apart."""
    return not policy.keyed and (policy.is_served or not type(policy).__module__.startswith("masa."))


class UniformPolicy(Policy):
    """Every legal action is as likely as any other."""

    sampled = keyed = True

    def act(self, obs: np.ndarray, legal: np.ndarray, memory: None, key: Draws) -> tuple[np.ndarray, None]:
        return random_actions(self.layout, legal, key), None


def _check_call(function: Callable[..., Any], *names: str, **keywords: Any) -> None:
    signature = inspect.signature(function, follow_wrapped=False)
    try:
        signature.bind(*names, **keywords)
    except TypeError as error:
        raise TypeError(
            f"{getattr(function, '__qualname__', type(function).__name__)}{signature} cannot be called with "
            f"({', '.join([*names, *keywords])}): {error}. A policy is a function of `observations` and, if it wants "
            "them, `infos` and `env`; or a Policy with act(obs, legal, memory, key)."
        ) from None


class FunctionPolicy(Policy):
    """A function from a dict of observations to a dict of actions. It can also ask for `infos`, and its world's `env`.

    A function that might remember earlier calls, or read the environment in another way, plays one episode at a time,
    since episodes side by side would be mixed up in it. An object with a `reset()` method, or the owner of a bound
    method, always plays one at a time, and is reset before each.

    Args:
        stateless: Vouch that it keeps no state, as `masa.stateless` does.
        sampled: True if it draws random numbers of its own, so that its episodes are not expected to repeat.
    """

    @suggests_keywords
    def __init__(self, function: Callable[..., Any], *, stateless: bool = False, sampled: bool | None = None) -> None:
        self.function = function
        own = getattr(function, "sampled", None)
        self.sampled = (own if isinstance(own, bool) else None) if sampled is None else flag("sampled", sampled)
        asked = {name: None for name in ("infos", "env") if name in list(inspect.signature(function).parameters)[1:]}
        _check_call(function, "observations", **asked)
        self._call = UserFunction(function, "policy", ("observations", "infos", "env"), flag("stateless", stateless))
        self._call.is_random, self.keyed = bool(self.sampled), self._call.pure and not self._call.vouched
        self.functions, self.most_worlds = [self._call], None if self._call.pure else 1

    @property
    def described_as(self) -> Any:
        return self.function

    def bind(self, env: BatchedEnv, agents: Sequence[Any]) -> None:
        super().bind(env, agents)
        self.most_worlds = 1 if obstacle(self.functions, env.has_instances) else None
        self._resets = True
        self.leave_reset_to(functions_in(env))

    def leave_reset_to(self, earlier: Sequence[UserFunction]) -> None:
        """Do not reset an object that one of the `earlier` functions has already reset, and then called."""
        self._resets &= not any(each.owner is self._call.owner for each in earlier)

    def decide(self, turn: Turn, memory: None, key: Draws) -> tuple[np.ndarray, None]:
        layout, needs = self.layout, self._call.needs
        actions = np.zeros((turn.size, len(layout.agents), layout.slots), layout.action_dtype)
        if self._call.has_reset and self._resets and turn.t[0] == 0:
            self._call.reset(int(turn.step.seeds[0]))
        for row, (world, alive) in enumerate(zip(turn.worlds, turn.alive.tolist(), strict=True)):
            acting = [is_alive and agent in self.agents for agent, is_alive in zip(layout.agents, alive, strict=True)]
            if any(acting):
                seen = turn.env.observations(world)
                known = {
                    "observations": {agent: seen[agent] for a, agent in enumerate(layout.agents) if acting[a]},
                    "infos": "infos" in needs and turn.env.infos(world),
                    "env": "env" in needs and turn.env.instance(world),
                }
                layout.encode_actions(self._call(known), acting, actions[row])
        return actions, None


def _decided(policy: Policy, turn: Turn, memory: Any, key: Draws) -> tuple[Any, Any]:
    """`policy.decide`, checked because the actions of two worlds alone would unpack like a pair."""
    result = policy.decide(turn, memory, key)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(
            f"{type(policy).__name__}.act must return (actions, memory), not {type(result).__name__}. Without "
            "memory, return (actions, None)."
        )
    return result


class Lineup(Policy):
    """Different policies for different teams or agents, from a dict whose keys are their names."""

    def __init__(self, policies: Mapping[Any, Any]) -> None:
        self.policies = {name: as_policy(policy) for name, policy in policies.items()}
        self.parts = list(self.policies.values())
        modes = {policy.sampled for policy in self.parts}
        self.sampled = modes.pop() if len(modes) == 1 else None
        self.keyed = all(part.keyed for part in self.parts)
        self.functions = [function for part in self.parts for function in part.functions]
        self.most_worlds = min((p.most_worlds for p in self.parts if p.most_worlds), default=None)

    @property
    def described_as(self) -> Any:
        return self.policies

    def bind(self, env: BatchedEnv, agents: Sequence[Any]) -> None:
        super().bind(env, agents)
        named = {name: members(env.teams, name) for name in self.policies}
        for agent in agents:
            if (found := sum(agent in each for each in named.values())) != 1:
                raise ValueError(f"{agent!r} has {found} policies among {list(named)}. Give each agent exactly one.")
        own = {name: [agent for agent in agents if agent in named[name]] for name in named}
        # An object that keeps its state on itself is asked once a step, for all of its agents.
        first: dict[int, Any] = {}
        for name, policy in self.policies.items():
            if policy.has_reset and (earlier := first.setdefault(id(policy), name)) != name:
                own[earlier], own[name] = [a for a in agents if a in own[earlier] + own[name]], []
        self.parts = [policy.bound(env, own[name]) for name, policy in self.policies.items() if own[name]]
        self._masks = [env.layout.mask_of(part.agents) for part in self.parts]
        for index, part in enumerate(self.parts):
            if isinstance(part, FunctionPolicy):
                part.leave_reset_to([function for other in self.parts[:index] for function in other.functions])

    def initial_memory(self, worlds: int) -> dict[int, Any]:
        return {index: part.initial_memory(worlds) for index, part in enumerate(self.parts)}

    def decide(self, turn: Turn, memory: dict[int, Any], key: Draws) -> tuple[np.ndarray, dict[int, Any]]:
        actions, memory = np.zeros((turn.size, *self.layout.choices.shape), self.layout.action_dtype), dict(memory)
        for index, (part, mask) in enumerate(zip(self.parts, self._masks, strict=True)):
            # Each part gets the draws that it would get if it played alone.
            chosen, memory[index] = _decided(part, turn, memory[index], key.again())
            actions[:, mask] = self.layout.checked_actions(chosen, turn.alive & mask)[:, mask]
        return actions, memory

    def white_box(self, env: BatchedEnv, agents: Sequence[Any]) -> Any:
        boxes = [part.white_box(env, part.agents) for part in self.bound(env, agents).parts]
        return None if any(box is None for box in boxes) else boxes[0].joined(boxes[1:]).bound(env, agents)


def reset_state(policy: Policy, seed: int) -> None:
    """Call every `reset()` of the user's in a policy, as before an episode."""
    for function in policy.functions:
        function.reset(seed)
    for part in policy.parts if isinstance(policy, Lineup) else [policy]:
        if part.has_reset:
            with part._as_original() as own:
                own.reset()


_ADAPTERS = {
    "stable_baselines3": "from_sb3(model)",
    "tensordict": "from_torchrl(policy, env)",
    "benchmarl": "from_torchrl(experiment)",
    "onnxruntime": "from_onnx(path)",
}


def as_policy(policy: Any) -> Policy:
    if isinstance(policy, Policy):
        if callable(policy) and type(policy).act is Policy.act and type(policy).decide is Policy.decide:
            return FunctionPolicy(policy)
        _check_call(policy.act, "obs", "legal", "memory", "key")
        return policy
    if isinstance(policy, Mapping):
        return Lineup(policy)
    packages = {kind.__module__.partition(".")[0] for kind in type(policy).__mro__}
    for package in filter(packages.__contains__, _ADAPTERS):
        raise TypeError(f"{type(policy).__name__} is not a policy by itself. Use masa.policies.{_ADAPTERS[package]}.")
    if any(kind.__module__.startswith(("torch.nn", "torch.export")) for kind in type(policy).__mro__):
        raise TypeError(f"A torch module is not a policy by itself. Use TorchPolicy({type(policy).__name__}(...)).")
    if callable(policy) and not isinstance(policy, type):
        return FunctionPolicy(policy)
    hint = ""
    if isinstance(policy, str | os.PathLike):
        hint = " Use HttpPolicy(url)." if "://" in str(policy) else " To read a saved one, use load_policy(folder)."
        hint = " Use from_onnx(path)." if str(policy).endswith(".onnx") else hint
    elif isinstance(policy, type):
        hint = f" Make an instance: {policy.__name__}(...)."
    elif hasattr(policy, "predict"):
        hint = " Give TorchPolicy the modules of its actor, or call its predict() in a function."
    raise TypeError(f"Expected a Policy, or a function from observations to actions, not {policy!r}.{hint}")


class Player:
    """A policy at play in an environment: it keeps the policy's memory and checks its actions."""

    def __init__(self, policy: Policy, env: BatchedEnv, agents: Sequence[Any] | None = None, stream: str = "policy"):
        self.policy, self.env = policy.bound(env, env.layout.agents if agents is None else agents), env
        self._mask, self._stream = env.layout.mask_of(self.policy.agents), stream_id(stream)
        self.memory = Memory(self.policy.initial_memory)

    def fork(self, fork: Fork, env: BatchedEnv) -> "Player":
        """This player, with its memory, in `env`: the twin that `fork` has made of its environment."""
        for each in originals(self.policy):
            raise ValueError(f"{type(each).__name__} has a reset(), so its state cannot fork. Keep that in `memory`.")
        twin = copy.copy(self)
        twin.env, twin.memory = env, self.memory.fork(fork)
        return twin

    def choose(self, turn: Turn) -> np.ndarray:
        """[N, A, M] actions in the worlds of `turn`, zero for agents that are not this player's or not alive."""
        if len(turn.step.t) > (self.policy.most_worlds or len(turn.step.t)):
            raise ValueError(
                f"The policy can keep {self.policy.most_worlds} episode(s) apart, and {len(turn.step.t)} are running. "
                "Run fewer worlds, or subclass Policy and keep its state in `memory`."
            )
        actions, memory = _decided(self.policy, turn, self.memory.read(turn), turn.draws_of(self._stream))
        self.memory.write(turn, memory)
        if isinstance(self.policy, FunctionPolicy):
            return actions  # checked as it was encoded
        return self.env.layout.checked_actions(actions, turn.alive & self._mask)

    def actions(self) -> np.ndarray:
        """[W, A, M] actions for every running world."""
        turn = Turn(self.env, self.env.current.running)
        return turn.spread(self.choose(turn))


def adversaries_in(env: BatchedEnv) -> list[Player]:
    """The adversaries that the layers of a stack play."""
    layers = (layer for layer in chain(env) if isinstance(layer, BatchedEnv))
    return [each for layer in layers for each in vars(layer).values() if isinstance(each, Player)]
