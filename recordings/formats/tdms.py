"""NI's TDMS files, through npTDMS, which also applies their scales."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
lazy import nptdms

from evrig_core.errors import InputError
from recordings.channels import LazyArray, Sampled, check_value_count
from recordings.formats import FileFormat, ReadContext
from recordings.formats.timebase import PLACEHOLDER_HZ
from recordings.recording import Recording
from recordings.timestamps import round_sample_rate
lazy from recordings.formats.builder import RecordingBuilder
lazy from recordings.formats.text import header_patterns
lazy from recordings.formats.text.columns import build_recording
lazy from recordings.formats.text.time_columns import Column
lazy from recordings.formats.variables import find_stated_rate, to_time_column

LEAD_IN_BYTES = 28
BIG_ENDIAN_FLAG = 1 << 6
UNCLOSED_SEGMENT_LENGTH = 2**64 - 1  # NI's writers replace it when they finish the segment
MIN_START_DATE = np.datetime64("1971-01-01")  # an earlier one stands for a relative time
MAX_START_S = 1e6  # beyond it, float64 is too coarse to divide samples into blocks
DATES = "dates"
READ_AHEAD_SAMPLES = 1 << 23  # of all channels together


def load_tdms(path: Path, context: ReadContext) -> Recording:
    """Open a TDMS file. Its samples are read on demand."""
    builder = RecordingBuilder()
    # Given a file object, npTDMS ignores any .tdms_index file, which may be stale.
    handle, file_size = context.stack.enter_context(path.open("rb")), path.stat().st_size
    if not _check_segments(handle, file_size):
        builder.warnings.append(
            "the writer did not close the file; its last samples may be missing"
        )
    with _silence_library():
        file = context.stack.enter_context(nptdms.TdmsFile.open(handle))
        entries = [(group, entry) for group in file.groups() for entry in group.channels()]
        reasons = {e.path: _find_omission_reason(e, _get_scopes(file, g, e)) for g, e in entries}
    axes = {
        g.name: _find_time_channel(e for e in g.channels() if reasons[e.path] in ("", DATES))
        for g in file.groups()
    }
    start_dates = {}
    for group, entry in entries:
        axis_entry, axis = axes[group.name]
        name = f"{group.name}/{entry.name}" if entry.name in builder.channels else entry.name
        if entry is axis_entry:
            continue
        if reasons[entry.path]:
            builder.omit_item(name, reasons[entry.path])
            continue
        if len(entry) > 8 * file_size:
            raise InputError(f"damaged: {entry.name} claims {len(entry):,} samples")
        values = _open_values(entry, page_size=-(-READ_AHEAD_SAMPLES // len(entries)))
        rate_hz, start_s = _find_time_base(_get_scopes(file, group, entry))
        unit, start_date = _get_unit(entry), entry.properties.get("wf_start_time")
        if axis and len(axis.values) == len(entry) and rate_hz in (None, PLACEHOLDER_HZ):
            part = build_recording([axis, Column(values, 1, is_signal=True)], context.rate_hz)
            name, start_date = builder.add_columns(name, unit, part, is_vector=True), axis_entry[0]
        else:
            name = builder.add_channel(
                name, Sampled(values, rate_hz, unit, start_s), is_scanned=False
            )
        if isinstance(start_date, np.datetime64) and start_date > MIN_START_DATE:
            start_dates[name] = start_date
    _align_channels(builder, start_dates)
    return builder.build_recording()


@contextmanager
def _silence_library() -> Iterator[None]:
    """Suppress the warnings that npTDMS prints; the reader reports their causes itself."""

    def reject_record(_: object) -> bool:
        return False

    nptdms.log.log_manager.console_handler.addFilter(reject_record)
    try:
        yield
    finally:
        nptdms.log.log_manager.console_handler.removeFilter(reject_record)


def _check_segments(file: IO[bytes], size: int) -> bool:
    """Return whether the writer closed the last segment. Reject a file that was cut afterwards."""
    offset, length = 0, 0
    while offset < size:
        file.seek(offset)
        lead_in = file.read(LEAD_IN_BYTES)
        if lead_in.startswith(b"TDSh"):
            raise InputError("this is only an index; open the .tdms file beside it")
        offset += LEAD_IN_BYTES
        if len(lead_in) == LEAD_IN_BYTES and lead_in.startswith(b"TDSm"):
            byte_order = ">" if lead_in[4] & BIG_ENDIAN_FLAG else "<"
            offset += (length := struct.unpack_from(f"{byte_order}Q", lead_in, 12)[0])
        elif offset <= size:
            raise InputError(f"damaged: no segment begins at byte {offset - LEAD_IN_BYTES:,}")
    if offset > size and length != UNCLOSED_SEGMENT_LENGTH:
        raise InputError("truncated: its last segment is incomplete")
    file.seek(0)
    return offset == size


def _get_scopes(file: Any, group: Any, entry: Any) -> list[dict[str, Any]]:
    """Return the properties of a channel, its group and the file, in order of precedence."""
    return [entry.properties, group.properties, file.properties]


def _find_omission_reason(entry: Any, scopes: list[dict[str, Any]]) -> str:
    """Return why a TDMS channel is not a signal, or an empty string."""
    if len(entry) < 2:
        return "one value" if len(entry) else "empty"
    for scope in scopes:
        if nptdms.scaling.get_scaling(scope, {}, {}):
            break
        # npTDMS would return raw counts for a scale that it does not know.
        types = [str(value) for key, value in scope.items() if key.endswith("]_Scale_Type")]
        if (
            types
            and scope.get("NI_Number_Of_Scales") != 0
            and scope.get("NI_Scaling_Status") != "scaled"
        ):
            return f"its scale {', '.join(types)!r} cannot be applied to give physical units"
    if entry.dtype.kind not in "biuf":
        return {"M": DATES, "c": "complex"}.get(entry.dtype.kind, "text")
    axis_name, axis_unit = (
        str(entry.properties.get(key, "")) for key in ("wf_xname", "wf_xunit_string")
    )
    if axis_name.lower().startswith("freq") or (
        axis_unit and header_patterns.parse_rate_unit(axis_unit)
    ):
        return "a spectrum"
    is_time = header_patterns.is_time_name(axis_name.lower()) or header_patterns.parse_time_unit(
        axis_unit or "s"
    )
    return (
        ""
        if is_time or header_patterns.COUNTER.fullmatch(axis_unit)
        else f"a function of {axis_unit}, not of time"
    )


def _align_channels(builder: RecordingBuilder, start_dates: dict[str, Any]) -> None:
    """Delay each channel by the time from the earliest of `start_dates` to its own."""
    origin = min(start_dates.values(), default=None)
    for name, date in sorted(start_dates.items(), key=lambda item: item[1]):
        delay_s = float((date - origin) / np.timedelta64(1, "s"))
        if delay_s >= MAX_START_S:
            builder.warnings.append(f"{name} starts at {date}, and is timed from then")
            origin = date
        elif delay_s and isinstance(channel := builder.channels[name], Sampled):
            stamps_s = None if channel.stamps_s is None else channel.stamps_s[:] + delay_s
            builder.channels[name] = replace(
                channel, start_s=channel.start_s + delay_s, stamps_s=stamps_s
            )


def _get_unit(entry: Any) -> str:
    """Return the unit of a TDMS channel."""
    properties = entry.properties
    return str(properties.get("unit_string") or properties.get("NI_UnitDescription") or "")


def _find_time_channel(entries: Iterable[Any]) -> tuple[Any, Column | None]:
    """Return the first of `entries` that is a time channel, and its values."""
    for entry in entries:
        has_time_name = header_patterns.TIME.fullmatch(header_patterns.normalise_name(entry.name))
        if entry.dtype.kind == "M" or (has_time_name and entry.dtype.kind in "iuf"):
            check_value_count(len(entry))
            if column := to_time_column(entry.name, entry[:], _get_unit(entry)):
                return entry, column
    return None, None


def _find_time_base(scopes: list[dict[str, Any]]) -> tuple[float | None, float]:
    """Return the rate [Hz] and start [s] from the properties of a channel, its group and file."""
    properties = scopes[0]
    scale = header_patterns.parse_time_unit(str(properties.get("wf_xunit_string") or "s"))
    if not scale:
        return None, 0.0
    increment = properties.get("wf_increment", 0)
    rate_hz = round_sample_rate(1 / (increment * scale)) if 1e-100 < increment < 1e100 else None
    if rate_hz in (None, PLACEHOLDER_HZ):
        others = ({k: v for k, v in scope.items() if k != "wf_increment"} for scope in scopes)
        rate_hz = next(filter(None, map(find_stated_rate, others)), rate_hz)
    start_s = float(properties.get("wf_start_offset", 0)) * scale
    return rate_hz, start_s if abs(start_s) < MAX_START_S else 0.0


def _open_values(entry: Any, page_size: int) -> LazyArray:
    """Return the scaled values of a TDMS channel, read `page_size` samples ahead."""

    def read_slice(start: int, stop: int) -> NDArray[Any]:
        values: NDArray[Any] = (
            entry.read_data(start, stop - start) if stop > start else np.empty(0, entry.dtype)
        )
        if len(values) != stop - start:
            raise InputError(f"damaged: samples of {entry.name} are missing")
        return values if values.dtype == np.float32 else values.astype(np.float64, copy=False)

    # npTDMS decodes an entire chunk for any part of it, so short reads would repeat the work.
    return LazyArray(len(entry), read_slice).read_ahead(page_size)


FORMAT = FileFormat(name="TDMS", load=load_tdms, signature=rb"TDS[mh]", suffixes=(".tdms",))
