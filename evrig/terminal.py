"""Results to standard output; progress, warnings and errors to standard error."""

import errno
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from typing import Any, TextIO
lazy import json
lazy import logging

lazy from rich import progress as bars
lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.text import Text

from evrig_core.errors import InputError
lazy from evrig_core.packages import PACKAGE_NAMES
lazy from scenarios.reports import Section, Table
lazy from scenarios.sessions.event_log import Event
lazy from scenarios.sessions.rig import Rig

# Library parameters whose command-line option has another name.
PARAMETER_NAMES = frozendict(
    rate_hz="rate", timeout_s="timeout", channels="keep", seeds_file="seeds"
)

_result_stream: ContextVar[TextIO] = ContextVar("result_stream")
_parameter_names: ContextVar[Collection[str]] = ContextVar("parameter_names")


@contextmanager
def enter_command(parameter_names: Collection[str]) -> Iterator[None]:
    """Reserve standard output for results; what a user's code prints goes to standard error."""
    with (
        _parameter_names.set(parameter_names),
        _result_stream.set(sys.stdout),
        redirect_stdout(sys.stderr),
    ):
        yield


def format_error(error: InputError | OSError) -> str:
    """Return an error's message, with the flags of the current command that can resolve it."""
    if not isinstance(error, InputError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    names = [PARAMETER_NAMES.get(name, name) for name in error.parameters]
    flags = [f"--{name.replace('_', '-')}" for name in names if name in _parameter_names.get()]
    return f"{error} (see {', '.join(flags)})" if flags else str(error)


def enable_debug_log() -> None:
    """Write the debug records of evrig's packages to standard error."""
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    for name in PACKAGE_NAMES:
        logging.getLogger(name).setLevel(logging.DEBUG)


def print_result(text: object = "") -> None:
    _write_line(_sanitise_terminal_text(str(text)), _result_stream.get(sys.stdout))


def print_json(value: object) -> None:
    print_result(json.dumps(value, default=str))


def print_diagnostic(text: object) -> None:
    _write_line(_sanitise_terminal_text(str(text)), sys.stderr)


def _write_line(line: str, stream: TextIO) -> None:
    try:
        print(line, file=stream, flush=True)
    except OSError as error:
        if error.errno not in (
            errno.EPIPE,
            errno.EINVAL,
        ):  # Windows reports a closed pipe as EINVAL
            raise
        _discard_output(stream)


def _discard_output(stream: TextIO) -> None:
    """A closed pipe, as after `head`, must change neither the work nor the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _create_console() -> Console:
    console = Console(stderr=True)
    console.on_broken_pipe = lambda: _discard_output(sys.stderr)  # type: ignore[method-assign]
    return console


@contextmanager
def report_interruption(advice: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print_diagnostic(f"Interrupted. {advice}")
        raise


def _sanitise_terminal_text(text: str) -> str:
    """Replace control characters, so that text from a file cannot command the terminal."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)


def print_sections(sections: Iterable[Section]) -> None:
    for number, section in enumerate(sections):
        print_result("\n" * bool(number) + section.sentence)
        for note in section.notes:
            print_result(note)
        for table in section.tables:
            print_result()
            print_table(table)


def print_table(table: Table) -> None:
    """Print aligned columns, one line a row at any width, so that they can be piped to grep."""
    rows = [[str(cell) for cell in row] for row in [table.header, *table.rows]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print_result(table.title)
    for row in rows:
        print_result("  " + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip())


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[float, float], None]]:
    """Yield a function of (done, total) that draws a bar, from when it is first called."""
    columns = bars.TextColumn(description), bars.BarColumn(), bars.MofNCompleteColumn()
    bar = bars.Progress(
        *columns,
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=_create_console(),
        redirect_stdout=False,
    )
    task = bar.add_task(description)

    def update_bar(done: float, total: float) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()

    try:
        yield update_bar
    finally:
        if bar.live.is_started:
            bar.stop()


@contextmanager
def show_live_session() -> Iterator[Callable[[Rig, Sequence[Event]], None]]:
    """Yield a function that prints a session's new events above its current verdict."""
    printed_count = 0

    def update_view(rig: Rig, events: Sequence[Event]) -> None:
        nonlocal printed_count
        for event in events[printed_count:]:
            line = f"{event.time_s:8.2f} s  {event.kind:8}{event.text}"
            live.console.print(Text(_sanitise_terminal_text(line)), soft_wrap=True)
        printed_count, verdict = len(events), rig.verdict
        speed = f"{verdict.rpm.mean:.0f} rpm, " if verdict.rpm else ""
        colour = {"fault": "red", "no-fault-found": "green"}.get(verdict.verdict, "yellow")
        status: Any = (f"{rig.now:8.2f} s  {speed}", (verdict.label, f"bold {colour}"))
        live.update(Text.assemble(*status, "\n", (_sanitise_terminal_text(verdict.reason), "dim")))

    with Live(console=_create_console(), transient=True) as live:
        yield update_view
