"""Buffering of long channels in a temporary file."""

import os
from array import array
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self
from weakref import WeakKeyDictionary
lazy import tempfile

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evrig_core.errors import InputError
from recordings.channels import Channel, Edges, LazyArray, Sampled
from recordings.recording import Recording, merge_metadata

MAX_BUFFERED_BYTES = 16 << 20  # in memory, before the temporary file is created
MAX_BUFFERED_BLOCKS = 4096  # whose metadata is not yet merged

# One file for each stack, because a file for each channel could exceed the descriptor limit.
_files: WeakKeyDictionary[ExitStack, Any] = WeakKeyDictionary()


class ArraySpool:
    """A growing 1-D array of `dtype`, whose chunks lie anywhere in the binary `file`."""

    def __init__(self, file: IO[bytes], dtype: DTypeLike) -> None:
        self._file: Any = file
        self._dtype = np.dtype(dtype)
        self._byte_offsets = array("q")  # of each chunk in the file
        self._start_indices = array("q", [0])  # of each chunk in the array, and the size
        self._other_dtypes: dict[int, np.dtype[Any]] = {}  # by chunk

    @classmethod
    def from_stack(cls, stack: ExitStack, dtype: DTypeLike, directory: str | None = None) -> Self:
        """Create a spool in a temporary file, which is deleted when `stack` closes."""
        if stack not in _files:
            _files[stack] = stack.enter_context(
                tempfile.SpooledTemporaryFile(MAX_BUFFERED_BYTES, dir=directory)  # noqa: SIM115
            )
        return cls(_files[stack], dtype)

    def __len__(self) -> int:
        return self._start_indices[-1]

    def append(self, values: NDArray[Any]) -> None:
        """Write `values` to the file, and add them at the end."""
        self.add_extent(self._file.seek(0, os.SEEK_END), len(values), self._dtype)
        self._file.write(np.ascontiguousarray(values, self._dtype).data)

    def add_extent(self, byte_offset: int, size: int, dtype: np.dtype[Any]) -> None:
        """Add the `size` values of `dtype` that the file already holds at `byte_offset`."""
        if dtype != self._dtype:
            self._other_dtypes[len(self._byte_offsets)] = dtype
        self._byte_offsets.append(byte_offset)
        self._start_indices.append(self._start_indices[-1] + size)

    def to_array(self) -> LazyArray:
        """Return the values appended so far."""
        return LazyArray(len(self), self._read_slice)

    def _read_slice(self, start: int, stop: int) -> NDArray[Any]:
        values = remaining = np.empty(stop - start, self._dtype)
        while remaining.size:
            position = stop - remaining.size
            chunk = bisect_right(self._start_indices, position) - 1
            dtype = self._other_dtypes.get(chunk, self._dtype)
            skipped_bytes = (position - self._start_indices[chunk]) * dtype.itemsize
            self._file.seek(self._byte_offsets[chunk] + skipped_bytes)
            part = remaining[: self._start_indices[chunk + 1] - position]
            if dtype is self._dtype:
                self._file.readinto(part.data.cast("B"))
            else:
                part[:] = np.frombuffer(self._file.read(part.size * dtype.itemsize), dtype)
            remaining = remaining[part.size :]
        return values


def spool_blocks(blocks: Iterable[Recording], directory: Path, stack: ExitStack) -> Recording:
    """Join consecutive blocks into a recording whose samples are buffered in `directory`."""
    first = Recording({})
    values: dict[str, ArraySpool] = {}
    times_s: dict[str, ArraySpool] = {}
    metadata: list[Recording] = []
    for block in blocks:
        if not metadata:
            first = block
            times_s = {
                name: ArraySpool.from_stack(stack, np.float64, str(directory)) for name in block
            }
            values = {
                n: ArraySpool.from_stack(stack, c.values.dtype)
                for n, c in block.sampled_channels.items()
            }
        if block.channels.keys() != first.channels.keys():
            raise InputError(f"the channels change at {block.start_s:g} s")
        for name, channel in block.channels.items():
            initial = first[name]
            if isinstance(channel, Sampled) and isinstance(initial, Sampled):
                check_continuity(name, channel, initial, len(values[name]))
                values[name].append(channel.values)
            elif type(channel) is not type(initial):
                raise InputError(f"{name} changes its kind at {block.start_s:g} s")
            if isinstance(channel, Edges) or channel.stamps_s is not None:
                times_s[name].append(channel.times_s)
        append_metadata(metadata, replace(block, channels={}, span_s=(block.start_s, block.stop_s)))
    if not metadata:
        raise InputError("there is no block to write")
    channels: dict[str, Channel] = {}
    for name, channel in first.channels.items():
        if isinstance(channel, Edges):
            channels[name] = Edges(times_s[name].to_array())
        else:
            stamps_s = None if channel.stamps_s is None else times_s[name].to_array()
            channels[name] = replace(channel, values=values[name].to_array(), stamps_s=stamps_s)
    return merge_metadata(metadata, channels)


def append_metadata(metadata: list[Recording], block: Recording) -> None:
    """Append `block`, which has no channels, and merge a long list to bound its memory."""
    metadata.append(block)
    if len(metadata) > MAX_BUFFERED_BLOCKS:
        metadata[:] = [merge_metadata(metadata)]


def check_continuity(name: str, channel: Sampled, initial: Sampled, sample_count: int) -> None:
    """Check that `channel` continues the `sample_count` samples that began with `initial`."""
    if (channel.rate_hz, channel.unit) != (initial.rate_hz, initial.unit):
        raise InputError(f"{name} changes its rate or unit at {channel.start_s:g} s")
    if initial.rate_hz and len(channel):
        expected_s = initial.start_s + sample_count / initial.rate_hz
        if abs(channel.start_s - expected_s) * initial.rate_hz > 0.5:
            raise InputError(
                f"the blocks do not follow each other: {name} stops at {expected_s:g} s "
                f"and resumes at {channel.start_s:g} s"
            )
