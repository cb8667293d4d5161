"""An earlier recording as the bench of a session."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike, read_text
from recordings.recording import Recording
from recordings.source import Bench, FaultSpec, Source
from scenarios.definition.run import Run
from scenarios.sessions.event_log import Event
from scenarios.sessions.results import EVENTS_FILE, RECORDING_FILE, RESULT_FILE
from scenarios.sessions.runner import TimelineRunner

COMMAND_KINDS = ("set", "inject", "clear")
REPLAY_CHECK = "issues the recorded commands"


class ReplayBench(Bench):
    """A recording as a Bench. It ignores commands, whose effects the recording already has."""

    def __init__(self, source: Source) -> None:
        self._source, self.nameplate = source, source.nameplate

    def read(self, seconds: float) -> Recording:
        return self._source.read(seconds)

    def close(self) -> None:
        self._source.close()

    def check(self, setpoints: Mapping[str, float], faults: Sequence[FaultSpec] = ()) -> None: ...

    def set(self, *, ramp_s: float = 0.0, **setpoints: float) -> None: ...

    def inject(self, fault: FaultSpec) -> None: ...

    def clear(self) -> None: ...


def load_recorded_commands(run: Run, replay_path: PathLike) -> list[str] | None:
    """Return the commands that made a recording, if the script of `run` issued them."""
    path = Path(replay_path)
    result_path, log_path = path.with_name(RESULT_FILE), path.with_name(EVENTS_FILE)
    is_session = path.name == RECORDING_FILE and result_path.is_file() and log_path.is_file()
    if not (run.is_scripted and is_session):
        return None
    try:
        if json.loads(read_text(result_path))["session"] != run.path.name:
            return None
        entries = map(json.loads, read_text(log_path).splitlines())
        return [
            _format_command(entry["event"], entry["text"], entry["time_s"])
            for entry in entries
            if entry["event"] in COMMAND_KINDS
        ]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"its log or result is damaged: {error!r}", path=path.parent) from None


def _format_command(kind: str, text: str, time_s: float) -> str:
    return f"{kind} {text} at {time_s:.3f} s"


def require_commands(runner: TimelineRunner, commands: Sequence[str]) -> None:
    """Stop the run at the first command that differs from `commands`.

    A script that branches on the verdict may take another path than the recorded run did. Its
    later checks would then be applied to the signal of other commands.
    """
    remaining = iter(commands)

    def compare_command(event: Event) -> None:
        if event.kind in COMMAND_KINDS:
            actual = _format_command(event.kind, event.text, event.time_s)
            if actual != (expected := next(remaining, "no further command")):
                reason = f"the script issued {actual}, but the recording has {expected}"
                runner.stop_with_failure(REPLAY_CHECK, reason)

    runner.log.listeners.append(compare_command)
