"""Affinity propagation within each class (Frey and Dueck, 2007)."""

import warnings

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import affinity_propagation

from evrig_core.arrays import Float64Array, IntArray
from evrig_core.errors import InputError

MAX_CLASS_SIZE = 5000  # samples; time and memory per iteration are quadratic in it


def find_class_exemplars(points: Float64Array, classes: IntArray) -> IntArray:
    """Return the row index of each point's cluster exemplar. No cluster mixes classes."""
    exemplars = np.empty(len(points), dtype=np.int64)
    for class_index in np.unique(classes):
        rows = np.flatnonzero(classes == class_index)
        if len(rows) > MAX_CLASS_SIZE:
            raise InputError(f"a class has {len(rows):,} samples; the limit is {MAX_CLASS_SIZE:,}")
        exemplars[rows] = rows[_find_exemplars(points[rows])]
    return exemplars


def _find_exemplars(points: Float64Array) -> IntArray:
    """Cluster one class. Without convergence, its medoid is the only exemplar."""
    distances = pdist(points, "sqeuclidean")
    similarity = -squareform(distances)
    if len(points) > 2 and distances.any():
        with warnings.catch_warnings(action="ignore"):
            centres, clusters = affinity_propagation(
                similarity,
                preference=-np.median(distances),
                damping=0.9,
                convergence_iter=50,
                max_iter=1000,
                random_state=0,
            )
        if len(centres):
            return np.asarray(np.take(centres, clusters))
    return np.full(len(points), similarity.sum(axis=0).argmax())
