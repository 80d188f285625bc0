"""What the three ids make."""

import functools
from typing import Any

from masa.adapters.engine import EngineSimulator
from masa.core.checks import one_of, suggests_keywords
from masa.envs.mamujoco.batched import NANOSECONDS, BatchedRobot
from masa.envs.mamujoco.engine import RobotEngine
from masa.envs.mamujoco.robots import ROBOTS
from masa.envs.mamujoco.task import RobotTask


class HalfCheetah6x1(BatchedRobot):
    """An agent for each joint: the back thigh, shin and foot, then the front ones. Arguments as for `RobotTask`."""

    _name = "mamujoco_halfcheetah_6x1"

    def __init__(
        self, depth: int = 1, speed_limit: float | None = None, max_cycles: int = 1000, render_mode: str | None = None
    ) -> None:
        super().__init__("HalfCheetah", "6x1", depth, speed_limit, max_cycles, render_mode)


class Ant4x2(BatchedRobot):
    """An agent for the hip and the ankle of each leg. Arguments as for `RobotTask`."""

    _name = "mamujoco_ant_4x2"

    def __init__(
        self, depth: int = 1, speed_limit: float | None = None, max_cycles: int = 1000, render_mode: str | None = None
    ) -> None:
        super().__init__("Ant", "4x2", depth, speed_limit, max_cycles, render_mode)


class EngineRobot(RobotTask, EngineSimulator):
    """Any robot, with an environment of gymnasium-robotics for each world."""

    tame = redraws = True

    def _more_arguments(self) -> dict[str, Any]:
        return {"engine": functools.partial(RobotEngine, self.setup, self._columns)}


@suggests_keywords
def any_robot(
    robot: str = "Hopper",
    split: str | None = None,
    depth: int = 1,
    speed_limit: float | None = None,
    max_cycles: int | None = None,
    render_mode: str | None = None,
) -> RobotTask:
    """Any robot and split, on the fastest path that it has. Arguments as for `RobotTask`."""
    kind = BatchedRobot if one_of("robot", robot, ROBOTS) in NANOSECONDS else EngineRobot
    return kind(robot, split, depth, speed_limit, max_cycles, render_mode)
