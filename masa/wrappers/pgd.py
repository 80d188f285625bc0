"""Projected gradient descent on a victim's observations (Madry et al., 2018). It is apart because it needs torch."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import torch

from masa.core.jit import kernel
from masa.policies.differentiable import DifferentiablePolicy, NotFiniteError, without_autocast
from masa.policies.networks import torch_on_one_thread
from masa.policies.perceptron import fixed_weights
from masa.wrappers.attack import AttackTurn, NothingToAttackError


def descend(
    loss: "Loss", project: Callable[[np.ndarray], np.ndarray], obs: np.ndarray, strides: Iterable[np.ndarray]
) -> np.ndarray:
    """From `obs` [N, A, D], take each of the `strides` [N, A] down the loss, and project the result."""
    with torch_on_one_thread(loss.victim.is_compiled), fixed_weights(), without_autocast():
        for stride in strides:
            obs = project(obs + stride[:, :, None] * loss.downhill(obs))
    return obs


class Loss:
    """How far the victim is from the `goal` actions [N, A, M] or, where `leaving` [N, A], how near it is to them."""

    def __init__(
        self, victim: DifferentiablePolicy, turn: AttackTurn, scale: np.ndarray, goal: np.ndarray, leaving: np.ndarray
    ) -> None:
        self.victim, self._turn, self._goal, self._leaving = victim, turn, goal, leaving
        layout, self._scale = victim.layout, scale.astype(np.float32)
        self._space = (turn.legal, layout.choices, layout.continuous, layout.action_low, layout.action_high)
        self._movable = (
            turn.targets[:, :, None] & (layout.measured & (scale > 0)) & np.isfinite(turn.step.obs[turn.rows])
        )
        self.flatness = np.zeros((2, 0, len(layout.agents)), bool)
        """[2, N, A] where the first point had another action to be pushed to, and where no gradient led there."""

    def downhill(self, obs: np.ndarray) -> np.ndarray:
        """[N, A, D] the sign of the change in each observed value that lowers the loss, times the value's scale."""
        with torch.inference_mode(False), torch.enable_grad():
            inputs, gradient = torch.from_numpy(obs).float().requires_grad_(), None
            outputs, _ = self.victim.outputs(inputs, self._turn.memory)
            direction = _away_from(self._goal, outputs.detach().contiguous().numpy(), *self._space, self._leaving)
            if outputs.requires_grad:
                # Giving grad the direction itself would have it import SymPy.
                (gradient,) = torch.autograd.grad(
                    (outputs * torch.from_numpy(direction)).sum(), inputs, allow_unused=True
                )
        if gradient is None:
            raise NothingToAttackError(
                "The victim's outputs have no gradient with respect to its observations. Remove any detach() or "
                "no_grad() from it, or use a black-box attack."
            )
        # The sign of NaN is 0, which would leave only the random start and pass that off as an attack.
        if (np.isnan(gradient.numpy()) & self._movable).any():
            raise NotFiniteError(
                "The victim's gradient is NaN, as it is after a root, a logarithm or a division in the unused branch "
                "of torch.where. Clamp that input, or use a black-box attack."
            )
        signs = gradient.sign_().numpy()
        if not self.flatness.size:  # a search that cannot leave its start never will
            tried = self._turn.targets & direction.any(axis=2)
            self.flatness = np.array([tried, tried & ~signs.any(axis=2, where=self._movable)])
        signs *= self._scale
        return signs


@kernel
def _away_from(
    goal: np.ndarray,
    scores: np.ndarray,
    legal: np.ndarray,
    choices: np.ndarray,
    continuous: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    leaving: np.ndarray,
) -> np.ndarray:
    """[N, A, O] the direction in which outputs should move to reach the `goal` actions or, where `leaving`, leave them.

    For a choice it is the gradient of logsumexp(other legal scores) - goal's score. That points the same way as the
    cross-entropy's gradient, but does not vanish when the victim is sure.
    """
    out = np.zeros_like(scores)
    for w in range(goal.shape[0]):
        for a in range(goal.shape[1]):
            first, sign = 0, 1.0 if leaving[w, a] else -1.0
            for m in range(goal.shape[2]):
                if continuous[a, m]:
                    gap = min(max(scores[w, a, first], low[a, m]), high[a, m]) - goal[w, a, m]
                    if leaving[w, a] and gap == 0:
                        # Beyond a bound the action does not change, so the only way out is inwards.
                        gap = 1.0 if goal[w, a, m] <= low[a, m] else -1.0
                    out[w, a, first] = sign * gap
                    first += 1
                    continue
                stop, chosen = first + choices[a, m], first + int(goal[w, a, m])
                best, total = -math.inf, 0.0
                for k in range(first, stop):
                    if legal[w, a, k] and k != chosen:
                        best = max(best, scores[w, a, k])
                for k in range(first, stop):
                    if legal[w, a, k] and k != chosen:
                        out[w, a, k] = math.exp(scores[w, a, k] - best)
                        total += out[w, a, k]
                if total > 0:
                    for k in range(first, stop):
                        out[w, a, k] *= sign / total
                    out[w, a, chosen] = -sign
                first = stop
    return out
