"""What is drawn at the start of an episode: the goals, the obstacles and where the drones begin."""

import functools
import math
from typing import NamedTuple

import numpy as np

from masa.core.draws import Draws, key_of, uniform_at
from masa.core.jit import lean_kernel
from masa.core.seeds import stream_id
from masa.envs.quadrotors.contacts import WALL, from_nearest
from masa.envs.quadrotors.crazyflie import POSITION, level
from masa.envs.quadrotors.vectors import get, length, minus, put

LEGS = 4
"""The sets of goals in an episode, which is as many as 15 s can hold. A longer episode goes through them again."""
CELLS = np.array([(x - 3.5, y - 3.5) for x in range(8) for y in range(8)])
"""[64, 2] where obstacles may stand."""
WIDEST_OBSTACLE = 0.45
"""The largest radius that leaves goals and starts clear, and a way between neighbouring obstacles."""

SHORTEST_LEG, LONGEST_LEG = 4, 6
"""In seconds."""
GOAL_CLEARANCE = 0.85
"""No goal is nearer than this to the axis of an obstacle."""

_LOWEST = 0.75
_START_CLEARANCE, _START_SPACING = 0.65, 0.4
_NOWHERE = 20.0
_MISSION, _GOALS, _START = (stream_id(f"quadrotor {name}") for name in ("mission", "goals", "start"))


class Scenario(NamedTuple):
    spacing: tuple[float, float] = (0.0, 0.0)
    """The range of the distance between adjacent goals. At 0 all drones have the same goal."""
    roams: bool = False
    """Each leg has a new centre and formation."""
    reshuffles: bool = False
    """Each leg deals the places of the formation anew."""
    halves: bool = False
    """Two formations, which change places for each leg."""

    @property
    def moves(self) -> bool:
        """Whether the goals differ from leg to leg."""
        return self.roams or self.reshuffles or self.halves


class Missions(NamedTuple):
    """The goals of W episodes."""

    scenario: np.ndarray
    """[W] an index into the scenarios that the environment draws from."""
    spacing: np.ndarray
    """[W] between adjacent goals of the first leg."""
    period: np.ndarray
    """[W] the seconds in a leg."""
    legs: np.ndarray
    """[W, LEGS, A, 3] the goals."""


SCENARIOS = {
    "static_same_goal": Scenario(),
    "dynamic_same_goal": Scenario(roams=True),
    "static_diff_goal": Scenario((0.25, 0.5)),
    "dynamic_diff_goal": Scenario((0.25, 0.5), roams=True, reshuffles=True),
    "swap_goals": Scenario((0.4, 0.8), reshuffles=True),
    "swarm_vs_swarm": Scenario((0.25, 0.5), halves=True),
}


@functools.cache
def formations(drones: int) -> np.ndarray:
    """[8, drones, 3] centred, with adjacent places 1 apart: circles and grids in three planes, a sphere and a cube."""
    i = np.arange(drones)
    angle, radius = 2 * np.pi * i / min(drones, 8), 0.5 / math.sin(math.pi / 8)
    circle = np.stack([radius * np.cos(angle), radius * np.sin(angle), i // 8], axis=1)
    side = math.ceil(math.sqrt(drones))
    grid = np.stack([i % side, i // side, 0 * i], axis=1)
    height, longitude = 1 - (2 * i + 1) / drones, np.pi * (3 - math.sqrt(5)) * i
    sphere = np.stack([*(np.sqrt(1 - height**2) * [np.cos(longitude), np.sin(longitude)]), height], axis=1)
    sphere /= np.linalg.norm(sphere[:, None] - sphere, axis=2)[np.triu_indices(drones, 1)].min(initial=2)
    edge = math.ceil(drones ** (1 / 3) - 1e-9)
    cube = np.stack([i % edge, i // edge % edge, i // edge**2], axis=1)
    shapes = np.array([*(np.roll(flat, plane, axis=1) for flat in (circle, grid) for plane in range(3)), sphere, cube])
    return shapes - shapes.mean(axis=1, keepdims=True)


def draw_goals(scenario: Scenario, draws: Draws, drones: int) -> tuple[np.ndarray, np.ndarray]:
    """The goals [W, LEGS, A, 3], and the spacing [W] of the first leg."""

    def by_leg(changes: bool, *shape: int) -> np.ndarray:
        return draws.uniform(LEGS, *shape)[:, np.arange(LEGS) * changes]

    places = -(-drones // 2) if scenario.halves else drones
    shapes, (low, high) = formations(places), scenario.spacing
    spacing = low + (high - low) * by_leg(scenario.roams, 1, 1)
    goals = spacing * shapes[(by_leg(scenario.roams) * len(shapes)).astype(int)]
    goals = np.take_along_axis(goals, by_leg(scenario.reshuffles, places, 1).argsort(axis=2), axis=2)
    if scenario.halves:
        apart = np.maximum(0.5 + 1.5 * by_leg(False, 1), np.ptp(goals[..., 0], axis=2, keepdims=True) + spacing[..., 0])
        goals = goals[:, :, np.arange(drones) % places]
        goals[..., 0] += apart / 2 * (-1) ** (np.arange(LEGS)[:, None] + np.arange(drones) // places)
    goals[..., 2] += 2
    if scenario.roams:
        goals[:, 1:] += (2 * draws.uniform(LEGS - 1, 1, 3) - 1) * (2, 2, 1)
    goals[..., 2] += np.maximum(_LOWEST - goals[..., 2].min(axis=2, keepdims=True), 0)
    return goals, spacing[:, 0, 0, 0]


def draw_missions(
    scenarios: tuple[Scenario, ...], seeds: np.ndarray, drones: int, obstacles: int
) -> tuple[Missions, np.ndarray]:
    """A mission of one of `scenarios` for each world, and its obstacles [W, P, 2].

    Obstacles keep clear of every goal. Any that find no free cell are put far outside the room.
    """
    draws = Draws(seeds, np.zeros_like(seeds), _MISSION)
    chosen = (draws.uniform() * len(scenarios)).astype(int)
    period = SHORTEST_LEG + (LONGEST_LEG - SHORTEST_LEG) * draws.uniform()
    goals, spacing = np.empty((len(seeds), LEGS, drones, 3)), np.empty(len(seeds))
    for index, scenario in enumerate(scenarios):
        own = chosen == index
        goals[own], spacing[own] = draw_goals(scenario, Draws(seeds[own], np.zeros_like(seeds[own]), _GOALS), drones)
    missions = Missions(chosen, spacing, period, goals)
    if not obstacles:
        return missions, np.empty((len(seeds), 0, 2))
    order = draws.uniform(len(CELLS))
    for cell, (x, y) in enumerate(CELLS):
        order[:, cell] += ((goals[..., 0] - x) ** 2 + (goals[..., 1] - y) ** 2 < GOAL_CLEARANCE**2).any(axis=(1, 2))
    cells = order.argsort(axis=1)[:, :obstacles]
    free = np.take_along_axis(order, cells, axis=1) < 1
    return missions, np.where(free[..., None], CELLS[cells], _NOWHERE)


@lean_kernel
def launch(worlds: tuple, seeds: np.ndarray, mask: np.ndarray) -> None:
    """Put each drone of the masked worlds within 2 m of its goal along each axis, with room around it.

    It faces the middle of the room, give or take 60 degrees.
    """
    swarms, goals, obstacles, _ = worlds
    for w in range(len(seeds)):
        a = attempt = 0
        while mask[w] and a < swarms.shape[1]:
            key = key_of(seeds[w], _START, attempt)
            attempt += 1
            x = goals[w, a, 0] + 4 * uniform_at(key, 0) - 2
            y = goals[w, a, 1] + 4 * uniform_at(key, 1) - 2
            z = max(goals[w, a, 2] + 4 * uniform_at(key, 2) - 2, _LOWEST)
            clear = max(abs(x), abs(y)) < WALL - 0.5 and length(from_nearest(obstacles[w], x, y)) > _START_CLEARANCE
            for b in range(a):
                clear &= length(minus((x, y, z), get(swarms[w, b], POSITION))) > _START_SPACING
            if clear:
                put(swarms[w, a], POSITION, (x, y, z))
                level(swarms[w, a], math.atan2(-y, -x) + math.pi / 3 * (2 * uniform_at(key, 3) - 1))
                a += 1
