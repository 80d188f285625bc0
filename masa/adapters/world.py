"""One instance of somebody else's ParallelEnv, read into arrays."""

import copy
import functools
import inspect
import math
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.utils import EzPickle

from masa.adapters.instances import Instance
from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import BatchedEnv, ByAgent, chain
from masa.core.checks import plain, unknown
from masa.core.evidence import screened
from masa.core.step import Step

_RESULTS = ("observations", "rewards", "terminations", "truncations", "infos")
_TRUTH = ("returns", "spent", "charges", "budget_spent", "rule_states", "rule_progress")
_FLOATS, _ONE = frozenset({float, np.float64}), np.array(1)


def wrapper_named(env: Any, *names: str) -> Any:
    """The outermost part of `env` whose class name, without case or separators, begins with one of `names`.

    PettingZoo and SuperSuit have several classes for each wrapper, and importing SuperSuit to compare is slow.
    """
    return next((each for each in chain(env) if plain(type(each).__name__).startswith(names)), None)


def declared(env: Any, name: str) -> Any:
    """The attribute `name` of the outermost part of `env` that has it, or None."""
    return next((found for each in chain(env) if (found := getattr(each, name, None)) is not None), None)


def has_own(env: Any, name: str) -> bool:
    """Whether `env` has this attribute itself. One that a wrapper forwards knows nothing of the wrapper."""
    return inspect.getattr_static(env, name, None) is not None


def detached(value: Any) -> Any:
    """`value` in containers and arrays of its own, since many environments write each step into the same ones."""
    if type(value) is dict:
        return {key: each.copy() if type(each) is np.ndarray else detached(each) for key, each in value.items()}
    if isinstance(value, np.ndarray) or type(value) is set:
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(map(detached, value))
    if isinstance(value, dict):
        twin = copy.copy(value)
        twin.update({key: detached(each) for key, each in value.items()})
        return twin
    return value


def _generators(owner: Any, depth: int) -> Iterator[Any]:
    """The random generators among the attributes of `owner`, and of what those hold, down to this depth."""
    if isinstance(owner, random.Random | np.random.Generator | np.random.RandomState):
        yield owner
    elif depth and not (inspect.ismodule(owner) or inspect.isclass(owner)):
        parts = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
        for part in owner if isinstance(owner, list | tuple) else parts.values():
            yield from _generators(part, depth - 1)


class ForeignFrame(NamedTuple):
    """What an instance last returned, both as it came and as a one-world `Step`."""

    step: Step
    observations: Mapping[Any, Any]
    outcome: tuple[ByAgent, ByAgent, ByAgent]
    infos: Mapping[Any, Any]
    agents: list[Any]
    absent: set[Any]
    """The agents that took no part in the step, though a black-death wrapper shows them."""
    hides_steps: bool
    """Whether a foreign wrapper has stepped or reset one of our layers more often than it has shown."""

    @property
    def obs(self) -> np.ndarray:
        return self.step.obs


class ForeignWorld(Instance):
    """Plays `own`, or else an environment from `make`. Episodes with other factors get one that is made with those."""

    can_be_copied = True
    _kinds: tuple[type, ...] = ()
    """The types of a step's results that have been found to be dicts, since that check is slow."""

    def __init__(self, make: Callable[..., Any] | None, layout: AgentSpaces, own: Any = None) -> None:
        self._make, self.layout, self._own = make, layout, own
        self._factors: Mapping[str, Any] | None = None
        self.unread = False
        """Whether the environment has taken a step that could not be read."""
        if own is not None:
            self._set_up({})

    def _set_up(self, factors: Mapping[str, Any]) -> None:
        if factors == self._factors:
            return
        if self._factors is not None and self.env is not self._own:
            self.env.close()
        self._factors = None
        self.env: Any = self._make(**factors) if self._make and (factors or self._own is None) else self._own
        ours = [each for each in chain(self.env) if isinstance(each, BatchedEnv)]
        self._factors, self.nested = factors, ours[0] if ours else None
        self._holds_truth = any(each.ledger or each.is_attack for each in ours)
        # EzPickle rebuilds an environment from its arguments, so a copy must play the episode again.
        self.copies_keep_state = not any(isinstance(each, EzPickle) for each in chain(self.env))
        # Beneath an adapter of ours the instance may be idle, while another plays in a worker.
        self._adapter: Any = next((each for each in ours if each.has_instances and "make" in vars(each)), None)
        wrapper = wrapper_named(self.env, "blackdeath")
        is_beneath = any(each is wrapper for each in chain(self._adapter))
        self._mortal: Any = None if is_beneath else getattr(wrapper, "env", None)
        """The environment inside a black-death wrapper, whose `agents` lists only those that are really there."""

    def reset(self, seed: int, options: dict[str, Any] | None, factors: Mapping[str, Any], t: int = 0) -> ForeignFrame:
        self._set_up(factors)
        result = self.env.reset(seed=seed, options=options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Mapping)):
            raise TypeError(f"reset() of {self.env} must return (observations, infos), two dicts; got {result!r}.")
        self._seen, self.unread = [False] * len(self.layout.agents), False
        self._quiet: Any = None
        self._nested_seed = self.nested and self.nested.current.seeds[0]
        frame = self._frame(result[0], ({}, {}, {}), result[1] or {}, set(), None, np.array([seed]))
        frame.step.t[0] = t
        if not frame.step.running[0]:
            raise ValueError(f"{self.env} has no agents after reset(). It must set `agents` there.")
        return frame

    def step(self, actions: np.ndarray) -> ForeignFrame:
        last = self._step
        absent = set() if self._mortal is None else set(self._mortal.possible_agents) - set(self._mortal.agents)
        result = self.env.step(self.layout.decode_actions(actions, last.alive[0].tolist()))
        absent, self.unread = absent and absent - set(self._mortal.agents), True
        if self._adapter is not None:
            absent |= self._adapter.frames[0].absent
        if not (isinstance(result, tuple | list) and len(result) == 5):
            found = f"{len(result)} values" if isinstance(result, tuple | list) else type(result).__name__
            raise TypeError(f"step() of {self.env} returned {found}. It must return {', '.join(_RESULTS)}.")
        observations, rewards, terminations, truncations, infos = result
        infos = infos or {}
        if tuple(map(type, result)) != self._kinds:
            for name, value in zip(_RESULTS, (*result[:4], infos), strict=True):
                if not isinstance(value, Mapping):
                    raise TypeError(f"The {name} from step() of {self.env} must be a dict by agent, not {value!r}.")
            self._kinds = tuple(map(type, result))
        frame = self._frame(observations, (rewards, terminations, truncations), infos, absent, last, last.seeds)
        self.unread = False
        return frame

    def get_state(self) -> Any:
        return copy.deepcopy(self.env.get_state()), self._factors, self._step, self._seen.copy(), list(self.env.agents)

    def set_state(self, state: Any, key: int | None) -> None:
        own, factors, step, seen, agents = state
        if factors != self._factors:
            self.reset(int(step.seeds[0]), None, factors)  # many environments build their parts only then
        takes_seed = "seed" in inspect.signature(self.env.set_state).parameters
        self.env.set_state(copy.deepcopy(own), **({"seed": key % 2**31} if takes_seed and key is not None else {}))
        self._step, self._seen, self._quiet, self.env.agents = step, seen.copy(), None, list(agents)

    def skip_draws(self) -> None:
        """Move on the global random generators and the environment's own, so that what is drawn next differs."""
        for generator in [random, np.random, *(each for part in chain(self.env) for each in _generators(part, 3))]:
            generator.random()
        if torch := sys.modules.get("torch"):
            torch.rand(1)

    def read(self, path: tuple[str, ...]) -> list[Any]:
        """The attribute at `path` in a list, which is empty for a method or an environment: those stay here."""
        value = self._at(path)
        return [] if callable(value) or hasattr(value, "step") else [value]

    def run(self, path: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._at(path)(*args, **kwargs)

    def _at(self, path: tuple[str, ...]) -> Any:
        return functools.reduce(getattr, path, self.env)

    def run_own(self, name: str, agent: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Call this instance's own `label_fn` or `cost_fn`, which may be a dict with one for each agent."""
        function = declared(self.env, name)
        return (function[agent] if isinstance(function, Mapping) else function)(*args, **kwargs)

    def screen(self, attributes: set[str]) -> None:
        """Refuse NaN in those attributes of the environment, and of its parts, that a function is about to read."""
        for part in chain(self.env):
            for name in attributes.intersection(getattr(part, "__dict__", ())):
                screened([vars(part)[name]], f"The environment's attribute {name}", attributes)

    def picture(self) -> np.ndarray | None:
        if getattr(self.env, "render_mode", None) == "rgb_array":
            return np.array(self.env.render())
        return None if self.nested is None else self.nested.picture(0)

    def close(self) -> None:
        if self._factors is not None:
            self.env.close()

    def _frame(
        self, observations: Any, outcome: Any, infos: Any, absent: set[Any], last: Step | None, seeds: np.ndarray
    ) -> ForeignFrame:
        step = self._step = self._read(observations, outcome, infos, last, seeds)
        inner = self.nested and self.nested.current
        hides = bool(inner and (inner.t[0] > step.t[0] or inner.seeds[0] != self._nested_seed))
        return ForeignFrame(step, observations, outcome, infos, list(self.env.agents), absent, hides)

    def _read(self, observations: Any, outcome: Any, infos: Any, last: Step | None, seeds: np.ndarray) -> Step:
        layout, (rewards, terminations, truncations) = self.layout, outcome
        obs, legal = layout.encode_observations(observations, infos)
        # Most steps end nobody and bring nobody in, and so have the flags of the step before.
        quiet = not (any(terminations.values()) or any(truncations.values())) and ([*self.env.agents], [*observations])
        if not quiet or quiet != self._quiet:
            self._flags = self._read_flags(observations, terminations, truncations, last)
            self._quiet = last is not None and np.array_equal(last.alive, self._flags[1]) and quiet
        reward = [rewards.get(agent, 0.0) for agent in layout.agents]
        if not (_FLOATS.issuperset(map(type, reward)) and math.isfinite(sum(reward))):
            reward = list(map(self._reward, layout.agents, reward))
        rewarded = np.array([reward], np.float64)
        returns, t = (rewarded, np.zeros(1, np.int64)) if last is None else (last.returns + rewarded, last.t + _ONE)
        present, alive, ended, cut, running = self._flags
        step = Step(obs, legal, rewarded, returns, present, alive, ended, cut, running, t, seeds, seeds)
        if self.nested is not None:
            step.statistics = self.nested.current.statistics
        return self._with_nested_truth(step, last) if self._holds_truth else step

    def _read_flags(self, observations: Any, terminations: Any, truncations: Any, last: Step | None) -> Any:
        """The step's `present`, `alive`, `terminated`, `truncated` and `running`."""
        layout, listed, flags = self.layout, set(self.env.agents), []
        for agent in listed.difference(layout.index):
            raise ValueError(f"{unknown('agent', agent, layout.agents)} List every agent in possible_agents.")
        acted = [False] * len(layout.agents) if last is None else last.alive[0].tolist()
        for a, agent in enumerate(layout.agents):
            ended, cut = bool(terminations.get(agent)), bool(truncations.get(agent))
            alive = agent in listed and not (ended or cut)
            fleeting = (ended or cut) and not self._seen[a] and agent in observations
            present = acted[a] or alive or fleeting
            self._seen[a] |= present
            if alive and agent not in observations:
                raise ValueError(f"{self.env} gave no observation for {agent!r}, which is in its `agents`.")
            flags.append((present, alive, present and not alive and (ended or not cut), present and cut and not ended))
        columns = np.array([flags]).transpose(2, 0, 1).copy()
        return (*columns, columns[1].any(axis=1))

    def _reward(self, agent: Any, reward: Any) -> float:
        value = reward.item() if isinstance(reward, np.ndarray) and reward.size == 1 else reward
        if not hasattr(value, "__float__") or np.ndim(value) or not math.isfinite(value):
            raise ValueError(f"{self.env} gave {agent!r} the reward {reward!r}. A reward must be one finite number.")
        return float(value)

    def _with_nested_truth(self, step: Step, last: Step | None) -> Step:
        """Take returns and costs from our layers inside, whatever the foreign wrapper shows of them."""
        assert self.nested is not None
        inner = self.nested.current
        if inner.seeds[0] != self._nested_seed or self.nested.layout.agents != self.layout.agents:
            raise RuntimeError(
                f"{type(self.env).__name__} resets the stack inside it during an episode, or changes its agents, so "
                "returns and costs would be lost. Put that wrapper beneath make_marl_env."
            )
        step = step.replace(**{name: getattr(inner, name) for name in _TRUTH})
        step.cost = inner.spent if last is None or inner.spent is None else inner.spent - last.spent
        if inner.budget_spent is not None:
            step.budget_cost = inner.budget_spent - (0 if last is None else last.budget_spent)
        return step
