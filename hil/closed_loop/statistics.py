"""The timing of a closed loop: step delays, underruns and the latency of each response."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hil.closed_loop.streams import sample_stream
from hil.device_config import StreamConfig
from hil.loop_config import LoopConfig, ResponseConfig
from recordings.recording import Recording

MIN_DURATION_S = 1e-6
BIN_RATIO = 1.01  # a median is exact to 0.5 %
BIN_COUNT = 2400  # up to 6 hours


class DurationHistogram:
    """The median and the maximum of any number of durations, in constant memory."""

    def __init__(self) -> None:
        self._counts = np.zeros(BIN_COUNT, np.int64)
        self._worst_s = 0.0

    def add_duration(self, duration_s: float) -> None:
        index = round(math.log(max(duration_s / MIN_DURATION_S, 1), BIN_RATIO))
        self._counts[min(index, BIN_COUNT - 1)] += 1
        self._worst_s = max(self._worst_s, duration_s)

    def create_report(self) -> dict[str, Any]:
        cumulative = self._counts.cumsum()
        if not (count := int(cumulative[-1])):
            return {"count": 0, "median_s": None, "worst_s": None}
        median_s = MIN_DURATION_S * BIN_RATIO ** int(np.searchsorted(cumulative, count / 2))
        worst_s = round(self._worst_s, 6)
        return {"count": count, "median_s": min(round(median_s, 6), worst_s), "worst_s": worst_s}


class StepTimer:
    """Counts late steps and underruns. Consecutive steps that miss the buffer are one underrun."""

    def __init__(self, config: LoopConfig) -> None:
        self._config, self._delays = config, DurationHistogram()
        self._late_count = self._underrun_count = 0
        self._is_underrun = False

    def add_step(self, delay_s: float, *, is_starved: bool) -> None:
        is_underrun = is_starved or delay_s > self._config.buffer_s
        self._underrun_count += is_underrun and not self._is_underrun
        self._late_count += delay_s > self._config.step_s
        self._is_underrun = is_underrun
        self._delays.add_duration(delay_s)

    def create_report(self) -> dict[str, Any]:
        steps = self._delays.create_report() | {"late_count": self._late_count}
        return self._config.model_dump() | {"underrun_count": self._underrun_count, "steps": steps}


class ResponseTimer:
    """Measures the time from each event of a stream until the plant obeys the control's response.

    An event is ignored while the previous one is unanswered, or if the response already holds.
    """

    def __init__(self, config: ResponseConfig, stream: StreamConfig) -> None:
        self._config, self._stream, self._latencies = config, stream, DurationHistogram()
        self._event_s: float | None = None
        self._was_met = self._is_missed = False
        self._missed_count = 0

    def add_step(self, block: Recording, controls: Mapping[str, float], acting_s: float) -> None:
        """Process `block`, whose `controls` act at `acting_s` [s] on the loop's clock."""
        config = self._config
        has_responded = config.then.evaluate(controls.get(config.then.control, math.nan))
        if self._event_s is not None:
            if (latency_s := acting_s - self._event_s) > config.within_s and not self._is_missed:
                self._missed_count, self._is_missed = self._missed_count + 1, True
            if has_responded:
                self._latencies.add_duration(latency_s)
                self._event_s, self._is_missed = None, False
        times_s, values = sample_stream(self._stream, block)
        is_met = config.when.evaluate(values)
        onsets_s = times_s[is_met & ~np.append(self._was_met, is_met[:-1])]
        self._was_met = bool(is_met[-1])
        if onsets_s.size and self._event_s is None and not has_responded:
            self._event_s = float(onsets_s[0])

    def create_report(self) -> dict[str, Any]:
        counts = {"missed_count": self._missed_count, "within_s": self._config.within_s}
        return self._latencies.create_report() | counts
