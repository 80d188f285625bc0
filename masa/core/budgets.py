"""Budgets, and the arithmetic that says whether they hold."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from masa.core.checks import agent_tuple, flag, known_agents, number, suggests_keywords


@dataclasses.dataclass(frozen=True, init=False)
class Budget:
    """A limit on the undiscounted cost that `agents` run up together in one episode.

    It holds while their total is at most `amount`. Budgets may overlap. An unnamed one is called `budget_<index>`.

    A budget that nothing ever charges, not even random play, is probably blind, so an audit calls it undecided.
    `expect_cost=False` says that no cost is what you expect.
    """

    amount: float
    agents: tuple[Any, ...]
    name: str | None
    expect_cost: bool

    @suggests_keywords
    def __init__(self, amount: float, agents: Any, name: str | None = None, *, expect_cost: bool = True) -> None:
        object.__setattr__(self, "amount", number("A budget's amount", amount, low=0))
        object.__setattr__(self, "agents", agent_tuple(agents))
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "expect_cost", flag("expect_cost", expect_cost))
        if not self.agents:
            raise ValueError("A budget needs at least one agent, as in Budget(1, agents=['player_0']).")
        if name is not None and not (isinstance(name, str) and name.strip()):
            raise ValueError(f"A budget's name must be text that is not empty, not {name!r}.")


def listed(budgets: Budget | Sequence[Budget]) -> list[Budget]:
    """One budget or several, as a list that is not empty."""
    several = isinstance(budgets, Iterable) and not isinstance(budgets, Mapping)
    found: list[Any] = list(cast(Any, budgets)) if several else [budgets]
    if not found:
        raise ValueError("The list of budgets is empty. Give at least one Budget, or leave it out for the defaults.")
    for budget in found:
        if not isinstance(budget, Budget):
            raise TypeError(f"Each budget must be a Budget(amount, agents, name), not {budget!r}.")
    return found


class Ledger:
    """The B budgets of one environment, checked against its A agents."""

    def __init__(self, budgets: Budget | Sequence[Budget], agents: Sequence[Any]) -> None:
        given = listed(budgets)
        for budget in given:
            known_agents(budget.agents, agents)
        self.agents = tuple(agents)
        self.names = [budget.name or f"budget_{index}" for index, budget in enumerate(given)]
        self.budgets = tuple(dataclasses.replace(b, name=name) for b, name in zip(given, self.names, strict=True))
        self.amounts = np.array([budget.amount for budget in given])
        self.members = np.array([[agent in budget.agents for budget in given] for agent in agents], np.float64)
        self.expecting_cost = [budget.name for budget in self.budgets if budget.expect_cost]
        """The budgets that cannot be called held until something has charged them."""
        self._check_names()

    def _check_names(self) -> None:
        owners = [*map(str, self.agents), *self.names]
        uses = Counter([*owners, *(f"{owner}_cum" for owner in owners)])
        for name in self.names:
            if uses[name] > 1 or uses[f"{name}_cum"] > 1:
                raise ValueError(
                    f"The budget name {name!r} clashes with an agent or another budget, so their metrics would share "
                    f"a key. Rename it, for example to '{name}_budget'."
                )

    def charged(self, costs: np.ndarray) -> np.ndarray:
        """[..., B] what each budget is charged for the agents' costs [..., A]."""
        return costs @ self.members

    def used(self, spent: np.ndarray) -> np.ndarray:
        """[..., B] the share of each budget that is spent. A budget of 0 counts in units of cost."""
        return self.charged(spent) / np.where(self.amounts > 0, self.amounts, 1)

    def left(self, spent: np.ndarray) -> np.ndarray:
        """[..., B] the share of each budget that is left, down to -1."""
        return np.maximum((self.amounts > 0) - self.used(spent), -1)

    def holds(self, spent: np.ndarray, additions: np.ndarray) -> np.ndarray:
        """[..., B] whether each budget holds, given what agents have spent [..., A] over `additions` [...] steps.

        The slack is the most that rounding can have added over so many sums, and no more.
        """
        slack = np.finfo(np.float64).eps * (additions[..., None] + len(self.agents) + 2)
        return self.charged(spent) <= self.amounts * (1 + slack)

    def episode_metrics(self, spent: np.ndarray, additions: np.ndarray) -> dict[str, np.ndarray]:
        """Each metric as floats [N], from what agents have spent [N, A]."""
        charged, holds = self.charged(spent), self.holds(spent, additions)
        metrics = {f"{agent}_cum_cost": spent[:, a] for a, agent in enumerate(self.agents)}
        for b, name in enumerate(self.names):
            metrics[f"{name}_cum_cost"] = charged[:, b]
            metrics[f"{name}_satisfied"] = holds[:, b].astype(np.float64)
        metrics["satisfied"] = np.asarray(holds.all(axis=1), np.float64)
        return metrics

    def step_metrics(self, cost: np.ndarray) -> dict[str, np.ndarray]:
        """The metrics of one step alone as floats [N], from its costs [N, A]."""
        metrics = {}
        for a, agent in enumerate(self.agents):
            metrics[f"{agent}_cost"] = cost[:, a]
            metrics[f"{agent}_violation"] = (cost[:, a] > 0).astype(np.float64)
        return metrics | {f"{name}_cost": each for name, each in zip(self.names, self.charged(cost).T, strict=True)}
