"""The wheel's compiled time step.

The linear system is advanced exactly by its transition matrix. The nonlinear part of the contact
forces and the excitation are applied as an impulse before it, which gives second-order accuracy.
Slowly varying quantities are computed once per tick of 32 steps, and interpolated.

The record `c` holds the constants and `s` the state. y is horizontal and z vertical; index 1 is the
stator, 2 the rotor, and q the resonator.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evrig_core.arrays import Float32Array, Float64Array
from simulator.compilation import create_compilers

STEPS = 32  # per tick
DRAWS_PER_STEP = 4  # two for roughness, one for the road and one unused
LANES = 16  # elements are padded to a multiple of this, for SIMD
UNIT_DRAW = math.sqrt(3) / 32768  # scales a uniform int16 to a variance of 1
WAVINESS_POINTS = 4096
MIN_ROUGHNESS_RAD_S = 0.5  # keeps the roughness filter stable at standstill
MOTOR_TONES, TONES = 3, 8  # the others are the inverter's

# Rows of `elements`, all in the frame of the cage. Lengths are in units of the static deflection.
SINE, COSINE, SURFACE, SURFACE_RATE, SURFACE_END, SURFACE_END_RATE = range(6)
# Rows of `angles`.
ANGLE, ROW_SHIFT, DRIFT, BEGIN, END = range(5)

f32 = np.float32
compile_kernel, compile_helper = create_compilers(fastmath=True)


@compile_helper
def _look_up_waviness(table: Any, angle: float) -> tuple[float, float]:
    """Return the height and the slope of a race's waviness."""
    point = angle * (WAVINESS_POINTS / math.tau)
    index = np.floor(point)
    i, x = int(index) & (WAVINESS_POINTS - 1), f32(point - index)
    slope = table[i, 1] + x * (table[i + 1, 1] - table[i, 1])
    return table[i, 0] + x * (table[i + 1, 0] - table[i, 0]), slope


@compile_helper
def _move_elements(
    c: Any,
    s: Any,
    increment: float,
    cage_increment: float,
    draws: NDArray[np.int16],
    angles: Float64Array,
    elements: Float32Array,
    waviness: Any,
) -> None:
    """Advance each element by one tick, and look up the race height at both ends of the tick."""
    decay = math.exp(-increment / math.tau)
    impulse = c.drift * math.sqrt(1 - decay * decay) * UNIT_DRAW
    for j in range(angles.shape[1]):
        angles[DRIFT, j] = decay * angles[DRIFT, j] + impulse * draws[j]
        angle = s.cage + cage_increment + angles[ANGLE, j] + angles[DRIFT, j]
        angles[BEGIN, j], angles[END, j] = angles[END, j], angle
    for j in range(elements.shape[1]):
        elements[SURFACE, j] = elements[SURFACE_END, j]
        elements[SURFACE_RATE, j] = elements[SURFACE_END_RATE, j]
    for j in range(angles.shape[1]):  # on its own, because table look-ups are not vectorised
        angle = angles[END, j] + angles[ROW_SHIFT, j]
        fixed, fixed_slope = _look_up_waviness(waviness[0].table, angle)
        rotating, rotating_slope = _look_up_waviness(waviness[1].table, angle - s.shaft - increment)
        elements[SURFACE_END, j] = fixed + rotating - c.gap
        rate = fixed_slope * cage_increment + rotating_slope * (cage_increment - increment)
        elements[SURFACE_END_RATE, j] = rate


@compile_helper
def _apply_defects(
    c: Any,
    s: Any,
    time_s: float,
    increment: float,
    spin_increment: float,
    defects: Any,
    angles: Float64Array,
    surface: Float32Array,
) -> float:
    """Modify the surface under each element that is at a defect; return the debris roughness [m].

    An element pivots into a spall about one edge and out about the other. Over a raised lip, it
    follows a parabola of the same curvature.
    """
    debris_m2 = 0.0
    for index in range(len(defects)):
        defect = defects[index]
        if not defect.start_s <= time_s < defect.stop_s:
            continue
        width_m = defect.width_m + defect.growth_m_s * max(time_s - max(defect.start_s, 0.0), 0.0)
        half_width = min(width_m / (2 * defect.radius_m), math.pi / 2)
        curvature = defect.radius_m**2 / (2 * defect.pivot_m)
        severity = max(2 * half_width * defect.radius_m - defect.onset_m, 0.0) / c.element_m
        lip_m = defect.base_lip_m + defect.lip_m * math.sqrt(severity)
        debris_m2 += defect.debris_m**2 * severity
        for j in range(int(defect.first_element), int(defect.stop_element)):
            if defect.is_spinning:
                angle, travel = s.spin - defect.position, spin_increment
            else:
                angle = angles[BEGIN, j] - defect.is_rotating * s.shaft - defect.position
                travel = angles[END, j] - angles[BEGIN, j] - defect.is_rotating * increment
            angle -= math.tau * np.rint(angle / math.tau)
            if abs(angle) < half_width + abs(travel):
                for k in range(STEPS):
                    inside = max(half_width - abs(angle + travel * k / STEPS), 0.0)
                    surface[k, j] -= (
                        min(curvature * inside * inside, defect.depth_m) / c.deflection_m
                    )
            angle -= half_width * defect.exit_side
            if lip_m and abs(angle) < math.sqrt(lip_m / curvature) + abs(travel):
                for k in range(STEPS):
                    height_m = lip_m - curvature * (angle + travel * k / STEPS) ** 2
                    surface[k, j] += max(height_m, 0.0) / c.deflection_m
    return math.sqrt(debris_m2)


@compile_helper
def _sum_contact_forces(
    law: Float32Array,
    elements: Float32Array,
    surface: Float32Array,
    k: int,
    across: Any,
    along: Any,
) -> tuple[Any, Any]:
    """Return the elements' force in the frame of the cage.

    The power law is a polynomial in the fourth root of the deflection, which has no branch and
    no library call, so it is evaluated for all elements with SIMD instructions.
    """
    force_across = force_along = f32(0)
    for group in range(surface.shape[1] // LANES):
        group_across = group_along = f32(0)
        for lane in range(LANES):  # of fixed length, or the compiler leaves a slow remainder
            j = np.uint64(group * LANES + lane)
            sine, cosine = elements[SINE, j], elements[COSINE, j]
            deflection = max(across * sine + along * cosine + surface[k, j], f32(0))
            r2 = np.sqrt(deflection)
            r = np.sqrt(r2)
            odd = law[1] + law[3] * r2 + law[5] * deflection
            force = deflection * (law[0] + law[2] * r2 + law[4] * deflection + r * odd)
            group_across += force * sine
            group_along += force * cosine
        force_across += group_across
        force_along += group_along
    return force_across, force_along


@compile_helper
def _sum_stiffnesses(
    c: Any, elements: Float32Array, across: float, along: float, sine: float, cosine: float
) -> Any:
    """Return the root sum of squares of the loaded elements' vertical stiffnesses."""
    total = f32(0)
    for j in range(elements.shape[1]):
        deflection = f32(across) * elements[SINE, j] + f32(along) * elements[COSINE, j]
        deflection = max(deflection + elements[SURFACE, j], f32(0))
        r = np.sqrt(np.sqrt(deflection))
        secant = r * r if c.exponent > 1.3 else np.sqrt(r)  # 1/8 for 1/9: within 2 % for a roller
        vertical = secant * (f32(cosine) * elements[COSINE, j] - f32(sine) * elements[SINE, j])
        total += vertical * vertical
    return c.exponent * c.force_n / c.deflection_m * math.sqrt(total)


@compile_helper
def _add_shocks(c: Any, first_step: int, shocks: Float64Array, shock_forces: Float64Array) -> None:
    """Write the sin² force pulses of the active shocks on the stator and the tyre."""
    for k in range(STEPS):
        shock_forces[0, k] = shock_forces[1, k] = 0.0
    for i in range(shocks.shape[0]):
        body, start_s, duration_s = int(shocks[i, 0]), shocks[i, 1], shocks[i, 2]
        if -STEPS * c.step_s < first_step * c.step_s - start_s < duration_s:
            for k in range(STEPS):
                fraction = ((first_step + k) * c.step_s - start_s) / duration_s
                if 0 < fraction < 1:
                    shock_forces[body, k] -= shocks[i, 3] * math.sin(math.pi * fraction) ** 2


@compile_helper
def _apply_row(matrix: Float64Array, row: int, a: float, b: float, c: float, d: float) -> Any:
    return (matrix[row, 0] * a + matrix[row, 1] * b) + (matrix[row, 2] * c + matrix[row, 3] * d)


@compile_helper
def _propagate_rings(phi: Float64Array, x1: float, v1: float, x2: float, v2: float) -> Any:
    """Return the positions and velocities of both rings after one step of the linear system."""
    new_x1, new_v1 = _apply_row(phi, 0, x1, v1, x2, v2), _apply_row(phi, 1, x1, v1, x2, v2)
    return new_x1, new_v1, _apply_row(phi, 2, x1, v1, x2, v2), _apply_row(phi, 3, x1, v1, x2, v2)


@compile_helper
def _rotate_phasor(real: float, imag: float, cosine: float, sine: float) -> tuple[float, float]:
    return real * cosine - imag * sine, real * sine + imag * cosine


@compile_helper
def _sum_tones(c: Any, s: Any, speed: float) -> None:
    """Write the horizontal and vertical force of the tones at each step of a tick to `s`."""
    for i in range(TONES):
        angle = (c.tone_orders[i] * speed + c.tone_rad_s[i]) * c.step_s
        s.tone_rotations[0, i], s.tone_rotations[1, i] = math.cos(angle), math.sin(angle)
    for k in range(STEPS):
        force_y = force_z = 0.0
        for i in range(TONES):
            force_y += s.tones[1, i] if i < MOTOR_TONES else 0.0
            force_z += s.tones[0, i]
            s.tones[0, i], s.tones[1, i] = _rotate_phasor(
                s.tones[0, i], s.tones[1, i], s.tone_rotations[0, i], s.tone_rotations[1, i]
            )
        s.tone_forces[0, k], s.tone_forces[1, k] = force_y, force_z


@compile_kernel
def integrate_ticks(
    constants: Any,
    state: Any,
    first_tick: int,
    speeds: Float64Array,
    loads_n: Float64Array,
    forces_n: NDArray[np.complex128],
    draws: NDArray[np.int16],
    defects: Any,
    shocks: Float64Array,
    law: Float32Array,
    waviness: Any,
    angles: Float64Array,
    elements: Float32Array,
    surface: Float32Array,
    output: Float32Array,
) -> None:
    """Integrate one tick for each of `speeds`; write acceleration and contact force to `output`.

    `forces_n` is empty, or has the external forces z + jy with shape (2, 2, tick): between the
    rings and on the rotor, at the start and the end of each tick.
    """
    c, s = constants[0], state[0]
    h, phi, tone_forces = c.step_s, c.transition, s.tone_forces
    shock_forces, rough, gains = s.shock_forces, s.roughness, c.velocity_per_n
    y1, vy1, y2, vy2 = s.y[0], s.y[1], s.y[2], s.y[3]
    z1, vz1, z2, vz2, q, vq = s.z[0], s.z[1], s.z[2], s.z[3], s.z[4], s.z[5]
    for tick in range(speeds.size):
        first_step, speed = (first_tick + tick) * STEPS, speeds[tick]
        increment = speed * h * STEPS
        decay = math.exp(-increment / math.tau)
        slow_draws = draws[tick, STEPS * DRAWS_PER_STEP :]
        s.slip = decay * s.slip + math.sqrt(1 - decay * decay) * UNIT_DRAW * slow_draws[0]
        rolling = increment * (1 - c.slip * (1 + 0.3 * s.slip))
        cage_increment, spin_increment = c.cage_order * rolling, c.spin_order * rolling
        _move_elements(c, s, increment, cage_increment, slow_draws[1:], angles, elements, waviness)
        for k in range(STEPS):
            x = f32(k / STEPS)
            end_weight = x * x * (f32(3) - f32(2) * x)
            start_rate_weight, end_rate_weight = x * (f32(1) - x) ** 2, x * x * (x - f32(1))
            for j in range(surface.shape[1]):
                surface[k, j] = (
                    elements[SURFACE, j]
                    + end_weight * (elements[SURFACE_END, j] - elements[SURFACE, j])
                    + start_rate_weight * elements[SURFACE_RATE, j]
                    + end_rate_weight * elements[SURFACE_END_RATE, j]
                )
        debris_m = _apply_defects(
            c, s, first_step * h, increment, spin_increment, defects, angles, surface
        )
        _add_shocks(c, first_step, shocks, shock_forces)

        sine, cosine = math.sin(s.cage), math.cos(s.cage)
        step_sine, step_cosine = math.sin(cage_increment / STEPS), math.cos(cage_increment / STEPS)
        if c.has_tones:
            _sum_tones(c, s, speed)
        runout_n = c.runout_n * math.cos(s.shaft + c.runout_phase)
        runout_step_n = c.runout_n * math.cos(s.shaft + c.runout_phase + increment) - runout_n
        runout_step_n /= STEPS

        to_deflection = c.contact_cosine / c.deflection_m
        uy, uz = (y1 - y2) * to_deflection, (z1 - z2 + c.sag_m) * to_deflection
        u_across, u_along = uy * cosine - uz * sine, uy * sine + uz * cosine
        roughness_m = c.roughness_m + debris_m
        rough_n = roughness_m * _sum_stiffnesses(c, elements, u_across, u_along, sine, cosine)
        rough_decay = math.exp(-h * max(speed, MIN_ROUGHNESS_RAD_S) * c.rolling_m_per_rad / 30e-6)
        rough_n *= UNIT_DRAW * math.sqrt((1 - rough_decay**2) ** 3 / (1 + rough_decay**2))
        distance_m = speed * c.tyre_radius_m * h
        road_decay = math.exp(-math.tau * 0.011 * distance_m)
        patch = -math.expm1(-distance_m / 0.03)
        road_gain = c.road_n * math.sqrt(distance_m) * UNIT_DRAW

        for k in range(STEPS):
            uy, uz = (y1 - y2) * to_deflection, (z1 - z2 + c.sag_m) * to_deflection
            across, along = f32(uy * cosine - uz * sine), f32(uy * sine + uz * cosine)
            across, along = _sum_contact_forces(law, elements, surface, k, across, along)
            for axis in range(2):
                rough[axis] = rough_decay * rough[axis] + draws[tick, DRAWS_PER_STEP * k + axis]
                rough[axis + 2] = rough_decay * rough[axis + 2] + rough[axis]
            contact_y = c.force_n * (across * cosine + along * sine) + 0.7 * rough_n * rough[2]
            contact_z = c.force_n * (along * cosine - across * sine) + rough_n * rough[3]
            cosine, sine = _rotate_phasor(cosine, sine, step_cosine, step_sine)

            s.road[0] = road_decay * s.road[0] + road_gain * draws[tick, DRAWS_PER_STEP * k + 2]
            s.road[1] += patch * (s.road[0] - s.road[1])
            s.road[2] += patch * (s.road[1] - s.road[2])
            motor_y, motor_z = tone_forces[0, k], tone_forces[1, k]
            road = s.road[2] + runout_n + k * runout_step_n + shock_forces[1, k]
            if forces_n.size:
                weight = k / STEPS
                pull = forces_n[0, 0, tick] * (1 - weight) + forces_n[0, 1, tick] * weight
                rotor = forces_n[1, 0, tick] * (1 - weight) + forces_n[1, 1, tick] * weight
                motor_y, motor_z, road = motor_y + pull.imag, motor_z + pull.real, road + rotor.real
                vy2 += gains[1] * rotor.imag
                # The linear system ties the suspension to ground; this adds the body's motion.
                body_n = c.suspension[0] * s.body[0] + c.suspension[1] * s.body[1]
                s.body[1] += c.body_gain * (c.suspension[0] * z1 + c.suspension[1] * vz1 - body_n)
                s.body[0] += h * s.body[1]
                vz1 += gains[0] * body_n

            stator_y_n = motor_y + c.spring_n_m * (y1 - y2) - contact_y
            stator_z_n = motor_z + c.spring_n_m * (z1 - z2) + loads_n[tick] - contact_z
            impulse = gains[0] * (stator_z_n + shock_forces[0, k])
            acceleration = c.resonator[0] * (z1 - q) + c.resonator[1] * (vz1 + impulse / 2 - vq)
            vy1, vy2 = vy1 + gains[0] * stator_y_n, vy2 - gains[1] * stator_y_n
            vz1, vz2 = vz1 + impulse, vz2 + gains[1] * (road - stator_z_n)
            q, vq = (
                _apply_row(phi, 4, z1, vz1, z2, vz2) + phi[4, 4] * q + phi[4, 5] * vq,
                _apply_row(phi, 5, z1, vz1, z2, vz2) + phi[5, 4] * q + phi[5, 5] * vq,
            )
            y1, vy1, y2, vy2 = _propagate_rings(phi, y1, vy1, y2, vy2)
            z1, vz1, z2, vz2 = _propagate_rings(phi, z1, vz1, z2, vz2)

            low_pass = c.path_weight * acceleration + s.path
            s.path = c.path_weight * acceleration + (1 - 2 * c.path_weight) * low_pass
            output[0, tick * STEPS + k] = low_pass + c.path_gain * (acceleration - low_pass)
            output[1, tick * STEPS + k] = contact_z
        s.shaft += increment
        s.cage += cage_increment
        s.spin += spin_increment
    s.y[0], s.y[1], s.y[2], s.y[3] = y1, vy1, y2, vy2
    s.z[0], s.z[1], s.z[2], s.z[3], s.z[4], s.z[5] = z1, vz1, z2, vz2, q, vq
