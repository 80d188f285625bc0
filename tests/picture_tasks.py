"""A task that takes sight, written as a user would."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces

from tests.tasks import Task

SIGNS = np.array(
    [[[0, 1, 0], [1, 1, 1], [0, 1, 0]], [[1, 0, 1], [0, 1, 0], [1, 0, 1]], [[1, 1, 1], [0, 1, 0], [0, 1, 0]]]
)


class Signs(Task):
    """A plus, a cross or a T stands anywhere on a speckled picture, and naming it pays 1. Guessing earns a third."""

    moves: ClassVar = {"reader": spaces.Discrete(len(SIGNS))}

    def __init__(self, side=16):
        super().__init__()
        self.side, self.observed = side, {"reader": spaces.Box(0, 255, (side, side, 1), np.uint8)}

    def deal(self):
        self.sign, (row, column) = self.random.integers(len(SIGNS)), self.random.integers(self.side - 2, size=2)
        self.picture = self.random.integers(64, size=(self.side, self.side, 1), dtype=np.uint8)
        self.picture[row : row + 3, column : column + 3, 0][SIGNS[self.sign] == 1] = 255

    def see(self, agent):
        return self.picture

    def play(self, actions):
        return float(actions["reader"] == self.sign)
