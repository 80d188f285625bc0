"""Random noise on observations and on continuous actions (the Gaussian noise attacks, and two other shapes)."""

import functools
import math
from typing import Any

import numpy as np

from masa.core.checks import number, one_of
from masa.wrappers.attack import ActionAttack, AttackTurn, ObservationAttack, Steps
from masa.wrappers.spec import SIZES, AttackSpec


class _Noise:
    """Independent draws with mean `mu` and standard deviation `sigma`, whatever the distribution."""

    def __init__(self, sigma: float, mu: float, distribution: str) -> None:
        self.sigma, self.mu = number("sigma", sigma, 0, 1e30), number("mu", mu, -1e30, 1e30)
        self.distribution = one_of("distribution", distribution, ["gaussian", "uniform", "laplace"])

    def draw(self, turn: AttackTurn, shape: tuple[int, ...]) -> np.ndarray:
        if self.distribution == "gaussian":
            noise = turn.draws.normal(*shape)
        elif self.distribution == "uniform":
            noise = (turn.draws.uniform(*shape) - 0.5) * math.sqrt(12)
        else:
            u = 2 * turn.draws.uniform(*shape) - 1
            noise = np.copysign(np.log1p(-np.abs(u)), u) / math.sqrt(2)
        noise *= turn.strength.astype(noise.dtype)[:, None, None]
        return noise + self.mu if self.mu else noise


class ObservationNoise(ObservationAttack):
    """Adds noise of mean `mu` and standard deviation `sigma` to each observed value.

    `distribution` is `"gaussian"`, `"uniform"` or `"laplace"`.
    """

    stream_name = "ObservationNoise"

    def __init__(
        self,
        env: Any,
        sigma: float,
        mu: float = 0,
        distribution: str = "gaussian",
        *,
        clip: bool = True,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        self._noise = _Noise(sigma, mu, distribution)
        self._idle_at_zero = self._noise.mu == 0
        super().__init__(env, clip=clip, strength=self._noise.sigma, agents=agents, steps=steps)

    def perturb(self, obs: np.ndarray, turn: AttackTurn) -> np.ndarray:
        obs += self._noise.draw(turn, obs.shape[1:])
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
        clip: bool = True,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        self._noise = _Noise(sigma, mu, distribution)
        self._idle_at_zero = self._noise.mu == 0
        super().__init__(env, clip=clip, strength=self._noise.sigma, agents=agents, steps=steps)
        self._require(self.layout.continuous, "the actions are discrete", "Use RandomAction instead.")

    def perturb(self, actions: np.ndarray, turn: AttackTurn) -> np.ndarray:
        return actions + self._noise.draw(turn, actions.shape[1:]) * self.layout.continuous


_by_sigma = functools.partial(AttackSpec, strength="sigma", strengths=SIZES, per_world=True)
SPECS: tuple[AttackSpec, ...] = (
    _by_sigma("observation_noise", "Random noise on observations", ObservationNoise, scale="observation"),
    _by_sigma("action_noise", "Random noise on continuous actions", ActionNoise, scale="action"),
)
