"""The generic reader for text tables, on which the readers of vendors' layouts build."""

import codecs
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from evrig_core.errors import InputError
from evrig_core.filesystem import detect_encoding
from recordings.formats import ReadContext
from recordings.formats.chunked import find_true_span, map_values, select_values
from recordings.formats.text.body import MAX_PREAMBLE_LINES, Body
from recordings.formats.text.cells import SPACES, is_number
from recordings.formats.text.clocks import convert_clock
from recordings.formats.text.columns import build_recording
from recordings.formats.text.footer import check_truncation, count_summary_rows
from recordings.formats.text.header_patterns import EDGE_TIMES, NATIVE_AXES, is_axis_name
from recordings.formats.text.layout import Layout, detect_layout
from recordings.formats.text.preamble import Preamble
from recordings.formats.text.rows import is_filled, iterate_lines
from recordings.formats.text.time_columns import Column, classify_columns
from recordings.recording import Recording

MAX_HEAD_BYTES = 1 << 20
# Characters and lines from which the layout is detected, until the result is conclusive.
HEAD_SIZES = (1 << 14, 120), (MAX_HEAD_BYTES, 300), (MAX_HEAD_BYTES, MAX_PREAMBLE_LINES + 200)


class NoTableError(InputError):
    """The text holds no table of numbers."""


@dataclass(slots=True)
class Table:
    """A parsed table, which a vendor's format may adjust before it builds the recording.

    Attributes
    ----------
    columns : list of Column
    preambles : mapping of int to Preamble
        The settings of each segment by its first row, starting with row 0.
    skipped : list of str
        The columns and rows that were left out, each with the reason.
    """

    columns: list[Column]
    preambles: Mapping[int, Preamble]
    skipped: list[str]

    def build_recording(self, rate_hz: float | None) -> Recording:
        """Convert the columns to channels. `rate_hz` is the caller's sample rate [Hz]."""
        return build_recording(self.columns, rate_hz, self._find_gap_rows(), self.skipped)

    def _find_gap_rows(self) -> list[int]:
        """Return the first row of each segment whose settings do not show it to be contiguous."""
        column = self.columns[:2][-1]
        index, rows, previous_row = column.number - 1, [], 0
        for row, preamble in list(self.preambles.items())[1:]:
            if preamble.get_rate_hz(index) not in (None, self.preambles[0].get_rate_hz(index)):
                raise InputError(
                    f"the sample rate changes at sample {row + 1}; split the file there"
                )
            elapsed_s = preamble.get_start_s(index) - self.preambles[previous_row].get_start_s(
                index
            )
            if abs(elapsed_s * (column.stated_hz or 0) - (row - previous_row)) > 0.5:
                rows.append(row)
            previous_row = row
        return rows


def load_table(path: Path, context: ReadContext) -> Recording:
    """Read a text table of any supported layout."""
    return read_table(path, context.stack).build_recording(context.rate_hz)


def read_table(path: Path, stack: ExitStack) -> Table:
    """Parse the file `path`. A large table is kept in a temporary file until `stack` closes."""
    with path.open("rb") as file:
        encoding = detect_encoding(file.read(MAX_HEAD_BYTES))
    if not encoding:
        raise InputError("not a kind of file that evrig reads")
    with path.open(encoding=encoding, errors="replace") as text_file:
        return _parse_file(text_file, path.stat().st_size, stack)


def parse_table(text: str, stack: ExitStack) -> Table:
    """Parse `text` as `read_table` parses a file."""
    with io.TextIOWrapper(io.BytesIO(text.encode())) as file:
        return _parse_file(file, len(text), stack)


def _parse_file(file: io.TextIOWrapper, byte_count: int, stack: ExitStack) -> Table:
    layout = _read_layout(file)
    texts, encoding = _open_body(file, layout.first_line)
    # With a time column, a missing sample shows in the timestamps instead.
    body = Body(layout, stack, byte_count, encoding, marks_empty_rows=not _has_axis(layout))
    for chunk in body.parser.iterate_chunks(texts, byte_count):
        body.append(chunk)
    arrays = [select_values(values, slice(body.row_count)) for values in body.build_columns()]
    skipped = [
        f"{name or f'column {j + 1}'} (text)"
        for j, name in enumerate(layout.header)
        if j not in layout.columns
        and (name or not layout.preamble.side_rows or len(layout.preamble.side_rows) > 50)
        and any(any(row[j : j + 1]) for row in layout.rows)
    ]
    if footer := body.text_blocks[len(body.segment_headers) :]:
        skipped.append(f"line {footer[0].line_number} onwards (footer)")
    if summary_count := 0 if layout.is_native else count_summary_rows(arrays):
        skipped.append(f"the last {summary_count} of the rows (means or totals)")
        arrays = [select_values(values, slice(-summary_count)) for values in arrays]
    check_truncation("" if summary_count else body.tail, layout, body.row_count)
    columns = []
    for j, values, has_empty in zip(layout.columns, arrays, body.has_empty_cells, strict=True):
        name, unit = ("time", "s") if j in layout.clock_columns else layout.labels[j]
        filled = map_values(is_filled, values) if has_empty else None
        if filled is not None and not find_true_span(filled).stop and unit != EDGE_TIMES:
            skipped += [] if is_axis_name(name) else [f"{name or f'column {j + 1}'} (empty)"]
            continue
        if j in layout.clock_columns:
            values = convert_clock(values, [row[j] for row in layout.rows if row[j:]])
        stated_hz, start_s = layout.preamble.get_rate_hz(j), layout.preamble.get_start_s(j)
        is_signal = layout.is_native and layout.header[j] not in NATIVE_AXES
        columns.append(Column(values, j + 1, name, unit, stated_hz, start_s, filled, is_signal))
    segments = {block.row: Preamble(block.lines, layout.dialect) for block in body.segment_headers}
    return Table(columns, {0: layout.preamble} | segments, skipped)


def _read_layout(file: io.TextIOWrapper) -> Layout:
    """Detect the layout from as few lines as determine it."""
    for size, line_count in HEAD_SIZES:
        text = file.read(size)
        file.seek(0)
        if re.search(r"[\0-\x08]", text):
            raise InputError("not a kind of file that evrig reads")
        lines = text.split("\n", line_count)
        is_complete = len(lines) <= line_count and len(text) < size
        layout = detect_layout(lines := lines if is_complete else lines[:-1] or lines)
        if is_complete or (layout and _is_conclusive(layout)):
            break
    if layout is None or _is_prose(layout, lines):
        raise NoTableError("no table of numbers was found")
    if "file" in map(str.lower, layout.header) and _has_row_labels(layout):
        raise NoTableError("this is a manifest or another list of files, not a recording")
    return layout


def _open_body(file: io.TextIOWrapper, first_line: int) -> tuple[Iterator[bytes], str]:
    """Return the bytes from line `first_line` on, and their ASCII-compatible encoding."""
    for _ in range(first_line + 1):
        file.readline()
    # Decoding takes as long as parsing, so it is skipped where LF delimits the lines.
    is_direct = "16" not in file.encoding and file.newlines in ("\n", "\r\n")
    file.seek(0)
    source: IO[Any] = cast(IO[bytes], file.buffer) if is_direct else file
    if is_direct and file.encoding == "utf-8-sig":
        source.read(len(codecs.BOM_UTF8))
    for _ in range(first_line):
        source.readline()
    if is_direct:
        return iterate_lines(source), file.encoding.removesuffix("-sig")
    return map(str.encode, iterate_lines(file)), "utf-8"


def _is_conclusive(layout: Layout) -> bool:
    """Return whether the layout has too many numbers for them to be part of a preamble."""
    row_count, cell_count = len(layout.rows), len(layout.rows) * len(layout.columns)
    is_large = row_count >= 60 or (row_count >= 8 and cell_count >= 1000)
    return is_large and not _has_row_labels(layout)


def _has_row_labels(layout: Layout) -> bool:
    """Return whether every row starts with text, as a list of settings does."""
    return all(row[0] and not is_number(row[0]) for row in layout.rows) and not layout.clock_columns


def _is_prose(layout: Layout, lines: list[str]) -> bool:
    """Return whether the numbers are incidental to other text."""
    is_spaced = layout.dialect.separator == SPACES
    if is_spaced and any(cell[-1:] in ",;" for cell in layout.rows[0][:-1]):
        return True
    if not _has_row_labels(layout):
        return len(layout.rows) < 2 and not any(layout.header)
    is_minority = len(layout.rows) < max(2, sum(map(bool, lines)) / 2)
    return is_minority or is_spaced or not any(layout.header)


def _has_axis(layout: Layout) -> bool:
    """Return whether the first rows show a column of time or of sample numbers."""
    if layout.clock_columns or layout.is_native:
        return True
    rows, parse = layout.rows[:30], layout.dialect.parse_number
    columns = [
        Column(
            np.array([parse("".join(row[j : j + 1])) for row in rows], float),
            j + 1,
            *layout.labels[j],
        )
        for j in layout.columns[:8] + layout.columns[8:][-1:]
    ]
    return bool(classify_columns(columns).axes)
