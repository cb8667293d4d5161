"""Sample rates from timestamps."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evrig_core.arrays import FloatArray
from evrig_core.errors import InputError
from recordings.channels import LazyArray, Sampled, iterate_chunks

MAX_JITTER = 0.1  # of a sample interval; one lost sample shifts some timestamp by 0.5 or more
RATE_TOLERANCE = 1e-3  # relative
RATE_ROUNDING_RANGE = 1e-6, 1e-4  # relative, for precise and for coarsely printed timestamps
RAMP_SIZE = 1 << 15  # timestamps compared at once; fits the second-level cache


def rates_match(first_hz: float, second_hz: float, tolerance: float = RATE_TOLERANCE) -> bool:
    """Return whether two rates are equal within the relative `tolerance`."""
    return math.isclose(first_hz, second_hz, rel_tol=tolerance)


def round_sample_rate(rate_hz: float, tolerance: float = 1e-13) -> float:
    """Return the number with the fewest digits within the relative `tolerance` of `rate_hz`.

    >>> round_sample_rate(1 / 2e-5), round_sample_rate(12000.0004, 1e-7)
    (50000.0, 12000.0)
    """
    candidates = (float(f"{rate_hz:.{digits}e}") for digits in range(17))
    return next((hz for hz in candidates if rates_match(hz, rate_hz, tolerance)), rate_hz)


def estimate_uniform_rate(times_s: NDArray[Any], jitter: float = MAX_JITTER) -> float | None:
    """Return the rate [Hz] of timestamps that are uniform except for jitter or rounding, or None.

    >>> estimate_uniform_rate(np.round(np.arange(6000) / 12000, 4))
    12000.0
    >>> estimate_uniform_rate(np.array([0, 1, 2, 4, 5.0]))
    """
    size = times_s.size
    first_s, last_s = (float(times_s[0]), float(times_s[-1])) if size else (0.0, 0.0)
    if not 1e-200 < (span_s := last_s - first_s) < 1e200:
        return None
    interval_s = span_s / (size - 1)
    ramp_s = np.arange(min(size, RAMP_SIZE)) * interval_s
    max_error_s = 0.0
    for chunk in iterate_chunks(size, ramp_s.size):
        offsets_s = times_s[chunk] - ramp_s[: chunk.stop - chunk.start]
        expected_s = first_s + chunk.start * interval_s
        max_error_s = np.max(
            [max_error_s, offsets_s.max() - expected_s, expected_s - offsets_s.min()]
        )
    resolution_s = _find_resolution(times_s, interval_s)
    is_rounded = max_error_s <= 1.001 * resolution_s <= interval_s * size / 200
    if not (
        max_error_s <= jitter * interval_s
        or (is_rounded and _has_many_outliers(times_s, interval_s))
    ):
        return None
    max_tolerance = np.clip(resolution_s / span_s, *RATE_ROUNDING_RANGE)
    error_s = max_error_s + math.ulp(max(abs(first_s), abs(last_s)))
    return round_sample_rate(1 / interval_s, min(max_tolerance, 1e-13 + 2 * error_s / span_s))


def _find_resolution(times_s: NDArray[Any], interval_s: float) -> float:
    """Return the step [s] to which the largest timestamps are rounded, in binary or decimal."""
    largest_s = times_s[-64:] if abs(times_s[-1]) > abs(times_s[0]) else times_s[:64]
    spacing_s = float(np.spacing(np.abs(largest_s).max()))
    coarsest, finest = (math.floor(math.log10(s)) for s in (interval_s * times_s.size, interval_s))
    for power in range(coarsest, finest - 3, -1):
        scaled = largest_s / 10.0**power
        if np.abs(scaled - np.rint(scaled)).max() < 1e-3:
            return max(spacing_s, 10.0**power)
    return spacing_s


def _has_many_outliers(times_s: NDArray[Any], interval_s: float) -> bool:
    """Return whether many steps differ from `interval_s`, as after rounding but not data loss."""
    intervals_s = (
        np.diff(times_s[chunk.start : chunk.stop + 1]) for chunk in iterate_chunks(times_s.size)
    )
    outliers = (np.abs(part - interval_s) > MAX_JITTER * interval_s for part in intervals_s)
    return bool(sum(map(np.count_nonzero, outliers)) >= max(8, times_s.size / 200))


def build_timestamped_channel(
    values: FloatArray, times_s: NDArray[Any], unit: str, jitter: float = MAX_JITTER
) -> Sampled:
    """Return a channel with the rate of `times_s`, or with `times_s` if they are not uniform."""
    start_s = float(times_s[0]) if times_s.size else 0.0
    if rate_hz := estimate_uniform_rate(times_s, jitter):
        return Sampled(values, rate_hz, unit, start_s)
    for chunk in iterate_chunks(times_s.size):
        part_s = times_s[chunk.start : chunk.stop + 1]
        is_invalid = ~np.isfinite(part_s)
        is_invalid[1:] |= part_s[1:] < part_s[:-1]
        if is_invalid.any():
            index = chunk.start + int(is_invalid.argmax())
            raise InputError(
                f"time is missing or runs backwards at sample {index + 1} ({times_s[index]:g} s)"
            )
    stamps_s = times_s if isinstance(times_s, LazyArray) else np.asarray(times_s, np.float64)
    return Sampled(values, None, unit, start_s, stamps_s)
