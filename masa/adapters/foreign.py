"""The adapter that gives anybody's ParallelEnv the array contract."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from masa.adapters.pool import Pool
from masa.adapters.remote import RemoteWorld
from masa.adapters.workers import Maker, WorkerError
from masa.adapters.world import ForeignWorld, detached
from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import BatchedEnv, ByAgent, chain
from masa.core.step import Start, Step
from masa.core.teams import checked_teams


def as_batched(env: Any) -> BatchedEnv:
    """`env` with the array contract. A function that makes environments gives many worlds, and an instance one."""
    if isinstance(env, BatchedEnv) and type(env).step is BatchedEnv.step and type(env).reset is BatchedEnv.reset:
        return env
    if isinstance(env, ParallelEnv):
        # This includes our own classes where a user has overridden step or reset, which arrays would bypass.
        return ForeignEnv(env)
    if callable(env):
        made = _parallel(env())
        layer = as_batched(made)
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


class ForeignEnv(BatchedEnv):
    batched = False

    def __init__(self, env: ParallelEnv, make: Callable[..., ParallelEnv] | None = None) -> None:
        agents = list(getattr(env, "possible_agents", ()))
        if not agents:
            raise ValueError(f"{type(env).__name__} has no possible_agents. List there every agent that can appear.")
        self.env, self.make = env, None if make is None else Maker(make)
        self.possible_agents = agents
        self.metadata = getattr(env, "metadata", {"name": type(env).__name__})
        self.render_mode = getattr(env, "render_mode", None)
        self.layout = AgentSpaces(
            {a: env.observation_space(a) for a in agents}, {a: env.action_space(a) for a in agents}
        )
        self.teams = checked_teams(_declared_teams(env, agents), agents)
        self.repeatable = all(getattr(each, "repeatable", True) is not False for each in chain(env))
        self._pool = Pool(env, self.make, self.layout)
        self._has_state, self._state_size = True, 0
        self.nested = self._pool.first.nested
        if self.nested is not None:
            self.ledger, self.horizon, self.statistics = self.nested.ledger, self.nested.horizon, self.nested.statistics

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("env", "nested", "worlds"):
            raise AttributeError(name)
        if self.worlds and isinstance(self.worlds[0], RemoteWorld):
            return getattr(self.worlds[0].env, name)
        # Wrappers that convert to AEC and back hide the attributes of what they wrap.
        return getattr(self.env if self.nested is None or hasattr(self.env, name) else self.nested, name)

    def width(self, wanted: int, *, asked: bool = True) -> int:
        return self._pool.width(wanted)

    def use_workers(self, workers: int | None, timeout: float | None) -> None:
        self._dismiss()
        self._pool.use_workers(workers, timeout)

    @property
    def asked_workers(self) -> int | None:
        return self._pool.asked

    def share(self, reader: Callable[..., Any]) -> int:
        """Have workers take `reader` at the next reset. Returns its number, for `RemoteWorld.consult`."""
        assert self.make is not None
        if reader not in self.make.readers:
            self.make.readers.append(reader)
        return self.make.readers.index(reader)

    def reset_batch(self, start: Start) -> Step:
        return self._played(self._pool.reset_batch, start)

    def step_batch(self, actions: np.ndarray) -> Step:
        return self._played(self._pool.step_batch, actions)

    def _played(self, play: Callable[[Any], None], argument: Any) -> Step:
        try:
            play(argument)
        except BaseException:
            if self._pool.dismiss() or len(self.worlds) > 1:
                self.last = None  # some worlds may have moved, and their costs are lost
            raise
        return self._gather()

    def _dismiss(self) -> None:
        if self._pool.dismiss():
            self.last = None

    def one_world(self) -> Step:
        step = super().one_world()
        self.worlds[0].check_intact()
        return step

    def _gather(self) -> Step:
        steps: list[Any] = [world.step for world in self.worlds]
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
        return [self.worlds[w].caught_up().env.state() for w in worlds]

    def state_worlds(self) -> np.ndarray:
        """The environment's own state where it has one, and otherwise all true observations side by side."""
        if self._has_state:
            try:
                return np.array([self._flat_state(world) for world in range(len(self.worlds))], np.float32)
            except (NotImplementedError, TypeError):
                self._has_state = False
        return self.current.obs.reshape(len(self.worlds), -1).astype(np.float32)

    def _flat_state(self, world: int) -> Any:
        try:
            (state,) = self.states([world])
        except Exception as error:
            # Multiwalker's state() fails once a walker has been removed. Only critics read this, and never labels.
            if isinstance(error, WorkerError) or not self._state_size or self.current.alive[world].all():
                raise
            return np.zeros(self._state_size)
        space = getattr(self.env, "state_space", None)
        flat: Any = spaces.flatten(space, state) if isinstance(space, spaces.Space) else np.ravel(state)
        self._state_size = len(flat)
        return flat

    def picture(self, world: int) -> np.ndarray | None:
        return self.worlds[world].caught_up().picture()

    def observations(self, world: int) -> ByAgent:
        return detached(dict(self.worlds[world].observations))

    def outcome(self, world: int) -> tuple[ByAgent, ByAgent, ByAgent]:
        rewards, terminations, truncations = self.worlds[world].outcome
        return dict(rewards), dict(terminations), dict(truncations)

    def infos(self, world: int) -> ByAgent:
        # Each agent gets a dict of its own, even where the environment gives them all the same one.
        infos = self.worlds[world].infos
        return {key: detached(dict(info) if isinstance(info, (dict, Mapping)) else info) for key, info in infos.items()}

    @property
    def worlds(self) -> list[ForeignWorld]:
        """The instance behind each world."""
        return self._pool.worlds

    @property
    def agents(self) -> list[Any]:
        alive = super().agents
        in_its_order = [agent for agent in self.worlds[0].caught_up().env.agents if agent in alive] if alive else []
        return in_its_order if len(in_its_order) == len(alive) else alive

    @property
    def _shown(self) -> ForeignWorld:
        return (self.worlds or [self._pool.first])[0].caught_up()

    @property
    def unwrapped(self) -> Any:
        return self._shown.env.unwrapped

    def state(self) -> Any:
        self.one_world()
        return self.states([0])[0]

    def render(self) -> Any:
        return self._shown.env.render()

    def close(self) -> None:
        self._dismiss()
        self._pool.close()
