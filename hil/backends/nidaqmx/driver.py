"""The outputs of an NI device, and the driver that joins them to its inputs."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

lazy from nidaqmx import stream_readers, stream_writers

from hil.backends.nidaqmx.inputs import NiInputs
from hil.backends.nidaqmx.session import (
    NiConfig,
    NiRelayConfig,
    NiSession,
    NiSetpointConfig,
    NiStreamConfig,
)
from hil.backends.nidaqmx.streams import NiStreams
from hil.device_config import OutputConfig
from hil.devices import AnalogOutput, DigitalOutput, DriverContext
from hil.errors import InstrumentError
lazy from recordings.formats import check_extra

type NiOutputConfig = NiSetpointConfig | NiRelayConfig | NiStreamConfig


class NiDaq(NiInputs, NiStreams, AnalogOutput, DigitalOutput):
    """Each output has an on-demand task. Off is 0 V, or a low line. Only lines can be read back."""

    config_model = NiConfig
    setpoint_model = NiSetpointConfig
    relay_model = NiRelayConfig

    def __init__(self, config: NiConfig, ports: Sequence[Any]) -> None:
        self.config, self.session = config, NiSession(config, self.check_abort)
        self.settings = {"driver": "nidaqmx", "address": self.session.name}
        self._outputs: list[Any] = [port for port in ports if isinstance(port, OutputConfig)]
        self._output_tasks: dict[str, Any] = {}
        self._levels: dict[str, float] = {}

    def __str__(self) -> str:
        return self.session.name

    @classmethod
    def validate_ports(cls, config: NiConfig, ports: Sequence[Any], context: DriverContext) -> None:
        check_extra("ni", "nidaqmx")

    @classmethod
    def from_config(cls, config: NiConfig, context: DriverContext) -> Self:
        return cls(config, context.ports).probe_outputs()

    def _get_task(self, port: NiOutputConfig) -> Any:
        if port.output not in self._output_tasks:
            task = self.session.create_task()
            if isinstance(port, NiRelayConfig):
                task.do_channels.add_do_chan(port.output)
            elif isinstance(port, NiStreamConfig):
                task.ao_channels.add_ao_voltage_chan(
                    port.output, min_val=-port.max_v, max_val=port.max_v
                )
            else:  # NI-DAQmx rejects a range that the module lacks, and any value outside it
                levels_v = (0.0, port.to_volts(port.min), port.to_volts(port.max))
                task.ao_channels.add_ao_voltage_chan(
                    port.output, min_val=min(levels_v), max_val=max(levels_v)
                )
            self._output_tasks[port.output] = task
        return self._output_tasks[port.output]

    def _read_line(self, port: NiOutputConfig) -> bool | None:
        """Return the state of a digital line, or None for an analog output."""
        reader = stream_readers.DigitalSingleChannelReader(self._get_task(port).in_stream)
        return bool(reader.read_one_sample_one_line()) if isinstance(port, NiRelayConfig) else None

    def _write_level(
        self, port: NiOutputConfig, level: float, *, is_abortable: bool = True
    ) -> None:
        def write_and_confirm() -> None:
            task = self._get_task(port)
            if is_abortable:  # creating the task may have outlasted an abort
                self.check_abort()
            if not isinstance(port, NiRelayConfig):
                stream_writers.AnalogSingleChannelWriter(task.out_stream).write_one_sample(level)
                return
            writer = stream_writers.DigitalSingleChannelWriter(task.out_stream)
            writer.write_one_sample_one_line(bool(level))
            if self._read_line(port) != bool(level):
                raise InstrumentError(f"{self}: {port.output} does not read back as {level:g}")

        self._levels[port.output] = level
        action = f"set {port.output} to {level:g}"
        self.session.run_call(action, write_and_confirm, is_abortable=is_abortable)

    def _reserve_output(self, port: NiOutputConfig) -> None:
        # A server keeps the tasks of a killed process, which would then block the safe state.
        if not self.config.server:
            self.session.run_call(f"reserve {port.output}", self._get_task(port).start)
        self._write_level(port, 0)

    def configure_setpoint(self, setpoint: NiSetpointConfig) -> None:
        self._reserve_output(setpoint)

    def write_setpoint(self, setpoint: NiSetpointConfig, value: float) -> None:
        self._write_level(setpoint, setpoint.to_volts(value))

    def configure_relay(self, relay: NiRelayConfig) -> None:
        self._reserve_output(relay)

    def switch_relay(self, relay: NiRelayConfig, is_on: bool) -> None:
        self._write_level(relay, is_on)

    def configure_streams(self, streams: Sequence[NiStreamConfig], queue_s: float) -> None:
        for stream in streams:
            self._write_level(stream, 0)
        super().configure_streams(streams, queue_s)

    def poll_outputs(self) -> None:
        for port in self._outputs:
            if level := self._levels.get(port.output):
                self._write_level(port, level)

    def read_outputs(self) -> dict[str, bool | None]:
        return {
            port.port: self.session.run_call(f"read {port.output}", partial(self._read_line, port))
            for port in self._outputs
        }

    def enter_safe_state(self) -> None:
        def switch_off() -> None:
            failure = None
            try:
                self._release_streams()
            except InstrumentError as error:
                failure = error
            for port in self._outputs:  # one module that fails must not keep the others on
                try:
                    self._write_level(port, 0, is_abortable=False)
                except InstrumentError as error:
                    failure = error
            if failure:
                raise failure

        self.retry_switch_off(switch_off, self.config.timeout_s)

    def close(self) -> None:
        self.session.close()
