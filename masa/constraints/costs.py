"""What each agent pays for a step, from a function, a label or an entry of its info."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from masa.constraints.agent_functions import PAST, AgentFunctions, Transition, moment
from masa.core.batched import BatchedEnv, chain
from masa.core.checks import unknown
from masa.core.evidence import screened
from masa.core.functions import UserFunction
from masa.core.labels import ABSENT, UNLABELLED, LabelTable, checked_cost, unsafe_cost
from masa.core.purity import is_vouched_for
from masa.core.step import Step, every, some


class batched:
    """Marks a cost function that takes arrays over W worlds and all A agents, and returns the costs [W, A].

    It can ask for `obs` and `previous_obs` [W, A, D], `action` [W, A, M] and `state` [W, S]. In `info[key]` and
    `labels[name]` it finds arrays [W, A]. Each world's costs must depend on that world's rows alone.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"masa.batched takes a function, not {function!r}.")
        self.function, self.__name__ = function, getattr(function, "__name__", type(function).__name__)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class LabelLookup:
    """A number for each set of labels, worked out once. It notices which of the labels `named` have occurred."""

    def __init__(self, value: Callable[[frozenset[str]], Any], named: Collection[str]) -> None:
        self._value, self.unseen = value, set(named)
        self._table: LabelTable | None = None

    def of(self, step: Step) -> np.ndarray:
        """[W, A]"""
        assert step.label_table is not None and step.labels is not None
        if step.label_table is not self._table:
            self._table, self._values = step.label_table, np.zeros(0, np.int64)
        if new := step.label_table.sets[len(self._values) :]:
            self.unseen.difference_update(*new)
            self._values = np.append(self._values, [self._value(labels) for labels in new])
        return self._values.take(step.labels)


class Source:
    """Where a cost comes from."""

    functions: Sequence[UserFunction] = ()
    """The user's functions that all worlds share."""
    needs: Collection[str] = ()
    """What it reads, by the names that functions ask for."""
    on_arrays = True
    counts = False
    """Whether every cost so far has come from a label, and so has been at most 1 a step."""
    unseen: Collection[str] = ()
    """The labels that it names and that the environment has not given so far."""
    least: LabelLookup | None = None
    """The least cost of a step at which the simulator failed, where a function sees only stale observations."""

    def begin(self) -> None:
        """Get ready for a new run."""

    def of(self, env: BatchedEnv, step: Step, wanted: np.ndarray, past: Transition | None) -> np.ndarray:
        """[W, A] the costs of the latest `step` of `env`. Only those that are `wanted` [W, A] are meaningful."""
        raise NotImplementedError

    def _at_least(self, cost: np.ndarray, step: Step, wanted: np.ndarray) -> np.ndarray:
        return cost if self.least is None else np.maximum(cost, self.least.of(step) * wanted)


def _cost_of_failure(label: str, cost_fn: Callable[[frozenset[str]], float], labels: frozenset[str]) -> float:
    return cost_fn(labels) if label in labels else 0.0


def function_cost(function: Any, role: str, sources: Sequence[str], env: BatchedEnv, own: bool) -> Source:
    """A cost for the agents of `env`. The other arguments are as for `AgentFunctions`."""
    if isinstance(function, Mapping) and any(isinstance(each, batched) for each in function.values()):
        raise TypeError(f"A batched function gives the costs of all agents. Pass it as {role} itself, not in a dict.")
    agents = env.possible_agents
    source = (
        BatchedCost(function, role, sources)
        if isinstance(function, batched)
        else FunctionCost(AgentFunctions(function, role, sources, agents, own), agents)
    )
    for layer in chain(env) if {"obs", "state"} & set(source.needs) else ():
        if label := getattr(type(layer), "stale_label", None):
            cost_fn = getattr(layer, "cost_fn", unsafe_cost)
            source.least = LabelLookup(functools.partial(_cost_of_failure, label, cost_fn), ())
    return source


def _checked(cost: np.ndarray, wanted: np.ndarray, what: str, env: BatchedEnv) -> np.ndarray:
    cost = cost if every(wanted) else np.where(wanted, cost, 0.0)
    if not (cost.min() >= 0 and cost.max() < math.inf):
        world, a = np.argwhere(~((cost >= 0) & (cost < math.inf)))[0]
        checked_cost(cost[world, a], f"{what} for {env.layout.agents[a]!r} {moment(env.current.t[world])}")
    return cost


def _entries(env: BatchedEnv, key: str, wanted: np.ndarray) -> Iterator[tuple[int, int, Any]]:
    """The world, the agent's index and the value, wherever the info of a `wanted` agent has this key."""
    for world in np.flatnonzero(wanted.any(axis=1)).tolist():
        infos = env.infos(world)
        for a, agent in env.layout.among(wanted, world):
            if key in (info := infos.get(agent) or {}):
                yield world, a, info[key]


def refuse_uncharged(env: BatchedEnv, key: str, step: Step, wanted: np.ndarray) -> None:
    """In the worlds with a `wanted` agent, refuse a cost under `key` for one that is absent, unless it is a total."""
    for world in np.flatnonzero(wanted.any(axis=1)).tolist():
        infos, present = env.frames[world].infos, [agent for _, agent in env.layout.among(step.present, world)]
        for name, info in infos.items():
            if name in present or not (isinstance(info, Mapping) and key in info):
                continue
            parts = () if name in env.layout.index else ((infos.get(agent) or {}).get(key, 0) for agent in present)
            if (stray := checked_cost(info[key], what := f"infos[{name!r}][{key!r}]")) > sum(parts) * (1 + 1e-6):
                raise ValueError(
                    f"{what} is {stray:g} {moment(step.t[world])}, but no agent of that name takes part then, "
                    "so nobody would pay it. Report it for one that does, or leave it out on purpose with the cost "
                    f"function `lambda info: info.get({key!r}, 0)`."
                )


def _info_keys(env: BatchedEnv, wanted: np.ndarray) -> list[str]:
    """The keys that the first world with a `wanted` agent has in its infos."""
    world = int(wanted.argmax()) // wanted.shape[1]
    infos = env.infos(world)
    keys = (key for _, agent in env.layout.among(wanted, world) for key in infos.get(agent) or {})
    return list(dict.fromkeys([*env.quantities, *keys]))


class NamedCost(Source):
    """The entry of an agent's info with this `name` or, where there is none, 1 for a label of that name."""

    def __init__(self, name: str) -> None:
        self._name, self._labels = name, LabelLookup(functools.partial(_has, name), [name])
        self.counts, self.unseen = True, self._labels.unseen

    def of(self, env: BatchedEnv, step: Step, wanted: np.ndarray, past: Transition | None) -> np.ndarray:
        name, labelled = self._name, self._labels.of(step)
        no_labels = getattr(env, "found_none", False)
        if name in env.quantities:
            cost, found = _checked(env.measure(name), wanted, f"The cost {name!r}", env), wanted
        elif env.has_instances or no_labels or ((self.unseen or not self.counts) and name in _info_keys(env, wanted)):
            cost, found = labelled.astype(np.float64), np.zeros_like(wanted)
            for world, a, value in _entries(env, name, wanted):
                cost[world, a] = checked_cost(value, f"infos[{env.layout.agents[a]!r}][{name!r}]")
                found[world, a] = True
            if env.has_instances and (some(found) or not self.counts):
                refuse_uncharged(env, name, step, wanted)
            if no_labels and some(missing := wanted & ~found & (step.t > 0)[:, None]):
                message = unknown("key of the info", name, _info_keys(env, missing))
                raise ValueError(f"{message} If it is a label, pass label_fn=.")
        else:
            return labelled
        if some(found & (labelled > 0) & (cost != 1)):
            raise ValueError(f"{name!r} is both a label and an entry of the info, and they differ. Give a function.")
        if some(found):
            self.counts = False
            self._labels.unseen.clear()
        return cost


def _has(name: str, labels: frozenset[str]) -> int:
    return int(name in labels)


class _Columns:
    """What a batched function indexes by name."""

    def __init__(self, column: Callable[[str, Any], np.ndarray]) -> None:
        self._column = column

    def get(self, name: str, default: float | None = None) -> np.ndarray:
        if not isinstance(name, str):
            raise TypeError("A batched function reads labels and infos by name, as in labels['collision'].")
        return self._column(name, default)

    __getitem__ = get


def _read_only(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view


class BatchedCost(Source):
    def __init__(self, marked: batched, role: str, sources: Sequence[str]) -> None:
        sources = [name for name in sources if name not in ("agent", "env")]
        self._function = UserFunction(marked.function, f"batched {role}", sources, is_vouched_for(marked))
        self.functions, self.needs = [self._function], self._function.needs
        self._lookups: dict[str, LabelLookup] = {}
        self._silent = LabelLookup((ABSENT, UNLABELLED if "labels" in self.needs else ABSENT).__contains__, ())

    def of(self, env: BatchedEnv, step: Step, wanted: np.ndarray, past: Any) -> np.ndarray:
        function, what = self._function, f"The {self._function.role} {self._function.name}"
        if function.needs & PAST:
            wanted = wanted & (past is not None and past.before.alive)
        if step.label_table is not None and step.label_table.names is None:
            wanted = wanted & (self._silent.of(step) == 0)
        if not some(wanted):
            return np.zeros(wanted.shape)
        known: dict[str, Any] = {
            "labels": _Columns(functools.partial(self._label, step)),
            "info": _Columns(functools.partial(self._info, env, step, wanted)),
        }
        arrays = {"obs": step.obs, "previous_obs": past and past.before.obs, "action": past and past.actions}
        for name in function.needs.difference(known):
            values = env.state_worlds() if name == "state" else arrays[name]
            if math.isnan(values.min(initial=0)):
                screened(values[wanted.any(axis=1) if name == "state" else wanted], f"The argument {name}")
            known[name] = _read_only(values)
        if (cost := np.asarray(function(known))).shape != wanted.shape or cost.dtype.kind not in "biuf":
            raise ValueError(
                f"{what} must return numbers of shape {wanted.shape}, one for each world and agent; got "
                f"{cost.dtype} of shape {cost.shape}."
            )
        return self._at_least(_checked(cost.astype(np.float64), wanted, what, env), step, wanted)

    def _label(self, step: Step, name: str, _: Any) -> np.ndarray:
        if name not in self._lookups:
            self._lookups[name] = LabelLookup(functools.partial(_has, name), [name])
        found = self._lookups[name].of(step) > 0
        self.unseen = [name for name, lookup in self._lookups.items() if lookup.unseen]
        return found

    def _info(self, env: BatchedEnv, step: Step, wanted: np.ndarray, key: str, default: Any) -> np.ndarray:
        if key in env.quantities:
            return env.measure(key)
        entries = list(_entries(env, key, wanted))
        column, missing = np.zeros((*wanted.shape, *np.shape(entries[0][2] if entries else 0))), wanted.copy()
        for world, a, value in entries:
            column[world, a], missing[world, a] = screened(value, f"The info's {key!r}"), False
        if some(missing) and default is None:
            message = unknown("key of the info", key, _info_keys(env, missing))
            raise ValueError(f"{message} Where it may be missing, as at reset, use info.get({key!r}, 0).")
        column[missing] = default
        return column


class FunctionCost(Source):
    """The costs that `functions` give. Those of pure functions of the labels alone are worked out once for each set."""

    on_arrays = False

    def __init__(self, functions: AgentFunctions, agents: Sequence[Any]) -> None:
        self._each, self.functions, self.needs = functions, functions.shared, functions.needs
        self._function_of = np.array([functions.distinct.index(each) for each in functions.of_agent])
        self._agents, self._basis = agents, list[Any]()
        self._watched = [each for each in functions.distinct if each.function is not unsafe_cost]
        """The functions that may read a name which is given a new value."""
        self._free = (ABSENT, UNLABELLED) if "labels" in self.needs else (ABSENT,)
        self._prices: np.ndarray | None = None
        """[sets * functions] each function's cost of each set, NaN until it occurs. None if none may be kept."""

    def begin(self) -> None:
        """A function that the user has only vouched for may read a table that has been edited since the last run."""
        if any(each.vouched for each in self._each.distinct):
            self._basis = []

    def of(self, env: BatchedEnv, step: Step, wanted: np.ndarray, past: Transition | None) -> np.ndarray:
        assert step.labels is not None and step.label_table is not None
        distinct, sets = self._each.distinct, step.label_table.sets
        if (basis := [step.label_table, *map(UserFunction.examine, self._watched)]) != self._basis:
            keeps = self._each.needs <= {"labels"} and all(each.pure for each in distinct)
            self._basis, self._prices = basis, np.empty(0) if keeps else None
        if self._prices is None:
            cost = np.zeros(wanted.shape)
            took_part = np.array([[sets[each] not in self._free for each in row] for row in step.labels.tolist()])
            for world, a, found in self._each.results(env, step, wanted & took_part, past):
                cost[world, a] = self._checked(found, sets[step.labels[world, a]], a)
            return self._at_least(cost, step, wanted)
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
                found = 0.0 if labels in self._free else self._each.of_agent[a]({"labels": labels})
                self._prices[entry] = self._checked(found, labels, a)
            cost[unpriced] = self._prices[entries[unpriced]]
        return cost

    def _checked(self, cost: Any, labels: frozenset[str], a: int) -> float:
        cause = f"for the labels {sorted(labels)}" if "labels" in self.needs else f"from {self._each.of_agent[a].name}"
        return checked_cost(cost, f"The cost of {self._agents[a]!r} {cause}")
