"""Compiled formatter for the rows of a large CSV file. Every number reads back exactly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evrig_core.arrays import BoolArray, Float64Array, IntArray
from recordings.formats.text.kernels.primitives import (
    COMMA,
    LETTER_E,
    MAX_EXPONENT,
    MINUS,
    NEWLINE,
    PLUS,
    POINT,
    ZERO,
    ZEROS_WORD,
    ByteArray,
    compile_function,
    count_leading_zeros,
    get_power,
    scale_exactly,
    store_word,
)

MAX_CELL_BYTES = 25  # a number and its separator
OVERRUN_BYTES = 64  # past the last cell, where whole words are stored
NAN_WORD, INF_WORD, FRACTION_WORD = np.frombuffer(b"nan     inf     0.000000", np.uint64)
MIN_POSITIONAL_EXPONENT = -4  # as in Python's `repr`
MIN_MAGNITUDE, MAX_MAGNITUDE = 10.0 ** (20 - MAX_EXPONENT), 10.0 ** (MAX_EXPONENT - 20)


@compile_function
def _round_to_digits(value: float, is_single: bool) -> tuple[int, int]:
    """Return positive `value` as 9 or 17 digits, and the decimal exponent of the first digit.

    The last one or two digits are zero if the number then still rounds to `value`.
    """
    bits = np.float64(value).view(np.int64)
    exponent: Any = ((bits >> 52) - 1023) * 78_913 >> 18  # times log10(2), rounded down
    exponent += value >= get_power(exponent + 1)
    shift = (8 if is_single else 16) - exponent
    # The scaled value is `base` + `offset`, of which the second is small enough to be exact.
    base, offset = 0, value * get_power(shift)
    if not is_single:
        scaled, residual = scale_exactly(value, shift)
        base = np.int64(np.uint64(np.int64(scaled)) // np.uint64(100)) * 100  # type: ignore[assignment]
        offset = np.int64(scaled) - base + residual
    # Half the distance to the next lower float, less a margin for the error in `offset`.
    power_of_two = np.int64((bits - 1) >> 52 << 52).view(np.float64)
    tolerance = power_of_two * get_power(shift) * 0.99999 * (2.0**-24 if is_single else 2.0**-53)
    tens, hundreds = np.rint(offset * 0.1) * 10, np.rint(offset * 0.01) * 100
    # Arithmetic selects the result, because a branch would be mispredicted half of the time.
    rounded = np.rint(offset)
    rounded += (tens - rounded) * (abs(tens - offset) < tolerance)
    rounded += (hundreds - rounded) * (abs(hundreds - offset) < tolerance)
    digits = base + np.int64(rounded)
    if digits == (10**9 if is_single else 10**17):
        return digits // 10, exponent + 1  # type: ignore[return-value]
    return digits, exponent  # type: ignore[return-value]


@compile_function
def _spread_digits(number: Any) -> Any:
    """Return a word with one of the eight decimal digits of unsigned `number` in each byte."""
    high = number // np.uint64(10_000)
    word = high | (number - high * np.uint64(10_000)) << np.uint64(32)
    high = (word * np.uint64(10_486) >> np.uint64(20)) & np.uint64(0x7F_0000_007F)  # over 100
    word = high | (word - high * np.uint64(100)) << np.uint64(16)
    high = (word * np.uint64(103) >> np.uint64(10)) & np.uint64(0x000F_000F_000F_000F)  # over 10
    return high | (word - high * np.uint64(10)) << np.uint64(8)


@compile_function
def _split_column(values: Float64Array, is_single: bool, parts: NDArray[np.int64]) -> None:
    """Fill each row of `parts` with a number's exponent, first digit and two words of digits."""
    for row, value in enumerate(values):
        magnitude = abs(value) if MIN_MAGNITUDE < abs(value) < MAX_MAGNITUDE else 1.0
        parts[row, 1], parts[row, 0] = _round_to_digits(magnitude, is_single)
    # Short loops let the processor work on several numbers at once.
    for row in range(values.size):
        upper, lower = np.uint64(parts[row, 1]), np.uint64(0)
        if not is_single:
            upper, lower = upper // np.uint64(10**8), _spread_digits(upper % np.uint64(10**8))
        parts[row, 1] = upper // np.uint64(10**8)
        parts[row, 2], parts[row, 3] = _spread_digits(upper % np.uint64(10**8)), lower


@compile_function
def _write_number(text: ByteArray, index: int, value: float, parts: NDArray[np.int64]) -> int:
    """Write `value` at `index`; return the index after it, or -1 if its exponent is extreme."""
    text[np.uint64(index)] = MINUS
    index += int(np.signbit(value) & ~np.isnan(value))
    value = abs(value)
    if not MIN_MAGNITUDE < value < MAX_MAGNITUDE:
        if 0 < value < np.inf:
            return -1
        store_word(text, index, ZEROS_WORD if value == 0 else INF_WORD if value > 0 else NAN_WORD)
        return index + (3 if value else 1)
    exponent, upper, lower = parts[0], np.uint64(parts[2]), np.uint64(parts[3])
    digit_count: Any = (17 if lower else 9) - (
        np.int64(count_leading_zeros(lower if lower else upper)) >> 3
    )
    upper, lower = upper | ZEROS_WORD, lower | ZEROS_WORD
    is_positional = MIN_POSITIONAL_EXPONENT <= exponent < 16
    scale = exponent if is_positional else 0
    is_fraction = scale >> 63 & 1
    store_word(text, index, FRACTION_WORD)
    start = index + (1 - scale) * is_fraction
    text[np.uint64(start)] = ZERO + parts[1]
    store_word(text, start + 1, upper)
    store_word(text, start + 9, lower)
    # Insert the point. A fraction has it already, so there these bytes go past its end.
    point = index + 1 + scale + 32 * is_fraction
    text[np.uint64(point)] = POINT
    store_word(text, point + 1, (lower if scale >= 8 else upper) >> np.uint64(8 * (scale & 7)))
    store_word(text, (index + 10 if scale < 8 else point + 9) + 32 * is_fraction, lower)
    has_decimals = digit_count > scale + 1
    stop: int = start + max(digit_count, scale + 1) + (has_decimals & ~is_fraction)
    if is_positional:
        return stop
    text[stop], text[stop + 1] = LETTER_E, MINUS if exponent < 0 else PLUS
    width = 2 if abs(exponent) < 100 else 3
    word = _spread_digits(np.uint64(abs(exponent))) | ZEROS_WORD
    store_word(text, stop + 2, word >> np.uint64(64 - 8 * width))
    return stop + 2 + width


@compile_function
def format_rows(
    values: Float64Array,
    row_counts: IntArray,
    is_single: BoolArray,
    parts: NDArray[np.int64],
    text: ByteArray,
) -> int:
    """Write the rows of `values`, shape (column_count, row_count), to `text`.

    Each column is empty after its entry in `row_counts`, and has float32 precision if `is_single`.
    `parts`, shape (column_count, row_count, 4), is working memory. Return the number of bytes, or
    -1 if a value has an extreme exponent.
    """
    for column in range(len(values)):
        _split_column(values[column, : row_counts[column]], is_single[column], parts[column])
    index = 0
    for row in range(values.shape[1]):
        for column in range(len(values)):
            if row < row_counts[column]:
                index = _write_number(text, index, values[column, row], parts[column, row])
                if index < 0:
                    return -1
            text[np.uint64(index)] = COMMA
            index += 1
        text[np.uint64(index - 1)] = NEWLINE
    return index
