import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import AffinityPropagation
from sklearn.datasets import load_iris, make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.manifold import spectral_embedding
from sklearn.preprocessing import scale

from diagnosis.estimators.projections import APMDP, LDA, LPP, MDP, divisibility, solve_eigenproblem

X, Y = load_iris(return_X_y=True)
X = scale(X)


@pytest.mark.parametrize("projection", [LDA(), MDP(2, heat=np.inf)])
def test_projection_spans_scikit_learn_discriminants(projection):
    oracle = LinearDiscriminantAnalysis(solver="eigen").fit(X, Y).scalings_[:, :2]
    assert subspace_angles(projection.fit(X, Y).directions_, oracle).max() < 1e-4


def test_apmdp_matches_mdp_when_unclustered_and_unweighted():
    plain = MDP(heat=np.inf).fit(X, Y)
    clustered = APMDP(heat=np.inf, threshold=0, cluster=False).fit(X, Y)
    np.testing.assert_allclose(clustered.within_, plain.within_, rtol=1e-12)
    np.testing.assert_allclose(clustered.between_, plain.between_, rtol=1e-12)


def test_apmdp_matches_per_sample_formulas():
    fitted, heat = APMDP(2).fit(X, Y), pdist(X).mean() ** 2
    means = {e: X[fitted.exemplars_ == e].mean(axis=0) for e in set(fitted.exemplars_)}
    within, between = np.zeros((2, 4, 4))
    for x, label, exemplar in zip(X, Y, fitted.exemplars_, strict=True):
        within_offset = x - means[exemplar]
        within += np.exp(-within_offset @ within_offset / heat) * np.outer(
            within_offset, within_offset
        )
        for other in {0, 1, 2} - {label}:
            between_offset = min(
                (x - m for e, m in means.items() if Y[e] == other), key=np.linalg.norm
            )
            if (
                delta := np.exp(
                    (within_offset @ within_offset - between_offset @ between_offset) / heat
                )
            ) > fitted.threshold_:
                between += delta * np.outer(between_offset, between_offset)
    np.testing.assert_allclose(fitted.within_, within, rtol=1e-7)
    np.testing.assert_allclose(fitted.between_, between, rtol=1e-7)


def test_apmdp_exemplars_match_affinity_propagation_per_class():
    points, blob = make_blobs(120, 3, centers=6, random_state=0)
    exemplars = APMDP().fit(points, blob % 2).exemplars_
    for rows in np.flatnonzero(blob % 2), np.flatnonzero(blob % 2 == 0):
        preference = -np.median(pdist(points[rows], "sqeuclidean"))
        oracle = AffinityPropagation(
            preference=preference, damping=0.9, max_iter=1000, convergence_iter=50, random_state=1
        ).fit(points[rows])
        assert (exemplars[rows] == rows[oracle.cluster_centers_indices_][oracle.labels_]).all()


def test_apmdp_lowers_threshold_when_classes_are_separated():
    points, y = make_blobs(80, 5, centers=4, cluster_std=0.1, random_state=0)
    fitted = APMDP().fit(points, y)
    assert fitted.threshold_ < 0.7
    assert divisibility(fitted.transform(points), y) > 20


def test_lpp_matches_spectral_embedding():
    points = np.random.default_rng(0).normal(size=(40, 3))
    distances = squareform(pdist(points))
    is_neighbour = distances <= np.sort(distances)[:, [10]]
    weights = np.exp(-(distances**2) / pdist(points).mean() ** 2) * (
        (is_neighbour | is_neighbour.T) & (distances > 0)
    )
    np.testing.assert_allclose(LPP().fit(points).affinity_.toarray(), weights, atol=1e-7)
    degrees = np.diag(weights.sum(axis=1))
    actual = solve_eigenproblem(degrees - weights, degrees)[:, 1:4]
    oracle = spectral_embedding(weights, n_components=3, random_state=0)
    np.testing.assert_allclose(abs(actual), abs(oracle / np.linalg.norm(oracle, axis=0)), atol=1e-5)


def test_lpp_ignores_constant_feature():
    padded = np.column_stack([X, np.ones(len(X))])
    np.testing.assert_allclose(LPP(2).fit(padded).directions_[:4], LPP(2).fit(X).directions_, 1e-3)


@pytest.mark.parametrize(
    ("projection", "expected"), [(LDA(2), 5.68), (MDP(2), 6.09), (LPP(2), 3.53), (APMDP(2), 5.36)]
)
def test_divisibility_matches_reference_values_on_iris(projection, expected):
    assert divisibility(projection.fit_transform(X, Y), Y) == pytest.approx(expected, abs=0.02)
    np.testing.assert_allclose(np.linalg.norm(projection.directions_, axis=0), 1)


@pytest.mark.parametrize("projection", [LDA(), MDP(), LPP(), APMDP()])
def test_projection_is_scale_invariant(projection):
    points = X + np.random.default_rng(0).normal(0, 0.01, X.shape)  # no ties between distances
    expected = projection.fit(points, Y).directions_
    np.testing.assert_allclose(projection.fit(1e-4 * points, Y).directions_, expected, atol=1e-6)


def test_apmdp_tends_to_principal_axes_of_between_scatter_when_ridge_is_large():
    fitted = APMDP(2, ridge=1e9).fit(X, Y)
    axes = np.linalg.eigh(fitted.between_).eigenvectors[:, -2:]
    assert subspace_angles(fitted.directions_, axes).max() < 1e-6
