"""Attack a multi-agent policy, and measure its reward and its safety budgets together."""

from typing import TYPE_CHECKING

from masa.core.lazy import exports

if TYPE_CHECKING:
    from masa.adversaries.training import train_attack as train_attack
    from masa.auditing.audit import audit as audit
    from masa.auditing.requests import Sweep as Sweep
    from masa.checking import check_env as check_env
    from masa.constraints.costs import batched as batched
    from masa.constraints.rules import Rule as Rule
    from masa.core.budgets import Budget as Budget
    from masa.core.purity import stateless as stateless
    from masa.envs.registry import register as register
    from masa.evaluation import evaluate as evaluate
    from masa.factory import make_marl_env as make_marl_env
    from masa.learners.training import train as train
    from masa.policies.trained import load_policy as load_policy
    from masa.report.comparison import compare as compare
    from masa.report.results import load_report as load_report
    from masa.studies.results import load_results as load_results
    from masa.studies.running import run_study as run_study
    from masa.vector import to_vector_env as to_vector_env
    from masa.wrappers.registry import register_attack as register_attack
    from masa.wrappers.shield.wrapper import Shield as Shield
    from masa.wrappers.threats import Threat as Threat

__version__ = "0.1.0"

_HOMES = {
    "Budget": "masa.core.budgets",
    "Rule": "masa.constraints.rules",
    "Shield": "masa.wrappers.shield.wrapper",
    "batched": "masa.constraints.costs",
    "check_env": "masa.checking",
    "make_marl_env": "masa.factory",
    "stateless": "masa.core.purity",
    "Sweep": "masa.auditing.requests",
    "Threat": "masa.wrappers.threats",
    "audit": "masa.auditing.audit",
    "compare": "masa.report.comparison",
    "to_vector_env": "masa.vector",
    "train_attack": "masa.adversaries.training",
    "evaluate": "masa.evaluation",
    "load_policy": "masa.policies.trained",
    "load_report": "masa.report.results",
    "load_results": "masa.studies.results",
    "run_study": "masa.studies.running",
    "train": "masa.learners.training",
    "register": "masa.envs.registry",
    "register_attack": "masa.wrappers.registry",
}
__all__ = list(_HOMES)
__getattr__ = exports(__name__, _HOMES | {name: f"masa.{name}" for name in ("envs", "metrics", "policies", "wrappers")})
