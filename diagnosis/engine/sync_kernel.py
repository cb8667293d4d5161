"""Viterbi decoding of the tooth that produced each edge.

A path has a cost for each change of speed, each spurious edge and each missed tooth. Out of sync,
it has a constant cost per edge. Costs are in nats, and inverse speeds in s/rad.
"""

import math

import numpy as np
from numba import njit

from evrig_core.arrays import BoolArray, Float64Array, IntArray

SPURIOUS, LOST = -1, -2  # instead of a tooth index
SPURIOUS_COST, MISSED_COST, LOST_COST, SYNC_COST, BEAM_WIDTH = 4.5, 4.0, 2.2, 8.0, 15.0
MAX_SPURIOUS, MAX_MISSED = 7, 6  # consecutive
JITTER = 0.14  # of a tooth's interval
ACCELERATION_RAD_S2 = 300.0  # of a crankshaft in a compression stroke
MAX_RAD_S, MIN_RAD_S = 2200.0, 1.5


@njit(cache=True)
def _compute_residual_cost(inverse_speed: float, expected: float, step_rad: float) -> float:
    """Return the cost of `inverse_speed` given the `expected` one, which is 0 if unknown."""
    if not MIN_RAD_S * inverse_speed < 1 < MAX_RAD_S * inverse_speed:
        return math.inf
    if expected == 0:
        return 1.0
    if not expected / 5 < inverse_speed < expected * 5:
        return math.inf
    deviation = min(
        ACCELERATION_RAD_S2 * step_rad * inverse_speed * expected, 0.1 + 0.5 * step_rad, 0.5
    )
    return 2.5 * math.log1p(
        math.log(inverse_speed / expected) ** 2 / (4 * (JITTER**2 + deviation**2))
    )


@njit(cache=True, inline="always")
def _find_min_index(costs: Float64Array) -> int:
    """Return `np.argmin(costs)`, without its slow handling of NaN."""
    index, lowest = 0, math.inf
    for k in range(costs.size):
        if costs[k] < lowest:
            index, lowest = k, costs[k]
    return index


@njit(cache=True)
def decode_viterbi(
    times_s: Float64Array,
    is_narrow: BoolArray,
    steps_rad: Float64Array,
    tooth: int,
    inverse_speed: float,
) -> tuple[IntArray, IntArray, Float64Array, Float64Array]:
    """Return each edge's tooth, teeth advanced since the last, inverse speed and residual cost.

    `steps_rad[k]` is the angle from tooth k to the next. The first edge is `tooth`, reached at
    `inverse_speed`, unless `tooth` is LOST. An edge of a narrow pulse costs less as spurious.
    """
    size, tooth_count, ring_size = times_s.size, steps_rad.size, MAX_SPURIOUS + 2
    costs = np.full((ring_size, tooth_count), np.inf)
    s_per_rad = np.empty((size, tooth_count), np.float32)
    backpointers = np.empty((size, tooth_count), np.int8)
    advances = np.empty((size, tooth_count), np.int8)
    exit_teeth = np.full(size, LOST)  # the tooth after which sync is lost, by edge
    unsynced_cost = -SYNC_COST if tooth == LOST else np.inf
    if tooth != LOST:
        costs[0, tooth] = backpointers[0, tooth] = advances[0, tooth] = 0
        s_per_rad[0, tooth] = inverse_speed
    best_tooth = 0
    for edge in range(size):
        edge_costs = costs[edge % ring_size]
        best_tooth = _find_min_index(edge_costs)
        if unsynced_cost + SYNC_COST < edge_costs[best_tooth] + BEAM_WIDTH:
            for k in range(tooth_count):
                if unsynced_cost + SYNC_COST < edge_costs[k]:
                    edge_costs[k] = unsynced_cost + SYNC_COST
                    s_per_rad[edge, k] = backpointers[edge, k] = advances[edge, k] = 0
            best_tooth = _find_min_index(edge_costs)
        best_cost = edge_costs[best_tooth]
        unsynced_cost += LOST_COST
        if best_cost + SYNC_COST < unsynced_cost:
            unsynced_cost, exit_teeth[edge] = best_cost + SYNC_COST, best_tooth
        if edge == size - 1:
            if unsynced_cost < best_cost:
                best_tooth = LOST
            break
        for k in range(tooth_count):
            cost, edge_costs[k] = edge_costs[k], np.inf
            if not cost < best_cost + BEAM_WIDTH:
                continue
            expected = float(s_per_rad[edge, k])
            expected_s = expected * steps_rad[k]
            for later in range(edge + 1, min(edge + ring_size, size)):
                elapsed_s = times_s[later] - times_s[edge]
                if later > edge + 1:
                    skipped_s = times_s[later - 1] - times_s[edge]
                    if elapsed_s > 1.3 * expected_s and skipped_s > 0.8 * expected_s:
                        break
                    cost += LOST_COST if is_narrow[later - 1] else SPURIOUS_COST
                step_rad = 0.0
                for advance in range(1, MAX_MISSED + 2):
                    if advance > 1 and (expected == 0 or elapsed_s < 1.15 * expected * step_rad):
                        break
                    step_rad += steps_rad[(k + advance - 1) % tooth_count]
                    total = cost + _compute_residual_cost(elapsed_s / step_rad, expected, step_rad)
                    if advance > 1:
                        total += MISSED_COST + advance - 2
                    target = (k + advance) % tooth_count
                    if total < costs[later % ring_size, target]:
                        costs[later % ring_size, target] = total
                        backpointers[later, target], advances[later, target] = later - edge, advance
                        # Between close teeth, jitter exceeds the change of speed, so smooth it.
                        weight = 1.0 if expected == 0 else min(0.45 + step_rad, 1.0)
                        s_per_rad[later, target] = (
                            weight * elapsed_s / step_rad + (1 - weight) * expected
                        )

    path, path_advances = np.full(size, SPURIOUS), np.zeros(size, np.int64)
    path_s_per_rad, residual_costs = np.zeros(size), np.zeros(size)
    edge, k = size - 1, best_tooth
    while edge >= 0:
        path[edge], back = k, 0
        if k != LOST:
            path_s_per_rad[edge] = s_per_rad[edge, k]
            path_advances[edge], back = advances[edge, k], backpointers[edge, k]
        if back == 0:
            edge -= 1
            k = exit_teeth[max(edge, 0)]
            continue
        step_rad = 0.0
        for _ in range(path_advances[edge]):
            k = (k - 1) % tooth_count
            step_rad += steps_rad[k]
        elapsed_s = times_s[edge] - times_s[edge - back]
        residual_costs[edge] = _compute_residual_cost(
            elapsed_s / step_rad, float(s_per_rad[edge - back, k]), step_rad
        )
        edge -= back
    return path, path_advances, path_s_per_rad, residual_costs
