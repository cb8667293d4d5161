"""The settings that an instrument writes above a table or beside it."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache

from evrig_core.errors import InputError
from recordings.formats.text.cells import NUMBER, SPACES, Dialect
from recordings.formats.text.header_patterns import INTERVAL, RATE, parse_rate_unit, parse_time_unit
from recordings.timestamps import round_sample_rate

MAX_START_S = 1e6  # beyond this, as with calendar time, float64 is too coarse to cut blocks
START = r"start|x0|t0|xorg"
KNOWN_KEY = re.compile(
    rf"(?i)[#;/%!\s]*(?:(?:{INTERVAL}|{RATE}|{START})\s*(?:[(\[].*[)\]])?\s*(?:[:=]|$)"
    r"|channels \(\d|meta samplerate)"
)
_QUANTITY = re.compile(rf"(?:\w+:)?\s*({NUMBER.pattern})\s*([^\s\d,;]*)(?:\s.*)?")


class Preamble:
    """Settings by key. A value follows its key in the same cell, to its right, or below it.

    Parameters
    ----------
    lines : sequence of str
        The lines above the first data row.
    dialect : Dialect
    side_rows : sequence of list of str
        The data rows that also hold text, with their data cells blanked.
    columns : sequence of int
        Indices of the data columns.
    header_index : int, optional
        Index in `lines` of the row of column names.
    """

    def __init__(
        self,
        lines: Sequence[str],
        dialect: Dialect,
        side_rows: Sequence[list[str]] = (),
        columns: Sequence[int] = (),
        header_index: int | None = None,
    ) -> None:
        self.lines, self.side_rows = lines, side_rows
        self._dialect, self._columns = dialect, columns
        is_spaced = dialect.separator == SPACES
        rows = [[line.strip()] if is_spaced else dialect.split_line(line) for line in lines]
        if header_index is not None and not is_spaced:
            # Header cells above no data column are keys, with their values in the next row.
            names, values, *_ = *rows[header_index:], []
            rows[header_index : header_index + 2] = [
                *(clear_cells(row, columns) for row in (names, values)),
                *([*pair] for pair in zip(names, values, strict=False) if KNOWN_KEY.match(pair[0])),
            ]
        # Most tables have no settings, and then no pattern needs to be compiled.
        rows = list(filter(any, [*rows, *side_rows]))
        self._find_entries = cache(lambda key: list(_search_rows(rows, key)) if rows else [])

    def get_text(self, key: str, column: int) -> str:
        """Return the value of the pattern `key` above `column`, or else the nearest to its left."""
        entries = self._find_entries(key)
        entries = [entry for entry in entries if entry[1] <= column] or entries
        _, start, values = max(entries, key=lambda entry: entry[1], default=("", 0, [""]))
        first = values[0] if values else ""
        if self.side_rows or not 0 <= column - start < len(values):
            return first
        return values[column - start] or (first if ":" in first else "")  # "CH1:V CH2:V"

    def get_quantity(self, key: str, column: int) -> tuple[float, str] | None:
        """Return the number and the unit that the pattern `key` has for `column`."""
        quantities: dict[int, tuple[float, str]] = {}
        for key_unit, start, values in self._find_entries(key):
            for offset, cell in enumerate(values):
                match = _QUANTITY.fullmatch(cell)
                number = self._dialect.parse_number(match[1]) if match else None
                if match and number is not None and math.isfinite(number):
                    unit = "".join(values[offset + 1 : offset + 2])
                    unit = unit if parse_time_unit(unit) or parse_rate_unit(unit) else ""
                    quantities.setdefault(start + offset, (number, match[2] or key_unit or unit))
                elif cell:
                    break
        leftmost = min(quantities, default=0)
        return quantities.get(max((j for j in quantities if j <= column), default=leftmost))

    def get_rate_hz(self, column: int) -> float | None:
        """Return the stated sample rate of `column`, if its unit is known."""
        axis_unit = self.get_text(r"horizontal units?|x_dimension|x ?units?", column)
        if axis_unit.lower() in ("hz", "frequency"):
            raise InputError("holds a spectrum; export the signal against time")
        rate_hz = 0.0
        if (step := self.get_quantity(INTERVAL, column)) and step[0] > 1e-200:
            rate_hz = 1 / step[0] / (parse_time_unit(step[1].lower() or "s") or math.inf)
        elif rate := self.get_quantity(RATE, column):
            rate_hz = rate[0] * (parse_rate_unit(rate[1]) or 0)
        return round_sample_rate(rate_hz) if 1e-200 < rate_hz < 1e200 else None

    def get_start_s(self, column: int) -> float:
        """Return the stated time of the first sample of `column`, or 0."""
        start, unit = self.get_quantity(START, column) or (0.0, "")
        start_s = start * (parse_time_unit(unit or "s") or 0)
        return start_s if abs(start_s) < MAX_START_S else 0.0

    def get_unit(self, column: int) -> str:
        """Return the stated unit of `column`, or an empty string."""
        unit = self.get_text(r"vertical units?|y_unit_label|y ?units?|vunit|units?", column)
        units: list[str] = re.findall(r"\w+:(\S*)", unit) or [unit]  # "CH1:V CH2:A"
        return units[: max(sum(j < column for j in self._columns), 1)][-1]

    def get_channel_names(self) -> list[str]:
        """Return the names in a line such as sigrok's `; Channels (2/8): D0, D1`."""
        match = re.search(r"Channels \(\d+/\d+\):(.*)", "\n".join(self.lines))
        return [name.strip() for name in match[1].rstrip(",;").split(",")] if match else []


def clear_cells(row: Sequence[str], columns: Sequence[int]) -> list[str]:
    """Return `row` with empty cells in `columns`."""
    return ["" if j in columns else cell for j, cell in enumerate(row)]


def _search_rows(rows: Sequence[list[str]], key: str) -> Iterator[tuple[str, int, list[str]]]:
    """Yield the unit, the column of the first value and the values of each match of `key`."""
    pattern = re.compile(
        rf"(?i)(?:^[#;/%!\s]*(?:meta )?|[,;] *)(?:{key})\s*(?:[(\[]([^)\]]*)[)\]])?"
        r"(?:\s*[:=]\s*|\s+(?=[-+.\d])|\s*$)(.*)"
    )
    for row in rows:
        for j, cell in enumerate(row):
            if match := pattern.search(cell[:300]):
                values = row[j + 1 :]
                if not match[2]:
                    yield match[1] or "", j + 1, values
                elif not (values and values[0][:1].isdigit()):  # "12,000 Hz", split at its comma
                    yield match[1] or "", j, [match[2]]
