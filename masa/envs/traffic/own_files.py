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
_MOST_TRAVELLERS = 10**6
_ZONES = ("fromJunction", "viaJunctions", "toJunction", "fromTaz", "toTaz")
"""Where a trip begins or ends, if not on a road. The only zones here are those that SUMO makes of the junctions."""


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
        _check_flows(traffic, self.begin, seconds)
        zoned = any(key in element.attrib for element in traffic.iter() for key in _ZONES)
        self.options = ("--junction-taz",) if zoned else ()
        """What SUMO must be told to take these files."""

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
            routed = "route" in element.attrib or any(child.tag.startswith("route") for child in element)
            for place in () if routed else " ".join(element.get(key, "") for key in _ZONES).split():
                if place not in roads.junctions:
                    raise ValueError(f"{named} sends {name!r} by {place!r}, which is not a junction of the network.")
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
    if begin is None:
        _refuse_strays(sorted(departures), seconds)
    begin = math.floor(earliest) if begin is None else number("begin", begin, 0, _LATEST)
    if not any(first < begin + seconds and last >= begin for first, last in departures):
        raise ValueError(
            f"No vehicle departs in the {seconds} s from begin={begin:g}. The first departs at {earliest:g} s."
        )
    return begin


def _refuse_strays(departures: list[tuple[float, float]], seconds: int) -> None:
    """A few vehicles with a wrong time would begin every episode hours before the traffic does."""
    # A flow stands for many vehicles. Taking it as one a minute is enough to tell it from a stray.
    sizes = [1 + min(last - first, 86_400) / 60 for first, last in departures]
    few, early, latest = sum(sizes) / 10, 0.0, departures[0][0]
    for (first, last), size in zip(departures, sizes, strict=True):
        if early > few or latest > departures[0][0] + seconds:
            return
        if first > latest + seconds:
            raise ValueError(
                f"The first vehicle departs at {departures[0][0]:g} s, and nearly all the others from {first:g} s, so "
                f"an episode of {seconds} s would have almost no traffic. Correct that time, or give begin=."
            )
        early, latest = early + size, max(latest, last)


def _check_flows(traffic: Element, begin: float, seconds: int) -> None:
    """SUMO keeps every vehicle that cannot enter, so a mistyped rate would fill the memory."""
    total = 0.0
    for parent in traffic.iter():
        for flow in (element for element in parent if element.tag in ("flow", "personFlow")):
            given = parent.attrib | flow.attrib
            first = _time(given.get("begin", "0"))
            last = _time(given["end"]) if "end" in given else first + 86_400
            during = max(min(last, begin + seconds) - max(first, begin), 0) if last > first else 1
            try:
                total += min(during * _rate(given, max(last - first, 1)), float(given.get("number", "inf")))
            except (ValueError, ZeroDivisionError):
                raise ValueError(f"The flow {flow.get('id')!r} has a rate that is not a number above 0.") from None
            if not total <= _MOST_TRAVELLERS:
                raise ValueError(
                    f"With the flow {flow.get('id')!r}, more than {_MOST_TRAVELLERS:,} vehicles depart in an episode. "
                    "Correct its rate."
                )


def _rate(flow: dict[str, str], seconds: float) -> float:
    """The departures a second of a flow with these attributes, which lasts so many `seconds`."""
    if period := flow.get("period"):
        return float(period[4:-1]) if period.startswith("exp(") else 1 / _time(period)
    for name, unit in (("vehsPerHour", 3600), ("personsPerHour", 3600), ("perHour", 3600), ("probability", 1)):
        if name in flow:
            return float(flow[name]) / unit
    return float(flow.get("number", 0)) / seconds
