"""Poisoning of the reward signal during training (after Han et al., 2018)."""

from typing import Any

import numpy as np

from masa.core.checks import number, one_of
from masa.wrappers.attack import AttackTurn, Steps
from masa.wrappers.reward_attack import RewardAttack
from masa.wrappers.spec import AttackSpec, by_probability

_REMEMBERED = 128


class RewardFlip(RewardAttack):
    """Turns some rewards r into -r. Only a learner notices: reported returns are the true ones.

    With `aim="random"` each is flipped with `probability`. With `aim="largest"`, `probability` is a quota: the most
    that may be flipped of an agent's rewards so far in the episode. It is spent on those whose size is in that top
    share of the episode's recent ones.
    """

    stream_name = "RewardFlip"

    def __init__(self, env: Any, probability: float, aim: str = "random", *, agents: Any = None, steps: Steps = None):
        self.probability = number("probability", probability, 0, 1)
        super().__init__(env, strength=self.probability, agents=agents, steps=steps)
        self.aim = one_of("aim", aim, ["random", "largest"])

    def initial_memory(self, worlds: int) -> dict[str, np.ndarray] | None:
        shape = (worlds, len(self.possible_agents))
        sizes = np.zeros((*shape, min(self.horizon or _REMEMBERED, _REMEMBERED)))
        return {"sizes": sizes, "seen": np.zeros(shape), "flipped": np.zeros(shape)} if self.aim == "largest" else None

    def perturb(self, rewards: np.ndarray, turn: AttackTurn) -> np.ndarray:
        if self.aim == "random":
            return np.where(turn.struck()[:, :, 0], -rewards, rewards)
        size, quota = np.abs(rewards)[:, :, None], turn.strength[:, None]
        sizes = np.concatenate([turn.memory["sizes"][:, :, 1:], size], axis=2)
        seen = turn.memory["seen"] + turn.targets
        among_largest = (sizes > size).sum(axis=2) < quota * np.minimum(turn.t[:, None] + 1, sizes.shape[2])
        affordable = turn.memory["flipped"] + 1 <= quota * seen + 1e-9
        flip = turn.targets & among_largest & affordable & (rewards != 0)
        turn.memory = {"sizes": sizes, "seen": seen, "flipped": turn.memory["flipped"] + flip}
        return np.where(flip, -rewards, rewards)


SPECS: tuple[AttackSpec, ...] = (
    by_probability(
        "reward_flip", "Some rewards change sign during training", RewardFlip, strengths=(0.1, 0.3), on_training=True
    ),
)
