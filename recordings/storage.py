"""Read, stream, describe, write and convert recordings in any registered format."""

import json
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from evrig_core.errors import InputError, add_error_context
from evrig_core.filesystem import PathLike, check_output_is_not_input, write_atomically
from recordings.channels import Channel, Edges, Sampled, iterate_chunks
from recordings.formats import FormatWarning, find_writer
from recordings.formats.reader import FileSource
from recordings.metadata import encode_json
from recordings.nameplate import Nameplate
from recordings.recording import Recording, select_channels
from recordings.source import Source
lazy from recordings.spool import spool_blocks


def read(
    path: PathLike, *, rate_hz: float | None = None, nameplate: Nameplate | None = None
) -> Recording:
    """Load a file into memory.

    Parameters
    ----------
    path : path-like
        A file in any registered format, which is detected from its content.
    rate_hz : float, optional
        Sample rate [Hz] of the channels for which the file states none.
    nameplate : Nameplate, optional
        Keys that replace those stored in the file. Its sensitivities are applied.

    Returns
    -------
    Recording

    Raises
    ------
    InputError
        If the file is missing, damaged, unsupported or too large, or contradicts `rate_hz`.
    """
    with FileSource(path, rate_hz, nameplate) as source:
        return source.read_all()


def stream(
    path: PathLike, *, rate_hz: float | None = None, nameplate: Nameplate | None = None
) -> Source:
    """Open a file for reading block by block, with little of it in memory.

    Parameters
    ----------
    path, rate_hz, nameplate
        As for `read`.

    Returns
    -------
    Source
        Use it in a `with` statement, which closes the file.

    Raises
    ------
    InputError
        If the file is missing, damaged or unsupported, or contradicts `rate_hz`.
    """
    return FileSource(path, rate_hz, nameplate)


def describe(
    path: PathLike, rate_hz: float | None = None, nameplate: Nameplate | None = None
) -> dict[str, Any]:
    """Summarise a file, as `evrig info --json` does.

    Parameters
    ----------
    path, rate_hz, nameplate
        As for `read`.

    Returns
    -------
    dict
        JSON values, with None for a number that does not exist: `file`, `format` and `channels`,
        and `start_s`, `seconds`, `marks`, `nameplate`, `label` and `provenance` if the file has
        them. Each channel has `name`, `kind` (`sampled`, `uneven` or `edges`), `unit`, `samples`,
        `rate_hz`, `first_value` and `rms` (of the finite samples, mean included).

    Raises
    ------
    InputError
        As for `stream`.
    """
    with FileSource(path, rate_hz, nameplate) as source:
        recording = source.recording
        rms = _compute_rms(recording.sampled_channels)
        channels = [_describe_channel(n, c, rms.get(n)) for n, c in recording.channels.items()]
    summary: dict[str, Any] = {"file": str(path), "format": source.format, "channels": channels}
    if recording.seconds > 0:
        summary |= {"start_s": float(recording.start_s), "seconds": float(recording.seconds)}
    optional = {
        "marks": [mark._asdict() for mark in recording.marks],
        "nameplate": recording.nameplate.model_dump(mode="json", exclude_unset=True),
        "label": recording.truth and recording.truth.label,
        "provenance": recording.provenance,
    }
    text = encode_json(summary | {key: value for key, value in optional.items() if value})
    return dict(json.loads(text, parse_constant=lambda _: None))


def _describe_channel(name: str, channel: Channel, rms: float | None) -> dict[str, Any]:
    """Return one entry of the `channels` list of `describe`."""
    if isinstance(channel, Edges):
        kind, channel = "edges", Sampled(channel.times_s, unit="s")
    else:
        kind = "sampled" if channel.stamps_s is None else "uneven"
    return {
        "name": name,
        "kind": kind,
        "unit": channel.unit,
        "samples": len(channel),
        "rate_hz": channel.rate_hz,
        "first_value": float(channel.values[0]) if len(channel) else None,
        "rms": rms,
    }


def _compute_rms(channels: dict[str, Sampled]) -> dict[str, float]:
    """Return the RMS of each channel that has finite samples."""
    sums, counts = dict.fromkeys(channels, 0.0), dict.fromkeys(channels, 0)
    # Chunks are the outer loop, because some formats interleave the channels.
    for chunk in iterate_chunks(max(map(len, channels.values()), default=0)):
        for name, channel in channels.items():
            with np.errstate(all="ignore"):
                values = np.asarray(channel.values[chunk], np.float64)
                if not math.isfinite(total := float(values @ values)):
                    values = values[np.isfinite(values)]
                    total = float(values @ values)
            sums[name] += total
            counts[name] += values.size
    return {name: math.sqrt(sums[name] / count) for name, count in counts.items() if count}


def write(
    recording: Recording | Iterable[Recording], path: PathLike, *, overwrite: bool = False
) -> None:
    """Write a recording atomically.

    Parameters
    ----------
    recording : Recording or iterable of Recording
        A recording or its consecutive blocks, which are buffered on disk.
    path : path-like
        Output file. Its suffix selects the format.
    overwrite : bool, optional
        Whether an existing file may be replaced.

    Raises
    ------
    InputError
        If `path` exists or has an unknown suffix, or the format cannot store a channel.

    Warns
    -----
    FormatWarning
        If the format cannot store some metadata.
    """
    _save_atomically(find_writer(path), recording, path, overwrite)


def convert(
    source_path: PathLike,
    out_path: PathLike,
    *,
    rate_hz: float | None = None,
    nameplate: Nameplate | None = None,
    channels: Sequence[str] | None = None,
    overwrite: bool = False,
) -> None:
    """Convert a file to another format.

    Parameters
    ----------
    source_path, out_path : path-like
        Input and output file. The suffix of `out_path` selects the format.
    rate_hz, nameplate
        As for `read`.
    channels : sequence of str, optional
        Names of the channels to write. By default, all.
    overwrite : bool, optional
        Whether an existing `out_path` may be replaced.

    Raises
    ------
    InputError
        As for `stream` and `write`, or if a channel is absent or the paths name one file.
    """
    save = find_writer(out_path)
    with FileSource(source_path, rate_hz, nameplate) as source:
        check_output_is_not_input(out_path, [source_path])
        with source.translate_errors():
            recording = select_channels(source.recording, channels or list(source.recording))
        _save_atomically(save, recording, out_path, overwrite)


def _save_atomically(
    save: Callable[[Recording, Path], Sequence[str]],
    recording: Recording | Iterable[Recording],
    path: PathLike,
    overwrite: bool,
) -> None:
    """Write `recording` with the format function `save`, and issue the warnings that it returns."""
    with write_atomically(path, overwrite=overwrite) as temporary_path, ExitStack() as stack:
        if not isinstance(recording, Recording):
            recording = spool_blocks(recording, temporary_path.parent, stack)
        if not recording.channels:
            raise InputError(f"{path}: there is no channel to write")
        try:
            with add_error_context(f"cannot write {path}"):
                messages = save(recording, temporary_path)
        except (RuntimeError, AssertionError, PermissionError) as error:
            # HDF5 and libsndfile discard errno. Another write raises the underlying OSError.
            with temporary_path.open("ab") as file:
                file.write(bytes(1 << 22))
            raise OSError(f"cannot write {path}: {error}") from error
    for message in messages or ():
        warnings.warn(f"{path}: {message}", FormatWarning, stacklevel=3)
