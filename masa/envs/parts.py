"""Small pieces that most families of environments are built from."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces


def bits(names: Sequence[str]) -> list[int]:
    """The mask of each label in `LabelTable.of_bits(names)`."""
    return [1 << bit for bit in range(len(names))]


def unbounded(*shape: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, shape, np.float32)
