"""Envelope order spectra of one window of vibration, in overlapping frequency bands."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from diagnosis.dsp.arrays import (
    apply_taper,
    compute_line_power,
    estimate_noise_floor,
    get_fast_size,
)
from diagnosis.dsp.envelope import Band
from diagnosis.dsp.interpolation import evaluate_cubic_spline
from diagnosis.dsp.speed import ShaftAngle
from evrig_core.arrays import Float64Array, FloatArray
from recordings.channels import Sampled

type ComplexSpectrum = NDArray[np.complexfloating[Any, Any]]

HARMONIC_COUNT = 8
MIN_HARMONICS_PER_BAND = 3  # of the highest order; sets the narrowest band
MAX_TONE_ORDER = 13
COMPRESSION_KNEE = 2.0  # envelope power above this multiple of its typical value is compressed
TONE_SNR = 4.0  # a bin above this multiple of the noise power is a tone
STRONG_LINE_SNR = 25.0
RETAINED_TONE_POWER = 0.3  # limit of a retained tone, over the noise in the highest order's width
TRANSIENT_POWER_RATIO = 5.0  # relative to the 10th percentile of short-time power
TONE_SCORE_OFFSET = 9.0  # tones beat with each other; measured on healthy CWRU and HIT records
PSD_BIN_COUNT = 512


@dataclass(frozen=True, slots=True, eq=False)
class EnvelopeSpectra:
    """Envelope order spectra; bin k is order k * `order_step`, and two bins resolve a line.

    Attributes
    ----------
    order_step : float
    bands : tuple of Band
        The demodulation band of each row.
    line_snr : ndarray, shape (band_count, bin_count)
        Envelope power divided by the local noise floor.
    noise_floor : ndarray, shape (band_count, bin_count)
        That floor, as a squared modulation depth.
    crest_factors : ndarray, shape (band_count,)
        Peak over mean envelope power, each the median over eighths of the window.
    transient_fraction : float
        Fraction of the time in which the power is far above that of the quietest moments.
    score_offset : float
        How much higher a healthy machine scores here than in spectra without tones.
    """

    order_step: float
    bands: tuple[Band, ...]
    line_snr: FloatArray
    noise_floor: FloatArray
    crest_factors: FloatArray
    transient_fraction: float
    score_offset: float


class WindowSpectra:
    """The spectra of one window against shaft angle. Each is computed on first use.

    Parameters
    ----------
    window : Sampled
        Uniform, finite and non-constant samples.
    spectrum : ndarray
        The result of `compute_spectrum` for them.
    angle : ShaftAngle
        The shaft angle that the order axis refers to.
    max_order : float
        The highest fundamental order of interest.
    """

    def __init__(
        self, window: Sampled, spectrum: ComplexSpectrum, angle: ShaftAngle, max_order: float
    ) -> None:
        values, rate_hz = window.values, window.rate_hz or 1
        first, last = angle.turns_at([window.start_s, window.start_s + values.size / rate_hz])
        knot_times_s = angle.time_at(np.linspace(first, last, 1025)) - window.start_s
        revolution_count = float(last - first)
        power, self._bin_hz = np.abs(spectrum) ** 2, rate_hz / (2 * spectrum.size)
        self.hum_fraction = max(
            _measure_hum(power, mains_hz / self._bin_hz) for mains_hz in (50, 60)
        )
        edges = np.linspace(0, spectrum.size, PSD_BIN_COUNT + 1).astype(int)
        self.psd = np.add.reduceat(power, edges[:-1]) / np.diff(edges)
        self.psd *= float(np.ptp(values)) ** 2 * 2 / rate_hz / values.size
        if np.ptp(intervals_s := np.diff(knot_times_s)) > 1e-6 * intervals_s.mean():
            spectrum = _resample_spectrum(spectrum, knot_times_s * rate_hz, values.size)
        span = max(round(2 * revolution_count), 128)
        self._spectrum, self._snr = whiten_spectrum(spectrum, span)
        self._fill = values.size / (2 * spectrum.size)  # the rest of the period is zero padding
        self._max_order, self._max_order_bins = max_order, max_order * revolution_count
        self.order_step = self._fill / (2 * revolution_count)
        self.shaft_hz = revolution_count * rate_hz / values.size

    @cached_property
    def tone_snr(self) -> FloatArray:
        """Power of the vibration itself over its noise floor, on the envelopes' order axis."""
        bin_count = int(MAX_TONE_ORDER / self.order_step)
        low = self._spectrum[:bin_count]
        low_passed = fft.irfft(low, 2 * fft.next_fast_len(low.size, real=True))
        power = compute_line_power(low_passed, bin_count, fill_fraction=self._fill)
        return power / estimate_noise_floor(power, max(16, round(0.4 / self.order_step)))

    @cached_property
    def without_tones(self) -> EnvelopeSpectra:
        """Envelope spectra of the whitened vibration, with its tones reduced to the noise."""
        return self._compute_envelope_spectra(
            suppress_tones(self._spectrum, self._snr), slice(8), 0.0
        )

    @cached_property
    def with_tones(self) -> EnvelopeSpectra | None:
        """Envelope spectra in which exactly periodic impacts survive; None if without lines."""
        if np.count_nonzero(self._snr[self._snr.size // 32 :] > STRONG_LINE_SNR) < 3:
            return None
        limit = np.float32(max(TONE_SNR, RETAINED_TONE_POWER * self._max_order_bins))
        limited = self._spectrum * np.sqrt(limit / np.maximum(self._snr, limit))
        spectra = self._compute_envelope_spectra(limited, slice(1, 3), TONE_SCORE_OFFSET)
        return spectra if spectra.line_snr.max() >= STRONG_LINE_SNR else None

    def _compute_envelope_spectra(
        self, spectrum: ComplexSpectrum, selection: slice, score_offset: float
    ) -> EnvelopeSpectra:
        """Compute the envelope spectra of the bands that `selection` picks from each level."""
        bin_count = int(max(1.08 * HARMONIC_COUNT * self._max_order, 13) / self.order_step)
        min_width = MIN_HARMONICS_PER_BAND * self._max_order_bins / self._fill
        levels = list(_iterate_levels(spectrum.size, min_width, selection))
        bands = [Band(s * self._bin_hz, (s + w) * self._bin_hz) for w, all_ in levels for s in all_]
        snr, floors = np.ones((2, len(bands), bin_count), np.float32)
        rows, transient_fraction, crest_factors = slice(0, 0), 0.0, np.empty(len(bands))
        for width, starts in levels:
            rows = slice(rows.stop, rows.stop + len(starts))
            used = min(bin_count, int(1.4 * width))  # modulation cannot exceed the bandwidth
            envelopes, crest_factors[rows] = _compute_envelopes(spectrum, width, starts, used)
            if width == spectrum.size:
                envelope = envelopes[0, : int(self._fill * envelopes.size)] + 1
                transient_fraction = _measure_transients(envelope, int(self._fill * width) // 32)
            power = compute_line_power(envelopes, used, fill_fraction=self._fill)
            floor = estimate_noise_floor(power, max(128, round(1.5 / self.order_step)))
            np.divide(power, floor, out=snr[rows, :used])
            floors[rows, :used], floors[rows, used:] = floor, floor[:, -1:]
        return EnvelopeSpectra(
            self.order_step,
            tuple(bands),
            snr,
            floors,
            crest_factors,
            transient_fraction,
            score_offset,
        )


def compute_spectrum(values: FloatArray) -> ComplexSpectrum:
    """Return the one-sided DFT of `values`, tapered and scaled to a range of 1."""
    signal = ((values - values.mean()) / np.ptp(values)).astype(np.float32, copy=False)
    bin_count = fft.next_fast_len(-(-values.size // 2), real=True)
    return fft.rfft(apply_taper(signal, 0.02), 2 * bin_count)[:bin_count]


def whiten_spectrum(spectrum: ComplexSpectrum, span: int) -> tuple[ComplexSpectrum, FloatArray]:
    """Return `spectrum` divided by its noise floor over `span` bins, and each bin's SNR."""
    power = np.abs(spectrum) ** 2
    floor = estimate_noise_floor(power, span)
    return spectrum * (1 / np.sqrt(floor)), power / floor


def suppress_tones(spectrum: ComplexSpectrum, snr: FloatArray) -> ComplexSpectrum:
    """Return a whitened spectrum whose tones, which beat in the envelope, are at noise level.

    Phases, which carry the timing of impacts, are kept. Cepstral whitening, which gives every bin
    one magnitude, would turn two isolated impulses into a periodic train of echoes.
    """
    return spectrum * (1 / np.sqrt(np.where(snr > TONE_SNR, snr, np.float32(1))))


def _measure_hum(power: FloatArray, mains_bin: float) -> float:
    """Return the fraction of `power` within 0.4 % plus 4 bins of the first 10 mains harmonics."""
    bins = np.arange(min(int(10.5 * mains_bin), power.size))
    offsets = bins - mains_bin * np.rint(bins / mains_bin).clip(1)
    return float(power[: bins.size][abs(offsets) < 4 + 0.004 * bins].sum() / power.sum())


def _measure_transients(envelope: FloatArray, cell_count: int) -> float:
    """Return the fraction of cells whose power exceeds TRANSIENT_POWER_RATIO."""
    starts = np.linspace(0, envelope.size, min(cell_count, envelope.size // 4), endpoint=False)
    cells = np.add.reduceat(envelope, starts.astype(int))
    return float(np.mean(cells > TRANSIENT_POWER_RATIO * np.sort(cells)[cells.size // 10]))


def _resample_spectrum(
    spectrum: ComplexSpectrum, knot_positions: Float64Array, sample_count: int
) -> ComplexSpectrum:
    """Return the spectrum of `sample_count` samples spaced uniformly between the knots."""
    # A spline through twice as many samples is accurate up to the highest frequency.
    coefficients = np.empty((2 * spectrum.size, 2), np.float32)
    for column, response in zip(coefficients.T, _build_spline_filters(spectrum.size), strict=True):
        column[:] = fft.irfft(spectrum * response, 2 * spectrum.size)
    knot_indices = np.linspace(0, sample_count, knot_positions.size)
    positions = np.interp(np.arange(float(sample_count)), knot_indices, 2 * knot_positions)
    values = evaluate_cubic_spline(coefficients.ravel(), positions)
    return fft.rfft(values, 2 * spectrum.size)[:-1]


@lru_cache(maxsize=4)
def _build_spline_filters(bin_count: int) -> tuple[FloatArray, ComplexSpectrum]:
    """Return the responses that give the even and the odd coefficients of that spline."""
    radians = np.arange(bin_count, dtype=np.float32) * np.float32(np.pi / 2 / bin_count)
    gains = 3 / (2 + np.cos(radians))
    return gains, gains * (np.cos(radians) + 1j * np.sin(radians))


def _iterate_levels(size: int, min_width: float, selection: slice) -> Iterator[tuple[int, range]]:
    """Yield halving bandwidths, each with the start bins of its half-overlapping bands."""
    if not selection.start:
        yield size, range(1)
    width = size // 2
    while width >= min(min_width, size // 2):
        yield width, range(0, size - width + 1, width // 2)[selection]
        width //= 2


def _compute_envelopes(
    spectrum: ComplexSpectrum, width: int, starts: range, bin_count: int
) -> tuple[FloatArray, FloatArray]:
    """Return each band's compressed squared envelope, valid to `bin_count`, and crest factor."""
    min_size = width + bin_count // 2
    decimation = 1 << max(int(math.log2(min_size / (2 * bin_count))), 0)
    size = get_fast_size(min_size, max(decimation, 16))
    padded = np.zeros((len(starts), size), np.complex64)
    for row, start in zip(padded, starts, strict=True):
        row[:width] = spectrum[start : start + width]
    power: FloatArray = np.abs(fft.ifft(padded, overwrite_x=True, norm="forward"))
    power *= power
    # The median over eighths of the window, unlike the mean, is not raised by one transient.
    eighths = power[:, : size // 8 * 8].reshape(len(starts), 8, -1)
    typical = np.sort(eighths.mean(axis=2))[:, 4] + np.float32(1e-20)
    crest_factors = np.sort(eighths.max(axis=2))[:, 4] / typical
    power *= 1 / (COMPRESSION_KNEE * typical[:, None])
    power += 1
    np.log(power, out=power)
    while power.shape[1] * decimation > size:
        power = power[:, ::2] + power[:, 1::2]
    power *= 1 / (power.mean(axis=1, keepdims=True) + np.float32(1e-20))
    power -= 1
    return power, crest_factors
