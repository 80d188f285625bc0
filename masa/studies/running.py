"""`run_study`: check a study, do the jobs that are missing, and report."""

import contextlib
import functools
import heapq
import queue
import warnings
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING, Any

from masa.core.checks import count, flag, number, suggests_keywords
from masa.core.files import Location
from masa.core.progress import progress_bar
from masa.studies.backends import Backend, Cluster, Local
from masa.studies.jobs import Job, Plan, key_of
from masa.studies.pool import Failure
from masa.studies.reading import StudyError, document_in
from masa.studies.schema import read_spec
from masa.studies.spec import Spec

if TYPE_CHECKING:
    from masa.studies.results import StudyResults
    from masa.studies.store import Store


class FailedJobsWarning(UserWarning):
    """A study has ended with results missing."""


def _read(study: Any) -> tuple[Spec, Path]:
    """The study, and the folder that its paths and modules are relative to."""
    if isinstance(study, Mapping):
        return read_spec(study, "study"), Path.cwd()
    path = Path(study).expanduser()
    return read_spec(document_in(path), path.stem), path.absolute().parent


def _checked(local: Local, function: str, argument: Any) -> Any:
    """The result of one of the planner's functions."""
    found = local.call(f"masa.studies.planning:{function}", argument)
    if isinstance(found, Failure) and found.is_mistake:
        raise StudyError(found.message)
    if isinstance(found, Failure):
        raise RuntimeError(f"Checking the study failed. {found.message}") from RuntimeError(found.trace)
    return found


class _Agenda:
    """The jobs whose inputs exist. The earliest goes first, so a victim's attacks come before the next victim."""

    def __init__(self, jobs: list[Job]) -> None:
        self._jobs, missing = jobs, {job.key for job in jobs}
        self._waiting = [missing.intersection(job.needs.values()) for job in jobs]
        self._ready = [index for index, needs in enumerate(self._waiting) if not needs]
        self._users = defaultdict(list)
        for index, needs in enumerate(self._waiting):
            for key in needs:
                self._users[key].append(index)

    def take(self, running: int, slots: int) -> Job | None:
        """Short jobs are queued behind those that run, so that no worker waits while a result is written."""
        if self._ready and running < slots * (2 if self._jobs[self._ready[0]].kind == "attack" else 1):
            return self._jobs[heapq.heappop(self._ready)]
        return None

    def finished(self, key: str) -> None:
        for index in self._users.pop(key, ()):
            self._waiting[index].remove(key)
            if not self._waiting[index]:
                heapq.heappush(self._ready, index)


def execute(plan: Plan, store: "Store", backend: Backend, progress: bool | None, missing: list[Job]) -> list[str]:
    """Do the jobs that have no result, and return the keys of those that now have one. Only this process writes."""
    agenda, product, running = _Agenda(missing), functools.lru_cache(16)(store.product), 0
    done: list[str] = []
    ended: queue.SimpleQueue[tuple[Job, Future[Any]]] = queue.SimpleQueue()
    with progress_bar(len(missing), "Study", " jobs", progress if missing else False) as bar:
        while True:
            slots = backend.slots()
            while job := agenda.take(running, slots):
                inputs = {role: plan.given.get(key) or product(key) for role, key in job.needs.items()}
                future = backend.submit(job, inputs, plan.origins)
                future.add_done_callback(functools.partial(lambda *pair: ended.put(pair), job))
                running += 1
            if not running:
                return done
            job, future = ended.get()
            running -= 1
            if isinstance(result := backend.result(future), Failure):
                store.keep_failure(job.key, result.trace or result.message)
            else:
                store.keep(job.key, result)
                agenda.finished(job.key)
                done.append(job.key)
            bar.update()


def _longer(plan: Plan, judged: list[Any]) -> list[Job]:
    """Jobs that play more episodes of the cells near the line, and take the place of those that they go on from."""
    from masa.report.status import next_looks

    jobs = []
    for run, evidence in zip(plan.manifest["runs"], judged, strict=True):
        cells = run["cells"]
        for index, episodes in next_looks(
            evidence, [plan.manifest["conditions"][i]["sweep"] for i, _ in cells]
        ).items():
            old = plan.jobs[cells[index][1]]
            needs = old.needs | {"earlier": old.key} | ({"clean": cells[0][1]} if index else {})
            job = Job(key_of(needs, episodes), old.kind, old.title, needs, old.orders | {"episodes": episodes})
            cells[index][1] = job.key
            if plan.jobs.setdefault(job.key, job) is job:
                jobs.append(job)
    plan.manifest["jobs"] += [
        {"key": j.key, "kind": j.kind, "title": j.title, "needs": list(j.needs.values())} for j in jobs
    ]
    return jobs


@suggests_keywords
def run_study(
    study: Location | Mapping[str, Any],
    out: Location,
    *,
    workers: int | None = None,
    scheduler: Any = None,
    require: float | None = None,
    dry_run: bool = False,
    progress: bool | None = None,
) -> "StudyResults":
    """Train, attack and compare all that a study asks for, keeping whatever `out` already holds of it.

    A job that fails is recorded in `failures` of the results, with a warning, and the others go on.

    Args:
        study: A TOML file, or a dict of the same form.
        out: The folder for the results, the page and the exports.
        workers: Local processes; by default one for each core. It changes the speed and not the results.
        scheduler: The address of a Dask scheduler, or a cluster, to run the jobs on instead.
        require: Replaces the study's share of episodes in which each budget must hold.
        dry_run: Only check the study. Nothing is written, and `jobs` and `skipped` say what would be done.
        progress: Show a bar; by default, in terminals and notebooks.
    """
    spec, folder = _read(study)
    spec.require = spec.require if require is None else number("require", require, 0, 1)
    if workers is not None and scheduler is not None:
        raise ValueError("workers counts local processes, and a scheduler has its own. Give only one of them.")
    if isinstance(scheduler, str) and not scheduler.strip():
        raise ValueError("scheduler is empty. Give an address such as tcp://HOST:8786, or leave it out.")
    workers = None if workers is None else count("workers", workers, 1, 1024)
    from masa.studies.results import StudyResults  # pandas loads only once the study's form and size have passed
    from masa.studies.store import Store

    store = Store(out)
    store.check_usable()
    with contextlib.ExitStack() as stack:
        local = stack.enter_context(contextlib.closing(Local(folder, workers)))
        plan: Plan = _checked(local, "make_plan", spec)
        if flag("dry_run", dry_run):
            return StudyResults(store, plan.manifest)
        if scheduler is None:  # a cluster, or the machine that a dry run prepares for, may have other devices
            _checked(local, "check_device", spec.device)
        stack.enter_context(store.claimed())
        backend: Backend = local
        if scheduler is not None:
            local.close()
            backend = stack.enter_context(contextlib.closing(Cluster(scheduler, plan, store.folder)))
        try:
            done, jobs = [], list(plan.jobs.values())
            while jobs:
                store.begin(plan.manifest, [job.key for job in jobs])
                done += execute(plan, store, backend, progress, [job for job in jobs if not store.record(job.key)])
                jobs = _longer(plan, StudyResults(store, plan.manifest).evidence)
        except BaseException as error:
            error.add_note(f"The jobs that finished are kept in {store.folder}, and the same study goes on from them.")
            raise
        backend.close()
        results = StudyResults.reported(store)
    results.ran = done
    if not results.complete:
        message = f"Some jobs failed, so results are missing. The tracebacks are in {store.folder / 'failures'}."
        warnings.warn(message, FailedJobsWarning, stacklevel=3)
    return results
