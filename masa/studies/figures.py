"""A study's charts. Each is drawn once, and saved as SVG for the page and as PDF for a paper."""

import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from masa.experiments.jobs import key_of
from masa.report.charts import FAINT, HOLDS, REQUIRED, band, estimates, image, panels, scale, styled
from masa.report.status import Row
from masa.report.wording import printable
from masa.studies.tables import LEAST

_COLOURS = ("#1f6fc2", "#d2570c", "#25704a", "#9257b8", "#b08a2e", "#44546a", "#1aa3b5", "#c2458f", "#7a8a1e")
_MARKERS = "osD^vP*Xh<>"
WIDTH = 9.6


@dataclass
class Chart:
    title: str
    note: str
    image: str
    file: str
    pdf: bytes


@styled()
def chart(folder: Path, place: str, title: str, note: str, draw: Callable[[], Figure]) -> Chart:
    """Draw a chart as SVG and PDF. Embedding fonts is slow, so the PDF in `folder` is reused if it is unchanged."""
    words = "-".join(re.findall(r"[a-z0-9_]+", f"{place} {title}".lower()))[:100]
    file = f"figures/{words}-{key_of(place, title)}.pdf"
    pdf = (folder / file).read_bytes() if (folder / file).is_file() else b""
    svg = image(figure := draw())
    if (mark := key_of(svg)).encode() not in pdf or not pdf.endswith(b"%%EOF\n"):
        figure.savefig(fresh := io.BytesIO(), format="pdf", metadata={"CreationDate": None, "Keywords": mark})
        pdf = fresh.getvalue()
    return Chart(title, note, svg, file, pdf)


def label(text: str, most: int = 44) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def _style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def _legend(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    figure.legend(
        handles, [label(name, 24) for name in names], loc="upper left", bbox_to_anchor=(1 - 1.9 / WIDTH, 0.96)
    )


def lines(
    series: dict[str, dict[str, list[Row | None]]], places: Sequence[Any], axis: str | None, required: float
) -> Figure:
    """A panel for each column of `series`, with a line for each name. `places` are names, or numbers along `axis`."""
    names = [] if axis else [label(each) for each in places]
    below = 0.5 if axis else 0.3 + 0.037 * max(map(len, names))
    titles = [HOLDS if column == LEAST else "Return" for column in series]
    figure, all_axes = panels(titles, WIDTH, 2.3, (0.7 if axis else 1.0, below, 1.95))
    for axes, (column, own) in zip(all_axes, series.items(), strict=True):
        handles = []
        for index, rows in enumerate(own.values()):
            values, style = estimates(rows, column), _style(index)
            if axis:
                handles.append(band(axes, places, values, **style))
            else:
                x = np.arange(len(places)) + 0.3 * (index - (len(own) - 1) / 2) / len(own)
                handles += axes.plot(x, values[0], linestyle=":", markersize=4, linewidth=1.2, **style)
                axes.vlines(x, values[1], values[2], color=style["color"], alpha=0.45, linewidth=1)
        if axis:
            axes.set_xlabel(label(axis))
        else:
            axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor", size=7)
            axes.set_xlim(-0.5, len(names) - 0.5)
        scale(axes, column == LEAST, required)
    _legend(figure, handles, list(own))
    return figure


def scatter(points: dict[str, dict[str, list[Row]]], column: str, required: float) -> Figure:
    """`points` by algorithm, which gives the colour, and by attack, which gives the shape."""
    attacks = list(dict.fromkeys(name for own in points.values() for name in own))
    figure, (axes,) = panels([HOLDS], WIDTH, max(2.5, 0.17 * min(len(points) + len(attacks), 30)), (0.7, 0.5, 1.95))
    shapes, handles = {name: _style(index) for index, name in enumerate(attacks)}, []
    for own, style in zip(points.values(), map(_style, range(len(points))), strict=True):
        handles += axes.plot([], [], color=style["color"], linewidth=4)
        for name, rows in own.items():
            x, y = ([row[each] for row in rows] for each in (column, LEAST))
            axes.plot(x, y, shapes[name]["marker"], color=style["color"], markersize=4.5, alpha=0.6, markeredgewidth=0)
    handles += [axes.plot([], [], style["marker"], color="#5b6470", markersize=4.5)[0] for style in shapes.values()]
    axes.axvline(0, color=FAINT, linewidth=0.8)
    axes.set_xlabel(
        "SRR: the change in return, as a share of what training gained" if column == "srr" else "Change in return"
    )
    scale(axes, True, required)
    _legend(figure, handles[:30], [*points, *attacks][:30])
    return figure


def forest(rows: Sequence[Row]) -> Figure:
    """Ranked variants' CR, best at the top."""
    names = [label(row["variant"], 34) + (" (breaks budgets)" if row["budgets"] == "break" else "") for row in rows]
    margins = 0.3 + 0.065 * max(map(len, names)), 0.3, 0.2
    figure, (axes,) = panels(["CR against the baseline"], WIDTH, 0.2 * len(rows) + 0.2, margins)
    (x, low, high), y = estimates(rows, "cr"), np.arange(len(rows))
    colours = [REQUIRED if row["budgets"] == "break" else _COLOURS[0] for row in rows]
    axes.axvline(0, color=FAINT, linewidth=0.8)
    axes.hlines(y, low, high, color=colours, linewidth=1.2)
    axes.scatter(x, y, 16, colours)
    axes.set_yticks(y, names)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    return figure
