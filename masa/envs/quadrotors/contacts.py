"""What drones run into, and how they bounce. Tests are worded so that a position of NaN counts as a contact.

A bounce takes its random numbers from a key of its own.
"""

import math

import numpy as np
from numba.extending import register_jitable

from masa.core.draws import uniform_at
from masa.core.jit import lean
from masa.envs.quadrotors.crazyflie import ARM, BEFORE, FLOOR, POSITION, RATE, VELOCITY
from masa.envs.quadrotors.vectors import Vector, dot, get, length, minus, plus, put, times, unit, within

WALL, CEILING = 5.0, 10.0
"""The room spans ±WALL in x and y."""
TOUCHING, NEAR = 2 * ARM, 4 * ARM
"""Between the centres of two drones."""

# Bounces are rare, and copying their code into every caller would only slow the compiler.
_rare = register_jitable(error_model="numpy", _nrt=False)


@_rare
def _between(key: np.uint64, index: int, low: float, high: float) -> float:
    return low + (high - low) * uniform_at(key, index)


@_rare
def _normal(key: np.uint64, index: int) -> float:
    """Box and Muller's method, on draws `index` and `index + 1`."""
    return math.sqrt(-2 * math.log(uniform_at(key, index))) * math.cos(2 * math.pi * uniform_at(key, index + 1))


@_rare
def _scatter(key: np.uint64, index: int) -> Vector:
    """A standard normal vector, from six draws."""
    return _normal(key, index), _normal(key, index + 2), _normal(key, index + 4)


@_rare
def _rebound(drone: np.ndarray, direction: Vector, speed: float, way: float, key: np.uint64) -> None:
    """Send a drone off, and add the spin of draws 0 to 6 one `way` or the other."""
    put(drone, VELOCITY, times(speed, unit(direction)))
    spin = way * _between(key, 6, 10 * math.pi, 20 * math.pi)
    put(drone, RATE, plus(get(drone, RATE), spin, unit(_scatter(key, 0))))


@lean
def closest_approach(one: np.ndarray, other: np.ndarray) -> float:
    """The least distance between two drones during the last tick, so that fast ones cannot slip through each other."""
    gap = minus(get(one, POSITION), get(other, POSITION))
    back = minus(minus(get(one, BEFORE), get(other, BEFORE)), gap)
    return length(plus(gap, min(max(-dot(gap, back) / (dot(back, back) + 1e-30), 0.0), 1.0), back))


@_rare
def collide(one: np.ndarray, other: np.ndarray, key: np.uint64) -> None:
    """Two drones trade their velocities along the line between them, scatter, slow down and spin."""
    line = unit(minus(get(one, BEFORE), get(other, BEFORE)))
    u, v = get(one, VELOCITY), get(other, VELOCITY)
    fastest, traded = max(length(u), length(v)), dot(minus(v, u), line)
    for attempt in range(3):
        index = 9 + 18 * attempt
        kick = plus(times(traded, line), 0.8, _scatter(key, index))
        new_u = plus(plus(u, 1.0, kick), 0.15, _scatter(key, index + 6))
        new_v = plus(minus(v, kick), 0.15, _scatter(key, index + 12))
        if dot(new_u, line) > 0 > dot(new_v, line):
            break
    _rebound(one, new_u, min(length(new_u) * _between(key, 7, 0.2, 0.8), fastest), 1.0, key)
    _rebound(other, new_v, min(length(new_v) * _between(key, 8, 0.2, 0.8), fastest), -1.0, key)


@lean
def in_room(drone: np.ndarray) -> bool:
    x, y, z = get(drone, POSITION)
    return abs(x) < WALL and abs(y) < WALL and z < CEILING


@lean
def room_to_spare(drone: np.ndarray) -> float:
    """The distance to the nearest wall, the floor or the ceiling."""
    x, y, z = get(drone, POSITION)
    return min(WALL - abs(x), WALL - abs(y), CEILING - z, z - FLOOR)


@_rare
def hit_room(drone: np.ndarray, key: np.uint64) -> None:
    """A wall or the ceiling sends a drone downwards and back into the room."""
    x, y, z = get(drone, POSITION)
    put(drone, POSITION, (within(x, WALL), within(y, WALL), min(z, CEILING)))
    dx, dy, dz = _scatter(key, 8)
    direction = (
        dx if abs(x) < WALL else math.copysign(dx, -x),
        dy if abs(y) < WALL else math.copysign(dy, -y),
        -abs(dz),
    )
    speed = length(get(drone, VELOCITY)) * _between(key, 7, 0.2, 0.8)
    _rebound(drone, direction, min(max(speed, 0.1), 6.0), 1.0, key)


@lean
def from_nearest(obstacles: np.ndarray, x: float, y: float) -> Vector:
    """The horizontal offset of a point from the nearest of the axes `obstacles` [P, 2]. Infinite if there is none."""
    offset, least = (math.inf, 0.0, 0.0), math.inf
    for p in range(len(obstacles)):
        each = (x - obstacles[p, 0], y - obstacles[p, 1], 0.0)
        if not dot(each, each) >= least:
            offset, least = each, dot(each, each)
    return offset


@_rare
def hit_obstacle(drone: np.ndarray, offset: Vector, reach: float, first: bool, key: np.uint64) -> None:
    """Put a drone at `offset` from an obstacle's axis back at `reach`. Only the `first` tick of contact spins it."""
    outward, velocity = unit(offset), get(drone, VELOCITY)
    put(drone, POSITION, plus(get(drone, POSITION), reach - length(offset), outward))
    reflected = plus(velocity, -2 * min(dot(velocity, outward), 0.0), outward)
    _rebound(drone, reflected, length(velocity) * _between(key, 7, 0.2, 0.8), 1.0 if first else 0.0, key)
