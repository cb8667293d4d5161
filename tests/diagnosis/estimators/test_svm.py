import pickle

import numpy as np
import pytest
import tensorly
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import SGDClassifier
from sklearn.svm import SVC
from tensorly.decomposition import parafac

from diagnosis import SHTM, SIOSTM, SIOSVM, SVM
from diagnosis.estimators.cp import cp_decompose, cp_kernel
from diagnosis.estimators.online import update_coefficients
from diagnosis.estimators.online_svm import fit_margin_violations
from recordings import InputError

SHAPE = (3, 9, 4)
FULL_RANK = 12


def generate_tensors(n, classes=4, noise=1.0, seed=0):
    """Return unit-norm tensors, each a rank-1 class pattern plus noise, and their classes."""
    pattern_rng, rng = np.random.default_rng(99), np.random.default_rng(seed)
    patterns = np.einsum(
        "ci,cj,ck->cijk", *(pattern_rng.normal(1, 1, (classes, size)) for size in SHAPE)
    )
    y = np.arange(n) % classes
    X = patterns[y] + noise * rng.normal(size=(n, *SHAPE))
    return X / np.sqrt(np.square(X).sum(axis=(1, 2, 3), keepdims=True)), y


def flatten_tensors(X):
    return X.reshape(len(X), -1)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 1, 3), (0, 3, 1, 2)])
def test_cp_decompose_matches_parafac_at_rank_one(axes):
    X = generate_tensors(8)[0].transpose(axes)
    expected = [tensorly.cp_to_tensor(parafac(tensor, 1, tol=1e-14)) for tensor in X]
    actual = cp_decompose(X).tensors()
    np.testing.assert_allclose(
        *(np.linalg.norm(flatten_tensors(np.array(t)), axis=1) for t in (actual, expected))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_cp_decompose_is_exact_when_tensor_is_zero_or_slices_cancel():
    tensor = np.einsum("i,j,k", [1.0, 2], [3.0, 1, 2], [0.0, 1, -1])
    X = np.array([0 * tensor, tensor])
    np.testing.assert_allclose(cp_decompose(X).tensors(), X, atol=1e-12)


@pytest.mark.parametrize("true_rank", [0, 1, 3])
def test_cp_decompose_is_exact_when_rank_is_sufficient(true_rank):
    rng = np.random.default_rng(1)
    modes = (np.linalg.qr(rng.normal(size=(size, size))).Q[:, :true_rank] for size in (4, 9, 5))
    tensor = np.einsum("ir,jr,kr,r->ijk", *modes, np.arange(1.0, true_rank + 1))
    np.testing.assert_allclose(cp_decompose([tensor], 3).tensors()[0], tensor, atol=1e-6)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(1, 2), st.integers(0, 99))
def test_cp_kernel_equals_inner_product_of_reconstructions(shape, rank, seed):
    factors = cp_decompose(np.random.default_rng(seed).normal(size=(2, *shape)), rank)
    rebuilt = flatten_tensors(factors.tensors())
    np.testing.assert_allclose(cp_kernel(factors, factors), rebuilt @ rebuilt.T, atol=1e-7)


@pytest.mark.parametrize("rank", [1, 2, FULL_RANK])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_shtm_rejects_non_finite_values(rank, value):
    X, y = generate_tensors(8)
    X[3, 1, 2, 0] = value
    with pytest.raises(InputError, match="NaN"):
        SHTM(rank=rank).fit(X, y)


def test_shtm_rejects_unfitted_sample_shape():
    X, y = generate_tensors(8)
    with pytest.raises(InputError, match="shape"):
        SHTM().fit(X, y).predict(X.swapaxes(2, 3))


@pytest.mark.parametrize("classifier", [SVM(), SHTM(rank=FULL_RANK)])
@pytest.mark.parametrize("classes", [2, 5])
def test_batch_classifier_matches_linear_svc(classifier, classes):
    (X, y), (X_test, _) = (
        generate_tensors(60, classes, noise=12),
        generate_tensors(500, classes, noise=30, seed=1),
    )
    oracle = SVC(kernel="linear", C=100, break_ties=True).fit(flatten_tensors(X), y)
    classifier.fit(X, y)
    np.testing.assert_allclose(
        classifier.decision_function(X_test),
        oracle.decision_function(flatten_tensors(X_test)),
        atol=1e-9,
    )
    np.testing.assert_array_equal(
        classifier.predict(X_test), oracle.predict(flatten_tensors(X_test))
    )


def test_siosvm_matches_stochastic_gradient_descent():
    X, y = generate_tensors(60, 2, noise=8)
    start, end = (SIOSVM(initial=0.25, steps=steps).fit(X, y) for steps in (0, 1000))
    (draws,), (step,) = end.draws_, end.smooth_step_
    oracle = SGDClassifier(
        alpha=1 / 100,
        learning_rate="constant",
        eta0=100 * step,
        shuffle=False,
        max_iter=1,
        tol=None,
    ).fit(flatten_tensors(X)[draws], 1 - 2 * y[draws], start.coef_.copy(), start.intercept_.copy())
    assert len(end.initial_) == 16
    assert np.abs(end.coef_ - start.coef_).max() > 1e-3
    np.testing.assert_allclose(end.coef_, oracle.coef_, atol=1e-12)
    np.testing.assert_allclose(end.intercept_, oracle.intercept_, atol=1e-12)


def test_siosvm_step_size_matches_published_formula():
    X, y = generate_tensors(40, 2, noise=8)
    oracle = SVC(kernel="linear", C=100).fit(flatten_tensors(X), y)
    updates = 100 * (2 * y - 1)[oracle.support_, None] * oracle.support_vectors_ - oracle.coef_
    by_weights = np.linalg.norm(oracle.coef_) / np.linalg.norm(updates, axis=1).max()
    expected = 0.01 * min(by_weights, abs(oracle.intercept_[0]) / 100)
    assert SIOSVM(initial=1, steps=0).fit(X, y).smooth_step_[0] == pytest.approx(expected)


def test_siosvm_step_size_is_positive_when_bias_is_zero():
    classifier = SIOSVM(steps=0).fit([[1.0], [-1.0]], [0, 1])
    assert classifier.smooth_step_[0] == pytest.approx(0.01 / 99)


def test_siostm_matches_siosvm_when_full_rank_without_eviction():
    (X, y), stream = generate_tensors(60, noise=8), generate_tensors(300, noise=8, seed=1)
    X = np.round(X * 1024) / 1024  # both Gram matrices are then exact, and the starts the same
    flat_classifier = SIOSVM(initial=0.25).fit(X, y).partial_fit(*stream)
    classifier = (
        SIOSTM(initial=0.25, rank=FULL_RANK, eviction="none").fit(X, y).partial_fit(*stream)
    )
    weights = classifier.dual_coef_ @ flatten_tensors(classifier.support_.tensors())
    np.testing.assert_allclose(weights, flat_classifier.coef_, atol=1e-10)
    np.testing.assert_allclose(classifier.intercept_, flat_classifier.intercept_, atol=1e-10)


def test_update_coefficients_evicts_smallest_coefficient():
    coef = np.array([3.0, -1.0, 2.0, 0.0])
    _, bias = update_coefficients(
        np.eye(4), np.ones(4), np.array([3]), coef, 0.0, 0.1, 5.0, True, 64
    )
    np.testing.assert_allclose([*coef, bias], [2.7, 0, 1.8, 0.5, 0.5])


def test_siostm_budget_is_lossless_when_support_spans_samples():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = X.sum(axis=1) + rng.normal(size=200) > 0.5
    bounded, unbounded = (SIOSTM(C=1, budget=6, eviction=e).fit(X, y) for e in ("budget", "none"))
    assert len(bounded.support_) == 6 < len(unbounded.support_)
    np.testing.assert_allclose(
        bounded.decision_function(X), unbounded.decision_function(X), atol=1e-5
    )


@pytest.mark.parametrize("classifier", [SIOSVM(), SIOSTM(budget=10), SIOSTM(eviction="paper")])
def test_partial_fit_bounds_memory_when_classes_overlap(classifier):
    sizes = []
    for seed in range(12):
        classifier.partial_fit(*generate_tensors(24 if seed == 0 else 200, noise=40, seed=seed))
        sizes.append(len(pickle.dumps(classifier)))
    assert max(sizes[6:]) < 1.2 * max(sizes[:6]) < 40_000


@pytest.mark.parametrize("classifier", [SIOSVM(), SIOSTM()])
def test_partial_fit_accepts_single_samples_sorted_by_class(classifier):
    X, y = generate_tensors(32)
    names = np.array(list("dcba"))[y]
    for row in np.argsort(y):
        classifier.partial_fit(X[[row]], names[[row]], classes=list("abcd"))
        assert classifier.predict(X[[row]]) == names[row]
    assert classifier.score(X, names) == 1
    with pytest.raises(InputError, match="not among"):
        classifier.partial_fit(X[:1], ["z"])


def test_partial_fit_tracks_concept_drift():
    X, y = generate_tensors(40, 2)
    classifier = SIOSTM(step_size=1e-3).fit(X, y)
    for _ in range(10):
        classifier.partial_fit(X, 1 - y)
    assert classifier.score(X, 1 - y) == 1


def test_fit_margin_violations_keeps_earlier_samples_correct_in_siostm():
    def generate_waves(shift_rad):
        phases = np.linspace(0, 2 * np.pi, 36, endpoint=False) + np.pi / 2 * y[:, None] + shift_rad
        waves = np.sin(phases + rng.normal(0, 0.03, (len(y), 1))) / 6
        return waves[:, None, :, None].repeat(2, axis=1)

    rng, y = np.random.default_rng(0), np.arange(40) % 4
    earlier, shifted = generate_waves(0), generate_waves(1.0)
    classifier = SIOSTM().fit(earlier, y)
    assert classifier.score(shifted, y) == 0
    for _ in range(3):
        fit_margin_violations(classifier, shifted, y)
    assert (classifier.score(shifted, y), classifier.score(earlier, y)) == (1, 1)
