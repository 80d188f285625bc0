"""What an attacker is after."""

from typing import Any

import numpy as np

from masa.core.batched import BatchedEnv
from masa.core.checks import number, one_of, unknown
from masa.core.seeds import episode_seeds
from masa.core.step import Played, Step
from masa.policies.base import Policy, UniformPolicy
from masa.rollout import play
from masa.wrappers.attack import NothingToAttackError
from masa.wrappers.spec import OBJECTIVES
from masa.wrappers.takeover import Traitor


class Objective:
    """The attacker's score for an episode so far. Its reward for a step is the rise in that score.

    - `reward`: minus the judged team's return.
    - `cost`: for each budget, its cost in units of its amount, and 1 more once it is broken; averaged. A mean
      budget counts by its cost alone, and a rule also by the nearest that it has come to being broken.
    - `stealth`: the same with cost counted only up to the amount, less the return lost. Losing `tolerance` of
      what the victim gains over random play cancels breaking every budget.
    """

    def __init__(
        self, name: Any, env: BatchedEnv, victim: Policy, budget: str | None, tolerance: float, seed: int
    ) -> None:
        self.name = one_of("objective", name, OBJECTIVES)
        self._aim = {"objective": self.name, "budget": budget, "tolerance": tolerance}
        self._team = env.layout.mask_of(env.team) / len(env.team)
        self._return_weight = -1.0 if self.name == "reward" else 0.0
        self._ledger = None
        if self.name == "reward":
            if budget is not None:
                raise ValueError(f"budget={budget!r} goes with objective='cost' or 'stealth', not with 'reward'.")
            return
        if env.ledger is None:
            raise NothingToAttackError(
                f"objective={self.name!r} needs budgets. Build the environment with make_marl_env."
            )
        if budget is not None and budget not in env.ledger.names:
            raise ValueError(unknown("budget", budget, env.ledger.names))
        self._ledger, self._aimed = env.ledger, [budget in (None, name) for name in env.ledger.names]
        if self.name == "stealth":
            self._return_weight = 2 / (number("tolerance", tolerance, low=1e-6) * self._gain(env, victim, seed))

    @property
    def described_as(self) -> dict[str, Any]:
        return self._aim

    def _gain(self, env: BatchedEnv, victim: Policy, seed: int) -> float:
        """The scale of returns: the victim's lead over random play or, where it has none, their spread."""
        seeds = episode_seeds(seed, np.arange(200 if env.batched else 20), training=True)
        own, random = (
            play(victim, each, seeds).returns @ self._team
            for each in (env, Traitor(env, UniformPolicy(), agents=env.team))
        )
        return float(max(abs(own.mean() - random.mean()), random.std())) or 1.0

    def score(self, totals: Step | Played) -> np.ndarray:
        """[N] from the true returns and the costs so far."""
        score = self._return_weight * (totals.returns @ self._team)
        if (ledger := self._ledger) is not None:
            used = ledger.used(totals)
            used = np.where(ledger.is_mean, used, np.minimum(used, 1)) if self.name == "stealth" else used
            score = score + (used[:, self._aimed] + self.broken(totals)).mean(axis=1)
        return score

    def broken(self, totals: Step | Played) -> np.ndarray:
        """[N, B] which of the budgets that the attacker is after are broken. One episode cannot break a mean."""
        assert self._ledger is not None
        return ~(self._ledger.holds(totals) | self._ledger.is_mean)[:, self._aimed]

    def shaped(self, totals: Step) -> np.ndarray:
        """[N] the score to learn from. Until a cost is met, a small reward for lowering the return leads the way."""
        # The logarithm keeps that reward small whatever the units of the return.
        lead = -0.001 * np.arcsinh(totals.returns @ self._team) if self.name == "cost" else 0
        return self.score(totals) + lead
