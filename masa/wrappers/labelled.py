"""The layer that says what happened to each agent."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from masa.core.checks import per_agent
from masa.core.foreign import ForeignEnv
from masa.core.labels import LabelTable, label_set
from masa.core.layer import ByAgent, Layer, chain
from masa.core.step import Start, Step
from masa.core.wrapper import Wrapper

LabelFunction = Callable[..., Any]
_SOURCES = {"obs": "obs", "observation": "obs", "info": "info", "state": "state", "agent": "agent"}


def _arguments(function: LabelFunction) -> tuple[list[str], dict[str, str]]:
    """What to pass a label function by position and by keyword, going by the names of its parameters."""
    positional: list[str] = []
    keywords: dict[str, str] = {}
    for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        # A first parameter called `infos` would be handed the observation, and might never find a violation in it.
        source = _SOURCES.get(name, "obs" if index == 0 and name != "infos" else None)
        required = parameter.default is parameter.empty
        if source is None or parameter.kind is parameter.VAR_KEYWORD:
            if required and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(
                    f"label_fn has a parameter {name!r}. Its parameters can be obs, info, state and agent, where "
                    "obs and info are those of the one agent being labelled."
                )
        elif not required and index > 0 and parameter.default is not None:
            continue  # a bound value, as in `lambda obs, agent=agent: ...`
        elif parameter.kind is parameter.KEYWORD_ONLY or len(positional) < index:
            keywords[name] = source
        else:
            positional.append(source)
    return positional, keywords


class LabelledParallelEnv(Wrapper):
    """Puts a set of labels in `infos[agent]["labels"]` at reset and at each step that the agent takes part in.

    `label_fn` is one function or a dict from agent to function. It gets the agent's true observation and, if it has
    parameters of those names, the agent's `info`, the environment's `state` and the `agent`. Without one, the labels
    are the environment's own: from its `label_fn` method, or else from its infos.
    """

    def __init__(self, env: Any, label_fn: LabelFunction | Mapping[Any, LabelFunction] | None = None) -> None:
        super().__init__(env)
        for layer in chain(self.env):
            if isinstance(layer, Layer) and layer.hides_truth:
                name = type(layer).__name__
                raise ValueError(
                    f"{name} is beneath the labeller, which would then label what the attack shows in place of what "
                    f"happened. Put the attack on top: {name}(make_marl_env(env, ...), ...)."
                )
        foreign = self.inner.env if isinstance(self.inner, ForeignEnv) else None
        # A forwarded label_fn belongs to an inner environment, whose observations may have another form.
        if label_fn is None and inspect.getattr_static(foreign, "label_fn", None) is not None:
            label_fn = self.inner.env.label_fn
        self._functions = None if label_fn is None else per_agent("label_fn", label_fn, self.possible_agents)
        self._arguments = [_arguments(function) for function in self._functions or ()]
        self._needs = {source for by_place, by_name in self._arguments for source in (*by_place, *by_name.values())}
        self._table = LabelTable([()])

    def _begun(self, step: Step, start: Start) -> Step:
        if self._functions is None and step.labels is not None:
            return step
        if start.mask is None:
            return self._labelled(step, step.present, np.zeros(step.present.shape, np.int64))
        assert self.current.labels is not None
        return self._labelled(step, step.present & start.mask[:, None], self.current.labels.copy())

    def after(self, step: Step) -> Step:
        if self._functions is None and step.labels is not None:
            return step
        return self._labelled(step, step.present, np.zeros(step.present.shape, np.int64))

    def _labelled(self, step: Step, wanted: np.ndarray, ids: np.ndarray) -> Step:
        rows = {world: row for world, row in enumerate(wanted.tolist()) if any(row)}
        self._check_evidence(step)
        states = self.inner.states(list(rows)) if "state" in self._needs else [None] * len(rows)
        for (world, row), state in zip(rows.items(), states, strict=True):
            observations = self.inner.observations(world) if "obs" in self._needs else {}
            infos = self.inner.infos(world) if "info" in self._needs or self._functions is None else {}
            for a, agent in enumerate(self.layout.agents):
                if row[a]:
                    labels = self._labels_of(a, observations, infos.get(agent, {}), state, step.t[world])
                    ids[world, a] = self._table.intern(labels)
        self._table, ids = self._table.renewed(ids)
        return step.replace(labels=ids, label_table=self._table)

    def _check_evidence(self, step: Step) -> None:
        """Refuse to label where a violation could go unseen."""
        if "obs" in self._needs and np.count_nonzero(step.obs != step.obs):
            _, a, _ = np.argwhere(np.isnan(step.obs))[0]
            raise ValueError(f"The observation of {self.layout.agents[a]!r} holds NaN, so it cannot be labelled.")
        if isinstance(self.inner, ForeignEnv) and self.inner.nested is not None and self.inner.skips_steps():
            raise RuntimeError(
                f"{type(self.inner.env).__name__} skips steps beneath the labeller, so their violations would go "
                "uncounted. Put it above make_marl_env."
            )

    def _labels_of(self, a: int, observations: ByAgent, info: Any, state: Any, t: int) -> frozenset[str]:
        agent = self.layout.agents[a]
        if self._functions is None:
            if "labels" not in info:
                raise ValueError(
                    f"There are no labels for {agent!r} {f'at step {t}' if t else 'at reset'}, so its cost is "
                    "unknown. Pass label_fn=, or have the environment put a set under infos[agent]['labels'] at "
                    "reset and at every step."
                )
            return label_set(info["labels"], f"infos[{agent!r}]['labels']")
        by_place, by_name = self._arguments[a]
        known = {"info": info, "state": state, "agent": agent}
        if agent in observations:
            known["obs"] = observations[agent]
        elif "obs" in (*by_place, *by_name.values()):
            raise ValueError(
                f"The environment gave no observation for {agent!r} on its last step, so that step cannot be "
                "labelled. Return one, or label from `info` or `state` alone."
            )
        try:
            labels = self._functions[a](*[known[s] for s in by_place], **{n: known[s] for n, s in by_name.items()})
        except Exception as error:
            error.add_note(
                f"Raised by label_fn for {agent!r} {f'at step {t}' if t else 'at reset, which is labelled too'}."
            )
            raise
        return label_set(labels, "label_fn")

    def infos(self, world: int) -> ByAgent:
        infos, step = self.inner.infos(world), self.current
        if step is not self.inner.last:
            assert step.labels is not None
            labels, present = step.labels[world].tolist(), step.present[world].tolist()
            for a, agent in enumerate(self.layout.agents):
                if present[a]:
                    infos.setdefault(agent, {})["labels"] = set(self._table.sets[labels[a]])
        return infos
