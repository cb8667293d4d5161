"""Training a method on labelled recordings."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from diagnosis.features.windows import join_windows
from diagnosis.models.aggregation import normalise_label
from diagnosis.models.fitting import fit_model
from diagnosis.models.labels import label_windows
from diagnosis.models.methods import METHODS
from diagnosis.models.model import Model
from diagnosis.models.pipeline import LabelledWindows, iterate_windows
from evrig_core.errors import InputError, add_error_context
from evrig_core.filesystem import PathLike
from recordings.faults import HEALTHY, faults_of
from recordings.machines import get_fault_kinds
from recordings.manifest import Entry
from recordings.nameplate import Nameplate
from recordings.recording import Recording
from scenarios.datasets import labelled
from scenarios.datasets.sessions import find_settled_windows
from scenarios.workers import Progress, Workers

MAX_DENSE_DURATION_S = 120.0  # a longer recording gives every n-th window, to bound the memory


def examples(recording: Recording, method: str, label: str) -> LabelledWindows:
    """Extract a method's features from a recording, and label each window.

    Parameters
    ----------
    recording : Recording
        If its ground truth says when faults acted, only those windows get their label.
    method : str
        Name in `diagnosis.METHODS`.
    label : str
        The recording's label. `normal`, `OK` and the like mean `healthy`.

    Returns
    -------
    LabelledWindows
        Picklable input for `fit` and `Model.diagnose`. It is empty if no window is valid.

    Raises
    ------
    InputError
        If `method` is unknown, or is for another machine type.
    """
    pipeline, machine = METHODS.load(method), recording.nameplate.machine
    if machine not in (None, pipeline.machine):
        raise InputError(f"{method} is a method for {pipeline.machine} recordings, not {machine}")
    stride = max(1, math.ceil(recording.seconds / MAX_DENSE_DURATION_S))
    parts, reasons = [], []
    for part in iterate_windows(recording, pipeline.extract_windows):
        if isinstance(part, str):
            reasons.append(part)
        else:
            parts.append(part[np.arange(0, len(part), stride)])  # a copy, unlike a slice
    windows, label = join_windows(parts), normalise_label(label)
    labels = label_windows(recording.truth, label, windows.starts_s, windows.stops_s)
    return LabelledWindows(method, windows, labels, recording.nameplate, tuple(reasons))


def fit(
    examples_list: Sequence[LabelledWindows],
    method: str,
    *,
    groups: Sequence[Any] | None = None,
    seed: int = 0,
) -> Model:
    """Train a model, measure its error on held-out specimens, and calibrate its abstention.

    Parameters
    ----------
    examples_list : sequence
        The result of `examples` for each recording.
    method : str
        Name in `diagnosis.METHODS`.
    groups : sequence, optional
        The specimen of each recording. By default each recording is its own specimen.
    seed : int
        Seed of the method's random choices, from 0 to 2³² − 1.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If the windows have fewer than two labels, no input in common, or another method.

    Warns
    -----
    UserWarning
        If a label could not be tested on another specimen, or an unknown one may mean healthy.
    """
    model = fit_model(examples_list, method, groups=groups, seed=seed)
    labels, score = model.card.labels, next(iter(model.card.held_out.values()), None)
    if untested := score.untested_labels if score else labels:
        warnings.warn(
            f"no specimen could be held out for {', '.join(untested)}, so the model's error on "
            "other specimens is unknown; train on two or more specimens of each label",
            stacklevel=2,
        )
    unknown = [
        label for label in labels if any(f.kind not in get_fault_kinds() for f in faults_of(label))
    ]
    if unknown and HEALTHY not in labels:
        warnings.warn(
            f"the model reports each of {', '.join(unknown)} as a fault; "
            f"if one of these labels means no fault, rename it {HEALTHY!r}",
            stacklevel=2,
        )
    return model


def train(
    manifest: PathLike,
    method: str,
    *,
    seed: int = 0,
    rate_hz: float | None = None,
    nameplate: Nameplate | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Model:
    """Train a method on every file of a manifest, as `fit` does.

    Parameters
    ----------
    manifest : path-like
        A manifest with a `label` column, or a dataset's directory.
    method : str
        Name in `diagnosis.METHODS`.
    seed : int
        Seed of the method's random choices.
    rate_hz, nameplate : optional
        Sample rate [Hz] and nameplate keys, as for `recordings.read_manifest`.
    jobs : int, optional
        Number of worker processes. By default every core, if the work justifies starting them.
    progress : callable, optional
        Called with the number of files read and their total.

    Returns
    -------
    Model

    Raises
    ------
    InputError
        If a file is unreadable or has no valid window, or there are fewer than two labels.
    """
    METHODS.load(method)  # reject an unknown name before any file is read
    workers = Workers(jobs, progress=progress)
    entries = labelled.read_labelled_manifest(manifest, rate_hz=rate_hz, nameplate=nameplate)
    column, groups = labelled.get_groups(entries, None, manifest)
    read, duration_s = partial(read_examples, method), labelled.estimate_duration_s(entries)
    examples_list = list(workers.map(read, entries, len(entries), duration_s))
    with add_error_context(manifest):
        model = fit(examples_list, method, groups=groups, seed=seed)
    if column is None and model.card.held_out:
        warnings.warn(
            f"{manifest} has no specimen column, so each file counts as a specimen; if files share "
            "a specimen, the held-out error is optimistic and the model abstains too seldom",
            stacklevel=2,
        )
    return model


def read_examples(method: str, entry: Entry, allow_empty: bool = False) -> LabelledWindows:
    """Return the `examples` of a manifest's file. An InputError names the file."""
    with add_error_context(entry.path):
        result = examples(entry.read(), method, str(entry.label))
        mask = find_settled_windows(entry, result.windows.starts_s, result.windows.stops_s)
        if not mask.all():
            result = replace(result, windows=result.windows[mask], labels=result.labels[mask])
        if not (allow_empty or len(result.labels)):
            reason, *_ = *result.unusable, "no complete window is free of clipping, gaps and NaN"
            raise InputError(f"cannot be trained on: {reason}")
    return result
