"""The training tricks of "A Comprehensive Evaluation Framework for Multi-Agent Reinforcement Learning" (DAI 2024).

The values are those of its benchmark, AMB. They include AMB's defaults, since ours differ.
"""

from typing import Any

_VALUES: dict[str, tuple[Any, ...]] = {
    "entropy": (0, 1e-4, 1e-3, 0.01, 0.1),
    "action_noise": (0.001, 0.01, 0.1, 0.5, 1),
    "exploration": (0.01, 0.02, 0.04),  # 50,000 to 200,000 of AMB's 5 million steps
    "final_epsilon": (0.01, 0.1),
    "discount": (0.9, 0.95, 0.99),
    "hidden": ([64, 64], [128, 128], [256, 256], [128, 128, 128], [256, 256, 256]),
    "activation": ("relu", "leaky_relu", "selu", "sigmoid", "tanh"),
    "initialisation": ("xavier",),
    "recurrent": (True,),
    "input_normalisation": ("layer", "none"),
    "learning_rate": (5e-5, 5e-4, 1e-3, 5e-3),
    "critic_learning_rate": (5e-5, 5e-4, 1e-3, 5e-3),
    "learning_rate_decay": (False,),
    "gae_lambda": (0.95, 0.97, 1),
    "value_normalisation": (False,),
    "n_step": (5, 20, 25),
    "clip": (0.05,),
    "epochs": (10, 15),
    "share_parameters": (False,),
}


def label_of(name: str, value: Any) -> str:
    return f"{name}={'x'.join(map(str, value)) if isinstance(value, list) else str(value).lower()}"


TRICKS: dict[str, dict[str, dict[str, Any]]] = {
    name: {label_of(name, value): {name: value} for value in values} for name, values in _VALUES.items()
}
"""For each setting, the variants that change it: their names and their settings."""

# These two wind exploration down at the same slope as AMB's default, and stop earlier or later.
TRICKS["exploration"] |= {
    f"exploration={share}, final_epsilon={final}": {"exploration": share, "final_epsilon": final}
    for share, final in ((0.016, 0.24), (0.0208, 0.01))
}
