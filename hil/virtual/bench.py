"""Serve a Source through virtual instruments, and write the bench file that describes them."""

import math
import random
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

import tomlkit

from evrig_core.config import validate_config
from evrig_core.errors import InputError, format_suggestion
from hil.device_config import FaultTable
from hil.virtual import INSTRUMENTS
from hil.virtual.daq import VirtualDaq
from hil.virtual.drive import VirtualDrive
from hil.virtual.ds1000z import VirtualDS1000Z
from hil.virtual.generator import VirtualGenerator
from hil.virtual.infiniivision import VirtualInfiniiVision
from hil.virtual.ni_chassis import INPUTS_PER_MODULE, MODULE_COUNT, VirtualChassis
from hil.virtual.rig import VirtualRig, connect_drive, connect_supplies
from hil.virtual.server import Endpoint, LinkFault, Server
from hil.virtual.supply import VirtualSupply
from hil.virtual.wiring import Wiring
from recordings.recording import Recording
from recordings.source import Bench, FaultSpec, Replay, Source
lazy from hil.virtual.ni_server import GrpcServer, NiService
lazy from recordings.formats import check_extra

# Sensitivities are chosen from a preview, and a fault or a higher speed may come later.
DAQ_HEADROOM, BENCH_HEADROOM, SCOPE_HEADROOM = 16, 64, 2
SECTION_DEPTHS = frozendict(instruments=2, setpoints=2, relays=2, channels=2, nameplate=1)


def serve(
    source: Source | Recording | None = None,
    *,
    instrument: str = "daq",
    host: str = "127.0.0.1",
    port: int = 0,
    fast: bool = False,
    mounted: FaultSpec | Sequence[FaultSpec] | None = None,
) -> VirtualBench:
    """Serve a source through virtual instruments, in background threads, until it is closed.

    Parameters
    ----------
    source : Source or Recording, optional
        The signals. A generator or a supply needs none.
    instrument : str
        One of `INSTRUMENTS`. "bench" is a SCPI DAQ and supplies that are wired to a `Bench`, and
        "ni-bench" an NI chassis and a Modbus drive.
    host, port : str, int
        The address of the first instrument. Port 0, and every other instrument, takes a free port.
    fast : bool
        Whether the source advances as it is read, instead of in real time.
    mounted : mapping or sequence of mappings, optional
        Faults to declare as mounted in the bench file. Inject them into `source` beforehand.

    Returns
    -------
    VirtualBench

    Raises
    ------
    InputError
        If `instrument` is unknown or cannot serve `source`, or the port is in use.
    """
    if instrument not in INSTRUMENTS:
        hint = format_suggestion(instrument, INSTRUMENTS)
        raise InputError(f"there is no virtual instrument {instrument!r}; {hint}")
    source = Replay(source) if isinstance(source, Recording) else source
    faults = [mounted] if isinstance(mounted, Mapping) else list(mounted or ())
    validate_config(list[FaultTable], faults, "mounted")
    lock = threading.RLock()
    instruments, sections = _create_instruments(instrument, source, faults, lock, fast=fast)
    return VirtualBench(instruments, host, port, lock, {"mounted": faults, **sections})


def _create_instruments(
    name: str, source: Source | None, mounted: list[FaultSpec], lock: threading.RLock, *, fast: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the instruments by name, and the bench file's sections for their outputs."""
    if name == "33500b":
        return {"generator": VirtualGenerator()}, {}
    if name == "dp832":
        return {"supply": VirtualSupply()}, {}
    if source is None:
        raise InputError(f"a virtual {name} needs a source to serve")
    if name in ("ds1000z", "infiniivision"):
        scope = VirtualDS1000Z if name == "ds1000z" else VirtualInfiniiVision
        return {"scope": scope(Wiring(source, headroom=SCOPE_HEADROOM), fast=fast)}, {}
    if name in ("daq", "u2300a"):
        model = "U2542A" if name == "daq" else "U2353A"
        daq = VirtualDaq(Wiring(source, headroom=DAQ_HEADROOM), fast=fast, model=model)
        return {"daq": daq}, {}
    if not isinstance(source, Bench):
        raise InputError("a virtual bench needs a simulated machine; a file has no speed to set")
    if name == "bench":
        daq = VirtualDaq(Wiring(source, headroom=BENCH_HEADROOM, is_commanded=True), fast=fast)
        supplies, sections = connect_supplies(VirtualRig(source, daq.wiring, mounted), daq)
        return {"daq": daq, **supplies}, sections
    check_extra("ni", "nidaqmx")
    input_count = MODULE_COUNT * INPUTS_PER_MODULE
    wiring = Wiring(source, headroom=BENCH_HEADROOM, is_commanded=True, input_count=input_count)
    chassis, drive = NiService(wiring, fast=fast), VirtualDrive(lock)
    sections = connect_drive(VirtualRig(source, wiring, mounted), chassis, drive)
    return {"daq": chassis, "drive": drive}, sections


class VirtualBench:
    """Virtual instruments that are being served. Create them with `serve`.

    `delay`, `disconnect` and `garbage` inject a link fault into `instrument`, by default the first.
    It affects `times` messages whose header contains `on`, after skipping `after` of them.

    Attributes
    ----------
    instruments, resources : dict
        The virtual instruments and their addresses, by their names in the bench file.
    resource : str
        The resource of the first instrument.
    """

    def __init__(
        self,
        instruments: dict[str, Any],
        host: str,
        port: int,
        lock: threading.RLock,
        sections: Mapping[str, Any],
    ) -> None:
        self.instruments, self._lock = instruments, lock
        self._servers: dict[str, Endpoint] = {}
        self._tables = {"format": 1, "mounted": None, "instruments": {}, **sections}
        for name, instrument in instruments.items():
            server_class = GrpcServer if isinstance(instrument, VirtualChassis) else Server
            server = server_class(instrument, host, 0 if self._servers else port, lock)
            self._servers[name] = server
            self._tables["instruments"][name] = instrument.describe_instrument(
                server.host, server.port
            )
            if wiring := getattr(instrument, "wiring", None):
                self._tables["channels"] = {
                    wire.name: {"instrument": name, **instrument.describe_input(number)}
                    for number, wire in enumerate(wiring.wires, 1)
                }
                self._tables["nameplate"] = wiring.nameplate.model_dump(
                    mode="json", exclude_unset=True, exclude_none=True
                )
        self.resources = {name: server.resource for name, server in self._servers.items()}
        self.resource = next(iter(self.resources.values()))

    def bench_toml(self) -> str:
        """Return the bench file: wiring, sensitivities, limits and nameplate, without any truth."""
        tables = {
            key: _convert_to_inline(value, SECTION_DEPTHS.get(key, 0))
            for key, value in self._tables.items()
            if value
        }
        return "# A virtual bench, served by evrig.\n" + tomlkit.dumps(tables)

    def outputs_on(self) -> list[tuple[str, int]]:
        """Return every output that is on, as its instrument's name and its number."""
        with self._lock:
            return [
                (name, output)
                for name, instrument in self.instruments.items()
                for output in instrument.list_enabled_outputs()
            ]

    def delay(self, seconds: float = math.inf, instrument: str | None = None, **when: Any) -> None:
        """Delay a response by `seconds`, by default indefinitely."""
        self._add_link_fault(instrument, LinkFault("delay", seconds, **when))

    def disconnect(
        self, instrument: str | None = None, *, down_s: float = 0.0, **when: Any
    ) -> None:
        """Disconnect in the middle of a response, and drop new connections for `down_s` [s]."""
        self._add_link_fault(instrument, LinkFault("disconnect", down_s, **when))

    def garbage(
        self, instrument: str | None = None, *, data: bytes | None = None, **when: Any
    ) -> None:
        """Send `data` instead of a response; by default, a line of random bytes."""
        data = random.Random(0).randbytes(40) + b"\n" if data is None else data
        self._add_link_fault(instrument, LinkFault("garbage", data=data, **when))

    def overflow(self) -> None:
        """Make the DAQ's buffer overflow now."""
        with self._lock:
            self._get_server("daq").instrument.force_overflow()

    def _get_server(self, name: str | None) -> Endpoint:
        name = name or next(iter(self._servers))
        if name not in self._servers:
            raise InputError(
                f"no instrument is named {name!r}; {format_suggestion(name, self._servers)}"
            )
        return self._servers[name]

    def _add_link_fault(self, instrument: str | None, fault: LinkFault) -> None:
        with self._lock:
            self._get_server(instrument).link_faults.append(fault)

    def close(self) -> None:
        """Stop serving. The source is its owner's to close."""
        for server in self._servers.values():
            server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _convert_to_inline(value: Any, depth: int) -> Any:
    """Make whatever is nested deeper than `depth` inline, so that each key is one line."""
    if isinstance(value, Mapping):
        table = {} if depth > 0 else tomlkit.inline_table()
        table.update({key: _convert_to_inline(item, depth - 1) for key, item in value.items()})
        return table
    if isinstance(value, list | tuple):
        array = [] if depth > 0 else tomlkit.array()
        array.extend(_convert_to_inline(item, depth - 1) for item in value)
        return array
    return value
