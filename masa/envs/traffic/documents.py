"""Reads users' SUMO files, keeping only what describes roads and traffic.

SUMO takes detectors, includes and devices in any input, and they write to whatever file or `host:port` they name. So it
never sees a user's file, only a copy of the elements listed here.
"""

import gzip
import zlib
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

MOST_BYTES = 100_000_000

_NETWORK = {"net", "location", "type", "restriction", "edge", "lane", "neigh", "stopOffset", "tlLogic", "phase"}
_NETWORK |= {"junction", "request", "connection", "conflict", "prohibition", "roundabout"}
_ROUTES = {"routes", "vType", "vTypeDistribution", "route", "routeDistribution", "vehicle", "trip", "flow", "interval"}
_ROUTES |= {"stop", "person", "personFlow", "personTrip", "walk", "ride"}
_ROUTES |= {f"carFollowing-{model}" for model in ("Krauss", "IDM", "EIDM", "ACC", "CACC", "W99", "Wiedemann")}
_KINDS = {"network": ("net", _NETWORK), "route": ("routes", _ROUTES)}

_SIGNAL_LOGIC = {"condition", "assignment", "function"}
"""Of actuated signals, which the agents replace."""
_DRIVING_PARAMETERS = ("carFollowModel.", "laneChangeModel.", "junctionModel.")
_DEVICE_PARAMETERS = ("device.", "has.")
_TELEPORTS = ("timeToTeleport", "timeToTeleportBidi")


class _Builder(ElementTree.TreeBuilder):
    def doctype(self, name: str, pubid: str, system: str) -> None:
        raise ElementTree.ParseError("it has a DOCTYPE, which SUMO's files do not")


def read(path: Path, kind: str) -> Element:
    """The root of a `network` or `route` file, with nothing in it that reaches outside the simulation."""
    named, (top, allowed) = f"The {kind} file {path}", _KINDS[kind]
    if not path.is_file():
        raise ValueError(f"{named} does not exist, or is not a file.")
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise ValueError(
                f"{named} holds more than {MOST_BYTES // 10**6} MB. Cut it down to the part that you need."
            )
        root = ElementTree.fromstring(content, ElementTree.XMLParser(target=_Builder()))
    except (OSError, EOFError, LookupError, zlib.error, ElementTree.ParseError) as error:
        raise ValueError(f"{named} cannot be read as XML: {error}.") from None
    if root.tag != top:
        raise ValueError(f"{named} begins with <{root.tag}>, where SUMO's {kind} files begin with <{top}>.")
    level = [root]
    for _ in range(8):
        for element in level:
            if element.tag not in allowed and element.tag != "param":
                raise ValueError(
                    f"{named} has a <{element.tag}> element. Remove it: only roads, signals and traffic are taken, so "
                    "that a file cannot make SUMO write files or open connections."
                )
            _clean(element, named)
        level = [child for element in level for child in element]
    if level:
        raise ValueError(f"{named} is nested more deeply than any of SUMO's.")
    return root


def _clean(element: Element, named: str) -> None:
    # Namespaced attributes name schemas on the web.
    element.attrib = {k: v for k, v in element.attrib.items() if k not in _TELEPORTS and not k.startswith("{")}
    if element.tag == "location":
        element.set("projParameter", "!")  # a projection may name files and URLs
    kept = []
    for child in element:
        key = child.get("key", "")
        if child.tag == "param" and key.startswith(_DEVICE_PARAMETERS):
            raise ValueError(f"{named} sets {key!r}. Remove it: devices can write files, so none is taken.")
        if key.startswith(_DRIVING_PARAMETERS) if child.tag == "param" else child.tag not in _SIGNAL_LOGIC:
            kept.append(child)
    element[:] = kept
