"""Worlds that live in other processes, which end when this one does."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

import cloudpickle

from masa.core.checks import count, number
from masa.core.files import Location

TIMEOUT = 120.0
MOST_WORKERS = 256
_SECONDS_TO_START, _SECONDS_TO_CLOSE = 60, 5


class WorkerError(RuntimeError):
    """A worker process has crashed or hangs."""


class WorkerTraceback(Exception):
    """The cause of an error that was raised in a worker: where it happened there."""

    def __init__(self, frames: list[tuple[Any, ...]]) -> None:
        super().__init__(frames)
        self.frames = traceback.StackSummary.from_list(frames)

    def __str__(self) -> str:
        return "\n" + "".join(self.frames.format()).rstrip()


def cores() -> int:
    """How many cores this process may keep busy: all that it has, or NUMBA_NUM_THREADS."""
    import numba

    return int(numba.config.NUMBA_NUM_THREADS)


def checked_workers(workers: Any, timeout: Any, prefix: str = "") -> tuple[int | None, float | None]:
    """The arguments for `BatchedEnv.use_workers`. Errors put `prefix` before their names."""
    return (
        None if workers is None else count(f"{prefix}workers", workers, 0, MOST_WORKERS),
        None if timeout is None else number(f"{prefix}timeout", timeout, 0.001, 1e6),
    )


class Maker:
    """A function that makes worlds, and pickles even if it is a lambda or, like mpe2's, a local function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.readers: list[Callable[..., Any]] = []
        """Functions that may read a world. Pickled with `function`, they share its globals wherever it goes."""

    def __call__(self, **arguments: Any) -> Any:
        return self.function(**arguments)

    def __deepcopy__(self, memo: Any) -> "Maker":
        return self

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


class Worker:
    """A fresh interpreter. Unlike multiprocessing's, it does not run the user's script again, and may have children."""

    def __init__(self, module: str = __name__, folder: Location | None = None, **variables: str) -> None:
        """It calls `serve(handle)` of `module`, in `folder`, with these environment variables."""
        self.line, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {module} import serve; serve({theirs.fileno()})"],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                cwd=folder,
                # Its own group keeps Ctrl-C for the parent, and lets whatever an engine starts be ended with it.
                start_new_session=True,
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OMP_NUM_THREADS": "1"}
                | variables,
            )

    def end(self, patience: float) -> None:
        self.line.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    @property
    def cause(self) -> str:
        """How it ended."""
        code = self.process.returncode
        return f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"


def _end_all(workers: dict[int, Worker], owner: int, patience: float) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's workers alone
        for worker in workers.values():
            worker.line.close()
        while workers:
            workers.popitem()[1].end(patience)


class Workers:
    """An object from `make()` for each world, shared out over `processes` that start when they are first needed."""

    def __init__(self, make: Callable[[], Any], processes: int, timeout: float) -> None:
        self.make, self.processes, self.timeout = make, processes, timeout
        self.seeds: dict[int, int] = {}
        """Each world's episode, for error messages."""
        self._workers: dict[int, Worker] = {}
        self._owner = os.getpid()
        weakref.finalize(self, _end_all, self._workers, self._owner, _SECONDS_TO_CLOSE)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has no processes yet."""
        return Workers, (self.make, self.processes, self.timeout)

    def close(self) -> None:
        _end_all(self._workers, self._owner, _SECONDS_TO_CLOSE)

    def call(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Call a method of each of these worlds' objects, in all processes at once."""
        if self._workers and os.getpid() != self._owner:
            raise WorkerError("This environment's workers belong to another process. Make it again after forking.")
        try:
            answers = self._results(self._send(method, arguments))
        except BaseException:
            _end_all(self._workers, self._owner, 0)  # after a crash, a hang or Ctrl-C, they may never listen again
            raise
        for world in arguments:
            error, frames = answers[world]
            if frames is not None:
                error.add_note(f"{self._name(world)} raised this in its worker process.")
                raise error from WorkerTraceback(frames)
        return {world: answers[world][0] for world in arguments}

    def _send(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> dict[Any, tuple[list[int], float]]:
        """For each worker's line: the worlds that it owes an answer, in order, and when the first is due."""
        shares: dict[int, list[int]] = {}
        for world in arguments:
            shares.setdefault(world % self.processes, []).append(world)
        owed = {}
        for index, worlds in shares.items():
            is_new = index not in self._workers
            make = cloudpickle.dumps(self.make) if is_new else None
            message = cloudpickle.dumps((make, method, {w: arguments[w] for w in worlds}))
            if is_new:
                self._workers[index] = Worker()
                self._seat()
            line = self._workers[index].line
            with contextlib.suppress(ConnectionError):  # reading will show that it has died
                line.send_bytes(message)
            owed[line] = (worlds, time.monotonic() + self.timeout + is_new * _SECONDS_TO_START)
        return owed

    def _seat(self) -> None:
        """Where workers fill the machine evenly, keep each on one core. Woken together, they often land on the same."""
        if sys.platform == "linux":
            allowed = sorted(os.sched_getaffinity(0))
            for place, worker in enumerate(self._workers.values()):
                own = allowed if len(self._workers) % len(allowed) else [allowed[place % len(allowed)]]
                with contextlib.suppress(OSError):  # some sandboxes forbid both
                    os.sched_setaffinity(worker.process.pid, own)
                    # Otherwise the first to be woken takes this process's core, before the others have their work.
                    os.sched_setscheduler(worker.process.pid, os.SCHED_BATCH, os.sched_param(0))

    def _results(self, owed: dict[Any, tuple[list[int], float]]) -> dict[int, Any]:
        results = {}
        while owed:
            worlds, due = min(owed.values(), key=lambda each: each[1])
            ready: list[Any] = wait(list(owed), max(due - time.monotonic(), 0))
            if not ready:
                raise WorkerError(
                    f"{self._name(worlds[0])} has not answered for {self.timeout:g} s, so its process was ended. If "
                    "the environment is only slow, allow it longer with timeout= or --timeout."
                )
            for line in ready:
                world, *rest = owed.pop(line)[0]
                results[world] = self._answer(line, world)
                if rest:
                    owed[line] = (rest, time.monotonic() + self.timeout)
        return results

    def _answer(self, line: Any, world: int) -> Any:
        try:
            return pickle.loads(line.recv_bytes())
        except (EOFError, ConnectionError):
            worker = self._workers.pop(world % self.processes)
            worker.end(_SECONDS_TO_CLOSE)
            raise WorkerError(f"{self._name(world)} has crashed: its process ended with {worker.cause}.") from None

    def _name(self, world: int) -> str:
        return f"World {world}" + (f" (seed {self.seeds[world]})" if world in self.seeds else "")


def end_with_parent() -> None:
    """Have the kernel send this process group a fatal SIGIO when the parent's end of stdin closes.

    A thread that watched for that would need the interpreter, which an engine that hangs may never give back.
    """
    import fcntl

    fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)
    os.dup(0)  # kept open for good, while engines that read stdin find it empty
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def _failure(error: Exception) -> bytes:
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}").with_traceback(error.__traceback__)
    return cloudpickle.dumps((error, [tuple(frame) for frame in traceback.extract_tb(error.__traceback__)]))


def serve(handle: int) -> None:
    """The life of a worker: answer world by world until the line closes."""
    end_with_parent()
    os.set_inheritable(handle, False)
    line = Connection(handle)
    make: Any = None
    hosted: dict[int, Any] = {}
    with contextlib.suppress(EOFError, ConnectionError):
        # A line with more to read than one message closed before the signal was set up.
        while (message := line.recv_bytes()) and not line.poll():
            given, method, arguments = pickle.loads(message)
            make = given or make
            for world, own in arguments.items():
                try:
                    if world not in hosted:
                        hosted[world] = pickle.loads(make)()
                    answer = cloudpickle.dumps((getattr(hosted[world], method)(*own), None))
                except Exception as error:
                    answer = _failure(error)
                line.send_bytes(answer)
    for each in hosted.values():
        each.close()
