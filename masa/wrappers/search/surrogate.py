"""A network that imitates a victim, and lends its gradients where the victim gives none (Papernot et al., 2017)."""

from typing import Any

import numpy as np
import torch

from masa.core.agent_spaces import AgentSpaces
from masa.policies.differentiable import DifferentiablePolicy
from masa.policies.networks import Architecture, Network
from masa.policies.perceptron import torch_on_one_thread

_MOST_UPDATES, _BATCH, _LARGEST = 3000, 256, 1e6
_HIDDEN, _RATE = (128, 128), 0.007


class Surrogate(DifferentiablePolicy):
    """Fitted to the `actions` [N, A, M] that the victim chose on being `shown` [N, A, D], where `acting` [N, A].

    For a victim with memory it also takes the `true` observations. They stand in for the memory, whose effect would
    otherwise be put down to what is shown.
    """

    def __init__(self, layout: AgentSpaces, shown: np.ndarray, actions: np.ndarray, acting: np.ndarray, true: Any):
        self.layout, self.agents, generator = layout, layout.agents, torch.Generator().manual_seed(0)
        self._takes_truth, obs = true is not None, shown if true is None else np.concatenate([shown, true], axis=2)
        inputs = self._inputs(torch.from_numpy(obs).float())
        widths, shape = layout.choices + layout.continuous, Architecture(hidden=_HIDDEN)
        ends, places = widths.cumsum(axis=1)[..., None], np.arange(layout.outputs)
        self._outputs_of = torch.from_numpy((places >= ends - widths[..., None]) & (places < ends))
        """[A, M, O] which outputs belong to each action slot."""
        targets, weights = torch.from_numpy(actions).float(), torch.from_numpy(acting).float()
        with torch.inference_mode(False), torch.enable_grad(), torch_on_one_thread():
            self._network = Network(len(layout.agents), obs.shape[2], layout.outputs, shape, generator)
            self._network.float().observe(inputs, torch.from_numpy(acting).T[:, None])
            optimiser = torch.optim.Adam(self._network.parameters(), _RATE, fused=True)
            updates = min(len(obs) // 50 + 100, _MOST_UPDATES)
            for update in range(updates):
                optimiser.param_groups[0]["lr"] = _RATE * (1 - update / updates)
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
        layout, outputs = self.layout, outputs.transpose(0, 1)
        errors = torch.zeros_like(weights)
        for slot in range(layout.slots):
            own, taken = self._outputs_of[:, slot], actions[:, :, slot]
            first = own.int().argmax(dim=1)
            is_choice = torch.from_numpy(layout.choices[:, slot] > 0)
            scores = outputs.gather(2, (first + (taken * is_choice).long())[..., None])[..., 0]
            if is_choice.any():
                errors = errors + is_choice * (outputs.masked_fill(~own, -1e9).logsumexp(dim=2) - scores)
            if layout.continuous[:, slot].any():
                errors = errors + torch.from_numpy(layout.continuous[:, slot]) * (scores - taken).square()
        return (errors * weights).mean()

    @property
    def is_compiled(self) -> bool:
        return self._network.is_compiled

    def outputs(self, obs: torch.Tensor, memory: Any) -> tuple[torch.Tensor, Any]:
        obs = torch.cat([obs, obs.detach()], dim=2) if self._takes_truth else obs
        return self._network(self._inputs(obs))[0][:, 0].transpose(0, 1), memory
