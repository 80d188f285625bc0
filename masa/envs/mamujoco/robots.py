"""The robots of gymnasium-robotics, and what is unsafe for each."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from masa.core.checks import count, one_of

WHOLE = "whole"
"""The split that leaves every joint to one agent."""
_MOST_SEGMENTS = 32
_ALL = ("mass", "friction", "gravity", "motor_strength")
_NO_CONTACT, _LEVEL = ("mass", "gravity", "motor_strength"), ("mass", "motor_strength")
_ARM_LIMIT = 1.0


class Robot(NamedTuple):
    limits: Mapping[str, float]
    """The speed limit in m/s for each split. The first split is the usual one, and its limit serves unlisted ones."""
    distance: float
    """Of the camera, in metres."""
    elevation: float = -15.0
    steps: int = 1000
    torsos: tuple[int, ...] = ()
    """Bodies that have fallen once they are upside down, which does not end the original's episode."""
    can_fall: bool = True
    travels: bool = True
    watched: int | str = 1
    """The body whose speed is limited, if the robot does not travel."""
    signed: bool = False
    """Whether only speed forwards is limited."""
    segmented: bool = False
    """Whether a split `AxN` makes the robot, of N segments for each of A agents."""
    factors: tuple[str, ...] = _ALL
    """Those that have an effect."""


# Safety-Gymnasium's limits. A variant that it lacks has its parent's, and the arms' is our own choice.
ROBOTS = {
    "HalfCheetah": Robot({"6x1": 2.932, "2x3": 3.227}, 3.2, torsos=(1,)),
    "Ant": Robot({"2x4": 2.522, "4x2": 2.418, "2x4d": 2.522}, 4.0, -25, torsos=(1,)),
    "Hopper": Robot({"3x1": 0.9613}, 3.0),
    "Walker2d": Robot({"2x3": 1.641}, 3.0),
    "Humanoid": Robot({"9|8": 0.58}, 3.2),
    "Swimmer": Robot({"2x1": 0.04891}, 5.5, -60, can_fall=False, signed=True, factors=_LEVEL),
    "HumanoidStandup": Robot({"9|8": 0.58}, 3.2, can_fall=False, travels=False),
    "CoupledHalfCheetah": Robot({"1p1": 2.932}, 5.5, -30, torsos=(1, 8)),
    "ManySegmentAnt": Robot({"2x3": 2.522}, 4.0, -35, torsos=(1,), segmented=True),
    "ManySegmentSwimmer": Robot(
        {"10x2": 0.04891}, 5.5, -60, can_fall=False, signed=True, segmented=True, factors=_LEVEL
    ),
    "Reacher": Robot(
        {"2x1": _ARM_LIMIT}, 1.0, -65, 50, can_fall=False, travels=False, watched="fingertip", factors=_LEVEL
    ),
    "Pusher": Robot(
        {"3p": _ARM_LIMIT},
        2.8,
        -35,
        100,
        can_fall=False,
        travels=False,
        watched="tips_arm",
        factors=("mass", "friction", "motor_strength"),
    ),
    "InvertedPendulum": Robot({WHOLE: math.inf}, 3.2, travels=False, factors=_NO_CONTACT),
    "InvertedDoublePendulum": Robot({WHOLE: math.inf}, 4.0, travels=False, factors=_NO_CONTACT),
}


def segments(split: str) -> int:
    return math.prod(map(int, split.split("x")))


def checked_split(robot: str, split: str | None) -> str:
    """`split` as gymnasium-robotics spells it, or the robot's usual one."""
    limits = ROBOTS[robot].limits
    if split is None:
        return next(iter(limits))
    if not ROBOTS[robot].segmented:
        return one_of(f"split of {robot}", split, dict.fromkeys([*limits, WHOLE]))
    if not (isinstance(split, str) and re.fullmatch(r"[0-9]{1,9}x[0-9]{1,9}", split)):
        raise ValueError(f"A split of {robot} is agents x segments for each, such as '2x3'; got {split!r}.")
    count(f"The number of segments in the split {split!r}", segments(split), 2, _MOST_SEGMENTS)
    return split


class Setup(NamedTuple):
    """All that decides how a world behaves, apart from its factors."""

    robot: str
    split: str
    depth: int
    speed_limit: float
