"""A trainable method: the nearest class centroid."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from diagnosis import MethodPipeline

from evrig_pump.features import extract_windows


def fit_centroids(features: Any, classes: Any, *_: object) -> Mapping[str, Any]:
    """Return the arrays that a model file stores."""
    return {"centroids": np.array([features[classes == k].mean(0) for k in np.unique(classes)])}


def predict_classes(parameters: Mapping[str, Any], features: Any) -> Any:
    """Return the index of the nearest centroid for each row of `features`."""
    return np.linalg.norm(features[:, None] - parameters["centroids"], axis=2).argmin(axis=1)


CENTROID_PIPELINE = MethodPipeline(
    machine="pump", extract_windows=extract_windows, fit=fit_centroids, predict=predict_classes
)
