"""The bearing diagnosis that needs no training, block by block."""

import copy
import math
from collections import deque
from collections.abc import Callable
from functools import partial
lazy import multiprocessing

import numpy as np

from diagnosis.bearing.classification import WindowResult, classify_window
from diagnosis.bearing.faults import fault_lines
from diagnosis.bearing.indicators import BearingIndicators
from diagnosis.bearing.schedule import AnalysisSchedule, LevelChangeDetector
from diagnosis.bearing.summary import ChannelSummary, create_verdict
from diagnosis.bearing.thresholds import BearingThresholds
from diagnosis.bearing.windows import WindowBuffer, create_buffers
from diagnosis.monitor import MachineMonitor
from diagnosis.verdict import Verdict
from evrig_core.errors import InputError
from evrig_core.intervals import TIME_TOLERANCE_S
from evrig_core.threads import get_thread_count, map_in_threads
from recordings.nameplate import Nameplate
from recordings.recording import Recording
lazy from evrig_core.processes import WorkerPool

# Threads contend for the interpreter lock, so a long signal moves to processes. This many samples
# take about 3 s, against the 1 s in which a worker starts.
MIN_PROCESS_SAMPLE_COUNT = 12_000_000
TASK_SAMPLE_COUNT = 1 << 21  # of one channel: 0.5 s of work, beside some 10 ms to transfer it


class BearingMonitor(MachineMonitor):
    """Detects a bearing's faults in its vibration, in memory that does not grow with time.

    Parameters
    ----------
    nameplate : Nameplate
        Gives the fault orders. The speed comes from its `tacho`, else from its nominal `rpm`,
        else from the vibration.
    memory_s : float, optional
        Length of the sliding analysis window [s]. By default all input is used.
    thresholds : BearingThresholds, optional

    Raises
    ------
    InputError
        If `nameplate` gives no fault order, or another argument is invalid.
    """

    SESSION_MEMORY_S = 8.0
    INDICATORS = BearingIndicators()

    def __init__(
        self,
        nameplate: Nameplate,
        *,
        memory_s: float | None = None,
        thresholds: BearingThresholds | None = None,
    ) -> None:
        super().__init__(nameplate, memory_s=memory_s)
        fault_lines(nameplate)
        if not isinstance(thresholds, BearingThresholds | None):
            raise InputError(f"thresholds must be BearingThresholds, got {thresholds!r}")
        self.thresholds = thresholds or BearingThresholds()
        self._channels: list[_ChannelMonitor] = []
        self._schedule = AnalysisSchedule(0.0, memory_s)
        self._verdict = Verdict(
            "undecided", reason="too short: nothing has been recorded yet", reason_code="too_short"
        )
        self._is_current = True  # whether `_verdict` covers every sample
        self._is_polled = False  # whether `verdict` has been called since the last block
        self._can_defer = False  # whether exactly one block has been fed since that call

    def feed(self, block: Recording) -> None:
        """Process the next block of the signal."""
        if not self._channels:
            buffers = create_buffers(block, self.nameplate)
            self._channels = [_ChannelMonitor(b, self.thresholds, self.memory_s) for b in buffers]
            self._schedule = AnalysisSchedule(buffers[0].stop_s, self.memory_s)
        self._can_defer, self._is_polled, self._is_current = self._is_polled, False, False
        for channel in self._channels:
            channel.buffer.append_block(block)
            if self._can_defer and channel.detect_change(block):
                self._schedule.record_change(channel.buffer.stop_s)
        buffered_count = max(channel.buffer.buffered_count for channel in self._channels)
        if buffered_count >= TASK_SAMPLE_COUNT or not self._should_use_processes():
            self._close_complete_windows()

    def _close_complete_windows(self) -> None:
        if any(channel.buffer.is_full for channel in self._channels):
            close_windows: Callable[[_ChannelMonitor], _ChannelMonitor] = _close_windows
            if self._should_use_processes():
                close_windows = partial(WorkerPool().run_task, _close_windows, None)
            self._channels = list(map_in_threads(close_windows, self._channels))

    def _should_use_processes(self) -> bool:
        """Return whether this is a long batch job with several channels and several cores."""
        return (
            not (self.memory_s or self._can_defer)
            and min(len(self._channels), get_thread_count()) > 1
            and sum(each.buffer.sample_count for each in self._channels) > MIN_PROCESS_SAMPLE_COUNT
            and not multiprocessing.current_process().daemon  # which cannot have children
        )

    def verdict(self) -> Verdict:
        """Return the verdict on the blocks fed so far, or on the last `memory_s` of them.

        While it is called once after every block, it repeats its result until another analysis is
        due: after half a window or a quarter of `memory_s`, or sooner if the vibration changes.
        Any other call, such as a second one after the last block, covers every sample.
        """
        can_defer, self._can_defer, self._is_polled = self._can_defer, False, True
        if self._is_current:
            return self._verdict
        now_s = self._channels[0].buffer.stop_s
        if not can_defer or self._schedule.is_due(now_s):
            self._close_complete_windows()
            summaries = list(map_in_threads(_ChannelMonitor.summarise_windows, self._channels))
            self._verdict = create_verdict(summaries, self.nameplate, self.thresholds)
            self._is_current = True
            revolution_count = min(summary.totals["revolutions"] for summary in summaries)
            self._schedule.record_analysis(now_s, self._verdict, revolution_count)
        return self._verdict


class _ChannelMonitor:
    """One vibration channel: its open window, and the results of its closed ones."""

    def __init__(
        self, buffer: WindowBuffer, thresholds: BearingThresholds, memory_s: float | None
    ) -> None:
        self.buffer, self._thresholds, self._memory_s = buffer, thresholds, memory_s
        self._detector = LevelChangeDetector(buffer.rate_hz)
        self._summary = ChannelSummary()  # of all closed windows, without `memory_s`
        self._recent: deque[list[WindowResult]] = deque()  # of those within `memory_s`

    @property
    def _memory_start_s(self) -> float:
        return self.buffer.stop_s - (self._memory_s or math.inf) - TIME_TOLERANCE_S

    def detect_change(self, block: Recording) -> bool:
        """Return whether `block` has a data-quality mark, or a step in this channel's levels."""
        is_changed = self._detector.detect_change(np.asarray(block[self.buffer.name]))
        return is_changed or any(mark.channel in (None, self.buffer.name) for mark in block.marks)

    def close_windows(self) -> None:
        add_window = self._recent.append if self._memory_s else self._summary.add_window
        for measurement in self.buffer.close_windows(self._memory_start_s):
            add_window(classify_window(measurement, self._thresholds))
        self._discard_expired_windows()

    def summarise_windows(self) -> ChannelSummary:
        """Analyse the open window, and return the summary of all windows."""
        self._discard_expired_windows()
        measurement = self.buffer.analyse_interval(self._memory_start_s).measure_faults()
        summary = copy.copy(self._summary)
        for results in [*self._recent, classify_window(measurement, self._thresholds)]:
            summary.add_window(results)
        return summary

    def _discard_expired_windows(self) -> None:
        while self._recent and self._recent[0][0].measurement.start_s < self._memory_start_s:
            self._recent.popleft()


def _close_windows(channel: _ChannelMonitor) -> _ChannelMonitor:
    """Return `channel` with its complete windows closed, as a worker process has only a copy."""
    channel.close_windows()
    return channel
