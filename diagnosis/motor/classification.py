"""The thresholds of the motor diagnosis, and its tests on one window."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from diagnosis.motor.measurement import AXES, ComplexArray, ElectricalMeasurement, Modulation
from recordings.nameplate.motor import MotorNameplate

STEP_CYCLE_COUNT = 4  # a step of the negative sequence must last this many overlapping pairs


@dataclass(frozen=True)
class MotorThresholds:
    """The criteria of the motor diagnosis.

    Unless noted, each lies at least 4 standard deviations above the healthy specimens of the
    simulator, whose manufacturing variation is assumed, not measured.

    Parameters
    ----------
    min_coherence : float
        Fraction of the currents' variance at the fundamental, below which a window is unusable.
    min_current : float
        Likewise for the current amplitude, as a fraction of `rated_current_a`.
    min_reactance_ratio : float
        Reactance over resistance below which the voltages are not evaluated.
    open_phase : float
        1 minus the smallest over the largest phase rms.
    open_switch : float
        Mean of a normalised phase current. An open switch gives about 1/π.
    sensor_offset : float
        Mean of the current sum, as a fraction of `rated_current_a`.
    sensor_gain, sensor_failure : float
        Fundamental of the current sum over the largest phase amplitude, with `rated_current_a`
        and without it.
    voltage_residual : float
        Negative-sequence voltage that the nameplate's impedance does not explain, over the
        positive-sequence voltage.
    impedance_tolerance, two_sensor_tolerance : float
        Assumed error of that impedance, and of the gains if there are only two current sensors.
    negative_sequence : float
        Negative over positive current sequence, without usable voltages. It is the current
        unbalance that 1 % of supply unbalance can cause in an induction motor.
    negative_sequence_step : float
        Change of that ratio within a recording. It was set with the São Paulo records in view.
    demagnetisation : float
        Slot harmonic, as the fraction of flux that one magnet would have to lose.
    eccentricity : float
        Modulation depth of the magnetic tones. It is twice the offset over the magnetic gap.
    """

    min_coherence: float = 0.4
    min_current: float = 0.04
    min_reactance_ratio: float = 3.0
    open_phase: float = 0.8
    open_switch: float = 0.12
    sensor_offset: float = 0.011
    sensor_gain: float = 0.03
    sensor_failure: float = 0.6
    voltage_residual: float = 0.0035
    impedance_tolerance: float = 0.25
    two_sensor_tolerance: float = 0.05
    negative_sequence: float = 0.1
    negative_sequence_step: float = 0.015
    demagnetisation: float = 0.33
    eccentricity: float = 0.06


class Statistic(NamedTuple):
    """The result of one test. It indicates its fault if `level` exceeds `threshold`."""

    kind: str
    quantity: str
    level: float
    threshold: float
    phase: str | None = None
    unit: str = ""
    is_conclusive: bool = True  # whether a level under the threshold excludes the fault
    span_s: tuple[float, float] | None = None  # of the windows that gave the level

    @property
    def score(self) -> float:
        return self.level / self.threshold


def is_usable(
    measurement: ElectricalMeasurement, motor: MotorNameplate, thresholds: MotorThresholds
) -> bool:
    """Return whether the motor carries enough sinusoidal current for the tests."""
    min_rms_a = thresholds.min_current * (motor.rated_current_a or 0) / math.sqrt(2)
    is_coherent = measurement.coherence >= thresholds.min_coherence
    return bool(is_coherent and measurement.phase_rms.max() > min_rms_a)


def evaluate_window(
    measurement: ElectricalMeasurement, motor: MotorNameplate, thresholds: MotorThresholds
) -> list[Statistic]:
    """Run the tests that the signals and the nameplate allow, on a usable window.

    A failed sensor or an open circuit invalidates the tests that follow it.
    """
    rms, bias = measurement.phase_rms, measurement.phase_bias
    statistics = _evaluate_sensors(measurement, motor, thresholds) if motor.current_c else []
    if abs(measurement.sum_phasor) > thresholds.sensor_failure * math.sqrt(2) * rms.max():
        return statistics
    level, phase = 1 - rms.min() / rms.max(), "abc"[rms.argmin()]
    statistics.append(
        Statistic("open_phase", "current deficit", level, thresholds.open_phase, phase)
    )
    if statistics[-1].score > 1:
        return statistics
    # A sensor offset biases the currents too.
    threshold = thresholds.open_switch + abs(measurement.sum_mean) / (2 * rms.max())
    level, phase = abs(bias).max(), "abc"[abs(bias).argmax()]
    statistics.append(Statistic("open_switch", "current bias", level, threshold, phase))
    if statistics[-1].score > 1:
        return statistics
    return statistics + _evaluate_winding(measurement, motor, thresholds)


def _find_phase(direction: complex, multiple: int, tolerance_deg: float) -> str | None:
    """Return the phase whose axis angle times `multiple` is near the angle of `direction`."""
    errors_deg = np.abs(np.angle(direction / AXES**multiple, deg=True))
    return "abc"[errors_deg.argmin()] if direction and errors_deg.min() < tolerance_deg else None


def _evaluate_sensors(
    measurement: ElectricalMeasurement, motor: MotorNameplate, thresholds: MotorThresholds
) -> list[Statistic]:
    """Test the sum of the three currents, which is 0 if the star point is isolated."""
    current, voltage, rms = measurement.current, measurement.voltage, measurement.phase_rms
    # A gain error adds a real multiple of that phase's current to the sum.
    direction = (current.positive * np.conj(measurement.sum_phasor)) ** 2
    gain = Statistic(
        "current_sensor",
        "gain error",
        abs(measurement.sum_phasor) / (math.sqrt(2) * rms.max()),
        thresholds.sensor_gain if motor.rated_current_a else thresholds.sensor_failure,
        "abc"[rms.argmin()] if rms.min() < 0.2 * rms.max() else _find_phase(direction, 2, 40),
        is_conclusive=bool(motor.rated_current_a),
    )
    if not motor.rated_current_a:
        return [gain]
    # The controller removes an offset from the measured currents by driving its opposite through
    # the winding, so the offset shows in the mean voltage.
    offset_a, vector = measurement.sum_mean, current.mean
    if voltage and motor.resistance_ohm:
        vector -= voltage.mean / motor.resistance_ohm
    phase = _find_phase(vector * offset_a, 1, 30) if abs(vector) > 0.4 * abs(offset_a) else None
    threshold_a = thresholds.sensor_offset * motor.rated_current_a
    return [gain, Statistic("current_sensor", "offset", abs(offset_a), threshold_a, phase, "A")]


def _evaluate_winding(
    measurement: ElectricalMeasurement, motor: MotorNameplate, thresholds: MotorThresholds
) -> list[Statistic]:
    """Test for shorted turns and weak magnets, by the voltages where possible."""
    current, voltage = measurement.current, measurement.voltage
    gain_error = measurement.sum_phasor / current.positive
    reactance = measurement.speed_rad_s * (motor.inductance_mh or 0) / 1e3
    resistance = motor.resistance_ohm or math.inf
    if not voltage or not abs(reactance) > thresholds.min_reactance_ratio * resistance:
        level = abs(current.negative / current.positive)
        threshold = max(thresholds.negative_sequence, abs(gain_error) / 2)
        return [Statistic("inter_turn", "negative sequence", level, threshold, is_conclusive=False)]
    impedance = complex(resistance, -reactance)
    drop_v = impedance * (current.negative - gain_error * np.conj(current.positive) / 3)
    # The correction of a gain error is approximate, as dead time acts on the true currents.
    tolerance_v = thresholds.impedance_tolerance * abs(drop_v)
    tolerance_v += 0.1 * abs(gain_error * voltage.positive)
    if not motor.current_c:
        tolerance_v += thresholds.two_sensor_tolerance * abs(impedance * current.positive)
    threshold = math.hypot(thresholds.voltage_residual, tolerance_v / abs(voltage.positive))
    level = abs((voltage.negative - drop_v) / voltage.positive)
    # This angle is twice the phase's axis plus that of the shorted loop's impedance, 0 to 90°.
    direction = (drop_v - voltage.negative) / impedance * voltage.positive
    phase = _find_phase(direction / complex(1, math.copysign(1, reactance)), 2, 55)
    statistics = [Statistic("inter_turn", "voltage residual", level, threshold, phase)]
    if order := motor.slot_order:
        back_emf_v = voltage.positive - impedance.conjugate() * current.positive
        harmonic_v = voltage.slot - complex(resistance, order * reactance) * current.slot
        # One magnet of 2p contributes equally to all orders; the gap attenuates by 1/order².
        level = 2 * (motor.pole_pairs or 0) * abs(order * harmonic_v / back_emf_v)
        statistics.append(
            Statistic("demagnetisation", "flux loss", level, thresholds.demagnetisation)
        )
    return statistics


def evaluate_step(cycle_ratios: ComplexArray, thresholds: MotorThresholds) -> tuple[Statistic, int]:
    """Test whether the negative sequence departs from its median; also return the first cycle."""
    deviations = cycle_ratios - complex(np.median(cycle_ratios.real), np.median(cycle_ratios.imag))
    # Pairs of cycles cancel the shaft frequency of a four-pole machine.
    pairs = (deviations[1:] + deviations[:-1]) / 2
    frames = np.lib.stride_tricks.sliding_window_view(pairs, STEP_CYCLE_COUNT)
    means = frames.mean(axis=1)
    # Every pair of a frame must deviate in one direction, unlike at a load step or in a beat.
    levels = (frames * np.exp(-1j * np.angle(means))[:, None]).real.min(axis=1)
    threshold = max(thresholds.negative_sequence_step, 5 * float(np.median(np.abs(means))))
    quantity = "step of the negative sequence"
    statistic = Statistic("inter_turn", quantity, levels.max(), threshold, is_conclusive=False)
    return statistic, int(levels.argmax())


def evaluate_modulation(modulation: Modulation, thresholds: MotorThresholds) -> Statistic | None:
    """Test for dynamic eccentricity. The result is None if no magnetic tone shows."""
    is_measured, nominal = modulation.weights > 0, thresholds.eccentricity
    if not is_measured.any():
        return None
    depths, weights = (each[is_measured] for each in modulation)
    depth, weight = abs(depths.sum()) / weights.sum(), weights.sum()
    # A modulation raises all sidebands alike. One that far exceeds the others is another source's
    # line, such as a harmonic of a bearing's fault order.
    other_weights = weight - weights
    other_depths = (depths.sum() - depths) / other_weights
    index = abs(other_depths).argmin()
    excess = abs(depths[index] / weights[index] - other_depths[index])
    deviation = math.sqrt(1 / weights[index] + 1 / other_weights[index])
    if excess > max(3 * deviation, abs(other_depths[index]), nominal):
        depth, weight = abs(other_depths[index]), other_weights[index]
    threshold = max(nominal, 4 / math.sqrt(weight))
    is_conclusive = bool(depth + 2 / math.sqrt(weight) < 1.5 * nominal)
    return Statistic(
        "eccentricity",
        "modulation depth",
        float(abs(depth)),
        threshold,
        is_conclusive=is_conclusive,
    )
