"""Heat maps of two-way sweeps."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize, TwoSlopeNorm

from masa.report.charts import HOLDS, Chart, Panel, label
from masa.report.status import Row
from masa.report.wording import exact, figure
from masa.studies.figures import WIDTH
from masa.studies.tables import LEAST

_SHADES = LinearSegmentedColormap.from_list("harm", ["#e0796b", "#ffffff", "#7fb0e0"]).with_extremes(bad="#c9cdd3")
_MOST_LABELS = 13


def _ticks(values: Sequence[Any]) -> tuple[np.ndarray, list[str]]:
    places = np.arange(0, len(values), math.ceil(len(values) / _MOST_LABELS))
    return places + 0.5, [
        label(values[i], 10) if isinstance(values[i], str) else exact(values[i]) for i in places.tolist()
    ]


def _numbers(axes: Axes, grid: np.ndarray, column: str) -> None:
    for (y, x), value in np.ndenumerate(grid):
        if not math.isnan(value):
            text = str(math.floor(round(100 * value, 6))) if column == LEAST else figure(value, 3)
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center_baseline", size=6.5, in_layout=False)


def heat_map(
    title: str, cells: dict[tuple[Any, Any], Row], names: Sequence[str], clean: Row, required: float | None
) -> Chart:
    """The return, white at the clean one, and the weakest budget's share, white at the `required` one.

    `cells` are by their values of the parameters `names`, the first of which goes across.
    """
    across, up = (sorted({key[i] for key in cells}, key=lambda each: (isinstance(each, str), each)) for i in (0, 1))
    titles = {"return": f"Return (unattacked: {figure(clean['return'])})"}
    titles |= {} if required is None else {LEAST: f"{HOLDS} (per cent of episodes)"}

    def draw(column: str, axes: Axes) -> None:
        grid = np.array([[cells[x, y][column] if (x, y) in cells else math.nan for x in across] for y in up])
        if column == LEAST:
            norm: Normalize = TwoSlopeNorm(min(max(required or 0, 1e-6), 1 - 1e-6), 0, 1)
        else:
            middle = float(np.nan_to_num(clean["return"]))
            reach = np.nan_to_num(abs(grid - middle)).max() or 1
            norm = Normalize(middle - reach, middle + reach)
        mesh = axes.pcolormesh(grid, cmap=_SHADES, norm=norm)
        if max(grid.shape) <= _MOST_LABELS:
            _numbers(axes, grid, column)
        else:
            axes.figure.colorbar(
                mesh, ax=axes, pad=0.02, format=(lambda share, _: f"{100 * share:g}") if column == LEAST else None
            )
        axes.set_xticks(*_ticks(across), size=7)
        axes.set_yticks(*_ticks(up), size=7)
        axes.set(ylabel=label(names[1]), frame_on=False)

    panels = {key: Panel(own, label(names[0]), functools.partial(draw, key), True) for key, own in titles.items()}
    note = "Red is below the unattacked return or the required share; grey is missing."
    return Chart(title, panels, note, WIDTH, min(0.27 * len(up) + 0.1, 3.4), (0.7, 0.45, 0.65))
