"""What a client and its supervisor exchange. Times are signal times since the run's time 0."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hil.limits import Limit
from recordings.nameplate import Nameplate
from recordings.recording import Recording

BLOCK_S = 0.1  # interval of limit checks and ramp steps
MIN_BLOCK_S = 1e-3  # a shorter read may return no samples although the signal continues
MAX_BACKLOG_S = 120.0  # of unread signal; about 1 GB from four channels at 500 kS/s


@dataclass(frozen=True)
class RunOptions:
    """What a session or a capture adds to a bench.

    `duration_s` ends the run without the client. `recording_path` gets every block, with
    `provenance` added, through a journal. With `interrupts_client`, the error that stopped the run
    is raised in the main thread of a client that no longer responds. With `reads_ahead`, hardware
    without outputs also gets a process, which works on the next blocks beside the client.
    """

    limits: Mapping[str, Limit] = frozendict()
    duration_s: float | None = None
    recording_path: Path | None = None
    overwrite: bool = False
    provenance: Mapping[str, Any] = frozendict()
    max_backlog_s: float = MAX_BACKLOG_S
    interrupts_client: bool = False
    reads_ahead: bool = False


@dataclass
class Command:
    """Request: call `set`, `inject` or `clear`. The reply is `Executed`."""

    name: str
    arguments: tuple[Any, ...] = ()


@dataclass
class Start:
    """Request: settle, then begin time 0. An oscilloscope fits `record_s` into one record."""

    record_s: float


@dataclass
class Read:
    """Request: acquire up to `until_s`. The client repeats it as its heartbeat while it waits."""

    until_s: float


@dataclass
class Stop:
    """Request, from the client or any thread of the supervisor: enter the safe state and end."""

    error: BaseException | None = None


class JournalOpened:
    """Reply: the journal is this run's, so the client must finalise it."""


@dataclass
class Connected:
    """Reply: the instruments are configured, with every output off."""

    has_inputs: bool


@dataclass
class Executed:
    """Reply: the last command took effect at `time_s`."""

    time_s: float
    nameplate: Nameplate


@dataclass
class Block:
    """Reply: samples up to `position_s`. If `is_last`, they violated a limit or end in an error."""

    recording: Recording
    position_s: float
    is_last: bool = False
    loop_report: dict[str, Any] | None = None


@dataclass
class Stopped:
    """The last reply: every output is off, unless `error` is an UnsafeError."""

    error: BaseException | None
