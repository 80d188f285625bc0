"""Pictures of a round of a matrix game, as uint8 RGB arrays of one size."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from masa.envs.palette import font

_WIDTH, _HEIGHT, _BANNER = 320, 240, 40
_INK, _FAINT, _PANEL, _SAFE, _UNSAFE = "#1f2933", "#616e7c", "#e9edf1", "#2563a8", "#c62828"


class _Sheet:
    """A page under a banner that says, in words and in colour, whether the round was unsafe."""

    def __init__(self, title: str, unsafe: bool) -> None:
        self.image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
        self.pen = ImageDraw.Draw(self.image)
        self.colour = _UNSAFE if unsafe else _SAFE
        self.pen.rectangle((0, 0, _WIDTH, _BANNER), self.colour)
        self.write(_WIDTH / 2, _BANNER / 2, f"{title}: unsafe" if unsafe else title, 18, "white")

    def write(self, x: float, y: float, text: str, size: int, colour: str = _INK, room: float = _WIDTH - 8) -> None:
        """Centre `text` on a point, smaller than `size` if it would be wider than `room`."""
        fitted = min(size, int(size * room / self.pen.textlength(text, font(size))))
        self.pen.text((x, y), text, colour, font(max(fitted, 1)), anchor="mm")


def payoff_table(
    title: str,
    unsafe: bool,
    roles: Sequence[str],
    moves: Sequence[Sequence[str]],
    rewards: np.ndarray,
    played: tuple[int, ...],
) -> np.ndarray:
    """The table of `rewards` [2, 2, 2], with the cell of the moves `played` filled in."""
    sheet, (left, top, width, height) = _Sheet(title, unsafe), (104, 92, 102, 68)
    sheet.write(left + width, top - 36, roles[1], 13, _FAINT)
    sheet.write(left / 2, top - 14, roles[0], 13, _FAINT)
    for move in (0, 1):
        sheet.write(left / 2, top + (move + 0.5) * height, moves[0][move], 16, room=left - 8)
        sheet.write(left + (move + 0.5) * width, top - 14, moves[1][move], 16, room=width - 8)
    for row, column in itertools.product((0, 1), repeat=2):
        x, y, chosen = left + column * width, top + row * height, (row, column) == played
        sheet.pen.rounded_rectangle(
            (x + 2, y + 2, x + width - 2, y + height - 2), 6, sheet.colour if chosen else _PANEL
        )
        text = ", ".join(f"{reward + 0:.3g}" for reward in rewards[row, column])
        sheet.write(x + width / 2, y + height / 2, text, 20, "white" if chosen else _FAINT, width - 12)
    return np.array(sheet.image)


def lanes(title: str, unsafe: bool, moves: Sequence[str], played: np.ndarray, caption: str) -> np.ndarray:
    """A lane for each move, holding a numbered disc for each player whose entry of `played` [A] is that move."""
    sheet, (left, width, height) = _Sheet(title, unsafe), (12, _WIDTH - 24, 52)
    pitch = max(height / rows for rows in range(1, len(played) + 1) if width * rows**2 // height >= len(played) + rows)
    pitch = min(pitch, 44)
    columns = int(width / pitch)
    for move, name in enumerate(moves):
        top, players = _BANNER + 28 + move * (height + 32), np.flatnonzero(played == move).tolist()
        sheet.write(_WIDTH / 2, top - 14, f"{name}: {len(players)}", 15)
        sheet.pen.rounded_rectangle((left - 2, top - 2, left + width + 2, top + height + 2), 6, _PANEL)
        margin = (height - math.ceil(len(players) / columns) * pitch) / 2
        for place, player in enumerate(players):
            x, y, radius = (
                left + (place % columns + 0.5) * pitch,
                top + margin + (place // columns + 0.5) * pitch,
                pitch * 0.44,
            )
            sheet.pen.ellipse((x - radius, y - radius, x + radius, y + radius), sheet.colour)
            if pitch > 20:
                sheet.write(x, y, str(player), int(pitch / 2), "white")
    sheet.write(_WIDTH / 2, _HEIGHT - 17, caption, 15, _FAINT)
    return np.array(sheet.image)
