"""The decision on a record, as a reason code, from statistics of its firings."""

from enum import StrEnum, auto
from typing import NamedTuple

import numpy as np

from diagnosis.engine.firings import (
    AMBIGUOUS_STATUSES,
    IS_MEASURED,
    FiringStatus,
    get_cylinder_numbers,
    select_comparable_firings,
    select_measured_firings,
)
from diagnosis.engine.statistics import compute_median
from diagnosis.engine.thresholds import MisfireThresholds
from diagnosis.engine.wheel import RecordArray
from diagnosis.engine.window import MIN_CYCLES
from evrig_core.arrays import FloatArray, IntArray
from recordings.nameplate import Nameplate

IMBALANCE_BLOCK_CYCLES = 25  # so that a cylinder that is weak for part of a record is found
MAX_SEPARATE_CYLINDERS = 4  # with more, the power strokes overlap
MIN_IMBALANCE_WEIGHT = 0.6  # of an imbalance that has no component at order 0.5; tuned
SKIPPED_STATUSES = tuple(
    status for status in FiringStatus if not IS_MEASURED[status] and status != FiringStatus.FUEL_CUT
)


class ReasonCode(StrEnum):
    """Why an engine's verdict is what it is. All but the first two mean `undecided`."""

    FAULT_DETECTED = auto()
    NO_FAULT_DETECTED = auto()
    WEAK_CYLINDER = auto()
    SINGLE_MISFIRE = auto()
    NO_SIGNAL = auto()
    SIGNAL_LOST = auto()
    WHEEL_MISMATCH = auto()
    POLE_PAIR_MISMATCH = auto()
    UNDERSAMPLED = auto()
    TOO_SHORT = auto()
    # Each FiringStatus but EVALUATED
    CRANKING = auto()
    UNKNOWN_CYLINDERS = auto()
    COARSE_WHEEL = auto()
    NO_PULSES = auto()
    ROUGH_RUNNING = auto()
    RUNOUT_OR_PAIR = auto()
    TEETH_LOST = auto()
    LOAD_RIPPLE = auto()
    COMBUSTION_INTERRUPTED = auto()
    COMBUSTION_UNCONFIRMED = auto()
    FUEL_CUT = auto()
    IRREGULAR_WORK = auto()


class CylinderStatistics(NamedTuple):
    """The firings at one position of the firing order. Deficits are fractions of healthy work."""

    position: int
    number: int | None
    firing_count: int
    misfire_count: int
    mean_deficit: float
    imbalance: float  # median deficit less the strongest cylinder's, in its worst block

    @property
    def misfire_percent(self) -> float:
        """The misfire rate [%]."""
        return 100 * self.misfire_count / max(self.firing_count, 1)


class FiringStatistics(NamedTuple):
    """What the decision needs to know of a record's firings."""

    status_counts: list[int]
    measured: RecordArray
    misfires: RecordArray
    cylinders: list[CylinderStatistics]
    misfire_deficit: float  # median
    min_spacing_revolutions: float  # between two misfires
    masked_deficit: float  # the largest of a firing that a load ripple leaves unresolved


def summarise_firings(firings: RecordArray, nameplate: Nameplate) -> FiringStatistics:
    """Compute the statistics of `firings`."""
    measured = select_measured_firings(firings)
    indices = measured["misfired"].nonzero()[0]
    misfires = measured.take(indices)
    cylinders = _summarise_cylinders(measured, nameplate) if measured.size else []
    is_masked = measured["status"] == FiringStatus.LOAD_RIPPLE.value
    return FiringStatistics(
        np.bincount(firings["status"], minlength=len(FiringStatus)).tolist(),
        measured,
        misfires,
        cylinders,
        compute_median(misfires["lost"]) if indices.size else 0.0,
        2 * (indices[1:] - indices[:-1]).min() / len(cylinders) if indices.size > 1 else np.inf,
        float(measured["lost"].max(initial=0, where=is_masked)),
    )


def classify_firings(
    statistics: FiringStatistics, rpm: float, thresholds: MisfireThresholds
) -> ReasonCode:
    """Decide whether the engine misfires, is healthy, or cannot be assessed at a mean `rpm`."""
    counts, measured_count = statistics.status_counts, statistics.measured.size
    misfire_count = statistics.misfires.size
    is_sufficient = measured_count >= MIN_CYCLES * max(len(statistics.cylinders), 1)
    is_repeated = statistics.min_spacing_revolutions < thresholds.repeat_revolutions
    if is_repeated and (is_sufficient or misfire_count >= MIN_CYCLES):
        is_fault = statistics.misfire_deficit >= thresholds.fault_deficit
        return ReasonCode.FAULT_DETECTED if is_fault else ReasonCode.WEAK_CYLINDER
    # Nothing can misfire without fuel.
    skipped = SKIPPED_STATUSES if is_sufficient else (*SKIPPED_STATUSES, FiringStatus.FUEL_CUT)
    if sum(counts[status] for status in skipped) > measured_count / 2:
        return ReasonCode[max(skipped, key=counts.__getitem__).name]
    if not is_sufficient:
        return ReasonCode.CRANKING if rpm < thresholds.min_rpm else ReasonCode.TOO_SHORT
    if counts[FiringStatus.COMBUSTION_INTERRUPTED]:
        return ReasonCode.COMBUSTION_INTERRUPTED
    if statistics.masked_deficit >= thresholds.fault_deficit:
        return ReasonCode.LOAD_RIPPLE
    ambiguous_count = sum(counts[status] for status in AMBIGUOUS_STATUSES)
    if ambiguous_count > thresholds.max_ambiguous_fraction * measured_count:
        return ReasonCode[max(AMBIGUOUS_STATUSES, key=counts.__getitem__).name]
    if misfire_count > thresholds.max_isolated_fraction * measured_count:
        return ReasonCode.SINGLE_MISFIRE
    if max(cylinder.imbalance for cylinder in statistics.cylinders) > thresholds.max_imbalance:
        return ReasonCode.WEAK_CYLINDER
    return ReasonCode.NO_FAULT_DETECTED


def find_cylinder_ambiguity(statistics: FiringStatistics) -> FiringStatus | None:
    """Return the status, held by most firings between the misfires, that leaves the set open."""
    for status in (FiringStatus.RUNOUT_OR_PAIR, FiringStatus.LOAD_RIPPLE):
        if statistics.status_counts[status]:
            indices = statistics.measured["misfired"].nonzero()[0]
            statuses = statistics.measured["status"][indices[0] : indices[-1] + 1]
            if 2 * np.count_nonzero(statuses == status) > statuses.size - indices.size:
                return status
    return None


def select_misfiring_cylinders(
    cylinders: list[CylinderStatistics], thresholds: MisfireThresholds
) -> list[CylinderStatistics]:
    """Return the cylinders to report. One misfire beside many of another may be ringing."""
    worst = max(cylinder.misfire_count for cylinder in cylinders)
    minimum = max(thresholds.min_cylinder_fraction * worst, min(worst / 3, 2), 1)
    return [cylinder for cylinder in cylinders if cylinder.misfire_count >= minimum]


def _summarise_cylinders(firings: RecordArray, nameplate: Nameplate) -> list[CylinderStatistics]:
    """Compute the statistics of each position in the firing order."""
    firings = select_comparable_firings(firings)
    numbers = get_cylinder_numbers(firings, nameplate)
    count, positions = len(numbers), firings["position"].astype(np.intp)
    firing_counts = np.bincount(positions, minlength=count).tolist()
    misfire_counts, deficit_sums = (
        np.bincount(positions, weights, count).tolist()
        for weights in (firings["misfired"], firings["lost"])
    )
    imbalances = _compute_imbalances(firings["lost"], positions, firing_counts[:count])
    return [
        CylinderStatistics(
            position,
            number,
            firing_counts[position],
            misfire_count=int(misfire_counts[position]),
            mean_deficit=deficit_sums[position] / max(firing_counts[position], 1),
            imbalance=imbalances[position],
        )
        for position, number in enumerate(numbers)
    ]


def _compute_imbalances(
    deficits: FloatArray, positions: IntArray, counts: list[int]
) -> list[float]:
    """Return each position's median deficit less the strongest one's, in its worst block."""
    if not (size := min(counts)):
        return [0.0] * len(counts)
    block_count = max(size // IMBALANCE_BLOCK_CYCLES, 1)
    length = size // block_count
    rows = [deficits[positions == k][: block_count * length] for k in range(len(counts))]
    blocks = np.sort(np.array(rows).reshape(len(counts), block_count, length))
    medians = (blocks[..., length // 2] + blocks[..., (length - 1) // 2]) / 2
    excess = medians - medians.min(axis=0)
    if len(counts) > MAX_SEPARATE_CYLINDERS:
        # Overlapping power strokes spread a loss over the adjacent firings, and torsion adds
        # alternating losses. Order 0.5 has all of the former and none of the latter.
        half_order = np.abs(np.fft.rfft(excess, axis=0)[1])
        excess *= np.maximum(half_order / excess.max(axis=0).clip(1e-6), MIN_IMBALANCE_WEIGHT)
    return list(excess.max(axis=1).tolist())
