"""How agents' Q-values [L, B, n] combine into the values that are learned, given some context [1 or n, L, B, F]."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from masa.core.observations import Image
from masa.policies.networks import Architecture, Network
from masa.policies.perceptron import make_network


class Independent(nn.Module):
    """Each agent's value stands alone (Tan, 1993), on a baseline that does not depend on its action."""

    def __init__(self, baseline: Network) -> None:
        super().__init__()
        self.network = baseline

    def forward(self, values: Tensor, context: Tensor) -> Tensor:
        return values + self.network(context)[0].squeeze(-1).movedim(0, -1)


class Additive(Independent):
    """The team's value is their sum (Sunehag et al., 2018)."""

    def forward(self, values: Tensor, context: Tensor) -> Tensor:
        return super().forward(values, context).sum(-1, keepdim=True)


class Monotonic(nn.Module):
    """A network whose weights come from the state and are never negative (Rashid et al., 2018)."""

    def __init__(self, agents: int, state: int, images: Sequence[Image], width: int, generator: torch.Generator):
        super().__init__()
        self._sizes, shape = [*[width] * (agents + 2), 1], Architecture(hidden=(2 * width,))
        self.network = make_network(1, state, sum(self._sizes), shape, generator, images=images)

    def forward(self, values: Tensor, context: Tensor) -> Tensor:
        *first, hidden, second, second_bias = self.network(context)[0].squeeze(0).split(self._sizes, dim=-1)
        for value, weights in zip(values.split(1, dim=-1), first, strict=True):
            hidden = hidden.addcmul(value, weights.abs())
        # Averaging in place of summing keeps the slope near 1 at any width, as in the other mixers.
        total = (functional.elu(hidden) * (1 + second).abs()).sum(-1, keepdim=True)
        return second_bias.add(total, alpha=1 / hidden.shape[-1])
