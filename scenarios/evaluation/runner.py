"""Scoring any method on a manifest, on specimens that it was not trained on."""

import math
from collections.abc import Sequence
from functools import partial

from diagnosis.models.aggregation import normalise_label
from evrig_core.errors import InputError, add_error_context
from evrig_core.filesystem import PathLike
from recordings.faults import faults_of
from recordings.machines import get_diagnosed_kinds
from recordings.manifest import Entry
from recordings.nameplate import Nameplate
from scenarios import methods
from scenarios.datasets import labelled
from scenarios.evaluation.scores import ERROR, Evaluation, Outcome, Prediction
from scenarios.workers import MIN_PARALLEL_DURATION_S, Progress, Workers
lazy from scenarios.evaluation.cross_validation import run_cross_validation, split_entries

DEFAULT_TIMEOUT_S = 600.0  # per file; the default diagnosis takes seconds for an hour of signal


def evaluate(
    manifest: PathLike,
    method: methods.MethodSpec = None,
    *,
    model: PathLike | None = None,
    group: str | None = None,
    by: Sequence[str] = (),
    rate_hz: float | None = None,
    nameplate: Nameplate | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    timeout_s: float | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Apply a method to every file of a manifest, and score its predictions.

    Parameters
    ----------
    manifest : path-like
        A manifest with a `label` column, or a dataset's directory.
    method : optional
        A name in `diagnosis.METHODS`; a function from `Recording` to `Verdict` or label; a
        scikit-learn estimator for the arrays of `load`; either of those as ``"module:name"``; or a
        `Model`. By default the training-free diagnosis. A trainable method is cross-validated.
    model : path-like, optional
        A model file, instead of `method`.
    group : str, optional
        The column whose values cross-validation holds out. By default the specimen.
    by : sequence of str
        Columns against which to report the probability of detection.
    rate_hz, nameplate : optional
        Sample rate [Hz] and nameplate keys, as for `recordings.read_manifest`.
    jobs : int, optional
        Number of worker processes. By default every core, if the work justifies starting them.
    scheduler : str, optional
        Address of a Dask scheduler to run on.
    timeout_s : float, optional
        Time allowed per file [s]. The method then runs in a worker process, which is killed if it
        exceeds that; `math.inf` sets no limit. The default is 600 s for a ``"module:name"``, and
        for any other method wherever worker processes are used.
    progress : callable, optional
        Called with the number of completed tasks and their total.

    Returns
    -------
    Evaluation
        An exception in a user's method, a timeout or a crashed worker is the prediction `error`.

    Raises
    ------
    InputError
        If the method or a column is unknown, `timeout_s` is not positive, or a file is unreadable.
    """
    workers, resolved = Workers(jobs, scheduler, progress), methods.resolve_method(method, model)
    entries = labelled.read_labelled_manifest(manifest, rate_hz=rate_hz, nameplate=nameplate)
    by = [column.lower() for column in ([by] if isinstance(by, str) else by)]
    for name in by:
        labelled.require_column(entries, name, manifest)
    column, groups = labelled.get_groups(entries, group, manifest)
    labels = [normalise_label(str(entry.label)) for entry in entries]
    duration_s = labelled.estimate_duration_s(entries)
    timeout_s = resolve_timeout(timeout_s, resolved, workers, duration_s)
    if isinstance(resolved, methods.TrainedMethod):
        split, warnings, projection, window_counts = "none", list[str](), None, dict[str, int]()
        predict = partial(_predict_file, resolved)
        results = workers.map(
            predict, entries, len(entries), duration_s, timeout_s, lambda _, reason: (ERROR, reason)
        )
        outcomes = list(results)
    else:
        folds, split, warnings = split_entries(entries, labels, column, groups)
        (outcomes, projection), window_counts = run_cross_validation(
            resolved, entries, groups, folds, workers, timeout_s
        )
    if isinstance(resolved, methods.ModelMethod):
        warnings.append(
            "A trained model is scored without retraining. If it was trained on these specimens, "
            "the figures are optimistic; evaluate its method by name to hold specimens out."
        )
    kinds = {*(fault.kind for fault in faults_of(label)) for label in labels}
    unknown = sorted(kinds - {*get_diagnosed_kinds()})
    if unknown and isinstance(resolved, methods.DefaultMethod):
        warnings.append(f"The default diagnosis never reports {', '.join(unknown)}: counted wrong.")
    if errors := [reason for answer, reason in outcomes if answer == ERROR]:
        warnings.append(f"{len(errors)} files ended in an error; the first: {errors[0]}")
    predictions = [
        Prediction(entry.columns.get("file", entry.path.name), label, *outcome, entry.columns)
        for entry, label, outcome in zip(entries, labels, outcomes, strict=True)
    ]
    return Evaluation(resolved.name, split, predictions, warnings, by, projection, window_counts)


def resolve_timeout(
    timeout_s: float | None, method: methods.Method, workers: Workers, duration_s: float
) -> float | None:
    """Return the timeout per file, or None if there is none."""
    if timeout_s is not None:
        if not timeout_s > 0:
            raise InputError(
                f"timeout_s must be above 0 s, got {timeout_s}", parameters=["timeout_s"]
            )
        return timeout_s if math.isfinite(timeout_s) else None
    # A function or estimator object may depend on state of this process that a worker would not
    # have, so the default timeout alone does not move it to one.
    is_imported = isinstance(method.spec, str) and ":" in method.spec
    is_parallel = workers.jobs != 1 and (workers.jobs or duration_s > MIN_PARALLEL_DURATION_S)
    return DEFAULT_TIMEOUT_S if is_imported or is_parallel or workers.scheduler else None


def _predict_file(method: methods.TrainedMethod, entry: Entry) -> Outcome:
    """Apply a method that needs no training to one file."""
    with add_error_context(entry.path):
        try:
            verdict = method.apply_columns(entry.columns).diagnose_file(entry.read, entry.stream)
        except methods.MethodError as error:
            return ERROR, str(error)
    return normalise_label(verdict.label), verdict.reason
