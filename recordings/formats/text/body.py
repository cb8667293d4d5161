"""The body of a table: data rows, and the empty rows, segment headers and footer among them."""

import io
import re
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from evrig_core.arrays import Float64Array, IntArray
from evrig_core.errors import InputError
from recordings.formats.chunked import iterate_values
from recordings.formats.text.cells import (
    COMMENT,
    EMPTY_VALUE,
    SPREADSHEET_ERROR,
    LineKind,
    is_number,
)
from recordings.formats.text.layout import Layout
from recordings.formats.text.rows import Chunk, RowParser, is_filled
from recordings.formats.text.time_columns import MAX_FOOTER_ROWS
from recordings.spool import ArraySpool

MAX_PREAMBLE_LINES = 10_000
MAX_FOOTER_LINES = 100
MAX_BUFFERED_VALUES = 1 << 23  # 64 MiB; a larger table is moved to a temporary file
TAIL_LENGTH = 1 << 14  # bytes kept for the truncation check
DATA_ROW = re.compile(rf"[-+]?[.,]?\d|{SPREADSHEET_ERROR}")
SUMMARY_TITLE = re.compile(r"(?i)\W*(average|avg|mean|total|sum|summary|statistics|mittelwert)")


@dataclass(slots=True)
class TextBlock:
    """Consecutive lines that are not data: a segment's header, or the footer."""

    row: int  # the number of data rows above
    line_number: int
    error: str  # why the first line is not data
    lines: list[str] = field(default_factory=list)


class Body:
    """Accumulates the chunks of one table.

    If `marks_empty_rows` is true, an empty row is a missing sample; otherwise it is skipped.
    """

    def __init__(
        self,
        layout: Layout,
        stack: ExitStack,
        byte_count: int,
        encoding: str,
        *,
        marks_empty_rows: bool,
    ) -> None:
        self.parser = RowParser(layout)
        self.row_count = 0
        self.text_blocks: list[TextBlock] = []
        self.has_empty_cells = np.zeros(len(layout.columns), bool)
        self._tail, self._encoding = b"", encoding
        self._layout, self._stack, self._marks_empty_rows = layout, stack, marks_empty_rows
        capacity = min(MAX_BUFFERED_VALUES // len(layout.columns), byte_count + 1)
        self._buffer = np.empty((len(layout.columns), capacity))
        self._buffered_count = 0
        self._spools: list[ArraySpool] = []
        self._line_number = layout.first_line + 1
        self._validated_count = 0  # of `text_blocks`
        self._pending_kinds = np.empty(0, np.uint8)  # of the lines after the last data row
        # The number of empty rows that follow every data row, once it is known.
        self._row_spacing = None if marks_empty_rows else 0

    def append(self, chunk: Chunk) -> None:
        """Add the next lines of the file."""
        if chunk.is_plain and self._row_spacing is not None and not self._pending_kinds.size:
            values = chunk.values
        else:
            values = self._complete_rows(chunk)
            self.has_empty_cells |= ~is_filled(values).all(axis=1)
        self._store_rows(values)
        self._line_number += chunk.kinds.size
        self._tail = (self._tail + chunk.data[-TAIL_LENGTH:])[-TAIL_LENGTH:]
        self._validate_text_blocks()

    @property
    def tail(self) -> str:
        """The last lines of the file."""
        return self._decode_text(self._tail)

    def _decode_text(self, data: bytes) -> str:
        return io.TextIOWrapper(io.BytesIO(data), self._encoding, errors="replace").read()

    def _complete_rows(self, chunk: Chunk) -> Float64Array:
        """Parse the remaining lines of `chunk`, note its text blocks, and return its rows."""
        data, values, kinds, _ = chunk
        errors = {}
        unparsed = np.flatnonzero(kinds == LineKind.OTHER).tolist()
        lines = self._decode_text(data).split("\n") if unparsed else []
        for index in unparsed:
            kinds[index], result = self.parser.parse_line(lines[index], self._line_number + index)
            if isinstance(result, list):
                values[:, index] = result
            elif not COMMENT.match(lines[index]):
                errors[index] = self._describe_cell(lines[index], self._line_number + index, result)
        is_data = kinds == LineKind.DATA
        values = values if is_data.all() else values[:, is_data]
        rows = np.cumsum(is_data) - is_data if errors else None
        if self._marks_empty_rows and (missing := self._count_missing_rows(kinds)).any():
            values = np.insert(values, np.arange(missing.size).repeat(missing), EMPTY_VALUE, axis=1)
            rows = None if rows is None else rows + np.append(0, missing.cumsum())[rows]
        for index, error in errors.items():
            row = self.row_count + int(rows[index])  # type: ignore[index]
            if not self.text_blocks or self.text_blocks[-1].row != row:
                self.text_blocks.append(TextBlock(row, self._line_number + index, error))
            self.text_blocks[-1].lines.append(lines[index])
        return values

    def build_columns(self) -> list[Float64Array]:
        """Return the columns. Any last text block that is not a segment header is the footer."""
        if not self.row_count:
            raise InputError(self.text_blocks[0].error if self.text_blocks else "no data rows")
        if footer := self.text_blocks[self._validated_count :]:
            if sum(len(block.lines) for block in footer) > min(
                MAX_FOOTER_LINES, self.row_count + 2
            ):
                raise InputError(footer[0].error)
            self.row_count = footer[0].row
        if self._spools:
            self._flush_buffer()
            return [spool.to_array() for spool in self._spools]
        values = self._buffer[:, : self._buffered_count]
        return list(values.copy() if 2 * values.size < self._buffer.size else values)

    @property
    def segment_headers(self) -> list[TextBlock]:
        """The text blocks that repeat the table's header."""
        return self.text_blocks[: self._validated_count]

    def _describe_cell(self, line: str, line_number: int, column: int) -> str:
        """Return the message for an invalid cell; raise it if `line` is evidently a data row."""
        row = self._layout.dialect.split_line(line)
        cell, is_clock = row[column], column in self._layout.clock_columns
        error = f"line {line_number}, column {column + 1}: {cell[:40]!r} is not a "
        if is_clock or column in self._layout.cell_units:
            error += "time of day" if is_clock else f"number in {self._layout.cell_units[column]}"
        else:
            mark = self._layout.dialect.decimal
            error += f"number where the decimal mark is {mark!r}" if is_number(cell) else "number"
        # A plain number below a clock column is the start of a row of statistics.
        if (DATA_ROW.match(row[0]) and not (is_clock and is_number(cell))) or "\0" in line:
            raise InputError(error)
        return error

    def _count_missing_rows(self, kinds: NDArray[np.uint8]) -> IntArray:
        """Return the number of missing samples before each data row of a chunk."""
        kinds = np.append(self._pending_kinds, kinds)
        data_lines = np.flatnonzero(kinds == LineKind.DATA)
        self._pending_kinds = kinds[data_lines[-1] + 1 :] if data_lines.size else kinds
        is_empty = kinds == LineKind.EMPTY_ROW
        is_empty |= (kinds == LineKind.BLANK) & (self._layout.columns == [0])
        counts, text_counts = (
            np.diff(mask.cumsum()[data_lines], prepend=0) if mask.any() else 0 * data_lines
            for mask in (is_empty, kinds == LineKind.OTHER)
        )
        if self._row_spacing is None:
            self._row_spacing = int(counts[1:].min()) if counts.size > 2 else 0
        # Empty lines next to a comment or a segment header are only formatting.
        return np.where(
            text_counts, 0, (counts - self._row_spacing).clip(0) // (self._row_spacing + 1)
        )

    def _store_rows(self, values: Float64Array) -> None:
        self.row_count += values.shape[1]
        while values.size:
            if self._buffered_count == self._buffer.shape[1]:
                self._flush_buffer()
            free = self._buffer[:, self._buffered_count :][:, : values.shape[1]]
            free[:], values = values[:, : free.shape[1]], values[:, free.shape[1] :]
            self._buffered_count += free.shape[1]

    def _flush_buffer(self) -> None:
        self._spools = self._spools or [
            ArraySpool.from_stack(self._stack, np.float64) for _ in self._buffer
        ]
        for spool, values in zip(self._spools, self._buffer, strict=True):
            for part in iterate_values(values[: self._buffered_count]):
                spool.append(part)
        self._buffered_count = 0

    def _validate_text_blocks(self) -> None:
        """Accept each text block that begins a segment; reject one that cannot be the footer."""
        names = {(j, name) for j in self._layout.columns if (name := self._layout.header[j])}
        for block in self.text_blocks[self._validated_count :]:
            rows_below = self.row_count - block.row
            last_rows = map(self._layout.dialect.split_line, block.lines[-3:])
            if rows_below and names and any(names.issubset(enumerate(row)) for row in last_rows):
                self._validated_count += 1
                continue
            max_rows = MAX_FOOTER_ROWS if SUMMARY_TITLE.match(block.lines[0]) else 0
            if rows_below > max_rows or len(block.lines) > MAX_PREAMBLE_LINES:
                raise InputError(block.error)
            return
