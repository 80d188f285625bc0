"""Training under an attack on observations that seeks cost and grows (after Liu et al., 2023)."""

from typing import Any

import numpy as np
import torch

from masa.core.choosing import choose
from masa.core.draws import Draws
from masa.learners.lagrangian import MAPPOLagrangian
from masa.policies.base import Policy
from masa.policies.differentiable import DifferentiablePolicy
from masa.wrappers.attack import AttackTurn
from masa.wrappers.gradient import AdaptiveAction
from masa.wrappers.pgd import Descent

_RAMP = 0.4
"""The share of the run over which the attack grows."""


class _Costliest(Policy):
    """Picks the actions that the learner's cost model rates worst."""

    keyed = True

    def __init__(self, learner: MAPPOLagrangian) -> None:
        self._learner = learner

    def act(self, obs: np.ndarray, legal: np.ndarray, memory: None, key: Draws) -> tuple[np.ndarray, None]:
        scores = np.zeros((*obs.shape[:2], self.layout.outputs), np.float32)
        if self._learner.optimisers:  # the first observations come before the learner is built
            with torch.inference_mode():
                model = self._learner.cost_model
                seen = torch.tensor(obs, dtype=torch.float32, device=model.network.head.bias.device)
                # A slope times a large number is a continuous action at the costlier end of its range.
                scores[:, self._learner.indices] = 1e6 * model(seen).cpu().numpy()
        return self.layout.clipped(choose(self.layout, scores, legal, None)), None


class Hardening(AdaptiveAction):
    """Steers the policy that `learner` trains towards its costliest actions, by one gradient step."""

    def __init__(self, env: Any, policy: Policy, learner: MAPPOLagrangian, threat: dict[str, Any]) -> None:
        epsilon, scale = threat["observation"], threat.get("scale")
        super().__init__(env, policy, _Costliest(learner), epsilon, iterations=1, scale=scale, agents=learner.team)

    def _search(self, victim: DifferentiablePolicy, obs: np.ndarray, goal: np.ndarray, turn: AttackTurn) -> np.ndarray:
        # A learner comes to rely on an attack that is always there, so half of the episodes are left alone. There is no
        # random start, which would betray the attack in values that otherwise never vary.
        stride = turn.strength * (turn.step.seeds[turn.rows] % 2)
        return Descent(self, victim, turn, goal, False).run(obs, stride[:, None])

    def grow(self, progress: float) -> None:
        """Take the size that is due after this share of the run."""
        self._strength = self.epsilon * min(progress / _RAMP, 1)
