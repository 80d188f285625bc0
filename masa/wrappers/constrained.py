"""The layer that turns labels into costs and charges them to budgets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from masa.adapters.foreign import as_batched, declared
from masa.core.batched import BatchedEnv, ByAgent, chain
from masa.core.budgets import Budget, Ledger
from masa.core.checks import number, per_agent
from masa.core.labels import ABSENT, LabelTable, unsafe_cost
from masa.core.step import Start, Step, every, some
from masa.core.teams import judging
from masa.wrappers.base import Wrapper
from masa.wrappers.labelled import LabelledParallelEnv, labels_source

CostFunction = Callable[[frozenset[str]], float]


def _with_labels(env: Any) -> BatchedEnv:
    """`env` as a layer whose steps carry labels."""
    layer = as_batched(env)
    return layer if isinstance(labels_source(layer), LabelledParallelEnv) else LabelledParallelEnv(layer)


class ConstrainedMarkovGameEnv(Wrapper):
    """Charges each agent's cost to its budgets, changing neither rewards nor endings.

    `cost_fn` maps a set of labels to a cost, and may be a dict from agent to function. It is called once for each
    distinct set. `team` is the name or the agents of the team to judge. Left out, budgets, cost and team are the
    environment's own; failing that, a shared budget of 0, a cost of 1 for `unsafe`, and everybody.
    """

    ledger: Ledger
    constraint_type = "CMG"

    def __init__(
        self,
        env: Any,
        budgets: Budget | Sequence[Budget] | None = None,
        cost_fn: CostFunction | Mapping[Any, CostFunction] | None = None,
        *,
        team: Any = None,
    ) -> None:
        super().__init__(_with_labels(env))
        if team is not None:
            self.teams = judging(self.teams, team, self.possible_agents)
        self.ledger = Ledger(self._default_budgets() if budgets is None else budgets, self.possible_agents)
        self.cost_fn = (declared(self.inner, "cost_fn") or unsafe_cost) if cost_fn is None else cost_fn
        functions = per_agent("cost_fn", self.cost_fn, self.possible_agents)
        self._functions = list({id(function): function for function in functions}.values())
        self._function_of = np.array([[id(each) for each in self._functions].index(id(own)) for own in functions])
        self._table: LabelTable | None = None
        self._prices = np.empty(0)
        """[sets * functions] the cost of each label set by each distinct function, NaN until it first occurs."""

    def _default_budgets(self) -> Any:
        if any(isinstance(layer, ConstrainedMarkovGameEnv) for layer in chain(self.inner)) and self.inner.budgets:
            return self.inner.budgets
        own = declared(self.inner, "default_budgets")
        return own(self.team) if callable(own) else own or Budget(0, self.team, "shared")

    def after_reset(self, step: Step, start: Start) -> Step:
        cost = self._cost(step)
        spent = start.merge(cost, self.last and self.last.spent)
        return step.replace(cost=cost, spent=spent, charges=step.t)

    def after_step(self, step: Step) -> Step:
        cost = self._cost(step)
        return step.replace(cost=cost, spent=cost + self.current.spent, charges=step.t)

    def _cost(self, step: Step) -> np.ndarray:
        assert step.labels is not None and step.label_table is not None
        if step.label_table is not self._table:
            self._table, self._prices = step.label_table, np.empty(0)
        functions = len(self._functions)
        if len(self._prices) < len(self._table.sets) * functions:
            self._prices = np.append(self._prices, np.full(len(self._table.sets) * functions, np.nan))
        entries = step.labels if functions == 1 else step.labels * functions + self._function_of
        cost = self._prices.take(entries)
        if not every(step.present):
            cost[~step.present] = 0
        unpriced = np.isnan(cost)
        if some(unpriced):
            new, first = np.unique(entries[unpriced], return_index=True)
            for entry, a in zip(new.tolist(), np.nonzero(unpriced)[1][first].tolist(), strict=True):
                self._prices[entry] = self._price(self._table.sets[entry // functions], a)
            cost[unpriced] = self._prices[entries[unpriced]]
        return cost

    def _price(self, labels: frozenset[str], a: int) -> float:
        cost = 0.0 if labels == ABSENT else self._functions[self._function_of[a]](labels)
        if isinstance(cost, np.ndarray) and cost.size == 1:
            cost = cost.ravel()[0]
        name = f"The cost of {self.possible_agents[a]!r} for the labels {sorted(labels)}"
        return number(name, int(cost) if isinstance(cost, bool | np.bool_) else cost, low=0)

    def _metrics(self, step: Step, world: int, *, of_step: bool) -> dict[str, float]:
        assert step.cost is not None and step.spent is not None
        rows = slice(world, world + 1)
        metrics = self.ledger.step_metrics(step.cost[rows]) if of_step else {}
        metrics |= self.ledger.episode_metrics(step.spent[rows], step.t[rows])
        return {key: value.item() for key, value in metrics.items()}

    def constraint_step_metrics(self) -> dict[str, float]:
        """The latest step's costs and violations, with everything in `constraint_episode_metrics`."""
        return self._metrics(self.one_world(), 0, of_step=True)

    def constraint_episode_metrics(self) -> dict[str, float]:
        """What each agent and budget has spent in this episode, and whether each budget and all of them hold."""
        return self._metrics(self.one_world(), 0, of_step=False)

    def infos(self, world: int) -> ByAgent:
        # Autoreset overwrites the last step's infos with the reset's key by key, so a reset has none of these keys.
        infos, step = self.inner.infos(world), self.current
        if step.t[world]:
            assert step.cost is not None and step.spent is not None
            cost, spent = step.cost[world].tolist(), step.spent[world].tolist()
            metrics = None if step.running[world] else self._metrics(step, world, of_step=False)
            for a, agent in self.layout.among(step.present, world):
                info = infos[agent]
                info["constraint_cost"], info["constraint_cum_cost"] = cost[a], spent[a]
                if metrics is not None:
                    info.update(constraint_episode_metrics=dict(metrics), final_labels=set(info["labels"]))
        return infos
