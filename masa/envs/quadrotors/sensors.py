"""What each drone observes, and the state that a central critic sees."""

import math

import numpy as np

from masa.core.jit import lean, lean_kernel
from masa.envs.quadrotors.contacts import from_nearest
from masa.envs.quadrotors.crazyflie import POSITION, RATE, VELOCITY, Physics, attitude
from masa.envs.quadrotors.vectors import clipped, dot, get, length, matrix, minus, plus, put, unit

OWN, PER_NEIGHBOUR, OBSTACLE_GRID = 18, 6, 9
"""The sizes of the parts of an observation, in order."""
PER_DRONE = OWN + 4
"""The size of each drone's part of the state."""

_FARTHEST, _FASTEST, _GRID_PITCH = 10.0, 6.0, 0.1


@lean
def _put_own(row: np.ndarray, drone: np.ndarray, goal: np.ndarray) -> None:
    put(row, 0, minus(get(drone, POSITION), get(goal, 0)))
    put(row, 3, get(drone, VELOCITY))
    rows = matrix(attitude(drone))
    for i in range(3):
        put(row, 6 + 3 * i, rows[i])
    put(row, 15, get(drone, RATE))


@lean
def _put_neighbours(row: np.ndarray, drones: np.ndarray, a: int, neighbours: int, ranks: np.ndarray) -> None:
    """Everybody else in order of index or, if some must be left out, by distance plus the rate at which it grows."""
    position, velocity = get(drones[a], POSITION), get(drones[a], VELOCITY)
    for b in range(len(drones)):
        gap, drift = minus(get(drones[b], POSITION), position), minus(get(drones[b], VELOCITY), velocity)
        ranks[b] = b if neighbours == len(drones) - 1 else length(gap) + dot(drift, unit(gap))
    ranks[a] = math.inf
    for slot in range(neighbours):
        best, lowest = 0, math.inf
        for b in range(len(drones)):
            if ranks[b] < lowest:
                best, lowest = b, ranks[b]
        ranks[best] = math.inf
        at = OWN + PER_NEIGHBOUR * slot
        put(row, at, clipped(minus(get(drones[best], POSITION), position), _FARTHEST))
        put(row, at + 3, clipped(minus(get(drones[best], VELOCITY), velocity), _FASTEST))


@lean_kernel
def observe(
    first: int,
    stop: int,
    worlds: tuple,
    noise: np.ndarray,
    factors: tuple,
    neighbours: int,
    ranks: np.ndarray,
    obs: np.ndarray,
    state: np.ndarray,
) -> None:
    """Fill `obs` [W, A, D] and the drones' part of `state` [W, S], given standard normal `noise` [W, A, 9].

    `ranks` [W, A] is working space.
    """
    swarms, goals, obstacles, _ = worlds
    physics = Physics(*factors)
    for w in range(first, stop):
        for a in range(swarms.shape[1]):
            drone, row, truth = swarms[w, a], obs[w, a], state[w, a * PER_DRONE : (a + 1) * PER_DRONE]
            _put_own(truth, drone, goals[w, a])
            put(truth, OWN, get(drone, POSITION))
            # The reward is nearly linear in this distance, which a small critic could hardly work out for every drone.
            truth[OWN + 3] = length(get(truth, 0))
            for i in range(OWN):
                row[i] = truth[i]
            for part, (at, deviation) in enumerate(((0, 0.005), (3, 0.01), (15, 0.000175))):
                put(row, at, plus(get(row, at), deviation * physics.sensor_noise_scale, get(noise[w, a], 3 * part)))
            _put_neighbours(row, swarms[w], a, neighbours, ranks[w])
            for i in range(OBSTACLE_GRID if obstacles.shape[1] else 0):
                x, y = drone[POSITION] + _GRID_PITCH * (i // 3 - 1), drone[POSITION + 1] + _GRID_PITCH * (i % 3 - 1)
                clearance = length(from_nearest(obstacles[w], x, y)) - physics.obstacle_radius
                row[len(row) - OBSTACLE_GRID + i] = min(clearance, _FARTHEST)
