"""Shaft speed without a tacho, from the lines in the vibration and in its envelope."""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from diagnosis.dsp.arrays import compute_line_power, estimate_noise_floor, get_fast_size
from diagnosis.dsp.harmonics import (
    HARMONIC_WEIGHTS,
    HARMONICS,
    MIN_LINE_SIGNIFICANCE,
    HarmonicDetector,
    compute_significance,
)
from diagnosis.dsp.interpolation import interpolate_rows
from diagnosis.dsp.spectra import ComplexSpectrum, WindowSpectra, suppress_tones, whiten_spectrum
from diagnosis.dsp.speed import ShaftAngle
from evrig_core.arrays import BoolArray, Float64Array, FloatArray, IntArray
from recordings.channels import Sampled

MAINS_LINES_HZ = (50, 60, 100, 120, 200, 240, 300, 360)  # hum and rectifier ripple
MAINS_TOLERANCE = 0.002
SPEED_TOLERANCE = 0.08  # the typical error of a nominal speed
MIN_SUPPORT = 5.5  # a weighted sum of log significances that noise does not reach
MIN_ENVELOPE_SIGNIFICANCE = 50.0  # at order 1, if there is no tone at order 1 or 2
MIN_SCORE_RATIO = 1.35  # over the best competing speed
MAX_SHAFT_HZ = 250.0
MAX_TRACKED_HZ = 1200.0
FRAME_COUNT = 15  # half-overlapping
LOG_STEP = 0.002  # of the logarithmic frequency axis
SEARCH_RANGES = ((1.2, 0.07), (0.15, 0.015), (0.03, 0.004))  # each pass's ramp and oscillation
MIN_CONTRAST = 18.0  # standard deviations; noise reaches about 11
MAD_TO_DEVIATION = 1.48  # for a normal distribution
TIME_GRID = np.linspace(0, 1, 4 * (FRAME_COUNT + 1) + 1)
FRAME_PAIRS = np.triu_indices(FRAME_COUNT, 2)


def is_mains_frequency(frequency_hz: Float64Array | float, resolution_hz: float) -> BoolArray:
    """Return whether each frequency is 1, 2, 4 or 6 times 50 or 60 Hz."""
    matches = [
        np.abs(frequency_hz - hz) < MAINS_TOLERANCE * hz + resolution_hz for hz in MAINS_LINES_HZ
    ]
    return np.asarray(np.any(matches, axis=0))


def score_speed_ratios(
    spectra: WindowSpectra, detector: HarmonicDetector, ratios: Float64Array
) -> tuple[Float64Array, Float64Array, BoolArray]:
    """Return each trial speed's harmonic score, its unbalance score, and whether they suffice.

    `ratios` are relative to `spectra.shaft_hz`. Another family can lie on every n-th harmonic of a
    wrong speed, so enough support must remain without the multiples of any one number.
    """
    orders = np.outer(HARMONICS, ratios)
    bins = detector.get_bins(orders)
    tones = (compute_significance(spectra.tone_snr) - 3).clip(0).take(bins, mode="clip")
    envelope = detector.peak_significance[0, bins]
    gains = np.log1p(tones) + np.log1p(envelope)
    is_hum = is_mains_frequency(orders * spectra.shaft_hz, spectra.order_step * spectra.shaft_hz)
    gains, weights = np.where(is_hum, np.minimum(gains, 2), gains), HARMONICS**-0.5
    support = ((HARMONICS % HARMONICS[1:, None] > 0) * weights @ gains).min(axis=0)
    is_valid = (support >= MIN_SUPPORT) & (gains[0] + gains[1] >= MIN_SUPPORT / 2)
    # Far from the assumed speed, a family in the envelope alone may be the cage's.
    is_modulated = (envelope[0] >= MIN_ENVELOPE_SIGNIFICANCE) & (abs(ratios - 1) < SPEED_TOLERANCE)
    is_valid &= is_modulated | (tones[:2].max(axis=0) >= MIN_LINE_SIGNIFICANCE)
    return weights @ gains + support, 2 * np.log1p(tones[0]) * ~is_hum[0], is_valid


def find_speed_ratio(
    spectra: WindowSpectra, detector: HarmonicDetector, limits: tuple[float, float]
) -> float | None:
    """Return the shaft speed over `spectra.shaft_hz`, or None unless its harmonics are distinct.

    Within `limits`, ratios that are within SPEED_TOLERANCE of 1 are preferred.
    """
    step = spectra.order_step
    ratios = np.arange(*limits, step / 8)
    scores, unbalance, is_valid = score_speed_ratios(spectra, detector, ratios)
    is_near = abs(ratios - 1) < SPEED_TOLERANCE
    # Harmonics of the cage order imitate a shaft at 0.8 or 1.2, but lack its unbalance tone.
    best = ((scores + unbalance) * np.where(is_near, 1.1, is_valid)).argmax()
    is_rival = (abs(ratios - ratios[best]) > 2.5 * step) & (is_near | ~is_near[best])
    min_score = MIN_SCORE_RATIO * scores[is_rival].max(initial=0)
    if abs(ratios[best] - 1) > SPEED_TOLERANCE / 2:  # a large correction needs more evidence
        min_score = max(min_score, 4 * MIN_SUPPORT)
    # Far from the assumed speed, the family may be every other harmonic of the cage order.
    halves = detector.peak_significance[0, detector.get_bins(ratios[best] * (HARMONICS[:3] - 0.5))]
    is_doubled = not is_near[best] and halves.min() > MIN_LINE_SIGNIFICANCE
    if not is_valid[best] or scores[best] <= min_score or is_doubled:
        return None
    # The envelope's high harmonics, which must be masked too, give the last digits.
    ratios = ratios[best] + np.linspace(-1, 1, 41) * step / 4
    bins = detector.get_bins(np.outer(detector.get_harmonics(ratios[-1]) / ratios[-1], ratios))
    sums = np.log1p(detector.peak_significance[0, bins]).sum(axis=0)
    return float(ratios[sums.argmax()] if sums.max() > 2 * np.median(sums) else ratios[20])


def estimate_shaft_speed(
    spectra: WindowSpectra, detector: HarmonicDetector, orders: list[float], min_hz: float
) -> float | None:
    """Return the speed [Hz] at which shaft harmonics and those of one of `orders` score best."""
    ratios = np.exp(np.arange(math.log(min_hz), math.log(MAX_SHAFT_HZ), 3e-4)) / spectra.shaft_hz
    scores, unbalance, is_valid = score_speed_ratios(spectra, detector, ratios)
    trials = np.outer(orders, np.linspace(0.985, 1.015, 61)).ravel()
    trials = trials[(trials > 1) & (abs(trials - trials.round()) > 0.004 * trials)]
    bins = detector.get_bins(np.multiply.outer(np.outer(ratios[is_valid], trials), HARMONICS))
    gains = np.log1p(detector.peak_significance[1])[bins] @ HARMONIC_WEIGHTS
    scores = (scores + unbalance)[is_valid] + 2 * gains.max(axis=1, initial=0)
    return spectra.shaft_hz * float(ratios[is_valid][scores.argmax()]) if scores.size else None


def track_speed_variation(window: Sampled, spectrum: ComplexSpectrum) -> ShaftAngle | None:
    """Estimate how the speed varies, from the movement of spectral lines.

    Parameters
    ----------
    window : Sampled
        Uniform, finite and non-constant samples.
    spectrum : ndarray
        The result of `compute_spectrum` for them.

    Returns
    -------
    ShaftAngle or None
        The angle, scaled to a mean speed of 1 Hz; None unless it makes the lines sharper.
    """
    values, duration_s = window.values, len(window) / (window.rate_hz or 1)
    line_count = int(min(MAX_TRACKED_HZ * duration_s, values.size / 4))
    if line_count < 250:
        return None
    # Without whitening, the strong low orders of a run-up would leak over all others.
    spectrum, snr = whiten_spectrum(spectrum, max(values.size // 400, 128))
    envelope = np.log1p(np.abs(fft.ifft(suppress_tones(spectrum, snr), norm="ortho")) ** 2 / 2)
    low = np.stack([spectrum[:line_count], fft.rfft(envelope)[:line_count]])
    low[:, 0] = 0
    hop = fft.next_fast_len(line_count // 4, real=True)
    size = (FRAME_COUNT + 1) * hop
    signals, grid = fft.irfft(low, size), np.arange(size) / size
    angles, fill = TIME_GRID, values.size / (2 * spectrum.size)

    def resample_signals(angles: Float64Array) -> FloatArray:
        return interpolate_rows(signals, np.interp(grid, angles, TIME_GRID) * (fill * size))

    for limits in SEARCH_RANGES:
        frames = sliding_window_view(resample_signals(angles), 2 * hop, axis=1)[:, ::hop]
        is_first = angles is TIME_GRID
        speeds, contrast = _match_frames(frames, line_count // 4, limits, ignore_static=is_first)
        if is_first and contrast < MIN_CONTRAST:
            return None
        angles = np.append(0, np.cumsum(np.diff(angles) * np.interp(angles[1:], TIME_GRID, speeds)))
        angles /= angles[-1]
    before, after = (
        (_compute_gains(resample_signals(each), 2 * line_count, 60, 0.15) - 2.8).clip(0).sum()
        for each in (TIME_GRID, angles)
    )
    if after < before + 4:  # transients can make frames alike, but leave no lines
        return None
    return ShaftAngle(window.start_s + TIME_GRID * duration_s, angles * duration_s)


@lru_cache(maxsize=12)
def _build_speed_profiles(
    ramp: float, oscillation: float, lag_count: int
) -> tuple[Float64Array, IntArray]:
    """Return parabolic and sinusoidal speeds on TIME_GRID, and the lags between their frames.

    The lags are flat indices into correlations of shape (pair_count, `lag_count`).
    """
    t = TIME_GRID - 0.5
    slopes, curvatures = np.meshgrid(np.linspace(-1, 1, 121), np.linspace(-0.5, 0.5, 11))
    parabolas = ramp * (np.outer(slopes, t) + np.outer(curvatures, t**2 - 1 / 12))
    cycles, phases = np.meshgrid(np.arange(0.8, 3.3, 0.2), np.arange(16) / 16)
    waves = np.sin(2 * np.pi * (np.outer(cycles, t) + phases.reshape(-1, 1)))
    sinusoids = np.concatenate([oscillation * 0.7**n * waves for n in range(6)])
    speeds = 1 + np.concatenate([parabolas, sinusoids])
    shifts = np.log(speeds[:, 4:-1:4]) / LOG_STEP
    lags = np.rint(shifts.T[FRAME_PAIRS[1]] - shifts.T[FRAME_PAIRS[0]]).astype(np.intp)
    return speeds, lags % lag_count + lag_count * np.arange(len(lags))[:, None]


def _match_frames(
    frames: FloatArray, bin_count: int, limits: tuple[float, float], *, ignore_static: bool
) -> tuple[Float64Array, float]:
    """Return the speed profile that aligns the frames' spectra best, and its contrast.

    On a logarithmic frequency axis, a change of speed shifts all lines equally.
    """
    positions = np.exp(np.arange(math.log(12), math.log(bin_count), LOG_STEP))
    gains = interpolate_rows(_compute_gains(frames, bin_count, 80, 0.5), positions)
    if ignore_static:  # resonances, hum and inverter tones do not move
        gains = (gains - np.sort(gains, axis=0)[FRAME_COUNT // 2]).clip(0)
    gains -= gains.mean(axis=1, keepdims=True)
    gains *= np.sqrt(positions / positions[-1]).astype(np.float32)  # low lines are wide here
    size = get_fast_size(positions.size + int(1.5 / LOG_STEP))
    spectra = fft.rfft(gains, size)
    correlations = fft.irfft(spectra[FRAME_PAIRS[1]] * spectra[FRAME_PAIRS[0]].conj(), size)
    speeds, indices = _build_speed_profiles(*limits, size)
    scores = correlations.take(indices).sum(axis=0)
    magnitudes = np.sort(np.abs(correlations[:, ::8]), axis=None)
    deviation = math.sqrt(len(indices)) * MAD_TO_DEVIATION * float(magnitudes[magnitudes.size // 2])
    return speeds[scores.argmax()], float(scores.max()) / (deviation + 1e-30)


def _compute_gains(signals: FloatArray, bin_count: int, span: int, taper: float) -> FloatArray:
    """Return the log SNR of lines above the noise, summed over the first axis."""
    power = compute_line_power(signals, bin_count, taper)
    gains: FloatArray = np.log1p((power / estimate_noise_floor(power, span) - 3).clip(0)).sum(
        axis=0
    )
    return gains
