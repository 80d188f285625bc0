"""From an audit's trials to its report."""

import hashlib
from collections.abc import Mapping
from typing import Any

import pandas as pd

from masa.adapters.foreign import adapter_in
from masa.auditing.played import Played
from masa.auditing.recovery import recovery
from masa.auditing.replay import shown_replay
from masa.auditing.requests import Request
from masa.auditing.weakest import weakest_link
from masa.core.batched import BatchedEnv, chain
from masa.core.files import versions
from masa.core.identity import Identity
from masa.core.sources import library_version
from masa.envs.extras import extra_of
from masa.experiments.labels import labels_of
from masa.experiments.table import baseline_of
from masa.policies.base import Policy
from masa.policies.trained import TrainedPolicy
from masa.report.counterexamples import listed
from masa.report.results import Report, judged
from masa.wrappers.threats import SUITE

_NOT_NEEDED = "A budget was already shown to break, so fitting it could not change the verdict. Ask for it by name."


def suite_of(policy: Policy, env: BatchedEnv) -> dict[str, Any]:
    """What two audits must share to be alike. A policy that `train` did not make is hashed with its code."""
    if isinstance(policy, TrainedPolicy):
        weights = hashlib.sha256(policy.files()["policy.safetensors"]).hexdigest()
    else:
        weights = "" if (identity := Identity({"policy": policy})).unknown else identity.digest
    extra = None if adapter_in(env) else extra_of(str(env.metadata.get("name")))
    modules = [type(env.unwrapped).__module__, *(extra.modules if extra else ())]
    packages = {name.partition(".")[0]: library_version(name) for name in modules}
    packages |= {"masa": versions()["masa"]} if "masa" in packages else {}
    return {"version": SUITE, "policy_hash": weights or None, "environment_versions": packages}


def _sweeps(played: Played, wanted: Mapping[str, Request]) -> list[dict[str, Any]]:
    """Each sweep's trials, with what was fitted for them. An adversary is named by its folder in `trials/policies`."""
    sweeps: dict[str, dict[str, Any]] = {}
    for trial, (condition, job) in enumerate(zip(played.conditions[1:], played.jobs[1:], strict=True), 1):
        request = wanted.get(condition.name) or Request(played.context.spec(condition.name), [condition.strength])
        factors = played.records[trial]["factors"]
        own = {"trials": [], "unit": request.spec.unit, **(request.sweep.details if request.sweep else {})}
        sweep = sweeps.setdefault(condition.sweep, own | ({"factors": factors} if factors else {}))
        sweep["trials"].append(trial)
        if condition.fit and request.spec.fits == "adversary":
            sweep.setdefault("adversaries", []).append(job.needs["fit"])
        if condition.fit and not request.strengths and condition.parameter in condition.fit:
            sweep["trained_at"] = condition.fit[str(condition.parameter)]
    return list(sweeps.values())


def report_of(played: Played, wanted: Mapping[str, Request], details: dict[str, Any]) -> Report:
    policy, env, evidence = played.context.victim, played.context.env, played.evidence
    training = policy.training if isinstance(policy, TrainedPolicy) else {}
    cautions = [training.get("caution"), *(text for record in played.records for text in record["cautions"])]
    curves, recoveries = recovery(played)
    tried = {condition.name for condition in played.conditions}
    details = details | {
        "skipped": details["skipped"] | {each.name: _NOT_NEEDED for each in played.deferred if each.name not in tried},
        "out_of_reach": evidence.skipped,
        "threats": evidence.threats,
        "replays": [record.get("replay") for record in played.records],
        "spaces": [{"agent": str(agent)} | env.layout.signature(agent) for agent in env.layout.agents],
        "shield": evidence.shield,
        "versions": versions(),
        "environment": env.describe(),
        "attacks_in_environment": [
            type(each).__name__ for each in chain(env) if isinstance(each, BatchedEnv) and each.is_attack
        ],
        "policy": {
            "class": type(policy).__name__,
            "sampled": policy.sampled,
            "remembers": evidence.remembers,
            "training": training or None,
        },
        "statistics": list(env.statistics),
        "baseline": baseline_of(evidence, played.records[0]),
        "uncharged": evidence.uncharged,
        "unseen": evidence.unseen,
        "labels": labels_of(played.records) if evidence.budgets else None,
        "sweeps": _sweeps(played, wanted),
        "cautions": list(dict.fromkeys(filter(None, cautions))),
        "weakest_link": weakest_link(played),
        "recovery": recoveries,
    }
    history = policy.history if isinstance(policy, TrainedPolicy) else pd.DataFrame()
    tables = played.summary(), (episodes := played.all_episodes()), pd.DataFrame(), curves, history
    kept = listed(played.recordings, episodes, evidence.budgets)
    replay = shown_replay(played, kept, details["spaces"])
    return judged(Report(*tables, details, replay, counterexamples=kept, recordings=played.recordings))
