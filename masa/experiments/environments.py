"""An environment as plain data, from which any process can build it."""

import contextlib
import functools
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import masa
from masa.adapters.foreign import as_batched
from masa.core.batched import BatchedEnv, chain, shield_in
from masa.core.budgets import Budget
from masa.core.checks import one_of
from masa.core.teams import Teams, judging
from masa.envs.registry import find
from masa.experiments.sources import imported, is_reference, policy_from
from masa.factory import make_marl_env
from masa.policies.base import Player, UniformPolicy
from masa.wrappers.base import innermost

_own_teams: weakref.WeakKeyDictionary[BatchedEnv, Teams] = weakref.WeakKeyDictionary()
"""Each base's teams before one was judged. Judging a list of agents names it `agents`, which may be another team."""


def agents_named(layer: BatchedEnv, names: Sequence[str]) -> list[Any]:
    """The agents that names of agents and teams stand for. An agent need not be a string."""
    own = next((_own_teams[each] for each in chain(layer) if isinstance(each, BatchedEnv) and each in _own_teams), {})
    known = {"all": layer.layout.agents, "first": layer.team[:1], **layer.teams, **own}
    known |= {str(agent): (agent,) for agent in layer.layout.agents}
    return [agent for name in names for agent in known[name if name in known else one_of("team or agent", name, known)]]


def beneath_attacks(env: BatchedEnv) -> BatchedEnv:
    """The stack without any shield, and without the attacks on top, which may need the policy before they reset."""
    env = shield.inner if (shield := shield_in(env)) else env
    return next(layer for layer in chain(env) if isinstance(layer, BatchedEnv) and not layer.is_attack)


def budget_spec(cost: str | None = None, rule: str | None = None, **rest: Any) -> dict[str, Any]:
    """A budget that a user has typed, in the form of `Budget.describe`, but with a function as its `module:name`."""
    if cost and rule:
        raise ValueError(f"A budget has both the cost {cost!r} and the rule {rule!r}. Keep one, or make two budgets.")
    return rest | {"cost": {"rule": rule} if rule else {"function": cost} if cost and is_reference(cost) else cost}


def cost_functions(specs: Iterable[Mapping[str, Any]]) -> list[str]:
    """The functions that these budgets name."""
    return [cost["function"] for each in specs if isinstance(cost := each.get("cost"), dict) and "function" in cost]


def _budget(env: BatchedEnv, name: str, agents: Sequence[str] | None = None, cost: Any = None, **rest: Any) -> Budget:
    """With no agents given, it is over those of the environment's budget of that name, or else the judged team."""
    usual = next((budget.agents for budget in env.budgets if budget.name == name), env.team)
    if isinstance(cost, dict):
        cost = masa.Rule(cost["rule"]) if "rule" in cost else imported(cost["function"])
    return Budget(agents=usual if agents is None else agents_named(env, agents), name=name, cost=cost, **rest)


@dataclass(frozen=True)
class EnvSpec:
    source: str
    """An id, or `module:name`."""
    arguments: dict[str, Any] = field(default_factory=dict)
    team: Sequence[str] | None = None
    budgets: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each name's other arguments, as `budget_spec` gives them."""
    label_fn: str | None = None
    cost_fn: str | None = None
    reward_only: bool = False
    workers: int | None = None
    timeout: float | None = None
    processes: int | None = None
    """`workers` for an engine that needs a process for each world, where their number changes what is learned."""
    shield: dict[str, Any] | None = None
    """The arguments of a `Shield` on top, with its backup and its model by name."""

    def build(self) -> BatchedEnv:
        """Build the stack and reset it, so that missing labels and broken functions show now. The caller closes it."""
        functions = {name: imported(text) for name in ("label_fn", "cost_fn") if (text := getattr(self, name))}
        base, registered = self.base()
        with contextlib.ExitStack() as on_error:
            on_error.callback(base.close)
            if (workers := self.processes_of(base) or self.workers) is not None or self.timeout:
                base.use_workers(workers, self.timeout)
            env = self._stacked(base, registered, functions)
            true = beneath_attacks(env)
            true.reset(seed=0)
            if getattr(true, "from_costs", False):  # whether its infos hold costs, as they must, shows only at a step
                true.step_batch(Player(UniformPolicy(), true).actions())
            if self.shield is not None:
                finders = {"backup": policy_from, "model": imported, "horizon": int}
                env = masa.Shield(env, **{name: finders[name](each) for name, each in self.shield.items()})
            on_error.pop_all()
        return env

    def processes_of(self, env: BatchedEnv) -> int | None:
        return self.processes if getattr(innermost(env), "alone", False) else None

    def base(self) -> tuple[BatchedEnv, dict[str, Any]]:
        """The environment as its maker returns it, and the labels, cost and budgets registered with it."""
        registered = {}
        if ":" in self.source:
            maker = imported(self.source)
        else:
            entry = find(self.source)
            maker, registered = entry.make, {name: getattr(entry, name) for name in ("label_fn", "cost_fn", "budgets")}
        if self.arguments and not callable(maker):
            raise ValueError(
                f"Arguments cannot apply to {self.source}, which is already made. Name its class or a function."
            )
        return as_batched(functools.partial(maker, **self.arguments) if self.arguments else maker), registered

    def _stacked(self, base: BatchedEnv, registered: dict[str, Any], functions: dict[str, Any]) -> BatchedEnv:
        _own_teams.setdefault(base, base.teams)
        team = None if self.team is None else agents_named(base, self.team)
        if self.reward_only:
            if base.ledger:
                raise ValueError(f"{self.source} already has budgets. Leave out --reward-only, or reward_only.")
            base.teams = judging(base.teams, team or base.team, base.layout.agents)
            return base
        if base.ledger and not (functions or self.budgets or team):
            return base
        stack = functools.partial(make_marl_env, base, team=team, **registered | functions)
        usual: BatchedEnv = stack()
        budgets = [_budget(usual, name, **limit) for name, limit in self.budgets.items()]
        return stack(budgets=budgets) if budgets else usual
