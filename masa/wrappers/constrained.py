"""The layer that turns labels into costs and charges them to budgets."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from masa.adapters.foreign import ForeignEnv, as_batched
from masa.adapters.world import declared
from masa.core.batched import BatchedEnv, ByAgent, chain
from masa.core.budgets import Budget, Ledger, listed
from masa.core.labels import checked_cost, unsafe_cost
from masa.core.simulator import Simulator
from masa.core.step import Start, Step
from masa.core.teams import judging
from masa.wrappers.base import Wrapper, innermost
from masa.wrappers.costs import Costs
from masa.wrappers.labelled import LabelledParallelEnv, labels_source

CostFunction = Callable[..., float]


def _with_labels(env: Any) -> BatchedEnv:
    """`env` as a layer whose steps carry labels."""
    layer = as_batched(env)
    return layer if isinstance(labels_source(layer), LabelledParallelEnv) else LabelledParallelEnv(layer)


class ConstrainedMarkovGameEnv(Wrapper):
    """Charges each agent's cost to its budgets, changing neither rewards nor endings.

    `cost_fn` maps a set of labels to a cost, and may be a dict from agent to function. It can also ask for all that a
    label function can. `team` is the name or the agents of the team to judge. Left out, budgets, cost and team are the
    environment's own; failing that, a shared budget of 0, a cost of 1 for `unsafe`, and everybody. Budgets that were
    given to a layer beneath stay in force, unless one here has the same name.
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
        layers = list(chain(self.inner))
        beneath = next((each for each in layers if isinstance(each, ConstrainedMarkovGameEnv)), None)
        labellers = [each for each in layers if isinstance(each, LabelledParallelEnv)]
        relabelled = beneath and any(each.labels_given for each in labellers if each not in chain(beneath))
        self._inherits = beneath is not None and cost_fn is None and not relabelled
        self._replaced = cost_fn is not None or any(each.labels_given for each in labellers)
        self._replaced |= bool(beneath and beneath._replaced)
        """Whether the user has replaced the environment's labels or costs."""
        self._chosen = self._with_inner_budgets(budgets, beneath)
        self.ledger = Ledger(self._chosen or self._default_budgets(beneath), self.possible_agents)
        base = innermost(self.inner)
        if not self._replaced and isinstance(base, Simulator) and type(base).__module__.startswith("masa."):
            usual = base.default_budgets(self.team)
            self.ledger.expecting_cost = [each.name for each in self.budgets if each.expect_cost and each not in usual]
        own = declared(self.inner, "cost_fn")
        self.cost_fn = (own or unsafe_cost) if cost_fn is None else cost_fn
        is_own = cost_fn is None and own is not None and beneath is None and self.has_instances
        self._costs = Costs(self.cost_fn, self.possible_agents, is_own)
        self.functions = [] if self._inherits else self._costs.functions.shared
        self._reads_infos = isinstance(base, ForeignEnv) and not self._replaced and beneath is None

    def _with_inner_budgets(self, budgets: Any, beneath: "ConstrainedMarkovGameEnv | None") -> list[Budget]:
        """The budgets that the user has chosen, here and beneath."""
        if budgets is None:
            return beneath._chosen if beneath else []
        given = listed(budgets)
        inner = [] if beneath is None else beneath._chosen or list(beneath.budgets) * beneath._replaced
        kept = [each for each in inner if each not in given and each.name not in {b.name or "" for b in given}]
        if kept and not self._inherits:
            raise ValueError(
                f"The layer beneath has the budgets {[each.name for each in self.inner.budgets]}, which cannot be kept "
                "under other labels or costs. Give all budgets to one layer."
            )
        return [*given, *(kept if beneath and beneath._chosen else ())]

    def _default_budgets(self, beneath: "ConstrainedMarkovGameEnv | None") -> Any:
        own = beneath.budgets if beneath else declared(self.inner, "default_budgets")
        return own(self.team) if callable(own) else own or Budget(0, self.team, "shared")

    def after_reset(self, step: Step, start: Start) -> Step:
        if start.mask is None:
            self._costs.begin()
        cost = self._cost(step, step.present if start.mask is None else step.present & start.mask[:, None])
        cost, spent = (start.merge(cost, self.last and getattr(self.last, name)) for name in ("cost", "spent"))
        return step.replace(cost=cost, spent=spent, charges=step.t)

    def after_step(self, step: Step) -> Step:
        cost = self._cost(step, step.present)
        return step.replace(cost=cost, spent=cost + self.current.spent, charges=step.t)

    def _cost(self, step: Step, wanted: np.ndarray) -> np.ndarray:
        if self._inherits and step.cost is not None:
            return step.cost
        cost = self._costs.of(self.inner, step, wanted)
        return self._as_reported(cost, step, wanted) if self._reads_infos else cost

    def _as_reported(self, cost: np.ndarray, step: Step, wanted: np.ndarray) -> np.ndarray:
        """An environment's `info["cost"]` is the cost where it has no labels, and must agree with them where it has."""
        for world, frame in enumerate(self.inner.frames):
            for a, agent in self.layout.among(wanted, world):
                if "cost" not in (info := frame.infos.get(agent) or {}) or agent in frame.absent:
                    continue
                reported = checked_cost(info["cost"], f"infos[{agent!r}]['cost']")
                if self.inner.from_costs:
                    cost[world, a] = reported
                elif not math.isclose(reported, cost[world, a], rel_tol=1e-6):
                    assert step.label_table is not None and step.labels is not None
                    raise ValueError(
                        f"The environment's info['cost'] for {agent!r} is {reported:g}, but its labels "
                        f"{sorted(step.label_table.sets[step.labels[world, a]])} cost {cost[world, a]:g}. Choose "
                        "between them with cost_fn, such as `lambda info: info.get('cost', 0)`."
                    )
        return cost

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
