"""Algorithms by name. Listing them does not load torch."""

import pkgutil
from typing import TYPE_CHECKING

from masa.core.checks import one_of

if TYPE_CHECKING:
    from masa.learners.learner import Learner

ALGORITHMS = {
    "mappo": ("ppo:MAPPO", "PPO with a central critic"),
    "ippo": ("ppo:IPPO", "PPO with a critic for each agent"),
    "happo": ("ppo:HAPPO", "PPO with agents updated one at a time"),
    "maddpg": ("ddpg:MADDPG", "DDPG with a central critic"),
    "qmix": ("q_learning:QMIX", "Q-learning with a monotonic mixer (discrete actions)"),
    "vdn": ("q_learning:VDN", "Q-learning with summed values (discrete actions)"),
    "iql": ("q_learning:IQL", "Independent Q-learning (discrete actions)"),
    "mappo_lagrangian": ("lagrangian:MAPPOLagrangian", "MAPPO that keeps its budgets"),
    "happo_lagrangian": ("lagrangian:HAPPOLagrangian", "HAPPO that keeps its budgets"),
}


def find(algorithm: str) -> tuple[str, "type[Learner]"]:
    name = one_of("algorithm", algorithm, ALGORITHMS)
    return name, pkgutil.resolve_name(f"masa.learners.{ALGORITHMS[name][0]}")
