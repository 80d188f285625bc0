"""One instance of somebody else's ParallelEnv, read into arrays."""

import copy
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.utils import EzPickle

from masa.core.agent_spaces import AgentSpaces
from masa.core.batched import BatchedEnv, chain
from masa.core.checks import plain, unknown
from masa.core.step import Step

_RESULTS = ("observations", "rewards", "terminations", "truncations", "infos")


def wrapper_named(env: Any, *names: str) -> Any:
    """The outermost part of `env` whose class name, without case or separators, begins with one of `names`.

    PettingZoo and SuperSuit have several classes for each wrapper, and importing SuperSuit to compare is slow.
    """
    return next((each for each in chain(env) if plain(type(each).__name__).startswith(names)), None)


def detached(value: Any) -> Any:
    """`value` in containers and arrays of its own, since many environments write each step into the same ones."""
    if type(value) is dict:
        return {key: detached(each) for key, each in value.items()}
    if isinstance(value, np.ndarray) or type(value) is set:
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(map(detached, value))
    if isinstance(value, dict):
        twin = copy.copy(value)
        twin.update({key: detached(each) for key, each in value.items()})
        return twin
    return value


class ForeignWorld:
    """Keeps what the environment last returned, both as it came and as a one-world `Step`."""

    def __init__(self, env: Any, layout: AgentSpaces) -> None:
        self.env, self.layout = env, layout
        ours = [each for each in chain(env) if isinstance(each, BatchedEnv)]
        self.nested = ours[0] if ours else None
        """The outermost of our own layers inside the foreign wrapper, if there is one."""
        self._holds_truth = any(each.ledger or each.is_attack for each in ours)
        # EzPickle rebuilds an environment from its arguments, so a copy must play the episode again.
        self._forgets = any(isinstance(each, EzPickle) for each in chain(env))
        # Beneath an adapter of ours the instance may be idle, while another plays in a worker.
        self._adapter: Any = next((each for each in ours if "_pool" in vars(each)), None)
        wrapper = wrapper_named(env, "blackdeath")
        is_beneath = any(each is wrapper for each in chain(self._adapter))
        self._mortal: Any = None if is_beneath else getattr(wrapper, "env", None)
        self.absent: set[Any] = set()
        """The agents that took no part in the latest step, though a black-death wrapper shows them."""
        self._history: list[np.ndarray] = []
        self._flags: list[Any] = []
        self._behind = self._unread = False
        self.step: Step | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _behind=state["_forgets"] and state["step"] is not None)

    def reset_batch(self, seed: int, options: dict[str, Any] | None) -> None:
        result = self.env.reset(seed=seed, options=options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], Mapping)):
            raise TypeError(f"reset() of {self.env} must return (observations, infos), two dicts; got {result!r}.")
        self.observations, self.infos = result[0], result[1] or {}
        self.outcome: tuple[Any, Any, Any] = ({}, {}, {})
        self._options, self._history, self._behind = options, [], False
        self.absent, self._unread = set(), False
        self._seen = [False] * len(self.layout.agents)
        self._nested_seed = self.nested and self.nested.current.seeds[0]
        self.step = self._read(None, np.array([seed]))
        if not self.step.running[0]:
            raise ValueError(f"{self.env} has no agents after reset(). It must set `agents` there.")

    def step_batch(self, actions: np.ndarray) -> None:
        last = self.caught_up().step
        assert last is not None
        if not last.running[0]:
            nobody, nothing = np.zeros_like(last.alive), np.zeros_like(last.reward)
            cost = None if last.cost is None else nothing
            self.step = last.replace(reward=nothing, present=nobody, terminated=nobody, truncated=nobody, cost=cost)
            return
        self.check_intact()
        absent = set() if self._mortal is None else set(self._mortal.possible_agents) - set(self._mortal.agents)
        result = self.env.step(self.layout.decode_actions(actions, last.alive[0].tolist()))
        self.absent, self._unread = absent and absent - set(self._mortal.agents), True
        if self._adapter is not None:
            self.absent |= self._adapter.worlds[0].absent
        if not (isinstance(result, tuple | list) and len(result) == 5):
            found = f"{len(result)} values" if isinstance(result, tuple | list) else type(result).__name__
            raise TypeError(f"step() of {self.env} returned {found}. It must return {', '.join(_RESULTS)}.")
        for name, value in zip(_RESULTS, (*result[:4], result[4] or {}), strict=True):
            if type(value) is not dict and not isinstance(value, Mapping):
                raise TypeError(f"The {name} from step() of {self.env} must be a dict by agent, not {value!r}.")
        self.observations, self.outcome, self.infos = result[0], tuple(result[1:4]), result[4] or {}
        if self._forgets:
            self._history.append(actions.copy())
        self.step, self._unread = self._read(last, last.seeds), False

    def check_intact(self) -> None:
        if self._unread:
            raise RuntimeError(f"The last step of {self.env} could not be read, so its costs are lost. Call reset().")

    def hides_steps(self) -> bool:
        """Whether a foreign wrapper has stepped or reset one of our layers more often than it has shown."""
        if self.nested is None or self.step is None:
            return False
        inner = self.nested.current
        return bool(inner.t[0] > self.step.t[0] or inner.seeds[0] != self._nested_seed)

    def picture(self) -> np.ndarray | None:
        if getattr(self.env, "render_mode", None) == "rgb_array":
            return np.array(self.env.render())
        return None if self.nested is None else self.nested.picture(0)

    def caught_up(self) -> "ForeignWorld":
        """Bring a copy whose environment lost its state back to where the original was."""
        if self._behind and self.step is not None:
            original, history = self.step, self._history
            self.reset_batch(int(original.seeds[0]), self._options)
            for actions in history:
                self.step_batch(actions)
            if not np.array_equal(self.step.obs, original.obs, equal_nan=True):
                self.step, self._history, self._behind = original, history, True
                raise RuntimeError(
                    f"{self.env} loses its state when copied and does not repeat an episode from its seed. "
                    "Call reset() on the copy."
                )
        return self

    def _read(self, last: Step | None, seeds: np.ndarray) -> Step:
        layout, (rewards, terminations, truncations) = self.layout, self.outcome
        obs = np.zeros((1, len(layout.agents), layout.obs_size), layout.obs_dtype)
        legal = layout.encode_observations(self.observations, self.infos, obs[0])
        listed = set(self.env.agents)
        for agent in listed.difference(layout.index):
            raise ValueError(f"{unknown('agent', agent, layout.agents)} List every agent in possible_agents.")
        acted = [False] * len(layout.agents) if last is None else last.alive[0].tolist()
        flags, reward = [], []
        for a, agent in enumerate(layout.agents):
            ended, cut = bool(terminations.get(agent)), bool(truncations.get(agent))
            alive = agent in listed and not (ended or cut)
            fleeting = (ended or cut) and not self._seen[a] and agent in self.observations
            present = acted[a] or alive or fleeting
            self._seen[a] |= present
            if alive and agent not in self.observations:
                raise ValueError(f"{self.env} gave no observation for {agent!r}, which is in its `agents`.")
            flags.append((present, alive, present and not alive and (ended or not cut), present and cut and not ended))
            reward.append(self._reward(agent, rewards.get(agent, 0.0)))
        if last is None or flags != self._flags:  # most steps repeat those of the step before
            columns = np.array([flags]).transpose(2, 0, 1).copy()
            self._flags, self._flag_arrays = flags, (*columns, columns[1].any(axis=1))
        present, alive, terminated, truncated, running = self._flag_arrays
        rewarded = np.array([reward])
        step = Step(
            *(obs, None if legal is None else legal[None], rewarded),
            *(rewarded if last is None else last.returns + rewarded, present, alive, terminated, truncated),
            *(running, np.zeros(1, np.int64) if last is None else last.t + 1, seeds, seeds),
        )
        step.statistics = None if self.nested is None else self.nested.current.statistics
        return self._with_nested_truth(step, last) if self._holds_truth else step

    def _reward(self, agent: Any, reward: Any) -> float:
        if isinstance(reward, float) and math.isfinite(reward):
            return reward
        value = reward.item() if isinstance(reward, np.ndarray) and reward.size == 1 else reward
        if not hasattr(value, "__float__") or np.ndim(value) or not math.isfinite(value):
            raise ValueError(f"{self.env} gave {agent!r} the reward {reward!r}. A reward must be one finite number.")
        return float(value)

    def _with_nested_truth(self, step: Step, last: Step | None) -> Step:
        """Take returns and costs from our layers inside, whatever the foreign wrapper shows of them."""
        assert self.nested is not None
        inner = self.nested.current
        if inner.seeds[0] != self._nested_seed or self.nested.layout.agents != self.layout.agents:
            raise RuntimeError(
                f"{type(self.env).__name__} resets the stack inside it during an episode, or changes its agents, so "
                "returns and costs would be lost. Put that wrapper beneath make_marl_env."
            )
        cost = inner.spent if last is None or inner.spent is None else inner.spent - last.spent
        return step.replace(returns=inner.returns, cost=cost, spent=inner.spent, charges=inner.charges)
