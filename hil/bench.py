"""A set of instruments as a Bench."""

from pathlib import Path
from typing import Any

from evrig_core.config import read_toml
from evrig_core.errors import InputError, add_error_context
from evrig_core.filesystem import PathLike
from hil.devices import DriverContext
from hil.instrument_set import InstrumentSet
from hil.supervisor.client import SupervisedBench
from recordings.source import Bench, Capabilities
lazy from hil.closed_loop.hardware import ClosedLoop


def open_bench(
    resource_or_bench_file: PathLike,
    *,
    rate_hz: float | None = None,
    visa_library: str = "auto",
    timeout_s: float | None = None,
    plant: Bench | None = None,
) -> InstrumentBench:
    """Create the Bench of a bench file, or of the one DAQ or oscilloscope at a VISA resource.

    The file is validated now. Nothing is connected until the bench is entered or first used.

    Parameters
    ----------
    resource_or_bench_file : path-like
        A bench file or a VISA resource name.
    rate_hz : float, optional
        Sample rate [Hz], which overrides the file's.
    visa_library : str
        PyVISA's name for the VISA library, or its path.
    timeout_s : float, optional
        Timeout of each response [s], which overrides the file's.
    plant : Bench, optional
        The simulator of a closed loop. A copy of it runs in real time in the supervisor.

    Returns
    -------
    InstrumentBench

    Raises
    ------
    InputError
        If the file or an argument is invalid.
    """
    instruments = load_instrument_set(resource_or_bench_file, rate_hz, visa_library, timeout_s)
    with add_error_context(instruments.name):
        if plant is not None:
            return InstrumentBench(ClosedLoop(*instruments.arguments, plant))
        if instruments.config.file.is_closed_loop:
            raise InputError("a closed loop needs a plant; run a session on this bench")
    return InstrumentBench(instruments)


def load_instrument_set(
    resource_or_bench_file: PathLike,
    rate_hz: float | None,
    visa_library: str,
    timeout_s: float | None,
) -> InstrumentSet:
    """Validate a bench file, or describe the instrument at a VISA resource, without connecting."""
    name = str(resource_or_bench_file)
    path = Path(name)
    is_alias = visa_library not in ("@py", "auto") and name.isidentifier()
    if ("::" in name or is_alias) and not path.is_file():
        tables: dict[str, Any] = {"instruments": {"instrument": {"resource": name}}}
    else:
        tables = read_toml(path)
    overrides = {"rate_hz": rate_hz, "timeout_s": timeout_s}
    overrides = {key: value for key, value in overrides.items() if value is not None}
    context = DriverContext(path.parent.absolute(), visa_library)
    with add_error_context(name):
        return InstrumentSet(name, tables, context, overrides)


class InstrumentBench(SupervisedBench):
    """The instruments of a bench file, as a `recordings.Bench`. Create one with `open_bench`.

    A supervisor owns the instruments. Any failure, limit violation or termination signal switches
    every output off and ends the run, and so does a program that dies or stops calling.

    Attributes
    ----------
    config : BenchConfig
        The validated bench file.
    channel_names : tuple of str or None
        The channels of each block, or None if they are known only after connecting.
    """

    def __init__(self, instruments: InstrumentSet) -> None:
        super().__init__(instruments)
        self.config, self.channel_names = instruments.config, instruments.channel_names

    @property
    def capabilities(self) -> Capabilities:
        """The set-point ranges and relay faults of the bench file."""
        return Capabilities(
            {name: (table.min, table.max) for name, table in self.config.setpoints.items()},
            tuple(relay.fault for relay in self.config.relays.values()),
        )
