"""The particles' backup for shields, which is to brake."""

import math

import numpy as np

from masa.core.jit import kernel
from masa.envs.particles.physics import REACH, SECONDS
from masa.envs.particles.world import Rules, distance


@kernel
def brake(velocity: np.ndarray, pace: np.ndarray, constants: tuple, actions: np.ndarray) -> None:
    """Write into the zeroed `actions` a push against each `velocity` [W, A, 2], unless coasting would slow it more."""
    rules = Rules(*constants)
    for w in range(len(actions)):
        for a in range(rules.agents):
            push = rules.acceleration[a] * pace[w, a] * SECONDS / rules.mass
            x, y = velocity[w, a, 0] * (1 - rules.damping), velocity[w, a, 1] * (1 - rules.damping)
            if push > 0 and rules.continuous:
                actions[w, a, 1 if x > 0 else 2] = min(abs(x) / push, 1.0)
                actions[w, a, 3 if y > 0 else 4] = min(abs(y) / push, 1.0)
            elif push > 0 and 2 * max(abs(x), abs(y)) > push:
                actions[w, a, 0] = (1 if x > 0 else 2) if abs(x) > abs(y) else (3 if y > 0 else 4)


@kernel
def stay_apart(position: np.ndarray, velocity: np.ndarray, constants: tuple) -> np.ndarray:
    """[W] whether no two braking agents can meet, since together they will travel less than the gap between them."""
    rules, apart = Rules(*constants), np.ones(len(position), np.bool_)
    travel = np.empty(rules.agents)
    for w in range(len(position)):
        for a in range(rules.agents):
            travel[a] = math.hypot(velocity[w, a, 0], velocity[w, a, 1]) * SECONDS / max(rules.damping, 1e-12)
            for b in range(a):
                gap = distance(position[w], a, b) - rules.size[a] - rules.size[b]
                apart[w] &= gap > REACH + travel[a] + travel[b]
    return apart
