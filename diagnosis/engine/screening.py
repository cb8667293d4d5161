"""Screening of the latest firings, which spares a live verdict the analysis of a whole window.

The screen continues the last analysis with its calibration held fixed. It can only confirm that
the engine still runs as it did. Anything else ends the screening, and the window is analysed again.
"""

from typing import Self

import numpy as np

from diagnosis.dsp.edges import EdgeDetector
from diagnosis.engine.combustion import MIN_FUEL, compute_brake_pressure, compute_combustion_ratio
from diagnosis.engine.detector import WINDOW_CYCLES, Calibration, MisfireDetector
from diagnosis.engine.energy import STEPS, get_averaging_span
from diagnosis.engine.firings import NO_FIRINGS, FiringStatus
from diagnosis.engine.flags import MIN_NEIGHBOURS, compute_work_deficit, find_low_firings
from diagnosis.engine.follower import ToothFollower
from diagnosis.engine.wheel import CYCLE_RAD, RecordArray, join_records
from evrig_core.arrays import Float64Array
from evrig_core.units import RAD_S_PER_RPM

# The analysed firings that calibrate the screen, and must pass it too, in units of the neighbours
# on one side of a firing. They cover the delay with which an interruption is recognised.
MIN_HISTORY, MAX_HISTORY = 2, 4
MARGIN = 0.75  # fraction of a threshold of the analysis at which the screening ends
MIN_MISFIRE_MARGIN = 1.1  # of a deficit over the limit, for the screen to flag it
MAX_LEVEL_RANGE = 0.7  # of the work while misfires disturb the load; a total misfire gives 1
MAX_SPEED_RATIO = 1.4  # the calibration is not extrapolated further
MIN_AMBIGUOUS_CYCLES = 50  # in a shorter window, more cycles may soon resolve an ambiguity
STEADY_STATUSES = (
    FiringStatus.EVALUATED,
    FiringStatus.ROUGH_RUNNING,
    FiringStatus.RUNOUT_OR_PAIR,
    FiringStatus.COMBUSTION_UNCONFIRMED,
)
FILTER_WEIGHTS = np.repeat([-0.25, 0.25], 4)  # of the times that give a speed in AngleDomainEnergy


class FiringScreen:
    """Extends the firings and revolutions of an analysis while the engine's state is unchanged.

    It lasts for as many cycles as were analysed, and at most WINDOW_CYCLES, which bounds the delay
    of a change too gradual to end it. Create it with `from_analysis`, and feed its `follower`.
    """

    def __init__(
        self,
        detector: MisfireDetector,
        calibration: Calibration,
        follower: ToothFollower,
        positions: list[int],
    ) -> None:
        self._detector, self._calibration, self.follower = detector, calibration, follower
        self._cylinders = count = int(calibration.firings["cylinders"][-1])
        self._width, self._interval_rad = max(count, MIN_NEIGHBOURS), CYCLE_RAD / count
        spans = (follower.angle_rad[[0, -1]] - calibration.centre_rad) / self._interval_rad
        covered = int(-spans[0] - 1)
        self._history = history = min(covered, MAX_HISTORY * self._width, calibration.work.size)
        offsets = np.arange(1 - history, int(spans[1]) + 1)  # from the last analysed firing
        ends_rad = (
            calibration.centre_rad + (np.append(-history, offsets) + 0.5) * self._interval_rad
        )
        span, step_rad = get_averaging_span(count), self._interval_rad / STEPS
        steps = np.add.outer([-span / 2, span / 2], np.arange(4) - 1.5).ravel()
        self._filter_rad, self._span_rad = np.add.outer(ends_rad, steps * step_rad), span * step_rad
        self._tdc_rad = calibration.tdc_rad + offsets * self._interval_rad
        self._rows = calibration.firings.take(-1 - -offsets % count)
        self._is_reported = np.isin(self._rows["position"], positions)
        self._firings = NO_FIRINGS
        self._work_errors: Float64Array | None = None

    @classmethod
    def from_analysis(
        cls, detector: MisfireDetector, edge_detector: EdgeDetector, edge: str, positions: list[int]
    ) -> Self | None:
        """Create the screen that continues an analysis, or None if its state is not steady.

        `detector` made the analysis from the `edge` direction of `edge_detector`, which has not
        been fed since. `positions` are those in the firing order that are reported as misfiring.
        """
        if (calibration := detector.calibration) is None:
            return None
        firings = calibration.firings
        width = max(int(firings["cylinders"][-1]), MIN_NEIGHBOURS)
        recent = firings[-MAX_HISTORY * width - 2 :]
        statuses = set(recent["status"][~recent["misfired"]].tolist())
        is_young = calibration.cycle_count < MIN_AMBIGUOUS_CYCLES
        if len(statuses) != 1 or not statuses <= set(STEADY_STATUSES[: 1 if is_young else None]):
            return None
        teeth = detector.teeth[detector.teeth["time_s"].searchsorted(recent["time_s"][0]) :]
        cycle_count = min(calibration.cycle_count, WINDOW_CYCLES)
        follower = ToothFollower.from_teeth(detector.wheel, edge_detector, edge, teeth, cycle_count)
        if follower is None or follower.times_s[0] > recent["time_s"][-MIN_HISTORY * width :][0]:
            return None
        screen = cls(detector, calibration, follower, positions)
        screen._rows["status"] = statuses.pop()
        return screen if screen._history > MIN_HISTORY * width else None

    @property
    def added_count(self) -> int:
        """The number of firings measured after the end of the analysis."""
        return self._firings.size - self._width

    def confirm_state(self) -> bool:
        """Measure the new firings, and return whether they all continue the analysed state."""
        rows = self._measure_firings() if self.follower.confirm_sync() else None
        if rows is not None:
            # The last firings of the analysis had no later neighbours, so they are replaced.
            self._firings = rows[self._history - self._width :]
        return rows is not None

    def extend_tables(
        self, firings: RecordArray, revolutions: RecordArray
    ) -> tuple[RecordArray, RecordArray]:
        """Return the tables of the analysis, continued with what `confirm_state` has measured."""
        return (
            join_records([firings[: -self._width], self._firings]),
            join_records([revolutions, self.follower.find_revolutions()]),
        )

    def _measure_firings(self) -> RecordArray | None:
        """Return the firings from the start of the history, or None if one needs the analysis."""
        calibration, thresholds = self._calibration, self._detector.thresholds
        edges_s = self.follower.times_s
        angle_rad = self.follower.angle_rad[: edges_s.size]
        count = int(self._filter_rad[:, -1].searchsorted(angle_rad[-1])) - 1
        if count < self._history:
            return None
        times_s = np.interp(self._filter_rad[: count + 1], angle_rad, edges_s)
        energy = (self._span_rad / (times_s @ FILTER_WEIGHTS)) ** 2 / 2
        gains = energy[1:] - energy[:-1]
        if self._work_errors is None:
            self._work_errors = self._estimate_work_errors(gains, energy[1:])
        work = (gains - self._work_errors[:count] * energy[1:]) / calibration.reference
        deficits = compute_work_deficit(work, self._cylinders)
        misfired = find_low_firings(deficits, MARGIN * calibration.limit)
        is_known = self._is_reported[:count] & (deficits > MIN_MISFIRE_MARGIN * calibration.limit)
        levels = work + deficits
        max_range = MARGIN * thresholds.min_interruption_deficit
        min_energy = max(
            (thresholds.min_rpm * RAD_S_PER_RPM) ** 2 / 2, energy.max() / MAX_SPEED_RATIO**2
        )
        if (
            (misfired > is_known).any()
            or levels.max() - levels.min() > (MAX_LEVEL_RANGE if misfired.any() else max_range)
            or energy.min() < min_energy
            or self._is_unfired(times_s[-self._width :])
        ):
            return None
        rows = self._rows[:count].copy()
        rows["time_s"] = np.interp(self._tdc_rad[:count], angle_rad, edges_s)
        rows["lost"], rows["misfired"] = deficits, misfired
        rows["status"][misfired] = FiringStatus.EVALUATED
        return rows

    def _estimate_work_errors(self, gains: Float64Array, energy: Float64Array) -> Float64Array:
        """Return each firing's spurious work over its kinetic energy, from the analysed firings.

        Tooth errors, runout and the fixed trigger levels are errors of angle that repeat every
        cycle, so their spurious work is proportional to the energy.
        """
        history, indices = self._history, np.arange(self._rows.size) % self._cylinders
        ratios = (gains[:history] - self._calibration.work[-history:]) / energy[:history]
        means = np.bincount(indices[:history], ratios) / np.bincount(indices[:history])
        return np.asarray(means[indices])

    def _is_unfired(self, times_s: Float64Array) -> bool:
        """Return whether the optional channels show a fuel cut or little work at `times_s`."""
        detector = self._detector
        if detector.auxiliary.is_empty:
            return False
        point = detector.auxiliary.compute_means(times_s.reshape(1, -1))
        brake_pa = compute_brake_pressure(np.zeros(1), point, detector.nameplate)
        ratio = compute_combustion_ratio(brake_pa, point)[0]
        return bool(point.fuel[0] < MIN_FUEL or ratio < detector.thresholds.min_combustion_ratio)
