"""The Rigol DP832 supply, which commands a drive's set-point or energises a relay's coil."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from evrig_core.errors import InputError
from hil.backends.scpi.base import ScpiConfig, ScpiOutputDriver
from hil.backends.scpi.responses import parse_boolean, parse_number
from hil.backends.scpi.transport import Transport
from hil.device_config import RelayConfig, VoltageSetpointConfig
from hil.devices import AnalogOutput, DigitalOutput, DriverContext
from hil.errors import InstrumentError

MAX_VOLTS = frozendict({1: 32.0, 2: 32.0, 3: 5.3})
MAX_OVP_VOLTS = frozendict({1: 33.0, 2: 33.0, 3: 5.5})
OVERVOLTAGE_RATIO, OVERVOLTAGE_MARGIN_V = 1.05, 0.05

type CurrentLimit = Annotated[float, Field(ge=0.001, le=3.2)]


def round_level(level: float, max_level: float, resolution: float) -> float:
    """Round `level` to a multiple of `resolution` that does not exceed `max_level`."""
    return min(round(level / resolution), math.floor(max_level / resolution + 1e-6)) * resolution


def compute_trip_v(max_v: float) -> float:
    """Return the over-voltage protection level for an output that is commanded up to `max_v`."""
    return OVERVOLTAGE_RATIO * max_v + OVERVOLTAGE_MARGIN_V


class SupplySetpointConfig(VoltageSetpointConfig):
    output: Literal[1, 2, 3]
    amps: CurrentLimit = 0.05


class SupplyRelayConfig(RelayConfig):
    output: Literal[1, 2, 3]
    volts: PositiveFloat
    amps: CurrentLimit = 0.2


class DP832(ScpiOutputDriver, AnalogOutput, DigitalOutput):
    """An output accepts no voltage until `limit_output` has given it an upper bound."""

    TITLE = "Rigol DP832"
    MAKER_PATTERN = "Rigol"
    MODEL_PATTERN = "DP832A?"
    DEFAULT_PAUSE_S = 0.1
    setpoint_model = SupplySetpointConfig
    relay_model = SupplyRelayConfig
    outputs = (1, 2, 3)

    def __init__(self, transport: Transport, config: ScpiConfig) -> None:
        super().__init__(transport, config)
        self._resolution_v = 0.001 if self.model.endswith("A") else 0.01
        self._limits_v: dict[int, float] = {}

    @classmethod
    def validate_ports(
        cls,
        config: ScpiConfig,
        ports: Sequence[SupplySetpointConfig | SupplyRelayConfig],
        context: DriverContext,
    ) -> None:
        for port in ports:
            max_v = MAX_VOLTS[port.output]
            if isinstance(port, SupplyRelayConfig):
                levels_v = [port.volts]
            else:
                levels_v = [port.to_volts(port.min), port.to_volts(port.max)]
            for volts in levels_v:
                if not 0 <= volts <= max_v:
                    raise InputError(f"needs {volts:g} V; {port.port} gives 0 to {max_v} V")

    def _write_output_state(self, output: int, is_on: bool) -> None:
        self.transport.write_command(f":OUTP CH{output},{'ON' if is_on else 'OFF'}")

    def query_output_state(self, output: int) -> bool:
        return self.transport.query_value(f":OUTP? CH{output}", parse_boolean)

    def configure_setpoint(self, setpoint: SupplySetpointConfig) -> None:
        self.limit_output(setpoint.output, setpoint.to_volts(setpoint.max), setpoint.amps)

    def configure_relay(self, relay: SupplyRelayConfig) -> None:
        self.limit_output(relay.output, relay.volts, relay.amps)

    def write_setpoint(self, setpoint: SupplySetpointConfig, value: float) -> None:
        self.apply_voltage(setpoint.output, setpoint.to_volts(value))

    def write_ramp_step(self, setpoint: SupplySetpointConfig, value: float) -> None:
        # Waiting out the inter-command delay at every step would put the reads behind real time.
        if not self.transport.pause_s or setpoint.output not in self._enabled_outputs:
            self.write_setpoint(setpoint, value)
        elif self.transport.is_ready:
            self._write_voltage(setpoint.output, setpoint.to_volts(value))

    def switch_relay(self, relay: SupplyRelayConfig, is_on: bool) -> None:
        if is_on:
            self.apply_voltage(relay.output, relay.volts)
        else:
            self.switch_output(relay.output, False)

    def limit_output(self, output: int, max_v: float, amps: float) -> None:
        """Switch an output off at 0 V, with a current limit and over-voltage protection."""
        if not self._limits_v:
            self._disable_automation()
        self.switch_output(output, False)
        self.send_commands(
            f":APPL CH{output},0,{amps:.3f}",
            f":OUTP:OVP:VAL CH{output},{min(compute_trip_v(max_v), MAX_OVP_VOLTS[output]):.2f}",
            f":OUTP:OVP CH{output},ON",
        )
        self._limits_v[output] = max_v

    def _disable_automation(self) -> None:
        """Disable the inherited functions that change an output without a command for it."""
        self.transport.drain_errors()
        commands = [":OUTP:TRAC CH1,OFF", ":OUTP:TRAC CH2,OFF", ":SYST:ONOFFS OFF"]
        for output in self.outputs:
            commands += [f":INST:NSEL {output}", ":TIME OFF", ":DELAY OFF"]
        self.send_commands(*commands)
        for output in (1, 2):
            if self.transport.query_value(f":OUTP:TRAC? CH{output}", parse_boolean):
                raise self.transport.create_error(f"output {output} still has tracking on")

    def _write_voltage(self, output: int, volts: float) -> float:
        """Write `volts`, rounded to the resolution but never above the limit; return that value."""
        limit_v = self._limits_v.get(output)
        if limit_v is None or not 0 <= volts <= limit_v + 1e-9:
            limit = "no limit yet" if limit_v is None else f"a limit of {limit_v:g} V"
            raise self.transport.create_setting_error(
                f"{volts:g} V is rejected: CH{output} has {limit}"
            )
        volts = round_level(volts, limit_v, self._resolution_v)
        self.transport.write_command(f":APPL CH{output},{volts:.3f}")
        return volts

    def apply_voltage(self, output: int, volts: float) -> None:
        """Set an output's voltage, read it back, and switch the output on."""
        volts = self._write_voltage(output, volts)
        actual_v = self.transport.query_value(f":APPL? CH{output},VOLT", parse_number)
        self.check_errors(f" after setting output {output} to {volts:g} V")
        if abs(actual_v - volts) > 0.0101:
            raise self.transport.create_error(
                f"output {output} was set to {volts:g} V but has {actual_v:g} V"
            )
        if output not in self._enabled_outputs:
            self.switch_output(output, True)

    def enter_safe_state(self) -> None:
        super().enter_safe_state()
        with suppress(InstrumentError):  # the outputs are off; 0 V only protects the next user
            while self._limits_v:
                self.transport.write_command(f":APPL CH{self._limits_v.popitem()[0]},0")
