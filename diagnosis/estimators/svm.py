"""The batch classifiers of Xu et al. (2018), doi:10.1177/1687814018816563, one versus one.

X is not rescaled; `normalise_tensors` gives the scale that suits the default `C`.
"""

from abc import ABC, abstractmethod
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.svm import SVC
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from diagnosis.estimators.cp import Factors, cp_decompose, cp_kernel
from diagnosis.estimators.labels import encode_labels
from diagnosis.estimators.online import compute_step_size
from diagnosis.estimators.votes import count_votes, list_class_pairs
from evrig_core.arrays import Float64Array, IntArray
from evrig_core.errors import InputError

MAX_BATCH_SIZE = 20_000  # samples; the Gram matrix then takes 3.2 GB


class PairwiseClassifier(ClassifierMixin, BaseEstimator, ABC):
    """One binary classifier per pair of classes. Subclasses define the sample representation."""

    C: float

    def fit(self, X: ArrayLike | Factors, y: ArrayLike) -> Self:
        """Fit one classifier per pair of classes.

        Parameters
        ----------
        X : array_like, n × I × J × K or n × features
        y : array_like, n
            Labels of at least two classes.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a parameter is out of range, `X` is not finite, or n exceeds 20,000.
        """
        rows = self._encode_samples(X, reset=True)
        self.classes_, classes = encode_labels(y, len(rows), min_class_count=2)
        self._fit_rows(rows, classes)
        return self

    def decision_function(self, X: ArrayLike | Factors) -> Float64Array:
        """Compute the class scores.

        Parameters
        ----------
        X : array_like
            n samples of the shape given to `fit`.

        Returns
        -------
        ndarray
            n × classes votes; with two classes, n outputs that are positive for the second.
        """
        outputs, class_count = self.compute_pair_outputs(X), len(self.classes_)
        return -outputs[:, 0] if class_count == 2 else count_votes(outputs, class_count)

    def predict(self, X: ArrayLike | Factors) -> NDArray[Any]:
        """Predict the label with the most votes. The summed outputs break ties.

        Parameters
        ----------
        X : array_like
            n samples of the shape given to `fit`.

        Returns
        -------
        ndarray, n
        """
        votes = count_votes(self.compute_pair_outputs(X), len(self.classes_))
        return np.asarray(self.classes_[votes.argmax(axis=1)])

    def compute_pair_outputs(self, X: ArrayLike | Factors) -> Float64Array:
        """Compute the output of each binary classifier.

        Parameters
        ----------
        X : array_like
            n samples of the shape given to `fit`.

        Returns
        -------
        ndarray, n × pairs
            Positive for the first class of the pairs (0, 1), (0, 2), ...
        """
        check_is_fitted(self)
        rows = self._encode_samples(X, reset=False)
        return np.asarray(self._apply_weights(rows) + self.intercept_)

    def _validate_samples(self, X: Any, *, reset: bool, finite: bool) -> Any:
        """Check `X` against the fitted sample shape, or record its shape if `reset`."""
        if not isinstance(X, Factors):
            X = validate_data(
                self, X, reset=reset, allow_nd=True, dtype=np.float64, ensure_all_finite=finite
            )
        shape = X.shape if isinstance(X, Factors) else (*X.shape[1:], 1, 1)[: max(3, X.ndim - 1)]
        if reset:
            self.shape_ = shape
        elif shape != self.shape_:
            raise InputError(f"X has samples of shape {shape}, expected {self.shape_} as in fit")
        return X

    def _fit_batch(self, rows: Float64Array, classes: IntArray) -> None:
        """Solve every pair's dual problem with libsvm."""
        check_scalar(self.C, "C", Real, min_val=0, include_boundaries="neither")
        gram, pairs = self._compute_gram(rows), list_class_pairs(len(self.classes_))
        coef, self.smooth_step_ = np.zeros((len(pairs), len(rows))), np.zeros(len(pairs))
        # Until a stream has supplied both classes of a pair, its classifier votes for the one seen.
        seen = np.unique(classes).tolist()
        self.intercept_ = np.array([(p in seen) - (q in seen) for p, q in pairs], dtype=np.float64)
        if len(seen) > 1:
            svc = SVC(C=self.C, kernel="precomputed", max_iter=10**7).fit(gram, classes)
            sign = -1 if len(seen) == 2 else 1  # scikit-learn negates a binary problem
            for svc_index, (p, q) in enumerate(list_class_pairs(len(seen))):
                pair = pairs.index((seen[p], seen[q]))
                for member, dual_row in (p, q - 1), (q, p):
                    mask = classes[svc.support_] == seen[member]
                    coef[pair, svc.support_[mask]] = sign * svc.dual_coef_[dual_row, mask]
                self.intercept_[pair] = bias = sign * svc.intercept_[svc_index]
                support = np.flatnonzero(coef[pair])
                self.smooth_step_[pair] = compute_step_size(
                    gram[np.ix_(support, support)], coef[pair, support], bias, self.C
                )
        self._store_solution(rows, coef)

    _fit_rows = _fit_batch  # the online classifiers override this one

    def _compute_gram(self, rows: Float64Array) -> Float64Array:
        """Return the inner products of encoded samples, within the batch size limit."""
        if len(rows) > MAX_BATCH_SIZE:
            raise InputError(
                f"X has {len(rows):,} samples, and the limit for one batch is {MAX_BATCH_SIZE:,}; "
                "pass the rest to partial_fit of SIOSVM or SIOSTM"
            )
        return self._compute_kernel(rows)

    @abstractmethod
    def _encode_samples(self, X: ArrayLike | Factors, *, reset: bool) -> Float64Array:
        """Validate `X` and return one row per sample."""

    @abstractmethod
    def _compute_kernel(self, rows: Float64Array) -> Float64Array:
        """Return the n × n inner products of encoded samples."""

    @abstractmethod
    def _store_solution(self, rows: Float64Array, coef: Float64Array) -> None:
        """Set the fitted attributes from pairs × n dual coefficients."""

    @abstractmethod
    def _apply_weights(self, rows: Float64Array) -> Float64Array:
        """Return the n × pairs outputs without the intercept."""


class SVM(PairwiseClassifier):
    """Linear support vector machine on flattened samples.

    Parameters
    ----------
    C : float
        Penalty on the hinge loss.

    Attributes
    ----------
    coef_ : ndarray, pairs × features
    intercept_ : ndarray, pairs
    """

    def __init__(self, *, C: float = 100.0) -> None:
        self.C = C

    def _encode_samples(self, X: ArrayLike | Factors, *, reset: bool) -> Float64Array:
        samples: Float64Array = self._validate_samples(X, reset=reset, finite=True)
        return np.require(samples.reshape(len(samples), -1), requirements=["C", "W"])

    def _compute_kernel(self, rows: Float64Array) -> Float64Array:
        return rows @ rows.T

    def _store_solution(self, rows: Float64Array, coef: Float64Array) -> None:
        self.coef_ = coef @ rows

    def _apply_weights(self, rows: Float64Array) -> Float64Array:
        return rows @ self.coef_.T


class SHTM(PairwiseClassifier):
    """Support higher-order tensor machine: an SVM on the CP approximation of each tensor.

    X may also be the `Factors` that `cp_decompose` returns, to decompose only once.

    Parameters
    ----------
    C : float
        Penalty on the hinge loss.
    rank : int
        Rank of the CP approximation.

    Attributes
    ----------
    support_ : Factors
        The support tensors of all pairs.
    dual_coef_ : ndarray, pairs × support
        α·y of each support tensor.
    intercept_ : ndarray, pairs
    """

    def __init__(self, *, C: float = 100.0, rank: int = 1) -> None:
        self.C, self.rank = C, rank

    def _encode_samples(self, X: ArrayLike | Factors, *, reset: bool) -> Float64Array:
        check_scalar(self.rank, "rank", Integral, min_val=1)
        tensors = self._validate_samples(X, reset=reset, finite=False)  # cp_decompose rejects NaN
        factors = X if isinstance(X, Factors) else cp_decompose(tensors, self.rank)
        if (rank := factors.values.shape[1]) != self.rank:
            raise InputError(f"X has factors of rank {rank}, expected rank={self.rank}")
        return factors.values

    def _compute_kernel(self, rows: Float64Array) -> Float64Array:
        return cp_kernel(Factors(rows, self.shape_), Factors(rows, self.shape_))

    def _store_solution(self, rows: Float64Array, coef: Float64Array) -> None:
        self._is_support = mask = coef.any(axis=0)
        self.support_, self.dual_coef_ = Factors(rows[mask], self.shape_), coef[:, mask]

    def _apply_weights(self, rows: Float64Array) -> Float64Array:
        return cp_kernel(Factors(rows, self.shape_), self.support_) @ self.dual_coef_.T
