"""What a search is after, as a score for an episode so far."""

from typing import Any

import numpy as np

from masa.core.batched import BatchedEnv
from masa.core.checks import one_of, unknown
from masa.core.step import Step
from masa.wrappers.attack import NothingToAttackError
from masa.wrappers.search.evolution import Scores


class Aim:
    """To lower the return, to break any one of some budgets or, where those all limit a mean, to raise their cost."""

    def __init__(self, env: BatchedEnv, objective: str, budget: Any) -> None:
        self.objective = one_of("objective", objective, ["cost", "reward"])
        self._team = env.layout.mask_of(env.team) / len(env.team)
        self._ledger = env.ledger if self.objective == "cost" else None
        if self.objective == "reward" and budget is not None:
            raise ValueError(f"budget={budget!r} goes with objective='cost', not with 'reward'.")
        if self.objective == "cost" and env.ledger is None:
            raise NothingToAttackError("objective='cost' needs budgets. Build the environment with make_marl_env.")
        names = [each.name for each in env.budgets]
        usual = [each.name for each in env.budgets if each.kind == "episode"] or names
        wanted = usual if budget is None else [budget] if isinstance(budget, str) else list(budget) or [budget]
        for name in wanted:
            if name not in names:
                raise ValueError(unknown("budget", name, names))
        self._budgets = np.array([name in wanted for name in names], bool)
        self.can_be_achieved = self._ledger is not None and bool((self._budgets & ~self._ledger.is_mean).any())
        """Whether there is a budget to break, and not only a figure to push as far as it goes."""

    def used(self, step: Step) -> np.ndarray:
        """[W, B] the share that is spent of each budget that the attacker is after."""
        return np.zeros((len(step.t), 1)) if self._ledger is None else self._ledger.used(step)[:, self._budgets]

    def score(self, step: Step) -> Scores:
        returns, used, never = step.returns @ self._team, self.used(step), np.zeros(len(step.t), bool)
        if self._ledger is None:
            return Scores(-returns, returns, never)
        if not self.can_be_achieved:
            return Scores(used.mean(axis=1), returns, never)
        broken = np.asarray(~self._ledger.holds(step)[:, self._budgets & ~self._ledger.is_mean].all(axis=1))
        nearness = (used.max(axis=1) + 0.1 * used.mean(axis=1)).clip(max=1.5)
        return Scores(np.where(broken, 2, nearness), returns, broken)
