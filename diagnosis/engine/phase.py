"""The phase of the decoded angle within the four-stroke cycle."""

import numpy as np

from diagnosis.engine.statistics import compute_median
from diagnosis.engine.wheel import CYCLE_RAD, REVOLUTION_RAD, TriggerWheel
from evrig_core.arrays import Float64Array
from recordings.nameplate import Nameplate

CAM_PHASER_RANGE_RAD = np.radians(65)
CAM_TOLERANCE_RAD = np.radians(12)  # a cam with several pulses matches several phases beyond this
MIN_CAM_INLIER_FRACTION = 0.9
MAX_CAM_MATCH_RATIO = 0.25  # matches of any other phase, relative to the best phase


def compute_cam_angles(
    cam_s: Float64Array, times_s: Float64Array, angle_rad: Float64Array
) -> Float64Array:
    """Return the crank angles [rad] of the cam edges that lie within one sync segment."""
    return np.interp(cam_s[slice(*cam_s.searchsorted(times_s[[0, -1]]))], times_s, angle_rad)


def find_cam_pulse_angle(cam_rad: Float64Array, cycle_count: float) -> float | None:
    """Return the angle [rad] of the cam pulse, or None unless there is one pulse per cycle."""
    if not cam_rad.size:
        return None
    mean_rad = 2 * float(np.angle(np.exp(0.5j * cam_rad).sum()))
    offsets_rad = _wrap_angle(cam_rad - mean_rad)
    is_inlier = np.abs(offsets_rad) < CAM_PHASER_RANGE_RAD
    match_count = np.unique(np.rint((cam_rad[is_inlier] - mean_rad) / CYCLE_RAD)).size
    if is_inlier.mean() < MIN_CAM_INLIER_FRACTION or match_count < cycle_count / 2:
        return None
    return mean_rad + compute_median(offsets_rad)


def find_tdc_candidates(
    nameplate: Nameplate, wheel: TriggerWheel, cam_rad: Float64Array, cycle_count: float
) -> Float64Array:
    """Return the possible angles [rad] in the cycle of cylinder 1's firing top dead centre.

    A single angle determines the cylinder numbers. An empty result means that any is possible.
    """
    pulse_rad = find_cam_pulse_angle(cam_rad, cycle_count)
    if nameplate.tdc_deg is None or wheel.pattern_size == 1 < wheel.tooth_count:
        if nameplate.cam_deg is None or pulse_rad is None:
            return np.empty(0)
        return np.array([(pulse_rad - np.radians(nameplate.cam_deg)) % CYCLE_RAD])
    period_rad = REVOLUTION_RAD / wheel.pattern_count
    tdcs_rad = np.radians(nameplate.tdc_deg) + period_rad * np.arange(2 * wheel.pattern_count)
    tdcs_rad %= CYCLE_RAD
    if nameplate.cam_deg is not None:
        expected_rad = tdcs_rad[:, None] + np.radians(nameplate.cam_deg)
        errors_rad = np.abs(_wrap_angle(cam_rad - expected_rad))
        wide_rad = [] if pulse_rad is None else [min(CAM_PHASER_RANGE_RAD, period_rad / 3)]
        for tolerance_rad in [CAM_TOLERANCE_RAD, *wide_rad]:
            counts = np.count_nonzero(errors_rad < tolerance_rad, axis=1)
            matches = counts > MAX_CAM_MATCH_RATIO * counts.max()
            if matches.sum() == 1 and counts.max() >= cycle_count / 2:
                return np.asarray(tdcs_rad[matches])
    return np.asarray(tdcs_rad)


def _wrap_angle(angle_rad: Float64Array) -> Float64Array:
    """Wrap angles to within one revolution of 0."""
    return np.asarray((angle_rad + REVOLUTION_RAD) % CYCLE_RAD - REVOLUTION_RAD)
