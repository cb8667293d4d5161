"""WAV, W64 and FLAC files, through libsndfile. evrig's WAV has its metadata in an extra chunk."""

import base64
import json
import os
import re
import struct
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import soundfile

from evrig_core.arrays import Float64Array, FloatArray
from evrig_core.errors import InputError
from recordings.channels import (
    CHUNK_SIZE,
    Channel,
    Edges,
    LazyArray,
    Mark,
    Sampled,
    count_samples_before,
    iterate_chunks,
)
from recordings.formats import FileFormat, ReadContext
from recordings.metadata import decode_metadata, encode_json, encode_metadata
from recordings.recording import Recording
lazy from recordings.formats.quality import find_marks

METADATA_CHUNK_ID = b"evrg"
UNKNOWN_SIZE = 0xFFFFFFFF  # RF64 stores the size elsewhere, and a pipe cannot be rewound to set it
MAX_RIFF_BYTES = 4_000_000_000
MAX_RIFF_CHUNKS = 1000
MAX_TRACKS = 1024
MIN_SAMPLES_PER_PULSE = 4
EDGES_RATE_HZ = 192_000  # of a recording that has only edges


def load_wav(path: Path, context: ReadContext) -> Recording:
    """Open a WAV file. Its samples are read on demand."""
    return _load_audio(path, context, json.loads(_read_metadata_chunk(path) or "{}"))


def load_w64(path: Path, context: ReadContext) -> Recording:
    """Open a Sony Wave64 file. Reject a truncated one, which libsndfile would shorten."""
    with path.open("rb") as file:
        stated_size, size = int.from_bytes(file.read(24)[16:], "little"), path.stat().st_size
    if stated_size > size + 8:  # the size may include padding to 8 bytes
        raise InputError(f"truncated: it has {size:,} of {stated_size:,} bytes")
    return _load_audio(path, context, {})


def _load_audio(path: Path, context: ReadContext, fields: dict[str, Any]) -> Recording:
    """Open a file through libsndfile, and apply the `fields` of evrig's chunk."""
    descriptor = context.stack.enter_context(path.open("rb")).fileno()
    try:
        file = context.stack.enter_context(soundfile.SoundFile(descriptor, closefd=False))
    except soundfile.LibsndfileError as error:
        raise InputError(f"cannot read this audio file: {error.error_string}") from None
    dtype = "float64" if file.subtype in ("DOUBLE", "PCM_32") else "float32"

    @lru_cache(maxsize=1)  # each channel requests the same frames in turn
    def read_frames(start: int, stop: int) -> NDArray[Any]:
        file.seek(start)
        frames: NDArray[Any] = file.read(stop - start, dtype, always_2d=True)
        if len(frames) < stop - start:
            raise InputError("truncated while it was being read")
        return frames

    def read_track(index: int, start: int, stop: int) -> NDArray[Any]:
        return np.ascontiguousarray(read_frames(start, stop)[:, index])

    tracks = [LazyArray(file.frames, partial(read_track, index)) for index in range(file.channels)]
    # An audio editor may keep the chunk while it changes the samples.
    if fields.get("shape") != [file.frames, file.channels, file.samplerate]:
        rate_hz = float(file.samplerate)
        sampled = {f"column {n}": Sampled(track, rate_hz) for n, track in enumerate(tracks, 1)}
        return Recording(sampled, marks=tuple(_find_clipping(file, sampled)))
    metadata = Recording({}, **decode_metadata(fields))
    rate_hz, start_s = float(fields["rate_hz"]), float(fields["start_s"])
    channels: dict[str, Channel] = {
        name: Edges(np.frombuffer(base64.b64decode(entry["edges"]), "<f8").copy())
        if "edges" in entry
        else Sampled(tracks[entry["track"]], rate_hz, str(entry["unit"]), start_s)
        for name, entry in fields["channels"].items()
    }
    return replace(metadata, channels=channels)


def _find_clipping(file: soundfile.SoundFile, channels: dict[str, Sampled]) -> Iterator[Mark]:
    """Yield the runs at full scale in an integer file. A normalised file has only single peaks."""
    if not (match := re.fullmatch(r"PCM_[SU]?(\d+)", file.subtype)):
        return
    limit = 1 - 2.0 ** (1 - int(match[1]))
    # Reading 16-bit integers is the fastest way to exclude clipping.
    blocks = file.blocks(CHUNK_SIZE, dtype="int16")
    if all(
        max(int(block.max()), -int(block.min())) < min(limit * 32768, 32767) for block in blocks
    ):
        return
    for name, channel in channels.items():
        yield from find_marks("clipped", name, channel, partial(_find_clipped_samples, limit))


def _find_clipped_samples(limit: float, values: NDArray[Any]) -> NDArray[np.bool_]:
    """Return which `values` are in a run of three or more equal samples at ±`limit`."""
    mask = np.zeros(values.size, bool)
    is_start = (
        (np.abs(values[2:]) >= limit) & (values[2:] == values[1:-1]) & (values[2:] == values[:-2])
    )
    for offset in range(3):
        mask[offset : offset + is_start.size] |= is_start
    return mask


def _read_metadata_chunk(path: Path) -> bytes | None:
    """Return evrig's chunk, if any. Reject a truncated file, which libsndfile would shorten."""
    size = path.stat().st_size
    with path.open("rb") as file:
        byte_order = ">" if file.read(4) == b"RIFX" else "<"
        (riff_size,) = struct.unpack(f"{byte_order}I", file.read(4))
        offset, rf64_data_size, has_data = 12, None, False
        for _ in range(MAX_RIFF_CHUNKS):
            file.seek(offset)
            if len(header := file.read(8)) < 8:
                break
            chunk_id, length = struct.unpack(f"{byte_order}4sI", header)
            if chunk_id == b"ds64":
                riff_size, rf64_data_size = struct.unpack("<QQ", file.read(16))
            if chunk_id == b"data" and length == UNKNOWN_SIZE:
                length = size - offset - 8 if rf64_data_size is None else rf64_data_size
            elif chunk_id == b"data" and offset + 8 + length > size and _is_placeholder(length):
                return None
            if chunk_id in (b"data", METADATA_CHUNK_ID) and offset + 8 + length > size:
                raise InputError(f"truncated: it has {size:,} of {offset + 8 + length:,} bytes")
            if chunk_id == METADATA_CHUNK_ID:
                return file.read(length)
            has_data |= chunk_id == b"data"
            offset += 8 + length + length % 2
    # Some writers include the first 8 bytes in the size.
    if not has_data or (riff_size != UNKNOWN_SIZE and riff_size > size):
        raise InputError(f"truncated or damaged: it has {size:,} of {riff_size + 8:,} bytes")
    return None


def _is_placeholder(length: int) -> bool:
    """Return whether a data length is a maximum that SoX or arecord writes to a pipe."""
    return 0x7FFF0000 <= length <= 0x80000000 or length >= 0xFFFF0000


def save_wav(recording: Recording, path: Path) -> list[str]:
    """Write 32-bit floats in physical units, and return warnings.

    Edges are stored exactly in evrig's chunk, and as a pulse track if the sample rate permits.
    """
    size, rate_hz, start_s = _get_common_time_base(recording)
    if not 1 <= round(rate_hz) < 2**31:
        raise InputError(f"WAV cannot store a rate of {rate_hz:g} Hz; write .nc, .csv or .mat")
    messages = []
    if abs(round(rate_hz) / rate_hz - 1) > 1e-5:
        messages.append(f"other programs will read {rate_hz:.9g} Hz as {round(rate_hz)} Hz")
    tracks: list[FloatArray] = []
    entries: dict[str, dict[str, Any]] = {}
    for name, channel in recording.channels.items():
        if isinstance(channel, Sampled):
            entries[name] = {"track": len(tracks), "unit": channel.unit}
            tracks.append(channel.values)
            continue
        entries[name] = {"edges": base64.b64encode(channel.times_s.astype("<f8").data).decode()}
        if np.diff(channel.times_s).min(initial=np.inf) * rate_hz < MIN_SAMPLES_PER_PULSE:
            messages.append(
                f"only evrig will see {name}: its edges are too close for a pulse track"
            )
        else:
            edge_positions = (channel.times_s - start_s) * rate_hz
            tracks.append(LazyArray(size, partial(_render_pulses, edge_positions)))
    if not 0 < len(tracks) <= MAX_TRACKS or not size:
        raise InputError(f"WAV needs samples, in 1 to {MAX_TRACKS} channels; write .nc or .mat")
    shape = [size, len(tracks), round(rate_hz)]
    fields = {"shape": shape, "rate_hz": rate_hz, "start_s": start_s, "channels": entries}
    text = encode_json(encode_metadata(recording) | fields).encode()
    text += b" " * (len(text) % 2)
    is_rf64 = 4 * size * len(tracks) + len(text) > MAX_RIFF_BYTES
    kind = "RF64" if is_rf64 else "WAV"
    target = str(path) if sys.platform == "win32" else os.fsencode(path)  # which may not be UTF-8
    with soundfile.SoundFile(
        target, "w", round(rate_hz), len(tracks), "FLOAT", format=kind
    ) as file:
        for chunk in iterate_chunks(size):
            file.write(_interleave_tracks([track[chunk] for track in tracks]))
    with path.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        file.write(struct.pack("<4sI", METADATA_CHUNK_ID, len(text)) + text)
        riff_size = file.tell() - 8
        file.seek(20 if is_rf64 else 4)
        file.write(struct.pack("<Q" if is_rf64 else "<I", riff_size))
    return messages


def _interleave_tracks(tracks: list[NDArray[Any]]) -> NDArray[np.float32]:
    """Return frames of shape (sample_count, track_count)."""
    try:
        with np.errstate(over="raise"):
            return np.stack(tracks, axis=1, dtype=np.float32)
    except FloatingPointError:
        raise InputError("a value overflows 32-bit floats; write .nc, .csv or .mat") from None


def _get_common_time_base(recording: Recording) -> tuple[int, float, float]:
    """Return the sample count, rate [Hz] and start [s] that all sampled channels must share."""
    names: dict[tuple[int, float, float], str] = {}
    for name, channel in recording.sampled_channels.items():
        if len(names) > 1:
            break
        if channel.rate_hz is None:
            reason = "has uneven timestamps" if channel.has_time_base else "has no sample rate"
            raise InputError(
                f"WAV needs a rate, but {name} {reason}; write .csv, or specify rate_hz",
                parameters=("rate_hz",),
            )
        names.setdefault((len(channel), channel.rate_hz, channel.start_s), name)
    if len(names) > 1:
        first, second, *_ = (
            f"{name} has {size:,} samples at {rate_hz:g} Hz from {start_s:g} s"
            for (size, rate_hz, start_s), name in names.items()
        )
        raise InputError(
            f"WAV stores one rate and length, but {first} and {second}; "
            "write .nc, .csv or .mat, or specify channels",
            parameters=("channels",),
        )
    size = count_samples_before(recording.seconds, EDGES_RATE_HZ) + 2
    return next(iter(names), (size, EDGES_RATE_HZ, float(recording.start_s)))


def _render_pulses(edge_positions: Float64Array, start: int, stop: int) -> Float64Array:
    """Render edges as two-sample ramps, whose interpolated crossings of 0.5 are the edge times."""
    first, last = np.searchsorted(edge_positions, [start, stop])
    rises = edge_positions[max(first - 2, 0) : last + 3]
    if not rises.size:
        return np.zeros(stop - start)
    last_period = rises[-1] - rises[-2] if rises.size > 1 else 2 * MIN_SAMPLES_PER_PULSE
    falls = rises + np.diff(rises, append=rises[-1] + last_period) / 2
    corners = np.c_[rises - 1, rises + 1, falls - 1, falls + 1].ravel()
    levels = np.tile([0.0, 1, 1, 0], rises.size)
    return np.asarray(np.interp(np.arange(start, stop), corners, levels))


FORMAT = FileFormat(
    name="WAV",
    load=load_wav,
    signature=rb"(RIFF|RIFX|RF64)....WAVE",
    suffixes=(".wav",),
    save=save_wav,
)
W64_FORMAT = FileFormat(name="W64", load=load_w64, signature=rb"riff\x2e\x91", suffixes=(".w64",))
FLAC_FORMAT = FileFormat(
    name="FLAC", load=partial(_load_audio, fields={}), signature=rb"fLaC", suffixes=(".flac",)
)
