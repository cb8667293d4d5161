"""`run_monitor`: the loop of a continuous diagnosis, with its output directory."""

import json
import math
import os
import signal as signals
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from evrig_core.config import validate_config
from evrig_core.errors import InputError, PathLike, add_error_context
from evrig_core.filesystem import (
    check_directory_is_unused,
    check_output_is_not_input,
    lock_directory,
    write_atomically,
)
from evrig_core.user_code import describe_exception
from recordings.nameplate import Nameplate
from recordings.recording import Recording
from recordings.source import Source
from scenarios.methods import MethodSpec, TrainedMethod, resolve_trained_method
from scenarios.monitoring.alarms import ALARM_DIRECTORY
from scenarios.monitoring.assignment import LIMITS_PART, assign_monitors
from scenarios.monitoring.page import render_page
from scenarios.monitoring.results import MonitorResult
from scenarios.monitoring.snapshot import create_snapshot
from scenarios.monitoring.sources import BenchInput, Outage, SourceInput, open_input
from scenarios.monitoring.state import Event, MonitorSettings, MonitorState
from scenarios.sessions.results import create_default_directory
lazy from diagnosis.condition.baseline import Baseline
lazy from scenarios.monitoring.server import serve_page

LOG_FILE, PAGE_FILE = "monitor.jsonl", "monitor.html"
OUTPUT_PATTERNS = (LOG_FILE, PAGE_FILE, f"{ALARM_DIRECTORY}/[0-9][0-9][0-9][0-9]*-*.nc*")
SYNCED_EVENTS = ("alarm", "capture", "disconnected", "stop")  # these also survive a power failure


def run_monitor(
    signal: PathLike | Source | Recording,
    *,
    out: PathLike | None = None,
    port: int | None = None,
    seconds: float | None = None,
    method: MethodSpec = None,
    model: PathLike | None = None,
    baseline: Baseline | PathLike | None = None,
    load: float | None = None,
    case: str | None = None,
    realtime: bool = False,
    interval_s: float = 0.1,
    memory_s: float | None = None,
    trend_s: float = 5.0,
    before_s: float = 20.0,
    after_s: float = 10.0,
    max_disk_mb: float = 2000.0,
    rate_hz: float | None = None,
    nameplate: Nameplate | None = None,
    visa_library: str = "auto",
    overwrite: bool = False,
    on_event: Callable[[Event], object] | None = None,
    stop: threading.Event | None = None,
) -> MonitorResult:
    """Diagnose each part of a machine continuously, until the signal ends or Ctrl-C is pressed.

    Parameters
    ----------
    signal : path-like, Source or Recording
        A bench file, a VISA resource, a recording file or a scenario file. Only a bench's inputs
        are opened. A Source is its owner's to close.
    out : path-like, optional
        The output directory. By default, a new one in `evrig-runs`.
    port : int, optional
        Serve the live page on this loopback port; 0 picks a free one. The `start` event has the
        `url`. By default no page is served.
    seconds : float, optional
        Stop after this duration [s]. A scenario then continues past its own end.
    method, model, baseline, load : optional
        As for `run`. On a vehicle, each part has its own instance of a function or a class, and a
        model or a baseline applies to the parts of its machine type.
    case : str, optional
        The label of a scenario's case. By default, the first.
    realtime : bool
        Whether a recording or a simulation advances in real time, not as fast as possible.
    interval_s : float
        The duration of a block [s], and so the least time between two verdicts.
    memory_s : float, optional
        Length of the sliding analysis window [s]. By default that of a session on each part.
    trend_s : float
        The time between two measurements of the indicators [s].
    before_s, after_s : float
        The signal that is saved before and after each alarm [s].
    max_disk_mb : float
        The disk quota of the saved signals [MB]. Beyond it, alarms are logged without a file.
    rate_hz, nameplate : optional
        For a recording file, as for `recordings.read`. They override those of a bench file.
    visa_library : str
        As for `hil.open_bench`.
    overwrite : bool
        Whether to replace the files of an earlier run in `out`.
    on_event : callable, optional
        Called with each line of the log, as a dict, after it is written.
    stop : threading.Event, optional
        Set it, from any thread, to end the run.

    Returns
    -------
    MonitorResult

    Raises
    ------
    InputError
        If a file or an argument is invalid, or the method fails on every part from the start.
    hil.InstrumentError
        If the instruments cannot be reached at the start. Later, the monitor reconnects.
    """
    numbers = {"seconds": seconds, "port": port, "interval_s": interval_s, "memory_s": memory_s}
    numbers |= {"trend_s": trend_s, "before_s": before_s, "after_s": after_s}
    settings = validate_config(MonitorSettings, numbers | {"max_disk_mb": max_disk_mb})
    trained, stop = resolve_trained_method(method, model, baseline, load), stop or threading.Event()
    with ExitStack() as stack:
        source = open_input(
            signal,
            stack,
            case=case,
            is_endless=seconds is not None,
            is_paced=realtime,
            rate_hz=rate_hz,
            nameplate=nameplate or Nameplate(),
            visa_library=visa_library,
        )
        directory = create_default_directory(Path("monitor")) if out is None else Path(out)
        if out is None:
            stack.callback(_remove_empty_directory, directory)
        stack.enter_context(_reserve_directory(directory, source.name, overwrite=overwrite))
        log = stack.enter_context(closing(_EventLog(directory / LOG_FILE, on_event)))
        state = MonitorState(settings, directory, log.write_event)
        header = {"source": source.name, "kind": source.kind, "method": trained.name}
        url = None
        if settings.port is not None:
            server = serve_page(lambda: create_snapshot(state, header), settings.port)
            url = stack.enter_context(server)
        stack.enter_context(_stop_on_signals(stop))
        details = {"url": url, "directory": str(directory), "software_version": version("evrig")}
        ending: dict[str, Any] = {}
        try:
            _process_input(source, state, trained, stop, header | details)
        except BaseException as error:
            ending = {"passed": False, "error": describe_exception(error)}
            raise
        finally:
            state.close()
            result = MonitorResult.from_state(state, directory)
            if log.has_events:
                state.log_event("stop", **result.as_json() | ending)
                with write_atomically(directory / PAGE_FILE, overwrite=True) as path:
                    path.write_text(render_page(create_snapshot(state, header)))
    return result


def _process_input(
    source: SourceInput | BenchInput,
    state: MonitorState,
    method: TrainedMethod,
    stop: threading.Event,
    header: Event,
) -> None:
    """Feed `source` to `state` until it ends or `stop` is set."""
    settings, has_verdict = state.settings, False
    chunks = source.iterate_chunks(settings.interval_s, settings.seconds or math.inf, stop)
    with closing(chunks):
        for chunk in chunks:
            if isinstance(chunk, Outage):
                state.process_outage(chunk)
                continue
            if not state.parts:
                block = chunk.signal.blind()
                with add_error_context(source.name):
                    assignments = assign_monitors(block, method, settings.memory_s, source.limits)
                state.start_parts(assignments, chunk.signal)
                state.log_event("start", **header, parts=[part.name for part, _ in assignments])
            state.process_chunk(chunk)
            parts = [each for each in state.parts if each.part.name != LIMITS_PART]
            has_verdict = has_verdict or any(each.has_verdict for each in parts)
            if not has_verdict and all(errors := [each.error for each in parts]) and errors[0]:
                raise errors[0]
    if not (state.parts or stop.is_set()):
        raise InputError(f"{source.name}: the source gave no samples")
    state.finish_diagnosis()


@contextmanager
def _reserve_directory(directory: Path, source_name: str, *, overwrite: bool) -> Iterator[None]:
    """Lock `directory`, and check for the files of an earlier run or remove them."""
    with lock_directory(directory):
        if not overwrite:
            check_directory_is_unused(directory, OUTPUT_PATTERNS)
        paths = [*directory.glob(pattern) for pattern in OUTPUT_PATTERNS]
        for path in paths:
            check_output_is_not_input(path, [source_name])
        for path in paths:
            path.unlink()
        yield


def _remove_empty_directory(directory: Path) -> None:
    if not any(directory.iterdir()):
        directory.rmdir()


class _EventLog:
    """The JSON lines. A run that fails before its first event leaves no file."""

    def __init__(self, path: Path, on_event: Callable[[Event], object] | None) -> None:
        self._path, self._on_event, self.has_events = path, on_event, False
        self._file = path.open("x", buffering=1)

    def write_event(self, event: Event) -> None:
        self.has_events = True
        self._file.write(json.dumps(event, default=str) + "\n")
        if event["event"] in SYNCED_EVENTS:
            os.fsync(self._file.fileno())
        if self._on_event:
            self._on_event(event)

    def close(self) -> None:
        self._file.close()
        if not self.has_events:
            self._path.unlink()


@contextmanager
def _stop_on_signals(stop: threading.Event) -> Iterator[None]:
    """Let SIGINT and SIGTERM end the run between two blocks. A second signal acts as usual."""
    numbers = (signals.SIGINT, signals.SIGTERM)
    is_main = threading.current_thread() is threading.main_thread()
    previous = {n: h for n in numbers if is_main and (h := signals.getsignal(n)) is not None}

    def restore_handlers() -> None:
        for number, handler in previous.items():
            signals.signal(number, handler)

    def request_stop(*_: object) -> None:
        restore_handlers()
        # The interrupted code may hold the event's lock.
        threading.Thread(target=stop.set).start()

    for number in previous:
        signals.signal(number, request_stop)
    try:
        yield
    finally:
        restore_handlers()
