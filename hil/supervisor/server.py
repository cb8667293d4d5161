"""The supervisor's loops: a watchdog, acquisition with limits, and outputs, each in a thread.

Oscilloscopes have a fourth thread. Nothing here waits for the client, a disk or a terminal.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from queue import Empty, SimpleQueue

from evrig_core.errors import InputError
from evrig_core.intervals import TIME_TOLERANCE_S
from hil.acquisition import shift_block
from hil.errors import BenchError, ClientTimeout, InstrumentError, LimitExceeded, UnsafeError
from hil.supervisor.hardware import Hardware
from hil.supervisor.journal_writer import JournalWriter
from hil.supervisor.limit_monitors import SPEED, BlockContext, LimitMonitor, find_first_violation
from hil.supervisor.locks import lock_instrument
from hil.supervisor.messages import (
    BLOCK_S,
    MAX_BACKLOG_S,
    MIN_BLOCK_S,
    Block,
    Command,
    Connected,
    Executed,
    Read,
    RunOptions,
    Start,
    Stop,
    Stopped,
)
from hil.supervisor.record_merger import RecordMerger
from hil.supervisor.speed_command import SpeedCommand
from recordings.recording import Recording

WATCHDOG_INTERVAL_S = 0.05
MAX_ACQUISITION_LAG_S = 2.0  # behind real time, with limits; 20 blocks
DISCONNECT_TIMEOUT_S = 3.0
CLOCK_TOLERANCE = 1e-3  # an instrument's clock may be so much faster than the host's
MAX_DEAD_TIME_FRACTION = 0.05  # a source without a buffer loses some time between two reads


class Supervisor:
    """Runs `hardware` until a `Stop` arrives in `requests`; passes its replies to `send`.

    Real-time hardware with outputs is read continuously from the first command on. Any other is
    read only as the client requests, so that a simulation does not depend on the host's speed.
    Times are on the acquisition's clock, on which the run's time 0 is `_origin_s`.
    """

    def __init__(
        self, hardware: Hardware, options: RunOptions, send: Callable[[object], None]
    ) -> None:
        self.requests: SimpleQueue[object] = SimpleQueue()
        self.is_safe = threading.Event()  # also set if the attempt failed
        self._hardware, self._options, self._send = hardware, options, send
        self._monitors = hardware.create_limit_monitors(options.limits)
        self._record_monitors: list[LimitMonitor] = []  # of the channels of oscilloscopes
        self._merger: RecordMerger | None = None
        self._commands: SimpleQueue[Command] = SimpleQueue()
        self._condition, self._start_lock = threading.Condition(), threading.Lock()
        self._is_stopping = self._is_real_time = False
        self._record_s: float | None = None  # set by Start
        self._started_at: float | None = None  # host time of acquisition time 0
        self._origin_s, self._until_s = math.inf, 0.0
        self._position_s = 0.0  # end of the last block
        self._reserved_s = 0.0  # end of the block being read
        self._lag = (0.0, 0.0)  # how far acquisition was behind real time, and at what host time
        self._speed = SpeedCommand(hardware)

    def run(self) -> None:
        """Supervise one run, and send `Stopped`."""
        error: BaseException | None
        try:
            with ExitStack() as locks:
                for address in sorted(self._hardware.addresses):
                    locks.enter_context(lock_instrument(address))
                error = self._supervise_run()
        except BaseException as failure:
            error = failure
        self.is_safe.set()
        self._send(Stopped(error))

    def _supervise_run(self) -> BaseException | None:
        self._writer = JournalWriter(self._options, self._send, self._request_stop)
        (acquisition := threading.Thread(target=self._run_acquisition, daemon=True)).start()
        errors: list[BaseException | None] = []
        try:
            errors = [self._serve_requests()]
        finally:
            with self._condition:
                self._is_stopping = True
                self._condition.notify_all()
            if not (merger := self._merger):
                self._writer.release_journal()  # at once, so that `recover` can follow a kill
            try:
                self._hardware.enter_safe_state()
            except UnsafeError as unsafe:
                errors = [unsafe]
            self.is_safe.set()
            if merger:
                merger.close(self._options.duration_s or math.inf)
                self._writer.release_journal()
        acquisition.join(DISCONNECT_TIMEOUT_S)
        self._writer.wait_until_released()
        while not self.requests.empty():  # a violation may have crossed the client's Stop
            if isinstance(request := self.requests.get(), Stop):
                errors.append(request.error)
        if self._position_s > self._origin_s:
            monitors = [*self._monitors, *self._record_monitors]
            reasons = filter(None, (monitor.find_final_violation() for monitor in monitors))
            errors += map(LimitExceeded, reasons)
        return next(filter(None, errors), None)

    def _request_stop(self, error: BaseException | None) -> None:
        self.requests.put(Stop(error))

    def _report_failure(self, error: BaseException) -> None:
        if not self._is_stopping:  # else it is the effect of the abort
            self._request_stop(error)

    def _serve_requests(self) -> BaseException | None:
        """Dispatch requests and check the timeouts; return the reason to stop."""
        requested_at = time.monotonic()
        while True:
            with suppress(Empty):
                request = self.requests.get(timeout=WATCHDOG_INTERVAL_S)
                requested_at = time.monotonic()
                with self._condition:
                    match request:
                        case Stop(error):
                            return error
                        case Command():
                            self._commands.put(request)
                        case Start(record_s):
                            self._record_s = record_s
                            if self._merger:
                                threading.Thread(target=self._run_records, daemon=True).start()
                            else:
                                self._set_origin()
                        case Read(until_s):
                            self._until_s = until_s
                            if self._merger:
                                self._merger.request_signal(until_s)
                    self._condition.notify_all()
            if error := self._check_timeouts(time.monotonic() - requested_at):
                return error

    def _check_timeouts(self, idle_s: float) -> BenchError | None:
        name, timeout_s = self._hardware.name, self._hardware.client_timeout_s
        if not self._hardware.has_outputs or self._started_at is None:
            return None
        if idle_s > timeout_s:
            return ClientTimeout.from_timeout(name, timeout_s)
        if not self._is_real_time:
            return None
        max_backlog_s = self._options.max_backlog_s
        if record_s := self._hardware.max_record_s:  # the client waits for a capture and a transfer
            max_backlog_s = MAX_BACKLOG_S + 2 * record_s
        if self._position_s - self._origin_s - self._until_s > max_backlog_s:
            return ClientTimeout(
                f"{name}: the script or the method fell more than {max_backlog_s:g} s"
                " behind the signal, so the outputs were switched off"
            )
        max_lag_s = MAX_ACQUISITION_LAG_S if self._monitors else timeout_s
        if self._get_lag_s() > max_lag_s:
            return InstrumentError(f"{name}: the samples are more than {max_lag_s:g} s late")
        return None

    def _get_lag_s(self) -> float:
        lag_s, measured_at = self._lag
        return lag_s + (1 - MAX_DEAD_TIME_FRACTION) * (time.monotonic() - measured_at)

    def _get_run_time_s(self) -> float:
        """Return the signal time at which a command would act now; negative before time 0."""
        is_running = self._is_real_time and self._started_at is not None
        return self._position_s + (self._get_lag_s() if is_running else 0) - self._origin_s

    def _set_origin(self) -> None:
        """Put time 0 `settle_s` after the first block boundary that no acquired sample passes."""
        with self._condition:
            boundary_s = self._reserved_s
            if self._is_real_time and self._started_at is not None:
                elapsed_s = time.monotonic() - self._started_at
                boundary_s = max(boundary_s, math.ceil(elapsed_s / BLOCK_S) * BLOCK_S)
            self._origin_s = boundary_s + self._hardware.settle_s
            self._condition.notify_all()

    def _assign_record_monitors(self) -> None:
        hardware = self._hardware
        late = [m for m in self._monitors if not hardware.is_continuous(m.channel_name)]
        if late and hardware.has_outputs:
            raise InputError(
                f"{hardware.name}: the limit on {late[0].name} cannot switch the outputs off, since"
                " an oscilloscope delivers its samples only after a whole record; wire that sensor"
                " to an instrument that samples continuously, and name it in [channels]"
            )
        self._record_monitors, self._monitors = late, [m for m in self._monitors if m not in late]

    def _run_acquisition(self) -> None:
        hardware = self._hardware
        try:
            hardware.connect()
            if hardware.max_record_s:
                self._assign_record_monitors()
                self._merger = RecordMerger(hardware, self._submit_block)
            self._is_real_time = hardware.has_outputs and hardware.is_real_time
            threading.Thread(target=self._run_outputs, daemon=True).start()
            self._send(Connected(hardware.has_inputs))
            self._acquire_blocks()
        except BaseException as error:
            self._report_failure(error)
        self.is_safe.wait()
        try:
            hardware.disconnect()
        except Exception as error:
            self._request_stop(error)

    def _start_inputs(self) -> None:
        """Start the clock and the continuous inputs, once."""
        with self._start_lock:
            if self._started_at is None:
                self._hardware.start_inputs(self._record_s or BLOCK_S)
                self._lag = (0.0, now := time.monotonic())
                with self._condition:
                    self._started_at = now
                    self._condition.notify_all()

    def _acquire_blocks(self) -> None:
        with self._condition:
            self._condition.wait_for(
                lambda: self._is_stopping or self._origin_s < math.inf or self._started_at
            )
        if self._is_stopping:
            return None
        self._start_inputs()
        while (duration_s := self._wait_for_next_block()) is not None:
            start_s = self._position_s - self._origin_s  # -inf until Start arrives
            if abs(start_s) < TIME_TOLERANCE_S:
                self._hardware.start_stimuli()
                if self._merger:
                    self._merger.start_run()
            if not self._is_real_time:
                self._hardware.step_ramps(max(start_s + duration_s / 2, 0.0))
                self._hardware.poll_outputs()
            try:
                block = self._hardware.read_inputs(duration_s)
            except BenchError as error:
                if error.block:
                    self._publish_block(error.block, start_s, is_last=True)
                error.block = None
                raise
            if block.seconds <= 0 and duration_s > MIN_BLOCK_S:
                return self._request_stop(None)
            violation = self._check_limits(block)
            self._lag = (max(self._get_lag_s() - duration_s, 0.0), time.monotonic())
            self._position_s = self._reserved_s
            self._publish_block(block, start_s, is_last=bool(violation))
            if violation:
                return self._request_stop(LimitExceeded(violation))
            if self._position_s > self._get_end_s() - TIME_TOLERANCE_S:
                return self._request_stop(None)
        return None

    def _run_records(self) -> None:
        """Read the oscilloscopes, while the acquisition thread keeps checking the other inputs."""
        merger = self._merger
        assert merger
        end_s, previous_s = self._options.duration_s or math.inf, 0.0
        try:
            self._hardware.start_records(self._record_s or BLOCK_S)
            self._set_origin()
            while records := merger.read_records(end_s):
                if records.seconds <= 0 and merger.position_s - previous_s > MIN_BLOCK_S:
                    break
                previous_s = merger.position_s
                context = BlockContext(0.0, self._speed.get_rpm(records.stop_s))
                violation = find_first_violation(self._record_monitors, records, context)
                merger.publish_records(records, is_last=bool(violation))
                if violation:
                    raise LimitExceeded(violation)
                if merger.position_s > end_s - TIME_TOLERANCE_S:
                    break
            self._request_stop(None)
        except BaseException as error:
            self._report_failure(error)

    def _get_end_s(self) -> float:
        """Return when acquisition ends. It outlasts the last record, to keep checking limits."""
        return math.inf if self._merger else self._origin_s + (self._options.duration_s or math.inf)

    def _wait_for_next_block(self) -> float | None:
        """Wait until a block is requested or due, and return its duration; None to stop."""
        with self._condition:
            while not self._is_stopping:
                position_s = self._position_s
                is_settling = position_s < self._origin_s - TIME_TOLERANCE_S
                stop_s = min(
                    position_s + BLOCK_S, self._origin_s if is_settling else self._get_end_s()
                )
                requested_s = self._origin_s + self._until_s
                is_requested = position_s < requested_s - TIME_TOLERANCE_S < math.inf
                if self._is_real_time:
                    due_at = (self._started_at or 0) + stop_s / (1 + CLOCK_TOLERANCE)
                    wait_s = 0 if is_requested and not is_settling else due_at - time.monotonic()
                else:
                    stop_s, wait_s = min(stop_s, requested_s), 0 if is_requested else 1
                if wait_s <= 0:
                    self._reserved_s = round(stop_s, 10)
                    return self._reserved_s - position_s
                self._condition.wait(wait_s)
        return None

    def _check_limits(self, block: Recording) -> str | None:
        is_settling = self._position_s < self._origin_s - TIME_TOLERANCE_S
        origin_s = math.inf if is_settling else self._origin_s
        context = BlockContext(origin_s, self._speed.get_rpm(block.stop_s - origin_s))
        return find_first_violation(self._monitors, block, context)

    def _publish_block(self, block: Recording, start_s: float, *, is_last: bool) -> None:
        if start_s > -TIME_TOLERANCE_S:
            block = shift_block(block, -self._origin_s)
            if self._merger:
                self._merger.submit_block(block)
            else:
                self._submit_block(block, self._reserved_s - self._origin_s, is_last)

    def _submit_block(self, block: Recording, position_s: float, is_last: bool) -> None:
        block = replace(block, provenance={**block.provenance, **self._options.provenance})
        report = self._hardware.create_loop_report()
        self._writer.submit_block(Block(block, position_s, is_last, report))

    def _run_outputs(self) -> None:
        try:
            while not self._is_stopping:
                with suppress(Empty):
                    self._execute_command(self._commands.get(timeout=BLOCK_S))
                if self._is_real_time:
                    self._hardware.step_ramps(max(self._get_run_time_s(), 0.0))
                self._hardware.poll_outputs()
        except BaseException as error:
            self._report_failure(error)

    def _execute_command(self, command: Command) -> None:
        self._start_inputs()  # before any output goes on
        now_s = max(self._get_run_time_s(), 0.0)
        getattr(self._hardware, command.name)(now_s, *command.arguments)
        if command.name == "set" and SPEED in (values := command.arguments[0]):
            self._speed.start_ramp(now_s, values[SPEED], ramp_s=command.arguments[1])
        self._send(Executed(max(self._get_run_time_s(), 0.0), self._hardware.nameplate))
