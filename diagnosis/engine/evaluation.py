"""The decision on each firing of a measured window: misfired, healthy or ambiguous."""

from typing import NamedTuple

import numpy as np

from diagnosis.engine import combustion
from diagnosis.engine.firings import FiringStatus
from diagnosis.engine.flags import MIN_NEIGHBOURS, compute_work_deficit, flag_misfires
from diagnosis.engine.runout import find_coast_down
from diagnosis.engine.statistics import compute_median
from diagnosis.engine.thresholds import MisfireThresholds
from diagnosis.engine.wheel import MIN_FINE_TEETH
from diagnosis.engine.window import MIN_CYCLES, WindowMeasurement
from evrig_core.arrays import BoolArray, Float64Array, IntArray
from evrig_core.intervals import find_true_runs

GAP_NOISE_GAIN = 1.7  # of the interpolation across a wheel's gap
MAX_COAST_START_CYCLES = 25  # a later coast-down may be a stall
RIPPLE_LEAKAGE = 0.01  # of a load ripple into the broadband variation
# Beside other misfires, a larger ambiguous runout may be a further pair; tuned
MAX_NAMED_RUNOUT = 0.5  # peak to peak, relative to a healthy firing's work
MAX_LOAD_STEPS = 2  # intervals of irregular work in a window that are attributed to the load
COMMAND_TOLERANCE = 0.2  # a larger change of fuel or manifold pressure explains a step of the work


class FiringDecisions(NamedTuple):
    """The decision on each firing, with its work deficit; the other fields are MisfireFlags'."""

    misfired: BoolArray
    statuses: IntArray
    deficits: Float64Array
    variation: float
    limit: float


def evaluate_firings(
    window: WindowMeasurement, thresholds: MisfireThresholds, *, is_first: bool
) -> FiringDecisions:
    """Decide on each firing. Only the first window of a record may start with a coast-down."""
    cylinders, fuel, ripple = window.energy.cylinders, window.point.fuel, window.ripple
    is_running = window.statuses == FiringStatus.EVALUATED
    is_cut = (fuel < combustion.MIN_FUEL) | _find_changes(fuel, max(cylinders, MIN_NEIGHBOURS))
    is_valid = is_running & ~is_cut
    is_driven = is_valid & ~_find_initial_coast_down(window, thresholds) if is_first else is_valid
    is_unfired, is_total_misfire = _find_unfired(window, is_driven, thresholds)
    is_confirmed = _confirm_combustion(window, is_driven & ~is_unfired, thresholds)
    noise = GAP_NOISE_GAIN * compute_median(window.work_noise / window.reference)
    noise *= window.geometry.wheel.tooth_count >= MIN_FINE_TEETH
    misfired, variation, limit = flag_misfires(
        window.work, window.deficits, is_valid, cylinders, noise, thresholds
    )
    is_suspect = np.ones(misfired.size, bool)
    if not ripple.may_mimic_misfire:
        settled = slice(ripple.settling_count, misfired.size - ripple.settling_count)
        # Repeated misfires corroborate those at the ends.
        is_suspect[:] = misfired[settled].sum() < 2
        is_suspect[settled] = False
    misfired = is_total_misfire | misfired & ~is_suspect
    is_masked = is_suspect & (window.deficits > thresholds.min_deficit)
    # A surplus over the neighbours on both sides may mean that all of them misfired.
    restored = window.work + window.deficits * misfired
    deviations = np.maximum(window.deficits, compute_work_deficit(-restored, cylinders))
    is_irregular = is_valid & ~misfired & (deviations > thresholds.fault_deficit)
    may_be_pair, may_be_ripple = _find_ambiguities(window, misfired, thresholds)
    conditions = {  # in order of precedence
        FiringStatus.EVALUATED: misfired,
        FiringStatus.FUEL_CUT: ~is_driven,
        FiringStatus.COMBUSTION_INTERRUPTED: is_unfired,
        FiringStatus.RUNOUT_OR_PAIR: may_be_pair,
        FiringStatus.ROUGH_RUNNING: variation > thresholds.max_variation,
        FiringStatus.LOAD_RIPPLE: is_masked | may_be_ripple,
        FiringStatus.COMBUSTION_UNCONFIRMED: ~is_confirmed,
        FiringStatus.IRREGULAR_WORK: is_irregular
        & (len(find_true_runs(is_irregular)) > MAX_LOAD_STEPS),
    }
    masks = [is_running & condition for condition in conditions.values()]
    statuses = np.select(masks, list(conditions), window.statuses)
    deficits = np.where(is_total_misfire & np.isfinite(window.deficits), 1, window.deficits)
    return FiringDecisions(misfired, statuses, deficits, variation, limit)


def _find_ambiguities(
    window: WindowMeasurement, misfired: BoolArray, thresholds: MisfireThresholds
) -> tuple[bool, bool]:
    """Return whether the runout, and whether a load ripple, may falsify the whole window."""
    cylinders, size, ripple = window.energy.cylinders, window.ambiguous_size, window.ripple
    counts = np.bincount(misfired.nonzero()[0] % cylinders, minlength=cylinders)
    is_steady = 2 * cylinders * counts > misfired.size
    # Runout can only hide two opposite cylinders of which neither is the weaker.
    has_equal_pair = not np.all(is_steady | np.roll(is_steady, cylinders // 2))
    may_be_pair = size is not None and (
        not counts.any() or (size > MAX_NAMED_RUNOUT and has_equal_pair)
    )
    # What remains of a locked ripple can add a cylinder to one that misfires steadily.
    is_shared = np.sum(counts >= thresholds.min_cylinder_fraction * counts.max()) > 1
    may_add = bool(ripple.is_locked and is_steady.any() and is_shared)
    return may_be_pair, may_add or ripple.may_mimic_misfire or ripple.may_cancel_misfire


def _find_initial_coast_down(window: WindowMeasurement, thresholds: MisfireThresholds) -> BoolArray:
    """Return the firings up to the restart after an unfired coast-down early in the window."""
    cycles, indices = window.cycles, np.arange(window.statuses.size)
    fall = find_coast_down(window.energy.speed_squared[cycles[:, 0]])
    if fall.size and fall[0] < MAX_COAST_START_CYCLES:
        is_falling = np.isin(indices, cycles[fall])
        if not _confirm_combustion(window, is_falling, thresholds)[is_falling].any():
            return np.asarray(indices < cycles[fall[-1], -1] + MIN_CYCLES * cycles.shape[1])
    return indices < 0


def _find_unfired(
    window: WindowMeasurement, is_valid: BoolArray, thresholds: MisfireThresholds
) -> tuple[BoolArray, BoolArray]:
    """Return where all cylinders lose their combustion, and where that is not a fuel cut."""
    cylinders, point, ratio = window.energy.cylinders, window.point, window.combustion_ratio
    has_pulses = window.geometry.wheel.can_resolve_pulses(cylinders)
    steps = combustion.find_combustion_steps(
        np.where(is_valid, window.work * window.reference, np.nan),
        window.energy.compute_pulses(window.step) if has_pulses else None,
        window.reference,
        cylinders,
        thresholds.min_interruption_deficit,
    )
    is_interrupted = combustion.find_interruptions(steps * ~_find_changes(point.manifold_pa, 2))
    # The best firing of a cycle is low only if all cylinders are.
    is_low = _compute_moving_max(ratio, cylinders // 2) < thresholds.min_combustion_ratio
    is_unfired = is_valid & (is_interrupted | is_low)
    is_misfire = is_unfired & (point.fuel >= combustion.MIN_FUEL) & (has_pulses | is_low)
    max_length = thresholds.max_burst_cycles * cylinders
    bursts = [(a, b) for a, b in find_true_runs(is_unfired) if b - a <= max_length]
    if has_pulses and len(bursts) >= thresholds.min_burst_count:
        is_misfire[[*range(start, stop) for start, stop in bursts]] = True
    return is_unfired, is_misfire


def _confirm_combustion(
    window: WindowMeasurement, is_valid: BoolArray, thresholds: MisfireThresholds
) -> BoolArray:
    """Return which firings the torque or the cycle-to-cycle variation shows to be fired."""
    is_confirmed = window.brake_pa > combustion.MIN_BRAKE_PRESSURE_PA
    is_confirmed |= window.combustion_ratio > thresholds.min_combustion_ratio
    # Piston inertia can cancel the pulses of a motored engine, and with them the reference.
    energy, scale = window.energy, window.nominal_work or window.reference
    work, jitter = energy.work.mean(axis=1), window.compute_jitter(energy.interval_rad)
    minimum = thresholds.min_variation
    if window.ripple.work is not None:
        minimum += RIPPLE_LEAKAGE * float(np.nanstd(window.ripple.work[:, 0] / scale))
    min_snr = combustion.MIN_VARIATION_SNR
    if window.nameplate.generator_pole_pairs:
        min_snr = combustion.MIN_CURRENT_VARIATION_SNR
    return is_confirmed | combustion.find_combustion_variation(
        work / scale, jitter / scale, is_valid, energy.cylinders, minimum, min_snr
    )


def _find_changes(values: Float64Array, half_width: int) -> BoolArray:
    """Return where a commanded quantity changes within `half_width` firings."""
    lowest = -_compute_moving_max(-values, half_width)
    return lowest < (1 - COMMAND_TOLERANCE) * _compute_moving_max(values, half_width)


def _compute_moving_max(values: Float64Array, half_width: int) -> Float64Array:
    """Return the maximum within `half_width` of each value, ignoring NaN."""
    indices = np.add.outer(np.arange(-half_width, half_width + 1), np.arange(values.size))
    return np.asarray(np.fmax.reduce(values.take(indices, mode="clip")))
