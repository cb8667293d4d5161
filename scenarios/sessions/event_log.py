"""The events and checks of a run, in signal time."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from scenarios.checks import Check


class Event(NamedTuple):
    """An entry of a run's log: a `set`, `inject`, `clear`, `verdict`, `check` or `limit`.

    `time_s` is the signal time, and `wall_time` the host's time in ISO 8601.
    """

    time_s: float
    kind: str
    text: str
    data: dict[str, Any]
    wall_time: str = ""

    def as_json(self) -> dict[str, Any]:
        """Return the object that one line of `events.jsonl` holds."""
        keys = {"time_s": self.time_s, "wall_time": self.wall_time, "event": self.kind}
        return keys | {"text": self.text} | self.data


class EventLog:
    """Stamps events with `get_time_s`, and passes each to the callables in `listeners`."""

    def __init__(self, get_time_s: Callable[[], float]) -> None:
        self._get_time_s = get_time_s
        self.events: list[Event] = []
        self.checks: list[Check] = []
        self.listeners: list[Callable[[Event], object]] = []

    def add_event(self, kind: str, text: str, /, **data: Any) -> None:
        wall_time = datetime.now().astimezone().isoformat(timespec="milliseconds")
        event = Event(round(self._get_time_s(), 6), kind, text, data, wall_time)
        self.events.append(event)
        for listener in self.listeners:
            listener(event)

    def add_check(self, check: Check) -> None:
        self.checks.append(check)
        text = f"{'passed' if check.passed else 'FAILED'}: {check.name}"
        self.add_event("check", text, **check.as_json())


def format_values(values: Mapping[str, Any]) -> str:
    """Return the keys of a command as the text of its event."""
    return ", ".join(f"{key} = {value}".removesuffix(".0") for key, value in values.items())
