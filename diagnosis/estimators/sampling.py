"""Partitioning of labelled samples: cross-validation folds and balanced subsets."""

import numpy as np
from numpy.typing import ArrayLike

from evrig_core.arrays import BoolArray, IntArray


def assign_folds(
    labels: ArrayLike, groups: ArrayLike, fold_count: int, rng: np.random.RandomState | None = None
) -> IntArray:
    """Return the fold index of each sample. No group is split, and classes are balanced.

    Each group goes to the fold that has the smallest fraction of its classes so far. Groups are
    visited in random order if `rng` is given, and otherwise class by class.

    >>> assign_folds(["a", "a", "b", "b", "b"], [0, 1, 2, 2, 3], 2).tolist()
    [0, 1, 0, 0, 1]
    """
    classes = np.unique(labels, return_inverse=True)[1]
    group_indices = np.unique(groups, return_inverse=True)[1]
    counts = np.zeros((group_indices.max() + 1, classes.max() + 1))
    np.add.at(counts, (group_indices, classes), 1)
    fractions, loads = counts / counts.sum(axis=0), np.zeros((fold_count, counts.shape[1]))
    folds = np.zeros(len(counts), dtype=np.int64)
    for group in rng.permutation(len(counts)) if rng else np.lexsort(counts.T[::-1] == 0):
        # The second term breaks ties in favour of the smallest fold.
        folds[group] = (loads @ fractions[group] + 1e-9 * loads.sum(axis=1)).argmin()
        loads[folds[group]] += fractions[group]
    return folds[group_indices]


def sample_per_class(labels: ArrayLike, sample_count: int, seed: int) -> BoolArray:
    """Return a mask of `sample_count` random samples of each class, or all of a smaller class."""
    rng, mask = np.random.default_rng(seed), np.zeros(np.shape(labels), dtype=np.bool_)
    for label in np.unique(labels):
        mask[rng.permutation(np.flatnonzero(labels == label))[:sample_count]] = True
    return mask
