"""The misfire paper's methods: short tensors by crank angle, and one of its four classifiers."""

import math
from functools import partial
from typing import Any

import numpy as np

from diagnosis.estimators.votes import count_votes
from diagnosis.features import tensors
from diagnosis.features.windows import (
    NamedArrays,
    UnusableRecordingError,
    WindowFeatures,
    check_time_base,
)
from diagnosis.models.pipeline import MachineSignature, MethodPipeline
from diagnosis.verdict import Speed
from evrig_core.arrays import Float64Array, IntArray
from evrig_core.errors import InputError
from recordings.nameplate import Nameplate
from recordings.recording import Recording
lazy from diagnosis.engine import CrankAngle, crank_angle
lazy from diagnosis.estimators import online_svm, svm
lazy from diagnosis.estimators.cp import Factors, cp_decompose, cp_kernel

CYCLE_COUNT = 8  # per window; the paper's 31 would take 2.5 s at 1500 rpm
POINT_COUNT = 181  # per cycle
PARTIAL_CYCLE_COUNT = 3  # lost at the ends of any recording
LOW_ORDER_BINS = slice(1, 4)  # orders 0.5, 1 and 1.5
# These two input names are stored in model files.
PAPER_INPUT = "the paper's four channels"
TOOTH_INPUT = "the crank and cam signals"


def _get_signature(nameplate: Nameplate) -> MachineSignature:
    """Return the cylinder count and the firing order, where the nameplate states them."""
    order = "-".join(map(str, nameplate.firing_sequence)) if nameplate.firing_order else None
    signature = {"cylinders": nameplate.cylinder_count, "firing order": order}
    return {key: value for key, value in signature.items() if value}


def _extract_windows(use_cp: bool, recording: Recording) -> WindowFeatures:
    """Return the tensors of `CYCLE_COUNT` cycles, as CP factors or flattened."""
    if recording.nameplate.machine != "engine":
        raise UnusableRecordingError("the model is for an engine, but the nameplate has no wheel")
    for name, channel in recording.channels.items():
        check_time_base(name, channel)
    try:
        angle = crank_angle(recording)
    except InputError as error:
        raise UnusableRecordingError(str(error)) from None
    channels = [*tensors.find_paper_channels(recording), tensors.TOOTH_SPEED]
    cycles = tensors.engine_cycles(recording, channels, points=POINT_COUNT, angle=angle)
    runs, raw = cycles.runs(CYCLE_COUNT), cycles.tensors(CYCLE_COUNT)
    stacks = {PAPER_INPUT: tensors.normalise_tensors(raw[:, :-1])} if len(channels) > 1 else {}
    stacks[TOOTH_INPUT] = tensors.normalise_speeds(raw[:, -1:])
    starts_s, stops_s = cycles.starts_s[runs[:, 0]], cycles.stops_s[runs[:, -1]]
    periods_s = _measure_revolution_periods(angle)
    speed = Speed(*(60 / float(statistic(periods_s)) for statistic in (np.max, np.mean, np.min)))
    lost_s = recording.seconds - (cycles.stops_s - cycles.starts_s)[cycles.clean].sum()
    lost_count = math.ceil((lost_s * speed.mean / 120 - PARTIAL_CYCLE_COUNT) / CYCLE_COUNT)
    encode = (lambda stack: cp_decompose(stack).values) if use_cp else _flatten_tensors
    return WindowFeatures(
        inputs={name: encode(stack) for name, stack in stacks.items()},
        starts_s=starts_s,
        stops_s=stops_s,
        rpm=120 * CYCLE_COUNT / (stops_s - starts_s),
        novelty_features=_compute_novelty_features(raw[:, -1], stacks[TOOTH_INPUT][:, 0]),
        speed=speed,
        revolutions=len(periods_s),
        rejected_count=max(lost_count, int(not cycles.clean.all())),
    )


def _measure_revolution_periods(angle: CrankAngle) -> Float64Array:
    """Return the duration [s] of each complete revolution within one sync segment."""
    bounds_rad = np.arange(angle.angle_rad[0], angle.angle_rad[-1] + 1e-3, math.tau)
    is_in_sync = np.diff(np.interp(bounds_rad, angle.angle_rad, angle.run)) == 0
    if not is_in_sync.any():
        raise UnusableRecordingError("the crank signal contains no complete revolution")
    return np.asarray(np.diff(np.interp(bounds_rad, angle.angle_rad, angle.times_s))[is_in_sync])


def _flatten_tensors(stack: Float64Array) -> np.ndarray:
    """Return one single-precision row per tensor."""
    return stack.reshape(len(stack), math.prod(stack.shape[1:])).astype(np.float32)


def _compute_novelty_features(speeds: Float64Array, normalised: Float64Array) -> Float64Array:
    """Return the shape and the magnitude of the low orders of n × points × cycles speeds.

    Normalisation removes the magnitude, and rank 1 keeps only what repeats. The magnitude in the
    worst cycle distinguishes an occasional misfire from a healthy engine.
    """
    orders = np.fft.rfft(tensors.remove_speed_ramp(speeds)[:, :-1], axis=1) / (POINT_COUNT - 1)
    shape = np.fft.rfft(normalised[:, :-1].sum(axis=2), norm="ortho")[:, LOW_ORDER_BINS]
    shape *= math.sqrt(2 / CYCLE_COUNT)  # unit norm if there are no other orders
    energy = np.linalg.norm(orders[:, LOW_ORDER_BINS], axis=1) * orders[:, 0].real  # rad²/s²
    magnitude = np.log10(np.maximum(energy.max(axis=1, keepdims=True), 1e-3))
    return np.hstack([shape.real, shape.imag, magnitude])


def _wrap_factors(values: Float64Array) -> Factors:
    """Return stored CP factors with their tensor shape."""
    return Factors(values, (values.shape[2] - POINT_COUNT - CYCLE_COUNT, POINT_COUNT, CYCLE_COUNT))


def _fit_classifier(
    use_cp: bool,
    is_online: bool,
    features: Float64Array,
    classes: IntArray,
    _groups: object,
    seed: int,
    _labels: object,
) -> NamedArrays:
    """Fit the classifier, and the three principal axes of its outputs for plotting."""
    if use_cp:
        stm = online_svm.SIOSTM(random_state=seed) if is_online else svm.SHTM()
        fitted = _get_weights(stm.fit(_wrap_factors(features), classes))
    else:
        linear = online_svm.SIOSVM(random_state=seed) if is_online else svm.SVM()
        fitted = _get_weights(linear.fit(features, classes))
    outputs = _compute_outputs(fitted, features)
    axes = np.zeros((3, outputs.shape[1]))
    axes[: min(outputs.shape)] = np.linalg.svd(outputs - outputs.mean(axis=0), False).Vh[:3]
    return fitted | {"classes": np.unique(classes), "axes": axes}


def _update_classifier(
    parameters: NamedArrays, features: Float64Array, classes: IntArray
) -> NamedArrays:
    """Restore an online classifier from a model's arrays, and update it."""
    coef, use_cp = parameters["coef"].copy(), "support" in parameters
    classifier: Any = online_svm.SIOSTM() if use_cp else online_svm.SIOSVM()
    if use_cp:
        support = _wrap_factors(parameters["support"])
        classifier.support_, classifier.dual_coef_, classifier.shape_ = support, coef, support.shape
    else:
        classifier.coef_, classifier.shape_ = coef, (coef.shape[1], 1, 1)
    classifier.classes_ = parameters["classes"]
    classifier.intercept_ = parameters["intercept"].copy()
    samples = _wrap_factors(features) if use_cp else features
    online_svm.fit_margin_violations(classifier, samples, classes)
    return _get_weights(classifier)


def _get_weights(classifier: Any) -> dict[str, Any]:
    """Return the arrays of a fitted classifier that a model stores."""
    if isinstance(classifier, svm.SHTM):
        weights = {"support": classifier.support_.values, "coef": classifier.dual_coef_}
    else:
        weights = {"coef": classifier.coef_}
    return weights | {"intercept": classifier.intercept_}


def _compute_outputs(parameters: NamedArrays, features: Float64Array) -> Float64Array:
    """Return the n × pairs outputs of the binary classifiers."""
    if "support" in parameters:
        features = cp_kernel(_wrap_factors(features), _wrap_factors(parameters["support"]))
    return np.asarray(features @ parameters["coef"].T + parameters["intercept"])


def _predict_classes(parameters: NamedArrays, features: Float64Array) -> IntArray:
    """Return the class with the most votes."""
    votes = count_votes(_compute_outputs(parameters, features), len(parameters["classes"]))
    return np.asarray(votes.argmax(axis=1))


SIOSTM_PIPELINE, SHTM_PIPELINE, SIOSVM_PIPELINE, SVM_PIPELINE = (
    MethodPipeline(
        machine="engine",
        extract_windows=partial(_extract_windows, use_cp),
        fit=partial(_fit_classifier, use_cp, is_online),
        partial_fit=_update_classifier if is_online else None,
        predict=_predict_classes,
        project=lambda parameters, x: _compute_outputs(parameters, x) @ parameters["axes"].T,
        get_signature=_get_signature,
        max_novelty_distance=0.5,
    )
    for use_cp in (True, False)
    for is_online in (True, False)
)
