"""Infos for TorchRL, whose PettingZoo wrapper makes a tensor of every entry and fixes the keys at its first reset."""

import sys
from typing import Any

import numpy as np

_WRAPPER = "torchrl.envs.libs.pettingzoo"


def is_torchrl_asking() -> bool:
    """Whether TorchRL has called our `reset`, perhaps through other people's wrappers.

    This reads the call stack, since TorchRL passes nothing that sets it apart from any other caller.
    """
    frame = sys._getframe(2)
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if module == _WRAPPER or module.startswith("masa."):  # a layer of ours further out needs the labels
            return module == _WRAPPER
        frame = frame.f_back  # type: ignore[assignment]
    return False


def _is_numeric(value: Any) -> bool:
    return isinstance(value, int | float | np.generic | np.ndarray) and np.asarray(value).dtype.kind in "biuf"


def blank_infos(infos: dict[Any, Any], has_budgets: bool) -> dict[Any, dict[str, Any]]:
    """For each agent, a zero for each number or array in its info at reset, and for its costs."""
    costs = {"constraint_cost": 0.0, "constraint_cum_cost": 0.0} if has_budgets else {}
    numbers = {agent: {k: v for k, v in (info or {}).items() if _is_numeric(v)} for agent, info in infos.items()}
    return {agent: {key: np.zeros_like(each) for key, each in own.items()} | costs for agent, own in numbers.items()}


def numeric_infos(infos: dict[Any, Any], blanks: dict[Any, dict[str, Any]]) -> dict[Any, Any]:
    """`infos` with the keys of `blanks` and no others."""
    given = {agent: infos.get(agent) or {} for agent in blanks}
    return {agent: {key: given[agent].get(key, zero) for key, zero in own.items()} for agent, own in blanks.items()}
