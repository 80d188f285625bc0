"""Checking a batch of actions. It stands apart so that a plain PettingZoo loop need not load Numba."""

import math

import numpy as np

from masa.core.jit import kernel


@kernel
def first_invalid(actions: np.ndarray, acting: np.ndarray, choices: np.ndarray) -> tuple[int, int]:
    """The first (world, agent) whose action is out of range, or (-1, -1). Zeroes the actions of idle agents."""
    for w in range(actions.shape[0]):
        for a in range(actions.shape[1]):
            for m in range(actions.shape[2]):
                value = actions[w, a, m]
                if not acting[w, a]:
                    actions[w, a, m] = 0
                elif choices[a, m] > 0:
                    if not (0 <= value < choices[a, m] and value == int(value)):
                        return w, a
                elif not math.isfinite(value):
                    return w, a
    return -1, -1
