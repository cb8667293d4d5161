"""The condition indicators of a three-phase motor."""

import math

import numpy as np

from diagnosis.indicator_set import IndicatorSet, Levels, MachineIndicators
from diagnosis.motor.measurement import (
    compute_space_vector,
    estimate_electrical_angle,
    measure_phasors,
)
from diagnosis.verdict import Measurement
from recordings.channels import Sampled
from recordings.nameplate.motor import CURRENT_KEYS
from recordings.recording import Recording

SEGMENT_S = 0.5  # short enough for a quadratic electrical angle
MIN_SAMPLE_COUNT = 64


class MotorIndicators(IndicatorSet):
    """The general indicators, and the sequence components of the currents."""

    def convert_measurement(self, measurement: Measurement) -> Levels:
        """Return the indicators of a measurement; a sensor's error is relative to its threshold."""
        if measurement.fault == "current_sensor":  # its level is either a gain error or an offset
            measurement = measurement._replace(level=measurement.score, unit="")
        return super().convert_measurement(measurement)

    def measure_window(self, window: Recording) -> MachineIndicators:
        """Return the RMS sequence components. The positive one is also the load."""
        names = [name for key in CURRENT_KEYS if (name := getattr(window.nameplate, key, None))]
        channels = [channel for name in names if isinstance(channel := window[name], Sampled)]
        if len(channels) < 2 or not (rate_hz := channels[0].rate_hz):
            return MachineIndicators()
        size, phasors = min(map(len, channels)), []
        currents = np.array([channel.values[:size] for channel in channels], dtype=np.float64)
        if len(channels) == 2:
            currents = np.vstack([currents, -currents.sum(axis=0)])
        for segment in np.array_split(currents, max(int(size / rate_hz / SEGMENT_S), 1), axis=1):
            if segment.shape[1] >= MIN_SAMPLE_COUNT and np.isfinite(segment).all():
                angles = estimate_electrical_angle(compute_space_vector(segment))
                if result := measure_phasors(segment, None, angles, rate_hz, 0):
                    current = result.current
                    phasors.append([current.positive, current.negative, result.sum_phasor / 3])
        if not phasors:
            return MachineIndicators()
        positive, negative, zero = np.sqrt(np.mean(np.abs(phasors) ** 2, axis=0) / 2).tolist()
        unit = channels[0].unit
        levels = {
            "positive_sequence": (positive, unit),
            "negative_sequence": (negative, unit),
            "zero_sequence": (zero if len(channels) == 3 else math.nan, unit),
            "current_unbalance": (100 * negative / (positive or math.nan), "%"),
        }
        return MachineIndicators({names[0]: levels}, load=positive)
