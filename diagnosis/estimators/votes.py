"""One-versus-one voting over the outputs of pairwise classifiers."""

import itertools

import numpy as np

from evrig_core.arrays import Float64Array


def list_class_pairs(class_count: int) -> list[tuple[int, int]]:
    """Return the class pairs (p, q) in classifier order. A positive output means class p."""
    return list(itertools.combinations(range(class_count), 2))


def count_votes(outputs: Float64Array, class_count: int) -> Float64Array:
    """Return n × classes votes from n × pairs `outputs`, plus a tie-breaker within ±1/3."""
    first, second = np.eye(class_count)[np.transpose(list_class_pairs(class_count))]
    wins, sums = (outputs >= 0) @ first + (outputs < 0) @ second, outputs @ (first - second)
    return np.asarray(wins + sums / (3 * (np.abs(sums) + 1)))
