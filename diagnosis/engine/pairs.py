"""The evidence that a ripple at order 1 is a misfire of two opposite cylinders, and not runout.

Each function returns the log-likelihood ratio [nats] of one independent observation, positive
for a misfire. The constants are priors, tuned on simulated engines.
"""

import numpy as np

from diagnosis.engine.ripple import compute_combustion_spectrum
from diagnosis.engine.statistics import ComplexArray, compute_median
from diagnosis.engine.wheel import CYCLE_RAD, REVOLUTION_RAD
from evrig_core.arrays import Float64Array

MAX_LOG_ODDS = 6.0  # of an observation modelled as normal, since no such model is exact
LARGE_RUNOUT_NATS, LARGE_RUNOUT_RAD = 2.0, np.radians(0.4)  # rarity and rms of a bad wheel
WORK_FACTORS = (0.7, 0.85, 1, 1.25, 1.6, 2)  # true work of a firing, over its estimate
PHASE_ERRORS_RAD = np.radians([-12, -6, 0, 6, 12])
LATE_PULSE_RAD, LATE_PULSE_SIGMA_RAD = np.radians(80), 0.7  # a half sine over the power stroke
IMBALANCE, SHAPE_ERROR = 0.05, 0.2  # rms, relative to a firing's spectrum
VARIATION_CROSSTALK, VARIATION_SPREAD = 0.45, 0.14  # between cylinders; rms of the log ratio
INTERMITTENT_RATIO, OUTLIER_RATIO = 3, 4  # of rms values; of a change to the median change
SEARCH_NATS = 1.0  # for choosing the best of several steps
LOG_RATIO_SIGMA = 0.2  # of the combustion ratio
NOMINAL_PAIR_SIZE = 0.8  # peak to peak, relative to a firing's work
MIN_OPERATING_RANGE, SLOPE_SIGMA = 1.4, 0.2


def score_ripple_shape(
    orders: Float64Array,
    ripple: ComplexArray,
    work_ratio: float,
    cylinders: int,
    wheel_errors: Float64Array,
    tdcs_rad: Float64Array,
) -> float:
    """Score the harmonics of `ripple`. Runout is nearly a sinusoid; lost work comes in pulses.

    `ripple`, a firing's `work_ratio` and the rms `wheel_errors` are energies over ω².
    """
    interval_rad = CYCLE_RAD / cylinders
    spectrum = compute_combustion_spectrum(orders)
    pulse = 1j * work_ratio * spectrum / (np.pi * orders)
    if tdcs_rad.size:
        phases_rad = np.add.outer(tdcs_rad, np.arange(cylinders // 2) * interval_rad).ravel()
        late = np.exp(-((LATE_PULSE_SIGMA_RAD * orders) ** 2) / 2 - 1j * orders * LATE_PULSE_RAD)
        pulses = pulse * np.vstack(
            [np.exp(-1j * np.outer(PHASE_ERRORS_RAD, orders)), late / spectrum]
        )
    else:
        phases_rad, pulses = np.arange(0, REVOLUTION_RAD, PHASE_ERRORS_RAD[-2]), pulse[None]
    shapes = (pulses * np.exp(-1j * np.outer(phases_rad, orders))[:, None]).reshape(-1, orders.size)
    if cylinders > 4:  # or a whole bank, which is every other cylinder
        shapes = np.vstack([shapes, shapes * (1 + np.exp(-2j * orders * interval_rad))])
    healthy = np.hypot(wheel_errors, IMBALANCE * np.abs(pulse))
    faulty = np.hypot(healthy, SHAPE_ERROR * np.abs(pulse) * (orders > 1))
    residuals = ripple - np.multiply.outer(WORK_FACTORS, shapes)
    ratios = np.exp(_compute_cost(ripple, healthy) - _compute_cost(residuals, faulty))
    return float(np.log(ratios.mean()))


def _compute_cost(residual: ComplexArray, sigmas: Float64Array) -> Float64Array:
    """Return the negative log likelihood under Student's t, with a wide mode for large runout."""
    costs = 3 * np.log1p(np.abs(residual / sigmas) ** 2 / 4) + 2 * np.log(sigmas)
    wide = np.abs(residual[..., 0] / LARGE_RUNOUT_RAD) ** 2 / 2 + 2 * np.log(LARGE_RUNOUT_RAD)
    costs[..., 0] = -np.logaddexp(-costs[..., 0], -LARGE_RUNOUT_NATS - wide)
    return np.asarray(costs.sum(axis=-1))


def score_variation(work: Float64Array, jitter: float, trough: int | None) -> float:
    """Score the cycle-to-cycle variation of `work`, [cycle, step]. Only a firing cylinder varies.

    `jitter` is the rms timing noise. The step of least relative variation is scored, if it is
    within 60 degrees of the ripple's `trough` or that is None; otherwise the trough is.
    """
    changes = np.diff(work, 2, axis=0).reshape(-1, work.shape[1] // 2) / np.sqrt(6)
    squares, half = changes**2, changes.shape[1] // 2
    if trough is not None:
        weak, strong = squares[:, [trough, trough - half]].mean(axis=0)
        if weak > INTERMITTENT_RATIO**2 * strong:  # the pair fires now and then
            return MAX_LOG_ODDS
    limit = (OUTLIER_RATIO * compute_median(np.abs(changes[:, :: half // 2]))) ** 2
    low = np.sqrt(np.minimum(squares, limit).mean(axis=0)) + 1e-12
    high = np.roll(low, half)
    sigma = np.sqrt(2 / len(changes) + VARIATION_SPREAD**2)
    expected = np.maximum(np.log(high / np.hypot(jitter, VARIATION_CROSSTALK * high)), 0)
    best = find_crest(np.log(high / low))
    if trough is not None and abs((best - trough + half) % low.size - half) > half / 3:
        best = trough
    return _compare_means(np.log(high[best] / low[best]), 0, expected[best], sigma) - SEARCH_NATS


def find_crest(values: Float64Array) -> int:
    """Return the index of the maximum of the first harmonic, which noise hardly displaces."""
    return int(
        round(-np.angle(np.fft.rfft(values)[1]) / REVOLUTION_RAD * values.size) % values.size
    )


def score_combustion_ratio(ratio: float, cylinders: int) -> float:
    """Score the indicated over the expected work, which runout does not reduce."""
    if not ratio > (1 - 2 / cylinders) / 2:  # unknown, or more than a pair is dead
        return 0.0
    return _compare_means(np.log(ratio), 0, np.log(1 - 2 / cylinders), LOG_RATIO_SIGMA)


def score_operating_points(sizes: Float64Array, work_ratios: Float64Array) -> float:
    """Score the ripple's `sizes` against a firing's work, both over ω². Runout is constant."""
    if work_ratios.max() < MIN_OPERATING_RANGE * work_ratios.min():
        return 0.0
    return _compare_means(np.polyfit(work_ratios, sizes, 1)[0], 0, NOMINAL_PAIR_SIZE, SLOPE_SIGMA)


def _compare_means(value: float, healthy: float, faulty: float, sigma: float) -> float:
    """Return the log-likelihood ratio of two normal distributions, with `value` between them."""
    value = sorted([healthy, value, faulty])[1]
    log_odds = ((value - healthy) ** 2 - (value - faulty) ** 2) / (2 * sigma**2)
    return float(np.clip(log_odds, -MAX_LOG_ODDS, MAX_LOG_ODDS))
