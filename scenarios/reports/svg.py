"""Rendering of a `Chart` as SVG, which needs neither matplotlib nor a script in the page."""

import base64
import io
import math
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from PIL import Image, ImageColor

from evrig_core.arrays import Float64Array, FloatArray
from scenarios.plots.chart import (
    CURSOR_HEIGHT,
    HEATMAP_COLOURS,
    Axis,
    Boxes,
    Chart,
    Cursors,
    Heatmap,
    Layer,
    Line,
    Markers,
    Span,
    expand_steps,
)

# Lengths are in SVG user units, of which an inch has 100.
UNITS_PER_INCH = 100
WIDTH, MIN_LEFT_MARGIN, RIGHT_MARGIN, COLOUR_BAR_MARGIN = 900, 78, 18, 92
LINE_HEIGHT, CHARACTER_WIDTH, TICK_LENGTH = 15, 6.8, 4
X_TICK_SPACING, Y_TICK_SPACING = 70, 24  # the least
SUBDIVISION = 4  # paths have integer coordinates in this fraction of a unit, which keeps them short
MAX_OVERSHOOT = 1e5  # beyond the plot area; browsers do not draw larger coordinates reliably
DASHES = f'stroke-dasharray="{4 * SUBDIVISION} {3 * SUBDIVISION}"'
# The path of each marker from its centre, and its stroke width.
MARKER_PATHS = frozendict(
    dot=("h0", 3.5),
    disc=("h0", 9),
    cross=("m-14-14l28 28m0-28l-28 28", 1.8),
    plus=("m-10 0h20m-10-10v20", 1),
)


class _Scale(NamedTuple):
    """The mapping of an axis's values to positions from `start` to `stop`."""

    limits: Span
    start: float
    stop: float
    is_logarithmic: bool = False

    def convert_values(self, values: ArrayLike) -> Float64Array:
        """Return the positions of `values`."""
        x, limits = np.asarray(values, np.float64), np.asarray(self.limits)
        if self.is_logarithmic:
            x, limits = np.log10(np.maximum(x, 1e-300)), np.log10(limits)
        positions = (x - limits[0]) * ((self.stop - self.start) / (limits[1] - limits[0]))
        return np.asarray(np.clip(self.start + positions, -MAX_OVERSHOOT, MAX_OVERSHOOT))

    def list_ticks(self, axis: Axis, spacing: float) -> list[tuple[float, str]]:
        """Return the position and the text of each tick of `axis`."""
        low, high = sorted(limit * axis.factor for limit in self.limits)
        max_count = max(abs(self.stop - self.start) / spacing, 2)
        ticks = axis.ticks
        if ticks is None:
            compute = compute_decade_ticks if self.is_logarithmic else compute_linear_ticks
            ticks = compute(low, high, max_count)
        positions = self.convert_values([value / axis.factor for value in ticks])
        return list(zip(positions.round(1).tolist(), ticks.values(), strict=True))


def compute_linear_ticks(low: float, high: float, max_count: float) -> Mapping[float, str]:
    """Return labels by value, at multiples of 1, 2 or 5 times a power of ten.

    >>> list(compute_linear_ticks(-0.25, 0.45, 4).values())
    ['−0.2', '0', '0.2', '0.4']
    """
    min_step = (high - low) / max_count
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= min_step)
    indices = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return {index * step: f"{index * step:.12g}".replace("-", "−") for index in indices}


def compute_decade_ticks(low: float, high: float, max_count: float) -> Mapping[float, str]:
    """Return labels by value, at powers of ten, and at 2 and 5 times them in a narrow range.

    >>> list(compute_decade_ticks(0.004, 20, 4).values())
    ['0.01', '0.1', '1', '10']
    """
    decade_count = math.log10(high / low)
    stride = math.ceil(decade_count / max_count)
    exponents = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    factors = (1, 2, 5) if decade_count < 2 else (1,)
    values = [factor * 10.0**each for each in exponents if each % stride == 0 for factor in factors]
    return {value: f"{value:g}".replace("-0", "−") for value in values if low <= value <= high}


def render_svg(chart: Chart) -> str:
    """Return the axes and the layers of `chart` as an SVG element, with all text escaped."""
    x_limits, y_limits = chart.compute_limits()
    height = round(chart.height_in * UNITS_PER_INCH)
    top = 8 + (LINE_HEIGHT * (1 + bool(chart.top.label)) if chart.top else 0)
    bottom = top + height
    y_scale = _Scale(y_limits, bottom, top, chart.y.is_logarithmic)
    y_ticks = y_scale.list_ticks(chart.y, Y_TICK_SPACING)
    text_width = CHARACTER_WIDTH * max((len(text) for _, text in y_ticks), default=0)
    left = max(MIN_LEFT_MARGIN, round(text_width) + 10 + 20 * bool(chart.y.label))
    right = WIDTH - (COLOUR_BAR_MARGIN if chart.heatmap else RIGHT_MARGIN)
    x_scale, width = _Scale(x_limits, left, right), right - left
    x_ticks = x_scale.list_ticks(chart.x, X_TICK_SPACING)

    grid = "".join(f"M{x} {top}V{bottom + TICK_LENGTH}" for x, _ in x_ticks)
    grid += "".join(f"M{left - TICK_LENGTH} {y}H{right}" for y, _ in y_ticks)
    parts = [f'<path class="grid" d="{grid}"/>']
    # A nested element clips the layers to the plot area.
    box = f'x="{left}" y="{top}" width="{width}" height="{height}"'
    parts.append(f'<svg {box} viewBox="0 0 {SUBDIVISION * width} {SUBDIVISION * height}">')
    path_scales = (
        _Scale(x_limits, 0, SUBDIVISION * width),
        _Scale(y_limits, SUBDIVISION * height, 0, chart.y.is_logarithmic),
    )
    parts += [*(_render_layer(layer, *path_scales) for layer in chart.layers), "</svg>"]
    if chart.heatmap:
        parts += _render_heatmap(chart.heatmap, box, right, top, height)
    parts.append(f'<rect class="frame" {box}/>')

    for x, name, colour in chart.arrange_cursor_names(x_limits):
        position = float(x_scale.convert_values(x)) + 4, bottom - CURSOR_HEIGHT * height - 2
        parts.append(_render_rotated_text(name, *position, f'class="cursor" fill="{colour}"'))
    parts += [_render_text(text, left - 7, y + 4, 'text-anchor="end"') for y, text in y_ticks]
    row_count = max((text.count("\n") + 1 for _, text in x_ticks), default=1)
    for x, text in x_ticks:
        for row, line in enumerate(text.split("\n"), 1):
            parts.append(_render_text(line, x, bottom + 2 + LINE_HEIGHT * row))
    label_y, centre = bottom + 4 + LINE_HEIGHT * (row_count + 1), left + width / 2
    parts.append(_render_text(chart.x.label, centre, label_y))
    parts.append(_render_rotated_text(chart.y.label, 14, top + height / 2))
    if chart.top:
        top_ticks = x_scale.list_ticks(chart.top, X_TICK_SPACING)
        marks = "".join(f"M{x} {top}v-{TICK_LENGTH}" for x, _ in top_ticks)
        parts.append(f'<path class="frame" d="{marks}"/>')
        parts += [_render_text(text, x, top - 7) for x, text in top_ticks]
        parts.append(_render_text(chart.top.label, centre, top - 8 - LINE_HEIGHT))
    attributes = (
        f'viewBox="0 0 {WIDTH} {label_y + 4}" role="img" aria-label="{escape(chart.title)}"'
    )
    return f"<svg {attributes}>{''.join(parts)}</svg>"


def render_legend_symbol(layer: Layer) -> str:
    """Return a small SVG element that shows how `layer` is drawn."""
    x, y = np.array([0.0, 1.0]), np.array([0.5, 0.5])
    match layer:
        case Line():
            layer = layer._replace(x=x, y=y)
        case Markers():
            layer = layer._replace(x=y, y=y)
        case Boxes():
            layer = layer._replace(x_spans=[(0, 1)], y_span=layer.y_span and (0, 1))
        case Cursors():
            layer = Line(x, y, layer.colour, style="dashed")
    path = _render_layer(layer, _Scale((0, 1), 0, 72), _Scale((0, 1), 40, 0))
    return f'<svg viewBox="0 0 72 40">{path}</svg>'


def _render_text(text: str, x: float, y: float, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {attributes}>{escape(text)}</text>' if text else ""


def _render_rotated_text(text: str, x: float, y: float, attributes: str = "") -> str:
    return _render_text(text, -y, x, f'transform="rotate(-90)" {attributes}')


def _render_path(path: str, colour: str, width: float, attributes: str = "") -> str:
    stroke = f'stroke="{escape(colour)}" stroke-width="{SUBDIVISION * width:g}"'
    return f'<path d="{path}" {stroke} {attributes}/>'


def _render_layer(layer: Layer, x_scale: _Scale, y_scale: _Scale) -> str:
    match layer:
        case Line():
            return _render_line(layer, x_scale, y_scale)
        case Markers():
            points = np.c_[x_scale.convert_values(layer.x), y_scale.convert_values(layer.y)]
            points = np.unique(points[np.isfinite(points).all(axis=1)].round().astype(int), axis=0)
            symbol, width = MARKER_PATHS[layer.symbol]
            path = "".join(f"M{x} {y}{symbol}" for x, y in points.tolist())
            return _render_path(path, layer.colour, width, 'stroke-linecap="round"')
        case Boxes():
            y_span = y_scale.convert_values(layer.y_span or y_scale.limits)
            low, high = np.nan_to_num(y_span).round().astype(int).tolist()
            spans = x_scale.convert_values(layer.x_spans).round().astype(int).reshape(-1, 2)
            path = "".join(f"M{a} {low}H{b}V{high}H{a}z" for a, b in np.unique(spans, axis=0))
            fill = f'fill="{escape(layer.colour)}" opacity="{layer.opacity}"'
            return _render_path(path, layer.colour, 1, fill)
        case Cursors():
            bottom, elements = y_scale.start, ""
            for is_named, width in (False, 0.4), (True, 1):
                values = [x for x, name in layer.names.items() if bool(name) == is_named]
                line = f" {bottom:.0f}v-{CURSOR_HEIGHT * bottom:.0f}"
                path = "".join(f"M{x:.0f}{line}" for x in x_scale.convert_values(values))
                elements += _render_path(path, layer.colour, width, DASHES) if path else ""
            return elements


def _render_line(line: Line, x_scale: _Scale, y_scale: _Scale) -> str:
    """Return a line; with more points than columns, as the area between its extrema."""
    attributes = f'opacity="{line.opacity}" ' * (line.opacity < 1)
    column_count = round(x_scale.stop / SUBDIVISION)
    if len(line.y) <= max(2 * column_count, 2):
        x, y = expand_steps(line)
        x, y = x_scale.convert_values(x), y_scale.convert_values(y)
        path = "".join(_encode_polyline(x[run], y[run]) for run in _find_finite_runs(x + y))
        return _render_path(path, line.colour, 1, attributes + DASHES * (line.style == "dashed"))
    starts, *extrema = line.compute_extrema(column_count)
    x, (low, high) = x_scale.convert_values(starts), y_scale.convert_values(extrema)
    path = "".join(
        _encode_polyline(np.r_[x[run], x[run][::-1]], np.r_[high[run], low[run][::-1]]) + "z"
        for run in _find_finite_runs(x + low + high)
    )
    return _render_path(path, line.colour, 0.7, f'{attributes}fill="{escape(line.colour)}"')


def _find_finite_runs(values: FloatArray) -> Iterator[slice]:
    """Yield the slice of each run of consecutive finite values."""
    bounds = np.flatnonzero(np.diff(np.isfinite(values), prepend=False, append=False))
    return map(slice, bounds[::2], bounds[1::2], strict=True)


def _encode_polyline(x: FloatArray, y: FloatArray) -> str:
    """Return path data with relative coordinates, in which a minus sign is also a separator."""
    points = np.column_stack([x, y]).round().astype(np.int64)
    steps = " ".join(map(str, np.diff(points, axis=0).ravel().tolist())).replace(" -", "-")
    return f"M{points[0, 0]} {points[0, 1]}l{steps or '0 0'}"


def _render_heatmap(heatmap: Heatmap, box: str, right: int, top: int, height: int) -> list[str]:
    """Return the image, and its colour bar in the right margin."""
    limits = heatmap.scale.limits or (0, 1)
    bar = f'x="{right + 12}" y="{top}" width="12" height="{height}"'
    ticks = _Scale(limits, top + height, top).list_ticks(heatmap.scale, Y_TICK_SPACING)
    return [
        _render_image(_Scale(limits, 0, 1).convert_values(heatmap.values), box),
        _render_image(np.linspace(0, 1, 64)[:, None], bar),
        f'<rect class="frame" {bar}/>',
        *(_render_text(text, right + 29, y + 4, 'text-anchor="start"') for y, text in ticks),
        _render_rotated_text(heatmap.scale.label, WIDTH - 10, top + height / 2),
    ]


def _render_image(fractions: Any, box: str) -> str:
    """Return an image of values from 0 to 1, with the first row at the bottom."""
    anchors = np.array([ImageColor.getrgb(colour) for colour in HEATMAP_COLOURS])
    positions = np.linspace(0, len(anchors) - 1, 64)
    palette = np.array([np.interp(positions, range(len(anchors)), each) for each in anchors.T])
    image = Image.fromarray((63 * np.clip(fractions[::-1], 0, 1)).round().astype(np.uint8))
    image.putpalette(palette.T.round().astype(np.uint8).tobytes())
    image.save(png := io.BytesIO(), "png")
    uri = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return f'<image {box} preserveAspectRatio="none" href="{uri}"/>'
