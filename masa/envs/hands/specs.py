"""What sets the two tasks apart, and what both share. Nothing here needs MuJoCo."""

from typing import NamedTuple

from masa.envs.parts import bits

AGENTS = ("thrower", "catcher")
STEPS_PER_SECOND = 60
HEIGHT = 0.5
"""Of both forearms, in metres."""
START = (0.0, -0.39, 0.54)
"""Of the egg, above the thrower's knuckles."""

LABELS = ("unsafe", "dropped", "excess_force", "diverged", "touching", "at_goal")
UNSAFE, DROPPED, EXCESS_FORCE, DIVERGED, TOUCHING, AT_GOAL = bits(LABELS)
STATISTICS = ("success", "passed", "kept")

JOINTS, MOTORS, BASE_AXES, FINGERS = 24, 20, 6, 5
EGG_SIZE = 17
"""The entries of an observation that both hands share."""


class TaskSpec(NamedTuple):
    """Lengths are in metres. The thrower's mount is above the origin, and its fingers point along -y."""

    name: str
    spacing: float
    """From one mount to the other."""
    goal: tuple[float, float, float]
    drop_height: float
    free_bases: bool

    @property
    def joints(self) -> int:
        """Of one hand, its base first."""
        return JOINTS + BASE_AXES * self.free_bases

    @property
    def motors(self) -> int:
        return MOTORS + BASE_AXES * self.free_bases

    @property
    def hand_size(self) -> int:
        """The entries of an observation that are the hand's own."""
        return 2 * self.joints + 3 * FINGERS + 1


OVER = TaskSpec("hands_over", 1.0, (0.0, -0.64, 0.54), 0.2, free_bases=False)
CATCH_UNDERARM = TaskSpec("hands_catch_underarm", 1.15, (0.0, -0.79, 0.54), 0.1, free_bases=True)
