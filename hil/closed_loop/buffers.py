"""Signals that a loop takes in short steps, and that the supervisor reads in longer blocks."""

import math
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from evrig_core.intervals import TIME_TOLERANCE_S
from hil.backends.blocking import start_call
from hil.errors import InstrumentError, InstrumentSettingError
from hil.supervisor.messages import BLOCK_S
from recordings.channels import Sampled
from recordings.recording import Recording, join

MAX_CLOCK_ERROR = 1e-3  # an input's clock may be so much slower than the host's


class BlockProducer:
    """Calls `produce_block` in a thread until it raises; cuts its blocks into reads."""

    def __init__(self, produce_block: Callable[[], Recording]) -> None:
        self._queue: SimpleQueue[Recording | None] = SimpleQueue()
        self._blocks: list[Recording] = []
        self._now_s = 0.0
        self.call = start_call(partial(self._run_producer, produce_block))

    def _run_producer(self, produce_block: Callable[[], Recording]) -> None:
        try:
            while True:
                self._queue.put(produce_block())
        finally:
            self._queue.put(None)

    def read(self, seconds: float) -> Recording:
        start_s, self._now_s = self._now_s, round(self._now_s + seconds, 10)
        while not self._blocks or self._blocks[-1].stop_s < self._now_s - TIME_TOLERANCE_S:
            if (block := self._queue.get()) is None:
                raise self.call.exception() or AssertionError
            self._blocks.append(block)
        signal = join(self._blocks)
        self._blocks = [signal.between(self._now_s, math.inf)]
        return signal.between(start_s, self._now_s)


class ControlReader:
    """Reads a buffered input in steps, and in longer blocks while samples are backing up."""

    def __init__(self, name: str, read_block: Callable[[float], Recording], step_s: float) -> None:
        self._name, self._read_block, self._step_s = name, read_block, step_s
        self._latest = Recording({}), -math.inf  # with the host time of its last sample
        self._backlog_s = 0.0
        self._read_at: float | None = None

    def read_step(self) -> Recording:
        block = self._read_block(min(self._step_s + self._backlog_s / 2, BLOCK_S))
        if block.seconds <= 0:
            raise InstrumentError(f"{self._name}: its signal has ended")
        now = time.monotonic()
        elapsed_s = (1 - MAX_CLOCK_ERROR) * (now - (self._read_at or now))
        self._backlog_s, self._read_at = max(self._backlog_s + elapsed_s - block.seconds, 0), now
        self._latest = block, now - self._backlog_s
        return block

    def get_latest_value(self, name: str) -> tuple[float, float]:
        """Return the host time and the value of the last sample read. Any thread may call this."""
        block, sampled_at = self._latest
        if not isinstance(channel := block.channels.get(name), Sampled | None):
            raise InstrumentSettingError(f"{name} has edge times, so it cannot be a control")
        return sampled_at, float(channel.values[-1]) if channel else math.nan
