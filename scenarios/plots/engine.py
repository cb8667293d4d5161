"""Plots of the evidence behind a misfire diagnosis."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from diagnosis.engine import CrankAngle, EngineEvidence, crank_angle
from diagnosis.engine.firings import (
    NO_FIRINGS,
    FiringStatus,
    format_position,
    get_cylinder_numbers,
    select_comparable_firings,
    select_measured_firings,
)
from diagnosis.engine.wheel import RecordArray
from diagnosis.verdict import Verdict
from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from evrig_core.units import RAD_S_PER_RPM
from recordings.recording import Recording
from scenarios.plots.axes import draw_chart
from scenarios.plots.chart import (
    BLACK,
    BLUE,
    CURSOR_HEIGHT,
    GREY,
    ORDER_LABEL,
    RED,
    SPEED_LABEL,
    TIME_LABEL,
    Axis,
    Boxes,
    Chart,
    Cursors,
    Grid,
    Layer,
    Line,
    Markers,
    compute_range,
    create_frequency_axis,
    create_segment,
    format_amplitude_label,
)
from scenarios.plots.signal import create_speed_chart

MAX_CYCLES, MAX_MARKERS = 12, 5000
CYCLE_DEG = 720
SPECTRUM_CYCLE_COUNTS = (4, 64)  # the least and the most
POINTS_PER_CYCLE = 256
MIN_TEETH_PER_PERIOD = 8  # of an order; its amplitude is then at most 8 % low
NOT_DECODED, NOT_EVALUATED = "The crank signal was not decoded.", "No firing could be evaluated."


def plot_speed_against_angle(verdict: Verdict, ax: Axes | None = None) -> Axes:
    """Plot the crankshaft speed against the angle, overlaying 12 four-stroke cycles.

    They end at the last misfire, if that is recent, and otherwise at the end of the signal.

    Parameters
    ----------
    verdict : Verdict
        The result of `diagnosis.diagnose` for an engine.
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    return draw_chart(create_cycle_chart(verdict), ax)


def create_cycle_chart(verdict: Verdict) -> Chart:
    """Return the chart of `plot_speed_against_angle`."""
    title = "Crankshaft speed over the engine cycle"
    if (angle := _get_crank_angle(verdict)) is None:
        return Chart(title, note=NOT_DECODED)
    angle_rad, rpm = angle.speed()
    angle_deg, lines = np.degrees(angle_rad), []
    # An intermittent misfire must be among the cycles shown.
    firings = _get_firings(verdict)
    times_s = firings["time_s"][firings["misfired"] & (firings["time_s"] >= angle.times_s[0])]
    last_rad = np.interp(times_s[-1] if times_s.size else math.inf, angle.times_s, angle.angle_rad)
    last_deg = min(math.degrees(last_rad) + CYCLE_DEG, angle_deg[-1])
    for start_deg in CYCLE_DEG * (last_deg // CYCLE_DEG - np.arange(MAX_CYCLES + 1)):
        is_visible = np.abs(angle_deg - start_deg - CYCLE_DEG / 2) < CYCLE_DEG / 2 + 90
        lines.append(Line(angle_deg[is_visible] - start_deg, rpm[is_visible], opacity=0.55))
    origin = "cylinder 1's firing top dead centre" if angle.phased else "the reference tooth"
    ticks = {float(degrees): str(degrees) for degrees in range(0, CYCLE_DEG + 1, 90)}
    x, top = Axis(f"Crank angle from {origin} [°]", (0, CYCLE_DEG), ticks), None
    nameplate = verdict.evidence.nameplate  # type: ignore[attr-defined]
    if angle.phased and (count := nameplate.cylinder_count):
        numbers = enumerate(nameplate.firing_sequence)
        top = Axis(ticks={CYCLE_DEG / count * index: f"TDC {number}" for index, number in numbers})
    note = "Consecutive cycles are overlaid. The speed falls after the TDC of a misfiring cylinder."
    return Chart(title, x, Axis(SPEED_LABEL), lines, top, note=note)


class TorsionalSignal(NamedTuple):
    """The crankshaft speed in the latest whole cycles, at uniform angles.

    Attributes
    ----------
    mean_rpm : float
    cycle_count : int
    fluctuation_rpm : ndarray
        The speed without its moving mean over one cycle.
    amplitudes_rpm : ndarray
        Its peak amplitudes, up to the highest order that the teeth resolve. Order k has the index
        2 k × `cycle_count`.
    """

    mean_rpm: float
    cycle_count: int
    fluctuation_rpm: Float64Array
    amplitudes_rpm: Float64Array


def measure_torsional_signal(evidence: EngineEvidence) -> TorsionalSignal | None:
    """Return the speed in the latest cycles in sync, or None if there are too few."""
    if evidence.angle is None:
        return None
    angle_rad, rpm = evidence.angle.speed()
    first = np.flatnonzero(np.isnan(rpm)).max(initial=-1) + 1
    cycles, rpm = angle_rad[first:] / (2 * math.tau), rpm[first:]
    count = min(int(np.ptp(cycles)) - 1 if cycles.size else 0, SPECTRUM_CYCLE_COUNTS[1])
    if count < SPECTRUM_CYCLE_COUNTS[0]:
        return None
    size, half = count * POINTS_PER_CYCLE, POINTS_PER_CYCLE // 2
    offsets = np.arange(size + POINTS_PER_CYCLE)[::-1] / POINTS_PER_CYCLE
    values = np.interp(cycles[-1] - offsets, cycles, rpm)
    # The moving mean of one cycle contains no multiple of order 0.5.
    means = np.convolve(values, np.full(POINTS_PER_CYCLE, 1 / POINTS_PER_CYCLE), "valid")
    fluctuation = values[half:-half] - means[:size]
    amplitudes = np.abs(np.fft.rfft(fluctuation * np.hanning(size + 1)[:-1])) * (4 / size)
    max_order = cycles.size / np.ptp(cycles) / 2 / MIN_TEETH_PER_PERIOD
    amplitudes = amplitudes[: round(2 * count * max_order) + 1]
    return TorsionalSignal(float(values.mean()), count, fluctuation, amplitudes)


def create_torsional_chart(signal: TorsionalSignal, cylinder_count: int | None) -> Chart:
    """Return the order spectrum of the crankshaft speed, up to twice the firing frequency."""
    count = signal.cycle_count
    amplitudes = signal.amplitudes_rpm[: count * (2 * max(cylinder_count or 0, 4) + 1) + 1]
    layers: list[Layer] = [Cursors({0.5: "cycle"}, RED, "engine cycle: order 0.5")]
    if cylinder_count:
        label = f"firing frequency: order {cylinder_count / 2:g}"
        layers.append(Cursors({cylinder_count / 2: "firing"}, BLUE, label))
    return Chart(
        "Order spectrum of the crankshaft speed",
        Axis(ORDER_LABEL),
        Axis(format_amplitude_label("rpm"), (0, amplitudes.max() / CURSOR_HEIGHT * 1.03 or 1)),
        [*layers, Line(Grid(0, 0.5 / count), amplitudes, BLACK)],
        create_frequency_axis(signal.mean_rpm),
        note=f"The latest {count} cycles, Hann window. Unequal cylinders raise the multiples of "
        "order 0.5 below the firing frequency.",
        height_in=1.7,
        is_zoomable=True,
    )


def plot_contributions(verdict: Verdict, ax: Axes | None = None) -> Axes:
    """Plot each cylinder's mean contribution, with its 5th and 95th percentiles.

    Parameters
    ----------
    verdict : Verdict
        The result of `diagnosis.diagnose` for an engine.
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    return draw_chart(create_contribution_chart(verdict), ax)


class CylinderSummary(NamedTuple):
    """One cylinder's firings: its contribution's mean, and 5th and 95th percentile [%]."""

    name: str
    firing_count: int
    misfire_count: int = 0
    mean_percent: float = math.nan
    low_percent: float = math.nan
    high_percent: float = math.nan


def summarise_cylinders(verdict: Verdict) -> list[CylinderSummary]:
    """Return a summary for each position in the firing order; none if no firing was evaluated."""
    firings = select_measured_firings(_get_firings(verdict))
    if not isinstance(verdict.evidence, EngineEvidence) or not firings.size:
        return []
    firings, summaries = select_comparable_firings(firings), []
    for position, number in enumerate(get_cylinder_numbers(firings, verdict.evidence.nameplate)):
        rows = firings[firings["position"] == position]
        percent = 100 - 100 * rows["lost"]
        levels = [percent.mean(), *np.quantile(percent, [0.05, 0.95])] if rows.size else []
        counts = rows.size, int(rows["misfired"].sum())
        summaries.append(CylinderSummary(format_position(position, number), *counts, *levels))
    return summaries


def create_contribution_chart(verdict: Verdict) -> Chart:
    """Return the chart of `plot_contributions`."""
    title, cylinders = "Cylinder contributions", summarise_cylinders(verdict)
    if not cylinders:
        return Chart(title, note=NOT_EVALUATED)
    x_limits, ticks, extremes = (-0.5, len(cylinders) - 0.5), {}, [0.0, 100.0]
    layers: list[Layer] = [create_segment((x_limits[0], 0), (x_limits[1], 0), GREY)]
    for x, each in enumerate(cylinders):
        ticks[float(x)] = each.name.removeprefix("cylinder " * (len(cylinders) > 8))
        if each.firing_count:
            colour = RED if each.misfire_count else BLUE
            layers.append(Boxes([(x - 0.3, x + 0.3)], (0, each.mean_percent), colour))
            layers.append(create_segment((x, each.low_percent), (x, each.high_percent)))
            extremes += [each.low_percent, each.high_percent, each.mean_percent]
    return Chart(
        title,
        Axis("Firing order", x_limits, ticks),
        Axis("Contribution [%]", compute_range([np.array(extremes)])),
        layers,
        note="Mean, and 5th to 95th percentile. A healthy firing is 100 %.",
        height_in=1.4,
    )


def plot_misfires(verdict: Verdict, ax: Axes | None = None) -> Axes:
    """Plot each firing's work deficit against time, and mark the misfires.

    Parameters
    ----------
    verdict : Verdict
        The result of `diagnosis.diagnose` for an engine.
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
    """
    return draw_chart(create_firing_chart(verdict), ax)


def create_firing_chart(verdict: Verdict) -> Chart:
    """Return the chart of `plot_misfires`."""
    title, firings = "Work deficit of each firing", _get_firings(verdict)
    if not firings.size:
        return Chart(title, note=NOT_EVALUATED)
    is_evaluated, layers = firings["status"] == FiringStatus.EVALUATED, []
    for label, mask, symbol, colour in (
        ("not evaluated", ~is_evaluated, "plus", GREY),
        ("fired", is_evaluated & ~firings["misfired"], "dot", BLUE),
        ("misfired", firings["misfired"], "cross", RED),
    ):
        if count := np.count_nonzero(mask):
            rows = firings[mask][:: count // MAX_MARKERS + 1]
            points = rows["time_s"], 100 * rows["lost"]
            layers.append(Markers(*points, colour, f"{label} ({count})", symbol))  # type: ignore[arg-type]
    x = Axis(TIME_LABEL, compute_range([firings["time_s"]], 0.01))
    y_limits = compute_range([np.array([0.0, 100.0]), *(layer.y for layer in layers)])
    return Chart(title, x, Axis("Work deficit [%]", y_limits), layers, height_in=1.4)


def create_engine_speed_chart(evidence: EngineEvidence) -> Chart:
    """Return the mean speed against time, over each two revolutions so that firings cancel."""
    turns = evidence.turns[: evidence.turns.size // 2 * 2].reshape(-1, 2)
    line = Line(turns["time_s"][:, 0], 120 / turns["seconds"].sum(axis=1))
    return create_speed_chart("Engine speed", line)


def create_decoded_speed_chart(block: Recording) -> Chart:
    """Decode the crank signal of `block`, and return the mean speed of each two revolutions."""
    line = Line(np.array([block.start_s]), np.array([math.nan]))
    with suppress(InputError):  # the engine stands still, or the signal does not fit the wheel
        angle = crank_angle(block)
        _, firsts = np.unique(angle.angle_rad // (2 * math.tau), return_index=True)
        times_s, angles_rad = angle.times_s[firsts], angle.angle_rad[firsts]
        rpm = np.diff(angles_rad) / np.diff(times_s) / RAD_S_PER_RPM
        rpm[np.diff(angle.run[firsts]) > 0] = math.nan
        line = Line((times_s[1:] + times_s[:-1]) / 2, rpm)
    return create_speed_chart("Engine speed", line, (block.start_s, block.stop_s))


def _get_crank_angle(verdict: Verdict) -> CrankAngle | None:
    return verdict.evidence.angle if isinstance(verdict.evidence, EngineEvidence) else None


def _get_firings(verdict: Verdict) -> RecordArray:
    """Return the firings of a verdict, which are none unless it is an engine's."""
    return verdict.evidence.firings if isinstance(verdict.evidence, EngineEvidence) else NO_FIRINGS
