"""What the charts of audits and studies share: one style, panels, scales, bands, and the image for a page."""

import base64
import contextlib
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from masa.report.status import Row

REQUIRED, FAINT = "#b3261e", "#b9bfc7"
HOLDS = "Weakest budget holds in"
_STYLE = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Arial", "sans-serif"],
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.axisbelow": True,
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


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Draw and save within this, whatever the user's own settings are."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's text is set by the browser, in its fonts
        yield


def image(figure: Figure) -> str:
    """As SVG, in a URL that holds all of it."""
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def panels(
    titles: Sequence[str], width: float, height: float, margins: tuple[float, float, float], stacked: bool = False
) -> tuple[Figure, list[Axes]]:
    """Panels of one `height`, side by side or `stacked` over one x axis.

    `margins` are the left, bottom and right ones in inches, since measuring text takes longer than drawing it.
    """
    (left, bottom, right), (rows, columns) = margins, (len(titles), 1) if stacked else (1, len(titles))
    tall, gap = rows * (height + 0.3) + bottom, max(left, 0.75)
    each, figure = (width - left - right - gap * (columns - 1)) / columns, Figure((width, tall))
    box = {"left": left / width, "right": 1 - right / width, "bottom": bottom / tall, "top": 1 - 0.3 / tall}
    grid = figure.add_gridspec(rows, columns, wspace=gap / each, hspace=0.3 / height, **box)
    all_axes = list(np.ravel(grid.subplots(sharex=stacked, squeeze=False)))
    for axes, title in zip(all_axes, titles, strict=True):
        axes.set_title(title)
    return figure, all_axes


def scale(axes: Axes, is_share: bool, required: float | None = None) -> None:
    """The y axis of a return or a cost, or that of a share of episodes with a line at the `required` one."""
    axes.grid(axis="y", color="#e6e8eb")
    if is_share:
        axes.set_yticks([0, 0.5, 1], ["0", "50 %", "100 %"])
        axes.set_ylim(-0.04, 1.04)
    else:
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if is_share and required is not None:
        axes.axhline(required, color=REQUIRED, linestyle="-.", linewidth=0.8)


def estimates(rows: Sequence[Row | None], column: str) -> np.ndarray:
    """[3, N] a column's values, and the low and high ends of their intervals. NaN leaves a gap."""
    return np.array([[row[column + end] if row else math.nan for row in rows] for end in ("", "_low", "_high")])


def band(axes: Axes, x: Any, values: np.ndarray, alpha: float = 0.13, **style: Any) -> Any:
    """A line through `estimates`, with their intervals around it."""
    axes.fill_between(x, values[1], values[2], color=style["color"], alpha=alpha, linewidth=0)
    return axes.plot(x, values[0], markersize=2.7, linewidth=1.3, **style)[0]
