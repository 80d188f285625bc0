"""The base of environments that run on an outside engine, with an object for each world."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from masa.adapters.hosts import Hosts, Maker
from masa.adapters.instances import Instance, Instances
from masa.adapters.workers import cores
from masa.core.agent_spaces import AgentSpaces
from masa.core.checks import number
from masa.core.fork import Fork
from masa.core.simulator import Outcome, Simulator
from masa.core.step import Start, Step

_MOST_WORLDS, _USUAL_PROCESSES = 256, 8


class Frame(NamedTuple):
    """One world after a reset or a step, in new arrays."""

    obs: np.ndarray
    """[A, D]"""
    state: np.ndarray
    """[S]"""
    labels: np.ndarray
    """[A] indices into the simulator's `label_table`."""
    reward: np.ndarray | None = None
    """[A] None at reset. It counts towards the return even of an agent that has ended."""
    ended: np.ndarray | None = None
    """[A] agents that have terminated, now or earlier. None if there are none."""
    legal: np.ndarray | None = None
    """[A, K] given in every frame or in none."""
    statistics: np.ndarray | None = None
    """[n] given in every frame or in none."""


class Engine(Instance):
    """One world of a built-in environment. It forks by replay, unless it has these two methods as well.

    `get_state()` returns all of its state in a form that pickles. `set_state(state, key)` puts that into any engine,
    and draws the future afresh from `key` unless that is None.
    """

    def reset(self, seed: int, factors: Mapping[str, float]) -> Frame:
        """Begin the episode that these two decide. A seed may be as large as 2**62."""
        raise NotImplementedError

    def step(self, actions: np.ndarray) -> Frame:
        """Take actions [A, M]. Discrete ones are in range; continuous ones are finite, and may need clipping."""
        raise NotImplementedError

    def picture(self) -> np.ndarray | None:
        raise NotImplementedError


class EngineSimulator(Simulator):
    """Plays an `Engine` for each world, in worker processes. A subclass gives the spaces, labels and budgets.

    `engine` makes one world from no arguments. The other arguments are as for `Simulator`.
    """

    batched = False
    search_effort = 1000
    redraws = False
    """A subclass whose engines have `get_state` and `set_state` sets this. Replay can only repeat the future."""
    _per_world = ()
    alone: ClassVar[bool] = False
    """Whether each engine needs a process to itself."""
    tame: ClassVar[bool] = False
    """Whether the engine is safe to run in the user's own process. It then runs there for one world, or on one core."""

    def __init__(
        self, name: str, layout: AgentSpaces, state_space: spaces.Box, engine: Callable[[], Engine], **rest: Any
    ) -> None:
        super().__init__(name, layout, state_space, **rest)
        self.instances = Instances(Hosts(Maker(engine)), name)  # type: ignore[arg-type]
        self._workers: int | None = None

    def use_workers(self, workers: int | None, timeout: float | None) -> None:
        if workers == 0 and self.alone:
            raise ValueError(f"{self.metadata['name']} needs a process for each world, so workers cannot be 0.")
        self.close()
        self._workers = self._workers if workers is None else workers
        self.instances.hosts.timeout = timeout or self.instances.hosts.timeout

    def width(self, wanted: int, *, asked: bool = True) -> int:
        if not self.alone:
            return min(wanted, _MOST_WORLDS)
        return min(wanted, self._workers or max(cores(), _USUAL_PROCESSES * asked))

    def check_factors(self, factors: Mapping[str, float]) -> None:
        """Each may go beyond its plausible range, by the range's own width, but only down to half of a positive end."""
        for name, value in factors.items():
            _, low, high = self.factors[name]
            ends = (low / 2 if low >= 0 else 2 * low - high, 2 * high - low)
            number(name, value, *(float(f"{end:.12g}") for end in ends))

    def close(self) -> None:
        self.instances.close()

    def _check_width(self, worlds: int) -> None:
        if worlds > (most := self.width(worlds)):
            raise ValueError(f"{self.metadata['name']} runs at most {most} worlds at once, not {worlds}.")

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        self._check_width(worlds)
        self.check_factors(factors)
        self._values = factors
        self.instances.hosts.processes = _MOST_WORLDS if self.alone else self._workers or cores()
        here = self._workers == 0 or (self._workers is None and self.tame and min(worlds, cores()) == 1)
        self.instances.assign(worlds, remote=not here)

    def reset_batch(self, start: Start) -> Step:
        step = super().reset_batch(start)
        if start.branches is not None and self.redraws and not self.deterministic:
            self.instances.redraw(step.keys)
        return step

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        chosen = {w: (int(seeds[w]), self._values) for w in np.flatnonzero(mask).tolist()}
        with self._or_lost():
            self.instances.reset(chosen)
            return self._outcome({w: self.instances.episodes[w].frame for w in chosen})

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        own = {w: (actions[w].copy(),) for w in np.flatnonzero(running).tolist()}
        with self._or_lost():
            return self._outcome(self.instances.call("step", own))

    @contextlib.contextmanager
    def _or_lost(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.last = None  # some worlds may have moved, and their costs are lost
            raise

    def fork_batch(self, fork: Fork) -> Self:
        self._check_width(len(fork.worlds))
        twin = super().fork_batch(fork)
        twin.instances = self.instances.fork(fork, by_state=self.redraws)
        return twin

    def _outcome(self, frames: Mapping[int, Frame]) -> Outcome:
        shape = (len(self.instances.slots), len(self.possible_agents))
        reward, ended = np.zeros(shape), np.zeros(shape, bool)
        for world, frame in frames.items():
            reward[world] = 0 if frame.reward is None else frame.reward
            ended[world] = False if frame.ended is None else frame.ended
        column = functools.partial(_column, self.instances.frames)
        obs = column("obs", np.float32)
        if not (finite := np.isfinite(obs).all(axis=(1, 2)) & np.isfinite(reward).all(axis=1)).all():
            world = int(np.argmin(finite))
            seed = self.instances.episodes[world].seed
            raise RuntimeError(f"World {world} (seed {seed}) has given a value that is not finite.")
        return Outcome(
            obs, column("labels", np.int64), reward, ended, column("legal", bool), column("statistics", float)
        )

    def state_worlds(self) -> np.ndarray:
        return _column(self.instances.frames, "state", np.float32)

    def picture(self, world: int) -> np.ndarray | None:
        return self.instances.call("picture", {world: ()}, record=False)[world]


def _column(frames: list[Frame], name: str, dtype: Any) -> Any:
    return None if getattr(frames[0], name) is None else np.array([getattr(frame, name) for frame in frames], dtype)
