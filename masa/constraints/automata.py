"""Finite-trace temporal formulas, and their automata, built by progression (Bacchus and Kabanza, 2000).

A state of an automaton is a formula: what the rest of the trace has yet to satisfy.
"""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csgraph

from masa.core.step import every

START, BROKEN = 0, 1
"""The states of every automaton before a trace has begun, and once it has been charged."""
_MOST_WORK = 400_000  # about a second


class Literal(NamedTuple):
    """The label with this bit in a letter is there or, unless `wanted`, is not."""

    bit: int
    wanted: bool


class Until(NamedTuple):
    """`left U[low, high] right`. Unless it is `strong`, it is the dual, release, which an empty trace satisfies."""

    strong: bool
    left: "Formula"
    right: "Formula"
    low: int = 0
    high: float = math.inf


Clause = frozenset[Literal | Until]
Formula = frozenset[Clause]
"""It holds if all the terms of any one clause do."""
TRUE: Formula = frozenset({frozenset()})
FALSE: Formula = frozenset()


class TooLargeError(Exception):
    """An automaton would take too long to build."""


def just(term: Literal | Until) -> Formula:
    return frozenset({frozenset({term})})


def _implies(first: Literal | Until, second: Literal | Until) -> bool:
    """Seeing that the nearer of two deadlines decides keeps `G(a -> F[0,50] b)` to 53 states, and not 2**50."""
    if isinstance(first, Literal) or isinstance(second, Literal) or first[:3] != second[:3]:
        return first == second
    narrow, wide = (first, second) if first.strong else (second, first)
    return wide.low <= narrow.low and narrow.high <= wide.high


class Builder:
    """Builds one automaton, and gives up when that has taken too much work."""

    def __init__(self) -> None:
        self._work = 0
        self._term_after = functools.cache(self._progress)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise TooLargeError

    def join(self, formulas: Iterable[Formula], *, conjunction: bool) -> Formula:
        """The `conjunction` of these formulas, or else their disjunction."""
        joined = neutral = TRUE if conjunction else FALSE
        for formula in formulas:
            self._spend(1 + len(joined) * len(formula))
            if neutral in (joined, formula):
                joined = formula if joined == neutral else joined
            else:
                joined = self._reduced({a | b for a in joined for b in formula} if conjunction else joined | formula)
        return joined

    def _reduced(self, clauses: Iterable[Clause]) -> Formula:
        """Without the terms and the clauses that others make redundant."""
        self._spend(sum(map(len, clauses)) ** 2 // 4)
        short = {frozenset(t for t in c if not any(u != t and _implies(u, t) for u in c)) for c in clauses}
        return frozenset(
            c for c in short if not any(d != c and all(any(_implies(t, u) for t in c) for u in d) for d in short)
        )

    def _after(self, formula: Formula, letter: int) -> Formula:
        """What must hold of the trace that follows `letter`, for `formula` to hold of both together."""
        clauses = (
            self.join((self._term_after(term, letter) for term in clause), conjunction=True) for clause in formula
        )
        return self.join(clauses, conjunction=False)

    def _progress(self, term: Literal | Until, letter: int) -> Formula:
        if isinstance(term, Literal):
            return TRUE if bool(letter >> term.bit & 1) == term.wanted else FALSE
        if not term.high:
            return self._after(term.right, letter)
        later = just(term._replace(low=max(term.low - 1, 0), high=term.high - 1))
        waiting = self.join([self._after(term.left, letter), later], conjunction=term.strong)
        return (
            waiting if term.low else self.join([self._after(term.right, letter), waiting], conjunction=not term.strong)
        )

    def automaton(self, formula: Formula, labels: int) -> "Automaton":
        # The first state is one that no trace returns to.
        states = [just(Until(True, TRUE, formula, 0, 0)), FALSE]
        numbers, rows = {state: index for index, state in enumerate(states)}, []
        for state in states:
            rows.append(following := [self._after(state, letter) for letter in range(2**labels)])
            for new in following:
                if numbers.setdefault(new, len(states)) == len(states):
                    states.append(new)
        met = [any(not any(isinstance(t, Until) and t.strong for t in clause) for clause in each) for each in states]
        return Automaton(np.array([[numbers[state] for state in row] for row in rows]), np.array(met))


def _distances(table: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """[S] the fewest letters that lead from each state to one where `goals` [S] is True."""
    sources = np.arange(table.size) // table.shape[1]
    backwards = coo_array((np.ones(table.size), (table.ravel(), sources)), shape=(len(table), len(table)))
    return csgraph.dijkstra(backwards, indices=np.flatnonzero(goals), unweighted=True, min_only=True)


class Automaton:
    """From `table` [S, L], the state after each state and letter, and `met` [S], the states where a trace may end."""

    def __init__(self, table: np.ndarray, met: np.ndarray) -> None:
        kept = np.isfinite(_distances(table, met))
        kept[[START, BROKEN]] = True
        numbers = np.where(kept, np.cumsum(kept) - 1, BROKEN)
        table, met, states = numbers[table[kept]], met[kept], np.arange(kept.sum())
        self.end, self.skip = table.shape[1], table.shape[1] + 1
        """Two more letters: the trace has ended, so that another may begin, and nothing has happened."""
        self.table = np.column_stack([table, np.where(met | (states == START), START, BROKEN), states])
        distances = _distances(table, states == BROKEN)
        self.progress = np.where(met, 0, 0.5)
        """[S] how near each state is to being charged, from 0 to below 1. It is 0 again once it has been."""
        if np.isfinite(distances[START]):
            self.progress = np.maximum(1 - distances / distances[START], 0)
        self.progress[[START, BROKEN]] = 0
        bits = states[:, None] >> np.arange(int(states[-1]).bit_length()) & 1
        self.features = (np.eye(len(states)) if len(states) <= 32 else bits).astype(np.float32)
        """[S, F] each state as a network's input: one-hot or, where there are many, the bits of its number."""

    def advance(
        self, states: np.ndarray, nearest: np.ndarray, letters: np.ndarray, going_on: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Read a letter of many traces, and end those not `going_on`. `nearest` is the most `progress` so far.

        Returns which of them are charged now, and their new `states` and `nearest`.
        """
        after = self.table.take(states * self.table.shape[1] + letters)
        nearest = np.maximum(nearest, self.progress.take(after))
        if not every(going_on):
            after = np.where(going_on, after, self.table[:, self.end].take(after))
        charged = (after == BROKEN) & (states != BROKEN)
        nearest[charged] = 0
        return charged, after, nearest
