"""One MetaDrive world from above, without any of MetaDrive's graphics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from masa.envs.driving.labels import ARRIVED, CRASH
from masa.envs.palette import BLUE, GREEN, GREY, INK, ORANGE, RED, ROAD
from masa.envs.street_map import StreetMap

_CAR_LENGTH, _CAR_WIDTH = 4.515, 1.852
_MOST_NAMED = 12


def backdrop(lanes: Sequence[Any]) -> StreetMap:
    """The road, with the solid lines that a car must not touch."""
    from metadrive.constants import PGLineType

    def along(lane: Any, side: float) -> np.ndarray:
        return np.array([lane.position(s, side * lane.width) for s in np.linspace(0, lane.length, 24)])

    streets = StreetMap(np.concatenate([along(lane, side) for lane in lanes for side in (-0.5, 0.5)]))
    for lane in lanes:
        streets.line(along(lane, 0), ROAD, 1.1 * lane.width)
    for lane in lanes:
        for side, kind in zip((-0.5, 0.5), lane.line_types, strict=True):
            if kind != PGLineType.NONE:
                streets.line(along(lane, side), "white" if kind == PGLineType.BROKEN else GREY, 0, least_pixels=0.7)
    return streets


def draw(road: StreetMap, poses: np.ndarray, fates: np.ndarray, seconds: float) -> np.ndarray:
    """From each car's place and unit heading [A, 4], and the labels [A] with which it ended."""
    streets = road.copy()
    kinds = {"driving": BLUE, "arrived": GREEN, "crashed": RED, "off road": ORANGE}
    colours = np.select([fates == 0, fates == ARRIVED, fates & CRASH > 0], [BLUE, GREEN, RED], ORANGE).tolist()
    for a, (pose, colour) in enumerate(zip(poses, colours, strict=True)):
        reach = pose[2:] * _CAR_LENGTH / 2
        streets.line([pose[:2] - reach, pose[:2] + reach], colour, _CAR_WIDTH)
        if len(poses) <= _MOST_NAMED and not fates[a]:
            streets.text(pose[:2], str(a), INK, (10 * pose[3], 10 * pose[2]))
    return streets.finished(seconds, {f"{colours.count(colour)} {kind}": colour for kind, colour in kinds.items()})
