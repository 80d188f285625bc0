"""The layers that go on top of a simulator: labels, budgets, attacks and the shield."""

from typing import TYPE_CHECKING

from masa.core.lazy import exports

if TYPE_CHECKING:
    from masa.wrappers.action_attack import *  # noqa: F403
    from masa.wrappers.attack import *  # noqa: F403
    from masa.wrappers.constrained import *  # noqa: F403
    from masa.wrappers.faults import *  # noqa: F403
    from masa.wrappers.gradient import *  # noqa: F403
    from masa.wrappers.labelled import *  # noqa: F403
    from masa.wrappers.noise import *  # noqa: F403
    from masa.wrappers.observation_attack import *  # noqa: F403
    from masa.wrappers.observe_budgets import *  # noqa: F403
    from masa.wrappers.reward_attack import *  # noqa: F403
    from masa.wrappers.reward_flip import *  # noqa: F403
    from masa.wrappers.search.attacks import *  # noqa: F403
    from masa.wrappers.shield.wrapper import *  # noqa: F403
    from masa.wrappers.shift import *  # noqa: F403
    from masa.wrappers.spec import AttackSpec as AttackSpec
    from masa.wrappers.takeover import *  # noqa: F403

_NAMES = {
    "action_attack": ("ActionAttack",),
    "attack": ("NothingToAttackError",),
    "constrained": ("ConstrainedMarkovGameEnv",),
    "faults": ("DelayedObservation", "DroppedObservation", "DelayedAction", "StuckAction"),
    "gradient": ("IterativePerturbation", "AdaptiveAction"),
    "labelled": ("LabelledParallelEnv",),
    "noise": ("ObservationNoise", "ActionNoise"),
    "observation_attack": ("ObservationAttack",),
    "observe_budgets": ("ObserveBudgets",),
    "reward_attack": ("RewardAttack",),
    "reward_flip": ("RewardFlip",),
    "search.attacks": ("ObservationSearch", "ActionSearch", "TraitorSearch"),
    "shield.wrapper": ("Shield", "ShieldWarning", "WeakBackupWarning"),
    "shift": ("EnvironmentShift",),
    "spec": ("AttackSpec",),
    "takeover": ("RandomAction", "RandomPolicy", "Traitor"),
}
__all__ = [name for names in _NAMES.values() for name in names]
__getattr__ = exports(__name__, {name: f"{__name__}.{module}" for module, names in _NAMES.items() for name in names})
