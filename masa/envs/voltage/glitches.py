"""Finding the readings of a series that a logger made up.

A profile is divided by its peak, so one such value would flatten all the rest, and a feeder that needs control would
look calm. Real peaks differ from glitches in that other readings come near them, or they last, or they keep recurring.
"""

import re

import numpy as np

_ERROR_CODE = re.compile(r"9{3,}8?|3276[78]|6553[56]|214748364[78]|429496729[56]")
"""The digits of what loggers write for a missing value: a row of nines, or the largest number of a type."""
_FEWEST_READINGS = 10
_LEAST_JUMP, _LASTING_JUMP, _RECURRING_JUMP = 2, 8, 100
"""How many times all lower readings a peak may be: at least, if it lasts, and if it also recurs."""


def is_error_code(value: float) -> bool:
    digits = f"{abs(value):.9e}".partition("e")[0].replace(".", "").rstrip("0")
    return abs(value) > 99 and bool(_ERROR_CODE.fullmatch(digits))


def glitches(values: np.ndarray, days: float) -> np.ndarray:
    """[T] True for the readings that stand far above the rest of a series, which covers so many `days`."""
    ranked = np.sort(values[values > 0])[::-1]
    jumps = ranked[:-1] / ranked[1:]
    # From the lowest jump upwards, so that a large glitch does not hide a smaller one.
    for last in np.flatnonzero(jumps > 1.25)[::-1].tolist():
        above = values >= ranked[last] if last < len(values) / 10 else None
        if is_error_code(ranked[last]) and (above is not None or ranked[last] == ranked[0]):
            return values >= ranked[last]
        rest = ranked[last + 1 :]
        if above is not None and len(rest) >= _FEWEST_READINGS and jumps[last] > _allowed_jump(above, rest, days):
            return above
    return np.zeros(len(values), bool)


def _allowed_jump(above: np.ndarray, rest: np.ndarray, days: float) -> float:
    """How many times the highest of the `rest`, which are in falling order, the readings `above` [T] may be."""
    readings, spells = np.count_nonzero(above), np.count_nonzero(np.diff(above, prepend=False) & above)
    lasting = readings >= 2 * spells
    if spells >= 4 and (lasting or spells >= days / 2):
        # Such as a charger that is otherwise on standby.
        return np.inf if lasting and readings >= len(above) / 100 else _RECURRING_JUMP
    if lasting:
        return _LASTING_JUMP
    # Hill's estimate of how heavy the tail is. Real peaks rarely lie ten times that far out.
    top = rest[: max(len(rest) // 50, _FEWEST_READINGS)]
    return float(np.exp(np.clip(10 * np.log(top / top[-1]).mean(), np.log(_LEAST_JUMP), np.log(_LASTING_JUMP))))
