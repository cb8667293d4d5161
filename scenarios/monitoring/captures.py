"""The capture of the signal before and after each alarm."""

import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evrig_core.errors import InputError
from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.journal import Journal, finalise_journal
from recordings.recording import Recording
from scenarios.monitoring.alarms import ALARM_DIRECTORY, Alarm

REPEAT_FRACTION = 0.5  # of the disk quota; the rest is reserved for the first alarm of each fault
MIN_FREE_BYTES = 100_000_000  # left on the disk for the log


class AlarmRecorder:
    """Saves the signal around each alarm through a journal, within a disk quota.

    No file is ever deleted. An alarm without a complete file has a `capture_error`.
    `on_finished` is called for each alarm whose capture was started, when that has ended.
    """

    def __init__(
        self,
        directory: Path,
        after_s: float,
        max_bytes: float,
        on_finished: Callable[[Alarm], None],
    ) -> None:
        self._directory, self._after_s, self._max_bytes = directory, after_s, max_bytes
        self._on_finished = on_finished
        self.provenance: Mapping[str, Any] = {}  # of the source, which each file gets
        self._captures: list[tuple[Alarm, Journal, float]] = []  # with the bytes reserved
        self._saved_faults: set[tuple[str, str]] = set()
        self._used_bytes = 0.0

    def start_capture(self, alarm: Alarm, signal: Recording) -> None:
        """Write `signal`, the part's history up to `alarm`, and set `file` or `capture_error`."""
        fault = alarm.part, alarm.label
        history_bytes = sum(np.asarray(channel).nbytes for channel in signal.channels.values())
        size = history_bytes * (1 + self._after_s / signal.seconds)
        is_repeat = fault in self._saved_faults
        if self._used_bytes + size > (quota := self._max_bytes * REPEAT_FRACTION**is_repeat):
            alarm.capture_error = (
                f"not saved: {size / 1e6:.3g} MB would exceed the {quota / 1e6:g} MB that "
                f"max_disk_mb allows{' for repeated alarms' * is_repeat}"
            )
            return
        # The journal and the file that it becomes exist together for a moment.
        if shutil.disk_usage(self._directory).free < 2 * size + MIN_FREE_BYTES:
            alarm.capture_error = "not saved: the disk is nearly full"
            return
        stem = re.sub(r"[^\w-]+", "-", f"{alarm.number:04d}-{alarm.part}-{alarm.label}")[:80]
        path = self._directory / ALARM_DIRECTORY / f"{stem}.nc"
        try:
            journal = Journal(path).__enter__()
        except (InputError, OSError) as error:
            alarm.capture_error = f"not saved: {error}"
            return
        alarm.file, self._used_bytes = path, self._used_bytes + size
        self._saved_faults.add(fault)
        self._captures.append((alarm, journal, size))
        provenance = {**self.provenance, "alarm": alarm.as_json()}
        self._append_signal(alarm, journal, replace(signal, provenance=provenance))

    def append_block(self, part: str, block: Recording) -> None:
        """Add the next block of `part` to its captures, and finish those that are complete."""
        for capture in self._captures.copy():
            alarm, journal, _ = capture
            if alarm.part == part:
                self._append_signal(alarm, journal, block)
                stop_s = alarm.time_s + self._after_s - TIME_TOLERANCE_S
                if alarm.capture_error or block.stop_s >= stop_s:
                    self._finish_capture(capture)

    def finish_captures(self, error: str | None = None) -> None:
        """End every capture now, at the end of the run or because of `error`."""
        for capture in self._captures.copy():
            capture[0].capture_error = error
            self._finish_capture(capture)

    def _append_signal(self, alarm: Alarm, journal: Journal, signal: Recording) -> None:
        try:
            if not alarm.capture_error:
                journal.append(signal)
        except InputError as error:
            alarm.capture_error = f"incomplete: {error}"

    def _finish_capture(self, capture: tuple[Alarm, Journal, float]) -> None:
        self._captures.remove(capture)
        alarm, journal, reserved_bytes = capture
        journal.close()
        try:
            finalise_journal(journal.out_path)
        except InputError as error:
            alarm.capture_error = str(error)
        with suppress(OSError):
            self._used_bytes += journal.out_path.stat().st_size - reserved_bytes
        self._on_finished(alarm)
