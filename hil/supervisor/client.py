"""SupervisedBench: the Bench through which a program commands a supervisor."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from queue import Empty
from typing import Any, Self

from evrig_core.errors import InputError
from evrig_core.intervals import TIME_TOLERANCE_S
from hil.errors import BenchError, ClientTimeout, InstrumentError, UnsafeError
from hil.shutdown import ShutdownHandler
from hil.supervisor import messages
from hil.supervisor.connection import Connection, ProcessConnection
from hil.supervisor.hardware import Hardware
from recordings.journal import finalise_journal
from recordings.recording import Recording, join
from recordings.source import Bench, FaultSpec

POLL_INTERVAL_S = 0.1
END_TOLERANCE_S = 1e-6
# Up to twice this is unread, which outlasts a monitor's occasional long analysis. It is a whole
# number of blocks, so that their boundaries do not depend on the timing of the two processes.
READ_AHEAD_S = 5.0


class SupervisedBench(Bench):
    """A Bench whose acquisition, limits and outputs belong to a supervisor.

    Hardware with outputs gets a separate process; any other, a thread. Any failure, limit
    violation or termination signal switches every output off and ends the run.

    Attributes
    ----------
    command_time_s : float
        The signal time at which the last command took effect [s]. In real time it is later than
        the end of the last `read`, by as much as the program lags; inf if the run had ended.
    has_outputs, has_limits : bool
    has_inputs : bool
        Whether any instrument takes samples. It is known once the bench is connected.
    loop_report : dict or None
        In a closed loop, its underruns, step delays and latencies up to the last block received.
    """

    def __init__(self, hardware: Hardware) -> None:
        self.name, self.nameplate = hardware.name, hardware.nameplate
        self.command_time_s, self.has_inputs, self.has_outputs = 0.0, False, hardware.has_outputs
        self._hardware, self._options = hardware, messages.RunOptions()
        self.has_limits = bool(hardware.create_limit_monitors({}))
        self._shutdown = ShutdownHandler(
            self._stop_supervisor, self._stop_for_suspension if hardware.has_outputs else None
        )
        self._connection: Connection | None = None
        self._blocks: deque[messages.Block] = deque()
        self._last_block = Recording({}, self.nameplate)
        self._last_reply: object = None
        self.loop_report: dict[str, Any] | None = None
        self._start_values = dict(hardware.start_values)
        self._now_s = self._available_s = self._read_ahead_s = self._requested_at = 0.0
        self._is_started = self._is_stopped = self._has_journal = self._has_raised = False

    @property
    def client_timeout_s(self) -> float:
        """The longest time between two calls while the outputs are in use [s]."""
        return self._hardware.client_timeout_s

    @property
    def backlog_s(self) -> float:
        """The signal that real time has produced beyond the end of the last `read` [s]."""
        return self._available_s - self._now_s if self.has_outputs else 0.0

    def configure_run(self, options: messages.RunOptions) -> None:
        """Set the options of a session or a capture; raise InputError if a limit cannot be kept."""
        if self._connection:
            raise InputError(f"{self.name}: the bench is already in use; pass a newly opened one")
        self.has_limits = bool(self._hardware.create_limit_monitors(options.limits))
        self._options = options

    def check(self, setpoints: Mapping[str, float], faults: Sequence[FaultSpec] = ()) -> None:
        """Raise InputError unless the bench allows `setpoints` and `faults`."""
        self._hardware.check_commands(setpoints, faults)

    def is_mounted(self, fault: FaultSpec) -> bool:
        """Return whether `fault` is built into the machine, so that `inject` does nothing."""
        return self._hardware.is_mounted(fault)

    def set(self, *, ramp_s: float = 0.0, **setpoints: float) -> None:
        """Move `setpoints` to new values, linearly over `ramp_s` [s] of signal time."""
        self.check(setpoints)
        if not 0 <= ramp_s < math.inf:
            raise InputError(f"ramp_s must be 0 or more, got {ramp_s}")
        self._start_values = {k: v for k, v in self._start_values.items() if k not in setpoints}
        self._execute_command("set", setpoints, ramp_s)

    def inject(self, fault: FaultSpec) -> None:
        """Start `fault`. A mounted fault is accepted without any action."""
        self.check({}, [fault])
        self._execute_command("inject", dict(fault))

    def clear(self) -> None:
        """End every injected fault. A mounted fault remains."""
        self._execute_command("clear")

    def start_acquisition(self, duration_s: float) -> None:
        """Begin time 0, as the first `read` does. A scope fits `duration_s` into one record."""
        if not self._is_started:
            if self._start_values:
                self.set(**self._start_values)
            self._send_request(messages.Start(duration_s), lambda: True)
            self._raise_error()
            self._is_started = True

    def read_ahead(self, until_s: float) -> None:
        """Declare that no command comes before the signal time `until_s` [s].

        With the option `reads_ahead`, the supervisor then acquires and journals blocks while the
        caller processes earlier ones. What `read` returns and raises does not change.
        """
        horizon_s = max(self._read_ahead_s, self._now_s)
        if self._options.reads_ahead and horizon_s < self._now_s + READ_AHEAD_S:
            self._read_ahead_s = round(min(until_s, horizon_s + READ_AHEAD_S), 10)
            if self._is_started and self._read_ahead_s > horizon_s:
                self._ensure_connection().requests.put(messages.Read(self._until_s))

    def read(self, seconds: float) -> Recording:
        """Return the next `seconds` of every channel; raise BenchError if the bench has stopped."""
        if not 0 <= seconds < math.inf:
            raise InputError(f"seconds must be finite and not negative, got {seconds}")
        self.start_acquisition(seconds)
        self._now_s = now_s = round(self._now_s + seconds, 10)
        until_s = max(now_s, END_TOLERANCE_S) - TIME_TOLERANCE_S
        if not (self._options.reads_ahead and self._available_s >= until_s):
            self._send_request(messages.Read(self._until_s), lambda: self._available_s >= until_s)
            if self.has_outputs or self._available_s < until_s:  # else it lies further ahead
                self._raise_error()
        if (block := self._take_blocks(now_s)) is not None:
            return block
        nearest = self._blocks[0].recording if self._blocks else self._last_block
        return nearest.between(now_s, now_s)

    @property
    def _until_s(self) -> float:
        """The time to acquire up to. Even a first read of 0 s needs a block, for its channels."""
        return max(self._now_s, self._read_ahead_s, END_TOLERANCE_S) if self._is_started else 0.0

    def _take_blocks(self, until_s: float) -> Recording | None:
        """Remove the signal before `until_s` from the buffer, and return it."""
        parts = []
        while self._blocks and self._blocks[0].position_s <= until_s + TIME_TOLERANCE_S:
            parts.append(self._blocks.popleft().recording)
        if (
            self._blocks
            and (block := self._blocks[0].recording).start_s < until_s - TIME_TOLERANCE_S
        ):
            parts.append(block.between(block.start_s, until_s))
            self._blocks[0] = replace(self._blocks[0], recording=block.between(until_s, math.inf))
        if not parts:
            return None
        self._last_block = parts[-1]
        return parts[0] if len(parts) == 1 else join(parts)

    def _execute_command(self, name: str, *arguments: object) -> None:
        self._ensure_connection()
        if self._is_started and (until_s := self._read_ahead_s - TIME_TOLERANCE_S) > self._now_s:
            self._send_request(messages.Read(self._until_s), lambda: self._available_s >= until_s)
        self._last_reply = None
        self._send_request(messages.Command(name, arguments), lambda: self._last_reply is not None)
        self._raise_error()
        if isinstance(self._last_reply, messages.Stopped):  # the run or its signal had ended
            if self.has_outputs and not self._options.duration_s:
                raise InstrumentError(f"{self.name}: the signal ended, so the outputs are off")
            is_at_end = self._now_s > self._available_s - END_TOLERANCE_S
            self.command_time_s = self._now_s if is_at_end else math.inf

    def _ensure_connection(self) -> Connection:
        if self._is_stopped:
            self._raise_error()
            raise InstrumentError(f"{self.name}: the bench has been switched off; open it again")
        if self._connection is None:
            needs_process = self.has_outputs or self._options.reads_ahead
            connection_class = ProcessConnection if needs_process else Connection
            with self._shutdown.defer_signals():
                self._connection = connection_class(self._hardware, self._options)
                self._shutdown.install_handlers()
            self._send_request(messages.Read(0.0), lambda: self._last_reply is not None)
            self._raise_error()
            if self._options.interrupts_client and self.has_outputs:
                threading.Thread(target=self._interrupt_blocked_client, daemon=True).start()
        return self._connection

    def _send_request(self, request: object, is_complete: Callable[[], bool]) -> None:
        """Send `request`, and process replies until `is_complete` or the supervisor has stopped."""
        connection = self._ensure_connection()
        connection.requests.put(request)
        self._requested_at = time.monotonic()
        while not (is_complete() and connection.replies.empty()):
            if connection.result and connection.replies.empty():
                self._last_reply = connection.result
                break
            with suppress(Empty):
                self._process_reply(connection.replies.get(timeout=POLL_INTERVAL_S))
            if time.monotonic() - self._requested_at > POLL_INTERVAL_S:
                connection.requests.put(messages.Read(self._until_s))
                self._requested_at = time.monotonic()

    def _process_reply(self, reply: object) -> None:
        match reply:
            case messages.Block(_, position_s, is_last, loop_report):
                self.loop_report = loop_report
                self._blocks.append(reply)
                self._available_s = self._available_s if is_last else position_s
            case messages.Executed(time_s, nameplate):
                self._last_reply, self.command_time_s, self.nameplate = reply, time_s, nameplate
            case messages.Connected(has_inputs):
                self._last_reply, self.has_inputs = reply, has_inputs
            case messages.JournalOpened():
                self._has_journal = True
            case logging.LogRecord():
                logging.getLogger(reply.name).handle(reply)

    def get_error(self) -> BaseException | None:
        """Return the error that stopped the run, if any, also if it has been raised before."""
        if not (self._connection and (result := self._connection.result)):
            return None
        while not self._connection.replies.empty():
            self._process_reply(self._connection.replies.get())
        return result.error

    def _raise_error(self) -> None:
        if error := self.get_error():
            if isinstance(error, BenchError):
                error.block = self._take_blocks(math.inf)
            self._has_raised = True
            raise error

    def _stop_supervisor(self, reason: BenchError | None = None) -> None:
        """Switch off, or raise UnsafeError. A signal handler may call this at any time."""
        with self._shutdown.defer_signals():
            was_stopped, self._is_stopped = self._is_stopped, True
            if not (connection := self._connection):
                return
            connection.requests.put(messages.Stop(reason))
            connection.wait_until_stopped()
            if connection.result and isinstance(error := connection.result.error, UnsafeError):
                if not (was_stopped or self._has_raised):
                    raise error
                self._hardware.force_safe_state()  # the link may have been restored since
                message = f"{self.name}: the outputs were confirmed off only at a second attempt"
                connection.result = messages.Stopped(InstrumentError(message))
                self._has_raised = True

    def _stop_for_suspension(self) -> None:
        message = f"{self.name}: the program was suspended, so the outputs were switched off"
        self._stop_supervisor(ClientTimeout(message))

    def _interrupt_blocked_client(self) -> None:
        assert self._connection
        self._connection.wait_until_stopped()
        while (
            not self._is_stopped and time.monotonic() - self._requested_at < self.client_timeout_s
        ):
            time.sleep(POLL_INTERVAL_S)
        if not self._is_stopped:
            self._shutdown.call_in_main_thread(self._raise_interruption)

    def _raise_interruption(self) -> None:
        if not self._is_stopped:
            self._raise_error()
            raise ClientTimeout.from_timeout(self.name, self.client_timeout_s)

    def close(self) -> None:
        """Switch every output off and disconnect.

        Raises
        ------
        BenchError
            The error that stopped the run, if no call has raised it yet.
        """
        self.__exit__(None, None, None)

    def __enter__(self) -> Self:
        try:
            self._ensure_connection()
        except BaseException as error:
            self.__exit__(None, error, None)
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        pending = exception[1] if isinstance(exception[1], BaseException) else None
        try:
            if not (isinstance(pending, UnsafeError) and pending is self.get_error()):
                self._stop_supervisor()
            if not (pending or self._has_raised):
                self._raise_error()
            cause = pending
            while isinstance(cause, SystemError):  # numba's wrapper of a signal handler's exception
                cause = cause.__cause__
            if cause and cause is not pending:
                raise cause from None
        except BaseException as error:
            pending = error
            raise
        finally:
            self._is_stopped = True
            self._shutdown.restore_handlers()
            self.get_error()
            if self._has_journal and self._options.recording_path:
                self._has_journal = False
                finalise_journal(self._options.recording_path, pending)
