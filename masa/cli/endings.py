"""How a command ends: its exit code, and one message in place of a traceback."""

import contextlib
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FAILED, MISTAKE, FELL_SHORT, INTERRUPTED = 1, 2, 3, 130


def tell(message: str) -> None:
    """Beside the progress bars, so that standard output holds only results."""
    print(message, file=sys.stderr)


def _place(error: BaseException) -> traceback.FrameSummary | None:
    """Where `error` happened, unless masa raised it on purpose, with a message that says enough."""
    from masa.core.settings import OURS, is_users
    from masa.core.workers import WorkerTraceback

    cause = error.__cause__
    frames = traceback.extract_tb(error.__traceback__) + (cause.frames if isinstance(cause, WorkerTraceback) else [])
    for frame in reversed(frames):
        if is_users(frame.filename):
            return frame
    deliberate = isinstance(error, ValueError | TypeError | RuntimeError) and OURS in Path(frames[-1].filename).parents
    return None if deliberate or isinstance(error, OSError | SyntaxError) else frames[-1]


def _warn(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"Warning: {message}")


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _warn
            yield
    except KeyboardInterrupt as error:
        tell(" ".join(["Interrupted.", *getattr(error, "__notes__", ())]))
        sys.exit(INTERRUPTED)
    # A sys.exit(0) in a user's module must not pass for an audit that passed.
    except (Exception, SystemExit) as error:
        if os.environ.get("MASA_TRACEBACK"):
            traceback.print_exc()
        place, lines = _place(error), [f"Error: {error}"]
        if isinstance(error, BrokenPipeError) and not place:
            raise  # the reader has gone, as `head` does, and typer then exits quietly
        if place:
            lines = [
                f"Error: {type(error).__name__}: {error}",
                f"  at {place.filename}, line {place.lineno}, in {place.name}: {place.line}",
                "  Set MASA_TRACEBACK=1 for the whole traceback.",
            ]
        tell("\n".join([*lines, *getattr(error, "__notes__", ())]))
        sys.exit(MISTAKE if isinstance(error, ValueError | TypeError) and not place else FAILED)
