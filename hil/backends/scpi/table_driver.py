"""The `scpi` driver, for any message-based instrument that a command table describes."""

import math
import re
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import PositiveFloat, PositiveInt

from evrig_core.errors import InputError, format_suggestion
from hil.backends.sample_hold import PolledInput, PollRate
from hil.backends.scpi.base import ScpiOutputDriver, VisaConfig
from hil.backends.scpi.command_table import CommandTable, load_command_table
from hil.backends.scpi.responses import parse_boolean, parse_integer
from hil.backends.scpi.supply import OVERVOLTAGE_RATIO, compute_trip_v, round_level
from hil.backends.scpi.transport import MAX_QUEUED_ERRORS, Transport
from hil.device_config import ChannelConfig, RelayConfig, SetpointConfig
from hil.devices import AnalogOutput, DigitalOutput, DriverContext

SCPI_INFINITY = 9e37

# A number, after an optional echo of the header (`V1 1.350`) and before an optional unit.
_VALUE = re.compile(r"(?:[A-Z]\S* +)?([+-]?(?:\d+\.?\d*|\.\d+)(?:E[+-]?\d+)?) ?([A-Z]*)", re.I)


def _parse_value(response: str) -> float:
    if not (match := _VALUE.fullmatch(response)) or re.fullmatch("[mukM](V|A|W|Hz)", match[2]):
        raise ValueError("not one number without a unit prefix")
    return value if abs(value := float(match[1])) < SCPI_INFINITY else math.nan


def _parse_error(response: str) -> str | None:
    """Return an error entry or a status register, or None if its leading number is 0."""
    return response if parse_integer(re.split("[, ]", response)[0]) else None


class TableConfig(VisaConfig):
    table: str
    poll_hz: PollRate = 10.0


class TableSetpointConfig(SetpointConfig):
    """Without `volts_per_unit`, the set-point is in the table's own unit, such as a load's A."""

    output: PositiveInt = 1
    volts_per_unit: PositiveFloat | None = None
    offset_v: float = 0.0
    amps: PositiveFloat = 0.05

    def to_level(self, value: float) -> float:
        return self.offset_v + value * (self.volts_per_unit or 1.0)


class TableRelayConfig(RelayConfig):
    output: PositiveInt = 1
    volts: PositiveFloat
    amps: PositiveFloat = 0.2


class TableDriver(ScpiOutputDriver, AnalogOutput, DigitalOutput, PolledInput):
    """A supply, load or meter. Every level and output state is read back."""

    config_model = TableConfig
    channel_model = ChannelConfig
    setpoint_model = TableSetpointConfig
    relay_model = TableRelayConfig

    def __init__(self, transport: Transport, config: Any, table: CommandTable) -> None:
        super().__init__(transport, config)
        transport.pause_s = table.pause_s if config.pause_s is None else config.pause_s
        self.table, self.model = table, self.model or table.identity
        self.settings["table"] = config.table
        self.outputs = range(1, len(table.outputs) + 1)
        self._poll_rate_hz: float = config.poll_hz
        self._max_levels: dict[int, float] = {}
        self._is_set_up = False
        self._lock = threading.RLock()  # a poll must not change the selected output mid-command

    @classmethod
    def validate_ports(
        cls, config: TableConfig, ports: Sequence[Any], context: DriverContext
    ) -> None:
        table = load_command_table(config.table, context.directory)
        for port in ports:
            if isinstance(port, ChannelConfig):
                if port.input not in table.measurements:
                    hint = format_suggestion(str(port.input), table.measurements)
                    raise InputError(f"the table fetches no {port.input!r}; {hint}")
                continue
            if port.output > len(table.outputs):
                raise InputError(f"the table has no {port.port}")
            is_relay = isinstance(port, TableRelayConfig)
            if (is_relay or port.volts_per_unit is not None) != (table.unit == "V"):
                rule = "needs volts_per_unit" if table.unit == "V" else "takes no voltage"
                raise InputError(f"{port.port} is set in {table.unit}, so it {rule}")
            rating = table.outputs[port.output - 1]
            for level in [port.volts] if is_relay else map(port.to_level, (port.min, port.max)):
                if not 0 <= level <= rating.max:
                    raise InputError(
                        f"needs {level:g} {table.unit}; {port.port} gives 0 to {rating.max:g}"
                    )
            if port.amps > (rating.max_amps or math.inf):
                raise InputError(f"amps is {port.amps:g}; {port.port} gives {rating.max_amps:g}")

    @classmethod
    def from_config(cls, config: Any, context: DriverContext) -> Self:
        table = load_command_table(config.table, context.directory)
        transport = config.create_transport(context)
        transport.identity_query = table.identify
        other_queries = [*table.state, *(entry.query for entry in table.fetch.values())]
        transport.sync_query = table.errors or other_queries[0].replace("{output}", "1")
        if table.identity.upper() not in (identity := transport.query_identity()).upper():
            transport.close()
            cause = f"should be a {table.identity}, but is {identity!r:.100}"
            raise transport.create_setting_error(cause)
        return cls(transport, config, table)

    def _write_templates(self, templates: Sequence[str], output: int, value: float = 0.0) -> None:
        with self._lock:
            for template in (*self.table.select, *templates):
                self.transport.write_command(template.format(output=output, value=f"{value:.9g}"))

    def _query_template(self, template: str, output: int, parse: Any = _parse_value) -> Any:
        with self._lock:
            self._write_templates((), output)
            return self.transport.query_value(template.format(output=output, value=""), parse)

    def _drain_errors(self) -> list[str]:
        errors: list[str] = []
        with self._lock:
            while self.table.errors and len(errors) < MAX_QUEUED_ERRORS:
                if not (error := self.transport.query_value(self.table.errors, _parse_error)):
                    break
                errors.append(error)
        return errors

    def check_errors(self, context: str = "", *, wait_s: float = 0.0) -> None:
        for error in self._drain_errors()[:1]:
            raise self.transport.create_error(f"the {self} reports {error!r:.100}{context}")

    def _run_setup(self) -> None:
        if not self._is_set_up:
            self._is_set_up = True
            self._drain_errors()  # left by the previous user
            self.send_commands(*self.table.setup)

    def _write_output_state(self, output: int, is_on: bool) -> None:
        self._write_templates(self.table.on if is_on else self.table.off, output)

    def query_output_state(self, output: int) -> bool:
        return all(
            self._query_template(query, output, lambda text: parse_boolean(text.split()[-1]))
            for query in self.table.state
        )

    def _configure_output(self, output: int, max_level: float, amps: float) -> None:
        table = self.table
        self._run_setup()
        self.switch_output(output, False)
        self._write_templates(table.set, output, 0)
        self._write_templates(table.limit_current, output, amps)
        trip_v = min(compute_trip_v(max_level), OVERVOLTAGE_RATIO * table.outputs[output - 1].max)
        self._write_templates(table.protect, output, round(trip_v, 2))
        self.check_errors(f" after setting up output {output}")
        self._max_levels[output] = max_level

    def _apply_level(self, output: int, level: float) -> None:
        resolution = self.table.resolution
        level = round_level(level, self._max_levels[output], resolution)
        self._write_templates(self.table.set, output, level)
        actual = self._query_template(self.table.read_back, output)
        self.check_errors(f" after setting output {output} to {level:g}")
        if not abs(actual - level) <= 1.01 * resolution:
            raise self.transport.create_error(
                f"output {output} was set to {level:g} {self.table.unit} but has {actual:g}"
            )
        if output not in self._enabled_outputs:
            self.switch_output(output, True)

    def configure_setpoint(self, setpoint: TableSetpointConfig) -> None:
        self._configure_output(setpoint.output, setpoint.to_level(setpoint.max), setpoint.amps)

    def write_setpoint(self, setpoint: TableSetpointConfig, value: float) -> None:
        self._apply_level(setpoint.output, setpoint.to_level(value))

    def configure_relay(self, relay: TableRelayConfig) -> None:
        self._configure_output(relay.output, relay.volts, relay.amps)

    def switch_relay(self, relay: TableRelayConfig, is_on: bool) -> None:
        if is_on:
            self._apply_level(relay.output, relay.volts)
        else:
            self.switch_output(relay.output, False)

    def enter_safe_state(self) -> None:
        with self._lock:
            super().enter_safe_state()

    def configure_inputs(self, channels: Mapping[str, ChannelConfig]) -> None:
        available = self.table.measurements
        self._measurements = {n: available[str(c.input)] for n, c in channels.items()} or available
        if not self.outputs:  # the setup of a supply would switch it off
            self._run_setup()
        units = {name: measurement.unit for name, (measurement, _) in self._measurements.items()}
        self._configure_polling(units, self._poll_rate_hz, self.transport.timeout_s)

    def _query_channel(self, name: str) -> float:
        measurement, output = self._measurements[name]
        with self._lock:
            self.check_abort()
            return float(self._query_template(measurement.query, output))

    def close(self) -> None:
        self.abort()
        with self._lock:
            super().close()
