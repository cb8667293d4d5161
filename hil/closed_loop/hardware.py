"""The instruments of a bench file and a real-time plant, as the hardware of a supervisor."""

import gc
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from evrig_core.errors import InputError, add_error_context
from hil.backends.sample_hold import SampleHoldInput
from hil.closed_loop.buffers import BlockProducer, ControlReader
from hil.closed_loop.plant import Plant
from hil.closed_loop.statistics import ResponseTimer, StepTimer
from hil.closed_loop.streams import StreamWriter, sample_stream, validate_stream
from hil.devices import DriverContext
from hil.errors import InstrumentError, InstrumentSettingError, LimitExceeded
from hil.instrument import Table
from hil.instrument_set import InstrumentSet
from hil.supervisor.hardware import ABORT_TIMEOUT_S
from hil.supervisor.limit_monitors import SPEED
from recordings.channels import Sampled
from recordings.nameplate import Nameplate
from recordings.recording import Recording
from recordings.source import Bench, FaultSpec

DELAY_CHANNEL = "loop_delay"
SWITCH_INTERVAL_S = 0.0005  # Python's default of 5 ms would let another thread delay a whole step
MAX_CLOCK_CORRECTION = 5e-4  # ten times the tolerance of a converter's crystal
CLOCK_TIME_CONSTANT_S = 5.0


class ClosedLoop(InstrumentSet):
    """Steps `plant` whenever the end of a step is due, so that no output precedes its cause.

    The loop's clock is the host's, corrected to follow the sample clock of the analog streams.
    Commands that no instrument serves go to the plant.
    """

    def __init__(
        self, name: str, tables: Table, context: DriverContext, overrides: Table, plant: Bench
    ) -> None:
        super().__init__(name, tables, context, overrides)
        self._simulator, self._controls = plant, self.config.file.controls
        self._plant, self._loop = Plant(plant, self._controls), self.config.file.loop
        self.has_outputs, self.initial_rpm = True, plant.nameplate.rpm or 0.0
        self.nameplate = plant.nameplate.updated(self.nameplate)
        plant_names = getattr(plant, "channels", ())
        if shared := self.config.channels.keys() & {*plant_names, DELAY_CHANNEL}:
            raise InputError(f"channels.{min(shared)}: the plant has a channel of that name")
        names = (*plant_names, *self.config.channels, DELAY_CHANNEL)
        self.channel_names = names if plant_names else None
        self.create_limit_monitors({})
        self._step_timer = StepTimer(self._loop)
        self._response_timers = {
            name: ResponseTimer(response, self.config.streams[response.when.stream])
            for name, response in self.config.file.responses.items()
        }
        self._writers: list[StreamWriter] = []
        self._readers: dict[str, ControlReader] = {}  # by instrument
        self._inputs: dict[str, BlockProducer] = {}
        self._steps: BlockProducer | None = None
        self._is_stopped, self._step_count, self._zero_at = False, 0, 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return ClosedLoop, (*self.arguments, self._simulator)

    def _has_relay(self, fault: FaultSpec) -> bool:
        return any(relay.fault == dict(fault) for relay in self.config.relays.values())

    def _split_setpoints(self, values: Mapping[str, float]) -> tuple[dict[str, float], ...]:
        """Return the set-points of the instruments, and those of the plant."""
        wired = {name: value for name, value in values.items() if name in self.config.setpoints}
        return wired, {name: value for name, value in values.items() if name not in wired}

    def _is_controlled(self, name: str) -> bool:
        return name in self._controls and not self._controls[name].fault

    def _reject_controlled(self, name: str) -> None:
        if self._is_controlled(name):
            raise InputError(f"{self.name}: controls.{name} commands {name}, so a session cannot")

    def check_commands(self, setpoints: Mapping[str, float], faults: Sequence[FaultSpec]) -> None:
        wired, simulated = self._split_setpoints(setpoints)
        super().check_commands(wired, [])
        self._simulator.check(simulated, [fault for fault in faults if not self._has_relay(fault)])
        for name, value in simulated.items():
            if (name, value) != (SPEED, self.initial_rpm):  # a session repeats its initial speed
                self._reject_controlled(name)

    def is_mounted(self, fault: FaultSpec) -> bool:
        return False  # a fault without a relay goes to the plant

    def connect(self) -> None:
        super().connect()
        if self.max_record_s or not self.is_real_time:
            raise InstrumentSettingError(
                f"{self.name}: a closed loop needs inputs that sample continuously in real time"
            )
        self.has_inputs, block = True, self._plant.warm_up(self._loop.step_s)
        with add_error_context(self.name):
            for name, stream in self.config.streams.items():
                with add_error_context(f"streams.{name}"):
                    validate_stream(stream, block)
            for name, response in self.config.file.responses.items():
                with add_error_context(f"responses.{name}"):
                    sample_stream(self.config.streams[response.when.stream], block)
            for name, instrument in self.config.instruments.items():
                if streams := instrument.get_ports("streams"):
                    with self._use_driver(name) as driver:
                        driver.configure_streams(
                            [*streams.values()], self._loop.buffer_s + self._loop.step_s
                        )
                    self._writers.append(StreamWriter(name, driver, streams, self._loop, block))
            if sum(bool(writer.sampler) for writer in self._writers) > 1:
                raise InputError("analog streams must share a clock: wire them to one instrument")
        # A full collection of the imported libraries' objects would pause the loop for 0.1 s.
        gc.collect()
        gc.freeze()
        self._cleanup.callback(gc.unfreeze)
        self._cleanup.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_INTERVAL_S)

    def start_inputs(self, record_s: float) -> None:
        super().start_inputs(record_s)
        names = {self.config.channels[c.channel].instrument for c in self._controls.values()}
        for stream in self._streams:
            if stream.name in names and not isinstance(stream.driver, SampleHoldInput):
                read_block = partial(self._read_stream, stream)
                reader = ControlReader(stream.name, read_block, self._loop.step_s)
                self._readers[stream.name] = reader
                self._inputs[stream.name] = BlockProducer(reader.read_step)
        for writer in self._writers:
            writer.start_streams()
        self._zero_at = time.monotonic()
        self._steps = BlockProducer(self._run_step)

    def start_stimuli(self) -> None:
        self._plant.set_origin(self._now_s)
        super().start_stimuli()

    def _get_latest_sample(self, name: str) -> tuple[float, float]:
        """Return the time on the loop's clock, and the value, of a channel's newest sample."""
        channel = self.config.channels[name]
        if reader := self._readers.get(channel.instrument):
            sampled_at, value = reader.get_latest_value(name)
        else:
            sampled_at, value = self.drivers[channel.instrument].get_latest_value(name)
            value /= channel.volts_per_unit
        return sampled_at - self._zero_at, value

    def _run_step(self) -> Recording:
        self._step_count += 1
        step_s = self._loop.step_s
        due_at = self._zero_at + self._step_count * step_s
        time.sleep(max(due_at - time.monotonic(), 0))
        if self._is_stopped:
            raise InstrumentError(f"{self.name}: the bench has been switched off")
        samples = {name: self._get_latest_sample(c.channel) for name, c in self._controls.items()}
        taken_s = time.monotonic() - self._zero_at
        try:
            self._plant.apply_controls(samples, taken_s)
            block = self._plant.read_step(step_s)
            are_fed = [w.write_block(block, time.monotonic() - due_at) for w in self._writers]
        except InputError as error:  # the controller has driven the plant beyond a range
            raise LimitExceeded(f"{self.name}: {error}") from None
        delay_s = time.monotonic() - due_at
        self._step_timer.add_step(delay_s, is_starved=not all(are_fed))
        for timer in self._response_timers.values():
            timer.add_step(block, self._plant.values, taken_s + self._plant.command_delay_s)
        if self._is_controlled(SPEED):
            self.controlled_rpm = self._plant.values.get(SPEED)
        self._synchronise_clock(delay_s)
        delay = Sampled(np.array([delay_s], np.float32), 1 / step_s, "s", block.start_s)
        return replace(block, channels={**block.channels, DELAY_CHANNEL: delay})

    def _synchronise_clock(self, delay_s: float) -> None:
        """Shift the loop's clock, so that the queue of the analog streams keeps its length."""
        step_s = self._loop.step_s
        for writer in self._writers:
            if writer.sampler and writer.queued_s:
                surplus_s = writer.queued_s + delay_s - self._loop.buffer_s - step_s
                correction = surplus_s / CLOCK_TIME_CONSTANT_S
                self._zero_at += step_s * min(
                    max(correction, -MAX_CLOCK_CORRECTION), MAX_CLOCK_CORRECTION
                )

    def read_inputs(self, duration_s: float) -> Recording:
        assert self._steps
        parts = [plant_block := self._steps.read(duration_s)]
        for stream in self._streams:
            producer = self._inputs.get(stream.name)
            parts.append(
                producer.read(duration_s) if producer else self._read_stream(stream, duration_s)
            )
        block = self._merge_blocks(parts)
        self._now_s = block.stop_s
        provenance = {**block.provenance, "plant": dict(plant_block.provenance)}
        return replace(block, truth=plant_block.truth, provenance=provenance)

    def create_loop_report(self) -> dict[str, Any]:
        responses = {name: timer.create_report() for name, timer in self._response_timers.items()}
        return self._step_timer.create_report() | {
            "command_delay_s": round(self._plant.command_delay_s, 6),
            "responses": responses,
        }

    def set(self, now_s: float, values: Mapping[str, float], ramp_s: float) -> None:
        wired, simulated = self._split_setpoints(values)
        super().set(now_s, wired, ramp_s)
        if SPEED in simulated and (now_s or ramp_s):
            self._reject_controlled(SPEED)
        elif simulated.get(SPEED):
            self.nameplate = self.nameplate.updated(Nameplate(rpm=simulated[SPEED]))
        simulated = {name: v for name, v in simulated.items() if not self._is_controlled(name)}
        self._plant.set_values(simulated, ramp_s)

    def inject(self, now_s: float, fault: FaultSpec) -> None:
        if self._has_relay(fault):
            super().inject(now_s, fault)
        else:
            self._plant.inject_fault(fault)

    def clear(self, now_s: float) -> None:
        super().clear(now_s)
        self._plant.clear_faults()

    def enter_safe_state(self) -> None:
        self._is_stopped = True
        if self._steps:
            wait([self._steps.call], ABORT_TIMEOUT_S)
        super().enter_safe_state()
