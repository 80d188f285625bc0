"""A network that imitates a victim, and lends its gradients where the victim gives none (Papernot et al., 2017)."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from masa.core.agent_spaces import AgentSpaces
from masa.policies.differentiable import DifferentiablePolicy
from masa.policies.networks import Architecture, Network
from masa.policies.perceptron import torch_on_one_thread

_UPDATES, _BATCH, _LARGEST = 800, 512, 1e6


class Surrogate(DifferentiablePolicy):
    """Fitted to the `actions` [N, A, M] that the victim chose on seeing `obs` [N, A, D], where `acting` [N, A]."""

    def __init__(self, layout: AgentSpaces, obs: np.ndarray, actions: np.ndarray, acting: np.ndarray) -> None:
        self.layout, self.agents, generator = layout, layout.agents, torch.Generator().manual_seed(0)
        inputs = self._inputs(torch.from_numpy(obs).float())
        shape = Architecture(hidden=(64, 64))
        targets, weights = torch.from_numpy(actions).float(), torch.from_numpy(acting).float()
        with torch.inference_mode(False), torch.enable_grad(), torch_on_one_thread():
            self._network = Network(len(layout.agents), layout.obs_size, layout.outputs, shape, generator)
            self._network.float().observe(inputs, torch.from_numpy(acting).T[:, None])
            optimiser = torch.optim.Adam(self._network.parameters(), 0.02)
            for update in range(_UPDATES):
                optimiser.param_groups[0]["lr"] = 0.02 * (1 - update / _UPDATES)
                rows = torch.randint(len(obs), (_BATCH,), generator=generator)
                outputs = self._network(inputs[:, :, rows])[0][:, 0]
                optimiser.zero_grad()
                self._loss(outputs, targets[rows], weights[rows]).backward()
                optimiser.step()

    @staticmethod
    def _inputs(obs: torch.Tensor) -> torch.Tensor:
        return obs.nan_to_num(0, _LARGEST, -_LARGEST).transpose(0, 1)[:, None]

    def _loss(self, outputs: torch.Tensor, actions: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """The cross-entropy of each choice and the squared error of each continuous value, from outputs [A, N, O]."""
        terms = []
        for a, codec in enumerate(self.layout.actions):
            *logits, values = outputs[a, :, : sum(codec.choices) + codec.continuous].split(
                [*codec.choices, codec.continuous], dim=1
            )
            errors = (values - actions[:, a, len(logits) : codec.slots]).square().sum(dim=1)
            for slot, own in enumerate(logits):
                errors = errors + functional.cross_entropy(own, actions[:, a, slot].long(), reduction="none")
            terms.append((errors * weights[:, a]).mean())
        return torch.stack(terms).mean()

    @property
    def is_compiled(self) -> bool:
        return self._network.is_compiled

    def outputs(self, obs: torch.Tensor, memory: Any) -> tuple[torch.Tensor, Any]:
        return self._network(self._inputs(obs))[0][:, 0].transpose(0, 1), memory
