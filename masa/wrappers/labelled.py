"""The layer that says what happened to each agent."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from masa.adapters.foreign import ForeignEnv
from masa.adapters.translated import refuse_hidden_labels
from masa.adapters.world import declared, has_own, wrapper_named
from masa.constraints.agent_functions import PAST, SOURCES, AgentFunctions, Transition, check_executed, moment
from masa.core.batched import BatchedEnv, ByAgent, chain
from masa.core.labels import ABSENT, UNLABELLED, UNSAFE, LabelTable, checked_cost, label_set
from masa.core.step import Start, Step
from masa.wrappers.base import Wrapper, innermost

LabelFunction = Callable[..., Any]


class NoLabelsError(ValueError):
    """An environment gives neither labels nor costs, and the user has given no function."""


def labels_source(layer: BatchedEnv) -> BatchedEnv:
    """The first labeller beneath our other wrappers or, failing that, the environment itself."""
    while isinstance(layer, Wrapper) and not isinstance(layer, LabelledParallelEnv):
        layer = layer.inner
    return layer


def _refuse_hidden_steps(wrapper: Any) -> NoReturn:
    raise RuntimeError(
        f"{type(wrapper).__name__} skips steps or joins episodes beneath the labeller, so violations would go "
        "uncounted. Put it above make_marl_env."
    )


class LabelledParallelEnv(Wrapper):
    """Puts a set of labels in `infos[agent]["labels"]` at reset and at each step that the agent takes part in.

    `label_fn` is one function or a dict from agent to function. It gets the agent's true observation and, if it has
    parameters of those names, the agent's `info`, `previous_obs` and executed `action`, the environment's `state`, the
    `agent`, and its world's `env`. One that asks for `action` or `previous_obs` is not called at reset. Without a
    function, the labels are the environment's own: from its `label_fn` method, or else from its infos. Where those hold
    only a `cost`, a step that has one is labelled `unsafe`. To have neither is an error, unless labels are `optional`.
    """

    def __init__(
        self, env: Any, label_fn: LabelFunction | Mapping[Any, LabelFunction] | None = None, *, optional: bool = False
    ) -> None:
        super().__init__(env)
        self.optional = optional
        self.found_none = False
        """Whether a step has gone without its optional labels."""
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
        owner: Any = base.env if isinstance(base, ForeignEnv) else base
        self.labels_given = label_fn is not None
        """Whether the user has replaced the environment's labels."""
        self.from_costs = False
        """Whether the labels only say where the environment's infos hold a cost."""
        self._labellers: AgentFunctions | None = None
        # A label_fn that a wrapper forwards belongs to an inner environment, whose observations may have another form.
        if self.labels_given or has_own(owner, "label_fn"):
            function, own = (
                label_fn if self.labels_given else owner.label_fn,
                not self.labels_given and owner is not base,
            )
            self._labellers = AgentFunctions(function, "label_fn", SOURCES, self.possible_agents, own)
            self.functions = self._labellers.shared
        self._has_hidden_labels = any(has_own(x, "label_fn") for x in chain(owner) if not isinstance(x, BatchedEnv))
        self._needs = self._labellers.needs & PAST if self._labellers else set()
        check_executed(self._needs, self.inner)
        self._stale_label = declared(self.inner, "stale_label") if self.labels_given else None
        self._table = LabelTable([()])
        self._past: Transition | None = None

    def before_step(self, actions: np.ndarray) -> np.ndarray:
        if self._needs:
            self._past = Transition.of(self.inner, actions, observations="previous_obs" in self._needs)
        return actions

    def after_reset(self, step: Step, start: Start) -> Step:
        self._past = None
        if start.mask is None or (self._labellers is None and step.labels is not None):
            return self.after_step(step)
        assert self.current.labels is not None
        return self._labelled(step, step.present & start.mask[:, None], self.current.labels.copy())

    def after_step(self, step: Step) -> Step:
        if self._labellers is None and step.labels is not None:
            return step
        return self._labelled(step, step.present, np.zeros(step.present.shape, np.int64))

    def _labelled(self, step: Step, wanted: np.ndarray, ids: np.ndarray) -> Step:
        if self._labellers is None and self.optional and not self.has_instances and "cost" not in self.quantities:
            self.found_none |= bool(step.t.any())  # the arrays hold neither, so there is no need to read every info
            ids[wanted] = self._table.intern(UNLABELLED)
            return step.replace(labels=ids, label_table=self._table)
        for world, frame in enumerate(self.inner.frames if self.has_instances else ()):
            if frame.hides_steps:
                _refuse_hidden_steps(innermost(self).env)
            if frame.absent:
                absent, wanted = self.layout.mask_of(frame.absent) & wanted[world], wanted.copy()
                ids[world, absent], wanted[world, absent] = self._table.intern(ABSENT), False
        if self._labellers:
            found, source = self._labellers.results(self.inner, step, wanted, self._past), "label_fn"
        else:
            found, source = self._in_infos(step, wanted), "infos[agent]['labels']"
        if self._needs:
            ids[wanted] = self._table.intern(UNLABELLED)
        intern, stale = self._table.intern, self._stale_label
        for world, a, labels in found:
            labels = label_set(labels, source)
            if stale and stale in (own := self._beneath(step, world, a)):
                labels = labels.union(own)  # the function was shown nothing true of this step
            ids[world, a] = intern(labels)
        self._table, ids = self._table.renewed(ids)
        return step.replace(labels=ids, label_table=self._table)

    def _beneath(self, step: Step, world: int, a: int) -> Any:
        """An agent's labels from the environment. Only its infos bring them through somebody else's wrapper."""
        if step.labels is None or step.label_table is None:
            return self.inner.infos(world).get(self.layout.agents[a], {}).get("labels", ())
        return step.label_table.sets[step.labels[world, a]]

    def _in_infos(self, step: Step, wanted: np.ndarray) -> Iterator[tuple[int, int, Any]]:
        """An environment that gives costs alone has none at reset, so having neither shows only at a step."""
        for world in np.flatnonzero(wanted.any(axis=1)).tolist():
            infos, t = self.inner.infos(world), step.t[world]
            own = [(a, agent, infos.get(agent) or {}) for a, agent in self.layout.among(wanted, world)]
            if not step.t.any():
                self.from_costs = not any("labels" in info for _, _, info in own)
            for a, agent, info in own:
                if "labels" in info and not self.from_costs:
                    yield world, a, info["labels"]
                elif "labels" not in info and self.from_costs and "cost" in info:
                    if self._has_hidden_labels:  # its costs alone could pass an episode that it calls unsafe
                        refuse_hidden_labels(agent)
                    yield world, a, [UNSAFE] * (checked_cost(info["cost"], f"infos[{agent!r}]['cost']") > 0)
                elif "labels" not in info and self.from_costs and (self.optional or not t):
                    self.found_none |= bool(t)
                    yield world, a, UNLABELLED
                else:
                    raise NoLabelsError(
                        f"There are no labels for {agent!r} {moment(t * ('labels' not in info))}, so its cost is "
                        "unknown. Pass label_fn=, or have the environment put a set under infos[agent]['labels'] at "
                        "reset and at every step, or a number under infos[agent]['cost'] at every step."
                    )

    def infos(self, world: int) -> ByAgent:
        infos, step = self.inner.infos(world), self.current
        if step is not self.inner.last:
            assert step.labels is not None
            labels = step.labels[world].tolist()
            for a, agent in self.layout.among(step.present, world):
                info = infos[agent] = infos.get(agent) or {}
                info["labels"] = set() if (own := self._table.sets[labels[a]]) == UNLABELLED else set(own)
        return infos
