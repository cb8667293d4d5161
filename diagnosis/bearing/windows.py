"""Cuts vibration channels into analysis windows as their samples arrive."""

import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from diagnosis.bearing.channels import find_tacho_channel, select_vibration_channels
from diagnosis.bearing.measurement import BearingMeasurement, Reason, WindowAnalysis
from diagnosis.dsp.tacho import TachoReader
from evrig_core.arrays import FloatArray
from evrig_core.errors import InputError
from evrig_core.threads import map_in_threads
from recordings.channels import Mark, Sampled
from recordings.nameplate import Nameplate
from recordings.recording import Recording

# A window has the first duration [s] that contains its number of revolutions.
WINDOW_SIZES = ((4, 90), (8, 30), (16, 30), (32, 30), (64, 0))
MAX_WINDOW_SAMPLES = 1 << 22
MARK_REASONS = frozendict(clipped=("clipped", "is clipped"), gap=("signal_lost", "has a gap (NaN)"))


class WindowBuffer:
    """One vibration channel. A window closes when half as much again has arrived."""

    def __init__(
        self, name: str, channel: Sampled, nameplate: Nameplate, tacho_name: str | None
    ) -> None:
        if channel.rate_hz is None:
            raise InputError(
                f"{name} has no uniform sample rate, which vibration needs; specify rate_hz",
                parameters=["rate_hz"],
            )
        self.name, self._unit, self.rate_hz = name, channel.unit, channel.rate_hz
        self._nameplate, self._origin_s = nameplate, channel.start_s
        self._tacho = (
            TachoReader(tacho_name, nameplate.pulses_per_turn, nameplate.rpm)
            if tacho_name
            else None
        )
        self._chunks: list[FloatArray] = []
        self._marks: list[Mark] = []
        self._closed_count = self.buffered_count = self._size_index = 0

    @property
    def sample_count(self) -> int:
        """The number of samples that have arrived."""
        return self._closed_count + self.buffered_count

    @property
    def stop_s(self) -> float:
        """The end of the samples that have arrived [s]."""
        return self._origin_s + self.sample_count / self.rate_hz

    @property
    def is_full(self) -> bool:
        """Whether the samples may suffice to close a window."""
        return self.buffered_count >= 1.5 * WINDOW_SIZES[self._size_index][0] * self.rate_hz

    def append_block(self, block: Recording) -> None:
        """Buffer the channel, its marks and its tacho from the next block."""
        channel = block[self.name]
        if not isinstance(channel, Sampled) or channel.rate_hz != self.rate_hz:
            raise InputError(f"{self.name} changed its rate from {self.rate_hz:g} Hz")
        if self._tacho:
            self._tacho.feed(block[self._tacho.name])
        self._marks += [mark for mark in block.marks if mark.channel in (None, self.name)]
        self._chunks.append(channel.values.copy())  # the caller may reuse its block
        self.buffered_count += len(channel)

    def close_windows(self, min_start_s: float = -math.inf) -> Iterator[BearingMeasurement]:
        """Discard each complete window, and measure those that start from `min_start_s` [s]."""
        while self.is_full:
            duration_s, min_revolutions = WINDOW_SIZES[self._size_index]
            window = self._get_window(max(round(duration_s * self.rate_hz), 1))
            if (
                2 * len(window) <= MAX_WINDOW_SAMPLES
                and self._count_revolutions(window.start_s, duration_s) < min_revolutions
            ):
                self._size_index += 1
                continue
            if window.start_s >= min_start_s:
                yield self._analyse_window(window).measure_faults()
            self._discard_samples(len(window))

    def analyse_interval(
        self, start_s: float = -math.inf, stop_s: float = math.inf
    ) -> WindowAnalysis:
        """Analyse the buffered samples from `start_s` to `stop_s` [s], and keep them."""
        return self._analyse_window(self._get_window(self.buffered_count).between(start_s, stop_s))

    def _get_window(self, sample_count: int) -> Sampled:
        if len(self._chunks) > 1:
            self._chunks = [np.concatenate(self._chunks)]
        start_s = self._origin_s + self._closed_count / self.rate_hz
        return Sampled(self._chunks[0][:sample_count], self.rate_hz, self._unit, start_s)

    def _discard_samples(self, count: int) -> None:
        self._chunks, self._size_index = [self._chunks[0][count:]], 0
        self._closed_count += count
        self.buffered_count -= count
        start_s = self._get_window(0).start_s
        self._marks = [mark for mark in self._marks if mark.stop_s > start_s]
        if self._tacho:
            self._tacho.discard_before(start_s)

    def _count_revolutions(self, start_s: float, duration_s: float) -> float:
        if not self._tacho:
            return (self._nameplate.rpm or math.inf) / 60 * duration_s
        with suppress(InputError):
            span_s = start_s, start_s + duration_s
            return float(np.ptp(self._tacho.get_angle(*span_s).turns_at(span_s)))
        return 0.0

    def _analyse_window(self, window: Sampled) -> WindowAnalysis:
        failure, stop_s = None, window.start_s + len(window) / self.rate_hz
        for mark in reversed(self._marks):
            if mark.start_s < stop_s and mark.stop_s > window.start_s:
                code, text = MARK_REASONS[mark.kind]
                failure = Reason(code, f"{text} at {mark.start_s:.2f} s")
        return WindowAnalysis(self.name, window, self._nameplate, self._tacho, failure)


def get_window_duration_s(rpm: float | None) -> float:
    """Return the duration of a window at `rpm` [s]; the shortest if the speed is unknown."""
    return next(s for s, count in WINDOW_SIZES if (rpm or math.inf) / 60 * s >= count)


def create_buffers(block: Recording, nameplate: Nameplate) -> list[WindowBuffer]:
    """Return an empty buffer for each vibration channel of `block`."""
    tacho_name = find_tacho_channel(block, nameplate)
    channels = select_vibration_channels(block, nameplate)
    return [WindowBuffer(name, each, nameplate, tacho_name) for name, each in channels.items()]


def measure_bearing(recording: Recording) -> list[BearingMeasurement]:
    """Measure the fault orders in each window of each vibration channel, without deciding.

    Parameters
    ----------
    recording : Recording
        Its nameplate must give fault orders.

    Returns
    -------
    list of BearingMeasurement
        By channel, then by time. `classify_window` decides on one.

    Raises
    ------
    InputError
        If the fault orders, the vibration channels or their sample rates are unknown.
    """

    def measure_channel(buffer: WindowBuffer) -> list[BearingMeasurement]:
        buffer.append_block(recording)
        return [*buffer.close_windows(), buffer.analyse_interval().measure_faults()]

    buffers = create_buffers(recording, recording.nameplate)
    return [*windows for windows in map_in_threads(measure_channel, buffers)]
