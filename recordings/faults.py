"""Faults, their labels, and the ground truth of a recording."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from recordings.machines import get_fault_kinds

HEALTHY = "healthy"


class Fault(NamedTuple):
    """A fault, as a label names it.

    Parameters
    ----------
    kind : str
        A fault kind of a registered machine type, such as `misfire` or `outer`.
    cylinder : int, optional
        Cylinder number, from 1, for the kinds that have one.
    """

    kind: str
    cylinder: int | None = None

    @property
    def label(self) -> str:
        """The kind, followed by the cylinder number if there is one: `misfire-2`."""
        return self.kind if self.cylinder is None else f"{self.kind}-{self.cylinder}"


def label_of(faults: Iterable[Fault]) -> str:
    """Return the label of a set of faults.

    Parameters
    ----------
    faults : iterable of Fault

    Returns
    -------
    str
        Their sorted labels joined by `+`, or `healthy` if there is none.

    Examples
    --------
    >>> label_of([]), label_of([Fault("outer"), Fault("inner")])
    ('healthy', 'inner+outer')
    """
    return "+".join(sorted({fault.label for fault in faults})) or HEALTHY


def faults_of(label: str) -> tuple[Fault, ...]:
    """Return the faults that a label names.

    Parameters
    ----------
    label : str
        As from `label_of`, in any letter case.

    Returns
    -------
    tuple of Fault
        Empty for `healthy`. A label with an unregistered kind gives one fault of kind `label`.

    Examples
    --------
    >>> faults_of("misfire-2")
    (Fault(kind='misfire', cylinder=2),)
    """
    if label.strip().lower() == HEALTHY:
        return ()
    kinds, faults = get_fault_kinds(), []
    for part in map(str.strip, label.lower().split("+")):
        kind, _, cylinder = part.rpartition("-")
        if part in kinds:
            faults.append(Fault(part))
        elif kind in kinds and kinds[kind].has_cylinder and re.fullmatch(r"\d{1,2}", cylinder):
            faults.append(Fault(kind, int(cylinder)))
        else:
            return (Fault(label),)
    return tuple(faults)


def matches_label(prediction: str, label: str) -> bool:
    """Return whether `prediction` names exactly the faults of `label`.

    A label without a cylinder number matches that fault in any cylinder.

    >>> matches_label("misfire-2", "misfire"), matches_label("misfire", "misfire-2")
    (True, False)
    """
    expected = set(faults_of(label))
    return expected == {
        Fault(fault.kind) if Fault(fault.kind) in expected else fault
        for fault in faults_of(prediction)
    }


class FaultSpan(NamedTuple):
    """An interval in which a fault was active.

    Parameters
    ----------
    fault : Fault
    start_s, stop_s : float
        Limits [s]. An engine fault has a span for each affected firing, from its top dead centre.
    """

    fault: Fault
    start_s: float
    stop_s: float


@dataclass(frozen=True, slots=True)
class Truth:
    """The ground truth of a recording, which no diagnosis method receives.

    Parameters
    ----------
    label : str, optional
        The faults, as from `label_of`.
    spans : tuple of FaultSpan, optional
        When each fault was active.
    """

    label: str = HEALTHY
    spans: tuple[FaultSpan, ...] = ()
