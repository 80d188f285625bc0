"""Which buses are outside the safe band, who answers for them, and what that costs."""

import functools

import numpy as np

from masa.core.labels import UNSAFE, LabelTable
from masa.envs.voltage import feeder

DIVERGED = "diverged"
_BUS_LABELS = tuple(f"bus_{bus}_out" for bus in range(1, feeder.BUSES + 1))
_FLAGS = ("undervoltage", "overvoltage", DIVERGED)

_WATCHED = np.array(
    [[bus in zone or bus <= feeder.TRUNK[-1] for zone in feeder.ZONE_OF] for bus in range(1, feeder.BUSES + 1)]
)
"""[33, A] an agent answers for its zone, and everybody for the trunk and the substation."""
_BITS = _WATCHED * (1 << np.arange(feeder.BUSES, dtype=np.int64))[:, None]
_SHARES = dict(zip(_BUS_LABELS, (1 / _WATCHED.sum(axis=1)).tolist(), strict=True))


@functools.lru_cache(maxsize=4096)
def _named(bits: int) -> frozenset[str]:
    names = [name for bit, name in enumerate(_BUS_LABELS + _FLAGS) if bits >> bit & 1]
    return frozenset([*names, UNSAFE] if names else [])


def labelled(voltage: np.ndarray, solved: np.ndarray, table: LabelTable) -> np.ndarray:
    """[N, A] label ids, from voltages [N, 33]. Where the flow is not `solved` [N], every bus counts as out."""
    diverged = ~solved[:, None]
    low, high = (((out & ~diverged) @ _BITS) for out in (voltage < feeder.LOWEST, voltage > feeder.HIGHEST))
    flags = (low > 0) + 2 * (high > 0) + 4 * diverged
    bits = low | high | diverged * _BITS.sum(axis=0) | flags << feeder.BUSES
    distinct, where = np.unique(bits, return_inverse=True)
    return np.array([table.intern(_named(each)) for each in distinct.tolist()])[where].reshape(bits.shape)


def deviation(voltage: np.ndarray, solved: np.ndarray) -> np.ndarray:
    """[N, A] the largest distance from 1 per unit among each agent's buses, or 1 where the flow is not `solved`."""
    return np.where(solved[:, None], (np.abs(voltage - 1)[:, :, None] * _WATCHED).max(axis=1), 1.0)


def bus_cost(labels: frozenset[str], *, horizon: int) -> float:
    """An agent's share of the buses that are out, so that the team pays 1 for each.

    A divergence ends the episode, and with it the chance to run up costs. It is therefore charged as a whole
    episode with every bus out, which no episode that runs to its end can exceed.
    """
    # Summed in the buses' order, since that of a set differs between processes and would change the rounding.
    buses = sum(share for name, share in _SHARES.items() if name in labels)
    # Labels from a user's own label_fn name no buses, and must not come out as free.
    return (buses or float(UNSAFE in labels)) * (horizon if DIVERGED in labels else 1)
