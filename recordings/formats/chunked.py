"""Operations that keep a `LazyArray` lazy, and give an in-memory result for an ndarray."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evrig_core.arrays import BoolArray, IntArray
from recordings.channels import CHUNK_SIZE, LazyArray, iterate_chunks

type Array = NDArray[Any]

MAX_THREAD_COUNT = 4  # beyond this, the thread that reads or writes the file is the bottleneck


def _derive_array(source: Array, size: int, read_slice: Callable[[int, int], Array]) -> Array:
    """Return the array that `read_slice` defines, as lazy as `source`."""
    return LazyArray(size, read_slice) if isinstance(source, LazyArray) else read_slice(0, size)


def iterate_values(values: Array, overlap: int = 0) -> Iterator[Array]:
    """Yield `values` chunk by chunk, each with `overlap` elements of the next."""
    return (values[chunk.start : chunk.stop + overlap] for chunk in iterate_chunks(values.size))


def map_values(function: Callable[..., Array], *arrays: Array) -> Array:
    """Apply the elementwise `function` to `arrays`, which have one length."""
    return _derive_array(
        arrays[0], arrays[0].size, lambda a, b: function(*(array[a:b] for array in arrays))
    )


def select_values(values: Array, rows: slice | BoolArray) -> Array:
    """Return `values[rows]` for a contiguous slice or a mask."""
    if isinstance(rows, slice):
        start, stop, _ = rows.indices(values.size)
        return _derive_array(
            values, max(stop - start, 0), lambda a, b: values[start + a : start + b]
        )
    offsets = np.cumsum([0, *map(np.count_nonzero, iterate_values(rows))])

    def read_slice(start: int, stop: int) -> Array:
        first = np.searchsorted(offsets, start, "right") - 1
        chunks = range(first * CHUNK_SIZE, np.searchsorted(offsets, stop) * CHUNK_SIZE, CHUNK_SIZE)
        parts = [values[i : i + CHUNK_SIZE][rows[i : i + CHUNK_SIZE]] for i in chunks]
        return np.concatenate([values[:0], *parts])[start - offsets[first] : stop - offsets[first]]

    return _derive_array(values, int(offsets[-1]), read_slice)


def add_offsets(values: Array, indices: Sequence[int], offsets: Sequence[float]) -> Array:
    """Add each of `offsets` to all values from its index in the sorted `indices` onwards."""
    starts, totals = np.array(indices), np.cumsum([0.0, *offsets])

    def read_slice(start: int, stop: int) -> Array:
        counts = np.searchsorted(starts, np.arange(start, stop), "right")
        shifted: Array = values[start:stop] + totals[counts]
        return shifted

    return _derive_array(values, values.size, read_slice) if indices else values


def insert_gaps(values: Array, indices: IntArray, counts: IntArray) -> Array:
    """Insert `counts` NaN values before each of the sorted `indices`."""
    totals = np.cumsum([0, *counts])
    gap_starts, resume_indices = indices + totals[:-1], np.append(0, indices)

    def read_slice(start: int, stop: int) -> Array:
        result = np.full(stop - start, np.nan)
        gaps = np.searchsorted(gap_starts, np.arange(start, stop), "right")
        sources = np.arange(start, stop) - totals[gaps]
        if (is_sample := sources >= resume_indices[gaps]).any():
            first, last = sources[is_sample][[0, -1]].tolist()
            result[is_sample] = values[first : last + 1]
        return result

    return _derive_array(values, values.size + int(totals[-1]), read_slice)


def find_true_span(mask: BoolArray) -> slice:
    """Return the slice from the first to the last True of `mask`, which is empty if it has none."""
    chunks = list(iterate_chunks(mask.size))
    starts = (c.start + int(part.argmax()) for c in chunks if (part := mask[c]).any())
    stops = (c.stop - int(part.argmax()) for c in chunks[::-1] if (part := mask[c][::-1]).any())
    return slice(next(starts, 0), next(stops, 0))
