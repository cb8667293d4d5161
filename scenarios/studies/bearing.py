"""The tables of Liu et al. (2023), doi:10.3390/s23084021, on the simulated in-wheel motor."""

import itertools
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import StandardScaler

from diagnosis import APMDP, LDA, LPP, MDP, SVDD, SVDDSearch, divisibility
from diagnosis.estimators.sampling import assign_folds, sample_per_class
from evrig_core.arrays import BoolArray, Float64Array
from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike
from scenarios.datasets.labelled import get_groups, read_labelled_manifest
from scenarios.studies.kernels import (
    BASELINE,
    KERNELS,
    measure_sphere_coverage,
    predict_nearest_exemplar,
)
from scenarios.studies.signals import WHEEL_RPM, WHEEL_STATES, WINDOW_COUNT, simulate_wheel_set
from scenarios.studies.tables import (
    PAPER,
    SIMULATED_SOURCE,
    CellKey,
    CellValue,
    ResultCells,
    Study,
    format_ranking,
)
from scenarios.training import read_examples
from scenarios.workers import Workers

TRAINING_COUNT = 54  # windows of each class: 60 % of 90
REAL_FOLD_COUNT = 5
TASK_DURATION_S = 3.0

MIXED_SOURCE = "Partly simulated: evrig's simulator, and the recordings of the manifest"
PIPELINE = "APMDP + Weibull SVDD"
ACCURACY = "Accuracy at {} rpm (%)"
BY_STATE = "Accuracy by state at {} rpm (%)"
DIVISIBILITY = "Divisibility at {} rpm"
PARAMETERS = "Tuned parameters at 300 rpm"
REAL = "Accuracy on the windows of real recordings (%)"
PAPER_SPLIT = "paper, 60 % training"
ON_TEST = "paper, test windows"
HELD_OUT = ("held-out motors", "held-out speed", "held-out motors and speed")

PROJECTIONS = frozendict(LDA=LDA, MDP=MDP, LPP=LPP, APMDP=APMDP)
PAPER_DIVISIBILITY = frozendict(  # at each speed
    LDA=(0.1182, 0.6827, 0.1998, 0.1580),
    MDP=(0.3462, 0.2272, 0.6220, 0.0726),
    LPP=(0.3654, 0.7139, 0.2859, 0.2733),
    APMDP=(0.3959, 0.9411, 1.0544, 0.3783),
)
PAPER_BY_STATE = frozendict(  # at 300 rpm
    {
        (PARAMETERS, "Weibull scale"): (6.246, 2.171, 5.748, 1.467),
        (PARAMETERS, "Weibull shape"): (4, 8, 10, 6),
        (PARAMETERS, "Weibull penalty"): (0.747, 0.859, 0.646, 0.959),
        (PARAMETERS, "Polynomial degree"): (6, 6, 2, 6),
        (PARAMETERS, "Polynomial penalty"): (0.272, 0.772, 0.663, 0.289),
        (PARAMETERS, "Gaussian scale"): (44.056, 457.542, 502.144, 508.626),
        (PARAMETERS, "Gaussian penalty"): (0.644, 0.895, 0.363, 0.472),
        (BY_STATE.format(300), "Polynomial"): (94.79, 93.75, 55.21, 96.88),
        (BY_STATE.format(300), "Gaussian"): (87.50, 83.33, 58.33, 79.17),
    }
)


class _Fold(NamedTuple):
    """Train on 54 windows a class out of `train`, and test on all of `test`."""

    table: str
    protocol: str
    features: Float64Array
    classes: NDArray[Any]
    groups: NDArray[Any] | None
    train: BoolArray
    test: BoolArray


def run_bearing_study(
    repeats: int, seed: int, workers: Workers, manifest: PathLike | None
) -> Study:
    """Return the paper's protocol on `repeats` sets of four motors, then the held-out ones."""
    real = [] if manifest is None else list(build_real_folds(manifest, seed))
    conditions = list(itertools.product(range(repeats), WHEEL_RPM))
    total = len(conditions) * (1 + (len(HELD_OUT) if repeats > 1 else 1)) + len(real)

    def run_stage(task: Any, items: list[Any], done_count: int) -> list[Any]:
        report = workers.progress
        staged = replace(
            workers, progress=report and (lambda done, _: report(done_count + done, total))
        )
        return list(
            staged.map(partial(task, seed), items, len(items), len(items) * TASK_DURATION_S)
        )

    features, results = zip(*run_stage(_run_condition, conditions, 0), strict=True)
    folds = [*_build_simulated_folds(conditions, np.array(features)), *real]
    cells = ResultCells(itertools.chain(*results, *run_stage(run_fold, folds, len(conditions))))
    headlines = {(ACCURACY.format(rpm), PIPELINE, PAPER_SPLIT) for rpm in WHEEL_RPM}
    title = "In-wheel motor bearings by APMDP and Weibull-kernel SVDD (Liu et al., 2023)"
    return Study(
        "bearing",
        title,
        cells.build_rows(_list_published_figures(), headlines),
        _write_notes(cells, repeats),
        MIXED_SOURCE if real else SIMULATED_SOURCE,
    )


def _list_published_figures() -> dict[CellKey, float]:
    """Return the paper's value of each cell."""
    figures: dict[CellKey, float] = {}
    for (table, method), values in PAPER_BY_STATE.items():
        for state, value in zip(WHEEL_STATES, values, strict=True):
            figures[table, f"{method}, {state}", PAPER_SPLIT] = value
    for kernel in "Polynomial", "Gaussian":
        mean = sum(PAPER_BY_STATE[BY_STATE.format(300), kernel]) / len(WHEEL_STATES)
        figures[ACCURACY.format(300), f"APMDP + {kernel} SVDD", PAPER_SPLIT] = round(mean, 2)
    for index, rpm in enumerate(WHEEL_RPM):
        for percentage, claimed in (60, 98.75), (50, 95.0), (40, 95.0):
            figures[ACCURACY.format(rpm), PIPELINE, f"paper, {percentage} % training"] = claimed
        for state in WHEEL_STATES:
            figures[BY_STATE.format(rpm), f"Weibull, {state}", PAPER_SPLIT] = 98.75
        for name, values in PAPER_DIVISIBILITY.items():
            figures[DIVISIBILITY.format(rpm), name, PAPER] = values[index]
    return figures


def _standardise_features(features: Float64Array, train: BoolArray) -> Float64Array:
    """Standardise all rows by the statistics of the training rows."""
    return np.asarray(StandardScaler().fit(features[train]).transform(features))


def _run_condition(seed: int, condition: tuple[int, int]) -> tuple[Float64Array, list[CellValue]]:
    """Simulate one set of motors at one speed, and run the paper's protocol on it."""
    features = simulate_wheel_set(seed, *condition)
    split_seed = seed + 1000 * condition[0] + condition[1]
    return features, list(run_paper_protocol(features, condition[1], split_seed))


def run_paper_protocol(features: Float64Array, rpm: int, seed: int) -> Iterator[CellValue]:
    """Yield the paper's figures for one speed's states × 90 × 8 symptom parameters."""
    raw, y = np.concatenate(features), np.repeat(range(len(features)), WINDOW_COUNT)
    train = sample_per_class(y, TRAINING_COUNT, seed)
    X, table = _standardise_features(raw, train), ACCURACY.format(rpm)
    searches = {
        title: SVDDSearch(kernel, projection=APMDP(3), random_state=seed).fit(X[train], y[train])
        for title, kernel in reversed(KERNELS.items())
    }
    for title, search in searches.items():
        scores = 100 * (search.predict(X[~train]) == y[~train])
        yield table, f"APMDP + {title} SVDD", PAPER_SPLIT, scores.mean()
        for index, state in enumerate(WHEEL_STATES):
            if title == "Weibull" or rpm == WHEEL_RPM[0]:
                score = scores[y[~train] == index].mean()
                yield BY_STATE.format(rpm), f"{title}, {state}", PAPER_SPLIT, score
            for name, values in search.best_params_.items() if rpm == WHEEL_RPM[0] else ():
                yield PARAMETERS, f"{title} {name}, {state}", PAPER_SPLIT, values[index]
    tuned, wide = (
        searches["Weibull"],
        SVDDSearch(max_shape=10, projection=APMDP(3), random_state=seed),
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # an indefinite kernel
        score = 100 * wide.fit(X[train], y[train]).score(X[~train], y[~train])
    yield table, f"{PIPELINE}, shapes to 10", PAPER_SPLIT, score
    is_correct = predict_nearest_exemplar(tuned, X[~train]) == y[~train]
    yield table, BASELINE, PAPER_SPLIT, 100 * is_correct.mean()
    for case, value in measure_sphere_coverage(tuned, X[~train]):
        yield "Test windows by the Weibull spheres that hold them (%)", case, PAPER_SPLIT, value
    for name, kind in PROJECTIONS.items():
        points = kind(3).fit(X[train], y[train]).transform(X)
        for protocol, rows in (PAPER, train), (ON_TEST, ~train):
            yield DIVISIBILITY.format(rpm), name, protocol, divisibility(points[rows], y[rows])
    for percentage in 50, 40:
        train = sample_per_class(y, WINDOW_COUNT * percentage // 100, seed + percentage)
        X = _standardise_features(raw, train)
        refitted = SVDD(projection=APMDP(3), **tuned.best_params_).fit(X[train], y[train])
        score = 100 * refitted.score(X[~train], y[~train])
        yield table, PIPELINE, f"paper, {percentage} % training", score


def _build_simulated_folds(
    conditions: list[tuple[int, int]], features: Float64Array
) -> Iterator[_Fold]:
    """Yield folds that hold out each set of motors, each speed, and both."""
    index, state, _ = np.indices(features.shape[:3]).reshape(3, -1)
    repeat, rpm = np.array(conditions)[index].T
    windows = features.reshape(len(state), -1)
    for tested, tested_rpm in conditions:
        is_motor, is_speed = repeat == tested, rpm == tested_rpm
        trains = [~is_motor & is_speed, is_motor & ~is_speed, ~is_motor & ~is_speed]
        for protocol, train, groups in zip(HELD_OUT, trains, [repeat, rpm, repeat], strict=True):
            if train.any():
                table = ACCURACY.format(tested_rpm)
                yield _Fold(table, protocol, windows, state, groups, train, is_motor & is_speed)


def build_real_folds(manifest: PathLike, seed: int) -> Iterator[_Fold]:
    """Yield folds of real windows: split at random, by specimen, and by rig."""
    entries = read_labelled_manifest(manifest)
    column, specimens = get_groups(entries, None, manifest)
    files = [read_examples("apmdp-svdd", entry) for entry in entries]
    if len({*each.windows.inputs for each in files}) > 1:
        raise InputError("the recordings' units cannot be converted to one another", path=manifest)
    features = np.concatenate([*each.windows.inputs.values() for each in files])
    classes, sizes = np.concatenate([f.labels for f in files]), [len(f.labels) for f in files]
    groups, ranks = (
        np.repeat(specimens, sizes),
        np.random.default_rng(seed).permutation(len(classes)),
    )
    splits = {
        "paper: windows split at random": ranks % REAL_FOLD_COUNT,
        f"held-out {column or 'file'}": assign_folds(classes, groups, REAL_FOLD_COUNT),
    }
    if "rig" in entries[0].columns:
        splits["held-out rig"] = np.repeat([entry.columns["rig"] for entry in entries], sizes)
    for index, (protocol, folds) in enumerate(splits.items()):
        inner = groups if index else None  # the paper's protocol ignores specimens
        for test in (folds == fold for fold in np.unique(folds)):
            if len(np.unique(classes[~test])) > 1:
                yield _Fold(REAL, protocol, features, classes, inner, ~test, test)


def run_fold(seed: int, fold: _Fold) -> list[CellValue]:
    """Score the paper's method and the nearest-exemplar baseline on one fold."""
    y, test, train = fold.classes, fold.test, fold.train.copy()
    train[fold.train] = sample_per_class(y[train], TRAINING_COUNT, seed)
    groups = None if fold.groups is None else fold.groups[train]
    X = _standardise_features(fold.features, train)
    search = SVDDSearch(projection=APMDP(3), random_state=seed).fit(X[train], y[train], groups)
    methods = (PIPELINE, search.predict), (BASELINE, partial(predict_nearest_exemplar, search))
    return [
        (fold.table, m, fold.protocol, 100 * np.mean(f(X[test]) == y[test])) for m, f in methods
    ]


def _write_notes(cells: ResultCells, repeats: int) -> list[str]:
    """State the conditions, and whether the paper's rankings are reproduced."""

    def get_mean(method: str, protocol: str) -> float:
        return float(
            np.mean([cells.get_mean(ACCURACY.format(r), method, protocol) for r in WHEEL_RPM])
        )

    runs = [
        [*cells[DIVISIBILITY.format(r), name, PAPER] for r in WHEEL_RPM] for name in PROJECTIONS
    ]
    means = dict(zip(PROJECTIONS, np.mean(runs, axis=1), strict=True))
    wins = np.count_nonzero(runs[-1] > np.max(runs[:-1], axis=0))
    kernels = {kernel: get_mean(f"APMDP + {kernel} SVDD", PAPER_SPLIT) for kernel in KERNELS}
    lead = kernels["Weibull"] - max(kernels["Gaussian"], kernels["Polynomial"])
    notes = [
        f"The signals are simulated: {repeats} set{'s' * (repeats > 1)} of four motors, one motor "
        "for each state as in the paper. The paper's came from four real motors.",
        f"The paper finds APMDP the most divisible at every speed. Here it was in {wins} of "
        f"{len(runs[0])} runs, so that ranking "
        f"{'appears' if wins == len(runs[0]) else 'does not appear'} ({format_ranking(means)}).",
        f"The paper's lead for the Weibull kernel {'appears' if lead >= 1 else 'does not appear'} "
        f"({format_ranking(kernels)} %). The nearest exemplar alone scores "
        f"{get_mean(BASELINE, PAPER_SPLIT):.1f} %.",
        "The paper only plots its Weibull accuracies: the figures shown are the floors that its "
        "text states. Its tuned scales are of unscaled features, and where many parameters fit the "
        "training data perfectly the search returns any one of them.",
        "The paper's protocol leaks: training and test windows come from the same record of the "
        "same motor, so recognising the motor is enough.",
    ]
    notes += [
        f"With {protocol}, the method scores {get_mean(PIPELINE, protocol):.1f} %; chance is 25 %."
        for protocol in HELD_OUT
        if (ACCURACY.format(WHEEL_RPM[0]), PIPELINE, protocol) in cells
    ]
    if repeats == 1:
        notes.append("No motor was held out, since there was only one set.")
    if real := [
        f"{cells.get_mean(*key):.1f} % ({key[2]})" for key in cells if key[:2] == (REAL, PIPELINE)
    ]:
        notes.append(f"On the manifest's real recordings the pipeline scores {', '.join(real)}.")
    return notes
