"""The bench file: which instrument is wired to what, and which commands the bench accepts."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from evrig_core.config import Settings, validate_config
from evrig_core.errors import InputError, add_error_context, format_suggestion
from hil.backends.scpi.base import ScpiDriver, list_detectable_drivers
from hil.device_config import FaultTable, RelayConfig
from hil.devices import Driver, DriverContext, InputDriver
from hil.instrument import PORT_MODELS, Instrument, Table, load_driver_class
from hil.limits import Limit
from hil.loop_config import ControlConfig, LoopConfig, ResponseConfig
from hil.supervisor.hardware import CLIENT_TIMEOUT_S
from recordings.nameplate import Nameplate
from recordings.source import FaultSpec


class BenchFile(Settings):
    """The sections of a bench file. Each driver validates its own tables."""

    format: Literal[1] = 1
    mounted: tuple[FaultTable, ...] = ()
    settle_s: Annotated[float, Field(ge=0, le=3600)] = 0.0
    client_timeout_s: Annotated[float, Field(ge=0.5, le=3600)] = CLIENT_TIMEOUT_S
    limits: dict[str, Limit] = Field(default_factory=dict)
    instruments: Annotated[dict[str, dict[str, Any]], Field(min_length=1, max_length=64)]
    channels: dict[str, dict[str, Any]] = Field(default_factory=dict)
    setpoints: dict[str, dict[str, Any]] = Field(default_factory=dict)
    relays: tuple[dict[str, Any], ...] = ()
    stimuli: tuple[dict[str, Any], ...] = ()
    nameplate: Nameplate = Field(default_factory=Nameplate)
    loop: LoopConfig = Field(default_factory=LoopConfig)
    streams: dict[str, dict[str, Any]] = Field(default_factory=dict)
    controls: dict[str, ControlConfig] = Field(default_factory=dict)
    responses: dict[str, ResponseConfig] = Field(default_factory=dict)

    @property
    def is_closed_loop(self) -> bool:
        return bool(self.model_fields_set & {"loop", "streams", "controls", "responses"})

    @model_validator(mode="after")
    def _validate_references(self) -> Self:
        references: list[tuple[str, str, str, Collection[str]]] = [
            (f"controls.{name}", "channel", control.channel, self.channels)
            for name, control in self.controls.items()
        ]
        for name, response in self.responses.items():
            references.append((f"responses.{name}", "stream", response.when.stream, self.streams))
            references.append(
                (f"responses.{name}", "control", response.then.control, self.controls)
            )
        for key, kind, name, names in references:
            if name not in names:
                hint = format_suggestion(name, names) if names else "the file has none"
                raise ValueError(f"{key}: no {kind} is named {name!r}; {hint}")
        return self

    @field_validator("mounted", mode="before")
    @classmethod
    def _normalise_mounted(cls, value: object) -> object:
        faults = value if isinstance(value, list | tuple) else [value]
        return [{"kind": fault} if isinstance(fault, str) else fault for fault in faults]

    def iterate_ports(self) -> Iterator[tuple[tuple[str, str], Table]]:
        """Yield ((section, name or number), table) for each port, with nameplate sensitivities."""
        for name, table in self.channels.items():
            if sensitivity := self.nameplate.sensitivities.get(name):
                if "volts_per_unit" in table:
                    raise InputError(f"channels.{name}: the nameplate also gives its sensitivity")
                table = table | sensitivity.model_dump()
            yield ("channels", name), table
        for section, named in (("setpoints", self.setpoints), ("streams", self.streams)):
            yield from (((section, name), table) for name, table in named.items())
        for section, tables in (("relays", self.relays), ("stimuli", self.stimuli)):
            yield from (((section, str(n)), table) for n, table in enumerate(tables, 1))


class BenchConfig:
    """A bench file, validated by its drivers without connecting.

    Parameters
    ----------
    tables : mapping
        The parsed TOML.
    context : DriverContext
    overrides : mapping
        Values that replace those of every instrument whose driver has the key.

    Attributes
    ----------
    instruments : dict of str to Instrument
    channels, setpoints, relays, stimuli, streams : dict
        The validated tables in file order, by name or by number.
    """

    def __init__(self, tables: Table, context: DriverContext, overrides: Table) -> None:
        self.file = file = validate_config(BenchFile, tables)
        self.context, self._overrides = context, overrides
        self._port_tables = dict(file.iterate_ports())
        for (section, key), table in self._port_tables.items():
            if (name := str(table.get("instrument", ""))) not in file.instruments:
                hint = format_suggestion(name, file.instruments)
                raise InputError(f"{section}.{key}: no instrument is named {name!r}; {hint}")
        self.instruments = {name: self._load_instrument(name) for name in file.instruments}
        ports = {**instrument.ports for instrument in self.instruments.values()}
        self.channels, self.setpoints, self.relays, self.stimuli, self.streams = (
            {key: ports[other, key] for other, key in self._port_tables if other == section}
            for section in PORT_MODELS
        )
        addresses = Counter(instrument.config.address for instrument in self.instruments.values())
        for address, use_count in addresses.items():
            if address and use_count > 1:
                raise InputError(f"two instruments have the resource {address}")
        self._validate_nameplate_channels()

    def validate_instrument(self, name: str, driver_class: type[Driver]) -> Instrument:
        """Validate the tables of instrument `name` with the models of `driver_class`."""
        keys = driver_class.config_model.model_fields
        is_user_input = issubclass(driver_class, InputDriver) and "options" in keys
        if is_user_input and "rate_hz" in self._overrides.keys() - keys:
            raise InputError(f"set the rate of {name} in its options", parameters=("rate_hz",))
        overrides = {key: value for key, value in self._overrides.items() if key in keys}
        ports = {key: t for key, t in self._port_tables.items() if t["instrument"] == name}
        table = self.file.instruments[name] | overrides
        return Instrument.from_tables(name, driver_class, table, ports, self.context)

    def _load_instrument(self, name: str) -> Instrument:
        if driver := self.file.instruments[name].get("driver"):
            with add_error_context(f"instruments.{name}"):
                driver_class = load_driver_class(str(driver), self.context)
            return self.validate_instrument(name, driver_class)
        # `*IDN?` will select the driver. Until then, at least one candidate must accept the tables.
        sections = {key[0] for key, t in self._port_tables.items() if t["instrument"] == name}
        candidates = [
            candidate
            for candidate in list_detectable_drivers()
            if all(hasattr(candidate, PORT_MODELS[section][0]) for section in sections)
        ]
        for candidate in candidates:
            with suppress(InputError):
                return self.validate_instrument(name, candidate)
        return self.validate_instrument(name, next(iter(candidates), ScpiDriver))

    @property
    def channel_names(self) -> tuple[str, ...] | None:
        """The channels of each block, or None if they are known only after connecting."""
        has_default_channels = any(
            not instrument.ports and getattr(instrument.driver_class, "is_always_recorded", False)
            for instrument in self.instruments.values()
        )
        return None if has_default_channels else tuple(self.channels) or None

    def _validate_nameplate_channels(self) -> None:
        nameplate = self.file.nameplate
        timed = [*nameplate.channel, *nameplate.channel_keys.values()]
        if len({self.channels[name].instrument for name in timed if name in self.channels}) > 1:
            raise InputError(f"{', '.join(timed)} must share a clock: wire them to one instrument")
        for name in (*timed, *nameplate.sensitivities):
            if self.channel_names and name not in self.channels:
                hint = format_suggestion(name, self.channels)
                raise InputError(f"nameplate: no channel is named {name!r}; {hint}")

    def validate_setpoint(self, name: str, value: float) -> None:
        """Raise InputError unless the bench has set-point `name` and `value` is in its range."""
        if name not in self.setpoints:
            hint = format_suggestion(name, self.setpoints) if self.setpoints else "it has none"
            raise InputError(f"the bench has no set-point {name!r}; {hint}")
        low, high = self.setpoints[name].min, self.setpoints[name].max
        if not isinstance(value, int | float) or not low <= value <= high:
            raise InputError(f"{name} = {value} is outside the bench's limits, {low:g} to {high:g}")

    def find_relay(self, fault: FaultSpec) -> RelayConfig | None:
        """Return the relay that causes `fault`, or None if it is mounted; else raise InputError."""
        relays: list[RelayConfig] = list(self.relays.values())
        for relay in relays:
            if relay.fault == dict(fault):
                return relay
        for mounted in self.file.mounted:
            # A size may be omitted on either side; the keys that identify the part may not.
            keys = {"kind", "cylinder"} | (mounted.keys() & fault.keys())
            if all(mounted.get(key) == fault.get(key) for key in keys):
                return None
        raise InputError(
            f"the bench cannot inject {_format_faults([fault])}: it has relays for "
            f"{_format_faults([relay.fault for relay in relays])}, "
            f"and {_format_faults(self.file.mounted)} is mounted"
        )


def _format_faults(faults: Sequence[FaultSpec]) -> str:
    descriptions = []
    for fault in faults:
        details = ", ".join(f"{key} {value}" for key, value in fault.items() if key != "kind")
        descriptions.append(f"{fault.get('kind')}" + (f" ({details})" if details else ""))
    return ", ".join(descriptions) or "no fault"
