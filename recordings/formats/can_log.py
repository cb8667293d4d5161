"""CAN logs: Vector BLF and ASC, candump and PEAK TRC, through python-can."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

lazy import can

from evrig_core.errors import InputError
from recordings.formats import SIGNATURE_BYTES, FileFormat, ReadContext, check_extra
from recordings.recording import Recording
lazy from recordings.formats import dbc
lazy from recordings.formats.builder import RecordingBuilder

BLF_SIGNATURE = rb"LOGG"
ASC_SIGNATURE = rb"(\xef\xbb\xbf)?(?:(?:date |//)[^\n]*\n|\r?\n)*base +(hex|dec)\s"
CANDUMP_SIGNATURE = rb"\s*\(\d+\.\d+\) +\S+ +[0-9A-Fa-f]{3,8}(#| +\[\d+\])"
TRC_SIGNATURE = rb";\$FILEVERSION="
# What `candump -t a` prints, as opposed to what `candump -l` logs.
CANDUMP_DISPLAY_LINE = re.compile(r"\s*(\S+) +(\S+) +(\w+) +\[\d+\]((?: +[0-9A-F]{2}\b)*)")


def load_can_log(path: Path, context: ReadContext) -> Recording:
    """Decode the frames of a log with the DBC file that the nameplate names."""
    if not context.nameplate.dbc:
        message = "this is a log of raw CAN frames; to decode them with a DBC file, specify dbc"
        raise InputError(message, parameters=("dbc",))
    check_extra("can", "can")
    decoder = dbc.FrameDecoder(context.nameplate.dbc)
    builder = RecordingBuilder()
    first_s = None
    with _open_reader(path, builder.warnings) as reader:
        for frame in reader:
            first_s = frame.timestamp if first_s is None else first_s
            if not (frame.is_error_frame or frame.is_remote_frame):
                key = frame.channel, frame.arbitration_id, frame.is_extended_id
                # python-can gives epoch seconds, whose digits below 1 µs are rounding error.
                time_s = round((frame.timestamp - first_s) * 1e6) / 1e6  # quicker than `ndigits`
                decoder.add_frame(time_s, key, frame.data)
    decoder.add_channels(builder)
    return builder.build_recording()


def _open_reader(path: Path, warnings: list[str]) -> Any:
    """Return the python-can reader for the content of `path`, whatever its suffix."""
    with path.open("rb") as file:
        head = file.read(SIGNATURE_BYTES)
    if re.match(BLF_SIGNATURE, head):
        reader, size = can.BLFReader(path), path.stat().st_size
        if reader.file_size > size:  # python-can would return the frames before the cut
            reader.stop()
            raise InputError(f"truncated: it has {size:,} of {reader.file_size:,} bytes")
        if not reader.object_count:
            warnings.append("the logger did not close the file; its last frames may be missing")
        return reader
    lines: Any = _read_complete_lines(path, warnings)
    if re.match(TRC_SIGNATURE, head):
        return can.TRCReader(lines)
    if re.match(CANDUMP_SIGNATURE, head):
        lines = (_convert_display_line(line) for line in lines)
        return can.CanutilsLogReader(lines)
    is_relative = re.search(rb"base +\w+ +timestamps +relative", head)
    return can.ASCReader(_accumulate_timestamps(lines) if is_relative else lines)


def _read_complete_lines(path: Path, warnings: list[str]) -> Iterator[str]:
    """Yield the lines of a text log, and add to `warnings` if it ends prematurely."""
    is_complete = True
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for line in file:
            if (keyword := line[:16].lower()).startswith(("begin triggerblo", "end triggerblock")):
                is_complete = keyword.startswith("end")
            elif not line.endswith("\n") and line.strip():
                is_complete = False  # the rest of a byte may be missing, which changes its value
                break
            yield line
    if not is_complete:
        warnings.append("the log is incomplete; it was read up to its last complete line")


def _convert_display_line(line: str) -> str:
    """Return a line of candump's display format in its log format."""
    if "#" in line[:50] or not (match := CANDUMP_DISPLAY_LINE.match(line)):
        return line
    return f"{match[1]} {match[2]} {match[3]}#{match[4].replace(' ', '')}"


def _accumulate_timestamps(lines: Iterator[str]) -> Any:
    """Make relative ASC timestamps absolute. python-can omits those of events that it skips."""
    time_s = 0.0
    for line in lines:
        if match := re.match(r"\s*(\d+\.\d+)(?=\s)", line):
            time_s += float(match[1])
        yield f"{time_s:.9f}{line[match.end() :]}" if match else line


FORMAT = FileFormat(
    name="CAN log",
    load=load_can_log,
    signature=b"|".join(
        [BLF_SIGNATURE + rb".\0\0\0", ASC_SIGNATURE, CANDUMP_SIGNATURE, TRC_SIGNATURE]
    ),
    suffixes=(".blf",),
)
