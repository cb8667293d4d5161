"""The interface through which the supervisor drives a bench, and its adapter for any Bench."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from evrig_core.user_code import describe_exception
from hil.acquisition import read_user_source, shift_block
from hil.errors import InstrumentError, UnsafeError, translate_driver_errors
from hil.limits import Limit
from hil.supervisor.limit_monitors import LimitMonitor, create_limit_monitor
from recordings.nameplate import Nameplate
from recordings.recording import Recording
from recordings.source import Bench, FaultSpec

CLIENT_TIMEOUT_S = 10.0
ABORT_TIMEOUT_S = 0.15  # for a call in progress to return, before the safe state goes ahead
LATE_CALL_TIMEOUT_S = 1.0


class DeviceLock:
    """Serialises the calls to one device in order of arrival, and ends them at the safe state."""

    def __init__(self, name: str) -> None:
        self._name, self._is_closed = name, False
        self._queue_lock, self._call_lock = threading.Lock(), threading.Lock()

    @contextmanager
    def guard_call(self) -> Iterator[None]:
        # Without the first lock, a thread that reads continuously would starve the commands.
        with self._queue_lock:
            self._call_lock.acquire()
        try:
            if self._is_closed:
                raise InstrumentError(f"{self._name}: the bench has been switched off")
            yield
        finally:
            self._call_lock.release()

    def reject_calls(self) -> None:
        self._is_closed = True

    def switch_off(self, enter_safe_state: Callable[[], None]) -> None:
        """Call `enter_safe_state`, also if another call hangs; raise UnsafeError if it fails."""
        try:
            if not self._wait_until_idle(ABORT_TIMEOUT_S):
                with suppress(Exception):
                    enter_safe_state()
                # The call in progress may yet switch an output on.
                self._wait_until_idle(LATE_CALL_TIMEOUT_S)
            enter_safe_state()
        except UnsafeError:
            raise
        except BaseException as error:
            raise UnsafeError.from_cause(self._name, describe_exception(error)) from None

    def _wait_until_idle(self, timeout_s: float) -> bool:
        if is_idle := self._call_lock.acquire(timeout=timeout_s):
            self._call_lock.release()
        return is_idle


class Hardware(ABC):
    """A bench as the supervisor sees it: inputs, outputs and safe state, each for its own thread.

    The client keeps an unconnected copy for `check_commands`, `create_limit_monitors` and
    `force_safe_state`. `is_real_time`, `has_inputs` and `max_record_s` are valid once connected.
    `max_record_s` is above 0 if an input, such as an oscilloscope, acquires finite records. Such
    inputs are served by the `…_records` methods, and all others by the `…_inputs` methods.
    """

    name: str
    nameplate: Nameplate
    has_outputs: bool
    channel_names: Sequence[str] | None = None
    addresses: Sequence[str] = ()
    start_values: Mapping[str, float] = frozendict()
    initial_rpm = 0.0  # where the first speed ramp starts
    controlled_rpm: float | None = None  # the speed set-point, if a controller commands it
    settle_s, client_timeout_s = 0.0, CLIENT_TIMEOUT_S
    is_real_time = has_inputs = True
    max_record_s = 0.0

    def create_limit_monitors(self, limits: Mapping[str, Limit]) -> list[LimitMonitor]:
        """Return a monitor for each limit; raise InputError if one could never be measured."""
        return [
            create_limit_monitor(name, limit, self.nameplate, self.channel_names)
            for name, limit in limits.items()
            if limit.has_bounds
        ]

    @abstractmethod
    def check_commands(
        self, setpoints: Mapping[str, float], faults: Sequence[FaultSpec]
    ) -> None: ...

    def is_mounted(self, fault: FaultSpec) -> bool:
        return False

    @abstractmethod
    def connect(self) -> None: ...

    def start_inputs(self, record_s: float) -> None:  # noqa: B027 - optional
        """Start sampling."""

    def start_stimuli(self) -> None:  # noqa: B027 - optional
        """Start the outputs that play from time 0."""

    @abstractmethod
    def read_inputs(self, duration_s: float) -> Recording:
        """Return the block that follows the last one in time; one of no length at the end."""

    def is_continuous(self, channel_name: str) -> bool:
        """Return whether `read_inputs`, not `read_records`, delivers a channel."""
        return True

    def start_records(self, record_s: float) -> None:
        """Prepare records of `record_s` [s]."""
        raise NotImplementedError

    def read_records(self, duration_s: float) -> Recording:
        """Return the next block of the records, which may take a whole record to arrive."""
        raise NotImplementedError

    def merge_records(self, block: Recording, records: Recording) -> Recording:
        """Return a block of `read_inputs` together with the records of the same time."""
        raise NotImplementedError

    @abstractmethod
    def set(self, now_s: float, values: Mapping[str, float], ramp_s: float) -> None: ...

    @abstractmethod
    def inject(self, now_s: float, fault: FaultSpec) -> None: ...

    @abstractmethod
    def clear(self, now_s: float) -> None: ...

    def step_ramps(self, time_s: float) -> None:  # noqa: B027 - optional
        """Command the values that the ramps have at `time_s`."""

    def poll_outputs(self) -> None:  # noqa: B027 - optional
        """If it is time to, raise if an output's link is lost or the output has dropped out."""

    def create_loop_report(self) -> dict[str, Any] | None:
        """Return the timing of a closed loop so far, as JSON values."""
        return None

    @abstractmethod
    def enter_safe_state(self) -> None:
        """Switch every output off for good, whatever other threads do, or raise UnsafeError."""

    def force_safe_state(self) -> None:
        """Enter the safe state from the client's copy, because the supervisor could not."""
        self.enter_safe_state()

    def disconnect(self) -> None:  # noqa: B027 - optional
        """Release the connections."""


class BenchAdapter(Hardware):
    """Any `recordings.Bench`, whose `close` is its safe state.

    Without `has_outputs` it is a simulator or a replay, and advances only as it is read.
    """

    def __init__(self, bench: Bench, *, has_outputs: bool) -> None:
        self.name, self.has_outputs, self._bench = type(bench).__name__, has_outputs, bench
        self.channel_names = None if has_outputs else getattr(bench, "channels", None)
        self.initial_rpm = 0.0 if has_outputs else bench.nameplate.rpm or 0.0
        self._lock, self._now_s = DeviceLock(self.name), 0.0

    def __getstate__(self) -> object:
        return self._bench, self.has_outputs

    def __setstate__(self, state: tuple[Bench, bool]) -> None:
        BenchAdapter.__init__(self, state[0], has_outputs=state[1])

    @property
    def nameplate(self) -> Nameplate:  # type: ignore[override]
        return self._bench.nameplate

    @contextmanager
    def _use_bench(self) -> Iterator[Bench]:
        translator = translate_driver_errors(self.name) if self.has_outputs else nullcontext()
        with self._lock.guard_call(), translator:
            yield self._bench

    def check_commands(self, setpoints: Mapping[str, float], faults: Sequence[FaultSpec]) -> None:
        self._bench.check(setpoints, faults)

    def is_mounted(self, fault: FaultSpec) -> bool:
        return self._bench.is_mounted(fault)

    def connect(self) -> None:
        with self._use_bench() as bench:
            bench.__enter__()

    def read_inputs(self, duration_s: float) -> Recording:
        with self._use_bench() as bench:
            block = read_user_source(bench, duration_s)
        block = shift_block(block, self._now_s - block.start_s)
        self._now_s = block.stop_s
        return block

    def set(self, now_s: float, values: Mapping[str, float], ramp_s: float) -> None:
        with self._use_bench() as bench:
            bench.set(ramp_s=ramp_s, **values)

    def inject(self, now_s: float, fault: FaultSpec) -> None:
        with self._use_bench() as bench:
            bench.inject(fault)

    def clear(self, now_s: float) -> None:
        with self._use_bench() as bench:
            bench.clear()

    def enter_safe_state(self) -> None:
        if self.has_outputs:
            self._lock.reject_calls()
            self._lock.switch_off(self._bench.close)

    def disconnect(self) -> None:
        if not self.has_outputs:
            self._bench.close()
