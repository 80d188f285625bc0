"""Draws roads and vehicles from above, for the driving and traffic families."""

import copy
from typing import Any, Self

import numpy as np
from PIL import Image, ImageDraw

from masa.envs.palette import INK, font

_PIXELS, _MARGIN, _CAPTION = 360, 10, 24
_OVERSAMPLING = 3  # shrinking smooths Pillow's hard edges, so that slow motion does not jump


class StreetMap:
    """A picture 360 pixels wide that holds all of `points` [N, 2]. Places and widths are in metres, north up."""

    def __init__(self, points: np.ndarray) -> None:
        low, high = points.min(axis=0), points.max(axis=0)
        scale = (_PIXELS - 2 * _MARGIN) / max(*(high - low), 1)
        height = 2 * round(max(scale * (high[1] - low[1]), 80) / 2) + 2 * _MARGIN + _CAPTION
        self._scale = _OVERSAMPLING * scale * np.array([1, -1])
        self._shift = _OVERSAMPLING * np.array([_PIXELS, height + _CAPTION]) / 2 - self._scale * (low + high) / 2
        self._image = Image.new("RGB", (_OVERSAMPLING * _PIXELS, _OVERSAMPLING * height), "white")
        self._font = font(11 * _OVERSAMPLING)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._image = self._image.copy()
        return twin

    def _pixels(self, points: Any) -> list[float]:
        return (np.asarray(points) * self._scale + self._shift).ravel().tolist()

    def line(self, points: Any, colour: str, width: float, least_pixels: float = 0.4) -> None:
        pixels = round(max(width * self._scale[0], least_pixels * _OVERSAMPLING))
        ImageDraw.Draw(self._image).line(self._pixels(points), colour, pixels, joint="curve")

    def text(self, place: Any, words: str, colour: str, offset: tuple[float, float] = (0, 0)) -> None:
        """Centred on `place`, and then moved right and down by `offset` pixels."""
        x, y = np.array(self._pixels(place)) + _OVERSAMPLING * np.array(offset)
        ImageDraw.Draw(self._image).text((x, y), words, colour, self._font, "mm")

    def finished(self, seconds: float, notes: dict[str, str]) -> np.ndarray:
        """[H, 360, 3] uint8, under a caption of the time and of `notes`, each with its colour."""
        pen, y = ImageDraw.Draw(self._image), _OVERSAMPLING * (_CAPTION / 2 + 2)
        pen.text((_OVERSAMPLING * _MARGIN, y), f"{seconds:g} s", INK, self._font, "lm")
        x = float(_OVERSAMPLING * (_PIXELS - _MARGIN))
        for words, colour in reversed(notes.items()):
            pen.text((x, y), words, colour, self._font, "rm")
            x -= pen.textlength(words, self._font) + 10 * _OVERSAMPLING
        return np.array(self._image.reduce(_OVERSAMPLING))
