"""How a command ends: its exit code, and one message in place of a traceback."""

import _thread
import contextlib
import io
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FAILED, MISTAKE, FELL_SHORT, UNDECIDED, INTERRUPTED = 1, 2, 3, 4, 130
_SECONDS_TO_SAVE = 3


def tell(message: str) -> None:
    """Print to standard error, so that standard output holds only results."""
    print(message, file=sys.stderr)


def gate(status: str, require: float | None) -> int:
    """The exit code for a verdict. Only a share that was asked for can fail a command."""
    if require is None or status == "held":
        return 0
    tell(f"A budget falls short of the required {require}." if status == "breaks" else "The verdict is undecided.")
    return FELL_SHORT if status == "breaks" else UNDECIDED


def _place(error: BaseException) -> traceback.FrameSummary | None:
    """Where `error` happened, unless masa raised it on purpose, with a message that says enough."""
    from masa.adapters.workers import WorkerTraceback
    from masa.core.sources import OURS, is_users

    cause = error.__cause__
    frames = traceback.extract_tb(error.__traceback__) + (cause.frames if isinstance(cause, WorkerTraceback) else [])
    for frame in reversed(frames):
        if is_users(frame.filename):
            return frame
    deliberate = isinstance(error, ValueError | TypeError | RuntimeError) and OURS in Path(frames[-1].filename).parents
    return None if deliberate or isinstance(error, OSError | SyntaxError) else frames[-1]


def _warn(message: Warning | str, *_: Any, **__: Any) -> None:
    tell(f"Warning: {message}")


def _interruption(error: BaseException | None) -> list[BaseException]:
    """`error` and its causes, if Ctrl-C is among them. Compiled code and imports turn it into errors of their own."""
    seen = []
    while error is not None and error not in seen:
        seen.append(error)
        error = error.__cause__ or error.__context__
    return seen if any(isinstance(each, KeyboardInterrupt) for each in seen) else []


class _CtrlC:
    """Makes each Ctrl-C count once. SIGTERM, with which schedulers and containers stop a job, counts as one."""

    def __init__(self) -> None:
        self._deaf_until = 0.0

    def pressed(self, *_: Any) -> None:
        """Raise KeyboardInterrupt, and then ignore repeats for a few seconds so that they do not stop the saving."""
        if time.monotonic() >= self._deaf_until:
            self._deaf_until = time.monotonic() + _SECONDS_TO_SAVE
            raise KeyboardInterrupt

    def dropped(self, report: Any) -> None:
        """Send a Ctrl-C again if Python discarded it, as it does in a finaliser or a callback from C."""
        if _interruption(report.exc_value):
            self._deaf_until = 0.0
            threading.Timer(0.01, _thread.interrupt_main, [signal.SIGTERM]).start()
        else:
            sys.__unraisablehook__(report)


@contextlib.contextmanager
def own_process() -> Iterator[None]:
    """Set up signals and standard output for a command that has the whole process to itself."""
    ctrl_c, listening = _CtrlC(), [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a background job ignores Ctrl-C
        listening.append(signal.SIGINT)
    for each in listening:
        signal.signal(each, ctrl_c.pressed)
    sys.unraisablehook = ctrl_c.dropped
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every terminal can show the table's lines
    try:
        yield
    finally:
        for each in listening:  # all is saved, and exit handlers would answer with a traceback
            signal.signal(each, signal.SIG_DFL)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _warn
            yield
    # This takes in SystemExit: a sys.exit(0) in a user's module must not pass for an audit that passed.
    except BaseException as error:
        if errors := _interruption(error):
            tell(" ".join(["Interrupted.", *(note for each in errors for note in getattr(each, "__notes__", ()))]))
            sys.exit(INTERRUPTED)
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
