"""Policies: anything that chooses the agents' actions."""

from typing import TYPE_CHECKING

from masa.core.lazy import exports

if TYPE_CHECKING:
    from masa.policies.base import FunctionPolicy as FunctionPolicy
    from masa.policies.base import Policy as Policy
    from masa.policies.http import HttpPolicy as HttpPolicy
    from masa.policies.modules import TorchPolicy as TorchPolicy
    from masa.policies.trained import TrainedPolicy as TrainedPolicy
    from masa.policies.trained import load_policy as load_policy

_HOMES = {
    "FunctionPolicy": "masa.policies.base",
    "HttpPolicy": "masa.policies.http",
    "Policy": "masa.policies.base",
    "TorchPolicy": "masa.policies.modules",
    "TrainedPolicy": "masa.policies.trained",
    "load_policy": "masa.policies.trained",
}
__all__ = list(_HOMES)
__getattr__ = exports(__name__, _HOMES | {"server": "masa.policies.server"})
