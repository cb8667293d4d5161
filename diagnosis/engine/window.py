"""Measurement of each firing's work in one window of cycles.

The kinetic energy that the crankshaft gains over a firing interval is that firing's work, less
the load. Work is per unit of inertia, in (rad/s)².
"""

import numpy as np

from diagnosis.engine.auxiliary import AuxiliaryBuffer
from diagnosis.engine.combustion import compute_brake_pressure, compute_combustion_ratio
from diagnosis.engine.decoder import DecodedSegment
from diagnosis.engine.energy import MIN_RESONANT_CYLINDERS, STEPS, AngleDomainEnergy
from diagnosis.engine.firings import FiringStatus
from diagnosis.engine.flags import compute_work_deficit
from diagnosis.engine.load import estimate_load_ripple
from diagnosis.engine.phase import compute_cam_angles, find_tdc_candidates
from diagnosis.engine.ripple import MIN_WORK, count_cylinders, estimate_reference_work
from diagnosis.engine.runout import (
    CycleSeries,
    EngineGeometry,
    Runout,
    RunoutBasis,
    estimate_runout,
)
from diagnosis.engine.statistics import compute_median
from diagnosis.engine.thresholds import MisfireThresholds
from diagnosis.engine.wheel import CYCLE_RAD, TriggerWheel
from evrig_core.arrays import Float64Array, IntArray
from recordings.nameplate import Nameplate

MIN_CYCLES = 6
NOMINAL_WORK = 900.0  # 4 bar in half a litre, with an inertia of 0.22 kg m²
MIN_IMEP_PA, NOMINAL_IMEP_PA = 2e5, 4e5
# A low prior work errs towards `undecided`, but would make a long crankshaft's torsion a misfire.
RESONANT_PRIOR_FACTOR = 1.5
MAX_BRIDGED_RAD = np.radians(25)  # of consecutive missed teeth
# Generator currents have no wheel, so a larger pattern at order 1 may be two dead cylinders.
MAX_CURRENT_RUNOUT = 0.25  # peak to peak, relative to a healthy firing's work; tuned
# The centre of the torque pulse after top dead centre, and the later ones that are tried
PULSE_RAD, PULSE_INTERVAL_FRACTION = np.radians(45), 0.15
PULSE_DELAYS_RAD, DELAY_PENALTY_PER_RAD = np.radians([0, 12, 24, 36]), 2.0


class WindowMeasurement:
    """The measurements of one window of teeth. Arrays have a row per firing.

    If `cylinders` is None, it is estimated from the ripple. Call `measure_work` next.

    Attributes
    ----------
    reference : ndarray
        The work of a healthy firing.
    statuses : ndarray
        Each FiringStatus, as far as the signal and the speed determine it.
    work, deficits : ndarray
        Each firing's work less the load, and its shortfall against its neighbours, both relative
        to `reference`.
    ambiguous_size : float or None
        The size of a subtracted runout that may instead be a misfire, relative to `reference`.
    brake_pa, combustion_ratio : ndarray
        The torque balance, which is NaN without the channels that it needs.
    """

    def __init__(
        self,
        segment: DecodedSegment,
        nameplate: Nameplate,
        wheel: TriggerWheel,
        thresholds: MisfireThresholds,
        cylinders: int | None,
    ) -> None:
        self.nameplate, self._thresholds, teeth = nameplate, thresholds, segment.teeth
        errors_rad, tooth_error_rad = wheel.estimate_tooth_errors(teeth)
        angle_rad = wheel.compute_angles(teeth["tooth"], errors_rad)
        is_inlier = wheel.find_inlier_teeth(teeth["time_s"], angle_rad)
        self.times_s, self.angle_rad = teeth["time_s"][is_inlier], angle_rad[is_inlier]
        self.cam_rad = compute_cam_angles(segment.cam_s, self.times_s, self.angle_rad)
        self.cycle_count = np.ptp(self.angle_rad) / CYCLE_RAD
        tdcs_rad = find_tdc_candidates(nameplate, wheel, self.cam_rad, self.cycle_count)
        self.cylinders = cylinders or self._estimate_cylinders(wheel, tooth_error_rad)
        self.geometry = EngineGeometry(
            wheel, tooth_error_rad, self.cylinders or 1, tdcs_rad, bool(nameplate.cylinder_count)
        )
        self.energy = self._compute_energy(self.geometry.cylinders)
        self._jitter_rad = wheel.estimate_jitter_rad(teeth)
        # A firing's work is made of four angles, each doubled and averaged over four steps.
        self.work_noise = 4 * self.compute_jitter(4 * self.energy.step_rad)
        reference, self.nominal_work = self._estimate_reference()
        gaps_rad = angle_rad[teeth["missed"] * wheel.pitch_rad > MAX_BRIDGED_RAD]
        self.statuses = self._check_conditions(reference, gaps_rad)
        self.reference = np.maximum(reference, MIN_WORK)

    def measure_work(self, auxiliary: AuxiliaryBuffer, runout: Runout | None) -> None:
        """Measure each firing's work without load ripple and runout, given the earlier `runout`."""
        energy, reference, thresholds = self.energy, self.reference, self._thresholds
        self.point = point = auxiliary.compute_means(energy.times_s)
        acceleration = energy.work.mean(axis=1) / energy.interval_rad
        self.brake_pa = compute_brake_pressure(acceleration, point, self.nameplate)
        self.combustion_ratio = compute_combustion_ratio(self.brake_pa, point)
        self.ripple = estimate_load_ripple(
            energy, self.geometry, compute_median(reference), thresholds
        )
        work = energy.work if self.ripple.work is None else energy.work - self.ripple.work
        is_valid = (self.statuses == FiringStatus.EVALUATED) & np.isfinite(work[:, 0])
        self.cycles = rows = energy.find_complete_cycles(is_valid)
        self.runout = runout
        self.ambiguous_size: float | None = None
        if energy.cylinders > 2 and len(rows) >= MIN_CYCLES // 2:
            work = energy.remove_torsion(work, rows)
            steps = work[rows].reshape(len(rows), -1)
            series = energy.speed_squared, reference, self.work_noise, self.combustion_ratio
            means = (values[rows].mean(axis=1) for values in series)
            cycles = CycleSeries(steps, steps - steps.mean(axis=1, keepdims=True), *means)
            self.runout = runout = estimate_runout(cycles, runout, self.geometry, thresholds)
            self.ambiguous_size = self._measure_ambiguous_size(runout)
            ratios = runout.ratio[energy.steps % runout.ratio.size]
            work = work - ratios * energy.speed_squared[:, None]
        self.step, self.tdc_rad = self._find_power_strokes(work / reference[:, None])
        self.work = work[:, self.step] / reference
        self.deficits = compute_work_deficit(work[:, self.step], energy.cylinders) / reference

    def compute_jitter(self, span_rad: float) -> Float64Array:
        """Return the rms work due to the timing noise of the teeth within `span_rad`."""
        jitter_rad = self._jitter_rad / np.sqrt(max(span_rad / self.geometry.wheel.pitch_rad, 1))
        return np.asarray(jitter_rad * self.energy.speed_squared / self.energy.interval_rad)

    def _measure_ambiguous_size(self, runout: Runout) -> float | None:
        """Return the peak-to-peak work of `runout` if it may be a misfiring pair, or else None."""
        ratio = compute_median(self.energy.speed_squared / self.reference)
        size = float(np.ptp(runout.ratio)) * ratio
        if self.nameplate.generator_pole_pairs and runout.basis == RunoutBasis.FIRING:
            return size if self.energy.cylinders % 2 == 0 and size > MAX_CURRENT_RUNOUT else None
        if runout.basis == RunoutBasis.MISFIRE:
            return 0.0  # the pair has not been subtracted
        return None if runout.is_trusted else size

    def _compute_energy(self, cylinders: int) -> AngleDomainEnergy:
        """Resample the window to the firing intervals of `cylinders`."""
        return AngleDomainEnergy(self.times_s, self.angle_rad, cylinders, self._thresholds.min_rpm)

    def _estimate_cylinders(self, wheel: TriggerWheel, tooth_error_rad: float) -> int | None:
        """Return the cylinder count that the ripple shows, or None."""
        energy = self._compute_energy(4)
        if len(rows := energy.find_complete_cycles(energy.running)) < MIN_CYCLES - 2:
            return None
        count = count_cylinders(energy.energy[rows].reshape(len(rows), -1), wheel, tooth_error_rad)
        return None if count == 2 else count  # four with an opposite pair dead look the same

    def _estimate_reference(self) -> tuple[Float64Array, float | None]:
        """Return a healthy firing's work, 0 without pulses; and the nameplate's nominal work."""
        wheel, tooth_error_rad, cylinders, *_ = self.geometry
        nominal, minimum, nameplate = None, 0.0, self.nameplate
        if nameplate.displacement_l and nameplate.inertia_kg_m2:
            per_pa = nameplate.displacement_l * 1e-3 / cylinders / nameplate.inertia_kg_m2
            nominal, minimum = NOMINAL_IMEP_PA * per_pa, MIN_IMEP_PA * per_pa
        prior = nominal or NOMINAL_WORK
        if cylinders >= MIN_RESONANT_CYLINDERS:
            prior *= RESONANT_PRIOR_FACTOR
        work = estimate_reference_work(self.energy.energy, prior, cylinders, wheel, tooth_error_rad)
        return np.where(work > 0, np.maximum(work, minimum), 0), nominal

    def _check_conditions(self, reference: Float64Array, gaps_rad: Float64Array) -> IntArray:
        """Return each firing's status, as far as the signal and the speed determine it."""
        energy = self.energy
        statuses = np.where(reference < MIN_WORK, FiringStatus.NO_PULSES, FiringStatus.EVALUATED)
        rows = ((gaps_rad - energy.angle_rad[0, 0]) // energy.interval_rad).astype(int)
        rows = np.add.outer(rows, [-2, -1, 0, 1]).clip(0, statuses.size - 1)
        statuses[rows] = FiringStatus.TEETH_LOST
        if self.cylinders is None:
            statuses[:] = FiringStatus.UNKNOWN_CYLINDERS
        elif not self.geometry.wheel.can_resolve_firings(self.cylinders):
            statuses[:] = FiringStatus.COARSE_WHEEL
        return np.where(energy.running, statuses, FiringStatus.CRANKING)

    def _find_power_strokes(self, work: Float64Array) -> tuple[int, Float64Array]:
        """Return the step on which each row's firing is centred, and its top dead centre.

        The true division of the cycle into firings has the deepest deficits. If the top dead
        centres are known, only the delay of combustion remains to be chosen.
        """
        energy, tdcs_rad = self.energy, self.geometry.tdcs_rad
        pulse_rad = PULSE_RAD + PULSE_INTERVAL_FRACTION * energy.interval_rad
        steps, delays_rad = np.arange(STEPS), np.zeros(STEPS)
        if tdcs_rad.size:
            delays_rad = PULSE_DELAYS_RAD * min(energy.interval_rad / (np.pi / 2), 1)
            if self.runout and self.runout.basis == RunoutBasis.MISFIRE:
                delays_rad = delays_rad[:1]  # the remaining runout would pass for a delay
            centres_rad = np.add.outer(tdcs_rad, pulse_rad + delays_rad).ravel()
            steps = np.rint(centres_rad / energy.step_rad).astype(int) % STEPS
            delays_rad = np.tile(delays_rad, tdcs_rad.size)
        deficits = compute_work_deficit(work[:, steps], energy.cylinders)[energy.running]
        depths = np.nansum(np.square(np.square(deficits.clip(0, 20))), axis=0)
        best = np.argmax(depths * np.exp(-DELAY_PENALTY_PER_RAD * delays_rad))
        return int(steps[best]), energy.angle_rad[:, steps[best]] - pulse_rad - delays_rad[best]
