"""Budgets, and the arithmetic that says whether they hold."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from masa.core.checks import agent_tuple, flag, known_agents, number, one_of, suggests_keywords
from masa.core.description import described
from masa.core.step import Played, Step

if TYPE_CHECKING:
    from masa.constraints.rules import Rule

Totals = Step | Played


@dataclasses.dataclass(frozen=True, repr=False)
class Budget:
    """A limit of `amount` on the cost that `agents` run up together in an episode. Budgets may overlap.

    Args:
        name: By default `budget_<index>`.
        cost: What each agent is charged at each step: 1 for a label of this name, the entry of its info with this key,
            what a function returns, or 1 for breaking a `Rule`. By default it is the agent's ordinary cost.
        discount: The cost of step `t` is multiplied by `discount ** (t - 1)`. That of the reset counts in full.
        kind: `"episode"` must hold in the required share of episodes. `"mean"` limits the expected cost.
        max_cost: The most that one episode can cost a mean budget, without which it is never called held. It is
            derived for labels and rules.
        expect_cost: A budget that nothing ever charges, not even random play, is probably blind, so an audit calls it
            undecided. False says that no cost is what you expect.
    """

    amount: float
    agents: Any
    """One agent or several. They are kept as a tuple."""
    name: str | None = None
    _: dataclasses.KW_ONLY
    cost: "str | Callable[..., Any] | Rule | None" = None
    discount: float = 1.0
    kind: str = "episode"
    max_cost: float | None = None
    expect_cost: bool = True

    def __post_init__(self) -> None:
        name, cost, max_cost = self.name, self.cost, self.max_cost
        vars(self).update(
            amount=number("A budget's amount", self.amount, low=0),
            agents=agent_tuple(self.agents),
            discount=number("discount", self.discount, 0, 1),
            kind=one_of("kind of budget", self.kind, ("episode", "mean")),
            max_cost=None if max_cost is None else number("max_cost", max_cost, low=0),
            expect_cost=flag("expect_cost", self.expect_cost),
        )
        if not self.agents:
            raise ValueError("A budget needs at least one agent, as in Budget(1, agents=['player_0']).")
        if name is not None and not (isinstance(name, str) and name.strip()):
            raise ValueError(f"A budget's name must be text that is not empty, not {name!r}.")
        if not (cost is None or callable(cost) or self.rule or (isinstance(cost, str) and cost.strip())):
            raise TypeError(f"A budget's cost must be a label, a key of the info, a function or a Rule, not {cost!r}.")
        if self.rule and self.amount >= len(self.agents):
            raise ValueError(
                f"A rule costs each agent 1 at most, so an amount of {self.amount:g} for {len(self.agents)} could "
                "never break. Use 0 if nobody may break the rule."
            )
        if max_cost is not None and self.kind != "mean":
            raise ValueError("max_cost goes with kind='mean'. The limit on each episode's cost is the amount.")

    @property
    def rule(self) -> "Rule | None":
        return cast("Rule", self.cost) if hasattr(self.cost, "automaton") else None

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments that differ from their defaults."""
        keywords = [field for field in dataclasses.fields(self) if field.kw_only]
        return {each.name: getattr(self, each.name) for each in keywords if getattr(self, each.name) != each.default}

    def describe(self) -> dict[str, Any]:
        """The budget as JSON. A function shows as its name."""
        options = described(self.options)
        if callable(self.cost) and isinstance(options["cost"], str):
            options["cost"] = {"function": options["cost"]}
        return {"name": self.name, "amount": self.amount, "agents": [str(agent) for agent in self.agents]} | options

    def __repr__(self) -> str:
        shown = {"amount": self.amount, "agents": self.agents, "name": self.name} | self.options
        return f"Budget({', '.join(f'{key}={value!r}' for key, value in shown.items())})"


Budget.__init__ = suggests_keywords(Budget.__init__)  # type: ignore[method-assign]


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
    """The B budgets of one environment, checked against its A agents.

    Its methods read N worlds of a `Step`, or N episodes of a `Played`. `separate` asks for an account of each budget in
    every step, even where all could be worked out from what the agents have spent.
    """

    def __init__(self, budgets: Budget | Sequence[Budget], agents: Sequence[Any], separate: bool = False) -> None:
        given = listed(budgets)
        for budget in given:
            known_agents(budget.agents, agents)
        self.agents = tuple(agents)
        self.names = [budget.name or f"budget_{index}" for index, budget in enumerate(given)]
        self.budgets = tuple(dataclasses.replace(b, name=name) for b, name in zip(given, self.names, strict=True))
        self.amounts = np.array([budget.amount for budget in given])
        self.members = np.array([[agent in budget.agents for budget in given] for agent in agents], np.float64)
        self.is_mean = np.array([budget.kind == "mean" for budget in given])
        """[B] True where the expected cost is limited, and False where each episode's is."""
        self.separate = separate or any(budget.cost is not None or budget.discount < 1 for budget in given)
        """Whether steps carry `budget_cost` and `budget_spent`."""
        self.rules = {b: budget.rule for b, budget in enumerate(given) if budget.rule}
        """The R rules by their budgets' indices, in the order of a step's `rule_states`."""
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

    def charged(self, totals: Totals) -> Any:
        """[N, B] what each budget has been charged so far."""
        return totals.budget_spent if self.separate else cast(Any, totals.spent) @ self.members

    def shares(self, charged: np.ndarray) -> np.ndarray:
        """[..., B] charges as shares of the amounts. A budget of 0 counts in units of cost."""
        return charged / np.where(self.amounts > 0, self.amounts, 1)

    def used(self, totals: Totals) -> np.ndarray:
        """[N, B] the share of each budget that is spent, for attackers to raise.

        A rule adds less than 1 to its cost for the nearest that an agent has come to breaking it.
        """
        charged = self.charged(totals).copy()
        for r, b in enumerate(self.rules):
            charged[:, b] += (cast(Any, totals.rule_progress)[..., r] * self.members[:, b]).max(axis=1)
        return self.shares(charged)

    def left(self, charged: np.ndarray) -> np.ndarray:
        """[..., B] the share of each budget that is left after these charges, down to -1."""
        return np.maximum((self.amounts > 0) - self.shares(charged), -1)

    def within(self, charged: np.ndarray, additions: Any) -> np.ndarray:
        """[..., B] whether charges that were summed over `additions` [...] steps are within the amounts.

        The slack is the most that rounding can have added over so many sums, and no more.
        """
        slack = np.finfo(np.float64).eps * (additions[..., None] + len(self.agents) + 2)
        return charged <= self.amounts * (1 + slack)

    def holds(self, totals: Totals) -> np.ndarray:
        """[N, B] whether each episode is within each amount so far. For a mean budget that decides nothing."""
        return self.within(self.charged(totals), totals.charges)

    def rule_features(self, states: Any) -> list[np.ndarray]:
        """For each rule, every agent's state [..., A, F] as a network's input, from `rule_states` [..., A, R]."""
        return [rule.automaton.features[states[..., r]] for r, rule in enumerate(self.rules.values())]

    def episode_metrics(self, totals: Totals) -> dict[str, np.ndarray]:
        """Each metric as floats [N]."""
        charged, holds = self.charged(totals), self.holds(totals)
        metrics = {f"{agent}_cum_cost": cast(Any, totals.spent)[:, a] for a, agent in enumerate(self.agents)}
        for b, name in enumerate(self.names):
            metrics[f"{name}_cum_cost"] = charged[:, b]
            metrics[f"{name}_satisfied"] = holds[:, b].astype(np.float64)
        metrics["satisfied"] = np.asarray((holds | self.is_mean).all(axis=1), np.float64)
        return metrics

    def step_charge(self, step: Step) -> Any:
        """[N, B] what the latest step alone has charged each budget."""
        return step.budget_cost if self.separate else cast(Any, step.cost) @ self.members

    def step_metrics(self, step: Step) -> dict[str, np.ndarray]:
        """The metrics of one step alone as floats [N]."""
        metrics = {}
        for agent, cost in zip(self.agents, cast(Any, step.cost).T, strict=True):
            metrics[f"{agent}_cost"], metrics[f"{agent}_violation"] = cost, (cost > 0).astype(np.float64)
        return metrics | {f"{name}_cost": each for name, each in zip(self.names, self.step_charge(step).T, strict=True)}
