"""Encoding of class labels as indices."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from evrig_core.arrays import IntArray
from evrig_core.errors import InputError


def encode_labels(
    y: ArrayLike | None, sample_count: int, min_class_count: int = 1
) -> tuple[NDArray[Any], IntArray]:
    """Return the sorted distinct labels of `y`, and the class index of each sample."""
    if y is None:
        raise InputError("fitting requires y to be passed, but the target y is None")
    labels = column_or_1d(y, warn=True)
    if len(labels) != sample_count:
        raise InputError(f"X has {sample_count} samples, but y has {len(labels)} labels")
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    distinct, classes = np.unique(labels, return_inverse=True)
    if len(distinct) < min_class_count:
        raise InputError(f"y needs at least {min_class_count} classes, got {len(distinct)} class")
    return distinct, classes
