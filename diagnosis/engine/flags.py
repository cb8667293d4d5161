"""Which firings misfired, by comparison with their neighbours.

Work is relative to that of a healthy firing. The constants describe the shape of a misfire, and
were tuned on simulated engines.
"""

from typing import NamedTuple

import numpy as np

from diagnosis.engine.statistics import compute_median, compute_quantiles
from diagnosis.engine.thresholds import MisfireThresholds
from evrig_core.arrays import BoolArray, Float64Array
from evrig_core.intervals import find_true_runs

MIN_NEIGHBOURS = 4  # on each side of a firing, or one cycle if that is more
QUANTILES, NORMAL_QUANTILES = (0.2, 0.3, 0.4), (0.358, 0.545, 0.742)  # of |a - b|, a, b ~ N(0, 1)
# Misfires form a cluster of deficits, which an empty band separates from the healthy firings.
MIN_CLUSTER_DEFICIT, MIN_CLUSTER_SIZE = 0.6, 6
CLUSTER_HALF_WIDTH, MIN_CLUSTER_FRACTION = 0.3, 0.75
EMPTY_BAND, BAND_PENALTY = (0.3, 0.6), 5  # relative to the cluster; its members needed per outlier
TYPICAL_QUANTILE = 0.7  # of the deficits of misfires
MIN_RELATIVE_DEPTH = 0.45  # of a misfire, relative to the typical one; and of its two edges
MAX_CROSSTALK = 0.55  # of a deficit, into the adjacent firings where power strokes overlap
MAX_END_LENGTH = 2  # misfires in a row at an end of the record, where a load step looks the same


class MisfireFlags(NamedTuple):
    """Which firings misfired, the rms cycle-to-cycle variation, and the least deficit flagged."""

    misfired: BoolArray
    variation: float
    limit: float


def estimate_variation(changes: Float64Array) -> float:
    """Estimate the rms variation of work from its changes between consecutive cycles.

    Low quantiles remain valid while many firings misfire.
    """
    sigmas = compute_quantiles(np.abs(changes), *QUANTILES) / NORMAL_QUANTILES
    return float(sigmas.mean() * (1 + 3 / changes.size))  # with a margin for small samples


def compute_work_deficit(work: Float64Array, cylinders: int) -> Float64Array:
    """Return how far each row of `work` lies below the best preceding or following neighbour.

    The smaller of the two follows a load step, and bridges up to a cycle of misfires. Near an end
    of the series only the other side counts.
    """
    width = max(cylinders, MIN_NEIGHBOURS)
    padding = np.full((width, *work.shape[1:]), np.nan)
    padded = np.concatenate([padding, work, padding])
    best, covered = padded, 1
    while shift := min(covered, width - covered):  # a moving maximum, by doubling its width
        best, covered = np.maximum(best[:-shift], best[shift:]), covered + shift
    return np.asarray(np.maximum(np.fmin(best[: -width - 1], best[width + 1 :]) - work, 0))


def flag_misfires(
    work: Float64Array,
    deficits: Float64Array,
    is_valid: BoolArray,
    cylinders: int,
    noise: float,
    thresholds: MisfireThresholds,
) -> MisfireFlags:
    """Flag the misfires among the valid firings. `noise` is the rms timing noise in `work`."""
    is_valid = is_valid & np.isfinite(deficits)
    no_misfires = np.zeros(work.size, bool)
    if not (pairs := is_valid[cylinders:] & is_valid[:-cylinders]).any():
        return MisfireFlags(no_misfires, np.inf, np.inf)
    variation = estimate_variation((work[cylinders:] - work[:-cylinders])[pairs])
    values = deficits[is_valid]
    is_clustered = _has_misfire_cluster(values, thresholds.min_deficit)
    limit = max(
        thresholds.min_deficit, 0 if is_clustered else thresholds.min_sigmas * max(variation, noise)
    )
    if not (large := values[values > limit]).size:
        return MisfireFlags(no_misfires, variation, limit)
    limit = max(limit, MIN_RELATIVE_DEPTH * compute_quantiles(large, TYPICAL_QUANTILE)[0])
    misfired = _confirm_dips(
        work, deficits, is_valid & find_low_firings(deficits, limit), cylinders
    )
    # In a rough engine, flags that are only the tail of the other deficits are not misfires.
    tail_count = np.sum(is_valid & ~misfired & (deficits > EMPTY_BAND[1] * limit))
    is_distinct = is_clustered or misfired.sum() > 2 * tail_count
    misfired &= is_distinct or variation < thresholds.max_variation
    return MisfireFlags(misfired, variation, float(limit))


def find_low_firings(deficits: Float64Array, limit: float) -> BoolArray:
    """Return which `deficits` exceed `limit`, and are not crosstalk from an adjacent firing."""
    padded = np.concatenate([[0.0], deficits, [0.0]])
    return np.asarray(deficits > np.fmax(limit, MAX_CROSSTALK * np.fmax(padded[:-2], padded[2:])))


def _has_misfire_cluster(deficits: Float64Array, min_deficit: float) -> bool:
    """Return whether the large deficits form a separate cluster. Partial burns fill the range."""
    if deficits.max() <= min_deficit:
        return False
    centre = compute_median(deficits[deficits > min_deficit])
    outer_count, count = (np.count_nonzero(deficits >= centre * bound) for bound in EMPTY_BAND)
    member_count = np.sum(np.abs(deficits - centre) < CLUSTER_HALF_WIDTH * centre)
    return bool(
        centre > MIN_CLUSTER_DEFICIT
        and count >= MIN_CLUSTER_SIZE + BAND_PENALTY * (outer_count - count)
        and member_count > MIN_CLUSTER_FRACTION * count
    )


def _confirm_dips(
    work: Float64Array, deficits: Float64Array, is_low: BoolArray, cylinders: int
) -> BoolArray:
    """Return the low firings that are neither a load step nor a mistimed tooth."""
    starts, stops = find_true_runs(is_low).T
    width = max(cylinders, MIN_NEIGHBOURS) + 1
    offsets, padded = np.arange(width), np.concatenate([[np.nan] * width, work, [np.nan] * width])
    sides = padded[np.stack([starts[:, None] - 1 - offsets, stops[:, None] + offsets]) + width]
    edges = sides[..., 0] - work[[starts, stops - 1]]
    min_height = MIN_RELATIVE_DEPTH * np.fmax(deficits[starts], deficits[stops - 1])
    is_abrupt = np.fmin(*edges) > min_height  # the recovery from a load step is gradual
    # The adjacent firings gain the work that a mistimed tooth seems to lose.
    level = np.fmax.reduce(sides[..., 1:], axis=(0, 2))
    is_compensated = np.nansum(sides[..., 0] - level, axis=0) > min_height
    is_dip, at_end = is_abrupt & ~is_compensated, np.isnan(edges).any(axis=0)
    is_dip &= ~at_end | (stops - starts <= MAX_END_LENGTH) & (is_dip & ~at_end).any()
    misfired = is_low.copy()
    misfired[is_low] = np.repeat(is_dip, stops - starts)
    return misfired
