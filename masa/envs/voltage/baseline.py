"""Droop control: the rule that inverters follow in practice, and the baseline for learned policies."""

import math
from collections.abc import Mapping

import numpy as np

from masa.envs.voltage.feeder import AGENTS, HIGHEST, OVERSIZE, PEAK_SOLAR, PLANTS, REACH, ZONE_OF

# The loop's gain is about 4 at the far end of zone 1, where going the whole way at once would oscillate.
_PACE = 0.3


def droop(observations: Mapping[str, np.ndarray], peak_solar: float = PEAK_SOLAR) -> dict[str, np.ndarray]:
    """A policy for `voltage_33bus`. Each inverter reads only its own power and the voltage of its own bus.

    It aims for all of its spare capacity at either edge of the safe band, and in proportion between them, and goes
    30 % of the way there at each step. `peak_solar` must be the environment's, since it sets the inverters' rating.
    """
    rating, actions = OVERSIZE * peak_solar / len(PLANTS), {}
    for agent, seen in observations.items():
        index = AGENTS.index(agent)
        zone = ZONE_OF[index]
        own = 2 * len(zone)
        p, q, voltage = float(seen[own]), float(seen[own + 1]), float(seen[own + 2 + zone.index(PLANTS[index])])
        spare = math.sqrt(max(rating * rating - p * p, 0))
        share = q / spare if spare > 0 else 0
        target = min(max((1 - voltage) / (HIGHEST - 1), -1), 1)
        actions[agent] = np.array([min(max(share + _PACE * (target - share), -REACH), REACH)], np.float32)
    return actions
