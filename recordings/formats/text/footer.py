"""Checks on the end of a table: unlabelled rows of statistics, and truncation."""

import re
from collections.abc import Sequence

import numpy as np

from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from recordings.formats.chunked import iterate_values, select_values
from recordings.formats.text.cells import get_number_format
from recordings.formats.text.layout import Layout

MAX_SUMMARY_ROWS = 4
MIN_SUMMARISED_ROWS = 10
# The probability with which a row of samples may be mistaken for statistics.
MAX_COINCIDENCE = 1e-4
MAX_COINCIDENCE_AFTER_EMPTY_ROW = 0.05


def count_summary_rows(columns: Sequence[Float64Array]) -> int:
    """Count the last rows, from one that holds the means or the sums of the rows above it."""
    if columns[0].size < MIN_SUMMARISED_ROWS + MAX_SUMMARY_ROWS:
        return 0
    matches = np.ones((2, MAX_SUMMARY_ROWS), bool)
    coincidence = np.ones(MAX_SUMMARY_ROWS)
    follows_empty_row = np.ones(MAX_SUMMARY_ROWS, bool)
    for values in columns:
        total, count = 0.0, 0
        for part in iterate_values(select_values(values, slice(-MAX_SUMMARY_ROWS))):
            part = part if np.isfinite(part.sum()) else part[np.isfinite(part)]
            total, count = total + part.sum(), count + part.size
        head, tail = values[:1000], values[-MAX_SUMMARY_ROWS:]
        is_missing = ~np.isfinite(tail)
        samples = np.where(is_missing, 0, tail)
        sums = total + samples.cumsum() - samples
        means = sums / (count + (~is_missing).cumsum() - ~is_missing)
        digits = [len(np.format_float_positional(value).partition(".")[2]) for value in tail]
        resolution = np.maximum(0.1 ** np.array(digits), 1e-9 * np.abs(tail))
        matches &= is_missing | (np.abs([means, sums] - tail) <= 0.51 * resolution)
        if not matches.any():
            return 0
        # A periodic signal often ends at zero or at its first value, which is also its mean.
        is_informative = ~is_missing & (tail != 0) & (tail != head[0])
        spread = np.fmax(np.std(head[np.isfinite(head)].tolist() or 0), np.abs(tail - means))
        coincidence *= np.where(is_informative, np.fmin(resolution / spread, 1), 1)
        follows_empty_row &= np.isnan(values[-MAX_SUMMARY_ROWS - 1 : -1])
    limit = np.where(follows_empty_row, MAX_COINCIDENCE_AFTER_EMPTY_ROW, MAX_COINCIDENCE)
    is_summary = matches.any(axis=0) & (coincidence < limit)
    return MAX_SUMMARY_ROWS - int(is_summary.argmax()) if is_summary.any() else 0


def check_truncation(tail: str, layout: Layout, row_count: int) -> None:
    """Raise InputError if the last line of `tail` or the stated record length shows truncation."""
    *lines, last_line = tail.split("\n")
    if row_count < 2 and not layout.is_native:
        raise InputError("truncated, or not a recording: there is only one row of numbers")
    stated_count, _ = layout.preamble.get_quantity("record length", layout.columns[-1]) or (0, "")
    if row_count < stated_count * (1 if last_line else 0.99):
        counts = f"{row_count:,} of the {stated_count:,.0f} rows that its Record Length states"
        raise InputError(f"truncated: {counts}; if you shortened the file, correct that line")
    split_line = layout.dialect.split_line
    rows = [split_line(line) for line in lines[1:][-min(row_count - 1, 30) :] if line.strip()]
    is_data = re.match(r"[-+.,;\s\d]", last_line) and last_line.strip(" \t,;\x1a")
    if row_count < 4 or len(rows) < 3 or not is_data:
        return
    last_row = split_line(last_line)
    end = max((j for j in layout.columns if all(any(row[j : j + 1]) for row in rows)), default=0)
    formats = {
        get_number_format(row[end]) for row in rows + layout.rows[:-1] if any(row[end : end + 1])
    }
    has_fixed_format = len(rows) >= 10 and len(formats) == 1 and len(last_row) == end + 1
    if (
        not any(last_row[end : end + 1])
        or (has_fixed_format and len(get_number_format(last_row[end])) < len(*formats))
        # An editor may strip trailing tabs, but not trailing commas.
        or (not layout.dialect.separator.isspace() and len(last_row) < min(map(len, rows)))
    ):
        raise InputError(f"truncated: the last line, {last_line.strip()[-60:]!r}, is incomplete")
