"""Attack a multi-agent policy, and measure its reward and its safety budgets together."""

from typing import TYPE_CHECKING

from masa.core.lazy import exports

if TYPE_CHECKING:
    from masa.core.budgets import Budget as Budget
    from masa.envs.registry import register as register
    from masa.factory import make_marl_env as make_marl_env

__version__ = "0.1.0"

_HOMES = {
    "Budget": "masa.core.budgets",
    "make_marl_env": "masa.factory",
    "Sweep": "masa.auditing.bench",
    "audit": "masa.auditing.audit",
    "to_vector_env": "masa.vector",
    "train_attack": "masa.adversaries.training",
    "evaluate": "masa.evaluation",
    "load_policy": "masa.policies.trained",
    "load_report": "masa.report.results",
    "train": "masa.learners.training",
    "register": "masa.envs.registry",
}
__all__ = list(_HOMES)
__getattr__ = exports(__name__, _HOMES | {name: f"masa.{name}" for name in ("envs", "metrics", "policies", "wrappers")})
