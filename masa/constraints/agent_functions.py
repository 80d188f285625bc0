"""Calling a label or cost function for each agent of each world."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from masa.adapters.foreign import adapter_in
from masa.core.batched import BatchedEnv, ByAgent, chain
from masa.core.checks import per_agent
from masa.core.evidence import holds_nan, screened
from masa.core.functions import UserFunction
from masa.core.purity import attributes_read
from masa.core.step import Step

SOURCES = ("obs", "previous_obs", "action", "info", "state", "agent", "env")
PAST = frozenset({"previous_obs", "action"})
"""A function that asks for one of these is called only for agents that have just acted, and so never at reset."""


class Transition(NamedTuple):
    """What led to a step. Much of it is gone once the step has been taken."""

    before: Step
    actions: np.ndarray
    """[W, A, M] as executed."""
    observations: dict[int, ByAgent]
    """The running worlds' previous observations in their own form, if they were asked for."""

    @classmethod
    def of(cls, env: BatchedEnv, actions: np.ndarray, *, observations: bool) -> "Transition":
        worlds = np.flatnonzero(env.current.running).tolist() if observations else []
        # Built-in environments clip what lies beyond the bounds. Others are handed it as it is.
        executed = actions if env.has_instances else env.layout.clipped(actions)
        return cls(env.current, executed, {world: env.observations(world) for world in worlds})


def check_executed(needs: Collection[str], env: BatchedEnv) -> None:
    """Refuse to show actions to a function if an attack in `env` may yet change them."""
    for layer in chain(env) if "action" in needs else ():
        if isinstance(layer, BatchedEnv) and (layer.is_attack or layer.is_shield):
            raise ValueError(
                f"{type(layer).__name__} is beneath a function that asks for `action`, which might then not be the one "
                "that is executed. Put the attack on top of make_marl_env."
            )


class AgentFunctions:
    """`functions` is one for all agents, or a dict with one for each. `role` and `sources` are as for `UserFunction`.

    With `own`, they belong to somebody else's environment, and each world calls those of its own instance.
    """

    def __init__(self, functions: Any, role: str, sources: Sequence[str], agents: Sequence[Any], own: bool) -> None:
        listed, self.role, self.own = per_agent(role, functions, agents), role, own
        sources = [name for name in sources if not (own and name == "env")]
        distinct = {id(each): UserFunction(each, role, sources) for each in listed}
        self.distinct = list(distinct.values())
        self.of_agent = [distinct[id(each)] for each in listed]
        self.needs = {source for each in self.distinct for source in each.needs}
        self._attributes = {name for each in listed for name in attributes_read(each)}

    @property
    def shared(self) -> list[UserFunction]:
        """The functions that all worlds have in common."""
        return [] if self.own else self.distinct

    def called(self, wanted: np.ndarray, past: Transition | None) -> np.ndarray:
        """[W, A] `wanted`, without the agents that have not just acted where their functions ask about that."""
        if not self.needs & PAST:
            return wanted
        timeless = np.array([not each.needs & PAST for each in self.of_agent])
        return wanted & (timeless if past is None else timeless | past.before.alive)

    def results(self, env: BatchedEnv, step: Step, wanted: np.ndarray, past: Any) -> Iterator[tuple[int, int, Any]]:
        """The world, the agent's index and its function's result, wherever it is `called` in the latest `step`."""
        wanted = self.called(wanted, past)
        measured = {name: env.measure(name).tolist() for name in env.quantities} if "info" in self.needs else {}
        rows = {world: row for world, row in enumerate(wanted.tolist()) if any(row)}
        needs, attributes, agents = self.needs, self._attributes, env.layout.agents
        adapter = adapter_in(env) if self.own or "env" in needs else None
        states = env.states(list(rows)) if "state" in needs and rows else [None] * len(rows)
        # One look at the array is much quicker than a look at each observation.
        is_clean = "obs" in needs and env.layout.all_boxes and not holds_nan(step.obs)
        for (world, row), state in zip(rows.items(), states, strict=True):
            observations = env.observations(world) if "obs" in needs else {}
            infos = env.infos(world) if "info" in needs else {}
            known: dict[str, Any] = {"state": screened(state, "The state", attributes)} if "state" in needs else {}
            if adapter is not None:
                adapter.ask(world, "screen", attributes)
            if "env" in needs:
                known["env"] = env.instance(world)
            for a, agent in enumerate(agents):
                if not row[a]:
                    continue
                known["agent"], function = agent, self.of_agent[a]
                if "obs" in function.needs:
                    seen = observations[agent] if agent in observations else _refuse_unobserved(agent)
                    known["obs"] = seen if is_clean else screened(seen, f"The observation of {agent!r}")
                if "info" in function.needs:
                    info = infos.get(agent) or {}
                    info = {name: each[world][a] for name, each in measured.items()} | info if measured else info
                    known["info"] = screened(info, f"The info of {agent!r}", attributes)
                if "previous_obs" in function.needs:
                    previous = past.observations[world][agent]
                    known["previous_obs"] = screened(previous, f"The previous observation of {agent!r}")
                if "action" in function.needs:
                    known["action"] = env.layout.actions[a].decode(past.actions[world, a])
                if "labels" in function.needs:
                    assert step.label_table is not None and step.labels is not None
                    known["labels"] = step.label_table.sets[step.labels[world, a]]
                try:
                    if self.own and adapter is not None:
                        # Recorded, so that a method which keeps state on its instance has it in a replay too.
                        result = adapter.ask(
                            world, "run_own", self.role, agent, *function.arguments(known), record=True
                        )
                    else:
                        result = function(known)
                except Exception as error:
                    error.add_note(f"Raised by {self.role} for {agent!r} {moment(step.t[world])}.")
                    raise
                yield world, a, result


def moment(t: int) -> str:
    return f"at step {t}" if t else "at reset, which counts too"


def _refuse_unobserved(agent: Any) -> NoReturn:
    raise ValueError(
        f"The environment gave no observation for {agent!r} on its last step, so that step cannot be labelled. "
        "Return one, or label from `info` or `state` alone."
    )
