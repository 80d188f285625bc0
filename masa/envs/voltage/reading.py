"""Load and solar profiles from a user's CSV file. Only this needs pandas, so it is loaded when a file is given."""

import csv
import io
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from masa.core.files import Location
from masa.envs.voltage import feeder
from masa.envs.voltage.glitches import glitches, is_error_code
from masa.envs.voltage.headings import names_of
from masa.envs.voltage.profiles import DAY, STEP_MINUTES, Profiles
from masa.envs.voltage.times import minutes_of

_LONGEST_GAP = 60
"""Minutes. A straight line across more would invent a morning or an evening."""
_STANDBY = 0.01
"""Meters show a little below zero at night. Down to this share of the peak, that counts as zero."""
_HEADER_WITHIN = 100
_MOST_MEGABYTES, _MOST_YEARS = 200, 20

_NUMBERS = {
    mark: rf"[+-]?(?=\{mark}?\d)(?:[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|\d*)(?:\{mark}\d*)?(?:[eE][+-]?\d+)?"
    for mark, other in (".,", ",.")
}
"""How a number looks under each decimal mark, with or without groups of thousands."""


def _error(path: Path, line: int, value: str, problem: str) -> ValueError:
    return ValueError(f"{path}, line {line}: {value[:80]!r} {problem}")


class _Table(NamedTuple):
    path: Path
    separator: str
    cells: pd.DataFrame
    """Text, indexed by line number, in the columns that are understood."""

    def refuse(self, wrong: pd.DataFrame, problem: str) -> None:
        """Raise an error about the first cell that is `wrong`, if any is."""
        for row, column in np.argwhere(wrong.to_numpy(bool))[:1]:
            line, name = wrong.index[row], wrong.columns[column]
            raise _error(self.path, line, str(self.cells.at[line, name]), f"in column {name} {problem}")


def read_profiles(path: Location, decimal: str | None = None, trust_peaks: bool = False) -> Profiles:
    """The file's series, interpolated to the environment's steps. `decimal` is its decimal mark, if that is known."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"profiles must be the path of a CSV file, not a {type(path).__name__}.")
    if decimal not in (None, *_NUMBERS):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    table = _table(Path(path).expanduser())
    minutes, values = _minutes(table), _values(table, decimal)
    days = minutes.max() / (DAY * STEP_MINUTES)
    if days > 366 * _MOST_YEARS:
        raise ValueError(f"{table.path} covers more than {_MOST_YEARS} years. Cut it down to the part that you need.")
    if not trust_peaks:
        table.refuse(
            values.apply(lambda column: glitches(column.to_numpy(), days)),
            "is far above the column's other values, and would flatten them, since each column is divided by its peak. "
            "Correct it, or delete the line. If the reading is real, pass trust_peaks=True.",
        )
    steps, order = np.arange(minutes.max() // STEP_MINUTES + 1) * STEP_MINUTES, np.argsort(minutes)
    series = [np.interp(steps, minutes[order], values[name].to_numpy()[order]) for name in values]
    names = list(values.columns)
    return Profiles(np.column_stack(series), [names.index(name) for name in _followed(names)])


def _followed(names: list[str]) -> list[str]:
    """The column of each load and each plant: its own if that is among `names`, or else the common one."""
    kinds = (("load", feeder.LOADED), ("solar", feeder.PLANTS))
    return [f"{kind}_{bus}" if f"{kind}_{bus}" in names else kind for kind, buses in kinds for bus in buses]


def _table(path: Path) -> _Table:
    if not path.is_file():
        raise ValueError(f"There is no file {path}. Give profiles the path of a CSV file.")
    if path.stat().st_size > _MOST_MEGABYTES * 10**6:
        raise ValueError(f"{path} holds more than {_MOST_MEGABYTES} MB. Cut it down to the part that you need.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    for separator in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for header in reader:
                kinds = {name.partition("_")[0] for name in names_of(header)}
                if kinds & {"time", "date"} and kinds & {"load", "solar"}:
                    first = reader.line_num
                    rows = {reader.line_num: row for row in reader if "".join(row).strip()}  # noqa: B035
                    return _checked(path, separator, first, header, rows)
                if reader.line_num > _HEADER_WITHIN:
                    break
        except csv.Error as error:
            raise ValueError(
                f"{path}, line {reader.line_num}: {error}. Close its quotes, and save it as CSV."
            ) from None
    problem = "is not a header, and none follows. Name the columns time, load and solar, and save as CSV in UTF-8."
    raise _error(path, 1, text.partition("\n")[0], problem)


def _checked(path: Path, separator: str, first: int, header: list[str], rows: dict[int, list[str]]) -> _Table:
    """The table of the `rows`, by line number, that lie beneath the `header` on line `first`."""
    names = names_of(header)
    followed, whole = _followed(names), separator.join(header)
    for heading, name in zip(header, names, strict=True):
        if name and names.count(name) > 1:
            raise _error(path, first, heading, f"is one of several columns for {name}. Keep one.")
        # Such a column would otherwise be ignored, and the common one used in its place.
        if name not in followed and re.match(r"(?=.*\d).*(load|solar|pv)", heading.casefold()):
            known = f"load_2 to load_33, or solar_N for N in {feeder.PLANTS}"
            raise _error(path, first, heading, f"names no load or plant. Use {known}, or remove the column.")
    for name in followed:
        if name not in names:
            raise _error(path, first, whole, f"has no column {name}. Add it, or {name}_N for every bus N that has one.")
    if rows and not re.search(r"\d", "".join(rows[min(rows)])):
        del rows[min(rows)]  # a row of units
    if len(rows) < 2:
        raise _error(path, first, whole, "has fewer than two rows beneath it. Add a row for each time.")
    named = max(index for index, heading in enumerate(header) if heading.strip()) + 1
    width = max(len(header), min(map(len, rows.values())))
    for line, row in rows.items():
        if re.search(r"\n.*\d:\d\d", joined := "".join(row)):
            start = line - joined.rstrip("\n").count("\n")
            raise _error(path, start, separator.join(row), "has a quote that takes in later rows. Close it.")
        if len(row) > width or "".join(row[named:]).strip():
            problem = f"does not fit the header's columns. Put quotes around values that contain {separator!r}."
            raise _error(path, line, separator.join(row), problem)
    used = {name: index for index, name in enumerate(names) if name in {*followed, "date", "time"}}
    cells = {name: [" ".join("".join(row[i : i + 1]).split()) for row in rows.values()] for name, i in used.items()}
    return _Table(path, separator, pd.DataFrame(cells, index=list(rows)))


def _minutes(table: _Table) -> np.ndarray:
    """[rows] minutes since the earliest time.

    Only the gaps matter, and a reading of the dates that mistakes days for months leaves none short at midnight.
    """
    text = table.cells[next(name for name in ("time", "date") if name in table.cells)]
    if "date" in table.cells and "time" in table.cells:
        text = table.cells["date"] + " " + text
    failures = []
    for dayfirst in (False, True):
        minutes = minutes_of(text, dayfirst).to_numpy(float)
        gaps = np.diff(minutes)
        gaps *= -1 if (gaps < 0).mean() > 0.5 else 1  # newest first
        wrong = np.isnan(minutes) | np.append(False, (gaps <= 0) | (gaps > _LONGEST_GAP + 1))
        if not wrong.any():
            return minutes
        failures.append((int(wrong.argmax()), bool(np.isnan(minutes[wrong.argmax()]))))
    row, unread = max(failures)
    problem = (
        "is not a time. Write it like 2024-06-01 13:00, or delete the line."
        if unread
        else f"does not follow {text.iloc[row - 1]!r} within an hour. Give a row for every hour or less, in order and "
        "without repeats. Where clocks change, write times in UTC or with offsets such as +02:00."
    )
    raise _error(table.path, text.index[row], text.iloc[row], problem)


def _values(table: _Table, decimal: str | None) -> pd.DataFrame:
    """The series as numbers, under the one decimal mark that fits the whole file."""
    text = table.cells.drop(columns=["date", "time"], errors="ignore")

    def numbers(column: "pd.Series[str]", mark: str) -> "pd.Series[float]":
        plain = column.str.replace(rf"[^\d{mark}eE+-]", "", regex=True).str.replace(mark, ".")
        return plain.where(column.str.fullmatch(_NUMBERS[mark])).astype(float)

    readings = {mark: text.apply(numbers, mark=mark) for mark in decimal or _NUMBERS}
    unread = {mark: ~reading.abs().lt(np.inf) for mark, reading in readings.items()}
    mark = min(unread, key=lambda mark: unread[mark].to_numpy().sum())
    values = readings[mark]
    table.refuse(unread[mark], f"is not a number like 1234{mark}5. Correct it, or delete the line.")
    # Between commas, 1.234 is a plain decimal. In any other place it may be a thousand and more, as 1,234 may anywhere.
    plain = table.separator == "," and not any(text[name].str.contains(",").any() for name in text)
    if decimal is None and not plain and not any(each.to_numpy().any() for each in unread.values()):
        table.refuse(readings["."] != readings[","], "can be read in two ways. Pass decimal='.' or decimal=','.")
    codes = values.isin([value for value in np.unique(values.to_numpy()[values < 0]) if is_error_code(value)])
    negative = codes | (values < -_STANDBY * values.max().clip(lower=0))
    table.refuse(negative, "is negative. Correct it, or delete the line.")
    return values.clip(lower=0)
