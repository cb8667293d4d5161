"""Set-points as functions of time: the common protocol, and profiles from CSV files."""

import csv
import re
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np

from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike, read_text

TIME_NAME = re.compile(r"(?i)(t|time|elapsed)([\s_/(\[]+(s|secs?|seconds)[)\]]?)?")


class Setpoint(Protocol):
    """A function of time that has the constant `stop_value` from `stop_s` on."""

    @property
    def stop_s(self) -> float: ...

    @property
    def stop_value(self) -> float: ...

    def evaluate(self, times_s: Any) -> Any: ...


class Profile(NamedTuple):
    """A piecewise linear set-point, constant before its first time and after its last."""

    times_s: Float64Array
    values: Float64Array

    @property
    def stop_s(self) -> float:
        return float(self.times_s[-1])

    @property
    def stop_value(self) -> float:
        return float(self.values[-1])

    def evaluate(self, times_s: Any) -> Any:
        return np.interp(times_s, self.times_s, self.values)


def read_profiles(path: PathLike) -> dict[str, Profile]:
    """Read a CSV file of times in seconds and values. Title rows and text columns are ignored.

    Returns
    -------
    dict of str to Profile
        The columns other than the time, by their header in snake case. Without a header, the first
        column is the time and the others are named "2", "3" and so on.

    Raises
    ------
    InputError
        If a cell is not a finite number, or the times are negative or decrease.
    """
    rows = _read_rows(path)
    names = ["t", *map(str, range(2, len(next(iter(rows.values()), [])) + 1))]
    if headers := [n for n, row in rows.items() if any(map(TIME_NAME.fullmatch, row))]:
        names = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in rows[headers[0]]]
        rows = {number: row for number, row in rows.items() if number > headers[0]}
    table = np.full((len(names), len(rows)), np.nan)
    for index, (number, row) in enumerate(rows.items()):
        if len(row) > len(names):
            raise InputError(f"line {number}: has more cells than the header", path=path)
        for column, cell in enumerate(row):
            with suppress(ValueError):
                table[column, index] = float(cell)
    if not headers and rows and np.isnan(table[0, 0]):
        raise InputError("no column is named time_s", path=path)
    time_index = next(i for i, name in enumerate(names) if TIME_NAME.fullmatch(name))
    indices = [i for i in range(len(names)) if i != time_index and not np.isnan(table[i]).all()]
    if len(rows) < 2 or not indices or len({names[i] for i in indices}) < len(indices):
        raise InputError("requires distinct columns of time and values, and two rows", path=path)
    times_s = table[time_index]
    for index in (time_index, *indices):
        for number in np.compress(~np.isfinite(table[index]), list(rows))[:1]:
            raise InputError(f"line {number}: {names[index]} is not a finite number", path=path)
    for number in np.compress(np.diff(times_s, prepend=0) < 0, list(rows))[:1]:
        raise InputError(f"line {number}: the time is negative or decreases", path=path)
    return {names[index]: Profile(times_s, table[index]) for index in indices}


def _read_rows(path: PathLike) -> dict[int, list[str]]:
    """Return the cells of each line that is not empty or a comment, with decimal points."""
    lines = {
        number: line.rstrip(" \t,;")
        for number, line in enumerate(read_text(path).splitlines(), 1)
        if line.strip(' \t,;"') and not line.lstrip().startswith("#")
    }
    delimiter = next((mark for mark in "\t;" if mark in next(reversed(lines.values()), "")), ",")
    try:
        rows = [next(csv.reader([line], delimiter=delimiter)) for line in lines.values()]
    except csv.Error as error:
        raise InputError(f"not a CSV file: {error}", path=path) from None
    mark = "." if delimiter == "," else ","
    cells = ([cell.strip().replace(mark, ".") for cell in row] for row in rows)
    return dict(zip(lines, cells, strict=True))
