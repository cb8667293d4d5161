"""Detection of the first data row, from the first lines of a file.

Each line is reduced to a type pattern: a string with EMPTY, VALUE or TEXT for each cell.
"""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from recordings.formats.text import cells as syntax
from recordings.formats.text import header_patterns as patterns
from recordings.formats.text.cells import (
    CLOCK,
    COMMENT,
    NON_FINITE_VALUES,
    Dialect,
    is_measurement,
    is_number,
)
from recordings.formats.text.header_patterns import is_axis_name, is_unit
from recordings.formats.text.preamble import KNOWN_KEY

SPREADSHEET_ERROR = re.compile(syntax.SPREADSHEET_ERROR)
# What loggers and meters write in place of a reading. In lower case, `error` may name a channel.
INVALID_READING = re.compile(
    r"ERR(OR)?\d*|Err\d*|(?i:[-+]?(over|under)(flow|load|[ _]?range)?|ovld|ovf|o\.?l\.?|invalid"
    r"|no[ _]?data|burn[ _]?out)|[?*#]+"
)
MAX_INVALID_ROWS = 10  # at the start of a table
EMPTY, VALUE, TEXT = " ", "0", "a"


def classify_cells(line: str, row: list[str]) -> str:
    """Return the type pattern of a line, which is empty for a comment."""
    # `; 1,5; 2,5` is a row with an empty first cell, not a comment.
    if COMMENT.match(line) and (row[0] or line.lstrip()[0] != ";" or not any(map(is_number, row))):
        return ""
    return "".join(VALUE if _is_value(cell) else TEXT if cell else EMPTY for cell in row)


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(CLOCK.fullmatch(cell)) or cell.lower() in NON_FINITE_VALUES


def transpose_types(types: Sequence[str]) -> list[str]:
    return list(map("".join, zip(*types, strict=True)))


def find_longest_run(types: Sequence[str]) -> list[int]:
    """Return the lines of the longest run of values in any column; the later run on a tie."""
    best = (0, 0, 0, "")
    for column in transpose_types(types):
        for match in re.finditer(rf"{VALUE}[^{TEXT}]*", column):
            best = max(best, (match[0].count(VALUE), match.start(), match.end(), column))
    _, start, stop, column = best
    run = [i for i in range(start, stop) if column[i] == VALUE]
    # If the run is a long list of settings, the table is the short numeric block below it.
    last_key = max((i for i, pattern in enumerate(types) if pattern[:1] == TEXT), default=-1)
    tail = [i for i in range(last_key + 1, len(types)) if types[i].strip()]
    has_keys = all(types[i][0] == TEXT for i in run)
    return tail if has_keys and tail and all(VALUE in types[i] for i in tail) else run


def is_data_row(pattern: str, numeric: Sequence[int], empty: Sequence[int]) -> bool:
    cell_types = {pattern[j] for j in numeric}
    return VALUE in cell_types and TEXT not in {*cell_types, *(pattern[j] for j in empty)}


def find_first_line(
    rows: list[list[str]], types: list[str], run: list[int], numeric: list[int], empty: list[int]
) -> int:
    """Return the first data line: in `run`, or before an earlier segment or invalid cell."""
    lines = [i for i, pattern in enumerate(types) if pattern.strip()]
    data_lines = [i for i in lines if is_data_row(types[i], numeric, empty)]
    complete = {i for i in data_lines if all(types[i][j] == VALUE for j in numeric)}
    prefix = types[run[-1]][: numeric[0]]
    starts = [i for i, j in pairwise(lines) if {i, j} <= complete and types[i].startswith(prefix)]
    first = run[0] if TEXT in prefix else min([run[0], *starts])
    for i in data_lines:
        cells = [rows[i][j] for j in numeric if types[i][j] == VALUE]
        is_scalar = len(numeric) > 1 and types[i].rstrip() == VALUE
        is_units_row = all(cell.startswith("-") and cell in NON_FINITE_VALUES for cell in cells)
        if i >= first and not (
            is_scalar or is_units_row or (not i and _is_range_header(cells, rows))
        ):
            return i
    return first


def _is_range_header(cells: list[str], rows: list[list[str]]) -> bool:
    """Return whether `cells` are `0,1,2`, the header that pandas writes for unnamed columns."""
    is_range = len(cells) > 1 and cells == [str(n) for n in range(len(cells))]
    return is_range and all("." in cell for row in rows[1:4] for cell in row[-len(cells) :])


def include_invalid_rows(
    rows: list[list[str]], types: list[str], first: int, numeric: list[int]
) -> int:
    """Return an earlier first line if text in the first data rows makes them look like a header."""
    lines = [i for i, pattern in enumerate(types[: first + 100]) if pattern.strip()]
    cells = {i: ["".join(rows[i][j : j + 1]) for j in numeric] for i in lines}
    if numeric == [0]:  # a single column may have been split at the spaces of its text
        cells |= {i: [" ".join(rows[i]).strip()] for i in lines if i < first}
    columns = list(zip(*(cells[i] for i in lines if i >= first), strict=True))
    above = [i for i in lines if i < first][-MAX_INVALID_ROWS:]
    for previous, i in pairwise([-1, *above]):
        has_names = previous >= 0 and all(types[previous][j] == TEXT for j in numeric)
        names = cells[previous] if has_names else []
        if any(map(KNOWN_KEY.match, rows[i] + names[:1])):
            continue
        if i == above[-1] and any(map(SPREADSHEET_ERROR.fullmatch, rows[i][: numeric[-1] + 1])):
            return i
        later = [cell for k in above if k > i and VALUE not in types[k] for cell in cells[k]]
        has_names_below = not all(map(INVALID_READING.fullmatch, later))
        if (names or not i) and _is_sample_row(cells[i], names, columns, has_names_below):
            return i
    return first


def _is_sample_row(
    row: list[str], names: list[str], columns: list[tuple[str, ...]], has_names_below: bool
) -> bool:
    """Return whether `row`, which follows `names` or begins the file, continues into `columns`."""
    texts = [cell for cell in row if cell and not _is_value(cell)]
    numbers = list(filter(is_number, row))
    measured_count = sum(map(is_measurement, row))
    if names and texts and all(map(INVALID_READING.fullmatch, texts)):
        return True
    if names and numbers and any(row[1:]) and patterns.is_time_name(names[0]):
        return True
    if has_names_below and not (names and measured_count == len(row)):
        return False
    if names and CLOCK.fullmatch(row[0]) and CLOCK.fullmatch(columns[0][0]):
        return True
    if any(is_unit(cell) or is_axis_name(cell) for cell in texts):
        return False
    if len(numbers) > 1 and (is_number(row[0]) if names else measured_count == len(row) - 1):
        return True
    # Otherwise only the format and the size of its numbers tell a data row from a setting.
    pairs = [(cell, column) for cell, column in zip(row, columns, strict=True) if is_number(cell)]
    if len(row) == 1 and names:  # a number within text, such as "about 0.5"
        embedded = re.findall(r"-?\d+[.,]\d+", unicodedata.normalize("NFKC", row[0]))
        pairs = pairs or [(cell, columns[0]) for cell in embedded]
    is_candidate = all(row) and (names or (texts and measured_count == len(numbers)))
    return bool(is_candidate and pairs and all(_matches_column(*pair) for pair in pairs))


def _matches_column(cell: str, column: Sequence[str]) -> bool:
    """Return whether the number `cell` has the format and about the size of those in `column`."""
    cells = list(filter(is_number, column))
    value, *values = (
        Dialect(decimal=syntax.detect_decimal_mark([c])).parse_number(c) or 0.0
        for c in (cell, *cells)
    )
    if syntax.get_number_format(cell) not in map(syntax.get_number_format, cells):
        return False
    margin = max(values) - min(values)
    return min(values) - margin <= value <= max(values) + margin
