"""Plots of trends, of remaining life, and of a station's measurements."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np
lazy import pandas as pd
lazy from matplotlib.axes import Axes

from evrig_core.arrays import Float64Array
from scenarios.plots.axes import draw_chart
from scenarios.plots.chart import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    Axis,
    Boxes,
    Chart,
    Layer,
    Line,
    Markers,
    Span,
    compute_range,
    create_segment,
    shorten_text,
)
lazy from diagnosis.condition.scale import Scale
lazy from scenarios.condition.prognostics import LifeEvaluation
lazy from scenarios.condition.series import Trend

STATE_COLOURS = frozendict(normal=GREEN, warning=ORANGE, alarm=RED, undecided=GREY)
MIN_HOURS_S = 7200.0  # a shorter series is described in seconds
BIN_COUNT = 40
MAX_DISC_COUNT = 60  # more points are drawn smaller


def select_time_unit(duration_s: float) -> tuple[float, str]:
    """Return the size [s] and the symbol of the unit that suits a series of `duration_s`."""
    return (3600.0, "h") if duration_s >= MIN_HOURS_S else (1.0, "s")


def _convert_times(trend: Trend) -> tuple[Float64Array, float, str]:
    """Return the time of each record, and the size [s] and the symbol of their unit."""
    unit_s, unit = select_time_unit(trend.health[-1].elapsed_s)
    return np.array([health.elapsed_s for health in trend.health]) / unit_s, unit_s, unit


def _create_time_chart(
    trend: Trend, title: str, y: Axis, layers: Sequence[Layer], first_index: int = 0
) -> Chart:
    """Return a chart against the time from record `first_index` on, with the onset marked."""
    times, unit_s, unit = _convert_times(trend)
    if (onset_s := trend.health[-1].onset_s) is not None and y.limits:
        points = [(onset_s / unit_s, limit) for limit in y.limits]
        layers = [*layers, create_segment(points[0], points[1], BLACK, "Onset")]
    x = Axis(f"Elapsed time [{unit}]", compute_range([times[first_index:]], 0.02))
    return Chart(title, x, y, layers)


def _create_range_line(x: Float64Array, low: Float64Array, high: Float64Array) -> Line:
    """Return a vertical bar from `low` to `high` at each x."""
    y = np.column_stack([low, high, np.full(x.size, math.nan)]).ravel()
    return Line(
        np.repeat(x, 3), y, BLUE, "90 % interval", opacity=1.0 if x.size <= MAX_DISC_COUNT else 0.4
    )


def _create_markers(x: Float64Array, y: Float64Array, label: str) -> Markers:
    return Markers(x, y, BLUE, label, "disc" if x.size <= MAX_DISC_COUNT else "dot")


def _format_value_label(unit: str | None) -> str:
    return f"Value [{shorten_text(unit, 16)}]" if unit else "Value"


def plot_health(trend: Trend, ax: Axes | None = None) -> Axes:
    """Plot the health index over time, with the states, the limits and the onset.

    Parameters
    ----------
    trend : Trend
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    return draw_chart(create_health_chart(trend), ax)


def create_health_chart(trend: Trend) -> Chart:
    """Return the chart of `plot_health`."""
    times, thresholds = _convert_times(trend)[0], trend.thresholds
    indices = np.array([health.health_index for health in trend.health], dtype=np.float64)
    spans: dict[str, list[Span]] = {}
    for state, group in groupby(range(times.size), lambda index: trend.health[index].state):
        members = list(group)  # a state lasts until the next record
        stop = times[min(members[-1] + 1, times.size - 1)]
        spans.setdefault(state, []).append((times[members[0]], stop))
    layers: list[Layer] = [
        Boxes(spans[state], None, colour, f"State: {state}")
        for state, colour in STATE_COLOURS.items()
        if state in spans and state != "normal"
    ]
    for state, limit_db in {"warning": thresholds.warning_db, "alarm": thresholds.alarm_db}.items():
        label = f"{state.capitalize()} limit"
        ends = (times[0], limit_db), (times[-1], limit_db)
        layers.append(create_segment(*ends, STATE_COLOURS[state], label))
    layers += [Line(times, indices, opacity=0.5), _create_markers(times, indices, "Health index")]
    y = Axis("Health index [dB]", (0, 1.08 * np.nanmax([*indices, thresholds.alarm_db])))
    note = (
        "The index is the rise of the leading indicator over its healthy level. The state changes "
        f"after up to {thresholds.persistence} consecutive records above a limit, and clears only "
        "after a long recovery."
    )
    return _create_time_chart(trend, "Health index", y, layers)._replace(note=note)


def plot_indicator_trend(trend: Trend, indicator: str, ax: Axes | None = None) -> Axes:
    """Plot one indicator over time in its physical unit, with its warning limit.

    Parameters
    ----------
    trend : Trend
    indicator : str
        Its key, such as ``"vibration.rms"``.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    return draw_chart(create_indicator_chart(trend, indicator), ax)


def create_indicator_chart(trend: Trend, indicator: str) -> Chart:
    """Return the chart of `plot_indicator_trend`."""
    times, observations = _convert_times(trend)[0], trend.observations
    values = np.array([o.get_steady_values().get(indicator, math.nan) for o in observations])
    lines = [Line(times, values, label="Measured, without isolated transients")]
    if scale := Scale.from_key(indicator):
        limits = [scale.convert_from_db(h.limits_db.get(indicator, math.nan)) for h in trend.health]
        lines.append(Line(times, np.array(limits), ORANGE, "Warning limit", "dashed"))
    unit = {**each.units for each in observations}.get(indicator)
    y = Axis(_format_value_label(unit), compute_range([line.y for line in lines]))
    return _create_time_chart(trend, indicator, y, lines)._replace(height_in=1.1)


def plot_remaining_life(trend: Trend, ax: Axes | None = None) -> Axes:
    """Plot the 90 % interval and the median of the remaining life, from the onset on.

    Parameters
    ----------
    trend : Trend
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    return draw_chart(create_life_chart(trend), ax)


def create_life_chart(trend: Trend) -> Chart:
    """Return the chart of `plot_remaining_life`."""
    if not (indices := [index for index, life in enumerate(trend.lives) if life]):
        return Chart("Remaining life", note="There is no estimate before the onset of damage.")
    times, unit_s, unit = _convert_times(trend)
    low, median, high = np.transpose([life for life in trend.lives if life]) / unit_s
    x, first_index = times[indices], max(indices[0] - trend.thresholds.persistence + 1, 0)
    layers: list[Layer] = [
        _create_range_line(x, low, high),
        _create_markers(x, median, "Median"),
        Line(x, times[-1] - x, GREY, "Time to the last record"),
    ]
    y = Axis(f"Remaining life [{unit}]", (0, 1.05 * max(high.max(), times[-1] - x[0])))
    chart = _create_time_chart(trend, "Remaining life", y, layers, first_index)
    return chart._replace(
        note="Each estimate uses only the records up to its own time.", height_in=2
    )


def create_prediction_chart(result: LifeEvaluation) -> Chart:
    """Return each interval after an onset against the true remaining life."""
    scored = [each for each in result.predictions if each.predicted and each.is_after_onset]
    if not scored:
        return Chart(result.method, note="This predictor gave no life after an onset.")
    rows = np.array([(each.true_s, *(each.predicted or ())) for each in scored]).T
    rows /= [each.elapsed_s + each.true_s or 1 for each in scored]
    true, low, median, high = rows[:, rows[0].argsort()]
    stop = true[-1] or 1.0
    layers: list[Layer] = [
        _create_range_line(true, low, high.clip(max=2 * stop)),
        _create_markers(true, median, "Median"),
        create_segment((0, 0), (stop, stop), BLACK, "Exact"),
    ]
    x = Axis("True remaining life [fraction of life]", compute_range([true], 0.02))
    return Chart(result.method, x, Axis("Predicted [fraction of life]", (0, 2 * stop)), layers)


def plot_distribution(measurements: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the histogram of one check's values, with its latest limits.

    Parameters
    ----------
    measurements : DataFrame
        The rows of that check in `StationSummary.measurements`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    return draw_chart(create_distribution_chart(measurements), ax)


def create_distribution_chart(measurements: pd.DataFrame) -> Chart:
    """Return the chart of `plot_distribution`."""
    last, values = measurements.iloc[-1], measurements["value"].to_numpy()
    limits = {name: last[name] for name in ("low", "high") if math.isfinite(last[name])}
    edges = np.histogram_bin_edges([*values, *limits.values()], BIN_COUNT)
    totals = np.histogram(values, edges)[0]
    passes = np.histogram(values[measurements["is_passed"].to_numpy()], edges)[0]
    layers: list[Layer] = []
    for label, colour, lows, highs in [
        ("Passed", GREEN, 0 * passes, passes),
        ("Failed", RED, passes, totals),
    ]:
        for count, index in enumerate(np.flatnonzero(highs > lows)):
            x_span, y_span = (edges[index], edges[index + 1]), (lows[index], highs[index])
            layers.append(Boxes([x_span], y_span, colour, label * (count == 0)))
    top = 1.1 * totals.max()
    for name, limit in limits.items():
        label = f"{'Lower' if name == 'low' else 'Upper'} limit {limit:.4g}"
        layers.append(create_segment((limit, 0), (limit, top), BLACK, label))
    ticks = {float(n): str(n) for n in range(0, totals.max() + 1, math.ceil(totals.max() / 4))}
    x = Axis(_format_value_label(last["unit"]), compute_range([edges], 0.03))
    return Chart(last["check"], x, Axis("Units", (0, top), ticks), layers, height_in=0.9)
