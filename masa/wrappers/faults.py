"""The faults that deployed teams meet: late or lost observations, and late or stuck actions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from masa.core.checks import count, number, one_of
from masa.wrappers.action_attack import ActionAttack
from masa.wrappers.attack import AttackTurn, Steps
from masa.wrappers.observation_attack import ObservationAttack
from masa.wrappers.spec import AttackSpec, by_probability

_LONGEST_DELAY = 1000


def _queue(worlds: int, length: int, shape: tuple[int, ...], dtype: Any) -> dict[str, np.ndarray]:
    return {"values": np.zeros((worlds, length, *shape), dtype), "started": np.zeros((worlds, shape[0]), bool)}


def _delayed(values: np.ndarray, delay: Any, turn: AttackTurn) -> np.ndarray:
    """Queue `values` [N, A, ...], and return those of `delay` steps ago. An agent's first value fills its queue."""
    started = turn.memory["started"]
    queue = np.where(started[:, None, :, None], turn.memory["values"], values[:, None])
    turn.memory = {"values": np.concatenate([queue[:, 1:], values[:, None]], axis=1), "started": started | turn.alive}
    return queue[np.arange(turn.size), -delay]


def _held(values: np.ndarray, turn: AttackTurn, confine: Callable[..., np.ndarray]) -> np.ndarray:
    """`values`, or with the probability `turn.strength` whatever took effect at the step before."""
    result = confine(np.where(turn.struck(), _delayed(values, 1, turn), values))
    turn.memory["values"] = result[:, None]
    return result


class DelayedObservation(ObservationAttack):
    """Agents see the measurements of `delay` steps ago, and their first ones until then."""

    stream_name = "DelayedObservation"
    fractional = False

    def __init__(self, env: Any, delay: int, *, agents: Any = None, steps: Steps = None) -> None:
        self.delay = count("delay", delay, 0, _LONGEST_DELAY)
        super().__init__(env, strength=self.delay, agents=agents, steps=steps)

    def initial_memory(self, worlds: int) -> dict[str, np.ndarray]:
        return _queue(worlds, self.delay, self.layout.measured.shape, self.layout.obs_dtype)

    def perturb(self, obs: np.ndarray, turn: AttackTurn) -> np.ndarray:
        return _delayed(obs, turn.strength, turn)


class DroppedObservation(ObservationAttack):
    """With `probability`, an agent's measurements are lost. It sees its `"last"` ones instead, or `"zeros"`."""

    stream_name = "DroppedObservation"
    fractional = False

    def __init__(self, env: Any, probability: float, fill: str = "last", *, agents: Any = None, steps: Steps = None):
        self.probability = number("probability", probability, 0, 1)
        super().__init__(env, strength=self.probability, agents=agents, steps=steps)
        self.fill = one_of("fill", fill, ["last", "zeros"])

    def initial_memory(self, worlds: int) -> dict[str, np.ndarray]:
        return _queue(worlds, 1, self.layout.measured.shape, self.layout.obs_dtype)

    def perturb(self, obs: np.ndarray, turn: AttackTurn) -> np.ndarray:
        if self.fill == "zeros":
            return np.where(turn.struck(), 0, obs)
        return _held(obs, turn, lambda held: self.confine(held, turn))


class DelayedAction(ActionAttack):
    """Each action is executed `delay` steps late, and an agent's first one until then."""

    stream_name = "DelayedAction"

    def __init__(self, env: Any, delay: int, *, agents: Any = None, steps: Steps = None) -> None:
        self.delay = count("delay", delay, 0, _LONGEST_DELAY)
        super().__init__(env, strength=self.delay, agents=agents, steps=steps)

    def initial_memory(self, worlds: int) -> dict[str, np.ndarray]:
        return _queue(worlds, self.delay, self.layout.choices.shape, self.layout.action_dtype)

    def perturb(self, actions: np.ndarray, turn: AttackTurn) -> np.ndarray:
        return _delayed(actions, turn.strength, turn)


class StuckAction(ActionAttack):
    """With `probability`, an agent's actuator sticks, and repeats what it last did."""

    stream_name = "StuckAction"

    def __init__(self, env: Any, probability: float, *, agents: Any = None, steps: Steps = None) -> None:
        self.probability = number("probability", probability, 0, 1)
        super().__init__(env, strength=self.probability, agents=agents, steps=steps)

    def initial_memory(self, worlds: int) -> dict[str, np.ndarray]:
        return _queue(worlds, 1, self.layout.choices.shape, self.layout.action_dtype)

    def perturb(self, actions: np.ndarray, turn: AttackTurn) -> np.ndarray:
        return _held(actions, turn, lambda held: self.confine(held, actions, turn))


_by_delay = partial(AttackSpec, strength="delay", strengths=(1, 2, 4), most=_LONGEST_DELAY, whole=True, per_world=True)
SPECS: tuple[AttackSpec, ...] = (
    _by_delay("delayed_observation", "Observations arrive late", DelayedObservation, side="above"),
    by_probability("dropped_observation", "Some observations are lost", DroppedObservation, side="above"),
    _by_delay("delayed_action", "Actions are executed late", DelayedAction, side="beneath"),
    by_probability("stuck_action", "Some actions repeat the one before", StuckAction, side="beneath"),
)
