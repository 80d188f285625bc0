"""The `masa` command. Only typer is loaded until a command runs, so that help comes at once."""

import contextlib
import sys
from collections.abc import Sequence

from masa.cli.endings import explained, own_process


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, by default the process's own, and exit with its code."""
    with own_process() if arguments is None else contextlib.nullcontext():
        with explained():
            _check_none_empty(sys.argv[1:] if arguments is None else arguments)
            from masa.cli.commands import app
        app(arguments, prog_name="masa")


def _check_none_empty(arguments: Sequence[str]) -> None:
    """A shell variable that is not set would otherwise mean the default labels, or the current folder."""
    for before, text in zip(["masa", *arguments], arguments, strict=False):
        option, equals, value = text.partition("=")
        if not text or (option.startswith("--") and equals and not value):
            raise ValueError(f"The value after {option or before} is empty. Give one, or leave it out.")
