"""Cross-validation of a trainable method or a user's estimator, with whole specimens held out."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any, Never

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.base import clone

from diagnosis.estimators.sampling import assign_folds
from diagnosis.models.aggregation import aggregate_predictions, normalise_label
from diagnosis.models.fitting import fit_model
from evrig_core.arrays import BoolArray, IntArray
from evrig_core.errors import InputError
from evrig_core.user_code import describe_exception
from recordings.manifest import Entry
from scenarios import training
from scenarios.datasets.labelled import estimate_duration_s
from scenarios.evaluation.scores import ERROR, Outcome, Projection
from scenarios.methods import Method, PipelineMethod
from scenarios.workers import Workers
lazy from scenarios.datasets.windows import FileWindows, iterate_windows

type FoldTask = tuple[list[Any], list[Any], BoolArray]  # training files, test files, training mask
type FoldResult = tuple[list[Outcome], Projection | None]

MAX_FOLD_COUNT = 5
MAX_PROJECTED_FILES = 200


def split_entries(
    entries: Sequence[Entry], labels: list[str], column: str | None, groups: list[str]
) -> tuple[IntArray, str, list[str]]:
    """Return each file's fold index, a description of the split, and warnings about it."""
    warnings = []
    if column is None or len(set(groups)) < 2:
        reason = f"every file has the same {column}" if column else "no column names the specimen"
        warnings.append(
            f"NOT SPLIT BY SPECIMEN: {reason}, so the split is by file. A method can then score by "
            "recognising the specimen, and the figures are likely to be optimistic."
        )
        column, groups = "file", [str(entry.path) for entry in entries]
    if (fold_count := min(MAX_FOLD_COUNT, len(set(groups)))) < 2:
        raise InputError("cross-validation needs at least two files: one to train, one to test")
    folds = assign_folds(labels, groups, fold_count)
    fold_counts = Counter(label for label, _ in set(zip(labels, folds, strict=True)))
    if untrained := ", ".join(sorted(label for label, n in fold_counts.items() if n == 1)):
        warnings.append(f"Absent from training when tested, with only one {column}: {untrained}.")
    return folds, f"by {column}, {fold_count} folds", warnings


def run_cross_validation(
    method: Method,
    entries: Sequence[Entry],
    groups: list[str],
    folds: IntArray,
    workers: Workers,
    timeout_s: float | None,
) -> tuple[FoldResult, dict[str, int]]:
    """Return each file's held-out outcome with one fold's projection, and the windows per label."""
    duration_s, fold_count = estimate_duration_s(entries), int(folds.max()) + 1
    files: list[Any]
    if isinstance(method, PipelineMethod):
        read = partial(training.read_examples, method.name, allow_empty=True)
        files = list(workers.map(read, entries, len(entries), duration_s, timeout_s, _reject_file))
        run_fold = partial(_run_pipeline_fold, np.array(groups))
    else:
        files, run_fold = list(iterate_windows(entries)), partial(_run_estimator_fold, method)
    # A fold reads every file, so it has the time of all.
    timeout_s = timeout_s and timeout_s * len(files)
    masks = [folds == fold for fold in range(fold_count)]
    tasks = [(list(compress(files, ~mask)), list(compress(files, mask)), ~mask) for mask in masks]
    results = list(workers.map(run_fold, tasks, fold_count, duration_s, timeout_s, _fail_fold))
    iterators = [iter(outcomes) for outcomes, _ in results]
    result = [next(iterators[fold]) for fold in folds], next((p for _, p in results if p), None)
    return result, Counter(sorted(*map(normalise_label, file.labels.tolist()) for file in files))


def _reject_file(entry: Entry, reason: str) -> Never:
    """Report a timeout or a crash in feature extraction, without which no fold can be trained."""
    raise InputError(f"feature extraction failed: {reason}", path=entry.path)


def _fail_fold(task: FoldTask, reason: str) -> FoldResult:
    """Return an error for each test file of a fold that timed out or crashed."""
    return [(ERROR, f"cross-validation fold: {reason}")] * len(task[1]), None


def _run_pipeline_fold(groups: NDArray[np.str_], task: FoldTask) -> FoldResult:
    """Train a registered method on the training files, and apply it to the test files."""
    train, test, is_training = task
    model = fit_model(train, train[0].method, groups=groups[is_training].tolist())
    plotted = test[:: 1 + len(test) // MAX_PROJECTED_FILES]
    projected = [(points, each.labels) for each in plotted if len(points := model.project(each))]
    labels = [*labels.tolist() for _, labels in projected]
    projection = (np.concatenate([points for points, _ in projected]), labels) if labels else None
    return [(verdict.label, verdict.reason) for verdict in map(model.diagnose, test)], projection


def _run_estimator_fold(method: Method, task: FoldTask) -> FoldResult:
    """Fit a copy of a user's estimator on the training files, and apply it to the test files."""
    train, test, _ = task
    X, y = np.concatenate([f.values for f in train]), np.concatenate([f.labels for f in train])
    try:
        target = method.load_target()
        estimator = target() if isinstance(target, type) else clone(target, safe=False)
        try:
            estimator.fit(X, y)
        except ValueError:  # it accepts only two-dimensional input
            estimator.fit(X := X.reshape(len(X), -1), y)
    except (Exception, SystemExit) as error:
        return [(ERROR, f"{method.name}: fit: {describe_exception(error)}")] * len(test), None

    def predict_file(file: FileWindows) -> Outcome:
        values = file.values.reshape(-1, *X.shape[1:])
        try:
            labels = list(map(str, estimator.predict(values))) if len(values) else []
        except (Exception, SystemExit) as error:
            return ERROR, f"{method.name}: {describe_exception(error)}"
        verdict = aggregate_predictions(labels, file.machine, file.rejected_count)
        return verdict.label, verdict.reason

    return list(map(predict_file, test)), None
