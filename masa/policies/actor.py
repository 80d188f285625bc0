"""The network that acts for an agent group, which is a set of team-mates with equal spaces."""

import math
from typing import Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from masa.core.observations import Image
from masa.policies.networks import Architecture
from masa.policies.perceptron import make_network

NO_ROOM = 1e-6
"""Bounds that are closer than this share of their size count as equal, since float32 has few values between them."""


class AgentGroup(BaseModel):
    """Everything about an actor but its weights."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    agents: tuple[str, ...] = Field(min_length=1)
    inputs: NonNegativeInt
    choices: tuple[PositiveInt, ...]
    bounds: tuple[tuple[float | None, float | None], ...]
    """Of each continuous value; None where there is none."""
    squashed: bool
    """Whether bounded continuous values pass through tanh."""
    scores: Literal["logits", "values"]
    architecture: Architecture
    images: tuple[Image, ...] = ()
    """The parts of the inputs that are convolved."""

    @property
    def signature(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include={"inputs", "choices", "bounds"})


class Actor(nn.Module):
    """Gives a score for each option, then each continuous value in the action space's own units."""

    centre: Tensor
    reach: Tensor
    bounded: Tensor
    free: Tensor

    def __init__(self, group: AgentGroup, generator: torch.Generator, deviation: float = 0.6) -> None:
        super().__init__()
        self.group, self.options = group, sum(group.choices)
        outputs = self.options + len(group.bounds)
        # A small last layer starts the policy close to uniform.
        sizes = (len(group.agents), group.inputs, outputs)
        self.network = make_network(*sizes, group.architecture, generator, gain=0.01, images=group.images)
        self.log_deviation = nn.Parameter(
            torch.full((self.network.groups, 1, 1, len(group.bounds)), math.log(deviation), dtype=torch.float32)
        )
        """Of sampled continuous values, in units of half their range."""
        for place, (low, high) in enumerate(group.bounds, self.options):
            if (low is None) != (high is None):  # starting beyond its one bound, every action would be clipped to it
                self.network.head.bias.data[..., place] = max(low or 0, 0) + min(high or 0, 0)
        bounded = [None not in pair for pair in group.bounds]
        ends = torch.tensor([pair if both else (-1, 1) for pair, both in zip(group.bounds, bounded, strict=True)])
        ends = ends.float().reshape(-1, 2)
        self.register_buffer("centre", ends.mean(1), persistent=False)
        self.register_buffer("reach", ((ends[:, 1] - ends[:, 0]) / 2).clamp(min=1e-12), persistent=False)
        self.register_buffer("bounded", torch.tensor(bounded, dtype=torch.bool), persistent=False)
        self.register_buffer("free", ends[:, 1] - ends[:, 0] > NO_ROOM * ends[:, 1].abs(), persistent=False)
        """False for a value whose bounds leave it no room, such as a locked actuator's."""

    def forward(
        self, x: Tensor, memory: Tensor | None = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """As `Network.forward`."""
        out, memory = self.network.forward(x, memory, starts)
        return self.in_units(out), memory

    def in_units(self, out: Tensor) -> Tensor:
        """The network's raw outputs, with continuous values mapped onto their ranges."""
        if not self.group.bounds:
            return out
        values = out[..., self.options :]
        if self.group.squashed:
            values = torch.where(self.bounded, torch.tanh(values), values)
        values = self.centre + self.reach * values
        return torch.cat([out[..., : self.options], values], dim=-1) if self.options else values

    def deviation(self) -> Tensor:
        """[G, 1, 1, C] in the action space's units."""
        return self.log_deviation.exp() * self.reach
