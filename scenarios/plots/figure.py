"""Matplotlib figures of a report's plots."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

lazy import matplotlib
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from evrig_core.errors import InputError
from scenarios.plots.axes import draw_chart
from scenarios.plots.chart import Chart

WIDTH_IN = 9.0
DOTS_PER_INCH = 110
LEFT_MARGIN_IN, RIGHT_EDGE = 0.95, 0.965  # the edge is a fraction of the width
TEXT_HEIGHT_IN, CHARACTER_WIDTH_IN = 0.21, 0.08
# The look of the charts that a page draws itself.
PAGE_STYLE: Any = frozendict(
    {
        "font.size": 9,
        "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
        "legend.fontsize": 9,
        "svg.fonttype": "none",
        "axes.edgecolor": "#777777",
        "axes.linewidth": 0.6,
        "xtick.major.width": 0.6,
        "ytick.major.width": 0.6,
    }
)


class DrawablePlot(Protocol):
    """A plot that is not a `Chart`, and draws itself on matplotlib axes."""

    @property
    def title(self) -> str: ...
    @property
    def draw(self) -> Callable[[Any], object]: ...
    @property
    def height_in(self) -> float: ...


def draw_plot(plot: Chart | DrawablePlot, ax: Axes) -> None:
    """Draw `plot` with its title on `ax`."""
    if isinstance(plot, Chart):
        draw_chart(plot, ax)
        return
    try:
        plot.draw(ax)
    except InputError as error:  # the other plots of the report are still valid
        draw_chart(Chart(plot.title, note=f"Not plotted: {error}"), ax)
    ax.set_title("")
    ax.set_title(plot.title, loc="left", fontsize="medium", parse_math=False)


def stack_plots(plots: Sequence[Chart | DrawablePlot], figure: Figure, title: str) -> list[Axes]:
    """Draw `plots` one below the other in `figure`, under `title`, and return their axes."""
    title_in = TEXT_HEIGHT_IN * (title.count("\n") + 2)
    charts = [plot for plot in plots if isinstance(plot, Chart)]
    if len(charts) == len(plots):
        axes = _create_chart_axes(charts, figure, title_in)
    else:
        heights_in = [
            plot.height_in + (sum(_get_margins_in(plot)) if isinstance(plot, Chart) else 0)
            for plot in plots
        ]
        figure.set_size_inches(WIDTH_IN, sum(heights_in) + title_in)
        figure.set_layout_engine("constrained")
        # A subfigure each, so that one plot's legend does not squeeze the others.
        panels = figure.subfigures(len(plots), height_ratios=heights_in, squeeze=False)[:, 0]
        axes = [panel.subplots() for panel in panels]
    for plot, ax in zip(plots, axes, strict=True):
        draw_plot(plot, ax)
    options: dict[str, Any] = {} if figure.subfigs else {"y": 1 - 0.1 / figure.get_figheight()}
    figure.suptitle(title, fontweight="bold", fontsize="medium", parse_math=False, **options)
    return axes


def _create_chart_axes(charts: Sequence[Chart], figure: Figure, title_in: float) -> list[Axes]:
    """Create aligned axes at computed positions, which saves a layout engine's trial drawing."""
    margins_in = [_get_margins_in(chart) for chart in charts]
    height_in = title_in + sum(map(sum, margins_in)) + sum(chart.height_in for chart in charts)
    figure.set_size_inches(WIDTH_IN, height_in)
    axes, bottom_in = [], height_in - title_in
    for chart, (above_in, below_in) in zip(charts, margins_in, strict=True):
        text_length = max(map(len, (chart.y.ticks or {}).values()), default=0)
        left = max(LEFT_MARGIN_IN, 0.2 + CHARACTER_WIDTH_IN * text_length) / WIDTH_IN
        bottom_in -= above_in + chart.height_in
        box = left, bottom_in / height_in, RIGHT_EDGE - left, chart.height_in / height_in
        axes.append(figure.add_axes(box))
        bottom_in -= below_in
    return axes


def _get_margins_in(chart: Chart) -> tuple[float, float]:
    """Return the height above and below the plot area, for titles, axes and the legend [in]."""
    legend_row_count = (sum(bool(layer.label) for layer in chart.layers) + 1) // 2
    top_row_count = 1 + bool(chart.top.label) if chart.top else 0
    return TEXT_HEIGHT_IN * (1.5 + top_row_count), TEXT_HEIGHT_IN * (2.6 + legend_row_count)


def render_plot_svg(plot: DrawablePlot) -> str:
    """Return `plot`, without its title, as the data URI of an SVG image."""
    with matplotlib.rc_context(PAGE_STYLE):
        figure = Figure((WIDTH_IN, plot.height_in), layout="constrained")
        draw_plot(plot, ax := figure.subplots())
        ax.set_title("", loc="left")
        save_figure(figure, svg := io.BytesIO(), "svg")
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def save_figure(figure: Figure, target: Path | io.BytesIO, file_format: str) -> None:
    """Save `figure`, without warning of user-supplied characters that the font lacks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(target, format=file_format, dpi=DOTS_PER_INCH)
