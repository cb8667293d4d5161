"""The result of a session, and the files of its output directory."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evrig_core.display import Displayable
from evrig_core.filesystem import check_directory_is_unused, find_unused_path, write_atomically
from recordings.journal import get_journal_path
from scenarios.checks import Check, Traceability
from scenarios.junit import write_junit
from scenarios.sessions.event_log import Event

RECORDING_FILE, EVENTS_FILE = "recording.nc", "events.jsonl"
RESULT_FILE, JUNIT_FILE = "result.json", "junit.xml"
DEFAULT_PARENT_DIRECTORY = Path("evrig-runs")


@dataclass(frozen=True)
class Session(Displayable):
    """The result of a session.

    Attributes
    ----------
    name, bench, method : str
        The session file, the source of the signal and the diagnosis.
    seconds : float
        The signal time that the timeline covered [s].
    checks : sequence of Check
    events : sequence of Event
    folder : Path
        The directory of `recording.nc`, `events.jsonl`, `result.json` and `junit.xml`.
    loop : dict or None
        The underruns, step delays and latencies of a closed loop.
    traceability : Traceability
        `serial`, `operator`, `date`, `instruments`, `software_version` and `is_simulated`.
    passed : bool
        Whether no check failed. It is also true of a session without checks, which only records.
    """

    name: str
    bench: str
    method: str
    seconds: float
    checks: Sequence[Check]
    events: Sequence[Event]
    folder: Path
    loop: dict[str, Any] | None = None
    traceability: Traceability = field(default_factory=Traceability.from_current_time)

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def as_json(self) -> dict[str, Any]:
        """Return the object that `evrig run --json` prints and `result.json` holds."""
        return {
            "session": self.name,
            "bench": self.bench,
            "method": self.method,
            "passed": self.passed,
            "seconds": round(self.seconds, 6),
            "checks": [check.as_json() for check in self.checks],
            "folder": str(self.folder),
            **self.traceability.as_json(),
        } | ({"loop": self.loop} if self.loop else {})


def create_default_directory(session_path: Path) -> Path:
    """Create a new directory, also if another run starts in the same second."""
    path = DEFAULT_PARENT_DIRECTORY / f"{session_path.stem}-{time.strftime('%Y%m%d-%H%M%S')}"
    path.parent.mkdir(exist_ok=True)
    while True:
        with suppress(FileExistsError):
            (directory := find_unused_path(path)).mkdir()
            return directory


def check_directory_has_no_session(directory: Path) -> None:
    """Raise InputError if `directory` has the files of a session that acquired any signal."""
    names = [RECORDING_FILE, get_journal_path(RECORDING_FILE).name]
    check_directory_is_unused(directory, names)
    with suppress(OSError, ValueError, LookupError, TypeError):
        if json.loads((directory / RESULT_FILE).read_bytes())["seconds"] == 0:
            return
    check_directory_is_unused(directory, [EVENTS_FILE, RESULT_FILE, JUNIT_FILE])


def write_result(result: Session, directory: Path | None, junit_path: Path | None) -> None:
    """Replace `result.json` and `junit.xml` in `directory`, and the JUnit file at `junit_path`."""
    if directory:
        with write_atomically(directory / RESULT_FILE, overwrite=True) as path:
            path.write_text(json.dumps(result.as_json(), indent=2) + "\n")
    for path in filter(None, [directory and directory / JUNIT_FILE, junit_path]):
        properties = result.traceability.as_text()
        write_junit({result.name: result.checks}, path, overwrite=True, properties=properties)
