"""The adapter that gives anybody's ParallelEnv the array contract."""

import functools
import inspect
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from enum import Enum
from types import ModuleType
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from masa.adapters.hosts import Hosts, Maker, Slot
from masa.adapters.instances import Instances
from masa.adapters.kinds import ParallelMaker, as_parallel, makes_batches
from masa.adapters.workers import WorkerError
from masa.adapters.world import ForeignFrame, ForeignWorld, declared, detached, has_own
from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import BatchedEnv, ByAgent, chain, functions_in
from masa.core.fork import Fork
from masa.core.functions import SharedStateError, UserFunction, most_worlds, tell_once
from masa.core.identity import Identity
from masa.core.step import Start, Step
from masa.core.teams import checked_teams

_OWN = Slot(remote=False, number=0)


def as_batched(env: Any) -> BatchedEnv:
    """`env` with the array contract. A function that makes environments gives many worlds, and an instance one."""
    if isinstance(env, BatchedEnv) and type(env).step is BatchedEnv.step and type(env).reset is BatchedEnv.reset:
        return env
    if isinstance(env, ParallelEnv):
        # This includes our own classes where a user has overridden step or reset, which arrays would bypass.
        return ForeignEnv(env)
    if not callable(env):
        return ForeignEnv(as_parallel(env))
    if makes_batches(env):
        return _from_vmas(Maker(env))
    made = as_parallel(env())
    layer = as_batched(made)
    return ForeignEnv(made, ParallelMaker(env)) if layer is not made else layer


def _from_vmas(make: Maker) -> BatchedEnv:
    """One batch if the scenario keeps its worlds apart, and otherwise an instance for each world."""
    from masa.adapters.vmas import VmasEnv  # it imports torch, which takes seconds

    if (reason := (batch := VmasEnv(make)).obstacle()) is None:
        return batch
    adapter = ForeignEnv(VmasEnv(make), Maker(functools.partial(VmasEnv, make)))
    adapter.tell_slow(f"This VMAS scenario plays world by world, which is slow. {reason}.")
    return adapter


def adapter_in(env: Any) -> "ForeignEnv | None":
    """The outermost adapter in a stack, where the environment is somebody else's."""
    return next((each for each in chain(env) if isinstance(each, ForeignEnv)), None)


def _declared_teams(env: Any, agents: list[Any]) -> Any:
    """The environment's `teams`, unless that attribute is plainly something other than lists of agents."""
    teams = declared(env, "teams")
    if not (isinstance(teams, Mapping) and all(isinstance(each, list | tuple | set) for each in teams.values())):
        return None
    return teams if any(member in agents for members in teams.values() for member in members) else None


def _is_mutable(value: Any) -> bool:
    return not (callable(value) or isinstance(value, tuple | frozenset | Enum | ModuleType))


class _Remote:
    """An object in a worker. Reading an attribute fetches it, calling a method runs it there, and setting fails."""

    __slots__ = ("_ask", "_path")

    def __init__(self, ask: Callable[..., Any], path: tuple[str, ...] = ()) -> None:
        self._ask, self._path = ask, path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = self._ask("read", (*self._path, name))
        return found[0] if found else _Remote(self._ask, (*self._path, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._ask("run", self._path, args, kwargs)


class ForeignEnv(BatchedEnv):
    """Plays one world on `env`, the user's own instance, and many on others that `make` returns.

    `env` never plays side by side with the others, so `masa.rollout` can use it to check their episodes.
    """

    batched, has_instances = False, True
    slow_because: str | None = None

    def __init__(self, env: ParallelEnv, make: Maker | None = None) -> None:
        agents = list(getattr(env, "possible_agents", ()))
        if not agents:
            raise ValueError(f"{type(env).__name__} has no possible_agents. List there every agent that can appear.")
        self.env, self.make = env, make
        self.possible_agents = agents
        self.metadata = getattr(env, "metadata", {"name": type(env).__name__})
        self.render_mode = getattr(env, "render_mode", None)
        self.layout = AgentSpaces(
            {a: env.observation_space(a) for a in agents}, {a: env.action_space(a) for a in agents}
        )
        self.teams = checked_teams(_declared_teams(env, agents), agents)
        self.repeatable = all(getattr(each, "repeatable", True) is not False for each in chain(env))
        self.deterministic = has_own(env, "deterministic") and env.deterministic is True
        own = ForeignWorld(self.make, self.layout, env)
        self.nested = own.nested
        """The outermost of our own layers inside a foreign wrapper, if there is one."""
        if self.nested is not None:
            self.ledger, self.horizon, self.statistics = self.nested.ledger, self.nested.horizon, self.nested.statistics
        self.keeps_state = has_own(env, "get_state") and has_own(env, "set_state") and self.nested is None
        self.redraws = self.keeps_state and "seed" in inspect.signature(env.set_state).parameters
        self.instances = Instances(Hosts(functools.partial(ForeignWorld, self.make, self.layout), own), str(env))
        self.workers = 0
        """How many processes the user has asked for. Each plays one world."""
        self.independent: bool | None = None if make else False
        """Whether instances have played side by side as they do alone. None until that has been tried."""
        self._has_state, self._state_size, self._shiftable = True, 0, list[UserFunction]()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("env", "nested", "instances"):
            raise AttributeError(name)
        # Wrappers that convert to AEC and back hide the attributes of what they wrap.
        return getattr(self._shown if self.nested is None or hasattr(self.env, name) else self.nested, name)

    def tell_slow(self, message: str) -> None:
        self.slow_because = message
        tell_once(self, message)

    def width(self, wanted: int, *, asked: bool = True) -> int:
        wanted = 1 if self.independent is False else min(wanted, self.workers or wanted)
        return most_worlds(functions_in(self.nested), True, wanted)

    def use_workers(self, workers: int | None, timeout: float | None) -> None:
        hosts = self.instances.hosts
        if workers and self.make is None:
            raise ValueError(
                f"{self.env} is a single instance, so workers cannot make their own. Give a class, or a function that "
                "makes a new one each time."
            )
        try:
            (hosts.refresh if workers else hosts.end_workers)()
        except Exception as error:
            raise TypeError(
                f"The function that makes {self.env} cannot be sent to workers ({error}). Have it open files and "
                "connections itself, or leave out workers."
            ) from error
        self.workers, hosts.timeout = self.workers if workers is None else workers, timeout or hosts.timeout
        self.independent = None if self.make else False

    def shift_obstacle(self, functions: Iterable[UserFunction]) -> str | None:
        """Why other arguments cannot be tried: a function holds the user's instance, and they need a new one."""
        inside = functions_in(self.nested)  # each instance has its own of these
        for function in (each for each in functions if not each.pure and each not in (*inside, *self._shiftable)):
            made = Identity({"make": self.make and self.make.fn}).objects
            parts = {id(each) for layer in chain(self.env) for each in vars(layer).values() if _is_mutable(each)}
            if Identity({"function": function.function}).objects & ({*map(id, chain(self.env))} | parts - made):
                return (
                    f"The {function.role} {function.name} holds your instance of {self.env}, or a part of it, and a "
                    "shift plays in a new one. Give the function a parameter named `env`, and read that instead."
                )
            self._shiftable.append(function)
        return None

    def _assign(self, start: Start) -> None:
        count = len(start.seeds)
        self._check_width(count)
        if start.factors and self.make is None:
            raise ValueError(f"{self.env} is a single instance, with fixed arguments. Give make_marl_env its class.")
        if start.factors and (reason := self.shift_obstacle(start.functions)):
            raise ValueError(reason)
        # A function that is not shown pure may read the simulator behind our back, which must then be here.
        is_exposed = not all(function.pure for function in start.functions)
        remote = bool(self.workers) and not (start.alone or is_exposed or self.independent is False)
        if remote:
            self.instances.hosts.refresh()
        if count == 1 and not remote and (self.make is None or not self.instances.is_fork):
            self.instances.use([_OWN])
        else:
            self.instances.assign(count, remote=remote, first=1)
        self.instances.constants = {each: purity for each in start.functions if (purity := each.examine()).names}

    def _check_width(self, count: int) -> None:
        if self.make is None and count > 1:
            raise ValueError(
                f"{self.env} is a single instance, so it is one world. Give make_marl_env a function that makes a new "
                "one each time."
            )
        if self.width(count) < count:
            raise ValueError(f"{self.env} can play {self.width(count)} world(s) at once, not {count}.")

    def reset_batch(self, start: Start) -> Step:
        if start.mask is None:
            self._assign(start)
        chosen = range(len(start.seeds)) if start.mask is None else np.flatnonzero(start.mask).tolist()
        calls: dict[int, Any] = {w: (int(start.seeds[w]), start.options, start.factors) for w in chosen}
        for w, state in enumerate(start.states or ()):
            calls[w] = (int(start.seeds[w]), {"state": detached(state), "t": int(start.t[w])}, {}, int(start.t[w]))
        keys, self.last = start.merge(start.keys, self.last and self.last.keys), None  # a reset that fails loses all
        self.instances.reset(calls)
        step = self._read(keys)
        if start.mask is None and len(start.seeds) > 1:
            self._check_separate()
        if start.branches is not None and self.redraws:
            self.instances.redraw(step.keys)
        return step

    def _check_separate(self) -> None:
        worlds = self.instances.hosts.local.values()
        if len(set(parts := [id(part) for world in worlds for part in chain(vars(world).get("env"))])) < len(parts):
            self.last = None
            raise SharedStateError(f"The function that makes {self.env} returns the same object more than once.")

    def step_batch(self, actions: np.ndarray) -> Step:
        last, own = self.current, actions.copy()
        calls = {world: (own[world],) for world, runs in enumerate(last.running.tolist()) if runs}
        try:
            self.instances.call("step", calls)
        except BaseException:
            # Unless the one environment refused the step, some worlds may have moved, and their costs are lost.
            if self.instances.slots != [_OWN] or self.instances.hosts.local[0].unread:
                self.last = None
            raise
        return self._read(last.keys, calls)

    def _read(self, keys: np.ndarray, moved: Container[int] | None = None) -> Step:
        """The worlds' latest frames as one step. After a step, those that have not `moved` stand still."""
        frames: list[ForeignFrame] = self.instances.frames
        steps = [frame.step if moved is None or w in moved else _standing(frame.step) for w, frame in enumerate(frames)]
        step = steps[0] if len(steps) == 1 else _joined(steps, self.layout)
        self.frames, self.last = frames, step if keys is step.keys else step.replace(keys=keys)
        return self.last

    def fork_batch(self, fork: Fork) -> Self:
        is_single = self.width(2) == 1 and not self.instances.slots[0].remote
        self._check_width(len(fork.worlds))
        for episode in self.instances.episodes.values():  # many environments write each step into the same objects
            episode.frame = ForeignFrame._make(map(detached, episode.frame))
        twin = super().fork_batch(fork)
        twin.instances = self.instances.fork(fork, by_state=self.keeps_state, first=1, shared=is_single)
        self.frames, twin.frames = self.instances.frames, twin.instances.frames
        return twin

    def ask(self, world: int, method: str, *arguments: Any, record: bool = False) -> Any:
        """What a method of one world's `ForeignWorld` returns, in whichever process that is."""
        return self.instances.call(method, {world: arguments}, record=record)[world]

    def instance(self, world: int) -> Any:
        if self.instances.slots[world].remote:
            return _Remote(functools.partial(self.ask, world))
        return self.ask(world, "_at", ())

    def states(self, worlds: Sequence[int]) -> list[Any]:
        found = self.instances.call("run", dict.fromkeys(worlds, (("state",), (), {})), record=False)
        return [found[world] for world in worlds]

    def state_worlds(self) -> np.ndarray:
        """The environment's own state where it has one, and otherwise all true observations side by side."""
        if self._has_state:
            try:
                return np.array([self._flat_state(world) for world in range(len(self.frames))], np.float32)
            except NotImplementedError:
                self._has_state = False
        return self.current.obs.reshape(len(self.frames), -1).astype(np.float32)

    def _flat_state(self, world: int) -> Any:
        if not callable(getattr(self.env, "state", None)):
            raise NotImplementedError  # the name is taken by something else, such as an array
        try:
            (state,) = self.states([world])
        except Exception as error:
            # Multiwalker's state() fails once a walker has been removed. Only critics read this, and never labels.
            if isinstance(error, WorkerError) or not self._state_size or self.current.alive[world].all():
                raise
            return np.zeros(self._state_size)
        space = getattr(self.env, "state_space", None)
        flat: Any = spaces.flatten(space, state) if isinstance(space, spaces.Space) else np.ravel(state)
        if flat.dtype.kind not in "biuf":
            raise NotImplementedError  # with no space to go by, there is no telling where its numbers are
        self._state_size = len(flat)
        return flat

    def picture(self, world: int) -> np.ndarray | None:
        return self.ask(world, "picture")

    def observations(self, world: int) -> ByAgent:
        return detached(dict(self.frames[world].observations))

    def outcome(self, world: int) -> tuple[ByAgent, ByAgent, ByAgent]:
        rewards, terminations, truncations = self.frames[world].outcome
        return dict(rewards), dict(terminations), dict(truncations)

    def infos(self, world: int) -> ByAgent:
        # Each agent gets a dict of its own, even where the environment gives them all the same one.
        infos = self.frames[world].infos
        return {key: detached(dict(info) if isinstance(info, (dict, Mapping)) else info) for key, info in infos.items()}

    @property
    def agents(self) -> list[Any]:
        alive = super().agents
        if not alive or alive == self.frames[0].agents:
            return alive
        in_its_order = [agent for agent in self.frames[0].agents if agent in alive]
        return in_its_order if len(in_its_order) == len(alive) else alive

    @property
    def _shown(self) -> Any:
        """The instance whose attributes the user sees: the one that plays if there is just one, or else their own."""
        return self.instance(0) if self.last is not None and len(self.last.t) == 1 else self.env

    @property
    def unwrapped(self) -> Any:
        return self._shown.unwrapped

    def render(self) -> Any:
        return self._shown.render()

    def close(self) -> None:
        if not self.instances.is_fork and any(slot != _OWN for slot in self.instances.slots):
            self.last = None
        self.instances.close()


def _standing(last: Step) -> Step:
    """What a world shows while it waits for the others to end."""
    nobody, nothing = np.zeros_like(last.alive), np.zeros_like(last.reward)
    free = {name: np.zeros_like(each) for name in ("cost", "budget_cost") if (each := getattr(last, name)) is not None}
    return last.replace(reward=nothing, present=nobody, terminated=nobody, truncated=nobody, **free)


def _joined(steps: list[Any], layout: AgentSpaces) -> Step:
    names = [name for name, value in vars(steps[0]).items() if value is not None and name != "legal"]
    step = steps[0].replace(**{name: np.concatenate([getattr(each, name) for each in steps]) for name in names})
    if any(each.legal is not None for each in steps):
        step.legal = np.array([layout.all_legal if each.legal is None else each.legal[0] for each in steps])
    return step
