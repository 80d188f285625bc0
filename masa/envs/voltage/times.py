"""The ways in which meters, databases and spreadsheets write times."""

import pandas as pd

_END_OF_DAY = r"(?<![\d:+-])24(:00(?::00(?:\.0+)?)?)(?![\d:])"
_COMPACT = {
    r"\d{10}": "%Y%m%d%H",
    r"\d{12}": "%Y%m%d%H%M",
    r"\d{14}": "%Y%m%d%H%M%S",
    r"\d{8}:\d{4}": "%Y%m%d:%H%M",
}
_UNIX_SECONDS = (2e8, 4e9)
_COUNTS = {
    "D": (2e4, 8e4),  # a spreadsheet's serial numbers
    **{unit: tuple(1000**n * end for end in _UNIX_SECONDS) for n, unit in enumerate(("s", "ms", "us", "ns"))},
}
"""For each unit, the counts that stand for a time within some decades of ours."""


def minutes_of(text: "pd.Series[str]", dayfirst: bool) -> "pd.Series[float]":
    """Minutes since the earliest of these times, and NaN for any that is not a time."""
    times = _times(text, dayfirst)
    return (times - times.min()) / pd.Timedelta(minutes=1)


def _times(text: "pd.Series[str]", dayfirst: bool) -> "pd.Series[pd.Timestamp]":
    """A column is read in the one way that suits most of it, so that a stray cell is named and changes nothing."""
    for pattern, layout in _COMPACT.items():
        if text.str.fullmatch(pattern).mean() > 0.5:
            times = pd.to_datetime(text, format=layout, errors="coerce")
            if times.dt.year.between(1950, 2100).mean() > 0.9:
                return times
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    for unit, ends in _COUNTS.items():
        if (fits := numbers.between(*ends)).mean() > 0.5:
            return pd.to_datetime(numbers.where(fits), unit=unit).dt.round("s")  # type: ignore[call-overload]
    midnights = text.str.replace(_END_OF_DAY, r"00\1", regex=True)
    times = pd.to_datetime(midnights, format="mixed", dayfirst=dayfirst, utc=True, errors="coerce")
    return times + pd.to_timedelta((midnights != text).astype(int), unit="D")
