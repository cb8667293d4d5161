"""Inputs whose values arrive one at a time, by polling or in frames, as uniform channels."""

import math
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from hil.backends.blocking import poll_until, start_call
from hil.devices import WAIT_SLICE_S, AnalogInput
from hil.errors import InstrumentError
from recordings.channels import Sampled, count_samples_before
from recordings.recording import Recording

type PollRate = Annotated[float, Field(ge=0.01, le=1000)]

MIN_MAX_AGE_S = 0.5  # above the scheduling delays of a loaded host
MAX_AGE_PERIODS = 5
MAX_UNREAD_VALUES = 1 << 20


class HeldChannel(NamedTuple):
    """A channel in `unit`, whose value is a gap once it is older than `max_age_s`."""

    unit: str
    max_age_s: float

    @classmethod
    def from_period(cls, unit: str, period_s: float) -> HeldChannel:
        return cls(unit, max(MAX_AGE_PERIODS * period_s, MIN_MAX_AGE_S))


class SampleHoldInput(AnalogInput):
    """Stamps values with the host's clock in a thread, and samples them with a zero-order hold."""

    is_always_recorded = False

    _receiver: Future[None]  # a subclass starts it, and calls `_store_value` in it

    def _configure_hold(
        self, channels: Mapping[str, HeldChannel], rate_hz: float, timeout_s: float
    ) -> None:
        self._held_channels, self._rate_hz, self._first_timeout_s = channels, rate_hz, timeout_s
        self._updates = {
            name: deque[tuple[float, float]](maxlen=MAX_UNREAD_VALUES) for name in channels
        }
        self._latest = dict.fromkeys(channels, (-math.inf, math.nan))
        self._newest = self._latest.copy()
        self._now_s = 0.0

    def _store_value(self, name: str, value: float) -> None:
        self._newest[name] = update = time.monotonic(), value
        self._updates[name].append(update)

    def get_latest_value(self, name: str) -> tuple[float, float]:
        """Return the host time and the value that arrived last. Any thread may call this."""
        return self._newest[name]

    def _check_receiver(self) -> None:
        self.check_abort()
        if self._receiver.done():
            self._receiver.result()

    def start_acquisition(self, duration_s: float) -> None:
        updates, timeout_s = self._updates, self._first_timeout_s
        if not poll_until(lambda: all(updates.values()), timeout_s, self._check_receiver):
            missing = ", ".join(name for name in updates if not updates[name])
            raise InstrumentError(f"{self}: no value of {missing} came in {timeout_s:g} s")
        self._started_at = time.monotonic()

    def read(self, seconds: float) -> Recording:
        span_s = (self._now_s, self._now_s + seconds)
        self._check_receiver()
        while (remaining_s := self._started_at + span_s[1] - time.monotonic()) > 0:
            time.sleep(min(remaining_s, WAIT_SLICE_S))
            self._check_receiver()
        first, stop = (count_samples_before(time_s, self._rate_hz) for time_s in span_s)
        host_times_s = self._started_at + np.arange(first, stop) / self._rate_hz
        channels = {}
        for name, channel in self._held_channels.items():
            updates, history = self._updates[name], [self._latest[name]]
            while updates and updates[0][0] < self._started_at + span_s[1]:
                history.append(updates.popleft())
            self._latest[name] = history[-1]
            stamps_s, values = np.array(history).T
            indices = np.maximum(np.searchsorted(stamps_s, host_times_s, "right") - 1, 0)
            is_fresh = host_times_s - stamps_s[indices] <= channel.max_age_s
            held = np.where(is_fresh, values[indices], np.nan)
            channels[name] = Sampled(held, self._rate_hz, channel.unit, first / self._rate_hz)
        self._now_s = span_s[1]
        return Recording(channels, span_s=span_s)


class PolledInput(SampleHoldInput):
    """Queries each channel once in each sample period."""

    @abstractmethod
    def _query_channel(self, name: str) -> float: ...

    def _configure_polling(
        self, units: Mapping[str, str], rate_hz: float, timeout_s: float
    ) -> None:
        channels = {
            name: HeldChannel.from_period(unit, 1 / rate_hz) for name, unit in units.items()
        }
        self._configure_hold(channels, rate_hz, (len(units) + 1) * timeout_s)

    def _poll_channels(self) -> None:
        due_at = time.monotonic()
        while True:
            for name in self._held_channels:
                self._store_value(name, self._query_channel(name))
            due_at = max(due_at + 1 / self._rate_hz, time.monotonic())
            self.wait_unless_aborted(due_at - time.monotonic())

    def start_acquisition(self, duration_s: float) -> None:
        self._receiver = start_call(self._poll_channels)
        super().start_acquisition(duration_s)
