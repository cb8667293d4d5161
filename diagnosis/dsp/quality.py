"""Checks for sensor and acquisition faults in a window of samples."""

from enum import StrEnum

import numpy as np

from evrig_core.arrays import FloatArray

MIN_CLIPPED_COUNT = 6  # samples exactly at one extreme
MIN_LEVEL_COUNT = 5  # distinct values
SEGMENT_COUNT = 16
OUTLIER_PEAK_RATIO = 8.0  # over the median of the segments' peaks
OUTLIER_PERCENTILE_RATIO = 60.0  # over the 99th percentile, for outliers in most segments


class SignalDefect(StrEnum):
    """Why samples are unusable. Each value completes a sentence that starts with the channel."""

    SIGNAL_LOST = "has samples that are NaN or infinite"
    NO_SIGNAL = "is dead: its value hardly changes, for all or part of the time"
    CLIPPED = "is clipped: samples accumulate at the end of its range"


def remove_outliers(values: FloatArray) -> tuple[FloatArray, int]:
    """Interpolate over samples far beyond the signal's typical peaks, such as overload codes.

    Repeated impacts set the typical peak, and so remain. Returns the samples and the outlier count.
    """
    subset = np.sort(values[:: max(values.size // 2048, 1)])
    if not np.isfinite(subset[[0, -1]]).all():
        return values, 0
    median = subset[subset.size // 2]
    deviations = np.abs(values - median)
    peaks = np.sort(_split_segments(deviations).max(axis=1))
    percentile = np.sort(np.abs(subset - median))[int(0.99 * subset.size)]
    limit = min(
        OUTLIER_PEAK_RATIO * float(peaks[peaks.size // 2]),
        OUTLIER_PERCENTILE_RATIO * float(percentile),
    )
    if not 0 < limit < deviations.max() < np.inf:
        return values, 0
    # The ringing after a knock is removed too, as it would dominate the spectrum's noise floor.
    cells, candidates = (
        np.flatnonzero(deviations > limit) // 256,
        np.flatnonzero(deviations > limit / 5),
    )
    outliers = candidates[np.isin(candidates // 256, [cells, cells + 1])]
    inliers = np.delete(np.arange(values.size), outliers)
    values = values.copy()
    values[outliers] = np.interp(outliers, inliers, values[inliers], left=median, right=median)
    return values, outliers.size


def check_signal_quality(values: FloatArray) -> SignalDefect | None:
    """Return why `values` are unusable, or None."""
    minimum, maximum = float(values.min()), float(values.max())
    if not np.isfinite(minimum + maximum):
        return SignalDefect.SIGNAL_LOST
    segments, subset = _split_segments(values), values[:: max(values.size // 4096, 1)]
    is_varied = len(set(subset[:32].tolist())) >= MIN_LEVEL_COUNT  # usually saves the sort
    if not is_varied and np.unique(subset).size < MIN_LEVEL_COUNT:
        return SignalDefect.NO_SIGNAL
    if (segments.min(axis=1) == segments.max(axis=1)).any():
        return SignalDefect.NO_SIGNAL
    if all(np.count_nonzero(values == each) < MIN_CLIPPED_COUNT for each in (minimum, maximum)):
        return None
    margin = (maximum - minimum) / 50
    for extremes in (values[values <= minimum + margin], -values[values >= maximum - margin]):
        counts = np.unique(extremes, return_counts=True)[1]
        if counts[0] >= max(MIN_CLIPPED_COUNT, 2 * counts[1:].max(initial=0)):
            return SignalDefect.CLIPPED
    return None


def _split_segments(values: FloatArray) -> FloatArray:
    """Return SEGMENT_COUNT equal rows of `values`, without the remainder."""
    return values[: values.size - values.size % SEGMENT_COUNT].reshape(SEGMENT_COUNT, -1)
