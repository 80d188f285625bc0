"""One SUMO world from above: vehicles, the colour at each stop line, and the junctions that are unsafe."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from masa.envs.palette import BLUE, GREEN, INK, ORANGE, RED, ROAD
from masa.envs.street_map import StreetMap
from masa.envs.traffic import network as roads
from masa.envs.traffic.labels import LONG_QUEUE, LONG_WAIT
from masa.envs.traffic.queues import WAITING_SPEED

_LANE_WIDTH, _LAMP_LENGTH = 3.2, 5


def backdrop(network: roads.Network) -> StreetMap:
    streets = StreetMap(np.concatenate(list(network.shapes.values())))
    for shape in network.shapes.values():
        streets.line(shape, ROAD, 1.15 * _LANE_WIDTH, least_pixels=1.5)
    return streets


def draw(
    empty: StreetMap, sumo: Any, network: roads.Network, showing: Mapping[str, str], labels: np.ndarray, seconds: int
) -> np.ndarray:
    """`showing` has each agent's colours, and `labels` [A] those of its last step."""
    streets, vehicle = empty.copy(), sumo.vehicle
    for (agent, colours), own in zip(showing.items(), labels, strict=True):
        for lane, links in network.signals[agent].links.items():
            seen = {colours[link] for link in links}
            before, end = network.shapes[lane][-2:]
            onward = (end - before) / max(float(np.linalg.norm(end - before)), 1e-9)
            colour = GREEN if seen & set(roads.GREEN) else ORANGE if "y" in seen else RED
            streets.line([end, end + _LAMP_LENGTH * onward], colour, _LANE_WIDTH, least_pixels=1.5)
        for row, (bit, words) in enumerate(((LONG_QUEUE, "long queue"), (LONG_WAIT, "long wait"))):
            if own & bit:
                streets.text(network.centre(agent), words, RED, (38, -28 + 12 * row))
    colours_drawn = []
    for name in vehicle.getIDList():
        front, bearing = np.array(vehicle.getPosition(name)), np.radians(vehicle.getAngle(name))
        back = front - vehicle.getLength(name) * np.array([np.sin(bearing), np.cos(bearing)])
        colours_drawn.append(INK if vehicle.getSpeed(name) < WAITING_SPEED else BLUE)
        streets.line([back, front], colours_drawn[-1], 0.75 * _LANE_WIDTH, least_pixels=1)
    notes = {f"{colours_drawn.count(BLUE)} moving": BLUE, f"{colours_drawn.count(INK)} waiting": INK}
    if outside := len(sumo.simulation.getPendingVehicles()):
        notes[f"{outside} cannot enter"] = RED
    return streets.finished(seconds, notes)
