"""One feeder as an image: its map above, and the voltage along its branches below."""

import numpy as np
from PIL import Image, ImageDraw

from masa.envs.palette import BLUE, INK, RED, font
from masa.envs.voltage import feeder

_PIXELS = 360
_OVERSAMPLING = 3  # Pillow's shapes have hard edges, which shrinking smooths
_FAINT, _BAND = "#9aa1ad", "#e6f4e8"
_COLOURS = ("#5b6270", BLUE, "#8e5cc9", "#17968a", "#d98a00")
"""Of the trunk and each zone."""
_ROWS = (92, 92, 152, 122, 56)
_TOP, _BOTTOM, _SPAN = 184, 340, 0.12
"""The chart's edges, and how far from 1 p.u. they lie."""

_PARENT = dict(zip(feeder.LOADED, feeder.PARENTS.tolist(), strict=True))
_AREA = {bus: index for index, area in enumerate(((1, *feeder.TRUNK), *feeder.ZONES)) for bus in area}


def _x(bus: int) -> float:
    return 40 if bus == 1 else _x(_PARENT[bus]) + 17.6


def _height(voltage: float) -> float:
    return float(np.interp(voltage, (1 - _SPAN, 1 + _SPAN), (_BOTTOM, _TOP)))


def _large(*coordinates: float) -> list[float]:
    return [each * _OVERSAMPLING for each in coordinates]


def draw(voltage: np.ndarray, q: np.ndarray, *, load: float, solar: float, minutes: int, solved: bool) -> np.ndarray:
    """[360, 360, 3] uint8, from voltages [33] in p.u., each inverter's q [A] over its rating, and totals in MW."""
    image = Image.new("RGB", (_PIXELS * _OVERSAMPLING,) * 2, "white")
    pen = ImageDraw.Draw(image)

    def write(x: float, y: float, text: str, anchor: str, colour: str = INK, size: int = 11) -> None:
        pen.text((x * _OVERSAMPLING, y * _OVERSAMPLING), text, colour, font(size * _OVERSAMPLING), anchor)

    write(
        10,
        16,
        f"+{minutes // 60}:{minutes % 60:02} h    load {load:.1f} MW    solar {abs(solar):.1f} MW",
        "lm",
        size=13,
    )
    pen.rectangle(_large(32, _height(feeder.HIGHEST), 350, _height(feeder.LOWEST)), _BAND)
    for level in (0.9, feeder.LOWEST, 1, feeder.HIGHEST, 1.1):
        pen.line(_large(32, _height(level), 350, _height(level)), "#d5d9e0", 2)
        write(28, _height(level), f"{level:.2f}", "rm", size=10)
    write(191, 351, "voltage, p.u., along each branch from the substation", "mm", _FAINT, 10)

    on_map: dict[int, tuple[float, float]] = {bus: (_x(bus), _ROWS[area]) for bus, area in _AREA.items()}
    on_chart = {bus: (_x(bus), _height(voltage[bus - 1])) for bus in _AREA}
    for bus, parent in _PARENT.items():
        corner = on_map[parent][0], on_map[bus][1]
        pen.line(_large(*on_map[parent], *corner, *on_map[bus]), _COLOURS[_AREA[bus]], 4)
        if solved:
            pen.line(_large(*on_chart[parent], *on_chart[bus]), _COLOURS[_AREA[bus]], 4)
    for bus, share in zip(feeder.PLANTS, q.tolist(), strict=True):
        x, y = on_map[bus]
        pen.rectangle(_large(x - 7, y - 7, x + 7, y + 7), "#ffd84d", INK, 2)
        write(x, y - 15, f"{share:+.0%}", "mm", size=10)
    for bus, area in _AREA.items():
        out = not (solved and feeder.LOWEST <= voltage[bus - 1] <= feeder.HIGHEST)
        colour, reach = (RED, 4.5) if out else (_COLOURS[area], 3)
        for x, y in (on_map[bus], on_chart[bus])[: 1 + solved]:
            pen.ellipse(_large(x - reach, y - reach, x + reach, y + reach), colour)
    write(350, 146, "squares: solar plants, with q", "rm", _FAINT, 10)
    write(350, 158, "as a share of their rating", "rm", _FAINT, 10)
    if not solved:
        write(191, _height(1) - 14, "the power flow has no solution", "mm", RED, 16)
    return np.array(image.reduce(_OVERSAMPLING))
