"""What a hardened learner's attacker knows: which actions lead to cost."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from masa.learners.buffers import Batch
from masa.policies.networks import Network


class CostModel(nn.Module):
    """How much each agent's actions add to the cost to come: a score for each option, and a slope for each value."""

    def __init__(self, network: Network, groups: list[Any], indices: Any) -> None:
        super().__init__()
        self.network, self._groups, self._indices = network, groups, indices

    def forward(self, obs: Tensor) -> Tensor:
        """[N, n, O] for the team's members, from everybody's observations [N, A, D]."""
        return self.network(obs[:, self._indices].transpose(0, 1)[:, None])[0][:, 0].transpose(0, 1)

    def loss(self, batch: Batch, advantage: Tensor) -> Callable[[Tensor], Tensor]:
        """The error, on chosen rows, of the sum over the team as an estimate of the cost `advantage` [T, W]."""
        self.network.observe(batch.of("obs", self._indices), batch.of("alive", self._indices))
        obs, actions, scores, alive = (batch[name][:-1].flatten(0, 1) for name in ("obs", "actions", "scores", "alive"))
        taken = torch.zeros_like(scores)
        for actor, indices, _ in self._groups:
            choices, values, own = actor.group.choices, len(actor.group.bounds), actions[:, indices]
            parts = [functional.one_hot(own[..., slot].long(), size) for slot, size in enumerate(choices)]
            noise = own[..., len(choices) :][..., :values] - scores[:, indices, actor.options :][..., :values]
            taken[:, indices, : actor.options + values] = torch.cat([*parts, noise / actor.reach], dim=-1)
        taken = (taken * alive[..., None])[:, self._indices]
        targets = advantage.ravel() / (advantage[batch["running"][:-1]].square().mean().sqrt() + 1e-8)
        return lambda rows: functional.mse_loss((self(obs[rows]) * taken[rows]).sum((1, 2)), targets[rows])
