"""`masa replay`: a report's counterexamples, played again with no attacker."""

import contextlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import masa
from masa.cli import environment
from masa.cli.endings import FELL_SHORT
from masa.cli.options import Running, Stack
from masa.experiments.sources import policy_from
from masa.policies.base import Policy, UniformPolicy, as_policy
from masa.report.counterexamples import tapes_of
from masa.report.findings import Findings
from masa.report.table import drawn
from masa.report.wording import counted
from masa.rollout import play_checked
from masa.wrappers.recorded import RecordedActions


def _metrics(policy: Policy, env: Any, seeds: list[int]) -> dict[str, np.ndarray]:
    return env.ledger.episode_metrics(play_checked(policy, env, np.array(seeds))[0])


def replay(folder: Path, name: str | None, source: str | None, stack: Stack, as_given: bool) -> int:
    """The actions that the audited policy chose are played first, since a pass means nothing unless they still fail."""
    report, lines, total, lost = masa.load_report(folder), [], 0, 0
    if not len(report.counterexamples):
        raise ValueError(f"The report in {folder} holds no counterexamples, so there is nothing to replay.")
    policy, found = as_policy(policy_from(name)) if name else None, Findings(report)
    first_broken = report.counterexamples.set_index(["trial", "seed"])["budget"].to_dict()
    audited = SimpleNamespace(training={"environment": found.environment})
    with contextlib.closing(
        environment.for_policy(audited, source, stack, Running(), as_given, "The audit was made")
    ) as env:
        if env.ledger is None:
            raise ValueError("A replay needs budgets. Leave out --reward-only.")
        for trial, steps in report.recordings.items():
            chosen, attacked = tapes_of(steps, "chosen"), report.attack(trial)(env)
            as_audited = RecordedActions(attacked, chosen, agents=env.possible_agents, clip=False)
            again = _metrics(UniformPolicy(), as_audited, list(chosen))
            budgets = [f"{first_broken[trial, seed]}_satisfied" for seed in chosen]
            lost += sum(column not in again or bool(again[column][e]) for e, column in enumerate(budgets))
            now = again if policy is None else _metrics(policy, attacked, list(chosen))
            total += (broken := int((now["satisfied"] == 0).sum()))
            lines.append([str(trial), found.label(found.trials[trial]), str(len(chosen)), str(broken)])
    if lost and not as_given:
        raise ValueError(
            f"Here {lost:,} of the {len(first_broken):,} counterexamples do not break their budget even with the "
            "audited policy's own actions, so the environment, its labels or its budgets are not those of the audit. "
            "Give the audit's options again or, if that change is your repair, add --env-as-given."
        )
    print("\n".join(drawn(["Trial", "Under", "Replayed", "Still break"], ["Under"], lines)))
    print(f"\nA budget breaks in {total:,} of {counted(len(report.counterexamples), 'counterexample')}.")
    return FELL_SHORT if total else 0
