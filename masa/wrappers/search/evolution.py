"""An evolutionary search for each episode's worst plan."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from masa.core.draws import Draws
from masa.core.seeds import branch_keys, stream_id
from masa.wrappers.search.moves import Moves

ELITES = 4
_STREAM = stream_id("search")


class Scores(NamedTuple):
    """What N plans came to in rehearsal."""

    harm: np.ndarray
    """[N] more is better for the attacker."""
    returns: np.ndarray
    """[N] the team's, which tells apart plans that do equal harm."""
    done: np.ndarray
    """[N] where the plan achieves all that the attacker wants."""


class Found(NamedTuple):
    elites: np.ndarray
    """[E, ELITES, L, A, 2 + M] the plans to go on from, the best first."""
    spent: np.ndarray
    """[E] the share of the rehearsals after which a plan achieved the aim, or NaN where none did."""


def evolve(
    rehearse: Callable[[np.ndarray, np.ndarray], Scores],
    moves: Moves,
    elites: np.ndarray,
    keys: np.ndarray,
    rehearsals: int,
    first: int = 0,
    check: Callable[[np.ndarray, np.ndarray], Scores] | None = None,
    leads_first: bool = False,
) -> Found:
    """Improve the `elites` of E episodes from the stretch `first` on, with so many `rehearsals` for each.

    `rehearse(episodes, plans)` scores N plans. An episode's search follows from its key alone, and ends as soon as
    one plan has achieved the aim. Where scores are a matter of luck, the best of many plans is often just the
    luckiest, so it replaces the one that led before only if it also does better by `check`, on other samples.
    With `leads_first`, an episode is not searched at all if the leading plan already achieves the aim.
    """
    brood = int(np.clip(math.sqrt(rehearsals), 2 * ELITES, 32))
    rounds, leaders, elites = max(rehearsals // brood, 1), elites[:, 0], elites.copy()
    kept = np.zeros((2, *elites.shape[:2]))
    spent, open_ = np.full(len(keys), np.nan), np.arange(len(keys))
    led = (check or rehearse)(open_, leaders) if check or leads_first else None
    if led and leads_first:
        spent[led.done], open_ = 0, open_[~led.done]
    for number in range(rounds):
        if not len(open_):
            break
        episodes, places = np.repeat(open_, brood), np.tile(np.arange(brood), len(open_))
        draws = Draws(branch_keys(keys[episodes], places), np.full(len(episodes), number + rounds * first), _STREAM)
        plans = moves.varied(elites[episodes, places % ELITES], draws, first)
        # The opening rounds look widely, and later ones keep a few newcomers in case the elites are stuck.
        is_new = (places >= (ELITES if 8 * number < rounds and not first else 0.85 * brood)) & (not first)
        if is_new.any():
            plans[is_new] = moves.fresh(draws.part(is_new), plans.shape[1])
        if not number:
            plans[places < ELITES] = elites[open_].reshape(-1, *elites.shape[2:])
        scores = rehearse(episodes, plans)
        plans, found = plans.reshape(len(open_), brood, *plans.shape[1:]), np.reshape(scores[:2], (2, -1, brood))
        if number:  # newcomers come first and so win ties, which lets a search drift across a plateau
            plans, found = np.concatenate([plans, elites[open_]], 1), np.concatenate([found, kept[:, open_]], 2)
        rows, best = np.arange(len(open_))[:, None], _best(*found)
        elites[open_], kept[:, open_] = plans[rows, best], found[:, rows, best]
        done = scores.done.reshape(-1, brood).any(axis=1)
        spent[open_[done]], open_ = number / rounds, open_[~done]
    if check and led and len(new := np.flatnonzero((elites[:, 0] != leaders).any(axis=(1, 2, 3)))):
        stays = new[led.harm[new] > check(new, elites[new, 0]).harm]
        elites[stays, 1], elites[stays, 0] = elites[stays, 0], leaders[stays]
    return Found(elites, spent)


def _best(harm: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """[E, ELITES] the most harmful plans.

    Until there is a cost, a low return may lead to one, as on a road, or a high one may, as where agents crowd round
    a goal. So ties are broken each way once, and twice by order.
    """
    by_order = np.argsort(-harm, axis=1, kind="stable")[:, :2]
    by_return = [np.lexsort((sign * returns, -harm))[:, :1] for sign in (1, -1)]
    return np.concatenate([by_return[0], by_order, by_return[1]], axis=1)
