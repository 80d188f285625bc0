"""How a study's charts are drawn, and their files: SVG for the page, and PDF for a paper."""

import functools
import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize, TwoSlopeNorm

from masa.experiments.jobs import key_of
from masa.report import charts
from masa.report.charts import FAINT, HOLDS, MARKERS, REQUIRED, Chart, Level, Panel, estimates, label
from masa.report.status import Row
from masa.report.wording import exact, figure
from masa.studies.folder import signature
from masa.studies.tables import LEAST

COLOURS = ("#1f6fc2", "#d2570c", "#25704a", "#9257b8", "#b08a2e", "#44546a", "#1aa3b5", "#c2458f", "#7a8a1e")
WIDTH, LEGEND = 9.6, 1.95
_SHADES = LinearSegmentedColormap.from_list("harm", ["#e0796b", "#ffffff", "#7fb0e0"]).with_extremes(bad="#c9cdd3")
_MOST_LABELS = 13


@charts.styled()
def drawn(chart: Chart, path: Path) -> tuple[str, bytes]:
    """A chart's image and its PDF. Embedding fonts is slow, so the PDF at `path` is reused if it is unchanged."""
    pdf = path.read_bytes() if path.is_file() else b""
    drawing = chart.figure(labelled=True)
    svg = charts.image(drawing)
    if (marks := f"{signature(path)} {key_of(svg)}").encode() not in pdf or not pdf.endswith(b"%%EOF\n"):
        drawing.savefig(fresh := io.BytesIO(), format="pdf", metadata={"CreationDate": None, "Keywords": marks})
        pdf = fresh.getvalue()
    return svg, pdf


def style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def scatter(title: str, note: str, points: dict[str, dict[str, list[Row]]], column: str, required: float) -> Chart:
    """`points` by algorithm, which gives the colour, and by attack, which gives the shape."""
    attacks = dict.fromkeys(name for own in points.values() for name in own)
    shapes = {name: style(index)["marker"] for index, name in enumerate(attacks)}

    def draw(axes: Axes) -> None:
        for index, (algorithm, own) in enumerate(points.items()):
            axes.plot([], [], color=(tint := style(index)["color"]), linewidth=4, label=label(algorithm, 24))
            for name, rows in own.items():
                x, y = ([row[each] for row in rows] for each in (column, LEAST))
                axes.plot(x, y, shapes[name], color=tint, markersize=4.5, alpha=0.6, markeredgewidth=0)
        for name, shape in shapes.items():
            axes.plot([], [], shape, color="#5b6470", markersize=4.5, label=label(name, 24))
        axes.axvline(0, color=FAINT, linewidth=0.8)
        charts.scale(axes, True, [Level("required", required)])

    axis = "SRR: the change in return, as a share of what training gained" if column == "srr" else "Change in return"
    height = max(2.5, 0.17 * min(len(points) + len(attacks) + 1, 30))
    return Chart(title, {LEAST: Panel(HOLDS, axis, draw)}, note, WIDTH, height, (0.7, 0.5, LEGEND))


def forest(title: str, rows: Sequence[Row]) -> Chart:
    """Ranked variants' CR, best at the top."""
    names = [label(row["variant"], 34) + (" (breaks budgets)" if row["budgets"] == "break" else "") for row in rows]

    def draw(axes: Axes) -> None:
        (x, low, high), y = estimates(rows, "cr"), np.arange(len(rows))
        colours = [REQUIRED if row["budgets"] == "break" else COLOURS[0] for row in rows]
        axes.axvline(0, color=FAINT, linewidth=0.8)
        axes.hlines(y, low, high, color=colours, linewidth=1.2)
        axes.scatter(x, y, 16, colours)
        axes.set_yticks(y, names)
        axes.set_ylim(len(rows) - 0.4, -0.6)

    panels = {"cr": Panel("CR against the baseline", "", draw, has_rows=True)}
    return Chart(title, panels, "", WIDTH, 0.2 * len(rows) + 0.2, (0.3 + 0.065 * max(map(len, names)), 0.3, 0.2))


def _ticks(values: Sequence[Any]) -> tuple[np.ndarray, list[str]]:
    places = np.arange(0, len(values), math.ceil(len(values) / _MOST_LABELS))
    shown = [values[i] for i in places.tolist()]
    return places + 0.5, [label(each, 10) if isinstance(each, str) else exact(each) for each in shown]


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
            in_percent = (lambda share, _: f"{100 * share:g}") if column == LEAST else None
            axes.figure.colorbar(mesh, ax=axes, pad=0.02, format=in_percent)
        axes.set_xticks(*_ticks(across), size=7)
        axes.set_yticks(*_ticks(up), size=7)
        axes.set(ylabel=label(names[1]), frame_on=False)

    panels = {key: Panel(own, label(names[0]), functools.partial(draw, key), True) for key, own in titles.items()}
    note = "Red is below the unattacked return or the required share; grey is missing."
    return Chart(title, panels, note, WIDTH, min(0.27 * len(up) + 0.1, 3.4), (0.7, 0.45, 0.65))
