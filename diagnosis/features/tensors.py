"""An engine recording resampled by crank angle: cycles, and the misfire paper's tensors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.ndimage import gaussian_filter1d

from diagnosis.features.windows import UnusableRecordingError, flag_invalid_windows
from evrig_core.arrays import BoolArray, Float64Array, IntArray
from evrig_core.errors import InputError
from evrig_core.intervals import find_true_runs
from recordings.channels import Sampled
from recordings.recording import Recording
lazy from diagnosis.engine import CrankAngle, crank_angle

PAPER_CHANNELS = ("crank_speed", "crank_acceleration", "piston_force", "bearing_force")
PAPER_POINT_COUNT = 501
PAPER_CYCLE_COUNT = 31
TOOTH_SPEED = "tooth_speed"
CYCLE_RAD = 2 * math.tau
SMOOTHING_RAD = math.radians(24)  # passes the firing orders and attenuates tooth errors
RIPPLE_FLOOR = 100.0  # rad²/s², RMS: a fifth of the ripple of a misfire in a 1.5 litre engine
MAX_SPEED_RATIO = 2.0  # within one cycle; more indicates a missed tooth or a stall


class EngineCycles(NamedTuple):
    """Engine cycles resampled by crank angle.

    Attributes
    ----------
    values : ndarray, cycles × channels × points
        From 0 to 720° after the firing TDC of cylinder 1. A cycle with invalid samples is all NaN.
    starts_s, stops_s : ndarray, cycles
        Bounds of each cycle [s].
    channels : tuple of str
    """

    values: Float64Array
    starts_s: Float64Array
    stops_s: Float64Array
    channels: tuple[str, ...]

    @property
    def clean(self) -> BoolArray:
        """Whether each cycle is valid."""
        return np.asarray(np.isfinite(self.values[:, 0, 0]))

    def runs(self, length: int) -> IntArray:
        """Group valid, consecutive cycles, using each at most once.

        Parameters
        ----------
        length : int
            Cycles per group.

        Returns
        -------
        ndarray, n × length
            Cycle indices.
        """
        starts = [*range(a, b - length + 1, length) for a, b in find_true_runs(self.clean)]
        return np.array(starts, dtype=np.int64)[:, None] + np.arange(length)

    def tensors(self, length: int) -> Float64Array:
        """Stack the groups of `runs` as tensors, without normalising them.

        Parameters
        ----------
        length : int
            Cycles per tensor.

        Returns
        -------
        ndarray, n × channels × points × length
        """
        return self.values[self.runs(length)].transpose(0, 2, 3, 1)


def find_paper_channels(recording: Recording) -> tuple[str, ...]:
    """Return `PAPER_CHANNELS` if the recording has all four, and otherwise an empty tuple."""
    has_all = all(isinstance(recording.channels.get(name), Sampled) for name in PAPER_CHANNELS)
    return PAPER_CHANNELS if has_all else ()


def engine_cycles(
    recording: Recording,
    channels: Sequence[str] | None = None,
    *,
    points: int = PAPER_POINT_COUNT,
    angle: CrankAngle | None = None,
) -> EngineCycles:
    """Resample each complete engine cycle at equally spaced crank angles.

    Parameters
    ----------
    recording : Recording
    channels : sequence of str, optional
        Sampled channels, or `tooth_speed` [rad/s] and `tooth_acceleration` [rad/s²], which are
        derived from the crank sensor. By default the paper's four, or else `tooth_speed`.
    points : int
        Angles per cycle, both ends included; at least 9.
    angle : CrankAngle, optional
        The result of `crank_angle(recording)`, to avoid decoding again.

    Returns
    -------
    EngineCycles

    Raises
    ------
    InputError
        If a channel is missing or not sampled, or the cylinder phase cannot be determined.
    """
    if points < 9:
        raise InputError(f"points must be at least 9, got {points}")
    names = tuple(channels or find_paper_channels(recording) or [TOOTH_SPEED])
    angle = angle or crank_angle(recording)
    if not angle.phased:
        message = "the cylinder phase needs a cam signal, and tdc_deg and cam_deg in the nameplate"
        raise UnusableRecordingError(message)
    first = math.ceil(angle.angle_rad[0] / CYCLE_RAD)
    cycle_count = max(math.floor(angle.angle_rad[-1] / CYCLE_RAD) - first, 0)
    step_rad = CYCLE_RAD / (points - 1)
    grid = np.arange(cycle_count)[:, None] * (points - 1) + np.arange(points)
    grid_rad = first * CYCLE_RAD + step_rad * np.arange(cycle_count * (points - 1) + 1)
    times_s = np.interp(grid_rad, angle.angle_rad, angle.times_s)
    starts_s, stops_s = times_s[grid[:, 0]], times_s[grid[:, -1]]
    values = np.empty((cycle_count, len(names), points))
    if cycle_count:
        for index, name in enumerate(names):
            values[:, index] = _resample_channel(recording, name, times_s, step_rad)[grid]
        used = [*names, *recording.nameplate.channel, *filter(None, [recording.nameplate.cam])]
        is_invalid = flag_invalid_windows(recording, used, starts_s, stops_s)
        periods_s = np.gradient(times_s)[grid]
        is_invalid |= ~(periods_s.max(axis=1) < MAX_SPEED_RATIO * periods_s.min(axis=1))
        for ends_rad in np.interp(angle.lost_s, angle.times_s, angle.angle_rad):
            # Smoothing spreads a loss of sync into the neighbouring cycles.
            before, after = (ends_rad + 4 * SMOOTHING_RAD * np.array([-1, 1])) // CYCLE_RAD - first
            is_invalid[max(int(before), 0) : max(int(after) + 1, 0)] = True
        values[is_invalid | ~np.isfinite(values).all(axis=(1, 2))] = np.nan
    return EngineCycles(values, starts_s, stops_s, names)


def _resample_channel(
    recording: Recording, name: str, times_s: Float64Array, step_rad: float
) -> Float64Array:
    """Return a channel at `times_s`, which are `step_rad` apart; NaN outside its time span."""
    if name in (TOOTH_SPEED, "tooth_acceleration") and name not in recording.channels:
        inverse_speed = np.gradient(times_s, step_rad)
        smoothed = gaussian_filter1d(inverse_speed, SMOOTHING_RAD / step_rad, mode="nearest")
        speed = 1 / np.maximum(smoothed, 1e-12)
        return np.asarray(speed if name == TOOTH_SPEED else speed * np.gradient(speed, step_rad))
    if not isinstance(channel := recording[name], Sampled):
        raise InputError(f"channel {name!r} contains edge times, expected samples")
    if len(sample_times_s := channel.times_s) < 2:
        return np.full(len(times_s), np.nan)
    start_s, stop_s = 2 * sample_times_s[[0, -1]] - sample_times_s[[1, -2]]
    is_covered = (times_s >= start_s) & (times_s <= stop_s)
    return np.where(is_covered, np.interp(times_s, sample_times_s, channel.values), np.nan)


def normalise_tensors(tensors: ArrayLike) -> Float64Array:
    """Remove each cycle's mean, equalise the channels' RMS, and scale each tensor to unit norm.

    Parameters
    ----------
    tensors : array_like, n × channels × points × cycles

    Returns
    -------
    ndarray
        Dimensionless, with the shape of `tensors`. A constant channel becomes 0.

    Raises
    ------
    InputError
        If `tensors` is not four-dimensional.
    """
    stack = np.array(tensors, dtype=np.float64, order="C")
    if stack.ndim != 4:
        raise InputError(f"tensors must be n × channels × points × cycles, got {stack.shape}")
    means = stack.mean(axis=2, keepdims=True)
    stack -= means
    norms = np.sqrt(np.einsum("nijk,nijk->ni", stack, stack))
    is_varying = norms > 1e-10 * np.abs(means).max(axis=(2, 3), initial=0)  # above rounding error
    norms *= np.sqrt(is_varying.sum(axis=1, keepdims=True))
    stack *= np.divide(1, norms, out=np.zeros_like(norms), where=is_varying)[..., None, None]
    return stack


def remove_speed_ramp(speeds: Float64Array) -> Float64Array:
    """Subtract each tensor's mean acceleration from ... × points × cycles `speeds`."""
    point_count, cycle_count = speeds.shape[-2:]
    change = (speeds[..., -1:, -1:] - speeds[..., :1, :1]) / cycle_count
    return np.asarray(speeds - change * np.linspace(-0.5, 0.5, point_count)[:, None])


def normalise_speeds(speeds: Float64Array) -> Float64Array:
    """Return n × 1 × points × cycles tooth speeds as kinetic-energy ripple, of norm below 1.

    Where gas and inertia torques cancel, a healthy engine has almost no ripple. At unit norm, its
    cylinder-to-cylinder differences would resemble a misfire, so `RIPPLE_FLOOR` limits the gain.
    """
    means = speeds.mean(axis=2, keepdims=True)
    energy = (remove_speed_ramp(speeds) - means) * means
    power = np.square(energy).mean(axis=(1, 2, 3), keepdims=True) + RIPPLE_FLOOR**2
    return np.asarray(energy / np.sqrt(power * math.prod(speeds.shape[1:])))


def engine_tensors(
    recording: Recording,
    channels: Sequence[str] | None = None,
    *,
    points: int = PAPER_POINT_COUNT,
    cycles: int = PAPER_CYCLE_COUNT,
) -> Float64Array:
    """Build the misfire paper's normalised tensors.

    Parameters
    ----------
    recording, channels, points
        As for `engine_cycles`.
    cycles : int
        Consecutive valid cycles per tensor.

    Returns
    -------
    ndarray, n × channels × points × cycles

    Raises
    ------
    InputError
        If `cycles` is below 1, or as for `engine_cycles`.
    """
    if cycles < 1:
        raise InputError(f"cycles must be at least 1, got {cycles}")
    resampled = engine_cycles(recording, channels, points=points)
    normalise = normalise_speeds if resampled.channels == (TOOTH_SPEED,) else normalise_tensors
    return normalise(resampled.tensors(cycles))
