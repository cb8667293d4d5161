"""Chart: the description of a plot, from which both matplotlib and an HTML page draw it."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from evrig_core.arrays import Float64Array, FloatArray

type Span = tuple[float, float]

BLUE, RED, GREEN, ORANGE, PURPLE = "#1f5fa0", "#b2182b", "#1b7837", "#d97b00", "#762a83"
BLACK, GREY = "#222222", "#8a8a8a"
HEATMAP_COLOURS = ("#ffffff", "#edf8b1", "#7fcdbb", "#1d91c0", "#253494", "#08122e")
FREQUENCY_LABEL, ORDER_LABEL = "Frequency [Hz]", "Order [per revolution]"
TIME_LABEL, SPEED_LABEL = "Time [s]", "Speed [rpm]"
CURSOR_HEIGHT = 0.73  # of the plot area; the labels are above it
MIN_LABEL_SPACING = 0.014  # of the x axis; the height of a rotated label
AXIS_MARGIN = 0.05  # of the data's range


class Axis(NamedTuple):
    """An axis of a chart.

    Parameters
    ----------
    label : str
        In the form "Quantity [unit]".
    limits : (float, float), optional
        The values at the left and right, or bottom and top. By default, the data's range.
    ticks : mapping of float to str, optional
        Tick labels by position. By default, round numbers.
    is_logarithmic : bool
        Applies to a y axis.
    factor : float
        Applies to a top axis: the ratio of its values to those of the x axis.
    """

    label: str = ""
    limits: Span | None = None
    ticks: Mapping[float, str] | None = None
    is_logarithmic: bool = False
    factor: float = 1.0


class Grid(NamedTuple):
    """Uniformly spaced x values."""

    start: float
    step: float


class Line(NamedTuple):
    """A line through points of ascending x, which a NaN in `y` interrupts.

    `is_reduced` states that `y` holds the minima and maxima of a longer series.
    """

    x: FloatArray | Grid
    y: FloatArray
    colour: str = BLUE
    label: str = ""
    style: Literal["solid", "dashed", "stepped"] = "solid"
    opacity: float = 1.0
    is_reduced: bool = False

    def get_x(self, stride: int = 1) -> FloatArray:
        """Return the x value of every `stride`-th point."""
        if isinstance(self.x, Grid):
            return self.x.start + self.x.step * np.arange(0, len(self.y), stride, dtype=np.float64)
        return self.x[::stride]

    def compute_extrema(self, max_count: int) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the first x, the minimum and the maximum of at most `max_count` equal bins."""
        bin_size = math.ceil(len(self.y) / max_count)
        starts = np.arange(0, len(self.y), bin_size)
        extrema = np.fmin.reduceat(self.y, starts), np.fmax.reduceat(self.y, starts)
        return self.get_x(bin_size), *extrema

    def reduce_points(self, max_count: int) -> Line:
        """Return a line of at most `max_count` points that keeps every bin's extrema."""
        if len(self.y) <= max_count:
            return self
        x, low, high = self.compute_extrema(max_count // 2)
        grid = Grid(x[0], (x[1] - x[0]) / 2) if isinstance(self.x, Grid) else np.repeat(x, 2)
        return self._replace(x=grid, y=np.column_stack([low, high]).ravel(), is_reduced=True)


class Markers(NamedTuple):
    """Unconnected points."""

    x: FloatArray
    y: FloatArray
    colour: str = BLUE
    label: str = ""
    symbol: Literal["dot", "disc", "cross", "plus"] = "dot"


class Boxes(NamedTuple):
    """Rectangles over intervals of x. Without `y_span`, they shade the whole height."""

    x_spans: Sequence[Span]
    y_span: Span | None = None
    colour: str = BLUE
    label: str = ""

    @property
    def opacity(self) -> float:
        """The opacity of the fill."""
        return 0.6 if self.y_span else 0.18


class Cursors(NamedTuple):
    """Vertical lines, with a name by x value. A line whose name is empty is drawn fainter."""

    names: Mapping[float, str]
    colour: str = RED
    label: str = ""


class Heatmap(NamedTuple):
    """Values with shape (y, x) on uniform cells, from the bottom left corner of the plot area."""

    values: FloatArray
    scale: Axis


type Layer = Line | Markers | Boxes | Cursors


class Chart(NamedTuple):
    """A plot as data.

    Parameters
    ----------
    title : str
    x, y : Axis
    layers : sequence of Line, Markers, Boxes or Cursors
        In drawing order. Those with a `label` appear in the legend.
    top : Axis, optional
        A second x axis.
    heatmap : Heatmap, optional
    note : str
        The conditions of the plot. A chart with nothing to draw shows only this.
    height_in : float
        The height of the plot area at a width of 9 inches.
    is_zoomable : bool
        Whether a page offers to zoom into its lines, which must then share their x values.
    """

    title: str
    x: Axis = Axis()
    y: Axis = Axis()
    layers: Sequence[Layer] = ()
    top: Axis | None = None
    heatmap: Heatmap | None = None
    note: str = ""
    height_in: float = 1.5
    is_zoomable: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to draw."""
        return not (self.layers or self.heatmap)

    def select_layers[T](self, layer_type: type[T]) -> list[T]:
        """Return the layers of one type."""
        return [layer for layer in self.layers if isinstance(layer, layer_type)]

    def reduce_points(self, max_count: int) -> Chart:
        """Return a copy whose lines have at most `max_count` points each."""
        layers = [
            layer.reduce_points(max_count) if isinstance(layer, Line) else layer
            for layer in self.layers
        ]
        return self._replace(layers=layers)

    def compute_limits(self) -> tuple[Span, Span]:
        """Return the limits of the x and y axes: those stated, or else those of the points."""
        lines, markers = self.select_layers(Line), self.select_layers(Markers)
        x_limits = self.x.limits or compute_range(
            [*(line.get_x() for line in lines), *(each.x for each in markers)], 0
        )
        y_limits = self.y.limits or compute_range(
            [line.y for line in lines] + [each.y for each in markers]
        )
        return x_limits, y_limits

    def arrange_cursor_names(self, x_limits: Span) -> list[tuple[float, str, str]]:
        """Return each visible cursor's name and colour, at x values that keep the names apart."""
        low, high = x_limits
        cursors = sorted(
            (x, name, layer.colour)
            for layer in self.select_layers(Cursors)
            for x, name in layer.names.items()
            if name and low <= x <= high
        )
        spacing = MIN_LABEL_SPACING * (high - low)
        offsets = spacing * np.arange(len(cursors))
        x = np.array([cursor[0] for cursor in cursors]) - offsets
        # The mean of the arrangements that shift overlapping names only right and only left.
        x = (np.maximum.accumulate(x) + np.minimum.accumulate(x[::-1])[::-1]) / 2
        x = np.clip(x, low + spacing / 2, high - spacing * (len(cursors) - 0.5)) + offsets
        return [(float(each), *cursor[1:]) for each, cursor in zip(x, cursors, strict=True)]


def compute_range(arrays: Sequence[FloatArray], margin: float = AXIS_MARGIN) -> Span:
    """Return a non-empty interval around the finite values, widened by the fraction `margin`."""
    if not (finite := [values for array in arrays if (values := array[np.isfinite(array)]).size]):
        return 0.0, 1.0
    low, high = float(min(map(np.min, finite))), float(max(map(np.max, finite)))
    padding = margin * (high - low) if high > low else AXIS_MARGIN * abs(low) or 1.0
    return low - padding, high + padding


def create_order_axis(rpm: float | None) -> Axis | None:
    """Return the top axis of a plot against frequency, if the speed is known."""
    return Axis(f"Order at {rpm:.0f} rpm [per revolution]", factor=60 / rpm) if rpm else None


def create_frequency_axis(rpm: float | None) -> Axis | None:
    """Return the top axis of a plot against shaft order, if the speed is known."""
    return Axis(f"Frequency at {rpm:.0f} rpm [Hz]", factor=rpm / 60) if rpm else None


def create_segment(start: Span, stop: Span, colour: str = BLACK, label: str = "") -> Line:
    """Return a straight line between two points (x, y), dashed if it has a `label`."""
    x, y = np.array([start, stop], np.float64).T
    return Line(x, y, colour, label, "dashed" if label else "solid")


def expand_steps(line: Line) -> tuple[Float64Array, Float64Array]:
    """Return the vertices of `line`; a stepped one holds each value until the next."""
    x, y = np.asarray(line.get_x(), np.float64), np.asarray(line.y, np.float64)
    return (np.repeat(x, 2)[1:], np.repeat(y, 2)[:-1]) if line.style == "stepped" else (x, y)


def get_label_colour(label: str) -> str:
    """Return the colour of a verdict's label: green for a pass, grey if undecided, or red."""
    return {"healthy": GREEN, "undecided": GREY}.get(label, RED)


def format_amplitude_label(unit: str) -> str:
    """Return the axis label of an amplitude spectrum."""
    return f"Peak amplitude [{shorten_text(unit or 'no unit', 16)}]"


def shorten_text(text: str, max_length: int = 40) -> str:
    """Truncate `text` to `max_length` characters, of which the last is an ellipsis."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
