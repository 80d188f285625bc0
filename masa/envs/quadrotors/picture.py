"""One swarm as an image: from above, and beneath that from the side."""

import math

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from masa.envs.palette import GREY, INK, RED, font
from masa.envs.quadrotors import crazyflie as cf
from masa.envs.quadrotors.contacts import CEILING, WALL
from masa.envs.quadrotors.flight import AT_GOAL, GOAL_RADIUS, IS_UNSAFE
from masa.envs.quadrotors.vectors import matrix

_WIDTH, _ABOVE, _SIDE = 360, 220, 180
_FINE = 3  # drawn this many times too large, and shrunk to smooth the edges
_GOAL, _PILLAR = "#2e9e5b", GREY
_ROTORS = cf.OFFSET * np.array([cf.FORWARD, cf.LEFT, (0, 0, 0, 0)]).T
_SMALLEST_ARM = 5
"""In pixels. Drones are drawn larger than life where they would be too small to see."""


class _View:
    """The room with x to the right and axis `up` upwards, framing `points` [n, 3] over a grid of 1 m."""

    def __init__(self, up: int, height: int, points: np.ndarray) -> None:
        self.axes, self.size = [0, up], np.array([_WIDTH, height]) * _FINE
        shown = points[:, self.axes]
        # The camera moves and zooms in steps, so that most frames of a replay share it.
        self.centre = np.round(shown.min(axis=0) + shown.max(axis=0)) / 2
        needed = (2 * (abs(shown - self.centre).max(axis=0) + 0.2) / self.size).max()
        self.scale = 1.5 ** -math.ceil(math.log(max(needed, 0.01 / _FINE), 1.5))
        self.image = Image.new("RGB", tuple(self.size.tolist()), "#d5d9e0")
        self.pen = ImageDraw.Draw(self.image, "RGBA")
        self.box((-WALL, -WALL, 0), (WALL, WALL, CEILING), "white")
        for metre in range(1, 10):
            self.line((metre - WALL, -WALL, 0), (metre - WALL, WALL, CEILING), "#e6e8ec", 1)
            self.line((-WALL, metre - WALL, metre), (WALL, metre - WALL, metre), "#e6e8ec", 1)

    def at(self, point: tuple | np.ndarray) -> np.ndarray:
        return self.size / 2 + self.scale * (np.asarray(point)[self.axes] - self.centre) * (1, -1)

    def box(self, corner: tuple, opposite: tuple, colour: str) -> None:
        self.pen.rectangle(np.sort([self.at(corner), self.at(opposite)], axis=0).ravel().tolist(), colour)

    def line(self, start: tuple | np.ndarray, end: tuple | np.ndarray, colour: str, width: int) -> None:
        self.pen.line([*self.at(start), *self.at(end)], colour, width * _FINE)

    def circle(self, centre: tuple | np.ndarray, radius: float, colour: str, width: int = 0) -> None:
        """A ring of so many pixels, or else a disc."""
        box = [*(self.at(centre) - radius * self.scale), *(self.at(centre) + radius * self.scale)]
        self.pen.ellipse(box, None if width else colour, colour if width else None, width * _FINE)

    def swarm(self, drones: np.ndarray, goals: np.ndarray, labels: np.ndarray) -> None:
        arm = max(cf.ARM, _SMALLEST_ARM * _FINE / self.scale)
        places = np.unique(goals, axis=0)
        for goal in places:
            self.circle(goal, GOAL_RADIUS if len(places) == 1 else arm / 2, _GOAL, 1)
        for a, drone in enumerate(drones):
            centre, colour = drone[cf.POSITION : cf.POSITION + 3], _colour(a)
            self.line(centre, goals[a], colour + "50", 1)
            for rotor in centre + arm / cf.ARM * _ROTORS @ np.transpose(matrix(cf.attitude(drone))):
                self.line(centre, rotor, INK, 1)
                self.circle(rotor, arm / 2, colour)
            if labels[a] & IS_UNSAFE:
                self.circle(centre, 2.4 * arm, RED, 2)

    def titled(self, text: str) -> np.ndarray:
        self.pen.text((5 * _FINE, 4 * _FINE), text, INK, font(11 * _FINE), stroke_width=_FINE, stroke_fill="white")
        self.pen.rectangle([0, 0, *(self.size - 1).tolist()], outline=_PILLAR, width=_FINE)
        return np.array(self.image.reduce(_FINE))


def _colour(drone: int) -> str:
    """Hues far apart for drones that follow each other, and never the red of an alarm."""
    return "#" + bytes(ImageColor.getrgb(f"hsl({30 + (180 + 107 * drone) % 280}, 70%, 45%)")).hex()


def draw(
    drones: np.ndarray, goals: np.ndarray, obstacles: np.ndarray, radius: float, labels: np.ndarray, seconds: float
) -> np.ndarray:
    """[400, 360, 3] uint8, from one world's rows of drones, goals [A, 3], obstacles [P, 2] and label masks [A]."""
    points = np.concatenate([drones[:, cf.POSITION : cf.POSITION + 3], goals])
    above, side = _View(1, _ABOVE, points), _View(2, _SIDE, points)
    for x, y in obstacles:
        above.circle((x, y, 0), radius, _PILLAR)
    for view in (above, side):
        view.swarm(drones, goals, labels)
    arrived = f"{np.count_nonzero(labels & AT_GOAL)} of {len(drones)} at goal"
    return np.concatenate([above.titled(f"From above, {seconds:.1f} s, {arrived}"), side.titled("From the side")])
