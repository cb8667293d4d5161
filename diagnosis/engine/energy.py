"""The crankshaft's kinetic energy at uniform angles, and its gain over a firing interval.

Energy and work are per unit of inertia, in (rad/s)²: the kinetic energy is ω²/2.
"""

import numpy as np

from diagnosis.engine.statistics import ComplexArray, compute_median, compute_moving_mean
from diagnosis.engine.wheel import CYCLE_RAD
from evrig_core.arrays import BoolArray, Float64Array, IntArray
from evrig_core.units import RAD_S_PER_RPM

STEPS = 24  # per firing interval
MIN_RESONANT_CYLINDERS = 5
SETTLING_CYCLES = 4  # excluded on each side of a lower speed
MIN_GAP_RATIO = 1.7  # a step of this many tooth pitches is a gap


class AngleDomainEnergy:
    """One sync segment in the angle domain. Arrays have one row per firing interval.

    `work` is the energy gain over the interval centred on each step, and NaN where the segment
    does not cover that interval. Compression and piston inertia cancel in it.
    """

    def __init__(
        self, times_s: Float64Array, angle_rad: Float64Array, cylinders: int, min_rpm: float
    ) -> None:
        self.cylinders, self.interval_rad = cylinders, CYCLE_RAD / cylinders
        self.step_rad = self.interval_rad / STEPS
        first, last = np.floor(angle_rad[[0, -1]] / self.interval_rad + 0.5 / STEPS).astype(int)
        self._first_row = first
        self.steps = np.arange(first * STEPS, (last + 1) * STEPS).reshape(-1, STEPS)
        self.angle_rad = self.steps * self.step_rad
        bounds = np.arange((first - 1) * STEPS, (last + 2) * STEPS + 1) - 0.5
        bounds_s = _interpolate_times(bounds * self.step_rad, angle_rad, times_s)
        self.times_s = bounds_s[STEPS : -STEPS - 1].reshape(-1, STEPS)
        speeds = self.step_rad / np.diff(bounds_s[STEPS:-STEPS])
        self.energy = (speeds**2 / 2).reshape(-1, STEPS)
        self.energy[[0, -1]] = self.energy[[1, -2]]  # these rows are only partly covered
        self.speed_squared = 2 * compute_moving_mean(self.energy.mean(axis=1), cylinders)

        # The speed at an interval's end is a mean over `span` steps, between 4-step averages.
        self.span = span = get_averaging_span(cylinders)
        smooth_s = (bounds_s[:-3] + bounds_s[1:-2] + bounds_s[2:-1] + bounds_s[3:]) / 4
        durations_s = smooth_s[span:] - smooth_s[:-span]
        smooth_energy = (span * self.step_rad / durations_s) ** 2 / 2
        gains = smooth_energy[STEPS:] - smooth_energy[:-STEPS]
        self.work = gains[(STEPS - span) // 2 - 1 :][: self.steps.size].reshape(-1, STEPS)

        is_slow = (np.sqrt(self.speed_squared) < min_rpm * RAD_S_PER_RPM).astype(float)
        self.running = compute_moving_mean(is_slow, 2 * SETTLING_CYCLES * cylinders + 1) == 0

    def compute_pulses(self, step: int) -> ComplexArray:
        """Return the torque phasor at the firing order, over the interval centred on `step`.

        A torque impulse gives a phasor of the size of its work, and a constant torque none.
        """
        gains = np.diff(self.energy.ravel(), prepend=np.nan)
        offsets = step + np.arange(-STEPS // 2, STEPS // 2)
        windows = gains.take(np.add.outer(np.arange(0, gains.size, STEPS), offsets), mode="clip")
        return np.asarray(windows @ np.exp(-2j * np.pi * np.arange(STEPS) / STEPS))

    def remove_torsion(self, work: Float64Array, cycles: IntArray) -> Float64Array:
        """Return `work` less the orders above the firing order in its mean over `cycles`.

        A long crankshaft resonates at these orders, and a misfire has almost no work in them.
        """
        if self.cylinders < MIN_RESONANT_CYLINDERS:
            return work
        spectrum = np.fft.rfft(work[cycles].mean(axis=0).ravel())
        spectrum[: self.cylinders] = 0
        return np.asarray(work - np.fft.irfft(spectrum)[self.steps % (STEPS * self.cylinders)])

    def find_complete_cycles(self, is_valid: BoolArray) -> IntArray:
        """Return the rows, [cycle, firing], of each cycle from angle 0 that is valid throughout."""
        is_valid, count = is_valid & np.isfinite(self.work).all(axis=1), self.cylinders
        starts = np.arange(-self._first_row % count, is_valid.size - count + 1, count)
        rows = np.add.outer(starts, np.arange(count))
        return np.asarray(rows[is_valid[rows].all(axis=1)])


def get_averaging_span(cylinders: int) -> int:
    """Return the number of steps over which the speed is averaged.

    A long crankshaft resonates near 1.5 times its firing order, which would alias to a loss in
    every second cylinder. Two thirds of an interval reject that order; half has less crosstalk.
    """
    return 2 * STEPS // 3 if cylinders >= MIN_RESONANT_CYLINDERS else STEPS // 2


def _interpolate_times(
    query_rad: Float64Array, angle_rad: Float64Array, times_s: Float64Array
) -> Float64Array:
    """Interpolate linearly between teeth, and quadratically across a gap to avoid a false pulse."""
    query_s = np.interp(query_rad, angle_rad, times_s, np.nan, np.nan)
    steps_rad = np.diff(angle_rad)
    gaps = np.flatnonzero(steps_rad[2:-2] > MIN_GAP_RATIO * compute_median(steps_rad[:200])) + 2
    if gaps.size:
        x0, x1, x2, x3 = angle_rad[np.add.outer([-2, 0, 1, 3], gaps)]
        t0, t1, t2, t3 = times_s[np.add.outer([-2, 0, 1, 3], gaps)]
        curvature = ((t3 - t2) / (x3 - x2) - (t1 - t0) / (x1 - x0)) / (x3 + x2 - x1 - x0)
        gap = np.maximum(x1.searchsorted(query_rad) - 1, 0)
        query_s -= curvature[gap] * np.maximum((query_rad - x1[gap]) * (x2[gap] - query_rad), 0)
    return query_s
