"""AC power flow on the feeder, for many cases at once."""

from typing import Any, NamedTuple

import numba
import numpy as np
from power_grid_model import CalculationMethod, ComponentType, DatasetType, PowerGridModel, initialize_array

from masa.envs.voltage import feeder

_MEGA = 1e6
_CASES_PER_THREAD = 128
# The iteration slows down near voltage collapse, so it gets many rounds before a case counts as having no solution.
_MOST_ITERATIONS = 200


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


def _components(kind: ComponentType, ids: np.ndarray, **attributes: Any) -> np.ndarray:
    array = initialize_array(DatasetType.input, kind, len(ids))
    for name, value in {"id": ids, **attributes}.items():
        array[name] = value
    return array


class Grid:
    """The feeder with its lines' resistance and reactance multiplied, and its substation at a voltage in p.u."""

    def __init__(self, resistance: float = 1, reactance: float = 1, substation_voltage: float = 1) -> None:
        self._arguments = resistance, reactance, substation_voltage
        loaded = np.array(feeder.LOADED)
        lines = {"from_node": feeder.PARENTS, "to_node": loaded, "from_status": 1, "to_status": 1, "c1": 0, "tan1": 0}
        impedances = {"r1": resistance * feeder.RESISTANCE, "x1": reactance * feeder.REACTANCE}
        loads = {"node": loaded, "status": 1, "type": 0, "p_specified": 0, "q_specified": 0}  # type 0: constant power
        # So large a short-circuit power makes the source ideal.
        source = {"node": 1, "status": 1, "u_ref": substation_voltage, "sk": 1e20}
        parts: dict[ComponentType, tuple[np.ndarray, dict[str, Any]]] = {
            ComponentType.node: (np.arange(1, feeder.BUSES + 1), {"u_rated": feeder.RATED_VOLTS}),
            ComponentType.line: (100 + loaded, lines | impedances),
            ComponentType.sym_load: (200 + loaded, loads),
            ComponentType.source: (np.array([300]), source),
        }
        self._model = PowerGridModel({kind: _components(kind, ids, **given) for kind, (ids, given) in parts.items()})
        self._first_line = complex(impedances["r1"][0], impedances["x1"][0])

    def __reduce__(self) -> tuple[type, tuple[float, ...]]:
        # The model lives in C++ and keeps nothing from one call to the next.
        return Grid, self._arguments

    def solve(self, demand: np.ndarray) -> Flow:
        """The flows when buses 2 to 33 take `demand` [N, 32], in MW + j Mvar. N is at least 1."""
        threads = min(len(demand) // _CASES_PER_THREAD, numba.config.NUMBA_NUM_THREADS)
        update: Any = {ComponentType.sym_load: {"p_specified": demand.real * _MEGA, "q_specified": demand.imag * _MEGA}}
        nodes: Any = self._model.calculate_power_flow(
            update_data=update,
            calculation_method=CalculationMethod.iterative_current,
            max_iterations=_MOST_ITERATIONS,
            output_component_types={ComponentType.node: ["u_pu", "u_angle"]},
            threading=threads if threads > 1 else -1,
            continue_on_batch_error=True,
            decode_error=False,
        )[ComponentType.node]
        voltage, angle = nodes["u_pu"], nodes["u_angle"]
        # The library reads a NaN demand as "leave unchanged", and would solve another case than the one asked for.
        solved = np.isfinite(demand).all(axis=1) & np.isfinite(voltage).all(axis=1)
        if self._model.batch_error is not None:
            solved[self._model.batch_error.failed_scenarios] = False
        voltage[~solved], angle[~solved] = 1, 0
        first, second = (feeder.RATED_VOLTS * voltage[:, :2] * np.exp(1j * angle[:, :2])).T
        supplied = first * np.conj((first - second) / self._first_line) / _MEGA
        return Flow(solved, voltage, angle, np.column_stack([-supplied, demand]))
