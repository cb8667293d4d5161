"""Fitted SVDD spheres as plain arrays: their kernels and the multi-class decision rule."""

import math
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from evrig_core.arrays import BoolArray, Float64Array, IntArray

type Kernel = Literal["weibull", "gaussian", "polynomial"]

SURFACE_TOLERANCE = 1e-9  # a margin r² − d² this far below 0 still counts as inside


class KernelCache:
    """The parameter-independent part of a kernel between two sets of points.

    The exponential kernels are computed in `dtype`. Single precision is several times as fast.
    """

    def __init__(
        self, is_polynomial: bool, left: Float64Array, right: Float64Array, dtype: type = np.float64
    ) -> None:
        self._is_polynomial = is_polynomial
        if is_polynomial:
            self._base, self._diagonal = left @ right.T + 1, np.square(right).sum(axis=1) + 1
        else:
            self._base = np.log(np.maximum(cdist(left, right), 1e-300)).astype(dtype)
            self._diagonal = np.ones(len(right))

    def compute_kernel(self, scale: float, power: float) -> tuple[Float64Array, Float64Array]:
        """Return K(left, right) and the diagonal of K(right, right); `power` is shape or degree."""
        if self._is_polynomial:
            values = self._base.copy()
            for _ in range(int(power) - 1):  # several times faster than np.power
                values *= self._base
            return values, self._diagonal**power
        values = self._base - math.log(scale)
        values *= float(power)
        # Outside these bounds the kernel is within 1e-17 of 1 or 0, and np.exp is much slower.
        np.exp(values.clip(-40, 4, out=values), out=values)
        np.exp(np.negative(values, out=values), out=values)
        return values.astype(np.float64, copy=False), self._diagonal


def select_classes(is_inside: BoolArray, exemplar_distances: Float64Array) -> IntArray:
    """Return the class of the nearest exemplar among the spheres that contain each point.

    A point inside no sphere may take any class. Both arrays are ... × classes × points.
    """
    is_allowed = is_inside | ~is_inside.any(axis=-2, keepdims=True)
    return np.asarray(np.where(is_allowed, exemplar_distances, np.inf).argmin(axis=-2))


def compute_class_distances(
    exemplars: Float64Array, classes: IntArray, points: Float64Array
) -> Float64Array:
    """Return the classes × points distances to the nearest exemplar of each class."""
    distances = cdist(exemplars, points)
    return np.array([distances[classes == index].min(axis=0) for index in range(classes.max() + 1)])


class Spheres(NamedTuple):
    """One sphere per class. The field names are member names in model files.

    `offset` is r² − αᵀKα. `support_class` and `exemplar_class` give the class of each row of
    `support` and `exemplars`.
    """

    polynomial: BoolArray
    scale: Float64Array
    power: Float64Array
    offset: Float64Array
    support: Float64Array
    alpha: Float64Array
    support_class: IntArray
    exemplars: Float64Array
    exemplar_class: IntArray

    def compute_margins(self, points: Float64Array) -> Float64Array:
        """Return the classes × points values of r² − d², which are positive inside a sphere."""
        margins = np.empty((len(self.offset), len(points)))
        for index, offset in enumerate(self.offset):
            mask = self.support_class == index
            cache = KernelCache(bool(self.polynomial), self.support[mask], points)
            kernel, diagonal = cache.compute_kernel(self.scale[index], self.power[index])
            margins[index] = offset - diagonal + 2 * self.alpha[mask] @ kernel
        return margins

    def classify_points(self, points: Float64Array) -> tuple[IntArray, BoolArray]:
        """Return each point's class, and the classes × points mask of containing spheres."""
        is_inside = self.compute_margins(points) >= -SURFACE_TOLERANCE
        distances = compute_class_distances(self.exemplars, self.exemplar_class, points)
        return select_classes(is_inside, distances), is_inside
