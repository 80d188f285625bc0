"""Where jobs run: in this process, in local workers, or in the same kind of worker under those of a Dask cluster."""

import contextlib
import dataclasses
import os
import pickle
import pkgutil
import platform
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

from masa.adapters.workers import SECONDS_TO_CLOSE, Worker, cores
from masa.core.files import digest
from masa.core.lazy import lasting_imports
from masa.experiments.jobs import Job, Origins, Result, key_of

_FIXED = {
    # Training repeats exactly only with a fixed number of threads. Simulators give the same with any number.
    **dict.fromkeys(("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"),
    "PYTHONHASHSEED": "0",  # for users' code that goes through sets of names
}


class Backend(Protocol):
    def slots(self) -> int:
        """How many batches of jobs to keep going. It is asked every second, and raises if none can run any more."""

    def submit(self, jobs: Sequence[Job], inputs: Mapping[str, Result]) -> Future[list[Result]]: ...


@dataclasses.dataclass
class InProcess:
    perform: Callable[..., list[Result]]

    def slots(self) -> int:
        return 1

    def submit(self, jobs: Sequence[Job], inputs: Mapping[str, Result]) -> Future[list[Result]]:
        future: Future[list[Result]] = Future()
        future.set_result(self.perform(jobs, inputs))
        return future


def _call(function: str, *arguments: Any) -> Any:
    os.dup2(2, 1)  # standard output is for results, whatever users' code prints
    try:
        with lasting_imports():
            found = pkgutil.resolve_name(function)
        return found(*arguments)
    except Exception as error:
        if type(error).__module__.partition(".")[0] in ("builtins", "masa"):
            raise
        # Its class may be one that the caller cannot import.
        raise RuntimeError(f"{type(error).__name__}: {error}").with_traceback(error.__traceback__) from None


class Local:
    """Workers in `folder` that last from job to job. Each calls `function(jobs, inputs, shared)`, a `module:name`.

    A process pool would fail every job when one worker dies, import the caller's script again, and be refused inside
    Dask's workers, which run their jobs through this class too.
    """

    def __init__(self, function: str, folder: Path, workers: int | None, threads: int | None = None) -> None:
        self.function, self._folder, self._count = function, folder, workers or cores()
        self.shared: Any = None
        paths = os.pathsep.join(map(os.path.abspath, (*sys.path, "")))
        self._variables = {"NUMBA_NUM_THREADS": str(threads or max(cores() // self._count, 1)), "PYTHONPATH": paths}
        self._threads, self._lock, self._closed = ThreadPoolExecutor(self._count), threading.Lock(), False
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()

    def slots(self) -> int:
        return self._count

    def submit(self, jobs: Sequence[Job], inputs: Mapping[str, Result]) -> Future[list[Result]]:
        return self._threads.submit(self.call, self.function, jobs, inputs, self.shared)

    def call(self, function: str, *arguments: Any) -> Any:
        """Call `module:name` in a worker that does nothing else meanwhile. Several threads may call this at once."""
        with self._lock:
            if self._closed:
                raise RuntimeError("The run has been stopped.")
            while self._idle and self._idle[-1].process.poll() is not None:
                self._idle.pop().end(0)
            worker = self._idle.pop() if self._idle else Worker(self._folder, **self._variables, **_FIXED)
            self._busy.add(worker)
        try:
            return worker.call(_call, function, *arguments)
        except KeyboardInterrupt:
            worker.kill()
            raise
        finally:
            with self._lock:
                self._busy.remove(worker)
                self._idle.append(worker)
                if self._closed:
                    self._idle.pop().end(0)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        with self._lock:
            self._closed = True
            for worker in self._busy:  # the thread that waits for it does the rest
                worker.kill()
            for worker in self._idle:
                worker.line.close()
            while self._idle:
                self._idle.pop().end(SECONDS_TO_CLOSE)
        self._threads.shutdown()


class Cluster:
    """Runs jobs on Dask. It sends users' modules and files there and fetches results, so no disk need be shared."""

    def __init__(self, function: str, scheduler: Any, origins: Origins, out: Path, wait: float) -> None:
        try:
            import distributed
        except ImportError as error:
            raise RuntimeError(
                "A scheduler needs the dask extra. Install it with: pip install 'dask[distributed]'"
            ) from error
        files = {place: Path(path).read_bytes() for place, path in origins.files.items()}
        known = origins.code | origins.data
        if changed := [path for place, path in origins.files.items() if digest(files[place]) != known[path]]:
            raise RuntimeError(f"{changed[0]} changed while the study was being checked. Run the study again.")
        sent = set(origins.files.values())
        staying = {path: each for path, each in origins.data.items() if path not in sent}
        self._function, self._origins = function, dataclasses.replace(origins, code={}, data=staying, files={})
        self._wait, self._last_worker = wait, time.monotonic()
        # A rerun gets the same name, and so takes over the processes of a run that was killed.
        self._name = key_of(platform.node(), str(out), known)
        try:
            self._client = distributed.Client(scheduler, set_as_default=False)
        except OSError as error:
            raise RuntimeError(f"No Dask scheduler answers at {scheduler}: {error}") from error
        # As a task, since scattered data would be lost with the worker that holds it.
        self._files = self._client.submit(bytes, pickle.dumps(files), key=f"masa-files-{self._name}")

    def slots(self) -> int:
        """Allow more jobs than the cluster has threads, since an adaptive cluster grows only when jobs are waiting."""
        try:
            threads = sum(self._client.nthreads().values())
        except (OSError, RuntimeError) as error:
            raise RuntimeError(f"The Dask scheduler has gone: {error}") from error
        if threads:
            self._last_worker = time.monotonic()
        elif time.monotonic() > self._last_worker + self._wait:
            raise RuntimeError(
                f"The cluster has had no worker for {self._wait:g} s. Start some, or let cluster.adapt() replace those "
                "that end. If they are only queued, allow them longer with wait= or --wait."
            )
        return max(2 * threads, 32)

    def submit(self, jobs: Sequence[Job], inputs: Mapping[str, Result]) -> Any:
        request, priority = pickle.dumps((self._function, jobs, inputs, self._origins)), int(jobs[0].kind != "train")
        return self._client.submit(masa_job, self._name, self._files, request, pure=False, priority=priority)

    def close(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(OSError):
                self._client.cancel(self._files)  # and with it every job that is left
                self._client.run(_leave, self._name, on_error="ignore")
        self._client.close()


_hosted: dict[str, tuple[Local, tempfile.TemporaryDirectory[str]]] = {}
"""In a Dask worker: the processes and the folder of each run that it serves."""
_hosting = threading.Lock()


def masa_job(run: str, files: bytes, request: bytes) -> Any:
    """Runs in a Dask worker, whose own threads, modules and folder stay as they are."""
    with _hosting:
        if run not in _hosted:
            folder = tempfile.TemporaryDirectory(prefix="masa-")
            for place, content in pickle.loads(files).items():
                (path := Path(folder.name, place)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            _hosted[run] = Local("", Path(folder.name), 1, int(os.environ.get("NUMBA_NUM_THREADS", 1))), folder
        local = _hosted[run][0]
    return local.call(*pickle.loads(request))


def _leave(run: str) -> None:
    with _hosting:
        if hosted := _hosted.pop(run, None):
            hosted[0].close()
            hosted[1].cleanup()
