"""Window predictions with a confidence, and its calibration on held-out specimens."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy from scipy.spatial.distance import cdist

from diagnosis.estimators.sampling import assign_folds
from diagnosis.features.windows import NamedArrays, WindowFeatures
from diagnosis.models.model_file import HeldOutScore
from diagnosis.models.pipeline import ABSTAIN, MethodPipeline
from evrig_core.arrays import BoolArray, Float64Array, IntArray
from recordings.faults import HEALTHY

MAX_ERROR_RATE = 0.05  # of the accepted held-out predictions, of healthy and of faults separately
FOLD_COUNT = 3  # each fold costs one more fit
NEIGHBOUR_COUNT = 3


def predict_windows(
    pipeline: MethodPipeline,
    parameters: NamedArrays,
    training: NamedArrays,
    features: Any,
    novelty_features: Float64Array,
) -> IntArray:
    """Return each window's class, or `ABSTAIN` if no training window of that class is near it.

    `training` has the `landmarks` (novelty features) and the `classes` of the training windows.
    """
    classes = np.array(pipeline.predict(parameters, features))
    if novelty_features.size:
        is_near = cdist(novelty_features, training["landmarks"]) <= pipeline.max_novelty_distance
        classes[~(is_near & (training["classes"] == classes[:, None])).any(axis=1)] = ABSTAIN
    return classes


def compute_confidence(
    pipeline: MethodPipeline,
    parameters: NamedArrays,
    training: NamedArrays,
    features: Any,
    classes: IntArray,
) -> Float64Array:
    """Return the confidence in each prediction `classes`, from 0 to 1.

    Unless the pipeline supplies one, it is d_other / (d_other + d_predicted), where d is the mean
    distance in the projected space to the nearest training windows of a class.
    """
    if pipeline.compute_confidence:
        return pipeline.compute_confidence(parameters, features)
    all_distances = cdist(pipeline.project(parameters, features), parameters["points"])
    distances = np.column_stack(
        [
            np.sort(all_distances[:, training["classes"] == index])[:, :NEIGHBOUR_COUNT].mean(1)
            for index in range(training["classes"].max() + 1)
        ]
    )
    is_predicted = np.arange(distances.shape[1]) == classes[:, None]
    other = np.where(is_predicted, np.inf, distances).min(axis=1)
    return np.asarray(other / np.maximum(other + (distances * is_predicted).sum(axis=1), 1e-300))


def fit_parameters(
    pipeline: MethodPipeline,
    features: Any,
    classes: IntArray,
    specimens: IntArray,
    seed: int,
    labels: Sequence[str],
) -> dict[str, Any]:
    """Return the pipeline's fitted parameters, with the projected training windows as `points`."""
    parameters = dict(pipeline.fit(features, classes, specimens, seed, labels))
    return parameters | {"points": pipeline.project(parameters, features)}


def select_threshold(
    confidence: Float64Array, is_error: BoolArray, weights: Float64Array, mask: BoolArray
) -> float:
    """Return the lowest confidence at which the predictions in `mask` meet `MAX_ERROR_RATE`.

    The `weights` of the windows of one specimen and label sum to 1, as they are not independent.
    The rate includes one more specimen at the error rate of all predictions, so that a poor method
    does not qualify by chance. If no threshold meets the rate, the result is just above the
    confidence of every error.
    """
    if not is_error.any():
        return 0.0
    rows = np.flatnonzero(mask)[np.argsort(-confidence[mask])]
    errors = np.cumsum((weights * is_error)[rows]) + np.average(is_error, weights=weights)
    is_valid = errors <= MAX_ERROR_RATE * (np.cumsum(weights[rows]) + 1)
    if is_valid[-1:].any():
        return 0.0
    is_valid[:-1] &= np.diff(confidence[rows]) < 0  # a threshold cannot separate equal values
    if (is_valid := is_valid & ~is_error[rows]).any():
        return float(confidence[rows[is_valid][-1]])
    return float(np.nextafter(confidence[is_error].max(), np.inf))


def score_held_out(
    pipeline: MethodPipeline,
    windows: WindowFeatures,
    input_name: str,
    classes: IntArray,
    specimens: IntArray,
    seed: int,
    labels: Sequence[str],
) -> HeldOutScore | None:
    """Cross-validate one input by specimen, and select each label's confidence threshold.

    A window is tested only if the other folds contain its label and another one. Returns None if
    there is no such window.
    """
    pipeline = replace(pipeline, fit=pipeline.fit_fold or pipeline.fit)
    features, novelty = windows.inputs[input_name], windows.novelty_features
    folds = assign_folds(classes, specimens, FOLD_COUNT)
    predictions, confidence = np.full(len(classes), ABSTAIN), np.zeros(len(classes))
    is_tested = np.zeros(len(classes), dtype=np.bool_)
    for fold in np.unique(folds):
        train = folds != fold
        present, indices = np.unique(classes[train], return_inverse=True)
        if len(present) < 2 or not (test := ~train & np.isin(classes, present)).any():
            continue
        names = [labels[index] for index in present]
        fitted = fit_parameters(pipeline, features[train], indices, specimens[train], seed, names)
        training = {"landmarks": novelty[train], "classes": indices}
        predicted = predict_windows(pipeline, fitted, training, features[test], novelty[test])
        confidence[test] = compute_confidence(pipeline, fitted, training, features[test], predicted)
        predictions[test], is_tested[test] = np.append(present, ABSTAIN)[predicted], True
    if not is_tested.any():
        return None
    is_predicted = predictions != ABSTAIN
    is_error = is_predicted & (predictions != classes)
    _, cells, sizes = np.unique(
        specimens * len(labels) + classes, return_inverse=True, return_counts=True
    )
    # Missed faults must not raise the threshold for naming a fault, nor the reverse.
    is_fault = np.array([label != HEALTHY for label in labels])
    select = partial(
        select_threshold,
        confidence[is_predicted],
        is_error[is_predicted],
        1 / sizes[cells][is_predicted],
    )
    thresholds = np.array(
        [select(is_fault[predictions[is_predicted]] == each) for each in is_fault]
    )
    is_accepted = is_predicted & (confidence >= thresholds[predictions])
    return HeldOutScore(
        specimens=len(np.unique(specimens[is_tested])),
        windows=int(is_tested.sum()),
        error_rate=is_error[is_tested].mean(),
        calibrated_error_rate=(is_error & is_accepted)[is_tested].mean(),
        abstention_rate=1 - is_accepted[is_tested].mean(),
        min_confidence=dict(zip(labels, thresholds.tolist(), strict=True)),
        untested_labels=[labels[index] for index in sorted({*classes} - {*classes[is_tested]})],
    )
