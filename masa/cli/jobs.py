"""What `masa run`, `masa train` and `masa audit` do."""

import contextlib
from pathlib import Path

import masa
from masa.cli import environment, requests
from masa.cli.endings import FELL_SHORT, tell
from masa.cli.folder import POLICY, RUN_FILES, claimed, writable
from masa.cli.options import Auditing, Output, Running, Stack, Training
from masa.core.files import check_free, write_files
from masa.report.results import Report
from masa.report.storage import FILES, PAGE
from masa.report.wording import counted, figure
from masa.studies.sources import policy_from


def _conclude(report: Report, out: Path, options: Auditing) -> int:
    print(f"{report}\n\nReport: {out / PAGE}\nTables: {out / 'summary.csv'}, with episodes.csv and the rest beside it")
    if options.require is None or report.passed:
        return 0
    tell(f"A budget falls short of --require {options.require}.")
    return FELL_SHORT


def run(
    source: str, output: Output, running: Running, stack: Stack, training: Training, auditing: Auditing | None
) -> int:
    """Train, and audit too if there are options for that."""
    out, settings = output.out.expanduser(), requests.for_training(training, running)
    with contextlib.closing(environment.build(source, stack, running)) as env:
        audit_settings = requests.for_audit(auditing, running, env) if auditing else None
        identity = {"training": settings, "environment": env.describe(), "code": [stack.label_fn, stack.cost_fn]}
        with claimed(out, identity, output.overwrite) as checkpoint:
            replacing = output.overwrite and any((out / name).exists() for name in RUN_FILES)
            policy = masa.train(
                env=env, device=training.device or "cpu", checkpoint=checkpoint, progress=True, **settings
            )
            files = {f"{POLICY}/{name}": content for name, content in policy.files().items()}
            # Old results stay whole until all of the new ones exist; meanwhile the checkpoint holds the policy.
            if not replacing:
                write_files(out, files, overwrite=True)
            report = masa.audit(policy, env, progress=True, **audit_settings) if audit_settings else None
            write_files(
                out, (files if replacing else {}) | (report.files() if report else {}), overwrite=output.overwrite
            )
            if replacing and not report:
                for name in FILES:  # they describe the policy that has just been replaced
                    (out / name).unlink(missing_ok=True)
    if report and auditing:
        code = _conclude(report, out, auditing)
    else:
        code, latest = 0, list(policy.history.get("return", ()))
        ending = f", to a return of {figure(latest[-1])} in its last episodes" if latest else ""
        print(f"Trained {policy.training['algorithm']} for {counted(policy.training['steps'], 'step')}{ending}.")
    print(f"Policy: {out / POLICY}")
    return code


def audit(name: str, source: str | None, output: Output, running: Running, stack: Stack, auditing: Auditing) -> int:
    out, policy = output.out.expanduser(), policy_from(name)
    with contextlib.closing(environment.for_policy(policy, source, stack, running)) as env, writable(out, FILES):
        settings = requests.for_audit(auditing, running, env)
        if not output.overwrite:
            check_free(out, FILES)
        report = masa.audit(policy, env, num_envs=running.num_envs, progress=True, **settings)
        report.save(out, overwrite=output.overwrite)
    return _conclude(report, out, auditing)
