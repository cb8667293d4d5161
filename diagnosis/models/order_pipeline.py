"""Methods on order features, which do not depend on the rig: logistic regression, and SVDD."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
lazy from sklearn.linear_model import LogisticRegression

from diagnosis.bearing.faults import fault_lines
from diagnosis.features.orders import DEFECTS, ORDER_FEATURES, extract_order_windows
from diagnosis.features.windows import NamedArrays, WindowFeatures
from diagnosis.models.bearing_pipeline import create_svdd_pipeline
from diagnosis.models.pipeline import ABSTAIN, MachineSignature, MethodPipeline
from evrig_core.arrays import Float64Array, IntArray
from recordings.faults import faults_of
from recordings.nameplate import Nameplate
from recordings.recording import Recording
lazy from diagnosis.estimators.projections import APMDP

MIN_PROBABILITY = 0.5  # a prediction must be likelier than all alternatives together
MIN_HEALTHY_PROBABILITY = 0.8  # to clear; below it, faint simulated defects were missed
SATURATED_LEAD = 1.0  # simulated healthy bearings stay below 0.3; a larger lead is no more novel


def _get_signature(nameplate: Nameplate) -> MachineSignature:
    """State whether each defect's order is known. The features of an unknown one are zero."""
    if not nameplate.fault_orders:
        return {}
    kinds = {line.kind for line in fault_lines(nameplate)}
    return {f"{kind} order": "known" if kind in kinds else "unknown" for kind in DEFECTS}


def _fit_weights(
    features: Float64Array, classes: IntArray, _groups: IntArray, _seed: int, labels: Sequence[str]
) -> NamedArrays:
    """Return the softmax weights of each hypothesis. The features share one logarithmic scale.

    One present/absent detector is fitted to the measures of all defects, so that it cannot learn
    which rig had which defect. The hypotheses are all combinations of defects, and `row_classes`
    gives the class of each. Labels that name other faults get a multinomial model instead.
    """
    regression = LogisticRegression(max_iter=1000)
    faults = [{fault.kind for fault in faults_of(label)} for label in labels]
    presence = [tuple(kind in kinds for kind in DEFECTS) for kinds in faults]
    measures = features.reshape(len(features), len(DEFECTS), -1)
    is_measured, is_present = measures.any(axis=2), np.array(presence)[classes]
    if set().union(*faults) <= {*DEFECTS} and len(np.unique(is_present[is_measured])) == 2:
        regression.fit(measures[is_measured], is_present[is_measured])
        hypotheses = list(itertools.product((False, True), repeat=len(DEFECTS)))
        return {
            "weights": np.kron(hypotheses, regression.coef_),
            "biases": np.sum(hypotheses, axis=1) * regression.intercept_,
            "row_classes": np.array(
                [presence.index(h) if h in presence else ABSTAIN for h in hypotheses]
            ),
        }
    regression.set_params(class_weight="balanced").fit(features, classes)
    weights, biases = regression.coef_, regression.intercept_
    if len(weights) == 1:  # two classes share one row
        weights, biases = np.concatenate([-weights, weights]) / 2, np.append(-biases, biases) / 2
    return {"weights": weights, "biases": biases}


def _compute_probabilities(parameters: NamedArrays, features: Float64Array) -> Float64Array:
    """Return the n × hypotheses probabilities."""
    scores = features @ parameters["weights"].T + parameters["biases"]
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def _predict_classes(parameters: NamedArrays, features: Float64Array) -> IntArray:
    """Return the class of the likeliest hypothesis, if it is likely enough."""
    probabilities = _compute_probabilities(parameters, features)
    rows = probabilities.argmax(axis=1)
    classes, minimum = rows, np.array(MIN_PROBABILITY)
    if "row_classes" in parameters:  # the shared detector, whose row 0 is "no defect"
        classes = parameters["row_classes"][rows]
        minimum = np.where(rows == 0, MIN_HEALTHY_PROBABILITY, MIN_PROBABILITY)
    return np.where(probabilities.max(axis=1) >= minimum, classes, ABSTAIN)


def _project_features(parameters: NamedArrays, features: Float64Array) -> Float64Array:
    """Project onto two singular directions of the weights."""
    directions = np.linalg.svd(parameters["weights"], full_matrices=False).Vh
    # The shared detector's first direction is common to all defects; the next two separate them.
    first = int("row_classes" in parameters)
    return np.asarray(features @ directions[first : first + 2].T)


def _extract_svdd_windows(recording: Recording) -> WindowFeatures:
    """Add novelty features, since the projection discards a defect that is not in training."""
    windows = extract_order_windows(recording)
    leads = windows.inputs["order features"][:, [name.endswith("lead") for name in ORDER_FEATURES]]
    return replace(windows, novelty_features=np.minimum(leads, SATURATED_LEAD))


LOGISTIC_PIPELINE = MethodPipeline(
    machine="wheel",
    extract_windows=extract_order_windows,
    fit=_fit_weights,
    predict=_predict_classes,
    project=_project_features,
    compute_confidence=lambda parameters, x: _compute_probabilities(parameters, x).max(axis=1),
    get_signature=_get_signature,
    max_speed_ratio=math.inf,
)
SVDD_PIPELINE = replace(
    # With one window per 4 s, a training set has few samples for 12 features.
    create_svdd_pipeline(lambda: APMDP(3, ridge=1.0)),
    extract_windows=_extract_svdd_windows,
    max_novelty_distance=SATURATED_LEAD / 2,
    get_signature=_get_signature,
    max_speed_ratio=math.inf,
)
