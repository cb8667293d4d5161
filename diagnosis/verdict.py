"""Verdict: the result of every diagnosis method, built-in or user-defined."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple, Self

from evrig_core.display import Displayable
from evrig_core.errors import InputError
from recordings.faults import Fault, faults_of, label_of
from recordings.machines import FaultKind, get_fault_kinds

UNDECIDED = "undecided"
OPTIONAL_FIELDS = ("channel", "location", "phase")
UNKNOWN_CYLINDER = " in a cylinder of unknown number"
DEFAULT_REASON_CODES = frozendict(
    {"fault": "fault_detected", "no-fault-found": "no_fault_detected", UNDECIDED: "unspecified"}
)


class Finding(NamedTuple):
    """One detected fault.

    Parameters
    ----------
    kind : str
        Fault kind, such as ``"outer"`` or ``"misfire"``.
    cylinder : int, optional
        Cylinder number, where it applies and is known.
    score : float
        Strength of the evidence, on the scale of the method that reports it.
    channel : str, optional
        The channel in which the fault was detected.
    location : str, optional
        Its location on a vehicle, such as ``"rear_right"``.
    phase : str, optional
        The electrical phase at fault, such as ``"a"``.
    """

    kind: str
    cylinder: int | None = None
    score: float = 1.0
    channel: str | None = None
    location: str | None = None
    phase: str | None = None

    @property
    def description(self) -> str:
        """The fault as a phrase, such as "misfire in cylinder 2"."""
        kind = _get_fault_kind(self.kind)
        text = kind.description
        if kind.has_cylinder:
            text += f" in cylinder {self.cylinder}" if self.cylinder else UNKNOWN_CYLINDER
        text += f" in phase {self.phase}" if self.phase else ""
        is_located = self.location and not kind.has_cylinder  # a cylinder implies the engine
        return f"{text} at {self.location}" if is_located else text

    def as_json(self) -> dict[str, Any]:
        """Return this finding as JSON values, without the fields that do not apply."""
        cylinder = {"cylinder": self.cylinder and int(self.cylinder)}
        return {
            "kind": self.kind,
            **(cylinder if _get_fault_kind(self.kind).has_cylinder else {}),
            "score": round(float(self.score), 2),
            **{key: value for key in OPTIONAL_FIELDS if (value := getattr(self, key))},
        }


class Measurement(NamedTuple):
    """What one channel shows of one fault, whether or not that fault is reported.

    Parameters
    ----------
    channel : str
    fault : str
        Label of the fault sought, such as ``"outer"`` or ``"misfire-2"``.
    level : float
        Physical level of its signature, in `unit`.
    unit : str
    score : float
        Detection score.
    threshold : float, optional
        The score from which the fault is reported.
    """

    channel: str
    fault: str
    level: float
    unit: str
    score: float
    threshold: float | None = None


class Speed(NamedTuple):
    """Shaft speed [rpm].

    Parameters
    ----------
    min, max : float
        Speed of the slowest and of the fastest revolution.
    mean : float
        Revolutions divided by their total duration.
    """

    min: float
    mean: float
    max: float


@dataclass(frozen=True, slots=True)
class Verdict(Displayable):
    """The result of a diagnosis.

    Parameters
    ----------
    verdict : {"fault", "no-fault-found", "undecided"}
    faults : sequence of Finding
        The detected faults. They are sorted by descending score.
    reason : str
        The evidence, or why no decision is possible.
    rpm : Speed, optional
    turns : int, optional
        Number of shaft revolutions analysed.
    details : dict
        Further JSON values, which `as_json` includes.
    evidence : object, optional
        The arrays that reports draw. Its type selects the plots.
    reason_code : str, optional
        A stable identifier of `reason`, for programs. By default it only restates `verdict`.
    measurements : sequence of Measurement
        The level and the detection score of each fault sought, in each channel.

    Raises
    ------
    InputError
        If `verdict` is invalid, or contradicts `faults`.
    """

    verdict: Literal["fault", "no-fault-found", "undecided"]
    faults: Sequence[Finding] = ()
    reason: str = ""
    rpm: Speed | None = None
    turns: int | None = None
    details: dict[str, Any] = field(default_factory=dict)
    evidence: object = field(default=None, repr=False, compare=False)
    _: KW_ONLY
    reason_code: str = ""
    measurements: Sequence[Measurement] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        if self.verdict not in DEFAULT_REASON_CODES:
            choices = ", ".join(DEFAULT_REASON_CODES)
            raise InputError(f"verdict must be one of {choices}, got {self.verdict!r}")
        if (self.verdict == "fault") != bool(self.faults):
            raise InputError(
                "faults must be non-empty if and only if verdict is 'fault', got "
                f"verdict={self.verdict!r} and {len(self.faults)} faults"
            )
        findings = sorted((Finding(*fault) for fault in self.faults), key=lambda f: -f.score)
        reason_code = str(self.reason_code or DEFAULT_REASON_CODES[self.verdict])
        object.__setattr__(self, "faults", tuple(findings))
        object.__setattr__(self, "reason_code", reason_code)
        object.__setattr__(self, "measurements", tuple(self.measurements))

    @classmethod
    def of(cls, label: str, reason: str = "", score: float = 1.0, *, reason_code: str = "") -> Self:
        """Create the verdict that a label denotes.

        Parameters
        ----------
        label : str
            Such as ``"healthy"``, ``"misfire-2"``, ``"inner+outer"`` or ``"undecided"``.
        reason, reason_code : str
            As for the class.
        score : float
            The score of each finding.

        Returns
        -------
        Verdict
        """
        if label == UNDECIDED:
            return cls("undecided", reason=reason, reason_code=reason_code)
        faults = [Finding(fault.kind, fault.cylinder, score) for fault in faults_of(label)]
        return cls("fault" if faults else "no-fault-found", faults, reason, reason_code=reason_code)

    @property
    def label(self) -> str:
        """This verdict as a label: `healthy`, `misfire-2`, `inner+outer` or `undecided`."""
        if self.verdict == UNDECIDED:
            return UNDECIDED
        return label_of(Fault(fault.kind, fault.cylinder) for fault in self.faults)

    @property
    def sentence(self) -> str:
        """This verdict as one sentence."""
        if self.faults:
            return f"Fault: {' and '.join(dict.fromkeys(f.description for f in self.faults))}."
        return "Undecided." if self.verdict == UNDECIDED else "No fault found."

    @property
    def speed(self) -> str:
        """The speed and the revolution count as a sentence; empty if the speed is unknown."""
        if (rpm := self.rpm) is None:
            return ""
        limits = f" ({rpm.min:.0f} to {rpm.max:.0f})" if round(rpm.min) != round(rpm.max) else ""
        count = f", {self.turns} revolutions" if self.turns else ""
        return f"{rpm.mean:.0f} rpm{limits}{count}."

    def as_json(self) -> dict[str, Any]:
        """Return the object that `evrig diagnose --json` prints."""
        measurements: dict[str, dict[str, Any]] = {}
        for item in self.measurements:
            measurements.setdefault(item.channel, {})[item.fault] = {
                "level": _round_finite(item.level),
                "unit": item.unit,
                "score": _round_finite(item.score),
                "threshold": _round_finite(item.threshold),
            }
        result: dict[str, Any] = {
            "verdict": self.verdict,
            "faults": [finding.as_json() for finding in self.faults],
            "reason": self.reason,
            "reason_code": self.reason_code,
        }
        if self.rpm is not None:
            result["rpm"] = {key: round(float(rpm), 1) for key, rpm in self.rpm._asdict().items()}
        if self.turns is not None:
            result["turns"] = int(self.turns)
        return result | {"measurements": measurements} | self.details


def _get_fault_kind(name: str) -> FaultKind:
    """Return a registered fault kind. A user-defined label describes itself."""
    return get_fault_kinds().get(name, FaultKind(name))


def _round_finite(value: float | None) -> float | None:
    """Round to four significant digits. JSON has no NaN or infinity, so those become None."""
    return float(f"{value:.4g}") if value is not None and math.isfinite(value) else None
