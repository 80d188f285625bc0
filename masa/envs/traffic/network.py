"""What the agents need to know of a SUMO network: its signals, the lanes that lead to them, and where things lie."""

from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

GREEN = "Gg"
_COLOURS, _CHANGING = set("rugGyYsoO"), set("uyY")


class Signal(NamedTuple):
    greens: list[str]
    """The phases to choose from, each a letter for every link."""
    links: dict[str, list[int]]
    """The links of each lane that leads to the signal, with the lanes in the order of their first links."""


class Network:
    """Raises KeyError, IndexError or ValueError where `root` is damaged."""

    def __init__(self, root: Element) -> None:
        roads = [edge for edge in root.findall("edge") if edge.get("function", "normal") in ("normal", "connector")]
        self.lanes = {edge.attrib["id"]: [lane.attrib["id"] for lane in edge.findall("lane")] for edge in roads}
        """Of each road, from the right."""
        self.shapes = {lane.attrib["id"]: _points(lane.attrib["shape"]) for lane in root.iterfind("edge/lane")}
        """[N, 2] for each lane, those inside junctions too."""
        self.junctions = {junction.get("id") for junction in root.findall("junction")}
        self.turns: set[tuple[str, str]] = set()
        self.lanes_for: dict[tuple[str, str], list[str]] = {}
        """The lanes from which a turn, from one road into another, is made at an agent's signal."""
        programs = {logic.attrib["id"]: _greens(logic) for logic in root.findall("tlLogic")}  # SUMO runs the last
        signals = {name: Signal(greens, {}) for name, greens in programs.items() if len(greens) > 1}
        for link in sorted(root.findall("connection"), key=lambda link: int(link.get("linkIndex", 0))):
            turn = (link.attrib["from"], link.attrib["to"])
            self.turns.add(turn)
            if (signal := signals.get(link.get("tl", ""))) and not turn[0].startswith(":"):
                lane, index = self.lanes[turn[0]][int(link.attrib["fromLane"])], int(link.attrib["linkIndex"])
                if index >= len(signal.greens[0]):
                    raise ValueError(f"the phases of signal {link.get('tl')!r} have no letter for link {index}")
                if index >= 0:
                    signal.links.setdefault(lane, []).append(index)
                    self.lanes_for.setdefault(turn, []).append(lane)
        self.signals = {name: signal for name, signal in signals.items() if signal.links}
        """Those that have a choice to make."""

    def centre(self, signal: str) -> np.ndarray:
        """[2] the mean of its stop lines."""
        return np.mean([self.shapes[lane][-1] for lane in self.signals[signal].links], axis=0)


def _points(shape: str) -> np.ndarray:
    points = np.array([point.split(",")[:2] for point in shape.split()], float)
    if points.shape[1:] != (2,) or not np.isfinite(points).all():
        raise ValueError(f"{shape!r} is not the shape of a lane")
    return points


def _greens(logic: Element) -> list[str]:
    states = [phase.attrib["state"] for phase in logic.findall("phase")]
    if len(set(map(len, states))) != 1 or not set("".join(states)) <= _COLOURS:
        raise ValueError(f"the phases of signal {logic.get('id')!r} are missing, unequal or not made of SUMO's colours")
    return list(dict.fromkeys(state for state in states if set(state) & set(GREEN) and not set(state) & _CHANGING))
