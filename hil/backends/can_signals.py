"""The tables of the `can` driver, and the signals of its DBC file."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError, add_error_context, format_suggestion
from hil.backends.can_protection import MessageProtection, ProtectionConfig
from hil.device_config import (
    ChannelConfig,
    OptionsConfig,
    OutputConfig,
    RelayConfig,
    SetpointConfig,
    StreamConfig,
    Timeout,
)
from hil.devices import DriverContext
lazy from recordings.formats import check_extra, dbc

DEFAULT_PERIOD_S = 0.1  # of a message without a cycle time in the DBC file


class CanConfig(OptionsConfig):
    """The arguments of `can.Bus`, and values for the other signals of transmitted messages."""

    interface: str
    channel: str | int
    bitrate: PositiveInt | None = None
    dbc: str
    rate_hz: Annotated[float, Field(ge=1, le=100_000)] = 1000.0
    timeout_s: Timeout = 2.0
    constants: dict[str, float] = Field(default_factory=dict)
    enable: dict[str, float] = Field(default_factory=dict)
    protection: dict[str, ProtectionConfig] = Field(default_factory=dict)
    virtual_nodes: tuple[str, ...] = ()

    @property
    def address(self) -> str | None:
        # A virtual bus exists within one process, so runs cannot share it.
        return None if self.interface == "virtual" else f"{self.interface} {self.channel}"


class CanChannelConfig(ChannelConfig):
    input: str
    source_address: Annotated[int, Field(ge=0, le=253)] | None = None
    max_age_s: PositiveFloat | None = None

    @property
    def port(self) -> str:
        source = "any node" if self.source_address is None else f"node {self.source_address}"
        return f"input {self.input} from {source}"


class CanOutputConfig(OutputConfig):
    """A transmitted signal, its value in the safe state, and a signal that echoes it."""

    output: str
    safe: float = 0.0
    feedback: str | None = None


class CanCommandConfig(CanOutputConfig):
    """An output that drives the rig, so its safe state is confirmed unless `feedback` is empty."""

    @model_validator(mode="after")
    def _require_feedback(self) -> Self:
        if self.feedback is None:
            raise ValueError(
                "feedback is required: name the received signal that echoes the command, or write "
                '`feedback = ""` if there is none, so that nothing confirms the safe state'
            )
        return self


class CanSetpointConfig(CanCommandConfig, SetpointConfig):
    pass


class CanRelayConfig(CanCommandConfig, RelayConfig):
    on: float = 1.0


class CanStreamConfig(CanOutputConfig, StreamConfig):
    """A stream that is sent as `offset + value * scale`, saturated at `min` and `max`."""

    scale: float = 1.0
    offset: float = 0.0
    min: float | None = None
    max: float | None = None

    def to_output_units(self, values: Float64Array) -> Float64Array:
        return np.clip(self.offset + values * self.scale, self.min, self.max)


class DbcSignal(NamedTuple):
    message: Any
    signal: Any

    @property
    def period_s(self) -> float:
        return float(self.message.cycle_time or 0) / 1000 or DEFAULT_PERIOD_S

    def encode_value(self, value: float) -> float:
        """Return the raw value; raise InputError if the signal cannot carry `value`."""
        signal = self.signal
        if math.isnan(value) and not (signal.is_signed or signal.is_float):
            raw = (1 << signal.length) - 1  # "not available", if the DBC file leaves it invalid
            if math.isnan(dbc.scale_raw_values(signal, np.array([raw]))[0]):
                return int(raw)
        raw = (value - signal.offset) / signal.scale
        low = -(1 << signal.length - 1) if signal.is_signed else 0
        has_range = None not in (signal.minimum, signal.maximum) and signal.minimum < signal.maximum
        if (has_range and not signal.minimum <= value <= signal.maximum) or not (
            signal.is_float or low <= np.rint(raw) < low + (1 << signal.length)
        ):
            raise InputError(f"{signal.name} cannot carry the value {value:g}")
        return float(raw) if signal.is_float else round(raw)


class SignalCatalog:
    """The signals of a DBC file, as `Message.Signal`, or as `Signal` where that is unique."""

    def __init__(self, config: CanConfig, context: DriverContext) -> None:
        check_extra("can", "can")
        self._config = config
        self._signals: dict[str, list[DbcSignal]] = {}
        messages = dbc.load_database(context.directory / config.dbc).messages
        for message in messages:
            for signal in message.signals:
                for name in (signal.name, f"{message.name}.{signal.name}"):
                    self._signals.setdefault(name, []).append(DbcSignal(message, signal))
        self.protections: dict[Any, MessageProtection] = {}  # by message
        named = {message.name: message for message in messages}
        for name, protection in config.protection.items():
            with add_error_context(f"protection.{name}"):
                if name not in named:
                    hint = format_suggestion(name, named)[:300]
                    raise InputError(f"{config.dbc} has no such message; {hint}")
                self.protections[named[name]] = MessageProtection(named[name], protection)

    def find_signal(self, name: str) -> DbcSignal:
        if not (matches := self._signals.get(name)):
            hint = format_suggestion(name, self._signals)[:300]
            raise InputError(f"{self._config.dbc} has no signal {name!r}; {hint}")
        if len(matches) > 1:
            names = ", ".join(f"{match.message.name}.{name}" for match in matches)
            raise InputError(f"{name} is ambiguous; choose from {names}")
        return matches[0]

    def encode_payload(self, message: Any, values: Mapping[str, float]) -> bytes:
        """Encode those of `values` that are in `message`; other signals have their start values."""
        raw = {signal.name: signal.raw_initial or 0 for signal in message.signals}
        for name, value in values.items():
            if (target := self.find_signal(name)).message is message:
                raw[target.signal.name] = target.encode_value(value)
        return bytes(message.encode(raw, scaling=False, strict=False))
