"""Policies: anything that chooses the agents' actions."""

from typing import TYPE_CHECKING

from masa.core.lazy import exports

if TYPE_CHECKING:
    from masa.policies.base import FunctionPolicy as FunctionPolicy
    from masa.policies.base import Policy as Policy
    from masa.policies.controller import Controller as Controller
    from masa.policies.http import HttpPolicy as HttpPolicy
    from masa.policies.modules import TorchPolicy as TorchPolicy
    from masa.policies.onnx import from_onnx as from_onnx
    from masa.policies.sb3 import from_sb3 as from_sb3
    from masa.policies.torchrl import from_torchrl as from_torchrl
    from masa.policies.trained import TrainedPolicy as TrainedPolicy
    from masa.policies.trained import load_policy as load_policy

_HOMES = {
    "Controller": "masa.policies.controller",
    "FunctionPolicy": "masa.policies.base",
    "HttpPolicy": "masa.policies.http",
    "Policy": "masa.policies.base",
    "TorchPolicy": "masa.policies.modules",
    "TrainedPolicy": "masa.policies.trained",
    "from_onnx": "masa.policies.onnx",
    "from_sb3": "masa.policies.sb3",
    "from_torchrl": "masa.policies.torchrl",
    "load_policy": "masa.policies.trained",
}
__all__ = list(_HOMES)
__getattr__ = exports(__name__, _HOMES | {"server": "masa.policies.server"})
