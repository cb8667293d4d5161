"""Online updates of a model's arrays and card, in bounded storage."""

from collections.abc import Mapping

import numpy as np
lazy from scipy.spatial.distance import cdist

from diagnosis.features.windows import NamedArrays, WindowFeatures
from diagnosis.models.model_file import ModelMetadata, OnlineScore
from diagnosis.models.pipeline import MethodPipeline
from evrig_core.arrays import BoolArray, Float64Array, IntArray


def update_parameters(
    pipeline: MethodPipeline,
    arrays: NamedArrays,
    parameters_by_input: Mapping[str, NamedArrays],
    windows: WindowFeatures,
    classes: IntArray,
) -> NamedArrays:
    """Return a model's `arrays` after learning `windows`. An input that they lack is unchanged."""
    assert pipeline.partial_fit is not None
    landmarks = np.concatenate([arrays["landmarks"], windows.novelty_features])
    all_classes = np.concatenate([arrays["classes"], classes])
    mask = select_landmarks(landmarks, all_classes, pipeline.max_windows_per_class)
    result = {"landmarks": landmarks[mask], "classes": all_classes[mask]}
    for index, (name, stored) in enumerate(parameters_by_input.items()):
        parameters = dict(stored)
        if (features := windows.inputs.get(name)) is not None:
            parameters |= pipeline.partial_fit(stored, features, classes)
            parameters["answers"] = pipeline.predict(parameters, parameters["probes"])
        if (points := stored.get("points")) is not None:  # format version 1 has none
            if features is None:  # each landmark needs a point
                added = np.array([points[arrays["classes"] == k].mean(axis=0) for k in classes])
            else:
                added = pipeline.project(parameters, features)
            parameters["points"] = np.concatenate([points, added])[mask]
        result |= {f"{index}/{key}": np.asarray(value) for key, value in parameters.items()}
    return result


def select_landmarks(landmarks: Float64Array, classes: IntArray, max_count: int) -> BoolArray:
    """Return a mask of at most `max_count` landmarks of each class, which are in time order.

    Those nearest to a later one are dropped, so that a long signal at one operating point does
    not displace the others.

    >>> select_landmarks(np.array([[9.0], [1.0], [1.1], [1.2]]), np.zeros(4, int), 2).tolist()
    [True, False, False, True]
    """
    mask = np.ones(len(classes), dtype=np.bool_)
    for index in np.flatnonzero(np.bincount(classes) > max_count):
        rows = np.flatnonzero(classes == index)
        distances = cdist(landmarks[rows], landmarks[rows])
        distances[np.tri(len(rows), dtype=np.bool_)] = np.inf
        mask[rows[np.argsort(distances.min(axis=1), kind="stable")[:-max_count]]] = False
    return mask


def update_card(
    card: ModelMetadata,
    stored_classes: IntArray,
    rpm: Float64Array,
    classes: IntArray,
    predictions: IntArray,
) -> ModelMetadata:
    """Return `card` after learning windows of `classes`, on which it had made `predictions`."""
    score, speeds = card.online or OnlineScore(), [*(card.rpm or ()), *rpm[np.isfinite(rpm)]]
    online = OnlineScore(
        windows=score.windows + len(classes),
        wrong=score.wrong + int(np.sum((predictions >= 0) & (predictions != classes))),
        undecided=score.undecided + int(np.sum(predictions < 0)),
    )
    return card.model_copy(
        update={
            "online": online,
            "rpm": card.rpm and (float(min(speeds)), float(max(speeds))),
            "windows": tuple(np.bincount(stored_classes).tolist()),
        }
    )
