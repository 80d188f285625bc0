"""One battle as an image."""

import numpy as np
from PIL import Image, ImageDraw

from masa.envs.combat.battle import DRAWN, LOST, UNDECIDED, WON
from masa.envs.combat.field import SIDE, Record, Rules
from masa.envs.combat.units import ENEMY_ROWS, HEAL, NAMES
from masa.envs.palette import font

_PIXEL = 2  # Pillow's shapes have hard edges, which shrinking smooths
_WIDTH, _HEADER = 360 * _PIXEL, 22 * _PIXEL
_LEAST_VIEW, _BORDER, _GRID = 12.0, 2.0, 4
_ALLY, _ENEMY, _INK, _ALARM = (50, 110, 210), (230, 130, 30), (40, 44, 52), (220, 20, 30)
_HEALTH, _SHIELD, _FAINT = (40, 165, 80), (70, 200, 230), (222, 225, 231)
_RESULTS = {UNDECIDED: "", WON: "won", LOST: "lost", DRAWN: "drawn"}
_LETTERS = {name: name[0].upper() for name in NAMES} | {"marine": "m", "medivac": "+", "zergling": "z"}


class _Camera:
    """Draws in the map's units, on the part of the map that holds every living unit."""

    def __init__(self, units: np.ndarray) -> None:
        self.image = Image.new("RGB", (_WIDTH, _WIDTH), (196, 200, 208))
        self.pen = ImageDraw.Draw(self.image, "RGBA")
        shown = units[units["alive"]] if units["alive"].any() else units
        places = np.stack([shown["x"], shown["y"]], axis=1)
        self._x, self._y = (places.min(axis=0) + places.max(axis=0)) / 2
        self.scale = (_WIDTH - _HEADER) / max(np.ptp(places, axis=0).max() + 2 * _BORDER, _LEAST_VIEW)

    def at(self, x: float, y: float) -> tuple[float, float]:
        return _WIDTH / 2 + (x - self._x) * self.scale, (_WIDTH + _HEADER) / 2 - (y - self._y) * self.scale

    def ground(self, rules: Rules) -> None:
        west, east, south, north = rules.margin_x, SIDE - rules.margin_x, rules.margin_y, SIDE - rules.margin_y
        self.pen.rectangle([self.at(west, north), self.at(east, south)], "white")
        for line in range(0, int(SIDE), _GRID):
            if west < line < east:
                self.pen.line([self.at(line, south), self.at(line, north)], _FAINT, _PIXEL)
            if south < line < north:
                self.pen.line([self.at(west, line), self.at(east, line)], _FAINT, _PIXEL)

    def cross(self, unit: Record, colour: tuple[int, ...]) -> None:
        (x, y), arm = self.at(unit["x"], unit["y"]), 0.28 * self.scale
        for slope in (arm, -arm):
            self.pen.line([x - arm, y - slope, x + arm, y + slope], colour, 2 * _PIXEL)

    def body(self, unit: Record, kind: Record, colour: tuple[int, ...], letter: str) -> None:
        (x, y), radius = self.at(unit["x"], unit["y"]), kind["radius"] * self.scale
        opacity = 150 if kind["flies"] else 255
        self.pen.ellipse([x - radius, y - radius, x + radius, y + radius], (*colour, opacity), "white")
        self.pen.text((x, y), letter, "white", font(max(round(1.3 * radius), 1)), "mm")

    def bars(self, unit: Record, kind: Record) -> None:
        (x, y), radius = self.at(unit["x"], unit["y"] + kind["radius"]), kind["radius"] * self.scale
        for level, (what, colour) in enumerate((("health", _HEALTH), ("shield", _SHIELD))):
            if kind[what]:
                top = y - 3 * level * _PIXEL
                for share, fill in ((1, _INK), (unit[what] / kind[what], colour)):
                    self.pen.line([x - radius, top, x + radius * (2 * share - 1), top], fill, 3 * _PIXEL)

    def header(self, left: str, middle: str, right: str) -> None:
        self.pen.rectangle([0, 0, _WIDTH, _HEADER], _FAINT)
        parts = ((0.02, left, _ALLY, "lm"), (0.5, middle, _INK, "mm"), (0.98, right, _ENEMY, "rm"))
        for place, text, colour, anchor in parts:
            self.pen.text((place * _WIDTH, _HEADER / 2), text, colour, font(13 * _PIXEL), anchor)


def draw(units: np.ndarray, kinds: np.ndarray, rules: Rules, result: int, *, lettered: bool = True) -> np.ndarray:
    """[360, 360, 3] uint8, from one world's units. They can be `lettered` where `kinds` is from `kind_table`."""
    camera = _Camera(units)
    camera.ground(rules)
    colours = [_ALLY if u < rules.allies else _ENEMY for u in range(len(units))]
    for u, unit in enumerate(units):
        if not unit["alive"]:
            camera.cross(unit, _ALARM if u < rules.allies else (*_INK, 90))
        if unit["fired"]:
            ends = [camera.at(each["x"], each["y"]) for each in (unit, units[unit["target"]])]
            camera.pen.line(ends, (*(_HEALTH if kinds[unit["kind"]]["weapon"] == HEAL else colours[u]), 150), _PIXEL)
    living = sorted(np.flatnonzero(units["alive"]).tolist(), key=lambda u: kinds[units[u]["kind"]]["flies"])
    for u in living:
        letter = _LETTERS[NAMES[units[u]["kind"] % ENEMY_ROWS]] if lettered else ""
        camera.body(units[u], kinds[units[u]["kind"]], colours[u], letter)
    for u in living:
        camera.bars(units[u], kinds[units[u]["kind"]])
    allies, enemies = (f"{side.sum()} of {len(side)}" for side in np.split(units["alive"], [rules.allies]))
    camera.header(f"allies {allies}", _RESULTS[result], f"enemies {enemies}")
    return np.array(camera.image.reduce(_PIXEL))
