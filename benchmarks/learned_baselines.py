"""The strongest baselines of the learned methods: batched NumPy, and libsvm without its wrapper."""

from functools import cache

import numpy as np
from scipy import fft, optimize
from scipy.spatial.distance import cdist
from sklearn.svm import OneClassSVM, _libsvm

from diagnosis.estimators.clusters import find_class_exemplars

ONE_CLASS = 2  # libsvm's problem type


def run_power_iteration(stack, tolerance):
    """Return the rank-1 vectors a, b and c of all tensors at once; c carries the weight."""
    count, height, width, depth = stack.shape
    unfolded = stack.reshape(count, height * width, depth)
    c, weights = np.ones((count, depth)), np.zeros(count)
    for _ in range(100):
        matrices = np.matvec(unfolded, c).reshape(count, height, width)
        a = np.linalg.eigh(matrices @ matrices.mT).eigenvectors[..., -1]
        b = np.vecmat(a, matrices)
        b /= np.linalg.norm(b, axis=1, keepdims=True)
        c = np.vecmat((a[:, :, None] * b[:, None]).reshape(count, -1), unfolded)
        previous, weights = weights, np.linalg.norm(c, axis=1)
        if np.all(abs(weights - previous) < tolerance * weights):
            break
    return a, b, c


def compute_symptoms(windows, rate_hz):
    """Return the eight symptom parameters of all windows, without a loop or a call of pow."""
    size, inner = windows.shape[1], windows[:, 1:-1]
    is_peak = (inner > windows[:, :-2]) & (inner > windows[:, 2:])
    peaks, counts = inner[is_peak], is_peak.sum(axis=1)
    starts = counts.cumsum() - counts

    def average_peaks(values):
        return np.add.reduceat(values, starts) / counts

    offsets = peaks - average_peaks(peaks).repeat(counts)
    squares = offsets * offsets
    variance = average_peaks(squares)
    spectra = fft.rfft(windows, norm="forward")
    power = spectra.real**2 + spectra.imag**2
    power[:, 1 : (size + 1) // 2] *= 2
    bin_count, frequencies_hz = power.shape[1], fft.rfftfreq(size, 1 / rate_hz)
    total = power.sum(axis=1)
    offsets_hz = frequencies_hz - (power @ frequencies_hz / total)[:, None]
    weighted, squares_hz = power * offsets_hz, offsets_hz * offsets_hz
    spread = np.vecdot(weighted, offsets_hz) / bin_count
    return np.column_stack(
        [
            np.sqrt(np.vecdot(windows, windows) / size),
            average_peaks(abs(peaks)),
            average_peaks(squares * offsets) / variance**1.5,
            average_peaks(squares * squares) / variance**2,
            np.vecdot(weighted, squares_hz) / bin_count / spread**1.5,
            np.vecdot(weighted * offsets_hz, squares_hz) / bin_count / spread**2,
            total,
            np.sqrt(np.vecdot(power, power) / bin_count),
        ]
    )


def search_spheres(points, classes, fold_indices, objective, generation_count, *, is_tuned):
    """Tune Gaussian spheres by SciPy's differential evolution; return its result.

    With `is_tuned`, distances are precomputed, libsvm is called directly, and each sphere's result
    is cached. Otherwise each sphere is a `OneClassSVM`.
    """
    class_count, folds = classes.max() + 1, []
    for fold in range(fold_indices.max() + 1):
        train, test = fold_indices != fold, fold_indices == fold
        training, labels = points[train], classes[train]
        exemplars = np.unique(find_class_exemplars(training, labels))
        distances = cdist(training[exemplars], points[test])
        nearest = [distances[labels[exemplars] == c].min(axis=0) for c in range(class_count)]
        members = [training[labels == c] for c in range(class_count)]
        squares = [cdist(np.r_[each, points[test]], each, "sqeuclidean") for each in members]
        folds.append((members, squares, points[test], classes[test], np.array(nearest)))

    def flag_inliers(class_index, width, penalty):
        flags = []
        for members, squares, held_out, *_ in folds:
            count = len(members[class_index])
            nu = min(1 / (count * penalty), 1 - 1e-9)
            if is_tuned:
                kernel = np.exp(squares[class_index] * -(width**-2))
                support, _, _, coef, intercept, *_ = _libsvm.fit(
                    kernel[:count], np.ones(count), ONE_CLASS, "precomputed", nu=nu
                )
                flags.append(kernel[count:, support] @ coef[0] + intercept >= 0)
            else:
                model = OneClassSVM(gamma=width**-2, nu=nu).fit(members[class_index])
                flags.append(model.decision_function(held_out) >= 0)
        return np.concatenate(flags)

    flag = cache(flag_inliers) if is_tuned else flag_inliers
    truth, nearest = (np.hstack([fold[index] for fold in folds]) for index in (3, 4))

    def compute_losses(population):
        is_inside = np.array(
            [
                [flag(index, width, penalty) for index, (width, _, penalty) in enumerate(spheres)]
                for spheres in objective.decode_candidates(population.T).tolist()
            ]
        )
        is_allowed = is_inside | ~is_inside.any(axis=1, keepdims=True)
        return np.mean(np.where(is_allowed, nearest, np.inf).argmin(axis=1) != truth, axis=1)

    _libsvm.set_verbosity_wrap(0)
    low, high = objective.get_bounds(2.0)
    return optimize.differential_evolution(
        compute_losses,
        list(zip(low, high, strict=True)),
        strategy="rand1bin",
        mutation=0.5,
        recombination=0.2,
        maxiter=generation_count,
        tol=0,
        atol=-1,
        polish=False,
        rng=0,
        init=np.random.default_rng(0).uniform(low, high, (100, len(low))),
        vectorized=True,
        updating="deferred",
    )
