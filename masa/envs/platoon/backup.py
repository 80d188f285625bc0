"""The platoons' backup for shields: match the speed ahead where the gap allows it, and otherwise brake hardest."""

import numpy as np

from masa.core.jit import kernel
from masa.envs.platoon.driving import DT, SHORT_HEADWAY, TARGET_SPEED, Platoons, Rules, optimal_speed

_MATCH_SPEED = 2
_MARGIN = 1e-6


@kernel
def keep_distance(state: tuple, constants: tuple, actions: np.ndarray) -> np.ndarray:
    """Write the backup's `actions` [W, A, 1], and return [W] whether no headway will ever be short under it.

    A vehicle that only matches the speed ahead loses at most `1 / speed_gain` metres for each m/s that it sheds, unless
    it closes so fast that its brakes saturate, or they lag. If all do so, none becomes slower than the slowest ahead.
    """
    platoons, rules = Platoons(*state), Rules(*constants)
    safe = np.full(len(actions), rules.actuator_lag == 0 and 0 < rules.speed_gain * DT <= 1)
    fastest_closing = rules.acceleration_limit / rules.speed_gain
    for w in range(len(actions)):
        ahead, slowest = platoons.leader_speed[w], TARGET_SPEED
        safe[w] &= platoons.leader_start[w] - TARGET_SPEED <= rules.acceleration_limit * rules.slowdown_time
        for a in range(actions.shape[1]):
            headway, speed = platoons.headway[w, a], platoons.speed[w, a]
            closing, slowest = speed - ahead, min(slowest, speed)
            least = headway - DT / 2 * (fastest_closing - closing) - (speed - slowest) / rules.speed_gain
            if closing <= fastest_closing and least > SHORT_HEADWAY + _MARGIN:
                actions[w, a, 0] = _MATCH_SPEED
            else:
                actions[w, a, 0], safe[w] = (optimal_speed(headway) < speed) + _MATCH_SPEED * (closing > 0), False
            ahead = speed
    return safe
