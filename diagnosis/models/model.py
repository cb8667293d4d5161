"""Model: a trained method, with its preprocessing and a description of its training data."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from diagnosis.features.windows import (
    NamedArrays,
    UnusableRecordingError,
    WindowFeatures,
    join_windows,
)
from diagnosis.models.aggregation import aggregate_predictions, normalise_label
from diagnosis.models.calibration import compute_confidence, predict_windows
from diagnosis.models.labels import label_windows
from diagnosis.models.methods import METHODS
from diagnosis.models.model_file import ModelMetadata, read_model, write_model
from diagnosis.models.pipeline import (
    ABSTAIN,
    LabelledWindows,
    MachineSignature,
    MethodPipeline,
    iterate_windows,
)
from diagnosis.models.updating import update_card, update_parameters
from diagnosis.verdict import UNDECIDED, Verdict
from evrig_core.arrays import BoolArray, Float64Array, IntArray
from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike
from recordings.recording import Recording
from recordings.source import Source

type Signal = Recording | Source | LabelledWindows

LOW_CONFIDENCE, WITHHELD = -2, -3  # class indices, like ABSTAIN
UNREACHABLE_CONFIDENCE = 2.0  # as the `min_confidence` of a label that a model must never predict


def format_signature(signature: MachineSignature) -> str:
    """Return a machine signature as text, such as "9 elements"."""
    return ", ".join(f"{value} {key}" for key, value in signature.items())


@dataclass(slots=True, eq=False)
class Model:
    """A trained method. `scenarios.train` and `Model.load` return one.

    Attributes
    ----------
    card : ModelMetadata
        What the model was trained on.
    arrays : mapping of str to ndarray
        The fitted parameters, under their member names in the model file.
    """

    card: ModelMetadata
    arrays: NamedArrays

    def __repr__(self) -> str:
        return f"Model({self.card.method!r}, labels={self.card.labels})"

    @property
    def pipeline(self) -> MethodPipeline:
        """The registered method that this model applies."""
        return METHODS.load(self.card.method)

    def diagnose(self, signal: Signal) -> Verdict:
        """Classify each window of a signal, and aggregate the predictions.

        Parameters
        ----------
        signal : Recording, finite Source, or the result of `scenarios.training.examples`

        Returns
        -------
        Verdict
            `undecided`, with the reason, for anything unlike the training data. `evidence` lists
            the start [s], stop [s] and predicted label of each window.

        Raises
        ------
        InputError
            If the signal has no sample rate, or its channel to diagnose is missing or ambiguous.
        """
        parts, classes, unusable = [], [], []
        try:
            for part in self._iterate_windows(signal):
                if isinstance(part, str):
                    unusable.append(part)
                else:
                    classes += self._predict_classes(part).tolist()
                    parts.append(replace(part, inputs={}))  # the features are no longer needed
        except UnusableRecordingError as error:
            return Verdict.of(
                UNDECIDED, f"{self.card.method}: {error}", reason_code="model_mismatch"
            )
        windows = join_windows(parts)
        labels = [self.card.labels[index] if index >= 0 else UNDECIDED for index in classes]
        abstention = self._describe_abstention(windows, classes)
        verdict = aggregate_predictions(
            labels, self.pipeline.machine, windows.rejected_count, unusable, abstention
        )
        return replace(
            verdict,
            reason=f"{self.card.method}: {verdict.reason}",
            rpm=windows.speed,
            turns=int(windows.revolutions + 1e-6) if windows.speed else None,
            evidence=[
                *zip(windows.starts_s.tolist(), windows.stops_s.tolist(), labels, strict=True)
            ],
        )

    def project(self, signal: Signal) -> Float64Array:
        """Project each window into the space in which the model separates its classes.

        Parameters
        ----------
        signal : Recording, finite Source, or the result of `scenarios.training.examples`

        Returns
        -------
        ndarray, windows × 2 or 3
            It has no rows if the model does not apply to the signal.
        """
        project, parameters = self.pipeline.project, self._get_parameters(self.card.inputs[0])
        points = [project(parameters, parameters["probes"])[:0]]
        with suppress(UnusableRecordingError):
            parts = (p for p in self._iterate_windows(signal) if not isinstance(p, str) and len(p))
            for part in parts:
                name = self._match_inputs(part)[0]
                points.append(project(self._get_parameters(name), part.inputs[name]))
        return np.concatenate(points)

    def partial_fit(self, signal: Recording | LabelledWindows, label: str | None = None) -> Self:
        """Learn from one more labelled signal, in place and in bounded storage.

        Parameters
        ----------
        signal : Recording, or the result of `scenarios.training.examples`
            If a recording's ground truth says when faults acted, only those windows get `label`.
        label : str
            The label of a Recording. Omit it for examples, whose windows have labels.

        Returns
        -------
        Model
            This model. `card.online` counts its errors on the windows before it learned them.

        Raises
        ------
        InputError
            If the method cannot learn online, or the signal is of another machine, has no valid
            window, or has a label that is not in `card.labels`. The model is then unchanged.
        """
        self.check_updatable()
        if isinstance(signal, LabelledWindows) != (label is None):
            message = "label is required for a Recording, and not accepted for examples"
            raise InputError(f"{message}; got label={label!r} and a {type(signal).__name__}")
        updated, reasons = self, []
        for part in self._iterate_windows(signal):
            if isinstance(part, str):
                reasons.append(part)
            elif len(part):
                if isinstance(signal, LabelledWindows):
                    labels = signal.labels
                else:
                    bounds_s = part.starts_s, part.stops_s
                    labels = label_windows(signal.truth, normalise_label(str(label)), *bounds_s)
                updated = updated._learn_windows(part, labels.tolist())
        if updated is self:
            reason, *_ = *reasons, "no complete window is free of clipping, gaps and NaN"
            raise InputError(f"cannot be trained on: {reason}")
        self.card = updated.card.model_copy(update={"recordings": self.card.recordings + 1})
        self.arrays = updated.arrays
        return self

    def check_updatable(self) -> None:
        """Check that the method supports `partial_fit`.

        Raises
        ------
        InputError
            If it does not.
        """
        if self.pipeline.partial_fit is None:
            names = " or ".join(name for name in METHODS if METHODS.load(name).partial_fit)
            raise InputError(
                f"method {self.card.method!r} cannot learn online; train it again on all "
                f"recordings, or update a model of {names}"
            )

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the model as one file of plain arrays and JSON.

        Parameters
        ----------
        path : path-like
        overwrite : bool
            Whether to replace an existing file.

        Raises
        ------
        InputError
            If `path` exists and `overwrite` is False.
        """
        write_model(path, self.card, self.arrays, overwrite)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a saved model, and verify it on the training windows that it stores as a self-test.

        Parameters
        ----------
        path : path-like

        Returns
        -------
        Model

        Raises
        ------
        InputError
            If the file is not a model, fails its self-test, or names a method not in `METHODS`.
        """
        model = cls(*read_model(path))
        try:
            predict, classes = model.pipeline.predict, model.arrays["classes"]
            if model.arrays["landmarks"].shape[:-1] != classes.shape:
                raise ValueError("the members landmarks and classes differ in length")
            for parameters in map(model._get_parameters, model.card.inputs):
                predictions = predict(parameters, parameters["probes"])
                if not np.array_equal(predictions, parameters["answers"]):
                    raise ValueError("its self-test predictions differ from those at training")
            for name, score in model.card.held_out.items():
                point_count = len(model._get_parameters(name)["points"])
                if point_count != len(classes) or {*score.min_confidence} != {*model.card.labels}:
                    raise ValueError("its calibration does not match its labels")
            if classes.max() + 1 != len(model.card.labels):
                raise ValueError("its labels do not match its classes")
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"not a usable model: {error}", path=path) from None
        return model

    def _learn_windows(self, windows: WindowFeatures, labels: list[str]) -> Self:
        """Return a copy of this model that has been tested on `windows`, and then trained."""
        if unknown := ", ".join(sorted({*labels} - {*self.card.labels})):
            raise InputError(
                f"the model's labels are {', '.join(self.card.labels)}, not {unknown}; "
                "to add a label, train the model again"
            )
        classes = np.array([self.card.labels.index(label) for label in labels])
        predictions = self._predict_classes(windows)
        parameters = {name: self._get_parameters(name) for name in self.card.inputs}
        arrays = update_parameters(self.pipeline, self.arrays, parameters, windows, classes)
        card = update_card(self.card, arrays["classes"], windows.rpm, classes, predictions)
        return replace(self, card=card, arrays=arrays)

    def _iterate_windows(self, signal: Signal) -> Iterator[WindowFeatures | str]:
        """Check that the model applies to the machine, then yield as `iterate_windows` does."""
        card, expected, machine = self.card, self.pipeline.machine, signal.nameplate.machine
        if machine not in (None, expected):
            raise UnusableRecordingError(f"the model is for machine {expected!r}, not {machine!r}")
        signature = self.pipeline.get_signature(signal.nameplate)
        if card.signatures and not any(
            all(trained.get(key, value) == value for key, value in signature.items())
            for trained in card.signatures
        ):
            known, actual = " and ".join(card.machines), format_signature(signature)
            raise UnusableRecordingError(f"the model was trained on {known}, not on {actual}")
        if not isinstance(signal, LabelledWindows):
            return iterate_windows(signal, self._extract_windows)
        if signal.method != card.method:
            raise InputError(f"the examples are for {signal.method}, not {card.method}")
        return iter([signal.windows, *signal.unusable])

    def _extract_windows(self, block: Recording) -> WindowFeatures:
        """Extract features, under the training nameplate if `block` has only its channel names."""
        trained = self.card.nameplate
        channels = {*trained.channel, *trained.channel_keys.values()}
        if channels and channels <= set(block.channels) and not block.nameplate.machine:
            block = replace(block, nameplate=trained.updated(block.nameplate))
        return self.pipeline.extract_windows(block)

    def _get_parameters(self, input_name: str) -> NamedArrays:
        """Return the fitted parameters of one of `card.inputs`."""
        prefix = f"{self.card.inputs.index(input_name)}/"
        return {k.removeprefix(prefix): v for k, v in self.arrays.items() if k.startswith(prefix)}

    def _match_inputs(self, windows: WindowFeatures) -> list[str]:
        """Return the names of the fitted inputs that `windows` has too."""
        if not (shared := [name for name in self.card.inputs if name in windows.inputs]):
            known, actual = " or ".join(self.card.inputs), " or ".join(windows.inputs)
            raise UnusableRecordingError(f"the model was trained on {known}, not on {actual}")
        return shared

    def _predict_classes(self, windows: WindowFeatures) -> IntArray:
        """Classify each window by the first input that passes the novelty and confidence tests."""
        result = np.full(len(windows), ABSTAIN)
        for name in self._match_inputs(windows) if len(windows) else ():
            arguments = self.pipeline, self._get_parameters(name), self.arrays, windows.inputs[name]
            classes = predict_windows(*arguments, windows.novelty_features)
            if score := self.card.held_out.get(name):
                thresholds = np.array([score.min_confidence[label] for label in self.card.labels])
                is_uncertain = ~(compute_confidence(*arguments, classes) >= thresholds[classes])
                codes = np.where(thresholds < UNREACHABLE_CONFIDENCE, LOW_CONFIDENCE, WITHHELD)
                classes = np.where(is_uncertain & (classes >= 0), codes[classes], classes)
            result = np.where(result == ABSTAIN, classes, result)
        return np.where(self._flag_untrained_speeds(windows), ABSTAIN, result)

    def _describe_abstention(self, windows: WindowFeatures, classes: list[int]) -> tuple[str, str]:
        """Return the reason code and the phrase for the main cause of abstention."""
        if self.card.rpm and len(rpm := windows.rpm[self._flag_untrained_speeds(windows)]):
            (low, high), median = self.card.rpm, np.median(rpm)
            speeds = f"whose speeds were {low:.0f} to {high:.0f} rpm, not {median:.0f}"
            return "untrained_speed", f"unlike the training data, {speeds}"
        if WITHHELD in classes:
            return "low_confidence", "without a known fault, which this model cannot take as a pass"
        if classes.count(LOW_CONFIDENCE) > classes.count(ABSTAIN):
            return "low_confidence", "below the confidence calibrated on held-out specimens"
        return "unlike_training_data", "unlike the training data"

    def _flag_untrained_speeds(self, windows: WindowFeatures) -> BoolArray:
        """Flag the windows whose speed is too far outside the training range."""
        (low, high), ratio = self.card.rpm or (0.0, math.inf), self.pipeline.max_speed_ratio
        return (windows.rpm < low / ratio) | (windows.rpm > high * ratio)
