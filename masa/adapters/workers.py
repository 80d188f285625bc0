"""Worker processes, which call the functions that they are sent and end when their parent does."""

import atexit
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import current_process
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle
import psutil

from masa.core.checks import count, number
from masa.core.files import Location

TIMEOUT = 120.0
MOST_WORKERS = 256
SECONDS_TO_CLOSE = 5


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


class Worker:
    """A fresh interpreter in `folder`, with these environment variables.

    Unlike one of multiprocessing's, it does not run the user's script again, and it may have workers of its own.
    """

    def __init__(self, folder: Location | None = None, **variables: str) -> None:
        self.line, theirs = Pipe()
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        with theirs:
            handle = theirs.fileno() if os.name == "posix" else None
            program = f"from {__name__} import serve; serve({os.getpid()}, {handle})"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-X", "faulthandler", "-c", program],
                stdin=subprocess.PIPE,
                pass_fds=[] if handle is None else [handle],
                cwd=folder,
                # Its own group keeps Ctrl-C for the parent, and lets whatever an engine starts be ended with it.
                start_new_session=handle is not None,
                env=os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"} | variables,
            )
            if handle is None and (stdin := self.process.stdin):  # Windows inherits no descriptors
                # The worker fetches its end of the line as multiprocessing's own do, which may take this key.
                stdin.write(ForkingPickler.dumps(bytes(current_process().authkey)))
                stdin.write(ForkingPickler.dumps(theirs))
                stdin.flush()

    def send(self, calls: Sequence[tuple[Callable[..., Any], Sequence[Any]]]) -> None:
        """Ask for some calls, each a function with its arguments. Take a `reply` for each before sending more."""
        message = cloudpickle.dumps(calls)
        with contextlib.suppress(ConnectionError):  # reading will show that it has died
            self.line.send_bytes(message)

    def reply(self, name: str) -> tuple[Any, Exception | None]:
        """The result of the next call, or the error that it raised. A crash is blamed on `name`."""
        try:
            result, frames = pickle.loads(self.line.recv_bytes())
        except (EOFError, OSError):
            self.end(SECONDS_TO_CLOSE)
            code = self.process.returncode
            cause = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
            raise WorkerError(f"{name} has crashed or run out of memory: its process ended with {cause}.") from None
        if frames is None:
            return result, None
        result.__cause__ = WorkerTraceback(frames)
        return None, result

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """What `function` returns in the worker, however long it takes. Its errors are raised here."""
        self.send([(function, arguments)])
        while not wait([self.line], 1):
            if self.process.poll() is not None:
                self.line.close()  # a process that it forked may still hold the line open
                break
        result, error = self.reply("A worker")
        if error is not None:
            raise error
        return result

    def kill(self) -> None:
        """Stop it at once, from any thread. The thread that waits for it gets a `WorkerError`."""
        if os.name == "posix" or self.process.poll() is None:  # a group outlives its leader, and keeps its number
            _kill_with_children(self.process.pid)

    def end(self, patience: float = SECONDS_TO_CLOSE) -> None:
        """Let it run its exit handlers for so many seconds, and then kill it with whatever it has started."""
        self.line.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        self.kill()
        with self.process:  # closes its stdin, and waits
            pass


def _kill_children(pid: int) -> None:
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _kill_with_children(pid: int) -> None:
    # macOS denies permission for a group in which all have ended.
    with contextlib.suppress(ProcessLookupError, PermissionError, psutil.NoSuchProcess):
        if os.name == "posix":
            os.killpg(pid, signal.SIGKILL)
        else:
            _kill_children(pid)
            psutil.Process(pid).kill()


def _outlast(parent: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        psutil.Process(parent).wait()
    _kill_with_children(os.getpid())


def _end_with_parent(parent: int) -> None:
    """Have Linux send this process group a fatal SIGIO when the parent's end of stdin closes.

    Elsewhere a thread watches the parent. It needs the interpreter, which an engine that hangs may never give back.
    """
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(0, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)
        os.dup(0)  # kept open for good
    else:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows sends Ctrl-C to all that share the console
        threading.Thread(target=_outlast, args=[parent], daemon=True).start()
        atexit.register(_kill_children, os.getpid())  # the worker may see its line close, and end, before that thread
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # engines that read stdin find it empty


def _answer(function: Callable[..., Any], arguments: Sequence[Any]) -> bytes:
    try:
        return cloudpickle.dumps((function(*arguments), None))
    except Exception as error:
        frames = [tuple(frame) for frame in traceback.extract_tb(error.__traceback__)]
        with contextlib.suppress(Exception):
            pickle.loads(answer := cloudpickle.dumps((error, frames)))
            return answer
        return pickle.dumps((RuntimeError(f"{type(error).__name__}: {error}"), frames))


def serve(parent: int, handle: int | None) -> None:
    """The life of a worker: answer call by call until the line closes. With no `handle`, the line comes on stdin."""
    if handle is None:
        current_process().authkey = pickle.load(sys.stdin.buffer)
        line = pickle.load(sys.stdin.buffer)
    else:
        os.set_inheritable(handle, False)
        line = Connection(handle)
    _end_with_parent(parent)
    with contextlib.suppress(EOFError, ConnectionError):
        # A line with more to read than one message closed before the signal was set up.
        while (message := line.recv_bytes()) and not line.poll():
            for function, arguments in pickle.loads(message):
                line.send_bytes(_answer(function, arguments))
