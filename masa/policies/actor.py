"""The network that acts for a squad: team-mates with equal spaces."""

import math
from typing import Any, Literal

import torch
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from masa.policies.networks import Architecture, Network


class Squad(BaseModel):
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

    @property
    def signature(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include={"inputs", "choices", "bounds"})


class Actor(nn.Module):
    """Gives a score for each option, then each continuous value in the action space's own units."""

    centre: Tensor
    reach: Tensor
    bounded: Tensor

    def __init__(self, squad: Squad, generator: torch.Generator, deviation: float = 0.6) -> None:
        super().__init__()
        self.squad, self.options = squad, sum(squad.choices)
        outputs = self.options + len(squad.bounds)
        # A small last layer starts the policy close to uniform.
        self.network = Network(len(squad.agents), squad.inputs, outputs, squad.architecture, generator, gain=0.01)
        self.log_deviation = nn.Parameter(
            torch.full((self.network.groups, 1, 1, len(squad.bounds)), math.log(deviation))
        )
        """Of sampled continuous values, in units of half their range."""
        bounded = [None not in pair for pair in squad.bounds]
        ends = torch.tensor([pair if both else (-1, 1) for pair, both in zip(squad.bounds, bounded, strict=True)])
        ends = ends.float().reshape(-1, 2)
        self.register_buffer("centre", ends.mean(1), persistent=False)
        self.register_buffer("reach", ((ends[:, 1] - ends[:, 0]) / 2).clamp(min=1e-12), persistent=False)
        self.register_buffer("bounded", torch.tensor(bounded, dtype=torch.bool), persistent=False)

    def forward(
        self, x: Tensor, memory: Tensor | None = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """As `Network.forward`."""
        out, memory = self.network.forward(x, memory, starts)
        return self.in_units(out), memory

    def in_units(self, out: Tensor) -> Tensor:
        """The network's raw outputs, with continuous values mapped onto their ranges."""
        if not self.squad.bounds:
            return out
        values = out[..., self.options :]
        if self.squad.squashed:
            values = torch.where(self.bounded, torch.tanh(values), values)
        values = self.centre + self.reach * values
        return torch.cat([out[..., : self.options], values], dim=-1) if self.options else values

    def deviation(self) -> Tensor:
        """[G, 1, 1, C] in the action space's units."""
        return self.log_deviation.exp() * self.reach
