"""Telling which interface somebody's environment has, and giving it PettingZoo's."""

import inspect
from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv

from masa.adapters.hosts import Maker
from masa.adapters.pymarl import PyMARLEnv
from masa.adapters.tuples import TupleEnv


def as_parallel(env: Any) -> Any:
    """An instance of a PettingZoo, PyMARL or multi-agent Gymnasium environment, as a ParallelEnv."""
    if isinstance(env, ParallelEnv):
        return env
    if isinstance(env, AECEnv):
        raise TypeError(f"{env} is an AEC environment. Use its parallel_env(), or pettingzoo.utils.aec_to_parallel.")
    if hasattr(type(env), "get_env_info"):
        return PyMARLEnv(env)
    if isinstance(env, gymnasium.Env):
        return TupleEnv(env)
    if hasattr(env, "get_from_scenario"):
        raise TypeError(
            "A VMAS environment has a fixed number of worlds, and masa chooses its own. Give an id such as "
            "'vmas/navigation', or `lambda num_envs: vmas.make_env(scenario, num_envs, max_steps=100)`."
        )
    hint = f" Make one with make_marl_env({env!r})." if isinstance(env, str) else ""
    raise TypeError(f"Expected a PettingZoo ParallelEnv or a function that returns one, not {env!r}.{hint}")


def makes_batches(make: Any) -> bool:
    """Whether this function must be told `num_envs`, as `vmas.make_env` must."""
    parameter = inspect.signature(make).parameters.get("num_envs") if not inspect.isclass(make) else None
    return parameter is not None and parameter.default is parameter.empty


class ParallelMaker(Maker):
    """Makes ParallelEnvs from a function that makes environments with any of those interfaces."""

    def __call__(self, **arguments: Any) -> Any:
        return as_parallel(self.fn(**arguments))
