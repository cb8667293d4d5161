"""Channels: sampled signals and event times, in memory or still in a file."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evrig_core.arrays import Float64Array, FloatArray
from evrig_core.errors import InputError

CHUNK_SIZE = 1 << 18  # samples; fits the processor's cache
MAX_VALUE_COUNT = 1 << 29  # in memory at once: 4 GiB of float64
MAX_CHANNELS = 4096  # in a table, or in the arrays of a file
_FLOAT_TYPES = np.dtype(np.float32), np.dtype(np.float64)


def count_samples_before(time_s: float, rate_hz: float) -> int:
    """Count the samples at 0, 1 / `rate_hz`, ... before `time_s`, with a tolerance for rounding.

    Every Source delimits its blocks with this, so that they join without a gap or an overlap.
    """
    return math.ceil(time_s * rate_hz - 1e-4)


def iterate_chunks(size: int, chunk_size: int = CHUNK_SIZE) -> Iterator[slice]:
    """Yield consecutive slices of at most `chunk_size` elements that cover `size` elements."""
    return (slice(start, min(start + chunk_size, size)) for start in range(0, size, chunk_size))


def check_value_count(count: float, advice: str = "") -> None:
    """Raise InputError, with `advice` appended, if `count` values are too many for memory."""
    if count > MAX_VALUE_COUNT:
        raise InputError(f"{count:,.0f} values is past the limit of {MAX_VALUE_COUNT:,}{advice}")


@dataclass(frozen=True, eq=False)
class LazyArray(Any):  # type: ignore[misc]  # type checkers accept it in place of an ndarray
    """A 1-D array that is read on demand, so that a file format can stream from disk.

    It may be the `values` or `stamps_s` of a `Sampled` that a format returns. An index or a
    contiguous slice reads those elements, and `numpy.asarray` reads all. Recordings and blocks
    that users receive never contain one.

    Parameters
    ----------
    size : int
        Number of elements.
    read_slice : callable
        `read_slice(start, stop)` returns an ndarray of `stop - start` elements, possibly none.
    """

    size: int
    read_slice: Callable[[int, int], NDArray[Any]]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, key: int | slice) -> Any:
        indices = range(self.size)[key]
        if isinstance(indices, int):
            return self.read_slice(indices, indices + 1)[0]
        if indices.step != 1:
            raise IndexError(f"a LazyArray takes only contiguous slices, got {key}")
        check_value_count(len(indices), " to load at once; read shorter blocks")
        return self.read_slice(indices.start, indices.start + len(indices))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __mul__(self, gain: float) -> LazyArray:
        return self.map(lambda values: values * gain)

    def map(self, function: Callable[[NDArray[Any]], NDArray[Any]]) -> LazyArray:
        """Return a LazyArray that applies the elementwise `function` to each slice read."""
        return LazyArray(self.size, lambda start, stop: function(self.read_slice(start, stop)))

    def read_ahead(self, page_size: int) -> LazyArray:
        """Return a LazyArray that reads `page_size` elements at once for consecutive slices."""
        page, page_start, last_stop = np.empty(0), 0, -1

        def read_slice(start: int, stop: int) -> NDArray[Any]:
            nonlocal page, page_start, last_stop
            is_consecutive = start == last_stop > 0 and 0 < 2 * (stop - start) <= page_size
            last_stop = stop
            if not page_start <= start < stop <= page_start + page.size:
                if not is_consecutive:
                    return self.read_slice(start, stop)
                page, page_start = self.read_slice(start, min(start + page_size, self.size)), start
            return page[start - page_start : stop - page_start].copy()

        return LazyArray(self.size, read_slice)


@dataclass(frozen=True, slots=True, eq=False)
class Sampled:
    """A channel of samples. `numpy.asarray` returns its values.

    Parameters
    ----------
    values : ndarray, shape (sample_count,)
        Samples in `unit`. Types other than float32 are converted to float64.
    rate_hz : float or None
        Sample rate [Hz]; None if it is unknown or the timestamps are not uniform.
    unit : str, optional
        Physical unit, such as "g".
    start_s : float, optional
        Time of the first sample [s].
    stamps_s : ndarray, shape (sample_count,), optional
        Non-uniform timestamps [s], as in a logic analyser's list of transitions.

    Raises
    ------
    InputError
        If `values` is not a 1-D real array, or `rate_hz` is not positive and finite.
    """

    values: FloatArray
    rate_hz: float | None = None
    unit: str = ""
    start_s: float = 0.0
    stamps_s: Float64Array | None = None

    def __post_init__(self) -> None:
        if self.rate_hz is not None and not 0 < self.rate_hz < math.inf:
            raise InputError(f"rate_hz must be above 0 Hz, got {self.rate_hz}")
        if isinstance(self.values, LazyArray):
            return
        values = np.asarray(self.values)
        if values.ndim != 1 or values.dtype.kind not in "biuf":
            raise InputError(
                f"values must be a 1-D array of real numbers, got {values.shape} {values.dtype}"
            )
        if values.dtype not in _FLOAT_TYPES:
            values = values.astype(np.float64)
        if values is not self.values:
            object.__setattr__(self, "values", values)

    def __len__(self) -> int:
        return self.values.size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.values, dtype, copy=copy)

    @property
    def has_time_base(self) -> bool:
        """Whether the channel has a sample rate or timestamps."""
        return self.rate_hz is not None or self.stamps_s is not None

    @property
    def time_base(self) -> tuple[object, ...]:
        """A hashable key that is equal for channels that can share a time axis."""
        stamps = None if self.stamps_s is None else self.stamps_s[:].tobytes()
        return len(self), self.rate_hz, self.start_s, stamps

    @property
    def times_s(self) -> Float64Array:
        """Time of each sample [s]. Raises InputError if the channel has no time base."""
        if self.stamps_s is not None:
            return self.stamps_s
        if self.rate_hz is None:
            raise InputError(
                "the file does not state its sample rate; specify rate_hz", parameters=("rate_hz",)
            )
        return self.start_s + np.arange(len(self), dtype=np.float64) / self.rate_hz

    def between(self, start_s: float, stop_s: float) -> Sampled:
        """Return the samples in [`start_s`, `stop_s`) [s], sharing memory with this channel."""
        if self.rate_hz is None:
            indices = slice(bisect_left(self.times_s, start_s), bisect_left(self.times_s, stop_s))
            return replace(self, values=self.values[indices], stamps_s=self.times_s[indices])
        duration_s = self.values.size / self.rate_hz
        start = count_samples_before(min(max(start_s - self.start_s, 0), duration_s), self.rate_hz)
        stop = count_samples_before(min(max(stop_s - self.start_s, 0), duration_s), self.rate_hz)
        first_s = self.start_s + start / self.rate_hz
        return Sampled(self.values[start:stop], self.rate_hz, self.unit, first_s)


@dataclass(frozen=True, slots=True, eq=False)
class Edges:
    """A channel of events, such as crank teeth, tacho pulses or rising cam edges.

    Parameters
    ----------
    times_s : array_like, shape (edge_count,)
        Event times [s], in increasing order.
    """

    times_s: Float64Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "times_s", np.asarray(self.times_s, dtype=np.float64))

    def __len__(self) -> int:
        return self.times_s.size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.times_s, dtype, copy=copy)

    def between(self, start_s: float, stop_s: float) -> Edges:
        """Return the events in [`start_s`, `stop_s`) [s], sharing memory with this channel."""
        times_s = self.times_s
        return Edges(times_s[times_s.searchsorted(start_s) : times_s.searchsorted(stop_s)])


type Channel = Sampled | Edges


class Mark(NamedTuple):
    """An interval of invalid data. The samples of a gap are NaN, which preserves the time base.

    Parameters
    ----------
    kind : {"gap", "clipped"}
        Whether samples are missing or beyond the input range.
    start_s, stop_s : float
        Limits of the interval [s].
    channel : str, optional
        Name of the affected channel. By default, all channels.
    """

    kind: Literal["gap", "clipped"]
    start_s: float
    stop_s: float
    channel: str | None = None
