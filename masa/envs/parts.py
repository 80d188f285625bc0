"""Small pieces that most families of environments are built from."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from masa.core.checks import count

_MOST_STEPS = 10**6


def episode_length(name: str, value: int) -> int:
    """A checked horizon. Evaluation plays episodes to their ends, so a far longer one would seem to hang."""
    return count(name, value, 1, _MOST_STEPS)


def bits(names: Sequence[str]) -> list[int]:
    """The mask of each label in `LabelTable.of_bits(names)`."""
    return [1 << bit for bit in range(len(names))]


def unbounded(*shape: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, shape, np.float32)
