"""The table of firings, which the measurement fills and the classification reads."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from diagnosis.engine.wheel import RecordArray, select_records
from recordings.nameplate import Nameplate


class FiringStatus(IntEnum):
    """Whether a firing was evaluated, or why not."""

    EVALUATED = 0
    CRANKING = 1
    UNKNOWN_CYLINDERS = 2
    COARSE_WHEEL = 3
    NO_PULSES = 4
    ROUGH_RUNNING = 5
    RUNOUT_OR_PAIR = 6
    TEETH_LOST = 7
    LOAD_RIPPLE = 8
    COMBUSTION_INTERRUPTED = 9
    COMBUSTION_UNCONFIRMED = 10
    FUEL_CUT = 11
    IRREGULAR_WORK = 12


# The work of these firings was measured, but does not exclude a misfire.
AMBIGUOUS_STATUSES = (
    FiringStatus.COMBUSTION_INTERRUPTED,
    FiringStatus.COMBUSTION_UNCONFIRMED,
    FiringStatus.RUNOUT_OR_PAIR,
    FiringStatus.LOAD_RIPPLE,
    FiringStatus.ROUGH_RUNNING,
    FiringStatus.IRREGULAR_WORK,
)
IS_MEASURED = np.isin(list(FiringStatus), [FiringStatus.EVALUATED, *AMBIGUOUS_STATUSES])


class PhaseReference(IntEnum):
    """What position 0 in the firing order is."""

    ARBITRARY = 0
    CAM_PULSE = 1
    CYLINDER_1_OR_OPPOSITE = 2
    CYLINDER_1 = 3


FIRING = np.dtype(
    [
        ("time_s", "f8"),
        ("lost", "f4"),  # work deficit
        ("variation", "f4"),  # from cycle to cycle, over its analysis window
        ("sync_segment", "i4"),
        ("misfired", "?"),
        ("cylinder", "i1"),
        ("position", "i1"),
        ("cylinders", "i1"),
        ("status", "i1"),
        ("phase_reference", "i1"),
    ]
)
NO_FIRINGS = np.empty(0, FIRING)


class Misfire(NamedTuple):
    """One flagged firing.

    Parameters
    ----------
    time_s : float
        Time of its top dead centre [s].
    cylinder : int or None
        Cylinder number, if it is known.
    position : int
        Position in the firing order, from 1.
    lost : float
        Work deficit, as a fraction of a healthy firing's work.
    """

    time_s: float
    cylinder: int | None
    position: int
    lost: float


def select_measured_firings(firings: RecordArray) -> RecordArray:
    """Return the firings whose work was measured."""
    return select_records(firings, IS_MEASURED.take(firings["status"]))


def select_comparable_firings(firings: RecordArray) -> RecordArray:
    """Return the set with a common phase reference that has most misfires, then most firings."""
    references, segments = firings["phase_reference"], firings["sync_segment"]
    if segments[0] == segments[-1] and (references == references[0]).all():
        return firings
    is_absolute = (references == PhaseReference.CYLINDER_1) | (
        references == PhaseReference.CAM_PULSE
    )
    keys = np.where(is_absolute, 0, segments + 1) * len(PhaseReference) + references
    weights = np.bincount(keys, firings["misfired"] + 1 / (firings.size + 1))
    return select_records(firings, keys == weights.argmax())


def get_cylinder_numbers(firings: RecordArray, nameplate: Nameplate) -> list[int | None]:
    """Return the cylinder number, or None, at each position of comparable firings."""
    is_numbered = firings["phase_reference"][-1] == PhaseReference.CYLINDER_1
    count = int(firings["cylinders"][-1])
    return [*nameplate.firing_sequence * bool(is_numbered), *[None] * count][:count]


def format_position(position: int, number: int | None) -> str:
    """Name the cylinder at `position`, counted from 0, by its number if that is known."""
    return f"cylinder {number}" if number else f"position {position + 1}"
