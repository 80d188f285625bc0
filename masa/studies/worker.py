"""What a worker does with a job. It keeps its latest environment and policies for the jobs that follow."""

import atexit
import contextlib
import functools
import importlib
import os
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import masa
from masa.core.batched import BatchedEnv
from masa.core.files import digest, file_digest
from masa.experiments.environments import EnvSpec
from masa.experiments.jobs import Job, Origins, Result, key_of
from masa.experiments.sources import make_importable, policy_from
from masa.experiments.work import Context, Inputs, perform_recording, policy_in
from masa.policies.base import as_policy
from masa.rollout import kept_apart
from masa.studies.fingerprints import seed_globals
from masa.wrappers.registry import register_attack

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
    return file_digest(Path(path))


def _check_files(digests: dict[str, str]) -> None:
    for path, expected in digests.items():
        if _digest_of(path, (status := os.stat(path)).st_mtime_ns, status.st_size) != expected:
            raise RuntimeError(f"{path} is not as it was when the study began. Run the study again.")


def _load_code(origins: Origins) -> None:
    """Import the user's modules and check that they are as planned. Later edits do not affect this process."""
    if origins.version != masa.__version__:
        raise RuntimeError(f"This worker has masa {masa.__version__}, and the study needs {origins.version}.")
    make_importable()
    for module in origins.modules:
        importlib.import_module(module)
    for spec in map(pickle.loads, origins.attacks):
        register_attack(spec)
    _check_files(origins.code)


def _context(job: Job, inputs: Inputs) -> Context:
    parameters = job.parameters
    # Training gets an environment of its own, since what earlier jobs left in one could change what is learned.
    env = _latest("env", key_of(parameters["env"], job.kind == "train" and job.key), EnvSpec(**parameters["env"]).build)
    if job.kind == "train":
        return Context(env)
    saved, source = inputs.get(job.needs.get("victim", "")), parameters["source"]
    victim = _latest("victim", parameters["victim"], lambda: policy_in(saved) if saved else policy_from(source))
    return Context(env, kept_apart(as_policy(victim), env, parameters.get("episodes", 100)))


def perform(jobs: Sequence[Job], inputs: Inputs, origins: Origins) -> list[Result]:
    _latest("code", key_of(origins.version, origins.code, [*map(digest, origins.attacks)]), lambda: _load_code(origins))
    _check_files(origins.data)
    try:
        context, parameters = _context(jobs[0], inputs), jobs[0].parameters
        # More episodes of a trial must not repeat the draws of its first ones.
        later = parameters["episodes"] << 12 if "earlier" in jobs[0].needs else 0
        seed_globals((parameters["seed"] + later) % 2**32)
        return perform_recording(context, jobs, inputs)
    except BaseException:
        for role in ("victim", "env"):  # either may have been left halfway
            with contextlib.suppress(Exception):
                _forget(role)
        raise
