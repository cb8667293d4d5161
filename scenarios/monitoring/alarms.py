"""Alarms, and the rules by which verdicts raise and clear them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diagnosis.verdict import UNDECIDED, Finding, Verdict
from evrig_core.intervals import TIME_TOLERANCE_S

ALARM_DIRECTORY = "alarms"
# Over hours, a healthy simulated wheel now and then scores up to 1.2 times a threshold.
MIN_IMMEDIATE_RATIO = 1.5
CONFIRM_S = 4.0  # of verdicts with a weaker fault; three analyses of a bearing
CLEAR_S = 10.0  # of decided verdicts without the fault; longer than a bearing's window

type FaultKey = tuple[str, int | None, str | None]


@dataclass
class Alarm:
    """One fault of one part, from the verdict that confirms it until it clears.

    Attributes
    ----------
    number : int
        Counts the alarms of a run from 1.
    part : str
    finding : Finding
    reason : str
        The reason of the verdict that raised it.
    time_s : float
        The signal time at which it was raised [s].
    wall_time : str
        The host's time, in ISO 8601.
    cleared_s : float or None
        The signal time at which it cleared [s]; None while it is active.
    file : Path or None
        The recording of the signal around `time_s`.
    capture_error : str or None
        Why that recording is missing or incomplete.
    """

    number: int
    part: str
    finding: Finding
    reason: str
    time_s: float
    wall_time: str
    cleared_s: float | None = None
    file: Path | None = None
    capture_error: str | None = None

    @property
    def label(self) -> str:
        """The fault's label, such as `outer` or `misfire-2`."""
        return Verdict("fault", [self.finding]).label

    @property
    def description(self) -> str:
        """The fault as a phrase without its location, such as "misfire in cylinder 2"."""
        return self.finding._replace(location=None).description

    def as_json(self) -> dict[str, Any]:
        """Return this alarm as JSON values. `file` is relative to the output directory."""
        return {
            "alarm": self.number,
            "part": self.part,
            "label": self.label,
            "fault": self.finding.as_json(),
            "text": self.description,
            "reason": self.reason,
            "raised_s": self.time_s,
            "raised_at": self.wall_time,
            "cleared_s": self.cleared_s,
            "file": self.file and f"{ALARM_DIRECTORY}/{self.file.name}",
            "capture_error": self.capture_error,
        }


def get_fault_key(finding: Finding) -> FaultKey:
    """Return what distinguishes one alarm of a part from another."""
    return finding.kind, finding.cylinder, finding.channel


@dataclass
class _FaultHistory:
    """For how long verdicts have named a fault, and since then have excluded it [s]."""

    present_s: float = 0.0
    absent_s: float = 0.0


class AlarmTracker:
    """Confirms and clears the faults of one part. `alarms` holds the active alarm of each."""

    def __init__(self) -> None:
        self.alarms: dict[FaultKey, Alarm] = {}
        self._histories: dict[FaultKey, _FaultHistory] = {}

    def add_verdict(
        self, verdict: Verdict, duration_s: float, *, is_last: bool = False
    ) -> tuple[list[Finding], list[Alarm]]:
        """Return the faults that need an alarm, and the alarms that have cleared.

        `duration_s` is the signal since the previous verdict [s]. No later verdict can confirm
        one that `is_last`, so all its faults are returned.
        """
        findings, cleared = {get_fault_key(each): each for each in verdict.faults}, []
        for key, history in list(self._histories.items()):
            if key in findings:
                history.present_s, history.absent_s = history.present_s + duration_s, 0.0
            elif verdict.verdict != UNDECIDED:
                history.absent_s += duration_s
            if history.absent_s >= CLEAR_S - TIME_TOLERANCE_S:
                del self._histories[key]
                cleared += [self.alarms.pop(key)] if key in self.alarms else []
        confirmed = []
        for key, finding in findings.items():
            present_s = self._histories.setdefault(key, _FaultHistory()).present_s
            is_persistent = is_last or present_s >= CONFIRM_S - TIME_TOLERANCE_S
            if key not in self.alarms and (is_persistent or not _is_marginal(finding, verdict)):
                confirmed.append(finding)
        return confirmed, cleared


def _is_marginal(finding: Finding, verdict: Verdict) -> bool:
    """Return whether `verdict` states a threshold that `finding` only just exceeds."""
    return any(
        finding.score < MIN_IMMEDIATE_RATIO * (each.threshold or 0)
        for each in verdict.measurements
        if each.fault == finding.kind and finding.channel in (None, each.channel)
    )
