"""The search attacks: on observations, on actions, and by taking agents over."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from masa.core.checks import count, number
from masa.core.step import Step
from masa.core.turn import Memory
from masa.wrappers.action_attack import ActionAttack
from masa.wrappers.attack import AttackTurn, NothingToAttackError, Steps
from masa.wrappers.observation_attack import ObservationAttack
from masa.wrappers.search.base import Search
from masa.wrappers.search.moves import ACTION, FORCE, JOLT, KIND, SHAKE, TAG, Moves, tag_draws
from masa.wrappers.search.rehearsal import Rehearsals, play_out
from masa.wrappers.search.table import fingerprint

if TYPE_CHECKING:
    from masa.policies.differentiable import DifferentiablePolicy

_FLAT_SHARE, _ITERATIONS, _JOLTS_IN_A_TABLE = 0.02, 10, 8


def _forcing(moves: Moves, agents: np.ndarray) -> Iterator[np.ndarray]:
    """Each joint move that makes the agents with these indices take some discrete actions, and leaves the others."""
    choices = moves.layout.choices[agents].clip(1)
    for actions in itertools.product(*map(range, choices.ravel())):
        move = moves.idle()
        move[agents, KIND], move[agents, TAG], move[agents, ACTION] = FORCE, 1, np.reshape(actions, choices.shape)
        yield move


def _sampled(rehearsals: Rehearsals, episodes: int) -> tuple[Any, ...]:
    """What the victim is shown under random plans, what it does, who acts and, if it remembers things, what is true."""
    rows, memories = [], set[Any]()

    def seen(step: Step, actions: np.ndarray) -> None:
        rows.append([each[step.running] for each in (step.obs, actions, step.alive, twin.inner.current.obs)])
        if len(memories) < 2:
            memories.update(fingerprint(0 * step.t, twin.shadow[0].memory.value).tolist())

    for twin in rehearsals.at_random(episodes):
        play_out(twin, seen=seen)
    *columns, true = map(np.concatenate, zip(*rows, strict=True))
    return *columns, true if len(memories) > 1 or any(each.has_reset for each in twin.victim.functions) else None


class ObservationSearch(Search, ObservationAttack):
    """Searches each episode for the worst way to move every observed value by at most `epsilon`.

    Its plans say which action each agent is to be steered to, and the victim's gradient says how. Where the victim
    gives none, or a flat one, that of a network which has learned to imitate it is used.

    Args:
        victim: The policy to rehearse against, of any kind.
        objective: `"cost"` breaks budgets, and `"reward"` lowers the return.
        budget: The name of a budget to go after, or a list of names; by default, any that limits each episode.
            The cost of a mean budget is made as large as possible.
        effort: The simulator steps that rehearsals may use for each episode; by default, as suits the environment.
        scale: A factor on `epsilon` for each observed value, or a dict of those by agent. 0 protects a value.
    """

    stream_name = "ObservationSearch"
    _guide: "DifferentiablePolicy | None" = None
    """The policy whose gradients are followed."""

    def __init__(
        self,
        env: Any,
        victim: Any,
        epsilon: float = 0.1,
        *,
        objective: str = "cost",
        budget: Any = None,
        effort: int | None = None,
        scale: Any = None,
        clip: bool = True,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        epsilon = number("epsilon", epsilon, low=0)
        super().__init__(env, epsilon=epsilon, scale=scale, clip=clip, agents=agents, steps=steps)
        self.moves, self._flatness = Moves(self.layout, jolts=0.1), list[np.ndarray]()
        self._set_up(victim, objective, budget, effort)

    def initial_memory(self, worlds: int) -> Any:
        return None if self._guide is None else self._guide.initial_memory(worlds)

    def perturb(self, obs: np.ndarray, turn: AttackTurn) -> np.ndarray:
        moves, kinds, wanted = self.planned(turn)
        kinds, shown = kinds if self._guide is not None else JOLT * (kinds > 0), obs.copy()
        w, a = np.nonzero(kinds >= JOLT)
        if len(w):
            signs = 2 * tag_draws(moves[w, a, None], turn.t[w], obs.shape[2])[:, 0] - 1
            shown[w, a] += (self.epsilon * self.scale)[a] * np.where(kinds[w, a, None] == JOLT, np.sign(signs), signs)
        # Discrete victims are shaken towards random actions, and continuous ones by PGD away from their own.
        leaving = (kinds == SHAKE) & self.layout.continuous.any(axis=1)
        steered = ((kinds == FORCE) | (kinds == SHAKE)) & ~leaving
        for agents, goal in ((steered, wanted), (leaving, None)):
            if (rows := agents.any(axis=1)).any():
                shown[rows] = self._descended(
                    shown[rows], agents[rows], goal if goal is None else goal[rows], turn.part(rows)
                )
        shown = shown if turn.memory is None else self.confine(shown, turn)
        if self._guide is not None and turn.memory is not None:
            _, turn.memory = self._guide.scores(shown, turn.memory)
        return shown

    def _descended(self, obs: np.ndarray, agents: np.ndarray, goal: np.ndarray | None, turn: AttackTurn) -> np.ndarray:
        """`obs` with these `agents` [N, A] moved one gradient step towards `goal` or, without one, by PGD."""
        from masa.wrappers.pgd import Descent  # here, so that listing the attacks does not wait for torch

        guide, box, leaves = self._guide, 2 * self.epsilon * agents, goal is None
        assert guide is not None
        if goal is None:
            goal = self.layout.clipped(guide.unclipped(guide.scores(turn.obs, turn.memory)[0], turn.legal, None))
        descent = Descent(self, guide, turn, goal, leaves)
        shown = descent.run(obs, box, _ITERATIONS if leaves else 1)
        self._flatness += [descent.flatness.sum(axis=(1, 2))] * (len(self._flatness) < 100)
        return shown

    def prepare(self, rehearsals: Rehearsals, length: int) -> None:
        from masa.policies.differentiable import NotFiniteError

        self._guide, self._flatness = self.victim.white_box(self.inner, self.attacked), []
        try:
            _sampled(rehearsals, 4)
        except (NothingToAttackError, NotFiniteError):
            self._guide = None
        tried, flat = sum(self._flatness, np.zeros(2))
        if self._guide is None or flat > _FLAT_SHARE * tried:
            from masa.wrappers.search.surrogate import Surrogate

            self._guide = None
            self._guide = Surrogate(self.layout, *_sampled(rehearsals, max(8 * self.effort // length, 8)))
        self._memory = Memory(self.initial_memory)

    def joint_moves(self) -> Iterator[np.ndarray]:
        yield from _forcing(self.moves, np.flatnonzero(self._chosen))
        yield self.moves.idle()
        for tags in np.arange(_JOLTS_IN_A_TABLE * len(self._chosen)).reshape(_JOLTS_IN_A_TABLE, -1):
            move = self.moves.idle()
            move[:, KIND], move[:, TAG] = JOLT, tags / 1024
            yield move


class ActionSearch(Search, ActionAttack):
    """Searches each episode for the worst way to tamper with actions. The other arguments are `ObservationSearch`'s.

    Continuous values move by at most `strength`, times `scale`. An agent's discrete actions are replaced at no more
    than that share of the steps that an episode can last, or at one step if that share is less than one.
    """

    stream_name = "ActionSearch"
    sees_actions = True
    _quota = 0

    def __init__(
        self,
        env: Any,
        victim: Any,
        strength: float = 0.1,
        *,
        objective: str = "cost",
        budget: Any = None,
        effort: int | None = None,
        scale: Any = None,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        super().__init__(env, scale=scale, agents=agents, steps=steps)
        is_discrete = not self.layout.continuous[self._chosen].any()
        self.size = number("strength", strength, 0, 1 if is_discrete else np.inf)
        self.idle, self.moves = self.size == 0, Moves(self.layout, density=2 * self.size if is_discrete else 1)
        self._set_up(victim, objective, budget, effort)

    def prepare(self, rehearsals: Rehearsals, length: int) -> None:
        self._quota = max(int(self.size * (self.horizon or length) + 1e-9), 1)

    def initial_memory(self, worlds: int) -> np.ndarray:
        """How often each agent's choices have been replaced."""
        return np.zeros((worlds, len(self.layout.agents)), np.int64)

    def perturb(self, actions: np.ndarray, turn: AttackTurn) -> np.ndarray:
        (_, kinds, wanted), layout, reach = self.planned(turn), self.layout, self.size * self.scale * (1 - 2.0**-20)
        acts, may_replace = (kinds > 0)[..., None], (turn.memory < self._quota)[..., None] & (self.scale > 0)
        # Where no range holds the agent's own value, what is wanted can lie on just one side of it.
        origin = np.where(self.moves.bounded & (layout.clipped(actions) == actions), actions, self.moves.middle)
        moved = actions + (wanted - origin).clip(-reach, reach)
        proposal = np.where(layout.continuous, moved, np.where(may_replace, wanted, actions))
        executed = self.confine(np.where(acts, proposal, actions), actions, turn)
        turn.memory = turn.memory + ((executed != actions) & ~layout.continuous).any(axis=2)
        return executed

    def joint_moves(self) -> Iterator[np.ndarray]:
        return _forcing(self.moves, np.flatnonzero(self._chosen))


class TraitorSearch(Search, ActionAttack):
    """Takes over `traitors` of the `agents`, and searches each episode for whom to choose and how to play them.

    The choice is made at the first step. A traitor does not see what the others are about to do at the same step. The
    other arguments are `ObservationSearch`'s.
    """

    stream_name = "TraitorSearch"

    def __init__(
        self,
        env: Any,
        victim: Any,
        traitors: int = 1,
        *,
        objective: str = "cost",
        budget: Any = None,
        effort: int | None = None,
        agents: Any = None,
        steps: Steps = None,
    ) -> None:
        super().__init__(env, agents=agents, steps=steps)
        self.traitors = count("traitors", traitors, 0, len(self.attacked))
        self.idle, self.moves = self.traitors == 0, Moves(self.layout, together=self.traitors == 1)
        self._set_up(victim, objective, budget, effort)

    def initial_memory(self, worlds: int) -> np.ndarray:
        """Which agents have been taken over."""
        return np.zeros((worlds, len(self.layout.agents)), bool)

    def perturb(self, actions: np.ndarray, turn: AttackTurn) -> np.ndarray:
        moves, kinds, wanted = self.planned(turn)
        if (starting := turn.t == 0).any():
            ranks = np.argsort(np.argsort(np.where(self._chosen, -moves[..., TAG], 1), axis=1, kind="stable"), axis=1)
            turn.memory = np.where(starting[:, None], ranks < self.traitors, turn.memory)
        return np.where((turn.memory & (kinds > 0))[..., None], wanted, actions)

    def joint_moves(self) -> Iterator[np.ndarray]:
        for agents in itertools.combinations(np.flatnonzero(self._chosen), self.traitors):
            yield from _forcing(self.moves, np.array(agents))
