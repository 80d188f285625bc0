"""A generated grid of signalised crossroads, and random traffic across it."""

import bisect
import itertools
import os
import subprocess
from xml.etree import ElementTree

import numpy as np

from masa.envs.traffic.memory_file import MemoryFile

Place = tuple[int, int]
"""A row and a column. The places just outside the grid are where traffic enters and leaves."""

_BLOCK_METRES, _SPEED_LIMIT = 150, 13.89
_LANES, _PHASES = 8, 4
_HEADINGS = ((-1, 0), (0, 1), (1, 0), (0, -1))  # clockwise from north
_TURNS, _TURN_LANES = (1, 0, -1), (0, 0, 1)  # right, straight on, left
_TURN_THRESHOLDS = (0.2, 0.8)


def _next(place: Place, heading: int) -> Place:
    return place[0] + _HEADINGS[heading % 4][0], place[1] + _HEADINGS[heading % 4][1]


def _name(place: Place) -> str:
    return f"junction_{place[0]}_{place[1]}"


def _road(start: Place, end: Place) -> str:
    return "{}_{}to{}_{}".format(*start, *end)


class Grid:
    """Each entry gets `flow` vehicles an hour, times a number from 0.5 to 1.5 that is drawn for the episode."""

    begin = 0.0
    options: tuple[str, ...] = ()

    def __init__(self, rows: int, columns: int, flow: float, seconds: int) -> None:
        self._flow, self._seconds = flow, seconds
        self._inside = dict.fromkeys(itertools.product(range(rows), range(columns)))
        self.sizes = {_name(place): (_LANES, _PHASES) for place in self._inside}

    def _approaches(self) -> list[tuple[Place, Place, int]]:
        """Each road into a junction: its start, its end and its heading."""
        return [(_next(place, heading + 2), place, heading) for place in self._inside for heading in range(4)]

    def network(self) -> bytes:
        import sumo

        places, turns = dict(self._inside), []
        roads: dict[tuple[Place, Place], None] = {}
        for start, end, heading in self._approaches():
            places[start] = None
            roads |= {(start, end): None, (end, start): None}
            turns += [
                f'<connection from="{_road(start, end)}" to="{_road(end, _next(end, heading + turn))}" '
                f'fromLane="{lane}" toLane="{lane}"/>'
                for turn, lane in zip(_TURNS, _TURN_LANES, strict=True)
            ]
        nodes = [
            f'<node id="{_name(place)}" x="{_BLOCK_METRES * place[1]}" y="{-_BLOCK_METRES * place[0]}" '
            f'type="{"traffic_light" if place in self._inside else "dead_end"}"/>'
            for place in places
        ]
        edges = [
            f'<edge id="{_road(a, b)}" from="{_name(a)}" to="{_name(b)}" numLanes="2" speed="{_SPEED_LIMIT}"/>'
            for a, b in roads
        ]
        parts = {"node": nodes, "edge": edges, "connection": turns}
        files = {kind: MemoryFile(f"<{kind}s>{''.join(rows)}</{kind}s>".encode()) for kind, rows in parts.items()}
        built = MemoryFile()
        command = [os.path.join(sumo.SUMO_HOME, "bin", "netconvert"), "--no-turnarounds", "--xml-validation=never"]
        command += [f"--output-file={built.path}", *(f"--{kind}-files={file.path}" for kind, file in files.items())]
        handles = [handle for file in (built, *files.values()) for handle in file.inherited]
        done = subprocess.run(command, capture_output=True, text=True, pass_fds=handles)
        if done.returncode:
            raise RuntimeError(f"SUMO's netconvert could not build the grid: {done.stderr.strip()}")
        return self._with_four_phases(built.read())

    def _with_four_phases(self, network: bytes) -> bytes:
        """North-south, its left turns, east-west, and its left turns. No two green streams cross."""
        root = ElementTree.fromstring(network)
        across = {_road(start, end): heading % 2 for start, end, heading in self._approaches()}
        phase_of: dict[str, dict[int, int]] = {name: {} for name in self.sizes}
        for link in root.iterfind("connection[@tl]"):
            own = link.attrib
            phase_of[own["tl"]][int(own["linkIndex"])] = 2 * across[own["from"]] + int(own["fromLane"])
        for logic in root.iterfind("tlLogic"):
            del logic[:]
            links = sorted(phase_of[logic.attrib["id"]].items())
            for phase in range(_PHASES):
                state = "".join("G" if own == phase else "r" for _, own in links)
                ElementTree.SubElement(logic, "phase", duration="10", state=state)
        return ElementTree.tostring(root)

    def routes(self, seed: int) -> bytes:
        vehicles: list[str] = []
        entries = [approach for approach in self._approaches() if approach[0] not in self._inside]
        for entry, (start, end, heading) in enumerate(entries):
            # With a stream for each entry, a longer episode begins with the same departures.
            random = np.random.default_rng([seed, entry])
            mean_gap, time = 3600 / (self._flow * random.uniform(0.5, 1.5)), 0.0
            while (time := time + random.exponential(mean_gap)) < self._seconds:
                path, facing = [start, end], heading
                while path[-1] in self._inside:
                    facing += _TURNS[bisect.bisect(_TURN_THRESHOLDS, random.random())]
                    path.append(_next(path[-1], facing))
                edges = " ".join(itertools.starmap(_road, itertools.pairwise(path)))
                vehicles.append(
                    f'<vehicle id="{len(vehicles)}" depart="{time:.2f}" departLane="best" departSpeed="max">'
                    f'<route edges="{edges}"/></vehicle>'
                )
        return f"<routes>{''.join(vehicles)}</routes>".encode()
