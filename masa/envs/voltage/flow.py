"""AC power flow on the feeder, for many cases at once."""

import math
from typing import NamedTuple

import numpy as np

from masa.core.jit import kernel, over_worlds
from masa.envs.voltage import feeder

_BASE_OHMS = feeder.RATED_VOLTS**2 / 1e6
"""With this unit of impedance, powers are in MW and voltages in p.u."""
_PARENTS = feeder.PARENTS - 1
# The iteration slows down near voltage collapse, so it gets many rounds before a case counts as having no solution.
_MOST_ITERATIONS, _TOLERANCE = 200, 1e-9


class Flow(NamedTuple):
    """N cases. Where one is not `solved`, its other values mean nothing."""

    solved: np.ndarray
    """[N] bool."""
    voltage: np.ndarray
    """[N, 33] p.u."""
    angle: np.ndarray
    """[N, 33] radians."""
    drawn: np.ndarray
    """[N, 33] MW + j Mvar that each bus takes from the lines: negative where the substation or a plant feeds them."""

    @property
    def loss(self) -> np.ndarray:
        """[N] MW lost in all lines together."""
        return -self.drawn.real.sum(axis=1)


@kernel
def _sweep(first: int, stop: int, demand: np.ndarray, impedance: np.ndarray, source: float, flow: Flow) -> None:
    """The backward and forward sweep for radial feeders (Shirmohammadi and others, 1988).

    Line i leads from the bus with index `_PARENTS[i]` to that with index i + 1, and a parent comes before its children.
    """
    volts, current = np.empty(feeder.BUSES, np.complex128), np.empty(feeder.BUSES, np.complex128)
    for n in range(first, stop):
        volts[:], settled = source, False
        for _ in range(_MOST_ITERATIONS):
            current[0] = 0
            for i in range(len(_PARENTS)):
                u = volts[i + 1]
                current[i + 1] = demand[n, i].conjugate() * u * (1 / (u.real**2 + u.imag**2))
            for i in range(len(_PARENTS) - 1, -1, -1):
                current[_PARENTS[i]] += current[i + 1]
            settled = True
            for i in range(len(_PARENTS)):
                u = volts[_PARENTS[i]] - impedance[i] * current[i + 1]
                change, volts[i + 1] = u - volts[i + 1], u
                settled &= change.real**2 + change.imag**2 < _TOLERANCE**2
            if settled:
                break
        flow.solved[n], flow.drawn[n, 0], flow.drawn[n, 1:] = settled, -source * current[0].conjugate(), demand[n]
        for bus in range(feeder.BUSES):
            u = volts[bus] if settled else 1 + 0j
            flow.voltage[n, bus], flow.angle[n, bus] = math.sqrt(u.real**2 + u.imag**2), math.atan2(u.imag, u.real)


class Grid:
    """The feeder with its lines' resistance and reactance multiplied, and its substation at a voltage in p.u."""

    def __init__(self, resistance: float = 1, reactance: float = 1, substation_voltage: float = 1) -> None:
        self._impedance = (resistance * feeder.RESISTANCE + 1j * reactance * feeder.REACTANCE) / _BASE_OHMS
        self._source = float(substation_voltage)

    def solve(self, demand: np.ndarray) -> Flow:
        """The flows when buses 2 to 33 take `demand` [N, 32], in MW + j Mvar."""
        shape = (len(demand), feeder.BUSES)
        flow = Flow(np.empty(len(demand), bool), np.empty(shape), np.empty(shape), np.empty(shape, complex))
        over_worlds(_sweep, len(demand), 2000, demand, self._impedance, self._source, flow)
        return flow
