"""Recording: named channels on one time axis, with a nameplate and the ground truth."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any
lazy import json

import numpy as np

from evrig_core.display import Displayable
from evrig_core.errors import InputError, format_suggestion
from evrig_core.intervals import TIME_TOLERANCE_S
from evrig_core.units import get_volts_per_unit
from recordings.channels import Channel, Edges, LazyArray, Mark, Sampled
from recordings.faults import Truth
from recordings.metadata import decode_metadata, encode_json, encode_metadata
from recordings.nameplate import Nameplate, get_empty_nameplate
lazy from recordings import conversion


@dataclass(frozen=True, slots=True, eq=False)
class Recording(Displayable):
    """Channels from a simulator, an instrument or a file.

    `recording[name]` returns a channel; `in` and iteration act on the channel names.

    Parameters
    ----------
    channels : mapping of str to Sampled or Edges
        Channels by name.
    nameplate : Nameplate, optional
        Description of the machine.
    marks : tuple of Mark, optional
        Intervals of invalid data.
    provenance : mapping, optional
        JSON values that describe the origin of the recording.
    truth : Truth, optional
        Ground truth, which is removed before a method is called.
    span_s : tuple of float, optional
        Start and stop time [s]. By default, those of the channels.
    """

    channels: Mapping[str, Channel]
    nameplate: Nameplate = field(default_factory=get_empty_nameplate)
    marks: tuple[Mark, ...] = ()
    provenance: Mapping[str, Any] = frozendict()
    truth: Truth | None = None
    span_s: tuple[float, float] | None = None

    def __getitem__(self, name: str) -> Channel:
        if name not in self.channels:
            suggestion = format_suggestion(name, self.channels)
            raise InputError(f"no channel is named {name!r}; {suggestion}")
        return self.channels[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.channels)

    @property
    def sampled_channels(self) -> dict[str, Sampled]:
        """The `Sampled` channels by name."""
        return {name: c for name, c in self.channels.items() if isinstance(c, Sampled)}

    @property
    def start_s(self) -> float:
        """Start time [s]."""
        return (self.span_s or _compute_span(self.channels.values()))[0]

    @property
    def stop_s(self) -> float:
        """Stop time [s], exclusive."""
        return (self.span_s or _compute_span(self.channels.values()))[1]

    @property
    def seconds(self) -> float:
        """Duration [s]."""
        return self.stop_s - self.start_s

    def blind(self) -> Recording:
        """Return a copy without the ground truth and the provenance, which could reveal it.

        A simulator's channel `defect_size` is ground truth too.
        """
        channels = {n: c for n, c in self.channels.items() if not n.startswith("defect_size")}
        return replace(self, channels=channels, truth=None, provenance=frozendict())

    def described(self, nameplate: Nameplate) -> Recording:
        """Apply a nameplate and its sensitivities.

        Parameters
        ----------
        nameplate : Nameplate
            The keys that it sets replace those of this recording's nameplate.

        Returns
        -------
        Recording

        Raises
        ------
        InputError
            If a sensitivity names a channel that is absent or not in volts.
        """
        channels = dict(self.channels)
        for name, sensitivity in nameplate.sensitivities.items():
            channel = self[name]
            if isinstance(channel, Sampled) and channel.unit != sensitivity.unit:
                if (volts := get_volts_per_unit(channel.unit)) is None:
                    raise InputError(f"{name} is in {channel.unit}, but a sensitivity needs volts")
                values = channel.values * (volts / sensitivity.volts_per_unit)
                channels[name] = replace(channel, values=values, unit=sensitivity.unit)
        return replace(self, channels=channels, nameplate=self.nameplate.updated(nameplate))

    def between(self, start_s: float, stop_s: float) -> Recording:
        """Return a segment that shares memory with this recording.

        Parameters
        ----------
        start_s, stop_s : float
            Limits of the half-open interval [s]. They are clamped to the recording.

        Returns
        -------
        Recording
            With the marks and fault spans that overlap the interval.
        """
        first_s, last_s = self.span_s or _compute_span(self.channels.values())
        stop_s = max(min(stop_s, last_s), first_s)
        start_s = min(max(start_s, first_s), stop_s)
        channels = {name: c.between(start_s, stop_s) for name, c in self.channels.items()}
        marks, truth = select_intervals(self, start_s, stop_s)
        return Recording(channels, self.nameplate, marks, self.provenance, truth, (start_s, stop_s))

    def to_xarray(self) -> Any:
        """Convert to an `xarray.Dataset`, which needs the package xarray.

        Returns
        -------
        xarray.Dataset
            A variable for each channel, with the attribute `units`. Channels on one time base
            share a coordinate [s], the first named `time`. `attrs` holds the metadata.
        """
        return conversion.build_dataset(self.channels, encode_json(encode_metadata(self)))

    def to_pandas(self, channels: Sequence[str] | None = None) -> Any:
        """Convert sampled channels that share a time base to a `pandas.DataFrame`.

        Parameters
        ----------
        channels : sequence of str, optional
            The columns. By default all sampled channels.

        Returns
        -------
        pandas.DataFrame
            Indexed by `time_s`. Its `attrs` hold the `units`, the `edges` and the metadata.

        Raises
        ------
        InputError
            If the channels have different time bases.
        """
        names = [channels] if isinstance(channels, str) else channels or self.sampled_channels
        edges = {name: c for name, c in self.channels.items() if isinstance(c, Edges)}
        selected = {name: self[name] for name in names} | edges
        return conversion.build_frame(selected, encode_json(encode_metadata(self)))

    @classmethod
    def from_xarray(cls, data: Any, *, rate_hz: float | None = None) -> Recording:
        """Create a recording from the one-dimensional variables of a Dataset or DataArray.

        Parameters
        ----------
        data : xarray.Dataset or xarray.DataArray
            The time base comes from each variable's coordinate, so a selection stays valid.
        rate_hz : float, optional
            Sample rate [Hz] of variables without a coordinate.

        Returns
        -------
        Recording

        Raises
        ------
        InputError
            If a variable has several dimensions, or a coordinate is not an increasing time.
        """
        attributes = data.attrs
        if "evrig_format" in attributes:  # a `.nc` file opened by xarray
            keys = ("nameplate", "provenance", "marks", "truth")
            fields = attributes | {key: json.loads(attributes[key]) for key in keys}
        else:
            fields = json.loads(attributes.get("evrig", "null"))
        return _attach_metadata(conversion.parse_dataset(data, rate_hz), fields)

    @classmethod
    def from_pandas(cls, data: Any, *, rate_hz: float | None = None) -> Recording:
        """Create a recording from the columns of a DataFrame, or from a Series.

        Parameters
        ----------
        data : pandas.DataFrame or pandas.Series
            The index is the time: seconds as floats, timedeltas or datetimes. With an unnamed
            integer index, a column `time_s` or `time` is. `attrs["units"]` maps columns to units.
        rate_hz : float, optional
            Sample rate [Hz], if there is no time.

        Returns
        -------
        Recording

        Raises
        ------
        InputError
            If a column is not numeric, or the time does not increase.
        """
        fields = json.loads(data.attrs.get("evrig", "null"))
        return _attach_metadata(conversion.parse_frame(data, rate_hz), fields)


def _attach_metadata(channels: Mapping[str, Channel], fields: Any) -> Recording:
    """Return `channels` with the part of the encoded metadata that lies within their time span."""
    recording = Recording(channels)
    timed = [c for c in recording.sampled_channels.values() if c.has_time_base]
    if not fields:
        return recording
    recording = Recording(channels, **decode_metadata(fields))
    if len(timed) < len(recording.sampled_channels) or not timed:
        return recording
    start_s, stop_s = _compute_span(timed)
    return replace(recording, span_s=(start_s, stop_s)).between(start_s, stop_s)


def _compute_span(channels: Iterable[Channel]) -> tuple[float, float]:
    """Return the earliest start and the latest stop [s]."""
    spans = []
    for channel in channels:
        if isinstance(channel, Sampled) and channel.stamps_s is None:
            duration_s = len(channel) / channel.rate_hz if channel.rate_hz else 0.0
            spans.append((channel.start_s, channel.start_s + duration_s))
        elif len(channel):
            spans.append((float(channel.times_s[0]), math.nextafter(channel.times_s[-1], math.inf)))
    return min((s[0] for s in spans), default=0.0), max((s[1] for s in spans), default=0.0)


def select_intervals(
    recording: Recording, start_s: float, stop_s: float
) -> tuple[tuple[Mark, ...], Truth | None]:
    """Return the marks and the ground truth that overlap [`start_s`, `stop_s`) [s]."""

    def select_overlapping(intervals: Iterable[Any]) -> tuple[Any, ...]:
        return tuple([i for i in intervals if i.start_s < stop_s and i.stop_s > start_s])

    truth = recording.truth and Truth(
        recording.truth.label, select_overlapping(recording.truth.spans)
    )
    return select_overlapping(recording.marks), truth


def map_lazy_arrays(recording: Recording, function: Callable[[LazyArray], Any]) -> Recording:
    """Return `recording` with each LazyArray replaced by the result of `function`, called once."""
    convert = cache(function)
    channels = dict(recording.channels)
    for name, channel in recording.sampled_channels.items():
        arrays = {"values": channel.values, "stamps_s": channel.stamps_s}
        if changes := {key: convert(a) for key, a in arrays.items() if isinstance(a, LazyArray)}:
            channels[name] = replace(channel, **changes)
    return replace(recording, channels=channels)


def select_channels(recording: Recording, names: Iterable[str]) -> Recording:
    """Return the channels `names`, with a nameplate and marks that refer to no others."""
    channels = {name: recording[name] for name in ([names] if isinstance(names, str) else names)}
    keys = recording.nameplate.model_dump(exclude_unset=True)
    for key, name in recording.nameplate.channel_keys.items():
        if name not in channels:
            keys.pop(key, None)
    if "channel" in keys:
        keys["channel"] = [name for name in keys["channel"] if name in channels]
    if "sensitivities" in keys:
        keys["sensitivities"] = {n: s for n, s in keys["sensitivities"].items() if n in channels}
    marks = tuple(mark for mark in recording.marks if mark.channel in (None, *channels))
    return replace(recording, channels=channels, nameplate=Nameplate(**keys), marks=marks)


def join(blocks: Iterable[Recording]) -> Recording:
    """Concatenate consecutive blocks of one Source.

    Parameters
    ----------
    blocks : iterable of Recording
        At least one block; all have the same channels.

    Returns
    -------
    Recording
        With the nameplate and provenance of the first block.
    """
    blocks = list(blocks)
    channels = {name: _join_channel([block[name] for block in blocks]) for name in blocks[0]}
    return merge_metadata(blocks, channels)


def merge_metadata(
    blocks: Sequence[Recording], channels: Mapping[str, Channel] = frozendict()
) -> Recording:
    """Return `channels` with the metadata of consecutive blocks, whose intervals are merged."""
    truths = [block.truth for block in blocks if block.truth]
    fault_spans = _merge_intervals([*truth.spans for truth in truths])
    return Recording(
        channels,
        blocks[0].nameplate,
        _merge_intervals([*block.marks for block in blocks]),
        blocks[0].provenance,
        Truth(truths[-1].label, fault_spans) if truths else None,
        (blocks[0].start_s, blocks[-1].stop_s),
    )


def _merge_intervals[T: Any](intervals: list[T]) -> tuple[T, ...]:
    """Merge the marks or fault spans that touch and are equal in their other fields."""
    merged: list[T] = []
    last_indices: dict[object, int] = {}
    for interval in sorted(intervals, key=lambda interval: (interval.start_s, str(interval[0]))):
        key = interval[0], interval[3:]  # all but the two times
        index = last_indices.get(key)
        if index is not None and interval.start_s <= merged[index].stop_s + TIME_TOLERANCE_S:
            merged[index] = merged[index]._replace(
                stop_s=max(merged[index].stop_s, interval.stop_s)
            )
        else:
            last_indices[key] = len(merged)
            merged.append(interval)
    return tuple(merged)


def _join_channel(parts: list[Any]) -> Channel:
    """Concatenate consecutive parts of one channel."""
    first = parts[0]
    if isinstance(first, Edges):
        return Edges(np.concatenate([part.times_s for part in parts]))
    stamps_s = None if first.stamps_s is None else np.concatenate([p.stamps_s for p in parts])
    values = np.concatenate([part.values for part in parts])
    return Sampled(values, first.rate_hz, first.unit, first.start_s, stamps_s)
