"""What the adapters from other interfaces to PettingZoo's have in common."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces, wrappers
from pettingzoo import ParallelEnv

from masa.adapters.world import has_own
from masa.core.batched import ByAgent, chain

_UNDER_ANY_WRAPPER = ("cost_fn", "default_budgets", "teams", "repeatable", "factor_ranges", "max_cycles", "stale_label")
_UNDER_A_TIME_LIMIT = ("label_fn", "deterministic", "state", "state_space")
FORKING = ("get_state", "set_state")
_CHECKERS = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
_COUNTERS = (wrappers.TimeLimit, wrappers.RecordEpisodeStatistics)


def refuse_hidden_labels(agent: Any) -> NoReturn:
    raise ValueError(
        "The environment's label_fn is beneath a wrapper, which may change what it would be shown. Pass label_fn= to "
        "make_marl_env, or give the outermost wrapper a label_fn."
    )


class TranslatedEnv(ParallelEnv):
    """A ParallelEnv that stands for `env`, which has another interface. Its agents are `agent_0` and on."""

    env: Any

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def render(self) -> Any:
        return self.env.render()

    def _adopt_declarations(self, but: Collection[str] = ()) -> None:
        """Declare whatever `env` does that a ParallelEnv may, as far as the wrappers around it leave that true."""
        wanted, found = {*_UNDER_ANY_WRAPPER, *_UNDER_A_TIME_LIMIT, *FORKING}.difference(but), dict[str, Any]()
        for part in chain(self.env):
            found = {name: getattr(part, name) for name in wanted if has_own(part, name)} | found
            if has_own(part, "label_fn"):
                found.setdefault("label_fn", refuse_hidden_labels)
            if type(part) not in _CHECKERS:
                wanted -= {*FORKING} if type(part) in _COUNTERS else {*FORKING, *_UNDER_A_TIME_LIMIT}
        if not inspect.ismethod(found.get("state")):  # Gymnasium's environments often keep an array there
            found.pop("state", None)
        for name in sorted(found):
            setattr(self, name, found[name])

    def _by_agent(self, name: str, values: Any) -> ByAgent:
        agents = self.possible_agents
        if isinstance(values, Mapping):
            keys = agents if agents[0] in values else range(len(agents))
            if values.keys() != set(keys):
                raise ValueError(f"{self.env} gave {name} with the keys {[*values]}. Give a list, in order of agents.")
            values = [values[key] for key in keys]
        if len(values) != len(agents):
            raise ValueError(f"{self.env} gave {len(values)} {name} for its {len(agents)} agents.")
        return dict(zip(agents, values, strict=True))

    def _shared(self, name: str, value: Any) -> ByAgent:
        """Each agent's value, from one for each or from one for all."""
        is_listed = isinstance(value, list | tuple | Mapping) or np.size(value) > 1
        return self._by_agent(name, value) if is_listed else dict.fromkeys(self.possible_agents, value)

    def _infos(self, info: Any) -> ByAgent:
        """Every agent gets the whole info, but only its own part of the entries that masa reads."""
        if not isinstance(info, Mapping) or info.keys() == set(self.possible_agents):
            return self._by_agent("infos", info)
        infos = {agent: dict(info) for agent in self.possible_agents}
        for key in info.keys() & {"cost", "labels", "action_mask"}:
            value = info[key]
            is_split = key == "cost" or isinstance(value, Mapping)
            if is_split or any(np.iterable(each) and not isinstance(each, str) for each in value):
                for agent, own in self._shared(f"entries of info[{key!r}]", value).items():
                    infos[agent][key] = own
            elif key == "labels" and isinstance(value, list | tuple | np.ndarray) and len(value) == len(infos) > 1:
                raise ValueError(
                    f"info['labels'] is {value!r}, which may be a label for each agent or the labels of all. Give a "
                    "list with a set for each agent, or one set for all."
                )
        return infos
