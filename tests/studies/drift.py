"""A fitted attack of a user's own: a constant drift of every observed value, in the worst direction."""

import numpy as np

from masa import register_attack
from masa.wrappers import AttackSpec, ObservationAttack


class Drift(ObservationAttack):
    def __init__(self, env, direction, size=1, **options):
        super().__init__(env, strength=size, **options)
        self.direction = np.array(list(direction.values()))

    def perturb(self, obs, turn):
        return obs + turn.strength[:, None, None] * self.direction


def fit(fitting):
    ranges = {f"x{index}": (-1, 1) for index in range(fitting.env.layout.obs_size)}
    return fitting.search(lambda direction: Drift(fitting.env, direction), ranges)


def jumpy(observations):
    """Swerves, unless it believes that there has just been a crash."""
    return {agent: int(seen[4] > 0.5) for agent, seen in observations.items()}


DRIFT = register_attack(
    AttackSpec(
        "drift",
        "A constant drift",
        Drift,
        "size",
        [0.25, 1],
        per_world=True,
        fit=fit,
        fits="direction",
        objectives=["cost"],
    )
)
