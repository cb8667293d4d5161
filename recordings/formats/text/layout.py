"""Detection of a table's layout from the first lines of a file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from evrig_core.errors import InputError
from recordings.channels import MAX_CHANNELS
from recordings.formats.text import cells as syntax
from recordings.formats.text import header_patterns as patterns
from recordings.formats.text.cells import (
    CLOCK,
    Dialect,
)
from recordings.formats.text.first_rows import (
    TEXT,
    VALUE,
    classify_cells,
    find_first_line,
    find_longest_run,
    include_invalid_rows,
    is_data_row,
    transpose_types,
)
from recordings.formats.text.header import find_header, find_labels, is_sparse_channel
from recordings.formats.text.header_patterns import is_axis_name
from recordings.formats.text.preamble import Preamble, clear_cells
from recordings.formats.text.separators import detect_separator, strip_cell_units

END_OF_HEADER = re.compile(r"(?i)\W*end.of.header")


@dataclass(frozen=True, slots=True)
class Layout:
    """The structure of a table. Lines and columns are indexed from 0."""

    dialect: Dialect
    first_line: int
    rows: list[list[str]]  # the first data rows
    columns: list[int]  # numeric, or named and empty in `rows`
    clock_columns: list[int]  # those of `columns` that hold a time of day
    cell_units: dict[int, str]  # for those whose cells include a unit, as "1.5 ms" does
    empty_columns: list[int]  # an empty first column; text in it marks a line as not data
    header: list[str]
    is_native: bool  # written by evrig, so every column but the time columns is a channel
    labels: dict[int, tuple[str, str]]  # the name and the unit of each of `columns`
    preamble: Preamble


def detect_layout(lines: Sequence[str]) -> Layout | None:
    """Return the layout of a file that begins with `lines`, or None if they hold no table."""
    separator = detect_separator(lines)
    rows = [Dialect(separator).split_line(line) for line in lines]
    width = max(map(len, rows), default=0)
    if width > MAX_CHANNELS:
        limit = f"{width:,} columns exceeds the limit of {MAX_CHANNELS:,}"
        raise InputError(f"{limit}; each sample must have its own row")
    cell_units = strip_cell_units(rows)
    types = [classify_cells(line, row).ljust(width) for line, row in zip(lines, rows, strict=True)]
    is_header = False
    for i in reversed(range(len(lines))):
        is_header = bool(END_OF_HEADER.match(lines[i])) or (is_header and types[i][0] == TEXT)
        types[i] = TEXT * width if is_header else types[i]
    if not (run := find_longest_run(types)):
        return None
    column_types = transpose_types([types[i] for i in run])
    numeric = [j for j, column in enumerate(column_types) if 2 * column.count(VALUE) > len(run)]
    empty = [0] if numeric[0] and not column_types[0][:3].strip() else []
    first = find_first_line(rows, types, run, numeric, empty)
    first = include_invalid_rows(rows, types, first, numeric)
    body = [i for i in range(first, run[-1] + 1) if is_data_row(types[i], numeric, empty)]
    if not body:
        return None
    data = [rows[i] for i in body]
    dialect = Dialect(
        separator, syntax.detect_decimal_mark([*r for r in data[:40] + data[40:][-40:]])
    )
    header_index, header, units = find_header(lines[:first], dialect, numeric, width)
    header += [""] * (width - len(header))
    column_types = transpose_types([types[i].ljust(len(header)) for i in body])
    is_native = header[0] in patterns.NATIVE_AXES or header[0].endswith(f"[{patterns.EDGE_TIMES}]")
    columns = [
        j
        for j in range(len(header))
        if j in numeric or is_sparse_channel(j, column_types, header, is_native)
    ]
    empty = [j for j in empty if not header[j] or is_axis_name(header[j])]
    side_rows = [clear_cells(rows[i], columns) for i in body[:60] if TEXT in types[i]]
    preamble = Preamble(lines[:first], dialect, side_rows, columns, header_index)
    labels = find_labels(header, units, columns, preamble, is_native)
    clocks = [j for j in numeric if any(CLOCK.fullmatch(row[j]) for row in data[:3] if row[j:])]
    labels |= {j: (labels[j][0], unit) for j, unit in cell_units.items() if j in columns}
    return Layout(
        dialect,
        first,
        data,
        columns,
        clocks,
        cell_units,
        empty,
        header,
        is_native,
        labels,
        preamble,
    )
