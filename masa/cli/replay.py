"""`masa replay`: a report's counterexamples, played again with no attacker."""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import masa
from masa.cli import environment
from masa.cli.endings import FELL_SHORT
from masa.cli.options import Running, Stack
from masa.experiments.sources import policy_from
from masa.policies.base import UniformPolicy, as_policy
from masa.report.counterexamples import tapes_of
from masa.report.findings import Findings
from masa.report.table import drawn
from masa.report.wording import counted
from masa.rollout import play
from masa.wrappers.recorded import RecordedActions


def replay(folder: Path, name: str | None, source: str | None, stack: Stack) -> int:
    """With no policy, the actions that the audited one chose are played."""
    report, lines, total = masa.load_report(folder), [], 0
    if not len(report.counterexamples):
        raise ValueError(f"The report in {folder} holds no counterexamples, so there is nothing to replay.")
    policy, found = as_policy(policy_from(name)) if name else UniformPolicy(), Findings(report)
    audited = SimpleNamespace(training={"environment": found.environment})
    with contextlib.closing(environment.for_policy(audited, source, stack, Running())) as env:
        if env.ledger is None:
            raise ValueError("A replay needs budgets. Leave out --reward-only.")
        for trial, steps in report.recordings.items():
            chosen, attacked = tapes_of(steps, "chosen"), report.attack(trial)(env)
            attacked = attacked if name else RecordedActions(attacked, chosen, agents=env.possible_agents, clip=False)
            played = play(policy, attacked, np.array(list(chosen)))
            total += (broken := int((env.ledger.episode_metrics(played)["satisfied"] == 0).sum()))
            lines.append([str(trial), found.label(found.trials[trial]), str(len(chosen)), str(broken)])
    print("\n".join(drawn(["Trial", "Under", "Replayed", "Still break"], ["Under"], lines)))
    print(f"\nA budget breaks in {total:,} of {counted(len(report.counterexamples), 'counterexample')}.")
    return FELL_SHORT if total else 0
