"""MethodPipeline: what a trainable method supplies to be trained, saved and applied."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diagnosis.features.windows import NamedArrays, UnusableRecordingError, WindowFeatures
from evrig_core.arrays import Float64Array, IntArray
from recordings.nameplate import Nameplate
from recordings.recording import Recording, join
from recordings.source import Replay, Source

type FitFunction = Callable[[Any, IntArray, IntArray, int, Sequence[str]], NamedArrays]
type MachineSignature = Mapping[str, int | str]

ABSTAIN = -1  # the class index of a window without a prediction
BLOCK_S = 32.0  # signal passed to `extract_windows` at once, which bounds the memory


@dataclass(frozen=True, slots=True, kw_only=True)
class MethodPipeline:
    """A trainable method: feature extraction, fitting and prediction.

    Register an instance under the entry-point group `evrig.methods`. `train`, `evaluate` and
    `Model` then accept the entry point's name.

    Parameters
    ----------
    machine : str
        The machine type that the method applies to, as in `Nameplate.machine`.
    extract_windows : callable
        ``extract_windows(recording)`` returns the `WindowFeatures` of a block of at most 48 s, or
        raises `UnusableRecordingError`.
    fit : callable
        ``fit(features, classes, groups, seed, labels)`` returns a dict of numeric arrays, which is
        all that a model stores. `features` is n × ...; `classes` and `groups` are n class indices
        and n specimen indices; `labels` names each class. It is also called on subsets, to measure
        the held-out error. The keys "probes", "answers" and "points" are reserved.
    predict : callable
        ``predict(parameters, features)`` returns n class indices, with −1 to abstain. `parameters`
        is the result of `fit`. It must be deterministic.
    project : callable, optional
        ``project(parameters, features)`` returns n × 2 or n × 3 coordinates to plot. By default
        these are the first three features.
    compute_confidence : callable, optional
        ``compute_confidence(parameters, features)`` returns n values from 0 to 1, on which training
        calibrates abstention. By default they come from distances in the space of `project`.
    fit_fold : callable, optional
        A faster approximation of `fit`, for measuring the held-out error.
    partial_fit : callable, optional
        ``partial_fit(parameters, features, classes)`` returns the parameters that change by
        learning from further windows, in bounded storage. It must not modify `parameters`.
    get_signature : callable, optional
        ``get_signature(nameplate)`` returns the machine's properties on which a model depends, as
        a dict of int or str that omits unknown ones. A model is `undecided` on a machine unless it
        agrees with a training machine on every key that both have.
    max_novelty_distance : float
        A model abstains on a window whose `novelty_features` are further than this from those of
        every training window of the predicted class.
    max_speed_ratio : float
        A model abstains on a window whose speed is beyond the training range by this factor.
    max_windows_per_class : int
        Training uses a random subset of this size of a larger class.
    """

    machine: str
    extract_windows: Callable[[Recording], WindowFeatures]
    fit: FitFunction
    predict: Callable[[NamedArrays, Any], IntArray]
    project: Callable[[NamedArrays, Any], Float64Array] = lambda _, x: x.reshape(len(x), -1)[:, :3]
    compute_confidence: Callable[[NamedArrays, Any], Float64Array] | None = None
    fit_fold: FitFunction | None = None
    partial_fit: Callable[[NamedArrays, Any, IntArray], NamedArrays] | None = None
    get_signature: Callable[[Nameplate], MachineSignature] = lambda _: {}
    max_novelty_distance: float = math.inf
    max_speed_ratio: float = 1.25
    max_windows_per_class: int = 400


@dataclass(frozen=True, slots=True, eq=False)
class LabelledWindows:
    """The windows of one recording with their labels: all that training needs of it.

    Attributes
    ----------
    method : str
        The method that extracted the features.
    windows : WindowFeatures
    labels : ndarray of str
        One label per window.
    nameplate : Nameplate
    unusable : tuple of str
        The reason for each block of the recording that gave no window.
    """

    method: str
    windows: WindowFeatures
    labels: NDArray[np.str_]
    nameplate: Nameplate
    unusable: tuple[str, ...] = ()


def iterate_windows(
    signal: Recording | Source, extract_windows: Callable[[Recording], WindowFeatures]
) -> Iterator[WindowFeatures | str]:
    """Yield the windows of each block of `signal`, or the reason why the block is unusable."""
    for block in _iterate_blocks(signal):
        try:
            yield extract_windows(block.blind())
        except UnusableRecordingError as error:
            yield str(error)


def _iterate_blocks(signal: Recording | Source) -> Iterator[Recording]:
    """Yield blocks of `BLOCK_S`. A short remainder is joined to the last one."""
    if isinstance(signal, Recording) and signal.seconds <= BLOCK_S:
        yield signal
        return
    buffered = None
    for block in (Replay(signal) if isinstance(signal, Recording) else signal).blocks(BLOCK_S):
        if buffered is not None and block.seconds < BLOCK_S / 2:
            block = join([buffered, block])
        elif buffered is not None:
            yield buffered
        buffered = block
    if buffered is not None:
        yield buffered
