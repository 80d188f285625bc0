"""How a scenario describes its bodies and its physical factors."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from masa.core.batched import Factor
from masa.core.checks import count, number

MOST_BODIES = 100
"""Of each kind. An observation of everything grows with the square of their number."""

Colour = tuple[float, float, float]
GOOD: Colour = (0.16, 0.47, 0.84)
ADVERSARY: Colour = (0.96, 0.65, 0.14)
GREY: Colour = (0.25, 0.25, 0.25)

INERTIA = {"mass": Factor(1.0, 0.5, 2.0), "damping": Factor(0.25, 0.1, 0.5)}
MOTION = INERTIA | {"acceleration": Factor(5.0, 3.0, 7.0)}
CONTACT = {"contact_force": Factor(100.0, 50.0, 200.0)}
CHANNEL = {"channel_gain": Factor(1.0, 0.25, 1.5)}


class Body(NamedTuple):
    """An agent or a landmark. Where a number is given as text, it is the value of the factor of that name."""

    name: str = ""
    size: float | str = 0.05
    colour: Colour = GREY
    """Red, green and blue from 0 to 1. Some scenarios put those of landmarks in observations."""
    solid: bool = False
    """Solid bodies must come before the others."""
    area: tuple[float, float, float] = (0.0, 0.0, 1.0)
    """The square in which it starts: x, y and half the width."""
    adversary: bool = False
    moves: bool = True
    speaks: bool = False
    acceleration: float | str = "acceleration"
    max_speed: float | str = math.inf


def numbered(name: str, many: int, like: Body) -> list[Body]:
    return [like._replace(name=f"{name}_{index}") for index in range(many)]


def primaries(strong: float, weak: float, size: float) -> list[Body]:
    """A red, a green and a blue landmark."""
    colours = [(strong, weak, weak), (weak, strong, weak), (weak, weak, strong)]
    return [Body(size=size, colour=colour) for colour in colours]


def around(value: float) -> Factor:
    """A factor that may be a third smaller or larger."""
    return Factor(value, round(value * 2 / 3, 3), round(value * 4 / 3, 3))


def how_many(name: str, value: Any, low: int = 1) -> int:
    return count(name, value, low, MOST_BODIES)


def checked_factors(factors: Mapping[str, Any]) -> dict[str, float]:
    """The values to run with. They may lie outside the plausible ranges, but not outside what has a meaning."""
    return {
        name: number(name, value, 1e-6 if name.endswith(("mass", "size")) else 0, 1 if name == "damping" else 1e6)
        for name, value in factors.items()
    }
