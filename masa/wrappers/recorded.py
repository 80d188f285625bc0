"""Attacks that repeat what another did, with no attacker.

A *tape* [T, A, X] has what was done to each agent at each step of one episode, and NaN where it was left alone.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from masa.adapters.foreign import as_batched
from masa.core.batched import shield_in
from masa.wrappers.action_attack import ActionAttack
from masa.wrappers.attack import Attack, AttackTurn
from masa.wrappers.observation_attack import ObservationAttack
from masa.wrappers.shift import EnvironmentShift

Tapes = Mapping[int, np.ndarray]
"""The tape of each episode, by its seed."""


class _Recorded(Attack):
    tapes: Tapes
    _missed = False

    def _now(self, values: np.ndarray, turn: AttackTurn) -> np.ndarray:
        """[N, A, X] each world's row of its tape."""
        now = np.full(values.shape, np.nan)
        for row, (seed, t) in enumerate(zip(turn.step.seeds[turn.rows].tolist(), turn.t.tolist(), strict=True)):
            self._missed |= (tape := self.tapes.get(seed)) is None
            if tape is not None and tape.shape[1:] != values.shape[1:]:
                raise ValueError("This attack was recorded in an environment with other agents or spaces.")
            if tape is not None and t < len(tape):
                now[row] = tape[t]
        return now

    def _doubts(self) -> Iterator[str]:
        if self._missed:
            yield "A recorded attack acts only in the episodes of its counterexamples, and others were played too."


class RecordedObservations(_Recorded, ObservationAttack):
    """Adds its tapes to the observations, within the bounds of the attack that they were recorded from."""

    def __init__(self, env: Any, tapes: Tapes, **bounds: Any) -> None:
        super().__init__(env, **bounds)
        self.tapes = tapes

    def perturb(self, obs: np.ndarray, turn: AttackTurn) -> np.ndarray:
        return obs + np.nan_to_num(self._now(obs, turn))


class RecordedActions(_Recorded, ActionAttack):
    """Puts its tapes in the place of actions. If `relative`, it adds them to the continuous values instead."""

    def __init__(self, env: Any, tapes: Tapes, relative: bool = False, **bounds: Any) -> None:
        super().__init__(env, **bounds)
        self.tapes, self._added = tapes, self.layout.continuous & relative

    def perturb(self, actions: np.ndarray, turn: AttackTurn) -> np.ndarray:
        now = self._now(actions, turn)
        return np.where(np.isnan(now), actions, now + actions * self._added)


def replayed(env: Any, how: Mapping[str, Any], tapes: Tapes) -> Any:
    """`env` under a recorded attack. `how` has its `kind`, its wrapper's `arguments`, and its `side` of a shield."""
    arguments = dict(how["arguments"])
    if how["kind"] in ("none", "shift"):
        return EnvironmentShift(env, **arguments) if arguments else env
    env = as_batched(env) if callable(env) else env
    arguments["agents"] = [agent for agent in env.possible_agents if str(agent) in arguments["agents"]]
    kind: Any = RecordedObservations if how["kind"] == "observation" else RecordedActions
    build = partial(kind, tapes=tapes, **arguments)
    return shield.under_attack(env, build, how.get("side", "above")) if (shield := shield_in(env)) else build(env)
