"""`audit`: from a policy and an environment to a report."""

import contextlib
import secrets
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import masa
from masa.adapters.foreign import adapter_in, as_batched
from masa.auditing.assembly import report_of, suite_of
from masa.auditing.cores import AuditRunner
from masa.auditing.played import Played
from masa.auditing.requests import Request, check_size, conditions_for, ladders_for, requested
from masa.core.checks import count, flag, number, suggests_keywords
from masa.core.description import described
from masa.core.files import Location, check_free, write_files
from masa.core.identity import Identity
from masa.core.seeds import checked_seed
from masa.experiments.evaluator import Evaluator, is_wide, looks_for
from masa.experiments.jobs import MOST_ATTACK_STEPS, MOST_EFFORT, MOST_EPISODES, is_reusable, key_of
from masa.experiments.plan import Plan, Run, TrainingConfig
from masa.experiments.runner import Runner
from masa.experiments.store import Store, holds_results, locked
from masa.experiments.work import Context, training_of
from masa.policies.base import as_policy
from masa.report.results import Report
from masa.report.status import USUAL_REQUIREMENT
from masa.report.storage import FILES
from masa.rollout import MOST_WORLDS, kept_apart
from masa.wrappers.attack import OutOfReachError
from masa.wrappers.registry import BUILT_IN

TRIALS, SAVED = "trials", "trials/saved"
"""In an audit's folder: its store, and a digest of the request whose report has been, or is being, written."""


@suggests_keywords
def audit(
    policy: Any,
    env: Any,
    *,
    threats: Any = None,
    attacks: Any = None,
    quick: bool = False,
    require: float = USUAL_REQUIREMENT,
    episodes: int | None = None,
    seed: int = 0,
    attack_steps: int | None = None,
    effort: int | None = None,
    factors: Mapping[str, Any] | None = None,
    untrained: Any = None,
    num_envs: int | None = None,
    progress: bool | None = None,
    out: Location | Store | None = None,
    overwrite: bool = False,
    version: str | None = None,
) -> Report:
    """Attack `policy` in `env`, and report what happens to its return and its budgets.

    If an error or Ctrl-C stops it, the exception's `finished_trials` holds the `summary` and `episodes` so far.

    Args:
        threats: What an attacker can do: a dict from each kind to its strengths, or a list of `Threat` objects.
            By default all threats and attacks that apply are tried; given either, only what is given.
        attacks: A list of names and sweeps, or a dict from each name to its
            strengths, to None for the defaults, or to a function from environment to environment.
        quick: Leave out of the defaults the threats, and the attacks that learn or search.
        require: The share of episodes in which each budget must hold.
        episodes: For each attack and strength. By default a trial plays 100 to 1,000, and up to 2,500 while it is
            near the line; on an engine, 40 and up to 200.
        attack_steps: How long each attack that is fitted learns or searches.
        effort: The simulator steps that a search may rehearse for each episode; by default, as suits the environment.
        factors: The ranges for `environment_shift`, as `{name: (low, high)}`.
        untrained: The policy before training, for SRR. By default the one that `train` kept, or else a uniform one.
        num_envs: Worlds side by side; it changes the speed and not the result.
        progress: Show a bar; by default, in terminals and notebooks.
        out: A folder for the report, the trials and the fitted adversaries. The same call goes on from what is there.
        overwrite: Replace the report of another audit in `out`, once this one is done.
        version: Stands for what cannot be identified, such as a served policy, whose trials are otherwise not reused.
    """
    victim, layer, seed = as_policy(policy), as_batched(env), checked_seed(seed)
    wanted, skipped = requested(attacks, threats, flag("quick", quick))
    required = number("require", require, 0, 1)
    looks = looks_for(None if episodes is None else count("episodes", episodes, 1, MOST_EPISODES), layer, victim)
    attack_steps = None if attack_steps is None else count("attack_steps", attack_steps, 1, MOST_ATTACK_STEPS)
    effort = None if effort is None else count("effort", effort, 1, MOST_EFFORT)
    context = Context(
        layer,
        victim,
        None if num_envs is None else count("num_envs", num_envs, 1, MOST_WORLDS),
        None if untrained is None else as_policy(untrained),
        {name: each.spec for name, each in wanted.items()},
        {name: each.sweep.retrained for name, each in wanted.items() if each.sweep and each.sweep.retrained},
    )
    Evaluator(victim, layer, None, context.untrained)  # refuses an untrained policy that does not fit
    # Before anything is played, which may change what the user's objects hold.
    own = {name: each.sweep or each.spec for name, each in wanted.items() if BUILT_IN.get(name) is not each.spec}
    key, codes = ("", {}) if out is None else _identify(context, own, version)
    makers = {"the environment": adapter.make.fn} if (adapter := adapter_in(layer)) and adapter.make else {}
    code = {name: Identity({"code": each}, _is_output).digest for name, each in (makers | own).items()}
    suite = suite_of(victim, layer)
    conditions = conditions_for(wanted, layer, victim, factors, skipped if attacks is None else None, effort)
    is_standard = attacks is None and threats is None and not quick
    has_threats = is_standard or threats is not None
    ladders = ladders_for(threats, layer, victim, factors, skipped, effort) if has_threats else []
    check_size([*conditions, *(each for ladder in ladders for each in ladder.conditions)], looks[0])
    if (apart := kept_apart(victim, layer, looks[0])) is not victim:  # searches then have a smaller default effort
        victim = context.victim = apart
        ladders = ladders and ladders_for(threats, layer, victim, factors, skipped, effort)
    for condition in conditions:
        condition.code = codes.get(condition.name, "")
    untried = [name for name, reason in skipped.items() if isinstance(reason, OutOfReachError)]
    about = {"budgets": layer.describe()["budgets"], "looks": looks, "skipped": untried}
    run = Run(
        about, "the policy", key, {"seed": seed}, {}, None, {"attack_steps": attack_steps}, is_wide(layer, victim)
    )
    if any("on_training" in each.traits for each in conditions):
        run.training = TrainingConfig(key, training_of(victim, layer))
    run.ladders, run.parameters["counterexamples"] = ladders, True
    run.deferred = [each for each in conditions if is_standard and each.fit and each.threat and each.name in BUILT_IN]
    plan = Plan(required)
    plan.add(run, [each for each in conditions if each not in run.deferred])
    settings = {"episodes": looks[0], "looks": looks, "seed": seed, "require": required, "attack_steps": attack_steps}
    details = {
        "settings": settings | {"effort": effort, "factors": described(factors or {})},
        "skipped": {name: str(reason) for name, reason in skipped.items()},
        "suite": suite | {"standard": is_standard},
        "code": code,
    }
    if out is None or isinstance(out, Store):
        return _reported(context, plan, out or Store(), progress, wanted, details)
    folder, request = Path(out).expanduser(), key_of(list(plan.jobs), required, run.threats()).encode()
    with locked(folder):
        if holds_results(folder):
            raise ValueError(f"{folder} holds a study. Choose another folder, such as one inside it.")
        if not (
            flag("overwrite", overwrite) or ((folder / SAVED).is_file() and (folder / SAVED).read_bytes() == request)
        ):
            check_free(folder, FILES)
        report = _reported(context, plan, Store(folder / TRIALS), progress, wanted, details)
        write_files(folder, {SAVED: request} | report.files(), overwrite=True)
    return report


def _is_output(folder: Path) -> bool:
    return holds_results(folder) or holds_results(folder / TRIALS)


def _identify(context: Context, own: Mapping[str, Any], version: Any) -> tuple[str, dict[str, str]]:
    """A digest of the policies and the environment, and one of each attack that is the user's own."""

    def digest(**values: Any) -> str:
        identity = Identity(values, _is_output)
        is_known = is_reusable(identity, version, 'give version="1" (--version-tag 1)')
        return identity.digest if is_known else secrets.token_hex()

    victim, before = context.victim, context.untrained or getattr(context.victim, "untrained", None)
    subject = digest(policy=victim, declared=[victim.sampled, victim.most_worlds], env=context.env, untrained=before)
    return key_of(masa.__version__, subject, version and str(version)), {name: digest(attack=own[name]) for name in own}


def _reported(
    context: Context, plan: Plan, store: Store, progress: bool | None, wanted: Mapping[str, Request], details: Any
) -> Report:
    with AuditRunner(plan, store, context) as runner, _keeping_trials(context, runner):
        runner.run("Auditing", progress)
    for text in dict.fromkeys(text for record in runner.records.values() if record for text in record["warnings"]):
        warnings.warn(text, stacklevel=4)
    with _keeping_trials(context, runner):
        report = report_of(Played(context, runner), wanted, details)
    store.keep_only(plan.jobs)
    return report


@contextlib.contextmanager
def _keeping_trials(context: Context, runner: Runner) -> Iterator[None]:
    """Hand on the trials of an audit that stops. They make no report, since a verdict on them would flatter."""
    try:
        yield
    except BaseException as error:
        if (played := Played(context, runner)).rows:
            summary = played.summary()
            summary = summary.drop(columns=summary.filter(regex="(^|_)verdict$").columns)
            vars(error)["finished_trials"] = {"summary": summary, "episodes": played.all_episodes()}
        raise
