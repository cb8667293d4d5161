"""A Source as voltages on an instrument's inputs, to be sampled at any rate."""

import copy
import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from evrig_core.arrays import Float64Array, FloatArray
from evrig_core.errors import InputError
from hil.backends.scpi.base import SOURCE_ENDED
from hil.preferred_numbers import round_up_to_125_series
from hil.pulses import (
    HIGH_V,
    PULSE_RATE_HZ,
    RISE_SAMPLES,
    choose_pulse_width_s,
    find_min_interval_s,
    synthesise_pulses,
)
from hil.resampling import MAX_STRIDE, get_half_width, resample_signal
from hil.virtual.syntax import ScpiError
from recordings.channels import Channel, Edges, Sampled, count_samples_before
from recordings.nameplate import Nameplate
from recordings.recording import Recording, join
from recordings.source import Bench, Replay, Source

FULL_SCALE_V = 10.0
PREVIEW_S = 2.0
SKIP_S = 1.0
SAMPLES_PER_PULSE = 40
OPEN_CIRCUIT_V = -1e6  # a wire cannot carry NaN, so a gap goes to the rail and is marked as clipped


class Wire(NamedTuple):
    """One channel on one input. `width_s` is for Edges, which become pulses."""

    name: str
    unit: str
    volts_per_unit: float
    peak_v: float
    width_s: float = 0.0


def _create_wire(name: str, channel: Channel, headroom: float) -> Wire:
    if isinstance(channel, Edges):
        return Wire(name, "V", 1.0, HIGH_V, choose_pulse_width_s(channel.times_s))
    if channel.rate_hz is None and channel.stamps_s is None:
        raise InputError(f"{name} has no sample rate; specify rate_hz", parameters=("rate_hz",))
    peak = float(np.abs(channel.values).max(initial=0, where=np.isfinite(channel.values)))
    if not peak or (channel.unit == "V" and 0.05 < peak < 0.999 * FULL_SCALE_V):
        return Wire(name, channel.unit, 1.0, peak or FULL_SCALE_V)
    gain = float(f"{1 / round_up_to_125_series(peak * headroom / FULL_SCALE_V):.3g}")
    return Wire(name, channel.unit, gain, peak * gain)


class Wiring:
    """Buffers the segment of a Source that its instrument still needs. Times count from 0.

    The Source is read only as far as the requested samples require. Signal before `now_s`, the
    instrument's position, is discarded.
    """

    def __init__(
        self, source: Source, *, headroom: float, is_commanded: bool = False, input_count: int = 4
    ) -> None:
        self.source, self.is_commanded = source, is_commanded
        self.now_s = 0.0
        self.is_stopped = False  # while the machine is stopped, every channel is zero
        self._buffer: list[Recording] = []
        self._origin_s: float | None = None
        self._read_s = 0.0
        self._end_error: ScpiError | None = None
        preview = self._read_preview()
        nameplate = preview.nameplate
        first = [*nameplate.channel[:1], *nameplate.channel_keys.values()]
        names = [*dict.fromkeys([*first, *nameplate.channel, *preview.channels])][:input_count]
        if not names:
            raise InputError("the source has no channel to serve")
        if isinstance(source, Replay):  # the peak is known, so allow only for overshoot
            headroom = 1.5
        self.wires = [_create_wire(name, preview[name], headroom) for name in names]
        self._rates_hz = [getattr(preview[name], "rate_hz", None) for name in names]
        self.sampled_rate_hz = max(filter(None, self._rates_hz), default=0.0)
        self.rate_hz = self._choose_rate_hz([preview[name] for name in names])
        unwired_keys = {key for key, name in nameplate.channel_keys.items() if name not in names}
        nameplate_keys = nameplate.model_dump(
            exclude_unset=True, exclude={"sensitivities", *unwired_keys}
        )
        if nameplate.channel:
            nameplate_keys["channel"] = [name for name in nameplate.channel if name in names]
        self.nameplate = Nameplate.model_validate(nameplate_keys)

    def describe_sensitivity(self, number: int, gain: float = 1.0) -> dict[str, Any]:
        """Return the bench file's keys for input `number`, after an attenuator of `gain`."""
        wire = self.wires[number - 1]
        return {"volts_per_unit": wire.volts_per_unit * gain, "unit": wire.unit}

    def get_edges(self, number: int, start_s: float, stop_s: float) -> Float64Array:
        """Return the edge times [s] of input `number` in an interval that is still buffered."""
        channel, origin_s = self._get_channel(self.wires[number - 1], stop_s), self._origin_s or 0.0
        return channel.between(start_s + origin_s, stop_s + origin_s).times_s - origin_s

    def restart_source(self, source: Source) -> None:
        """Continue from `now_s` with the start of another Source."""
        self.source, self._buffer, self._end_error = source, [], None
        self._origin_s, self._read_s = -self.now_s, self.now_s

    def _read_preview(self) -> Recording:
        if isinstance(self.source, Replay):
            return self.source.recording
        if isinstance(self.source, Bench):  # its starting state is not set yet, so read a copy
            with suppress(TypeError):
                return copy.deepcopy(self.source).read(PREVIEW_S)
        preview = self.source.read(PREVIEW_S)
        if not self.is_commanded:  # serving the preview would delay the effect of every command
            self._buffer_block(preview)
        return preview

    def _choose_rate_hz(self, channels: list[Channel]) -> float:
        rate_hz = self.sampled_rate_hz
        for channel in channels:
            if not getattr(channel, "rate_hz", None) and (
                find_min_interval_s(channel.times_s) * rate_hz < SAMPLES_PER_PULSE
            ):
                rate_hz = max(rate_hz, PULSE_RATE_HZ)
        return rate_hz

    def _buffer_block(self, block: Recording) -> None:
        if self._origin_s is None:
            self._origin_s = block.start_s
        self._read_s = max(self._read_s, block.stop_s - self._origin_s)
        self._buffer.append(Recording(block.channels, span_s=(block.start_s, block.stop_s)))

    def read_until(self, until_s: float) -> None:
        """Read the Source up to `until_s`, unless it has ended."""
        while not self._end_error and (seconds := until_s - self._read_s) > 1e-9:
            if self._read_s < self.now_s - 2 * SKIP_S:  # this segment will never be sampled
                seconds, self._buffer = SKIP_S, []
            try:
                block = self.source.read(max(seconds, 1 / self.rate_hz))
            except Exception as error:  # report it to the client through the error queue
                self._end_error = ScpiError(-300, f"The signal source failed: {error}")
                return
            if block.seconds <= 0:
                self._end_error = ScpiError(SOURCE_ENDED, "The signal source has ended")
            else:
                if self.is_stopped:
                    zeros = {name: _create_zero_channel(c) for name, c in block.channels.items()}
                    block = replace(block, channels=zeros)
                self._buffer_block(block)

    def count_available(self, start_s: float, count: int, rate_hz: float) -> int:
        """Return how many of `count` samples the Source still has."""
        self.read_until(start_s + count / rate_hz)
        if not self._end_error:
            return count
        return min(count, max(0, count_samples_before(self._read_s - start_s, rate_hz)))

    @property
    def end_error(self) -> ScpiError:
        """The error that explains why no more samples are available."""
        return self._end_error or ScpiError(-230)

    def require_rate(self, rate_hz: float) -> None:
        """Reject a rate so far below the Source's that its filter would not fit in memory."""
        if rate_hz < (min_rate_hz := self.rate_hz / MAX_STRIDE):
            raise ScpiError(-221, f"This signal source needs at least {min_rate_hz:g} S/s")

    def sample_input(self, number: int, start_s: float, count: int, rate_hz: float) -> Float64Array:
        """Return `count` samples [V] of input `number`, from `start_s`."""
        if number > len(self.wires):
            return np.zeros(count)
        self.require_rate(rate_hz)
        available_count = self.count_available(start_s, count, rate_hz)
        volts = np.full(count, OPEN_CIRCUIT_V)
        if available_count:
            values = self._sample_wire(number - 1, start_s, available_count, rate_hz)
            np.multiply(
                values, self.wires[number - 1].volts_per_unit, volts[:available_count], dtype=float
            )
        return volts if np.isfinite(volts).all() else np.nan_to_num(volts, nan=OPEN_CIRCUIT_V)

    def _get_channel(self, wire: Wire, until_s: float) -> Channel:
        self.read_until(until_s)
        return self._join_buffer()[wire.name]

    def _join_buffer(self) -> Recording:
        if len(self._buffer) > 1:
            self._buffer = [join(self._buffer)]
        return self._buffer[0]

    def _sample_wire(self, index: int, start_s: float, count: int, rate_hz: float) -> FloatArray:
        wire, source_rate_hz = self.wires[index], self._rates_hz[index]
        stop_s, first_s = start_s + count / rate_hz, start_s + (self._origin_s or 0.0)
        channel = self._get_channel(wire, stop_s + bool(wire.width_s) * RISE_SAMPLES / rate_hz)
        if isinstance(channel, Edges) or source_rate_hz is None:
            times_s = first_s + np.arange(count, dtype=np.float64) / rate_hz
            if isinstance(channel, Sampled):  # a list of changes, as from a logic analyser
                latest = np.searchsorted(channel.times_s, times_s, "right") - 1
                return channel.values[np.maximum(latest, 0)]
            nearby_edges = channel.between(first_s - 2 * wire.width_s, times_s[-1] + wire.width_s)
            return synthesise_pulses(
                nearby_edges.times_s, times_s, rate_hz=rate_hz, width_s=wire.width_s
            )
        stride, first = source_rate_hz / rate_hz, (first_s - channel.start_s) * source_rate_hz
        low = round(first)
        if abs(stride - 1) * count + abs(first - low) < 1e-3 and 0 <= low <= len(channel) - count:
            return channel.values[low : low + count]
        channel = self._get_channel(wire, stop_s + (get_half_width(stride) + 1) / source_rate_hz)
        assert isinstance(channel, Sampled)
        low = max(0, math.floor(first) - get_half_width(stride))
        values = channel.values[
            low : math.ceil(first + count * stride) + get_half_width(stride) + 1
        ]
        return (
            resample_signal(values, first - low, stride, count)
            if values.size
            else np.full(count, np.nan)
        )

    def advance_time(self, now_s: float, rate_hz: float) -> None:
        """Set `now_s`, and discard the signal that later samples do not depend on."""
        self.now_s = now_s
        if self._buffer:
            slowest_hz = min([rate_hz, *filter(None, self._rates_hz)])
            memory_s = (get_half_width(1) + 2) / slowest_hz + 2 * max(
                wire.width_s for wire in self.wires
            )
            buffered, since_s = self._join_buffer(), now_s + (self._origin_s or 0.0) - memory_s
            channels = {
                name: _discard_before(channel, since_s)
                for name, channel in buffered.channels.items()
            }
            self._buffer = [replace(buffered, channels=channels)]


def _discard_before(channel: Channel, since_s: float) -> Channel:
    if isinstance(channel, Sampled) and channel.stamps_s is not None:
        earlier_s = channel.stamps_s[: np.searchsorted(channel.stamps_s, since_s)]
        since_s = earlier_s[-1] if earlier_s.size else since_s  # that level is still in effect
    return channel.between(since_s, math.inf)


def _create_zero_channel(channel: Channel) -> Channel:
    if isinstance(channel, Edges):
        return Edges(channel.times_s[:0])
    return replace(channel, values=np.zeros_like(channel.values))
