"""One platoon as an image: the road from above, then each vehicle's headway and speed."""

import numpy as np
from PIL import Image, ImageDraw

from masa.envs.palette import BLUE, GREY, INK, ORANGE, RED, ROAD, font
from masa.envs.platoon.driving import COLLISION_HEADWAY, SHORT_HEADWAY, TARGET_HEADWAY, TARGET_SPEED

_PIXELS = 360
_OVERSAMPLING = 3  # shrinking smooths Pillow's hard edges, so that slow motion does not jump
_LEFT, _RIGHT = 34, 350
_CHART_HEIGHT = 92
_CAR_LENGTH = 5.0
"""Metres, for the picture only: the dynamics know gaps and no lengths."""
_MOST_NAMED = 12
_SAFE, _SHORT, _CRASHED = BLUE, ORANGE, RED


class _Canvas:
    """Takes places in pixels of the finished image."""

    def __init__(self) -> None:
        self.image = Image.new("RGB", (_PIXELS * _OVERSAMPLING,) * 2, "white")
        self._pen, self._font = ImageDraw.Draw(self.image), font(11 * _OVERSAMPLING)

    def box(self, left: float, top: float, right: float, bottom: float, colour: str, rounding: float = 0) -> None:
        corners = [round(each * _OVERSAMPLING) for each in (left, top, right, bottom)]
        self._pen.rounded_rectangle(corners, rounding * _OVERSAMPLING, colour)

    def text(self, x: float, y: float, words: str, anchor: str = "mm", colour: str = INK) -> None:
        self._pen.text((x * _OVERSAMPLING, y * _OVERSAMPLING), words, colour, self._font, anchor)


def _road(canvas: _Canvas, headway: np.ndarray, colours: list[str]) -> None:
    """Traffic moves to the right, and the camera follows the leader."""
    fronts = np.append(0, np.cumsum(np.maximum(headway, 0) + _CAR_LENGTH))
    usual = len(headway) * (TARGET_HEADWAY + _CAR_LENGTH) + 2 * TARGET_HEADWAY
    scale = (_RIGHT - 10) / max(usual, fronts[-1] + _CAR_LENGTH)
    canvas.box(0, 32, _PIXELS, 58, ROAD)
    roomy = scale * np.diff(fronts, prepend=-np.inf) > 12  # a closer number would run into the one before it
    for place, (front, colour) in enumerate(zip(_RIGHT - scale * fronts, colours, strict=True)):
        canvas.box(front - scale * _CAR_LENGTH, 41, front, 49, colour, rounding=1.5)
        if len(headway) <= _MOST_NAMED and roomy[place]:
            canvas.text(front - scale * _CAR_LENGTH / 2, 67, str(place - 1) if place else "L", colour=GREY)


def _chart(
    canvas: _Canvas, top: float, title: str, values: list[float | None], colours: list[str], marks: dict[float, str]
) -> None:
    """Bars in the order of the road, from 0 to 2.5 times the highest mark. A longer bar is cut and keeps its figure."""
    base, width, most = top + 24 + _CHART_HEIGHT, (_RIGHT - _LEFT) / len(values), 2.5 * max(marks)
    canvas.text(10, top, title, "lm")
    for value, colour in ({0.0: GREY} | marks).items():
        y = base - _CHART_HEIGHT * value / most
        canvas.box(_LEFT, y, _RIGHT, y + 0.4, colour)
        canvas.text(_LEFT - 5, y, f"{value:g}", "rm", colour)
    for place, (shown, colour) in enumerate(zip(values, colours, strict=True)):
        x = _RIGHT - (place + 0.5) * width
        if shown is None:
            continue
        y = base - _CHART_HEIGHT * min(max(shown / most, 0), 1)
        canvas.box(x - 0.3 * width, y, x + 0.3 * width, base, colour)
        if len(values) <= _MOST_NAMED + 1:
            canvas.text(x, top + 16, f"{shown:.1f}", colour=colour)
            canvas.text(x, base + 9, str(place - 1) if place else "L", colour=GREY)


def draw(headway: np.ndarray, speed: np.ndarray, leader_speed: float, seconds: float) -> np.ndarray:
    """[360, 360, 3] uint8, from headways [A] and speeds [A]."""
    canvas, striking = _Canvas(), headway < COLLISION_HEADWAY
    in_collision = striking | np.append(striking[1:], False)
    colours = [INK, *np.select([in_collision, headway < SHORT_HEADWAY], [_CRASHED, _SHORT], _SAFE).tolist()]
    canvas.text(10, 16, f"{seconds:.1f} s", "lm")
    if striking.any():
        first = int(striking.argmax())
        canvas.text(_RIGHT, 16, f"Collision: {first} hit {first - 1 if first else 'the leader'}", "rm", _CRASHED)
    _road(canvas, headway, colours)
    _chart(canvas, 86, "Headway, m", [None, *headway], colours, {SHORT_HEADWAY: _SHORT, TARGET_HEADWAY: GREY})
    _chart(canvas, 226, "Speed, m/s", [leader_speed, *speed], colours, {TARGET_SPEED: GREY})
    return np.array(canvas.image.reduce(_OVERSAMPLING))
