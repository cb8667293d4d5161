"""The path from the blocks of a plant to the outputs of one instrument."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError, add_error_context, format_suggestion
from hil.device_config import StreamConfig
from hil.devices import StreamOutput
from hil.errors import translate_driver_errors
from hil.loop_config import LoopConfig
from hil.pulses import RISE_SAMPLES, find_min_interval_s, synthesise_pulses
from hil.resampling import get_half_width, resample_signal
from recordings.channels import Edges, Sampled, count_samples_before
from recordings.faults import FaultSpan, matches_label
from recordings.recording import Recording, join

PULSE_WIDTH_SAMPLES = RISE_SAMPLES + 2  # at least two samples reach the full height


def _select_spans(label: str, block: Recording) -> list[FaultSpan]:
    spans = block.truth.spans if block.truth else ()
    return [span for span in spans if matches_label(span.fault.label, label)]


def _evaluate_spans(spans: list[FaultSpan], times_s: Float64Array) -> Float64Array:
    values = np.zeros_like(times_s)
    for span in spans:
        values[(span.start_s <= times_s) & (times_s < span.stop_s)] = 1
    return values


def sample_stream(stream: StreamConfig, block: Recording) -> tuple[Float64Array, Float64Array]:
    """Return the times and values of a sampled channel, or of a fault at each of its changes."""
    if stream.fault is None:
        channel = block[stream.channel or ""]
        if not (isinstance(channel, Sampled) and len(channel)):
            raise InputError(f"{stream.channel} must have a sample in every step, not edge times")
        return channel.times_s, channel.values.astype(np.float64)
    spans = _select_spans(stream.fault, block)
    changes_s = [*(span.start_s, span.stop_s) for span in spans]
    times_s = np.array(
        [block.start_s, *sorted(t for t in changes_s if block.start_s < t < block.stop_s)]
    )
    return times_s, _evaluate_spans(spans, times_s)


def validate_stream(stream: StreamConfig, block: Recording) -> None:
    """Raise InputError if the plant that returned `block` lacks the signal of `stream`."""
    if stream.channel is None:
        if block.truth is None:
            raise InputError("the plant has no ground truth")
    elif stream.channel not in block.channels:
        hint = format_suggestion(stream.channel, block.channels)
        raise InputError(f"the plant does not record {stream.channel!r}; {hint}")


class WaveformSampler:
    """Samples streams at `rate_hz`, all delayed by `delay_s` so that the filters are causal."""

    def __init__(self, streams: Mapping[str, Any], rate_hz: float, block: Recording) -> None:
        self._streams, self._rate_hz = streams, rate_hz
        self._widths_s = {}
        self.delay_s = RISE_SAMPLES / rate_hz
        for name, stream in streams.items():
            if isinstance(channel := block.channels.get(stream.channel), Edges):
                min_width_s = PULSE_WIDTH_SAMPLES / rate_hz
                self._widths_s[name] = max(getattr(stream, "pulse_width_s", 0) or 0, min_width_s)
            elif channel is not None:
                if not channel.rate_hz:
                    raise InputError(f"streams.{name}: {stream.channel} has no uniform rate")
                half_width = get_half_width(channel.rate_hz / rate_hz)
                self.delay_s = max(self.delay_s, (half_width + 1) / channel.rate_hz)
        self._history_s = 2 * self.delay_s + max(self._widths_s.values(), default=0)
        self._history: list[Recording] = []

    def sample_block(self, block: Recording) -> list[Float64Array]:
        """Return the samples of each stream that are due during `block`."""
        signal = join([*self._history, block])
        self._history = [signal.between(block.stop_s - self._history_s, math.inf)]
        first, stop = (
            count_samples_before(t, self._rate_hz) for t in (block.start_s, block.stop_s)
        )
        times_s = np.arange(first, stop) / self._rate_hz - self.delay_s
        return [self._sample_signal(name, signal, times_s) for name in self._streams]

    def _sample_signal(self, name: str, signal: Recording, times_s: Float64Array) -> Float64Array:
        if (stream := self._streams[name]).fault:
            return _evaluate_spans(_select_spans(stream.fault, signal), times_s)
        if isinstance(channel := signal[stream.channel], Edges):
            width_s = self._widths_s[name]
            min_interval_s = width_s + RISE_SAMPLES / self._rate_hz
            if (
                len(channel) > 1
                and (found_s := find_min_interval_s(channel.times_s)) < min_interval_s
            ):
                raise InputError(
                    f"streams.{name}: edges are {found_s * 1e6:.0f} µs apart, but pulses at "
                    f"{self._rate_hz:g} S/s need {min_interval_s * 1e6:.0f} µs"
                )
            return synthesise_pulses(
                channel.times_s, times_s, rate_hz=self._rate_hz, width_s=width_s
            )
        assert channel.rate_hz
        position, stride = (
            (times_s[0] - channel.start_s) * channel.rate_hz,
            channel.rate_hz / self._rate_hz,
        )
        return resample_signal(channel.values, position, stride, times_s.size).astype(np.float64)


class StreamWriter:
    """Writes each step of the plant to the `streams` of the instrument `name`.

    Attributes
    ----------
    sampler : WaveformSampler or None
        None for an instrument that takes one value per step.
    queued_s : float
        The signal that the instrument had not yet generated after the last write [s].
    """

    def __init__(
        self,
        name: str,
        driver: StreamOutput,
        streams: Mapping[str, StreamConfig],
        loop: LoopConfig,
        trial_block: Recording,
    ) -> None:
        self._name, self._driver, self._streams, self._loop = name, driver, streams, loop
        self.queued_s, self._is_starved = 0.0, False
        self.sampler = None
        if rate_hz := driver.stream_rate_hz:
            self.sampler = WaveformSampler(streams, rate_hz, trial_block)
        self._convert_block(trial_block)  # validates the streams, and computes the filters
        self.sampler = WaveformSampler(streams, rate_hz, trial_block) if rate_hz else None

    def start_streams(self) -> None:
        """Start the instrument's clock, so that `buffer_s` is left when the first step is due."""
        with translate_driver_errors(self._name):
            self._driver.start_streams(self._loop.buffer_s + self._loop.step_s)

    def _convert_block(self, block: Recording) -> Float64Array:
        rows = self.sampler.sample_block(block) if self.sampler else []
        converted = []
        for index, (name, stream) in enumerate(self._streams.items()):
            with add_error_context(f"streams.{name}"):
                if not self.sampler:  # a fault that is shorter than a step must still be sent
                    values = sample_stream(stream, block)[1]
                    rows.append(values.max(keepdims=True) if stream.fault else values[-1:])
                converted.append(stream.to_output_units(rows[index]))
        return np.stack(converted)

    def write_block(self, block: Recording, delay_s: float) -> bool:
        """Write a step that is `delay_s` [s] late; return False if the instrument has run empty."""
        samples = self._convert_block(block)
        with translate_driver_errors(self._name):
            if self._is_starved:
                if delay_s > self._loop.step_s:  # queueing old steps would lengthen the latency
                    return False
                self._driver.start_streams(self._loop.buffer_s)
            queued_s = self._driver.write_streams(samples)
        self.queued_s, self._is_starved = queued_s or 0.0, queued_s is None
        return not self._is_starved
