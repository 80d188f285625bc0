"""Worker processes that last from job to job, and end when their parent does.

A process pool would fail every job when one worker dies, import the caller's script again, and be refused inside
Dask's workers, which run their jobs through this module too.
"""

import os
import pkgutil
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from masa.adapters.workers import Worker, WorkerError
from masa.studies.reading import StudyError, in_brief

_SECONDS_TO_CLOSE = 10
_FIXED = {
    # Training repeats exactly only with a fixed number of threads. Simulators give the same with any number.
    **dict.fromkeys(("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"),
    "PYTHONHASHSEED": "0",  # for users' code that goes through sets of names
}


class Failure(NamedTuple):
    message: str
    trace: str = ""
    """The traceback, unless the process died."""
    is_mistake: bool = False
    """Whether the fault is in the study."""


class Pool:
    """Any thread may `call`, and has a process to itself for that long. Each runs in `folder` and may use `cores`."""

    def __init__(self, folder: Path, cores: int) -> None:
        self._folder, self._lock, self._closed = folder, threading.Lock(), False
        paths = os.pathsep.join(map(os.path.abspath, (*sys.path, "")))
        self._variables = {"NUMBA_NUM_THREADS": str(cores), "PYTHONPATH": paths, **_FIXED}
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()

    def _take(self) -> Worker:
        with self._lock:
            if self._closed:
                raise RuntimeError("The study has been stopped.")
            while self._idle and self._idle[-1].process.poll() is not None:
                self._idle.pop().end(0)
            worker = self._idle.pop() if self._idle else Worker(self._folder, **self._variables)
            self._busy.add(worker)
            return worker

    def call(self, function: str, *arguments: Any) -> Any:
        """The result of `module:function` in a worker, or a `Failure`."""
        worker = self._take()
        try:
            result = worker.call(answer, function, arguments)
        except BaseException as error:
            with self._lock:
                self._busy.remove(worker)
            worker.end(0)
            if not isinstance(error, WorkerError):
                raise
            return Failure(str(error))
        with self._lock:
            self._busy.remove(worker)
            self._idle.append(worker)
        if self._closed:
            self.close()
        return result

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for worker in self._busy:  # the thread that waits for it does the rest
                worker.kill()
            for worker in self._idle:
                worker.line.close()
            while self._idle:
                self._idle.pop().end(_SECONDS_TO_CLOSE)


def answer(function: str, arguments: tuple[Any, ...]) -> Any:
    os.dup2(2, 1)  # standard output is for the study's results, whatever users' code prints
    try:
        return pkgutil.resolve_name(function)(*arguments)
    except (Exception, SystemExit) as error:
        return Failure(in_brief(error), traceback.format_exc(), isinstance(error, StudyError))
