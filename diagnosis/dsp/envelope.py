"""The envelope spectrum, and the kurtogram that selects its demodulation band."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import fft

from evrig_core.arrays import Float64Array, FloatArray
from evrig_core.errors import InputError

MIN_BAND_SAMPLES = 64  # samples from which a band's kurtosis is estimated


class Band(NamedTuple):
    """A frequency band [Hz]."""

    low_hz: float
    high_hz: float


class Kurtogram(NamedTuple):
    """Spectral kurtosis by bandwidth and centre frequency.

    Attributes
    ----------
    rows : tuple of ndarray
        Row i divides 0 Hz to half of `rate_hz` into `len(rows[i])` equal bands.
    rate_hz : float
        Sample rate of the signal [Hz].
    """

    rows: tuple[Float64Array, ...]
    rate_hz: float

    @property
    def band_hz(self) -> Band:
        """The most impulsive band."""
        row = max(self.rows, key=np.max)
        width_hz, index = self.rate_hz / 2 / row.size, int(row.argmax())
        return Band(index * width_hz, (index + 1) * width_hz)


def kurtogram(values: ArrayLike, rate_hz: float | None = None, levels: int = 6) -> Kurtogram:
    """Compute the kurtosis of the complex envelope in 1, 2, 3, 4, 6, 8 ... 2**`levels` bands.

    Parameters
    ----------
    values : Sampled or array_like, shape (n,)
        At least 128 finite samples.
    rate_hz : float, optional
        Sample rate [Hz]. By default, that of the channel.
    levels : int
        Number of times the bandwidth is halved, from 0 to 20. Bands of fewer than 64 samples
        are omitted.

    Returns
    -------
    Kurtogram
        0 for Gaussian noise, -1 for a tone, and large where impacts excite a resonance.

    Raises
    ------
    InputError
        If an argument is outside these limits.

    Notes
    -----
    The grid is that of Antoni's fast kurtogram, with ideal band-pass filters.
    """
    if not 0 <= levels <= 20:
        raise InputError(f"levels must be from 0 to 20, got {levels}")
    signal, rate_hz = _prepare_signal(values, rate_hz, min_count=2 * MIN_BAND_SAMPLES)
    signal = ((signal - signal.mean()) / (np.ptp(signal) or 1)).astype(np.float32, copy=False)
    spectrum = fft.rfft(signal)[: signal.size // 2]
    counts = {2**n for n in range(levels + 1)} | {3 * 2**n for n in range(levels - 1)}
    rows = []
    for count in sorted(c for c in counts if spectrum.size // c >= MIN_BAND_SAMPLES):
        width = spectrum.size // count
        bands = spectrum[: count * width].reshape(count, width)
        power = np.abs(fft.ifft(bands, fft.next_fast_len(width), norm="ortho"))
        power *= power
        squared_sums = power.sum(axis=1).astype(np.float64) ** 2 + 1e-60
        rows.append(power.shape[1] * np.vecdot(power, power) / squared_sums - 2)
    return Kurtogram(tuple(rows), rate_hz)


def envelope_spectrum(
    values: ArrayLike,
    rate_hz: float | None = None,
    band_hz: tuple[float, float] | None = None,
    *,
    squared: bool = False,
) -> tuple[Float64Array, Float64Array]:
    """Compute the amplitude spectrum of the envelope in a demodulation band.

    Parameters
    ----------
    values : Sampled or array_like, shape (n,)
        Finite samples.
    rate_hz : float, optional
        Sample rate [Hz]. By default, that of the channel.
    band_hz : (float, float), optional
        Band limits [Hz]. By default, the kurtogram's best band of at least 1/8 of the spectrum.
    squared : bool
        Analyse the squared envelope.

    Returns
    -------
    frequencies_hz : ndarray
        From 0 to the bandwidth [Hz].
    amplitudes : ndarray
        Peak amplitudes in the unit of `values`, or its square. The mean is set to 0.

    Raises
    ------
    InputError
        If `values` are not finite, or `band_hz` is empty or exceeds half of `rate_hz`.

    Examples
    --------
    >>> t = np.arange(8000) / 8000
    >>> modulated = (1 + 0.5 * np.cos(2 * np.pi * 37 * t)) * np.sin(2 * np.pi * 2500 * t)
    >>> hz, amplitude = envelope_spectrum(modulated, 8000, (2000, 3000))
    >>> float(hz[amplitude.argmax()]), float(amplitude.max().round(3))
    (37.0, 0.5)
    """
    signal, rate_hz = _prepare_signal(values, rate_hz, min_count=8)
    low_hz, high_hz = band_hz or kurtogram(signal, rate_hz, levels=3).band_hz
    duration_s = signal.size / rate_hz
    if not (0 <= low_hz <= high_hz - 2 / duration_s and high_hz <= rate_hz / 2):
        raise InputError(
            f"band_hz must lie between 0 and {rate_hz / 2:g} Hz and be at least "
            f"{2 / duration_s:.3g} Hz wide, got {low_hz:g} to {high_hz:g} Hz"
        )
    spectrum = fft.rfft(signal)
    spectrum[0] = 0
    band = spectrum[math.ceil(low_hz * duration_s) : math.floor(high_hz * duration_s) + 1]
    size = fft.next_fast_len(2 * band.size, real=True)  # the squared envelope is twice as wide
    band *= 2 / signal.size
    envelope = np.abs(fft.ifft(band, size, norm="forward", overwrite_x=True))
    lines = fft.rfft(envelope * envelope if squared else envelope, overwrite_x=True)[: band.size]
    amplitude: Float64Array = np.multiply(np.abs(lines), 2 / size, dtype=np.float64)
    amplitude[0] = 0
    return np.arange(band.size, dtype=np.float64) / duration_s, amplitude


def validate_samples(values: ArrayLike, min_count: int) -> FloatArray:
    """Return `values` as floats; raise InputError unless 1-D, finite and `min_count` long."""
    array: NDArray[np.generic] = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "iuf" or array.size < min_count:
        raise InputError(
            f"values must be a 1-D array of {min_count} or more real numbers, "
            f"got shape {array.shape} and type {array.dtype}"
        )
    if not np.isfinite(array).all():
        raise InputError("values contains samples that are NaN or infinite")
    return array.astype(np.float32 if array.dtype == np.float32 else np.float64, copy=False)


def _prepare_signal(
    values: ArrayLike, rate_hz: float | None, min_count: int
) -> tuple[FloatArray, float]:
    """Return the validated `values`, and their sample rate."""
    rate_hz = getattr(values, "rate_hz", None) if rate_hz is None else rate_hz
    if rate_hz is None or not 0 < rate_hz < math.inf:
        raise InputError(f"rate_hz must be above 0 Hz, got {rate_hz}")
    return validate_samples(values, min_count), rate_hz
