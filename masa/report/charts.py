"""A chart is made of panels. Each can be drawn in a page's figure, or by itself on a user's axes."""

import base64
import contextlib
import io
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from masa.report.status import Row
from masa.report.wording import printable, unused

REQUIRED, FAINT = "#b3261e", "#b9bfc7"
HOLDS = "Weakest budget holds in"
MARKERS = "osD^vP*Xh<>"
_MOST_IN_LEGEND = 30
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
    """The figure as SVG in a data URL."""
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def label(text: str, most: int = 44) -> str:
    """A user's name, shortened for an axis or a legend. A legend would leave out one that begins with `_`."""
    text = " " * text.startswith("_") + printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"


def estimates(rows: Sequence[Row | None], column: str) -> np.ndarray:
    """[3, N] a column's values, and the low and high ends of their intervals. NaN leaves a gap."""
    return np.array([[(row or {}).get(column + end, math.nan) for row in rows] for end in ("", "_low", "_high")])


class Curve(NamedTuple):
    name: str
    x: Any
    values: np.ndarray
    """As `estimates` gives them."""
    style: dict[str, Any]
    dots: Sequence[str] = ()
    """A colour for each point."""


class Level(NamedTuple):
    """A horizontal line."""

    name: str
    value: float
    colour: str = REQUIRED
    dashes: Any = "-."


def scale(axes: Axes, is_share: bool, levels: Iterable[Level] = ()) -> None:
    """The y axis of a return or a cost, or that of a share of episodes."""
    axes.grid(axis="y", color="#e6e8eb")
    if is_share:
        axes.set(yticks=[0, 0.5, 1], ylim=(-0.04, 1.04))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0, " %"))
    else:
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    for each in levels:
        axes.axhline(each.value, color=each.colour, linestyle=each.dashes, linewidth=0.9, label=each.name)


@dataclass
class Lines:
    """Curves with bands over a numeric axis or, where the `places` along it have names, with bars."""

    curves: Sequence[Curve]
    is_share: bool = False
    levels: Sequence[Level] = ()
    places: Sequence[str] = ()
    shaded_until: float | None = None

    def __call__(self, axes: Axes) -> None:
        for index, (name, x, values, style, dots) in enumerate(self.curves):
            x, tint = np.array(x, float), style["color"]
            if self.places:
                x += 0.3 * (index - (len(self.curves) - 1) / 2) / len(self.curves)
                axes.vlines(x, values[1], values[2], color=tint, alpha=0.45, linewidth=1)
            else:
                alike = sum(each.style["color"] == tint for each in self.curves)
                axes.fill_between(x, values[1], values[2], color=tint, alpha=0.14 / alike**0.7, linewidth=0)
            axes.plot(x, values[0], label=name, gid="curve", markersize=3, linewidth=1.3)[0].set(**style)
            if dots:
                axes.scatter(x, values[0], 22, dots, zorder=3)
        scale(axes, self.is_share, self.levels)
        if self.shaded_until is not None:
            axes.axvspan(0, self.shaded_until, color=REQUIRED, alpha=0.06, linewidth=0)
        if self.places:
            axes.set_xticks(range(len(self.places)), self.places, rotation=35, ha="right", rotation_mode="anchor")
            axes.set_xlim(-0.5, len(self.places) - 0.5)
            return
        every = np.concatenate([line.get_xdata() for line in axes.lines if line.get_gid() == "curve"])
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=not (every % 1).any()))
        if every.max() >= 10_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    def named(self, name: str, first_colour: int) -> "Lines":
        """A copy under `name` and in fresh colours, to share axes with other results. Only required levels stay."""
        curves = [
            Curve(f"{name}, {own}" if self.curves[1:] and own else name, x, values, style | {"color": f"C{index}"})
            for index, (own, x, values, style, _) in enumerate(self.curves, first_colour)
        ]
        return replace(self, curves=curves, levels=[each for each in self.levels if each.colour == REQUIRED])


def _legend(axes: Axes, place: Any, **options: Any) -> None:
    """A legend in `place`, the axes or their figure, with each name once."""
    handles, names = axes.get_legend_handles_labels()
    if shown := list(dict(zip(names, handles, strict=True)).items())[:_MOST_IN_LEGEND]:
        place.legend([handle for _, handle in shown], [name for name, _ in shown], **options)


class Panel(NamedTuple):
    title: str
    axis: str
    """What the x axis shows."""
    draw: Callable[[Axes], None]
    has_rows: bool = False
    """Whether the y axis shows something other than what the title names."""

    def plot(self, axes: Axes | None, name: str | None) -> Axes:
        """Draw it on a user's axes, with the labels and the legend that a page has around it."""
        if not isinstance(axes, Axes | None):
            raise TypeError(f"ax must be one matplotlib Axes, and not a {type(axes).__name__}.")
        if name is not None and not (isinstance(self.draw, Lines) and not self.draw.places):
            raise ValueError("label is for charts of lines over a numeric axis. Draw this one on axes of its own.")
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.subplots(layout="constrained")[1]
        draw = self.draw
        if name is not None and isinstance(draw, Lines):
            draw = draw.named(label(str(name)), sum(line.get_gid() == "curve" for line in axes.lines))
        with matplotlib.rc_context({"text.parse_math": False}):  # users' names may hold dollar signs
            draw(axes)
            axes.set_xlabel(self.axis, parse_math=False)
            (axes.set_title if self.has_rows else axes.set_ylabel)(self.title, parse_math=False)
            _legend(axes, axes, fontsize="small")
        return axes


@dataclass
class Chart:
    title: str
    panels: dict[str, Panel]
    """By the measure that each shows."""
    note: str = ""
    width: float = 4.6
    height: float = 1.15
    margins: tuple[float, float, float] = (0.55, 0.22, 0.16)
    """The left, bottom and right ones. Sizes are in inches, and fixed, since measuring text is slow."""
    stacked: bool = False

    def figure(self, labelled: bool = False) -> Figure:
        """The panels side by side, or stacked over one x axis. If `labelled`, it has a legend in its right margin."""
        (left, bottom, right), count, width = self.margins, len(self.panels), self.width
        rows, columns = (count, 1) if self.stacked else (1, count)
        tall, gap = rows * (self.height + 0.3) + bottom, max(left, 0.75)
        each, figure = (width - left - right - gap * (columns - 1)) / columns, Figure((width, tall))
        box = {"left": left / width, "right": 1 - right / width, "bottom": bottom / tall, "top": 1 - 0.3 / tall}
        grid = figure.add_gridspec(rows, columns, wspace=gap / each, hspace=0.3 / self.height, **box)
        all_axes = np.ravel(grid.subplots(sharex=self.stacked, squeeze=False))
        for axes, panel in zip(all_axes, self.panels.values(), strict=True):
            panel.draw(axes)
            axes.set(title=panel.title, xlabel=panel.axis if labelled else "")
        if labelled:
            _legend(all_axes[-1], figure, loc="upper left", bbox_to_anchor=(1 - 1.9 / width, 0.96))
        return figure


def by_name(charts: Iterable[tuple[str, Chart]]) -> dict[str, Chart]:
    found: dict[str, Chart] = {}
    for name, chart in charts:
        found[unused(name, found)] = chart
    return found
