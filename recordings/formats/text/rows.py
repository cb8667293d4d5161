"""Parsing of the lines below the header, a chunk of text at a time."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evrig_core.arrays import BoolArray, Float64Array
from evrig_core.errors import InputError
from evrig_core.threads import map_in_threads
from recordings.formats.chunked import MAX_THREAD_COUNT
from recordings.formats.text.cells import (
    EMPTY_BITS,
    EMPTY_VALUE,
    NON_FINITE_VALUES,
    QUANTITY,
    SPACES,
    ColumnRole,
    LineKind,
    is_number,
)
from recordings.formats.text.clocks import parse_clock
from recordings.formats.text.header_patterns import find_unit_ratio
from recordings.formats.text.layout import Layout
lazy from recordings.formats.text.kernels.parser import parse_lines

MAX_LINE_LENGTH = 1 << 20
CHUNK_LENGTH = 1 << 20
# Loading the compiled parser takes as long as NumPy takes for this many bytes, so a process loads
# it only once it has that much to parse. Python takes PYTHON_COST times as long as NumPy.
INTERPRETED_BYTES = 56 << 20
PYTHON_COST = 20

_remaining_budget = INTERPRETED_BYTES


class Chunk(NamedTuple):
    """Consecutive lines. Those of kind OTHER have no values yet."""

    data: bytes
    values: Float64Array  # shape (column_count, line_count)
    kinds: NDArray[np.uint8]
    is_plain: bool = False  # every line has a number in every column


def is_filled(values: Float64Array) -> BoolArray:
    """Return which of the parsed `values` come from a cell that is not empty."""
    return np.not_equal(values.view(np.uint64), EMPTY_BITS)


class RowParser:
    """Converts lines to the values of `layout.columns`."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._dialect = layout, layout.dialect
        # An extra separator pushes a number into the unnamed column after the last.
        self._overflow = [j for j in [layout.columns[-1] + 1] if not any(layout.header[j : j + 1])]
        self._roles = np.full(layout.columns[-1] + 2, ColumnRole.IGNORED, np.uint8)
        self._roles[layout.empty_columns + self._overflow] = ColumnRole.RESERVED
        self._roles[layout.columns] = ColumnRole.NUMBER
        self._roles[layout.clock_columns] = ColumnRole.CLOCK
        parsers = {j: partial(self._parse_quantity, unit) for j, unit in layout.cell_units.items()}
        self._parsers = [
            parse_clock if j in layout.clock_columns else parsers.get(j, self._dialect.parse_number)
            for j in layout.columns
        ]

    def parse_line(self, line: str, line_number: int) -> tuple[LineKind, list[float] | int]:
        """Return the kind of `line` and its values, or else the index of its first invalid cell."""
        row, columns = self._dialect.split_line(line), self._layout.columns
        cell_count = len(row)
        row += [""] * (columns[-1] + 2 - cell_count)
        values = []
        for j, parse in zip(columns, self._parsers, strict=True):
            if (value := parse(row[j]) if row[j] else EMPTY_VALUE) is None:
                return LineKind.OTHER, j
            values.append(value)
        for j in self._layout.empty_columns:
            if row[j] and not is_number(row[j]):
                return LineKind.OTHER, j
        if not any(row[j] for j in columns):
            return LineKind.EMPTY_ROW if cell_count > 1 else LineKind.BLANK, values
        is_short = self._dialect.separator == SPACES and cell_count <= columns[-1]
        if is_short or any(is_number(row[j]) for j in self._overflow):
            raise InputError(f"line {line_number} has {cell_count} cells, unlike the others")
        return LineKind.DATA, values

    def iterate_chunks(self, texts: Iterator[bytes], byte_count: int) -> Iterator[Chunk]:
        """Parse `texts`, about `byte_count` bytes in all, in the quickest available way."""
        global _remaining_budget
        for data in texts:
            chunk, cost, size = None, 1, max(byte_count, len(data))
            if size <= _remaining_budget:
                data = _normalise_line_ends(data)
                chunk = self._parse_with_numpy(data)
            if not chunk and PYTHON_COST * size <= _remaining_budget:
                kinds = np.full(data.count(b"\n", 0, -1) + 1, LineKind.OTHER, np.uint8)
                chunk = Chunk(data, np.empty((len(self._parsers), kinds.size)), kinds)
                cost = PYTHON_COST
            if not chunk:
                _remaining_budget = 0
                yield self._parse_with_kernel(data)
                yield from map_in_threads(self._parse_with_kernel, texts, MAX_THREAD_COUNT)
                return
            _remaining_budget -= cost * len(data)
            byte_count -= len(data)
            yield chunk

    def _parse_with_numpy(self, data: bytes) -> Chunk | None:
        """Parse `data` if every cell of every line is a plain number; else return None."""
        separator, decimal = self._dialect
        is_plain = (self._roles[:-1] == ColumnRole.NUMBER).all() and not self._layout.cell_units
        if not is_plain or data.isspace():
            return None
        with suppress(ValueError):
            # The marks are swapped, so that the wrong one is invalid.
            text = data if decimal == "." else data.translate(bytes.maketrans(b".,", b",."))
            lines = text.decode("ascii").removesuffix("\n").split("\n")
            delimiter = None if separator == SPACES else separator
            values = np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2).T
            if values.shape == (len(self._parsers), len(lines)):
                return Chunk(data, values, np.full(len(lines), LineKind.DATA, np.uint8), True)
        return None

    def _parse_with_kernel(self, data: bytes) -> Chunk:
        text = np.frombuffer(data if data.endswith(b"\n") else data + b"\n", np.uint8)
        is_newline = text == ord("\n")
        if b"\r" in data and ((text[:-1] == ord("\r")) > is_newline[1:]).any():
            return self._parse_with_kernel(_normalise_line_ends(data))
        separator, decimal = map(ord, self._dialect)
        kinds = np.empty(np.count_nonzero(is_newline), np.uint8)
        values = np.empty((len(self._parsers), kinds.size))
        is_plain = parse_lines(text, separator, decimal, self._roles, values, kinds)
        if self._layout.cell_units:
            kinds[:], is_plain = LineKind.OTHER, False
        return Chunk(data, values, kinds, is_plain)

    def _parse_quantity(self, unit: str, cell: str) -> float | None:
        """Return a cell such as "1.5 ms" in `unit`. Only zero may omit its unit."""
        if cell.lower() in NON_FINITE_VALUES or is_number(cell):
            value = self._dialect.parse_number(cell)
            return None if value and np.isfinite(value) else value
        match = QUANTITY.fullmatch(cell)
        value = self._dialect.parse_number(match[1]) if match else None
        ratio = find_unit_ratio(match[2], unit) if match else None
        return None if value is None or ratio is None else value * ratio


def _normalise_line_ends(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def iterate_lines[S: (str, bytes)](file: IO[S]) -> Iterator[S]:
    """Yield the rest of `file` in complete lines, about CHUNK_LENGTH at a time."""
    while text := file.read(CHUNK_LENGTH):
        if len(remainder := file.readline(MAX_LINE_LENGTH)) == MAX_LINE_LENGTH:
            raise InputError(f"a line exceeds the limit of {MAX_LINE_LENGTH:,} characters")
        yield text + remainder
