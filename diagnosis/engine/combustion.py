"""Evidence that an engine fires at all, which a comparison of its firings cannot give."""

import math

import numpy as np

from diagnosis.engine.auxiliary import OperatingPoint
from diagnosis.engine.flags import MIN_NEIGHBOURS
from diagnosis.engine.ripple import compute_combustion_spectrum
from diagnosis.engine.statistics import MAD_PER_SIGMA, ComplexArray, compute_median
from evrig_core.arrays import BoolArray, Float64Array, IntArray
from recordings.nameplate import Nameplate

# A throttled spark-ignition engine at stoichiometry; real engines differ by about 20 %
IMEP_PER_MANIFOLD_PRESSURE = 10.0
FRICTION_PA, EXHAUST_PA = 1.3e5, 1e5
MIN_FUEL = 0.05  # a smaller command is a fuel cut
MIN_BRAKE_PRESSURE_PA = 0.5e5  # a brake work above a torque sensor's offset
VARIATION_BLOCK_CYCLES = 24  # estimates a variation to about 25 %
PASSBAND_GAIN = 0.2
MIN_VARIATION_SNR = 2.0
# The phase noise of generator currents varies with their amplitude. Simulated motored engines
# reach a ratio of 2.2, and fired ones start at 5.
MIN_CURRENT_VARIATION_SNR = 4.0
MIN_CHANGE = 0.4  # of the work or pulses, relative to what an interruption would cause


def compute_brake_pressure(
    acceleration: Float64Array, point: OperatingPoint, nameplate: Nameplate
) -> Float64Array:
    """Return the brake mean effective pressure [Pa], given the shaft's `acceleration` [rad/s²]."""
    if not (nameplate.inertia_kg_m2 and nameplate.displacement_l):
        return np.full(acceleration.size, np.nan)
    torque_nm = point.torque_nm + nameplate.inertia_kg_m2 * acceleration
    return np.asarray(4 * np.pi * torque_nm / (1e-3 * nameplate.displacement_l))


def compute_combustion_ratio(brake_pa: Float64Array, point: OperatingPoint) -> Float64Array:
    """Return the indicated work over that expected from the manifold pressure and the fuel."""
    indicated_pa = brake_pa + FRICTION_PA + np.maximum(EXHAUST_PA - point.manifold_pa, 0)
    fuel = np.fmin(point.fuel, 1)
    expected_pa = IMEP_PER_MANIFOLD_PRESSURE * point.manifold_pa * fuel
    return indicated_pa / np.where(expected_pa > 0, expected_pa, np.nan)


def find_combustion_variation(
    work: Float64Array,
    jitter: Float64Array,
    is_valid: BoolArray,
    cylinders: int,
    min_variation: float,
    min_snr: float,
) -> BoolArray:
    """Return which firings lie in a block whose `work` varies from cycle to cycle like combustion.

    Compression repeats exactly, so a motored engine varies only by its timing `jitter`, given as
    the work of one interval's mean angle error. Sums over a cycle cancel most of that. The median
    over time rejects a load step, and the median over frequency a load ripple.
    """
    kernel = np.repeat([1, -3, 3, -1], cylinders) / np.sqrt(20 * cylinders)
    changes = np.convolve(np.where(is_valid, work, np.nan), kernel, "same")
    has_variation, indices = np.zeros(work.size, bool), np.flatnonzero(is_valid)
    values, block_size = changes[np.isfinite(changes)], VARIATION_BLOCK_CYCLES * cylinders
    broadband = np.inf
    if values.size > block_size:
        window, gains = np.hanning(values.size), np.abs(np.fft.rfft(kernel, values.size))
        passband = np.flatnonzero(gains[: values.size // cylinders] > PASSBAND_GAIN * gains.max())
        spectrum = np.abs(np.fft.rfft(values * window)[passband]) / gains[passband]
        broadband = compute_median(spectrum) / np.sqrt(np.log(2) * window @ window)
    for block in np.array_split(indices, max(indices.size // block_size, 1)):
        if (values := changes[block][np.isfinite(changes[block])]).size:
            variation = min(compute_median(np.abs(values)) / MAD_PER_SIGMA, broadband)
            # The kernel is a fourth difference of the angles, whose noise gain is √70.
            noise = compute_median(jitter[block]) * np.sqrt(70 / (20 * cylinders))
            has_variation[block] = variation > max(min_variation, min_snr * noise)
    return has_variation


def find_combustion_steps(
    work: Float64Array,
    pulses: ComplexArray | None,
    reference: Float64Array,
    cylinders: int,
    min_step: float,
) -> IntArray:
    """Return the sign of the abrupt change of `work` in all cylinders before each firing, or 0.

    A load step changes the work too, but not the firing-order `pulses`. They are None if the
    wheel cannot resolve them; every large step of the work then counts.
    """
    length = max(cylinders, MIN_NEIGHBOURS)  # comparing neighbours finds runs up to this length
    lag = cylinders * math.ceil(length / cylinders)
    response = abs(compute_combustion_spectrum(np.array(cylinders / 2)))
    steps, indices = np.zeros(work.size, int), np.arange(work.size)
    for direction in (1, -1):  # a recovery is an interruption in reverse
        series = work[::direction]
        # A fall may be spread over two firings, and must exceed the trend before it.
        level, first, second = np.minimum(series[1:-3], series[2:-2]), series[3:-1], series[4:]
        falls = np.minimum(level - np.minimum(first, second), 3 * (level - first))
        trend = np.fmax(series[:-4] - series[2:-2], 0)
        starts = np.flatnonzero(falls - trend > min_step * reference[::direction][3:-1]) + 3
        starts = starts[(starts >= lag) & (starts < work.size - length)]
        if not starts.size:
            continue
        rows = indices[::direction][np.add.outer(starts, np.arange(-lag, length + 1))]
        depths = np.minimum(falls[starts - 3], reference[rows[:, lag]])
        # Each later firing is compared with an earlier one that passed the same teeth.
        earlier, later = rows[:, np.arange(1, length + 1) % lag], rows[:, lag + 1 :]
        is_step = (work[earlier] - work[later]).min(axis=1) > MIN_CHANGE * falls[starts - 3]
        if pulses is not None:
            changes, limit = pulses[earlier] - pulses[later], MIN_CHANGE * response * depths
            mean = changes.mean(axis=1)
            projections = (changes * np.exp(-1j * np.angle(mean))[:, None]).real
            # With many cylinders noise can hide one pulse, and a governor has no time to react.
            is_step &= (np.abs(mean) > limit) & (cylinders > MIN_NEIGHBOURS)
            is_step |= projections.min(axis=1) > limit
        is_step &= np.isfinite(work[rows]).all(axis=1)
        is_late = (first - second > level - first)[starts - 3]
        steps[(rows[:, lag] + direction * is_late + (direction < 0))[is_step]] = -direction
    return steps


def find_interruptions(steps: IntArray) -> BoolArray:
    """Return which firings follow a negative step, or precede a positive first step."""
    indices = np.flatnonzero(steps)
    if not indices.size:
        return np.zeros(steps.size, bool)
    states = np.append(steps[indices[0]] > 0, steps[indices] < 0)
    return np.asarray(states[indices.searchsorted(np.arange(steps.size), "right")])
