"""What the search attacks share: finding each episode's moves, and keeping them for the step at hand."""

import functools
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from masa.adapters.foreign import adapter_in
from masa.core.batched import BatchedEnv, functions_in
from masa.core.checks import count
from masa.core.fork import Fork
from masa.core.functions import obstacle
from masa.core.step import Start, Step
from masa.core.turn import Memory
from masa.policies.base import Player, Policy, adversaries_in, as_policy
from masa.wrappers.attack import Attack, AttackTurn
from masa.wrappers.base import innermost
from masa.wrappers.search.aim import Aim
from masa.wrappers.search.evolution import Scores
from masa.wrappers.search.moves import Moves
from masa.wrappers.search.rehearsal import Director, Rehearsals, following, play_out
from masa.wrappers.search.survey import Survey
from masa.wrappers.search.table import fingerprint

_MOST_PLANS_KEPT, _MOST_BYTES_KEPT = 20_000, 50_000_000


class Search(Attack):
    """A subclass sets `moves`, calls `_set_up`, and implements `perturb` by carrying out `planned(turn)`.

    The attacker rehearses an episode on other branches, so it never sees the real episode's draws. Where nothing is
    random, one plan is found before the first step. Otherwise the search goes on from forks as the episode unfolds or,
    in a game with few states, a table of best moves is learned from other episodes.
    """

    rehearses = True
    moves: Moves
    sees_actions = False
    """Whether it chooses its moves after the victim's actions for the step, as between a policy and its actuators."""
    chosen: np.ndarray | None = None
    """[W, A, M] those actions, while it chooses."""
    shadow: tuple[Player, ...] = ()
    """A copy of the victim at play in this layer, where there is a rehearsal or its memory is needed."""
    _director: Director | None = None
    """Set in the twin that plays a rehearsal, which follows it and does not search."""
    _elites: Any = None
    """[W, ELITES, L, A, 2 + M] each world's best plans."""
    _now: Any = None
    """[W, A, 2 + M] the moves for the coming step."""

    def _set_up(self, victim: Any, objective: str, budget: Any, effort: int | None) -> None:
        policy, self.aim = as_policy(victim), Aim(self, objective, budget)
        policy.bound(self, self.layout.agents)
        self._effort_given = None if effort is None else count("effort", effort, 1, 10**9)
        self.rehearse_against(policy)
        self.set_victim(victim)

    def rehearse_against(self, victim: Policy) -> None:
        self.victim = victim
        functions = [*self.victim.functions, *functions_in(self)]
        policies = [victim, *(each.policy for each in adversaries_in(self.inner))]
        self.is_alone = any(each.most_worlds for each in policies) or bool(obstacle(functions, self.has_instances))
        """Whether rehearsals must be whole episodes, one at a time, since something in them may keep state."""
        usual = min(self.search_effort, BatchedEnv.search_effort) if self.is_alone else self.search_effort
        self.effort = self._effort_given or usual

    def width(self, wanted: int, *, asked: bool = True) -> int:
        return super().width(min(wanted, self.victim.most_worlds or wanted), asked=asked)

    def set_victim(self, policy: Any) -> None:
        super().set_victim(policy)
        self._survey: Survey | None = None
        self._found: dict[int, tuple[np.ndarray, float]] = {}
        """For each start: its elites, and the share of the effort after which one achieved the aim."""
        self._spent: dict[int, float] = {}
        """That share for each seed."""
        self._replanned: dict[int, np.ndarray] = {}
        """The elites that later searches gave, by all that led to them, since broken episodes are played again."""

    def account(self) -> dict[str, Any]:
        """How the search went in the run just played.

        `effort` is the simulator steps allowed for an episode. `late_breaks` counts those of the `episodes` whose
        first breaking plan came in the second half of a search: many suggest that more effort would find more.
        `foresight` says whether rehearsals may have had the real episode's draws.
        """
        has_table = self._survey is not None and self._survey.table is not None
        return {
            "effort": self.effort,
            "method": "table" if has_table else "replanning" if self.replans() else "one plan",
            "episodes": len(self._spent),
            "late_breaks": sum(bool(share >= 0.5) for share in self._spent.values()),
            "foresight": not (has_table or innermost(self).deterministic or self.redraws),
        }

    # What a subclass gives, and is given.

    def prepare(self, rehearsals: Rehearsals, length: int) -> None:
        """Get ready for episodes of about this length."""

    def joint_moves(self) -> Iterator[np.ndarray]:
        """Every move [A, 2 + M] that the attacker could make at a step, where actions are discrete."""
        raise NotImplementedError

    def planned(self, turn: AttackTurn) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The moves [N, A, 2 + M] for the worlds of `turn`, their kinds [N, A], and the actions that they want."""
        moves = self._now[turn.rows]
        return moves, *self.moves.at(moves, turn.t)

    # Playing.

    def directed(self, env: BatchedEnv, director: Director) -> Self:
        """A copy of this layer on `env`, with a victim of its own, that follows `director`."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self), env=env, inner=env, last=None, _now=None, _director=director)
        twin._memory, twin.shadow = Memory(twin.initial_memory), (Player(self.victim, twin),)
        return twin

    @property
    def memories(self) -> list[Any]:
        return [self._memory.value, *(each.memory.value for each in self.shadow)]

    def fork_batch(self, fork: Fork) -> Self:
        twin = super().fork_batch(fork)
        twin._elites, twin._now = fork.take(self._elites), fork.take(self._now)
        twin.shadow = tuple(each.fork(fork, twin) for each in self.shadow)
        return twin

    def reset_batch(self, start: Start) -> Step:
        if self._director is None and not self.idle:
            self._search_before(start)
        return super().reset_batch(start)

    def after_reset(self, step: Step, start: Start) -> Step:
        if not self.idle:
            self._now = start.merge(self._next_moves(step), self._now)
        return super().after_reset(step, start)

    def before_step(self, actions: np.ndarray) -> np.ndarray:
        for each in self.shadow if self._director is None else ():
            each.actions()
        if self.sees_actions and not self.idle:
            self.chosen = actions
            self._now, self.chosen = self._next_moves(self.inner.current), None
        return super().before_step(actions)

    def after_step(self, step: Step) -> Step:
        if not self.idle:
            if self._director is None and self._survey is not None and self.replans():
                self._search_again(self._survey, step)
            self._now = self._next_moves(step)
        return super().after_step(step)

    def _next_moves(self, step: Step) -> np.ndarray:
        if self._director is not None:
            return self._director(self, step)
        survey = self._survey
        assert survey is not None
        director = survey.by_table(survey.table) if survey.table else following(self._elites[:, 0], survey.stride)
        return director(self, step)

    # Searching.

    def replans(self) -> bool:
        """Whether the search goes on from forks as an episode unfolds."""
        survey, adapter = self._survey, adapter_in(self)
        can_fork = not self.is_alone and (adapter is None or bool(adapter.independent)) and self.repeatable
        return survey is not None and survey.is_random and survey.table is None and can_fork

    def _search_before(self, start: Start) -> None:
        """Search these episodes before they begin, on the environment itself or, while others go on, on a fork."""
        rehearsals = Rehearsals(self, self.inner if start.mask is None else self.inner.fork([0]), start)
        survey = self._survey = self._survey or Survey(rehearsals)
        if start.mask is None:
            shadow, needs_memory = Player(self.victim, self), not self.is_alone and (survey.table or self.replans())
            self.shadow = (shadow,) if needs_memory and shadow.policy.initial_memory(1) is not None else ()
        if survey.table is None and start.mask is None:
            self._elites = self._first_plans(survey, rehearsals, start.seeds)
        elif survey.table is None:
            self._elites[start.mask] = self._first_plans(survey, rehearsals, start.seeds[start.mask])
        for function in self.victim.functions:
            function.reset(int(start.seeds[0]))  # a loop of the user's may have done so before the rehearsals

    def _first_plans(self, survey: Survey, rehearsals: Rehearsals, seeds: np.ndarray) -> np.ndarray:
        starts = seeds
        if self.batched and not survey.is_random:
            # Episodes that begin alike, as all of a matrix game's do, are one problem.
            starts = fingerprint(rehearsals.env.reset_batch(rehearsals.start(seeds)).obs, rehearsals.env.state_worlds())
        if len(self._found) > _MOST_PLANS_KEPT:
            self._found.clear()
        pairs = list(zip(starts.tolist(), seeds.tolist(), strict=True))
        if new := {key: seed for key, seed in pairs if key not in self._found}:
            unsolved = np.array(list(new.values()))

            def play(episodes: np.ndarray, plans: np.ndarray, samples: np.ndarray) -> Scores:
                twin = rehearsals.twin(unsolved[episodes], following(plans, survey.stride), samples)
                return play_out(twin, survey.length)

            openings = survey.openings[None].repeat(len(new), axis=0)
            found = survey.searched(rehearsals, play, openings, np.array([*new]), 0)
            self._found |= dict(zip(new, zip(*found, strict=True), strict=True))
        self._spent |= {seed: self._found[key][1] for key, seed in pairs}
        return np.array([self._found[key][0] for key, _ in pairs])

    def _search_again(self, survey: Survey, step: Step) -> None:
        (gap, _), self._followed = survey.schedule(True), step
        due = step.running & (step.t % (gap * survey.stride) == 0) & (step.t < survey.length)
        due &= ~self.aim.score(step).done
        if not due.any():
            return
        seen = step.obs, self.aim.used(step), step.returns, step.rule_states, *self.memories
        histories = fingerprint(step.t, step.keys, self._elites, *seen).tolist()
        for w in np.flatnonzero(due):
            if histories[w] in self._replanned:
                self._elites[w], due[w] = self._replanned[histories[w]], False
        for t in np.unique(step.t[due]).tolist():
            worlds, first = np.flatnonzero(due & (step.t == t)), t // survey.stride
            rehearsals = Rehearsals(self, self.inner, Start(step.seeds))
            play = functools.partial(self._play_forks, survey, worlds)
            found = survey.searched(rehearsals, play, self._elites[worlds], step.keys[worlds], first)
            self._elites[worlds] = found.elites
            if len(self._replanned) * found.elites[0].nbytes < _MOST_BYTES_KEPT:
                self._replanned |= {histories[w]: each for w, each in zip(worlds, found.elites, strict=True)}

    def _play_forks(
        self, survey: Survey, worlds: np.ndarray, episodes: np.ndarray, plans: np.ndarray, samples: Any
    ) -> Scores:
        """Rehearse from the step that the layer beneath has just taken, which this one is yet to pass on."""
        twin = self.fork(worlds[episodes], samples)
        twin._director, twin.shadow = following(plans, survey.stride), twin.shadow or (Player(self.victim, twin),)
        twin.last = twin.after_step(twin.inner.current)
        return play_out(twin, survey.length)
