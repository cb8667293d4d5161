"""Multi-class support vector data description, after Liu et al. (2023), doi:10.3390/s23084021."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import pdist
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted, validate_data

from diagnosis.estimators.clusters import find_class_exemplars
from diagnosis.estimators.labels import encode_labels
from diagnosis.estimators.sphere_solver import solve_sphere
from diagnosis.estimators.spheres import Kernel, KernelCache, Spheres, compute_class_distances
from evrig_core.arrays import BoolArray, Float64Array, IntArray
from evrig_core.errors import InputError

MAX_SHAPE = 10  # the paper's largest Weibull shape
TOLERANCE = 1e-8  # of the solver, relative to the largest diagonal element of the kernel


class SphereClassifier(ClassifierMixin, BaseEstimator):
    """One sphere per class, and the rule that selects among them."""

    kernel: Kernel
    projection: Any
    unknown: Any

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the label of the sphere that contains each sample.

        Inside several spheres, the nearest exemplar among those classes decides. Inside none, the
        label is `unknown` if that is set, and otherwise that of the nearest exemplar.

        Parameters
        ----------
        X : array_like, n × features

        Returns
        -------
        ndarray, n
        """
        points = self.project(X)
        classes, is_inside = self.spheres_.classify_points(points)
        if self.unknown is None:
            return np.asarray(self.classes_[classes])
        names = [*self.classes_.tolist(), self.unknown]
        labels = np.array(names, dtype=None if type(names[0]) is type(names[-1]) else object)
        return labels[np.where(is_inside.any(axis=0), classes, -1)]

    def decision_function(self, X: ArrayLike) -> Float64Array:
        """Compute class scores that agree with `predict` when `unknown` is not set.

        Parameters
        ----------
        X : array_like, n × features

        Returns
        -------
        ndarray
            n × classes scores: 1 inside the class's sphere or 0 outside, minus d/(1 + d), where d
            is the distance to its nearest exemplar. With two classes, the n differences, positive
            for the second. With one class, its n margins, as for `OneClassSVM`.
        """
        points, spheres = self.project(X), self.spheres_
        if len(self.classes_) == 1:
            return np.asarray(spheres.compute_margins(points)[0])
        distances = compute_class_distances(spheres.exemplars, spheres.exemplar_class, points)
        scores = spheres.classify_points(points)[1] - distances / (1 + distances)
        return np.asarray(scores[1] - scores[0] if len(scores) == 2 else scores.T)

    def compute_margins(self, X: ArrayLike) -> Float64Array:
        """Compute r² − d² of each sample to each sphere, in the kernel's feature space.

        Parameters
        ----------
        X : array_like, n × features

        Returns
        -------
        ndarray, n × classes
            Positive inside a sphere.
        """
        points = self.project(X)
        return self.spheres_.compute_margins(points).T

    def find_enclosing_spheres(self, X: ArrayLike) -> BoolArray:
        """Test which spheres contain each sample.

        Parameters
        ----------
        X : array_like, n × features

        Returns
        -------
        ndarray of bool, n × classes
        """
        points = self.project(X)
        return self.spheres_.classify_points(points)[1].T

    def project(self, X: ArrayLike) -> Float64Array:
        """Apply the fitted `projection`, if there is one.

        Parameters
        ----------
        X : array_like, n × features

        Returns
        -------
        ndarray, n × components
        """
        check_is_fitted(self)
        features = validate_data(self, X, dtype=np.float64, reset=False)
        points = features if self.projection_ is None else self.projection_.transform(features)
        return np.asarray(points, dtype=np.float64)

    def _fit_projection(
        self, X: ArrayLike, y: ArrayLike
    ) -> tuple[Float64Array, Float64Array, IntArray]:
        """Fit projection and exemplars. Returns X as clustered, X projected, and class indices."""
        if self.kernel not in ("weibull", "gaussian", "polynomial"):
            raise InputError(f"kernel must be weibull, gaussian or polynomial, got {self.kernel!r}")
        features = points = validate_data(self, X, dtype=np.float64)
        self.classes_, classes = encode_labels(y, len(features))
        self.projection_: Any = None
        if self.projection is not None:
            self.projection_ = clone(self.projection).fit(features, classes)
            points = np.asarray(self.projection_.transform(features), dtype=np.float64)
        exemplars = getattr(self.projection_, "exemplars_", None)
        if exemplars is None:
            features, exemplars = points, find_class_exemplars(points, classes)
        self.exemplars_ = np.unique(exemplars)
        return features, points, classes

    def _fit_spheres(self, points: Float64Array, classes: IntArray, parameters: Any) -> None:
        """Solve one sphere per class. `parameters` has the rows scale, power and penalty."""
        scale, power, penalty = parameters
        is_polynomial = self.kernel == "polynomial"
        self.alpha_, offset = np.zeros(len(points)), np.zeros(len(self.classes_))
        for index in range(len(offset)):
            members = points[classes == index]
            cache = KernelCache(is_polynomial, members, members)
            kernel = check_kernel_overflow(cache.compute_kernel(scale[index], power[index])[0])
            alpha = np.full(len(members), 1 / len(members))
            offset[index] = solve_sphere(kernel, penalty[index], alpha, TOLERANCE)
            self.alpha_[classes == index] = alpha
        self.spheres_ = Spheres(
            polynomial=np.array(is_polynomial),
            scale=scale,
            power=power,
            offset=offset,
            support=points[self.alpha_ > 0],
            alpha=self.alpha_[self.alpha_ > 0],
            support_class=classes[self.alpha_ > 0],
            exemplars=points[self.exemplars_],
            exemplar_class=classes[self.exemplars_],
        )


def check_kernel_overflow(kernel: Float64Array) -> Float64Array:
    """Return `kernel`, or raise if the solver would overflow on it."""
    if not kernel.max() < 1e250:
        raise InputError("the polynomial kernel overflows on X; standardise the features")
    return kernel


def compute_median_distance(points: Float64Array) -> float:
    """Return the median non-zero distance between at most 2000 of `points`."""
    distances = pdist(points[:: 1 + len(points) // 2000])
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def check_weibull_shape(shape: float) -> None:
    """Reject a shape above `MAX_SHAPE`, and warn if the kernel is indefinite."""
    if not 0 < shape <= MAX_SHAPE:
        raise InputError(f"a Weibull shape must be above 0 and at most {MAX_SHAPE}, got {shape}")
    if shape > 2:
        warnings.warn(
            "the Weibull kernel is indefinite for shapes above 2, so the solver finds only a "
            "stationary point and squared distances can be negative",
            stacklevel=3,
        )


class SVDD(SphereClassifier):
    """Multi-class SVDD. `scale`, `shape`, `degree` and `penalty` are scalars, or one per class.

    Parameters
    ----------
    kernel : {"weibull", "gaussian", "polynomial"}
        exp(−(distance/scale)^shape); the same with shape 2; or (<u, v> + 1)^degree.
    scale : float, optional
        By default the median distance between training samples.
    shape : float
        Weibull shape, at most 10. Above 2 the kernel is indefinite.
    degree : int
        Polynomial degree, at most 100.
    penalty : float, optional
        The paper's p, from 1/n to 1. By default at most 5 % of a class lies outside its sphere.
    projection : transformer, optional
        Fitted and applied first. With `APMDP`, its exemplars are the ones used.
    unknown : label, optional
        Prediction for a sample inside no sphere, instead of the nearest exemplar's class.

    Attributes
    ----------
    spheres_ : Spheres
    alpha_ : ndarray, n
        Dual coefficient of each training sample.
    exemplars_ : ndarray
        Row indices of the exemplars.
    """

    def __init__(
        self,
        kernel: Kernel = "weibull",
        *,
        scale: ArrayLike | None = None,
        shape: ArrayLike = 1.5,
        degree: ArrayLike = 2,
        penalty: ArrayLike | None = None,
        projection: Any = None,
        unknown: Any = None,
    ) -> None:
        self.kernel, self.scale, self.shape, self.degree = kernel, scale, shape, degree
        self.penalty, self.projection, self.unknown = penalty, projection, unknown

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit one sphere per class.

        Parameters
        ----------
        X : array_like, n × features
        y : array_like, n
            Labels.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter is out of range, `X` is not finite, or a class exceeds 5,000 samples.
        """
        _, points, classes = self._fit_projection(X, y)
        counts = np.bincount(classes)
        scale = self._broadcast_parameter("scale", compute_median_distance(points))
        penalty = self._broadcast_parameter("penalty", np.minimum(1, 20 / counts))
        if (penalty * counts < 1 - 1e-12).any():
            raise InputError(f"penalty must be at least 1/n, got {penalty} for n = {counts}")
        power = np.full(len(counts), 2.0)
        if self.kernel == "polynomial":
            power = self._broadcast_parameter("degree")
            if (power % 1).any() or power.max() > 100:
                raise InputError(f"degree must be an integer up to 100, got {self.degree!r}")
        elif self.kernel == "weibull":
            power = self._broadcast_parameter("shape")
            check_weibull_shape(power.max())
        self._fit_spheres(points, classes, (scale, power, penalty))
        return self

    def _broadcast_parameter(self, name: str, default: ArrayLike = np.nan) -> Float64Array:
        """Return the positive parameter `name` with one value per class."""
        value = getattr(self, name)
        values = np.asarray(default if value is None else value, dtype=np.float64)
        if values.shape not in ((), self.classes_.shape) or not np.isfinite(values).all():
            raise InputError(f"{name} must be one number or {len(self.classes_)}, got {value}")
        if (values <= 0).any():
            raise InputError(f"{name} must be above 0, got {value}")
        return np.full(self.classes_.shape, values)
