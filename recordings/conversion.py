"""Conversion of channels to and from xarray and pandas objects."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import xarray as xr

from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError, add_error_context
from recordings.channels import Channel, Edges, Sampled
from recordings.timestamps import build_timestamped_channel

SECONDS_PER_UNIT = frozendict(
    {"": 1.0, "s": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6}
)


def build_dataset(channels: Mapping[str, Channel], metadata_json: str) -> xr.Dataset:
    """Return a Dataset with one dimension for each time base and for each channel of edges."""
    dimensions: dict[object, str] = {}
    variables: dict[str, Any] = {}
    coordinates = {}
    for name, channel in channels.items():
        if isinstance(channel, Edges):
            variables[name] = (f"{name}_edge", channel.times_s, {"kind": "edges", "units": "s"})
            continue
        dimension = "time" if channel.has_time_base else "sample"
        while dimension in channels or dimension in dimensions.values():
            dimension += f"_{len(dimensions) + 1}"
        dimension = dimensions.setdefault(channel.time_base, dimension)
        variables[name] = (dimension, channel.values, {"units": channel.unit})
        if channel.has_time_base and dimension not in coordinates:
            coordinates[dimension] = (dimension, channel.times_s, {"units": "s"})
    return xr.Dataset(variables, coordinates, {"evrig": metadata_json})


def parse_dataset(data: Any, rate_hz: float | None) -> dict[str, Channel]:
    """Return the channels of a Dataset or a DataArray."""
    arrays = data.data_vars.values() if isinstance(data, xr.Dataset) else [data]
    channels: dict[str, Channel] = {}
    for array in arrays:
        is_stored = "kind" in array.attrs  # a `.nc` file keeps the channel's name in `long_name`
        name = str((is_stored and array.attrs.get("long_name")) or array.name or "signal")
        with add_error_context(name):
            if array.attrs.get("kind") == "edges":
                channels[name] = Edges(_convert_to_seconds(array.values))
            elif array.ndim != 1:
                raise InputError(f"must have one dimension, got {array.dims}")
            else:
                axis = array.coords[array.dims[0]] if array.dims[0] in array.coords else None
                times_s = (
                    None if axis is None else _convert_to_seconds(axis, axis.attrs.get("units", ""))
                )
                channels[name] = _build_channel(
                    array, times_s, array.attrs.get("units", ""), rate_hz
                )
    return channels


def build_frame(channels: Mapping[str, Channel], metadata_json: str) -> pd.DataFrame:
    """Return a DataFrame of the sampled channels, with the edges in its `attrs`."""
    sampled = {name: c for name, c in channels.items() if isinstance(c, Sampled)}
    groups: dict[object, list[str]] = {}
    for name, channel in sampled.items():
        groups.setdefault(channel.time_base, []).append(name)
    if len(groups) != 1:
        raise InputError(
            "channels must be sampled on one time base; select one of the groups "
            f"{list(groups.values())}, or use to_xarray"
        )
    first = next(iter(sampled.values()))
    index = pd.Index(first.times_s, name="time_s") if first.has_time_base else None
    frame = pd.DataFrame({name: channel.values for name, channel in sampled.items()}, index)
    # pandas copies `attrs` in every operation, which is quick for a string.
    edges = {name: c.times_s.tolist() for name, c in channels.items() if name not in sampled}
    units = {name: channel.unit for name, channel in sampled.items()}
    frame.attrs = {"units": units, "edges": json.dumps(edges), "evrig": metadata_json}
    return frame


def parse_frame(data: Any, rate_hz: float | None) -> dict[str, Channel]:
    """Return the channels of a DataFrame or a Series."""
    frame = pd.DataFrame(data)
    if frame.index.dtype.kind in "iu" and frame.index.name is None:
        time_column = next((name for name in ("time_s", "time") if name in frame), None)
        frame = frame.set_index(time_column) if time_column else frame
    is_timed = frame.index.dtype.kind not in "iu" or frame.index.name is not None
    index = frame.index - frame.index.min() if frame.index.dtype.kind == "M" else frame.index
    times_s = _convert_to_seconds(index) if is_timed else None
    channels: dict[str, Channel] = {}
    for name, column in frame.items():
        with add_error_context(name):
            if str(name) in channels:
                raise InputError("two columns have this name")
            unit = data.attrs.get("units", {}).get(name, "")
            channels[str(name)] = _build_channel(column, times_s, unit, rate_hz)
    edges = json.loads(data.attrs.get("edges", "{}"))
    return channels | {name: Edges(edge_times_s) for name, edge_times_s in edges.items()}


def _convert_to_seconds(times: Any, unit: str = "") -> Float64Array:
    """Return numbers in `unit`, timedeltas, or datetimes from the first one on, as seconds."""
    times = np.asarray(times)
    if times.dtype.kind in "mM":
        return (times - times[:1] if times.dtype.kind == "M" else times) / np.timedelta64(1, "s")  # type: ignore[no-any-return]
    if times.dtype.kind not in "iuf" or unit not in SECONDS_PER_UNIT:
        raise InputError(f"the time must be in s, ms or µs, got {unit or times.dtype}")
    return times * SECONDS_PER_UNIT[unit]  # type: ignore[no-any-return]


def _build_channel(
    values: Any, times_s: Float64Array | None, unit: str, rate_hz: float | None
) -> Sampled:
    if times_s is None:
        return Sampled(values, rate_hz, unit)
    if rate_hz is not None:
        raise InputError(f"has a time axis, so rate_hz must be omitted; got {rate_hz:g}")
    return build_timestamped_channel(values, times_s, unit)
