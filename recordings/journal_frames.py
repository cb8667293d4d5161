"""The byte layout of a journal: a file header, and a checksummed frame for each block.

docs/instruments.md describes it, and later versions must still read it.
"""

import json
import os
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from evrig_core.errors import InputError
from recordings.channels import Channel, Edges, Sampled
from recordings.metadata import decode_metadata, encode_json, encode_metadata
from recordings.recording import Recording, merge_metadata
lazy from recordings.spool import ArraySpool, append_metadata, check_continuity

FORMAT_VERSION = 1
MAGIC = b"evrig journal\n"
FILE_HEADER = struct.Struct(f"<{len(MAGIC)}sH?")  # magic, version, `overwrite`
FRAME_HEADER = struct.Struct("<IQI")  # bytes of JSON, bytes of arrays, CRC-32 of both
HEADER_CRC = struct.Struct("<I")  # distinguishes a corrupt length from a truncated frame
ARRAY_KEYS = ("edges", "values", "stamps")  # of a channel, in the order of their bytes


def encode_file_header(can_overwrite: bool) -> bytes:
    """Return the first bytes of a journal."""
    return FILE_HEADER.pack(MAGIC, FORMAT_VERSION, can_overwrite)


def encode_frame(block: Recording, *, is_first: bool) -> bytes:
    """Return `block` as a frame. Only the first has the nameplate and the provenance."""
    arrays: list[Any] = []

    def add_array(array: Any) -> tuple[str, int]:
        arrays.append(np.ascontiguousarray(array, array.dtype.newbyteorder("<")))
        return arrays[-1].dtype.str, array.size

    def encode_channel(channel: Channel) -> dict[str, Any]:
        if isinstance(channel, Edges):
            return {"edges": add_array(channel.times_s)}
        return {
            "values": add_array(channel.values),
            "rate_hz": channel.rate_hz,
            "unit": channel.unit,
            "start_s": channel.start_s,
            "stamps": None if channel.stamps_s is None else add_array(channel.stamps_s),
        }

    fields: dict[str, Any] = {"span_s": (block.start_s, block.stop_s), "marks": block.marks}
    if is_first:
        fields |= {key: encode_metadata(block)[key] for key in ("nameplate", "provenance")}
    fields["truth"] = block.truth and (block.truth.label, block.truth.spans)
    fields["channels"] = {name: encode_channel(c) for name, c in block.channels.items()}
    text = encode_json(fields).encode()
    checksum = zlib.crc32(text)
    for array in arrays:
        checksum = zlib.crc32(array, checksum)
    header = FRAME_HEADER.pack(len(text), sum(array.nbytes for array in arrays), checksum)
    return b"".join([header, HEADER_CRC.pack(zlib.crc32(header)), text, *arrays])


class FrameReader:
    """Reads the complete blocks of a journal. A truncated last frame, left by a kill, is valid."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file = file
        self.block_count = 0
        self.is_damaged = self.can_overwrite = False
        file.seek(0)
        header = file.read(FILE_HEADER.size)
        if not MAGIC.startswith(header[: len(MAGIC)]):
            raise InputError(f"{path}: not an evrig journal")
        if len(header) == FILE_HEADER.size:
            _, version, self.can_overwrite = FILE_HEADER.unpack(header)
            if version != FORMAT_VERSION:
                raise InputError(f"{path}: has journal format {version}; upgrade evrig")

    def read_recording(self) -> Recording | None:
        """Return the joined blocks, if there is any. Their samples stay in the open file."""
        metadata: list[Recording] = []
        initial: dict[str, Sampled] = {}
        spools: dict[str, dict[str, ArraySpool]] = {}  # by channel name, then by array key
        for fields, byte_offset in self._iterate_frames():
            append_metadata(metadata, Recording({}, **decode_metadata(fields)))
            for name, entry in fields["channels"].items():
                arrays = spools.setdefault(name, {})
                for key in filter(entry.get, ARRAY_KEYS):
                    dtype, size = np.dtype(entry[key][0]), entry[key][1]
                    if key not in arrays:
                        arrays[key] = ArraySpool(self._file, dtype)
                    if key == "values":
                        # The check needs the time base, and whether there is any sample.
                        values = np.empty(min(size, 1))
                        part = Sampled(values, entry["rate_hz"], entry["unit"], entry["start_s"])
                        first = initial.setdefault(name, part)
                        check_continuity(name, part, first, len(arrays[key]))
                    arrays[key].add_extent(byte_offset, size, dtype)
                    byte_offset += size * dtype.itemsize
        channels: dict[str, Channel] = {}
        for name, arrays in spools.items():
            if "edges" in arrays:
                channels[name] = Edges(arrays["edges"].to_array())
            else:
                values = arrays["values"].to_array()
                stamps_s = arrays["stamps"].to_array() if "stamps" in arrays else None
                channels[name] = replace(initial[name], values=values, stamps_s=stamps_s)
        return merge_metadata(metadata, channels) if metadata else None

    def _iterate_frames(self) -> Iterator[tuple[dict[str, Any], int]]:
        """Yield the JSON fields of each intact frame, and the byte offset of its arrays."""
        file, file_size = self._file, os.fstat(self._file.fileno()).st_size
        while file.tell() + FRAME_HEADER.size + HEADER_CRC.size <= file_size:
            header = file.read(FRAME_HEADER.size)
            text_bytes, array_bytes, checksum = FRAME_HEADER.unpack(header)
            self.is_damaged = HEADER_CRC.pack(zlib.crc32(header)) != file.read(HEADER_CRC.size)
            byte_offset = file.tell() + text_bytes
            if self.is_damaged or byte_offset + array_bytes > file_size:
                return
            body = file.read(text_bytes + array_bytes)
            self.is_damaged = zlib.crc32(body) != checksum
            if self.is_damaged:
                return
            self.block_count += 1
            yield json.loads(body[:text_bytes]), byte_offset
