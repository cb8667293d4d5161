"""Engine properties estimated from the speed ripple: the work per firing and the cylinder count.

Energy and work are per unit of inertia, in (rad/s)².
"""

import math

import numpy as np

from diagnosis.engine.statistics import ComplexArray, compute_moving_mean
from diagnosis.engine.wheel import CYCLE_RAD, TriggerWheel
from evrig_core.arrays import Float64Array

MIN_WORK = 40.0  # 2 bar in half a litre, with an inertia of 2.5 kg m²
MAX_PISTON_RIPPLE = 0.012  # energy ripple due to piston inertia, as a fraction of the energy
PISTON_RIPPLE_FACTORS = frozendict({1: 0.3, 2: 1.0, 3: 0.4})  # by order, for a rod ratio of 0.3
RUNOUT_RAD = np.radians([0.045, 0.015])  # rms of each component of a wheel's orders 1 and 2
PRIOR_WORK_ERROR, RIPPLE_MODEL_ERROR = 0.6, 0.15  # rms, relative
RESONANCE_HZ = 350.0  # of a crankshaft's first torsional mode, which amplifies a ripple near it
BURN_DELAY_RAD = np.radians(21)  # angle constant of the torque pulse after top dead centre


def compute_gas_spectrum(orders: Float64Array | float) -> Float64Array:
    """Return a cylinder's gas torque at `orders`, relative to its work.

    This is a fit to a polytropic cycle with Wiebe combustion. It varies little with the load.
    """
    return np.asarray(1.2 / (1 + (np.asarray(orders) / 2.9) ** 3))


def compute_combustion_spectrum(orders: Float64Array) -> ComplexArray:
    """Return the part of that torque which a misfire lacks, with its phase from top dead centre."""
    return np.asarray((1 + 1j * orders * BURN_DELAY_RAD) ** -2.5)


def compute_wheel_ripple(
    orders: Float64Array, wheel: TriggerWheel, tooth_error_rad: float
) -> Float64Array:
    """Return the rms of each component of the energy ripple due to wheel errors, over ω²."""
    runout_rad = RUNOUT_RAD[0] * (orders == 1) + RUNOUT_RAD[1] * (orders == 2)
    angle_rad = np.hypot(runout_rad, tooth_error_rad * np.sqrt(2 / wheel.tooth_count))
    return np.where(orders % 1 == 0, orders * angle_rad, 0)


def estimate_reference_work(
    energy: Float64Array, prior: float, cylinders: int, wheel: TriggerWheel, tooth_error_rad: float
) -> Float64Array:
    """Return the work of a healthy firing for each row of `energy`, or 0 if there is no ripple.

    The ripple at the firing order and at its second harmonic is proportional to that work, but
    includes piston inertia at low orders and tooth errors at high ones. Both are averaged with
    `prior`, each weighted by its inverse variance.
    """
    harmonics, steps = np.array([1, 2]), energy.shape[1]
    orders = harmonics * cylinders / 2
    if not wheel.can_resolve_pulses(cylinders):
        return np.full(len(energy), prior)
    gains = np.diff(energy.ravel(), prepend=energy[0, 0]).reshape(-1, steps)
    phasors = gains @ np.exp(-2j * np.pi * np.outer(np.arange(steps), harmonics) / steps)
    speed_squared = 2 * compute_moving_mean(energy.mean(axis=1), cylinders)
    # The teeth and the steps each average the speed over their pitch.
    response = np.sinc(orders / wheel.tooth_count) ** 2 * np.sinc(harmonics / steps) ** 2
    to_work = (np.pi * harmonics / compute_gas_spectrum(orders))[:, None]
    ripple = np.abs([compute_moving_mean(phasor, 3 * cylinders) for phasor in phasors.T])
    measured = ripple / (np.pi * harmonics * np.maximum(response, 0.1))[:, None] * to_work
    errors = compute_wheel_ripple(orders, wheel, tooth_error_rad)[:, None] * speed_squared * to_work
    factors = [PISTON_RIPPLE_FACTORS.get(order, 0.0) for order in orders]
    pistons = MAX_PISTON_RIPPLE / 2 * np.outer(factors, speed_squared) * to_work
    bounds = measured[0] + np.outer([-1, 1], pistons[0] + 2 * errors[0])
    if orders[0] >= 2:
        # Piston inertia opposes the gas torque, so unless it can dominate, it reduces it.
        is_reduced = 2 * pistons[0] - measured[0] < prior
        bounds[0] += is_reduced * pistons[0]
    frequency_hz = orders[1] * np.sqrt(speed_squared) / math.tau
    errors[1] += measured[1] * (frequency_hz / RESONANCE_HZ) ** 4
    initial = np.clip(prior, *bounds)
    sigmas = np.vstack([PRIOR_WORK_ERROR * initial, pistons + errors])
    weights = 1 / (sigmas**2 + (RIPPLE_MODEL_ERROR * initial) ** 2 + 1e-9)
    weights[2] *= wheel.tooth_count >= 3 * orders[1]
    estimate = np.average([initial, *measured], 0, weights)
    return np.where(measured.max(axis=0) < MIN_WORK, 0, np.clip(estimate, *bounds))


def count_cylinders(
    energy: Float64Array, wheel: TriggerWheel, tooth_error_rad: float
) -> int | None:
    """Return the cylinder count that `energy`, one row per cycle, shows; None if ambiguous."""
    orders = np.arange(1, 14) / 2
    orders = orders[orders <= wheel.tooth_count / 2.5]
    if orders.size < 4:
        return None
    gains = np.diff(energy.ravel(), prepend=energy[0, 0]).reshape(energy.shape)
    torques = np.fft.rfft(gains)[:, 1 : orders.size + 1]
    torque, gas = torques.mean(axis=0), compute_gas_spectrum(orders)
    errors = compute_wheel_ripple(orders, wheel, tooth_error_rad) * energy.mean() * CYCLE_RAD
    margin = 3 * np.hypot(errors * orders, torques.std(axis=0) / np.sqrt(2 * len(torques)))
    work = np.abs(torque) / gas  # of all cylinders, at their firing orders
    bound = np.maximum(work - margin / gas, 0)  # lower confidence bound

    # One pulse per cycle is a single cylinder. One missing pulse has the same spectrum, negated.
    half, first, third = torque[:3]
    polarity = np.cos(np.angle([first / half**2, third / (half * first)])).min() if half else 0
    if polarity > 0.3 and bound[[0, 2]].min() > 0.25 * bound[:8].max() > 0:
        # A larger order 1 may be two cylinders of which one misfires.
        return 1 if work[1] < 1.15 * work[[0, 2]].mean() else None
    for count in (count for count in (2, 3, 4, 5, 6, 8) if count < orders.size):
        index, is_harmonic = count - 1, np.arange(1, orders.size + 1) % count == 0
        is_peak = bound[index] > 1.5 * max(bound[:index].max(), bound[index + 1])
        strongest = bound[is_harmonic].max()
        others = bound[~is_harmonic & (orders < max(4, count / 2))].max()
        if is_peak and bound[index] > 0.2 * strongest and others < 0.6 * strongest:
            # Piston inertia can cancel order 2 of four cylinders, and eight can be treated as four.
            pistons = MAX_PISTON_RIPPLE * energy.mean() * CYCLE_RAD / compute_gas_spectrum(2.0)
            if count == 8 and pistons > 0.5 * work[index]:
                return 4 if work[3] < 2 * pistons else None
            # A lower order within the wheel's errors may be the true firing order.
            lower = np.arange(1, index - 1, 2)
            adjacent = np.maximum(work[lower - 1], work[lower + 1])
            limit = np.maximum(2 * adjacent, 0.35 * work[is_harmonic][:2].max())
            return None if (work[lower] > limit).any() else count
    return None
