"""`run_study`: check a study, do the jobs that are missing, and report."""

import contextlib
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from masa.core.checks import count, flag, number, suggests_keywords
from masa.core.files import Location
from masa.experiments.backends import Backend, Cluster, Local
from masa.experiments.jobs import Job, Result
from masa.experiments.plan import Plan
from masa.experiments.runner import Runner
from masa.experiments.store import locked
from masa.studies.folder import StudyFolder
from masa.studies.reading import as_data, document_in
from masa.studies.results import StudyResults
from masa.studies.schema import read_study
from masa.wrappers.registry import BUILT_IN, attack_specs

_PERFORM = "masa.studies.worker:perform"
_USUAL_WAIT = 3600


class FailedJobsWarning(UserWarning):
    """A study has ended with results missing."""


class _StudyRunner(Runner):
    """Keeps `study.json` in step with the plan, and records a failure where an audit would stop."""

    def __init__(self, plan: Plan, folder: StudyFolder, backend: Backend, heading: dict[str, Any]) -> None:
        super().__init__(plan, folder, backend)
        self._folder, self._heading = folder, heading

    def begin(self, jobs: list[Job]) -> None:
        self._folder.begin(self._heading | self.plan.manifest(), [job.key for job in jobs])

    def keep(self, job: Job, result: Result) -> None:
        self._folder.keep(job.key, result)  # a study's results are read from its folder alone

    def fail(self, job: Job, error: BaseException) -> None:
        self._folder.keep_failure(job.key, "".join(traceback.format_exception(error)))


@suggests_keywords
def run_study(
    study: Location | Mapping[str, Any],
    out: Location,
    *,
    workers: int | None = None,
    scheduler: Any = None,
    wait: float | None = None,
    require: float | None = None,
    dry_run: bool = False,
    progress: bool | None = None,
) -> StudyResults:
    """Train, attack and compare all that a study asks for, keeping whatever `out` already holds of it.

    A job that fails is recorded in `failures` of the results, with a warning, and the others go on.

    Args:
        study: A TOML file, or a dict of the same form.
        out: The folder for the results, the page and the exports.
        workers: Local processes; by default one for each core. It changes the speed and not the results.
        scheduler: The address of a Dask scheduler, or a cluster, to run the jobs on instead.
        wait: The seconds that the cluster may be without any worker before the study stops; by default an hour.
        require: Replaces the study's share of episodes in which each budget must hold.
        dry_run: Only check the study. Nothing is written, and `jobs` and `skipped` say what would be done.
        progress: Show a bar; by default, in terminals and notebooks.
    """
    # Its paths and modules are relative to the folder of its file.
    path = Path("study") if isinstance(study, Mapping) else Path(study).expanduser()
    spec = read_study(as_data("", study if isinstance(study, Mapping) else document_in(path)), path.stem)
    spec.require = spec.require if require is None else number("require", require, 0, 1)
    if workers is not None and scheduler is not None:
        raise ValueError("workers counts local processes, and a scheduler has its own. Give only one of them.")
    if isinstance(scheduler, str) and not scheduler.strip():
        raise ValueError("scheduler is empty. Give an address such as tcp://HOST:8786, or leave it out.")
    if wait is not None and scheduler is None:
        raise ValueError("wait is the time allowed for a cluster's workers to come, so it needs a scheduler.")
    wait = _USUAL_WAIT if wait is None else number("wait", wait, 0)
    workers = None if workers is None else count("workers", workers, 1, 1024)
    folder = StudyFolder(out)
    folder.check_usable()
    with contextlib.ExitStack() as stack:
        local = stack.enter_context(contextlib.closing(Local(_PERFORM, path.absolute().parent, workers)))
        registered = cloudpickle.dumps([each for name, each in attack_specs().items() if name not in BUILT_IN])
        plan, local.shared, skipped = local.call("masa.studies.planning:make_plan", spec, registered)
        heading = {"title": spec.title, "require": spec.require, "weights": list(spec.weights), "skipped": skipped}
        if flag("dry_run", dry_run):
            return StudyResults(folder, heading | plan.manifest())
        if scheduler is None:  # a cluster, or the machine that a dry run prepares for, may have other devices
            local.call("masa.studies.planning:check_device", spec.device)
        stack.enter_context(locked(folder.folder))
        folder.check_usable()
        backend: Local | Cluster = local
        if scheduler is not None:
            local.close()
            backend = Cluster(_PERFORM, scheduler, local.shared, folder.folder, wait)
        runner = _StudyRunner(plan, folder, backend, heading)
        try:
            with contextlib.closing(backend):
                runner.run("Study", progress)
        except BaseException as error:
            error.add_note(f"The jobs that finished are kept in {folder.folder}, and the same study goes on from them.")
            raise
        results = StudyResults.reported(folder)
    results.ran = runner.ran
    if not results.complete:
        message = f"Some jobs failed, so results are missing. The tracebacks are in {folder.folder / 'failures'}."
        warnings.warn(message, FailedJobsWarning, stacklevel=3)
    return results
