"""The built-in environments, and the registry of ids."""

from typing import TYPE_CHECKING

from masa.core.lazy import exports
from masa.envs.registry import BUILT_IN, register, registered

if TYPE_CHECKING:
    from masa.envs.combat import *  # noqa: F403
    from masa.envs.driving import *  # noqa: F403
    from masa.envs.football import *  # noqa: F403
    from masa.envs.hands import *  # noqa: F403
    from masa.envs.mamujoco import *  # noqa: F403
    from masa.envs.matrix import *  # noqa: F403
    from masa.envs.particles import *  # noqa: F403
    from masa.envs.platoon import *  # noqa: F403
    from masa.envs.pymarl import *  # noqa: F403
    from masa.envs.quadrotors import *  # noqa: F403
    from masa.envs.stag_hunt import *  # noqa: F403
    from masa.envs.traffic import *  # noqa: F403
    from masa.envs.voltage import *  # noqa: F403

__all__ = ["register", "registered"]
__getattr__ = exports(__name__, {maker.split(":")[1]: maker.split(":")[0] for maker, _ in BUILT_IN.values()})
