"""What the bearing paper's two comparisons of SVDD kernels share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from diagnosis.estimators.spheres import compute_class_distances
from diagnosis.estimators.svdd_search import SVDDSearch
from evrig_core.arrays import Float64Array

KERNELS: frozendict[str, Any] = frozendict(
    Polynomial="polynomial", Gaussian="gaussian", Weibull="weibull"
)
BASELINE = "Nearest exemplar, no SVDD"


def predict_nearest_exemplar(search: SVDDSearch, X: Float64Array) -> NDArray[Any]:
    """Return the label of each sample's nearest exemplar, ignoring the spheres."""
    exemplars, classes = search.spheres_.exemplars, search.spheres_.exemplar_class
    distances = compute_class_distances(exemplars, classes, search.project(X))
    return np.asarray(search.classes_[distances.argmin(axis=0)])


def measure_sphere_coverage(search: SVDDSearch, X: Float64Array) -> list[tuple[str, float]]:
    """Return the percentages of samples inside none, one and several of the spheres."""
    counts = np.bincount(search.find_enclosing_spheres(X).sum(axis=1).clip(max=2), minlength=3)
    return [
        *zip(("no sphere", "one sphere", "several spheres"), 100 * counts / len(X), strict=True)
    ]
