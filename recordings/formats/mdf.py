"""ASAM MDF files (`.mf4`, `.mdf`), through asammdf, which also applies their conversions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import asammdf

from evrig_core.errors import InputError
from recordings.channels import Sampled, iterate_chunks
from recordings.formats import FileFormat, ReadContext, check_extra
from recordings.formats.isolation import load_isolated
from recordings.recording import Recording
from recordings.timestamps import build_timestamped_channel
lazy from recordings.formats import dbc
lazy from recordings.formats.builder import RecordingBuilder
lazy from recordings.formats.text import header_patterns
lazy from recordings.spool import ArraySpool

TIME, ANGLE, DISTANCE = 1, 2, 3  # sync types of a master channel
RAW_FRAME_SUFFIXES = ("_DataFrame", "_RemoteFrame", "_ErrorFrame", "_Frame")
BUS_EVENT_FLAG = 0b10  # of a channel group; asammdf also sets it on decoded signals
LINEAR_CONVERSION = 1
MAX_LOADED_TIMESTAMPS = 1 << 20  # of a group; searching those on disk is slow
PAGE_BYTES = 16 << 20  # of records that are decoded at once


def load_mdf(path: Path, context: ReadContext) -> Recording:
    """Decode the groups of an MDF file page by page into a temporary file."""
    check_extra("mdf", "asammdf")
    builder = RecordingBuilder()
    decoder, needs_dbc = None, False
    with path.open("rb") as handle:
        # Given a path, asammdf loads entire groups. It needs one to finalise a copy of the file.
        is_finalised = handle.read(3) == b"MDF"
        handle.seek(0)
        open_file: Any = asammdf.MDF
        with open_file(handle if is_finalised else path, process_bus_logging=False) as file:
            for number, group in enumerate(file.groups):
                names, count = [c.name for c in group.channels], group.channel_group.cycles_nr
                is_bus_event = getattr(group.channel_group, "flags", 0) & BUS_EVENT_FLAG
                kinds = [n for n in names if is_bus_event and n.endswith(RAW_FRAME_SUFFIXES)]
                if "CAN_DataFrame" in kinds and context.nameplate.dbc:
                    decoder = decoder or dbc.FrameDecoder(context.nameplate.dbc)
                    _add_frames(file, number, decoder)
                elif not kinds:
                    _add_group(file, number, context, builder)
                elif count:
                    advice = "; to decode them with a DBC file, specify dbc"
                    reason = f"{count:,} raw bus frames{advice * ('CAN_DataFrame' in kinds)}"
                    builder.omit_item(kinds[0], reason)
                    needs_dbc |= "CAN_DataFrame" in kinds
    if needs_dbc and not builder.channels:
        message = (
            "contains raw CAN frames and no signal; to decode them with a DBC file, specify dbc"
        )
        raise InputError(message, parameters=("dbc",))
    if decoder:
        decoder.add_channels(builder)
    return builder.build_recording()


def _iterate_pages(file: Any, number: int, indices: list[int]) -> Iterator[list[Any]]:
    """Yield the raw signals `indices` of group `number`, for consecutive ranges of records."""
    group = file.groups[number].channel_group
    # `select` would return uninitialised memory for records that are missing.
    last = {"record_offset": group.cycles_nr - 1, "record_count": 1}
    if group.cycles_nr and not len(
        file.get(None, number, indices[0], samples_only=True, **last)[0]
    ):
        raise InputError(f"truncated: records of channel group {number} are missing")
    keys = [(None, number, index) for index in indices]
    page_size = PAGE_BYTES // max(group.samples_byte_nr, 8 * len(indices)) + 1
    for page in iterate_chunks(group.cycles_nr, page_size):
        size = page.stop - page.start
        yield file.select(keys, page.start, raw=True, copy_master=False, record_count=size)


def _add_frames(file: Any, number: int, decoder: dbc.FrameDecoder) -> None:
    """Pass the CAN data frames of group `number` to `decoder`."""
    index = [channel.name for channel in file.groups[number].channels].index("CAN_DataFrame")
    for (signal,) in _iterate_pages(file, number, [index]):
        fields = {
            name.rpartition(".")[2]: signal.samples[name] for name in signal.samples.dtype.names
        }
        identifiers = fields["ID"].astype(np.uint32)
        is_extended = fields["IDE"] != 0 if "IDE" in fields else identifiers > 0x7FF
        keys = np.rec.fromarrays([fields["BusChannel"], identifiers & 0x1FFFFFFF, is_extended])
        columns = signal.timestamps.tolist(), keys.tolist(), fields["DataLength"].tolist()
        for time_s, key, length, data in zip(*columns, fields["DataBytes"], strict=True):
            decoder.add_frame(time_s, key, data.tobytes()[:length])


def _add_group(file: Any, number: int, context: ReadContext, builder: RecordingBuilder) -> None:
    """Add the numeric channels of group `number` to `builder`, and list the others."""
    entries, master = file.groups[number].channels, file.masters_db.get(number)
    sync_type = None if master is None else getattr(entries[master], "sync_type", TIME)
    is_spatial = sync_type in (ANGLE, DISTANCE)
    indices = [index for index in range(len(entries)) if index != master or is_spatial]
    times_s = ArraySpool.from_stack(context.stack, np.float64)
    has_invalid_samples: set[int] = set()
    spools: dict[int, ArraySpool] = {}
    units, reasons = {}, dict.fromkeys(indices, "empty")
    for page in _iterate_pages(file, number, indices) if indices else ():
        is_first_page = not len(times_s)
        times_s.append(page[0].timestamps)
        for index, signal in zip(indices, page, strict=True):
            if is_first_page:
                units[index], reasons[index] = signal.unit, _find_omission_reason(signal)
            if not reasons[index]:
                values = _convert_values(signal)
                if not np.isfinite(values.sum()):
                    has_invalid_samples.add(index)
                spools.setdefault(index, ArraySpool.from_stack(context.stack, values.dtype)).append(
                    values
                )
    channels = {i: Sampled(spool.to_array(), unit=units[i]) for i, spool in spools.items()}
    stamps_s = times_s.to_array() if sync_type == TIME else None
    for index, channel in channels.items() if sync_type != TIME else ():
        scale = header_patterns.parse_time_unit(channel.unit)
        has_time_name = header_patterns.is_time_name(
            header_patterns.normalise_name(entries[index].name)
        )
        if scale and (getattr(entries[index], "sync_type", 0) == TIME or has_time_name):
            stamps_s = channels.pop(index).values * scale  # type: ignore[assignment]
            break
    if stamps_s is not None and channels:
        stamps_s = stamps_s[:] if len(stamps_s) <= MAX_LOADED_TIMESTAMPS else stamps_s
        time_base = build_timestamped_channel(stamps_s, stamps_s, "")
        channels = {
            i: replace(time_base, values=c.values, unit=c.unit) for i, c in channels.items()
        }
    elif is_spatial and context.rate_hz:  # which would be applied to any channel without a rate
        reasons |= dict.fromkeys(channels, f"sampled over {entries[master].name}, not over time")
    for index in indices:
        if reasons[index]:
            builder.omit_item(entries[index].name, reasons[index])
        elif index in channels:
            builder.add_channel(
                entries[index].name, channels[index], is_scanned=index in has_invalid_samples
            )


def _is_enumeration(signal: Any) -> bool:
    """Return whether a signal is a code with a table of texts, not a quantity with sentinels."""
    blocks = getattr(signal.conversion, "referenced_blocks", {}).values()
    nested = [block for block in blocks if block is not None and not isinstance(block, bytes)]
    is_unscaled = all(
        not block.conversion_type
        or (block.conversion_type == LINEAR_CONVERSION and (block.a, block.b) == (1, 0))
        for block in nested
    )
    return len(nested) < len(blocks) and is_unscaled and not (nested and signal.unit)


def _find_omission_reason(signal: Any) -> str:
    """Return why a raw signal is not a channel, or an empty string."""
    if signal.samples.ndim > 1 or signal.samples.dtype.names:
        return "an array or a structure in each record"
    if signal.samples.dtype.kind not in "biuf":
        return "complex" if signal.samples.dtype.kind == "c" else "text"
    if _is_enumeration(signal):
        default = signal.conversion.referenced_blocks.get("default_addr") or b""
        texts = signal.conversion.convert(signal.samples[:10_000])
        if texts.dtype.kind == "S" and np.mean(texts == default) > 0.5:
            return "text; its table does not define most of its codes"
    return ""


def _convert_values(signal: Any) -> NDArray[Any]:
    """Return the physical values of a raw signal, with NaN for invalid samples and sentinels."""
    values = signal.samples
    if signal.conversion and not _is_enumeration(signal):
        values = signal.conversion.convert(values)
    if values.dtype.kind not in "biuf":
        return np.full(values.size, np.nan)
    values = values.astype(np.float32 if values.dtype == np.float32 else np.float64, copy=False)
    if signal.invalidation_bits is not None:
        values = np.where(np.asarray(signal.invalidation_bits, bool), np.nan, values)
    return np.asarray(values)


FORMAT = FileFormat(
    name="MDF",
    load=partial(load_isolated, load_mdf),
    signature=rb"MDF     |UnFinMF ",
    suffixes=(".mf4", ".mdf"),
)
