"""Toothed wheels on a shaft, and the edge times and voltages of their pickups.

Each output of a kernel depends only on its own inputs, so no sample depends on the block size.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from evrig_core.arrays import Float32Array, Float64Array, IntArray
from simulator.faults import DoubledTooth, FaultList, ToothFault

LOGIC_LEVEL_V = 5.0
RISE_TIME_SAMPLES = 2
MIN_JITTER_RAD_S = 0.5  # bounds the jitter in time, which is inversely proportional to speed
FLUX_RADIUS = 4.5  # in tooth widths; beyond it a tooth gives under 0.04 % of its peak voltage

type History = tuple[Float64Array, Float64Array, int, float]  # the fields of a ShaftHistory

compile_kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath={"arcp"})


@compile_kernel
def _interpolate_crossings(history: History, targets: Float64Array) -> Any:
    """Return the times and speeds at `targets`, by cubic Hermite interpolation of time in angle."""
    angles, speeds, first_step, step_s = history
    times_s, target_speeds, i = np.empty(targets.size), np.empty(targets.size), 0
    for k in range(targets.size):
        while angles[i + 1] <= targets[k]:
            i += 1
        increment = angles[i + 1] - angles[i]
        x = (targets[k] - angles[i]) / increment
        start_slope = increment / (speeds[i] * step_s) - 1
        end_slope = increment / (speeds[i + 1] * step_s) - 1
        fraction = x + x * (1 - x) * ((1 - x) * start_slope - x * end_slope)
        fraction = fraction if 0 <= fraction <= 1 else x  # the cubic overshoots next to a stop
        times_s[k] = (i + first_step + fraction) * step_s
        target_speeds[k] = speeds[i] + x * (speeds[i + 1] - speeds[i])
    return times_s, target_speeds


@compile_kernel
def _interpolate_shaft(history: History, first_sample: int, count: int, rate_hz: float) -> Any:
    """Return the shaft's angle and speed at `count` samples from `first_sample` on."""
    (angles, speeds, first_step, step_s), output = history, np.empty((2, count))
    steps_per_sample = 1 / (rate_hz * step_s)
    for n in range(output.shape[1]):
        position = (first_sample + n) * steps_per_sample
        step = math.floor(position)
        i, x = np.uint64(step - first_step), position - step
        speed = speeds[i] + x * (speeds[i + np.uint64(1)] - speeds[i])
        output[0, n], output[1, n] = angles[i] + x * step_s * (speeds[i] + speed) / 2, speed
    return output


@compile_kernel
def _find_sample(angles: Float64Array, angle: float, guess: int) -> int:
    """Return the index of the first of the ascending `angles` that is at least `angle`."""
    while guess > 0 and angles[guess - 1] >= angle:
        guess -= 1
    for stride in 16, 1:
        while guess + stride <= angles.size and angles[guess + stride - 1] < angle:
            guess += stride
    return guess


@compile_kernel
def _sum_reluctance_pulses(shaft: Float64Array, pulses: Float64Array, gain: float) -> Float32Array:
    """Return the rate of change of the teeth's Gaussian flux, with a peak of `gain` × speed."""
    output, start, stop, f32 = np.zeros(shaft.shape[1], np.float32), 0, 0, np.float32
    for k in range(pulses.shape[1]):
        centre, width = pulses[1, k], pulses[2, k]
        start = _find_sample(shaft[0], centre - FLUX_RADIUS * width, start)
        stop = _find_sample(shaft[0], centre + FLUX_RADIUS * width, stop)
        for n in range(np.uint64(start), np.uint64(stop)):
            # exp((1 - x²)/2) as the 16th power of a Taylor series, which LLVM can vectorise.
            x = f32((centre - shaft[0, n]) / width)
            u = (f32(1) - x * x) * f32(1 / 32)
            root = f32(1) + u * (f32(1) + u * (f32(1 / 2) + u * (f32(1 / 6) + u * f32(1 / 24))))
            for _ in range(4):
                root *= root
            output[n] += x * root * f32(gain * shaft[1, n])
    return output


@compile_kernel
def _sum_logic_pulses(shaft: Float64Array, pulses: Float64Array, rise_s: float) -> Float32Array:
    """Return pulses of `LOGIC_LEVEL_V`. Their linear edges preserve the timing between samples."""
    output, stop = np.zeros(shaft.shape[1], np.float32), 0
    for k in range(pulses.shape[1]):
        start = _find_sample(shaft[0], pulses[1, k], stop)
        stop = _find_sample(shaft[0], pulses[1, k] + pulses[2, k], start)
        for n in range(max(start - 2, 0), min(stop + 2, output.size)):
            angle = shaft[0, n] - pulses[1, k]
            level = min(angle, pulses[2, k] - angle) / (rise_s * shaft[1, n]) + 0.5
            output[n] = max(output[n], LOGIC_LEVEL_V * min(level, 1.0))
    return output


@compile_kernel
def _list_passed_teeth(
    angles: Float64Array, period: float, first_index: int, stop_angle: float
) -> Float64Array:
    """Return the cumulative angles below `stop_angle` of the teeth from `first_index` on."""
    period_count = math.floor((stop_angle - angles[0]) / period) + 2
    passed = np.empty(max(period_count * angles.size - first_index, 0))
    for k in range(passed.size):
        revolution, tooth = divmod(first_index + k, angles.size)
        passed[k] = revolution * period + angles[tooth]
        if passed[k] >= stop_angle:
            return passed[:k]
    return passed


class ShaftHistory:
    """The recent angles [rad] and speeds [rad/s] of a shaft, at intervals of `step_s`."""

    def __init__(self, first_step: int, step_s: float, angle: float, speed: float) -> None:
        self.first_step, self.step_s = first_step, step_s
        self.angles, self.speeds = np.array([angle]), np.array([speed])
        self._cache: tuple[range, Float64Array] | None = None

    def append_steps(self, angles: Float64Array, speeds: Float64Array) -> None:
        self.angles = np.concatenate([self.angles, angles])
        self.speeds = np.concatenate([self.speeds, speeds])

    def discard_before(self, time_s: float) -> None:
        count = max(math.floor(time_s / self.step_s) - 2 - self.first_step, 0)
        self.angles, self.speeds = self.angles[count:], self.speeds[count:]
        self.first_step += count

    def resample_motion(self, samples: range, rate_hz: float) -> Float64Array:
        """Return the angle and speed at `samples`, shape (2, sample). Pickups share the result."""
        if not self._cache or self._cache[0] != samples:
            assert samples.stop / rate_hz / self.step_s < self.first_step + self.angles.size - 1
            history = self.angles, self.speeds, self.first_step, self.step_s
            self._cache = samples, _interpolate_shaft(history, samples.start, len(samples), rate_hz)
        return self._cache[1]

    def find_crossings(self, angles: Float64Array) -> Any:
        """Return the times and speeds at which the shaft reaches the ascending `angles`."""
        assert not angles.size or self.angles[0] <= angles[0] <= angles[-1] < self.angles[-1]
        history = self.angles, self.speeds, self.first_step, self.step_s
        return _interpolate_crossings(history, angles)


class Teeth(NamedTuple):
    """A toothed wheel and its sensor. All angles are in radians."""

    angles: Float64Array  # ascending, within one `period`
    period: float
    pitch: float
    width: float
    jitter: float  # rms
    volts_per_rad_s: float | None = None  # of a reluctance pickup; None for a logic sensor


class Pickup:
    """A sensor that gives one pulse per passing tooth."""

    def __init__(
        self,
        teeth: Teeth,
        shaft: ShaftHistory,
        timer_hz: float,
        rng: np.random.Generator,
        faults: FaultList,
    ) -> None:
        self._teeth, self._shaft, self._timer_hz = teeth, shaft, timer_hz
        self._rng, self._faults = rng, faults
        # The cumulative index of the next tooth; the first is at the start of a period.
        period_count = math.floor((shaft.angles[0] - teeth.angles[0]) / teeth.period) + 1
        self._next_index = period_count * teeth.angles.size
        self._pulses = np.empty((3, 0))  # rows: time, angle and width

    def update_pulses(self) -> None:
        """Add the teeth that have passed since the last call, and drop the obsolete pulses."""
        teeth, shaft, first_index = self._teeth, self._shaft, self._next_index
        angles = _list_passed_teeth(teeth.angles, teeth.period, first_index, shaft.angles[-1])
        if not angles.size:
            return
        self._next_index += angles.size
        times_s, speeds = shaft.find_crossings(angles)
        speeds = np.maximum(speeds, MIN_JITTER_RAD_S)
        jitter = teeth.jitter * self._rng.standard_normal(angles.size)
        pulses = np.empty((3, angles.size))
        pulses[0], pulses[1], pulses[2] = times_s + jitter / speeds, angles + jitter, teeth.width
        if self._faults.select_by_type(ToothFault):
            numbers = np.arange(first_index, self._next_index) % teeth.angles.size + 1
            pulses = self._apply_faults(pulses, numbers, speeds)
        oldest_angle = shaft.angles[0] - teeth.period - FLUX_RADIUS * teeth.width
        stale_count = self._pulses[1].searchsorted(oldest_angle)
        self._pulses = np.concatenate([self._pulses[:, stale_count:], pulses], axis=1)

    def _apply_faults(
        self, pulses: Float64Array, tooth_numbers: IntArray, speeds: Float64Array
    ) -> Float64Array:
        """Return `pulses` without the missed teeth and with the spurious pulses."""
        is_present = np.tile([True, False], (tooth_numbers.size, 1))  # columns: true, spurious
        for fault in self._faults.select_by_type(ToothFault):
            spec, is_affected = fault.spec, fault.is_active(pulses[0])
            if spec.tooth:
                is_affected &= tooth_numbers == spec.tooth
            default = 1.0 if spec.tooth else 0.002
            probability = default if spec.probability is None else spec.probability
            is_affected[is_affected] = fault.rng.random(is_affected.sum()) < probability
            is_doubled = isinstance(spec, DoubledTooth)
            is_present[is_affected, int(is_doubled)] = is_doubled
        delay = self._teeth.pitch / 2
        # A reluctance pickup has an extra zero crossing only for a pulse narrower than a tooth.
        widths = pulses[2] / (4 if self._teeth.volts_per_rad_s else 1)
        spurious_pulses = np.array([pulses[0] + delay / speeds, pulses[1] + delay, widths])
        return np.stack([pulses, spurious_pulses], axis=2)[:, is_present]

    def get_edges(self, start_s: float, stop_s: float) -> Float64Array:
        """Return the edge times in [start_s, stop_s), rounded to the timer's resolution."""
        times_s: Float64Array = self._pulses[0]
        if self._timer_hz:
            times_s = np.rint(times_s * self._timer_hz) / self._timer_hz
        return np.sort(times_s[(start_s <= times_s) & (times_s < stop_s)])

    def compute_voltage(self, samples: range, rate_hz: float) -> Float32Array:
        """Return the sensor's voltage at the sample indices `samples`."""
        shaft, gain = self._shaft.resample_motion(samples, rate_hz), self._teeth.volts_per_rad_s
        pulses = np.ascontiguousarray(self._pulses)
        if gain:
            return _sum_reluctance_pulses(shaft, pulses, gain)
        return _sum_logic_pulses(shaft, pulses, RISE_TIME_SAMPLES / rate_hz)
