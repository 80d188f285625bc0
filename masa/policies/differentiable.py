"""Policies whose gradients an attack can follow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from masa.core.checks import count, flag, known_agents, suggests_keywords
from masa.core.choosing import choose
from masa.core.draws import Draws
from masa.core.layer import Layer
from masa.policies.base import Policy


class DifferentiablePolicy(Policy):
    """A policy given by `outputs`, from which both its actions and the white-box attacks on it follow."""

    def outputs(self, obs: torch.Tensor, memory: Any) -> tuple[torch.Tensor, Any]:
        """From observations [N, A, D]: each agent's scores, then its continuous values [N, A, O]; and the next memory."""
        raise NotImplementedError

    def deviations(self) -> np.ndarray | None:
        """[A, M] the standard deviation of each continuous value when actions are sampled."""
        return None

    def white_box(self, env: Layer, agents: Sequence[Any]) -> "DifferentiablePolicy":
        return self.bound(env, agents)

    def scores(self, obs: np.ndarray, memory: Any) -> tuple[np.ndarray, Any]:
        """`outputs` on arrays, without gradients."""
        with torch.inference_mode():
            outputs, memory = self.outputs(torch.tensor(obs, dtype=torch.float32), memory)
        scores = outputs.numpy()
        if not np.isfinite(scores).all():
            _, a, _ = np.argwhere(~np.isfinite(scores))[0]
            cause = "its weights are" if np.isfinite(obs[:, a]).all() else "its observation is"
            raise NotFiniteError(f"The policy's output for {self.layout.agents[a]!r} is not finite, as {cause} not.")
        return scores, memory

    def unclipped(self, scores: np.ndarray, legal: np.ndarray, key: Draws | None) -> np.ndarray:
        """Actions [N, A, M] that may lie outside their bounds: sampled with `key`, or greedy without one."""
        shape = self.layout.choices.shape
        actions = choose(self.layout, scores, legal, key and key.uniform(*shape))
        if key and self.layout.continuous.any() and (deviations := self.deviations()) is not None:
            actions += deviations * key.normal(*shape)
        return actions

    def act(self, obs: np.ndarray, legal: np.ndarray, memory: Any, key: Draws) -> tuple[np.ndarray, Any]:
        scores, memory = self.scores(obs, memory)
        return self.layout.clipped(self.unclipped(scores, legal, key if self.sampled else None)), memory


class NotFiniteError(RuntimeError):
    """A network has produced NaN or infinity."""


class TorchPolicy(DifferentiablePolicy):
    """Your own torch modules as a policy that white-box attacks can see into.

    Args:
        modules: One module for all agents, or a dict from agent to module. Each maps observations [N, D], flattened
            as by `gymnasium.spaces.flatten`, to a logit or Q-value for each option followed by each continuous value.
            Any differentiable function will do. Modules are run in evaluation mode.
        sampled: Sample discrete actions from the softmax, in place of taking the best.
        memory_size: For recurrent modules, which map (observations, memory [N, H]) to (outputs, next memory).
    """

    @suggests_keywords
    def __init__(self, modules: Any, *, sampled: bool = False, memory_size: int = 0) -> None:
        self.modules, self.sampled = modules, flag("sampled", sampled)
        self.memory_size = count("memory_size", memory_size, 0)
        self._each = dict(modules) if isinstance(modules, Mapping | torch.nn.ModuleDict) else None
        for module in [modules] if self._each is None else self._each.values():
            if not callable(module):
                raise TypeError(f"TorchPolicy needs a torch module, or a dict from agent to module; got {module!r}.")

    def bind(self, env: Layer, agents: Sequence[Any]) -> None:
        if self._each is not None:
            known_agents(self._each, env.layout.agents)
            if missing := [agent for agent in agents if agent not in self._each]:
                raise ValueError(f"TorchPolicy has no module for {missing}. Give one for every agent.")
        super().bind(env, agents)

    def initial_memory(self, worlds: int) -> np.ndarray | None:
        return np.zeros((worlds, len(self.layout.agents), self.memory_size), np.float32) if self.memory_size else None

    def outputs(self, obs: torch.Tensor, memory: np.ndarray | None) -> tuple[torch.Tensor, np.ndarray | None]:
        out = obs.new_zeros((*obs.shape[:2], self.layout.outputs))
        following = None if memory is None else memory.copy()
        for agent in self.agents:
            a = self.layout.index[agent]
            inputs = [obs[:, a, : self.layout.observations[a].size]]
            result = self._run(agent, inputs if memory is None else [*inputs, torch.tensor(memory[:, a])])
            if following is not None:
                result, state = result
                following[:, a] = state.detach().cpu().numpy()
            codec = self.layout.actions[a]
            shape = (len(obs), sum(codec.choices) + codec.continuous)
            if not isinstance(result, torch.Tensor) or result.shape != shape:
                raise ValueError(
                    f"The module of {agent!r} must return a tensor of shape {shape} for {codec.space}; it returned "
                    f"{tuple(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__}."
                )
            out[:, a, : shape[1]] = result.to(out)
        return out, following

    def _run(self, agent: Any, inputs: list[torch.Tensor]) -> Any:
        module = self.modules if self._each is None else self._each[agent]
        if not isinstance(module, torch.nn.Module):
            return module(*inputs)
        # Dropout and batch statistics would make an episode depend on chance and on the worlds beside it.
        training = [part for part in module.modules() if part.training]
        weight = next(module.parameters(), inputs[0])
        try:
            for part in training:
                part.training = False
            return module(*(each.to(weight) for each in inputs))
        finally:
            for part in training:
                part.training = True
