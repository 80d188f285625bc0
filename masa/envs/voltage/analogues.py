"""Another future for a fork: load and sunshine go on as they did on a similar day, from the same time of day.

This is the analogue method of weather forecasting. It needs no model of the series, so it suits a user's file too.
"""

import math
from typing import NamedTuple

import numpy as np

from masa.core.draws import Draws
from masa.core.jit import kernel
from masa.core.seeds import stream_id
from masa.envs.voltage import feeder
from masa.envs.voltage.profiles import DAY, STEP_MINUTES, Profiles

FADE = 0.5 ** (STEP_MINUTES / 30)
"""What a step leaves of the difference between the two days, which halves in 30 minutes."""
_FEWEST_DAYS = 7
_LOADS, _SERIES = len(feeder.LOADED), len(feeder.LOADED) + len(feeder.PLANTS)
_CANDIDATES = stream_id("voltage analogues")


class Departure(NamedTuple):
    """How W forks differ from the profiles of their real episodes."""

    days: np.ndarray
    """[W] how many days after the real one a world's row lies."""
    offset: np.ndarray
    """[W, 38] added to the shares, so that they go on from the present values without a jump."""


def no_departure(worlds: int) -> Departure:
    return Departure(np.zeros(worlds, np.int64), np.zeros((worlds, _SERIES)))


def has_enough_days(profiles: Profiles, horizon: int) -> bool:
    """Whether an episode could begin at its time of day on each day of a week."""
    return len(profiles) - horizon >= _FEWEST_DAYS * DAY


def shifted(shares: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """`shares` plus `offset`, but never beyond the peak, and with no sun at night."""
    return np.where(shares > 0, (shares + offset).clip(0, 1), 0)


def _latest_shown(profiles: Profiles, rows: np.ndarray, t: np.ndarray) -> np.ndarray:
    """[N, 38] the plants' shares at `rows`, and the loads' a step earlier, since those show only once solved."""
    shares = profiles.at(rows)
    shares[:, :_LOADS] = profiles.at(np.maximum(rows - (t > 0), 0))[:, :_LOADS]
    return shares


@kernel
def _nearest(shares: np.ndarray, columns: np.ndarray, rows: np.ndarray, t: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """[N] for each world, the one of its `rows` [N, T] at which `_latest_shown` is most like `shown` [N, 38]."""
    best, distances = np.empty(len(rows), np.int64), np.empty(rows.shape[1])
    for n in range(len(rows)):
        for k, row in enumerate(rows[n]):
            total, earlier = 0.0, max(row - (t[n] > 0), 0)
            for series, column in enumerate(columns):
                total += (shown[n, series] - shares[earlier if series < _LOADS else row, column]) ** 2
            distances[k] = total
        best[n] = rows[n, distances.argmin()]
    return best


def move_to_similar_days(
    profiles: Profiles, rows: np.ndarray, departure: Departure, keys: np.ndarray, t: np.ndarray, horizon: int
) -> tuple[np.ndarray, Departure]:
    """New rows [N] for worlds at step `t`: of some days drawn from `keys`, the one most like the present.

    Neither a world's own day nor its real episode's is ever drawn, since each holds a future that it must not see.
    """
    day, clock = np.divmod(rows, DAY)
    real = day - departure.days
    early, late = np.minimum(day, real)[:, None], np.maximum(day, real)[:, None]
    days = (len(profiles) - 1 - (horizon - t) - clock)[:, None] // DAY + 1
    # The square root is the usual number of neighbours in a nearest-neighbour bootstrap.
    tries = math.isqrt((len(profiles) - horizon) // DAY)
    drawn = (Draws(keys, t, _CANDIDATES).uniform(tries) * (days - 1 - (early < late))).astype(np.int64)
    drawn += drawn >= early
    drawn += (drawn >= late) & (early < late)

    present = shifted(_latest_shown(profiles, rows, t), departure.offset)
    moved = _nearest(profiles.shares, profiles.columns, drawn * DAY + clock[:, None], t, present)
    return moved, Departure(moved // DAY - real, present - _latest_shown(profiles, moved, t))
