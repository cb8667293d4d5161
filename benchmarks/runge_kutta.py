"""Fixed-step Runge-Kutta integration of the reference models in numba, without allocation.

These are the strongest baselines of the simulators' benchmarks. They return the steps of the bare
equations: no sensors, random effects, ground truth or streaming.
"""

import cmath
import math

import numpy as np
from numba import njit

from simulator import Motor
from simulator.motor.specimen import MotorSpecimen
from tests.support import reference_models as reference
from tests.support.reference_models import (
    SETTLE_S,
    compute_engine_derivatives,
    compute_wheel_derivatives,
)

compile_loop = njit(cache=True, fastmath=True, error_model="numpy")


@njit(inline="always")
def _integrate_model(compute_derivatives, y, speed, step_s, step_count, index, is_derivative):
    """Return one state, or its derivative, at every step from the start of the settling time."""
    output, trial, slope, total = np.empty(step_count), y.copy(), y.copy(), y.copy()
    for step in range(step_count):
        for stage in range(4):
            time_s = (step + (stage + 1) // 2 / 2) * step_s - SETTLE_S
            compute_derivatives(time_s, trial, speed, slope)
            if stage == 0:
                output[step] = slope[index] if is_derivative else y[index]
            weight, fraction = 1 / 3 if 0 < stage < 3 else 1 / 6, 1.0 if stage == 2 else 0.5
            for i in range(y.size):
                total[i] += weight * step_s * slope[i]
                trial[i] = y[i] + fraction * step_s * slope[i]
        for i in range(y.size):
            y[i] = trial[i] = total[i]
    return output


@compile_loop
def _integrate_engine(y, speed, step_s, step_count):
    return _integrate_model(compute_engine_derivatives, y, speed, step_s, step_count, 14, False)


@compile_loop
def _integrate_wheel(y, speed, step_s, step_count):
    return _integrate_model(compute_wheel_derivatives, y, speed, step_s, step_count, 9, True)


def integrate_engine_rpm(rpm, seconds, step_s):
    """Return the times of the steps from time 0 on, and the flywheel's speed."""
    speed, step_count = rpm * math.pi / 30, round((seconds + SETTLE_S) / step_s)
    speeds = _integrate_engine(reference.create_engine_state(speed), speed, step_s, step_count)
    times_s = np.arange(step_count) * step_s - SETTLE_S
    return times_s[times_s >= 0], speeds[times_s >= 0] * 30 / math.pi


def integrate_wheel_acceleration(rpm, seconds, rate_hz, oversampling):
    """Return the acceleration at `reference.list_filter_times_s`."""
    first = (round(SETTLE_S * rate_hz) - reference.FILTER_RADIUS) * oversampling
    count = (round(seconds * rate_hz) + 2 * reference.FILTER_RADIUS) * oversampling
    step_s = 1 / rate_hz / oversampling
    return _integrate_wheel(np.zeros(10), rpm * math.pi / 30, step_s, first + count)[first:]


POLE_PAIRS, OHM, HENRY, WEBER, DC_LINK_V, PERIOD_S = 16, 0.045, 0.6e-3, 0.1134, 400.0, 1e-4
AXES = tuple(cmath.exp(1j * math.tau * k / 3) for k in range(3))


def tabulate_flux_slope():
    """Return dΨ/dθ of the nominal motor over one revolution, with its space harmonics."""
    motor = Motor({"ideal": True})
    specimen = MotorSpecimen(motor.parameters, motor.create_scatter("motor"))
    table = specimen.tabulate_field(specimen.air_gap)
    return table[:, 2] + 1j * table[:, 3]


@compile_loop
def _look_up_slope(slopes, angle):
    point = angle / math.tau * (slopes.size - 1)
    i = int(point) & (slopes.size - 2)
    return slopes[i] + (point - int(point)) * (slopes[i + 1] - slopes[i])


@compile_loop
def integrate_motor_currents(slopes, rpm, torque_nm, period_count, steps_per_period):
    """Return the three phase currents at every step, with current control and averaged voltages."""
    speed, h, bandwidth = rpm * math.pi / 30, PERIOD_S / steps_per_period, math.tau * 500
    omega, set_a = POLE_PAIRS * speed, 1j * torque_nm / (1.5 * POLE_PAIRS * WEBER)
    output = np.empty((3, period_count * steps_per_period), np.float32)
    current = integral = command = 0j
    end_emf, lead = speed * slopes[0], cmath.rect(1.0, 1.5 * omega * PERIOD_S)
    for period in range(period_count):
        voltage, rotor = command, cmath.rect(1.0, omega * period * PERIOD_S)
        measured = current * rotor.conjugate()
        demand = bandwidth * HENRY * (set_a - measured) + integral
        demand += 1j * omega * (HENRY * measured + WEBER)
        limited = demand * min(DC_LINK_V / math.sqrt(3 * (demand * demand.conjugate()).real), 1.0)
        integral += (
            PERIOD_S * OHM * (bandwidth * (set_a - measured) + (limited - demand) * (1 / HENRY))
        )
        command = limited * rotor * lead
        for step in range(steps_per_period):
            n = period * steps_per_period + step
            for k in range(3):
                output[k, n] = (current * AXES[k].conjugate()).real
            start_emf, middle_emf = end_emf, speed * _look_up_slope(slopes, speed * h * (n + 0.5))
            end_emf = speed * _look_up_slope(slopes, speed * h * (n + 1))
            k1 = (voltage - start_emf - OHM * current) * (h / HENRY)
            k2 = (voltage - middle_emf - OHM * (current + 0.5 * k1)) * (h / HENRY)
            k3 = (voltage - middle_emf - OHM * (current + 0.5 * k2)) * (h / HENRY)
            k4 = (voltage - end_emf - OHM * (current + k3)) * (h / HENRY)
            current += (k1 + 2 * (k2 + k3) + k4) * (1 / 6)
    return output
