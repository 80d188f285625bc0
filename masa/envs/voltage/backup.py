"""The feeder's backup for shields: the reactive powers that bring a linear model's voltages nearest to 1 p.u."""

import numpy as np

from masa.core.jit import kernel
from masa.envs.voltage import feeder

_SWEEPS = 20


def _sensitivities(ohms: np.ndarray) -> np.ndarray:
    """[A, 33] the p.u. that each bus gains for 1 MW, or Mvar, from each plant, through the lines that they share."""
    paths = np.zeros((feeder.BUSES, len(ohms)))
    for line, parent in enumerate(feeder.PARENTS):
        paths[line + 1] = paths[parent - 1]
        paths[line + 1, line] = 1
    return (paths[np.array(feeder.PLANTS) - 1] * ohms) @ paths.T * 1e6 / feeder.RATED_VOLTS**2


_PER_MW, _PER_MVAR = _sensitivities(feeder.RESISTANCE), _sensitivities(feeder.REACTANCE)


@kernel
def levelling_shares(voltage: np.ndarray, rise: np.ndarray, last_q: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """Actions [W, A, 1], by coordinate descent on the deviations' sixth powers, in which the worst counts most.

    `voltage` [W, 33] was solved with `last_q` [W, A]. The plants' output will `rise`, and leave them `spare` capacity.
    """
    actions = np.zeros((*spare.shape, 1), np.float32)
    for w in range(len(voltage)):
        error, q = voltage[w] - 1, np.zeros(spare.shape[1])
        for a in range(len(q)):
            error += _PER_MW[a] * rise[w, a] - _PER_MVAR[a] * last_q[w, a]
        for _ in range(_SWEEPS):
            for a in range(len(q)):
                slope = curvature = 0.0
                for bus in range(len(error)):
                    weight = _PER_MVAR[a, bus] * (error[bus] ** 2 + 1e-6) ** 2
                    slope, curvature = slope + weight * error[bus], curvature + 3 * weight * _PER_MVAR[a, bus]
                most = feeder.REACH * spare[w, a]
                moved = min(max(q[a] - slope / curvature, -most), most) - q[a]
                for bus in range(len(error)):
                    error[bus] += _PER_MVAR[a, bus] * moved
                q[a] += moved
                actions[w, a, 0] = q[a] / spare[w, a] if most > 0 else 0.0
    return actions
