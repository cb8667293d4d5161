"""Time histories in Universal File Format, data sets 58 and 58b, through pyuff."""

from pathlib import Path
from typing import Any

import numpy as np
lazy import pyuff

from evrig_core.errors import InputError
from evrig_core.filesystem import validate_input_path
from recordings.channels import Sampled, check_value_count
from recordings.formats import FileFormat, ReadContext
from recordings.recording import Recording
from recordings.timestamps import build_timestamped_channel, round_sample_rate
lazy from recordings.formats.builder import RecordingBuilder
lazy from recordings.formats.text.header_patterns import parse_time_unit

MAX_BYTES = 2 << 30
GENERAL_FUNCTION, TIME_RESPONSE = 0, 1
UNKNOWN_AXIS_TYPES, TIME_AXIS_TYPE = (0, 1), 17
REAL_DATA_TYPES = (2, 4)
DIRECTIONS = ("", "X", "Y", "Z", "RX", "RY", "RZ")


def load_uff(path: Path, context: ReadContext) -> Recording:
    """Load the time histories of a UFF file."""
    validate_input_path(path, max_bytes=MAX_BYTES)
    with path.open("rb") as handle:
        handle.seek(max(path.stat().st_size - 1024, 0))
        tail = handle.read().rstrip(b" \r\n\0\x1a")
    if not tail.endswith(b"    -1") or tail[:-6].rstrip().endswith(b"\n    -1"):
        raise InputError("truncated, or not UFF: it does not end with a data set delimiter")
    file = pyuff.UFF(str(path))
    indices = np.flatnonzero(file.get_dataset_types() == 58).tolist()
    headers = {index: file.read_datasets(index, header_only=True) for index in indices}
    histories = {index: header for index, header in headers.items() if _is_time_history(header)}
    if not histories:
        content = f"{len(headers)} spectra or other functions" if headers else "no data set 58"
        raise InputError(f"contains {content}, and no time history")
    check_value_count(sum(header["num_pts"] for header in histories.values()))
    titles = [_parse_text(header["id1"]) for header in histories.values()]
    builder = RecordingBuilder()
    for index, number in enumerate(file.get_dataset_types().tolist()):
        if index in headers and index not in histories:
            title = _parse_text(headers[index]["id1"]) or f"function {index + 1}"
            builder.omit_item(title, "a spectrum or another function, not a time history")
        elif index not in headers:
            builder.omit_item(f"data set {number}", "not a function")
    for number, (index, name) in enumerate(zip(histories, titles, strict=True), 1):
        function = file.read_datasets(index)
        if not name or titles.count(name) > 1:
            name = f"{name} {_format_location(function)}".strip() or f"column {number}"
        builder.add_channel(name, _build_channel(function))
    return builder.build_recording()


def _parse_text(field: str) -> str:
    """Return a text field, which is empty if it says NONE."""
    return "" if field.strip().upper() == "NONE" else field.strip()


def _is_time_history(header: dict[str, Any]) -> bool:
    """Return whether a function is a real signal over time."""
    if header["func_type"] not in (GENERAL_FUNCTION, TIME_RESPONSE):
        return False
    axis_type, unit = (
        header["abscissa_spec_data_type"],
        _parse_text(header["abscissa_axis_units_lab"]),
    )
    implies_time = parse_time_unit(unit) if unit else header["func_type"] == TIME_RESPONSE
    is_over_time = axis_type == TIME_AXIS_TYPE or (axis_type in UNKNOWN_AXIS_TYPES and implies_time)
    return bool(is_over_time and header["ord_data_type"] in REAL_DATA_TYPES)


def _format_location(function: dict[str, Any]) -> str:
    """Return the entity name of a response, or else its node and direction."""
    node, direction = function.get("rsp_node"), function.get("rsp_dir") or 0
    axis = "+-"[direction < 0] + DIRECTIONS[abs(direction)] if 0 < abs(direction) < 7 else ""
    return _parse_text(function.get("rsp_ent_name", "")) or (f"{node}{axis}" if node else "")


def _build_channel(function: dict[str, Any]) -> Sampled:
    """Return a time history as a channel."""
    size = function["num_pts"]
    if not 0 <= size <= len(function["data"]):
        raise InputError(f"truncated: a function has {len(function['data']):,} of {size:,} values")
    values = function["data"][:size]  # writers pad the last line
    unit = _parse_text(function["ordinate_axis_units_lab"])
    scale = parse_time_unit(_parse_text(function["abscissa_axis_units_lab"]).lower()) or 1.0
    if not function["abscissa_spacing"]:
        return build_timestamped_channel(values, function["x"][:size] * scale, unit)
    interval_s = function["abscissa_inc"] * scale
    rate_hz = round_sample_rate(1 / interval_s) if 1e-100 < interval_s < 1e100 else None
    return Sampled(values, rate_hz, unit, function["abscissa_min"] * scale)


FORMAT = FileFormat(
    name="UFF",
    load=load_uff,
    # The lookahead excludes a column of integers, and with it a few valid files.
    signature=rb"(\xef\xbb\xbf)?\s*    -1 *\r?\n {2,5}\d{1,4}(b | *\r?\n)(?! *-?\d+ *\r?\n)",
    suffixes=(".uff", ".unv"),
    requires_signature=False,
)
