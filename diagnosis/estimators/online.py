"""Smooth iterative online updates of one binary classifier, in primal and in dual form.

`coef` is α·y of each sample, and 0 outside the support. `draws` are the row indices to update
on, in order. `signs` are the samples' targets, ±1.
"""

from typing import Literal

import numpy as np
from numba import njit

from evrig_core.arrays import Float64Array, IntArray

type Eviction = Literal["budget", "none", "paper"]

MAX_RELATIVE_UPDATE = 0.01  # of the weights or the bias in one step; the paper's value


def compute_step_size(gram: Float64Array, coef: Float64Array, bias: float, penalty: float) -> float:
    """Return the paper's step size η, given the Gram matrix of the support samples."""
    outputs = gram @ coef
    squared_weight = max(float(coef @ outputs), 0.0)
    squared_updates = penalty**2 * gram.diagonal() - 2 * penalty * np.sign(coef) * outputs
    max_squared_update = squared_updates.max() + squared_weight
    limits = [1.0]
    if squared_weight > 0 and max_squared_update > 0:
        limits.append((squared_weight / max_squared_update) ** 0.5)
    if abs(bias) >= 1e-12:
        limits.append(abs(bias) / penalty)
    return MAX_RELATIVE_UPDATE * min(limits)


@njit(cache=True)
def update_weights(
    samples: Float64Array,
    signs: Float64Array,
    draws: IntArray,
    weights: Float64Array,
    bias: float,
    step_size: float,
    penalty: float,
) -> float:
    """Take one gradient step per draw. Updates `weights` in place and returns the new bias."""
    for row in draws:
        sample, gain = samples[row], 0.0
        if signs[row] * (np.dot(weights, sample) + bias) < 1:
            gain = penalty * step_size * signs[row]
        for i in range(len(weights)):
            weights[i] = (1 - step_size) * weights[i] + gain * sample[i]
        bias += gain
    return bias


def reduce_support(gram: Float64Array, coef: Float64Array, budget: int) -> None:
    """Keep the `budget` largest support terms of `coef`, and project the others onto them."""
    support = np.flatnonzero(coef)
    if len(support) <= budget:
        return
    support = support[np.argsort(coef[support] ** 2 * gram[support, support])]
    dropped, kept = support[:-budget], support[-budget:]
    rows = gram[kept]
    basis = rows[:, kept]
    basis.flat[:: budget + 1] += 1e-10 * basis.trace() / budget + 1e-300  # samples may repeat
    coef[kept] += np.linalg.solve(basis, rows[:, dropped] @ coef[dropped])
    coef[dropped] = 0


@njit(cache=True)
def update_coefficients(
    gram: Float64Array,
    signs: Float64Array,
    draws: IntArray,
    coef: Float64Array,
    bias: float,
    step_size: float,
    penalty: float,
    evict_smallest: bool,
    budget: int,
) -> tuple[IntArray, float]:
    """Take the steps of `update_weights` on `coef`, in place, until the support exceeds `budget`.

    With `evict_smallest`, each new support sample replaces the one of smallest α, as in the paper.
    Returns the remaining draws and the new bias.
    """
    for position in range(len(draws)):
        row = draws[position]
        margin = signs[row] * (np.dot(gram[row], coef) + bias)
        for i in range(len(coef)):
            coef[i] *= 1 - step_size
        if margin >= 1:
            continue
        support_size, smallest = 0, -1
        if coef[row] == 0:
            for i in range(len(coef)):
                if coef[i] != 0:
                    support_size += 1
                    if smallest < 0 or abs(coef[i]) < abs(coef[smallest]):
                        smallest = i
            if evict_smallest and support_size:
                coef[smallest] = 0.0
        coef[row] += penalty * step_size * signs[row]
        bias += penalty * step_size * signs[row]
        if support_size >= budget:
            return draws[position + 1 :], bias
    return draws[:0], bias
