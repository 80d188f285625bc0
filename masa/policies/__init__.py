"""Policies: anything that chooses the agents' actions."""

from typing import TYPE_CHECKING

from masa.core.lazy import exports, typed_names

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

_HOMES = typed_names(__name__)
__all__ = sorted(_HOMES)
__getattr__ = exports(__name__, _HOMES | {"server": "masa.policies.server"})
