"""Conversion of the columns of a table, from text or from arrays, into timed channels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evrig_core.arrays import BoolArray
from evrig_core.errors import InputError
from recordings.channels import Channel, Edges, LazyArray, Mark, Sampled
from recordings.formats.chunked import (
    Array,
    find_true_span,
    iterate_values,
    map_values,
    select_values,
)
from recordings.formats.names import make_unique_name
from recordings.formats.quality import mark_invalid_samples
from recordings.formats.text.header_patterns import EDGE_TIMES
from recordings.formats.text.preamble import MAX_START_S
from recordings.formats.text.time_columns import (
    MAX_FOOTER_ROWS,
    Column,
    classify_columns,
    infer_epoch_unit,
    is_increasing,
    is_integral,
    measure_disorder,
)
from recordings.formats.timebase import MAX_SLOW_RATIO, PLACEHOLDER_HZ
from recordings.recording import Recording
from recordings.timestamps import (
    MAX_JITTER,
    build_timestamped_channel,
    estimate_uniform_rate,
    rates_match,
)

EVENT_JITTER = 1e-6  # in steps; the timestamps of events are the signal, so they are not smoothed
STATED_RATE_TOLERANCE = 0.03  # relative; covers a sample interval printed with two digits
MAX_DISORDER_S = 1e-3  # far above the latency of an ECU's interrupt handlers


def build_recording(
    columns: Sequence[Column],
    rate_hz: float | None,
    segment_starts: Sequence[int] = (),
    skipped: Sequence[str] = (),
) -> Recording:
    """Convert `columns` to channels, each timed by the axis on its left or else the first axis.

    `segment_starts` are the rows that may not follow from the row before. `skipped` lists what the
    caller has left out, for the provenance.
    """
    axes, signals, redundant = classify_columns(columns, segment_starts)
    left_out = [*skipped, *(f"{_get_name(column)} (another time column)" for column in redundant)]
    channels: dict[str, Channel] = {}
    marks: list[Mark] = []
    warnings: list[str] = []
    if axes and not signals:
        channels = _build_edges(next(iter(axes.values())), left_out)
    disordered = [axis for axis in axes.values() if _is_disordered(axis)]
    if disordered:
        warnings.append("some rows are out of time order by 1 ms or less, which was corrected")
    time_bases: dict[tuple[object, ...], Sampled] = {}
    for index, column in signals.items():
        name = make_unique_name(_get_name(column), channels)
        if column.unit == EDGE_TIMES:
            channels[name] = edges = Edges(column.filled_values)
            build_timestamped_channel(edges.times_s, edges.times_s, "s")  # validates their order
            continue
        axis = axes.get(max((i for i in axes if i < index), default=min(axes, default=-1)))
        column = _drop_untimed_rows(column, axis, left_out) if axis else column
        axis, rows = _select_rows(column, axis, rate_hz)
        values = select_values(column.values, rows)
        key = (axis, rows if isinstance(rows, slice) else index, column.stated_hz)
        if axis in disordered or key not in time_bases:
            channel = Sampled(values, column.stated_hz, start_s=column.start_s)
            if axis:
                times = select_values(select_values(axis.values, slice(column.values.size)), rows)
                if axis in disordered:
                    values, times = _restore_order(values[:], times[:])
                channel = _apply_axis(channel, axis, times, [*signals.values()], rate_hz)
                channel = _align_epochs(channel, axis, [*axes.values()])
            time_bases[key] = channel
        channel = replace(time_bases[key], values=values, unit=column.unit)
        if rate_hz and not channel.has_time_base:
            if not segment_starts:
                channels[name] = channel  # `apply_sample_rate` decides its rate, and marks it
                continue
            channel = replace(channel, rate_hz=rate_hz)
        gap_rows = segment_starts if not axis or axis.is_joined else ()
        channels[name], channel_marks = mark_invalid_samples(name, channel, gap_rows)
        marks += channel_marks
    provenance = {"left_out": list(dict.fromkeys(left_out)), "warnings": warnings}
    return Recording(
        channels, marks=tuple(marks), provenance={k: v for k, v in provenance.items() if v}
    )


def _get_name(column: Column) -> str:
    return column.name or f"column {column.number}"


def _build_edges(axis: Column, left_out: list[str]) -> dict[str, Channel]:
    """Return a table with only a time column as edge times, unless they are uniform."""
    times_s = axis.filled_values[:] * (axis.time_unit_s or 1.0)
    times_s = np.sort(times_s) if _is_disordered(axis) else times_s
    if (
        not axis.time_unit_s
        or build_timestamped_channel(times_s, times_s, "s", EVENT_JITTER).rate_hz
    ):
        reasons = f"; left out: {'; '.join(left_out[:3])}" * bool(left_out)
        raise InputError(f"there is a time column, but no signal{reasons}")
    return {axis.name: Edges(times_s)}


def _drop_untimed_rows(column: Column, axis: Column, left_out: list[str]) -> Column:
    """Cut `column` to the length of `axis`, and list any padding or footer in `left_out`."""
    size = axis.values.size
    remainder = select_values(column.values, slice(size, None))
    if not remainder.size:
        return column
    if row_count := find_true_span(map_values(np.isfinite, remainder)).stop:
        parts = iterate_values(select_values(remainder, slice(row_count)))
        if row_count > MAX_FOOTER_ROWS and any((part != remainder[0]).any() for part in parts):
            raise InputError(f"time is missing or runs backwards at sample {size + 1}")
        left_out.append(f"the rows after sample {size:,} (padding or footer, with no time)")
    filled = None if column.filled is None else select_values(column.filled, slice(size))
    return replace(column, values=select_values(column.values, slice(size)), filled=filled)


def _select_rows(
    column: Column, axis: Column | None, rate_hz: float | None
) -> tuple[Column | None, slice | BoolArray]:
    """Return the axis and the rows of a channel, which may be shorter or slower than its table."""
    if column.filled is None:
        return axis, slice(None)
    span = find_true_span(column.filled)
    count = sum(map(np.count_nonzero, iterate_values(column.filled)))
    if 2 < count <= MAX_SLOW_RATIO * (span.stop - span.start):
        if axis:
            return axis, column.filled
        # Without a time column, only a value in every nth row shows a slower channel.
        indices = LazyArray(column.values.size, lambda a, b: np.arange(a, b, dtype=float))
        is_regular = estimate_uniform_rate(select_values(indices, column.filled), EVENT_JITTER)
        if is_regular and (column.stated_hz or rate_hz):
            return Column(indices, 0, unit="samples"), column.filled
    return axis, slice(span.start if axis else 0, span.stop)


def _is_disordered(axis: Column) -> bool:
    """Return whether rows are out of order by as little as a logger's latency explains."""
    values = axis.filled_values
    if values.size < 2 or is_increasing(values):
        return False
    unit_s = axis.time_unit_s or infer_epoch_unit(values) or 1.0
    return measure_disorder(values) * unit_s <= MAX_DISORDER_S


def _restore_order(values: Array, times: Array) -> tuple[Array, Array]:
    """Make `times` increase without moving any change of `values`.

    A row of an event log repeats the levels of the row above for all but one channel, so sorting
    the rows would create false pulses. Rows without a change are moved instead.
    """
    change_times = np.where(np.diff(values, prepend=np.nan) != 0, times, np.inf)
    next_change_times = np.minimum.accumulate(change_times[::-1])[::-1]
    if (next_change_times[change_times < np.inf] < change_times[change_times < np.inf]).any():
        order = np.argsort(times, kind="stable")
        return values[order], times[order]
    return values, np.maximum.accumulate(np.minimum(times, next_change_times))


def _align_epochs(channel: Sampled, axis: Column, axes: list[Column]) -> Sampled:
    """Count the calendar time of `channel` from the earliest of `axes`, not from its own."""
    if len(axes) < 2 or not channel.has_time_base:
        return channel
    origins_s = {a: a.values[0] * (a.time_unit_s or infer_epoch_unit(a.values) or 0) for a in axes}
    if abs(origins_s.get(axis, 0)) <= MAX_START_S:
        return channel
    delay_s = origins_s[axis] - min(s for s in origins_s.values() if abs(s) > MAX_START_S)
    stamps_s = (
        None if channel.stamps_s is None else map_values(lambda t: t + delay_s, channel.stamps_s)
    )
    return replace(channel, start_s=channel.start_s + float(delay_s), stamps_s=stamps_s)


def _apply_axis(
    stated: Sampled, axis: Column, times: Array, signals: Sequence[Column], rate_hz: float | None
) -> Sampled:
    """Reconcile the `stated` time base with `times`, the channel's values of `axis`."""
    unit_s, origin = axis.time_unit_s, axis.filled_values[0]
    known_hz, has_ticks = (
        stated.rate_hz or rate_hz,
        not unit_s and (axis.unit or is_integral(times)),
    )
    if not (unit_s or axis.unit or (has_ticks and known_hz)):
        unit_s = infer_epoch_unit(axis.values)
    if has_ticks and not unit_s:
        # Sample numbers or ticks of unknown length show lost rows, but give no rate.
        is_complete = times.size == axis.values.size or times.size < 2
        if not known_hz or times.size < 2 or (is_complete and estimate_uniform_rate(times)):
            return stated
        tick_hz = (np.median(np.diff(axis.filled_values[:1000])) or 1) * known_hz
        times_s = map_values(lambda ticks: stated.start_s + (ticks - origin) / tick_hz, times)
        return build_timestamped_channel(times, times_s, "")
    origin = origin if abs(origin) * (unit_s or 1) > MAX_START_S else 0
    times_s = times
    if origin or unit_s not in (None, 1):
        times_s = map_values(lambda part: (part - origin) * (unit_s or 1), times)
    jitter = EVENT_JITTER if _is_event_list(signals) else MAX_JITTER
    measured = build_timestamped_channel(times, times_s, "", jitter)
    if (measured_hz := measured.rate_hz) is None:
        return stated if times.size < 2 and stated.rate_hz else measured
    stated_hz = stated.rate_hz if stated.rate_hz != PLACEHOLDER_HZ else None
    for factor in () if unit_s else (1e3, 1e6, 1e9):
        # The axis has no unit, and a known rate shows it to be in ms, µs or ns.
        if rates_match(measured_hz * factor, known_hz := stated_hz or rate_hz or 0):
            return Sampled(times, known_hz, start_s=measured.start_s / factor)
    if stated_hz is None:
        return measured
    if rates_match(stated_hz, measured_hz, STATED_RATE_TOLERANCE):
        # Both are rounded. Keep the stated rate unless the axis is precise enough to refute it.
        tolerance = 2 * np.abs(np.diff(times_s[-1000:]) * measured_hz - 1).max() / times.size
        is_confirmed = rates_match(stated_hz, measured_hz, max(tolerance, 1e-5))
        return replace(measured, rate_hz=stated_hz) if is_confirmed else measured
    if any(rates_match(s.stated_hz or 0, measured_hz, STATED_RATE_TOLERANCE) for s in signals):
        return stated  # the axis belongs to another channel
    if rate_hz and (rates_match(rate_hz, stated_hz) or rates_match(rate_hz, measured_hz)):
        return replace(measured, rate_hz=rate_hz)
    rates = f"the header states {stated_hz:.9g} Hz, but the time column gives {measured_hz:.9g} Hz"
    raise InputError(f"{rates}; specify the correct one as rate_hz", parameters=["rate_hz"])


def _is_event_list(signals: Sequence[Column]) -> bool:
    """Return whether every row changes a logic level, as in a logic analyser's export."""
    head = np.array([column.values[:1000] for column in signals])
    return bool(np.isin(head, (0, 1)).all() and np.diff(head).any(axis=0).all())
