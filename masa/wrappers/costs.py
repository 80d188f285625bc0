"""From a step's labels to what each agent pays for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from masa.core.batched import BatchedEnv
from masa.core.labels import ABSENT, checked_cost
from masa.core.step import Step, every, some
from masa.wrappers.agent_functions import AgentFunctions
from masa.wrappers.labelled import SOURCES


class Costs:
    """The costs that `functions` give. Those of pure functions of the labels alone are worked out once for each set."""

    def __init__(self, functions: Any, agents: Sequence[Any], own: bool) -> None:
        self.functions = AgentFunctions(functions, "cost_fn", ("labels", *SOURCES), agents, own)
        self._function_of = np.array([self.functions.distinct.index(each) for each in self.functions.of_agent])
        self._agents, self._basis = agents, list[Any]()
        self._prices: np.ndarray | None = None
        """[sets * functions] each function's cost of each set, NaN until it occurs. None if none may be kept."""

    def begin(self) -> None:
        """A function that the user has only vouched for may read a table that has been edited since the last run."""
        if any(each.vouched for each in self.functions.distinct):
            self._basis = []

    def of(self, env: BatchedEnv, step: Step, wanted: np.ndarray) -> np.ndarray:
        """[W, A] the costs of the latest `step` of `env`. Only those that are `wanted` [W, A] are meaningful."""
        assert step.labels is not None and step.label_table is not None
        distinct, sets = self.functions.distinct, step.label_table.sets
        if (basis := [step.label_table, *(each.examine() for each in distinct)]) != self._basis:
            keeps = self.functions.needs <= {"labels"} and all(each.pure for each in distinct)
            self._basis, self._prices = basis, np.empty(0) if keeps else None
        if self._prices is None:
            cost = np.zeros(wanted.shape)
            took_part = np.array([[sets[each] != ABSENT for each in row] for row in step.labels.tolist()])
            for world, a, found in self.functions.results(env, step, wanted & took_part):
                cost[world, a] = self._checked(found, sets[step.labels[world, a]], a)
            return cost
        if len(self._prices) < len(sets) * len(distinct):
            self._prices = np.append(self._prices, np.full(len(sets) * len(distinct), np.nan))
        entries = step.labels if len(distinct) == 1 else step.labels * len(distinct) + self._function_of
        cost = self._prices.take(entries)
        if not every(step.present):
            cost[~step.present] = 0
        if some(unpriced := np.isnan(cost)):
            new, first = np.unique(entries[unpriced], return_index=True)
            for entry, a in zip(new.tolist(), np.nonzero(unpriced)[1][first].tolist(), strict=True):
                labels = sets[entry // len(distinct)]
                found = 0.0 if labels == ABSENT else self.functions.of_agent[a]({"labels": labels})
                self._prices[entry] = self._checked(found, labels, a)
            cost[unpriced] = self._prices[entries[unpriced]]
        return cost

    def _checked(self, cost: Any, labels: frozenset[str], a: int) -> float:
        return checked_cost(cost, f"The cost of {self._agents[a]!r} for the labels {sorted(labels)}")
