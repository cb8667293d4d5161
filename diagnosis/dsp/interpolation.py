"""Interpolation between samples, and between the knots of a monotone curve."""

import numpy as np
from numpy.typing import ArrayLike

from evrig_core.arrays import Float64Array, FloatArray

CHUNK_SIZE = 1 << 14  # points interpolated at once, so that they stay in the CPU cache


def interpolate_rows(rows: FloatArray, positions: FloatArray) -> FloatArray:
    """Interpolate each row linearly at fractional indices, clamped to the row's ends."""
    positions = positions.clip(0, rows.shape[-1] - 1)
    indices = np.minimum(positions.astype(np.intp), rows.shape[-1] - 2)
    left = rows.take(indices, axis=-1)
    values: FloatArray = rows.take(indices + 1, axis=-1)
    values -= left
    values *= (positions - indices).astype(np.float32)
    values += left
    return values


def evaluate_cubic_spline(coefficients: FloatArray, positions: Float64Array) -> FloatArray:
    """Evaluate a cubic B-spline at fractional indices from 0 to `coefficients.size`."""
    padded = np.concatenate([coefficients[1:2], coefficients, coefficients[-2:-5:-1]])
    values = np.empty(positions.size, padded.dtype)
    for start in range(0, positions.size, CHUNK_SIZE):
        chunk = positions[start : start + CHUNK_SIZE].clip(0, coefficients.size)
        indices = chunk.astype(np.intp)
        t = (chunk - indices).astype(padded.dtype, copy=False)
        a, b, c, d = (padded[offset:].take(indices) for offset in range(4))
        outer_sum = a + c
        square = outer_sum / 2 - b + t * ((d - a) / 6 + (b - c) / 2)
        values[start : start + CHUNK_SIZE] = (outer_sum + 4 * b) / 6 + t * (
            (c - a) / 2 + t * square
        )
    return values


class MonotoneCubic:
    """A curve through increasing knots `x` and `y`, which continues linearly beyond them.

    The slopes are those of parabolas through three knots, limited as in Hyman (1983).
    """

    def __init__(self, x: Float64Array, y: Float64Array) -> None:
        widths = x[1:] - x[:-1]
        chords = (y[1:] - y[:-1]) / widths
        slopes, min_chords = np.full((2, x.size), chords[-1])
        if x.size > 2:
            curvatures = (chords[1:] - chords[:-1]) / (widths[1:] + widths[:-1])
            slopes[0] = chords[0] - curvatures[0] * widths[0]
            slopes[1:-1] = chords[:-1] + curvatures * widths[:-1]
            slopes[-1] += curvatures[-1] * widths[-1]
            min_chords[0], min_chords[1:-1] = chords[0], np.minimum(chords[:-1], chords[1:])
            slopes = np.minimum(np.maximum(slopes, min_chords / 3), 3 * min_chords)
        self._x, self._y, self._slopes = x, y, slopes
        self._squares, self._cubes = np.zeros((2, x.size + 1))  # with a segment beyond each end
        self._squares[1:-1] = (3 * chords - 2 * slopes[:-1] - slopes[1:]) / widths
        self._cubes[1:-1] = (slopes[:-1] + slopes[1:] - 2 * chords) / widths**2

    def evaluate(self, query: ArrayLike) -> Float64Array:
        """Return the curve's values at `query`, with the same shape."""
        points = np.asarray(query, np.float64)
        segments = self._x.searchsorted(points, "right") if self._x.size > 2 else 0
        knots = np.maximum(segments - 1, 0)
        offsets = points - self._x[knots]
        curvatures = self._squares[segments] + offsets * self._cubes[segments]
        values: Float64Array = self._y[knots] + offsets * (
            self._slopes[knots] + offsets * curvatures
        )
        return values
