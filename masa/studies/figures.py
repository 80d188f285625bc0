"""How a study's charts are drawn, and their files: SVG for the page, and PDF for a paper."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from masa.experiments.jobs import key_of
from masa.report.charts import (
    FAINT,
    HOLDS,
    MARKERS,
    REQUIRED,
    Chart,
    Level,
    Panel,
    estimates,
    image,
    label,
    scale,
    styled,
)
from masa.report.status import Row
from masa.studies.folder import signature
from masa.studies.tables import LEAST

COLOURS = ("#1f6fc2", "#d2570c", "#25704a", "#9257b8", "#b08a2e", "#44546a", "#1aa3b5", "#c2458f", "#7a8a1e")
WIDTH, LEGEND = 9.6, 1.95


@styled()
def drawn(chart: Chart, path: Path) -> tuple[str, bytes]:
    """A chart's image and its PDF. Embedding fonts is slow, so the PDF at `path` is reused if it is unchanged."""
    pdf = path.read_bytes() if path.is_file() else b""
    svg = image(figure := chart.figure(labelled=True))
    if (marks := f"{signature(path)} {key_of(svg)}").encode() not in pdf or not pdf.endswith(b"%%EOF\n"):
        figure.savefig(fresh := io.BytesIO(), format="pdf", metadata={"CreationDate": None, "Keywords": marks})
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
        scale(axes, True, [Level("required", required)])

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
