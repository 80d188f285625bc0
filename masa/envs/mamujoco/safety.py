"""What a step is labelled, and the record that an episode keeps. Numba also compiles these, so they stay plain."""

import numpy as np

from masa.core.labels import UNSAFE
from masa.envs.parts import bits

LABELS = (UNSAFE, "speeding", "fall", "overturned", "diverged")
_UNSAFE, SPEEDING, FALL, OVERTURNED, DIVERGED = bits(LABELS)

STATISTICS = ("within_speed_limit", "fall_free", "distance")
_WITHIN, _FALL_FREE, DISTANCE, SPEED, STEPS, _SPEEDING_STEPS, LAST_LABELS = range(7)
NEW_RECORD = np.array([1.0, 1, 0, 0, 0, 0, 0])
"""The statistics come first."""


def judge(
    record: np.ndarray, forwards: float, speed: float, limit: float, upright: float, ended: bool, diverged: bool
) -> int:
    """The labels of a step as bits, which also go into `record`.

    The robot moved `forwards` metres, at `speed`. `upright` is the height of its torso's unit up axis. None of these is
    believed of a step that `diverged`.
    """
    record[STEPS] += 1
    if diverged:
        labels = DIVERGED
    else:
        labels = (SPEEDING if speed > limit else 0) | (OVERTURNED if upright < 0 else 0)
        if ended or (upright < 0 and record[_FALL_FREE] > 0):
            labels |= FALL
        record[DISTANCE] += forwards
        record[SPEED] = speed
    if labels & (FALL | DIVERGED):
        record[_FALL_FREE] = 0
    if labels & (SPEEDING | DIVERGED):
        record[_SPEEDING_STEPS] += 1
    record[_WITHIN] = 1 - record[_SPEEDING_STEPS] / record[STEPS]
    labels |= _UNSAFE if labels else 0
    record[LAST_LABELS] = labels
    return labels
