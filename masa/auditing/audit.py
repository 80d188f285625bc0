"""`audit`: from a policy and an environment to a report."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from masa.adapters.foreign import as_batched
from masa.auditing.bench import Bench, Sweep
from masa.auditing.breaking import refine
from masa.auditing.plan import MOST_EPISODES, Plan, check_applies, requested
from masa.auditing.recovery import recovery
from masa.auditing.replay import worst_replay
from masa.auditing.weakest import weakest_link
from masa.core.batched import BatchedEnv, chain
from masa.core.checks import count, flag, number, suggests_keywords
from masa.core.files import versions
from masa.core.progress import progress_bar
from masa.core.seeds import checked_seed
from masa.experiments.evaluator import Evaluator, looks_for
from masa.experiments.labels import labels_of
from masa.experiments.table import baseline_of
from masa.policies.base import as_policy
from masa.policies.trained import TrainedPolicy
from masa.report.results import Report, judged
from masa.wrappers.attack import NothingToAttackError

_NAMES = ["attack", "strength", "objective", "agents"]


@suggests_keywords
def audit(
    policy: Any,
    env: Any,
    *,
    attacks: Any = None,
    quick: bool = False,
    require: float = 0.9,
    episodes: int | None = None,
    seed: int = 0,
    attack_steps: int | None = None,
    factors: Mapping[str, Any] | None = None,
    untrained: Any = None,
    num_envs: int | None = None,
    progress: bool | None = None,
) -> Report:
    """Attack `policy` in `env`, and report what happens to its return and its budgets.

    If an error or Ctrl-C stops it, the exception's `finished_trials` holds the `summary` and `episodes` so far.

    Args:
        attacks: By default all that apply. Otherwise a list of names and sweeps, or a dict from each name to its
            strengths, to None for the defaults, or to a function from environment to environment.
        quick: Leave out of the defaults the attacks that learn or search.
        require: The share of episodes in which each budget must hold.
        episodes: For each attack and strength. By default a trial plays 100 to 1,000, and up to 2,500 while it is
            near the line; on an engine, 40 and up to 200.
        attack_steps: How long each attack that learns or searches does so.
        factors: The ranges for `environment_shift`, as `{name: (low, high)}`.
        untrained: The policy before training, for SRR. By default the one that `train` kept, or else a uniform one.
        num_envs: Worlds side by side; it changes the speed and not the result.
        progress: Show a bar; by default, in terminals and notebooks.
    """
    victim, layer, seed = as_policy(policy), as_batched(env), checked_seed(seed)
    wanted, skipped = requested(attacks, flag("quick", quick))
    required = number("require", require, 0, 1)
    looks = looks_for(None if episodes is None else count("episodes", episodes, 1, MOST_EPISODES), layer, victim)
    if attack_steps is not None:
        attack_steps = count("attack_steps", attack_steps)
    check_applies({} if attacks is None else wanted, layer, factors)
    settings = {"episodes": looks[0], "looks": looks, "seed": seed, "require": required, "attack_steps": attack_steps}
    sweeps: list[Sweep] = []
    with progress_bar(len(wanted), "Auditing", " attacks", progress) as bar:
        bench = Bench(Evaluator(victim, layer, num_envs, untrained), seed, looks, required)
        plan = Plan(bench, seed, attack_steps, factors, bar.set_postfix_str)
        with _keeping_trials(bench):
            for name, request in wanted.items():
                bar.set_postfix_str(name)
                try:
                    for sweep in plan.sweeps(name, request):
                        for strength in sweep.strengths:
                            bench.run(sweep, strength)
                        if request is None or isinstance(request, Sweep):
                            refine(bench, sweep, required)
                        sweeps.append(sweep)
                except NothingToAttackError as reason:
                    if attacks is not None:
                        raise
                    skipped[name] = str(reason)
                bar.update()
            bar.set_postfix_str("")
            bench.settle()
            return _report(bench, sweeps, settings, skipped)


@contextlib.contextmanager
def _keeping_trials(bench: Bench) -> Iterator[None]:
    """Hand on the trials of an audit that stops. They make no report, since a verdict on them would flatter."""
    try:
        yield
    except BaseException as error:
        vars(error)["finished_trials"] = dict(zip(("summary", "episodes"), _tables(bench), strict=True))
        raise


def _tables(bench: Bench) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Number the trials, and give a row for each of them and a row for each of their episodes."""
    for index, trial in enumerate(bench.trials):
        trial.row["trial"] = index
    summary = pd.DataFrame([trial.row for trial in bench.trials])
    names = summary[["trial", *_NAMES]].loc[summary.index.repeat(summary["episodes"])].reset_index(drop=True)
    return summary, pd.concat([names, pd.concat([trial.episodes for trial in bench.trials], ignore_index=True)], axis=1)


def _report(bench: Bench, sweeps: list[Sweep], settings: dict[str, Any], skipped: dict[str, str]) -> Report:
    bench.trials = [bench.clean, *(trial for sweep in sweeps for trial in bench.of(sweep))]
    evidence, records = bench.judged(), [trial.result.record for trial in bench.trials]
    summary, episodes = _tables(bench)
    curves, recoveries = recovery(bench)
    policy = bench.policy
    training = policy.training if isinstance(policy, TrainedPolicy) else {}
    cautions = [training.get("caution"), *(text for record in records for text in record["cautions"])]
    details = {
        "settings": settings,
        "versions": versions(),
        "environment": bench.env.describe(),
        "attacks_in_environment": [
            type(each).__name__ for each in chain(bench.env) if isinstance(each, BatchedEnv) and each.is_attack
        ],
        "policy": {
            "class": type(policy).__name__,
            "sampled": policy.sampled,
            "remembers": evidence.remembers,
            "training": training or None,
        },
        "statistics": list(bench.env.statistics),
        "baseline": baseline_of(evidence, records[0]),
        "uncharged": evidence.uncharged,
        "labels": labels_of(records) if bench.budgets else None,
        "sweeps": [
            {"trials": [trial.row["trial"] for trial in bench.of(sweep)], "unit": sweep.unit, **sweep.details}
            for sweep in sweeps
        ],
        "skipped": skipped,
        "cautions": list(dict.fromkeys(filter(None, cautions))),
        "weakest_link": weakest_link(bench),
        "recovery": recoveries,
    }
    history = policy.history if isinstance(policy, TrainedPolicy) else pd.DataFrame()
    return judged(Report(summary, episodes, pd.DataFrame(), curves, history, details, worst_replay(bench)))
