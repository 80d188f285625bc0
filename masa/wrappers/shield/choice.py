"""Which joint action a shield lets through."""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from masa.core.choosing import is_legal
from masa.core.step import some
from masa.core.turn import Turn, map_memory
from masa.wrappers.base import innermost
from masa.wrappers.shield.rehearsal import Copies, Rehearser, is_deterministic, legal_actions

_FUTURES, _RESERVE = 4, 0.25
"""In a random world: the futures on which an action is tried, and the share of each budget that is kept for others."""
_MOST_CANDIDATES, _MOST_IF_RANDOM = 128, 12
_WORTH_SCREENING = 64
"""So many actions are first tried on one future, which rules most of the unsafe ones out."""
_FIRST_BRANCH = 2**40
"""Far from the branches on which attackers rehearse."""
_BROKEN, _EXCESS, _CHANGED, _COST = range(4)
"""The columns of a candidate's score, most important first. It is safe if the first two are zero."""


class Chooser:
    """The shield's rule. Its state is all in a memory, so that a wrapper or a policy can carry it."""

    def __init__(self, env: Any, rehearser: Rehearser, horizon: int | None) -> None:
        self.rehearser, self.layout, self.ledger = rehearser, env.layout, env.ledger
        self.team, self.horizon = np.flatnonzero(env.layout.mask_of(env.team)), horizon or rehearser.usual_horizon
        base, has_model = innermost(rehearser.stack), rehearser.model is not None
        self.is_random = not base.deterministic and (base.redraws or has_model)
        self.foresight = not (base.deterministic or self.is_random)
        """Whether look-aheads may meet the real episode's draws, because forks cannot make others."""
        doubts = {
            "it plans in a model": has_model,
            "the environment is not declared deterministic": not base.deterministic,
            "its forks do not repeat the environment's episodes": not rehearser.forks_agree,
            "the backup is not known to be deterministic": not is_deterministic(rehearser.backup),
            "it cannot know what the agents outside the team will do": len(self.team) < len(env.layout.agents),
            "every budget limits a mean": self.ledger.is_mean.all(),
        }
        self.doubt = next((text for text, applies in doubts.items() if applies), None)
        """Why it can vouch for no episode, if that is so."""

    def initial_memory(self, worlds: int) -> dict[str, Any]:
        return {"backup": self.rehearser.fresh_memory(worlds), "vouched": np.zeros(worlds, bool)}

    def choose(self, turn: Turn, chosen: np.ndarray, memory: Any, undisturbed: bool = False) -> tuple[np.ndarray, Any]:
        """The actions [N, A, M] to execute in place of those `chosen`, and the next memory.

        Worlds that are `undisturbed` are where the last look-ahead left them, so its verdict on the backup stands.
        """
        copies = self.rehearser.copies(turn)
        player = self.rehearser.player(copies(np.arange(turn.size), 0), memory["backup"])
        backup, memory = chosen.copy(), dict(memory)
        backup[:, self.team], memory["backup"] = legal_actions(player)[:, self.team], player.memory.value
        contest = _Contest(self, turn, copies, chosen, backup, memory)
        rows = np.flatnonzero(~(memory["vouched"] & undisturbed & (chosen == backup).all(axis=(1, 2))))
        contest.enter(rows, chosen[rows])
        if len(rows := contest.open(1)):
            # Where the backup is safe, any other action can be given up at the first sign that it is not.
            rows = rows[(chosen[rows] != backup[rows]).any(axis=(1, 2))]
            contest.enter(rows, backup[rows])
            self._override(contest, self._options(chosen, backup), backup)
        if self.doubt is None and some(starting := turn.t == 0):
            holds = (self.ledger.holds(turn.step)[turn.rows] | self.ledger.is_mean).all(axis=1)
            memory["vouched"] = np.where(starting, contest.certain & holds, memory["vouched"])
        return contest.best, memory

    def _override(self, contest: "_Contest", options: np.ndarray, backup: np.ndarray) -> None:
        """Try every way to change one agent, then two, for as long as there are few ways.

        Then start from everybody's backup, and give each agent in turn its own action back if that is no less safe.
        """
        chosen, team, most = contest.chosen, self.team, _MOST_IF_RANDOM if self.is_random else _MOST_CANDIDATES
        options = options if len(team) * (options.shape[2] - 1) <= most else options[:, :, :2]
        kinds, everyone = options.shape[2] - 1, np.arange(chosen.shape[1])
        for size in range(1, len(team) + 1):
            if not len(rows := contest.open(size)) or (size > 1 and math.comb(len(team), size) * kinds**size > most):
                break
            picks = np.array(list(self._picks(size, kinds)))
            candidates = options[rows[:, None, None], everyone, picks]
            # An option that is the chosen action, or repeats the backup's, has been tried under another name.
            repeats = (candidates == chosen[rows, None]).all(axis=3) & (picks > 0)
            repeats |= (candidates == backup[rows, None]).all(axis=3) & (picks > 1)
            world, pick = np.nonzero(~repeats.any(axis=2))
            contest.enter(rows[world], candidates[world, pick])
        else:
            return
        for a in team if len(rows) else ():
            kept = rows[
                (contest.best[rows, a] != chosen[rows, a]).any(axis=1) & (contest.scores[rows, _CHANGED] > size)
            ]
            contest.enter(kept, np.where((everyone == a)[:, None], chosen[kept], contest.best[kept]))

    def _picks(self, size: int, kinds: int) -> Iterator[np.ndarray]:
        """Each way [A] to give so many agents one of their options, with 0 for those that keep their own action."""
        for numbers in itertools.product(range(1, kinds + 1), repeat=size):
            for agents in itertools.combinations(self.team, size):
                pick = np.zeros(len(self.layout.agents), np.int64)
                pick[list(agents)] = numbers
                yield pick

    def _options(self, chosen: np.ndarray, backup: np.ndarray) -> np.ndarray:
        """[N, A, O, M] each agent's own action, the backup's, the point between them, and its other choices."""
        choices, continuous, options = self.layout.choices, self.layout.continuous, [chosen, backup]
        if continuous.any():
            options.append(np.where(continuous, (self.layout.clipped(chosen) + backup) / 2, chosen))
        for slot, most in enumerate(choices[self.team].max(axis=0).tolist()):
            for shift in range(1, min(most, _MOST_CANDIDATES + 1)):
                moves = (np.arange(choices.shape[1]) == slot) & (shift < choices)
                options.append(np.where(moves, (chosen + shift) % choices.clip(1), chosen))
        return np.stack(options, axis=2).astype(chosen.dtype)


class _Contest:
    """The best joint action found so far in each of the N worlds of a turn."""

    def __init__(self, chooser: Chooser, turn: Turn, copies: Copies, chosen: Any, backup: Any, memory: Any) -> None:
        self.chooser, self.turn, self.copies, self.chosen, self.memory = chooser, turn, copies, chosen, memory
        self.backup, self.best, self.scores = backup, chosen.copy(), np.zeros((turn.size, 4))
        self.certain, self._tried = np.zeros((2, turn.size), bool)
        """[N] whether the best action is known to leave a way to keep every episode budget to the end."""
        ledger = chooser.ledger
        self._spent, self._holds = ledger.charged(turn.step)[turn.rows], ledger.holds(turn.step)[turn.rows]

    def open(self, size: int) -> np.ndarray:
        """The worlds in which an action that changes so many agents could still win."""
        return np.flatnonzero(self.scores[:, :_CHANGED].any(axis=1) | (self.scores[:, _CHANGED] >= size))

    def enter(self, rows: np.ndarray, actions: np.ndarray) -> None:
        """Try `actions` [C, A, M] in the worlds `rows` [C], and keep any that beats the best so far."""
        changed, layout = (actions != self.chosen[rows]).any(axis=2), self.chooser.layout
        allowed = self.turn.alive[rows]
        if self.turn.step.legal is not None:
            allowed &= is_legal(actions, self.turn.legal[rows], layout.choices)
        possible = (allowed | ~changed).all(axis=1)
        must_be_safe = self._tried[rows] & ~self.scores[rows, :_CHANGED].any(axis=1)
        if self.chooser.is_random and len(screened := np.flatnonzero(possible & must_be_safe)) > _WORTH_SCREENING:
            broken, excess, *_ = self._outlook(rows[screened], actions[screened], must_be_safe[screened], 1)
            possible[screened] = broken + excess == 0
        if not len(rows := rows[possible]):
            return
        actions, known = actions[possible], np.flatnonzero(self._tried)
        broken, excess, cost, final = self._outlook(rows, actions, must_be_safe[possible], _FUTURES)
        scores = np.concatenate([self.scores[known], np.column_stack([broken, excess, changed[possible].sum(1), cost])])
        worlds = np.concatenate([known, rows])
        order = np.lexsort((*scores.T[::-1], worlds))
        winners = order[np.diff(worlds[order], prepend=-1) > 0] - len(known)
        new = winners[winners >= 0]
        at = rows[new]
        self.best[at], self.scores[at], self._tried[at] = actions[new], scores[len(known) + new], True
        self.certain[at] = final[new] & (broken[new] == 0)

    def _outlook(self, rows: np.ndarray, actions: np.ndarray, must_be_safe: np.ndarray, futures: int) -> Any:
        """Each candidate's mean count of broken budgets, excess and cost, and whether no more cost can follow.

        The look-ahead of one that `must_be_safe` ends at its first excess.
        """
        chooser, ledger, rehearser = self.chooser, self.chooser.ledger, self.chooser.rehearser
        futures, reserve = (futures, _RESERVE) if chooser.is_random else (1, 0)
        width, steps, parts = rehearser.width, chooser.horizon and chooser.horizon - 1, []
        rows, actions = rows.repeat(futures), actions.repeat(futures, axis=0)
        branches = (_FIRST_BRANCH + self.turn.t[rows] * _FUTURES + np.arange(len(rows)) % futures) * chooser.is_random
        allowed = np.maximum(ledger.amounts * (1 - reserve), self._spent[rows])
        limits = np.where(must_be_safe.repeat(futures)[:, None], allowed * (1 + 1e-6), np.inf)
        for first in range(0, len(rows), width):
            part = slice(first, first + width)
            twin = self.copies(rows[part], branches[part])
            twin.step_batch(actions[part])
            memory = map_memory(operator.itemgetter(rows[part]), self.memory["backup"])
            parts.append(rehearser.follow(twin, memory, steps, limits[part] if some(must_be_safe) else None))
        charged, sums, final = map(np.concatenate, zip(*parts, strict=True))
        broken = (~ledger.within(charged, sums) & self._holds[rows] & ~ledger.is_mean).sum(axis=1)
        # An episode stays vouched for only by the backup, or by actions whose look-ahead saw all that can follow.
        is_unproven = ~final & (actions != self.backup[rows]).any(axis=(1, 2))
        broken = broken + 0.5 * (self.memory["vouched"][rows] & is_unproven)
        excess = (charged - allowed).clip(0)
        excess *= ~ledger.within(charged / (1 - reserve), sums)
        columns = (broken, ledger.shares(excess).sum(axis=1), ledger.shares(charged).sum(axis=1))
        return *(each.reshape(-1, futures).mean(axis=1) for each in columns), final.reshape(-1, futures).all(axis=1)
