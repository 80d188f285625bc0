"""One particle world as an image."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from masa.envs.palette import INK, RED, font
from masa.envs.particles.bodies import Body, Colour
from masa.envs.particles.world import EDGE

_PIXELS = 360
_OVERSAMPLING = 3  # Pillow's shapes have hard edges, which shrinking smooths
_SIDE = _PIXELS * _OVERSAMPLING
_VIEW = 1.45
_ZOOM_STEP = 1.5
_FONT = font(10 * _OVERSAMPLING)
_MOST_NAMED = 10


class _Canvas:
    """Takes places and radii in the world's units, and margins and widths in pixels of the finished image."""

    def __init__(self, half_width: float) -> None:
        self.image = Image.new("RGB", (_SIDE, _SIDE), (234, 236, 240))
        self._pen = ImageDraw.Draw(self.image, "RGBA")
        self._scale = _SIDE / 2 / half_width
        self._pen.rectangle(self._box((0, 0), EDGE), "white", (190, 195, 204), _OVERSAMPLING)

    def _box(self, centre: Any, radius: float, margin: float = 0) -> tuple[float, float, float, float]:
        # Whatever is out of view stays visible at the border.
        x, y = np.clip(_SIDE / 2 + self._scale * np.multiply(centre, (1, -1)), 0, _SIDE).tolist()
        reach = min(max(radius * self._scale, _OVERSAMPLING), 2 * _SIDE) + margin * _OVERSAMPLING
        return x - reach, y - reach, x + reach, y + reach

    def disc(self, centre: Any, radius: float, colour: Colour, opacity: float) -> None:
        self._pen.ellipse(self._box(centre, radius), tuple(round(255 * part) for part in (*colour, opacity)))

    def ring(self, centre: Any, radius: float, colour: str, margin: float, width: int) -> None:
        self._pen.ellipse(self._box(centre, radius, margin), outline=colour, width=width * _OVERSAMPLING)

    def caption(self, centre: Any, radius: float, text: str, *, above: bool) -> None:
        left, top, right, bottom = self._box(centre, radius, 11)
        half = self._pen.textlength(text, _FONT) / 2 + _OVERSAMPLING
        line = 7 * _OVERSAMPLING
        x = min(max((left + right) / 2, half), _SIDE - half)
        y = min(max(top if above else bottom, line), _SIDE - line)
        self._pen.text((x, y), text, INK, _FONT, "mm", stroke_width=_OVERSAMPLING, stroke_fill="white")


def _half_width(position: np.ndarray) -> float:
    """The view widens in a few large steps, so that most frames of a replay share a camera."""
    needed = (float(np.abs(position).max()) + 0.05) / _VIEW
    return _VIEW * _ZOOM_STEP ** max(math.ceil(math.log(needed, _ZOOM_STEP)), 0)


def _speech(message: np.ndarray) -> str:
    """The strongest word, with its strength unless the message is that word alone."""
    word = int(message.argmax())
    alone = message[word] == 1 and np.count_nonzero(message) == 1
    return str(word) if alone else f"{word} ({message[word]:.2f})"


def draw(
    bodies: Sequence[Body],
    position: np.ndarray,
    size: np.ndarray,
    *,
    said: np.ndarray,
    goals: Mapping[str, int],
    unsafe: Sequence[bool],
    zooms: bool,
) -> np.ndarray:
    """[360, 360, 3] uint8, from positions [E, 2], radii [E], messages [A, C] and the body that each goal is."""
    canvas, agents = _Canvas(_half_width(position) if zooms else _VIEW), len(unsafe)
    for i in sorted(range(agents, len(bodies)), key=lambda i: -size[i]):
        canvas.disc(position[i], size[i], bodies[i].colour, 0.75)
    speeches = {a: _speech(said[a]) for a in range(agents) if said[a].any()}
    # Names go beneath the agents, whom they would hide in a crowd.
    for i, body in enumerate(bodies):
        if body.name and i not in speeches and agents <= _MOST_NAMED:
            canvas.caption(position[i], size[i], body.name, above=True)
    for a in range(agents):
        canvas.disc(position[a], size[a], bodies[a].colour, 0.8)
    for i in sorted(set(goals.values())):
        canvas.ring(position[i], size[i], INK, margin=4, width=1)
        canvas.caption(position[i], size[i], ", ".join(name for name in goals if goals[name] == i), above=False)
    for a, speech in speeches.items():
        canvas.caption(position[a], size[a], f"{bodies[a].name} says {speech}", above=True)
    for a in np.flatnonzero(unsafe).tolist():
        canvas.ring(position[a], size[a], RED, margin=4, width=3)
    return np.array(canvas.image.reduce(_OVERSAMPLING))
