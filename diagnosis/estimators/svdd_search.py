"""Tuning of SVDD by differential evolution on the cross-validated error."""

from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state, check_scalar

from diagnosis.estimators import svdd
from diagnosis.estimators.clusters import find_class_exemplars
from diagnosis.estimators.evolution import run_differential_evolution
from diagnosis.estimators.sampling import assign_folds
from diagnosis.estimators.sphere_solver import flag_held_out_inliers
from diagnosis.estimators.spheres import (
    Kernel,
    KernelCache,
    compute_class_distances,
    select_classes,
)
from evrig_core.arrays import BoolArray, Float64Array, IntArray
from evrig_core.errors import InputError

MAX_DEGREE = 10
SEARCH_TOLERANCE = 1e-5  # of the solver; the search needs only the sign of each margin


class SVDDSearch(svdd.SphereClassifier):
    """`SVDD` with each class's kernel parameters and penalty tuned by differential evolution.

    The loss is the cross-validated error of the multi-class rule. The search stops if it is 0.

    Parameters
    ----------
    kernel, projection, unknown
        As for `SVDD`.
    max_shape : float
        Largest Weibull shape tried. The paper uses 10, but above 2 the kernel is indefinite.
    population, generations : int
        Size of the search. The defaults are the paper's.
    mutation, crossover : float
        Differential weight, and crossover probability. The defaults are the paper's.
    folds : int
        Number of cross-validation folds.
    random_state : int, RandomState or None
        Seed of the folds and of the search.

    Attributes
    ----------
    best_params_ : dict
        Keyword arguments with which `SVDD` gives the same spheres.
    best_score_ : float
        Cross-validated accuracy.
    evaluations_ : int
        Number of candidates evaluated.
    fold_of_ : ndarray, n
        Fold index of each training sample.
    """

    def __init__(
        self,
        kernel: Kernel = "weibull",
        *,
        max_shape: float = 2.0,
        population: int = 100,
        generations: int = 50,
        mutation: float = 0.5,
        crossover: float = 0.2,
        folds: int = 3,
        projection: Any = None,
        unknown: Any = None,
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.max_shape, self.folds = kernel, max_shape, folds
        self.population, self.generations = population, generations
        self.mutation, self.crossover = mutation, crossover
        self.projection, self.unknown, self.random_state = projection, unknown, random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Tune the parameters, then fit on all samples.

        Parameters
        ----------
        X : array_like, n × features
        y : array_like, n
            Labels.
        groups : array_like, n, optional
            Specimen of each sample. A group stays in one fold, unless its class has no other.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter is out of range, `X` is not finite, or a class exceeds 5,000 samples.
        """
        check_scalar(self.population, "population", Integral, min_val=4)
        check_scalar(self.generations, "generations", Integral, min_val=0)
        check_scalar(self.folds, "folds", Integral, min_val=2)
        check_scalar(self.mutation, "mutation", Real, min_val=0, max_val=2)
        check_scalar(self.crossover, "crossover", Real, min_val=0, max_val=1)
        check_scalar(self.max_shape, "max_shape", Real, min_val=0.5)
        svdd.check_weibull_shape(self.max_shape)
        clustered, points, classes = self._fit_projection(X, y)
        groups = np.arange(len(classes)) if groups is None else groups
        if np.shape(groups) != classes.shape:
            raise InputError(f"X has {len(classes)} samples, but groups is {np.shape(groups)}")
        rng = check_random_state(self.random_state)
        self.fold_of_ = folds = assign_folds(classes, groups, self.folds, rng)
        # Every fold must leave some of each class to train on, so a class in one fold is split.
        # A class's only sample gets the index `self.folds`, which is never held out.
        for rows in (np.flatnonzero(classes == index) for index in range(len(self.classes_))):
            if np.ptp(folds[rows]) == 0:
                split = np.arange(len(rows)) * self.folds // len(rows)
                folds[rows] = split if len(rows) > 1 else self.folds
        loss = CrossValidationLoss(self.kernel, clustered, points, classes, folds)
        bounds = loss.get_bounds(self.max_shape)
        population = rng.uniform(*bounds, (self.population, bounds.shape[1]))
        best, error, self.evaluations_ = run_differential_evolution(
            loss, population, bounds, rng, self.generations, self.mutation, self.crossover
        )
        scale, power, penalty = parameters = loss.decode_candidates(best).T.copy()
        self._fit_spheres(points, classes, parameters)
        self.best_score_ = 1 - error
        self.best_params_ = {"penalty": penalty} | {
            "weibull": {"scale": scale, "shape": power},
            "gaussian": {"scale": scale},
            "polynomial": {"degree": power},
        }[self.kernel]
        return self


class CrossValidationLoss:
    """The loss of `SVDDSearch`. A candidate lists each class's kernel parameters and penalty.

    Crossover leaves most classes of a candidate unchanged, so each sphere's result is cached.
    Exemplars are found in `clustered`, and the spheres are fitted to `points`.
    """

    def __init__(
        self,
        kernel: Kernel,
        clustered: Float64Array,
        points: Float64Array,
        classes: IntArray,
        folds: IntArray,
    ) -> None:
        order, class_count = np.argsort(folds, kind="stable"), int(classes.max()) + 1
        self._kernel, self._classes, self._folds = kernel, classes[order], folds[order]
        self._median_distance = svdd.compute_median_distance(points)
        self._members = [np.flatnonzero(self._classes == index) for index in range(class_count)]
        ordered, is_polynomial = points[order], kernel == "polynomial"
        self._kernels = [
            KernelCache(is_polynomial, ordered[m], ordered, np.float32) for m in self._members
        ]
        for cache in self._kernels:
            svdd.check_kernel_overflow(cache.compute_kernel(1.0, MAX_DEGREE)[0])
        self._fold_count = int(folds[np.bincount(classes)[classes] > 1].max(initial=-1)) + 1
        self._is_tested = self._folds < self._fold_count
        self._distances = np.zeros((class_count, len(points)))
        self._training_counts = np.ones((class_count, max(self._fold_count, 1)), dtype=np.int64)
        for fold in range(self._fold_count):
            train, test = np.flatnonzero(folds != fold), self._folds == fold
            self._training_counts[:, fold] = np.bincount(classes[train])
            exemplars = train[np.unique(find_class_exemplars(clustered[train], classes[train]))]
            self._distances[:, test] = compute_class_distances(
                points[exemplars], classes[exemplars], ordered[test]
            )
        self._results: dict[tuple[float, ...], BoolArray] = {}
        self._warm_starts: dict[tuple[int, int], Float64Array] = {}
        # Polynomial kernel values span many decades, and the tolerance is relative to the largest.
        self._tolerance = svdd.TOLERANCE if is_polynomial else SEARCH_TOLERANCE

    def get_bounds(self, max_shape: float) -> Float64Array:
        """Return the 2 × parameters bounds. A scale is encoded as log10(scale/median distance)."""
        kernel_bounds = {
            "weibull": [(-1.0, 1.0), (0.5, max_shape)],
            "gaussian": [(-1.0, 1.0)],
            "polynomial": [(1.0, float(MAX_DEGREE))],
        }[self._kernel]
        return np.vstack([[*kernel_bounds, (1 / n.min(), 1)] for n in self._training_counts]).T

    def decode_candidates(self, candidates: Float64Array) -> Float64Array:
        """Return ... × classes × (scale, power, penalty)."""
        values = candidates.reshape(*candidates.shape[:-1], len(self._members), -1)
        first, penalty = values[..., 0], values[..., -1]
        if self._kernel == "polynomial":
            return np.stack([np.ones_like(first), first.round(), penalty], axis=-1)
        power = values[..., 1] if self._kernel == "weibull" else np.full_like(first, 2.0)
        return np.stack([self._median_distance * 10**first, power, penalty], axis=-1)

    def __call__(self, population: Float64Array) -> Float64Array:
        is_inside = [
            [self._flag_inliers(slot, index, *sphere) for index, sphere in enumerate(spheres)]
            for slot, spheres in enumerate(self.decode_candidates(population).tolist())
        ]
        is_wrong = select_classes(np.array(is_inside), self._distances) != self._classes
        return np.asarray((is_wrong & self._is_tested).sum(axis=1) / max(self._is_tested.sum(), 1))

    def _flag_inliers(
        self, slot: int, class_index: int, scale: float, power: float, penalty: float
    ) -> BoolArray:
        """Flag the held-out points in one sphere, warm-starting from this population slot."""
        if (key := (class_index, scale, power, penalty)) not in self._results:
            members = self._members[class_index]
            if (slot, class_index) not in self._warm_starts:
                counts = self._training_counts[class_index, : self._fold_count, None]
                self._warm_starts[slot, class_index] = np.ones(len(members)) / counts
            self._results[key] = is_inside = np.zeros(len(self._classes), dtype=np.bool_)
            kernel, diagonal = self._kernels[class_index].compute_kernel(scale, power)
            alphas = self._warm_starts[slot, class_index]
            flag_held_out_inliers(
                kernel, diagonal, members, self._folds, penalty, alphas, self._tolerance, is_inside
            )
        return self._results[key]
