"""The path of every driver's samples: one time base, gap and clipping marks, and sensitivities."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from evrig_core.errors import InputError
from evrig_core.intervals import TIME_TOLERANCE_S, find_true_runs
from hil.device_config import ChannelConfig
from hil.devices import InputDriver
from hil.errors import BenchError, translate_driver_errors
from recordings.channels import Channel, Edges, Mark, Sampled
from recordings.recording import Recording
from recordings.source import Source

CLIPPING_MERGE_S = 0.01  # clipped samples closer than this share one mark


class InputStream:
    """The blocks of one input driver, joined end to end on the bench's clock."""

    def __init__(
        self, name: str, driver: InputDriver, channels: Mapping[str, ChannelConfig]
    ) -> None:
        self.name, self.driver, self._channels = name, driver, channels
        self._now_s = self._requested_s = 0.0

    def read(self, seconds: float) -> Recording:
        """Return the next `seconds`. On a BenchError, its `block` has the samples before it."""
        # Carrying the remainder keeps a driver that rounds to whole samples from drifting.
        remainder_s = self._requested_s - self._now_s
        self._requested_s += seconds
        try:
            with translate_driver_errors(self.name):
                return self._convert_block(self.driver.read(max(seconds + remainder_s, 0.0)))
        except BenchError as error:
            error.block = self._convert_block(error.block) if error.block else None
            raise

    def _convert_block(self, block: Recording) -> Recording:
        block = shift_block(block, self._now_s - block.start_s)
        span_s, self._now_s = (self._now_s, block.stop_s), block.stop_s
        marks, channels = list(block.marks), dict(block.channels)
        for name, channel in block.channels.items():
            if isinstance(channel, Sampled):
                input_range = self.driver.input_ranges.get(name, (-np.inf, np.inf))
                marks += _mark_invalid_samples(name, channel, input_range, marks)
                channels[name] = _apply_sensitivity(channel, self._channels.get(name))
        return Recording(channels, marks=tuple(marks), span_s=span_s)


def read_user_source(source: Source, duration_s: float) -> Recording:
    """Return the next block of a user-defined source; raise InputError if it is no Recording."""
    if not isinstance(block := source.read(duration_s), Recording):
        raise InputError(f"read must return a Recording, not {type(block).__name__}")
    return block


def shift_block(block: Recording, shift_s: float) -> Recording:
    """Return `block` with `shift_s` [s] added to every time in it."""
    if abs(shift_s) < TIME_TOLERANCE_S:
        return block

    def shift_channel(channel: Channel) -> Channel:
        if isinstance(channel, Edges):
            return Edges(channel.times_s + shift_s)
        stamps_s = None if channel.stamps_s is None else channel.stamps_s + shift_s
        return replace(channel, start_s=round(channel.start_s + shift_s, 12), stamps_s=stamps_s)

    def shift_spans(spans: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            s._replace(start_s=s.start_s + shift_s, stop_s=s.stop_s + shift_s) for s in spans
        )

    return replace(
        block,
        channels={name: shift_channel(channel) for name, channel in block.channels.items()},
        marks=shift_spans(block.marks),
        truth=block.truth and replace(block.truth, spans=shift_spans(block.truth.spans)),
        span_s=(round(block.start_s + shift_s, 12), round(block.stop_s + shift_s, 12)),
    )


def _mark_invalid_samples(
    name: str, channel: Sampled, input_range: tuple[float, float], existing: list[Mark]
) -> list[Mark]:
    """Return marks for clipped samples, and for NaN that no mark in `existing` covers."""
    values, (low, high) = channel.values, input_range
    if not values.size or (low < values.min() and values.max() < high):
        return []
    if channel.rate_hz is None and channel.stamps_s is None:
        return []
    times_s, period_s = channel.times_s, 1 / (channel.rate_hz or 1e9)
    is_missing = np.isnan(values)
    for mark in existing:
        if mark.kind == "gap" and mark.channel in (None, name):
            is_missing &= (times_s < mark.start_s - period_s) | (times_s > mark.stop_s)

    marks = []
    for kind, mask, merge_s in (
        ("gap", is_missing, 0.0),
        ("clipped", (values <= low) | (values >= high), CLIPPING_MERGE_S),
    ):
        starts_s, lasts_s = times_s[find_true_runs(mask) - np.array([0, 1], np.intp)].T
        is_separate = starts_s[1:] - lasts_s[:-1] > merge_s
        starts_s = np.append(starts_s[:1], starts_s[1:][is_separate]).tolist()
        stops_s = (np.append(lasts_s[:-1][is_separate], lasts_s[-1:]) + period_s).tolist()
        marks += [Mark(kind, *span, name) for span in zip(starts_s, stops_s, strict=True)]  # type: ignore[arg-type]
    return marks


def _apply_sensitivity(channel: Sampled, config: ChannelConfig | None) -> Sampled:
    if config is None or not (channel.unit == "V" or "volts_per_unit" in config.model_fields_set):
        return channel
    values = channel.values
    if config.volts_per_unit != 1:
        gain = np.float64(1 / config.volts_per_unit)
        values = np.multiply(values, gain, out=np.empty_like(values))
    return replace(channel, values=values, unit=config.unit)
