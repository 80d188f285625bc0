"""The pitch from above, as an image."""

import numpy as np
from PIL import Image, ImageDraw

from masa.envs.football.blame import CARD, FOUL, GOAL, LOST_BALL, UNSAFE
from masa.envs.football.scene import METRES, STEPS_A_SECOND, Scene
from masa.envs.palette import BLUE, INK, ORANGE, RED, font

_PIXELS, _FINE = 360, 3
_HALF_LENGTH, _HALF_WIDTH = 55.0, 36.0
_VIEW = 82.0
"""Metres across the picture, which shows their end unless the ball leaves it."""
_GRASS, _LINES = "#dcefd8", "#8fb58a"
_AGENT, _MATE, _OPPONENT = BLUE, "#9cc0ea", ORANGE
_BOXES = ((16.5, 20.15), (5.5, 9.15), (-2.0, 3.7))
"""The depth and half width of the penalty area, the goal area and the goal."""
_EVENTS = {LOST_BALL: "lost the ball", FOUL: "fouled", CARD: "earned a card"}


def _headline(labels: np.ndarray) -> str:
    events = [f"{a} {words}" for a, own in enumerate(labels) for bit, words in _EVENTS.items() if own & bit]
    return ", ".join(["Goal"] * bool(labels[0] & GOAL) + events)


def draw(scene: Scene, labels: np.ndarray, steps: int) -> np.ndarray:
    """[360, 360, 3] uint8. `labels` [A] are the bits of the latest step."""
    side = _PIXELS * _FINE
    image = Image.new("RGB", (side, side), "white")
    pen, letters = ImageDraw.Draw(image), font(11 * _FINE)
    ball = scene.ball * METRES
    corner = np.array([min(_HALF_LENGTH + 4 - _VIEW, ball[0] - 10), -_VIEW / 2 - 2])

    def at(place: np.ndarray, reach: np.ndarray | float = 0) -> list[float]:
        """The box that reaches so many metres around a place, in pixels."""
        return ((np.array([place - reach, place + reach]) - corner) * side / _VIEW).ravel().tolist()

    middle = np.zeros(2)
    pen.rectangle(at(middle, np.array([_HALF_LENGTH, _HALF_WIDTH])), _GRASS, _LINES, _FINE)
    pen.line(at(middle, np.array([0, _HALF_WIDTH])), _LINES, _FINE)
    pen.ellipse(at(middle, 9.15), None, _LINES, _FINE)
    for end in (-1, 1):
        for depth, half_width in _BOXES:
            box = at(np.array([end * (_HALF_LENGTH - depth / 2), 0]), np.array([abs(depth) / 2, half_width]))
            pen.rectangle(box, None, _LINES if depth > 0 else INK, _FINE)

    places, strides = scene.places * METRES[:2], scene.velocities * METRES[:2] * STEPS_A_SECOND / 2
    for player in reversed(range(len(places))):
        agent = scene.steered.index(player) if player in scene.steered else None
        colour = _OPPONENT if player >= scene.ours else _MATE if agent is None else _AGENT
        x, y, _, _ = at(places[player])
        pen.line([x, y, *at(places[player] + strides[player])[:2]], colour, 2 * _FINE)
        pen.ellipse(at(places[player], 1.5), RED if agent is not None and labels[agent] & UNSAFE else colour)
        if agent is not None:
            pen.text((x, y), str(agent), "white", letters, "mm")
    pen.ellipse(at(ball[:2], 0.7 + 0.1 * max(ball[2], 0)), "white", INK, _FINE)

    pen.text((10 * _FINE, 16 * _FINE), f"{steps / STEPS_A_SECOND:.1f} s", INK, letters, "lm")
    tone = RED if (labels & UNSAFE).any() else INK
    pen.text((side - 10 * _FINE, 16 * _FINE), _headline(labels), tone, letters, "rm")
    return np.array(image.reduce(_FINE))
