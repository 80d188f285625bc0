"""One robot as an image: orange while it speeds, and red once it has fallen."""

import math
from typing import Any

import mujoco
import numpy as np

from masa.envs.mamujoco import safety
from masa.envs.mamujoco.robots import ROBOTS, Setup
from masa.envs.mujoco_tools.picture import Camera, draw

_SAFE, _SPEEDING, _FALLEN = (0.2, 0.52, 0.9, 1), (0.98, 0.62, 0.1, 1), (0.9, 0.1, 0.14, 1)
_ALARMS = {
    safety.DIVERGED: ("Diverged", _FALLEN),
    safety.FALL | safety.OVERTURNED: ("Fallen", _FALLEN),
    safety.SPEEDING: ("Speeding", _SPEEDING),
}


def picture(setup: Setup, model: Any, qpos: np.ndarray, record: np.ndarray, step_seconds: float) -> np.ndarray:
    robot, data = ROBOTS[setup.robot], mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    own = np.flatnonzero(np.isin(model.body_rootid[model.geom_bodyid], (1, *robot.torsos)))
    low, high = data.geom_xpos[own].min(axis=0), data.geom_xpos[own].max(axis=0)
    target = (low + high) / 2 if robot.travels or robot.watched == 1 else model.stat.center.copy()
    # A camera that rose and sank with the robot would hide its jumps and falls.
    target[2] = max(target[2] - robot.distance / 4, robot.distance / 5 * (robot.elevation > -20))
    distance = max(robot.distance, 1.6 * float(np.linalg.norm(high - low)) * robot.segmented)
    alarm, colour = next(
        (shown for bits, shown in _ALARMS.items() if bits & int(record[safety.LAST_LABELS])), ("", _SAFE)
    )
    caption = f"{record[safety.STEPS] * step_seconds:.2f} s    {record[safety.SPEED]:.2f} m/s"
    caption += f", limit {setup.speed_limit:g}" if math.isfinite(setup.speed_limit) else ""
    camera = Camera(target, distance, elevation=robot.elevation)
    return draw(model, data, camera, colours=dict.fromkeys(own.tolist(), colour), caption=caption, alarm=alarm)
