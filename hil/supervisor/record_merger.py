"""Oscilloscope records, which arrive late, joined to the blocks of the continuous inputs."""

import math
import threading
from collections import deque
from collections.abc import Callable

import numpy as np

from evrig_core.intervals import TIME_TOLERANCE_S
from hil.errors import BenchError
from hil.supervisor.hardware import Hardware
from hil.supervisor.messages import BLOCK_S
from recordings.channels import Mark, Sampled, count_samples_before
from recordings.recording import Recording, join


class RecordMerger:
    """Buffers blocks whose limits have been checked, until the records of their time arrive.

    A record is captured only when the client asks for its time, so that it follows the client's
    last command. Times are the run's. `publish` takes the fields of a `Block` reply.
    """

    def __init__(
        self, hardware: Hardware, publish: Callable[[Recording, float, bool], None]
    ) -> None:
        self._hardware, self._publish = hardware, publish
        self._condition = threading.Condition()
        self._blocks: deque[Recording] = deque()
        self._last_records = Recording({})
        self.position_s = self._until_s = 0.0
        self._is_started = self._is_closed = False

    def start_run(self) -> None:
        """Begin time 0."""
        with self._condition:
            self._is_started = True
            self._condition.notify_all()

    def request_signal(self, until_s: float) -> None:
        with self._condition:
            self._until_s = until_s
            self._condition.notify_all()

    def submit_block(self, block: Recording) -> None:
        with self._condition:
            self._blocks.append(block)
            self._condition.notify_all()

    def read_records(self, end_s: float) -> Recording | None:
        """Wait for a request, and return the records of the next block; None once closed."""
        with self._condition:
            self._condition.wait_for(
                lambda: (
                    self._is_closed
                    or (self._is_started and self._until_s > self.position_s + TIME_TOLERANCE_S)
                )
            )
            if self._is_closed:
                return None
            stop_s = round(min(self.position_s + BLOCK_S, self._until_s, end_s), 10)
        duration_s, self.position_s = stop_s - self.position_s, stop_s
        try:
            return self._hardware.read_records(duration_s)
        except BenchError as error:
            if error.block:
                self.publish_records(error.block, is_last=True)
            error.block = None
            raise

    def publish_records(self, records: Recording, *, is_last: bool) -> None:
        """Wait for the continuous inputs to reach the end of `records`, and publish both."""
        blocks, until_s = self._blocks, records.stop_s - TIME_TOLERANCE_S
        with self._condition:
            self._condition.wait_for(
                lambda: self._is_closed or (blocks and blocks[-1].stop_s >= until_s)
            )
            if self._is_closed:
                return
            parts = [blocks.popleft()]
            while parts[-1].stop_s < until_s:
                parts.append(blocks.popleft())
            if (signal := join(parts)).stop_s > records.stop_s + TIME_TOLERANCE_S:
                blocks.appendleft(signal.between(records.stop_s, math.inf))
                signal = signal.between(signal.start_s, records.stop_s)
            self._last_records = records
            self._publish(self._hardware.merge_records(signal, records), self.position_s, is_last)

    def close(self, end_s: float) -> None:
        """Publish the buffered samples before `end_s`, with a gap in place of their records."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
            for buffered in self._blocks:
                if buffered.channels and buffered.start_s < end_s - TIME_TOLERANCE_S:
                    block = buffered.between(buffered.start_s, end_s)
                    merged = self._hardware.merge_records(block, self._create_gap(block))
                    self._publish(merged, block.stop_s, True)

    def _create_gap(self, block: Recording) -> Recording:
        """Return lost records for the time of `block`; without channels if none ever came."""
        span_s, channels = (block.start_s, block.stop_s), {}
        for name, last in self._last_records.sampled_channels.items():
            rate_hz = last.rate_hz or 1.0
            first, stop = (count_samples_before(time_s, rate_hz) for time_s in span_s)
            values = np.full(stop - first, np.nan, last.values.dtype)
            channels[name] = Sampled(values, rate_hz, last.unit, first / rate_hz)
        marks = tuple(Mark("gap", *span_s, name) for name in channels)
        return Recording(channels, marks=marks, span_s=span_s)
