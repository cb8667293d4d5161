"""Detection of the separator, and of units within cells."""

import re
from collections.abc import Sequence
from itertools import pairwise

from evrig_core.errors import InputError
from recordings.formats.text import cells as syntax
from recordings.formats.text import header_patterns as patterns
from recordings.formats.text.cells import (
    CLOCK,
    COMMENT,
    SPACES,
    Dialect,
    is_number,
)


def detect_separator(lines: Sequence[str]) -> str:
    """Return the first separator that leaves most digits in cells that parse as values."""
    tail = [line for line in lines if line.strip(" \t,;") and not COMMENT.match(line)][-20:]
    digit_counts = {
        separator: sum(
            sum(map(str.isdigit, cell))
            for line in tail
            if separator == SPACES or separator in line
            for cell in Dialect(separator).split_line(line[:400])
            if is_number(cell) or CLOCK.fullmatch(cell) or _split_quantity(cell)[1]
        )
        for separator in syntax.SEPARATORS
    }
    best = next(s for s, n in digit_counts.items() if n >= 0.75 * max(digit_counts.values()))
    is_decimal_comma = digit_counts[SPACES] > digit_counts[","] or _is_single_number(lines)
    return SPACES if best == "," and is_decimal_comma else best


def _is_single_number(lines: Sequence[str]) -> bool:
    """Return whether `1,5` is one number, by the header or by a row that is no pair of integers."""
    lines = [line.strip() for line in lines if line.strip()]
    numbers = [line for line in lines if is_number(line)]
    if not numbers or any("." in line for line in numbers):
        return False
    first = lines.index(numbers[0])
    has_one_name = first > 0 and "," not in lines[first - 1] and not COMMENT.match(lines[first - 1])
    has_fraction = any(re.search(r"^-0,|,0\d|,\d+[eE]|^[^,]*$", line) for line in numbers[1:-1])
    if len(numbers) < 0.9 * (len(lines) - first):
        return False
    if not (has_one_name or has_fraction or (first and "," in lines[first - 1])):
        _check_integer_pairs(numbers)
    return has_one_name or has_fraction


def _check_integer_pairs(lines: list[str]) -> None:
    """Raise InputError unless lines such as `1,5` are evidently two integers each."""
    pairs = [match for line in lines if (match := re.fullmatch(r"([-+]?\d+),(\d+)", line))]
    is_counter = all(int(a[1]) < int(b[1]) for a, b in pairwise(pairs))
    is_logic = {pair[2] for pair in pairs} <= {"0", "1"}
    # One decimal fraction in ten begins with a zero, which no integer does.
    if not (is_counter or is_logic or sum(len(pair[2]) > 1 for pair in pairs) >= 40):
        raise InputError(
            f"{pairs[0][0]!r} could be one number or two; add a first line that names each column"
        )


def _split_quantity(cell: str) -> tuple[str, str]:
    """Return the number and the unit of a cell such as "1.5 ms"; else `cell` and no unit."""
    match = syntax.QUANTITY.fullmatch(cell)
    return (match[1], match[2]) if match and patterns.UNIT.fullmatch(match[2]) else (cell, "")


def strip_cell_units(rows: list[list[str]]) -> dict[int, str]:
    """Remove the units from columns that have one in most cells, and return the unit of each."""
    tail = [row for row in rows if any(row)][-20:]
    units = {}
    for j in {
        j for row in tail for j, cell in enumerate(row) if not cell[-1:].isdigit() or "^" in cell
    }:
        cell_units = [unit for row in tail if row[j:] and (unit := _split_quantity(row[j])[1])]
        if 2 * len(cell_units) > len(tail):
            units[j] = cell_units[-1]
            for row in rows:
                row[j : j + 1] = [_split_quantity(cell)[0] for cell in row[j : j + 1]]
    return units
