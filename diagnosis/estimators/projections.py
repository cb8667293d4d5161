"""The four linear projections of Liu et al. (2023), doi:10.3390/s23084021, and class separability.

X is not rescaled, so standardise features that have different units.
"""

from abc import ABC, abstractmethod
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.metrics import pairwise_distances_chunked
from sklearn.neighbors import kneighbors_graph
from sklearn.utils import check_array, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from diagnosis.estimators.clusters import find_class_exemplars
from diagnosis.estimators.labels import encode_labels
from evrig_core.arrays import Float64Array, IntArray

type ScatterMatrices = tuple[Float64Array, Float64Array]  # within-class, between-class

DEFAULT_COMPONENT_COUNT = 3  # the paper's
RIDGE = 1e-6  # relative to the mean diagonal element


def divisibility(X: ArrayLike, y: ArrayLike) -> float:
    """Compute the paper's measure of class separability.

    Parameters
    ----------
    X : array_like, n × features
    y : array_like, n
        Labels.

    Returns
    -------
    float
        Mean distance between class means, divided by the mean radius of a class.

    Raises
    ------
    InputError
        If `y` has fewer than two classes.

    Examples
    --------
    >>> divisibility([[0], [2], [10], [12]], ["a", "a", "b", "b"])
    10.0
    """
    points = check_array(X, dtype=np.float64)
    _, classes = encode_labels(y, len(points), min_class_count=2)
    means = _compute_means(points, classes)
    radii = _compute_means(np.linalg.norm(points - means[classes], axis=1), classes)
    between, within = float(pdist(means).mean()), float(radii.mean())
    return between / within if within else np.inf if between else 0.0


def solve_eigenproblem(
    left: Float64Array, right: Float64Array, ridge: float = RIDGE
) -> Float64Array:
    """Return the solutions of `left a = λ right a` as unit columns, by increasing λ."""
    ridge *= (np.trace(right) or np.trace(left) or 1.0) / len(right)
    _, vectors = linalg.eigh(left, right + ridge * np.eye(len(right)))
    vectors /= np.linalg.norm(vectors, axis=0)
    largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(len(vectors))]
    return np.asarray(vectors * np.sign(largest))


def _compute_means(points: Float64Array, classes: IntArray) -> Float64Array:
    """Return the mean of each class."""
    return np.array([points[classes == index].mean(axis=0) for index in range(classes.max() + 1)])


def _compute_scatter(offsets: Float64Array, weights: Float64Array | float = 1.0) -> Float64Array:
    """Return the weighted sum of the outer products of the rows of `offsets`."""
    return (offsets.T * weights) @ offsets


def _compute_heat_scatter(offsets: Float64Array, heat: float) -> Float64Array:
    """Return the scatter matrix with heat-kernel weights."""
    return _compute_scatter(offsets, np.exp(-np.square(offsets).sum(axis=1) / heat))


class _Projection(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Y = X · `directions_`, whose columns have unit length."""

    n_components: int | None
    heat: float | None

    def transform(self, X: ArrayLike) -> Float64Array:
        """Project samples onto the fitted directions.

        Parameters
        ----------
        X : array_like, n × features

        Returns
        -------
        ndarray, n × components
        """
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, dtype=np.float64, reset=False) @ self.directions_)

    def _validate_points(self, X: ArrayLike) -> Float64Array:
        """Validate the training samples, and set the number of components."""
        points: Float64Array = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        default = min(DEFAULT_COMPONENT_COUNT, points.shape[1])
        self._n_features_out = default if self.n_components is None else self.n_components
        check_scalar(
            self._n_features_out, "n_components", Integral, min_val=1, max_val=points.shape[1]
        )
        return points

    def _resolve_heat(self, points: Float64Array) -> float:
        """Return `heat`, by default the square of the mean distance between samples."""
        if self.heat is not None:
            check_scalar(self.heat, "heat", Real, min_val=0, include_boundaries="neither")
            return self.heat
        chunks = pairwise_distances_chunked(points - points.mean(axis=0), working_memory=64)
        total = sum(chunk.sum() for chunk in chunks)
        return float(total / len(points) / (len(points) - 1)) ** 2 or 1.0


class _Discriminant(_Projection, ABC):
    """The directions that maximise the ratio of `between_` to `within_` scatter."""

    ridge = RIDGE

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the projection.

        Parameters
        ----------
        X : array_like, n × features
        y : array_like, n
            Labels of at least two classes.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter is out of range, or `X` is not finite.
        """
        points = self._validate_points(X)
        self.classes_, classes = encode_labels(y, len(points), min_class_count=2)
        self.within_, self.between_ = self._compute_scatters(points, classes)
        directions = solve_eigenproblem(self.between_, self.within_, self.ridge)
        self.directions_: Float64Array = directions[:, ::-1][:, : self._n_features_out].copy()
        return self

    @abstractmethod
    def _compute_scatters(self, points: Float64Array, classes: IntArray) -> ScatterMatrices:
        """Return the within-class and between-class scatter matrices."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class LDA(_Discriminant):
    """Linear discriminant analysis.

    Parameters
    ----------
    n_components : int, optional
        Output dimension. By default 3, or the number of classes − 1 if that is smaller.

    Attributes
    ----------
    directions_ : ndarray, features × components
    """

    def __init__(self, n_components: int | None = None) -> None:
        self.n_components = n_components

    def _compute_scatters(self, points: Float64Array, classes: IntArray) -> ScatterMatrices:
        means = _compute_means(points, classes)[classes]
        if self.n_components is None:
            self._n_features_out = min(self._n_features_out, len(self.classes_) - 1)
        return _compute_scatter(points - means), _compute_scatter(means - points.mean(axis=0))


class MDP(_Discriminant):
    """Minimum-distance discriminant projection.

    Each sample's offset from a class mean has the weight exp(−distance²/`heat`).

    Parameters
    ----------
    n_components : int, optional
        Output dimension, by default 3.
    heat : float, optional
        The paper's t. By default the square of the mean distance between samples.

    Attributes
    ----------
    directions_ : ndarray, features × components
    """

    def __init__(self, n_components: int | None = None, *, heat: float | None = None) -> None:
        self.n_components, self.heat = n_components, heat

    def _compute_scatters(self, points: Float64Array, classes: IntArray) -> ScatterMatrices:
        means, heat = _compute_means(points, classes), self._resolve_heat(points)
        within = points - means[classes]
        between = np.concatenate([points[classes != i] - mean for i, mean in enumerate(means)])
        return _compute_heat_scatter(within, heat), _compute_heat_scatter(between, heat)


class APMDP(_Discriminant):
    """MDP on the means of affinity-propagation clusters.

    Parameters
    ----------
    n_components, heat
        As for `MDP`.
    threshold : float
        The paper's σ, from 0 to 1. Only samples whose relative closeness to another class exceeds
        it enter the between-class scatter. It is lowered in steps of 0.1 until every class
        contributes and that matrix has rank `n_components`.
    cluster : bool
        If False, each class is one cluster.
    ridge : float
        Added to the diagonal of the within-class scatter, as a multiple of that diagonal's mean.
        About 1 prevents overfitting when there are few samples per feature.

    Attributes
    ----------
    directions_ : ndarray, features × components
    threshold_ : float
        The σ used.
    exemplars_ : ndarray, n
        Row index of each training sample's cluster exemplar.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        threshold: float = 0.7,
        heat: float | None = None,
        cluster: bool = True,
        ridge: float = RIDGE,
    ) -> None:
        self.n_components, self.threshold = n_components, threshold
        self.heat, self.cluster, self.ridge = heat, cluster, ridge

    def _compute_scatters(self, points: Float64Array, classes: IntArray) -> ScatterMatrices:
        check_scalar(self.threshold, "threshold", Real, min_val=0, max_val=1)
        check_scalar(self.ridge, "ridge", Real, min_val=0, include_boundaries="neither")
        heat, clusters = self._resolve_heat(points), classes
        if self.cluster:
            self.exemplars_ = find_class_exemplars(points, classes)
            clusters = np.unique(self.exemplars_, return_inverse=True)[1]
        means = _compute_means(points, clusters)
        within = points - means[clusters]
        # Pair each sample with the nearest cluster mean of every other class.
        other_classes, rows = np.nonzero(np.arange(len(self.classes_))[:, None] != classes)
        between = points[rows]
        for index in range(len(self.classes_)):
            centres, mask = means[np.unique(clusters[classes == index])], other_classes == index
            between[mask] -= centres[cdist(between[mask], centres).argmin(axis=1)]
        exponent = np.square(within).sum(axis=1)[rows] - np.square(between).sum(axis=1)
        closeness = np.exp(np.minimum(exponent / heat, 50))
        self.threshold_ = self.threshold
        while True:
            kept = closeness > self.threshold_
            scatter = _compute_scatter(between[kept], closeness[kept])
            if self.threshold_ == 0 or (
                len(np.unique(classes[rows[kept]])) == len(self.classes_)
                and np.linalg.matrix_rank(scatter, hermitian=True) >= self._n_features_out
            ):
                return _compute_heat_scatter(within, heat), scatter
            self.threshold_ = max(round(self.threshold_ - 0.1, 12), 0.0)


class LPP(_Projection):
    """Locality-preserving projection. It is unsupervised.

    Parameters
    ----------
    n_components, heat
        As for `MDP`.
    n_neighbors : int
        Two samples are connected if either is among this many nearest neighbours of the other.

    Attributes
    ----------
    directions_ : ndarray, features × components
    affinity_ : sparse array, n × n
        The edge weights, exp(−distance²/`heat`).
    """

    def __init__(
        self, n_components: int | None = None, *, n_neighbors: int = 10, heat: float | None = None
    ) -> None:
        self.n_components, self.n_neighbors, self.heat = n_components, n_neighbors, heat

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the projection.

        Parameters
        ----------
        X : array_like, n × features
        y : ignored

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter is out of range, or `X` is not finite.
        """
        points = self._validate_points(X)
        check_scalar(self.n_neighbors, "n_neighbors", Integral, min_val=1)
        points = points - points.mean(axis=0)
        graph = kneighbors_graph(points, min(self.n_neighbors, len(points) - 1), mode="distance")
        graph.data = np.exp(-(graph.data**2) / self._resolve_heat(points))
        self.affinity_ = sparse.csr_array(graph.maximum(graph.T))
        scatter = _compute_scatter(points, self.affinity_.sum(axis=1))
        directions = solve_eigenproblem(scatter - points.T @ (self.affinity_ @ points), scatter)
        # Directions of zero variance preserve locality trivially, so they are sorted last.
        variance = np.var(points @ directions, axis=0)
        order = np.argsort(variance <= 1e-12 * variance.max(), kind="stable")
        self.directions_: Float64Array = directions[:, order[: self._n_features_out]]
        return self
