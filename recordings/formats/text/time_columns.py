"""The columns of a table, and which of them hold time or sample numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from evrig_core.arrays import BoolArray
from recordings.formats.chunked import (
    Array,
    add_offsets,
    find_true_span,
    iterate_values,
    map_values,
    select_values,
)
from recordings.formats.text import header_patterns as patterns
from recordings.formats.text.clocks import DAY_S, unwrap_clock
from recordings.timestamps import MAX_JITTER, estimate_uniform_rate, rates_match

HEAD_ROWS = 10_000  # from which a column is classified, where all rows are not needed
MAX_FOOTER_ROWS = 10
MAX_DISORDER_STEPS = 4  # mean steps by which a timestamp may precede an earlier row's
EPOCH_RANGE_S = (1.2e9, 2.3e9)  # Unix time of 2008 to 2042
SHORT_FIELDS_S = frozendict(h=3600, hh=3600, m=60, mm=60, s=1, ss=1)
SERIAL_DATE_RANGES = (39_000, 52_000), (733_000, 746_000)  # the same in Excel's and MATLAB's days
CALENDAR_FIELD = re.compile(r"year|month|day|yyyy|jahr|monat|tag")
# The lengths [s] of the fields of a clock that is split over unnamed columns.
UNNAMED_CLOCK_FIELDS = (3600, 60, 1, 1e-3), (3600, 60, 1, 1e-6), (3600, 60, 1)


@dataclass(frozen=True, slots=True, eq=False)
class Column:
    """A column of numbers, with the metadata that the file gives for it.

    Parameters
    ----------
    values : ndarray or LazyArray, shape (row_count,)
    number : int
        Position in the table, counted from 1.
    name, unit : str
    stated_hz : float, optional
        The sample rate [Hz] that the file states outside the column.
    start_s : float
        The stated time [s] of the first row.
    filled : ndarray of bool, optional
        Which cells are not empty; by default all.
    is_signal : bool
        Whether the column is known not to be a time axis.
    is_joined : bool
        Whether this is an axis that restarted in each segment, and so hides any gaps.
    """

    values: Array
    number: int
    name: str = ""
    unit: str = ""
    stated_hz: float | None = None
    start_s: float = 0.0
    filled: BoolArray | None = None
    is_signal: bool = False
    is_joined: bool = False

    @property
    def filled_values(self) -> Array:
        """The values of the cells that are not empty."""
        return self.values if self.filled is None else select_values(self.values, self.filled)

    @property
    def time_unit_s(self) -> float | None:
        """The length [s] of the unit of time that the name or the unit states."""
        return patterns.find_time_unit(self.name, self.unit)


class ColumnRoles(NamedTuple):
    """The axes and the signals of a table by column index, and the unused time columns."""

    axes: dict[int, Column]
    signals: dict[int, Column]
    redundant: list[Column]


def classify_columns(columns: Sequence[Column], segment_starts: Sequence[int] = ()) -> ColumnRoles:
    """Separate axes from signals. Of adjacent axes, only the most informative is kept.

    An axis is returned without trailing padding, and continues across `segment_starts`.
    """
    axes, signals, redundant = roles = ColumnRoles({}, {}, [])
    columns = _merge_split_clock(columns, redundant)
    for index, column in enumerate(columns):
        candidate = column if column.is_signal else _trim_padding(column)
        candidate = _join_segments(candidate, segment_starts)
        # After an empty column, a table without names may begin again with time.
        is_separated = not column.name and column.number > columns[index - 1].number + 1
        is_leading = not signals or bool(is_separated and axes and index + 1 < len(columns))
        if not _is_axis(candidate, is_leading, len(columns), list(axes.values())):
            signals[index] = column
        elif index - 1 in axes:
            worse, axes[index] = sorted([candidate, axes.pop(index - 1)], key=_rank_axis)
            redundant.append(worse)
        else:
            axes[index] = candidate
    if signals and (last := max(axes, default=0)) > max(signals) and len(axes) > 1:
        # A last axis has no channel on its right, but may be better than the only other one.
        worse = axes.pop(last)
        if len(axes) == 1 and axes[first := min(axes)].values.size == worse.values.size:
            worse, axes[first] = sorted([worse, axes[first]], key=_rank_axis)
        redundant.append(worse)
    return roles


def is_increasing(values: Array) -> bool:
    """Return whether `values` never decrease and end above their start."""
    is_sorted = ((part[1:] >= part[:-1]).all() for part in iterate_values(values, overlap=1))
    return values.size > 1 and bool(values[-1] > values[0]) and all(is_sorted)


def is_integral(values: Array) -> bool:
    """Return whether all `values` are integers."""
    return all((part == np.rint(part)).all() for part in iterate_values(values))


def measure_disorder(values: Array) -> float:
    """Return the most by which a value is below an earlier one, if that is slight; else inf."""
    disorder, maximum = 0.0, -np.inf
    for part in iterate_values(values):
        maxima = np.maximum(np.maximum.accumulate(part), maximum)
        disorder, maximum = np.maximum(disorder, (maxima - part).max()), maxima[-1]
    is_slight = disorder * values.size <= MAX_DISORDER_STEPS * (values[-1] - values[0])
    return float(disorder) if is_slight and _is_mostly_increasing(values, 0.5) else np.inf


def infer_epoch_unit(values: Array) -> float | None:
    """Return the unit [s] of `values` if they are a recent Unix time or serial date, or None."""
    first, step = values[0], (values[-1] - values[0]) / max(values.size - 1, 1)
    for unit_s in (1.0, 1e-3, 1e-6, 1e-9):
        if EPOCH_RANGE_S[0] < first * unit_s < EPOCH_RANGE_S[1] and step * unit_s < 1.01:
            return unit_s
    # Seconds since midnight are as large as serial dates, but give no round rate if read as days.
    if step > 0 and any(low < first < high for low, high in SERIAL_DATE_RANGES):
        rate_hz = 1 / (step * DAY_S)
        return DAY_S if rates_match(float(f"{rate_hz:.2e}"), rate_hz, 1e-5) else None
    return None


def _is_mostly_increasing(values: Array, min_fraction: float = 0.9) -> bool:
    head = values[:HEAD_ROWS]
    return head.size >= 8 and float(np.mean(head[1:] > head[:-1])) > min_fraction


def _is_axis(column: Column, is_leading: bool, column_count: int, axes: list[Column]) -> bool:
    """Return whether `column` holds time or sample numbers, given the `axes` to its left."""
    if column.is_signal:
        return False
    name, values = patterns.normalise_name(column.name), column.filled_values
    is_time = patterns.is_time_name(name)
    is_counter = patterns.COUNTER.fullmatch(column.unit) or patterns.COUNTER.fullmatch(name)
    if column.unit and not column.time_unit_s and not is_counter:
        return is_time and is_leading and is_increasing(values)
    is_repeated = name and any(column.name == axis.name for axis in axes)
    if is_repeated or name == patterns.NATIVE_COUNTER or (is_time and (is_leading or not axes)):
        return True
    if is_time or is_counter:
        return (is_leading or is_time) and is_increasing(values)
    time_axes = list(filter(_has_time_hint, axes))
    if _has_time_hint(column) and column_count > 1 and values.size:
        if infer_epoch_unit(values):
            return True
        # An injection time can also increase, but not in step with the time axis.
        is_in_step = not time_axes or _has_same_span(column, time_axes[-1])
        if is_in_step and is_increasing(values) and _is_mostly_increasing(values, 0.5):
            return True
    if any(axis.time_unit_s for axis in axes):
        return False
    if (name == "x" and is_leading) or (name == "t" and (is_leading or not axes)):
        return column_count > 1 and (is_increasing(values) or measure_disorder(values) < np.inf)
    if is_leading and column.time_unit_s:  # a few invalid timestamps are reported later
        return is_increasing(values) or _is_mostly_increasing(values)
    if name or not is_leading or column_count == 1:
        return False
    # Without a name, a few increasing values or a stepped level are not sufficient.
    if not axes and _is_mostly_increasing(values):
        return is_increasing(values) or measure_disorder(values) < np.inf
    jitter = MAX_JITTER if values.size >= 8 else 1e-3
    return values.size > 2 and is_increasing(values) and bool(estimate_uniform_rate(values, jitter))


def _has_time_hint(column: Column) -> bool:
    has_hint = patterns.TIME_HINT.search(column.name.lower())
    return bool(has_hint or column.time_unit_s or patterns.is_time_name(column.name))


def _has_same_span(column: Column, axis: Column) -> bool:
    """Return whether two columns cover the same duration, in any decimal unit of time."""
    spans = [
        (c.filled_values[-1] - c.filled_values[0]) * (c.time_unit_s or 1) for c in (column, axis)
    ]
    if not spans[1]:
        return True  # the axis is only a constant start time
    factors = [1.0] if column.time_unit_s and axis.time_unit_s else 1e3 ** np.arange(-3, 4)
    is_coarse = not _is_mostly_increasing(axis.values, 0.5)  # a clock of whole seconds
    return any(rates_match(spans[0] * f, spans[1], 0.5 if is_coarse else 0.01) for f in factors)


def _rank_axis(axis: Column) -> tuple[bool, bool, bool, bool]:
    """Return a key that is greater for an axis that tells more about time."""
    head = axis.values[:HEAD_ROWS]
    is_time = bool(axis.time_unit_s or infer_epoch_unit(axis.values) or not is_integral(head))
    is_distinct = bool((head[1:] != head[:-1]).all())
    return (
        is_time and head[-1] != head[0],
        is_distinct,
        bool(axis.time_unit_s),
        abs(head[0]) < EPOCH_RANGE_S[0],
    )


def _trim_padding(column: Column) -> Column:
    """Remove the missing values, and the zeros after a positive value, from the end of `column`."""
    values = column.values
    if not values.size or abs(values[-1]) > 0:
        return column
    stop = find_true_span(map_values(lambda part: np.abs(part) > 0, values)).stop
    if stop and values[stop - 1] < 0 and values[stop] == 0:
        stop += 1  # time before a trigger ends at zero
    if stop < 2 or stop == values.size:
        return column
    filled = None if column.filled is None else select_values(column.filled, slice(stop))
    return replace(column, values=select_values(values, slice(stop)), filled=filled)


def _join_segments(column: Column, segment_starts: Sequence[int]) -> Column:
    """Return a column that restarts in each segment as one that continues."""
    values = column.values
    rows = [
        row for row in segment_starts if 1 < row < values.size and values[row] < values[row - 1]
    ]
    segments = (select_values(values, slice(*pair)) for pair in pairwise([0, *rows, None]))
    if not rows or not all(map(is_increasing, segments)):
        return column
    step = (values[rows[0] - 1] - values[0]) / (rows[0] - 1)
    offsets = [values[row - 1] + step - values[row] for row in rows]
    return replace(column, values=add_offsets(values, rows, offsets), is_joined=True)


def _merge_split_clock(columns: Sequence[Column], redundant: list[Column]) -> Sequence[Column]:
    """Replace columns such as hour, minute, second and microsecond by one time column."""
    units_s = [
        None if c.is_signal else c.time_unit_s or SHORT_FIELDS_S.get(c.name.lower())
        for c in columns
    ]
    start = stop = next((index for index, unit_s in enumerate(units_s) if unit_s), len(columns))
    fields_s: list[float] = []
    while stop < len(columns) and (unit_s := units_s[stop]) and unit_s < min(fields_s, default=1e9):
        fields_s.append(unit_s)
        stop += 1
    candidates: Sequence[Sequence[float]] = [fields_s] if len(fields_s) > 1 else []
    is_unnamed = len(columns) > 3 and not any(column.name or column.is_signal for column in columns)
    if is_unnamed:
        start, candidates = 0, UNNAMED_CLOCK_FIELDS
    for field_units_s in candidates:
        stop = start + len(field_units_s)
        fields = [column.values for column in columns[start:stop]]
        if len(fields) == len(columns) or len(fields) < len(field_units_s):
            continue
        if (time_s := _combine_fields(fields, field_units_s, is_unnamed)) is not None:
            calendar = [c for c in columns[:start] if CALENDAR_FIELD.fullmatch(c.name.lower())]
            redundant += calendar
            clock = replace(columns[start], values=time_s, name="time", unit="s")
            return [*(c for c in columns[:start] if c not in calendar), clock, *columns[stop:]]
    return columns


def _combine_fields(fields: list[Array], units_s: Sequence[float], is_guess: bool) -> Array | None:
    """Return the time [s] since the first row, or None if `fields` are not those of a clock."""
    limits = [24 if is_guess else np.inf, *(round(a / b) for a, b in pairwise(units_s))]
    for field, limit in zip(fields, limits, strict=True):
        if any(((part < 0) | (part > limit)).any() for part in iterate_values(field)):
            return None
    heads = np.array([field[:HEAD_ROWS] for field in fields])
    if not is_integral(heads[:-1].ravel()):
        return None

    def add_fields(*parts: Array) -> Array:
        return np.dot(units_s, np.array(parts) - heads[:, :1]).round(9)  # type: ignore[no-any-return]

    time_s = unwrap_clock(
        map_values(add_fields, *fields), {3600: DAY_S, 60: 3600}.get(round(units_s[0]), 60)
    )
    if is_guess:
        # Constant settings beside a counter look alike, unless the last field carries over.
        steps_s = np.diff(time_s[:HEAD_ROWS])
        is_regular = _is_mostly_increasing(time_s) and steps_s.max() < 10 * np.median(steps_s)
        has_carry = np.ptp(heads[-2]) > 0
        is_microseconds = units_s[-1] == 1e-6 and heads[:3].any() and np.median(steps_s) > 1.5e-6
        if not (is_regular and (has_carry or is_microseconds)):
            return None
    return time_s if _is_mostly_increasing(time_s, 0) else None
