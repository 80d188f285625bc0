"""What `masa run STUDY.toml` does, and `masa report` in a study's folder."""

import warnings
from pathlib import Path

from masa.cli.endings import FAILED, gate, tell
from masa.cli.options import Studying
from masa.report.wording import counted, printable
from masa.studies.folder import StudyFolder
from masa.studies.results import StudyResults, load_results
from masa.studies.running import FailedJobsWarning, run_study

_MOST_FAILURES = 10


def _list(results: StudyResults) -> None:
    jobs = results.jobs
    for kind, title, status in zip(jobs["kind"], jobs["title"], jobs["status"], strict=True):
        print(f"{'finished' if status == 'finished' else 'to do':8}  {kind:6}  {printable(title)}")
    for pairing, reason in results.manifest["skipped"]:
        print(f"{'skipped':16}  {printable(f'{pairing}: {reason}')}")
    kinds = ", ".join(f"{number:,} {kind}" for kind, number in jobs["kind"].value_counts(sort=False).items())
    print(f"\n{counted(len(jobs), 'job')} ({kinds}), with {(jobs['status'] != 'finished').sum():,} to do.")


def _show(results: StudyResults) -> None:
    folder = results.folder
    print(f"{results}\n\nReport: {folder / 'report.html'}\nTables: {folder / 'summary.csv'}, with the rest beside it")
    for job, kind, title, error, _ in results.failures.head(_MOST_FAILURES).itertuples(index=False):
        tell(f"Failed: {kind} {printable(title)}\n  {printable(error)}\n  {folder / 'failures' / job}.txt")


def run(study: str, out: Path, options: Studying, workers: int | None, require: float | None) -> int:
    with warnings.catch_warnings(action="ignore", category=FailedJobsWarning):
        results = run_study(study, out, workers=workers, require=require, progress=True, **vars(options))
    if options.dry_run:
        _list(results)
        return 0
    _show(results)
    earlier = int((results.jobs["status"] == "finished").sum()) - len(results.ran)
    tell(f"Finished {counted(len(results.ran), 'job')}, and kept {earlier:,} from before.")
    if not results.complete:
        tell(f"{counted(len(results.failures), 'job')} failed. The same command tries again.")
        return FAILED
    return gate(results.status, results.manifest["require"])


def report(folder: StudyFolder) -> None:
    results = StudyResults.reported(folder)
    # A run that ended meanwhile has written a newer page, which this one may have replaced.
    if (now := load_results(folder.folder)).complete and not now.jobs.equals(results.jobs):
        results = StudyResults.reported(folder)
    _show(results)
