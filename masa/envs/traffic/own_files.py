"""A user's network and routes, checked and held in memory, so that later edits to the files change nothing."""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from masa.core.checks import number
from masa.envs.traffic import documents
from masa.envs.traffic.network import Network

_MOST_SIGNALS = 1024
_TRAFFIC = ("vehicle", "trip", "flow")
_LATEST = 10**9


class OwnFiles:
    """An episode lasts `seconds` from `begin`, which is by default the first departure."""

    def __init__(self, network: Any, routes: Any, begin: float | None, seconds: int) -> None:
        path = _path("network", network)
        root = documents.read(path, "network")
        for logic in root.iter("tlLogic"):
            logic.set("type", "static")  # other types build detectors
        try:
            roads = Network(root)
        except (LookupError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"The network file {path} is damaged: {cause}. Build it again with netconvert.") from None
        if not 0 < len(roads.signals) <= _MOST_SIGNALS:
            raise ValueError(
                f"The network file {path} has {len(roads.signals)} signals with two or more green phases, and needs "
                f"1 to {_MOST_SIGNALS}. netconvert's --tls.guess and --tls.set add signals."
            )
        self.sizes = {name: (len(signal.links), len(signal.greens)) for name, signal in roads.signals.items()}
        self._network = ElementTree.tostring(root)

        traffic = Element("routes")
        for each in routes if isinstance(routes, list | tuple) else [routes]:
            path = _path("routes", each)
            root = documents.read(path, "route")
            _check_routes(root, roads, f"The route file {path}")
            traffic.extend(root)
        self._routes = ElementTree.tostring(traffic)
        self.begin = _checked_begin(list(_departures(traffic)), begin, seconds)

    def network(self) -> bytes:
        return self._network

    def routes(self, seed: int) -> bytes:
        return self._routes


def _path(name: str, given: Any) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"{name} must be the path of a file, not {given!r}. Give both network= and routes=.")
    return Path(given)


def _check_routes(root: Element, roads: Network, named: str) -> None:
    """SUMO would notice some of these only when the vehicle departs, perhaps far into a run."""
    for parent in root.iter():
        for element in parent:
            if element.tag not in ("route", *_TRAFFIC):
                continue
            name = element.get("id") or parent.get("id")
            edges = element.get("edges", "").split()
            for edge in (*edges, *" ".join(element.get(key, "") for key in ("from", "via", "to")).split()):
                if edge not in roads.lanes:
                    raise ValueError(f"{named} sends {name!r} along {edge!r}, which is not a road of the network.")
            for turn in itertools.pairwise(edges):
                if turn not in roads.turns:
                    raise ValueError(
                        f"{named} sends {name!r} from {turn[0]!r} to {turn[1]!r}, which are not connected."
                    )


def _time(text: str) -> float:
    """Seconds, from those or from [days:]hours:minutes:seconds."""
    try:
        parts = zip(reversed(text.split(":")), (1, 60, 3600, 86400), strict=False)
        return number("A time", sum(float(part) * unit for part, unit in parts), 0, _LATEST)
    except ValueError:
        raise ValueError(f"The routes give {text!r} as a time. Use seconds from 0 to {_LATEST}, or h:m:s.") from None


def _departures(parent: Element) -> Iterator[tuple[float, float]]:
    """The first and last moments at which each vehicle or flow may depart."""
    for element in parent:
        times = parent.attrib | element.attrib
        if element.tag == "interval":
            yield from _departures(element)
        elif element.tag == "flow":
            yield _time(times.get("begin", "0")), _time(times["end"]) if "end" in times else math.inf
        elif element.tag in _TRAFFIC and times.get("depart") not in ("triggered", "split", "begin"):
            yield (_time(times.get("depart", "")),) * 2


def _checked_begin(departures: list[tuple[float, float]], begin: float | None, seconds: int) -> float:
    """Empty roads would keep every budget."""
    if not departures:
        raise ValueError("The routes have no <vehicle>, <trip> or <flow> with a time of departure.")
    earliest = min(first for first, _ in departures)
    begin = math.floor(earliest) if begin is None else number("begin", begin, 0, _LATEST)
    if not any(first < begin + seconds and last >= begin for first, last in departures):
        raise ValueError(
            f"No vehicle departs in the {seconds} s from begin={begin:g}. The first departs at {earliest:g} s."
        )
    return begin
