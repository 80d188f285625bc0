"""Policies whose gradients an attack can follow."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from masa.core.batched import BatchedEnv
from masa.core.choosing import choose
from masa.core.draws import Draws
from masa.policies.base import Policy
from masa.policies.networks import torch_on_one_thread


@contextlib.contextmanager
def without_autocast() -> Iterator[None]:
    """A caller's autocast would lower the precision of a policy, and so change its actions."""
    with contextlib.ExitStack() as stack:
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


class DifferentiablePolicy(Policy):
    """A policy given by `outputs`, from which both its actions and the white-box attacks on it follow."""

    input_dtype: torch.dtype | None = torch.float32
    """What `outputs` is given when the policy acts; None for the observations' own type."""

    @property
    def is_compiled(self) -> bool:
        """Whether `outputs` runs in kernels, whose threads torch's would only hinder."""
        return False

    def outputs(self, obs: torch.Tensor, memory: Any) -> tuple[torch.Tensor, Any]:
        """From observations [N, A, D]: each agent's scores and continuous values [N, A, O], and the next memory."""
        raise NotImplementedError

    def deviations(self) -> np.ndarray | None:
        """[A, M] the standard deviation of each continuous value when actions are sampled."""
        return None

    def white_box(self, env: BatchedEnv, agents: Sequence[Any]) -> "DifferentiablePolicy":
        return self.bound(env, agents)

    def joined(self, others: Sequence["DifferentiablePolicy"]) -> "DifferentiablePolicy":
        """This bound policy and those of other agents, as one."""
        return Joined([self, *others]) if others else self

    def scores(self, obs: np.ndarray, memory: Any) -> tuple[np.ndarray, Any]:
        """`outputs` on arrays, without gradients."""
        with torch.inference_mode(), without_autocast(), torch_on_one_thread(self.is_compiled):
            outputs, memory = self.outputs(torch.tensor(obs, dtype=self.input_dtype, device="cpu"), memory)
        scores = outputs.numpy()
        if not np.isfinite(scores).all():
            w, a, _ = np.argwhere(~np.isfinite(scores))[0]
            cause = "Check its weights and arithmetic" if np.isfinite(obs[w, a]).all() else "Nor is its observation"
            raise NotFiniteError(f"The policy's output for {self.layout.agents[a]!r} is not finite. {cause}.")
        return scores, memory

    def unclipped(self, scores: np.ndarray, legal: np.ndarray, key: Draws | None) -> np.ndarray:
        """Actions [N, A, M] that may lie outside their bounds: sampled with `key`, or greedy without one."""
        shape = self.layout.choices.shape
        actions = choose(self.layout, scores, legal, key.uniform(*shape) if key else None)
        if key and self.layout.continuous.any() and (deviations := self.deviations()) is not None:
            actions += deviations * key.normal(*shape)
        return actions

    def act(self, obs: np.ndarray, legal: np.ndarray, memory: Any, key: Draws) -> tuple[np.ndarray, Any]:
        scores, memory = self.scores(obs, memory)
        return self.layout.clipped(self.unclipped(scores, legal, key if self.sampled else None)), memory


class NotFiniteError(RuntimeError):
    """A network has produced NaN or infinity."""


class Joined(DifferentiablePolicy):
    """Bound policies for different agents, as one for an attack to follow."""

    def __init__(self, parts: Sequence[DifferentiablePolicy]) -> None:
        self.parts = list(parts)

    def initial_memory(self, worlds: int) -> dict[int, Any]:
        return {index: part.initial_memory(worlds) for index, part in enumerate(self.parts)}

    def outputs(self, obs: torch.Tensor, memory: dict[int, Any]) -> tuple[torch.Tensor, dict[int, Any]]:
        out, following, whole = obs.new_zeros((*obs.shape[:2], self.layout.outputs)), {}, True
        for index, part in enumerate(self.parts):
            result, following[index] = part.outputs(obs, memory[index])
            out = torch.where(torch.from_numpy(self.layout.mask_of(part.agents))[:, None], result, out)
            whole &= result.requires_grad
        # An attack must refuse a team that it can only partly see into, and not leave the rest quietly unattacked.
        return out if whole else out.detach(), following
