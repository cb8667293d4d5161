"""Held-out error and abstention, on synthetic features whose right answers are known."""

import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import NearestCentroid

from diagnosis import METHODS, MethodPipeline, Model, WindowFeatures
from diagnosis.estimators.sampling import assign_folds
from diagnosis.models.calibration import MAX_ERROR_RATE, select_threshold
from diagnosis.models.pipeline import LabelledWindows
from recordings import Nameplate
from scenarios.training import fit

LABELS = ("healthy", "inner", "outer")
CENTROID_PIPELINE = MethodPipeline(
    machine="wheel",
    extract_windows=None,
    fit=lambda X, y, *_: {"centroids": NearestCentroid().fit(X, y).centroids_},
    predict=lambda fitted, X: np.linalg.norm(X[:, None] - fitted["centroids"], axis=2).argmin(1),
)


@pytest.fixture(autouse=True)
def register_centroid_method(monkeypatch):
    monkeypatch.setitem(METHODS._entry_points, "centroid", None)
    monkeypatch.setitem(METHODS._loaded, "centroid", CENTROID_PIPELINE)


def generate_examples(specimens, deviation, labels=LABELS):
    """Return five windows per specimen and label. `deviation` is the specimens' variation."""
    result = []
    for specimen in specimens:
        for index, label in enumerate(labels):
            rng = np.random.default_rng([specimen, index])
            features = np.eye(3)[index] + rng.normal(0, deviation, 3) + rng.normal(0, 0.02, (5, 3))
            times_s = np.arange(5.0)
            windows = WindowFeatures(inputs={"x": features}, starts_s=times_s, stops_s=times_s + 1)
            result.append(LabelledWindows("centroid", windows, np.full(5, label), Nameplate()))
    return result


def test_fit_stores_held_out_error_of_scikit_learn_cross_validation(tmp_path):
    training, groups = generate_examples(range(30), 0.5), np.repeat(range(10, 40), 3)
    fit(training, "centroid", groups=groups).save(tmp_path / "model")
    score = Model.load(tmp_path / "model").card.held_out["x"]
    X = np.concatenate([each.windows.inputs["x"] for each in training])
    y = np.concatenate([each.labels for each in training])
    split = PredefinedSplit(assign_folds(y, groups.repeat(5), 3))
    expected = np.mean(cross_val_predict(NearestCentroid(), X, y, cv=split) != y)
    assert (score.specimens, score.windows) == (30, 450)
    assert 0.1 < expected == pytest.approx(score.error_rate)


@pytest.mark.parametrize(("deviation", "min_correct_count"), [(0.05, 600), (0.45, 150), (5, 0)])
def test_model_limits_error_on_unseen_specimens(deviation, min_correct_count):
    model = fit(generate_examples(range(25), deviation), "centroid", groups=np.repeat(range(25), 3))
    outcomes = Counter(
        {each.labels[0]: "correct", "undecided": verdict.reason_code}.get(verdict.label, "wrong")
        for each in generate_examples(range(100, 300), deviation)
        if (verdict := model.diagnose(each))
    )
    assert outcomes["wrong"] <= MAX_ERROR_RATE * 600
    assert outcomes["correct"] >= min_correct_count
    assert outcomes["low_confidence"] >= 0.9 * (600 - outcomes["correct"] - outcomes["wrong"])


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(0, 9)), min_size=1, max_size=200))
def test_select_threshold_bounds_error_rate_of_accepted_predictions(rows):
    confidence, draws = np.array(rows).T
    is_error, ones = draws == 0, np.ones(len(rows))
    is_accepted = confidence / 20 >= select_threshold(confidence / 20, is_error, ones, ones > 0)
    assert is_error[is_accepted].sum() <= MAX_ERROR_RATE * (is_accepted.sum() + 1)


def test_fit_warns_when_label_has_one_specimen():
    with pytest.warns(UserWarning, match="held out for healthy, inner, outer"):
        assert not fit(generate_examples([0], 0.05), "centroid").card.held_out
    training = generate_examples([0], 0.05) + generate_examples([1, 2], 0.05, LABELS[:2])
    with pytest.warns(UserWarning, match="held out for outer,"):
        model = fit(training, "centroid", groups=[0, 0, 0, 1, 1, 2, 2])
    assert model.card.held_out["x"].error_rate == 0
    assert "Windows: 15 healthy, 15 inner, 5 outer." in model.card.summary


def test_fit_warns_when_unknown_label_may_mean_healthy():
    with pytest.warns(UserWarning, match="each of gut, kaputt as a fault"):
        fit(generate_examples(range(3), 0.05, ["gut", "kaputt"]), "centroid")
    with warnings.catch_warnings(action="error"):
        fit(generate_examples(range(3), 0.05, ["healthy", "kaputt"]), "centroid")
