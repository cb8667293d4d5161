"""A manifest as arrays of windows, for a user's estimator."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diagnosis.features.raw_windows import (
    describe_windows,
    extract_time_windows,
    has_engine_cycles,
    select_uniform_channels,
)
from diagnosis.features.tensors import PAPER_POINT_COUNT, engine_cycles
from diagnosis.models.labels import label_windows
from evrig_core.arrays import Float32Array
from evrig_core.errors import InputError, add_error_context
from evrig_core.filesystem import PathLike
from recordings.manifest import Entry
from recordings.nameplate import Nameplate
from scenarios.datasets.labelled import get_groups, read_labelled_manifest
from scenarios.datasets.sessions import find_settled_windows

DEFAULT_WINDOW_S = 0.64


class FileWindows(NamedTuple):
    """The valid windows of one file (windows × channels × points), and their labels."""

    values: Float32Array
    labels: NDArray[np.str_]
    rejected_count: int
    machine: str | None
    metadata: dict[str, NDArray[Any]]


def load(
    manifest: PathLike,
    *,
    channels: Sequence[str] | None = None,
    window_s: float | None = None,
    points: int | None = None,
    group: str | None = None,
    rate_hz: float | None = None,
    nameplate: Nameplate | None = None,
    return_metadata: bool = False,
) -> tuple[Any, ...]:
    """Cut the files of a manifest into labelled windows, excluding gaps, clipping and NaN.

    An engine's window is one cycle of 501 points, from the firing top dead centre of cylinder 1.
    Any other window is 0.64 s, at the lowest sample rate in the manifest.

    Parameters
    ----------
    manifest : path-like
        A manifest with a `label` column, or a dataset's directory.
    channels : sequence of str, optional
        By default the vibration channels, or those of `diagnosis.engine_cycles`.
    window_s : float, optional
        Window length [s]. If given, an engine's recording is cut by time too.
    points : int, optional
        Resample each window to this many points.
    group : str, optional
        The column that `groups` holds. By default the specimen.
    rate_hz, nameplate : optional
        Sample rate [Hz] and nameplate keys, as for `recordings.read_manifest`.
    return_metadata : bool
        Also return `metadata`.

    Returns
    -------
    X : ndarray of float32, windows × channels × points
    y : ndarray of str
        The faults that acted in each window.
    groups : ndarray of str
    metadata : dict of str to ndarray
        One value per window: `start_s`, `stop_s`, `rpm`, and the means of the simulator's channels
        `load` [N] and `defect_size` [mm], all NaN where unknown; and, as text, each other column of
        the manifest.

    Raises
    ------
    InputError
        If the files differ in their channels or units, or none has a valid window.
    """
    entries = read_labelled_manifest(manifest, rate_hz=rate_hz, nameplate=nameplate)
    _, groups = get_groups(entries, group, manifest)
    files = list(iterate_windows(entries, channels, window_s, points, return_metadata))
    values, labels, *_ = zip(*files, strict=True)
    sizes = list(map(len, labels))
    result = np.concatenate(values), np.concatenate(labels), np.repeat(groups, sizes)
    if not return_metadata:
        return result
    columns = {k: np.repeat([e.columns[k] for e in entries], sizes) for k in entries[0].columns}
    measured = {k: np.concatenate([file.metadata[k] for file in files]) for k in files[0].metadata}
    # A channel that no file has must not hide a column of its name.
    return *result, columns | {
        k: v for k, v in measured.items() if k not in columns or np.isfinite(v).any()
    }


def iterate_windows(
    entries: Sequence[Entry],
    channels: Sequence[str] | None = None,
    window_s: float | None = None,
    points: int | None = None,
    return_metadata: bool = False,
) -> Iterator[FileWindows]:
    """Yield the windows of each entry. The parameters are those of `load`."""
    if not (window_s is None or window_s > 0) or not (points is None or points > 0):
        raise InputError(f"window_s and points must be above 0, got {window_s} and {points}")
    channels, headers = [channels] if isinstance(channels, str) else channels, []
    for entry in entries:
        with entry.stream() as source:
            headers.append(source.read(0))
    layouts = []  # the channel units (by time) or names (by angle) of each file
    if window_s or not all(map(has_engine_cycles, headers)):
        window_s, rates_hz = window_s or DEFAULT_WINDOW_S, []
        for entry, header in zip(entries, headers, strict=True):
            with add_error_context(entry.path):
                selected = select_uniform_channels(header, channels).values()
                layouts.append(tuple(channel.unit for channel in selected))
                if layouts[-1] != layouts[0] or not selected:
                    raise InputError(f"channel units are {layouts[-1]}, expected {layouts[0]}")
            rates_hz.append(max(channel.rate_hz or 0 for channel in selected))
        points = points or max(1, round(window_s * min(rates_hz)))
    points, has_valid_window = points or PAPER_POINT_COUNT, False
    for entry in entries:
        with add_error_context(entry.path):
            recording = entry.read()
            if window_s:
                values, starts_s, stops_s = extract_time_windows(
                    recording, channels, window_s, points
                )
            else:
                values, starts_s, stops_s, names = engine_cycles(recording, channels, points=points)
                layouts.append(names)
                if names != layouts[0]:
                    raise InputError(f"has channels {names}, not {layouts[0]}; specify channels")
        is_valid = np.isfinite(values).all(axis=(1, 2))
        rejected_count = int(np.sum(~is_valid))
        is_valid &= find_settled_windows(entry, starts_s, stops_s)
        has_valid_window |= bool(is_valid.any())
        labels = label_windows(recording.truth, str(entry.label), starts_s, stops_s)[is_valid]
        values = values[is_valid].astype(np.float32)
        bounds_s = starts_s[is_valid], stops_s[is_valid]
        metadata = describe_windows(recording, *bounds_s, not window_s) if return_metadata else {}
        yield FileWindows(values, labels, rejected_count, recording.nameplate.machine, metadata)
    if not has_valid_window:
        raise InputError(f"no recording has a complete, valid window, from {entries[0].path} on")
