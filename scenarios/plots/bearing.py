"""Plots of a bearing verdict's evidence, a kurtogram and an order map."""

import math

import numpy as np
lazy from matplotlib.axes import Axes

from diagnosis.bearing.channels import find_tacho_channel
from diagnosis.bearing.faults import PARTS, FaultLine
from diagnosis.bearing.summary import BearingEvidence
from diagnosis.dsp.envelope import Kurtogram
from diagnosis.dsp.orders import OrderMap, order_spectrum
from diagnosis.verdict import Verdict
from evrig_core.arrays import FloatArray
from evrig_core.errors import InputError
from recordings.recording import Recording
from scenarios.plots.axes import draw_chart
from scenarios.plots.chart import (
    BLACK,
    BLUE,
    CURSOR_HEIGHT,
    FREQUENCY_LABEL,
    GREEN,
    GREY,
    ORANGE,
    ORDER_LABEL,
    PURPLE,
    RED,
    SPEED_LABEL,
    TIME_LABEL,
    Axis,
    Boxes,
    Chart,
    Cursors,
    Heatmap,
    Line,
    Span,
    compute_range,
    create_frequency_axis,
    create_order_axis,
    format_amplitude_label,
)
from scenarios.plots.signal import read_shaft_angle
from scenarios.plots.spectrum import compute_envelope, get_uniform_channel

COLOURS = frozendict(outer=RED, inner=BLUE, ball=GREEN, cage=PURPLE)
SYMBOLS = frozendict(outer="BPFO", inner="BPFI", ball="BSF", cage="FTF")
PLOTTED_HARMONIC_COUNT = 4
SIDEBANDS = (-2, -1, 1, 2)
MIN_SNR_RANGE_DB = 15.0  # so that noise alone does not fill the plot
MAX_DENSITY_RATIO = 4.0  # to the band's median, 6 dB
MAP_ROW_COUNT = 120
KURTOGRAM_COLUMN_COUNT = 1536  # a multiple of the band count of each level


def plot_band(verdict: Verdict, ax: Axes | None = None) -> Axes:
    """Plot the power spectral density of the vibration, with the demodulation band.

    Parameters
    ----------
    verdict : Verdict
        A result of the bearing diagnosis.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If `verdict` has no spectra.
    """
    return draw_chart(create_density_chart(verdict), ax)


def create_density_chart(verdict: Verdict) -> Chart:
    """Return the chart of `plot_band`."""
    evidence = _get_bearing_evidence(verdict)
    peak = float(evidence.density.max()) or 1.0
    limits = max(float(evidence.density[1:-1].min()), 1e-12 * peak) / 2, 2 * peak
    chart = Chart(
        f"Spectrum of {evidence.channel}",
        Axis(FREQUENCY_LABEL, (0, evidence.frequencies_hz[-1])),
        Axis(f"Power density [({evidence.unit or 'unit'})²/Hz]", limits, is_logarithmic=True),
        [Line(evidence.frequencies_hz, evidence.density)],
        create_order_axis(verdict.rpm and verdict.rpm.mean),
        is_zoomable=True,
    )
    return shade_band(chart, evidence)


def shade_band(chart: Chart, evidence: BearingEvidence) -> Chart:
    """Return a chart against frequency with the demodulation band shaded."""
    label = "demodulation band, {:.0f}–{:.0f} Hz".format(*evidence.band_hz)
    return chart._replace(layers=[Boxes([evidence.band_hz], None, ORANGE, label), *chart.layers])


def plot_envelope_orders(verdict: Verdict, ax: Axes | None = None) -> Axes:
    """Plot the envelope order spectrum, with the detected faults or else all fault orders.

    Parameters
    ----------
    verdict : Verdict
        A result of the bearing diagnosis.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If `verdict` has no spectra.
    """
    return draw_chart(create_snr_chart(verdict), ax)


def create_snr_chart(verdict: Verdict) -> Chart:
    """Return the chart of `plot_envelope_orders`."""
    evidence = _get_bearing_evidence(verdict)
    is_visible = evidence.orders <= _get_max_order(verdict)
    snr_db = 10 * np.log10(np.maximum(evidence.heights[is_visible], 1))
    title = f"Envelope spectrum of {evidence.channel} over its noise floor"
    title += "" if _list_detected_lines(verdict) else ", with the fault orders sought"
    y = Axis("SNR [dB]", (0, max(snr_db.max(), MIN_SNR_RANGE_DB) / CURSOR_HEIGHT * 1.03))
    chart = _create_order_chart(verdict, title, evidence.orders[is_visible], snr_db, y)
    return chart._replace(note="This is the spectrum on which the diagnosis decided.")


def plot_envelope_spectrum(verdict: Verdict, recording: Recording, ax: Axes | None = None) -> Axes:
    """Plot the peak amplitudes of the envelope in the demodulation band, with the fault orders.

    Parameters
    ----------
    verdict : Verdict
        A result of the bearing diagnosis.
    recording : Recording
        The diagnosed signal. Its part in the window that decided the verdict is used.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes

    Raises
    ------
    InputError
        If `verdict` has no spectra, or the channel is not finite.
    """
    return draw_chart(create_envelope_chart(verdict, recording), ax)


def create_envelope_chart(verdict: Verdict, recording: Recording) -> Chart:
    """Return the chart of `plot_envelope_spectrum`."""
    evidence = _get_bearing_evidence(verdict)
    angle = read_shaft_angle(recording, find_tacho_channel(recording, recording.nameplate))
    channel = get_uniform_channel(recording.between(*evidence.span_s), evidence.channel)
    envelope = compute_envelope(channel, band_hz := _trim_band(evidence))
    orders, amplitudes = order_spectrum(envelope, angle or evidence.angle, _get_max_order(verdict))
    limits = 0, float(amplitudes.max()) / CURSOR_HEIGHT * 1.03 or 1
    title = "Envelope spectrum of {}, {:.0f}–{:.0f} Hz".format(evidence.channel, *band_hz)
    y = Axis(format_amplitude_label(evidence.unit), limits)
    note = "{:.6g} to {:.6g} s".format(*evidence.span_s)
    note += f", order-tracked over {1 / orders[1]:.0f} revolutions, Hann window."
    return _create_order_chart(verdict, title, orders, amplitudes, y)._replace(note=note)


def _trim_band(evidence: BearingEvidence) -> Span:
    """Return the demodulation band without a lower end that would dominate its envelope.

    The diagnosis whitens the band, which an envelope in physical units cannot do.
    """
    (low_hz, high_hz), frequencies_hz = evidence.band_hz, evidence.frequencies_hz
    is_inside = (frequencies_hz >= low_hz) & (frequencies_hz <= high_hz)
    density, frequencies_hz = evidence.density[is_inside], frequencies_hz[is_inside]
    if density.size < 2:
        return low_hz, high_hz
    # Shaft tones and road noise peak at the start of a band; a resonance further up must stay.
    indices = np.flatnonzero(density[: density.size // 3] > MAX_DENSITY_RATIO * np.median(density))
    if indices.size and low_hz == 0 and density.argmax() < density.size / 10:
        return float(frequencies_hz[indices[-1] + 1]), high_hz
    return low_hz, high_hz


def _list_detected_lines(verdict: Verdict) -> list[FaultLine]:
    kinds = {fault.kind for fault in verdict.faults}
    return [line for line in _get_bearing_evidence(verdict).lines if line.kind in kinds]


def _get_max_order(verdict: Verdict) -> float:
    """Return an order above every fundamental, and the plotted harmonics of the faults found."""
    lines = _get_bearing_evidence(verdict).lines
    highest = max(line.order for line in _list_detected_lines(verdict) or lines)
    return max((PLOTTED_HARMONIC_COUNT + 0.5) * highest, 5, *(1.1 * line.order for line in lines))


def _create_order_chart(
    verdict: Verdict, title: str, orders: FloatArray, values: FloatArray, y: Axis
) -> Chart:
    """Return a spectrum with a cursor at each fault order.

    Detected faults also get their harmonics and sidebands; if there is none, all faults do.
    """
    detected, rpm, cursors = _list_detected_lines(verdict), verdict.rpm and verdict.rpm.mean, []
    for line in _get_bearing_evidence(verdict).lines:
        count = PLOTTED_HARMONIC_COUNT if line in detected or not detected else 1
        names = {line.order * number: "" for number in range(1, count + 1)}
        for number in range(1, (count if line in detected else 1) + 1):
            multiple = number * (2 if line.kind == "ball" else 1)
            names[line.order * number] = f"{multiple}×" * (multiple > 1) + SYMBOLS[line.kind]
        label = f"{names[line.order]}, {PARTS[line.kind]}: order {line.order:.2f}"
        label += f", {line.order * rpm / 60:.1f} Hz" if rpm else ""
        if line.sideband and (line in detected or not detected):
            carriers = list(names) if detected else [line.order]
            sidebands = np.add.outer(carriers, line.sideband * np.array(SIDEBANDS))
            names |= {order: "" for order in sidebands.ravel().tolist() if order not in names}
            label += f"; sidebands ±{line.sideband:.2f}"
        cursors.append(Cursors(names, COLOURS[line.kind], label))
    cursors.append(Cursors({1.0: "1×"}, GREY))
    x, layers = Axis(ORDER_LABEL, (0, _get_max_order(verdict))), [Line(orders, values, BLACK)]
    top = create_frequency_axis(rpm)
    return Chart(title, x, y, [*cursors, *layers], top, height_in=1.7, is_zoomable=True)


def plot_kurtogram(kurtogram: Kurtogram, ax: Axes | None = None) -> Axes:
    """Plot spectral kurtosis by frequency and bandwidth.

    Parameters
    ----------
    kurtogram : Kurtogram
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
    """
    rows, nyquist_hz = kurtogram.rows[::-1], kurtogram.rate_hz / 2
    columns = np.arange(KURTOGRAM_COLUMN_COUNT)
    values = np.array([row[columns * row.size // columns.size] for row in rows])
    ticks = {index + 0.5: f"{nyquist_hz / row.size:.0f}" for index, row in enumerate(rows)}
    chart = Chart(
        "Most impulsive from {:.0f} to {:.0f} Hz".format(*kurtogram.band_hz),
        Axis(FREQUENCY_LABEL, (0, nyquist_hz)),
        Axis("Bandwidth [Hz]", (0, len(rows)), ticks),
        heatmap=Heatmap(values, Axis("Spectral kurtosis", (0, max(values.max(), 0.1)))),
    )
    return draw_chart(chart, ax)


def plot_order_map(
    order_map: OrderMap, ax: Axes | None = None, *, unit: str = "unit", range_db: float = 60
) -> Axes:
    """Plot amplitude by order and speed, or by order and time if the speed is not monotonic.

    Parameters
    ----------
    order_map : OrderMap
    ax : Axes, optional
        By default, those of a new figure.
    unit : str
        The unit of the signal, for the colour bar.
    range_db : float
        The dynamic range of the colour scale [dB].

    Returns
    -------
    Axes
    """
    return draw_chart(create_order_map_chart(order_map, unit, range_db), ax)


def create_order_map_chart(order_map: OrderMap, unit: str, range_db: float = 60) -> Chart:
    """Return the chart of `plot_order_map`."""
    steps = np.diff(order_map.rpm)
    is_monotonic = steps.size > 0 and bool((steps > 0).all() or (steps < 0).all())
    y = order_map.rpm if is_monotonic else order_map.times_s
    ascending, y_limits = np.argsort(y), compute_range([y], 0)
    # Each row holds the maximum of the frames in it, or else the nearest frame.
    bounds = np.linspace(*y_limits, MAP_ROW_COUNT, endpoint=False)
    starts = np.interp(bounds, y[ascending], np.arange(y.size)).round().astype(np.int64)
    amplitudes = np.maximum.reduceat(order_map.amplitudes[ascending], starts)
    levels_db = 20 * np.log10(np.maximum(amplitudes, 1e-30))
    top_db, half_step = math.ceil(levels_db.max()), order_map.orders[1] / 2
    return Chart(
        "Order map",
        Axis(ORDER_LABEL, (-half_step, order_map.orders[-1] + half_step)),
        Axis(SPEED_LABEL if is_monotonic else TIME_LABEL, y_limits),
        heatmap=Heatmap(levels_db, Axis(f"Peak [dB re 1 {unit}]", (top_db - range_db, top_db))),
    )


def _get_bearing_evidence(verdict: Verdict) -> BearingEvidence:
    """Return the evidence of a bearing verdict, or raise InputError."""
    if not isinstance(verdict.evidence, BearingEvidence):
        raise InputError(f"verdict has no bearing spectra to plot: {verdict.reason}")
    return verdict.evidence
