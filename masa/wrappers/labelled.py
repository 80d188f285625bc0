"""The layer that says what happened to each agent."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from masa.adapters.foreign import ForeignEnv
from masa.adapters.reach import environments_read
from masa.adapters.remote import RemoteWorld
from masa.adapters.world import wrapper_named
from masa.core.batched import BatchedEnv, ByAgent, chain
from masa.core.checks import per_agent
from masa.core.labels import ABSENT, LabelTable, label_set
from masa.core.step import Start, Step, some
from masa.policies.purity import remembers_nothing
from masa.wrappers.base import Wrapper

LabelFunction = Callable[..., Any]
_SOURCES = {"obs": "obs", "observation": "obs", "info": "info", "state": "state", "agent": "agent"}
# A first parameter with one of these names would be handed the observation, and might never find a violation in it.
_NOT_OBSERVATIONS = ("infos", "action", "actions", "reward", "rewards")


class _Labeller:
    """One agent's label function, and what to pass it, going by the names of its parameters."""

    def __init__(self, function: LabelFunction) -> None:
        self.function = function
        self.by_place: list[str] = []
        self.by_name: dict[str, str] = {}
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except ValueError:  # functions written in C, such as operator.itemgetter, may have no signature
            parameters = [inspect.Parameter("obs", inspect.Parameter.POSITIONAL_ONLY)]
        for index, parameter in enumerate(parameters):
            self._bind(index, parameter)
        self.needs = {*self.by_place, *self.by_name.values()}

    def _bind(self, index: int, parameter: inspect.Parameter) -> None:
        name, default = parameter.name, parameter.default
        source = _SOURCES.get(name, "obs" if index == 0 and name not in _NOT_OBSERVATIONS else None)
        required = default is parameter.empty
        if source is None or parameter.kind is parameter.VAR_KEYWORD:
            if required and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(
                    f"label_fn has a parameter {name!r}. Its parameters can be obs, info, state and agent, where "
                    "obs and info are those of the one agent being labelled."
                )
        elif index > 0 and not (required or default is None or (isinstance(default, Mapping) and not default)):
            return  # a bound value, as in `lambda obs, agent=agent: ...`
        elif parameter.kind is parameter.KEYWORD_ONLY or len(self.by_place) < index:
            self.by_name[name] = source
        else:
            self.by_place.append(source)


def labels_source(layer: BatchedEnv) -> BatchedEnv:
    """The first labeller beneath our other wrappers or, failing that, the environment itself."""
    while isinstance(layer, Wrapper) and not isinstance(layer, LabelledParallelEnv):
        layer = layer.inner
    return layer


def _adapter(layer: BatchedEnv) -> ForeignEnv | None:
    """The adapter at the bottom of our wrappers, where the environment is somebody else's."""
    while isinstance(layer, Wrapper):
        layer = layer.inner
    return layer if isinstance(layer, ForeignEnv) else None


def _own_label_fn(env: Any) -> Any:
    # A forwarded label_fn belongs to an inner environment, whose observations may have another form.
    return None if inspect.getattr_static(env, "label_fn", None) is None else env.label_fn


def _refuse_hidden_steps(wrapper: Any) -> NoReturn:
    raise RuntimeError(
        f"{type(wrapper).__name__} skips steps or joins episodes beneath the labeller, so violations would go "
        "uncounted. Put it above make_marl_env."
    )


def _agreed(function: LabelFunction, world: RemoteWorld, number: int, /, *args: Any, **kwargs: Any) -> frozenset[str]:
    """Labels from here and from the worker. Either process may lack what `function` reads, so neither is trusted."""
    here = label_set(function(*args, **kwargs), "label_fn")
    if here != (there := label_set(world.consult(number, args, kwargs), "label_fn")):
        raise ValueError(
            f"label_fn gives {sorted(here)} here and {sorted(there)} in the world's worker, so it reads something "
            "that differs between them, such as the simulator. Make it the environment's label_fn method, which runs "
            "in the worker, or use workers=0."
        )
    return here


class LabelledParallelEnv(Wrapper):
    """Puts a set of labels in `infos[agent]["labels"]` at reset and at each step that the agent takes part in.

    `label_fn` is one function or a dict from agent to function. It gets the agent's true observation and, if it has
    parameters of those names, the agent's `info`, the environment's `state` and the `agent`. Without one, the labels
    are the environment's own: from its `label_fn` method, or else from its infos.
    """

    def __init__(self, env: Any, label_fn: LabelFunction | Mapping[Any, LabelFunction] | None = None) -> None:
        super().__init__(env)
        for layer in chain(self.env):
            if isinstance(layer, BatchedEnv) and layer.hides_truth:
                name = type(layer).__name__
                raise ValueError(
                    f"{name} is beneath the labeller, which would then label what the attack shows in place of what "
                    f"happened. Put the attack on top: {name}(make_marl_env(env, ...), ...)."
                )
        if (hiding := wrapper_named(self.env, "frameskip", "multiepisode")) is not None:
            _refuse_hidden_steps(hiding)
        base = labels_source(self.inner)
        self._foreign = _adapter(self.inner)
        own = _own_label_fn(base.env if isinstance(base, ForeignEnv) else base)
        self._is_own = label_fn is None and own is not None
        function = own if label_fn is None else label_fn
        functions = [] if function is None else per_agent("label_fn", function, self.possible_agents)
        self._labellers = [_Labeller(each) for each in functions]
        self._needs = {source for labeller in self._labellers for source in labeller.needs} if functions else {"info"}
        self._table = LabelTable([()])
        self._shared: list[int | None] = []
        """For each agent, the number of its function in the workers, if it must be checked there."""

    def _reads_stack(self) -> bool:
        """A function that looks at the stack, or at the instance beneath it, sees only its first world."""
        if self._foreign is None or self._is_own:
            return False
        functions = {id(labeller.function): labeller.function for labeller in self._labellers}
        read = [set(map(id, parts)) for each in functions.values() for parts in environments_read(each)]
        read = [parts for parts in read if not parts.isdisjoint(map(id, chain(self._foreign)))]
        if self._foreign.asked_workers and any(id(self._foreign) not in parts for parts in read):
            raise ValueError(
                "label_fn reads the instance in this process, which stands idle while workers play. Make it the "
                "environment's label_fn method, which runs in the worker, or use workers=0."
            )
        return bool(read)

    def width(self, wanted: int, *, asked: bool = True) -> int:
        return super().width(1 if self._reads_stack() else wanted, asked=asked)

    def reset_batch(self, start: Start) -> Step:
        if start.mask is not None or self._foreign is None:
            return super().reset_batch(start)
        if len(start.seeds) > 1 and self._reads_stack():
            raise ValueError("label_fn reads the environment itself, so it can label only one world at a time.")
        checked = self._foreign.asked_workers and not self._is_own and not self._reads_stack()
        functions = [labeller.function for labeller in self._labellers] if checked else []
        self._shared = [None if remembers_nothing(each) else self._foreign.share(each) for each in functions]
        return super().reset_batch(start)

    def after_reset(self, step: Step, start: Start) -> Step:
        if not self._labellers and step.labels is not None:
            return step
        if start.mask is None:
            return self._labelled(step, step.present, np.zeros(step.present.shape, np.int64))
        assert self.current.labels is not None
        return self._labelled(step, step.present & start.mask[:, None], self.current.labels.copy())

    def after_step(self, step: Step) -> Step:
        if not self._labellers and step.labels is not None:
            return step
        return self._labelled(step, step.present, np.zeros(step.present.shape, np.int64))

    def _labelled(self, step: Step, wanted: np.ndarray, ids: np.ndarray) -> Step:
        rows = {world: row for world, row in enumerate(wanted.tolist()) if any(row)}
        states = self.inner.states(list(rows)) if "state" in self._needs and rows else [None] * len(rows)
        self._check_evidence(step, wanted, states)
        for (world, row), state in zip(rows.items(), states, strict=True):
            observations = self.inner.observations(world) if "obs" in self._needs else {}
            infos = self.inner.infos(world) if "info" in self._needs else {}
            functions, absent = self._functions(world), self._foreign.worlds[world].absent if self._foreign else ()
            for a, agent in enumerate(self.layout.agents):
                if row[a]:
                    known = {"info": infos.get(agent) or {}, "state": state, "agent": agent}
                    if agent in observations:
                        known["obs"] = observations[agent]
                    labels = ABSENT if agent in absent else self._labels_of(a, functions, known, step.t[world])
                    ids[world, a] = self._table.intern(labels)
        self._table, ids = self._table.renewed(ids)
        return step.replace(labels=ids, label_table=self._table)

    def _functions(self, world: int) -> list[LabelFunction]:
        if self._is_own and self._foreign is not None:
            # A method may read the attributes of its instance, so each world is labelled by its own.
            return per_agent("label_fn", self._foreign.worlds[world].env.label_fn, self.possible_agents)
        functions = [labeller.function for labeller in self._labellers]
        if self._shared and self._foreign and isinstance(remote := self._foreign.worlds[world], RemoteWorld):
            pairs = zip(functions, self._shared, strict=True)
            return [each if n is None else functools.partial(_agreed, each, remote, n) for each, n in pairs]
        return functions

    def _check_evidence(self, step: Step, wanted: np.ndarray, states: list[Any]) -> None:
        """Refuse to label where a violation could go unseen. Every comparison with NaN is false, so it looks safe."""
        if "obs" in self._needs and some(nan := np.isnan(step.obs)) and some(unknown := nan & wanted[:, :, None]):
            _, a, _ = np.argwhere(unknown)[0]
            raise ValueError(f"The observation of {self.layout.agents[a]!r} holds NaN, so it cannot be labelled.")
        if any(isinstance(state, np.ndarray) and np.count_nonzero(state != state) for state in states):
            raise ValueError("The environment's state holds NaN, so it cannot be labelled.")
        if self._foreign is not None and any(world.hides_steps() for world in self._foreign.worlds):
            _refuse_hidden_steps(self._foreign.env)

    def _labels_of(self, a: int, functions: list[LabelFunction], known: dict[str, Any], t: int) -> frozenset[str]:
        agent = known["agent"]
        if not functions:
            if "labels" not in known["info"]:
                raise ValueError(
                    f"There are no labels for {agent!r} {f'at step {t}' if t else 'at reset'}, so its cost is "
                    "unknown. Pass label_fn=, or have the environment put a set under infos[agent]['labels'] at "
                    "reset and at every step."
                )
            return label_set(known["info"]["labels"], f"infos[{agent!r}]['labels']")
        labeller = self._labellers[a]
        if "obs" in labeller.needs and "obs" not in known:
            raise ValueError(
                f"The environment gave no observation for {agent!r} on its last step, so that step cannot be "
                "labelled. Return one, or label from `info` or `state` alone."
            )
        try:
            by_name = {name: known[source] for name, source in labeller.by_name.items()}
            return label_set(functions[a](*[known[source] for source in labeller.by_place], **by_name), "label_fn")
        except Exception as error:
            error.add_note(
                f"Raised by label_fn for {agent!r} {f'at step {t}' if t else 'at reset, which is labelled too'}."
            )
            raise

    def infos(self, world: int) -> ByAgent:
        infos, step = self.inner.infos(world), self.current
        if step is not self.inner.last:
            assert step.labels is not None
            labels = step.labels[world].tolist()
            for a, agent in self.layout.among(step.present, world):
                info = infos[agent] = infos.get(agent) or {}
                info["labels"] = set(self._table.sets[labels[a]])
        return infos
