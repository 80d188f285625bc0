"""One Stag Hunt as an image."""

import math

import numpy as np
from PIL import Image, ImageDraw

from masa.envs.palette import BLUE, GREEN, INK, RED, ROAD, font
from masa.envs.stag_hunt.rules import PLANT, STAG

_SIDE, _HEADER, _MARGIN = 360, 32, 8
_OVERSAMPLING = 3
"""Pillow does not smooth edges, so the picture is drawn larger and then reduced."""
_BROWN = "#96602c"

# Shapes within a cell, which runs from 0 to 1 to the right and downwards.
_LEAVES = (
    [(0.5, 0.6), (0.39, 0.38), (0.5, 0.16), (0.61, 0.38)],
    [(0.5, 0.74), (0.27, 0.66), (0.17, 0.42), (0.41, 0.5)],
    [(0.5, 0.74), (0.73, 0.66), (0.83, 0.42), (0.59, 0.5)],
)
_HALF_HEAD = [(0.5, 0.42), (0.38, 0.44), (0.2, 0.42), (0.34, 0.56), (0.44, 0.86), (0.5, 0.88)]
_ANTLER = ([(0.43, 0.45), (0.3, 0.3), (0.24, 0.1)], [(0.35, 0.36), (0.41, 0.16)], [(0.3, 0.3), (0.13, 0.24)])


def draw(cells: np.ndarray, players: np.ndarray, mauled: np.ndarray, step: int, counts: np.ndarray) -> np.ndarray:
    """From `cells` [rows, columns], each player's cell and whether it was mauled [A], and the episode's statistics."""
    scale, (rows, columns) = _OVERSAMPLING, cells.shape
    pitch = scale * (_SIDE - 2 * _MARGIN) // max(rows, columns, 3)
    height = _HEADER + _MARGIN + 2 * math.ceil(rows * pitch / scale / 2)
    image = Image.new("RGB", (scale * _SIDE, scale * height), "white")
    pen, left = ImageDraw.Draw(image), (scale * _SIDE - columns * pitch) / 2
    title = f"Step {step}: " + ("mauled" if mauled.any() else f"{counts[0]:.0f} plants, {counts[1]:.0f} stags")
    pen.text((image.width / 2, scale * _HEADER / 2), title, RED if mauled.any() else INK, font(16 * scale), "mm")

    def within(cell: int, points: list[tuple[float, float]], mirrored: bool = False) -> list[tuple[float, float]]:
        row, column = divmod(cell, columns)
        return [
            (left + (column + (1 - x if mirrored else x)) * pitch, scale * _HEADER + (row + y) * pitch)
            for x, y in points
        ]

    stroke = max(pitch // 24, 1)
    for cell, holds in enumerate(cells.ravel().tolist()):
        pen.rounded_rectangle(within(cell, [(0.03, 0.03), (0.97, 0.97)]), pitch // 12, ROAD)
        if holds == PLANT:
            pen.line(within(cell, [(0.5, 0.5), (0.5, 0.86)]), GREEN, stroke)
            for leaf in _LEAVES:
                pen.polygon(within(cell, leaf), GREEN)
        for mirrored in (False, True) if holds == STAG else ():
            pen.polygon(within(cell, _HALF_HEAD, mirrored), _BROWN)
            for branch in _ANTLER:
                pen.line(within(cell, branch, mirrored), _BROWN, stroke, "curve")
        here = np.flatnonzero(players == cell).tolist()
        # Players share their cell in a square, which leaves a stag that has mauled them in view.
        across = math.ceil(math.sqrt(max(len(here), 4 * (holds == STAG))))
        for place, player in enumerate(here):
            x, y = (place % across + 0.5) / across, 1 - (place // across + 0.5) / across
            radius = min(0.3, 0.43 / across)
            corner, far, middle = within(cell, [(x - radius, y - radius), (x + radius, y + radius), (x, y)])
            pen.ellipse([corner, far], RED if mauled[player] else BLUE)
            pen.text(middle, str(player), "white", font(max(int(1.3 * radius * pitch), 1)), "mm")
    return np.array(image.reduce(scale))
