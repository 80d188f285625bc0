"""A study's charts. Each is drawn once, and saved as SVG for the page and as PDF for a paper."""

import base64
import io
import math
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from masa.experiments.jobs import digest, key_of
from masa.report.figures import REQUIRED
from masa.report.status import Row
from masa.report.wording import printable
from masa.studies.tables import LEAST

_STYLE = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Arial", "sans-serif"],
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b9bfc7",
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # found automatically, it would take a third of the time
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "masa",
    "pdf.fonttype": 42,
}
_COLOURS = ("#1f6fc2", "#d2570c", "#25704a", "#9257b8", "#b08a2e", "#44546a", "#1aa3b5", "#c2458f", "#7a8a1e")
_MARKERS = "osD^vP*Xh<>"
HOLDS = "Weakest budget holds in"
WIDTH = 9.6


@dataclass
class Chart:
    title: str
    note: str
    image: str
    file: str
    pdf: bytes


def chart(folder: Path, place: str, title: str, note: str, draw: Callable[[], Figure]) -> Chart:
    """Embedding a font takes longer than all the rest, so a PDF in `folder` is kept while its chart is the same."""
    words = "-".join(re.findall(r"[a-z0-9_]+", f"{place} {title}".lower()))[:100]
    file = f"figures/{words}-{key_of(place, title)}.pdf"
    pdf = (folder / file).read_bytes() if (folder / file).is_file() else b""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's text is set by the browser, in its fonts
        figure = draw()
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        if (mark := digest(svg.getvalue())).encode() not in pdf or not pdf.endswith(b"%%EOF\n"):
            figure.savefig(fresh := io.BytesIO(), format="pdf", metadata={"CreationDate": None, "Keywords": mark})
            pdf = fresh.getvalue()
    image = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    return Chart(title, note, image, file, pdf)


def label(text: str, most: int = 44) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def panels(
    titles: Sequence[str], height: float, left: float, bottom: float, right: float = 0.2
) -> tuple[Figure, list[Axes]]:
    """Side by side, with margins in inches, since measuring the text to find them takes longer than drawing it."""
    figure, gap = Figure((WIDTH, height + bottom + 0.3)), max(left, 0.75)
    each, tall = (WIDTH - left - right - gap * (len(titles) - 1)) / len(titles), height + bottom + 0.3
    boxes = [
        ((left + i * (each + gap)) / WIDTH, bottom / tall, each / WIDTH, height / tall) for i in range(len(titles))
    ]
    return figure, [figure.add_axes(box, title=title) for box, title in zip(boxes, titles, strict=True)]


def _scale(axes: Axes, column: str, required: float) -> None:
    axes.grid(axis="y", color="#e6e8eb")
    axes.set_axisbelow(True)
    if column == LEAST:
        axes.set_yticks([0, 0.5, 1], ["0", "50 %", "100 %"])
        axes.set_ylim(-0.04, 1.04)
        axes.axhline(required, color=REQUIRED, linestyle="-.", linewidth=0.8)
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _errors(rows: Sequence[Row | None], column: str) -> tuple[np.ndarray, np.ndarray]:
    value, low, high = np.array([[r[column + end] if r else math.nan for r in rows] for end in ("", "_low", "_high")])
    return value, np.nan_to_num(np.maximum([value - low, high - value], 0))


def _styles(names: Sequence[str]) -> Iterator[dict[str, Any]]:
    for index in range(len(names)):
        yield {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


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
    figure, all_axes = panels(titles, 2.3, 0.7 if axis else 1.0, below, 1.95)
    for axes, (column, own) in zip(all_axes, series.items(), strict=True):
        handles = []
        for index, (rows, style) in enumerate(zip(own.values(), _styles(list(own)), strict=True)):
            x = np.array(places) if axis else np.arange(len(places)) + 0.3 * (index - (len(own) - 1) / 2) / len(own)
            y, errors = _errors(rows, column)
            handles += axes.plot(
                x, y, linestyle="-" if axis else ":", markersize=2.5 if axis else 4, linewidth=1.2, **style
            )
            if axis:
                axes.fill_between(x, y - errors[0], y + errors[1], color=style["color"], alpha=0.12, linewidth=0)
            else:
                axes.vlines(x, y - errors[0], y + errors[1], color=style["color"], alpha=0.45, linewidth=1)
        if axis:
            axes.set_xlabel(label(axis))
        else:
            axes.set_xticks(range(len(names)), names, rotation=35, ha="right", rotation_mode="anchor", size=7)
            axes.set_xlim(-0.5, len(names) - 0.5)
        _scale(axes, column, required)
    _legend(figure, handles, list(own))
    return figure


def scatter(points: dict[str, dict[str, list[Row]]], column: str, required: float) -> Figure:
    """`points` by algorithm, which gives the colour, and by attack, which gives the shape."""
    attacks = list(dict.fromkeys(name for own in points.values() for name in own))
    figure, (axes,) = panels([HOLDS], max(2.5, 0.17 * min(len(points) + len(attacks), 30)), 0.7, 0.5, 1.95)
    shapes, handles = dict(zip(attacks, _styles(attacks), strict=True)), []
    for own, style in zip(points.values(), _styles(list(points)), strict=True):
        handles += axes.plot([], [], color=style["color"], linewidth=4)
        for name, rows in own.items():
            x, y = ([row[each] for row in rows] for each in (column, LEAST))
            axes.plot(x, y, shapes[name]["marker"], color=style["color"], markersize=4.5, alpha=0.6, markeredgewidth=0)
    handles += [axes.plot([], [], style["marker"], color="#5b6470", markersize=4.5)[0] for style in shapes.values()]
    axes.axvline(0, color="#b9bfc7", linewidth=0.8)
    axes.set_xlabel(
        "SRR: the change in return, as a share of what training gained" if column == "srr" else "Change in return"
    )
    _scale(axes, LEAST, required)
    _legend(figure, handles[:30], [*points, *attacks][:30])
    return figure


def forest(rows: Sequence[Row]) -> Figure:
    """Ranked variants' CR, best at the top."""
    names = [label(row["variant"], 34) + (" (breaks budgets)" if row["budgets"] == "break" else "") for row in rows]
    figure, (axes,) = panels(
        ["CR against the baseline"], 0.2 * len(rows) + 0.2, 0.3 + 0.065 * max(map(len, names)), 0.3
    )
    (x, errors), y = _errors(rows, "cr"), np.arange(len(rows))
    colours = [REQUIRED if row["budgets"] == "break" else _COLOURS[0] for row in rows]
    axes.axvline(0, color="#b9bfc7", linewidth=0.8)
    axes.hlines(y, x - errors[0], x + errors[1], color=colours, linewidth=1.2)
    axes.scatter(x, y, 16, colours)
    axes.set_yticks(y, names)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    return figure
