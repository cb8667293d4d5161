"""Parsers of SCPI responses. Each accepts every form that makers use, or raises ValueError."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple


def parse_number(response: str) -> float:
    """Return a finite number. SCPI's 9.9E37, which means infinite or invalid, is rejected.

    >>> parse_number("+2.56000E+04")
    25600.0
    """
    value = float(response.strip('" ').removesuffix("V"))
    if not abs(value) < 9e37:
        raise ValueError("not finite")
    return value


def parse_positive(response: str) -> float:
    """Return a rate, a range or a step: a number that is safe to divide by."""
    if not 1e-15 < (value := parse_number(response)) < 1e15:
        raise ValueError("not a positive quantity")
    return value


def parse_integer(response: str) -> int:
    """Return an integer, which may be written as a float."""
    if not (value := parse_number(response)).is_integer():
        raise ValueError("not an integer")
    return int(value)


def create_enum_parser(*members: str) -> Callable[[str], str]:
    """Return a parser that accepts only `members`."""

    def parse_enum(response: str) -> str:
        if (member := response.strip('" ').upper()) not in members:
            raise ValueError(f"not one of {members}")
        return member

    return parse_enum


def parse_boolean(response: str) -> bool:
    """Return the value of ON, YES, 1, OFF, NO or 0."""
    state = create_enum_parser("ON", "YES", "1", "OFF", "NO", "0")(response.removeprefix("+"))
    return state in ("ON", "YES", "1")


def parse_error_entry(response: str) -> tuple[int, str]:
    """Return the code and text of an entry in the error queue.

    >>> parse_error_entry('-113,"Undefined header"'), parse_error_entry('+0, "No error"')
    ((-113, 'Undefined header'), (0, 'No error'))
    """
    code, comma, text = response.partition(",")
    if not comma or not text.isprintable():
        raise ValueError("not an error entry")
    return parse_integer(code), text.strip('" ')


def parse_model(identity: str) -> str:
    """Return the model in a response to `*IDN?`, in upper case without spaces or hyphens.

    >>> parse_model("AGILENT TECHNOLOGIES,DSO-X 2024A,MY12345678,02.30")
    'DSOX2024A'
    """
    return re.sub(r"[^A-Z0-9]", "", f"{identity},".split(",")[1].upper())


class WaveformPreamble(NamedTuple):
    """The scaling of an oscilloscope's waveform. The unit of `y_origin` depends on the maker."""

    format: int
    point_count: int
    x_step_s: float
    y_step_v: float
    y_origin: float
    y_reference: float


def parse_preamble(response: str) -> WaveformPreamble:
    """Return the fields of a response to `:WAV:PRE?` that scale a waveform."""
    data_format, _, points, _, x_step, _, _, y_step, y_origin, y_reference = response.split(",")
    preamble = WaveformPreamble(
        parse_integer(data_format),
        parse_integer(points),
        parse_number(x_step),
        parse_positive(y_step),
        parse_number(y_origin),
        parse_number(y_reference),
    )
    if preamble.point_count < 0 or math.hypot(*preamble[2:]) > 1e9:
        raise ValueError("out of range")
    return preamble
