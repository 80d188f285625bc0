"""Keeping what an audit has measured when it stops early, or cannot be saved where it should be."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from masa.core.files import write_files
from masa.report.results import Report
from masa.report.storage import csv_bytes, to_files
from masa.report.wording import counted


def _put_aside(out: Path, files: Mapping[str, bytes]) -> str | None:
    """A new folder with these files: in `out` or, if that disk is full, among the temporary ones."""
    for parent, prefix in ((out, "stopped-"), (None, "masa-stopped-")):
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_error:
            folder = tempfile.mkdtemp(prefix=prefix, dir=parent)
            on_error.callback(shutil.rmtree, folder)
            write_files(folder, files, overwrite=False)
            on_error.pop_all()
            return folder
    return None


@contextlib.contextmanager
def keeping_trials(out: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        tables = getattr(error, "finished_trials", {})
        files = {f"{name}.csv": csv_bytes(table) for name, table in tables.items()}
        if files and (folder := _put_aside(out, files)):
            error.add_note(f"The audit had finished {counted(len(tables['summary']), 'trial')}, shown in {folder}.")
            error.add_note("The same command goes on from them.")
        raise


@contextlib.contextmanager
def keeping_report(out: Path, report: Report) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if folder := _put_aside(out, to_files(report)):
            error.add_note(f"The audit's results are kept in {folder}. To see them, run: masa report {folder}")
        else:
            error.add_note(f"The audit's results could not be kept anywhere. They were:\n\n{report}\n")
        raise
