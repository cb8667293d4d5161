"""Isolated transients, such as a road shock or a knock, which say nothing about the machine.

Nothing in a rotating machine recurs more slowly than a bearing's cage, about every 2.5
revolutions. A short peak that is rarer than that has an external cause.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import fft

from evrig_core.arrays import Float32Array, FloatArray

MIN_SEGMENT_S = 0.1  # about one cycle of a wheel's hop; a segment also holds one revolution
MIN_SEGMENT_SIZE = 32  # samples
LOW_OCTAVES_HZ = (62.5, 125.0, 250.0, 500.0)  # where a shock has its energy
MIN_RELATIVE_PEAK = 1e-4  # of the largest sample; a band below this holds only rounding errors
PEAK_RATIO = 2.0  # over the median of the segments' peaks
MAX_TRANSIENT_SEGMENTS = 4  # a longer rise is a change of condition
MIN_SEGMENTS_PER_TRANSIENT = 3  # on average; more frequent peaks can come from the machine
RAMP_FRACTION = 0.25  # of a segment, on each side of an excluded one


def find_transient_gate(
    signal: FloatArray, spectrum: Any, rate_hz: float, revolution_s: float
) -> Float32Array | None:
    """Return weights that are 0 in the isolated transients of `signal`, or None if it has none.

    `signal` has zero mean and a peak of 1, and `spectrum` is its real FFT.
    `revolution_s` is 0 if the speed is unknown.
    """
    segment_size = max(rate_hz * max(MIN_SEGMENT_S, revolution_s), MIN_SEGMENT_SIZE)
    count = int(signal.size / segment_size)
    if not (max_count := count // MIN_SEGMENTS_PER_TRANSIENT):
        return None
    indices = np.arange(count)
    peaks = np.concatenate(
        [
            np.maximum.reduceat(rows, indices * rows.shape[1] // count, axis=1)
            for rows in _iterate_magnitudes(signal, spectrum, rate_hz)
        ]
    )
    ratios = (peaks / np.maximum(np.sort(peaks)[:, count // 2, None], MIN_RELATIVE_PEAK)).max(0)
    if ratios.max() <= PEAK_RATIO:
        return None
    edges = np.flatnonzero(np.diff(ratios > PEAK_RATIO, prepend=False, append=False))
    runs = [range(*pair) for pair in edges.reshape(-1, 2)]
    runs = [run for run in runs if len(run) <= MAX_TRANSIENT_SEGMENTS]
    runs.sort(key=lambda run: -ratios[run].max())
    if not (excluded := [*run for run in runs[:max_count]][: count // 2]):
        return None
    positions = np.arange(signal.size, dtype=np.float32) * np.float32(count / signal.size)
    knots = np.arange(0, count + RAMP_FRACTION, RAMP_FRACTION)
    is_retained = np.abs(knots[:, None] - 0.5 - excluded).min(axis=1) > 0.5
    ramps = np.interp(positions, knots, is_retained)
    return np.asarray(np.sin(np.pi / 2 * ramps, dtype=np.float32) ** 2)


def _iterate_magnitudes(signal: FloatArray, spectrum: Any, rate_hz: float) -> Iterator[FloatArray]:
    """Yield as rows the magnitudes of the signal, its high frequencies and its low octaves."""
    yield np.abs(signal)[None]
    steps = signal[1:] - signal[:-1]
    yield np.abs(steps[1:] - steps[:-1])[None]
    size = 2 * (spectrum.size - 1)
    if centres := [hz * size / rate_hz for hz in LOW_OCTAVES_HZ if 4 * hz < rate_hz]:
        weights = _get_octave_weights(tuple(centres))
        bands = weights * spectrum[: weights.shape[1]]
        envelopes = (
            np.abs(fft.ifft(bands, fft.next_fast_len(bands.shape[1]), norm="forward")) / size
        )
        yield envelopes[:, : envelopes.shape[1] * signal.size // size]


@lru_cache(maxsize=4)
def _get_octave_weights(centre_bins: tuple[float, ...]) -> Float32Array:
    """Return a raised cosine over two octaves for each centre; a sharp band edge would ring."""
    bins = np.arange(int(2 * centre_bins[-1])).clip(1)
    octaves = np.log2(bins / np.array(centre_bins)[:, None]).clip(-1, 1)
    return np.asarray(np.cos(np.pi / 2 * octaves) ** 2, np.float32)
