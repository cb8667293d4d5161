"""Amplitude spectra of a recording's channels, against frequency and shaft order."""

import math
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
lazy from matplotlib.axes import Axes

from diagnosis.dsp.envelope import validate_samples
from evrig_core.errors import InputError
from recordings.channels import Sampled
from recordings.recording import Recording
from scenarios.plots.axes import draw_chart
from scenarios.plots.chart import (
    FREQUENCY_LABEL,
    Axis,
    Chart,
    Grid,
    Line,
    create_order_axis,
    format_amplitude_label,
)

MAX_SEGMENT_LENGTH = 1 << 14
DYNAMIC_RANGE = 1e6  # 120 dB
FLOOR_QUANTILE = 0.01  # the y axis ends below this quantile, not at the deepest null


def plot_spectrum(
    recording: Recording, name: str, ax: Axes | None = None, *, rpm: float | None = None
) -> Axes:
    """Plot a channel's peak amplitude spectrum: the RMS average of Hann-windowed segments.

    Parameters
    ----------
    recording : Recording
    name : str
        The channel.
    ax : matplotlib.axes.Axes, optional
        By default, the axes of a new figure.
    rpm : float, optional
        The shaft speed [rpm] for a second axis in orders.

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If the channel is not uniformly sampled and finite.
    """
    return draw_chart(create_spectrum_chart(recording, name, rpm), ax)


def create_spectrum_chart(recording: Recording, name: str, rpm: float | None) -> Chart:
    """Return the chart of `plot_spectrum`."""
    channel = get_uniform_channel(recording, name)
    values, rate_hz = channel.values, channel.rate_hz or math.nan
    length = min(values.size, MAX_SEGMENT_LENGTH)
    # Segments overlap by at least half, and cover the signal to its last sample.
    count = math.ceil(2 * (values.size - length) / length) + 1
    starts = np.linspace(0, values.size - length, count).astype(np.int64)
    segments = sliding_window_view(values, length)[starts]
    segments -= segments.mean(axis=1, keepdims=True)
    segments *= np.hanning(length + 1)[:-1] * (4 / length)
    # Zero padding limits the amplitude error of a tone between two bins to 3.5 %.
    magnitudes = np.abs(fft.rfft(segments, 2 * length))
    amplitudes = np.sqrt(np.mean(np.square(magnitudes, dtype=np.float64), axis=0))
    amplitudes = np.maximum(amplitudes, amplitudes.max() / DYNAMIC_RANGE or 1e-12)
    limits = float(np.quantile(amplitudes, FLOOR_QUANTILE)) / 2, 2 * float(amplitudes.max())
    return Chart(
        f"Spectrum of {name}",
        Axis(FREQUENCY_LABEL, (0, rate_hz / 2)),
        Axis(format_amplitude_label(channel.unit), limits, is_logarithmic=True),
        [Line(Grid(0, rate_hz / length / 2), amplitudes)],
        create_order_axis(rpm),
        note=f"Hann window, {rate_hz / length:.3g} Hz resolution"
        + (f", RMS average of {count} segments." if count > 1 else "."),
        is_zoomable=True,
    )


def get_uniform_channel(recording: Recording, name: str) -> Sampled:
    """Return the channel `name`, or raise InputError unless it is uniformly sampled and finite."""
    channel = recording[name]
    if not isinstance(channel, Sampled) or not channel.rate_hz:
        raise InputError(f"a spectrum needs a uniform rate_hz, which {name} lacks")
    return replace(channel, values=validate_samples(channel.values, min_count=8))


def compute_envelope(channel: Sampled, band_hz: tuple[float, float]) -> Sampled:
    """Return the envelope of `channel` in `band_hz`, sampled at twice the bandwidth."""
    duration_s = len(channel) / (channel.rate_hz or math.nan)
    low, high = (math.ceil(hz * duration_s) for hz in band_hz)
    band = fft.rfft(channel.values)[max(low, 1) : high] * (2 / len(channel))
    size = fft.next_fast_len(2 * band.size)
    envelope = np.abs(fft.ifft(band, size, norm="forward"))
    return Sampled(envelope, size / duration_s, channel.unit, channel.start_s)
