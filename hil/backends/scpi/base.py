"""Base classes of the SCPI drivers, and the selection of a driver by `*IDN?`."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat

from evrig_core.config import Settings, validate_config
from hil.backends.buffered import SourceEndedError
from hil.backends.scpi.responses import parse_model
from hil.backends.scpi.transport import Transport
from hil.device_config import InstrumentConfig, SerialConfig, Timeout
from hil.devices import DRIVERS, Driver, DriverContext, OutputDriver
from hil.shutdown import ShutdownHandler

# Virtual instruments queue this code when their Source ends; positive codes are maker-specific.
SOURCE_ENDED = 9001
KEYSIGHT = "Keysight|Agilent"


class TriggerConfig(Settings):
    """The edge that an oscilloscope waits for, and puts at the centre of the record."""

    input: Annotated[int, Field(ge=1, le=4)]
    level_v: float
    falling: bool = False


class VisaConfig(InstrumentConfig):
    """An instrument at a VISA resource."""

    resource: str
    timeout_s: Timeout | None = None
    pause_s: Annotated[float, Field(ge=0, le=5)] | None = None
    serial: SerialConfig | None = None
    termination: Literal["\n", "\r\n", "\r"] | None = None

    @property
    def address(self) -> str:
        return self.resource

    def create_transport(self, context: DriverContext) -> Transport:
        return Transport(
            self.resource,
            visa_library=context.visa_library,
            timeout_s=self.timeout_s,
            serial=self.serial,
            termination=self.termination,
        )


class ScpiConfig(VisaConfig):
    """The keys of the drivers that `*IDN?` selects. Each uses those that apply to it."""

    rate_hz: Annotated[float, Field(ge=1, le=5e9)] | None = None
    block_s: Annotated[float, Field(ge=1e-3, le=1)] = 0.1
    record_s: Annotated[PositiveFloat, Field(le=600)] | None = None
    trigger: TriggerConfig | None = None


class ScpiDriver(Driver):
    """An instrument on a SCPI transport.

    A registered subclass is selected for an instrument that matches both of its patterns.
    """

    config_model: ClassVar[type[InstrumentConfig]] = ScpiConfig
    TITLE: ClassVar[str]
    MAKER_PATTERN: ClassVar[str] = ""
    MODEL_PATTERN: ClassVar[str] = ""
    DEFAULT_PAUSE_S: ClassVar[float] = 0.0
    # A DSO-X 2024A is reported to take 10 s for its first response on a socket.
    FIRST_RESPONSE_TIMEOUT_S: ClassVar[float | None] = 12.0

    def __init__(self, transport: Transport, config: ScpiConfig) -> None:
        self.transport, self.config = transport, config
        self.model = parse_model(transport.identity)
        self.settings: dict[str, Any] = {"resource": config.resource, "idn": transport.identity}
        transport.pause_s = self.DEFAULT_PAUSE_S if config.pause_s is None else config.pause_s

    @classmethod
    def from_config(cls, config: ScpiConfig, context: DriverContext) -> Self:
        """Connect, and return the subclass of `cls` that matches the instrument's identity."""
        transport = config.create_transport(context)
        identity = transport.query_identity(config.timeout_s or cls.FIRST_RESPONSE_TIMEOUT_S)
        drivers = [cls] if cls.MODEL_PATTERN else list_detectable_drivers()
        for driver in drivers:
            if driver.matches_identity(identity) and issubclass(driver, cls):
                return driver(transport, config)
        transport.close()
        maker, has_fields, _ = identity.partition(",")
        if cls.MODEL_PATTERN and has_fields:
            cause = (
                f"should be a {config.driver}, but is a {parse_model(identity)} of {maker!r:.60}"
            )
        else:
            titles = ", ".join(driver.TITLE for driver in drivers)
            cause = f"unknown instrument {identity!r:.100}; there are drivers for {titles}"
        if not has_fields and config.resource.upper().endswith("SOCKET"):
            cause += (
                ". A telnet port sends a banner; the SCPI port is 5025 (Keysight) or 5555 (Rigol)"
            )
        raise transport.create_setting_error(cause)

    @classmethod
    def matches_identity(cls, identity: str) -> bool:
        """Return whether a response to `*IDN?` has this driver's maker and model."""
        is_maker = re.search(cls.MAKER_PATTERN, identity.partition(",")[0], re.IGNORECASE)
        return bool(is_maker and re.fullmatch(cls.MODEL_PATTERN, parse_model(identity)))

    def abort(self) -> None:
        self.is_aborted = self.transport.is_aborted = True

    def send_commands(self, *commands: str, wait_s: float = 0.0) -> None:
        """Write each command separately, and raise if the error queue is then not empty."""
        for command in commands:
            self._write_setting(command, wait_s)
        self.check_errors(f" after {'; '.join(commands)}", wait_s=wait_s)

    def _write_setting(self, command: str, wait_s: float = 0.0) -> None:
        self.transport.write_command(command)

    def check_errors(self, context: str = "", *, wait_s: float = 0.0) -> None:
        """Drain the error queue, and raise its first entry."""
        for code, text in self.transport.drain_errors(wait_s=wait_s)[:1]:
            if code == SOURCE_ENDED:
                raise SourceEndedError(f"{self.transport.resource}: {text}")
            raise self.transport.create_error(f'the {self} reports {code}, "{text}"{context}')

    def close(self) -> None:
        self.transport.close()

    def __str__(self) -> str:
        return self.model

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class ScpiOutputDriver(ScpiDriver, OutputDriver):
    """An instrument with numbered `outputs`, which are switched off when its `with` block ends."""

    FIRST_RESPONSE_TIMEOUT_S = None
    outputs: Sequence[int]

    def __init__(self, transport: Transport, config: ScpiConfig) -> None:
        super().__init__(transport, config)
        self._shutdown = ShutdownHandler(self.enter_safe_state)
        self._enabled_outputs: list[int] = []

    @abstractmethod
    def _write_output_state(self, output: int, is_on: bool) -> None: ...

    @abstractmethod
    def query_output_state(self, output: int) -> bool:
        """Return whether the instrument reports `output` as on."""

    def switch_output(self, output: int, is_on: bool) -> None:
        """Switch an output, and confirm its state."""
        if output not in self.outputs:
            raise self.transport.create_setting_error(f"the {self} has no output {output}")
        others = [other for other in self._enabled_outputs if other != output]
        self._enabled_outputs = [*others, output]  # until it is confirmed off
        self._write_output_state(output, is_on)
        if self.query_output_state(output) != is_on:
            self.check_errors()
            state = "on" if is_on else "off"
            raise self.transport.create_error(f"output {output} did not switch {state}")
        if not is_on:
            self._enabled_outputs = others

    def poll_outputs(self) -> None:
        """Query one enabled output, in round-robin order."""
        if self._enabled_outputs:
            self._enabled_outputs.append(output := self._enabled_outputs.pop(0))
            if not self.query_output_state(output):
                raise self.transport.create_error(
                    f"output {output} went off by itself: a protection tripped, or it was switched"
                )

    def enter_safe_state(self) -> None:
        """Switch every output off and read it back, reconnecting until the timeout expires."""
        with self._shutdown.defer_signals():
            self._enabled_outputs = []
            self.retry_switch_off(self._switch_off, self.transport.timeout_s)

    def _switch_off(self) -> None:
        self.transport.is_aborted = False
        for output in self.outputs:
            self._write_output_state(output, False)
        for output in filter(self.query_output_state, self.outputs):
            raise self.transport.create_error(f"output {output} still reads as on")

    def read_outputs(self) -> dict[str, bool | None]:
        return {f"output {output}": self.query_output_state(output) for output in self.outputs}

    def close(self) -> None:
        """Disconnect, after entering the safe state if this driver has enabled an output."""
        try:
            if self._enabled_outputs:
                self.enter_safe_state()
        finally:
            self._shutdown.restore_handlers()
            super().close()

    def __enter__(self) -> Self:
        self._shutdown.install_handlers()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self.enter_safe_state()
        finally:
            self.close()


def list_detectable_drivers() -> list[type[ScpiDriver]]:
    """Return the registered drivers that `*IDN?` can select."""
    drivers = map(DRIVERS.load, DRIVERS)
    return [driver for driver in drivers if issubclass(driver, ScpiDriver) and driver.MODEL_PATTERN]


def connect(
    resource: str, *, visa_library: str = "auto", timeout_s: float | None = None
) -> ScpiDriver:
    """Connect to one instrument, and return the driver for its model. Use it in a `with` block.

    Parameters
    ----------
    resource : str
        The VISA resource name.
    visa_library : str
        PyVISA's name for the VISA library, or its path. By default, USB and GPIB resources use an
        installed vendor library, and all others pyvisa-py.
    timeout_s : float, optional
        Timeout of each response [s]; 5 s by default.

    Returns
    -------
    ScpiDriver
        Its `settings` has the response to `*IDN?`.

    Raises
    ------
    InstrumentError
        If the instrument is unreachable, or no driver matches it.
    """
    config = validate_config(ScpiConfig, {"resource": resource, "timeout_s": timeout_s})
    return ScpiDriver.from_config(config, DriverContext(visa_library=visa_library))
