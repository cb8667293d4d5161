"""A crankshaft trigger wheel: its nominal geometry, and estimates of its tooth errors."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diagnosis.engine.statistics import MAD_PER_SIGMA, compute_median
from evrig_core.arrays import BoolArray, Float64Array, IntArray
from recordings.nameplate.engine import parse_tooth_angles_deg

type RecordArray = NDArray[Any]  # a one-dimensional structured array

REVOLUTION_RAD = math.tau
CYCLE_RAD = 2 * REVOLUTION_RAD
TOOTH_ERROR_RAD = math.radians(0.03)  # rms, of a machined tooth
GAP_ERROR_RAD = math.radians(0.67)  # a gap distorts the magnetic field at the adjacent teeth
MIN_FINE_TEETH = 20  # with fewer, tooth errors cannot be separated from the crankshaft's motion
MAX_MOTION_ORDER = 14  # a flywheel has no measurable motion above this order
MOTION_RAD = math.radians(3)  # prior rms of order 1 of that motion; it falls with the order squared
STATISTICS_REVOLUTIONS = 40  # enough for a median of timing errors


class TriggerWheel:
    """The geometry of a nameplate's `wheel`. Tooth numbers count on from the reference tooth.

    The pattern of steps has `pattern_size` teeth, and occurs `pattern_count` times a revolution.
    `gap_sizes[k]` is the number of teeth omitted after tooth k.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.angles_rad = np.radians(parse_tooth_angles_deg(name))
        self.tooth_count = count = self.angles_rad.size
        self.steps_rad = steps_rad = np.diff(self.angles_rad, append=REVOLUTION_RAD)
        self.pitch_rad = compute_median(steps_rad)
        self.gap_sizes = np.maximum(np.rint(steps_rad / self.pitch_rad) - 1, 0)
        self.pattern_size = next(
            size
            for size in range(1, count + 1)
            if count % size == 0 and np.allclose(steps_rad, np.roll(steps_rad, size), atol=1e-4)
        )
        self.pattern_count = count // self.pattern_size

    def compute_angles(
        self, numbers: IntArray, errors_rad: Float64Array | float = 0.0
    ) -> Float64Array:
        """Return the unwrapped angles [rad] of the teeth with these `numbers`."""
        revolutions = numbers // self.tooth_count  # several times as fast as np.divmod
        indices = numbers - revolutions * self.tooth_count
        return np.asarray(revolutions * REVOLUTION_RAD + (self.angles_rad + errors_rad)[indices])

    def can_resolve_firings(self, cylinders: int) -> bool:
        """Return whether the teeth sample every firing identically, or at least twice each."""
        is_fine = self.steps_rad.max() < 1.01 * CYCLE_RAD / cylinders
        is_symmetric = 2 * self.pattern_count % cylinders == 0
        return is_symmetric or bool(is_fine and self.tooth_count >= 2 * cylinders)

    def can_resolve_pulses(self, cylinders: int) -> bool:
        """Return whether the teeth sample the firing order at least three times a period."""
        return self.tooth_count >= max(1.5 * cylinders, 6)

    def estimate_tooth_errors(self, teeth: RecordArray) -> tuple[Float64Array, float]:
        """Return each tooth's angle error in one sync segment, and the rms of such errors [rad].

        The deviation that repeats every revolution has a smooth part, which may be real motion,
        and a tooth-to-tooth part, which cannot be. Only the latter is returned, so that a misfire
        is never corrected away.
        """
        count, numbers = self.tooth_count, teeth["tooth"]
        first, last = -(-numbers[0] // count), numbers[-1] // count
        if count < MIN_FINE_TEETH or last - first < 2:
            return np.zeros(count), 3 * TOOTH_ERROR_RAD
        times_s = np.interp(
            self.compute_angles(np.arange(first * count, last * count + 1)),
            self.compute_angles(numbers),
            teeth["time_s"],
        )
        periods_s = np.diff(times_s[::count])[:, None]
        fractions = (times_s[:-1].reshape(-1, count) - times_s[:-1:count, None]) / periods_s
        # Real angular ripple falls with the speed squared, so fast revolutions have most weight.
        deviations_rad = np.average(fractions, 0, periods_s[:, 0] ** -4) * REVOLUTION_RAD
        deviations_rad -= self.angles_rad
        near_gap = np.any([np.roll(self.gap_sizes, shift) for shift in range(3)], axis=0)
        orders = np.arange(1, min(count // 3, MAX_MOTION_ORDER) + 1)
        harmonics = np.exp(1j * np.outer(self.angles_rad, orders)) * MOTION_RAD / orders**2
        basis = np.column_stack([np.ones(count), harmonics.real, harmonics.imag])
        sigmas_rad = TOOTH_ERROR_RAD + GAP_ERROR_RAD * near_gap
        errors_rad = _compute_ridge_residual(deviations_rad, basis, sigmas_rad)
        # The fit absorbs about half of the errors' variance.
        rms_rad = 1.4 * np.sqrt(np.mean(errors_rad[~near_gap | near_gap.all()] ** 2))
        if np.abs(errors_rad).max() < 5 * rms_rad:  # the gap does not affect this sensor
            sigmas_rad = np.full(count, TOOTH_ERROR_RAD)
            errors_rad = _compute_ridge_residual(deviations_rad, basis, sigmas_rad)
        limit_rad = self.steps_rad.min() / 3  # keeps the teeth in their order
        return np.clip(errors_rad, -limit_rad, limit_rad), max(float(rms_rad), TOOTH_ERROR_RAD / 3)

    def find_inlier_teeth(self, times_s: Float64Array, angle_rad: Float64Array) -> BoolArray:
        """Return which teeth agree with their neighbours' timing. A spurious edge does not."""
        if self.tooth_count < MIN_FINE_TEETH:
            return np.ones(times_s.size, bool)
        weights = (times_s[1:-1] - times_s[:-2]) / (times_s[2:] - times_s[:-2])
        spans_rad = angle_rad[2:] - angle_rad[:-2]
        errors_rad = np.abs(angle_rad[:-2] + weights * spans_rad - angle_rad[1:-1])
        median_rad = compute_median(errors_rad[: STATISTICS_REVOLUTIONS * self.tooth_count])
        is_inlier = errors_rad < np.maximum(10 * median_rad, 0.02 * spans_rad)
        return np.concatenate([[True], is_inlier, [True]])

    def estimate_jitter_rad(self, teeth: RecordArray) -> float:
        """Return the rms random error of one tooth's angle [rad].

        For a coarse wheel this is an upper bound, which includes the variation of the motion.
        """
        lag = 2 * self.tooth_count
        intervals_s = np.diff(teeth["time_s"][: STATISTICS_REVOLUTIONS * self.tooth_count])
        # Differences over a cycle and between teeth remove the motion; their noise gain is √40.
        changes = np.diff(np.log(intervals_s[lag:] / intervals_s[:-lag]), 2)
        return float(compute_median(np.abs(changes)) * self.pitch_rad / MAD_PER_SIGMA / 40**0.5)


def join_records(parts: Sequence[RecordArray]) -> RecordArray:
    """Concatenate arrays of one dtype as raw bytes; NumPy would copy them field by field."""
    return np.frombuffer(bytearray().join([part.view(np.uint8) for part in parts]), parts[0].dtype)


def select_records(records: RecordArray, mask: BoolArray) -> RecordArray:
    """Return `records[mask]`, without copying field by field, and without a copy if all are."""
    return records if mask.all() else records.compress(mask)


def select_records_from(records: RecordArray, start_s: float) -> RecordArray:
    """Return the `records`, which are in time order, whose `time_s` is at least `start_s`."""
    return records[bisect_left(records["time_s"], start_s) :]


def _compute_ridge_residual(
    values: Float64Array, basis: Float64Array, sigmas: Float64Array
) -> Float64Array:
    """Return the residual of a weighted least-squares fit whose coefficients have unit variance."""
    scaled = basis / sigmas[:, None]
    normal = scaled.T @ scaled + np.eye(basis.shape[1])
    return np.asarray(values - basis @ np.linalg.solve(normal, scaled.T @ (values / sigmas)))
