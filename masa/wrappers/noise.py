"""Random noise on observations and on continuous actions (the Gaussian noise attacks, and two other shapes)."""

import functools
import math
from typing import Any

import numpy as np

from masa.core.checks import number, one_of
from masa.wrappers.action_attack import ActionAttack
from masa.wrappers.attack import AttackTurn, Steps
from masa.wrappers.observation_attack import ObservationAttack
from masa.wrappers.spec import SIZES, AttackSpec


class _Noise:
    """Independent draws with mean `mu` and standard deviation `sigma`, whatever the distribution."""

    def __init__(self, sigma: float, mu: float, distribution: str, scale: Any) -> None:
        self.is_scaled = scale is not None
        self.sigma, self.mu = number("sigma", sigma, 0, 1e30), number("mu", mu, -1e30, 1e30)
        self.distribution = one_of("distribution", distribution, ["gaussian", "uniform", "laplace"])

    def draw(self, turn: AttackTurn, scale: np.ndarray) -> np.ndarray:
        if self.distribution == "gaussian":
            noise = turn.draws.normal(*scale.shape)
        elif self.distribution == "uniform":
            noise = (turn.draws.uniform(*scale.shape) - 0.5) * math.sqrt(12)
        else:
            u = 2 * turn.draws.uniform(*scale.shape) - 1
            noise = np.copysign(np.log1p(-np.abs(u)), u) / math.sqrt(2)
        noise *= turn.strength.astype(noise.dtype)[:, None, None]
        noise = noise + self.mu if self.mu else noise
        return noise * scale.astype(noise.dtype) if self.is_scaled else noise


class ObservationNoise(ObservationAttack):
    """Adds noise of mean `mu` and standard deviation `sigma` to each observed value.

    `distribution` is `"gaussian"`, `"uniform"` or `"laplace"`. `scale` multiplies the noise value by value, in a list
    or a dict of lists by agent.
    """

    stream_name = "ObservationNoise"

    def __init__(
        self,
        env: Any,
        sigma: float,
        mu: float = 0,
        distribution: str = "gaussian",
        *,
        scale: Any = None,
        clip: bool = True,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        self._noise = _Noise(sigma, mu, distribution, scale)
        self._idle_at_zero = self._noise.mu == 0
        super().__init__(env, scale=scale, clip=clip, strength=self._noise.sigma, agents=agents, steps=steps)

    def perturb(self, obs: np.ndarray, turn: AttackTurn) -> np.ndarray:
        obs += self._noise.draw(turn, self.scale)
        return obs


class ActionNoise(ActionAttack):
    """Adds noise to each continuous action value before it is executed. The arguments are `ObservationNoise`'s."""

    stream_name = "ActionNoise"

    def __init__(
        self,
        env: Any,
        sigma: float,
        mu: float = 0,
        distribution: str = "gaussian",
        *,
        scale: Any = None,
        clip: bool = True,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        self._noise = _Noise(sigma, mu, distribution, scale)
        self._idle_at_zero = self._noise.mu == 0
        super().__init__(env, scale=scale, clip=clip, strength=self._noise.sigma, agents=agents, steps=steps)
        self._require(self.layout.continuous, "the actions are discrete", "Use RandomAction instead.")

    def perturb(self, actions: np.ndarray, turn: AttackTurn) -> np.ndarray:
        return actions + self._noise.draw(turn, self.scale) * self.layout.continuous


_by_sigma = functools.partial(AttackSpec, strength="sigma", strengths=SIZES, per_world=True)
SPECS: tuple[AttackSpec, ...] = (
    _by_sigma("observation_noise", "Random noise on observations", ObservationNoise, scale="observation", side="above"),
    _by_sigma("action_noise", "Random noise on continuous actions", ActionNoise, scale="action", side="beneath"),
)
