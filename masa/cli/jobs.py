"""What `masa run`, `masa train`, `masa audit` and `masa report` do outside a study."""

import contextlib
import functools
import shutil
from pathlib import Path
from typing import Any

import masa
from masa.auditing.audit import SAVED, TRIALS
from masa.auditing.replay import shielded_replay
from masa.cli import environment, parsing, requests
from masa.cli.endings import gate
from masa.cli.folder import (
    POLICY,
    RUN_FILES,
    UNSHIELDED,
    check_no_report,
    check_room_to_compare,
    claimed,
    remove_comparison,
    remove_report,
    writable,
)
from masa.cli.options import Auditing, Output, Running, Stack, Training
from masa.cli.partial import keeping_report, keeping_trials
from masa.core.batched import BatchedEnv
from masa.core.description import described
from masa.core.files import write_files
from masa.core.reuse import OtherRunError
from masa.experiments.sources import policy_from
from masa.experiments.store import Store
from masa.policies.base import as_policy
from masa.report import comparison
from masa.report.comparison import Comparison
from masa.report.results import Report
from masa.report.storage import FILES, PAGE, folder_of
from masa.report.wording import counted, figure


def _conclude(report: Report, compared: Comparison | None, out: Path, options: Auditing) -> int:
    if compared is None:
        print(f"{report}\n\nReport: {out / PAGE}")
        print(f"Tables: {out / 'summary.csv'}, with episodes.csv and the rest beside it")
    else:
        print(f"{compared}\n\nBefore and after: {out / comparison.PAGE}")
        print(f"Reports: {out / UNSHIELDED / PAGE}, and {out / PAGE} with the shield")
    return gate(report.status, options.require)


def _audited(
    policy: Any, env: BatchedEnv, shield: Any, out: Path, settings: dict[str, Any], beside: dict[str, bytes]
) -> tuple[Report, Comparison | None]:
    """Audit, and save the report together with the files `beside` it. With a `shield`, audit both ways and compare."""

    def audited(stack: BatchedEnv, folder: Path) -> Report:
        with keeping_trials(out):
            return masa.audit(policy, stack, progress=True, out=Store(folder / TRIALS), **settings)

    before, compared = audited(env, out / UNSHIELDED) if shield else None, None
    if before and "effort" in before.summary:  # a backup that is not pure lowers the default, which would flatter it
        settings = settings | {"effort": settings["effort"] or int(before.summary["effort"].max())}
    report = audited(shield or env, out)
    with keeping_report(out, report):
        if before:
            compared = Comparison(before, report, shielded_replay(before, as_policy(policy), env, shield))
            beside = beside | {f"{UNSHIELDED}/{name}": each for name, each in before.files().items()} | compared.files()
        write_files(out, {SAVED: b""} | beside | report.files(), overwrite=True)
    if not before:
        remove_comparison(out)  # it describes the report that has just been replaced
    return report, compared


def run(
    source: str, output: Output, running: Running, stack: Stack, training: Training, auditing: Auditing | None
) -> int:
    """Train, and audit too if there are options for that."""
    out, settings = output.folder, requests.for_training(training, running)
    with contextlib.closing(environment.build(source, stack, running)) as env:
        audit_settings = requests.for_audit(auditing, running, env, before_training=True) if auditing else {}
        shield = requests.shield_for(auditing, env) if auditing else None
        # These name the folder. `train` checks the rest of what the run depends on, such as the user's source.
        named = {name: each for name, each in settings.items() if name != "version"}
        functions = [stack.label_fn, stack.cost_fn, *(stack.costs or ())]
        identity = {"training": named, "environment": env.describe(), "code": functions}
        with claimed(out, identity, output.overwrite) as checkpoint:
            if shield:
                check_room_to_compare(out, output.overwrite)
            replacing = output.overwrite and any((out / name).exists() for name in RUN_FILES)
            train = functools.partial(
                masa.train, env=env, device=training.device or "cpu", checkpoint=checkpoint, progress=True, **settings
            )
            try:
                policy = train()
            except OtherRunError as error:
                if not output.overwrite:
                    error.add_note(
                        "On the command line, --overwrite starts afresh, and --set version=1 gives a version."
                    )
                    raise
                shutil.rmtree(checkpoint)
                policy = train()
            policy.training["arguments"] |= described(parsing.values("--env-arg", stack.env_args))
            files = {f"{POLICY}/{name}": content for name, content in policy.files().items()}
            # Old results stay whole until all of the new ones exist; meanwhile the checkpoint holds the policy.
            if not (auditing and replacing):
                write_files(out, files, overwrite=True)
            if auditing:
                report, compared = _audited(policy, env, shield, out, audit_settings, files if replacing else {})
            elif replacing:
                remove_report(out)  # it describes the policy that has just been replaced
        if auditing:
            code = _conclude(report, compared, out, auditing)
        else:
            code, latest = 0, list(policy.history.get("return", ()))
            ending = f", to a return of {figure(latest[-1])} in its last episodes" if latest else ""
            print(f"Trained {policy.training['algorithm']} for {counted(policy.training['steps'], 'step')}{ending}.")
        print(f"Policy: {out / POLICY}")
    return code


def audit(
    name: str, source: str | None, output: Output, running: Running, stack: Stack, auditing: Auditing, as_given: bool
) -> int:
    out, policy = output.folder, policy_from(name)
    with (
        contextlib.closing(environment.for_policy(policy, source, stack, running, as_given)) as env,
        writable(out, FILES),
    ):
        settings = requests.for_audit(auditing, running, env, before_training=False) | {"num_envs": running.num_envs}
        if not output.overwrite:
            check_no_report(out)
        if shield := requests.shield_for(auditing, env):
            check_room_to_compare(out, output.overwrite)
        return _conclude(*_audited(policy, env, shield, out, settings, {}), out, auditing)


def report(location: Path) -> None:
    folder = folder_of(location)
    saved = masa.load_report(folder)
    print(saved)  # first, since the folder may be one that cannot be written to
    write_files(folder, {PAGE: saved.html().encode()}, overwrite=True)
    print(f"\nReport: {folder / PAGE}")
