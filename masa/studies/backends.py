"""Where jobs run: in local processes, or in the same kind of process under each worker of a Dask cluster."""

import contextlib
import dataclasses
import os
import pickle
import platform
import tempfile
import threading
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Protocol

from masa.adapters.workers import cores
from masa.studies.jobs import Job, Origins, Plan, Product, digest, key_of
from masa.studies.pool import Failure, Pool

_PERFORM = "masa.studies.work:perform"


class Backend(Protocol):
    def slots(self) -> int:
        """How many jobs to keep going."""

    def submit(self, job: Job, inputs: dict[str, Product], origins: Origins) -> Future[Any]: ...

    def result(self, future: Future[Any]) -> Product | Failure: ...

    def close(self) -> None: ...


class Local:
    def __init__(self, folder: Path, workers: int | None) -> None:
        self._workers = workers or cores()
        self._pool, self._threads = Pool(folder, max(cores() // self._workers, 1)), ThreadPoolExecutor(self._workers)
        self.call = self._pool.call

    def slots(self) -> int:
        return self._workers

    def submit(self, job: Job, inputs: dict[str, Product], origins: Origins) -> Future[Any]:
        return self._threads.submit(self.call, _PERFORM, job, inputs, origins)

    def result(self, future: Future[Any]) -> Product | Failure:
        return future.result()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._pool.close()
        self._threads.shutdown()


class Cluster:
    """Users' modules and files travel to the workers, and every result travels back, so no disk is shared."""

    def __init__(self, scheduler: Any, plan: Plan, out: Path) -> None:
        try:
            import distributed
        except ImportError as error:
            raise RuntimeError(
                "A scheduler needs the dask extra. Install it with: pip install 'dask[distributed]'"
            ) from error
        files = {place: Path(path).read_bytes() for place, path in plan.luggage.items()}
        known = plan.origins.code | plan.origins.data
        if changed := [path for place, path in plan.luggage.items() if digest(files[place]) != known[path]]:
            raise RuntimeError(f"{changed[0]} changed while the study was being checked. Run the study again.")
        self._travelling = set(plan.luggage.values())
        # The same for a rerun, which so takes over the processes of a run that was killed.
        self._name = key_of(platform.node(), str(out), known)
        try:
            self._client = distributed.Client(scheduler, set_as_default=False)
        except OSError as error:
            raise RuntimeError(f"No Dask scheduler answers at {scheduler}: {error}") from error
        # As a task, since scattered data would be lost with the worker that holds it.
        self._luggage = self._client.submit(bytes, pickle.dumps(files), key=f"masa-luggage-{self._name}")

    def slots(self) -> int:
        """A backlog, even with no workers yet, is what makes an adaptive cluster grow."""
        return max(2 * sum(self._client.nthreads().values()), 32)

    def submit(self, job: Job, inputs: dict[str, Product], origins: Origins) -> Any:
        stays = {path: each for path, each in origins.data.items() if path not in self._travelling}
        request = pickle.dumps((job, inputs, dataclasses.replace(origins, code={}, data=stays)))
        return self._client.submit(
            masa_job, self._name, self._luggage, request, pure=False, priority=int(job.kind != "train")
        )

    def result(self, future: Future[Any]) -> Product | Failure:
        if future.cancelled():
            raise RuntimeError("The Dask scheduler has gone, or has cancelled the study's jobs.")
        error = future.exception()
        return Failure(str(error), "".join(traceback.format_exception(error))) if error else future.result()

    def close(self) -> None:
        if self._client.status == "running":
            with contextlib.suppress(OSError):
                self._client.cancel(self._luggage)  # and with it every job that is left
                self._client.run(_leave, self._name, on_error="ignore")
        self._client.close()


_camps: dict[str, tuple[Pool, tempfile.TemporaryDirectory[str]]] = {}
_camping = threading.Lock()


def masa_job(study: str, luggage: bytes, request: bytes) -> Any:
    """Runs in a Dask worker, whose own threads, modules and folder stay as they are."""
    with _camping:
        if study not in _camps:
            folder = tempfile.TemporaryDirectory(prefix="masa-")
            for place, content in pickle.loads(luggage).items():
                (path := Path(folder.name, place)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            _camps[study] = Pool(Path(folder.name), int(os.environ.get("NUMBA_NUM_THREADS", 1))), folder
        pool = _camps[study][0]
    return pool.call(_PERFORM, *pickle.loads(request))


def _leave(study: str) -> None:
    with _camping:
        if camp := _camps.pop(study, None):
            camp[0].close()
            camp[1].cleanup()
