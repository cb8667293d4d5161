"""Compiled parser for the regular lines of a large table.

It accepts a subset of what `cells` accepts and returns the same values. Any other line is flagged
as unparsed and left to the Python parser, which also produces all error messages.
"""

from typing import Any

import numpy as np

from evrig_core.arrays import Float64Array
from recordings.formats.text.cells import EMPTY_VALUE, ColumnRole, LineKind
from recordings.formats.text.clocks import DATE_CODE_BASE, DATE_CODE_DAYS, DAY_CYCLE, DAY_S
from recordings.formats.text.kernels.primitives import (
    COLON,
    LETTER_A,
    LETTER_E,
    LETTER_N,
    LETTER_T,
    LETTER_Z,
    LOWER_CASE_BIT,
    MAX_EXPONENT,
    MINUS,
    NEWLINE,
    PLUS,
    POINT,
    QUOTE,
    RETURN,
    SLASH,
    SPACE,
    TAB,
    ZERO,
    ZEROS_WORD,
    ByteArray,
    compile_function,
    count_trailing_zeros,
    get_power,
    load_word,
    scale_exactly,
)

DATA, BLANK, EMPTY_ROW, UNPARSED = map(int, LineKind)
NUMBER, CLOCK, IGNORED, RESERVED = map(int, ColumnRole)
INTEGER_POWERS = 10 ** np.arange(9)


@compile_function
def _get_byte(text: ByteArray, index: int) -> int:
    """Return `text[index]`, by an unsigned index, which needs no check for wrap-around."""
    return np.int64(text[np.uint64(index)])  # type: ignore[return-value]


@compile_function
def _read_digits(text: ByteArray, index: int, value: int) -> tuple[int, int]:
    """Append the digits at `index` to `value`; return it and the index after them."""
    while np.uint64(_get_byte(text, index) - ZERO) < 10:
        value = value * 10 + (_get_byte(text, index) - ZERO)
        index += 1
    return value, index


@compile_function
def _read_many_digits(text: ByteArray, index: int, value: int) -> tuple[int, int]:
    """Do as `_read_digits` does, eight bytes at a time."""
    while index + 8 <= text.size:
        word = load_word(text, index) ^ ZEROS_WORD
        non_digits = word | (word + np.uint64(0x7676_7676_7676_7676))
        count: Any = (
            np.int64(count_trailing_zeros(non_digits & np.uint64(0x8080_8080_8080_8080))) >> 3
        )
        if count == 0:
            return value, index
        # Adjacent digits combine to pairs, the pairs to groups of four, and those to the number.
        word <<= np.uint64(64 - 8 * count)
        word = (word * np.uint64(10 << 8 | 1) >> np.uint64(8)) & np.uint64(0x00FF_00FF_00FF_00FF)
        word = (word * np.uint64(100 << 16 | 1) >> np.uint64(16)) & np.uint64(0xFFFF_0000_FFFF)
        word = word * np.uint64(10_000 << 32 | 1) >> np.uint64(32)
        value = value * INTEGER_POWERS[np.uint64(count)] + np.int64(word)
        index += count
        if count < 8:
            return value, index
    return _read_digits(text, index, value)


@compile_function
def _scale_mantissa(mantissa: int, exponent: int) -> float:
    """Return unsigned `mantissa` × 10^`exponent` correctly rounded, or NaN near a tie."""
    high = float(np.uint64(mantissa))
    product, residual = scale_exactly(high, exponent)
    residual += float(np.int64(np.uint64(mantissa) - np.uint64(high))) * get_power(exponent)
    margin = product * 1e-29
    upper = product + (residual + margin)
    return float(upper) if upper == product + (residual - margin) else np.nan


@compile_function
def _parse_number(text: ByteArray, index: int, decimal: int) -> tuple[float, int]:
    """Return the number at `index` and the index after it, which is -1 on failure."""
    first = _get_byte(text, index)
    start = index + ((first == MINUS) | (first == PLUS))
    mantissa, index = _read_digits(text, start, 0)
    digit_count, exponent = index - start, 0
    if _get_byte(text, index) == decimal:
        mantissa, stop = _read_many_digits(text, index + 1, mantissa)
        exponent = index + 1 - stop
        digit_count -= exponent
        index = stop if exponent else -1
    if digit_count == 0 or index < 0:
        is_nan = (
            first | LOWER_CASE_BIT == LETTER_N
            and text[start + 1] | LOWER_CASE_BIT == LETTER_A
            and text[start + 2] | LOWER_CASE_BIT == LETTER_N
        )
        return np.nan, start + 3 if is_nan else -1
    if _get_byte(text, index) | LOWER_CASE_BIT == LETTER_E:
        sign = _get_byte(text, index + 1)
        digits_start = index + 1 + ((sign == MINUS) | (sign == PLUS))
        power, index = _read_digits(text, digits_start, 0)
        if not 0 < index - digits_start < 5:
            return np.nan, -1
        exponent += -power if sign == MINUS else power
    if digit_count <= 15 and -22 <= exponent <= 0:  # both operands are exact
        value = mantissa / get_power(-exponent)
    else:
        while digit_count > 19 and (text[start] == ZERO or text[start] == decimal):
            digit_count -= text[start] == ZERO
            start += 1
        if digit_count > 19 or abs(exponent) > MAX_EXPONENT:
            return np.nan, -1
        value = _scale_mantissa(mantissa, exponent)
        if np.isnan(value):
            return value, -1
    return value * (1 - 2 * (first == MINUS)), index


@compile_function
def _parse_clock(text: ByteArray, start: int, decimal: int) -> tuple[float, int]:
    """Return the time [s] in `[date ]h:mm:ss[.f][zone]` at `start`, as `_parse_number` does."""
    days = 0
    hours, index = _read_digits(text, start, 0)
    if index > start and MINUS <= text[index] <= SLASH:
        month, middle = _read_digits(text, index + 1, 0)
        if text[middle] != text[index]:
            return np.nan, -1
        day, stop = _read_digits(text, middle + 1, 0)
        if not (text[stop] == LETTER_T or text[stop] == SPACE):
            return np.nan, -1
        if index - start == 4:  # the ordinal of a Gregorian date, by years that begin in March
            year = hours - (month < 3)
            days = 365 * year + year // 4 - year // 100 + year // 400
            days = (days + (153 * ((month + 9) % 12) + 2) // 5 + day - 306) % DAY_CYCLE
        else:
            days = DATE_CODE_DAYS * (DATE_CODE_BASE * hours + month)
        start = stop + 1
        hours, index = _read_digits(text, start, 0)
    if index == start or text[index] != COLON:
        return np.nan, -1
    minutes, stop = _read_digits(text, index + 1, 0)
    if stop != index + 3 or text[stop] != COLON or _read_digits(text, stop + 1, 0)[1] != stop + 3:
        return np.nan, -1
    seconds, index = _parse_number(text, stop + 1, POINT if text[stop + 3] == POINT else decimal)
    if index < 0:
        return np.nan, -1
    if text[index] == PLUS or text[index] == MINUS:
        zone, stop = _read_digits(text, index + 1, 0)
        zone, stop = _read_digits(text, stop + (text[stop] == COLON), zone)
        if not 5 <= stop - index <= 6:
            return np.nan, -1
        minutes -= (zone // 100 * 60 + zone % 100) * (1 if text[index] == PLUS else -1)
        index = stop
    return days * DAY_S + hours * 3600 + minutes * 60 + seconds, index + (text[index] == LETTER_Z)


@compile_function
def _skip_padding(text: ByteArray, index: int, separator: int) -> int:
    byte = _get_byte(text, index)
    while byte in (SPACE, RETURN) or (byte == TAB and separator != TAB):
        index += 1
        byte = _get_byte(text, index)
    return index


@compile_function
def _parse_plain_line(
    text: ByteArray, index: int, separator: int, decimal: int, values: Float64Array, line: int
) -> int:
    """Parse a line with only a number in each cell; return the index after it, or -1."""
    for column in range(len(values)):
        value, index = _parse_number(text, index, decimal)
        values[np.uint64(column), np.uint64(line)] = value
        if index < 0 or (column + 1 < len(values) and _get_byte(text, index) != separator):
            return -1
        index += 1
    index += _get_byte(text, index - 1) == RETURN
    return index if _get_byte(text, index - 1) == NEWLINE else -1


@compile_function
def parse_lines(
    text: ByteArray,
    separator: int,
    decimal: int,
    roles: ByteArray,
    values: Float64Array,
    kinds: ByteArray,
) -> bool:
    """Parse `text`, whose lines all end with LF or CR LF; return whether they are all plain.

    `roles` has a `ColumnRole` for each cell of a line; any further cells are ignored. The results
    are `values`, with shape (column_count, line_count), and the `LineKind` of each line, `kinds`.
    """
    index, is_plain = 0, True
    for role in roles[:-1]:
        is_plain &= role == NUMBER
    for line in range(kinds.size):
        if is_plain:
            stop = _parse_plain_line(text, index, separator, decimal, values, line)
            is_plain = stop >= 0
            if is_plain:
                index, kinds[line] = stop, DATA
                continue
        column, kind = 0, BLANK
        for role in roles:
            value = EMPTY_VALUE
            byte = _get_byte(text, index)
            if byte <= QUOTE:
                index = _skip_padding(text, index, separator)
                byte = _get_byte(text, index)
            if byte == NEWLINE:
                if separator == SPACE and kind == DATA and role <= CLOCK:
                    kind = UNPARSED
                    break
            elif byte == separator:
                kind = EMPTY_ROW if kind == BLANK else kind
                index += 1
            else:
                is_quoted = byte == QUOTE
                stop = index + is_quoted
                if role == NUMBER:
                    value, stop = _parse_number(text, stop, decimal)
                    kind = DATA
                elif role == CLOCK:
                    value, stop = _parse_clock(text, stop, decimal)
                    kind = DATA
                elif role == IGNORED:
                    kind = DATA if kind == DATA else UNPARSED
                    terminator = QUOTE if is_quoted else separator
                    while text[stop] != terminator and text[stop] > NEWLINE:
                        stop += 1
                else:
                    stop = -1
                if is_quoted and stop >= 0:
                    stop = stop + 1 if text[stop] == QUOTE else -1
                if stop < 0:
                    kind = UNPARSED
                    break
                if _get_byte(text, stop) == separator or (separator == SPACE and text[stop] == TAB):
                    index = stop + 1
                else:
                    index = _skip_padding(text, stop, separator)
                    if _get_byte(text, index) == separator:
                        index += 1
                    elif _get_byte(text, index) != NEWLINE:
                        kind = UNPARSED
                        break
            if role <= CLOCK:
                values[np.uint64(column), np.uint64(line)] = value
                column += 1
        kinds[line] = kind
        while _get_byte(text, index) != NEWLINE:
            index += 1
        index += 1
    return is_plain
