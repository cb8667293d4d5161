"""The CSV writer: one header row, then numbers that read back exactly."""

import csv
from collections.abc import Buffer
from itertools import zip_longest
from pathlib import Path

import numpy as np

from evrig_core.arrays import FloatArray
from evrig_core.threads import map_in_threads
from recordings.channels import Edges, LazyArray, Sampled, iterate_chunks
from recordings.formats.chunked import MAX_THREAD_COUNT
from recordings.formats.text.cells import escape_formula
from recordings.formats.text.header_patterns import (
    EDGE_TIMES,
    NATIVE_COUNTER,
    NATIVE_TIME,
    is_axis_name,
)
from recordings.recording import Recording
lazy from recordings.formats.text.kernels import formatter

CHUNK_VALUES = 1 << 14  # larger arrays are not reused by the allocator, and cause page faults
MAX_INTERPRETED_VALUES = 500_000  # Python formats these in the time that numba takes to load


def save_csv(recording: Recording, path: Path) -> list[str]:
    """Write each time base followed by its channels, then the edge times; return the warnings."""
    groups: dict[object, list[tuple[str, FloatArray]]] = {}
    for name, channel in recording.sampled_channels.items():
        group = groups.setdefault(channel.time_base, [_build_axis(channel)])
        group.append((_format_header(name, channel.unit), channel.values))
    columns = [*group for group in groups.values()]
    for name, edges in recording.channels.items():
        if isinstance(edges, Edges):
            columns.append((_format_header(name, EDGE_TIMES), edges.times_s))
    headers, arrays = zip(*columns, strict=True)
    # Without a byte-order mark, Excel reads UTF-8 as the local code page and garbles m/s².
    encoding = "utf-8" if "".join(headers).isascii() else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, lineterminator="\n").writerow(headers)
    is_large = sum(map(len, arrays)) > MAX_INTERPRETED_VALUES
    chunks = iterate_chunks(max(map(len, arrays)), CHUNK_VALUES // len(arrays) + 1)
    parts = ([array[chunk] for array in arrays] for chunk in chunks)
    with path.open("ab") as output:
        output.writelines(
            map_in_threads(format_compiled, parts, MAX_THREAD_COUNT)
            if is_large
            else map(_format_interpreted, parts)
        )
    metadata = {
        "nameplate": recording.nameplate.model_dump(exclude_defaults=True),
        "ground truth": recording.truth,
        "marks of clipped or lost samples": recording.marks,
    }
    names = " or the ".join(name for name, value in metadata.items() if value)
    return [f"CSV cannot store the {names}; use .nc, .mat or .wav"] if names else []


def _format_header(name: str, unit: str) -> str:
    """Return `name [unit]`. With no unit, `[-]` protects a name that could be misread."""
    unit = unit.replace("[", "(").replace("]", ")")
    is_plain = name[:1].isalpha() and name.replace("_", "").replace(" ", "").isalnum()
    if is_plain and not unit and not is_axis_name(name):
        return name
    return escape_formula(" ".join(f"{name} [{unit or '-'}]".splitlines()))


def _build_axis(channel: Sampled) -> tuple[str, FloatArray]:
    """Return the header and the values of the time column of `channel`."""
    indices = LazyArray(len(channel), np.arange)
    if channel.stamps_s is not None:
        return NATIVE_TIME, channel.stamps_s
    if (rate_hz := channel.rate_hz) is None:
        return NATIVE_COUNTER, indices
    return NATIVE_TIME, indices.map(lambda index: channel.start_s + index / rate_hz)


def _format_interpreted(columns: list[FloatArray]) -> bytes:
    """Return rows with the shortest text that reads back as each value: 0.1, not 0.100000001."""
    cells = (
        values.astype(str).tolist() if values.dtype == np.float32 else map(repr, values.tolist())
        for values in columns
    )
    return ("\n".join(map(",".join, zip_longest(*cells, fillvalue=""))) + "\n").encode()


def format_compiled(columns: list[FloatArray]) -> Buffer:
    """Return the same rows as `_format_interpreted`, but without a trailing `.0`."""
    row_counts = np.array([len(column) for column in columns])
    values = np.empty((len(columns), row_counts.max()))
    for row, column in zip(values, columns, strict=True):
        row[: len(column)] = column
    is_single = np.array([column.dtype == np.float32 for column in columns])
    text = np.empty(values.size * formatter.MAX_CELL_BYTES + formatter.OVERRUN_BYTES, np.uint8)
    parts = np.empty((*values.shape, 4), np.int64)
    byte_count = formatter.format_rows(values, row_counts, is_single, parts, text)
    return _format_interpreted(columns) if byte_count < 0 else text[:byte_count].data
