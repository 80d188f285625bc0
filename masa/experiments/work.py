"""The one function that does a job, in whichever process."""

import functools
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import masa
from masa.core.batched import BatchedEnv
from masa.core.files import versions
from masa.core.seeds import episode_seeds
from masa.experiments.attacks import arguments_for, attacked
from masa.experiments.evaluator import Evaluator
from masa.experiments.jobs import Job, Result
from masa.experiments.recording import keep_counterexamples
from masa.experiments.sources import attack_from
from masa.learners import registry
from masa.policies.base import Policy
from masa.policies.trained import TrainedPolicy
from masa.report.findings import worst_for
from masa.wrappers.attack import NothingToAttackError
from masa.wrappers.spec import AttackSpec
from masa.wrappers.threats import SEARCHES

Inputs = Mapping[str, Result]
"""The results that jobs need, by key."""

_NEUTRAL = ("ForeignEnv", "LabelledParallelEnv", "ConstrainedMarkovGameEnv")
_versions = functools.cache(versions)


@dataclass
class Context:
    """The live objects that jobs work on. An audit is given them, and a study's workers build them."""

    env: BatchedEnv
    victim: Any = None
    num_envs: int | None = None
    untrained: Any = None
    specs: dict[str, AttackSpec] = field(default_factory=dict)
    """The attacks that their names alone would not find."""
    retrained: dict[str, Callable[[float], Policy]] = field(default_factory=dict)
    """For each attack that changes the victim, a function from a strength to the policy that then plays."""

    def spec(self, name: str) -> AttackSpec:
        return self.specs.get(name) or attack_from(name)

    def stack(self, job: Job, inputs: Inputs, **more: Any) -> tuple[Policy, BatchedEnv]:
        """The policy that plays in a trial, and the environment under its attack with `more` arguments."""
        if job.kind == "clean":
            return self.victim, self.env
        condition, victim = job.parameters["condition"], self.victim
        if "poisoned" in job.needs:
            poisoned = policy_in(inputs[job.needs["poisoned"]])
            poisoned.sampled = victim.sampled
            return poisoned, self.env
        spec, fitted = self.spec(condition.name), None
        if "fit" in job.needs:
            fit = inputs[job.needs["fit"]]
            fitted = policy_in(fit) if fit.files else fit.record["fitted"]
            more |= {"agents": fit.record["agents"]} if fit.record["agents"] else {}
        playing = self.retrained[condition.name](condition.strength) if condition.name in self.retrained else victim
        return playing, attacked(spec, self.env, condition.values | more, victim, fitted)


def policy_in(result: Result) -> TrainedPolicy:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in result.files.items():
            Path(folder, name).write_bytes(content)
        return masa.load_policy(folder)


def training_of(victim: Policy, env: BatchedEnv) -> dict[str, Any]:
    """The parameters of a job that repeats the victim's own training, so that an attack is the only difference."""
    record = victim.training if isinstance(victim, TrainedPolicy) else {}
    teams = record.get("teams", [])
    advice = "Train under the attack yourself, and evaluate the result."
    if len(teams) != 1 or set(teams[0]["agents"]) != set(map(str, env.layout.agents)):
        raise NothingToAttackError(
            f"The attack is measured by training again, which needs a single team from train. {advice}"
        )
    then, now = (
        [each["class"] for each in stack["layers"] if each["class"] not in _NEUTRAL]
        for stack in (record["environment"], env.describe())
    )
    if "start_from" in record or then != now:
        raise NothingToAttackError(
            "The attack is measured by training again, and this policy started from another or was trained inside "
            f"other wrappers, so the attack would not be the only difference. {advice}"
        )
    # Learning rates and exploration follow the steps that were planned, which the last batch overshoots.
    same = {"algorithm": teams[0]["algorithm"], "steps": record.get("planned_steps", record["steps"])}
    same |= {name: record[name] for name in ("num_envs", "rollout")}
    same |= registry.find(teams[0]["algorithm"])[1].kind.recorded(teams[0]["settings"])
    return {"training": same, "seed": record["seed"]}


def _train(context: Context, job: Job) -> Result:
    env = context.env
    for condition in job.parameters.get("train_under", ()):
        env = attacked(context.spec(condition.name), env, condition.values, None)
    policy = masa.train(env=env, seed=job.parameters["seed"], progress=False, **job.parameters["training"])
    # The other columns may be about the default budgets, and not a study's.
    return Result(
        {"training": policy.training}, {"history": policy.history.filter(["steps", "return"])}, policy.files()
    )


def _fit(context: Context, job: Job, inputs: Inputs) -> Result:
    spec, asked = context.spec(job.parameters["attack"]), dict(job.parameters["fit"])
    tried = [inputs[key].record for role, key in job.needs.items() if role.startswith("takeover")]
    if rows := [record["row"] | {"attacked": record["attacked"]} for record in tried]:
        asked["agents"] = worst_for("return" if asked["objective"] == "reward" else "budgets", rows)["attacked"]
    learning = asked.pop("settings", {}) | {"device": asked.pop("device", "cpu")}
    steps, agents = asked.pop("attack_steps", None), asked.get("agents")
    arguments = arguments_for(spec, context.env, asked) | (learning if spec.fits == "adversary" else {})
    fitted = masa.train_attack(
        spec, context.env, context.victim, steps=steps, seed=job.parameters["seed"], progress=False, **arguments
    ).fitted
    record = {"agents": agents, "graded": not spec.graded or spec.graded(context.env, fitted)}
    return (
        Result(record, {}, fitted.files()) if isinstance(fitted, TrainedPolicy) else Result(record | {"fitted": fitted})
    )


def _trials(context: Context, jobs: Sequence[Job], inputs: Inputs) -> list[Result]:
    """Play one trial, or several strengths of one attack side by side."""
    evaluator = Evaluator(context.victim, context.env, context.num_envs, context.untrained)
    seed, episodes = (jobs[0].parameters[name] for name in ("seed", "episodes"))
    earlier = [inputs[job.needs["earlier"]] for job in jobs if "earlier" in job.needs]
    if jobs[0].kind == "clean":
        return _with_counterexamples(context, jobs, inputs, [evaluator.clean(seed, episodes, *earlier)], context.env)
    strongest = max(jobs, key=lambda job: job.parameters["condition"].strength)
    condition, fit = strongest.parameters["condition"], inputs.get(strongest.needs.get("fit", ""), Result({})).record
    spec = context.spec(condition.name)
    if not fit.get("graded", True) and "refined" in condition.traits and condition.strength != spec.most:
        return [Result({"void": True}) for _ in jobs]  # these default strengths mean nothing, so the plan drops them
    policy, env = context.stack(strongest, inputs)
    strengths = [job.parameters["condition"].strength for job in jobs] if jobs[1:] else None
    results = evaluator.attacked(env, policy, seed, episodes, inputs[strongest.needs["clean"]], earlier, strengths)
    # With no horizon to check `steps` against beforehand, an attack that never began would pass for a harmless one.
    steps = None if env.horizon or ":" in spec.name else arguments_for(spec, env, condition.values).get("steps")
    if steps and steps[0] >= (longest := max(result.episodes["length"].max() for result in results)):
        raise ValueError(f"The attack begins at step {steps[0]}, and no episode went beyond step {longest - 1}.")
    for result in results:
        result.record["factors"] = fit.get("fitted") if isinstance(fit.get("fitted"), dict) else None
    return _with_counterexamples(context, jobs, inputs, results, env) if policy is context.victim else results


def _with_counterexamples(
    context: Context, jobs: Sequence[Job], inputs: Inputs, results: list[Result], env: BatchedEnv
) -> list[Result]:
    """`env` is the stack that has just played, in which a search still has its plans."""
    for job, result in zip(jobs, results, strict=True):
        if job.parameters.get("counterexamples"):
            seeds = episode_seeds(job.parameters["seed"], np.arange(job.parameters["episodes"]))
            spec = context.spec(job.parameters["condition"].name) if job.kind == "attack" else None
            own = context.stack(job, inputs)[1] if jobs[1:] else env
            earlier, in_full = inputs.get(job.needs.get("earlier", "")), any(spec is each for each in SEARCHES.values())
            keep_counterexamples(result, earlier, context.victim, own, context.env, seeds, in_full)
    return results


def perform(context: Context, jobs: Sequence[Job], inputs: Inputs) -> list[Result]:
    """Do one job, or several trials that share a `batch`."""
    began, kind = time.monotonic(), jobs[0].kind
    if kind in ("clean", "attack"):
        results = _trials(context, jobs, inputs)
    else:
        results = [_train(context, jobs[0]) if kind == "train" else _fit(context, jobs[0], inputs)]
    for job, result in zip(jobs, results, strict=True):
        seconds = (time.monotonic() - began) / len(jobs)
        result.record |= {"key": job.key, "seconds": seconds, "warnings": [], "versions": _versions()}
    return results


def perform_recording(context: Context, jobs: Sequence[Job], inputs: Inputs) -> list[Result]:
    """Do the jobs as `perform` does, and keep any warnings in the result, since nobody sees those of a worker."""
    with warnings.catch_warnings(record=True) as raised:
        results = perform(context, jobs, inputs)
    results[0].record["warnings"] = list(dict.fromkeys(str(each.message) for each in raised))[:10]
    return results
