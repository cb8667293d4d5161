"""The result of a monitoring run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from diagnosis.verdict import UNDECIDED, Verdict
from evrig_core.display import Displayable
from scenarios.monitoring.alarms import Alarm
from scenarios.monitoring.part_state import PASS
from scenarios.monitoring.state import MonitorState


class PartResult(NamedTuple):
    """The result of one part.

    Attributes
    ----------
    verdict : Verdict
        The last one.
    durations_s : mapping of str to float
        The time as `no-fault-found`, `fault`, `undecided` and `idle` [s].
    alarm_count : int
    """

    verdict: Verdict
    durations_s: Mapping[str, float]
    alarm_count: int

    @property
    def passed(self) -> bool:
        """Whether it had no alarm, and passed for most of the time in which it operated."""
        other_s = self.durations_s[UNDECIDED] + self.durations_s["fault"]
        return not self.alarm_count and self.durations_s[PASS] > other_s


@dataclass(frozen=True)
class MonitorResult(Displayable):
    """The result of `run_monitor`.

    Attributes
    ----------
    start_s, seconds : float
        The signal time of the start, and the duration that was monitored, outages included [s].
    parts : mapping of str to PartResult
    alarms : sequence of Alarm
        The latest 1000. The log has all.
    outage_count : int
        How often the instruments were lost.
    outage : str or None
        The cause, if they were still lost at the end.
    directory : Path
        Holds `monitor.jsonl`, `monitor.html` and `alarms`.
    passed : bool
        Whether every part passed, and the instruments were never lost.
    """

    start_s: float
    seconds: float
    parts: Mapping[str, PartResult]
    alarms: Sequence[Alarm]
    outage_count: int
    outage: str | None
    directory: Path

    @classmethod
    def from_state(cls, state: MonitorState, directory: Path) -> Self:
        """Summarise the state of a run."""
        parts = {
            each.part.name: PartResult(
                each.verdict,
                {key: round(seconds, 3) for key, seconds in each.durations_s.items()},
                state.alarm_counts[each.part.name],
            )
            for each in state.parts
        }
        seconds = round(state.time_s - state.start_s, 6)
        outages = state.outage_count, state.outage
        return cls(state.start_s, seconds, parts, [*state.alarms], *outages, directory)

    @property
    def passed(self) -> bool:
        are_passed = [part.passed for part in self.parts.values()]
        return bool(are_passed) and all(are_passed) and not self.outage_count

    def as_json(self) -> dict[str, Any]:
        """Return the fields of the log's last line, the event `stop`."""
        return {
            "passed": self.passed,
            "seconds": self.seconds,
            "alarm_count": sum(part.alarm_count for part in self.parts.values()),
            "outage_count": self.outage_count,
            "outage": self.outage,
            "parts": {
                name: {
                    "label": part.verdict.label,
                    "passed": part.passed,
                    "alarm_count": part.alarm_count,
                    "durations_s": part.durations_s,
                }
                for name, part in self.parts.items()
            },
            "directory": str(self.directory),
        }
