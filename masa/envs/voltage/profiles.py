"""How load and sunshine vary in time, and a synthetic year of both."""

import functools
from collections.abc import Sequence

import numpy as np

from masa.core.draws import Draws
from masa.core.seeds import stream_id
from masa.envs.voltage import feeder

STEP_MINUTES = 3
DAY = 24 * 60 // STEP_MINUTES
_DAYS = 365
_LATITUDE = np.radians(45)


class Profiles:
    """Series [T, C] with a row for each step. Only their shapes count: each is divided by its own peak.

    `columns` says which series each of the 32 loads follows, and then each of the 6 plants.
    """

    def __init__(self, series: np.ndarray, columns: Sequence[int]) -> None:
        peaks = series.max(axis=0)
        self.shares = (series / np.where(peaks > 0, peaks, 1)).astype(np.float32)
        """[T, C] each series as a share of its peak."""
        self.columns = np.array(columns)
        """[38] the series that each load and each plant follows."""
        self.deviation = self.shares.std(axis=0, dtype=np.float64)[self.columns]
        """[38] the standard deviation of each share over time."""

    def __len__(self) -> int:
        return len(self.shares)

    def at(self, rows: np.ndarray) -> np.ndarray:
        """[N, 38] each load and each plant's output as a share of its peak, at the steps `rows` [N]."""
        return self.shares.take(rows, axis=0).take(self.columns, axis=1).astype(np.float64)


@functools.cache
def synthetic() -> Profiles:
    """A made-up year, the same in every process. It has the rhythms of a feeder and is fitted to no measurements."""
    days = np.arange(_DAYS * DAY) / DAY
    hour, winter = days % 1 * 24, np.cos(2 * np.pi * (days + 10) / _DAYS)
    draws = Draws(np.zeros(1, np.int64), np.zeros(1, np.int64), stream_id("synthetic profiles"))

    def wander(hours: float) -> np.ndarray:
        """A new series within [-1, 1] that turns towards another random value every so many hours."""
        turns = np.arange(0, _DAYS + 2, hours / 24)
        return np.interp(days, turns, 2 * draws.uniform(len(turns))[0] - 1)

    def rush(at: float, hours: float) -> np.ndarray:
        return np.exp(-0.5 * (((hour - at + 12) % 24 - 12) / hours) ** 2)

    homes = 0.42 + 0.35 * rush(7.5, 1.5) + 0.15 * rush(13, 3) + 0.58 * rush(19.5, 2.8)
    shops = 0.4 + 0.5 * rush(13, 4) * np.where(days % 7 < 5, 1, 0.5)
    weather = 1 + 0.1 * winter + 0.05 * wander(36)
    # For the trunk and then each zone, the share of the load that is homes.
    mixes = (0.5, 0.9, 0.8, 0.3, 0.7)
    loads = [(mix * homes + (1 - mix) * shops) * weather * (1 + 0.05 * wander(0.5)) for mix in mixes]

    declination = np.radians(-23.44) * winter
    height = np.sin(_LATITUDE) * np.sin(declination)
    height += np.cos(_LATITUDE) * np.cos(declination) * np.cos(np.pi * (hour - 12) / 12)
    cloud, passing = np.clip(0.2 + 0.45 * wander(18), 0, 1), wander(0.4)
    suns = [height.clip(min=0) * (1 - cloud * (1 + 0.35 * passing + 0.15 * wander(0.15))) for _ in feeder.ZONES]

    areas = (feeder.TRUNK, *feeder.ZONES)
    columns = [index for index, area in enumerate(areas) for _ in area]
    columns += [len(areas) + feeder.ZONES.index(zone) for zone in feeder.ZONE_OF]
    return Profiles(np.column_stack(loads + suns), columns)
