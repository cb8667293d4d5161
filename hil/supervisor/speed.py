"""Shaft speed for limits, measured directly from the latest pulses of a speed sensor.

This is a protective function: it shares no code with the diagnosis under test, compiles nothing,
and needs no look-ahead.
"""

import math
from collections import deque
from collections.abc import Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from evrig_core.arrays import Float64Array, FloatArray
from evrig_core.units import VOLTAGE
from recordings.channels import Channel, Edges, Sampled

HISTORY_S = 8.0  # holds MIN_INTERVAL_COUNT intervals of a one-pulse tacho at 30 rpm
MAX_HISTORY_SAMPLES = 1_000_000  # bounds the time to search a channel that has no pulses
WINDOWS_S = (0.125, 0.5, 2.0, HISTORY_S)  # searched in turn for enough pulses
MIN_INTERVAL_COUNT = 3
MEDIAN_INTERVAL_COUNT = 7  # the median of 7 ignores a missed pulse and a doubled one
MIN_MEDIAN_SPAN_S = 0.02  # holds so many intervals of noise that they are never regular by chance
INTERVAL_TOLERANCE = 0.3  # relative to the median; covers the speed ripple of a cranking engine
MIN_REGULAR_FRACTION = 0.6  # of the intervals; about 0.3 of those in white noise are regular
MIN_REVOLUTION_COUNT = 2.2  # of a wheel with missing teeth, so that a gap occurs twice
GAP_RATIO = 1.4  # an interval over the one before; one missing tooth gives 2
TOOTH_COUNT_TOLERANCE = 0.05  # relative; allows for missed and doubled teeth
HYSTERESIS = 0.15  # of the peak-to-peak amplitude, on each side of its middle
MAX_SEGMENT_COUNT = 16  # the trigger levels are medians over segments, which ignores a spike
MIN_AMPLITUDE_V = 0.1  # peak to peak; a smaller signal is hum or noise on an open input
MIN_RELATIVE_AMPLITUDE = 0.05  # of the largest amplitude in the history, for the same reason


class SpeedReading(NamedTuple):
    """A speed [rpm], and the signal time [s] of the last pulse or sample that it rests on."""

    rpm: float
    time_s: float


class _HistoryEntry(NamedTuple):
    stop_s: float
    channel: Any
    amplitude: float


class SpeedMeter:
    """Measure the present speed from pulse times or a pulse waveform.

    `pulse_angles_deg` has the angle of each pulse of a revolution. `failure_reason` says why the
    last call gave no new reading.
    """

    def __init__(self, pulse_angles_deg: Sequence[float]) -> None:
        self.pulse_count = len(pulse_angles_deg)
        self.failure_reason = ""
        pitches_deg = np.diff([*pulse_angles_deg, pulse_angles_deg[0] + 360])
        pitch_deg = float(np.median(pitches_deg))
        is_uniform = np.isclose(pitches_deg, pitch_deg, rtol=0.01).mean() >= 0.8
        # Unevenly spaced pulses are timed over whole revolutions.
        self._stride, self._angle_deg = (1, pitch_deg) if is_uniform else (self.pulse_count, 360.0)
        self._has_gap = is_uniform and pitches_deg.max() > 1.9 * pitch_deg
        self._history: deque[_HistoryEntry] = deque()
        self._sample_count = 0  # in the history
        self._preferred_window_s = WINDOWS_S[0]

    def measure_speed(self, channel: Channel, stop_s: float) -> SpeedReading | None:
        """Add the block that ends at `stop_s`, and return the latest reading, which may be old."""
        self._append_block(channel, stop_s)
        self.failure_reason = "gives no pulses, or too few"
        # A window that has kept giving current readings spares the search of the shorter ones.
        if self._preferred_window_s > WINDOWS_S[0]:
            reading = self._search_window(self._preferred_window_s, stop_s)
            if reading and self._is_current(reading, stop_s):
                return reading
        for window_s in WINDOWS_S:
            if reading := self._search_window(window_s, stop_s):
                self._preferred_window_s = window_s
            if reading or self._is_last_window(window_s, stop_s):
                break
        return reading

    def _append_block(self, channel: Channel, stop_s: float) -> None:
        history, amplitude = self._history, 0.0
        if isinstance(channel, Sampled) and len(channel):
            amplitude = float(np.fmax.reduce(channel.values) - np.fmin.reduce(channel.values))
        history.append(_HistoryEntry(stop_s, channel, amplitude if amplitude < math.inf else 0.0))
        self._sample_count += len(channel)
        while len(history) > 1 and (
            history[0].stop_s < stop_s - HISTORY_S or self._sample_count > MAX_HISTORY_SAMPLES
        ):
            self._sample_count -= len(history.popleft().channel)

    def _is_current(self, reading: SpeedReading, stop_s: float) -> bool:
        """Return whether no pulse is missing since `reading`, and no shorter window has enough."""
        interval_s = self._angle_deg / 6 / reading.rpm
        shorter_s = WINDOWS_S[WINDOWS_S.index(self._preferred_window_s) - 1]
        return stop_s - reading.time_s < (
            1 + INTERVAL_TOLERANCE
        ) * interval_s and shorter_s / interval_s * self._stride < self._get_min_pulse_count(
            is_last=False
        )

    def _is_last_window(self, window_s: float, stop_s: float) -> bool:
        return window_s == HISTORY_S or self._history[0].stop_s > stop_s - window_s

    def _get_min_pulse_count(self, *, is_last: bool) -> int:
        if self._has_gap:
            return round(MIN_REVOLUTION_COUNT * self.pulse_count) + self._stride
        return (MIN_INTERVAL_COUNT if is_last else MEDIAN_INTERVAL_COUNT) + self._stride

    def _search_window(self, window_s: float, stop_s: float) -> SpeedReading | None:
        times_s = self._find_pulse_times(stop_s - window_s)
        min_count = self._get_min_pulse_count(is_last=self._is_last_window(window_s, stop_s))
        return self._evaluate_pulses(times_s) if times_s.size >= min_count else None

    def _find_pulse_times(self, start_s: float) -> Float64Array:
        channels = [entry.channel for entry in self._history if entry.stop_s > start_s]
        if isinstance(first := channels[0], Edges):
            return np.concatenate([channel.times_s for channel in channels])
        min_amplitude = max(
            MIN_RELATIVE_AMPLITUDE * max([entry.amplitude for entry in self._history]),
            MIN_AMPLITUDE_V if first.unit == VOLTAGE else 0,
        )
        values = np.concatenate([channel.values for channel in channels])
        segment_count = min(self.pulse_count, MAX_SEGMENT_COUNT)
        positions = _find_rising_edges(values, segment_count, min_amplitude)
        if first.rate_hz:
            return first.start_s + positions / first.rate_hz  # type: ignore[no-any-return]
        stamps_s = np.concatenate([channel.times_s for channel in channels])
        return stamps_s[np.ceil(positions).astype(int)]  # type: ignore[no-any-return]

    def _evaluate_pulses(self, times_s: Float64Array) -> SpeedReading | None:
        intervals_s = times_s[self._stride :] - times_s[: -self._stride]
        recent_count = int(np.count_nonzero(times_s > times_s[-1] - MIN_MEDIAN_SPAN_S))
        count = max(MEDIAN_INTERVAL_COUNT, self.pulse_count // self._stride, recent_count)
        latest_s = intervals_s[-count:]
        median_s = median(latest_s.tolist())  # on few values, much faster than NumPy's
        is_regular = np.abs(latest_s - median_s) < INTERVAL_TOLERANCE * median_s
        if np.count_nonzero(is_regular) < MIN_REGULAR_FRACTION * is_regular.size:
            self.failure_reason = "gives irregular pulses"
            return None
        rpm = self._angle_deg / 6 / latest_s[is_regular].mean()
        if self._has_gap:
            previous_s = intervals_s[-4 * self.pulse_count :]
            gaps = np.flatnonzero(previous_s[1:] > GAP_RATIO * previous_s[:-1]) + 1
            miscounts = np.abs(gaps[:, None] - gaps - self.pulse_count)
            if not (miscounts <= TOOTH_COUNT_TOLERANCE * self.pulse_count).any():
                self.failure_reason = f"does not repeat after {self.pulse_count} teeth"
                return None
            if gaps.size and not miscounts[-1].all():
                # No tooth was missed, so a whole revolution is free of the speed ripple.
                rpm = 60 / previous_s[gaps[-1] - self.pulse_count : gaps[-1]].sum()
        last_index = np.flatnonzero(is_regular)[-1] - is_regular.size
        return SpeedReading(float(rpm), float(times_s[last_index]))


def _find_rising_edges(
    values: FloatArray, segment_count: int, min_amplitude: float
) -> Float64Array:
    """Return the fractional sample indices at which a Schmitt trigger switches on."""
    if values.size < 2 * segment_count:
        return np.empty(0)
    starts = np.arange(segment_count) * values.size // segment_count
    highs, lows = np.fmax.reduceat(values, starts), np.fmin.reduceat(values, starts)
    if not (is_active := highs - lows > min_amplitude).any():
        return np.empty(0)
    high, low = median(highs[is_active].tolist()), median(lows[is_active].tolist())
    upper, lower = ((high + low) / 2 + sign * HYSTERESIS * (high - low) for sign in (1, -1))
    zones = (values > upper).view(np.int8) - (values < lower).view(np.int8)
    entries = np.append(0, np.flatnonzero(zones[1:] != zones[:-1]) + 1)
    entries = entries[zones[entries] != 0]
    rising = entries[1:][np.diff(zones[entries]) > 0]
    before, after = values[rising - 1], values[rising]
    fractions = np.fmax((after - upper) / (after - before), 0)  # 0 after a lost sample
    return rising - fractions  # type: ignore[no-any-return]
