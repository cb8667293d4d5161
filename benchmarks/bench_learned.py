"""The papers' methods beside their strongest baselines, TensorLy, scikit-learn and SciPy."""

import copy
from functools import cache, partial

import numpy as np
lazy from scipy import fft
lazy from sklearn.datasets import load_iris
lazy from sklearn.preprocessing import scale
lazy from sklearn.svm import SVC
lazy from tensorly.decomposition import parafac

from benchmarks.harness import Row, measure_time, register_benchmark
lazy from benchmarks import learned_baselines
lazy from diagnosis import SHTM, SIOSTM, SVDDSearch, cp_decompose, symptom_parameters
lazy from diagnosis.estimators.cp import TOLERANCE
lazy from diagnosis.estimators.online_svm import fit_margin_violations
lazy from diagnosis.estimators.svdd_search import CrossValidationLoss
lazy from scenarios.studies.signals import simulate_engine_set
lazy from tests.support.symptoms import compute_reference_symptoms


@cache
def simulate_paper_tensors():
    """Return the paper's 80 tensors of 4 × 501 × 31, and their states."""
    tensors, _, states = simulate_engine_set(seed=11, unit=0)
    return tensors, states


def decompose_with_tensorly(stack):
    factors = [parafac(tensor, rank=1).factors for tensor in stack]
    return [np.array([each[mode][:, 0] for each in factors]) for mode in range(3)]


def fit_svc(modes, states):
    """Return an SVC on the inner products of rank-1 tensors, and those products."""
    gram = np.prod([mode @ mode.T for mode in modes], axis=0)
    return SVC(kernel="precomputed", C=100).fit(gram, states), gram


@register_benchmark
def measure_rank_one_cp():
    tensors, _ = simulate_paper_tensors()
    for stack in tensors, np.ascontiguousarray(tensors[:, :, :500:3, :8]):
        cp_decompose(stack[:1])
        seconds, result = measure_time(partial(cp_decompose, stack))
        iterate = partial(learned_baselines.run_power_iteration, stack, TOLERANCE)
        peer_s, (_, _, weighted) = measure_time(iterate)
        ratios = np.linalg.norm(result.modes[2][:, 0], axis=1) / np.linalg.norm(weighted, axis=1)
        read_s, _ = measure_time(partial(np.vdot, stack, stack))
        yield Row(
            "rank-one-cp",
            " × ".join(map(str, stack.shape)),
            seconds,
            "batched NumPy power iteration",
            peer_s,
            abs(ratios - 1).max(),
            "largest relative difference in weight",
            "TensorLy parafac",
            measure_time(partial(decompose_with_tensorly, stack), repeats=3)[0],
            f"Reading the tensors from memory once takes {read_s / seconds:.0%} of the time.",
            is_headline=stack is tensors,
        )


@register_benchmark
def measure_siostm_fit():
    tensors, states = simulate_paper_tensors()
    SIOSTM().fit(tensors, states)
    seconds, result = measure_time(lambda: SIOSTM().fit(tensors, states))
    peer_s, (svc, gram) = measure_time(
        lambda: fit_svc(learned_baselines.run_power_iteration(tensors, TOLERANCE), states)
    )
    online_s = seconds - measure_time(lambda: SHTM().fit(tensors, states))[0]
    yield Row(
        "siostm-fit",
        "80 × 4 × 501 × 31",
        seconds,
        "batched power iteration and SVC",
        peer_s,
        np.mean(result.predict(tensors) != svc.predict(gram)),
        "fraction of differing predictions",
        "TensorLy parafac and SVC",
        measure_time(lambda: fit_svc(decompose_with_tensorly(tensors), states), repeats=3)[0],
        f"The 10,000 online steps, which the baseline omits, take {online_s / seconds:.0%} of the "
        "time.",
    )


@register_benchmark
def measure_online_update():
    """Learn 40 decomposed tensors at a shifted phase, after 2,000 others."""
    tensors, states = simulate_paper_tensors()
    rng, factors = np.random.default_rng(0), cp_decompose(tensors)
    rows = rng.integers(len(states), size=2040)
    history, labels = factors[rows], states[rows]
    history.values[:] *= rng.normal(1, 0.05, history.values.shape)
    history.modes[1][2000:] = np.roll(history.modes[1][2000:], 20, axis=2)
    trained = SIOSTM().fit(history[:2000], labels[:2000])

    def update_classifier():
        fit_margin_violations(updated := copy.deepcopy(trained), history[2000:], labels[2000:])
        return updated

    seconds, updated = measure_time(update_classifier)
    peer_s, (svc, gram) = measure_time(lambda: fit_svc([m[:, 0] for m in history.modes], labels))
    yield Row(
        "online-update",
        "40 tensors after 2,000",
        seconds,
        "retraining an SVC on the stored factors",
        peer_s,
        np.mean(updated.predict(history) != svc.predict(gram)),
        "fraction of differing predictions",
    )


@register_benchmark
def measure_svdd_search():
    """The same Gaussian spheres, folds, exemplars, bounds and 5,100 evaluations on all sides."""
    points, classes = load_iris(return_X_y=True)
    points = scale(points)
    SVDDSearch("gaussian", generations=0).fit(points, classes)
    seconds, result = measure_time(lambda: SVDDSearch("gaussian").fit(points, classes), repeats=5)
    objective = CrossValidationLoss("gaussian", points, points, classes, result.fold_of_)
    search = partial(learned_baselines.search_spheres, points, classes, result.fold_of_, objective)
    peer_s, peer_result = measure_time(partial(search, 50, is_tuned=True), repeats=3)
    library_s, _ = measure_time(partial(search, 2, is_tuned=False), repeats=1)
    yield Row(
        "svdd-search",
        f"Iris, {result.evaluations_:,} evaluations",
        seconds,
        "libsvm on cached, precomputed kernels",
        peer_s,
        abs(1 - result.best_score_ - peer_result.fun),
        "difference in cross-validated accuracy",
        "OneClassSVM, scaled from 300 evaluations",
        library_s * result.evaluations_ / 300,
        is_headline=True,
    )


@register_benchmark
def measure_symptoms():
    def compute_with_scipy(windows):
        return [compute_reference_symptoms(window, 12_800) for window in windows]

    for shape in (90, 8192), (1000, 1000):
        windows = np.random.default_rng(0).standard_t(5, shape)
        symptom_parameters(windows[:1], 12_800)
        seconds, result = measure_time(partial(symptom_parameters, windows, 12_800))
        peer_s, expected = measure_time(
            partial(learned_baselines.compute_symptoms, windows, 12_800)
        )
        transform_s, _ = measure_time(partial(fft.rfft, windows))
        yield Row(
            "symptoms",
            " × ".join(map(str, shape)),
            seconds,
            "vectorised NumPy",
            peer_s,
            np.abs((result - expected) / np.abs(expected).max(axis=0)).max(),
            "largest relative difference",
            "scipy.stats in a loop",
            measure_time(partial(compute_with_scipy, windows), repeats=2)[0],
            f"The FFT that both sides need takes {transform_s / seconds:.0%} of the time.",
        )
