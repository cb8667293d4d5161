"""The features of a recording's analysis windows, as every trainable method returns them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from diagnosis.verdict import Speed
from evrig_core.arrays import BoolArray, Float64Array
from evrig_core.errors import InputError
from recordings.channels import Channel, Sampled
from recordings.recording import Recording

type NamedArrays = Mapping[str, NDArray[Any]]

_PER_WINDOW_FIELDS = ("starts_s", "stops_s", "rpm", "novelty_features")


class UnusableRecordingError(InputError):
    """A method cannot extract windows from a recording. A model's verdict is then `undecided`."""


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class WindowFeatures:
    """A method's features of the n valid windows of a recording. Indexing selects windows.

    Parameters
    ----------
    inputs : mapping of str to ndarray, n × ...
        Features by the name of their source, such as "vibration in m/s²", most informative first.
        A model fits every input that all training recordings have, and classifies each window by
        the first that gives a prediction. The names are stored in model files.
    starts_s, stops_s : ndarray, n
        Bounds of each window [s], in time order.
    rpm : ndarray, n, optional
        Shaft speed in each window [rpm]; NaN where unknown.
    novelty_features : ndarray, n × m, optional
        Coordinates for the out-of-distribution test; see `MethodPipeline.max_novelty_distance`.
    speed : Speed, optional
        Shaft speed over the recording.
    revolutions : float
        Shaft revolutions in the recording.
    rejected_count : int
        Number of windows that were excluded as invalid.
    """

    inputs: NamedArrays
    starts_s: Float64Array
    stops_s: Float64Array
    rpm: Float64Array = field(default_factory=lambda: np.array(np.nan))
    novelty_features: Float64Array = field(default_factory=lambda: np.empty(0))
    speed: Speed | None = None
    revolutions: float = 0.0
    rejected_count: int = 0

    def __post_init__(self) -> None:
        for name in _PER_WINDOW_FIELDS:
            values = np.asarray(getattr(self, name), dtype=np.float64)
            columns = values.shape[-1:] if name == "novelty_features" else ()
            object.__setattr__(self, name, np.broadcast_to(values, (len(self), *columns)))

    def __len__(self) -> int:
        return len(self.starts_s)

    def __getitem__(self, rows: Any) -> WindowFeatures:
        inputs = {name: features[rows] for name, features in self.inputs.items()}
        return replace(
            self, inputs=inputs, **{n: getattr(self, n)[rows] for n in _PER_WINDOW_FIELDS}
        )


def join_windows(parts: Sequence[WindowFeatures]) -> WindowFeatures:
    """Concatenate the windows of several segments, keeping the inputs that all of them have."""
    if not parts:
        return WindowFeatures(inputs={}, starts_s=np.empty(0), stops_s=np.empty(0))
    shared = [name for name in parts[0].inputs if all(name in part.inputs for part in parts)]
    speed, revolutions = None, 0.0
    if rows := [
        (*part.speed, part.revolutions) for part in parts if part.speed and part.revolutions
    ]:
        minima, means, maxima, counts = np.transpose(rows)
        revolutions = float(counts.sum())
        speed = Speed(*map(float, (minima.min(), revolutions / sum(counts / means), maxima.max())))
    return WindowFeatures(
        inputs={name: np.concatenate([part.inputs[name] for part in parts]) for name in shared},
        speed=speed,
        revolutions=revolutions,
        rejected_count=sum(part.rejected_count for part in parts),
        **{name: np.concatenate([getattr(p, name) for p in parts]) for name in _PER_WINDOW_FIELDS},
    )


def flag_invalid_windows(
    recording: Recording, channels: Sequence[str], starts_s: Float64Array, stops_s: Float64Array
) -> BoolArray:
    """Flag the windows that overlap a gap or a clipped interval in one of `channels`."""
    is_invalid = np.zeros(len(starts_s), dtype=np.bool_)
    for mark in recording.marks:
        if mark.channel is None or mark.channel in channels:
            first = np.searchsorted(stops_s, mark.start_s, side="right")
            is_invalid[first : np.searchsorted(starts_s, mark.stop_s)] = True
    return is_invalid


def check_time_base(name: str, channel: Channel) -> None:
    """Reject a channel with neither a rate nor timestamps: that is bad input, not a bad signal."""
    if isinstance(channel, Sampled) and channel.rate_hz is None and channel.stamps_s is None:
        raise InputError(f"{name} has no sample rate; specify rate_hz", parameters=("rate_hz",))
