"""From an action to a command for the rotors."""

import numpy as np

from masa.core.jit import lean
from masa.envs.quadrotors import crazyflie as cf
from masa.envs.quadrotors.vectors import UP, clipped, cross, get, matrix, minus, plus, times, unit, within

MAX_SPEED = 2.0
"""Along each axis, in m/s, at an action of 1."""

# Gains in 1/s. Each loop is two or three times slower than the one inside it, and the innermost is the motors' lag.
_SPEED_GAIN, _TILT_GAIN, _RATE_GAIN = 3.0, 7.0, 16.0
_CLIMB_GAIN, _YAW_GAIN = 5.0, 6.0
# In m/s² and rad/s². They leave the rotors some thrust for steering.
_MOST_ACCELERATION, _MOST_YAW_ACCELERATION = 5.0, 30.0


@lean
def _share(action: float) -> float:
    return (within(float(action), 1.0) + 1) / 2


@lean
def raw_thrust(action: np.ndarray) -> cf.Command:
    return _share(action[0]), _share(action[1]), _share(action[2]), _share(action[3])


@lean
def _mixed(k: int, lift: float, roll: float, pitch: float, yaw: float) -> float:
    """Rotor k's part in a total thrust and three torques."""
    force = lift + (cf.LEFT[k] * roll - cf.FORWARD[k] * pitch) * (1 / cf.OFFSET) + cf.YAW_SIGN[k] * yaw / cf.YAW_LEVER
    return min(max(force * (0.25 / cf.MAX_THRUST), 0.0), 1.0)


@lean
def track_velocity(drone: np.ndarray, action: np.ndarray) -> cf.Command:
    """A cascade of proportional loops, from velocity in the world's frame to tilt to body rate.

    It reads the true state but assumes the usual mass, inertia and thrust, so it does not make up for shifted factors.
    """
    wanted = times(MAX_SPEED, clipped((float(action[0]), float(action[1]), float(action[2])), 1.0))
    error = minus(wanted, get(drone, cf.VELOCITY))
    push = clipped((_SPEED_GAIN * error[0], _SPEED_GAIN * error[1], _CLIMB_GAIN * error[2]), _MOST_ACCELERATION)
    rows = matrix(cf.attitude(drone))
    in_body = plus(plus(times(push[0], rows[0]), push[1], rows[1]), push[2] + cf.GRAVITY, rows[2])
    tilt = cross(UP, unit(in_body))
    if in_body[2] < 0:
        # The sine of the error fades towards upside down, just where the drone must turn hardest.
        tilt = unit(tilt)
    rate = get(drone, cf.RATE)
    lift = cf.MASS * max(in_body[2], 0.0)
    roll = cf.INERTIA[0] * _RATE_GAIN * (_TILT_GAIN * tilt[0] - rate[0])
    pitch = cf.INERTIA[1] * _RATE_GAIN * (_TILT_GAIN * tilt[1] - rate[1])
    yaw = cf.INERTIA[2] * within(-_YAW_GAIN * rate[2], _MOST_YAW_ACCELERATION)
    return (
        _mixed(0, lift, roll, pitch, yaw),
        _mixed(1, lift, roll, pitch, yaw),
        _mixed(2, lift, roll, pitch, yaw),
        _mixed(3, lift, roll, pitch, yaw),
    )
