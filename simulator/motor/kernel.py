"""The motor's compiled time step: winding, inverter and field-oriented current control.

Space vectors are complex, peak-valued and in the stator frame. The record `c` holds the constants
and `s` the state. A step that contains the start of a PWM period is split there.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evrig_core.arrays import Float32Array, Float64Array
from simulator.compilation import create_compilers, filter_mode
from simulator.wheel.kernel import STEPS, UNIT_DRAW

AXES = (1 + 0j, complex(-0.5, math.sqrt(0.75)), complex(-0.5, -math.sqrt(0.75)))  # of the phases
VOLTAGE_MARGIN = 0.95  # field weakening keeps the voltage at this fraction of its limit
ROTOR_ANGLE, TORQUE, FAULT_CURRENT, STATOR_ACCELERATION = range(6, 10)  # indices of the signals

# Full fast-math reduces the product of a real and a complex number to two multiplications.
compile_kernel, compile_helper = create_compilers(fastmath=True)


@compile_helper
def _project_vector(vector: complex, phase: int) -> float:
    """Return the value of a space vector in one phase."""
    return vector.real * AXES[phase].real + vector.imag * AXES[phase].imag


@compile_kernel
def interpolate_table(table: Float64Array, angle: float, column: int) -> Any:
    """Return two adjacent columns of the table at `angle`, as one complex number."""
    point = angle * ((len(table) - 1) / math.tau)
    index = math.floor(point)
    i, weight = np.uint64(index & (len(table) - 2)), point - index
    j = i + np.uint64(1)
    real = table[i, column] + weight * (table[j, column] - table[i, column])
    imag = table[i, column + 1] + weight * (table[j, column + 1] - table[i, column + 1])
    return complex(real, imag)


@compile_helper
def _compute_reference(c: Any, torque_nm: float, electrical_speed: float) -> complex:
    """Return the dq current reference, with field weakening and the current limit."""
    max_flux = VOLTAGE_MARGIN * c.max_voltage / electrical_speed
    i_q = min(abs(torque_nm) / c.torque_constant, c.max_current, max_flux / c.nominal_inductance)
    d_flux = math.sqrt(max(max_flux**2 - (c.nominal_inductance * i_q) ** 2, 0.0))
    i_d = max(min((d_flux - c.nominal_flux) / c.nominal_inductance, 0.0), -c.max_current)
    i_q = min(i_q, math.sqrt(max(c.max_current**2 - i_d**2, 0.0)))
    return complex(i_d, math.copysign(i_q, torque_nm))


@compile_helper
def _start_period(c: Any, s: Any, angle: float, speed: float, draws: Any) -> None:
    """Apply the previous period's command, sample the currents, and compute the next command."""
    s.command, measured = s.next_command, 0j
    v_a, v_b, v_c = s.command.real, _project_vector(s.command, 1), _project_vector(s.command, 2)
    common_v = (max(v_a, v_b, v_c) + min(v_a, v_b, v_c)) / 2
    for k in range(3):
        current = _project_vector(s.current + s.fault_vector, k)
        duty = 0.5 + (_project_vector(s.command, k) - common_v) / c.dc_link_v
        duty = min(max(duty - math.copysign(c.dead_time_duty, current), 0.0), 1.0)
        s.duties[k] = duty
        noise = c.sensor_noise_a * UNIT_DRAW * draws[k]
        measured += 2 / 3 * (c.sensor_gains[k] * current + c.sensor_offsets[k] + noise) * AXES[k]
    angle, speed = c.pole_pairs * angle, c.pole_pairs * speed
    rotor = complex(math.cos(angle), math.sin(angle))
    measured *= rotor.conjugate()
    error = s.reference - measured
    gain = c.bandwidth * c.nominal_inductance
    demand = (
        gain * error + s.integral + 1j * speed * (c.nominal_inductance * measured + c.nominal_flux)
    )
    voltage = demand * min(c.max_voltage / math.sqrt(demand.real**2 + demand.imag**2 + 1e-12), 1.0)
    error += (voltage - demand) * (1 / gain)  # back-calculation prevents wind-up
    s.integral += c.period_s * c.bandwidth * c.nominal_resistance * error
    s.next_command, s.period_time_s = voltage * rotor * s.lead, 0.0


@compile_helper
def _advance_winding(c: Any, s: Any, duration_s: float, flux: complex) -> None:
    """Advance the currents by the trapezoidal rule, with the exact volt-seconds of each pole."""
    volt_seconds, start_s = 0j, s.period_time_s - c.period_s / 2
    for k in range(3):
        half_width_s = s.duties[k] * c.period_s / 2
        overlap_s = max(min(start_s + duration_s, half_width_s) - max(start_s, -half_width_s), 0.0)
        s.on_times_s[k] = overlap_s if c.is_switching else s.duties[k] * duration_s
        volt_seconds += 2 / 3 * c.dc_link_v * s.on_times_s[k] * AXES[k]
    drop = c.resistance * duration_s / 2
    gain = 1 / (c.inductance + drop)
    current = gain * ((c.inductance - drop) * s.current + volt_seconds - (flux - s.flux))
    terminal = s.current + s.fault_vector
    if c.has_circuit_fault:
        unconstrained = current
        for k in range(3):
            # With an open transistor the pole goes to the opposite rail, until the current is 0.
            phase_a, rail_a = (
                _project_vector(current + s.fault_vector, k),
                2 / 3 * c.dc_link_v * gain,
            )
            upper_a = c.is_open[0, k] * rail_a * s.on_times_s[k]
            lower_a = c.is_open[1, k] * rail_a * (duration_s - s.on_times_s[k])
            excess_a = phase_a if c.is_open[2, k] else min(max(phase_a, -lower_a), upper_a)
            current -= excess_a * AXES[k]
        if c.is_open[2, 0] + c.is_open[2, 1] + c.is_open[2, 2] > 1:
            current = -s.fault_vector
        volt_seconds += (current - unconstrained) * (1 / gain)
        s.fault_vector = 0j
        for k in range(3):
            if c.short_fractions[k]:
                mean_v = _project_vector(volt_seconds, k) / max(duration_s, 1e-15)
                steady_a = c.short_fractions[k] * mean_v / c.loop_resistances[k]
                weight = -math.expm1(-duration_s * c.loop_resistances[k] / c.loop_inductances[k])
                s.loop_currents[k] += weight * (steady_a - s.loop_currents[k])
                s.fault_vector += 2 / 3 * c.short_fractions[k] * s.loop_currents[k] * AXES[k]
    s.energy_j += 0.75 * (volt_seconds * (terminal + current + s.fault_vector).conjugate()).real
    s.command_integral += s.command * duration_s
    s.current, s.flux = current, flux
    s.period_time_s += duration_s


@compile_kernel
def integrate_ticks(
    constants: Any,
    state: Any,
    table: Float64Array,
    angles: Float64Array,
    torques_nm: Float64Array,
    draws: NDArray[np.int16],
    first_step: int,
    rows: tuple[int, ...],
    output: Float32Array,
) -> None:
    """Integrate between the rotor `angles` of the tick boundaries, into `output` from `first_step`.

    `draws` has the sensor noise, with shape (tick, PWM period, phase). `rows` has the row of
    `output` for each signal.
    """
    c, s, h = constants[0], state[0], constants[0].step_s
    for tick in range(torques_nm.size):
        speed, period_count = (angles[tick + 1] - angles[tick]) / (STEPS * h), 0
        start_angle, electrical_speed = angles[tick] % math.tau, c.pole_pairs * max(speed, 1e-9)
        s.reference = _compute_reference(c, torques_nm[tick], electrical_speed)
        lead = 1.5 * electrical_speed * c.period_s  # to the middle of the period of a command
        s.lead = complex(math.cos(lead), math.sin(lead))
        for step in range(STEPS):
            n, angle = np.uint64(first_step + tick * STEPS + step), start_angle + step * speed * h
            terminal = s.current + s.fault_vector
            output[rows[ROTOR_ANGLE], n] = angle if angle < math.tau else angle - math.tau
            if c.has_torque_or_fault_current:
                torque_nm = 1.5 * (s.current.conjugate() * interpolate_table(table, angle, 2)).real
                loop_a = s.loop_currents[0] + s.loop_currents[1] + s.loop_currents[2]
                output[rows[TORQUE], n] = torque_nm + interpolate_table(table, angle, 4).imag
                output[rows[FAULT_CURRENT], n] = loop_a
            if c.has_vibration:
                tooth_t = interpolate_table(table, angle, 4).real + c.tooth_t_per_a * terminal.real
                output[rows[STATOR_ACCELERATION], n] = filter_mode(c, s, 0, tooth_t * tooth_t)

            previous_integral, s.command_integral, remaining_s = s.command_integral, 0j, h
            first_s = max(c.period_s - s.period_time_s, 0.0)
            if first_s < h:
                sample_angle, remaining_s = angle + speed * first_s, h - first_s
                _advance_winding(c, s, first_s, interpolate_table(table, sample_angle, 0))
                noise = draws[tick, period_count]
                _start_period(c, s, sample_angle, speed, noise)
                period_count += 1
            _advance_winding(c, s, remaining_s, interpolate_table(table, angle + speed * h, 0))
            command = (previous_integral + s.command_integral) * (0.5 / h)  # centred on step n
            if c.has_phase_signals:
                for k in range(3):
                    measured_a = c.sensor_gains[k] * _project_vector(terminal, k)
                    output[rows[k], n] = measured_a + c.sensor_offsets[k]
                    output[rows[3 + k], n] = _project_vector(command, k)
