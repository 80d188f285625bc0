"""Who is waiting, and for which junction. Every waiting vehicle is some junction's, wherever it stands."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from masa.envs.traffic.network import Network

WAITING_SPEED = 5 / 3.6
"""m/s, as in SUMO's jam detectors. Its own waiting times use 0.1, and so miss a queue that creeps."""


class Queues:
    """Counts in `sumo`, the libsumo module, for the signals `agents`.

    A junction has a column for each lane that leads to it, and then one for the waiting vehicles that have no signal
    ahead and are nearest to it.
    """

    def __init__(self, sumo: Any, network: Network, agents: Sequence[str]) -> None:
        self._sumo, self._network = sumo, network
        self.lanes = [list(network.signals[agent].links) for agent in agents]
        self._columns = {lane: (a, column) for a, own in enumerate(self.lanes) for column, lane in enumerate(own)}
        self._centres = np.array([network.centre(agent) for agent in agents])
        self._nearest: dict[str, int] = {}
        self.shape = (len(agents), max(map(len, self.lanes)) + 1)
        self.clear()

    def clear(self) -> None:
        self.lengths, self.waits = np.zeros(self.shape), np.zeros(self.shape)
        """Each column's waiting vehicles, and the longest wait among them in seconds."""
        self.longest = np.zeros(self.shape[0])
        """Each junction's longest queue."""
        self.present = 0
        """The vehicles on the roads or waiting to enter."""
        self._waited: dict[str, tuple[int, int]] = {}
        self._ways: dict[tuple[str, str, str], Sequence[str]] = {}

    def count(self) -> None:
        """Call it after each second."""
        vehicle, simulation = self._sumo.vehicle, self._sumo.simulation
        driving, outside = vehicle.getIDList(), simulation.getPendingVehicles()
        slow = [name for name in driving if vehicle.getSpeed(name) < WAITING_SPEED and not vehicle.isStopped(name)]
        lines: dict[tuple[str, ...], list[int]] = defaultdict(list)
        strays: dict[tuple[str, str], list[int]] = defaultdict(list)
        for name in (*slow, *outside):
            lane, stage = vehicle.getLaneID(name), max(vehicle.getRouteIndex(name), 0)
            if lane in self._columns:
                line = lines[(lane,)]
            else:
                route, at = vehicle.getRoute(name) if lane else self._planned_route(name), stage
                stage, lanes = self._next_signal(route, at)
                line = lines[tuple(lanes)] if lanes else strays[route[at], lane]
            # Moving up a queue does not restart the clock. Only passing the signal does.
            old_stage, seconds = self._waited.get(name, (stage, 0))
            line.append(seconds + 1 if stage == old_stage else 1)
            self._waited[name] = stage, line[-1]
        for name in simulation.getArrivedIDList():
            self._waited.pop(name, None)
        self.present = len(driving) + len(outside)
        self._tabulate(lines, strays)

    def _tabulate(
        self, lines: Mapping[tuple[str, ...], list[int]], strays: Mapping[tuple[str, str], list[int]]
    ) -> None:
        """From the waits of vehicles by the lanes that they can use, or else by their road and lane."""
        self.lengths, self.waits = np.zeros(self.shape), np.zeros(self.shape)
        for lanes, waits in lines.items():
            for lane in lanes:
                self._add(self._columns[lane], len(waits) / len(lanes), max(waits))
        self.longest = self.lengths.max(axis=1)
        for (road, _), waits in strays.items():
            a = self._nearest_to(road)
            self._add((a, len(self.lanes[a])), len(waits), max(waits))
            self.longest[a] = max(self.longest[a], len(waits))

    def _add(self, column: tuple[int, int], vehicles: float, wait: int) -> None:
        self.lengths[column] += vehicles
        self.waits[column] = max(self.waits[column], wait)

    def _planned_route(self, name: str) -> list[str]:
        """Until a trip is about to enter, its route is only the roads that it must visit."""
        route, kind = self._sumo.vehicle.getRoute(name), self._sumo.vehicle.getTypeID(name)
        planned = [route[0]]
        for start, end in itertools.pairwise(route):
            if (start, end) in self._network.turns:
                planned.append(end)
                continue
            if (start, end, kind) not in self._ways:
                self._ways[start, end, kind] = self._sumo.simulation.findRoute(start, end, kind).edges
            planned += self._ways[start, end, kind][1:]
        return [road for road in planned if road in self._network.lanes]  # without a junction's source and sink

    def _next_signal(self, route: Sequence[str], at: int) -> tuple[int, list[str]]:
        """The place in `route` of the next road that ends at a signal, and the lanes of it that the route can use."""
        for stage, turn in enumerate(itertools.pairwise(route[at:]), at):
            if lanes := self._network.lanes_for.get(turn):
                return stage, lanes
        return -1, []

    def _nearest_to(self, road: str) -> int:
        if road not in self._nearest:
            middle = self._network.shapes[self._network.lanes[road][0]].mean(axis=0)
            self._nearest[road] = int(np.linalg.norm(self._centres - middle, axis=1).argmin())
        return self._nearest[road]
