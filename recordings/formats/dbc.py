"""Decoding of CAN frames to channels. cantools parses the DBC file; NumPy decodes the frames."""

import re
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import cantools

from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike, read_text
from recordings.channels import LazyArray, Sampled
from recordings.formats import check_extra
from recordings.formats.builder import RecordingBuilder, format_names
from recordings.timestamps import build_timestamped_channel

J1939_NULL_ADDRESS = 0xFE  # stands for any source address in a DBC file
UNAVAILABLE_VALUE = re.compile(r"(?i)not.?avail|unavail|invalid|error|\b(sna|n/?a|init)\b")


@dataclass(slots=True)
class _FrameSeries:
    """The frames of one message from one source, each padded to the length of the message."""

    message: Any
    times_s: array[float] = field(default_factory=lambda: array("d"))
    lengths: array[int] = field(default_factory=lambda: array("H"))
    payloads: bytearray = field(default_factory=bytearray)


def load_database(path: PathLike) -> Any:
    """Return a DBC file as a cantools database."""
    check_extra("can", "cantools")
    try:
        return cantools.database.load_string(read_text(path), "dbc", strict=False)
    except cantools.Error as error:
        reason = " ".join(str(error).split())[:150]
        raise InputError(f"{path}: not a valid DBC file ({reason})") from None


def is_j1939_message(message: Any) -> bool:
    """Return whether a cantools message is identified by its parameter group number."""
    has_null_address = message.frame_id & 0xFF == J1939_NULL_ADDRESS
    return bool(message.is_extended_frame and (message.protocol == "j1939" or has_null_address))


class FrameDecoder:
    """Collects the frames that the DBC file `path` defines, and decodes their signals."""

    def __init__(self, path: str) -> None:
        self._path, database = Path(path), load_database(path)
        self._messages = {(m.frame_id, m.is_extended_frame): m for m in database.messages}
        self._j1939_messages = {
            get_pgn(m.frame_id): m for m in database.messages if is_j1939_message(m)
        }
        self._series: dict[tuple[Any, str, str], _FrameSeries] = {}
        self._series_by_identifier: dict[tuple[Any, int, bool], _FrameSeries | None] = {}

    def add_frame(self, time_s: float, key: tuple[Any, int, bool], data: Any) -> None:
        """Add a data frame, with its payload `data`. `key` is (bus, identifier, is_extended)."""
        if key not in self._series_by_identifier:
            self._series_by_identifier[key] = self._find_series(*key)
        if series := self._series_by_identifier[key]:
            length = series.message.length
            series.times_s.append(time_s)
            series.lengths.append(len(data))
            series.payloads += data[:length].ljust(length, b"\0")

    def _find_series(self, bus: Any, identifier: int, is_extended: bool) -> _FrameSeries | None:
        """Return the series of an identifier. In J1939, its priority and addresses may vary."""
        message = self._messages.get((identifier, is_extended))
        if not message and is_extended:
            message = self._j1939_messages.get(get_pgn(identifier))
        if not message:
            return None
        key = bus, message.name, f"{identifier & 0xFF:#04x}"
        return self._series.setdefault(key, _FrameSeries(message))

    def add_channels(self, builder: RecordingBuilder) -> None:
        """Add a channel for each signal in the frames to `builder`."""
        # A name is qualified by its message, source address and bus only where those differ.
        signal_names = Counter(
            signal.name
            for message in {series.message for series in self._series.values()}
            for signal in message.signals
        )
        for (bus, message_name, address), series in self._series.items():
            sources = [key for key in self._series if key[1] == message_name]
            suffix = f" from {address}" * (len({key[2] for key in sources}) > 1)
            suffix += f" on bus {bus}" * (len({key[0] for key in sources}) > 1)
            for name, channel in _decode_series(series):
                prefix = f"{message_name}." * (signal_names[name] > 1)
                if channel is None:
                    builder.omit_item(prefix + name + suffix, "in no frame")
                else:
                    builder.add_channel(prefix + name + suffix, channel)
        unknown = {key[1] for key, series in self._series_by_identifier.items() if not series}
        if unknown:
            names = format_names([f"{identifier:#x}" for identifier in sorted(unknown)])
            builder.omit_item(f"CAN identifiers {names}", f"not defined in {self._path.name}")


def get_pgn(identifier: int) -> int:
    """Return the J1939 parameter group number. Below PDU format 240, its low byte is an address."""
    pgn = identifier >> 8 & 0x3FFFF
    return pgn if pgn >> 8 & 0xFF >= 240 else pgn & ~0xFF


def _decode_series(series: _FrameSeries) -> Iterator[tuple[str, Sampled | None]]:
    """Yield each signal of a message, as None if no frame contains it."""
    times_s, lengths = np.asarray(series.times_s), np.asarray(series.lengths)
    payloads = np.frombuffer(series.payloads, np.uint8).reshape(times_s.size, -1)
    signals = {signal.name: signal for signal in series.message.signals}
    all_rows = np.argsort(times_s, kind="stable")
    common_time_base = build_timestamped_channel(times_s, times_s[all_rows], "")

    def select_rows(signal: Any) -> NDArray[Any]:
        rows, bit_count = all_rows, _get_start_bit(signal) + signal.length
        if multiplexer := signals.get(signal.multiplexer_signal):
            rows = select_rows(multiplexer)
            rows = rows[np.isin(_extract_raw(multiplexer, payloads[rows]), signal.multiplexer_ids)]
        is_present = np.minimum(lengths[rows], series.message.length) >= bit_count / 8
        return rows if is_present.all() else rows[is_present]

    def open_channel(signal: Any, rows: NDArray[Any]) -> Sampled:
        values = LazyArray(rows.size, lambda a, b: _extract_raw(signal, payloads[rows[a:b]]))
        values = values.map(partial(scale_raw_values, signal))
        if rows is all_rows:
            return replace(common_time_base, values=values, unit=signal.unit or "")
        return build_timestamped_channel(values, times_s[rows], signal.unit or "")

    for name, signal in signals.items():
        rows = select_rows(signal)
        yield name, open_channel(signal, rows) if rows.size else None


def _get_start_bit(signal: Any) -> int:
    """Return the first bit of a signal. In big-endian order, bit 0 is the top bit of byte 0."""
    return int(signal.start if signal.byte_order == "little_endian" else signal.start ^ 7)


def _extract_raw(signal: Any, payloads: NDArray[np.uint8]) -> Any:
    """Return the unscaled values of `signal` in `payloads`, of shape (frame_count, byte_count)."""
    start = _get_start_bit(signal)
    raw = np.zeros(len(payloads), np.uint64)
    for index in range(start // 8, min(-(-(start + signal.length) // 8), payloads.shape[1])):
        is_little_endian = signal.byte_order == "little_endian"
        shift = 8 * index - start if is_little_endian else start + signal.length - 8 * index - 8
        byte = payloads[:, index].astype(np.uint64)
        raw |= byte << shift if shift >= 0 else byte >> -shift
    raw <<= (unused_bits := 64 - signal.length)
    if signal.is_float:
        return (raw >> unused_bits).astype(f"u{signal.length // 8}").view(f"f{signal.length // 8}")
    return (raw.view(np.int64) if signal.is_signed else raw) >> unused_bits


def scale_raw_values(signal: Any, raw: NDArray[Any]) -> Float64Array:
    """Return physical values, with NaN for those that mean "not available"."""
    with np.errstate(invalid="ignore"):  # a float signal may be a signalling NaN
        values: Float64Array = raw.astype(np.float64) * signal.scale + signal.offset
    choices = signal.choices or {}
    if choices and not signal.unit and (signal.scale, signal.offset) == (1, 0):
        return values  # an enumeration, in which an error code is a value like any other
    is_invalid = np.isin(
        raw, [n for n, text in choices.items() if UNAVAILABLE_VALUE.search(str(text))]
    )
    if None not in (signal.minimum, signal.maximum) and signal.minimum < signal.maximum:
        margin = abs(signal.scale) / 2
        is_invalid |= (values < signal.minimum - margin) | (values > signal.maximum + margin)
    values[is_invalid] = np.nan
    return values
