"""Fitting a model to the labelled windows of several recordings."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from diagnosis.estimators.sampling import sample_per_class
from diagnosis.features.windows import join_windows
from diagnosis.models.calibration import fit_parameters, score_held_out
from diagnosis.models.methods import METHODS
from diagnosis.models.model import Model, format_signature
from diagnosis.models.model_file import ModelMetadata
from diagnosis.models.pipeline import LabelledWindows
from diagnosis.verdict import UNDECIDED
from evrig_core.errors import InputError
from recordings.nameplate import Nameplate

SELF_TEST_WINDOW_COUNT = 4  # stored with their predictions, which `Model.load` verifies


def fit_model(
    examples_list: Sequence[LabelledWindows],
    method: str,
    *,
    groups: Sequence[Any] | None = None,
    seed: int = 0,
) -> Model:
    """Implement `scenarios.training.fit`, without its warnings."""
    pipeline, sizes = METHODS.load(method), [len(each.labels) for each in examples_list]
    if other_methods := {each.method for each in examples_list} - {method}:
        raise InputError(f"the examples are for {', '.join(sorted(other_methods))}, not {method}")
    if not 0 <= seed < 2**32:
        raise InputError(f"seed must be from 0 to 2³² − 1, got {seed}")
    if len(groups := range(len(sizes)) if groups is None else groups) != len(sizes):
        raise InputError(
            f"groups has {len(groups)} items, expected one per recording: {len(sizes)}"
        )
    labels, classes = np.unique([*each.labels for each in examples_list], return_inverse=True)
    if len(labels) < 2 or UNDECIDED in labels:
        raise InputError(
            f"training needs two or more labels, and none of them {UNDECIDED!r}; "
            f"the valid windows have {', '.join(labels) or 'none'}"
        )
    selected = sample_per_class(classes, pipeline.max_windows_per_class, seed)
    masks = np.split(selected, np.cumsum(sizes)[:-1])
    parts = [e.windows[mask] for e, mask in zip(examples_list, masks, strict=True) if len(mask)]
    windows, classes = join_windows(parts), classes[selected]
    if not windows.inputs:
        input_counts = Counter(next(iter(part.inputs)) for part in parts)
        summary = "; ".join(f"{count} give {name}" for name, count in input_counts.items())
        raise InputError(f"the recordings do not measure the same quantity: {summary}")
    specimens = np.unique(np.array(groups, dtype=str), return_inverse=True)[1].repeat(sizes)
    arrays = {"landmarks": windows.novelty_features, "classes": classes}
    arguments, held_out = (classes, specimens[selected], seed, labels.tolist()), {}
    for index, (input_name, features) in enumerate(windows.inputs.items()):
        if score := score_held_out(pipeline, windows, input_name, *arguments):
            held_out[input_name] = score
        parameters = fit_parameters(pipeline, features, *arguments)
        parameters["probes"] = features[:: math.ceil(len(features) / SELF_TEST_WINDOW_COUNT)]
        parameters["answers"] = pipeline.predict(parameters, parameters["probes"])
        arrays |= {f"{index}/{name}": np.array(value) for name, value in parameters.items()}
    nameplates = [each.nameplate for each in examples_list]
    signatures = {format_signature(s): s for s in map(pipeline.get_signature, nameplates) if s}
    rpm = windows.rpm[np.isfinite(windows.rpm)]
    card = ModelMetadata(
        method=method,
        labels=labels.tolist(),
        inputs=tuple(windows.inputs),
        machines=sorted(signatures),
        signatures=[signatures[text] for text in sorted(signatures)],
        nameplate=_find_shared_keys(nameplates),
        rpm=(rpm.min(), rpm.max()) if len(rpm) else None,
        recordings=len(parts),
        windows=np.bincount(classes).tolist(),
        seed=seed,
        held_out=held_out,
    )
    return Model(card, arrays)


def _find_shared_keys(nameplates: Sequence[Nameplate]) -> Nameplate:
    """Return the keys on which all `nameplates` agree, except the speed and the sensitivities."""
    excluded = {"rpm", "sensitivities"}
    first, *rest = (each.model_dump(exclude_unset=True, exclude=excluded) for each in nameplates)
    return Nameplate(**{k: v for k, v in first.items() if all(keys.get(k) == v for keys in rest)})
