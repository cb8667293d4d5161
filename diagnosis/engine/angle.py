"""Crank angle against time, and speed against angle."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from diagnosis.engine.decoder import CrankDecoder, DecodedSegment, split_sync_segments
from diagnosis.engine.detector import MisfireDetector
from diagnosis.engine.generator import CurrentEncoder
from diagnosis.engine.phase import compute_cam_angles, find_tdc_candidates
from diagnosis.engine.revolutions import find_revolutions, find_wheel_mismatch
from diagnosis.engine.runout import compute_runout_errors
from diagnosis.engine.thresholds import MisfireThresholds
from diagnosis.engine.wheel import CYCLE_RAD, RecordArray
from evrig_core.arrays import Float64Array, IntArray
from evrig_core.errors import InputError
from evrig_core.units import RAD_S_PER_RPM
from recordings.recording import Recording

SHORT_SEGMENT_CYCLES = 3


@dataclass(frozen=True, slots=True, eq=False)
class CrankAngle:
    """The unwrapped crank angle at each tooth, corrected for the trigger wheel's errors.

    Attributes
    ----------
    times_s, angle_rad : ndarray, shape (tooth_count,)
        Time [s] and angle [rad] of each tooth.
    run : ndarray of int, shape (tooth_count,)
        Index of each tooth's sync segment. The angle skips an unknown number of revolutions
        between segments, so do not interpolate across them.
    phased : bool
        If true, the angle is 0 modulo 4π at the firing top dead centre of cylinder 1. Otherwise
        it is 0 modulo 2π at the reference tooth.
    """

    times_s: Float64Array
    angle_rad: Float64Array
    run: IntArray
    phased: bool

    @property
    def lost_s(self) -> Float64Array:
        """The start and stop time [s] of each interval without sync, with shape (n, 2)."""
        return self.times_s[np.add.outer(np.flatnonzero(np.diff(self.run)), [0, 1])]

    def speed(self) -> tuple[Float64Array, Float64Array]:
        """Compute the speed between consecutive teeth.

        Returns
        -------
        angle_rad, rpm : ndarray, shape (tooth_count - 1,)
            Angle [rad] midway between the teeth, and speed [rpm], which is NaN without sync.
        """
        rpm = np.diff(self.angle_rad) / np.diff(self.times_s) / RAD_S_PER_RPM
        rpm[np.diff(self.run) > 0] = np.nan
        return (self.angle_rad[1:] + self.angle_rad[:-1]) / 2, rpm


def crank_angle(recording: Recording) -> CrankAngle:
    """Decode the crank channel of a recording.

    Parameters
    ----------
    recording : Recording
        Its nameplate must set `wheel` or `generator_pole_pairs`. With `cam` and `cam_deg`, the
        result is phased.

    Returns
    -------
    CrankAngle

    Raises
    ------
    InputError
        If the channel does not contain one complete revolution of that wheel.
    """
    if recording.nameplate.generator_pole_pairs:
        encoder = CurrentEncoder(recording.nameplate)
        recording = replace(encoder.convert_block(recording), nameplate=encoder.nameplate)
    decoder = CrankDecoder(recording.nameplate)
    wheel, segments = decoder.wheel, [*decoder.feed(recording), *decoder.copy_and_flush()[1]]
    teeth, cam_s = (np.concatenate(parts) for parts in zip(*segments, strict=True))
    revolutions = find_revolutions(teeth, wheel)[0]
    if reason := find_wheel_mismatch(revolutions, wheel):
        message = f"the crank signal does not fit wheel = {wheel.name!r}: {reason}"
        raise InputError(message, parameters=("wheel",))
    teeth, pairs = teeth[np.isin(teeth["sync_segment"], revolutions["sync_segment"])], []
    for segment in split_sync_segments(teeth):
        detector = MisfireDetector(recording.nameplate, wheel, MisfireThresholds())
        detector.feed(DecodedSegment(segment, cam_s))
        pairs.append((segment, detector.copy_and_flush()[0]))
    return build_crank_angle(pairs, cam_s)


def build_crank_angle(
    segments: list[tuple[RecordArray, MisfireDetector]], cam_s: Float64Array
) -> CrankAngle:
    """Join sync segments of teeth, each with the detector that has estimated its runout."""
    parts = []
    for teeth, detector in segments:
        wheel, runout = detector.wheel, detector.runout
        errors_rad = wheel.estimate_tooth_errors(teeth)[0]
        if runout and runout.is_trusted and detector.cylinders:
            errors_rad += compute_runout_errors(runout.ratio, detector.cylinders, wheel)
        times_s, angle_rad = teeth["time_s"], wheel.compute_angles(teeth["tooth"], errors_rad)
        cycle_count = np.ptp(angle_rad) / CYCLE_RAD
        cam_rad = compute_cam_angles(cam_s, times_s, angle_rad)
        tdcs_rad = find_tdc_candidates(detector.nameplate, wheel, cam_rad, cycle_count)
        parts.append((times_s, angle_rad, tdcs_rad, cycle_count))
    # A short segment without a cam pulse is dropped, so that the others stay phased.
    kept = [part for part in parts if part[2].size == 1 or part[3] > SHORT_SEGMENT_CYCLES]
    phased = bool(kept) and all(part[2].size == 1 for part in kept)
    parts = kept if phased else parts
    angles = [angle_rad - (tdcs_rad[0] if phased else 0) for _, angle_rad, tdcs_rad, _ in parts]
    for previous_rad, angle_rad in pairwise(angles):
        angle_rad += CYCLE_RAD * np.ceil((previous_rad[-1] - angle_rad[0]) / CYCLE_RAD + 1e-9)
    times_s = np.concatenate([part[0] for part in parts])
    indices = np.repeat(np.arange(len(angles)), [part.size for part in angles])
    return CrankAngle(times_s, np.concatenate(angles), indices, phased)
