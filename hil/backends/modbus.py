"""The `modbus` driver: a drive or dynamometer that a register map describes."""

import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator
lazy from pymodbus import client as modbus_client
lazy from pymodbus import exceptions as modbus_exceptions

from evrig_core.config import Settings
from evrig_core.errors import InputError
from hil.backends.blocking import poll_until, start_call, wait_for_call
from hil.backends.sample_hold import PolledInput, PollRate
from hil.device_config import (
    ChannelConfig,
    InstrumentConfig,
    RelayConfig,
    SerialConfig,
    SetpointConfig,
    Timeout,
)
from hil.devices import WAIT_SLICE_S, AnalogOutput, DigitalOutput, DriverContext
from hil.errors import InstrumentError, InstrumentSettingError
lazy from recordings.formats import check_extra

type Word = Annotated[int, Field(ge=0, le=0xFFFF)]
type RegisterArea = Literal["holding", "input"]

EXCEPTION_TEXTS = frozendict({1: "illegal function", 2: "illegal address", 3: "illegal value"})

logger = logging.getLogger(__name__)


class RegisterWrite(Settings):
    """A value for the holding register at the zero-based `address`, and the pause after it."""

    address: Word
    value: Word
    wait_s: Annotated[float, Field(ge=0, le=10)] = 0.0


class StatusBits(Settings):
    """The bits of a register that are all set while the drive runs."""

    address: Word
    mask: Annotated[int, Field(ge=1, le=0xFFFF)]
    area: RegisterArea = "holding"


class ModbusConfig(InstrumentConfig):
    """The connection, and the register writes that start, stop and guard the drive."""

    host: str | None = None
    port: Annotated[int, Field(ge=1, le=0xFFFF)] = 502
    serial_port: str | None = None
    serial: SerialConfig = SerialConfig(baud_rate=19_200, parity="even")
    device_id: Annotated[int, Field(ge=1, le=255)] = 1
    word_order: Literal["big", "little"] = "big"
    timeout_s: Timeout = 1.0
    transition_s: Timeout = 10.0
    poll_hz: PollRate = 10.0
    start: tuple[RegisterWrite, ...] = ()
    stop: tuple[RegisterWrite, ...] = ()
    running: StatusBits | None = None
    watchdog: tuple[RegisterWrite, ...] | None = None

    @property
    def address(self) -> str:
        return self.serial_port or f"{self.host}:{self.port}/{self.device_id}"

    @model_validator(mode="after")
    def _validate_connection(self) -> Self:
        if bool(self.host) == bool(self.serial_port):
            raise ValueError("specify either host or serial_port")
        if self.start and not (self.stop and self.running):
            raise ValueError("start needs stop, and running to confirm both")
        return self


class RegisterFormat(Settings):
    """A number in one or two registers, which is `counts_per_unit` times the physical value."""

    type: Literal["int16", "uint16", "int32", "uint32", "float32"] = "int16"
    counts_per_unit: PositiveFloat = 1.0

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.type).newbyteorder(">")


class ModbusChannelConfig(ChannelConfig, RegisterFormat):
    input: Word
    area: RegisterArea = "holding"
    unit: str = ""

    @property
    def port(self) -> str:
        return f"{self.area} register {self.input}, as an input,"


class ModbusSetpointConfig(SetpointConfig, RegisterFormat):
    output: Word

    def encode_value(self, value: float) -> list[int]:
        """Return the registers in big word order. Rounding never exceeds `min` or `max`."""
        low, counts, high = (v * self.counts_per_unit for v in (self.min, value, self.max))
        if value and self.dtype.kind != "f":
            counts = min(max(round(counts), math.ceil(low - 1e-9)), math.floor(high + 1e-9))
        words: list[int] = np.array([counts], self.dtype).view(">u2").tolist()
        return words

    @model_validator(mode="after")
    def _validate_counts(self) -> Self:
        limits = np.finfo(self.dtype) if self.dtype.kind == "f" else np.iinfo(self.dtype)
        for counts in (self.min * self.counts_per_unit, self.max * self.counts_per_unit):
            if not float(limits.min) <= counts <= float(limits.max):
                raise ValueError(f"needs {counts:g} counts, beyond the range of {self.type}")
        return self


class ModbusRelayConfig(RelayConfig):
    output: Word

    @property
    def port(self) -> str:
        return f"coil {self.output}"


class ModbusDrive(AnalogOutput, DigitalOutput, PolledInput):
    """Reads every write back, and feeds the drive's communication-loss timeout while it runs."""

    config_model = ModbusConfig
    channel_model = ModbusChannelConfig
    setpoint_model = ModbusSetpointConfig
    relay_model = ModbusRelayConfig

    def __init__(self, config: ModbusConfig, ports: Sequence[Any]) -> None:
        self.config = config
        self.settings = {"driver": "modbus", "address": config.address}
        self._setpoints = [port for port in ports if isinstance(port, ModbusSetpointConfig)]
        self._coils = [port.output for port in ports if isinstance(port, ModbusRelayConfig)]
        self._written: dict[int, list[int]] = {}
        self._energised_coils: set[int] = set()
        self._client: Any = None
        self._lock = threading.RLock()
        self._is_started = self._is_stopping = False

    def __str__(self) -> str:
        return self.config.address

    @classmethod
    def validate_ports(
        cls, config: ModbusConfig, ports: Sequence[Any], context: DriverContext
    ) -> None:
        check_extra("modbus", "pymodbus")
        setpoints = [port for port in ports if isinstance(port, ModbusSetpointConfig)]
        if setpoints and config.watchdog is None:
            raise InputError(
                "watchdog is required: list the writes that enable the drive's communication-loss "
                "timeout, or write `watchdog = []` if no register sets it"
            )
        used = {write.address for write in (*config.start, *config.stop, *(config.watchdog or ()))}
        for setpoint in setpoints:
            addresses = {setpoint.output, setpoint.output + setpoint.dtype.itemsize // 2 - 1}
            if shared := addresses & used:
                raise InputError(f"register {min(shared)} is used 2 times")
            used |= addresses

    @classmethod
    def from_config(cls, config: ModbusConfig, context: DriverContext) -> Self:
        return cls(config, context.ports).probe_outputs()

    def _create_client(self) -> Any:
        config, serial = self.config, self.config.serial
        # By default pymodbus would repeat a write that timed out three times.
        options: dict[str, Any] = {"timeout": config.timeout_s, "retries": 0}
        if config.host:
            return modbus_client.ModbusTcpClient(config.host, port=config.port, **options)
        return modbus_client.ModbusSerialClient(
            config.address,
            baudrate=serial.baud_rate,
            bytesize=serial.data_bits,
            parity=serial.parity[0].upper(),
            stopbits=serial.stop_bits,
            **options,
        )

    def _check_request_abort(self) -> None:
        if not self._is_stopping:
            self.check_abort()

    def _send_request(self, function: str, address: int, **arguments: Any) -> Any:
        """Call a function of the client. After a failure, the next request reconnects."""
        with self._lock:
            self._check_request_abort()
            client = self._client = self._client or self._create_client()
            logger.debug("%s <- %s %d %s", self, function, address, arguments)
            arguments["device_id"] = self.config.device_id
            call: Future[Any] = start_call(lambda: getattr(client, function)(address, **arguments))
            try:
                response = wait_for_call(call, self._check_request_abort)
            except BaseException as error:
                self._client = None
                call.add_done_callback(lambda _: client.close())
                if not isinstance(error, modbus_exceptions.ModbusException | OSError):
                    raise
                raise InstrumentError(f"{self}: {function} {address} failed: {error}") from None
        logger.debug("%s -> %s", self, response)
        if response.isError():
            text = EXCEPTION_TEXTS.get(code := response.exception_code)
            error_class = InstrumentSettingError if text else InstrumentError
            raise error_class(f"{self}: {function} {address} was rejected: {text or code}")
        return response

    def _read_registers(self, address: int, count: int = 1, area: str = "holding") -> list[int]:
        words = self._send_request(f"read_{area}_registers", address, count=count).registers
        if len(words) != count:
            raise InstrumentError(f"{self}: it sent {len(words)} of {count} registers")
        return list(words[:: 1 if self.config.word_order == "big" else -1])

    def _read_value(self, address: int, register: RegisterFormat, area: str = "holding") -> float:
        words = self._read_registers(address, register.dtype.itemsize // 2, area)
        return float(np.array(words, ">u2").view(register.dtype)[0]) / register.counts_per_unit

    def _write_registers(self, address: int, words: list[int]) -> None:
        if len(words) == 1:
            self._send_request("write_register", address, value=words[0])
        else:
            ordered = words[:: 1 if self.config.word_order == "big" else -1]
            self._send_request("write_registers", address, values=ordered)

    def _confirm_registers(self, address: int, words: list[int]) -> None:
        if (actual := self._read_registers(address, len(words))) != words:
            raise InstrumentError(f"{self}: register {address} was set to {words} but has {actual}")

    def _read_coil(self, address: int) -> bool:
        return bool(self._send_request("read_coils", address, count=1).bits[0])

    def _is_running(self, status: StatusBits) -> bool:
        return self._read_registers(status.address, 1, status.area)[0] & status.mask == status.mask

    def _write_sequence(self, writes: Sequence[RegisterWrite]) -> None:
        for write in writes:
            self._write_registers(write.address, [write.value])
            (time.sleep if self._is_stopping else self.wait_unless_aborted)(write.wait_s)

    def _wait_for_status(self, is_running: bool) -> None:
        status, timeout_s = self.config.running, self.config.transition_s
        if status and not poll_until(
            lambda: self._is_running(status) == is_running,
            timeout_s,
            self._feed_watchdog,
            WAIT_SLICE_S,
        ):
            raise InstrumentError(
                f"{self}: the drive did not {'start' if is_running else 'stop'} within "
                f"transition_s = {timeout_s:g} s"
            )

    def _feed_watchdog(self) -> None:
        # Some drives reset their timeout only on a write.
        for address, words in list(self._written.items()):
            self._write_registers(address, words)

    def _switch_off(self) -> None:
        self._is_started, self._written, self._energised_coils = False, {}, set()
        self._write_sequence(self.config.stop if self._setpoints else ())
        for setpoint in self._setpoints:
            self._write_registers(setpoint.output, setpoint.encode_value(0))
        for address in self._coils:
            self._send_request("write_coil", address, value=False)
        for setpoint in self._setpoints:
            self._confirm_registers(setpoint.output, setpoint.encode_value(0))
        for address in filter(self._read_coil, self._coils):
            raise InstrumentError(f"{self}: coil {address} still reads as on")
        if self._setpoints:
            self._wait_for_status(False)

    def configure_setpoint(self, setpoint: ModbusSetpointConfig) -> None:
        if setpoint == self._setpoints[0]:
            self._switch_off()
            for write in self.config.watchdog or ():
                if self._read_registers(write.address) != [write.value]:  # spares its EEPROM
                    self._write_sequence([write])
                    self._confirm_registers(write.address, [write.value])

    def write_setpoint(self, setpoint: ModbusSetpointConfig, value: float) -> None:
        self._written[setpoint.output] = words = setpoint.encode_value(value)
        self._write_registers(setpoint.output, words)
        self._confirm_registers(setpoint.output, words)
        if not self._is_started:
            self._write_sequence(self.config.start)
            self._wait_for_status(True)
            self._is_started = True

    def configure_relay(self, relay: ModbusRelayConfig) -> None:
        self.switch_relay(relay, False)

    def switch_relay(self, relay: ModbusRelayConfig, is_on: bool) -> None:
        self._send_request("write_coil", relay.output, value=is_on)
        if self._read_coil(relay.output) != is_on:
            raise InstrumentError(f"{self}: {relay.port} did not switch {'on' if is_on else 'off'}")
        (self._energised_coils.add if is_on else self._energised_coils.discard)(relay.output)

    def poll_outputs(self) -> None:
        self._feed_watchdog()
        if self._is_started and (status := self.config.running) and not self._is_running(status):
            raise InstrumentError(f"{self}: the drive stopped by itself")
        for address in list(self._energised_coils):
            if not self._read_coil(address):
                raise InstrumentError(f"{self}: coil {address} went off by itself")

    def read_outputs(self) -> dict[str, bool | None]:
        status = self.config.running
        states: dict[str, bool | None] = {f"coil {n}": self._read_coil(n) for n in self._coils}
        for setpoint in self._setpoints:
            value = self._read_value(setpoint.output, setpoint)
            states[setpoint.port] = self._is_running(status) if status else value != 0
        return states

    def enter_safe_state(self) -> None:
        with self._lock:
            self._is_stopping = True
            try:
                self.retry_switch_off(self._switch_off, self.config.timeout_s)
            finally:
                self._is_stopping = False

    def configure_inputs(self, channels: Mapping[str, ModbusChannelConfig]) -> None:
        if not channels:
            raise InstrumentSettingError(f"{self}: the bench file uses none of its registers")
        self._channels, units = channels, {name: channel.unit for name, channel in channels.items()}
        self._configure_polling(units, self.config.poll_hz, self.config.timeout_s)

    def _query_channel(self, name: str) -> float:
        channel = self._channels[name]
        return self._read_value(channel.input, channel, channel.area)

    def close(self) -> None:
        self.abort()
        with self._lock:
            if self._client:
                self._client.close()
