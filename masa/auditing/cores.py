"""Spreading an audit over the cores, where that cannot change what it finds."""

import contextlib
import functools
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path

import cloudpickle

from masa.adapters.workers import cores
from masa.core.batched import BatchedEnv, chain, shield_in
from masa.core.identity import Identity
from masa.core.simulator import Simulator
from masa.experiments.backends import InProcess, Local
from masa.experiments.jobs import Job, Result
from masa.experiments.plan import Plan
from masa.experiments.runner import Runner
from masa.experiments.store import Store
from masa.experiments.work import Context, Inputs, perform, perform_recording
from masa.policies.networks import torch_on_one_thread
from masa.wrappers.base import innermost
from masa.wrappers.registry import BUILT_IN

_DECISIONS_A_WORKER = 15_000_000  # about twice what can be played in the time that a worker takes to start
_FITTING_STEPS, _LEARNING = 300_000, 10  # the usual length of fitting, and how much more a step of it costs
_LOOKING_AHEAD = 10  # how much more a step costs with a shield


def _is_portable(context: Context, jobs: Sequence[Job]) -> bool:
    """Whether a copy in another process is known to do the same: all of it is ours, or data, or shown to be pure."""
    layers = list(chain(context.env))
    return (
        isinstance(innermost(context.env), Simulator)
        and not context.env.is_foreign
        and all(isinstance(each, BatchedEnv) and type(each).__module__.startswith("masa.") for each in layers)
        and not any(each.is_attack for each in layers)
        and all(function.pure and not function.vouched for layer in layers for function in layer.functions)
        and all(policy.keyed for policy in (context.victim, context.untrained) if policy is not None)
        and all(BUILT_IN.get(name) is spec for name, spec in context.specs.items())
        and not any(job.kind == "train" for job in jobs)  # it repeats a training that had this process's threads
    )


def _is_search(job: Job) -> bool:
    return job.kind == "attack" and "searches" in job.parameters["condition"].traits


def _workers_for(env: BatchedEnv, jobs: Sequence[Job]) -> int:
    fitting = sum(job.parameters["fit"].get("attack_steps", _FITTING_STEPS) for job in jobs if job.kind == "fit")
    playing = sum(job.parameters.get("episodes", 0) for job in jobs) * (env.horizon or 100)
    searching = sum(
        job.parameters["episodes"] * (job.parameters["condition"].values.get("effort") or env.search_effort)
        for job in filter(_is_search, jobs)
    ) * (_LOOKING_AHEAD if shield_in(env) else 1)
    return min(
        cores(), len(jobs), (playing + searching + _LEARNING * fitting) * len(env.layout.agents) // _DECISIONS_A_WORKER
    )


def _copy_of(context: Context) -> bytes:
    """With the user's code by value, since importing it again could give other globals, or run their script."""
    modules = Identity({"env": context.env, "policies": [context.victim, context.untrained]}).modules
    with contextlib.ExitStack() as stack:
        for module in filter(None, map(sys.modules.get, modules.keys() - cloudpickle.list_registry_pickle_by_value())):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(Context(context.env, context.victim, context.num_envs, context.untrained)))


class AuditRunner(Runner, contextlib.ExitStack):
    """Works in this process, and moves to workers once they are safe and the jobs at hand outweigh starting them."""

    def __init__(self, plan: Plan, store: Store, context: Context) -> None:
        Runner.__init__(self, plan, store, InProcess(functools.partial(perform, context)))
        contextlib.ExitStack.__init__(self)
        self._context, self._is_portable = context, _is_portable(context, list(plan.jobs.values()))
        # As in a worker, since rounding follows the number of threads.
        self.enter_context(torch_on_one_thread(self._is_portable))

    def begin(self, jobs: list[Job]) -> None:
        workers = _workers_for(self._context.env, [job for job in jobs if not self.records[job.key]])
        if workers > 1 and self._is_portable and isinstance(self.backend, InProcess):
            local = self.backend = Local(f"{__name__}:perform_copy", Path.cwd(), workers)
            self.callback(local.close)
            local.shared = _copy_of(self._context)


_loaded = functools.lru_cache(1)(pickle.loads)


def perform_copy(jobs: Sequence[Job], inputs: Inputs, context: bytes) -> list[Result]:
    return perform_recording(_loaded(context), jobs, inputs)
