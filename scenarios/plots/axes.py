"""Drawing on matplotlib axes: a `Chart`, and the helpers of plots that use matplotlib directly."""

import textwrap
from typing import Any

import numpy as np
lazy from matplotlib import pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import LinearSegmentedColormap
lazy from matplotlib.transforms import ScaledTranslation

from scenarios.plots.chart import (
    CURSOR_HEIGHT,
    HEATMAP_COLOURS,
    Axis,
    Boxes,
    Chart,
    Cursors,
    Layer,
    Line,
    Markers,
    expand_steps,
    shorten_text,
)

MAX_LINE_POINTS = 20_000  # a longer line is drawn as the area between its extrema, which is faster
BIN_COUNT = 1500  # more than the width of a plot in pixels
MARKER_STYLES = frozendict(dot=(".", 4), disc=("o", 6), cross=("x", 5), plus=("+", 4))


def create_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    return ax or pyplot.subplots(figsize=(9, 3.2), layout="constrained")[1]


def escape_text(text: str, max_length: int = 40) -> str:
    """Truncate user-supplied text, and escape it so that matplotlib does not parse it as maths."""
    return shorten_text(text, max_length).replace("$", r"\$")


def add_legend(ax: Axes) -> Axes:
    """Add the legend beside the axes, where it covers no data."""
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax


def draw_chart(chart: Chart, ax: Axes | None = None) -> Axes:
    """Draw a chart with matplotlib.

    Parameters
    ----------
    chart : Chart
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = create_axes(ax)
    ax.set_title(shorten_text(chart.title, 100), loc="left", fontsize="medium", parse_math=False)
    if chart.is_empty:
        ax.text(0, 0.9, textwrap.fill(chart.note, 110), va="top", parse_math=False)
        ax.set_axis_off()
        return ax
    x_limits, y_limits = chart.compute_limits()
    if heatmap := chart.heatmap:
        colours = LinearSegmentedColormap.from_list("evrig", HEATMAP_COLOURS)
        extent = (*x_limits, *y_limits)
        image = ax.imshow(heatmap.values, colours, aspect="auto", origin="lower", extent=extent)
        image.set_clim(heatmap.scale.limits)
        ax.figure.colorbar(image, ax=ax, pad=0.02).set_label(heatmap.scale.label, parse_math=False)
    for layer in chart.layers:
        _draw_layer(layer, ax)
    for x, name, colour in chart.arrange_cursor_names(x_limits):
        text = ax.text(x, CURSOR_HEIGHT + 0.01, name, transform=ax.get_xaxis_transform())
        text.set(color=colour, rotation=90, ha="center", va="bottom", fontsize="x-small")
    ax.set(yscale="log" if chart.y.is_logarithmic else "linear", xlim=x_limits, ylim=y_limits)
    _label_axis(ax.xaxis, chart.x)
    _label_axis(ax.yaxis, chart.y)
    if top := chart.top:
        functions = (lambda x: np.multiply(x, top.factor), lambda x: np.divide(x, top.factor))
        _label_axis(ax.secondary_xaxis("top", functions).xaxis, top)
    if labels := [layer.label for layer in chart.layers if layer.label]:
        offset = ax.transAxes + ScaledTranslation(0, -0.4, ax.figure.dpi_scale_trans)
        anchor: dict[str, Any] = {"bbox_to_anchor": (0.5, 0), "bbox_transform": offset}
        column_count = 2 if max(map(len, labels)) > 20 else 4
        ax.legend(loc="upper center", ncols=column_count, fontsize="small", frameon=False, **anchor)
    return ax


def _label_axis(target: Any, axis: Axis) -> None:
    target.set_label_text(axis.label, parse_math=False)
    if axis.ticks is not None:
        target.set_ticks(list(axis.ticks), list(axis.ticks.values()), parse_math=False)


def _draw_layer(layer: Layer, ax: Axes) -> None:
    style: dict[str, Any] = {"color": layer.colour, "label": escape_text(layer.label, 100)}
    match layer:
        case Line() if len(layer.y) > MAX_LINE_POINTS:
            extrema = layer.compute_extrema(BIN_COUNT)
            ax.fill_between(*extrema, linewidth=0.6, alpha=layer.opacity, **style)
        case Line():
            pattern = "--" if layer.style == "dashed" else "-"
            ax.plot(*expand_steps(layer), pattern, linewidth=0.8, alpha=layer.opacity, **style)
        case Markers():
            marker, size = MARKER_STYLES[layer.symbol]
            ax.plot(layer.x, layer.y, marker, markersize=size, **style)
        case Boxes():
            low, high = layer.y_span or (0, 1)
            style["transform"] = ax.transData if layer.y_span else ax.get_xaxis_transform()
            spans = [(start, stop - start) for start, stop in layer.x_spans]
            ax.broken_barh(spans, (low, high - low), alpha=layer.opacity, linewidth=0.5, **style)
        case Cursors():
            style |= {"transform": ax.get_xaxis_transform(), "linestyles": "dashed", "zorder": 1}
            widths = [0.9 if name else 0.35 for name in layer.names.values()]
            ax.vlines(list(layer.names), 0, CURSOR_HEIGHT, linewidths=widths, **style)
