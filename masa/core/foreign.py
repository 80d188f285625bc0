"""The adapter that gives anybody's ParallelEnv the array contract."""

import copy
import functools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import CloudpickleWrapper
from pettingzoo import AECEnv, ParallelEnv

from masa.core.layer import ByAgent, Layer, chain
from masa.core.layout import Layout
from masa.core.step import Start, Step
from masa.core.teams import checked_teams
from masa.core.world import ForeignWorld


def as_layer(env: Any) -> Layer:
    """`env` with the array contract. A function that makes environments gives many worlds, and an instance one."""
    if isinstance(env, Layer) and type(env).step is Layer.step and type(env).reset is Layer.reset:
        return env
    if isinstance(env, ParallelEnv):
        # This includes our own classes where a user has overridden step or reset, which arrays would bypass.
        return ForeignEnv(env)
    if callable(env):
        made = _parallel(env())
        layer = as_layer(made)
        return ForeignEnv(made, env) if layer is not made else layer
    return _parallel(env)


def _parallel(env: Any) -> Any:
    if isinstance(env, AECEnv):
        raise TypeError(f"{env} is an AEC environment. Use its parallel_env(), or pettingzoo.utils.aec_to_parallel.")
    if not isinstance(env, ParallelEnv):
        hint = f" Make one with make_marl_env({env!r})." if isinstance(env, str) else ""
        raise TypeError(f"Expected a PettingZoo ParallelEnv or a function that returns one, not {env!r}.{hint}")
    return env


def declared(env: Any, name: str) -> Any:
    """The attribute `name` of the outermost part of `env` that has it, or None."""
    return next((found for each in chain(env) if (found := getattr(each, name, None)) is not None), None)


def _declared_teams(env: Any, agents: list[Any]) -> Any:
    """The environment's `teams`, unless that attribute is plainly something other than lists of agents."""
    teams = declared(env, "teams")
    if not (isinstance(teams, Mapping) and all(isinstance(each, list | tuple | set) for each in teams.values())):
        return None
    return teams if any(member in agents for members in teams.values() for member in members) else None


def _detached(value: Any) -> Any:
    """`value` in containers and arrays of its own, since many environments write each step into the same ones."""
    if isinstance(value, np.ndarray) or type(value) is set:
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(map(_detached, value))
    if isinstance(value, dict):
        detached = copy.copy(value)
        detached.update({key: _detached(each) for key, each in value.items()})
        return detached
    return value


def _global_generators() -> tuple[Any, ...]:
    """The states of Python's and NumPy's global generators, in a form that compares and that they take back."""
    name, keys, *rest = np.random.get_state()
    return random.getstate(), (name, list(keys), *rest)


class _Maker:
    """A function that makes environments, and pickles even if it is a lambda or, like mpe2's, a local function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, **arguments: Any) -> ParallelEnv:
        return _parallel(self.function(**arguments))

    def __deepcopy__(self, memo: Any) -> "_Maker":
        return self

    def __getstate__(self) -> Any:
        return CloudpickleWrapper(self.function)

    def __setstate__(self, state: Any) -> None:
        self.function = state.fn


class ForeignEnv(Layer):
    batched = False

    def __init__(self, env: ParallelEnv, make: Callable[..., ParallelEnv] | None = None) -> None:
        agents = list(getattr(env, "possible_agents", ()))
        if not agents:
            raise ValueError(f"{type(env).__name__} has no possible_agents. List there every agent that can appear.")
        self.env, self.make = env, None if make is None else _Maker(make)
        self.possible_agents = agents
        self.metadata = getattr(env, "metadata", {"name": type(env).__name__})
        self.render_mode = getattr(env, "render_mode", None)
        self.layout = Layout({a: env.observation_space(a) for a in agents}, {a: env.action_space(a) for a in agents})
        self.teams = checked_teams(_declared_teams(env, agents), agents)
        self._own = self._pool = [ForeignWorld(env, self.layout)]
        self._factors: Mapping[str, Any] = {}
        self._worlds: list[ForeignWorld] = []
        self._independent: bool | None = None if make else False
        self._has_state = True
        self.nested = self._own[0].nested
        if self.nested is not None:
            self.ledger, self.horizon, self.statistics = self.nested.ledger, self.nested.horizon, self.nested.statistics

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("env", "nested"):
            raise AttributeError(name)
        # Wrappers that convert to AEC and back hide the attributes of what they wrap.
        return getattr(self.env if self.nested is None or hasattr(self.env, name) else self.nested, name)

    def width(self, wanted: int, *, asked: bool = True) -> int:
        if wanted > 1 and self._independent is None:
            self._independent = self._instances_are_independent()
        return wanted if self._independent else 1

    def _instances_are_independent(self) -> bool:
        """False if the function hands out one object, or if instances share the global random generators."""
        assert self.make is not None
        # Two more, since in a copy of a stack even a function that hands out one object gives another than `env`.
        second, third = self.make(), self.make()
        parts = [id(each) for env in (self.env, second, third) for each in chain(env)]
        if len(set(parts)) < len(parts):
            return False
        saved = _global_generators()
        # Without these draws, seeding a generator as it was last seeded would go unnoticed.
        random.random(), np.random.random()
        before = _global_generators()
        try:
            second.reset(seed=0)
            untouched = _global_generators() == before
        finally:
            random.setstate(saved[0])
            np.random.set_state(saved[1])
        self._own.extend(ForeignWorld(env, self.layout) for env in (second, third))
        return untouched

    def _instances(self, worlds: int, factors: Mapping[str, Any]) -> list[ForeignWorld]:
        if self.width(worlds) < worlds or (factors and self.make is None):
            raise ValueError(
                f"{self.env} is a single instance, so it is one world with fixed arguments. Give make_marl_env a "
                "function that makes a new one each time."
            )
        if factors != self._factors:
            self._close_shifted()
            self._pool, self._factors = [] if factors else self._own, factors
        while len(self._pool) < worlds:
            assert self.make is not None
            self._pool.append(ForeignWorld(self.make(**factors), self.layout))
        return self._pool[:worlds]

    def begin(self, start: Start) -> Step:
        if start.mask is None:
            self._worlds = self._instances(len(start.seeds), start.factors)
        for w, world in enumerate(self._worlds):
            if start.mask is None or start.mask[w]:
                world.begin(int(start.seeds[w]), start.options)
        return self._gather()

    def advance(self, actions: np.ndarray) -> Step:
        for w, world in enumerate(self._worlds):
            world.advance(actions[w])
        return self._gather()

    def one_world(self) -> Step:
        step = super().one_world()
        self._worlds[0].check_intact()
        return step

    def _gather(self) -> Step:
        steps: list[Any] = [world.step for world in self._worlds]
        step = steps[0]
        if len(steps) > 1:
            names = [name for name, value in vars(step).items() if value is not None and name != "legal"]
            step = step.replace(**{name: np.concatenate([getattr(each, name) for each in steps]) for name in names})
            if any(each.legal is not None for each in steps):
                step.legal = np.array(
                    [self.layout.all_legal if each.legal is None else each.legal[0] for each in steps]
                )
        self.last = step
        return step

    def states(self, worlds: Sequence[int]) -> list[Any]:
        return [self._worlds[w].caught_up().env.state() for w in worlds]

    def state_worlds(self) -> np.ndarray:
        """The environment's own state where it has one, and otherwise all true observations side by side."""
        if self._has_state:
            try:
                space = getattr(self.env, "state_space", None)
                flatten = functools.partial(spaces.flatten, space) if isinstance(space, spaces.Space) else np.ravel
                return np.array([flatten(state) for state in self.states(range(len(self._worlds)))], np.float32)
            except (NotImplementedError, TypeError):
                self._has_state = False
        return self.current.obs.reshape(len(self._worlds), -1).astype(np.float32)

    def picture(self, world: int) -> np.ndarray | None:
        instance = self._worlds[world].caught_up()
        if self.render_mode == "rgb_array":
            return np.array(instance.env.render())
        return None if instance.nested is None else instance.nested.picture(0)

    def observations(self, world: int) -> ByAgent:
        return _detached(dict(self._worlds[world].observations))

    def outcome(self, world: int) -> tuple[ByAgent, ByAgent, ByAgent]:
        rewards, terminations, truncations = self._worlds[world].outcome
        return dict(rewards), dict(terminations), dict(truncations)

    def infos(self, world: int) -> ByAgent:
        # Each agent gets a dict of its own, even where the environment gives them all the same one.
        infos = self._worlds[world].infos
        return {key: _detached(dict(info) if isinstance(info, Mapping) else info) for key, info in infos.items()}

    @property
    def worlds(self) -> list[ForeignWorld]:
        """The instance behind each world."""
        return self._worlds

    @property
    def agents(self) -> list[Any]:
        alive = super().agents
        in_its_order = [agent for agent in self._worlds[0].caught_up().env.agents if agent in alive] if alive else []
        return in_its_order if len(in_its_order) == len(alive) else alive

    @property
    def unwrapped(self) -> Any:
        return self._pool[0].caught_up().env.unwrapped

    def state(self) -> Any:
        self.one_world()
        return self.states([0])[0]

    def render(self) -> Any:
        return self._pool[0].caught_up().env.render()

    def _close_shifted(self) -> None:
        for world in self._pool if self._pool is not self._own else ():
            world.env.close()

    def close(self) -> None:
        self._close_shifted()
        for world in self._own:
            world.env.close()
