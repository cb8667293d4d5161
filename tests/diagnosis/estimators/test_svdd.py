import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_blobs
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import scale
from sklearn.svm import OneClassSVM

from diagnosis import SVDD, SVDDSearch
from diagnosis.estimators.evolution import run_differential_evolution
from diagnosis.estimators.projections import APMDP
from diagnosis.estimators.sphere_solver import solve_sphere
from diagnosis.estimators.spheres import select_classes
from recordings import InputError

POINTS, TEST_POINTS = np.random.default_rng(0).normal(size=(2, 40, 3))
ONE_CLASS = np.zeros(40)
X, Y = load_iris(return_X_y=True)
X = scale(X)


@pytest.mark.parametrize("penalty", [0.04, 0.11, 1.0])
def test_svdd_gaussian_matches_one_class_svm(penalty):
    oracle = OneClassSVM(gamma=1 / 2.5**2, nu=1 / (40 * penalty), tol=1e-10).fit(POINTS)
    fitted = SVDD("gaussian", scale=2.5, penalty=penalty).fit(POINTS, ONE_CLASS)
    expected = 2 * penalty * oracle.decision_function(TEST_POINTS)
    np.testing.assert_allclose(fitted.decision_function(TEST_POINTS), expected, atol=1e-7)


@pytest.mark.parametrize("shape", [0.5, 1.3])
def test_svdd_weibull_matches_one_class_svm(shape):
    def compute_kernel(points):
        return np.exp(-((cdist(points, POINTS) / 3) ** shape))

    oracle = OneClassSVM(kernel="precomputed", nu=1 / (40 * 0.07), tol=1e-10).fit(
        compute_kernel(POINTS)
    )
    fitted = SVDD(scale=3, shape=shape, penalty=0.07).fit(POINTS, ONE_CLASS)
    expected = 2 * 0.07 * oracle.decision_function(compute_kernel(TEST_POINTS))
    np.testing.assert_allclose(fitted.decision_function(TEST_POINTS), expected, atol=1e-7)


def test_svdd_polynomial_reaches_dual_optimum():
    kernel = (POINTS @ POINTS.T / 9 + 1) ** 3

    def compute_dual(alpha):
        return alpha @ kernel @ alpha - alpha @ kernel.diagonal()

    oracle = optimize.minimize(
        compute_dual,
        np.full(40, 1 / 40),
        jac=lambda alpha: 2 * kernel @ alpha - kernel.diagonal(),
        bounds=[(0, 0.15)] * 40,
        constraints=optimize.LinearConstraint(np.ones(40), 1, 1),
        method="SLSQP",
        tol=1e-14,
    )
    fitted = SVDD("polynomial", degree=3, penalty=0.15).fit(POINTS / 3, ONE_CLASS)
    assert compute_dual(fitted.alpha_) == pytest.approx(oracle.fun, abs=1e-9)


@given(st.floats(1 / 40, 1), st.floats(1 / 40, 1))
def test_solve_sphere_warm_start_matches_cold_start(before, after):
    kernel = np.exp(-cdist(POINTS, POINTS))
    warm, cold = np.full((2, 40), 1 / 40)
    solve_sphere(kernel, before, warm, 1e-10)
    offsets = [solve_sphere(kernel, after, alpha, 1e-10) for alpha in (warm, cold)]
    np.testing.assert_allclose(warm, cold, atol=1e-8)
    assert offsets[0] == pytest.approx(offsets[1], abs=1e-7)
    assert warm.sum() == pytest.approx(1)
    assert 0 <= warm.min() <= warm.max() <= after + 1e-15


def test_select_classes_handles_one_several_and_no_spheres():
    inside = np.array([[0, 0, 1], [0, 1, 1], [0, 0, 0]], dtype=bool).T
    assert select_classes(inside, np.array([[1.0, 2, 3]] * 3).T).tolist() == [2, 1, 0]


@pytest.mark.parametrize("unknown", [-1, "unknown"])
def test_svdd_predicts_unknown_when_outside_every_sphere(unknown):
    points = [X[:50].mean(axis=0), np.full(4, 9)]
    fitted = SVDD(unknown=unknown).fit(X, Y)
    assert fitted.predict(points).tolist() == [0, unknown]
    assert fitted.find_enclosing_spheres(points).sum(axis=1).tolist() == [1, 0]


def test_svdd_uses_exemplars_found_before_projection():
    fitted = SVDD(projection=APMDP(2)).fit(X, Y)
    before = APMDP(2).fit(X, Y)
    expected = before.transform(X[np.unique(before.exemplars_)])
    np.testing.assert_allclose(fitted.spheres_.exemplars, expected)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"penalty": 0.01}, "at least 1/n"),
        ({"scale": [1, 2]}, "one number or 3"),
        ({"scale": 0}, "above 0"),
        ({"shape": 11}, "at most 10"),
        ({"kernel": "rbf"}, "weibull, gaussian or polynomial"),
        ({"kernel": "polynomial", "degree": 1.5}, "an integer"),
    ],
)
def test_svdd_rejects_invalid_parameters(parameters, message):
    with pytest.raises(InputError, match=message):
        SVDD(**parameters).fit(X, Y)


def test_svdd_warns_when_weibull_shape_exceeds_two():
    with pytest.warns(UserWarning, match="indefinite"):
        assert SVDD(shape=[4, 8, 10]).fit(X, Y).score(X, Y) > 0.8


def test_differential_evolution_matches_scipy_at_equal_evaluations():
    def compute_loss(candidates):
        return np.square(np.subtract(candidates, [1, -2, 0.5])).sum(axis=-1)

    population = np.random.default_rng(0).uniform(-5, 5, (100, 3))
    oracle = optimize.differential_evolution(
        compute_loss,
        [(-5, 5)] * 3,
        strategy="rand1bin",
        mutation=0.5,
        recombination=0.2,
        maxiter=50,
        tol=0,
        polish=False,
        updating="deferred",
        rng=0,
        init=population,
    )
    best, loss, evaluation_count = run_differential_evolution(
        compute_loss, population, np.array([[-5.0] * 3, [5.0] * 3]), np.random.RandomState(0)
    )
    assert evaluation_count == oracle.nfev == 5100
    assert loss == compute_loss(best) < max(1e-6, 10 * oracle.fun)


@pytest.mark.parametrize("kernel", ["weibull", "gaussian", "polynomial"])
def test_svdd_search_score_matches_cross_val_predict(kernel):
    points, y = make_blobs(90, 2, centers=3, cluster_std=2.0, random_state=0)
    points = scale(points)
    search = SVDDSearch(kernel, population=12, generations=5).fit(points, y)
    best = SVDD(kernel, **search.best_params_)
    predicted = cross_val_predict(best, points, y, cv=PredefinedSplit(search.fold_of_))
    assert search.evaluations_ == 72
    assert search.best_score_ == pytest.approx((predicted == y).mean())
    np.testing.assert_array_equal(
        best.fit(points, y).compute_margins(points), search.compute_margins(points)
    )


def test_svdd_search_splits_group_only_when_class_has_no_other():
    groups = np.where(Y == 2, -1, np.arange(150) % 5)
    folds = SVDDSearch(population=4, generations=0).fit(X, Y, groups).fold_of_
    assert [len(set(folds[groups == group])) for group in range(-1, 5)] == [3, 1, 1, 1, 1, 1]
    assert all(set(folds[label == Y]) == {0, 1, 2} for label in range(3))


@pytest.mark.parametrize("y", [[0, 1], [0, 1, 1], [0, 0, 1, 1, 1, 2]])
def test_svdd_search_accepts_classes_of_one_or_two_samples(y):
    points = np.array(y)[:, None] + 0.01 * POINTS[: len(y)]
    assert SVDDSearch(population=4).fit(points, y).score(points, y) == 1


def test_svdd_decision_function_agrees_with_predict_and_spheres():
    points = np.random.default_rng(0).normal(0, 1.5, (500, 4))
    fitted = SVDD().fit(X, Y)
    scores = fitted.decision_function(points)
    np.testing.assert_array_equal(scores.argmax(axis=1), fitted.predict(points))
    np.testing.assert_array_equal(scores > 0, fitted.find_enclosing_spheres(points))
    binary = SVDD().fit(X[50:], Y[50:] == 2)
    np.testing.assert_array_equal(binary.decision_function(points) > 0, binary.predict(points))
