"""Lagrange multipliers under PID control (Stooke, Achiam and Abbeel, 2020)."""

import torch
from torch import Tensor, nn

_MOST = 7.0  # multipliers stop near 1,000, where cost has long outweighed reward


class Multipliers(nn.Module):
    """One multiplier for each budget, which rises while a measured level is above its target and falls below it.

    The controller sets log(1 + multiplier), so it finds a large value about as fast as a small one.
    """

    level: Tensor
    weight: Tensor
    integral: Tensor
    error: Tensor
    values: Tensor

    def __init__(self, targets: Tensor, units: Tensor, gains: tuple[float, float, float], window: int = 200) -> None:
        """`units` is the excess over `targets` that counts as an error of 1. Levels span about `window` episodes."""
        super().__init__()
        self.targets, self.units, self.gains, self.window = targets, units, gains, window
        for name in ("level", "integral", "error", "values"):
            self.register_buffer(name, torch.zeros(len(targets), dtype=torch.float32))
        self.register_buffer("weight", torch.zeros((), dtype=torch.float32))

    def update(self, outcomes: Tensor, slack: float = 0) -> None:
        """Take in one value for each finished episode and budget [E, B]. With no episodes nothing moves.

        `slack` loosens the targets by so many units.
        """
        episodes = len(outcomes)
        if not episodes:
            return
        self.weight.mul_((1 - 1 / self.window) ** episodes).add_(episodes)
        self.level.lerp_(outcomes.mean(0).to(self.level), episodes / self.weight)
        error = ((self.level - self.targets.to(self.level)) / self.units.to(self.level) - slack).clamp(-1, 2)
        proportional, integral, derivative = self.gains
        self.integral.add_(integral * error).clamp_(0, _MOST)
        control = proportional * error + self.integral + derivative * (error - self.error).clamp(min=0)
        self.values.copy_(control.clamp(0, _MOST).expm1())
        self.error.copy_(error)
