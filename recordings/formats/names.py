"""Unique channel and variable names."""

import re
from collections.abc import Collection


def make_unique_name(name: str, used_names: Collection[str], pattern: str = "{} ({})") -> str:
    """Return `name`, with a number appended by `pattern` if it is among `used_names`.

    >>> make_unique_name("x", {"x", "x (2)"})
    'x (3)'
    """
    number, candidate = 1, name
    while candidate in used_names:
        number += 1
        candidate = pattern.format(name, number)
    return candidate


def make_identifier(name: str, used_names: Collection[str]) -> str:
    """Return `name` as an unused variable name that is valid in netCDF, MATLAB and Python.

    >>> make_identifier("1x : m/s²", ())
    'channel_1x_m_s'
    """
    key = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:40]
    key = key if key[:1].isalpha() else f"channel_{key}".rstrip("_")
    return make_unique_name(key, used_names, "{}_{}")
