"""The loop that alternates the due events of a timeline with blocks of its bench's signal."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from evrig_core.errors import InputError
from evrig_core.intervals import TIME_TOLERANCE_S
from evrig_core.user_code import describe_exception
from hil.errors import BenchError, LimitExceeded, is_interruption
from hil.supervisor.messages import MIN_BLOCK_S
from recordings.recording import Recording, join
from recordings.source import Bench
from scenarios.checks import Check
from scenarios.definition.run import Run
from scenarios.definition.steps import MAX_DURATION_S, Timeline
from scenarios.methods import TrainedMethod
from scenarios.sessions.environment import TimelineEnvironment
from scenarios.sessions.event_log import EventLog
from scenarios.sessions.live_diagnosis import LiveDiagnosis

LIVE_BLOCK_S = 0.1
MAX_SIMULTANEOUS_EVENTS = 20_000
MAX_COMMAND_DELAY_S = 2.0  # a DP832 takes about 0.5 s to confirm each command
LIMITS_CHECK = "stays within its limits"


class TimelineRunner:
    """Executes the SimPy process `timeline` on `bench`, with the samples as its clock.

    With a `method`, the run is a session. Without one it makes a dataset, which has no checks.

    Attributes
    ----------
    latest : Recording or None
        The last block, without ground truth. `provenance` is that block's.
    block_event : simpy.Event
        Succeeds after the next block has been diagnosed.
    pending_checks : list of str
        The names of the checks that have started and not ended.
    command_time_s, fault_changed_s : float
        When the last command took effect, and when the last `inject` or `clear` was issued [s].
    on_idle : callable
        Called before each read with the time before which the timeline issues no command [s].
    """

    def __init__(
        self,
        run: Run,
        bench: Bench,
        timeline: Timeline,
        method: TrainedMethod | None,
        *,
        is_endless: bool,
    ) -> None:
        self.env, self.log = TimelineEnvironment(), EventLog(lambda: self.now_s)
        self.method, self.diagnosis = method, LiveDiagnosis(run, bench.nameplate, method)
        self.latest: Recording | None = None
        self.provenance: Mapping[str, Any] = {}
        self.block_event = self.env.event()
        self.pending_checks: list[str] = []
        self.command_time_s = self.fault_changed_s = 0.0
        self.on_idle: Callable[[float], object] = lambda until_s: None
        self._file_name, self._bench = run.path.name, bench
        self._end_s = math.inf if is_endless else run.case.seconds
        self._unprocessed_s = 0.0  # signal that came with an error, and so did not advance `env`
        self._is_stopped = False
        self._error: Exception | None = None
        self._process = self.env.process(timeline)

    @property
    def now_s(self) -> float:
        return float(self.env.now) + self._unprocessed_s

    def _get_next_event_s(self) -> float:
        """Return the earliest time at which the timeline can issue a command or end [s]."""
        is_active = self._process.is_alive or self.pending_checks or self._end_s
        if self._is_stopped or not is_active:
            return self.now_s
        return min(self.env.peek(), self._end_s or MAX_DURATION_S)

    def stop_with_failure(self, name: str, reason: str) -> None:
        """End the run with the failed check `name`."""
        self._is_stopped = True
        self.log.add_check(Check(name, False, reason))

    def stop_at_limit(self, reason: str) -> None:
        self.log.add_event("limit", reason)
        self.stop_with_failure(LIMITS_CHECK, reason)

    def log_command(self, kind: str, text: str, /, **data: Any) -> None:
        """Log a command, and stop the run if it acted too late for the timeline to be valid."""
        acted_s = self._bench.command_time_s
        self.command_time_s = self.now_s if acted_s is None else acted_s
        delay_s = max(self.command_time_s - self.now_s, 0.0)
        data["delay_s"] = round(delay_s, 3) if delay_s < math.inf else None
        self.log.add_event(kind, text, **data)
        if delay_s > MAX_COMMAND_DELAY_S and not self._is_stopped:
            when = f"{delay_s:.1f} s late" if delay_s < math.inf else "after the run had ended"
            reason = f"{kind} at {self.now_s:g} s came {when}; the method or the script is too slow"
            self.stop_with_failure("commands act on time", reason)

    def read_signal(self, duration_s: float) -> Recording:
        """Advance by `duration_s`. After an error, return the samples so far; then raise it."""
        stop_s = self.now_s + duration_s
        blocks: list[Recording] = []
        try:
            while stop_s - self.now_s > TIME_TOLERANCE_S:
                self._execute_due_events()
                event_s = self.env.peek()
                if (block := self._read_block(stop_s)) is None:
                    break
                blocks.append(block)
                self._diagnose_block(block, is_awaited=event_s <= self.now_s + TIME_TOLERANCE_S)
        except (InputError, BenchError) as error:
            if isinstance(error, BenchError) and error.block is not None:
                blocks.append(error.block)
                self._unprocessed_s += error.block.seconds
            if isinstance(error, LimitExceeded):
                self.stop_at_limit(str(error))
            else:
                self._is_stopped, self._error = True, error
        if blocks:
            return blocks[0] if len(blocks) == 1 else join(blocks)
        if self._error:
            raise self._error
        return Recording({}, self._bench.nameplate, span_s=(self.now_s, self.now_s))

    def fail_unfinished_checks(self) -> None:
        """Record a failure for each check and process that the end of the run interrupted."""
        reason = f"the run ended at {self.now_s:g} s"
        failures = [(name, reason) for name in self.pending_checks]
        if not (self._is_stopped or failures) and self.env.has_unfinished_process():
            advice = "allow more seconds, yield the process, or start it with rig.background"
            reason = f"a process was still waiting when {reason}; {advice}"
            failures.append(("the timeline finishes", reason))
        if description := self._describe_unyielded_event():
            failures.append(("every event is yielded", description))
        self.pending_checks.clear()
        for name, reason in failures:
            self.log.add_check(Check(name, False, reason))

    def _describe_unyielded_event(self) -> str | None:
        description = next(iter(self.env.unyielded_events.values()), None)
        if description is None or self._is_stopped:
            return None
        return f"{description} was never yielded, so the timeline did not wait for it"

    def _read_block(self, stop_s: float) -> Recording | None:
        """Read up to `stop_s` or the next event, and advance `env`; return None at the end."""
        if (idle_until_s := self._get_next_event_s()) < self.now_s + TIME_TOLERANCE_S:
            if not self.method and (reason := self._describe_unyielded_event()):
                raise InputError(reason, path=self._file_name)
            return None
        self.on_idle(idle_until_s)
        max_block_s = LIVE_BLOCK_S if self.diagnosis.monitor else math.inf
        stop_s = min(idle_until_s, stop_s, self.now_s + max_block_s)
        block = self._bench.read(stop_s - self.now_s)
        if block.seconds <= 0 and stop_s - self.now_s > MIN_BLOCK_S:
            self.stop_with_failure("the signal lasts", f"it ended at {self.now_s:g} s")
            return None
        self.env.run(max(stop_s, self.now_s + block.seconds - TIME_TOLERANCE_S))
        return block

    def _diagnose_block(self, block: Recording, *, is_awaited: bool) -> None:
        """Update the verdict, and resume the processes that await it."""
        self.latest, self.provenance = block.blind(), block.provenance
        previous_label = self.diagnosis.verdict.label
        # A session that is behind catches up by omitting the verdicts that no check can see.
        can_skip = not self.pending_checks and self._bench.backlog_s > LIVE_BLOCK_S
        self.diagnosis.feed_block(self.latest, self.now_s, is_awaited=is_awaited, can_skip=can_skip)
        if (verdict := self.diagnosis.verdict).label != previous_label:
            self.log.add_event("verdict", verdict.label, **verdict.as_json())
        self.block_event.succeed()
        self.block_event = self.env.event()

    def _execute_due_events(self) -> None:
        for _ in range(MAX_SIMULTANEOUS_EVENTS):
            if self._is_stopped or self.env.peek() > self.now_s + TIME_TOLERANCE_S:
                return
            try:
                self.env.step()
            except (Exception, SystemExit) as error:
                self._handle_script_error(error)
        message = f"the timeline loops at {self.now_s:g} s without waiting"
        raise InputError(f"{self._file_name}: {message}")

    def _handle_script_error(self, error: BaseException) -> None:
        while (cause := error.__cause__) and type(cause) is type(error):  # SimPy raises copies
            error = cause
        if is_interruption(error):
            raise error from None
        description = describe_exception(error)
        if not (isinstance(error, AssertionError) and self.method):
            raise InputError(f"{self._file_name}, at {self.now_s:g} s: {description}") from error
        self.stop_with_failure("the script's assertions hold", description)
