"""Estimation of a trigger wheel's runout, which resembles a misfire of two opposite cylinders.

Runout is an error of angle, so its spurious work is proportional to ω². It is stored as that
ratio, for each step of one revolution.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from diagnosis.engine import pairs
from diagnosis.engine.energy import MIN_RESONANT_CYLINDERS, STEPS, get_averaging_span
from diagnosis.engine.flags import estimate_variation
from diagnosis.engine.ripple import compute_combustion_spectrum, compute_wheel_ripple
from diagnosis.engine.statistics import ComplexArray, compute_median
from diagnosis.engine.thresholds import MisfireThresholds
from diagnosis.engine.wheel import CYCLE_RAD, REVOLUTION_RAD, TriggerWheel
from evrig_core.arrays import Float64Array, IntArray

GROUP_CYCLES = 6
# Peak-to-peak sizes, relative to a healthy firing's work; tuned on simulated engines
MAX_PATTERN_DIFFERENCE = 0.35  # between groups that show the same pattern
MAX_PAIR_DIFFERENCE = 0.5  # between groups that show the same misfire
MIN_PAIR_SIZE, MIN_PAIR_SIGMAS = 0.4, 4  # a smaller pattern is no misfire
MIN_WEAK_PAIR_SIZE = 0.15  # a smaller pattern is runout or a healthy engine's imbalance
MIN_WORK_RATIO = 0.8  # of the groups that show a misfire most clearly, relative to the best
PULSE_SHIFTS_RAD = np.radians([-12, 0, 12, 24, 36])  # of the torque pulse, from its nominal angle
# A coast-down: its length, the fall of ω² over it, and the tolerances of the fit to it
MIN_COAST_CYCLES, MIN_COAST_RATIO = 10, 1.8
MAX_COAST_OFFSET, MAX_COAST_RESIDUAL = 0.15, 0.05


class RunoutBasis(Enum):
    """How a pattern that repeats every revolution was attributed."""

    COAST_DOWN = auto()  # to runout, measured without combustion
    FIRING = auto()  # to runout, while firing
    AMBIGUOUS = auto()
    MISFIRE = auto()


class Runout(NamedTuple):
    """The spurious work over ω² at each step of a revolution, and the basis of that estimate."""

    ratio: Float64Array
    basis: RunoutBasis

    @property
    def is_trusted(self) -> bool:
        """Whether `ratio` is known to be due to the wheel."""
        return self.basis in (RunoutBasis.COAST_DOWN, RunoutBasis.FIRING)


class CycleSeries(NamedTuple):
    """Complete cycles of a running engine, each starting at angle 0. Work is in (rad/s)²."""

    work: Float64Array  # [cycle, step]: of the interval centred there
    pattern: Float64Array  # `work` less each cycle's mean
    speed_squared: Float64Array
    reference: Float64Array  # the work of a healthy firing
    jitter: Float64Array  # rms of `work` due to timing noise
    combustion_ratio: Float64Array


class EngineGeometry(NamedTuple):
    """The wheel and the engine, as far as they determine the shape of a ripple."""

    wheel: TriggerWheel
    tooth_error_rad: float
    cylinders: int
    tdcs_rad: Float64Array
    is_count_specified: bool  # otherwise a dead pair may be a healthy engine of fewer cylinders


def find_coast_down(speed_squared: Float64Array) -> IntArray:
    """Return the indices of the longest continuous fall of speed; none unless it is deep."""
    stops = np.flatnonzero(np.diff(speed_squared) >= 0) + 1
    bounds = np.concatenate([[0], stops, [speed_squared.size]])
    longest = np.diff(bounds).argmax()
    fall = np.arange(bounds[longest], bounds[longest + 1])[2:-2]
    if fall.size < MIN_COAST_CYCLES:
        return fall[:0]
    return fall if speed_squared[fall[0]] > MIN_COAST_RATIO * speed_squared[fall[-1]] else fall[:0]


def estimate_runout(
    cycles: CycleSeries,
    previous: Runout | None,
    geometry: EngineGeometry,
    thresholds: MisfireThresholds,
) -> Runout:
    """Estimate the runout from `cycles` and the `previous` estimate."""
    if runout := _fit_coast_down(cycles):
        return runout
    if previous and previous.basis == RunoutBasis.COAST_DOWN:
        return previous
    count = len(cycles.work)
    groups = np.array_split(np.arange(count), max(count // GROUP_CYCLES, 1))
    rows = np.array([group[: groups[-1].size] for group in groups])
    ordered = np.sort(cycles.pattern[rows] / cycles.speed_squared[rows, None], axis=1)
    medians = (ordered[:, rows.shape[1] // 2] + ordered[:, (rows.shape[1] - 1) // 2]) / 2
    ratios = _fold_revolutions(medians)
    if geometry.cylinders % 2:
        ratios = _remove_combustion(ratios, medians, geometry)
    weights = cycles.speed_squared[rows].mean(axis=1) ** 2
    work_ratios = cycles.reference[rows].mean(axis=1) / np.sqrt(weights)

    trusted = previous if previous and previous.is_trusted else None
    candidates = np.vstack([ratios, trusted.ratio]) if trusted else ratios
    smallest = candidates[candidates.std(axis=1).argmin()]
    is_similar = np.ptp(ratios - smallest, axis=1) < MAX_PATTERN_DIFFERENCE * work_ratios
    if trusted and not is_similar.any():
        return trusted
    ratio = np.average(ratios[is_similar], 0, weights[is_similar])
    size = np.ptp(ratio) / np.average(work_ratios[is_similar], weights=weights[is_similar])
    # Cylinders that vary much from cycle to cycle also differ much from each other.
    variation = estimate_variation(
        np.diff(cycles.pattern[:, ::4], axis=0) / cycles.reference[1:, None]
    )
    if geometry.cylinders % 2:  # no two cylinders fire a revolution apart
        return Runout(ratio, RunoutBasis.FIRING)
    selected, log_odds = is_similar, -np.inf
    if size >= max(MIN_PAIR_SIZE, MIN_PAIR_SIGMAS * variation):
        # A misfire keeps its size relative to the work at other speeds and loads.
        differences = ratios / work_ratios[:, None] - ratio * size / np.ptp(ratio)
        selected = is_similar | (np.ptp(differences, axis=1) < MAX_PAIR_DIFFERENCE)
        selection = rows[selected], ratios[selected], work_ratios[selected]
        log_odds = _score_pair(cycles, *selection, geometry)
    elif size > MIN_WEAK_PAIR_SIZE:
        # The ripple's shape may still be that of a pair that loses a part of its work.
        lost_ratio = float(np.ptp(ratio)) / pairs.NOMINAL_PAIR_SIZE
        if _score_shape(ratio, lost_ratio, geometry) > thresholds.runout_log_odds:
            return Runout(ratio, RunoutBasis.AMBIGUOUS)
    if log_odds < -thresholds.runout_log_odds:
        # Runout can cancel or reverse the ripple of a misfire, but not its lack of combustion.
        log_odds = _score_combustion(cycles, rows[selected], None, geometry)
        is_suspect = log_odds > thresholds.runout_log_odds
        return Runout(ratio, RunoutBasis.AMBIGUOUS if is_suspect else RunoutBasis.FIRING)
    if log_odds < thresholds.pair_log_odds or not geometry.is_count_specified:
        return Runout(ratio, RunoutBasis.AMBIGUOUS)
    # A misfire that seems shallow is partly cancelled by runout of the opposite sign.
    return trusted or Runout(
        ratio * min(1 - pairs.NOMINAL_PAIR_SIZE / size, 0), RunoutBasis.MISFIRE
    )


def compute_runout_errors(ratio: Float64Array, cylinders: int, wheel: TriggerWheel) -> Float64Array:
    """Return the angle error [rad] of each tooth due to a runout."""
    orders, ripple = _compute_energy_ripple(ratio, cylinders, wheel)
    return np.real(np.exp(1j * np.outer(wheel.angles_rad, orders)) @ (1j * ripple / orders))


def _fold_revolutions(patterns: Float64Array) -> Float64Array:
    """Return the greater of a cycle's two revolutions, along the last axis, less its mean.

    Of two cylinders that pass the same teeth, the stronger one shows the wheel.
    """
    half = patterns.shape[-1] // 2
    folded = np.maximum(patterns[..., :half], patterns[..., half:])
    return np.asarray(folded - folded.mean(axis=-1, keepdims=True))


def _remove_combustion(
    ratios: Float64Array, patterns: Float64Array, geometry: EngineGeometry
) -> Float64Array:
    """Return `ratios` less what several weak cylinders of an odd count leave in them.

    The wheel has no half orders, and with an odd count these determine every cylinder's work,
    given the phase of the torque pulses. The phase that leaves the least runout is used.
    """
    count, size = geometry.cylinders, patterns.shape[1]
    phases_rad = np.arange(STEPS) * CYCLE_RAD / size
    if geometry.tdcs_rad.size:
        phases_rad = np.add.outer(geometry.tdcs_rad, PULSE_SHIFTS_RAD).ravel()
    indices = np.arange(2 * count)  # twice the order
    window = np.sinc(indices / count) * np.sinc(indices / count * get_averaging_span(count) / STEPS)
    delays = np.exp(-0.5j * np.outer(phases_rad, indices))[:, None]
    responses = window * compute_combustion_spectrum(indices / 2) * delays
    odd = indices[1:count:2]
    works = np.zeros((phases_rad.size, len(patterns), count), complex)  # DFT over the cylinders
    works[..., odd] = np.fft.rfft(patterns)[:, odd] / responses[..., odd]
    works[..., count - odd] = works[..., odd].conj()
    candidates = ratios - _fold_revolutions(np.fft.irfft(np.tile(works, 2) * responses, size))
    return np.asarray(candidates[np.square(candidates).sum(axis=(1, 2)).argmin()])


def _score_pair(
    cycles: CycleSeries,
    rows: IntArray,
    ratios: Float64Array,
    work_ratios: Float64Array,
    geometry: EngineGeometry,
) -> float:
    """Return the log odds that the pattern in the groups of cycles `rows` is a misfire."""
    is_clear = work_ratios > MIN_WORK_RATIO * work_ratios.max()
    ratio, work_ratio = ratios[is_clear].mean(axis=0), work_ratios[is_clear].mean()
    sizes = ratios @ ratio / (ratio @ ratio) * np.ptp(ratio)
    return (
        _score_shape(ratio, work_ratio, geometry)
        + _score_combustion(cycles, rows, pairs.find_crest(-ratio), geometry)
        + pairs.score_operating_points(sizes, work_ratios)
    )


def _score_shape(ratio: Float64Array, work_ratio: float, geometry: EngineGeometry) -> float:
    """Return the log odds that `ratio` is a pair's loss of `work_ratio`, from its harmonics."""
    wheel, tooth_error_rad, cylinders, tdcs_rad, _ = geometry
    orders, ripple = _compute_energy_ripple(ratio, cylinders, wheel)
    wheel_errors = compute_wheel_ripple(orders, wheel, tooth_error_rad)
    return pairs.score_ripple_shape(orders, ripple, work_ratio, cylinders, wheel_errors, tdcs_rad)


def _score_combustion(
    cycles: CycleSeries, rows: IntArray, trough: int | None, geometry: EngineGeometry
) -> float:
    """Return the log odds of a misfire from the observations that the wheel does not affect."""
    rows = rows.ravel()
    reference, ratio = cycles.reference[rows], compute_median(cycles.combustion_ratio[rows])
    jitter = compute_median(cycles.jitter[rows] / reference)
    log_odds = pairs.score_variation(cycles.work[rows] / reference[:, None], jitter, trough)
    return log_odds + pairs.score_combustion_ratio(ratio, geometry.cylinders)


def _fit_coast_down(cycles: CycleSeries) -> Runout | None:
    """Fit a runout of any size where the speed falls far and the pattern falls with its square."""
    if not (fall := find_coast_down(cycles.speed_squared)).size:
        return None
    revolutions = cycles.pattern[fall].reshape(2 * fall.size, -1)
    terms = np.column_stack([np.repeat(cycles.speed_squared[fall], 2), np.ones(2 * fall.size)])
    ratio, offset = fit = np.linalg.lstsq(terms, revolutions)[0]
    errors = (
        np.ptp(offset) / MAX_COAST_OFFSET,
        np.std(revolutions - terms @ fit) / MAX_COAST_RESIDUAL,
    )
    is_valid = max(errors) < cycles.reference[fall].mean()
    return Runout(ratio, RunoutBasis.COAST_DOWN) if is_valid else None


def _compute_energy_ripple(
    ratio: Float64Array, cylinders: int, wheel: TriggerWheel
) -> tuple[Float64Array, ComplexArray]:
    """Return the low orders that healthy firings lack, and the energy ripple over ω² at each."""
    orders = np.arange(1, min(max(wheel.tooth_count // 3, 1), 4) + 1)
    orders = orders[2 * orders % cylinders > 0]
    if cylinders >= MIN_RESONANT_CYLINDERS:  # the higher orders were removed as torsion
        orders = orders[2 * orders < cylinders]
    averaging = np.sinc(2 * orders / cylinders * get_averaging_span(cylinders) / STEPS)
    response = 2j * np.sin(orders * REVOLUTION_RAD / cylinders) * averaging
    return orders.astype(np.float64), np.fft.rfft(ratio)[orders] * 2 / ratio.size / response
