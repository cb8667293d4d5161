"""Byte access and exact decimal scaling, which the parser and the formatter share."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, cast

import numpy as np
from numba import njit, types
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic
from numpy.typing import NDArray

type ByteArray = NDArray[np.uint8]

NEWLINE, SPACE, TAB, QUOTE, PLUS, COMMA, MINUS, COLON, POINT, SLASH, ZERO = b'\n \t"+,-:./0'
RETURN, LOWER_CASE_BIT, LETTER_A, LETTER_E, LETTER_N, LETTER_T, LETTER_Z = b"\r aenTZ"
ZEROS_WORD = np.uint64(0x3030_3030_3030_3030)  # "00000000"
MAX_EXPONENT = 250  # keeps the products in `scale_exactly` clear of overflow and underflow
# Each power of ten as the sum of two floats, which is accurate to 106 bits.
_POWERS = [Fraction(10) ** exponent for exponent in range(-MAX_EXPONENT, MAX_EXPONENT + 1)]
POWERS_HIGH = np.array([float(power) for power in _POWERS])
POWERS_LOW = np.array([float(power - Fraction(float(power))) for power in _POWERS])


def compile_function[F: Callable[..., Any]](function: F) -> F:
    """Compile without reference counting, which no kernel needs and costs a third."""
    options: dict[str, Any]
    options = {"nogil": True, "forceinline": True, "error_model": "numpy", "_nrt": False}
    return cast(F, njit(cache=True, **options)(function))


def _build_word_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    pointer_type = context.get_value_type(types.uint64).as_pointer()
    return builder.bitcast(builder.gep(data, [arguments[1]]), pointer_type)


def _define_load(_: Any, text: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_build_word_pointer(context, builder, signature, arguments), align=1)

    return types.uint64(text, types.int64), generate_code


def _define_store(_: Any, text: Any, index: Any, word: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _build_word_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=1)

    return types.void(text, types.int64, types.uint64), generate_code


# A word is the eight bytes from `text[index]` on, as a little-endian integer.
load_word: Callable[[ByteArray, int], Any] = cast(Any, intrinsic)(_define_load)
store_word: Callable[[ByteArray, int, Any], None] = cast(Any, intrinsic)(_define_store)
count_leading_zeros: Callable[[Any], Any] = cast(Any, numbers.leading_zeros)
count_trailing_zeros: Callable[[Any], Any] = cast(Any, numbers.trailing_zeros)


@compile_function
def get_power(exponent: int) -> float:
    """Return the float nearest to 10^`exponent`."""
    return POWERS_HIGH[np.uint64(MAX_EXPONENT + exponent)]  # type: ignore[no-any-return]


@compile_function
def _split_float(value: float) -> tuple[float, float]:
    """Split a float into two halves whose products are exact (Veltkamp)."""
    scaled = value * 134217729.0
    high = scaled - (scaled - value)
    return high, value - high


@compile_function
def scale_exactly(value: float, exponent: int) -> tuple[float, float]:
    """Return `value` × 10^`exponent` as a float and the residual of that float (Dekker)."""
    power = get_power(exponent)
    product = value * power
    (a, b), (c, d) = _split_float(value), _split_float(power)
    residual = a * c - product + a * d + b * c + b * d
    return product, residual + value * POWERS_LOW[np.uint64(MAX_EXPONENT + exponent)]
