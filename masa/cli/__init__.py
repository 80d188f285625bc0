"""The `masa` command. Only typer is loaded until a command runs, so that help comes at once."""

from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, by default the process's own, and exit with its code."""
    from masa.cli.commands import app

    app(arguments, prog_name="masa")
