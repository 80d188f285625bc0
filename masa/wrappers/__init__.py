"""The layers that go on top of a simulator: labels, budgets and attacks."""

from typing import TYPE_CHECKING

from masa.core.lazy import exports

if TYPE_CHECKING:
    from masa.wrappers.attack import *  # noqa: F403
    from masa.wrappers.constrained import *  # noqa: F403
    from masa.wrappers.faults import *  # noqa: F403
    from masa.wrappers.gradient import *  # noqa: F403
    from masa.wrappers.labelled import *  # noqa: F403
    from masa.wrappers.noise import *  # noqa: F403
    from masa.wrappers.observe_budgets import *  # noqa: F403
    from masa.wrappers.reward_flip import *  # noqa: F403
    from masa.wrappers.shift import *  # noqa: F403
    from masa.wrappers.takeover import *  # noqa: F403

ATTACKS = {
    "observation_noise": ("noise", "Random noise on observations"),
    "action_noise": ("noise", "Random noise on continuous actions"),
    "random_action": ("takeover", "Some actions are replaced by random ones"),
    "random_policy": ("takeover", "One agent plays at random"),
    "iterative_perturbation": ("gradient", "PGD away from the policy's own action (white-box)"),
    "adaptive_action": ("gradient", "PGD towards the action that an adversary picks (white-box)"),
    "traitor": ("takeover", "One agent follows an adversary"),
    "reward_flip": ("reward_flip", "Some rewards change sign during training"),
    "environment_shift": ("shift", "Physical factors take other values"),
    "delayed_observation": ("faults", "Observations arrive late"),
    "dropped_observation": ("faults", "Some observations are lost"),
    "delayed_action": ("faults", "Actions are executed late"),
    "stuck_action": ("faults", "Some actions repeat the one before"),
}
"""Each attack by its class name in snake case: its module, and what it does."""


def class_name(attack: str) -> str:
    return attack.title().replace("_", "")


_MODULES = {class_name(name): module for name, (module, _) in ATTACKS.items()} | {
    "LabelledParallelEnv": "labelled",
    "ConstrainedMarkovGameEnv": "constrained",
    "ObserveBudgets": "observe_budgets",
    "ObservationAttack": "attack",
    "ActionAttack": "attack",
    "RewardAttack": "attack",
}
__all__ = list(_MODULES)
__getattr__ = exports(__name__, {name: f"{__name__}.{module}" for name, module in _MODULES.items()})
