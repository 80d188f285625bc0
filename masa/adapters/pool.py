"""The instances behind the worlds of somebody else's environment: in this process, or in workers."""

import contextlib
import functools
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from pettingzoo import ParallelEnv

from masa.adapters.independence import are_independent, are_separate, seen_of
from masa.adapters.remote import Host, RemoteWorld
from masa.adapters.settings import is_global, modules_behind, sent_and_kept, settings_of, single_values
from masa.adapters.workers import TIMEOUT, Maker, Workers, cores
from masa.adapters.world import ForeignWorld
from masa.core.agent_spaces import AgentSpaces
from masa.core.step import Start

# Workers take about a second to start and a tenth of a millisecond a step to talk to.
_SLOW_STEP, _SECONDS_BEFORE_MOVING = 7e-4, 1.0
_STEPS_COMPARED, _STEPS_REPEATED = 100, 10


class Pool:
    """Unless told how many workers to use, it moves to them once the steps have proved slow, at each world's reset."""

    def __init__(self, env: ParallelEnv, make: Maker | None, layout: AgentSpaces) -> None:
        self.env, self.make, self.layout = env, make, layout
        self.worlds: list[ForeignWorld] = []
        """Those being played."""
        self.first = ForeignWorld(env, layout)
        self._own = self._local = [self.first]
        self._factors: Mapping[str, Any] = {}
        self._independent: bool | None = None if make else False
        self.asked: int | None = None
        self._timeout = TIMEOUT
        self._workers: Workers | None = None
        self._undecided = make is not None and self.first.nested is None and os.name == "posix"
        self._steps, self._seconds = 0, 0.0
        self._sample: list[tuple[str, tuple[Any, ...], Any]] = []
        """How the first world's play began, as calls to a `Host` with what each must show."""
        self._modules: set[str] = set()
        self._constants: dict[str, str] | None = None
        """What those modules hold in the workers that were asked for."""
        self._sent = b""
        self._settings: dict[str, Any] = {}
        """The function and the modules, as the workers have them."""

    def use_workers(self, workers: int | None, timeout: float | None) -> None:
        workers = self.asked if workers is None else workers
        # Workers would play copies of such an instance, while a label function read the idle one here.
        if workers and (self.make is None or self._sendable()[1] or is_global(self.env)):
            raise ValueError(
                f"{self.env} is a single instance, or is kept by the code that made it, so workers cannot make their "
                "own. Give a class, or a function that makes a new one each time and keeps none."
            )
        self.asked, self._timeout, self._settings = workers, timeout or self._timeout, {}
        self._undecided &= workers is None
        self._workers = self._hire(workers) if workers else None

    def _sendable(self) -> tuple[bytes, bool]:
        assert self.make is not None
        try:
            return sent_and_kept(vars(self.make), self.env)
        except Exception as error:
            raise TypeError(
                f"The function that makes {self.env}, or its label_fn, cannot be sent to workers ({error}). Have it "
                "open files and connections itself, or use workers=0."
            ) from error

    def _follow_changes(self) -> None:
        """Workers keep what they started with, so a setting that has changed since needs new ones, or none."""
        if self._workers is None:
            return
        if self.asked:
            if (sent := self._sendable()[0]) != self._sent:
                self._workers.close()
                self._workers, self._sent = self._hire(self.asked), sent
            return
        with contextlib.suppress(TypeError):
            if self._sendable()[0] == self._sent and settings_of(self._settings) == self._settings:
                return
        self._workers.close()
        self._workers, self._undecided, self._sample, self._steps, self._seconds = None, True, [], 0, 0.0

    def _hire(self, processes: int) -> Workers:
        assert self.make is not None
        return Workers(Maker(functools.partial(Host, self.make, self.layout)), processes, self._timeout)

    def width(self, wanted: int) -> int:
        if self.asked:
            return min(wanted, self.asked)  # alone in its process, an instance can disturb no other
        if wanted > 1 and self._independent is None:
            assert self.make is not None
            # Two more, since in a copy of a stack even a function that hands out one object gives another than `env`.
            others = [ForeignWorld(self.make(), self.layout) for _ in range(2)]
            self._independent = are_separate([self.first, *others])
            if self._independent:
                self._own.extend(others)
                self._independent = are_independent(*others)
        return wanted if self._independent else 1

    def reset_batch(self, start: Start) -> None:
        count = len(start.seeds)
        if start.mask is None:
            self._prepare(count, start.factors)
            self._follow_changes()
        if self._undecided and self._seconds > max(_SECONDS_BEFORE_MOVING, _SLOW_STEP * self._steps):
            self._undecided = False
            self._workers = self._faithful_workers() if cores() > 1 else None
        workers = self._workers if self.asked or count > 1 else None
        chosen = range(count) if start.mask is None else np.flatnonzero(start.mask).tolist()
        calls = {w: (int(start.seeds[w]), start.options, self._factors) for w in chosen}
        for w, (seed, options, _) in calls.items():
            if workers is None:
                self.worlds[w] = self._instance(w)
                self.worlds[w].reset_batch(seed, options)
            else:
                self.worlds[w], workers.seeds[w] = RemoteWorld(workers, w), seed
        if workers is not None and self.asked and start.mask is None:
            self._begin_checked(workers, calls)
        elif workers is not None:
            self._call("reset_batch", calls)
        elif self._undecided and count > 1 and 0 in calls:
            self._record("reset_batch", calls[0])

    def _begin_checked(self, workers: Workers, calls: Mapping[int, tuple[Any, ...]]) -> None:
        """Refuse to play another environment than the one that the user has set up in this process."""
        if self._constants is None:
            self._modules = modules_behind(self.env)
            workers.call("remember_imports", {0: (self._modules,)})
        self._call("reset_batch", calls)
        if self._constants is None:
            self._constants = workers.call("constants", {0: (self._modules,)})[0]
        modules = [module for module in self._modules if any(key.startswith(f".{module}.") for key in self._constants)]
        for name, value in single_values(settings_of(modules)).items():
            if self._constants.get(name, value) != value:
                raise ValueError(
                    f"{name[1:]} is {value} here, but {self._constants[name]} in workers, which import it afresh. Pass "
                    "it in env_kwargs, or use workers=0."
                )

    def _record(self, method: str, arguments: tuple[Any, ...]) -> None:
        if len(self._sample) <= _STEPS_COMPARED:
            self._sample.append((method, arguments, seen_of(vars(self.worlds[0]))))

    def _prepare(self, count: int, factors: Mapping[str, Any]) -> None:
        if self.asked and count > self.asked:
            raise ValueError(f"Each of the {self.asked} workers plays one world, so {count} cannot run at once.")
        if self.width(count) < count or (factors and self.make is None):
            raise ValueError(
                f"{self.env} is a single instance, so it is one world with fixed arguments. Give make_marl_env a "
                "function that makes a new one each time."
            )
        if factors != self._factors:
            self._close_shifted()
            self._local, self._factors = [] if factors else self._own, factors
        self.worlds = [self.first] * count

    def _instance(self, world: int) -> ForeignWorld:
        while len(self._local) <= world:
            assert self.make is not None
            self._local.append(ForeignWorld(self.make(**self._factors), self.layout))
        return self._local[world]

    def step_batch(self, actions: np.ndarray) -> None:
        timed = self._undecided and len(self.worlds) > 1
        started, calls = time.perf_counter(), {}
        for w, world in enumerate(self.worlds):
            if isinstance(world, RemoteWorld):
                calls[w] = (actions[w],)
            else:
                world.step_batch(actions[w])
        if calls:
            self._call("step_batch", calls)
        elif timed:
            self._steps, self._seconds = self._steps + len(self.worlds), self._seconds + time.perf_counter() - started
            self._record("step_batch", (actions[0].copy(),))

    def _call(self, method: str, calls: Mapping[int, tuple[Any, ...]]) -> None:
        assert self._workers is not None
        for w, shown in self._workers.call(method, calls).items():
            vars(self.worlds[w]).update(shown)

    def _faithful_workers(self) -> Workers | None:
        """Workers, if one of them plays the sample exactly as it was played here, and has the same settings.

        It may not: the function may not pickle, or may depend on something that was set in this process only, such as
        a limit that the sample never reached. Beginning again shows an episode that depends on those before it.
        """
        workers = self._hire(cores())
        try:
            calls = self._sample + self._sample[:_STEPS_REPEATED]
            shown = ((workers.call(method, {0: given})[0], seen) for method, given, seen in calls)
            if all(data_equivalence(seen_of(there), here, exact=True) for there, here in shown):
                self._sent, theirs = self._sendable()[0], workers.call("settings", {0: ()})[0]
                self._settings = settings_of(theirs)
                if self._settings.items() <= theirs.items():
                    return workers
        except Exception:
            pass  # nobody asked for workers, and the worlds play as well here
        workers.close()
        return None

    def _close_shifted(self) -> None:
        for world in self._local if self._local is not self._own else ():
            world.env.close()

    def dismiss(self) -> bool:
        """End the workers. Returns whether that has lost episodes."""
        if self._workers is not None:
            self._workers.close()
        if lost := any(isinstance(world, RemoteWorld) for world in self.worlds):
            self.worlds = []
        return lost

    def close(self) -> None:
        self._close_shifted()
        for world in self._own:
            world.env.close()
