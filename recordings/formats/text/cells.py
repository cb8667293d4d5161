"""Parsing of single lines and cells: separators, numbers, times of day and quoting."""

import csv
import math
import re
import struct
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

SPACES = " "
SEPARATORS = ("\t", ";", "|", ",", SPACES)

NUMBER = re.compile(r"[-+−]?(?:\d+(?:[.,]\d+|\.)?|[.,]\d+)(?:[eE][-+−]?\d+)?", re.ASCII)
GROUPED_NUMBER = re.compile(
    r"[-+−]?[1-9]\d{0,2}(?P<group>[.,' \u2019\xa0\u202f])\d{3}(?:(?P=group)\d{3})*"
    r"(?:(?!(?P=group))(?P<mark>[.,])\d+)?",
    re.ASCII,
)
CLOCK = re.compile(
    r"(?:(?P<date>\d{1,4}[-/.]\d\d?[-/.]\d{1,4}|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}"
    r"|[A-Za-z]{3,9} \d\d?,? \d{4})[Tt ]+|(?P<days>\d+) days?,? )?"
    r"(?:(?P<hours>\d{1,5}):|(?=\d+:\d\d[.,]\d))(?P<minutes>\d{1,5}):(?P<seconds>\d\d)"
    r"(?:(?:[.,]|:(?=\d{3}))(?P<fraction>\d+))? ?(?P<meridiem>[AaPp][Mm])?"
    r"(?:[Zz]|(?P<zone>[-+]\d\d):?(?P<zone_minutes>\d\d))?",
    re.ASCII,
)
QUANTITY = re.compile(rf"(?a:({NUMBER.pattern}))\s?([^-\s\d.,][^\s,;]{{0,9}})")
SPREADSHEET_ERROR = r"#(?:N/A|[A-Z/0]+[!?])"
COMMENT = re.compile(rf"\s*(?!{SPREADSHEET_ERROR})(?:#|//|%|!|; )\s*")
# A NaN with its own bit pattern, so that an empty cell differs from the text "NaN".
EMPTY_BITS = 0x7FF8_0000_0000_0001
EMPTY_VALUE: float = struct.unpack("d", struct.pack("Q", EMPTY_BITS))[0]
NON_FINITE_VALUES = frozendict(
    dict.fromkeys(("nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "---"), math.nan)
    | dict.fromkeys(("inf", "+inf", "infinity", "+infinity", "∞", "+∞"), math.inf)
    | dict.fromkeys(("-inf", "-infinity", "-∞"), -math.inf)
)
# A spreadsheet that splits at semicolons or tabs also starts a cell after those, despite quotes.
_FORMULA = r"""(?=['"\s]*[-=+@])"""
_ESCAPE_POINT = re.compile(rf"^(?=[\t\r]|'+\s)|(?:^|(?<=[;\t\r\n])){_FORMULA}")
_ESCAPE_MARK = re.compile(rf"^'(?=[\t\r]|'+\s)|(?:^|(?<=[;\t\r\n]))'{_FORMULA}")
_SPACED_CELL = re.compile(r'"[^"]*"|[^ \t\r\n]+(?:(?<=\d) [mnuµμ]?s(?!\S))?')  # "1.5 ms" is one


class LineKind(IntEnum):
    """What a line below the header holds."""

    DATA = 0
    BLANK = 1  # no separator and no value
    EMPTY_ROW = 2  # separators, but no value
    OTHER = 3  # text, or a line that is yet to be parsed


class ColumnRole(IntEnum):
    """How the cells of a column are parsed."""

    NUMBER = 0
    CLOCK = 1
    IGNORED = 2
    RESERVED = 3  # must not hold a number


class Dialect(NamedTuple):
    """The separator and the decimal mark of a table."""

    separator: str = ","
    decimal: str = "."

    def split_line(self, line: str) -> list[str]:
        """Return the cells of `line`, without quotes and surrounding white space."""
        if self.separator == SPACES:
            return [cell.strip('"') for cell in _SPACED_CELL.findall(line)]
        if '"' not in line:
            return [cell.strip() for cell in line.split(self.separator)]
        rows = csv.reader([line.rstrip("\r\n")], delimiter=self.separator, skipinitialspace=True)
        return [cell.strip() for cell in next(rows)]

    def parse_number(self, cell: str) -> float | None:
        """Return the value of `cell`, or None if it is not a number with this decimal mark.

        >>> Dialect(";", ",").parse_number("-1.234,5"), Dialect(";", ",").parse_number("1.5")
        (-1234.5, None)
        """
        other_mark = "," if self.decimal == "." else "."
        if other_mark in cell or not NUMBER.fullmatch(cell):
            match = GROUPED_NUMBER.fullmatch(cell)
            if not match or match["group"] == self.decimal or match["mark"] == other_mark:
                return NON_FINITE_VALUES.get(cell.lower())
            cell = cell.replace(match["group"], "")
        return float(cell.replace(",", ".").replace("−", "-"))


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return bool(NUMBER.fullmatch(cell) or GROUPED_NUMBER.fullmatch(cell))


def is_measurement(cell: str) -> bool:
    """Return whether `cell` is a number that could not be a channel number."""
    return is_number(cell) and not cell.isdigit()


def get_number_format(cell: str) -> str:
    """Return the pattern after a number's integer part, which is constant in a fixed format."""
    return re.sub(r"\d", "0", cell.lstrip("+-0123456789")).replace("-", "+")


def detect_decimal_mark(cells: Iterable[str]) -> str:
    """Return the most frequent decimal mark. An ambiguous cell such as `1,234` only breaks ties."""
    counts = {".": 0.0, ",": 0.0}
    for cell in cells:
        grouped = GROUPED_NUMBER.fullmatch(cell)
        if grouped and grouped["mark"]:
            counts[grouped["mark"]] += 1
        elif NUMBER.fullmatch(cell):
            for mark in counts:
                counts[mark] += (mark in cell) * (1e-9 if grouped else 1)
    return max(counts, key=counts.__getitem__)


def escape_formula(text: str) -> str:
    """Return `text` as a cell that a spreadsheet does not evaluate.

    >>> escape_formula("=1+1"), escape_formula("-1.5"), escape_formula("a;=1+1")
    ("'=1+1", '-1.5', "a;'=1+1")
    """
    return text if NUMBER.fullmatch(text) else _ESCAPE_POINT.sub("'", text)


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`."""
    text = _ESCAPE_MARK.sub("", cell) if "'" in cell else cell
    return cell if NUMBER.fullmatch(text) else text
