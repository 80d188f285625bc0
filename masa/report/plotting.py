"""What reports, comparisons and studies share: `plot`, `charts`, and the display of their page in a notebook."""

import html
from typing import TYPE_CHECKING

from masa.core.checks import one_of, suggests_keywords

if TYPE_CHECKING:  # matplotlib takes a second to load
    from matplotlib.axes import Axes

    from masa.report.charts import Chart


class Plottable:
    def html(self) -> str:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles and script away from the notebook's."""
        return (
            '<iframe title="masa report" sandbox="allow-scripts" style="width: 100%; height: 800px; border: 0" '
            f'srcdoc="{html.escape(self.html())}"></iframe>'
        )

    def _charts(self) -> "dict[str, Chart]":
        raise NotImplementedError

    @property
    def charts(self) -> dict[str, list[str]]:
        """The names of the charts that `plot` can draw, each with its measures."""
        return {name: list(chart.panels) for name, chart in self._charts().items()}

    @suggests_keywords
    def plot(
        self, chart: str, measure: str | None = None, *, ax: "Axes | None" = None, label: str | None = None
    ) -> "Axes":
        """Draw one measure of one of the `charts` in your own matplotlib style, and return the axes.

        Args:
            measure: By default the chart's first.
            ax: The axes to draw on; by default those of a new pyplot figure.
            label: Names these lines in the legend and gives them the next colours, so that results can share `ax`.
        """
        known = self._charts()
        panels = known[chart if chart in known else one_of("chart", chart, known)].panels
        panel = panels[next(iter(panels)) if measure is None else one_of(f"measure of {chart}", measure, panels)]
        return panel.plot(ax, label)
