"""The state of a monitoring run, which turns blocks and outages into events."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from diagnosis.verdict import UNDECIDED
from evrig_core.config import Settings
from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.recording import Recording
from scenarios.methods import INITIAL_VERDICT
from scenarios.monitoring.alarms import Alarm, AlarmTracker, get_fault_key
from scenarios.monitoring.assignment import LIMITS_PART, Assignment
from scenarios.monitoring.captures import AlarmRecorder
from scenarios.monitoring.part_state import PartState
from scenarios.monitoring.sources import Chunk, Outage
from scenarios.monitoring.trend import TrendPoint

MAX_INDICATOR_WINDOW_S = 5.0
MAX_LISTED_ALARM_COUNT = 1000  # in memory; the log has all
MAX_LAG_S = 1.0  # further behind the instrument, verdicts are computed less often
LAGGING_INTERVAL_S = 2.0

type Event = dict[str, Any]


class MonitorSettings(Settings):
    """The numeric arguments of `run_monitor`, with their ranges."""

    seconds: Annotated[float, Field(gt=0)] | None
    interval_s: Annotated[float, Field(ge=0.01, le=10)]
    memory_s: Annotated[float, Field(gt=0, le=600)] | None
    trend_s: Annotated[float, Field(ge=0.1, le=86_400)]
    before_s: Annotated[float, Field(gt=0, le=600)]
    after_s: Annotated[float, Field(ge=0, le=600)]
    max_disk_mb: Annotated[float, Field(ge=0)]
    port: Annotated[int, Field(ge=0, le=65535)] | None


def format_wall_time() -> str:
    """Return the host's time in ISO 8601."""
    return datetime.now().astimezone().isoformat(timespec="milliseconds")


class MonitorState:
    """The parts, the alarms and the connection of one run. `emit` receives each event.

    The page's thread reads the attributes, which only the thread that feeds the signal changes.
    """

    def __init__(
        self, settings: MonitorSettings, directory: Path, emit: Callable[[Event], None]
    ) -> None:
        self.settings, self._emit = settings, emit
        self.parts: Sequence[PartState] = ()
        self.time_s = self.start_s = self._trend_s = 0.0
        self.acquired_at = time.monotonic()  # the host time at which the latest block ended
        self.outage: str | None = None
        self.outage_count, self.is_running, self.is_simulated = 0, True, False
        self.alarms = deque[Alarm](maxlen=MAX_LISTED_ALARM_COUNT)
        self.alarm_counts = Counter[str]()
        self.trackers: dict[str, AlarmTracker] = {}
        self._logged_states: dict[str, object] = {}
        self._alarmed_parts: set[str] = set()  # since the last trend point
        self._recorder = AlarmRecorder(
            directory, settings.after_s, 1e6 * settings.max_disk_mb, self._log_capture
        )

    def start_parts(self, assignments: Sequence[Assignment], block: Recording) -> None:
        """Create the state of each part, given the source's first block."""
        history_s = max(self.settings.before_s, MAX_INDICATOR_WINDOW_S)
        self.trackers = {part.name: AlarmTracker() for part, _ in assignments}
        self.time_s = self.start_s = self._trend_s = block.start_s
        self._recorder.provenance = block.provenance
        self.is_simulated = block.provenance.get("source") == "simulator"
        self.parts = [PartState(part, create, history_s) for part, create in assignments]

    def log_event(self, kind: str, /, **fields: Any) -> None:
        """Emit an event at the current signal time."""
        time_s = round(self.time_s, 6)
        self._emit({"time_s": time_s, "wall_time": format_wall_time(), "event": kind} | fields)

    def process_chunk(self, chunk: Chunk) -> None:
        """Diagnose `chunk` in blocks of `interval_s`."""
        signal, interval_s = chunk.signal.blind(), self.settings.interval_s
        if self.outage is not None:
            self._advance_outage(signal.start_s)
            self.outage = None
            self.log_event("connected")
        signals = [state.part.extract_signal(signal) for state in self.parts]
        is_steady = [state.part.is_operating(signal) for state in self.parts]
        min_interval_s = LAGGING_INTERVAL_S * (chunk.lag_s > MAX_LAG_S)
        block_count = max(math.ceil(signal.seconds / interval_s - 1e-3), 1)
        bounds_s = [round(signal.start_s + index * interval_s, 9) for index in range(block_count)]
        self.acquired_at = time.monotonic() - chunk.lag_s
        for span_s in zip(bounds_s, [*bounds_s[1:], signal.stop_s], strict=True):
            self.time_s = span_s[1]
            for state, whole, is_operating in zip(self.parts, signals, is_steady, strict=True):
                block = whole.between(*span_s) if block_count > 1 else whole
                is_operating = is_operating or state.part.is_operating(signal.between(*span_s))
                state.feed_block(block, is_operating=is_operating, min_interval_s=min_interval_s)
                self._recorder.append_block(state.part.name, block)
                self._process_verdict(state, block.seconds)
            if self.time_s >= self._trend_s + self.settings.trend_s - TIME_TOLERANCE_S:
                self._log_trend()

    def process_outage(self, outage: Outage) -> None:
        """Make every part undecided. Active alarms stay active."""
        if self.outage is None:
            self.outage, self.outage_count = outage.reason, self.outage_count + 1
            self.log_event("disconnected", reason=outage.reason)
            for state in self.parts:
                state.interrupt_signal(outage.reason)
                self._process_verdict(state, 0.0)
            self._recorder.finish_captures("incomplete: the instruments were lost")
            self._log_trend()
        self._advance_outage(outage.time_s)

    def finish_diagnosis(self) -> None:
        """Log the verdicts and the indicators at the end of the signal."""
        for state in self.parts:
            state.finish_verdict()
            self._process_verdict(state, 0.0, is_last=True)
        if self.time_s > self._trend_s + TIME_TOLERANCE_S:
            self._log_trend()

    def close(self) -> None:
        """Mark the run as ended, and complete the files of its alarms."""
        self.is_running = False
        self._recorder.finish_captures()

    def _advance_outage(self, time_s: float) -> None:
        duration_s = max(time_s - self.time_s, 0.0)
        self.time_s = self._trend_s = self.time_s + duration_s
        for state in self.parts:
            state.durations_s[UNDECIDED] += duration_s

    def _process_verdict(self, state: PartState, duration_s: float, is_last: bool = False) -> None:
        """Log a changed verdict, and raise or clear alarms."""
        name, verdict = state.part.name, state.verdict
        identity = (
            frozenset(map(get_fault_key, verdict.faults)),
            verdict.verdict,
            verdict.reason_code,
        )
        if self._logged_states.get(name) != identity and verdict.reason != INITIAL_VERDICT.reason:
            self._logged_states[name] = identity
            self.log_event("verdict", part=name, label=verdict.label, **verdict.as_json())
        tracker, time_s = self.trackers[name], round(self.time_s, 6)
        if tracker.alarms:
            self._alarmed_parts.add(name)
        confirmed, cleared = tracker.add_verdict(verdict, duration_s, is_last=is_last)
        for finding in confirmed:
            self._alarmed_parts.add(name)
            self.alarm_counts[name] += 1
            number = self.alarm_counts.total()
            alarm = Alarm(number, name, finding, verdict.reason, time_s, format_wall_time())
            tracker.alarms[get_fault_key(finding)] = alarm
            self.alarms.append(alarm)
            if history := state.get_signal(self.settings.before_s):
                self._recorder.start_capture(alarm, history)
            self.log_event("alarm", **alarm.as_json())
        for alarm in cleared:
            alarm.cleared_s = time_s
            self.log_event("cleared", **alarm.as_json())

    def _log_capture(self, alarm: Alarm) -> None:
        self.log_event("capture", **alarm.as_json())

    def _log_trend(self) -> None:
        window_s, self._trend_s = min(self.settings.trend_s, MAX_INDICATOR_WINDOW_S), self.time_s
        for state in (state for state in self.parts if state.part.name != LIMITS_PART):
            name, observation = state.part.name, state.measure_indicators(window_s)
            values = observation.get_steady_values()
            point = TrendPoint(self.time_s, values, name in self._alarmed_parts)
            units = {k: unit for k, unit in observation.units.items() if k not in state.trend.units}
            state.trend.add_point(point, units)
            self.log_event(
                "trend",
                part=name,
                label=state.verdict.label,
                verdict=state.verdict.verdict,
                rpm=observation.rpm and round(observation.rpm, 1),
                indicators={k: float(f"{value:.4g}") for k, value in values.items()},
                **({"units": units} if units else {}),
            )
        self._alarmed_parts.clear()
