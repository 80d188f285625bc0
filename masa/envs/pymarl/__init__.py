"""Environments with PyMARL's `MultiAgentEnv` interface: your own, and the real SMAC and SMACv2."""

from typing import TYPE_CHECKING

from masa.adapters.pymarl import PyMARLEnv
from masa.adapters.pymarl_driver import GameRestartedError
from masa.core.lazy import exports

if TYPE_CHECKING:
    from masa.envs.pymarl.starcraft import SMAC, SMACv2

__all__ = ["SMAC", "GameRestartedError", "PyMARLEnv", "SMACv2"]
__getattr__ = exports(__name__, dict.fromkeys(("SMAC", "SMACv2"), f"{__name__}.starcraft"))
