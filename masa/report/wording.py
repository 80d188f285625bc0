"""Numbers and names as text."""

import itertools
import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

MISSING = "n/a"


def figure(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return MISSING
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value + 0.0:.{digits}g}"


def signed(value: float) -> str:
    return ("+" if value > 0 else "") + figure(value, 3)


def exact(value: float) -> str:
    """For what somebody chose, such as a strength or an amount."""
    return f"{value:.12g}"


def share(value: float) -> str:
    """For a share that somebody chose."""
    return f"{exact(100 * value)} %"


def _points(share: float, rounding: Callable[[float], int]) -> str:
    return f"{rounding(round(share * 1000, 6)) / 10:g}"


def percent(share: float) -> str:
    """Rounded down, so that a share just short of what is required, or of 100 %, never reads as reaching it."""
    if math.isnan(share):
        return MISSING
    return f"{'<0.1' if 0 < share < 0.001 else _points(share, math.floor)} %"


def span(row: Mapping[str, Any], column: str) -> str:
    """The 95 % interval of a column of the summary, or nothing where it has none."""
    low, high = row[f"{column}_low"], row[f"{column}_high"]
    if math.isnan(low) or math.isnan(high):
        return ""
    if column.endswith("satisfied"):
        return f"{_points(low, math.floor)} to {_points(high, math.ceil)}"
    digits = 4 if column == "return" else 3
    return f"{figure(low, digits)} to {figure(high, digits)}"


def level(row: Mapping[str, Any], column: str) -> str:
    """A budget's figure where it stands among others, which may be of the other kind."""
    return percent(row[column]) if column.endswith("satisfied") else f"mean {figure(row[column], 3)}"


def estimate(row: Mapping[str, Any], column: str) -> str:
    value, interval = (percent if column.endswith("satisfied") else figure)(row[column]), span(row, column)
    return f"{value} ({interval})" if interval else value


def definition(budget: Mapping[str, Any], payers: str) -> str:
    """A described budget in words, with `payers` for its agents."""
    match budget.get("cost"):
        case {"rule": formula}:
            cost = f"cost from the rule {formula}"
        case {"function": name}:
            cost = "cost from a function" if name == "<lambda>" else f"cost from the function {name}"
        case name:
            cost = f"cost from {name!r}" if name else "cost"
    text = f"{'expected ' * (budget.get('kind') == 'mean')}{cost}{payers} at most {exact(budget['amount'])}"
    text += f", discounted by {exact(budget['discount'])} a step" if "discount" in budget else ""
    text += f", where an episode can cost {exact(budget['max_cost'])}" if "max_cost" in budget else ""
    return text + ("" if budget.get("expect_cost", True) else ", no cost expected")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(names: Sequence[str], most: int = 5) -> str:
    shown = list(names) if len(names) <= most else [*names[: most - 1], f"{len(names) - most + 1} others"]
    return " and ".join([", ".join(shown[:-1]), shown[-1]] if len(shown) > 1 else shown)


def printable(text: str) -> str:
    """`text` with control characters spelled out, since a terminal would obey them."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def unused(name: str, taken: Container[str]) -> str:
    """`name`, with a number after it if it is taken."""
    return next(each for n in itertools.count(1) if (each := f"{name}-{n}" if n > 1 else name) not in taken)
