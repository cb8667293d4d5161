"""A logger's file: a signature, the sample rate, the sample count, then float32 pressures."""

import struct
from pathlib import Path

import numpy as np
from recordings import FileFormat, InputError, ReadContext, Recording, Sampled

SIGNATURE = b"PUMPLOG1"
HEADER = struct.Struct("<8sdQ")


def load_log(path: Path, context: ReadContext) -> Recording:
    """Read the file. evrig reports any exception, as on a truncated file, as an InputError."""
    data = path.read_bytes()
    _, rate_hz, sample_count = HEADER.unpack_from(data)
    values = np.frombuffer(data, "<f4", sample_count, HEADER.size)
    return Recording({"pressure": Sampled(values, rate_hz, "kPa")})


def save_log(recording: Recording, path: Path) -> list[str]:
    """Write the file, and return warnings about what it cannot store."""
    channel = recording["pressure"]
    if len(recording.channels) > 1 or not isinstance(channel, Sampled) or channel.unit != "kPa":
        raise InputError("a pump log holds only the channel 'pressure' in kPa")
    header = HEADER.pack(SIGNATURE, channel.rate_hz, len(channel))
    path.write_bytes(header + np.asarray(channel.values, "<f4").tobytes())
    return ["the nameplate is not stored"] if recording.nameplate.model_fields_set else []


FORMAT = FileFormat(
    name="pump log", load=load_log, save=save_log, signature=SIGNATURE, suffixes=(".plog",)
)
