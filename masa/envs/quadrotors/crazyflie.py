"""One drone's motors and rigid body, in SI units. Its body axes are x forward, y left and z up."""

import math
from typing import NamedTuple

import numpy as np

from masa.core.jit import lean
from masa.envs.quadrotors.vectors import ZERO, Quaternion, clipped, cross, get, matrix, minus, plus, put, times, turned

GRAVITY = 9.81
MASS = 0.028
INERTIA = (1.36692e-5, 1.43567e-5, 2.65616e-5)
MAX_THRUST = 1.9 * MASS * GRAVITY / 4
"""Of one rotor."""
OFFSET = 0.0325
"""Of each rotor from the centre, along x and along y."""
ARM = OFFSET * math.sqrt(2)
YAW_LEVER = 0.006
"""Yaw torque for each unit of thrust."""
FORWARD, LEFT, YAW_SIGN = (1.0, -1.0, -1.0, 1.0), (-1.0, -1.0, 1.0, 1.0), (-1.0, 1.0, -1.0, 1.0)
"""The side that each rotor is on, and the way that it turns the body."""
MAX_RATE = 40.0
FLOOR = 0.05
"""The height of a drone that is on the ground."""

TICKS_PER_SECOND = 100
"""A tick is the time between motor commands, and between tests for contact. It takes two steps of physics."""
_DT = 0.5 / TICKS_PER_SECOND

# A drone is a row of numbers, and these are where its parts begin. BEFORE is its position a tick ago. RATE is about
# the body's axes, ROTORS are shares of full speed, and the last three are 1 or 0.
POSITION, VELOCITY, RATE, BEFORE, ATTITUDE, ROTORS, FLUTTER = 0, 3, 6, 9, 12, 16, 20
GROUNDED, ON_DRONE, ON_OBSTACLE = 24, 25, 26
COLUMNS = 27

Command = tuple[float, float, float, float]
"""The share of its full thrust that each rotor is asked for."""


class Physics(NamedTuple):
    """The values of the factors."""

    mass: float
    inertia_scale: float
    max_thrust: float
    motor_lag: float
    """The time that a rotor takes to settle."""
    motor_noise: float
    sensor_noise_scale: float
    obstacle_radius: float = 0.0


@lean
def attitude(drone: np.ndarray) -> Quaternion:
    return drone[ATTITUDE], drone[ATTITUDE + 1], drone[ATTITUDE + 2], drone[ATTITUDE + 3]


@lean
def _orient(drone: np.ndarray, q: Quaternion) -> None:
    drone[ATTITUDE], drone[ATTITUDE + 1], drone[ATTITUDE + 2], drone[ATTITUDE + 3] = q


@lean
def level(drone: np.ndarray, yaw: float) -> None:
    _orient(drone, (math.cos(yaw / 2), 0.0, 0.0, math.sin(yaw / 2)))


@lean
def _rest(drone: np.ndarray) -> None:
    """Hold a drone level and still on the floor. Touching down stops its rotors."""
    if not drone[GROUNDED]:
        for k in range(4):
            drone[ROTORS + k] = 0
    rows = matrix(attitude(drone))
    level(drone, math.atan2(rows[1][0], rows[0][0]))
    put(drone, VELOCITY, ZERO)
    put(drone, RATE, ZERO)
    drone[POSITION + 2] = FLOOR


@lean
def _advance(drone: np.ndarray, command: Command, physics: Physics) -> None:
    """One step of physics."""
    lift = roll = pitch = yaw = 0.0
    for k in range(4):
        # The lag acts on a rotor's speed, and thrust goes with the square of that.
        drone[ROTORS + k] += 4 * _DT / physics.motor_lag * (math.sqrt(command[k]) - drone[ROTORS + k])
        force = physics.max_thrust * min(max(drone[ROTORS + k] ** 2 + command[k] * drone[FLUTTER + k], 0.0), 1.0)
        lift += force
        roll += LEFT[k] * force
        pitch -= FORWARD[k] * force
        yaw += YAW_SIGN[k] * force

    rate, inertia = get(drone, RATE), times(physics.inertia_scale, INERTIA)
    _orient(drone, turned(attitude(drone), times(_DT, rate)))
    momentum = (inertia[0] * rate[0], inertia[1] * rate[1], inertia[2] * rate[2])
    torque = minus((OFFSET * roll, OFFSET * pitch, YAW_LEVER * yaw), cross(rate, momentum))
    change = (torque[0] / inertia[0], torque[1] / inertia[1], torque[2] / inertia[2])
    put(drone, RATE, clipped(plus(rate, _DT, change), MAX_RATE))
    put(drone, POSITION, plus(get(drone, POSITION), _DT, get(drone, VELOCITY)))

    grounded = drone[POSITION + 2] <= FLOOR and drone[VELOCITY + 2] <= 0
    if grounded:
        _rest(drone)
    drone[GROUNDED] = grounded
    rows, push = matrix(attitude(drone)), lift / physics.mass
    climb = push * rows[2][2] - GRAVITY
    acceleration = (push * rows[0][2], push * rows[1][2], max(climb, 0.0) if grounded else climb)
    put(drone, VELOCITY, plus(get(drone, VELOCITY), _DT, acceleration))


@lean
def fly(drone: np.ndarray, command: Command, noise: np.ndarray, physics: Physics) -> bool:
    """Move a drone by one tick, given a standard normal draw for each rotor. Returns whether it touched the floor."""
    put(drone, BEFORE, get(drone, POSITION))
    for k in range(4):
        drone[FLUTTER + k] = 0.85 * drone[FLUTTER + k] + physics.motor_noise * noise[k]
    touched = False
    for _ in range(2):
        _advance(drone, command, physics)
        touched |= drone[GROUNDED] != 0
    return touched
