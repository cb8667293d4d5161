"""Band-limited interpolation at any rate and phase, independent of block boundaries."""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from evrig_core.arrays import FloatArray

LOBES = 24
PHASES = 8192
CUTOFF = 0.445  # of the lower rate: flat to 0.38, and over 70 dB down from 0.5
KAISER_BETA = 8.6
MAX_STRIDE = 100_000
WORK_SIZE = 1 << 18


def get_half_width(stride: float) -> int:
    """Return the number of input samples that the filter uses on each side of an output."""
    return math.ceil(LOBES * max(stride, 1.0))


@lru_cache(4)
def _compute_weights(stride: float) -> NDArray[np.float32]:
    half_width, widening = get_half_width(stride), max(stride, 1.0)
    phases = np.linspace(0, 1, math.ceil(PHASES / widening) + 1)
    distance = np.arange(1 - half_width, half_width + 1) - phases[:, None]
    window = np.interp(
        distance / half_width, np.linspace(-1, 1, PHASES), np.kaiser(PHASES, KAISER_BETA)
    )
    weights = np.sinc(2 * CUTOFF * distance / widening) * window
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)


def resample_signal(values: FloatArray, first: float, stride: float, count: int) -> FloatArray:
    """Return `values` at positions `first`, `first + stride`, ..., with constant extrapolation."""
    half_width, weights = get_half_width(stride), _compute_weights(max(stride, 1.0))
    padded = np.pad(values.astype(np.float32), half_width, mode="edge")
    windows = sliding_window_view(padded[1:], 2 * half_width)
    output = np.empty(count, np.float32)
    step = max(1, WORK_SIZE // (2 * half_width))
    for start in range(0, count, step):
        positions = np.clip(
            first + stride * np.arange(start, min(start + step, count)), 0, values.size - 1
        )
        indices = positions.astype(np.intp)
        phases = np.rint((positions - indices) * (len(weights) - 1)).astype(np.intp)
        np.vecdot(windows[indices], weights[phases], out=output[start : start + step])
    return output
