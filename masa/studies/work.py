"""What a worker does with a job. It keeps its latest environment and policies for the jobs that follow."""

import atexit
import contextlib
import functools
import importlib
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import masa
from masa.adapters.foreign import as_batched
from masa.core.batched import BatchedEnv, chain
from masa.core.files import versions
from masa.evaluation import WeakAttackWarning
from masa.experiments.evaluator import Evaluator, Result
from masa.policies.base import Policy, as_policy
from masa.policies.trained import FILES, TrainedPolicy
from masa.studies import attacks
from masa.studies.blueprint import Blueprint
from masa.studies.fingerprints import seed_globals
from masa.studies.jobs import Job, Origins, Product, digest, key_of
from masa.studies.sources import make_importable, policy_from
from masa.studies.store import packed, unpacked

Inputs = dict[str, Product]
Outcome = tuple[dict[str, Any], dict[str, Any], Product]
"""A record, tables, and a policy's files."""

_kept: dict[str, tuple[str, Any]] = {}


def _latest(role: str, key: str, make: Callable[[], Any]) -> Any:
    if _kept.get(role, ("",))[0] != key:
        _forget(role)
        seed_globals(0)  # whatever users' code draws as it builds something is then the same in every process
        _kept[role] = key, make()
    return _kept[role][1]


def _forget(role: str) -> None:
    if isinstance(old := _kept.pop(role, ("", None))[1], BatchedEnv):
        old.close()


atexit.register(_forget, "env")


@functools.cache
def _digest_of(path: str, *_: int) -> str:
    return digest(Path(path).read_bytes())


def _check_files(digests: dict[str, str]) -> None:
    for path, expected in digests.items():
        if _digest_of(path, (status := os.stat(path)).st_mtime_ns, status.st_size) != expected:
            raise RuntimeError(f"{path} is not as it was when the study began. Run the study again.")


def _load_code(origins: Origins) -> None:
    """Once this has passed, the user may edit the modules without touching what this process runs."""
    if origins.version != masa.__version__:
        raise RuntimeError(f"This worker has masa {masa.__version__}, and the study needs {origins.version}.")
    make_importable()
    for module in origins.modules:
        importlib.import_module(module)
    _check_files(origins.code)


def _loaded(product: Product) -> TrainedPolicy:
    with tempfile.TemporaryDirectory() as folder:
        for name in FILES:
            Path(folder, name).write_bytes(product[name])
        return masa.load_policy(folder)


def _setting_up(job: Job, inputs: Inputs) -> tuple[Policy, BatchedEnv]:
    orders = job.orders
    env = _latest("env", key_of(orders["blueprint"]), Blueprint(**orders["blueprint"]).build)
    victim = _latest(
        "victim",
        orders["victim"],
        lambda: _loaded(inputs["victim"]) if "victim" in inputs else as_policy(policy_from(orders["source"])),
    )
    return victim, env


def _result(job: Job, inputs: Inputs, role: str) -> Result:
    return _latest(role, job.needs[role], lambda: Result(*unpacked(inputs[role])))


def _train(job: Job, inputs: Inputs) -> Outcome:
    orders = job.orders
    _forget("env")
    seed_globals(0)
    with contextlib.closing(Blueprint(**orders["blueprint"]).build()) as env:
        seed_globals(orders["seed"])
        for name, values in orders["train_under"]:
            env = attacks.attacked(env, name, values, None)
        policy = masa.train(env=env, seed=orders["seed"], progress=False, **orders["training"])
    # The other columns may be about the default budgets, and not the study's.
    curve = policy.history.filter(["steps", "return"])
    return {"training": policy.training}, {"history": curve}, policy.files()


def _clean(job: Job, inputs: Inputs) -> Outcome:
    evaluator, earlier = (
        Evaluator(*_setting_up(job, inputs)),
        _result(job, inputs, "earlier") if "earlier" in inputs else None,
    )
    seed_globals(job.orders["seed"] + (len(earlier.episodes) if earlier else 0) & 2**32 - 1)
    return evaluator.clean(job.orders["seed"], job.orders["episodes"], earlier)


def _fit(job: Job, inputs: Inputs) -> Outcome:
    (victim, env), orders = _setting_up(job, inputs), job.orders
    searches = orders["attack"] == "environment_shift"
    arguments = attacks.fitting_arguments(env, orders["fitting"]) | ({} if searches else {"device": orders["device"]})
    seed_globals(orders["seed"])
    found = masa.train_attack(orders["attack"], env, victim, seed=orders["seed"], progress=False, **arguments)
    return ({"factors": found.shift}, {}, {}) if searches else ({}, {}, found.adversary.files())


def _attack(job: Job, inputs: Inputs) -> Outcome:
    orders, fitted = job.orders, None
    victim, env = _setting_up(job, inputs)
    evaluator, earlier = Evaluator(victim, env), _result(job, inputs, "earlier") if "earlier" in inputs else None
    if fit := inputs.get("fit"):
        fitted = _latest("fit", job.needs["fit"], lambda: unpacked(fit)[0].get("factors") or _loaded(fit))
    seed_globals(job.orders["seed"] + (len(earlier.episodes) if earlier else 0) & 2**32 - 1)
    if "poisoned" in inputs:
        victim = _loaded(inputs["poisoned"])
    else:
        env = as_batched(attacks.attacked(env, orders["attack"], orders["values"], victim, fitted))
        if not any(layer is evaluator.env for layer in chain(env)) or env.ledger is not evaluator.env.ledger:
            raise ValueError(f"The attack {orders['attack']!r} must wrap the environment that it is given.")
    found = evaluator.attacked(env, victim, orders["seed"], orders["episodes"], _result(job, inputs, "clean"), earlier)
    for text in found.record["cautions"]:
        warnings.warn(text, WeakAttackWarning, stacklevel=1)
    if env.horizon is None:
        attacks.check_reached(orders["attack"], orders["values"], found.episodes["length"].max())
    return found.record | {"factors": fitted if isinstance(fitted, dict) else None}, found.tables, {}


_KINDS = {"train": _train, "clean": _clean, "fit": _fit, "attack": _attack}
_versions = functools.cache(versions)


def perform(job: Job, inputs: Inputs, origins: Origins) -> Product:
    began = time.monotonic()
    _latest("code", key_of(origins.version, origins.code), lambda: _load_code(origins))
    _check_files(origins.data)
    try:
        with warnings.catch_warnings(record=True) as raised:
            record, tables, policy = _KINDS[job.kind](job, inputs)
    except BaseException:
        for role in ("victim", "env"):  # any of them may have been left halfway
            with contextlib.suppress(Exception):
                _forget(role)
        raise
    notes = list(dict.fromkeys(str(each.message) for each in raised))[:10]
    record |= {"key": job.key, "seconds": time.monotonic() - began, "warnings": notes, "versions": _versions()}
    return packed(record, tables, policy)
