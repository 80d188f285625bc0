"""The layer that works out costs and charges them to budgets."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from masa.adapters.foreign import ForeignEnv, as_batched
from masa.adapters.world import declared
from masa.constraints.accounts import Accounts
from masa.constraints.agent_functions import PAST, SOURCES, Transition, check_executed
from masa.constraints.costs import function_cost, refuse_uncharged
from masa.core.batched import BatchedEnv, ByAgent, chain, shield_in
from masa.core.budgets import Budget, Ledger, listed
from masa.core.labels import checked_cost, unsafe_cost
from masa.core.simulator import Simulator
from masa.core.step import Start, Step
from masa.core.teams import judging
from masa.wrappers.base import Wrapper, innermost
from masa.wrappers.labelled import LabelledParallelEnv, labels_source

CostFunction = Callable[..., float]


def labelling(budgets: Sequence[Budget] | None) -> dict[str, bool]:
    """The labeller's options. An environment needs no labels if every budget has a cost of its own."""
    return {"optional": True} if budgets and all(each.cost is not None for each in budgets) else {}


def _with_labels(env: Any, budgets: Sequence[Budget] | None) -> BatchedEnv:
    """`env` as a layer whose steps carry labels."""
    layer = as_batched(env)
    is_labelled = isinstance(labels_source(layer), LabelledParallelEnv)
    return layer if is_labelled else LabelledParallelEnv(layer, None, **labelling(budgets))


class ConstrainedMarkovGameEnv(Wrapper):
    """Charges each agent's cost to its budgets, changing neither rewards nor endings.

    `cost_fn` maps a set of labels to a cost, and may be a dict from agent to function. It can also ask for all that a
    label function can. `team` is the name or the agents of the team to judge. Left out, budgets, cost and team are the
    environment's own; failing that, a shared budget of 0, a cost of 1 for `unsafe`, and everybody. Budgets that were
    given to a layer beneath stay in force beside `budgets`, with their own costs, unless one here has the same name.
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
        given = None if budgets is None else listed(budgets)
        super().__init__(_with_labels(env, given))
        if team is not None:
            self.teams = judging(self.teams, team, self.possible_agents)
        layers = list(chain(self.inner))
        beneath = next((each for each in layers if isinstance(each, ConstrainedMarkovGameEnv)), None)
        labellers = [each for each in layers if isinstance(each, LabelledParallelEnv)]
        relabelled = beneath and any(each.labels_given for each in labellers if each not in chain(beneath))
        if shield_in(self.inner) and (given or cost_fn or relabelled or team is not None):
            raise ValueError("A Shield knows only the budgets, costs and team beneath it. Put it on top of these.")
        self._inherits = beneath is not None and cost_fn is None and not relabelled
        self.costs_replaced = cost_fn is not None or any(each.labels_given for each in labellers)
        self.costs_replaced |= bool(beneath and beneath.costs_replaced)
        """Whether the user has replaced the environment's labels or costs."""
        self._chosen, kept = self._with_inner_budgets(given, beneath)
        self.ledger = Ledger(self._chosen or self._default_budgets(beneath), self.possible_agents, bool(kept))
        base = innermost(self.inner)
        if not self.costs_replaced and isinstance(base, Simulator) and type(base).__module__.startswith("masa.envs."):
            usual = base.default_budgets(self.team)
            self.ledger.expecting_cost = [each.name for each in self.budgets if each.expect_cost and each not in usual]
        own = declared(self.inner, "cost_fn")
        self.cost_fn = (own or unsafe_cost) if cost_fn is None else cost_fn
        is_own = cost_fn is None and own is not None and beneath is None and self.has_instances
        self._costs = function_cost(self.cost_fn, "cost_fn", ("labels", *SOURCES), self.inner, is_own)
        reports_costs = isinstance(base, ForeignEnv) or "cost" in base.quantities
        self._reads_infos = reports_costs and not self.costs_replaced and beneath is None
        self._beneath, self._accounts = beneath, Accounts(self.ledger, kept, self.inner)
        sources = [*[self._costs] * (not self._inherits), *self._accounts.sources]
        self.functions = [function for source in sources for function in source.functions]
        check_executed(needs := {need for source in sources for need in source.needs}, self.inner)
        self._asks_past = bool(needs & PAST)
        self._previous_obs = any("previous_obs" in each.needs and not each.on_arrays for each in sources)
        self._past: Transition | None = None
        ordinary = self._accounts.ordinary and (self._inherits or "labels" in self._costs.needs)
        needs_labels = ordinary or any("labels" in each.needs for each in self._accounts.sources)
        self._optional = [each for each in labellers if each.optional and needs_labels]
        self._is_plain = not (self.ledger.separate or beneath or self._optional)

    def _with_inner_budgets(
        self, given: list[Budget] | None, beneath: "ConstrainedMarkovGameEnv | None"
    ) -> tuple[list[Budget], dict[int, int]]:
        """The budgets that the user has chosen, here and beneath.

        Those that only the layer beneath can charge come a second time, as their places here and there.
        """
        if beneath is None:
            return given or [], {}
        if given is not None and not beneath._chosen and beneath.costs_replaced and not self._inherits:
            inner = list(beneath.budgets)
        else:
            inner = beneath._chosen
        chosen, kept = list(given or ()), {}
        names = {each.name for each in chosen if each.name}
        for place, budget in enumerate(inner):
            if budget not in (given or ()) and budget.name not in names:
                # New labels or a new cost_fn without new budgets can only be meant for the ordinary ones beneath.
                if not ((self._inherits or given is None) and place in beneath._accounts.ordinary):
                    kept[len(chosen)] = place
                chosen.append(budget)
        return chosen, kept

    def _default_budgets(self, beneath: "ConstrainedMarkovGameEnv | None") -> Any:
        own = beneath.budgets if beneath else declared(self.inner, "default_budgets")
        return own(self.team) if callable(own) else own or Budget(0, self.team, "shared")

    def before_step(self, actions: np.ndarray) -> np.ndarray:
        if self._asks_past:
            self._past = Transition.of(self.inner, actions, observations=self._previous_obs)
        return actions

    def after_reset(self, step: Step, start: Start) -> Step:
        self._past, wanted = None, step.present if start.mask is None else step.present & start.mask[:, None]
        for source in (self._costs, *self._accounts.sources) if start.mask is None else ():
            source.begin()
        cost = self._cost(step, wanted)
        new = {"cost": cost, "spent": cost}
        new |= {} if self._is_plain else self._accounts.charge(self.inner, step, cost, wanted, None, None)
        if start.mask is not None:
            new |= {name: start.merge(each, getattr(self.last, name)) for name, each in new.items() if each is not None}
        return step.replace(**new, charges=step.t)

    def after_step(self, step: Step) -> Step:
        cost, last = self._cost(step, step.present), self.current
        charged = step.replace(cost=cost, spent=cost + last.spent, charges=step.t)
        if self._is_plain:
            return charged
        if any(each.found_none for each in self._optional):
            raise ValueError("The environment gives no labels, and a budget needs them. Pass label_fn=.")
        return charged.replace(**self._accounts.charge(self.inner, step, cost, step.present, last, self._past))

    def _cost(self, step: Step, wanted: np.ndarray) -> np.ndarray:
        if self._inherits and step.cost is not None:
            return step.cost
        cost = self._costs.of(self.inner, step, wanted, self._past)
        return self._as_reported(cost, step, wanted) if self._reads_infos else cost

    @property
    def _counts_unsafe(self) -> bool:
        """Whether the ordinary cost is known to be 1 a step at most."""
        if self._inherits and self._beneath:
            return self._beneath._counts_unsafe
        return self.cost_fn is unsafe_cost and not (self._reads_infos and self.inner.from_costs)

    def max_costs(self) -> dict[str, float]:
        """The most that an episode can cost each budget, or infinity. Ask after play, which shows what a name means."""
        inner = list(self._beneath.max_costs().values()) if self._beneath else []
        steps = self.horizon or declared(self.inner, "max_cycles")
        return self._accounts.max_costs(steps if isinstance(steps, int) else math.inf, self._counts_unsafe, inner)

    def unseen_labels(self) -> dict[str, str]:
        """For each budget that names a label which the environment has never given, a message with the nearest."""
        inner = self._beneath.unseen_labels() if self._beneath else {}
        return self._accounts.unseen(self.last.label_table if self.last else None, inner)

    def _as_reported(self, cost: np.ndarray, step: Step, wanted: np.ndarray) -> np.ndarray:
        """An environment's `info["cost"]` is the cost where it has no labels, and must agree with them where it has."""
        if not self.has_instances:
            return np.where(wanted, self.inner.measure("cost"), 0)  # which the labeller has checked
        for world, frame in enumerate(self.inner.frames):
            for a, agent in self.layout.among(wanted, world):
                if "cost" not in (info := frame.infos.get(agent) or {}) or agent in frame.absent:
                    continue
                reported = checked_cost(info["cost"], f"infos[{agent!r}]['cost']")
                if self.inner.from_costs:
                    cost[world, a] = reported
                elif self._accounts.ordinary and not math.isclose(reported, cost[world, a], rel_tol=1e-6):
                    assert step.label_table is not None and step.labels is not None
                    raise ValueError(
                        f"The environment's info['cost'] for {agent!r} is {reported:g}, but its labels "
                        f"{sorted(step.label_table.sets[step.labels[world, a]])} cost {cost[world, a]:g}. Choose "
                        "between them with cost_fn, such as `lambda info: info.get('cost', 0)`."
                    )
        if self.inner.from_costs and self._accounts.ordinary:
            refuse_uncharged(self.inner, "cost", step, wanted)
        return cost

    def _metrics(self, step: Step, world: int, *, of_step: bool) -> dict[str, float]:
        step = step if len(step.t) == 1 else step.of_world(world)
        metrics = (self.ledger.step_metrics(step) if of_step else {}) | self.ledger.episode_metrics(step)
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
