"""Charging each budget its own cost."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from masa.constraints.agent_functions import SOURCES, Transition
from masa.constraints.costs import LabelLookup, NamedCost, Source, function_cost
from masa.core.batched import BatchedEnv
from masa.core.budgets import Ledger
from masa.core.checks import unknown
from masa.core.labels import ABSENT, UNLABELLED, LabelTable
from masa.core.step import Step, every

if TYPE_CHECKING:
    from masa.constraints.rules import Rule


def _letter(rule: "Rule", labels: frozenset[str]) -> int:
    return {ABSENT: rule.automaton.end, UNLABELLED: rule.automaton.skip}.get(labels, rule.letter(labels))


class RuleCost(Source):
    needs = ("labels",)

    def __init__(self, rule: "Rule") -> None:
        self._automaton, self._letters = rule.automaton, LabelLookup(functools.partial(_letter, rule), rule.labels)
        self.unseen = self._letters.unseen

    def advance(self, step: Step, states: np.ndarray, nearest: np.ndarray) -> tuple[np.ndarray, ...]:
        letters = self._letters.of(step)
        letters = letters if every(step.present) else np.where(step.present, letters, self._automaton.skip)
        return self._automaton.advance(states, nearest, letters, step.alive)


class Accounts:
    """Keeps the fields of a step that a `separate` ledger reads.

    `kept` maps the places of the budgets that the layer beneath charges to their places in the ledger of `env`.
    """

    FIELDS = ("budget_cost", "budget_spent", "rule_states", "rule_progress")

    def __init__(self, ledger: Ledger, kept: Mapping[int, int], env: BatchedEnv) -> None:
        self._ledger, self.kept = ledger, kept
        self._inner: Any = env.ledger
        self._discounts = np.array([budget.discount for budget in ledger.budgets])
        self._discounted = np.flatnonzero(self._discounts < 1).tolist()
        own = {b: budget.cost for b, budget in enumerate(ledger.budgets) if b not in kept}
        self.ordinary = [b for b, cost in own.items() if cost is None]
        """The budgets that are charged the agents' ordinary costs."""
        # Budgets with the same cost share one source, so that a function which keeps state sees each step once.
        costs = [cost for cost in own.values() if cost is not None]
        distinct = [cost for index, cost in enumerate(costs) if costs.index(cost) == index]
        self.sources = [self._source(cost, env) for cost in distinct]
        self._source_of = {b: self.sources[distinct.index(cost)] for b, cost in own.items() if cost is not None}
        self._columns = {each: [b for b, its in self._source_of.items() if its is each] for each in self.sources}
        self._weights = {each: self._members(columns) for each, columns in self._columns.items()}
        self._for_all = {each: weights.any(axis=1).all() for each, weights in self._weights.items()}
        self._ordinary_weights = self._members(self.ordinary)

    def _members(self, budgets: Sequence[int]) -> np.ndarray:
        """[A, B] the ledger's `members`, with zeros for all other budgets."""
        return self._ledger.members * np.isin(np.arange(len(self._discounts)), budgets)

    def _source(self, cost: Any, env: BatchedEnv) -> Source:
        if callable(cost):
            return function_cost(cost, "cost", (*SOURCES, "labels"), env, False)
        return NamedCost(cost) if isinstance(cost, str) else RuleCost(cost)

    def charge(
        self, env: BatchedEnv, step: Step, cost: np.ndarray, wanted: np.ndarray, last: Any, past: Transition | None
    ) -> dict[str, Any]:
        """The `FIELDS` after the latest `step` of `env`, which follows `last` or, if that is None, begins episodes.

        `cost` [W, A] is the ordinary cost. Only the worlds with a `wanted` [W, A] agent are meaningful after a reset.
        """
        fields: dict[str, Any] = dict.fromkeys(self.FIELDS)  # a layer beneath may have set them
        if not self._ledger.separate:
            return fields
        charge = cost @ self._ordinary_weights
        if rules := list(self._ledger.rules):
            shape = (*wanted.shape, len(rules))
            states = fields["rule_states"] = np.zeros(shape, np.int64) if last is None else last.rule_states.copy()
            nearest = fields["rule_progress"] = np.zeros(shape) if last is None else last.rule_progress.copy()
        for source, weights in self._weights.items():
            if isinstance(source, RuleCost):
                first, *others = (rules.index(b) for b in self._columns[source])
                own, after, progress = source.advance(step, states[..., first], nearest[..., first])
                for r in (first, *others):
                    states[..., r], nearest[..., r] = after, progress
            else:
                own = source.of(env, step, wanted if self._for_all[source] else wanted & weights.any(axis=1), past)
                own = own if every(wanted) else own * wanted
            charge += own.astype(np.float64, copy=False) @ weights
            if source.unseen and step.label_table and step.label_table.names is not None:
                raise ValueError(self._unknown(source, step.label_table, env.quantities))
        for b in self._discounted:
            charge[:, b] *= self._discounts[b] ** np.maximum(step.t - 1, 0)
        spent = charge.copy() if last is None else last.budget_spent + charge
        for b, place in self.kept.items():
            charge[:, b], spent[:, b] = self._inner.step_charge(step)[:, place], self._inner.charged(step)[:, place]
            for name in self.FIELDS[2:] if b in rules else ():
                fields[name][..., rules.index(b)] = getattr(step, name)[..., list(self._inner.rules).index(place)]
        return fields | {"budget_cost": charge, "budget_spent": spent}

    def _unknown(self, source: Source, table: LabelTable, quantities: Sequence[str] = ()) -> str:
        known = sorted(set().union(*table.sets) - ABSENT - UNLABELLED)
        return unknown("label", min(source.unseen), [*known, *quantities] if source.counts else known)

    def unseen(self, table: LabelTable | None, inner: Mapping[str, str]) -> dict[str, str]:
        """A message for each budget that expects a label which has not occurred. `inner` has those from beneath."""
        found = {b: inner.get(self._inner.names[place]) for b, place in self.kept.items()}
        found |= {b: self._unknown(source, table) for b, source in self._source_of.items() if table and source.unseen}
        budgets = self._ledger.budgets
        return {self._ledger.names[b]: text for b, text in found.items() if text and budgets[b].expect_cost}

    def max_costs(self, steps: float, counts_unsafe: bool, inner: Sequence[float]) -> dict[str, float]:
        """The most that an episode of so many `steps` can cost each budget. `inner` has those from beneath."""
        found = {}
        for b, budget in enumerate(self._ledger.budgets):
            if b in self.kept or budget.max_cost is not None:
                most = inner[self.kept[b]] if budget.max_cost is None else budget.max_cost
            elif budget.rule:
                most = len(budget.agents)
            elif self._source_of[b].counts if b in self._source_of else counts_unsafe:
                discount = budget.discount
                most = len(budget.agents) * (1 + (steps if discount == 1 else (1 - discount**steps) / (1 - discount)))
            else:
                most = math.inf
            found[self._ledger.names[b]] = float(most)
        return found
