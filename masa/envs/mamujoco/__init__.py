"""MuJoCo robots whose joints are split among agents, as in MaMuJoCo, with speed limits and falls as costs."""

from typing import TYPE_CHECKING

from masa.core.lazy import exports

if TYPE_CHECKING:
    from masa.envs.mamujoco.ids import Ant4x2, HalfCheetah6x1, any_robot

__all__ = ["Ant4x2", "HalfCheetah6x1", "any_robot"]
__getattr__ = exports(__name__, dict.fromkeys(__all__, "masa.envs.mamujoco.ids"))
