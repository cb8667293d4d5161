"""Shaft angle and speed from a tacho."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from diagnosis.dsp.edges import find_edges
from diagnosis.dsp.interpolation import MonotoneCubic
from evrig_core.arrays import Float64Array, FloatArray
from evrig_core.errors import InputError
from recordings.channels import Channel, Edges, Sampled

MIN_PULSE_COUNT = 3
MAX_MISSED_COUNT = 4  # consecutive pulses; a longer interval means that the shaft stopped
MAX_REPAIRED_FRACTION = 0.15  # of the pulses
MAX_SPEED_GAP_S = 2.0  # between speed samples, unless their usual interval is longer
MAX_FIRST_PULSE_S = 30.0  # from the start of a vector of pulse times that has no unit
MIN_UNNAMED_SPEED = 12.0  # a smooth channel without a unit is a voltage up to this value
RPM_PER_UNIT = frozendict(
    dict.fromkeys(
        ["rpm", "r/min", "rev/min", "1/min", "/min", "u/min", "min-1", "min^-1", "min⁻¹"], 1.0
    )
    | dict.fromkeys(["hz", "1/s", "r/s", "rev/s", "rps"], 60.0)
    | dict.fromkeys(["rad/s", "rad/sec"], 60 / math.tau)
    | dict.fromkeys(["deg/s", "°/s"], 1 / 6)
)
SPEED_NAME = re.compile("rpm|speed|omega", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class ShaftAngle:
    """Shaft angle against time: a monotone cubic through knots, with constant speed beyond.

    Attributes
    ----------
    times_s : ndarray, shape (knot_count,)
        Strictly increasing times [s].
    turns : ndarray, shape (knot_count,)
        Strictly increasing angles [revolutions].
    """

    times_s: Float64Array
    turns: Float64Array

    @classmethod
    def steady(cls, rpm: float) -> Self:
        """Return the angle at a constant, positive `rpm`; it is 0 at time 0."""
        if not 0 < rpm < np.inf:
            raise InputError(f"rpm must be above 0, got {rpm}")
        return cls(np.array([0, 60 / rpm]), np.array([0.0, 1.0]))

    @classmethod
    def from_tacho(
        cls, tacho: Channel | ArrayLike, pulses_per_turn: int = 1, *, rate_hz: float | None = None
    ) -> Self:
        """Measure the angle with a tacho channel.

        Parameters
        ----------
        tacho : Edges, Sampled or array_like
            Edges, a vector of pulse times, a pulse voltage, a logic trace, or a speed.
        pulses_per_turn : int
            Pulses per revolution.
        rate_hz : float, optional
            The sample rate of an array [Hz]. Without it, an array holds pulse times [s].

        Returns
        -------
        ShaftAngle

        Raises
        ------
        InputError
            If there are fewer than 3 pulses, or over 15 % of them are irregular.
        """
        if not isinstance(tacho, Sampled | Edges):
            array = Sampled(np.asarray(tacho), rate_hz)
            tacho = Edges(array.values.astype(np.float64)) if rate_hz is None else array
        if isinstance(tacho, Sampled):
            is_finite = np.isfinite(tacho.values)
            if is_pulse_time_vector(tacho):
                return cls.from_pulses(tacho.values[is_finite].astype(np.float64), pulses_per_turn)
            if factor := get_rpm_factor(tacho):
                return cls.from_speed(tacho.times_s[is_finite], factor * tacho.values[is_finite])
        return cls.from_pulses(find_edges(tacho).rising_s, pulses_per_turn)

    @classmethod
    def from_speed(cls, times_s: Float64Array, rpm: FloatArray) -> Self:
        """Integrate a sampled speed, whose first and last values are held for one interval.

        Parameters
        ----------
        times_s, rpm : ndarray, shape (n,)
            Sample times [s] and finite speeds [rpm]. The direction of rotation is ignored.

        Returns
        -------
        ShaftAngle

        Raises
        ------
        InputError
            If there are fewer than 2 samples, they have a gap, or the shaft does not rotate.
        """
        times_s, indices = np.unique(times_s, return_index=True)
        if times_s.size < 2 or not rpm.any():
            raise InputError(f"the tacho gave {times_s.size} speed samples, and no rotation")
        intervals_s = np.diff(times_s)
        median_s = float(np.median(intervals_s))
        if intervals_s.max() > max(MAX_SPEED_GAP_S, 2.5 * median_s):
            raise InputError(f"the tacho gave no speed for {intervals_s.max():.1f} s")
        times_s = np.r_[times_s[0] - median_s, times_s, times_s[-1] + median_s]
        speeds_hz = np.pad(np.abs(rpm[indices], dtype=np.float64) / 60, 1, "edge").clip(1e-4)
        steps = np.diff(times_s) * (speeds_hz[:-1] + speeds_hz[1:]) / 2
        return cls(times_s, np.append(0, np.cumsum(steps)))

    @classmethod
    def from_pulses(cls, times_s: Float64Array, pulses_per_turn: int = 1) -> Self:
        """Compute the angle since the first pulse, repairing bounce, spurious and missed pulses.

        Parameters
        ----------
        times_s : ndarray, shape (pulse_count,)
            Pulse times [s].
        pulses_per_turn : int
            Pulses per revolution.

        Returns
        -------
        ShaftAngle

        Raises
        ------
        InputError
            If there are fewer than 3 pulses, or over 15 % of them are irregular.
        """
        if pulses_per_turn < 1:
            raise InputError(f"pulses_per_turn must be 1 or more, got {pulses_per_turn}")
        times_s = np.unique(times_s)
        if times_s.size >= MIN_PULSE_COUNT:
            intervals_s = np.diff(times_s)
            times_s = times_s[
                np.append(True, intervals_s > 0.1 * _compute_running_rank(intervals_s, 17, 14))
            ]
        if times_s.size < MIN_PULSE_COUNT:
            raise InputError(f"the tacho gave only {times_s.size} pulses")
        ratios = _compute_interval_ratios(times_s)
        error = np.full(ratios.size + 3, np.inf)
        error[2:-2] = np.abs(ratios[:-1] + ratios[1:] - 1)
        is_spurious = (error[1:-1] < 0.3) & (error[1:-1] < error[:-2]) & (error[1:-1] <= error[2:])
        times_s = times_s[~is_spurious]
        ratios = _compute_interval_ratios(times_s)
        irregular_count = np.count_nonzero(np.abs(ratios - 1) > 0.3) + np.count_nonzero(is_spurious)
        if irregular_count > max(MAX_REPAIRED_FRACTION * ratios.size, 1):
            raise InputError("the tacho's pulses are too irregular for a rotating shaft")
        counts = np.rint(ratios)
        counts[(counts > MAX_MISSED_COUNT + 1) | (counts < 1) | (np.abs(ratios - counts) > 0.3)] = 1
        return cls(times_s, np.append(0, np.cumsum(counts)) / pulses_per_turn)

    def select_whole_revolutions(self) -> Self:
        """Return the angle from one pulse per revolution, which uneven spacing does not affect."""
        is_whole = self.turns == np.rint(self.turns)
        return (
            type(self)(self.times_s[is_whole], self.turns[is_whole]) if is_whole.sum() > 2 else self
        )

    def scale_speed(self, factor: float) -> Self:
        """Return the angle of a shaft that rotates `factor` times as fast."""
        return type(self)(self.times_s, self.turns * factor)

    def turns_at(self, times_s: ArrayLike) -> Float64Array:
        """Return the angle [revolutions] at `times_s` [s], with the same shape."""
        return self._angle_curve.evaluate(times_s)

    def time_at(self, turns: ArrayLike) -> Float64Array:
        """Return the time [s] at the angles `turns` [revolutions], with the same shape."""
        return self._time_curve.evaluate(turns)

    @cached_property
    def _angle_curve(self) -> MonotoneCubic:
        return MonotoneCubic(self.times_s, self.turns)

    @cached_property
    def _time_curve(self) -> MonotoneCubic:
        return MonotoneCubic(self.turns, self.times_s)


def tacho_speed(
    tacho: Channel | ArrayLike, pulses_per_turn: int = 1, *, rate_hz: float | None = None
) -> tuple[Float64Array, Float64Array]:
    """Measure the mean speed over the revolution that starts at each tacho pulse.

    Parameters
    ----------
    tacho : Edges, Sampled or array_like
        Edges, a vector of pulse times, a pulse voltage, a logic trace, or a speed.
    pulses_per_turn : int
        Pulses per revolution.
    rate_hz : float, optional
        The sample rate of an array [Hz]. Without it, an array holds pulse times [s].

    Returns
    -------
    times_s : ndarray
        The middle of each revolution [s].
    rpm : ndarray

    Raises
    ------
    InputError
        If there are fewer than 3 pulses, or over 15 % of them are irregular.

    Examples
    --------
    >>> tacho_speed([0.0, 0.1, 0.2, 0.4, 0.5, 0.6])[1].round().tolist()  # one was missed
    [600.0, 600.0, 600.0, 600.0, 600.0]
    """
    angle = ShaftAngle.from_tacho(tacho, pulses_per_turn, rate_hz=rate_hz)
    starts = angle.turns + 1 <= angle.turns[-1] + 1e-9
    begin_s, end_s = angle.times_s[starts], angle.time_at(angle.turns[starts] + 1)
    return (begin_s + end_s) / 2, 60 / (end_s - begin_s)


def is_pulse_time_vector(tacho: Sampled, name: str = "") -> bool:
    """Return whether the values of the channel `name` are pulse times [s]."""
    if tacho.unit or SPEED_NAME.search(name):
        return tacho.unit.lower() in ("s", "sec")
    if (tacho.values[1:] <= tacho.values[:-1]).any():
        return False
    values = tacho.values[np.isfinite(tacho.values)]
    return bool(
        values.size >= MIN_PULSE_COUNT and abs(values[0] - tacho.start_s) < MAX_FIRST_PULSE_S
    )


def get_rpm_factor(
    tacho: Sampled, name: str = "", nominal_rpm: float | None = None
) -> float | None:
    """Return the factor from the channel `name` to rpm, or None if it does not hold a speed.

    Without a unit, a speed has no steps and is far from 0, or is named as one. It is in rpm,
    unless rad/s or Hz is closer to `nominal_rpm`.
    """
    if tacho.unit or is_pulse_time_vector(tacho, name):
        return RPM_PER_UNIT.get(tacho.unit.lower().replace(" ", ""))
    values, is_named = np.abs(tacho.values[np.isfinite(tacho.values)]), SPEED_NAME.search(name)
    if not values.size or not (is_named or values.max() > MIN_UNNAMED_SPEED):
        return None
    median, step_count = np.median(values), np.sum(np.abs(np.diff(values)) > values.max() / 4)
    is_smooth = step_count < (MIN_PULSE_COUNT if is_named else 1)
    if not (is_smooth and (is_named or median > MIN_UNNAMED_SPEED)):
        return None
    factors = np.array([1.0, 60 / math.tau, 60.0])
    errors = np.abs(np.log(factors * median / nominal_rpm)) if nominal_rpm and median else factors
    return float(factors[errors.argmin()])


def _compute_running_rank(intervals_s: Float64Array, count: int, rank: int) -> Float64Array:
    """Return the value of rank `rank` among the `count` intervals centred on each one."""
    size = intervals_s.size
    indices = np.add.outer(np.arange(size), np.arange(count) - count // 2)
    mirrored = np.concatenate([intervals_s, intervals_s[::-1]])
    return np.sort(mirrored.take(indices, mode="wrap"))[:, rank]


def _compute_interval_ratios(times_s: Float64Array) -> Float64Array:
    """Return each pulse interval divided by the running median."""
    intervals_s = np.diff(times_s)
    return intervals_s / _compute_running_rank(intervals_s, 7, 3)
