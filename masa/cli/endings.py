"""How a command ends: its exit code, and one message in place of a traceback."""

import contextlib
import os
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import masa

FAILED, MISTAKE, FELL_SHORT, INTERRUPTED = 1, 2, 3, 130
_OURS = Path(masa.__file__).parent
_LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]


def tell(message: str) -> None:
    """Beside the progress bars, so that standard output holds only results."""
    print(message, file=sys.stderr)


def _place(error: BaseException) -> traceback.FrameSummary | None:
    """Where `error` happened, unless masa raised it on purpose, with a message that says enough."""
    frames = traceback.extract_tb(error.__traceback__)
    for frame in reversed(frames):
        path = Path(frame.filename)
        if path.is_file() and not any(map(path.is_relative_to, [_OURS, *_LIBRARIES])):
            return frame
    deliberate = isinstance(error, ValueError | TypeError | RuntimeError) and _OURS in Path(frames[-1].filename).parents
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
