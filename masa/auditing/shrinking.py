"""The counterexample that a report shows: choosing it, and taking away what it does not need."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from masa.auditing.played import Played
from masa.report.counterexamples import episodes_in, violation
from masa.report.status import BREAKS, severity
from masa.rollout import play
from masa.wrappers.recorded import replayed

_MOST_PLAYS, _FEWEST_PLAYS = 160, 4
_MOST_STEPS = 8000  # of one world, which cost far more than the steps of a search's wide batches


def _halves(length: int) -> Iterator[slice]:
    """The whole of a range, and then its halves, its quarters and so on."""
    for size in 2 ** np.arange((length - 1).bit_length(), -1, -1):
        yield from (slice(start, start + size) for start in range(0, length, size))


def shrunk(tape: np.ndarray, breaks: Callable[[np.ndarray], bool], plays: int) -> np.ndarray:
    """A part of `tape` [T, A, X] that still `breaks` the budget.

    Agents and steps are taken away in at most so many `plays`, and then single values in a quarter as many.
    """
    steps = ((part, agent) for part in _halves(len(tape)) for agent in range(tape.shape[1]))
    values = ((..., part) for part in _halves(tape.shape[2]))
    for blocks, most in ((steps, plays), (values, plays // 4)):
        for block in itertools.islice((each for each in blocks if not np.isnan(tape[each]).all()), most):
            smaller = tape.copy()
            smaller[block] = np.nan
            tape = smaller if breaks(smaller) else tape
    return tape


def telling(played: Played, kept: pd.DataFrame) -> Any:
    """The row of `kept` that is most worth showing, if any was attacked.

    That is one which holds unattacked and breaks early, from a search at the least strength that breaks a threat.
    """
    ranks: dict[int, int] = {}
    for index, threat in enumerate(played.evidence.threats):
        broken = [row["strength"] for row in played.evidence.against(threat) if row["status"] == BREAKS]
        ranks |= {
            each["trial"]: index for each in threat["trials"] if each["is_search"] and each["strength"] in broken[:1]
        }
    holds: Any = played.episodes(0).set_index("episode").get("satisfied", {})

    def rank(row: Any) -> tuple[Any, ...]:
        trial = played.rows[row.trial]
        is_caused = holds.get(row.episode) == 1
        return not is_caused, ranks.get(row.trial, np.inf), trial["satisfied"], severity(trial, row.budget), row.step

    return min((row for row in kept.itertuples() if row.trial), key=rank, default=None)


def shrunk_stack(played: Played, row: Any) -> Any:
    """The environment under as little of a counterexample's attack as was found to break its budget."""
    how, context = played.records[row.trial]["replay"], played.context
    steps, ledger = episodes_in(played.recordings[row.trial])[row.seed], context.env.ledger
    assert ledger is not None
    step, budget = violation(steps)

    def breaks(tape: np.ndarray) -> bool:
        stack = replayed(context.env, how, {row.seed: tape})
        return not ledger.holds(play(context.victim, stack, np.array([row.seed]), 1))[0, budget]

    plays = np.clip(min(context.env.search_effort, _MOST_STEPS) // len(steps["step"]), _FEWEST_PLAYS, _MOST_PLAYS)
    tape = shrunk(steps["tape"][:step] if breaks(steps["tape"][:step]) else steps["tape"], breaks, int(plays))
    return replayed(context.env, how, {row.seed: tape})
