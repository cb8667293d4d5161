"""The bearing paper's method: symptom parameters, a projection, and Weibull-kernel SVDD."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from diagnosis.estimators.spheres import Spheres
from diagnosis.features.vibration import extract_symptom_windows
from diagnosis.features.windows import NamedArrays
from diagnosis.models.pipeline import MachineSignature, MethodPipeline
from evrig_core.arrays import Float64Array, IntArray
from recordings.nameplate import Nameplate
lazy from diagnosis.estimators import projections
lazy from diagnosis.estimators.svdd_search import SVDDSearch

SHORT_SEARCH = {"population": 30, "generations": 5}  # 180 evaluations; the paper uses 5100


def _get_signature(nameplate: Nameplate) -> MachineSignature:
    """Return the number of rolling elements in a row, which is BPFO + BPFI."""
    if (orders := nameplate.fault_orders) and orders.bpfo and orders.bpfi:
        return {"elements": round(orders.bpfo + orders.bpfi)}
    return {}


def _fit_spheres(
    search_options: dict[str, Any],
    create_projection: Callable[[], Any],
    features: Float64Array,
    classes: IntArray,
    groups: IntArray,
    seed: int,
    _: object,
) -> NamedArrays:
    """Standardise the features, then fit the projection and the tuned spheres."""
    mean, scale = features.mean(axis=0), np.where(np.ptp(features, axis=0), features.std(axis=0), 1)
    search = SVDDSearch(projection=create_projection(), random_state=seed, **search_options)
    search.fit((features - mean) / scale, classes, groups)
    directions = search.projection_.directions_
    return search.spheres_._asdict() | {"mean": mean, "spread": scale, "directions": directions}


def _project_features(parameters: NamedArrays, features: Float64Array) -> Float64Array:
    """Standardise and project the features."""
    standardised = (features - parameters["mean"]) / parameters["spread"]
    return np.asarray(standardised @ parameters["directions"])


def _predict_classes(parameters: NamedArrays, features: Float64Array) -> IntArray:
    """Apply the paper's multi-class rule."""
    spheres = Spheres(*(parameters[name] for name in Spheres._fields))
    return spheres.classify_points(_project_features(parameters, features))[0]


def create_svdd_pipeline(create_projection: Callable[[], Any]) -> MethodPipeline:
    """Return the paper's method with the projection that `create_projection` returns."""
    return MethodPipeline(
        machine="wheel",
        extract_windows=extract_symptom_windows,
        fit=partial(_fit_spheres, {}, create_projection),
        fit_fold=partial(_fit_spheres, SHORT_SEARCH, create_projection),
        predict=_predict_classes,
        project=_project_features,
        get_signature=_get_signature,
        max_novelty_distance=0.25,
        max_windows_per_class=120,  # the search's time is quadratic in it
    )


APMDP_PIPELINE = create_svdd_pipeline(lambda: projections.APMDP(3))
MDP_PIPELINE = create_svdd_pipeline(lambda: projections.MDP(3))
LPP_PIPELINE = create_svdd_pipeline(lambda: projections.LPP(3))
LDA_PIPELINE = create_svdd_pipeline(lambda: projections.LDA(3))
