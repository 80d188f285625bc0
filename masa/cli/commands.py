"""The commands and their arguments. Each imports what it needs when it runs."""

import contextlib
import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import masa
from masa.cli.endings import explained
from masa.cli.options import (
    ENV_HELP,
    Auditing,
    AuditOutput,
    Env,
    Output,
    PolicyName,
    Running,
    Stack,
    Studying,
    Training,
    given,
)
from masa.core.lazy import lasting_imports

# Plain help, because loading rich would double the time to answer.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _command(function: Callable[..., int | None]) -> Callable[..., None]:
    """Register a command that returns its exit code. A parameter that is a dataclass stands for all of its fields."""
    own = inspect.signature(function).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if dataclasses.is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}
    flat = [each for name in own for each in fields.get(name, {name: own[name]}).values()]

    @functools.wraps(function)
    def command(**typed: Any) -> None:
        grouped = {name: group(**{key: typed.pop(key) for key in fields[name]}) for name, group in groups.items()}
        with explained():
            code = function(**typed, **grouped)
        sys.exit(code or 0)

    vars(command)["__signature__"] = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])
    command.__annotations__ = {each.name: each.annotation for each in flat}
    return app.command(function.__name__.rstrip("_"))(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"masa {masa.__version__}")
        raise typer.Exit


@app.callback()
def _masa(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Attack a multi-agent policy, and measure its reward and its safety budgets together.

    Start with: masa audit zoo/simple_spread/mappo

    Set MASA_PROGRESS=0 to turn the progress bars off.
    """


@_command
def run(
    env: Annotated[str, typer.Argument(metavar="ENV|STUDY.toml", help=f"{ENV_HELP} Or a study's file.")],
    output: Output,
    training: Training,
    running: Running,
    stack: Stack,
    auditing: Auditing,
    studying: Studying,
) -> int:
    """Train a team, audit it, and write the report; or run a study of many.

    The same command again goes on with a run that was stopped.
    """
    if env.lower().endswith(".toml") or (Path(env).suffix not in ("", ".py") and Path(env).is_file()):
        with lasting_imports():
            from masa.cli import studies

        typed = given(output, training, running, stack, auditing)
        if flags := [flag for flag in typed if flag not in ("--require", "--workers")]:
            raise ValueError(f"{flags[0]} does not go with a study, which takes its settings from its file.")
        return studies.run(env, output.out, studying, running.workers, auditing.require)
    if flags := given(studying):
        raise ValueError(f"{flags[0]} is for a study, as in: masa run study.toml --out DIR")
    with lasting_imports():
        from masa.cli import jobs

    return jobs.run(env, output, running, stack, training, auditing)


@_command
def train(env: Env, output: Output, training: Training, running: Running, stack: Stack) -> int:
    """Train a team, and save it in DIR/policy.

    The same command again goes on with a run that was stopped.
    """
    with lasting_imports():
        from masa.cli import jobs

    return jobs.run(env, output, running, stack, training, None)


@_command
def check(env: Env, stack: Stack) -> None:
    """Play an environment at random for some seconds, and say what masa sees in it."""
    from masa.cli.environment import build

    with contextlib.closing(build(env, stack, Running())) as built:
        print(masa.check_env(built))


@_command
def audit(
    policy: PolicyName,
    env: Annotated[
        str | None,
        typer.Argument(metavar="ENV", help=f"{ENV_HELP} By default, the built-in one that POLICY was trained on."),
    ] = None,
    *,
    output: AuditOutput,
    auditing: Auditing,
    running: Running,
    stack: Stack,
    as_given: Annotated[
        bool, typer.Option("--env-as-given", help="Audit in ENV although POLICY was trained with other settings.")
    ] = False,
) -> int:
    """Attack a policy, and write the report."""
    with lasting_imports():
        from masa.cli import jobs

    return jobs.audit(policy, env, output, running, stack, auditing, as_given)


@_command
def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="Of a report or a study.")]) -> None:
    """Rebuild the page of a report or a study, and print its table."""
    with lasting_imports():
        from masa.cli import jobs, studies
        from masa.studies.folder import StudyFolder

    if (store := StudyFolder(folder)).holds_study:
        studies.report(store)
    else:
        jobs.report(folder)


@_command
def replay(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Of a report.")],
    policy: Annotated[
        str | None, typer.Argument(metavar="POLICY", help="By default, the actions that the audited policy chose.")
    ] = None,
    env: Annotated[
        str | None, typer.Argument(metavar="ENV", help="By default, the built-in one of the report.")
    ] = None,
    *,
    stack: Stack,
    as_given: Annotated[
        bool, typer.Option("--env-as-given", help="Replay although the environment or its budgets are not the audit's.")
    ] = False,
) -> int:
    """Play a report's counterexamples again. Exit 3 if any breaks a budget."""
    with lasting_imports():
        from masa.cli.replay import replay

    return replay(folder, policy, env, stack, as_given)


@_command
def compare(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="A report's folder.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="That of another audit of the same environment.")],
    output: Output,
) -> None:
    """Write the differences between two reports, and print them."""
    from masa.report.comparison import PAGE

    print(compared := masa.compare(before, after))
    compared.save(output.folder, output.overwrite)
    print(f"\nComparison: {output.folder / PAGE}")


@_command
def serve(
    policy: PolicyName,
    env: Annotated[
        str | None, typer.Argument(metavar="ENV", help="Gives the spaces, for a policy that was not trained by masa.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
) -> None:
    """Serve a policy over HTTP."""
    from masa.experiments.environments import EnvSpec
    from masa.experiments.sources import policy_from
    from masa.policies import server

    server.serve(policy_from(policy), host=host, port=port, env=EnvSpec(env).base()[0] if env else None)


@_command
def list_() -> None:
    """List the environments, algorithms, attacks and trained teams."""
    from masa.envs.extras import extra_of
    from masa.envs.registry import registered
    from masa.learners.registry import ALGORITHMS
    from masa.policies import zoo
    from masa.wrappers.registry import attack_specs

    environments = registered()
    for name in environments:
        if extra := extra_of(name):
            environments[name] += " [installed]" if extra.installed else f" [to install: python -m {extra.arguments}]"
    sections = {"Environments": environments} | {
        "Algorithms": {name: summary for name, (_, summary) in ALGORITHMS.items()},
        "Attacks": {name: spec.summary for name, spec in attack_specs().items()},
        "Trained teams": zoo.teams(),
    }
    blocks = []
    for title, entries in sections.items():
        width = max(map(len, entries))
        blocks.append("\n".join([title, *(f"  {name:{width}}  {summary}" for name, summary in entries.items())]))
    print("\n\n".join(blocks))
