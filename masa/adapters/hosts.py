"""Where the instances of somebody else's simulator live: in this process, or in workers."""

import atexit
import contextlib
import os
import pickle
import sys
import time
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.connection import wait
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from masa.adapters.workers import MOST_WORKERS, SECONDS_TO_CLOSE, TIMEOUT, Worker, WorkerError
from masa.core.sources import is_users

_SECONDS_TO_START = 60


class Slot(NamedTuple):
    """Where one instance runs: in a worker or in this process, and under which number."""

    remote: bool
    number: int


class Maker(CloudpickleWrapper):
    """A function that makes instances, and pickles even if it is a lambda or, like mpe2's, a local function."""

    def __call__(self, **arguments: Any) -> Any:
        return self.fn(**arguments)

    @property
    def described_as(self) -> Any:
        return self.fn

    def __deepcopy__(self, memo: Any) -> "Maker":
        return self


class Hosts:
    """Makes an instance for each slot when it is first called. Remote slots are shared out over `processes`."""

    def __init__(self, make: Callable[[], Any], own: Any = None) -> None:
        self.make, self.processes, self.timeout = make, MOST_WORKERS, TIMEOUT
        self.local: dict[int, Any] = {} if own is None else {0: own}
        """The instances in this process. The user's `own` is number 0, and is kept after `close`."""
        self.holding: dict[Slot, Any] = {}
        """For each slot, the episode whose current state its instance holds."""
        self._has_own, self._owner = own is not None, os.getpid()
        self._workers: dict[int, Worker] = {}
        self._sent = b""
        """The pickle of `make`, and of the user's settings, that each new worker is sent."""
        weakref.finalize(self, _end_all, self._workers, self._owner, SECONDS_TO_CLOSE)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no processes yet, and only those instances that can be copied."""
        local = {n: each for n, each in self.local.items() if each.can_be_copied}
        holding = {s: each for s, each in self.holding.items() if not s.remote and s.number in local}
        holding = {slot: each for slot, each in holding.items() if local[slot.number].copies_keep_state}
        return vars(self) | {"local": local, "holding": holding, "_workers": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _owner=os.getpid())
        weakref.finalize(self, _end_all, self._workers, self._owner, SECONDS_TO_CLOSE)

    def refresh(self) -> None:
        """End the workers if `make` or the settings in the user's modules have changed since they started."""
        if (package := pickle.dumps((cloudpickle.dumps(self.make), _settings()))) != self._sent:
            self.end_workers()
            self._sent = package

    def end_workers(self, patience: float = SECONDS_TO_CLOSE) -> None:
        _end_all(self._workers, self._owner, patience)
        self.holding = {slot: each for slot, each in self.holding.items() if not slot.remote}

    def close(self) -> None:
        self.end_workers()
        for instance in self.local.values():
            instance.close()
        self.local = {0: self.local[0]} if self._has_own else {}
        self.holding = {slot: each for slot, each in self.holding.items() if slot.number in self.local}

    def instance(self, number: int) -> Any:
        if number not in self.local:
            self.local[number] = self.make()
        return self.local[number]

    def call_remote(self, method: str, arguments: Mapping[int, tuple[Any, ...]], names: Callable[[int], str]) -> Any:
        """Call a method of the remote instances with these numbers, in all processes at once. Returns a dict."""
        if self._workers and os.getpid() != self._owner:
            raise WorkerError("This environment's workers belong to another process. Make it again after forking.")
        try:
            replies = self._replies(self._send(method, arguments), names)
        except BaseException:
            self.end_workers(0)  # after a crash, a hang or Ctrl-C, they may never listen again
            raise
        for number in arguments:
            if (error := replies[number][1]) is not None:
                error.add_note(f"{names(number)} raised this in its worker process.")
                raise error
        return {number: replies[number][0] for number in arguments}

    def _send(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[Worker, tuple[list[int], float]]:
        """Send the calls, and return for each worker the instances that will reply and the first one's deadline."""
        shares: dict[int, list[int]] = {}
        for number in arguments:
            shares.setdefault(number % self.processes, []).append(number)
        owed = {}
        for index, numbers in shares.items():
            if is_new := index not in self._workers:
                self._sent = self._sent or pickle.dumps((cloudpickle.dumps(self.make), {}))
                self._workers[index] = Worker()
                self._pin_workers()
            self._workers[index].send([(_call_hosted, (self._sent * is_new, n, method, arguments[n])) for n in numbers])
            owed[self._workers[index]] = (numbers, time.monotonic() + self.timeout + is_new * _SECONDS_TO_START)
        return owed

    def _pin_workers(self) -> None:
        """Where workers fill the machine evenly, keep each on one core. Woken together, they often land on the same."""
        if sys.platform == "linux":
            allowed = sorted(os.sched_getaffinity(0))
            for place, worker in enumerate(self._workers.values()):
                own = allowed if len(self._workers) % len(allowed) else [allowed[place % len(allowed)]]
                with contextlib.suppress(OSError):  # some sandboxes forbid both
                    os.sched_setaffinity(worker.process.pid, own)
                    # Otherwise the first to be woken takes this process's core, before the others have their work.
                    os.sched_setscheduler(worker.process.pid, os.SCHED_BATCH, os.sched_param(0))

    def _replies(self, owed: dict[Worker, tuple[list[int], float]], names: Callable[[int], str]) -> dict[int, Any]:
        replies = {}
        while owed:
            numbers, due = min(owed.values(), key=lambda each: each[1])
            if not (ready := wait([worker.line for worker in owed], max(due - time.monotonic(), 0))):
                raise WorkerError(
                    f"{names(numbers[0])} has not answered for {self.timeout:g} s, so its process was ended. If the "
                    "environment is only slow, allow it longer with timeout= or --timeout."
                )
            for worker in [each for each in owed if each.line in ready]:
                number, *rest = owed.pop(worker)[0]
                replies[number] = worker.reply(names(number))
                if rest:
                    owed[worker] = (rest, time.monotonic() + self.timeout)
        return replies


def _end_all(workers: dict[int, Worker], owner: int, patience: float) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's workers alone
        for worker in workers.values():
            worker.line.close()
        while workers:
            workers.popitem()[1].end(patience)


def _holders(name: str) -> dict[str, Any]:
    """A loaded module and the classes that it defines, by their names."""
    module = sys.modules[name]
    own = {key: each for key, each in vars(module).items() if isinstance(each, type) and each.__module__ == name}
    return {"": module, **own}


def _settings() -> dict[str, list[tuple[str, str, Any]]]:
    """The numbers, texts and arrays on the user's modules and classes, which a fresh import might not have."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {
        module: [
            (owner, name, value)
            for owner, holder in _holders(module).items()
            for name, value in vars(holder).items()
            if type(value) in (bool, int, float, str) or (isinstance(value, np.ndarray) and not value.dtype.hasobject)
            if not name.startswith("__")
        ]
        for module, file in files.items()
        if file and module != "__main__" and is_users(file)
    }


_hosted: dict[Any, Any] = {}
"""In a worker: the instances by their numbers, and under "make" the function that makes them."""


def _call_hosted(package: bytes, number: int, method: str, arguments: tuple[Any, ...]) -> Any:
    if "make" not in _hosted:
        make, settings = pickle.loads(package)
        _hosted["make"] = pickle.loads(make)
        for module in settings.keys() & sys.modules.keys():
            for owner, name, value in settings[module]:
                with contextlib.suppress(KeyError, AttributeError, TypeError):  # some classes allow no changes
                    setattr(_holders(module)[owner], name, value)
    if number not in _hosted:
        _hosted[number] = _hosted["make"]()
        atexit.register(_hosted[number].close)
    return getattr(_hosted[number], method)(*arguments)
