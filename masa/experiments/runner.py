"""The one loop that does a plan's jobs, wherever they run. Only this process writes results."""

import functools
import graphlib
import heapq
import queue
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from masa.core.progress import progress_bar
from masa.experiments.backends import Backend
from masa.experiments.jobs import Job, Result
from masa.experiments.plan import Plan
from masa.experiments.store import Store

_BATCH_EPISODES = 16_384  # a wider batch is no quicker, and a run that is stopped would lose more


class Runner:
    """Does the jobs that `store` has no result of. An error in one is raised, unless a subclass records it."""

    def __init__(self, plan: Plan, store: Store, backend: Backend) -> None:
        self.plan, self.store, self.backend = plan, store, backend
        self.records: dict[str, dict[str, Any] | None] = {}
        """What each job that has been looked at recorded; None until it has finished."""
        self.ran: list[str] = []
        self._result = functools.lru_cache(32)(store.result)

    def begin(self, jobs: list[Job]) -> None:
        """Called with the jobs that the plan has gained, before any of them runs, and with none at the end."""

    def fail(self, job: Job, error: BaseException) -> None:
        raise error

    def keep(self, job: Job, result: Result) -> None:
        try:
            self.store.keep(job.key, result)
        except OSError as error:  # a full disk need not cost the report, which may still be saved elsewhere
            warnings.warn(f"Trials cannot be stored, so a rerun would play them again: {error.strerror}.", stacklevel=1)
            self.store.memory[job.key] = result

    def run(self, title: str, progress: bool | None) -> None:
        with progress_bar(0, title, " jobs", progress) as bar:
            while True:
                new = [job for key, job in self.plan.jobs.items() if key not in self.records]
                self.records |= {job.key: self.store.record(job.key) for job in new}
                self.begin(new)
                missing = [job for job in new if not self.records[job.key]]
                bar.total = (bar.total or 0) + len(missing)
                self._do(missing, bar.update)
                if not self.plan.extend(self.records):
                    return self.begin([])

    def _do(self, jobs: list[Job], advance: Callable[[int], Any]) -> None:
        """The earliest job whose inputs exist goes first, so a victim's attacks come before the next victim."""
        places = {job.key: place for place, job in enumerate(jobs)}
        graph = {places[job.key]: [places[key] for key in job.needs.values() if key in places] for job in jobs}
        order, running = graphlib.TopologicalSorter(graph), 0
        order.prepare()
        ready: list[int] = []
        ended: queue.SimpleQueue[tuple[list[Job], Future[Any]]] = queue.SimpleQueue()
        while True:
            for place in order.get_ready():
                heapq.heappush(ready, place)
            slots = self.backend.slots()
            # Trials are queued behind those that run, so that no worker waits while a result is written.
            while ready and ended.empty() and running < slots * (1 + (jobs[ready[0]].kind == "attack")):
                batch = [jobs[heapq.heappop(ready)]]
                room = _BATCH_EPISODES // batch[0].parameters["episodes"] if batch[0].batch else 1
                while ready and len(batch) < room and jobs[ready[0]].batch == batch[0].batch:
                    batch.append(jobs[heapq.heappop(ready)])
                needed = {key for job in batch for key in job.needs.values()}
                future = self.backend.submit(
                    batch, {key: self.plan.given.get(key) or self._result(key) for key in needed}
                )
                future.add_done_callback(functools.partial(lambda *pair: ended.put(pair), batch))
                running += 1
            if not running:
                return
            try:
                (batch, future), running = ended.get(timeout=1), running - 1  # Windows cannot interrupt a longer wait
            except queue.Empty:
                continue
            if future.cancelled():
                raise RuntimeError("The Dask scheduler has gone, or has cancelled the jobs.")
            for index, job in enumerate(batch):
                if error := future.exception():
                    self.fail(job, error)
                    continue
                self.keep(job, result := future.result()[index])
                self.records[job.key] = result.record
                self.ran.append(job.key)
                order.done(places[job.key])
            advance(len(batch))
