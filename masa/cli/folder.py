"""The --out folder: what may be written there, and where a run in progress is kept."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from masa.auditing.audit import SAVED, TRIALS
from masa.cli.endings import tell
from masa.core.files import check_free, json_digest
from masa.experiments.store import UNFINISHED, locked
from masa.learners.checkpoints import FILE as CHECKPOINT
from masa.policies.trained import FILES as POLICY_FILES
from masa.report.comparison import FILES as COMPARISON_FILES
from masa.report.storage import FILES as REPORT_FILES
from masa.report.storage import INDEX
from masa.studies.folder import StudyFolder

POLICY, UNSHIELDED = "policy", "unshielded"
RUN_FILES = (*(f"{POLICY}/{name}" for name in POLICY_FILES), *REPORT_FILES)
_SHIELD_FILES = (*COMPARISON_FILES, *(f"{UNSHIELDED}/{name}" for name in REPORT_FILES))


@contextlib.contextmanager
def writable(out: Path, names: Iterable[str]) -> Iterator[None]:
    """Hold `out`, and make sure now that these files can be written later."""
    if StudyFolder(out).holds_study:  # not even with --overwrite, since it could then be neither run nor reported
        raise ValueError(f"{out} holds a study. Choose another --out, such as a folder inside it.")
    with locked(out):
        for path in (out / name for name in (*names, SAVED)):
            can_write_there = path.parent.is_dir() and os.access(path.parent, os.W_OK)
            if path.is_dir() or (path.parent.exists() and not can_write_there):
                raise ValueError(f"Cannot write {path}: something is in the way. Choose another --out.")
        yield


def check_no_report(out: Path) -> None:
    """Refuse a folder that holds a report. The tables of an audit that was killed as it saved them do not count."""
    check_free(out, [INDEX] if (out / SAVED).exists() else REPORT_FILES)


def check_room_to_compare(out: Path, overwrite: bool) -> None:
    """Refuse a folder that holds files which `--shield` would replace, unless an audit there is being resumed."""
    if not (overwrite or (out / SAVED).exists()):
        check_free(out, _SHIELD_FILES)


def remove_comparison(out: Path) -> None:
    """Remove what `--shield` wrote beside a report. An audit that was put there by itself has a mark of its own."""
    if (out / UNSHIELDED / INDEX).exists() and not (out / UNSHIELDED / SAVED).exists():
        for name in _SHIELD_FILES:
            (out / name).unlink(missing_ok=True)
        shutil.rmtree(out / UNSHIELDED / TRIALS, ignore_errors=True)


def remove_report(out: Path) -> None:
    remove_comparison(out)
    for name in REPORT_FILES:
        (out / name).unlink(missing_ok=True)
    if (out / SAVED).exists():
        shutil.rmtree(out / TRIALS)


def _holds_policy_of(out: Path, checkpoint: Path) -> bool:
    saved, own = out / POLICY / POLICY_FILES[0], checkpoint / POLICY_FILES[0]
    return saved.exists() and own.exists() and saved.read_bytes() == own.read_bytes()


def _holds_progress(checkpoint: Path) -> bool:
    """Whether a checkpoint holds any training. The one saved before the first step must not block a new command."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if json.loads((checkpoint / POLICY_FILES[1]).read_bytes())["training"]["steps"] == 0:
            return False
    return (checkpoint / CHECKPOINT).exists()


def _check_unclaimed(out: Path, checkpoint: Path) -> None:
    # A run that was stopped while auditing has already saved its own policy.
    check_free(out / POLICY, () if _holds_policy_of(out, checkpoint) else POLICY_FILES)
    check_no_report(out)
    if not _holds_progress(checkpoint) and any(map(_holds_progress, (out / UNFINISHED).iterdir())):
        raise ValueError(
            f"{out} holds an unfinished run with other settings. Repeat its command to go on with it, choose another "
            "folder, or replace it with --overwrite."
        )


@contextlib.contextmanager
def _resumable(checkpoint: Path) -> Iterator[None]:
    """Say so when a run goes on from a checkpoint, and when it stops and leaves one."""
    if _holds_progress(checkpoint):
        tell(f"Going on with the unfinished run. To start afresh, delete {checkpoint}.")
    try:
        yield
    except BaseException as error:
        if _holds_progress(checkpoint):
            error.add_note(f"Training so far is kept in {checkpoint}, and the same command goes on from it.")
        raise


@contextlib.contextmanager
def claimed(out: Path, settings: dict[str, Any], overwrite: bool) -> Iterator[Path]:
    """Hold `out` for one run, and yield the folder for its checkpoint, which is removed once the run has finished.

    The folder is named by the settings, so that a run finds its own and disturbs no other until it has succeeded.
    """
    unfinished = out / UNFINISHED
    checkpoint = unfinished / json_digest(settings)[:12]
    with writable(out, RUN_FILES):
        finished = False
        try:
            if not overwrite:
                _check_unclaimed(out, checkpoint)
            with _resumable(checkpoint):
                yield checkpoint
            finished = True
        finally:
            for each in unfinished.glob("*/"):
                if finished or not _holds_progress(each):
                    shutil.rmtree(each, ignore_errors=True)
