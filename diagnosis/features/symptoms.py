"""The eight symptom parameters of Liu et al. (2023), doi:10.3390/s23084021."""

import math

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray
from scipy import fft
lazy from scipy import signal

from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from recordings import Sampled

# The paper's sample rate, pass band and window length.
RATE_HZ = 12_800
BAND_HZ = (1000.0, 5000.0)
WINDOW_SAMPLES = 8192
CHUNK_SAMPLES = 1 << 17  # transformed at once, so that the spectra fit in the CPU cache


def _resolve_rate(values: object, rate_hz: float | None) -> float:
    """Return `rate_hz`, by default that of the channel `values`."""
    if rate_hz is None and isinstance(values, Sampled):
        rate_hz = values.rate_hz
    if rate_hz is None or not 0 < rate_hz < math.inf:
        raise InputError(f"rate_hz must be above 0 Hz, got {rate_hz}", parameters=["rate_hz"])
    return rate_hz


def band_pass(
    values: ArrayLike, rate_hz: float | None = None, band_hz: tuple[float, float] = BAND_HZ
) -> Float64Array:
    """Apply a fourth-order Butterworth band-pass filter, forwards and backwards.

    Parameters
    ----------
    values : Sampled, or array_like, ... × samples
    rate_hz : float, optional
        Sample rate [Hz]. By default that of the channel.
    band_hz : tuple of float
        Lower and upper corner frequencies [Hz].

    Returns
    -------
    ndarray
        The filtered signal, with the shape of `values`.

    Raises
    ------
    InputError
        If `band_hz` is not an increasing pair between 0 and the Nyquist frequency.
    """
    rate_hz = _resolve_rate(values, rate_hz)
    if not 0 < band_hz[0] < band_hz[1] < rate_hz / 2:
        raise InputError(f"band_hz must increase within 0 to {rate_hz / 2:g} Hz, got {band_hz}")
    sections = signal.butter(4, band_hz, "bandpass", fs=rate_hz, output="sos")
    return np.asarray(signal.sosfiltfilt(sections, np.asarray(values, dtype=np.float64)))


def symptom_parameters(
    windows: ArrayLike, rate_hz: float | None = None, *, gain_free: bool = False
) -> Float64Array:
    """Compute the paper's eight statistics of each window. No filter is applied.

    Parameters
    ----------
    windows : Sampled, or array_like, n × samples
        A channel is one window.
    rate_hz : float, optional
        Sample rate [Hz]. By default that of the channel.
    gain_free : bool
        Scale the spectrum to a mean of 1 for its skewness and kurtosis, which otherwise depend on
        the sensor's gain.

    Returns
    -------
    ndarray, n × 8
        The RMS; the mean magnitude, skewness and kurtosis of the peaks (signed strict local
        maxima); and the skewness, kurtosis, sum and RMS of the power spectrum. A parameter whose
        denominator is zero is 0.

    Raises
    ------
    InputError
        If `windows` is not two-dimensional or not finite, or `rate_hz` is not positive.

    Examples
    --------
    >>> tone = np.sin(2 * np.pi * np.arange(64) / 8)
    >>> symptom_parameters([tone], 8000)[0, [0, 1, 6]].round(3).tolist()
    [0.707, 1.0, 0.5]
    """
    rate_hz = _resolve_rate(windows, rate_hz)
    stack = windows.values[None] if isinstance(windows, Sampled) else np.asarray(windows)
    if stack.ndim != 2 or stack.shape[1] < 2:
        raise InputError(f"windows must be n × samples, got shape {stack.shape}")
    result, row_count = np.zeros((len(stack), 8)), max(1, CHUNK_SAMPLES // stack.shape[1])
    for rows in (slice(start, start + row_count) for start in range(0, len(stack), row_count)):
        chunk = np.require(stack[rows], np.float64, ["C", "W"])
        _compute_parameters(chunk, fft.rfft(chunk), float(rate_hz), gain_free, result[rows])
    if len(invalid := np.flatnonzero(~np.isfinite(result).all(axis=1))):
        raise InputError(f"window {invalid[0]} contains NaN, infinity or values that overflow")
    return result


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _compute_moments(
    values: Float64Array, weights: Float64Array
) -> tuple[float, float, float, float]:
    """Return the sum of `weights`, and the weighted variance, skewness and kurtosis."""
    total = mean = second = third = fourth = 0.0
    for i in range(len(values)):
        total += weights[i]
        mean += weights[i] * values[i]
    if total == 0:
        return 0.0, 0.0, 0.0, 0.0
    mean /= total
    for i in range(len(values)):
        offset = values[i] - mean
        weighted = weights[i] * offset * offset
        second += weighted
        third += weighted * offset
        fourth += weighted * offset * offset
    variance = second / total
    if variance <= (1e-11 * max(abs(mean), abs(values[-1]))) ** 2:  # only rounding error
        return total, 0.0, 0.0, 0.0
    return total, variance, third / total / variance**1.5, fourth / total / variance**2


@njit(cache=True, fastmath={"reassoc", "contract"}, error_model="numpy")
def _compute_parameters(
    windows: Float64Array,
    spectra: NDArray[np.complex128],
    rate_hz: float,
    gain_free: bool,
    result: Float64Array,
) -> None:
    """Write the parameters of each window into its row of `result`."""
    size, bin_count = windows.shape[1], spectra.shape[1]
    peaks, ones, power = np.empty(size), np.ones(size), np.empty(bin_count)
    frequencies_hz = np.arange(bin_count) * rate_hz / size
    for n in range(len(windows)):
        x, spectrum, peak_count = windows[n], spectra[n], 0
        for i in range(1, size - 1):
            peaks[peak_count] = x[i]
            peak_count += (x[i] > x[i - 1]) & (x[i] > x[i + 1])
        energy = peak_sum = squared_power = 0.0
        for i in range(size):
            energy += x[i] * x[i]
        for i in range(peak_count):
            peak_sum += abs(peaks[i])
        scale = 2 / size**2
        for i in range(bin_count):
            power[i] = scale * (spectrum[i].real ** 2 + spectrum[i].imag ** 2)
        power[0] /= 2
        if size % 2 == 0:
            power[-1] /= 2
        for i in range(bin_count):
            squared_power += power[i] * power[i]
        row = result[n]
        row[0], row[1] = math.sqrt(energy / size), peak_sum / max(peak_count, 1)
        _, _, row[2], row[3] = _compute_moments(peaks[:peak_count], ones[:peak_count])
        total, variance, skewness, kurtosis = _compute_moments(frequencies_hz, power)
        if variance:
            mean_power = 1.0 if gain_free else total / bin_count
            row[4], row[5] = skewness / math.sqrt(mean_power), kurtosis / mean_power
        row[6], row[7] = total, math.sqrt(squared_power / bin_count)
