"""Separation of a load ripple, such as a washboard road's, from the work of the firings.

Combustion acts in pulses at the firing order F, so a variation of it at order f also appears at
the sidebands F - f and F + f. A load torque is smooth, and has no such sidebands.
"""

from typing import NamedTuple

import numpy as np

from diagnosis.engine.energy import STEPS, AngleDomainEnergy
from diagnosis.engine.runout import EngineGeometry
from diagnosis.engine.statistics import compute_median, compute_moving_mean
from diagnosis.engine.thresholds import MisfireThresholds
from evrig_core.arrays import Float64Array

DECIMATION = 4  # leaves orders up to 3 F
MIN_CYCLES = 7  # of a ripple
MIN_TEETH_PER_CYLINDER = 3  # to resolve the sidebands
EDGE_FIRINGS = 5  # at each end, where there is no estimate
SETTLING_PERIODS = 2  # of the inverse bandwidth
SMOOTHING_BINS = 7
MAX_ORDER, MAX_FIRING_ORDER_FRACTION = 1.7, 0.85  # higher orders hardly reach a firing's work
RUNOUT_HALF_WIDTH = 0.04  # orders around an integer, where runout has no sidebands either
LOCKED_HALF_WIDTH = 0.025  # orders around 0.5
# Lower bound of the combustion spectrum: that of a torque pulse as wide as the power stroke
PULSE_SIGMA_RAD, MIN_PULSE_RESPONSE = np.radians(35), 0.2
# Tuned on simulated engines; sizes are relative to a firing's work
MIN_PROMINENCE = 10  # of a ripple's power over the median
MIN_RMS = 0.04  # of a ripple worth removing
MAX_ORDER_1_RMS = 0.07
MAX_MODEL_ERROR = 0.45  # of combustion at order 0.5, as its sidebands predict it
HALF_ORDER_RANGE = np.array([1.1, 1.7])  # of combustion, relative to order 1.5
MAX_HARMONIC_RATIO = 0.85  # of order 2.5 to order 1.5 in a misfire; a late burn has more
PULSE_CENTRE_RAD = np.radians(65)  # after top dead centre; needed only to within 45 degrees


class LoadRipple(NamedTuple):
    """The work of a load ripple [firing, step], if any, and the effects of what remains."""

    work: Float64Array | None
    may_cancel_misfire: bool = False
    may_mimic_misfire: bool = False
    is_locked: bool = False  # near order 0.5, so that its remainder stays with the same cylinders
    settling_count: int = 0  # firings at each end in which some of the ripple may remain


def estimate_load_ripple(
    energy: AngleDomainEnergy,
    geometry: EngineGeometry,
    reference: float,
    thresholds: MisfireThresholds,
) -> LoadRipple:
    """Estimate the ripple that lacks sidebands. `reference` is the work of a healthy firing."""
    wheel, cylinders, steps = geometry.wheel, energy.cylinders, STEPS // DECIMATION
    levels = energy.energy[1:-1].reshape(-1, DECIMATION) @ np.full(DECIMATION, 1 / DECIMATION)
    gains, period = np.diff(levels) * steps / reference, steps * cylinders  # per firing interval
    if gains.size < MIN_CYCLES * period or wheel.tooth_count < MIN_TEETH_PER_CYLINDER * cylinders:
        return LoadRipple(None)
    count = gains.size // period * period
    # A tapered mean keeps a ripple at a nearby order out of the synchronous part.
    taper = np.hanning(count // period + 2)[1:-1]
    synchronous = taper @ gains[:count].reshape(-1, period) / taper.sum()
    residual = gains - np.resize(synchronous, gains.size)
    ripple, order_1_rms, bin_count = _separate_spectrum(residual, cylinders, thresholds.load_ratio)
    tdcs_rad = geometry.tdcs_rad - energy.angle_rad[1, DECIMATION]  # from the first gain
    locked, may_cancel = _separate_half_order(synchronous, cylinders, tdcs_rad, thresholds)
    ripple += np.resize(locked, gains.size)
    may_mimic = cylinders > 2 and order_1_rms > MAX_ORDER_1_RMS

    # The work of a firing is the mean of the gains over its interval, smoothed over the span.
    width = energy.span // DECIMATION
    ripple = compute_moving_mean(compute_moving_mean(ripple, steps), width)
    # A load transient is not sustained, and removing it would spread ringing around it.
    sizes = ripple[:count].reshape(-1, period).std(axis=1)
    if np.sum(sizes > max(MIN_RMS, sizes.max() / 2)) < MIN_CYCLES:
        return LoadRipple(None, may_cancel, may_mimic)
    # The difference and each mean of an even width advance by half a sample.
    positions = STEPS + DECIMATION * (np.arange(gains.size) + 2 - width % 2 / 2) - 0.5
    work = reference * np.interp(np.arange(energy.work.size), positions, ripple).reshape(-1, STEPS)
    work[:EDGE_FIRINGS] = work[-EDGE_FIRINGS:] = np.nan
    settling_count = SETTLING_PERIODS * len(work) // bin_count if bin_count else 0
    order = np.abs(np.fft.rfft(ripple[:count])).argmax() * period / count / 2
    is_locked = bool(abs(order - 0.5) < LOCKED_HALF_WIDTH)
    return LoadRipple(work, may_cancel, may_mimic, is_locked, min(settling_count, len(work) // 6))


def _separate_spectrum(
    gains: Float64Array, cylinders: int, load_ratio: float
) -> tuple[Float64Array, float, int]:
    """Return the load in asynchronous `gains`, the rms left near order 1, and the bins used."""
    # The even extension has no step at the ends, so a ripple can be removed up to them.
    extended = np.concatenate([gains, gains[-1:], gains[::-1], gains[:1]])  # a composite length
    spectrum, firing_order = np.fft.rfft(extended), cylinders / 2
    orders = np.arange(spectrum.size) * firing_order * STEPS / DECIMATION / extended.size
    power = compute_moving_mean(np.abs(spectrum) ** 2, SMOOTHING_BINS)
    bounds = power / _compute_pulse_response(orders, firing_order) ** 2
    band = orders[orders < min(MAX_ORDER, MAX_FIRING_ORDER_FRACTION * firing_order)]
    sidebands = [np.interp(firing_order + sign * band, orders, bounds) for sign in (-1, 1)]
    loads = np.flatnonzero(bounds[: band.size] > load_ratio**2 * np.minimum(*sidebands))
    # A ripple is a peak, also where the spectrum is weighted to make that of a load step flat.
    for weighted in (power[: band.size], power[: band.size] * band**2):
        if weighted[loads].max(initial=0) < MIN_PROMINENCE * compute_median(weighted):
            return np.zeros(gains.size), 0.0, 0
    is_runout = np.abs(orders[loads] - 1) < RUNOUT_HALF_WIDTH
    order_1_rms = np.linalg.norm(spectrum[loads[is_runout]]) / (np.sqrt(2) * gains.size)
    mask = np.zeros(spectrum.size)
    mask[loads] = 1
    if not _is_sustained(gains, np.fft.irfft(spectrum * mask)[: gains.size], cylinders):
        return np.zeros(gains.size), 0.0, 0
    mask[loads[is_runout]] = 0
    return np.fft.irfft(spectrum * mask)[: gains.size], float(order_1_rms), loads.size


def _is_sustained(gains: Float64Array, ripple: Float64Array, cylinders: int) -> bool:
    """Return whether `ripple` is in `gains` for several cycles, and is not the filter's ringing.

    The onset of a misfire at the end of a window can lose its sidebands, but rings before it.
    """
    period = cylinders * STEPS // DECIMATION
    gains, ripple = (x[: x.size // period * period].reshape(-1, period) for x in (gains, ripple))
    power = np.square(ripple).sum(axis=1)
    is_present = (gains * ripple).sum(axis=1) > power / 2
    return bool(np.sum(is_present & (power > power.max() / 4)) >= MIN_CYCLES)


def _separate_half_order(
    cycle: Float64Array, cylinders: int, tdcs_rad: Float64Array, thresholds: MisfireThresholds
) -> tuple[Float64Array, bool]:
    """Return the load at order 0.5 in the mean `cycle`, and whether it may cancel a misfire.

    A weak cylinder also appears at orders 1.5 and 2.5, which are free of the wheel's errors.
    """
    if cylinders == 1:  # order 0.5 is then the firing order
        return 0 * cycle, False
    phasors = np.fft.rfft(cycle) * cylinders / cycle.size  # of size 1 for one dead cylinder
    indices, load = np.array([1, *(k for k in (3, 5) if k % cylinders)]), 0j
    sizes = np.abs(phasors[indices])
    bounds = sizes / _compute_pulse_response(indices / 2, cylinders / 2)
    is_weak = sizes[1] > thresholds.min_deficit
    is_weak &= np.all(sizes[2:] < MAX_HARMONIC_RATIO * sizes[1])
    # With more cylinders, the sidebands of adjacent dead ones can cancel.
    is_unexplained = cylinders <= 4 and not is_weak and sizes[0] > thresholds.min_deficit
    max_ratio = thresholds.load_ratio / (2 if is_unexplained else 1)
    if bounds[0] > max_ratio * np.sqrt(np.mean(bounds[1:] ** 2)):
        load = phasors[1]
    elif cylinders == 4 and is_weak:
        # The two sidebands give the phase of the combustion's part modulo 180 degrees, and the top
        # dead centres its sign.
        axis = np.exp(0.5j * np.angle(phasors[5] / phasors[3]))
        rotation = np.exp(2j * (tdcs_rad + PULSE_CENTRE_RAD)).sum()
        is_phased = abs(rotation) > tdcs_rad.size / 2
        axis *= np.sign(((phasors[5] * rotation if is_phased else phasors[1]) / axis).real)
        combustion = axis * np.clip((phasors[1] / axis).real, *(HALF_ORDER_RANGE * sizes[1]))
        if abs(phasors[1] - combustion) > max(
            thresholds.fault_deficit, MAX_MODEL_ERROR * abs(combustion)
        ):
            load = phasors[1] - combustion
    may_cancel = cylinders <= 4 and is_weak and sizes[1:].min() > abs(phasors[1] - load)
    wave = load * np.exp(2j * np.pi * np.arange(cycle.size) / cycle.size)
    return 2 / cylinders * wave.real, bool(may_cancel)


def _compute_pulse_response(orders: Float64Array, firing_order: float) -> Float64Array:
    """Return the least that a unit variation of combustion gives at `orders`."""
    response = np.maximum(np.exp(-((orders * PULSE_SIGMA_RAD) ** 2) / 2), MIN_PULSE_RESPONSE)
    return np.asarray(response * np.sinc(orders / firing_order * DECIMATION / STEPS).clip(0.5) ** 2)
