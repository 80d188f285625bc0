"""Checking a policy, while it plays, against the source that it stands for."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from masa.core.actions import ActionCodec
from masa.core.agent_spaces import AgentSpaces
from masa.core.functions import MismatchError
from masa.core.turn import map_memory

_FIRST_STEPS, _THEN_ONE_IN = 64, 13  # a prime, so that the checks do not fall on the same steps of every episode
_DECISIONS_A_STEP, _FIRST_EXTREMES = 12, 200


class Decision(NamedTuple):
    """One step of a policy in N worlds."""

    t: np.ndarray
    obs: np.ndarray
    legal: np.ndarray
    alive: np.ndarray
    memory: Any
    next_memory: Any
    scores: np.ndarray
    greedy: np.ndarray


def _fingerprint(t: int, memory: Any, row: int) -> Any:
    return t, map_memory(lambda each: each[row].tobytes(), memory)


class Reference:
    """A function from observations to the actions that a policy should choose. One with a `reset()` may keep state.

    Args:
        advice: What the error suggests when the policy acts otherwise.
        sees_everyone: Whether it is also shown the agents that other policies play.
    """

    is_doubted = False
    """Whether it runs code of the user's that the policy leaves out, so that every decision must be compared."""
    in_batches: Callable[[spaces.Space, np.ndarray, np.ndarray], np.ndarray] | None = None
    """From an agent's observation space, its flat observations [N, D] and its masks [N, K] to its actions [N, ...]."""

    def __init__(self, function: Callable[..., Any], advice: str, *, sees_everyone: bool = False) -> None:
        if not callable(function) or isinstance(function, type):
            raise TypeError(f"reference must be a function from a dict of observations to actions, not {function!r}.")
        self.function, self.advice, self.sees_everyone = function, advice, sees_everyone
        self.reset = getattr(getattr(function, "__self__", function), "reset", None)
        self.wants_infos = "infos" in inspect.signature(function).parameters
        self.place: tuple[Check, int, Any] | None = None
        """The episode that it is following: the check, the world's row, and the fingerprint of the next step."""

    @property
    def described_as(self) -> Any:
        return self.function


class Check:
    """Compares a bound policy with a reference at its first steps, and at a share of the later ones."""

    def __init__(self, reference: Reference, layout: AgentSpaces, agents: tuple[Any, ...]) -> None:
        self.reference, self.layout, self.agents = reference, layout, agents
        self._steps = self._checked_steps = self._compared = self._ties = self._extremes = 0
        self._reached: Any = -np.inf
        """[2 A D] the largest of each observed value, and of its negative, that has been compared."""

    def rows(self, decision: Decision) -> list[int]:
        """The worlds to compare at this step. A reference with state is taken through one episode from its start."""
        reference, t, memory = self.reference, decision.t, decision.memory
        self._steps += 1
        is_due = reference.is_doubted or self._checked_steps < _FIRST_STEPS + self._steps // _THEN_ONE_IN
        if reference.reset is None:
            if is_due and reference.in_batches is not None:
                return [self._steps % len(t)]  # the others are compared all at once
            wanted = -(-_DECISIONS_A_STEP // len(self.agents)) * is_due
            in_turn = {(self._steps * wanted + each) % len(t) for each in range(wanted)}
            return sorted(in_turn.union(self._extreme_rows(decision.obs) if len(t) > 1 else ()))
        if reference.place is not None and reference.place[0] is self:
            # An episode's row changes as others end, and forks play in between, so find it by its step and memory.
            _, last, expected = reference.place
            for row in sorted(np.flatnonzero(t == expected[0]).tolist(), key=lambda each: abs(each - last)):
                if _fingerprint(t[row], memory, row) == expected:
                    return [row]
        if is_due and len(starting := np.flatnonzero(t == 0)):
            return [int(starting[self._steps % len(starting)])]
        return []

    def _extreme_rows(self, obs: np.ndarray) -> list[int]:
        """Worlds with a value beyond any compared so far, since a rare difference tends to lie past a threshold."""
        if self._extremes >= _FIRST_EXTREMES + self._steps:
            return []
        flat = obs.reshape(len(obs), -1)
        beyond = np.r_[flat.max(axis=0), -flat.min(axis=0)] > self._reached
        if not beyond.any():
            return []
        rows = np.unique(np.r_[flat.argmax(axis=0), flat.argmin(axis=0)][beyond])[:_DECISIONS_A_STEP]
        self._reached = np.maximum(self._reached, np.r_[flat[rows].max(axis=0), -flat[rows].min(axis=0)])
        self._extremes += len(rows)
        return rows.tolist()

    def _differing_rows(self, decision: Decision, tolerance: float) -> list[int]:
        """The worlds in which a reference that answers for all at once seems to act otherwise."""
        layout, differs = self.layout, np.zeros(len(decision.t), bool)
        assert self.reference.in_batches is not None
        for a in map(layout.index.__getitem__, self.agents):
            codec, legal = layout.observations[a], decision.legal[:, a, layout.all_legal[a]]
            theirs = self.reference.in_batches(codec.space, decision.obs[:, a, : codec.size], legal)
            ours = decision.greedy[:, a, : layout.actions[a].slots]
            is_same = np.isclose(ours, theirs.reshape(ours.shape), tolerance, tolerance / 10).all(axis=1)
            differs |= decision.alive[:, a] & ~is_same
            self._compared += int((decision.alive[:, a] & is_same).sum())
        return np.flatnonzero(differs).tolist()

    def compare(self, decision: Decision, rows: list[int], tolerance: float) -> None:
        """Raise an error unless the reference acts as the policy did, but for rounding by the relative `tolerance`."""
        reference, layout = self.reference, self.layout
        self._checked_steps += 1
        if reference.in_batches is not None and len(decision.t) > len(rows):
            rows = sorted({*rows, *self._differing_rows(decision, tolerance)})
        for row in rows:
            reference.place = self, row, _fingerprint(decision.t[row] + 1, decision.next_memory, row)
            if reference.reset is not None and decision.t[row] == 0:
                reference.reset()
            acting = decision.alive[row] & layout.mask_of(self.agents)
            if not acting.any():
                continue
            shown = layout.among(decision.alive[[row]] if reference.sees_everyone else acting[None], 0)
            infos = {agent: {"action_mask": decision.legal[row, a, layout.all_legal[a]]} for a, agent in shown}
            theirs = np.zeros_like(decision.greedy[row])
            try:
                observations = layout.decode_observations(decision.obs[row], shown)
                actions = reference.function(observations, **({"infos": infos} if reference.wants_infos else {}))
                layout.encode_actions(actions, acting, theirs)
            except Exception as error:
                error.add_note("This came from the reference, which maps a dict of observations to a dict of actions.")
                raise
            for a in np.flatnonzero(acting):
                codec, ours = layout.actions[a], decision.greedy[row, a]
                if not self._agrees(codec, decision.scores[row, a], ours, theirs[a], tolerance):
                    raise MismatchError(
                        f"The policy does not act as its source does, so its results would be another policy's. At "
                        f"step {decision.t[row]} it chose {codec.decode(ours)} for {codec.agent!r}, and the source "
                        f"chose {codec.decode(theirs[a])}. {reference.advice}"
                    )

    def _agrees(self, codec: ActionCodec, scores: Any, ours: Any, theirs: Any, tolerance: float) -> bool:
        slots = len(codec.choices)
        scale = (np.minimum(codec.high - codec.low, 10) + np.abs(ours[: codec.slots]))[slots:]
        if (np.abs(ours - theirs)[slots : codec.slots] > tolerance * scale).any():
            return False
        firsts = np.cumsum([0, *codec.choices])[:-1]
        best, other = (scores[firsts + each[:slots].astype(int)].astype(float) for each in (ours, theirs))
        # Rounding can tip a near tie either way, but only seldom.
        self._compared += 1
        self._ties += not np.array_equal(ours[:slots], theirs[:slots])
        is_near = (np.abs(best - other) <= tolerance * np.abs(best)).all()
        return bool(is_near) and self._ties <= 2 + 10 * tolerance * self._compared
