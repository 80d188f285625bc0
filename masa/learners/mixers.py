"""How agents' Q-values [L, B, n] combine into the values that are learned."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from masa.policies.networks import Architecture, Network


class Independent(nn.Module):
    """Each agent's value stands alone (Tan, 1993)."""

    def __init__(self, agents: int, state: int, width: int, generator: torch.Generator) -> None:
        super().__init__()

    def observe(self, state: Tensor) -> None:
        """See states [1, T, W, S], to standardise them."""

    def forward(self, values: Tensor, state: Tensor) -> Tensor:
        return values


class Additive(Independent):
    """The team's value is their sum (Sunehag et al., 2018)."""

    def forward(self, values: Tensor, state: Tensor) -> Tensor:
        return values.sum(-1, keepdim=True)


class Monotonic(Independent):
    """A network whose weights come from the state and are never negative (Rashid et al., 2018)."""

    def __init__(self, agents: int, state: int, width: int, generator: torch.Generator) -> None:
        super().__init__(agents, state, width, generator)
        self._sizes = [agents * width, width, width, 1]
        self.hypernetwork = Network(1, state, sum(self._sizes), Architecture(hidden=(2 * width,)), generator)

    def observe(self, state: Tensor) -> None:
        self.hypernetwork.observe(state)

    def forward(self, values: Tensor, state: Tensor) -> Tensor:
        weights = self.hypernetwork(self.hypernetwork.prepare(state))[0][0]
        first, first_bias, second, second_bias = weights.split(self._sizes, dim=-1)
        hidden = (values[..., None] * first.abs().unflatten(-1, (values.shape[-1], -1))).sum(-2) + first_bias
        # Averaging in place of summing keeps the slope near 1 at any width, as in the other mixers.
        return (functional.elu(hidden) * (1 + second).abs()).mean(-1, keepdim=True) + second_bias
