"""Statistics of short series. NumPy's general functions spend longer on checks than on these."""

import numpy as np
from numpy.typing import NDArray

from evrig_core.arrays import Float64Array, FloatArray

type ComplexArray = NDArray[np.complex128]

MAD_PER_SIGMA = 0.6745  # median absolute value of a standard normal variable


def compute_median(values: FloatArray) -> float:
    """Return the median of all `values`, in which NaN counts as the largest."""
    ordered = np.sort(values, axis=None)
    return float(ordered[ordered.size // 2] + ordered[(ordered.size - 1) // 2]) / 2


def compute_quantiles(values: FloatArray, *fractions: float) -> Float64Array:
    """Return linearly interpolated quantiles of all `values`."""
    positions = np.array(fractions) * (values.size - 1)
    return np.asarray(np.interp(positions, np.arange(values.size), np.sort(values, axis=None)))


def compute_moving_mean[T: (Float64Array, ComplexArray)](values: T, width: int) -> T:
    """Return centred means of `width` values, with the first and last repeated to the ends."""
    width = min(width, values.size)
    sums = np.concatenate([[0], values]).cumsum()
    means = (sums[width:] - sums[:-width]) / width
    return np.asarray(means.take(np.arange(values.size) - (width - 1) // 2, mode="clip"))
