"""netCDF files that another program wrote or edited, read by the CF conventions.

xarray keeps evrig's attributes when it slices, decimates or packs a variable. So the coordinates
and the packing attributes decide, and `rate_hz`, `start_s` and `span_s` are only hints.
"""

import re
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evrig_core.errors import add_error_context
from recordings.channels import Edges, LazyArray, Sampled
from recordings.formats.builder import RecordingBuilder
from recordings.formats.names import make_identifier
from recordings.formats.text.clocks import DAY_S
from recordings.formats.text.header_patterns import is_time_name, parse_time_unit
from recordings.recording import Recording, merge_metadata, select_channels
from recordings.timestamps import MAX_JITTER, build_timestamped_channel, rates_match


def build_edited_recording(dataset: Any, metadata: Recording | None) -> Recording:
    """Return the 1-D variables of `dataset`, with the stored `metadata` that still applies."""
    builder = RecordingBuilder()
    variables = dataset.variables
    axes = _read_time_axes({n: v for n, v in variables.items() if v.dimensions == (n,)})
    is_changed, shifts_s = False, set()
    for key, variable in variables.items():
        attributes, name = variable.__dict__, _get_channel_name(variable)
        dimension = variable.dimensions[0] if variable.ndim == 1 else None
        if key == dimension:
            continue
        if dimension is None or np.dtype(variable.dtype).kind not in "biuf":
            builder.omit_item(
                name, f"{variable.ndim} dimensions" if dimension is None else "not numeric"
            )
        elif attributes.get("kind") == "edges":
            times_s = _open_unpacked(variable)[:]
            builder.add_channel(name, Edges(times_s[np.isfinite(times_s)]))
        elif dimension in variables and dimension not in axes:
            builder.omit_item(name, f"a function of {dimension}, not of time")
        else:
            channel = _build_channel(variable, axes.get(dimension), metadata)
            builder.add_channel(name, channel)
            is_changed |= not _has_stored_extent(channel, attributes, metadata)
            shifts_s.add(_measure_shift(channel, attributes, metadata))
    for name in dataset.groups:
        builder.omit_item(name, "a netCDF group")
    if metadata is None or not builder.channels:
        return builder.build_recording()
    if len(shifts_s) == 1 and (shift_s := shifts_s.pop()):
        metadata = _shift_events(builder, metadata, shift_s)
    sampled = Recording(builder.build_recording().sampled_channels)
    span_s = (
        (sampled.start_s, sampled.stop_s) if is_changed else (metadata.start_s, metadata.stop_s)
    )
    for name, edges in builder.channels.items() if is_changed else ():
        if isinstance(edges, Edges) and (count := len(edges) - len(edges.between(*span_s))):
            builder.channels[name] = edges.between(*span_s)
            builder.omit_item(f"{count:,} edges of {name}", "outside the time span of the samples")
    recording = builder.build_recording()
    metadata = replace(metadata, marks=metadata.marks + recording.marks, span_s=span_s)
    metadata = merge_metadata([metadata.between(*span_s)])
    provenance = {**metadata.provenance, **recording.provenance}
    return select_channels(
        replace(metadata, channels=recording.channels, provenance=provenance), recording
    )


def _measure_shift(
    channel: Sampled, attributes: dict[str, Any], metadata: Recording | None
) -> float:
    """Return by how much [s] the time of a channel was shifted, if it has all its samples."""
    stored = replace(channel, start_s=float(attributes.get("start_s", 0)))
    shift_s = round(channel.start_s - stored.start_s, 9)
    # The extent is known to one sample, so a start that is one sample later may be a slice.
    is_shifted = abs(shift_s) * (channel.rate_hz or 0) > 1.5
    return shift_s if is_shifted and _has_stored_extent(stored, attributes, metadata) else 0.0


def _shift_events(builder: RecordingBuilder, metadata: Recording, shift_s: float) -> Recording:
    """Shift the edges in `builder` that are still in the stored span; return shifted metadata."""
    for name, edges in builder.channels.items():
        if isinstance(edges, Edges):
            stored_count = len(edges.between(metadata.start_s, metadata.stop_s))
            if stored_count >= len(
                edges.between(metadata.start_s + shift_s, metadata.stop_s + shift_s)
            ):
                builder.channels[name] = Edges(edges.times_s + shift_s)

    def shift_intervals(intervals: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            i._replace(start_s=i.start_s + shift_s, stop_s=i.stop_s + shift_s) for i in intervals
        )

    truth = metadata.truth and replace(metadata.truth, spans=shift_intervals(metadata.truth.spans))
    return replace(metadata, marks=shift_intervals(metadata.marks), truth=truth)


def _get_channel_name(variable: Any) -> str:
    """Return the `long_name` that evrig stored, unless the variable was renamed or derived."""
    long_name = str(getattr(variable, "long_name", ""))
    is_original = re.fullmatch(rf"{make_identifier(long_name, ())}(_\d+)?", variable.name)
    return long_name if long_name and is_original else str(variable.name)


def _open_unpacked(variable: Any) -> LazyArray:
    """Return the values of a variable with CF packing undone, and NaN for missing values."""

    def read_slice(start: int, stop: int) -> NDArray[Any]:
        values = variable[start:stop] if stop > start else variable[:1][:0]
        dtype = np.float32 if values.dtype == np.float32 else np.float64
        return np.asarray(np.ma.filled(values.astype(dtype), np.nan))

    return LazyArray(len(variable), read_slice)


def _read_time_axes(coordinates: dict[str, Any]) -> dict[str, LazyArray]:
    """Return the coordinates that are time [s]. Calendar times count from the earliest."""
    axes, first_dates = {}, {}
    for name, variable in coordinates.items():
        unit, _, origin = str(getattr(variable, "units", "")).partition(" since ")
        scale = DAY_S if unit == "days" else parse_time_unit(unit or "s" * is_time_name(name))
        if not scale or np.dtype(variable.dtype).kind not in "iuf":
            continue
        axes[name] = _open_unpacked(variable) * scale
        if origin and len(variable):
            first_s = float(axes[name][0])
            first_dates[name] = datetime.fromisoformat(origin.removesuffix(" UTC")) + timedelta(
                seconds=first_s
            )
            axes[name] = axes[name].map(partial(np.add, -first_s))
    for name, date in first_dates.items():
        axes[name] = axes[name].map(
            partial(np.add, (date - min(first_dates.values())).total_seconds())
        )
    return axes


def _build_channel(variable: Any, times_s: LazyArray | None, metadata: Recording | None) -> Sampled:
    """Return a variable as a channel, with the time base of its coordinate `times_s`."""
    attributes, values = variable.__dict__, _open_unpacked(variable)
    unit, rate_hz = str(attributes.get("units", "")), float(attributes.get("rate_hz", 0)) or None
    stored = Sampled(values, rate_hz, unit, float(attributes.get("start_s", 0)))
    if times_s is None:  # the coordinate was dropped, so only the length can confirm the rate
        return (
            stored
            if _has_stored_extent(stored, attributes, metadata)
            else Sampled(values, unit=unit)
        )
    if len(values) < 2 and rate_hz:
        return replace(stored, start_s=float(times_s[0])) if len(values) else stored
    with add_error_context(variable.name):
        # Timestamps that evrig stored are exact, and are not smoothed to a rate.
        is_exact = "kind" in attributes and not rate_hz
        channel = build_timestamped_channel(values, times_s, unit, 1e-6 if is_exact else MAX_JITTER)
    is_same_rate = rate_hz and channel.rate_hz and rates_match(rate_hz, channel.rate_hz, 1e-9)
    return replace(channel, rate_hz=rate_hz) if is_same_rate else channel


def _has_stored_extent(
    channel: Sampled, attributes: dict[str, Any], metadata: Recording | None
) -> bool:
    """Return whether `channel` has its stored start and rate, and ends where the recording did."""
    if not channel.rate_hz:
        return "rate_hz" not in attributes
    stop_s = channel.start_s + len(channel) / channel.rate_hz
    return bool(
        metadata
        and (channel.start_s, channel.rate_hz)
        == (attributes.get("start_s"), attributes.get("rate_hz"))
        and abs(stop_s - metadata.stop_s) * channel.rate_hz <= 1
    )
