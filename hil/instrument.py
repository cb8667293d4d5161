"""One instrument of a bench file: its driver class and its validated tables."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from evrig_core.config import validate_config
from evrig_core.errors import InputError, add_error_context
from evrig_core.user_code import load_object
from hil.backends.source import SourceDriver
from hil.device_config import InstrumentConfig
from hil.devices import DRIVERS, Driver, DriverContext
from recordings.source import Source

type Table = Mapping[str, Any]

# For each section of a bench file: the driver attribute with its model, and the capability's name.
PORT_MODELS = frozendict(
    channels=("channel_model", "take samples"),
    setpoints=("setpoint_model", "command a set-point"),
    relays=("relay_model", "switch a relay"),
    stimuli=("stimulus_model", "play a file"),
    streams=("stream_model", "output a stream"),
)


def load_driver_class(name: str, context: DriverContext) -> type[Driver]:
    """Return the driver that is registered as `name`, or that `name` gives as `module:Class`."""
    if ":" in name:
        module_path = context.directory / f"{name.partition(':')[0].removesuffix('.py')}.py"
        loaded = load_object(name, context.directory if module_path.is_file() else ".")
    else:
        loaded = DRIVERS.load(name)
    if not (isinstance(loaded, type) and issubclass(loaded, Driver | Source)):
        raise InputError(f"{name} is not a subclass of recordings.Source or hil.devices.Driver")
    if missing := sorted(getattr(loaded, "__abstractmethods__", ())):
        raise InputError(f"{name} must define {', '.join(missing)}")
    if issubclass(loaded, Driver):
        return loaded
    return type(loaded.__name__, (SourceDriver,), {"source_class": loaded})


@dataclass(frozen=True)
class Instrument:
    """An instrument's validated configuration. Nothing is connected.

    `ports` has its channels, set-points, relays, stimuli and streams by (section, name or number).
    """

    name: str
    driver_class: type[Driver]
    config: InstrumentConfig
    ports: Mapping[tuple[str, str], Any]

    @classmethod
    def from_tables(
        cls,
        name: str,
        driver_class: type[Driver],
        table: Table,
        port_tables: Mapping[tuple[str, str], Table],
        context: DriverContext,
    ) -> Self:
        """Validate tables with the models of `driver_class`; raise InputError if one is invalid."""
        config = validate_config(driver_class.config_model, table, f"instruments.{name}")
        ports = {}
        for (section, key), port_table in port_tables.items():
            attribute, capability = PORT_MODELS[section]
            if not (model := getattr(driver_class, attribute, None)):
                raise InputError(
                    f"{section}.{key}: {name} is an instrument that cannot {capability}"
                )
            ports[section, key] = validate_config(model, port_table, f"{section}.{key}")
        for port, use_count in Counter(port.port for port in ports.values()).items():
            if use_count > 1:
                raise InputError(f"{port} of {name} is used {use_count} times")
        with add_error_context(f"instruments.{name}"):
            driver_class.validate_ports(config, list(ports.values()), context)
        return cls(name, driver_class, config, ports)

    def get_ports(self, section: str) -> dict[str, Any]:
        """Return the validated tables of one section of the bench file."""
        return {key: port for (other, key), port in self.ports.items() if other == section}

    @property
    def has_outputs(self) -> bool:
        return any(section != "channels" for section, _ in self.ports)
