"""Sequential minimal optimisation of the SVDD dual problem."""

import numpy as np
from numba import njit

from diagnosis.estimators.spheres import SURFACE_TOLERANCE
from evrig_core.arrays import BoolArray, Float64Array, IntArray

UNBOUNDED = 1e300  # fastmath does not support infinity


@njit(cache=True, fastmath=True, error_model="numpy")
def solve_sphere(
    kernel: Float64Array, penalty: float, alpha: Float64Array, tolerance: float
) -> float:
    """Optimise `alpha` in place, subject to Σα = 1 and 0 ≤ α ≤ `penalty`. Returns r² − αᵀKα."""
    n = len(alpha)
    excess = slack = max_diagonal = 0.0
    for i in range(n):
        excess += max(alpha[i] - penalty, 0.0)
        alpha[i] = min(alpha[i], penalty)
        slack += penalty - alpha[i]
        max_diagonal = max(max_diagonal, kernel[i, i])
    gradient = np.empty(n)  # αᵀKα − d² of each sample
    for i in range(n):
        if excess > 0 and slack > 0:  # restore feasibility after a warm start at a larger penalty
            alpha[i] += (penalty - alpha[i]) * min(excess / slack, 1.0)
        gradient[i] = -kernel[i, i]
    for i in range(n):
        if alpha[i] > 0:
            for k in range(n):
                gradient[k] += 2 * alpha[i] * kernel[i, k]

    for _ in range(1000 + 200 * n):
        up, down, minimum, maximum = 0, 0, UNBOUNDED, -UNBOUNDED
        for k in range(n):
            up_gradient = gradient[k] if alpha[k] < penalty else UNBOUNDED
            down_gradient = gradient[k] if alpha[k] > 0 else -UNBOUNDED
            if up_gradient < minimum:
                up, minimum = k, up_gradient
            if down_gradient > maximum:
                down, maximum = k, down_gradient
        if maximum - minimum < tolerance * max_diagonal:
            break
        curvature = kernel[up, up] + kernel[down, down] - 2 * kernel[up, down]
        step = (maximum - minimum) / (2 * max(curvature, 1e-12 * max_diagonal))
        step = min(step, penalty - alpha[up], alpha[down])
        alpha[up] = penalty if step == penalty - alpha[up] else alpha[up] + step
        alpha[down] -= step
        for k in range(n):
            gradient[k] += 2 * step * (kernel[up, k] - kernel[down, k])

    free_count, free_sum, inner, outer = 0, 0.0, -UNBOUNDED, UNBOUNDED
    for i in range(n):
        if alpha[i] <= 1e-12:
            inner = max(inner, -gradient[i])
        elif alpha[i] >= penalty - 1e-12:
            outer = min(outer, -gradient[i])
        else:
            free_count += 1
            free_sum -= gradient[i]
    if free_count:
        return free_sum / free_count
    return outer if inner == -UNBOUNDED else (inner + outer) / 2


@njit(cache=True, fastmath=True, error_model="numpy")
def flag_held_out_inliers(
    kernel: Float64Array,
    diagonal: Float64Array,
    members: IntArray,
    folds: IntArray,
    penalty: float,
    alphas: Float64Array,
    tolerance: float,
    is_inside: BoolArray,
) -> None:
    """Set `is_inside` for each point in one class's sphere, fitted without that point's fold.

    `kernel` is between the class's `members` and all points, which are sorted by `folds`. Each row
    of `alphas` is one fold's warm start, and is overwritten with its solution.
    """
    training, sums = np.empty(len(members), dtype=np.int64), np.empty(len(folds))
    stop = 0
    for fold in range(len(alphas)):
        start = stop
        while stop < len(folds) and folds[stop] == fold:
            stop += 1
        n = 0
        for i in range(len(members)):
            if folds[members[i]] != fold:
                training[n] = i
                n += 1
        gram, alpha = np.empty((n, n)), alphas[fold, :n]
        for i in range(n):
            row = kernel[training[i]]
            for j in range(n):
                gram[i, j] = row[members[training[j]]]
        held_out = sums[start:stop]
        held_out[:] = solve_sphere(gram, penalty, alpha, tolerance)
        for i in range(n):
            if alpha[i] > 0:
                row = kernel[training[i], start:stop]
                for k in range(len(row)):
                    held_out[k] += 2 * alpha[i] * row[k]
        for k in range(start, stop):
            is_inside[k] = sums[k] - diagonal[k] >= -SURFACE_TOLERANCE
