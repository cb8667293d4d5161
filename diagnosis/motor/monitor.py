"""The motor diagnosis that needs no training, block by block."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from diagnosis.bearing.monitor import BearingMonitor
from diagnosis.combination import combine_verdicts
from diagnosis.monitor import MachineMonitor
from diagnosis.motor import classification, measurement
from diagnosis.motor.classification import MotorThresholds
from diagnosis.motor.indicators import MotorIndicators
from diagnosis.motor.measurement import Modulation
from diagnosis.motor.summary import MotorSummary, MotorWindow
from diagnosis.verdict import Verdict
from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from evrig_core.intervals import TIME_TOLERANCE_S
from evrig_core.units import RAD_S_PER_RPM
from recordings.channels import Sampled
from recordings.nameplate import Nameplate
from recordings.nameplate.motor import CURRENT_KEYS, VOLTAGE_KEYS, MotorNameplate
from recordings.recording import Recording, join

WINDOW_S = 0.25
WINDOWS_PER_MODULATION = 4
MIN_RATE_HZ = 200.0


class MotorMonitor(MachineMonitor):
    """Diagnoses a three-phase motor, and its bearing if the nameplate describes one.

    Parameters
    ----------
    nameplate : Nameplate
        Names the channels, and describes the motor; see docs/motor.md.
    memory_s : float, optional
        Length of the sliding analysis window [s]. By default all input is used.
    thresholds : MotorThresholds, optional

    Raises
    ------
    InputError
        If the nameplate's channels are incomplete.
    """

    SESSION_MEMORY_S = BearingMonitor.SESSION_MEMORY_S
    INDICATORS = MotorIndicators()

    def __init__(
        self,
        nameplate: Nameplate,
        *,
        memory_s: float | None = None,
        thresholds: MotorThresholds | None = None,
    ) -> None:
        super().__init__(nameplate, memory_s=memory_s)
        if not isinstance(thresholds, MotorThresholds | None):
            raise InputError(f"thresholds must be MotorThresholds, got {thresholds!r}")
        self.thresholds = thresholds or MotorThresholds()
        self._motor = motor = nameplate.get_section(MotorNameplate)
        self._currents = [name for key in CURRENT_KEYS if (name := getattr(motor, key))]
        self._voltages = [name for key in VOLTAGE_KEYS if (name := getattr(motor, key))]
        if not (motor.current_a and motor.current_b) or len(self._voltages) not in (0, 3):
            raise InputError(
                "the nameplate must set current_a and current_b, and all three voltages or none",
                parameters=["nameplate"],
            )
        self._angle = motor.rotor_angle if motor.pole_pairs else None
        self._names = [*self._currents, *self._voltages, *filter(None, [self._angle])]
        has_modulation = self._angle and motor.slot_order and nameplate.channel
        self._vibration = nameplate.channel[0] if has_modulation else None
        self._bearing: BearingMonitor | None = None
        if motor.fault_orders and nameplate.channel:
            self._bearing = BearingMonitor(nameplate, memory_s=memory_s)
        # With `memory_s`, the summary is rebuilt from these windows; otherwise it accumulates.
        self._recent: deque[MotorWindow] = deque(
            maxlen=max(math.ceil(memory_s / WINDOW_S), 2) if memory_s else 0
        )
        self._summary = MotorSummary(self.thresholds)
        self._verdict: Verdict | None = None  # on the closed windows, without the bearing
        self._buffer: Recording | None = None
        self._start_s, self._window_count = math.nan, 0

    def feed(self, block: Recording) -> None:
        """Process the next block of the signal."""
        if self._bearing:
            self._bearing.feed(block)
        if self._buffer is None:
            self._check_channels(block)
            self._start_s = block.start_s
        names = [*self._names, *filter(None, [self._vibration])]
        channels = {name: block[name] for name in names}
        selection = replace(block, channels=channels, span_s=(block.start_s, block.stop_s))
        buffer = join([selection] if self._buffer is None else [self._buffer, selection])  # a copy
        while (stop_s := self._get_time_s(1)) <= buffer.stop_s + TIME_TOLERANCE_S:
            window = self._analyse_window(buffer.between(self._get_time_s(0), stop_s))
            self._window_count += 1
            if self._vibration and self._window_count % WINDOWS_PER_MODULATION == 0:
                segment = buffer.between(self._get_time_s(-WINDOWS_PER_MODULATION), stop_s)
                window = window._replace(modulation=self._analyse_vibration(segment))
            (self._recent.append if self.memory_s else self._summary.add_window)(window)
            self._verdict = None
        first_s = self._get_time_s(-(self._window_count % WINDOWS_PER_MODULATION))
        self._buffer = buffer.between(first_s, buffer.stop_s)

    def verdict(self) -> Verdict:
        """Return the verdict on the blocks fed so far, or on the last `memory_s` of them."""
        if not self._verdict:
            if self.memory_s:
                self._summary = MotorSummary(self.thresholds, self._recent)
            self._verdict = self._summary.create_verdict(self._currents[0], self._vibration)
        if not self._bearing:
            return self._verdict
        return combine_verdicts([self._verdict, self._bearing.verdict()])

    def _get_time_s(self, offset: int) -> float:
        """Return the start time of the window `offset` after the next one."""
        return self._start_s + (self._window_count + offset) * WINDOW_S

    def _check_channels(self, block: Recording) -> None:
        rates_hz = {name: getattr(block[name], "rate_hz", None) or 0 for name in self._names}
        if len(set(rates_hz.values())) > 1 or min(rates_hz.values()) < MIN_RATE_HZ:
            raise InputError(
                f"the currents, voltages and rotor_angle must be sampled at one rate of at least "
                f"{MIN_RATE_HZ:g} Hz, got {rates_hz}"
            )
        if len(rates_hz) < len(self._names):
            raise InputError(f"the nameplate names a channel twice: {self._names}")

    def _analyse_window(self, window: Recording) -> MotorWindow:
        """Measure and test the electrical signals of one window."""
        channels, span_s = window.sampled_channels, (window.start_s, window.stop_s)
        size = min(len(channels[name]) for name in self._names)
        rows = np.array([channels[name].values[:size] for name in self._names], np.float64)
        if not (size > 1 and _is_valid(window, self._names)):
            return MotorWindow(False, span_s)
        count, motor = len(self._currents), self._motor
        currents = rows[:3] if count == 3 else np.vstack([rows[:2], -rows[0] - rows[1]])
        voltages = rows[count : count + 3] if self._voltages else None
        if self._angle:
            angles = (motor.pole_pairs or 1) * _unwrap_angle(channels[self._angle])[:size]
        else:
            vector = measurement.compute_space_vector(currents if voltages is None else voltages)
            angles = measurement.estimate_electrical_angle(vector)
        rate_hz = channels[self._currents[0]].rate_hz or 0
        result = measurement.measure_phasors(
            currents, voltages, angles, rate_hz, motor.slot_order or 0
        )
        if not (result and classification.is_usable(result, motor, self.thresholds)):
            return MotorWindow(True, span_s)
        statistics = classification.evaluate_window(result, motor, self.thresholds)
        has_step_test = any(each.quantity == "negative sequence" for each in statistics) and not (
            self._voltages and motor.inductance_mh
        )
        rpm = motor.pole_pairs and abs(result.speed_rad_s) / motor.pole_pairs / RAD_S_PER_RPM
        ratios = result.cycle_ratios if has_step_test else None
        return MotorWindow(True, span_s, tuple(statistics), rpm and float(rpm), ratios)

    def _analyse_vibration(self, segment: Recording) -> Modulation | None:
        """Measure the modulation of the magnetic tones, unless the signals are invalid."""
        names = [str(self._vibration), str(self._angle)]
        vibration, angle = (segment.sampled_channels[name] for name in names)
        if not (len(vibration) and len(angle) and _is_valid(segment, names)):
            return None
        angles = _unwrap_angle(angle)
        if vibration.time_base != angle.time_base:
            angles = np.interp(vibration.times_s, angle.times_s, angles)
        return measurement.measure_modulation(vibration.values, angles, self._motor.pole_pairs or 1)


def _is_valid(window: Recording, names: list[str]) -> bool:
    """Return whether the channels `names` are finite and have no data-quality mark."""
    is_marked = any(mark.channel in (None, *names) for mark in window.marks)
    channels = window.sampled_channels
    return not is_marked and all(np.isfinite(channels[name].values).all() for name in names)


def _unwrap_angle(channel: Sampled) -> Float64Array:
    """Return a wrapped angle channel as a continuous angle [rad]."""
    is_degrees = channel.unit.lower() in ("°", "deg", "degree", "degrees")
    angles = channel.values.astype(np.float64) * (math.pi / 180 if is_degrees else 1)
    angles[1:] -= math.tau * np.cumsum(np.rint(np.diff(angles) / math.tau))  # np.unwrap is slower
    return angles
