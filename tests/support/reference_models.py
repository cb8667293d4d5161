"""The two default machines as plain right-hand sides for `solve_ivp`, with no random input.

They are the oracle of the validation tests and the baseline of the benchmarks. They follow the
equations in docs/physics.md term by term, and share neither code nor constants with `simulator`.
"""

import math

import numpy as np
from numba import njit
from scipy.integrate import solve_ivp
from scipy.optimize import brentq
from scipy.signal import resample_poly

SETTLE_S = 0.01  # an integer number of the simulators' ticks, so both start at the same time
FILTER_RADIUS = 16  # samples

compile_derivatives = njit(
    cache=True, fastmath=True, error_model="numpy", forceinline=True, _nrt=False
)

BORE, CRANK, ROD, PISTON_KG, P_IN = 0.075, 0.0424, 0.14, 0.45, 0.8e5
AREA = math.pi * BORE**2 / 4
SWEPT = 2 * CRANK * AREA
INERTIAS = np.array([0.006, 0.003, 0.005, 0.005, 0.005, 0.005, 0.075, 0.05])
SPRINGS = np.array([2.5e4, 1.2e5, 3.5e5, 3.5e5, 3.5e5, 4.5e5, 2e5])
DAMPERS = np.array([2.5, 1.2, 3.5, 3.5, 3.5, 4.5, 6.0])
OFFSETS = np.radians([0.0, 540.0, 180.0, 360.0])
TOTAL_INERTIA = INERTIAS.sum() + 2 * PISTON_KG * CRANK**2
DEG = math.pi / 180


def compute_piston_displacement(phi):
    return CRANK * (1 - np.cos(phi)) + ROD - np.sqrt(ROD**2 - (CRANK * np.sin(phi)) ** 2)


TRAPPED = SWEPT / 10 + AREA * compute_piston_displacement(-140 * DEG)
CHARGE_KG = P_IN * TRAPPED / (287 * 350)


@compile_derivatives
def compute_engine_derivatives(t, y, set_speed, dy):
    """Cylinder 2 misfires. Nothing leaks, so the four trapped masses are not states."""
    angle, speed, measured_speed, integral, braking = y[:8], y[8:16], y[20], y[21], y[22]
    torque = dy[8:16]
    torque[:] = 0
    for j in range(7):
        link = SPRINGS[j] * (angle[j + 1] - angle[j]) + DAMPERS[j] * (speed[j + 1] - speed[j])
        torque[j] += link
        torque[j + 1] -= link
    torque[7] -= braking
    mean_piston = 2 * CRANK * measured_speed / math.pi
    for i in range(4):
        p, w = y[16 + i], speed[2 + i]
        phi = (angle[2 + i] - OFFSETS[i] + 2 * math.pi) % (4 * math.pi) - 2 * math.pi
        sin, cos, lam = math.sin(phi), math.cos(phi), CRANK / ROD
        cos_beta = math.sqrt(1 - (lam * sin) ** 2)
        volume = SWEPT / 10 + AREA * (CRANK * (1 - cos) + ROD * (1 - cos_beta))
        s1 = CRANK * sin * (1 + lam * cos / cos_beta)
        s2 = CRANK * (cos + lam * (cos**2 - sin**2 + lam**2 * sin**4) / cos_beta**3)
        kelvin = min(max(p * volume / (CHARGE_KG * 287), 300.0), 3000.0)
        gamma = 1.338 - 6e-5 * kelvin + 1e-8 * kelvin**2
        heat = exchange = 0.0
        if abs(phi) < 120 * DEG:
            u, gas = (phi + 20 * DEG) / (55 * DEG), 2.28 * mean_piston
            if u > 0:
                motored = P_IN * (TRAPPED / volume) ** 1.32
                gas += 3.24e-3 * SWEPT / (CHARGE_KG * 287) * max(p - motored, 0.0)
            if 0 < u < 1.6 and i != 1:
                heat = 2.42e6 * CHARGE_KG * 15 * u**2 * math.exp(-5 * u**3) * w / (55 * DEG)
            # A trial step may make the pressure negative; the solver then rejects it.
            film = 3.26 * BORE**-0.2 * abs(gas * p / 1000) ** 0.8 * kelvin**-0.55
            heat -= film * (2 * AREA + 4 * volume / BORE) * (kelvin - 450)
        else:
            cycle_deg = phi / DEG % 720
            if cycle_deg < 380:
                exchange += math.sin(math.pi * (cycle_deg - 120) / 260) ** 2 * (1.08e5 - p) / 2e-4
            if cycle_deg > 340:
                exchange += math.sin(math.pi * (cycle_deg - 340) / 260) ** 2 * (P_IN - p) / 2e-4
        dy[16 + i] = (gamma - 1) / volume * heat - gamma * p * AREA * s1 * w / volume + exchange
        friction = (0.5 + 0.06 * mean_piston + 0.0009 * mean_piston**2) * 1e5 + 0.03 * p
        torque[2 + i] += (p - 1.013e5) * AREA * s1 - PISTON_KG * s1 * s2 * w**2
        torque[2 + i] -= SWEPT / (4 * math.pi) * friction
        torque[2 + i] *= INERTIAS[2 + i] / (INERTIAS[2 + i] + PISTON_KG * s1**2)
    for j in range(8):
        dy[j], dy[8 + j] = speed[j], torque[j] / INERTIAS[j]
    error = measured_speed - set_speed
    demand = 75 + 1.6 * math.tau * TOTAL_INERTIA * error + integral
    dy[20] = (speed[7] - measured_speed) / 0.02
    dy[21] = math.tau**2 * TOTAL_INERTIA * error
    dy[22] = (min(max(demand, -200.0), 200.0) - braking) / 0.003


@njit(cache=True)
def _evaluate_engine(t, y, set_speed):
    dy = np.empty(y.size)
    compute_engine_derivatives(t, y, set_speed, dy)
    return dy


def create_engine_state(speed):
    return np.r_[np.zeros(8), np.full(8, speed), np.full(4, P_IN), speed, 0, 75]


def solve_engine_rpm(rpm, times_s, method="DOP853", tolerance=1e-10, **options):
    """Return the flywheel's speed at `times_s`."""
    speed = rpm * math.tau / 60
    # Angles grow without bound and their differences matter, so tolerances are absolute.
    scale = np.r_[np.full(8, 1e-1), np.full(8, 300), np.full(4, 1e7), 300, 300, 300]
    solution = solve_ivp(
        _evaluate_engine,
        (-SETTLE_S, times_s[-1]),
        create_engine_state(speed),
        method,
        times_s,
        args=(speed,),
        rtol=1e-13,
        atol=tolerance * scale,
        **options,
    )
    return solution.y[14] * 60 / math.tau


ROLLERS, ROLLER, PITCH, CONTACT_COSINE, LOAD = 19, 5.6e-3, 39e-3, math.cos(14 * DEG), 9810.0
CONTACT_STIFFNESS = 3.73e4 * 10 ** (8 / 9) * 1e3 ** (10 / 9)
RATIO = ROLLER * CONTACT_COSINE / PITCH
ELEMENT_ANGLES = math.tau * np.r_[np.arange(ROLLERS), np.arange(ROLLERS) + 0.5] / ROLLERS
SINES, COSINES = np.sin(ELEMENT_ANGLES), np.cos(ELEMENT_ANGLES)
INNER_KG, OUTER_KG, RESONANCE = 12.0, 25.0, math.tau * 3600


def _compute_mean_force(sag):
    cos = np.cos(np.linspace(0, math.tau, 3600, endpoint=False))
    return (
        ELEMENT_ANGLES.size
        * CONTACT_STIFFNESS
        * CONTACT_COSINE
        * np.mean(np.maximum(sag * cos * CONTACT_COSINE, 0) ** (10 / 9) * cos)
    )


SAG = brentq(lambda sag: _compute_mean_force(sag) - LOAD, 0, 1e-3, xtol=1e-18)
DAMPER = 0.08 * math.sqrt(10 / 9 * LOAD / SAG * INNER_KG * OUTER_KG / (INNER_KG + OUTER_KG))


@compile_derivatives
def compute_wheel_derivatives(t, y, speed, dy):
    """A 0.3 mm spall in the middle of the load zone of the inner ring, which is stationary."""
    yi, zi, yo, zo, q, vyi, vzi, vyo, vzo, vq = y
    cage = speed * (1 + RATIO) / 2 * (t + SETTLE_S)
    cage_sin, cage_cos = math.sin(cage), math.cos(cage)
    force_y, force_z = DAMPER * (vyi - vyo), DAMPER * (vzi - vzo) - LOAD
    for j in range(ELEMENT_ANGLES.size):
        sin = cage_sin * COSINES[j] + cage_cos * SINES[j]
        cos = cage_cos * COSINES[j] - cage_sin * SINES[j]
        deflection = ((yi - yo) * sin + (zi - zo + SAG) * cos) * CONTACT_COSINE
        if j < ROLLERS and cos > 0.99:
            x = math.asin(sin) * PITCH * (1 - RATIO) / 2
            deflection -= min(max(0.15e-3 - abs(x), 0.0) ** 2 / (ROLLER * (1 - RATIO)), 1e-4)
        if deflection > 0:
            load = CONTACT_STIFFNESS * deflection ** (10 / 9) * CONTACT_COSINE
            force_y += load * sin
            force_z += load * cos
    dy[0], dy[1], dy[2], dy[3], dy[4] = vyi, vzi, vyo, vzo, vq
    dy[5] = (-force_y - 3e4 * yi - 2000 * vyi) / INNER_KG
    dy[6] = (-force_z - 3e4 * zi - 2000 * vzi) / INNER_KG
    dy[7] = (force_y - 3e5 * yo - 300 * vyo) / OUTER_KG
    dy[8] = (force_z - 3e5 * zo - 300 * vzo) / OUTER_KG
    dy[9] = -0.06 * RESONANCE * (vq - vzi) - RESONANCE**2 * (q - zi)


@njit(cache=True)
def _evaluate_wheel(t, y, speed):
    dy = np.empty(y.size)
    compute_wheel_derivatives(t, y, speed, dy)
    return dy


def solve_wheel_acceleration(rpm, times_s, method="DOP853", tolerance=1e-8, **options):
    """Return the acceleration of the structural resonance at `times_s`."""
    scale = SAG * np.repeat([1, RESONANCE], 5)
    y = solve_ivp(
        _evaluate_wheel,
        (-SETTLE_S, times_s[-1]),
        np.zeros(10),
        method,
        times_s,
        args=(rpm * math.tau / 60,),
        rtol=tolerance,
        atol=tolerance * scale,
        **options,
    ).y
    return -0.06 * RESONANCE * (y[9] - y[6]) - RESONANCE**2 * (y[4] - y[1])


def list_filter_times_s(seconds, rate_hz, oversampling):
    """Return the times whose values `filter_vibration` needs for the samples from time 0 on."""
    stop = round(seconds * rate_hz) + FILTER_RADIUS
    return np.arange(-FILTER_RADIUS * oversampling, stop * oversampling) / oversampling / rate_hz


def filter_vibration(acceleration, oversampling):
    """Apply the accelerometer's anti-alias filter, and decimate."""
    lags = np.linspace(-FILTER_RADIUS, FILTER_RADIUS, 2 * FILTER_RADIUS * oversampling + 1)
    taps = np.sinc(0.9 * lags) * np.kaiser(lags.size, 8)
    samples = resample_poly(acceleration, 1, oversampling, window=taps / taps.sum())
    return samples[FILTER_RADIUS:-FILTER_RADIUS]


def solve_wheel_vibration(rpm, seconds, rate_hz, **options):
    """Return that acceleration from time 0 on, behind the anti-alias filter."""
    times_s = list_filter_times_s(seconds, rate_hz, 8)
    return filter_vibration(solve_wheel_acceleration(rpm, times_s, **options), 8)
