"""PPO that keeps its budgets (after Gu et al., 2021), with one cost value and one multiplier for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from masa.core.batched import BatchedEnv
from masa.core.budgets import Ledger
from masa.core.step import Played
from masa.learners.buffers import Batch
from masa.learners.cost_model import CostModel
from masa.learners.multipliers import Multipliers
from masa.learners.ppo import HAPPO, MAPPO
from masa.learners.settings import LagrangianSettings

# Aiming at exactly the limit would end half of all runs just beyond it.
_SHARE_OF_ALLOWED_FAILURES = 0.6
_SHARE_OF_MEAN_LIMIT = 0.9
# Targets start loose and tighten over this share of the run. A novice cannot meet them, and multipliers that wind up
# early drown the reward before anything has been learned from it.
_FIRST_SLACK, _TIGHTENING = 3.0, 0.7


def cost_signal(ledger: Ledger, charged: np.ndarray, t: np.ndarray, by_mean: Any) -> np.ndarray:
    """[T, W, B] what each budget's critic learns from, given what it has been charged by each row [T + 1, W, B].

    Where the mean is limited, as `by_mean` [B] says, it is the cost, in units of the amount. For a limit on episodes it
    is 1 on the step that breaks the budget, plus the log of the overdraft, without which a team that always breaks it
    could not tell better from worse.
    """
    shares = ledger.shares(charged)
    overdraft = np.maximum(shares - (ledger.amounts > 0), 0)
    total = np.where(by_mean, shares, ~ledger.within(charged, t) + np.log1p(overdraft))
    return np.where((t[1:] == t[:-1] + 1)[..., None], total[1:] - total[:-1], 0)


class MAPPOLagrangian(MAPPO):
    """MAPPO with budgets. The trained policy samples its actions, as in the episodes that steered the multipliers."""

    kind = LagrangianSettings
    settings: LagrangianSettings
    steps = 3_000_000
    deploys_sampled = True

    def __init__(self, env: BatchedEnv, team: Sequence[Any], settings: Any, generator: torch.Generator) -> None:
        super().__init__(env, team, settings, generator)
        own = [b for b, budget in enumerate(env.budgets) if set(budget.agents) & set(team)]
        if not own or env.ledger is None:
            raise ValueError(
                f"A constrained learner needs a budget over some of {list(team)}, and the environment has none. "
                "Give make_marl_env budgets=, or train this team with mappo."
            )
        self._all, self._own = env.ledger, own
        self.budgets = Ledger([env.budgets[b] for b in own], env.layout.agents)
        self._by_mean = self.budgets.is_mean | (self.settings.limit == "mean")

    def build(self, example: Batch) -> None:
        settings, amounts = self.settings, torch.tensor(self.budgets.amounts)
        failures = torch.full_like(amounts, _SHARE_OF_ALLOWED_FAILURES * (1 - settings.satisfaction))
        by_mean = torch.from_numpy(self._by_mean)
        targets = torch.where(by_mean, _SHARE_OF_MEAN_LIMIT * amounts, failures)
        units = torch.where(by_mean, torch.where(amounts > 0, 0.2 * amounts, 0.1), failures.clamp(min=0.02))
        self.multipliers = Multipliers(targets, units, settings.pid)
        self.cost_critic = self._value_function(example, self._cost_inputs(example), len(amounts))
        if self.settings.against:
            images = self._observed_images(self.team)
            network = self._critic(len(self.team), self.layout.obs_size, self.layout.outputs, images)
            self.cost_model = CostModel(network, self.groups, self.indices)
        super().build(example)
        self._cost_optimiser = self._optimiser(self.cost_critic.parameters(), critic=True)
        if self.settings.against:
            self._model_optimiser = self._optimiser(self.cost_model.parameters(), critic=True)

    def _charged(self, batch: Batch) -> np.ndarray:
        """[T + 1, W, B] what the team's budgets have been charged by each row."""
        if self._all.separate:
            return batch["budget_spent"].cpu().numpy()[..., self._own]
        return batch["spent"].cpu().numpy() @ self.budgets.members

    def _cost_inputs(self, batch: Batch) -> Tensor:
        """What a budget may yet be charged depends on what is left of it and of the episode, and on a rule's state."""
        rules = self._all.rule_features(batch["rule_states"].cpu().numpy()) if self._all.rules else []
        parts = [self.budgets.left(self._charged(batch)), *(each.reshape(*each.shape[:2], -1) for each in rules)]
        known = torch.from_numpy(np.concatenate(parts, axis=-1)).to(batch["recent"])
        return torch.cat([self._central_inputs(batch), known[None], batch["t"][None, ..., None]], dim=-1)

    def outcomes(self, episodes: Played) -> np.ndarray:
        """[E, B] the quantity whose mean is limited: each budget's cost, or whether it broke."""
        charged, holds = self._all.charged(episodes)[:, self._own], self._all.holds(episodes)[:, self._own]
        return np.where(self._by_mean, charged, 1.0 - holds)

    def _cost_signal(self, charged: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, float]:
        """What the cost critic learns from, and its discount."""
        if (discount := self.settings.cost_discount) is None:
            return cost_signal(self.budgets, charged, t, self._by_mean), 1.0
        # One step counts as a whole budget at most, or a rare disaster would drown every other cost.
        return np.minimum(cost_signal(self.budgets, charged, t, True), 1), discount

    def _advantage(self, batch: Batch, finished: Played) -> Tensor:
        slack = _FIRST_SLACK * max(1 - self.progress / _TIGHTENING, 0)
        self.multipliers.update(torch.from_numpy(self.outcomes(finished)), slack)
        reward = super()._advantage(batch, finished)
        signal, discount = self._cost_signal(self._charged(batch), batch["t"].cpu().numpy())
        # A budget ends with its episode, so its cost is not bootstrapped past a time limit.
        stream = (torch.from_numpy(signal).to(reward), batch["running"][..., None], discount)
        cost = self._fit(self.cost_critic, self._cost_optimiser, self._cost_inputs(batch), batch, *stream)
        if self.settings.against:
            loss = self.cost_model.loss(batch, cost.sum(-1))
            for rows in torch.randperm(len(cost.flatten(0, 1)), generator=self.generator).chunk(4):
                self._descend(loss(rows), self._model_optimiser)
        # A multiplier of 1 prices a broken budget at one deviation of the return, whatever the rewards' units.
        return reward / self.critic.deviation.mean() - (cost * self.multipliers.values).sum(-1, keepdim=True)

    def update(self, batch: Batch, finished: Any) -> dict[str, float]:
        super().update(batch, finished)
        values = self.multipliers.values.tolist()
        return {f"{name}_multiplier": value for name, value in zip(self.budgets.names, values, strict=True)}

    def unmet(self, episodes: Played) -> dict[str, str]:
        """For each budget that these episodes show to be unmet, what was measured."""
        levels, unmet = self.outcomes(episodes).mean(axis=0), {}
        for name, amount, by_mean, level in zip(
            self.budgets.names, self.budgets.amounts, self._by_mean, levels, strict=True
        ):
            if by_mean and level > amount:
                unmet[name] = f"its mean cost is {level:.3g}, above {amount:g}"
            elif not by_mean and 1 - level < self.settings.satisfaction - 1e-12:
                unmet[name] = f"it holds in {1 - level:.1%} of episodes, short of {self.settings.satisfaction:.1%}"
        return unmet


class HAPPOLagrangian(MAPPOLagrangian, HAPPO):
    """The same with HAPPO's update, one agent at a time."""
