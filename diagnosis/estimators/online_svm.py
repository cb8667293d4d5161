"""The online classifiers of Xu et al. (2018), doi:10.1177/1687814018816563."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state, check_scalar

from diagnosis.estimators.cp import Factors
from diagnosis.estimators.labels import encode_labels
from diagnosis.estimators.online import (
    MAX_RELATIVE_UPDATE,
    Eviction,
    reduce_support,
    update_coefficients,
    update_weights,
)
from diagnosis.estimators.svm import SHTM, SVM, PairwiseClassifier
from diagnosis.estimators.votes import count_votes, list_class_pairs
from evrig_core.arrays import Float64Array, IntArray
from evrig_core.errors import InputError

MIN_INITIAL_COUNT = 4  # samples per class in the initial batch fit, as in the paper
MAX_BUFFERED_COUNT = 64  # samples per class kept until every class has MIN_INITIAL_COUNT
MAX_PASS_COUNT = 50  # in fit_margin_violations; 25 left a shift of 57° incompletely learned
STREAM_CHUNK_SIZE = 256  # samples; bounds the Gram matrix in partial_fit


class _OnlineClassifier(PairwiseClassifier):
    """A batch fit on some samples, followed by one gradient step per drawn sample."""

    initial: float
    steps: int
    step_size: float | None
    random_state: Any
    _buffer: tuple[Float64Array, IntArray] | None = None

    def _fit_rows(self, rows: Float64Array, classes: IntArray) -> None:
        """Fit in batch on the `initial` fraction, then take `steps` on draws from all rows."""
        self._check_parameters()
        rng, members = check_random_state(self.random_state), self._list_class_rows(classes)
        sizes = [max(MIN_INITIAL_COUNT, math.ceil(self.initial * len(each))) for each in members]
        subsets = [rng.permutation(each)[:size] for each, size in zip(members, sizes, strict=True)]
        self.initial_ = np.sort(np.concatenate(subsets))
        self._buffer = None
        self._fit_batch(rows[self.initial_], classes[self.initial_])
        self.draws_ = [
            rng.choice(np.concatenate([members[p], members[q]]), self.steps)
            for p, q in list_class_pairs(len(members))
        ]
        self._take_steps(rows, classes, self.draws_, self.initial_)

    def partial_fit(
        self, X: ArrayLike | Factors, y: ArrayLike, classes: ArrayLike | None = None
    ) -> Self:
        """Take one gradient step per sample, in order.

        An unfitted classifier fits in batch on the latest samples until it has four of each class.

        Parameters
        ----------
        X : array_like, n × I × J × K or n × features
        y : array_like, n
        classes : array_like, optional
            All labels. Required in the first call, unless its `y` contains them all.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If `y` contains a label that is not in `classes_`.
        """
        self._check_parameters()
        is_first_call = not hasattr(self, "classes_")
        rows = self._encode_samples(X, reset=is_first_call)
        if is_first_call:
            all_labels = np.asarray(y if classes is None else classes)
            self.classes_, _ = encode_labels(all_labels, len(all_labels), min_class_count=2)
            self._buffer = rows[:0], np.zeros(0, dtype=np.int64)
        labels, indices = encode_labels(y, len(rows))
        if len(unknown := np.setdiff1d(labels, self.classes_)):
            raise InputError(f"labels {unknown.tolist()} are not among {self.classes_.tolist()}")
        indices = np.searchsorted(self.classes_, labels)[indices]
        if self._buffer is not None:
            rows, indices = np.r_[self._buffer[0], rows], np.r_[self._buffer[1], indices]
            self._fit_batch(rows, indices)
            members = self._list_class_rows(indices)
            latest = np.concatenate([each[-MAX_BUFFERED_COUNT:] for each in members])
            is_complete = min(map(len, members)) >= MIN_INITIAL_COUNT
            self._buffer = None if is_complete else (rows[latest], indices[latest])
            return self
        pairs = list_class_pairs(len(self.classes_))
        for start in range(0, len(rows), STREAM_CHUNK_SIZE):
            chunk = indices[start : start + STREAM_CHUNK_SIZE]
            draws = [np.flatnonzero((chunk == p) | (chunk == q)) for p, q in pairs]
            self._take_steps(rows[start : start + STREAM_CHUNK_SIZE], chunk, draws, None)
        return self

    def _list_class_rows(self, classes: IntArray) -> list[IntArray]:
        """Return the row indices of each class."""
        return [np.flatnonzero(classes == index) for index in range(len(self.classes_))]

    def _check_parameters(self) -> None:
        """Validate the constructor's parameters."""
        check_scalar(self.initial, "initial", Real, min_val=0, max_val=1)
        check_scalar(self.steps, "steps", Integral, min_val=0)
        if self.step_size is not None:
            check_scalar(self.step_size, "step_size", Real, min_val=0, max_val=1)

    def _iterate_pairs(self, classes: IntArray) -> Iterator[tuple[int, Float64Array, float]]:
        """Yield each pair's index, the samples' targets (±1) and its step size."""
        for pair, (positive_class, _) in enumerate(list_class_pairs(len(self.classes_))):
            step_size = self.smooth_step_[pair] if self.step_size is None else self.step_size
            yield pair, np.where(classes == positive_class, 1.0, -1.0), float(step_size)

    def _set_step_sizes(self, squared_norms: Float64Array) -> None:
        """Apply the paper's limit on the change of each pair's weights, given their norms.

        Its limit on the change of the bias would stop a pair whose bias is near 0 from learning.
        """
        self.smooth_step_ = MAX_RELATIVE_UPDATE * np.sqrt(squared_norms.clip(0)) / self.C

    @abstractmethod
    def _fit_violations(self, rows: Float64Array, classes: IntArray) -> None:
        """Take passes of gradient steps over the `rows` that violate a margin."""

    @abstractmethod
    def _take_steps(
        self, rows: Float64Array, classes: IntArray, draws: list[IntArray], initial: Any
    ) -> None:
        """Update each pair on its `draws`. `initial` indexes the batch fit's rows, if included."""


class SIOSVM(_OnlineClassifier, SVM):
    """Smooth iterative online SVM. Its state is one weight vector per pair of classes.

    Parameters
    ----------
    C : float
        Penalty on the hinge loss.
    initial : float
        Fraction of each class in the batch fit that `fit` starts from. The paper uses 0.25.
    steps : int
        Number of gradient steps that `fit` then takes per pair, drawing with replacement.
    step_size : float, optional
        A fixed η. By default the paper's, which changes a classifier by at most 1 % per step.
    random_state : int, RandomState or None
        Seed of the initial subset and of the draws.

    Attributes
    ----------
    initial_ : ndarray
        Row indices of X in the batch fit.
    draws_ : list of ndarray
        Row indices drawn for each pair.
    smooth_step_ : ndarray, pairs
        The paper's η.
    """

    def __init__(
        self,
        *,
        C: float = 100.0,
        initial: float = 1.0,
        steps: int = 1000,
        step_size: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.C, self.initial, self.random_state = C, initial, random_state
        self.steps, self.step_size = steps, step_size

    def _take_steps(
        self, rows: Float64Array, classes: IntArray, draws: list[IntArray], initial: Any
    ) -> None:
        for pair, signs, step_size in self._iterate_pairs(classes):
            weights, bias = self.coef_[pair], self.intercept_[pair]
            self.intercept_[pair] = update_weights(
                rows, signs, draws[pair], weights, bias, step_size, float(self.C)
            )

    def _fit_violations(self, rows: Float64Array, classes: IntArray) -> None:
        self._set_step_sizes(np.vecdot(self.coef_, self.coef_))
        first, second = np.transpose(list_class_pairs(len(self.classes_)))
        signs = 1.0 * (classes == first[:, None]) - (classes == second[:, None])
        for _ in range(MAX_PASS_COUNT):
            margins = signs * (self._apply_weights(rows) + self.intercept_).T
            if not (is_violated := (signs != 0) & (margins < 1)).any():
                return
            self._take_steps(rows, classes, list(map(np.flatnonzero, is_violated)), None)


class SIOSTM(_OnlineClassifier, SHTM):
    """Smooth iterative online support tensor machine: SIOSVM's steps on SHTM's coefficients.

    Parameters
    ----------
    C, initial, steps, step_size, random_state
        As for `SIOSVM`.
    rank : int
        Rank of the CP approximation.
    eviction : {"budget", "paper", "none"}
        How the support is bounded. "budget" projects the smallest terms onto the others. "paper"
        drops the smallest α for each new support tensor, at a loss of accuracy.
        "none" is unbounded.
    budget : int
        Maximum number of support tensors per pair, with `eviction="budget"`.
    """

    def __init__(
        self,
        *,
        C: float = 100.0,
        rank: int = 1,
        initial: float = 1.0,
        steps: int = 1000,
        step_size: float | None = None,
        eviction: Eviction = "budget",
        budget: int = 64,
        random_state: Any = 0,
    ) -> None:
        self.C, self.rank, self.initial, self.random_state = C, rank, initial, random_state
        self.steps, self.step_size = steps, step_size
        self.eviction, self.budget = eviction, budget

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_scalar(self.budget, "budget", Integral, min_val=1)
        if self.eviction not in ("budget", "paper", "none"):
            raise InputError(f"eviction must be budget, paper or none, got {self.eviction!r}")

    def _take_steps(
        self, rows: Float64Array, classes: IntArray, draws: list[IntArray], initial: Any
    ) -> None:
        if initial is None:  # streamed rows do not include the support
            support = np.arange(len(self.support_)) + len(rows)
            rows = np.concatenate([rows, self.support_.values])
        else:
            support = initial[self._is_support]
        used = np.unique(np.concatenate([support, *draws]))
        gram, all_coef = self._compute_gram(rows[used]), np.zeros((len(draws), len(used)))
        all_coef[:, np.searchsorted(used, support)] = self.dual_coef_
        for pair, signs, step_size in self._iterate_pairs(classes[used[used < len(classes)]]):
            pending = np.searchsorted(used, draws[pair])
            self._step_pair(pair, gram, signs, pending, all_coef[pair], step_size)
        self._store_solution(rows[used], all_coef)

    def _step_pair(
        self,
        pair: int,
        gram: Float64Array,
        signs: Float64Array,
        pending: IntArray,
        coef: Float64Array,
        step_size: float,
    ) -> None:
        """Update one pair's `coef` in place, and its intercept, on the rows `pending`."""
        budget = int(self.budget) if self.eviction == "budget" else len(gram)
        penalty, evict_smallest, bias = (
            float(self.C),
            self.eviction == "paper",
            self.intercept_[pair],
        )
        reduce_support(gram, coef, budget)
        while len(pending):
            pending, bias = update_coefficients(
                gram, signs, pending, coef, bias, step_size, penalty, evict_smallest, budget
            )
            reduce_support(gram, coef, budget)
        self.intercept_[pair] = bias

    def _fit_violations(self, rows: Float64Array, classes: IntArray) -> None:
        """Rehearse the support tensors beside `rows`, so that the earlier classes stay separated.

        Where the two conflict, further passes over `rows` alone give them priority.
        """
        new_count, rows = len(rows), np.concatenate([rows, self.support_.values])
        gram = self._compute_gram(rows)
        all_coef = np.pad(np.ascontiguousarray(self.dual_coef_), ((0, 0), (new_count, 0)))
        outputs = gram @ all_coef.T
        self._set_step_sizes(np.vecdot(outputs.T, all_coef))
        votes = count_votes(outputs[new_count:] + self.intercept_, len(self.classes_))
        classes = np.concatenate([classes, votes.argmax(axis=1)])
        pairs = list_class_pairs(len(self.classes_))
        for pair, signs, step_size in self._iterate_pairs(classes):
            members, coef = np.flatnonzero(np.isin(classes, pairs[pair])), all_coef[pair]
            # A support tensor needs only the margin that it had.
            margins = np.minimum(signs * (outputs[:, pair] + self.intercept_[pair]), 1)
            margins[:new_count] = 1
            for drawn in members, members[members < new_count]:
                signed, required = signs[drawn, None] * gram[drawn], margins[drawn]
                for _ in range(MAX_PASS_COUNT):
                    actual = signed @ coef + signs[drawn] * self.intercept_[pair]
                    if not len(pending := drawn[actual < required]):
                        break
                    self._step_pair(pair, gram, signs, pending, coef, step_size)
        self._store_solution(rows, all_coef)


def fit_margin_violations(classifier: SIOSVM | SIOSTM, samples: Any, classes: IntArray) -> None:
    """Take gradient steps on the samples that violate a margin, until none does.

    `partial_fit` also decays the weights on every other sample, so that a long stream of one class
    would erase the others. `samples` have unit norm, and `classes` index `classifier.classes_`.
    """
    classifier._check_parameters()
    rows = classifier._encode_samples(samples, reset=False)
    for start in range(0, len(rows), STREAM_CHUNK_SIZE):
        chunk = slice(start, start + STREAM_CHUNK_SIZE)
        classifier._fit_violations(rows[chunk], classes[chunk])
