"""The input of a monitor: a recording, a simulation, or the instruments of a bench file."""

import math
import os
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, Full, Queue
from typing import Any, NamedTuple

from evrig_core.config import read_toml
from evrig_core.errors import InputError, PathLike
from evrig_core.intervals import TIME_TOLERANCE_S
from hil.acquisition import shift_block
from hil.devices import InputDriver
from hil.errors import InstrumentError
from hil.limits import Limit
from hil.supervisor.client import SupervisedBench
from recordings.nameplate import Nameplate
from recordings.nameplate.vehicle import VehicleNameplate
from recordings.recording import Recording
from recordings.source import Replay, Source
lazy from hil.bench import InstrumentBench, load_instrument_set
lazy from hil.instrument_set import InstrumentSet
lazy from recordings import storage
lazy from scenarios.definition.scenario import Scenario
lazy from scenarios.sessions.rig import Rig

READ_S = 1.0  # files and simulators are faster in longer reads
MAX_BACKLOG_S = 30.0  # of acquired signal; beyond it, the instrument's own buffer fills
SIGNAL_TIMEOUT_S = 3.0  # without a block for so long, an instrument counts as lost
RECONNECT_INTERVAL_S = 1.0
POLL_INTERVAL_S = 0.1
CLOSE_TIMEOUT_S = 5.0
INPUT_SECTIONS = ("format", "instruments", "channels", "nameplate")

type NamedLimits = Sequence[tuple[str, Limit]]


class Chunk(NamedTuple):
    """Consecutive signal, and how far its processing is behind the instrument [s]."""

    signal: Recording
    lag_s: float = 0.0


class Outage(NamedTuple):
    """The instruments deliver no signal at `time_s` [s]. It is repeated while that lasts."""

    time_s: float
    reason: str


@dataclass
class SourceInput:
    """A recording or a simulation, which advances only as it is read."""

    name: str
    kind: str
    source: Source
    limits: NamedLimits = ()
    is_paced: bool = False

    def iterate_chunks(
        self, block_s: float, seconds: float, stop: threading.Event
    ) -> Generator[Chunk | Outage]:
        """Yield the signal in multiples of `block_s` [s], up to `seconds` or until `stop`."""
        read_s = block_s if self.is_paced else block_s * max(round(READ_S / block_s), 1)
        due_at = time.monotonic()
        for signal in self.source.blocks(read_s, seconds):
            due_at += signal.seconds * self.is_paced
            if stop.wait(max(due_at - time.monotonic(), 0)):
                return
            yield Chunk(signal)


@dataclass
class BenchInput:
    """Instruments that a thread reads continuously, and connects to again when they are lost."""

    name: str
    arguments: tuple[Any, ...]  # of an InstrumentSet without outputs
    limits: NamedLimits
    kind: str = "instruments"

    def iterate_chunks(
        self, block_s: float, seconds: float, stop: threading.Event
    ) -> Generator[Chunk | Outage]:
        """Yield blocks of `block_s` [s] and outages, up to `seconds` or until `stop`."""
        queue, closing = Queue[Any](math.ceil(MAX_BACKLOG_S / block_s)), threading.Event()
        arguments = block_s, seconds, queue, closing
        (thread := threading.Thread(target=self._run_thread, args=arguments, daemon=True)).start()
        try:
            yield from _receive_chunks(queue, block_s + SIGNAL_TIMEOUT_S, stop)
        finally:
            closing.set()
            thread.join(CLOSE_TIMEOUT_S)

    def _run_thread(
        self, block_s: float, seconds: float, queue: Queue[Any], closing: threading.Event
    ) -> None:
        def send_item(item: object) -> None:
            while not closing.is_set():
                with suppress(Full):
                    return queue.put(item, timeout=POLL_INTERVAL_S)
            return None

        try:
            for item in self._acquire_blocks(block_s, seconds, closing):
                send_item(item)
            send_item(None)
        except BaseException as error:
            send_item(error)

    def _acquire_blocks(
        self, block_s: float, seconds: float, closing: threading.Event
    ) -> Iterator[tuple[Recording, float] | Outage]:
        """Yield each block with the host time of its acquisition, and each outage."""
        stop_s, received_at = 0.0, math.nan

        def get_time_s() -> float:
            return min(round(stop_s + time.monotonic() - received_at, 1), seconds) if stop_s else 0

        while (time_s := get_time_s()) < seconds - TIME_TOLERANCE_S and not closing.is_set():
            try:
                with InstrumentBench(instruments := InstrumentSet(*self.arguments)) as bench:
                    drivers = [
                        d for d in instruments.drivers.values() if isinstance(d, InputDriver)
                    ]
                    if not (bench.has_inputs and all(each.is_continuous for each in drivers)):
                        raise InputError(
                            f"{self.name}: monitoring needs an instrument that samples without "
                            "gaps, which an oscilloscope does not"
                        )
                    bench.start_acquisition(block_s)
                    offset_s, started_at = max(get_time_s(), stop_s), time.monotonic()
                    for block in bench.blocks(block_s, seconds - offset_s):
                        stop_s, received_at = offset_s + block.stop_s, time.monotonic()
                        yield shift_block(block, offset_s), _get_acquisition_time(block, started_at)
                        if closing.is_set():
                            break
                return
            except (InstrumentError, InputError) as error:
                if not stop_s:  # a wrong address or setting, which waiting does not correct
                    raise
                yield Outage(max(get_time_s(), time_s, stop_s), str(error))
                closing.wait(RECONNECT_INTERVAL_S)


def _get_acquisition_time(block: Recording, started_at: float) -> float:
    """Return the host time at which `block` ended; later than now for a virtual `fast` source."""
    return max(time.monotonic(), started_at + block.stop_s)


def _receive_chunks(
    queue: Queue[Any], timeout_s: float, stop: threading.Event
) -> Iterator[Chunk | Outage]:
    """Yield what the acquisition thread sends, and an Outage while a read does not return."""
    stop_s, waited_s = None, 0.0
    while not stop.is_set():
        try:
            item = queue.get(timeout=POLL_INTERVAL_S)
        except Empty:
            waited_s += POLL_INTERVAL_S
            if stop_s is not None and waited_s > timeout_s:
                yield Outage(stop_s, f"no samples have arrived for {timeout_s:.0f} s")
                stop_s = None
            continue
        if item is None:
            return
        if isinstance(item, BaseException):
            raise item
        if isinstance(item, Outage):
            stop_s = None
            yield item
        else:
            block, acquired_at = item
            stop_s, waited_s = block.stop_s, 0.0
            yield Chunk(block, max(time.monotonic() - acquired_at, 0.0))


def open_input(
    signal: PathLike | Source | Recording,
    stack: ExitStack,
    *,
    case: str | None,
    is_endless: bool,
    is_paced: bool,
    rate_hz: float | None,
    nameplate: Nameplate,
    visa_library: str,
) -> SourceInput | BenchInput:
    """Return the input that `signal` denotes; `stack` closes what this function opens."""
    is_path = isinstance(signal, str | os.PathLike)
    suffix = Path(signal).suffix.lower() if isinstance(signal, str | os.PathLike) else ""
    is_bench = suffix == ".toml" and "instruments" in read_toml(str(signal))
    is_bench |= is_path and "::" in str(signal) and not Path(str(signal)).exists()
    is_scenario = suffix in (".toml", ".py") and not is_bench
    if case is not None and not is_scenario:
        raise InputError(f"case applies only to a scenario, got {case!r}", parameters=["case"])
    if is_bench:
        return _open_instruments(str(signal), rate_hz, nameplate, visa_library)
    if is_path and not is_scenario:
        source = stack.enter_context(
            storage.stream(str(signal), rate_hz=rate_hz, nameplate=nameplate)
        )
        return SourceInput(str(signal), "file", source, is_paced=is_paced)
    if rate_hz or nameplate.model_fields_set:
        raise InputError("rate_hz and nameplate apply only to a recording file or a bench file")
    if is_scenario:
        run = (scenario := Scenario(str(signal))).select_run(case, wired=True)
        simulator = run.create_simulator(wired=True)
        source = Rig(run, simulator, timeline=scenario.timeline, endless=is_endless)
        return SourceInput(str(signal), "simulation", source, [*run.limits.items()], is_paced)
    if isinstance(signal, SupervisedBench):  # its first read would apply its start values
        raise InputError("signal must be the bench file's path, so that only inputs are opened")
    if not isinstance(signal, Recording | Source):
        name = type(signal).__name__
        raise InputError(f"signal must be a path, a Recording or a Source, got {name}")
    source = Replay(signal) if isinstance(signal, Recording) else signal
    return SourceInput(type(signal).__name__, "source", source, is_paced=is_paced)


def _open_instruments(
    path: str, rate_hz: float | None, nameplate: Nameplate, visa_library: str
) -> BenchInput:
    """Describe a bench without its outputs, which another program or an operator may command."""
    complete = load_instrument_set(path, rate_hz, visa_library, None)
    (name, tables, context, overrides), config = complete.arguments, complete.config
    nameplate = config.file.nameplate.updated(nameplate)
    # Opening or closing an instrument can switch its outputs off, so it is used only if needed.
    needed = {*nameplate.channel, *nameplate.channel_keys.values()}
    if not needed or nameplate.get_section(VehicleNameplate).locations:  # the names are implicit
        needed = set(config.channels)
    used = {
        key
        for key, instrument in config.instruments.items()
        if (channels := instrument.get_ports("channels").keys()) & needed
        or (not instrument.has_outputs and (channels or not config.channels))
    }
    if not used:
        raise InputError(f"{name}: no instrument of this bench takes samples")
    tables = {key: table for key, table in tables.items() if key in INPUT_SECTIONS}
    tables["nameplate"] = nameplate.model_dump(exclude_unset=True)
    tables["instruments"] = {k: t for k, t in tables["instruments"].items() if k in used}
    # The supervisor would end the acquisition at a limit, so the monitor checks the limits itself.
    tables["channels"] = {
        key: {k: value for k, value in table.items() if k not in Limit.model_fields}
        for key, table in tables.get("channels", {}).items()
        if table["instrument"] in used
    }
    limits = [*config.channels.items(), *config.file.limits.items()]
    return BenchInput(name, InstrumentSet(name, tables, context, overrides).arguments, limits)
