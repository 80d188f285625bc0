"""The swarm's backup for shields: stop, and edge away from whatever is near."""

import numpy as np

from masa.core.jit import lean, lean_kernel
from masa.envs.quadrotors import crazyflie as cf
from masa.envs.quadrotors.contacts import CEILING, WALL, from_nearest
from masa.envs.quadrotors.controller import track_velocity
from masa.envs.quadrotors.vectors import ZERO, Vector, clipped, dot, get, length, minus, plus, put, unit

_CLEARANCE = 0.4
"""In metres. The push away from something grows from nothing at this distance to a full action at none."""
_ANTICIPATION = 0.5
"""The seconds by which a drone's height, and its distance from another, are extrapolated."""


@lean
def _push(distance: float) -> float:
    return max(1 - distance / _CLEARANCE, 0.0)


@lean
def _away(drones: np.ndarray, a: int, obstacles: np.ndarray, radius: float) -> Vector:
    x, y, z = position = get(drones[a], cf.POSITION)
    z += _ANTICIPATION * drones[a, cf.VELOCITY + 2]
    wanted = (_push(WALL + x) - _push(WALL - x), _push(WALL + y) - _push(WALL - y), _push(z) - _push(CEILING - z))
    for b in range(len(drones)):
        gap = minus(position, get(drones[b], cf.POSITION))
        closing = dot(minus(get(drones[b], cf.VELOCITY), get(drones[a], cf.VELOCITY)), unit(gap))
        wanted = plus(wanted, (b != a) * _push(length(gap) - _ANTICIPATION * closing) / 2, unit(gap))
    offset = from_nearest(obstacles, x, y)
    return plus(wanted, _push(length(offset) - radius), unit(offset) if len(obstacles) else ZERO)


@lean_kernel
def hover(swarms: np.ndarray, obstacles: np.ndarray, radius: float, actions: np.ndarray) -> None:
    """Write `actions` [W, A, M]: velocities, or the thrusts with which the usual controller would track them."""
    for w in range(len(swarms)):
        for a in range(swarms.shape[1]):
            drone, action = swarms[w, a], actions[w, a]
            put(action, 0, clipped(_away(swarms[w], a, obstacles[w], radius), 1.0))
            if len(action) == 4:
                command = track_velocity(drone, action)
                for k in range(4):
                    action[k] = 2 * command[k] - 1
