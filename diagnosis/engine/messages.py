"""The text for each reason code of the misfire diagnosis."""

import numpy as np

from diagnosis.engine.classification import (
    CylinderStatistics,
    FiringStatistics,
    ReasonCode,
    find_cylinder_ambiguity,
    select_misfiring_cylinders,
)
from diagnosis.engine.firings import (
    FiringStatus,
    PhaseReference,
    format_position,
    select_comparable_firings,
)
from diagnosis.engine.rates import CATALYST_REVOLUTIONS, compute_misfire_rates, select_obd_code
from diagnosis.engine.statistics import compute_quantiles
from diagnosis.engine.thresholds import MisfireThresholds
from diagnosis.engine.window import MIN_CYCLES
from recordings.nameplate import Nameplate

STATUS_MESSAGES = frozendict(
    cranking="the engine is cranking, starting or stopping: under {min_rpm:g} rpm, compression "
    "hides a misfire",
    unknown_cylinders="the speed ripple does not show the cylinder count; specify cylinders",
    coarse_wheel="the wheel has too few teeth for so many cylinders",
    no_pulses="the speed shows no firing pulses: the wheel is driven smoothly, or the inertia is "
    "too large for this method",
    rough_running="the work varies by {variation:.0%} from cycle to cycle, which can hide a "
    "misfire: the engine runs roughly, the load fluctuates, or the tooth times are noisy",
    runout_or_pair="runout of the wheel cannot be separated from a misfire of two opposite "
    "cylinders; a coast-down, a change of speed or load, or the torque "
    "and manifold channels separate them",
    teeth_lost="too many teeth were missed",
    load_ripple="a load ripple cannot be separated from a misfire; repeat at another speed",
    combustion_interrupted="all cylinders lose their combustion, first at {start_s:.2f} s, which "
    "is either a misfire or a fuel cut; the fuel channel distinguishes them",
    combustion_unconfirmed="nothing shows combustion, so every cylinder may be dead or the engine "
    "motored: the work varies no more than the timing noise explains; the torque channel decides",
    irregular_work="the work changes by as much as in a misfire, but not in its pattern: the load "
    "fluctuates, teeth are mistimed, or nearly every firing misfires",
    fuel_cut="the fuel is cut, or the record starts with a coast-down",
)
PHASE_REFERENCES = frozendict(
    {
        PhaseReference.CYLINDER_1: "cylinder 1",
        PhaseReference.CYLINDER_1_OR_OPPOSITE: "cylinder 1 or its opposite",
        PhaseReference.CAM_PULSE: "the first after the cam pulse",
        PhaseReference.ARBITRARY: "an unknown cylinder",
    }
)


def describe_firings(
    code: ReasonCode,
    statistics: FiringStatistics,
    nameplate: Nameplate,
    thresholds: MisfireThresholds,
) -> str:
    """Return the reason for the decision `code`."""
    measured, misfires, cylinders = statistics.measured, statistics.misfires, statistics.cylinders
    counts, deficit = statistics.status_counts, min(statistics.misfire_deficit, 1)
    total = f"{measured.size} firings"
    if not nameplate.cylinder_count:
        total += f" (cylinders = {len(cylinders)}, estimated from the ripple)"
    if code == ReasonCode.TOO_SHORT:
        return f"too few revolutions are in sync; a verdict needs {2 * MIN_CYCLES + 4} in a row"
    if code == ReasonCode.FAULT_DETECTED:
        rate = round(max(compute_misfire_rates(measured, CATALYST_REVOLUTIONS)), 2)
        text = (
            f"{misfires.size} of {total} misfired, each losing about {deficit:.0%} of a firing's "
            f"work: {_locate_misfires(statistics, nameplate, thresholds)}. Worst rate per 200 "
            f"revolutions: {rate:.3g}% ({select_obd_code(statistics)})"
        )
        if ambiguity := find_cylinder_ambiguity(statistics):
            text += f". The cylinders are uncertain: {STATUS_MESSAGES[ambiguity.name.lower()]}"
        return text
    if code == ReasonCode.WEAK_CYLINDER and misfires.size > 1:
        return (
            f"{misfires.size} of {total} lost about {deficit:.0%} of their work, which is weak but "
            f"not clearly a misfire: {_locate_misfires(statistics, nameplate, thresholds)}"
        )
    if code == ReasonCode.WEAK_CYLINDER:
        return f"none of {total} is a clear misfire, but {_describe_weakest(cylinders)}"
    if code == ReasonCode.SINGLE_MISFIRE:
        return (
            f"{misfires.size} of {total} misfired, first at {misfires['time_s'][0]:.3f} s; a fault "
            f"needs two within {thresholds.repeat_revolutions} revolutions"
        )
    if code != ReasonCode.NO_FAULT_DETECTED:
        status = FiringStatus[code.name]
        is_partial = 0 < counts[status] < sum(counts)
        text = f"for {counts[status]} of {sum(counts)} firings " if is_partial else ""
        text += _describe_status(status, statistics, thresholds)
        imbalance = max((cylinder.imbalance for cylinder in cylinders), default=0)
        if code == ReasonCode.ROUGH_RUNNING and imbalance > thresholds.min_deficit:
            text += f"; {_describe_weakest(cylinders)}"
        return text
    text = f"{misfires.size} of {total} misfired, all of them isolated"
    if not misfires.size:
        bound = np.ceil(100 * compute_quantiles(measured["lost"], 0.99)[0])
        text = f"none of {total} misfired; 99% of them lost at most {bound:.0f}% of a firing's work"
    if any(counts[1:]):
        status = max(list(FiringStatus)[1:], key=counts.__getitem__)
        text += f"; for {counts[status]} firings {_describe_status(status, statistics, thresholds)}"
    return text


def _describe_status(
    status: FiringStatus, statistics: FiringStatistics, thresholds: MisfireThresholds
) -> str:
    """Explain why the firings with `status` were not evaluated."""
    rows = statistics.measured[statistics.measured["status"] == status]
    return STATUS_MESSAGES[status.name.lower()].format(
        min_rpm=thresholds.min_rpm,
        variation=rows["variation"].max(initial=0),
        start_s=rows["time_s"].min(initial=np.inf),
    )


def _describe_weakest(cylinders: list[CylinderStatistics]) -> str:
    """Name the weakest cylinder and its deficit."""
    weakest = max(cylinders, key=lambda cylinder: cylinder.imbalance)
    name = format_position(weakest.position, weakest.number)
    return f"{name} is steadily weak, by about {min(weakest.imbalance, 1):.0%} of a firing's work"


def _locate_misfires(
    statistics: FiringStatistics, nameplate: Nameplate, thresholds: MisfireThresholds
) -> str:
    """List the misfiring cylinders, and what is needed to number those that have no number."""
    cylinders = select_misfiring_cylinders(statistics.cylinders, thresholds)
    text = ", ".join(
        f"{c.misfire_count} of {c.firing_count} at {format_position(c.position, c.number)}"
        for c in cylinders
    )
    if all(cylinder.number for cylinder in cylinders):
        return text
    reference = select_comparable_firings(statistics.measured)["phase_reference"][-1]
    text += f" in the firing order, position 1 being {PHASE_REFERENCES[reference]}"
    order, count = nameplate.firing_sequence, len(statistics.cylinders)
    has_order = len(order) == count
    if reference == PhaseReference.CYLINDER_1_OR_OPPOSITE and has_order and len(cylinders) == 1:
        first, second = sorted(order[cylinders[0].position % (count // 2) :: count // 2])
        text += f", so cylinder {first} or {second}"
    keys = {"cam": nameplate.cam, "cam_deg": nameplate.cam_deg, "firing_order": has_order or None}
    missing = " and ".join(name for name, value in keys.items() if value is None)
    return f"{text}; its number is unknown without {missing or 'a cam pulse at cam_deg'}"
