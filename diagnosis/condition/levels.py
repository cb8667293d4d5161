"""Statistical, spectral and order levels of one segment of one channel."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import fft

from diagnosis.condition.transients import find_transient_gate
from diagnosis.dsp.speed import ShaftAngle
from diagnosis.indicator_set import Levels
from evrig_core.arrays import Float32Array, FloatArray
from evrig_core.units import ACCELERATION, get_si_conversion
from recordings.channels import Sampled

TAPER_FRACTION = 0.25  # of the Tukey window; a Hann window would hide impacts near the ends
VELOCITY_BAND_HZ = (10.0, 1000.0)  # ISO 20816
OCTAVE_CENTRES_HZ = tuple(1000 * 2.0**power for power in range(-5, 7))
HIGH_FREQUENCY_HZ = 1000 / math.sqrt(2)  # the 1 kHz octave and above, which road shocks miss
MIN_BAND_BIN_COUNT = 8  # fewer bins give a level that scatters by more than 2 dB
MIN_ENVELOPE_HZ = 1000.0  # impacts excite resonances above this, and shaft tones lie below
SHAFT_ORDERS = (1, 2, 3)
FAULT_HARMONICS = (1, 2, 3)
ORDER_TOLERANCE = 0.02  # covers a bearing's slip, and the error of a nominal speed
LINE_HALF_WIDTH_BINS = 2
SAMPLES_PER_CYCLE = 32  # linear interpolation then attenuates a line by at most 0.3 %
MOMENT_CHUNK_SIZE = 32_768  # single-precision sums of this length keep 5 digits


def measure_levels(
    channel: Sampled, angle: ShaftAngle | None, fault_orders: Mapping[str, float], has_steady: bool
) -> tuple[Levels, Levels]:
    """Return the indicators of a finite, uniformly sampled channel, and its steady levels.

    An indicator that the duration or the rate cannot resolve is omitted. The steady levels are
    those that fall when isolated transients are excluded; there are none without `has_steady`.
    """
    values, unit, rate_hz = channel.values, channel.unit, channel.rate_hz or math.nan
    mean = float(values.mean(dtype=np.float64))
    peak = max(float(values.max()) - mean, mean - float(values.min()))
    if not peak > 0:
        return {"mean": (mean, unit), "rms": (0.0, unit), "peak": (0.0, unit)}, {}
    # Scaled to a peak of 1, single precision can neither overflow nor underflow.
    signal = values - values.dtype.type(mean)
    signal = np.multiply(signal, 1 / peak, out=signal).astype(np.float32, copy=False)
    signal -= signal.sum() / np.float32(signal.size)
    second, third, fourth = _compute_moments(signal)
    taper, size = _get_taper(signal.size), 2 * fft.next_fast_len(-(-signal.size // 2), real=True)
    spectrum = fft.rfft(signal * taper, size)
    levels: Levels = {
        "mean": (mean, unit),
        "rms": (peak * math.sqrt(second), unit),
        "peak": (peak, unit),
        "crest_factor": (1 / math.sqrt(second), ""),
        "kurtosis": (fourth / second**2, ""),
        "skewness": (third / second**1.5, ""),
    } | _measure_spectrum(channel, spectrum, peak, taper, angle, fault_orders)
    if not has_steady:
        return levels, {}
    duration_s = signal.size / rate_hz
    span_s = channel.start_s, channel.start_s + duration_s
    revolution_count = float(np.ptp(angle.turns_at(span_s))) if angle else 0.0
    revolution_s = duration_s / (revolution_count or math.inf)
    if (gate := find_transient_gate(signal, spectrum, rate_hz, revolution_s)) is None:
        return levels, {}
    signal -= signal @ gate / gate.sum()
    second, _, fourth = _compute_moments(signal[gate > 0.5])
    spectrum = fft.rfft(signal * (taper := taper * gate), size)
    steady = _measure_spectrum(channel, spectrum, peak, taper, angle, fault_orders)
    steady["rms"] = peak * math.sqrt(second), unit
    steady["kurtosis"] = fourth / (second**2 or math.nan), ""
    # The gate spreads a strong tone into quiet bands, so it may only lower a level.
    return levels, {name: level for name, level in steady.items() if level[0] < levels[name][0]}


def _measure_spectrum(
    channel: Sampled,
    spectrum: Any,
    scale: float,
    taper: Float32Array,
    angle: ShaftAngle | None,
    fault_orders: Mapping[str, float],
) -> Levels:
    """Return the band, order and envelope levels in the FFT of `channel` × `taper` / `scale`."""
    rate_hz, unit = channel.rate_hz or math.nan, channel.unit
    size = 2 * (spectrum.size - 1)
    gain = 2 * scale**2 / size / float(taper @ taper)  # from |bin|² to mean square
    step_hz = rate_hz / size
    levels = _measure_bands(spectrum, gain, step_hz, taper.size / rate_hz, unit)
    span_s = channel.start_s, channel.start_s + size / rate_hz
    harmonics = {f"order_{order}": [float(order)] for order in SHAFT_ORDERS}
    lines = _measure_orders(spectrum, span_s, angle, harmonics) if angle else {}
    if fault_orders:
        first_bin = math.ceil(min(MIN_ENVELOPE_HZ, rate_hz / 8) / step_hz)
        envelope = np.abs(fft.ifft(spectrum[first_bin:], size // 2))  # at half the sample rate
        weights = np.pad(taper[::2], (0, envelope.size - taper[::2].size))
        levels["envelope_kurtosis"] = _compute_envelope_kurtosis(envelope, weights), ""
        harmonics = {
            f"{kind}_envelope": [order * number for number in FAULT_HARMONICS]
            for kind, order in fault_orders.items()
        }
        if angle:
            # The envelope carries the taper, so its mean has that shape too.
            envelope -= weights * (envelope.sum() / weights.sum())
            lines |= _measure_orders(2 * fft.rfft(envelope), span_s, angle, harmonics)
    return levels | {name: (math.sqrt(gain * line), unit) for name, line in lines.items()}


def _compute_moments(signal: FloatArray) -> list[float]:
    """Return the second, third and fourth moments about zero."""
    second = third = fourth = 0.0
    for start in range(0, signal.size, MOMENT_CHUNK_SIZE):
        squares = np.square(chunk := signal[start : start + MOMENT_CHUNK_SIZE])
        second += float(chunk @ chunk)
        third += float(squares @ chunk)
        fourth += float(squares @ squares)
    return [total / signal.size for total in (second, third, fourth)]


@lru_cache(maxsize=4)
def _get_taper(size: int) -> Float32Array:
    """Return the periodic Tukey window; importing scipy.signal for it would take a second."""
    positions = np.arange(size) / size
    ramp = np.minimum(np.minimum(positions, 1 - positions) / (TAPER_FRACTION / 2), 1)
    return (np.sin(np.pi / 2 * ramp) ** 2).astype(np.float32)


def _measure_bands(
    spectrum: Any, gain: float, step_hz: float, duration_s: float, unit: str
) -> Levels:
    """Return the octave-band and velocity RMS levels, given the mean square `gain` × |bin|²."""
    parts, levels = spectrum.view(np.float32), {}  # the real and imaginary parts alternate
    for name, first, stop in _list_bands(spectrum.size, step_hz, duration_s):
        band = parts[2 * first : 2 * stop]
        levels[name] = math.sqrt(gain * float(band @ band)), unit
    (low_hz, high_hz), (si_unit, factor) = VELOCITY_BAND_HZ, get_si_conversion(unit)
    first, stop = math.ceil(low_hz / step_hz), math.floor(high_hz / step_hz) + 1
    if si_unit != ACCELERATION or stop > spectrum.size or duration_s * low_hz < 0.99:
        return levels
    velocity = spectrum[first:stop] / np.arange(first, stop, dtype=np.float32)
    rms = math.sqrt(gain * float(np.vdot(velocity, velocity).real)) / (math.tau * step_hz)
    return {"velocity_rms": (1e3 * factor * rms, "mm/s")} | levels


@lru_cache(maxsize=4)
def _list_bands(bin_count: int, step_hz: float, duration_s: float) -> list[tuple[str, int, int]]:
    """Return the name, the first bin and the end of each band that a spectrum resolves."""
    bands, nyquist_hz = [], (bin_count - 1) * step_hz
    if nyquist_hz >= 2 * HIGH_FREQUENCY_HZ:
        bands.append(("high_frequency_rms", math.ceil(HIGH_FREQUENCY_HZ / step_hz), bin_count))
    for centre_hz in OCTAVE_CENTRES_HZ:
        low_hz, high_hz = centre_hz / math.sqrt(2), centre_hz * math.sqrt(2)
        if low_hz * duration_s >= MIN_BAND_BIN_COUNT and 1.2 * low_hz < nyquist_hz:
            first, stop = math.ceil(low_hz / step_hz), math.ceil(high_hz / step_hz)
            bands.append((f"band_{centre_hz:.0f}_hz", first, stop))
    return bands


def _compute_envelope_kurtosis(envelope: FloatArray, weights: Float32Array) -> float:
    """Return the kurtosis of a band-pass signal, from its envelope times the taper `weights`."""
    squares, weights = np.square(envelope, dtype=np.float64), np.square(weights, dtype=np.float64)
    mean_square = float(squares.sum() / weights.sum()) or math.nan
    return 1.5 * float(squares @ squares / (weights @ weights)) / mean_square**2


def _measure_orders(
    spectrum: Any, span_s: tuple[float, float], angle: ShaftAngle, lines: Mapping[str, list[float]]
) -> dict[str, float]:
    """Return Σ|bin|² around each list of orders, after resampling the signal against `angle`."""
    first, last = angle.turns_at(span_s).tolist()
    revolution_count, bin_count = last - first, spectrum.size
    if angle.times_s.size > 2:  # the speed is measured, and may vary
        max_bin = revolution_count * max(map(max, lines.values())) + LINE_HALF_WIDTH_BINS
        size = fft.next_fast_len(SAMPLES_PER_CYCLE * math.ceil(min(max_bin, bin_count)), real=True)
        signal = fft.irfft(spectrum[: size // 8], size)
        knots = np.linspace(0, size, size // SAMPLES_PER_CYCLE + 2)
        knot_times_s = angle.time_at(first + knots * (revolution_count / size)) - span_s[0]
        indices = np.arange(size)
        positions = np.interp(indices, knots, knot_times_s * (size / (span_s[1] - span_s[0])))
        spectrum = fft.rfft(np.interp(positions, indices, signal))
    results = {}
    for name, orders in lines.items():
        centres = [revolution_count * order for order in orders]
        widths = [max(ORDER_TOLERANCE * centre, LINE_HALF_WIDTH_BINS) for centre in centres]
        # Neighbouring orders must fall in different bins.
        if min(revolution_count, centres[0]) > 2 * LINE_HALF_WIDTH_BINS + 1 and (
            centres[-1] + widths[-1] < bin_count
        ):
            bands = [
                spectrum[round(centre - width) : round(centre + width) + 1]
                for centre, width in zip(centres, widths, strict=True)
            ]
            results[name] = sum(float(np.vdot(band, band).real) for band in bands)
    return results
