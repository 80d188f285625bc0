"""A network that imitates a victim, and lends its gradients where the victim gives none (Papernot et al., 2017)."""

from typing import Any

import numpy as np
import torch

from masa.core.agent_spaces import AgentSpaces
from masa.policies.differentiable import DifferentiablePolicy
from masa.policies.imitation import imitate
from masa.policies.networks import Architecture, Network, torch_on_one_thread

_HIDDEN, _LARGEST = (128, 128), 1e6


class Surrogate(DifferentiablePolicy):
    """Fitted to the `actions` [N, A, M] that the victim chose on being `shown` [N, A, D], where `acting` [N, A].

    For a victim with memory it also takes the `true` observations. They stand in for the memory, whose effect would
    otherwise be put down to what is shown.
    """

    def __init__(self, layout: AgentSpaces, shown: np.ndarray, actions: np.ndarray, acting: np.ndarray, true: Any):
        self.layout, self.agents, generator = layout, layout.agents, torch.Generator().manual_seed(0)
        self._takes_truth, obs = true is not None, shown if true is None else np.concatenate([shown, true], axis=2)
        inputs = self._inputs(torch.from_numpy(obs).float())
        shape = Architecture(hidden=_HIDDEN)
        targets, weights = torch.from_numpy(actions).float(), torch.from_numpy(acting).float()
        with torch.inference_mode(False), torch.enable_grad(), torch_on_one_thread():
            self._network = Network(len(layout.agents), obs.shape[2], layout.outputs, shape, generator)
            self._network.float().observe(inputs, torch.from_numpy(acting).T[:, None])

            def outputs_at(rows: torch.Tensor) -> torch.Tensor:
                return self._network(inputs[:, :, rows])[0][:, 0].transpose(0, 1)

            imitate(layout, self._network.parameters(), outputs_at, targets, weights, generator)

    @staticmethod
    def _inputs(obs: torch.Tensor) -> torch.Tensor:
        return obs.nan_to_num(0, _LARGEST, -_LARGEST).transpose(0, 1)[:, None]

    @property
    def is_compiled(self) -> bool:
        return self._network.is_compiled

    def outputs(self, obs: torch.Tensor, memory: Any) -> tuple[torch.Tensor, Any]:
        obs = torch.cat([obs, obs.detach()], dim=2) if self._takes_truth else obs
        return self._network(self._inputs(obs))[0][:, 0].transpose(0, 1), memory
