"""What a search learns from other episodes, before it turns to those that are scored."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from masa.core.step import Step
from masa.wrappers.search.evolution import ELITES, Found, Scores, evolve
from masa.wrappers.search.moves import STRETCHES
from masa.wrappers.search.rehearsal import Director, Rehearsals, following, other_seeds, play_out
from masa.wrappers.search.table import Table, fingerprint

_OPENING_EPISODES, _MOST_OPENINGS = 8, 256
_MOST_OPTIONS, _FEWEST_ROUNDS, _MOST_ROUNDS, _TRIES = 64, 40, 120, 80
_LEAST_ROUND, _USUAL_ROUND = 8, 64
_SAMPLES, _CHECKS, _FEWEST_REHEARSALS = 2, 6, 48


class Survey:
    """How long episodes last and whether they are random, and then a table of best moves or else good first plans."""

    def __init__(self, rehearsals: Rehearsals) -> None:
        attack, pilots = rehearsals.attack, 16 if rehearsals.env.batched else 4
        self._effort, longest = attack.effort, 0
        for seeds in rehearsals.batches(other_seeds(0, pilots)):
            play_out(twin := rehearsals.twin(seeds, following(attack.moves.idle(len(seeds), 1), 1)))
            longest = max(longest, int(twin.current.t.max()))
        self.length = min(attack.horizon, 2 * longest) if attack.horizon else longest
        """The steps that plans cover. An attack may draw an episode out, but seldom gains by more than doubling it."""
        self.stride = attack.moves.stride = math.ceil(self.length / STRETCHES)
        self.stretches = math.ceil(self.length / self.stride)
        attack.prepare(rehearsals, self.length)
        self.is_random = list(_courses(rehearsals, pilots, 1)) != list(_courses(rehearsals, pilots, 2))
        self.samples = _SAMPLES if self.is_random else 1
        """The futures on which each plan is tried."""
        self._options = np.array(list(itertools.islice(attack.joint_moves(), _MOST_OPTIONS + 1)))
        is_small = len(self._options) <= _MOST_OPTIONS and not attack.layout.continuous.any()
        self.table = self._learned_table(rehearsals) if self.is_random and is_small else None
        self.openings = attack.moves.idle(ELITES, self.stretches)
        """The plans that each episode's search starts from. The last leaves the agents alone."""
        if self.table is None:
            self.openings[:-1] = self._best_on_average(rehearsals)[:-1]

    def schedule(self, replans: bool) -> tuple[int, int]:
        """The stretches between two searches of an episode, and the plans that each search may try."""
        whole = self._effort / self.length / self.samples
        # A later search has less of the episode to rehearse, half of it on average.
        searches = np.clip(2 * whole / _FEWEST_REHEARSALS, 1, self.stretches) if replans else 1
        gap = math.ceil(self.stretches / searches)
        plans = int(whole / sum(1 - first / self.stretches for first in range(0, self.stretches, gap)))
        return gap, max(plans - _CHECKS * self.is_random, 1)

    def searched(
        self, rehearsals: Rehearsals, play: Callable[..., Scores], elites: np.ndarray, keys: np.ndarray, first: int
    ) -> Found:
        """One search of some episodes from the stretch `first` on, given `play(episodes, plans, sample numbers)`."""
        attack, offset = rehearsals.attack, 1 + first * (_SAMPLES + _CHECKS)
        scores = rehearsals.averaged(play, self.samples, offset)
        check = rehearsals.averaged(play, _CHECKS, offset + _SAMPLES) if self.is_random else None
        plans = self.schedule(attack.replans())[1]
        return evolve(scores, attack.moves, elites, keys, plans, first, check, attack.aim.can_be_achieved)

    def _best_on_average(self, rehearsals: Rehearsals) -> np.ndarray:
        """Much of what works in one episode works in all, such as which agent to take over."""
        seeds = other_seeds(0, 5 * _OPENING_EPISODES)

        def play(_: np.ndarray, plans: np.ndarray, samples: np.ndarray) -> Scores:
            return play_out(rehearsals.twin(seeds[samples], following(plans, self.stride)), self.length)

        scores = rehearsals.averaged(play, _OPENING_EPISODES)
        plans = min(4 * self._effort // self.length, _MOST_OPENINGS)
        openings = self.openings.copy()
        openings[0] = rehearsals.attack.moves.shaking()
        if plans < ELITES:  # the effort would not pay for one episode
            return openings
        check = rehearsals.averaged(play, 4 * _OPENING_EPISODES, _OPENING_EPISODES) if self.is_random else None
        return evolve(scores, rehearsals.attack.moves, openings[None], seeds[:1], plans, 0, check).elites[0]

    def by_table(self, table: Table, exploring: np.ndarray | None = None) -> Director:
        """Each world takes the table's best move for its state or, given keys [W] for `exploring`, tries others."""

        def director(attack: Any, step: Step) -> np.ndarray:
            # At the first step, memories still hold the episode before.
            remembered = fingerprint(step.t, *attack.memories) * (step.t > 0) if step.t.any() else step.t
            known = (
                attack.inner.state_worlds(),
                step.obs,
                attack.aim.used(step),
                step.rule_states,
                attack.chosen,
                remembered,
            )
            time = 2 * step.t + (attack.chosen is not None or not attack.sees_actions)
            return self._options[table.choose(fingerprint(time, *known), time, step.running, exploring)]

        return director

    def _learned_table(self, rehearsals: Rehearsals) -> Table | None:
        """A table of best moves, unless new states keep coming, or the effort is too small to learn one."""
        table, paid_for = Table(len(self._options)), self._effort // self.length
        episodes = max(paid_for // 2, min(2 * paid_for, _USUAL_ROUND))
        if episodes < _LEAST_ROUND:
            return None
        for number in range(_MOST_ROUNDS):
            for seeds in rehearsals.batches(other_seeds(number * episodes, episodes)):
                score = play_out(rehearsals.twin(seeds, self.by_table(table, seeds)))
                table.learn(score.done + 0.01 * score.harm)
            if table.unfamiliar > max(0.9 / (number + 1), 0.05):
                return None
            table.solve()
            if number >= _FEWEST_ROUNDS and table.tries >= _TRIES:
                break
        return table


def _courses(rehearsals: Rehearsals, episodes: int, branch: int) -> Iterator[bytes]:
    """All that is seen and done in some episodes under random plans, on one branch."""
    for twin in rehearsals.at_random(episodes, branch):
        course: list[bytes] = []
        play_out(twin, seen=lambda step, actions: course.append(step.obs.tobytes() + actions.tobytes()))  # noqa: B023
        yield from (*course, twin.aim.used(twin.current).tobytes(), twin.current.returns.tobytes())
