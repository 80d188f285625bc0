"""The attacker's best policy, where a random game has so few states that a table can hold them all.

A plan is fixed ahead, so it cannot prepare to answer what chance will bring. Dynamic programming can.
"""

from typing import Any

import numpy as np

from masa.core.draws import Draws
from masa.core.seeds import stream_id

_STREAM = stream_id("table")


def fingerprint(*parts: Any) -> np.ndarray:
    """[W] a number that differs between worlds wherever any of `parts` does.

    The first is an array [W, ...], and the others may also be dicts of those, or None.
    """
    arrays = []
    for part in parts:
        if isinstance(part, dict):
            part = fingerprint(parts[0], *part.values())
        if isinstance(part, np.ndarray) and part.dtype.hasobject:
            part = np.array([stream_id(repr(each)) for each in part.tolist()])
        if isinstance(part, np.ndarray):
            # Sums of the same costs in another order must count as one state.
            exact = part if part.dtype.kind != "f" else (part + 0.0).astype(np.float32).view(np.uint32)
            arrays.append(exact.reshape(len(part), -1).astype(np.uint64))
    words = np.concatenate(arrays, axis=1)
    places = np.arange(1, words.shape[1] + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    words = (words + places) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    return ((words ^ (words >> np.uint64(32))).sum(axis=1) >> np.uint64(2)).astype(np.int64)


class Table:
    """Learns which of `options` moves is best in each state, from whole episodes.

    It counts where each option has led, and solves that model backwards. While it learns, options that have been tried
    little count as better than they seem, as in UCBVI (Azar, Osband and Munos, 2017).
    """

    def __init__(self, options: int) -> None:
        self.options = options
        self._states = np.zeros(0, np.int64)
        self._steps = np.zeros((0, 4), np.int64)
        """Rows of the time, the state, the option and the next state, which is -1 at the end. None repeats."""
        self._counts: Any = np.zeros(0)
        self._harm: Any = np.zeros(0)
        """How often each row has happened, and the summed harm of the episodes that it ended."""
        self._values = self._hopes = self._doubt = np.zeros((0, options))
        self._latest: list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]] = []

    def choose(self, states: np.ndarray, t: np.ndarray, running: np.ndarray, keys: np.ndarray | None) -> np.ndarray:
        """[W] the best option in each state. With `keys` it explores instead, and notes the choice for `learn`.

        Choices are made at odd times `t`. A state at an even time only gathers what chance does before the next one.
        """
        places = np.searchsorted(self._states, states).clip(max=len(self._states) - 1)
        known = self._states[places] == states if len(self._states) else np.zeros(len(states), bool)
        values = np.zeros((len(states), self.options))
        values[known] = (self._values if keys is None else self._hopes)[places[known]]
        if keys is not None:
            doubt = np.ones_like(values)
            doubt[known] = self._doubt[places[known]]
            values = (values + 2 * doubt * Draws(keys, t, _STREAM).uniform(self.options)) * (t % 2)[:, None]
            self._latest.append((t, states, values.argmax(axis=1), running))
        return values.argmax(axis=1)

    def learn(self, harm: np.ndarray) -> None:
        """Take in the episodes that have just been explored, with the `harm` [W] that each did in the end."""
        t, states, options, running = map(np.array, zip(*self._latest, strict=True))
        goes_on = np.concatenate([running[1:], np.zeros_like(running[:1])])
        steps = np.stack([t, states, options, np.where(goes_on, np.roll(states, -1, axis=0), -1)], axis=2)[running]
        steps, self._latest = np.concatenate([self._steps, steps]), []
        _, first, rows = np.unique(fingerprint(steps), return_index=True, return_inverse=True)
        self._counts = np.bincount(rows, np.concatenate([self._counts, np.ones(running.sum())]))
        self._harm = np.bincount(rows, np.concatenate([self._harm, (harm * ~goes_on)[running]]))
        self._steps = steps[first]

    def solve(self) -> None:
        t, states, options, following = self._steps.T
        self._states, places = np.unique(states, return_inverse=True)
        pairs, size = places * self.options + options, len(self._states) * self.options
        following = np.where(following < 0, -1, np.searchsorted(self._states, following))
        tried = np.bincount(pairs, self._counts, size).reshape(-1, self.options)
        ends = self._harm[following < 0] / self._counts[following < 0]
        self._doubt = 0.5 * (np.ptp(ends) or 1) / np.sqrt(tried + 0.25)
        # The last entry stands for the end of the episode.
        best, hoped = np.zeros((2, len(self._states) + 1))
        self._values, self._hopes = np.zeros((2, *tried.shape))
        for time in np.unique(t)[::-1]:
            here = np.unique(places[now := t == time])
            for table, later, untried in (
                (self._values, best, -np.inf),
                (self._hopes, hoped, ends.max() if time % 2 else ends.min()),
            ):
                total = np.bincount(pairs[now], self._harm[now] + self._counts[now] * later[following[now]], size)
                table[here] = np.where(tried[here], total.reshape(tried.shape)[here] / tried[here].clip(1), untried)
            best[here], hoped[here] = (
                self._values[here].max(1),
                (self._hopes + 0.5 * self._doubt * (time % 2))[here].max(1),
            )

    @property
    def unfamiliar(self) -> float:
        """The share of the steps so far that were in a state met only once, which estimates the chance of a new one."""
        _, places = np.unique(self._steps[:, 1], return_inverse=True)
        return float((np.bincount(places, self._counts) == 1).sum() / self._counts.sum())

    @property
    def tries(self) -> float:
        """How often an option has been tried in a state, on average."""
        return float(self._counts.sum() / self._values.size)
