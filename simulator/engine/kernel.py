"""The engine's compiled time step: the classical Runge-Kutta method.

The record `e` holds the constants, the state and all intermediate values. Its field offsets and the
number of cylinders are compile-time constants, so LLVM can vectorise the long loops over cylinders,
provided that they call no library function and read the scalar fields before they start.
The nodes of the torsional chain are the damper ring, the pulley, the throws, the flywheel and the
generator.
"""

import math
from typing import Any

import numpy as np

from evrig_core.arrays import Float32Array, Float64Array
from evrig_core.units import RAD_S_PER_RPM
from simulator.compilation import compile_helper, compile_kernel, filter_mode
from simulator.engine.specimen import PASCAL_PER_BAR, estimate_torque_nm

FIRST_THROW, FLYWHEEL, GENERATOR = 2, -2, -1  # node indices
MEASURED_SPEED, INTEGRAL, BRAKING = range(3)  # columns of `e.governor`
SET_SPEED, MANIFOLD, ELECTRICAL_LOAD, FUEL, GENERATOR_FRACTION = range(5)  # rows of `inputs`
# Rows of each integrated field: its value at the start of the step and at the current stage, and
# the weighted sum of the stages' derivatives.
START, STAGE, INCREMENT = range(3)
SHAFT_SIGNALS = frozenset(  # those of `_compute_shaft_signals`
    {"crank_angle", "crank_speed", "crank_acceleration", "flywheel_moment"}
    | {"generator_angle", "generator_torque", "manifold_pressure"}
)

# For each stage, in steps: its time, its weight, and the interval to the next stage's argument.
TIMES, WEIGHTS, INTERVALS = np.array([[0, 3, 3, 6], [1, 2, 2, 1], [3, 3, 6, 0]]) / 6
IS_CONTINUED, IS_LAST = np.array([[0.0, 1, 1, 1], [0, 0, 0, 1]])

GAS_CONSTANT = 287.0  # J/(kg K)
VALVES_CLOSED = math.radians(120)  # half-width of the interval around the firing top dead centre
INTAKE_OPENS, VALVE_DURATION = math.radians(340), math.radians(260)
VALVE_LAG_S, SPEED_FILTER_S, TORQUE_LAG_S = 0.2e-3, 20e-3, 3e-3
ACCELEROMETER_ARM_M = 0.25
STALL_RAD_S, OVERSPEED_RAD_S, MAX_TWIST_RAD = 150 * RAD_S_PER_RPM, 10_000 * RAD_S_PER_RPM, 0.5

_estimate_torque_nm = compile_helper(estimate_torque_nm)


@compile_kernel
def solve_slider_crank(radius_m: float, rod_m: float, sine: float, cosine: float) -> Any:
    """Return the piston displacement s, ds/dφ, d²s/dφ², and the secant of the rod angle."""
    ratio, square = radius_m / rod_m, sine * sine
    rod_square = 1 - ratio * ratio * square
    rod_cosine = math.sqrt(rod_square)
    secant = 1 / rod_cosine
    return (
        radius_m * (1 - cosine) + rod_m * (1 - rod_cosine),
        radius_m * sine * (1 + ratio * cosine * secant),
        radius_m * (cosine + ratio * (1 - square - square * rod_square) * secant * secant * secant),
        secant,
    )


@compile_helper
def _compute_sine_cosine(angle: float) -> tuple[float, float]:
    """Return both within 1e-9, by Taylor series of a quarter of the angle and two doublings."""
    revolutions = angle * (1 / math.tau)
    x = (revolutions - np.floor(revolutions + 0.5)) * (math.tau / 4)
    x2 = x * x
    x4 = x2 * x2
    high = (1 / 120 - x2 * (1 / 5040)) + x4 * (1 / 362_880 - x2 * (1 / 39_916_800))
    sine = x * (1 - x2 * (1 / 6) + x4 * high)
    high = (1 / 24 - x2 * (1 / 720)) + x4 * (1 / 40_320 - x2 * (1 / 3_628_800))
    cosine = 1 - x2 * (1 / 2) + x4 * high
    sine, cosine = 2 * sine * cosine, 1 - 2 * sine * sine
    return 2 * sine * cosine, 1 - 2 * sine * sine


@compile_helper
def _compute_valve_rate(open_angle: float) -> float:
    """Return a valve's sin² lift over its time constant, `open_angle` after it opens."""
    x = open_angle * (math.pi / VALVE_DURATION) - math.pi / 2
    x2 = x * x
    sine = 1 - x2 * (1 / 2) + x2 * x2 * (1 / 24 + x2 * (-1 / 720 + x2 * (1 / 40_320)))
    return sine * sine * (1 / VALVE_LAG_S) if x2 < (math.pi / 2) ** 2 else 0.0


@compile_helper
def _update_angle_terms(e: Any) -> None:
    """Compute what depends only on the crank angle: kinematics, valve lifts and burn rate."""
    radius_m, rod_m, area_m2 = e.radius_m, e.rod_m, e.area_m2
    for i in range(len(e.tdc)):
        e.angle[i] = e.angles[STAGE, FIRST_THROW + i]
        phi = e.angle[i] - e.tdc[i]
        e.sine[i], e.cosine[i] = _compute_sine_cosine(phi)
        geometry = solve_slider_crank(radius_m, rod_m, e.sine[i], e.cosine[i])
        e.displacement[i], e.ds_dphi[i], e.d2s_dphi2[i], e.secant[i] = geometry
        e.volume[i] = e.clearance_m3[i] + area_m2 * e.displacement[i]
        piston_inertia = e.reciprocating_kg[i] * e.ds_dphi[i] * e.ds_dphi[i]
        e.per_inertia[FIRST_THROW + i] = 1 / (e.inertias[FIRST_THROW + i] + piston_inertia)
        cycle_angle = phi + 2 * math.tau if phi < 0 else phi
        e.exhaust[i] = _compute_valve_rate(cycle_angle - VALVES_CLOSED)
        e.intake[i] = _compute_valve_rate(cycle_angle - INTAKE_OPENS)
        progress = max((phi - e.burn_start[i]) * e.progress_per_rad[i], 0.0)
        x = -5 / 64 * progress * progress * progress  # exp(64 x) is the unburnt fraction
        unburnt = (1 + x + x * x * (1 / 2 + x * (1 / 6) + x * x * (1 / 24 + x * (1 / 120)))) ** 64
        burning = 15 * progress * progress * unburnt * e.progress_per_rad[i] * e.heat_j_kg[i]
        e.burning[i] = burning if (progress < 1.6) & (abs(phi) < VALVES_CLOSED) else 0.0


@compile_helper
def _update_losses(e: Any, piston_m_s: float) -> None:
    """Compute the coefficients of wall cooling and leakage, which act while the valves are shut."""
    for i in range(len(e.tdc)):
        e.cooling[i] = e.leaking[i] = 0.0
        phi, volume, p = e.angle[i] - e.tdc[i], e.volume[i], e.pressures[STAGE, i]
        if abs(phi) < VALVES_CLOSED:
            kelvin = min(max(p * volume / (e.masses[STAGE, i] * GAS_CONSTANT), 300.0), 3000.0)
            gas_m_s = 2.28 * piston_m_s
            if phi > e.burn_start[i]:
                motored = e.intake_pa[i] * math.exp(1.32 * math.log(e.trapped_m3[i] / volume))
                rise_k = e.swept_m3 / (e.trapped_kg[i] * GAS_CONSTANT) * max(p - motored, 0.0)
                gas_m_s += 3.24e-3 * rise_k
            film = math.exp(0.8 * math.log(gas_m_s * p / 1000) - 0.55 * math.log(kelvin))
            e.cooling[i] = e.woschni * film * (2 * e.area_m2 + 4 * volume / e.bore_m)
            e.leaking[i] = 0.67 * e.leak_m2[i] / math.sqrt(GAS_CONSTANT * kelvin)


@compile_helper
def _advance_state(field: Any, i: int, derivative: float, weights: Any) -> None:
    """Add one stage's `derivative` to column `i` of an integrated `field`, without a branch."""
    is_continued, weight_s, is_last, interval_s = weights
    field[INCREMENT, i] = is_continued * field[INCREMENT, i] + weight_s * derivative
    field[START, i] += is_last * field[INCREMENT, i]
    field[STAGE, i] = field[START, i] + interval_s * derivative


@compile_helper
def _advance_node(e: Any, node: int, torque_nm: float, weights: Any) -> None:
    e.accelerations[node] = (e.link_nm[node + 1] - e.link_nm[node] + torque_nm) * e.per_inertia[
        node
    ]
    _advance_state(e.angles, node, e.speeds[STAGE, node], weights)
    _advance_state(e.speeds, node, e.accelerations[node], weights)


@compile_helper
def _advance_machine(e: Any, piston_m_s: float, weights: Any) -> None:
    """Take one Runge-Kutta stage of the crankshaft and the cylinders."""
    node_count = len(e.inertias)
    for j in range(node_count - 1):
        spring_nm = e.stiffnesses[j] * (e.angles[STAGE, j + 1] - e.angles[STAGE, j])
        e.link_nm[j + 1] = spring_nm + e.dampings[j] * (e.speeds[STAGE, j + 1] - e.speeds[STAGE, j])
    friction_bar = e.friction[0] + piston_m_s * (e.friction[1] + piston_m_s * e.friction[2])
    friction_nm = e.swept_m3 / (2 * math.tau) * friction_bar * PASCAL_PER_BAR
    friction_nm_pa = e.swept_m3 / (2 * math.tau) * e.friction[3]
    area_m2, wall_k, crankcase_pa, exhaust_pa = e.area_m2, e.wall_k, e.crankcase_pa, e.exhaust_pa
    gamma_0, gamma_1, gamma_2 = e.gamma[0], e.gamma[1], e.gamma[2]
    for i in range(len(e.tdc)):
        node = FIRST_THROW + i
        speed, p, m = e.speeds[STAGE, node], e.pressures[STAGE, i], e.masses[STAGE, i]
        offset = e.angles[STAGE, node] - e.angle[i]  # from the angle of `_update_angle_terms`
        ds_dphi = e.ds_dphi[i] + offset * e.d2s_dphi2[i]
        volume, per_kg = e.volume[i] + offset * area_m2 * e.ds_dphi[i], 1 / m
        kelvin = min(max(p * volume * (per_kg * (1 / GAS_CONSTANT)), 300.0), 3000.0)
        gamma = gamma_0 + kelvin * (gamma_1 + kelvin * gamma_2)
        heat_w = m * e.burning[i] * speed - e.cooling[i] * (kelvin - wall_k)
        leak_kg_s = e.leaking[i] * max(p - crankcase_pa, 0.0)
        pressure_rate = (
            ((gamma - 1) * heat_w - gamma * (p * area_m2 * ds_dphi * speed)) * (1 / volume)
            - gamma * (p * leak_kg_s * per_kg)
            + (e.exhaust[i] * (exhaust_pa - p) + e.intake[i] * (e.intake_pa[i] - p))
        )
        _advance_state(e.pressures, i, pressure_rate, weights)
        _advance_state(e.masses, i, -leak_kg_s, weights)
        force = (p - crankcase_pa) * area_m2 - e.reciprocating_kg[i] * e.d2s_dphi2[i] * speed**2
        _advance_node(e, node, force * ds_dphi - (friction_nm + friction_nm_pa * p), weights)
    _advance_node(e, 0, 0.0, weights)
    _advance_node(e, 1, 0.0, weights)
    _advance_node(e, node_count + FLYWHEEL, 0.0, weights)
    _advance_node(e, node_count + GENERATOR, -e.governor[STAGE, BRAKING], weights)


@compile_helper
def _advance_governor(
    e: Any, speed: float, set_speed: float, demand_nm: float, limit_nm: float, weights: Any
) -> None:
    """Take one Runge-Kutta stage of the generator's speed controller."""
    measured_speed, braking_nm = e.governor[STAGE, MEASURED_SPEED], e.governor[STAGE, BRAKING]
    error = measured_speed - set_speed
    demand_nm += e.proportional_gain * error + e.governor[STAGE, INTEGRAL]
    is_saturated = abs(demand_nm) >= limit_nm and (error * demand_nm > 0 or limit_nm == 0)
    braking_rate = (min(max(demand_nm, -limit_nm), limit_nm) - braking_nm) / TORQUE_LAG_S
    _advance_state(e.governor, MEASURED_SPEED, (speed - measured_speed) / SPEED_FILTER_S, weights)
    _advance_state(e.governor, INTEGRAL, 0.0 if is_saturated else e.integral_gain * error, weights)
    _advance_state(e.governor, BRAKING, braking_rate, weights)


@compile_helper
def _compute_piston_signals(e: Any, signals: Any) -> None:
    """Compute the signals that follow from the pistons' forces, without finite differences."""
    shaking = torque = last_y = last_z = 0.0
    for i in range(len(e.tdc)):
        node, p = FIRST_THROW + i, e.pressures[START, i]
        speed, offset = e.speeds[START, node], e.angles[START, node] - e.angle[i]
        acceleration = e.d2s_dphi2[i] * speed**2 + e.ds_dphi[i] * e.accelerations[node]
        force = (p - e.crankcase_pa) * e.area_m2 - e.reciprocating_kg[i] * acceleration
        lateral = force * e.radius_m / e.rod_m * e.sine[i] * e.secant[i]
        centrifugal = e.unbalanced_kg * e.radius_m * speed**2
        load_y, load_z = lateral + centrifugal * e.sine[i], centrifugal * e.cosine[i] - force
        signals.pressure[i], signals.piston_acceleration[i] = p / PASCAL_PER_BAR, acceleration
        signals.piston_position[i] = e.displacement[i] + offset * e.ds_dphi[i]
        signals.side_thrust[i], signals.rod_force[i] = -lateral, force * e.secant[i]
        signals.main_bearing[i] = math.sqrt((last_y + load_y) ** 2 + (last_z + load_z) ** 2) / 2
        shaking += e.reciprocating_kg[i] * acceleration
        torque += force * e.ds_dphi[i]
        last_y, last_z = load_y, load_z
    signals.main_bearing[-1] = math.sqrt(last_y**2 + last_z**2) / 2
    signals.piston_force = -e.reciprocating_kg[0] * signals.piston_acceleration[0]
    signals.bearing_force = signals.main_bearing[len(e.tdc) // 2]
    signals.crank_pin_force, signals.crank_torque = 2 * signals.main_bearing[0], torque
    vertical = filter_mode(e, e, 0, shaking)
    for mode in range(3):
        modal_n = 0.0
        for i in range(len(e.tdc)):
            modal_n += e.mode_shapes[mode, i] * (e.pressures[START, i] - e.crankcase_pa) * e.area_m2
        vertical += filter_mode(e, e, 2 + mode, modal_n)
    roll = filter_mode(e, e, 1, e.governor[START, BRAKING] - torque)
    signals.block_vertical, signals.block_lateral = vertical, ACCELEROMETER_ARM_M * roll


@compile_helper
def _compute_shaft_signals(e: Any, signals: Any) -> None:
    """Compute the signals of the flywheel, the generator and the manifold."""
    cycles = e.angles[START, FLYWHEEL] / (2 * math.tau)
    revolutions = e.angles[START, GENERATOR] / math.tau
    signals.crank_angle = (cycles - np.floor(cycles)) * 2 * math.tau
    signals.generator_angle = (revolutions - np.floor(revolutions)) * math.tau
    signals.crank_speed = e.speeds[START, FLYWHEEL]
    signals.crank_acceleration = e.accelerations[FLYWHEEL]
    signals.flywheel_moment = e.inertias[FLYWHEEL] * e.accelerations[FLYWHEEL]
    signals.generator_torque, signals.manifold_pressure = e.governor[START, BRAKING], e.manifold_bar


@compile_kernel
def start_charge(
    record: Any,
    i: int,
    tdc: float,
    heat_factor: float,
    delay_rad: float,
    duration_factor: float,
    extra_leak_m2: float,
) -> None:
    """Trap a charge at the manifold pressure in cylinder `i`, which fires at the angle `tdc`."""
    e = record[0]
    e.tdc[i], e.intake_pa[i] = tdc, e.manifold_bar * PASCAL_PER_BAR
    e.trapped_kg[i] = e.intake_pa[i] * e.trapped_m3[i] / (GAS_CONSTANT * e.charge_k)
    e.masses[START, i] = e.masses[STAGE, i] = e.trapped_kg[i]
    e.heat_j_kg[i] = e.mean_heat_j_kg[i] * heat_factor
    e.burn_start[i] = e.mean_burn_start[i] + delay_rad
    e.progress_per_rad[i] = 1 / (e.mean_burn_duration[i] * duration_factor)
    e.leak_m2[i] = e.mean_leak_m2[i] + extra_leak_m2


@compile_kernel
def integrate_steps(
    record: Any,
    signals: Any,
    inputs: Float64Array,
    step: int,
    stop_angle: float,
    signal_indices: Any,
    output: Float32Array,
    flywheel: Float64Array,
) -> int:
    """Integrate from column `step` of `inputs`, to their end or to the flywheel angle `stop_angle`.

    The signals `signal_indices` before each step go to `output`, and the flywheel's angle and speed
    after it to `flywheel`. Return the next step, or `~step` after a failure.
    """
    e, h, signal_values = record[0], record[0].step_s, signals.view(np.float64)
    while step < output.shape[1] and e.angles[START, FLYWHEEL] < stop_angle:
        set_speed = inputs[SET_SPEED, step]
        increment = inputs[SET_SPEED, step + 1] - set_speed
        demand_nm = _estimate_torque_nm(e.size_ratio, e.manifold_bar, inputs[FUEL, step])
        demand_nm += inputs[ELECTRICAL_LOAD, step] - e.nominal_inertia * increment / h
        limit_nm = e.limit_nm * inputs[GENERATOR_FRACTION, step]
        for stage in range(4):
            piston_m_s = 2 / math.pi * e.radius_m * e.governor[STAGE, MEASURED_SPEED]
            if stage % 2 == 1 or not e.is_running:  # two successive stages share each time
                e.is_running = 1
                _update_angle_terms(e)
                _update_losses(e, piston_m_s)
            weights = IS_CONTINUED[stage], WEIGHTS[stage] * h, IS_LAST[stage], INTERVALS[stage] * h
            speed, stage_set_speed = (
                e.speeds[STAGE, GENERATOR],
                set_speed + TIMES[stage] * increment,
            )
            _advance_machine(e, piston_m_s, weights)
            _advance_governor(e, speed, stage_set_speed, demand_nm, limit_nm, weights)
            if stage == 0 and signal_indices.size:
                _compute_shaft_signals(e, signals[0])
                if e.has_piston_signals:
                    _compute_piston_signals(e, signals[0])
        e.manifold_bar += e.manifold_weight * (inputs[MANIFOLD, step] - e.manifold_bar)
        angle, speed = e.angles[START, FLYWHEEL], e.speeds[START, FLYWHEEL]
        twist = abs(e.angles[START, FIRST_THROW] - angle)
        if not (STALL_RAD_S < speed < OVERSPEED_RAD_S and twist < MAX_TWIST_RAD):
            return ~step
        for row in range(signal_indices.size):
            output[row, step] = signal_values[signal_indices[row]]
        flywheel[0, step], flywheel[1, step] = angle, speed
        step += 1
    return step
