"""Shaft angle from a tacho channel that arrives block by block."""

import numpy as np

from diagnosis.dsp.edges import EdgeDetector
from diagnosis.dsp.speed import ShaftAngle, get_rpm_factor, is_pulse_time_vector
from evrig_core.arrays import Float64Array
from recordings.channels import Channel, Edges, Sampled

LOOKAHEAD_FRACTION = 0.2  # of an interval: later data that still shapes the angle within it


class TachoReader:
    """Buffers a tacho channel, and gives the shaft angle in any interval of it.

    The first block that has samples determines whether the channel holds pulses (edges, a
    voltage or a logic trace), a vector of pulse times, or a speed.

    Parameters
    ----------
    name : str
        The channel's name, which identifies a speed that has no unit.
    pulses_per_turn : int
        Pulses per revolution.
    nominal_rpm : float, optional
        Selects between rpm, rad/s and Hz for a speed that has no unit.

    Attributes
    ----------
    rpm_factor : float or None
        The factor from a speed channel's unit to rpm; None for pulses.
    """

    def __init__(
        self, name: str, pulses_per_turn: int = 1, nominal_rpm: float | None = None
    ) -> None:
        self.name, self._pulses_per_turn, self._nominal_rpm = name, pulses_per_turn, nominal_rpm
        self.rpm_factor: float | None = None
        self._is_time_vector: bool | None = None
        self._detector = EdgeDetector()
        self._times_s: Float64Array = np.empty(0)
        self._rpm: Float64Array = np.empty(0)
        self._angles: dict[tuple[float, float], ShaftAngle] = {}  # since the data last changed

    def feed(self, channel: Channel) -> None:
        """Buffer the next block of the channel."""
        self._angles.clear()
        if isinstance(channel, Sampled) and (is_finite := np.isfinite(channel.values)).any():
            if self._is_time_vector is None:
                self.rpm_factor = get_rpm_factor(channel, self.name, self._nominal_rpm)
                self._is_time_vector = is_pulse_time_vector(channel, self.name)
            if self._is_time_vector:
                channel = Edges(channel.values.astype(np.float64))
            elif self.rpm_factor:
                self._times_s = np.append(self._times_s, channel.times_s[is_finite])
                self._rpm = np.append(self._rpm, self.rpm_factor * channel.values[is_finite])
        if not self.rpm_factor and (isinstance(channel, Edges) or not self._is_time_vector):
            self._times_s = np.append(self._times_s, self._detector.feed(channel).rising_s)

    def discard_before(self, time_s: float) -> None:
        """Drop the data that no interval from `time_s` [s] on needs."""
        self._angles.clear()
        first = self._find_first_index(self._times_s, time_s)
        self._times_s, self._rpm = self._times_s[first:], self._rpm[first:]

    def get_angle(self, start_s: float, stop_s: float) -> ShaftAngle:
        """Return the shaft angle from `start_s` to `stop_s` [s].

        Returns
        -------
        ShaftAngle
            Its knots cover as much of the interval as the tacho does. Pulses give one knot per
            revolution, so that uneven spacing has no effect.

        Raises
        ------
        InputError
            If there are too few pulses or speed samples, or they are irregular.
        """
        if (start_s, stop_s) not in self._angles:
            self._angles[start_s, stop_s] = self._compute_angle(start_s, stop_s)
        return self._angles[start_s, stop_s]

    def _compute_angle(self, start_s: float, stop_s: float) -> ShaftAngle:
        limit_s, times_s = stop_s + LOOKAHEAD_FRACTION * (stop_s - start_s), self._times_s
        if not self.rpm_factor and self._detector.settled_s < limit_s:
            times_s = np.append(times_s, self._detector.peek_edges().rising_s)
        used = slice(self._find_first_index(times_s, start_s), times_s.searchsorted(limit_s))
        if self.rpm_factor:
            return ShaftAngle.from_speed(times_s[used], self._rpm[used])
        angle = ShaftAngle.from_pulses(times_s[used], self._pulses_per_turn)
        return angle.select_whole_revolutions()

    def _find_first_index(self, times_s: Float64Array, start_s: float) -> int:
        """Return the index one revolution of pulses before `start_s`."""
        return max(int(times_s.searchsorted(start_s)) - self._pulses_per_turn, 0)
