"""Phasors of a motor's currents, voltages and vibration, over one short window."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evrig_core.arrays import Float64Array, FloatArray

type ComplexArray = NDArray[np.complex128]

AXES = np.exp(2j * math.pi / 3 * np.arange(3))  # of the phases a, b and c
MIN_CYCLE_COUNT = 5  # in a window; the Hann window then separates the phasors by 50 dB
MIN_REVOLUTION_COUNT = 3  # in a window of vibration, to resolve sidebands one order apart
SIDEBAND_COUNT = 6  # on each side of a carrier; all but the first measure the noise


class Phasors(NamedTuple):
    """The complex amplitudes of a space vector, against the electrical angle.

    Parameters
    ----------
    mean, positive, negative : complex
        Its constant part, and the positive and negative sequences of the fundamental.
    slot : complex
        The slot harmonic, at the mechanical order pole_pairs − slots.
    """

    mean: complex
    positive: complex
    negative: complex
    slot: complex


class ElectricalMeasurement(NamedTuple):
    """What the currents and voltages show in one window. Amplitudes are peak values.

    Parameters
    ----------
    speed_rad_s : float
        Electrical angular frequency; negative for the phase order a, c, b.
    current, voltage : Phasors
        In A and V. `voltage` is None without voltage channels.
    coherence : float
        Fraction of the currents' variance that is at the fundamental frequency.
    phase_rms : ndarray, shape (3,)
        Rms of each measured current about its mean [A].
    phase_bias : ndarray, shape (3,)
        Mean of each current divided by the magnitude of the current vector.
    sum_mean, sum_phasor : float, complex
        Mean and fundamental of the sum of the three currents [A].
    cycle_ratios : ndarray of complex, shape (cycle,)
        Negative sequence over the conjugate positive sequence, in each electrical cycle.
    """

    speed_rad_s: float
    current: Phasors
    voltage: Phasors | None
    coherence: float
    phase_rms: Float64Array
    phase_bias: Float64Array
    sum_mean: float
    sum_phasor: complex
    cycle_ratios: ComplexArray


class Modulation(NamedTuple):
    """Estimates of an order-1 modulation, from the two sidebands of each of two tones.

    Parameters
    ----------
    weighted_depths : ndarray of complex, shape (4,)
        Each modulation depth times its weight; the argument is the rotor angle of the maximum.
    weights : ndarray, shape (4,)
        The reciprocal of each depth's variance, or 0 where the tone does not show.
    """

    weighted_depths: ComplexArray
    weights: Float64Array

    @classmethod
    def create_empty(cls) -> Self:
        """Return estimates without any weight."""
        return cls(np.zeros(4, complex), np.zeros(4))

    @classmethod
    def combine_estimates(cls, parts: Iterable[Self]) -> Self:
        """Return the estimates from all of the windows that gave `parts`."""
        depths, weights = zip(cls.create_empty(), *parts, strict=True)
        return cls(np.sum(depths, axis=0), np.sum(weights, axis=0))


def compute_space_vector(phases: Float64Array) -> ComplexArray:
    """Return the peak-valued space vector of three signals with shape (3, sample)."""
    return np.asarray(2 / 3 * (AXES.real @ phases + 1j * (AXES.imag @ phases)))


def estimate_electrical_angle(vector: ComplexArray) -> Float64Array:
    """Return the angle [rad] of a space vector's fundamental, as a quadratic function of time."""
    vector, indices = vector - vector.mean(), np.arange(vector.size)
    spectrum = np.abs(np.fft.fft(vector * np.hanning(vector.size), 4 * vector.size))
    step_rad = math.tau * np.fft.fftfreq(spectrum.size)[spectrum.argmax()]
    if abs(step_rad) * vector.size < math.tau * MIN_CYCLE_COUNT:
        return np.asarray(step_rad * indices)
    period = round(math.tau / abs(step_rad))
    sums = np.cumsum(vector * np.exp(-1j * step_rad * indices))
    means = sums[period:] - sums[:-period]
    centres = indices[:-period] + (period + 1) / 2
    phase = np.polynomial.Polynomial.fit(centres, np.unwrap(np.angle(means)), 2)
    return np.asarray(step_rad * indices + phase(indices))


def measure_phasors(
    currents: Float64Array,
    voltages: Float64Array | None,
    angles: Float64Array,
    rate_hz: float,
    slot_order: float,
) -> ElectricalMeasurement | None:
    """Measure one window.

    Parameters
    ----------
    currents, voltages : ndarray, shape (3, sample)
        Phase currents [A] and voltages [V]. `voltages` may be None.
    angles : ndarray, shape (sample,)
        Unwrapped electrical angle [rad].
    rate_hz : float
        Sample rate [Hz].
    slot_order : float
        Electrical order of the slot harmonic.

    Returns
    -------
    ElectricalMeasurement or None
        None if the window has fewer than `MIN_CYCLE_COUNT` electrical cycles, or they are aliased.
    """
    cycles = np.abs(angles - angles[0]) / math.tau
    if not MIN_CYCLE_COUNT <= cycles[-1] <= angles.size / 2:
        return None
    weights = _build_hann_weights(angles.size)
    rotation, slot_rotation = _compute_rotation(-angles), _compute_rotation(-slot_order * angles)
    basis = weights * np.array([np.ones(angles.size), rotation, rotation.conj(), slot_rotation])
    vector, total = compute_space_vector(currents), currents.sum(axis=0)
    current = Phasors(*basis @ vector)
    variance = weights @ np.abs(vector - current.mean) ** 2
    # Without the positive sequence, a plain mean over each cycle has negligible leakage.
    residual = (vector - current.mean) * rotation.conj() - current.positive * rotation.conj() ** 2
    starts = np.searchsorted(np.maximum.accumulate(cycles), np.arange(math.floor(cycles[-1]) + 1))
    cycle_means = np.add.reduceat(residual, starts)[:-1] / np.maximum(np.diff(starts), 1)
    return ElectricalMeasurement(
        (angles[-1] - angles[0]) * rate_hz / (angles.size - 1),
        current,
        None if voltages is None else Phasors(*basis @ compute_space_vector(voltages)),
        (abs(current.positive) ** 2 + abs(current.negative) ** 2) / (variance or math.inf),
        np.sqrt((currents - (currents @ weights)[:, None]) ** 2 @ weights),
        (AXES.conj() * (weights / np.maximum(np.abs(vector), 1e-30) @ vector)).real,
        float(weights @ total),
        2 * basis[1] @ total,
        np.asarray(cycle_means / (np.conj(current.positive) or math.inf), complex),
    )


def measure_modulation(vibration: FloatArray, angles: Float64Array, pole_pairs: int) -> Modulation:
    """Measure the order-1 modulation of the tones at 2 and 4 times the electrical frequency.

    Parameters
    ----------
    vibration, angles : ndarray, shape (sample,)
        Vibration in any unit, and the unwrapped mechanical rotor angle [rad].
    pole_pairs : int

    Returns
    -------
    Modulation
        Its weights are 0 if the window has fewer than `MIN_REVOLUTION_COUNT` revolutions.
    """
    result = Modulation.create_empty()
    revolution_count = abs(angles[-1] - angles[0]) / math.tau
    if not revolution_count >= MIN_REVOLUTION_COUNT:
        return result
    windowed = (vibration - vibration.mean()) * _build_hann_weights(angles.size)
    step = _compute_rotation(-angles)
    for index, order in ((0, 2 * pole_pairs), (2, 4 * pole_pairs)):
        if not SIDEBAND_COUNT < order < 0.35 * angles.size / revolution_count - SIDEBAND_COUNT:
            continue
        shifted = windowed * _compute_rotation((SIDEBAND_COUNT - order) * angles)
        lines = np.empty(2 * SIDEBAND_COUNT + 1, complex)
        for offset in range(lines.size):
            lines[offset] = shifted.sum()
            shifted *= step
        lower, carrier, upper = lines[SIDEBAND_COUNT - 1 : SIDEBAND_COUNT + 2]
        noise = np.mean(np.abs(np.delete(lines, np.arange(-1, 2) + SIDEBAND_COUNT)) ** 2)
        if abs(carrier) ** 2 > 10 * noise > 0:  # otherwise the tone is absent
            result.weights[index : index + 2] = weight = abs(carrier) ** 2 / (4 * noise)
            depths = 2 * np.array([upper / carrier, np.conj(lower / carrier)])
            result.weighted_depths[index : index + 2] = weight * depths
    return result


@lru_cache(maxsize=8)
def _build_hann_weights(size: int) -> Float64Array:
    """Return a Hann window whose sum is 1."""
    window = np.hanning(size)
    return window / window.sum()


def _compute_rotation(angles: Float64Array) -> ComplexArray:
    """Return exp(1j * `angles`) to 1e-7, by the vectorised single-precision sine and cosine."""
    wrapped = (angles - math.tau * np.rint(angles / math.tau)).astype(np.float32)
    rotation = np.empty(angles.size, complex)
    rotation.real, rotation.imag = np.cos(wrapped), np.sin(wrapped)
    return rotation
