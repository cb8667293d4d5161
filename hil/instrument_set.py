"""The instruments of a bench file, as the hardware of a supervisor."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from evrig_core.config import validate_config
from evrig_core.errors import InputError, add_error_context
from evrig_core.intervals import TIME_TOLERANCE_S
from hil.acquisition import InputStream
from hil.backends.scpi.base import ScpiDriver
from hil.bench_file import BenchConfig
from hil.devices import DriverContext, InputDriver, OutputDriver
from hil.errors import InstrumentError, InstrumentSettingError, UnsafeError, translate_driver_errors
from hil.instrument import Instrument, Table
from hil.limits import Limit
from hil.setpoints import OutputController
from hil.supervisor.hardware import DeviceLock, Hardware
from hil.supervisor.limit_monitors import LimitMonitor
from hil.supervisor.messages import BLOCK_S
from recordings.channels import Mark
from recordings.nameplate import Nameplate
from recordings.recording import Recording
from recordings.source import FaultSpec
lazy from recordings import storage

POLL_INTERVAL_S = 0.5
DEFAULT_RECORD_S = 60.0  # the longest that a scope chooses by itself
SAFE_STATE_TIMEOUT_S = 60.0  # above the three attempts of a SCPI driver at its default timeout


def _assign_marks(part: Recording, total_channel_count: int) -> Sequence[Mark]:
    """Return one instrument's marks, with each that names no channel confined to its channels."""
    if len(part.channels) == total_channel_count:
        return part.marks
    return [
        mark._replace(channel=name)
        for mark in part.marks
        for name in (part.channels if mark.channel is None else [mark.channel])
    ]


class InstrumentSet(Hardware):
    """The drivers of a bench file. A copy validates the file again, and is not connected."""

    def __init__(self, name: str, tables: Table, context: DriverContext, overrides: Table) -> None:
        self.arguments = name, tables, context, overrides
        self.config = config = BenchConfig(tables, context, overrides)
        self.name, self.nameplate = name, config.file.nameplate
        self.settle_s, self.client_timeout_s = config.file.settle_s, config.file.client_timeout_s
        self.channel_names = config.channel_names
        instruments = config.instruments.values()
        self.has_outputs = any(instrument.has_outputs for instrument in instruments)
        self.addresses = [*filter(None, (item.config.address for item in instruments))]
        self.start_values = {k: v.start for k, v in config.setpoints.items() if v.start is not None}
        self.initial_rpm = getattr(config.setpoints.get("rpm"), "initial_value", 0.0)
        if not config.file.is_closed_loop:  # else the limits may name channels of the plant
            self.create_limit_monitors({})
        self._waveforms = {
            key: stimulus.build_waveform(storage.read(context.directory / stimulus.file))
            for key, stimulus in config.stimuli.items()
        }
        self.drivers: dict[str, Any] = {}
        self._locks = {name: DeviceLock(name) for name in config.instruments}
        self._streams: list[InputStream] = []  # of the inputs that sample continuously
        self._record_streams: list[InputStream] = []
        self._outputs = OutputController(config.setpoints, self._use_driver)
        self._cleanup = ExitStack()
        self._now_s = self._started_at = 0.0
        self._polled_at = (0.0, 0.0)  # signal time and host time

    def __reduce__(self) -> tuple[Any, ...]:
        return InstrumentSet, self.arguments

    def create_limit_monitors(self, limits: Mapping[str, Limit]) -> list[LimitMonitor]:
        """Return the monitors of `limits` and of the bench file's own limits."""
        channels, file_limits = self.config.channels, self.config.file.limits
        for name, limit in [*file_limits.items(), *limits.items()]:
            if channel := channels.get(name):  # its model rejects a limit beyond the input's range
                keys = channel.model_dump(exclude_unset=True) | limit.model_dump()
                validate_config(type(channel), keys, f"limits.{name}")
        create_monitors = super().create_limit_monitors
        return [*create_monitors(group) for group in (channels, file_limits, limits)]

    def check_commands(self, setpoints: Mapping[str, float], faults: Sequence[FaultSpec]) -> None:
        with add_error_context(self.name):
            for name, value in setpoints.items():
                self.config.validate_setpoint(name, value)
            for fault in faults:
                self.config.find_relay(fault)

    def is_mounted(self, fault: FaultSpec) -> bool:
        return self.config.find_relay(fault) is None

    @contextmanager
    def _use_driver(self, name: str) -> Iterator[Any]:
        with self._locks[name].guard_call(), translate_driver_errors(name):
            yield self.drivers[name]

    def connect(self) -> None:
        # Outputs connect first, so that they go off even if a later address is wrong.
        ordered = sorted(self.config.instruments.values(), key=lambda item: not item.has_outputs)
        for instrument in [self.connect_instrument(item) for item in ordered]:
            with self._use_driver(instrument.name) as driver:
                self._configure_instrument(instrument, driver)
        streams = [*self._streams, *self._record_streams]
        self.has_inputs = bool(streams)
        self.is_real_time = all(stream.driver.is_real_time for stream in streams)
        for stream in self._record_streams:
            record_s = getattr(self.config.instruments[stream.name].config, "record_s", None)
            self.max_record_s = max(self.max_record_s, record_s or DEFAULT_RECORD_S)

    def connect_instrument(self, instrument: Instrument, *, needs_input: bool = True) -> Instrument:
        name, config = instrument.name, instrument.config
        driver_class = instrument.driver_class if config.driver else ScpiDriver
        if self.has_outputs and getattr(config, "block_s", 0) > BLOCK_S:  # it would delay a limit
            config = config.model_copy(update={"block_s": BLOCK_S})
        with translate_driver_errors(name):
            context = self.config.context._replace(ports=tuple(instrument.ports.values()))
            driver = driver_class.from_config(config, context)
        self._cleanup.callback(driver.close)
        # An instrument that was reached by mistake may be in use elsewhere, and is left unchanged.
        if needs_input and self.name == config.address and not isinstance(driver, InputDriver):
            raise InstrumentSettingError(f"{self.name}: a {driver} takes no samples")
        if not config.driver:
            with add_error_context(f"{self.name}: {config.address} is a {driver}"):
                instrument = self.config.validate_instrument(name, type(driver))
        self.drivers[name] = driver
        return instrument

    def _configure_instrument(self, instrument: Instrument, driver: Any) -> None:
        for setpoint in instrument.get_ports("setpoints").values():
            driver.configure_setpoint(setpoint)
        for relay in instrument.get_ports("relays").values():
            driver.configure_relay(relay)
        for key, stimulus in instrument.get_ports("stimuli").items():
            driver.configure_stimulus(stimulus, self._waveforms[key])
        if stream := self.configure_inputs(instrument):
            (self._streams if driver.is_continuous else self._record_streams).append(stream)

    def configure_inputs(self, instrument: Instrument) -> InputStream | None:
        """Set up the inputs of a connected instrument, unless it is not to be recorded."""
        driver = self.drivers[instrument.name]
        if (channels := instrument.get_ports("channels")) or (
            isinstance(driver, InputDriver)
            and not instrument.ports
            and (driver.is_always_recorded or not self.config.channels)
        ):
            driver.configure_inputs(channels)
            return InputStream(instrument.name, driver, channels)
        return None

    def start_inputs(self, record_s: float) -> None:
        self._started_at = time.monotonic()
        self._start_streams(self._streams, record_s)

    def start_records(self, record_s: float) -> None:
        self._start_streams(self._record_streams, record_s)

    def _start_streams(self, streams: list[InputStream], record_s: float) -> None:
        for stream in streams:
            with self._use_driver(stream.name) as driver:
                driver.start_acquisition(record_s)

    def start_stimuli(self) -> None:
        for name in {stimulus.instrument for stimulus in self.config.stimuli.values()}:
            with self._use_driver(name) as driver:
                driver.start_stimuli()

    def read_inputs(self, duration_s: float) -> Recording:
        if self._streams:
            block = self._read_streams(self._streams, duration_s)
        else:  # the host's clock paces the run
            block = self._merge_blocks(
                [Recording({}, span_s=(self._now_s, self._now_s + duration_s))]
            )
            if self.is_real_time:
                time.sleep(max(self._started_at + block.stop_s - time.monotonic(), 0))
        self._now_s = block.stop_s
        return block

    def read_records(self, duration_s: float) -> Recording:
        return self._read_streams(self._record_streams, duration_s)

    def merge_records(self, block: Recording, records: Recording) -> Recording:
        return self._merge_blocks([block, records])

    def is_continuous(self, channel_name: str) -> bool:
        if (channel := self.config.channels.get(channel_name)) is None:  # a default input of any
            return not self._record_streams
        return bool(self.drivers[channel.instrument].is_continuous)

    def _read_stream(self, stream: InputStream, duration_s: float) -> Recording:
        with self._locks[stream.name].guard_call():
            return stream.read(duration_s)

    def _read_streams(self, streams: list[InputStream], duration_s: float) -> Recording:
        try:
            return self._merge_blocks([self._read_stream(stream, duration_s) for stream in streams])
        except InstrumentError as error:
            partial_block = error.block if len(streams) == 1 else None  # else it lacks channels
            error.block = partial_block and self._merge_blocks([partial_block])
            raise

    def _merge_blocks(self, parts: list[Recording]) -> Recording:
        channels = {**part.channels for part in parts}
        if len(channels) < sum(len(part.channels) for part in parts):
            raise InputError(f"{self.name}: two instruments use the same channel name; map them")
        instruments = {
            name: dict(driver.settings) or {"driver": self.config.instruments[name].config.driver}
            for name, driver in self.drivers.items()
        }
        return Recording(
            {name: channels[name] for name in self.config.channels if name in channels} | channels,
            self.nameplate,
            tuple([*_assign_marks(part, len(channels)) for part in parts]),
            {"bench": self.name, "instruments": instruments},
            span_s=(parts[0].start_s, min(part.stop_s for part in parts)),
        )

    def set(self, now_s: float, values: Mapping[str, float], ramp_s: float) -> None:
        self._outputs.start_ramps(values, now_s, ramp_s)
        if now_s == ramp_s == 0 and values.get("rpm", 0) > 0:  # as the simulator does
            self.nameplate = self.nameplate.updated(Nameplate(rpm=values["rpm"]))
        self._discard_records()

    def inject(self, now_s: float, fault: FaultSpec) -> None:
        if relay := self.config.find_relay(fault):
            self._outputs.energise_relay(relay)
            self._discard_records()

    def clear(self, now_s: float) -> None:
        self._outputs.release_relays()
        self._discard_records()

    def _discard_records(self) -> None:
        """Keep samples from before a command out of the reads that follow it."""
        for stream in self._record_streams:
            with self._use_driver(stream.name) as driver:
                driver.discard_record()

    def step_ramps(self, time_s: float) -> None:
        self._outputs.step_ramps(time_s)

    def poll_outputs(self) -> None:
        now = (self._now_s, time.monotonic())
        elapsed_s = max(now[0] - self._polled_at[0], now[1] - self._polled_at[1])
        if elapsed_s >= POLL_INTERVAL_S - TIME_TOLERANCE_S:
            self._polled_at = now
            for name in self._get_output_names():
                with self._use_driver(name) as driver:
                    driver.poll_outputs()

    def _get_output_names(self) -> list[str]:
        drivers = self.drivers.copy()
        return [name for name, driver in drivers.items() if isinstance(driver, OutputDriver)]

    def enter_safe_state(self) -> None:
        for lock in self._locks.values():
            lock.reject_calls()
        for driver in self.drivers.copy().values():
            with suppress(Exception):  # nothing may keep the outputs on
                driver.abort()
        self._switch_off_in_parallel(self._get_output_names())

    def force_safe_state(self) -> None:
        hardware, instruments = InstrumentSet(*self.arguments), self.config.instruments
        with hardware._cleanup:
            hardware._switch_off_in_parallel([k for k, v in instruments.items() if v.has_outputs])

    def _switch_off_in_parallel(self, names: list[str]) -> None:
        """Use a thread for each instrument, so that a hung one cannot keep another on."""
        failures = {n: UnsafeError.from_cause(n, "its driver does not return") for n in names}

        def switch_off(name: str) -> None:
            def enter_safe_state() -> None:
                if name not in self.drivers:
                    self.connect_instrument(self.config.instruments[name])
                self.drivers[name].enter_safe_state()

            try:
                self._locks[name].switch_off(enter_safe_state)
                del failures[name]
            except UnsafeError as error:
                failures[name] = error

        threads = [threading.Thread(target=switch_off, args=[n], daemon=True) for n in names]
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + SAFE_STATE_TIMEOUT_S
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
        if failures:
            raise UnsafeError("\n".join(map(str, failures.copy().values())))

    def disconnect(self) -> None:
        self._cleanup.close()
