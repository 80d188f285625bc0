"""The base of environments that run on an outside engine, with an object for each world."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from masa.adapters.workers import TIMEOUT, Maker, Workers, cores
from masa.core.agent_spaces import AgentSpaces
from masa.core.checks import number
from masa.core.simulator import Outcome, Simulator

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


class Engine:
    """One world. It is made in the process where it runs, so it never has to pickle."""

    def reset(self, seed: int, factors: Mapping[str, float]) -> Frame:
        """Begin the episode that these two decide. A seed may be as large as 2**62."""
        raise NotImplementedError

    def step(self, actions: np.ndarray) -> Frame:
        """Take actions [A, M]. Discrete ones are in range; continuous ones are finite, and may need clipping."""
        raise NotImplementedError

    def picture(self) -> np.ndarray | None:
        raise NotImplementedError

    def close(self) -> None:
        """Release whatever the engine holds."""


class _InProcess:
    """`Workers`, without any."""

    def __init__(self, make: Callable[[], Engine]) -> None:
        self.make = make
        self.seeds: dict[int, int] = {}
        self._engines: dict[int, Engine] = {}

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        self._engines |= {world: self.make() for world in arguments if world not in self._engines}
        return {world: getattr(self._engines[world], method)(*own) for world, own in arguments.items()}

    def close(self) -> None:
        while self._engines:
            self._engines.popitem()[1].close()


class EngineSimulator(Simulator):
    """Plays an `Engine` for each world, in worker processes. A subclass gives the spaces, labels and budgets.

    `engine` makes one world from no arguments. The other arguments are as for `Simulator`.
    """

    batched = False
    alone: ClassVar[bool] = False
    """Whether each engine needs a process to itself."""
    tame: ClassVar[bool] = False
    """Whether the engine is fit to run in the user's own process, as it then does while only one core is wanted."""

    def __init__(
        self, name: str, layout: AgentSpaces, state_space: spaces.Box, engine: Callable[[], Engine], **rest: Any
    ) -> None:
        super().__init__(name, layout, state_space, **rest)
        self._engine = Maker(engine)
        self._workers: int | None = None
        self._timeout = TIMEOUT
        self._hosts: dict[bool, Workers | _InProcess] = {}
        self._frames: list[Any] = []
        self._actions: list[list[np.ndarray]] = []
        """What each world has played of its episode, from which a copy catches up."""
        self._behind = False

    def use_workers(self, workers: int | None, timeout: float | None) -> None:
        if workers == 0 and self.alone:
            raise ValueError(f"{self.metadata['name']} needs a process for each world, so workers cannot be 0.")
        self.close()
        self._workers, self._timeout = self._workers if workers is None else workers, timeout or self._timeout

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

    def _host(self) -> Workers | _InProcess:
        idle = self._workers is None and self.tame and min(len(self._frames), cores()) == 1
        here = self._workers == 0 or idle
        if here not in self._hosts:
            processes = _MOST_WORLDS if self.alone else self._workers or cores()
            self._hosts[here] = _InProcess(self._engine) if here else Workers(self._engine, processes, self._timeout)
        return self._hosts[here]

    def _call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        try:
            if self._behind:
                self._behind = False
                self._catch_up()
            return self._host().call(method, arguments)
        except BaseException:
            self.last = None  # some worlds may have moved, and their costs are lost
            raise

    def _catch_up(self) -> None:
        lost = RuntimeError(f"{self.metadata['name']} does not repeat an episode, so a copy needs a reset() first.")
        if not self.repeatable:
            raise lost
        host = self._host()
        host.seeds.update(enumerate(self.current.seeds.tolist()))
        frames = host.call("reset", {w: (host.seeds[w], self._values) for w in range(len(self._frames))})
        for t in range(max(map(len, self._actions))):
            frames |= host.call("step", {w: (own[t],) for w, own in enumerate(self._actions) if t < len(own)})
        if not all(np.array_equal(frames[w].state, frame.state) for w, frame in enumerate(self._frames)):
            raise lost

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_hosts": {}, "_behind": self.last is not None}

    def close(self) -> None:
        for host in self._hosts.values():
            host.close()
        self._hosts, self._behind = {}, self.last is not None

    def _allocate(self, worlds: int, factors: dict[str, float]) -> None:
        if worlds > (most := self.width(worlds)):
            raise ValueError(f"{self.metadata['name']} runs at most {most} worlds at once, not {worlds}.")
        self.check_factors(factors)
        self._values, self._behind = factors, False
        self._frames, self._actions = [None] * worlds, [[] for _ in range(worlds)]

    def _reset(self, seeds: np.ndarray, mask: np.ndarray) -> Outcome:
        chosen = {w: int(seeds[w]) for w in np.flatnonzero(mask).tolist()}
        self._call("reset", {})  # a copy catches up with the old seeds before they change
        self._host().seeds.update(chosen)
        for world in chosen:
            self._actions[world] = []
        return self._outcome(self._call("reset", {w: (seed, self._values) for w, seed in chosen.items()}))

    def _step(self, actions: np.ndarray, running: np.ndarray) -> Outcome:
        own = {w: (actions[w].copy(),) for w in np.flatnonzero(running).tolist()}
        outcome = self._outcome(self._call("step", own))
        for world, (played,) in own.items():
            self._actions[world].append(played)
        return outcome

    def _outcome(self, frames: Mapping[int, Frame]) -> Outcome:
        shape = (len(self._frames), len(self.possible_agents))
        reward, ended = np.zeros(shape), np.zeros(shape, bool)
        for world, frame in frames.items():
            self._frames[world] = frame
            reward[world] = 0 if frame.reward is None else frame.reward
            ended[world] = False if frame.ended is None else frame.ended
        column = functools.partial(_column, self._frames)
        obs = column("obs", np.float32)
        if not (finite := np.isfinite(obs).all(axis=(1, 2)) & np.isfinite(reward).all(axis=1)).all():
            world, self.last = int(np.argmin(finite)), None
            raise RuntimeError(
                f"World {world} (seed {self._host().seeds[world]}) has given a value that is not finite."
            )
        return Outcome(
            obs, column("labels", np.int64), reward, ended, column("legal", bool), column("statistics", float)
        )

    def state_worlds(self) -> np.ndarray:
        return _column(self._frames, "state", np.float32)

    def picture(self, world: int) -> np.ndarray | None:
        return self._call("picture", {world: ()})[world]


def _column(frames: list[Frame], name: str, dtype: Any) -> Any:
    return None if getattr(frames[0], name) is None else np.array([getattr(frame, name) for frame in frames], dtype)
