"""Plots of a recording's channels against time."""

import math
from collections.abc import Sequence
from contextlib import suppress
from statistics import mode

import numpy as np
lazy from matplotlib.axes import Axes

from evrig_core.errors import InputError
from evrig_core.units import get_si_conversion
from recordings.channels import Edges, Sampled
from recordings.recording import Recording
from scenarios.plots.axes import draw_chart
from scenarios.plots.chart import (
    GREY,
    RED,
    SPEED_LABEL,
    TIME_LABEL,
    Axis,
    Boxes,
    Chart,
    Grid,
    Layer,
    Line,
    Markers,
    Span,
    compute_range,
    shorten_text,
)
lazy from diagnosis.bearing.channels import find_tacho_channel
lazy from diagnosis.dsp.speed import ShaftAngle
lazy from diagnosis.dsp.tacho import TachoReader

HEIGHT_IN = 1.1
MAX_MARKED_POINTS = 100  # a shorter channel also shows its samples
MIN_SPEED_RANGE = 0.1  # of the speed; magnified jitter would look like a change of speed
MARK_COLOURS = frozendict(gap=GREY, clipped=RED)
QUANTITIES = frozendict(
    {
        "m/s²": "Acceleration",
        "A": "Current",
        "V": "Voltage",
        "N": "Force",
        "N m": "Torque",
        "Pa": "Pressure",
        "rad": "Angle",
        "rad/s²": "Acceleration",
        **dict.fromkeys(("rpm", "rad/s", "km/h"), "Speed"),
    }
)


def plot_channel(recording: Recording, name: str, ax: Axes | None = None) -> Axes:
    """Plot one channel against time, with its gaps and clipped intervals shaded.

    A long channel is drawn as its minimum and maximum in each pixel, so that no peak is lost.
    A tacho is drawn as the speed [rpm], and other edges as the intervals between them.

    Parameters
    ----------
    recording : Recording
    name : str
        The channel.
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    return draw_chart(create_channel_chart(recording, name), ax)


def create_channel_chart(recording: Recording, name: str) -> Chart:
    """Return the chart of `plot_channel`."""
    channel, x_label = recording[name], TIME_LABEL
    if angle := read_shaft_angle(recording, name):
        line, y_label = create_speed_line(angle), SPEED_LABEL
    elif isinstance(channel, Edges):
        line = Line(channel.times_s[1:], 1e3 * np.diff(channel.times_s))
        y_label = "Edge interval [ms]"
    else:
        y_label = format_value_label(channel)
        if channel.stamps_s is not None:
            line = Line(channel.stamps_s, channel.values, style="stepped")
        else:
            line = Line(Grid(channel.start_s, 1 / (channel.rate_hz or 1)), channel.values)
        if not channel.has_time_base:
            x_label = "Sample index (the sample rate is unknown)"
    layers: list[Layer] = [line]
    if len(line.y) < MAX_MARKED_POINTS and not angle:
        layers.append(Markers(line.get_x(), line.y))
    for kind, colour in MARK_COLOURS.items():
        marks = [m for m in recording.marks if m.kind == kind and m.channel in (None, name)]
        if marks:
            layers.append(Boxes([(m.start_s, m.stop_s) for m in marks], None, colour, kind))
    has_span = x_label == TIME_LABEL and recording.seconds > 0
    x = Axis(x_label, (recording.start_s, recording.stop_s) if has_span else None)
    y = _create_value_axis(y_label, line)
    return Chart(name, x, y, layers, height_in=HEIGHT_IN, is_zoomable=True)


def create_detail_chart(
    recording: Recording, name: str, start_s: float, duration_s: float
) -> Chart:
    """Return a short interval of a channel, in which a printed page resolves its waveform."""
    chart = create_channel_chart(recording.between(start_s, start_s + duration_s), name)
    return chart._replace(title=f"Waveform of {name}, detail", is_zoomable=False)


def create_speed_line(angle: ShaftAngle) -> Line:
    """Return the speed [rpm] between consecutive points of `angle`, against time [s]."""
    times_s = (angle.times_s[1:] + angle.times_s[:-1]) / 2
    return Line(times_s, 60 * np.diff(angle.turns) / np.diff(angle.times_s))


def create_speed_chart(title: str, line: Line, span_s: Span | None = None) -> Chart:
    """Return the chart of a speed [rpm] against time [s]."""
    x, y = Axis(TIME_LABEL, span_s), _create_value_axis(SPEED_LABEL, line)
    return Chart(title, x, y, [line], height_in=HEIGHT_IN, is_zoomable=True)


def _create_value_axis(label: str, line: Line) -> Axis:
    """Return the y axis of a time series, on which a steady shaft speed looks steady."""
    if label != SPEED_LABEL:
        return Axis(label)
    low, high = compute_range([line.y])
    padding = max(MIN_SPEED_RANGE * abs(high) - (high - low), 0) / 2
    return Axis(label, (low - padding, high + padding))


def format_value_label(channel: Sampled) -> str:
    """Return the axis label of a channel, with the quantity that its unit denotes."""
    quantity = QUANTITIES.get(get_si_conversion(channel.unit)[0], "Value")
    return f"{quantity} [{shorten_text(channel.unit or 'no unit', 12)}]"


def join_channel_charts(charts: Sequence[Chart]) -> Chart:
    """Join the charts of one channel in consecutive blocks.

    A block with another y axis, as of a tacho at standstill, is left blank.
    """
    y_label = mode(chart.y.label for chart in charts)
    lines = [chart.select_layers(Line)[0] for chart in charts]
    y = [
        line.y if chart.y.label == y_label else np.full(len(line.y), math.nan)
        for chart, line in zip(charts, lines, strict=True)
    ]
    line = lines[0]._replace(
        x=np.concatenate([line.get_x() for line in lines]),
        y=np.concatenate(y),
        is_reduced=any(line.is_reduced for line in lines),
    )
    marks: dict[str, Boxes] = {}
    for boxes in [*chart.select_layers(Boxes) for chart in charts]:
        earlier = marks.get(boxes.label, Boxes([])).x_spans
        marks[boxes.label] = boxes._replace(x_spans=[*earlier, *boxes.x_spans])
    x = Axis(TIME_LABEL, (charts[0].compute_limits()[0][0], charts[-1].compute_limits()[0][1]))
    layers: list[Layer] = [line, *marks.values()]
    return charts[0]._replace(x=x, y=_create_value_axis(y_label, line), layers=layers)


def read_shaft_angle(recording: Recording, name: str | None) -> ShaftAngle | None:
    """Return the angle that the channel `name` gives, or None unless it is a usable tacho."""
    nameplate = recording.nameplate
    if name is None or name not in recording.channels or name in nameplate.channel:
        return None
    # Without fault orders, unnamed edges may be a crank wheel, whose tooth count is unknown.
    tacho = find_tacho_channel(recording, nameplate) if nameplate.fault_orders else nameplate.tacho
    if name == tacho or name.lower().startswith("tach"):
        reader = TachoReader(name, nameplate.pulses_per_turn, nameplate.rpm)
        with suppress(InputError):  # too few or irregular pulses
            reader.feed(recording[name])
            return reader.get_angle(recording.start_s, recording.stop_s)
    return None
