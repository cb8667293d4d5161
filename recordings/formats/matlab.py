"""MAT files: versions 4 to 7 through SciPy, and 7.3, which is HDF5, through pyfive."""

import json
import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
lazy import scipy.io

from evrig_core.errors import InputError
from evrig_core.filesystem import validate_input_path
from recordings.channels import MAX_VALUE_COUNT, Channel, Edges, Sampled, check_value_count
from recordings.formats import FileFormat, ReadContext
from recordings.formats.isolation import load_isolated
from recordings.formats.names import make_identifier
from recordings.metadata import decode_metadata, encode_json, encode_metadata
from recordings.recording import Recording
lazy from recordings.formats import matlab_tree
lazy from recordings.formats.variables import convert_variables

MAX_BYTES = 4 << 30
MAX_WRITTEN_VALUES = MAX_VALUE_COUNT // 2 - 64  # version 5 is limited to 2 GB a variable
METADATA_VARIABLE = "evrig"
KEYWORDS = (
    "break case catch classdef continue else elseif end for function global if otherwise parfor "
    "persistent return spmd switch try while"
)


def load_mat(path: Path, context: ReadContext) -> Recording:
    """Load a MAT file of any version."""
    with validate_input_path(path, max_bytes=MAX_BYTES).open("rb") as file:
        if scipy.io.matlab.matfile_version(path)[0] == 2:
            return convert_variables(matlab_tree.Hdf5Reader(file).read_variables(), context)
        with suppress(TypeError):  # SciPy cannot list a file that contains a MATLAB object
            shapes = [shape for _, shape, kind in scipy.io.whosmat(file) if kind != "sparse"]
            check_value_count(sum(map(math.prod, shapes)))
        variables = {name: v for name, v in scipy.io.loadmat(file).items() if name[:2] != "__"}
    if recording := _decode_native_file(variables):
        return recording
    tree = {name: matlab_tree.convert_scipy_value(value) for name, value in variables.items()}
    return convert_variables(tree, context)


def _decode_native_file(variables: dict[str, Any]) -> Recording | None:
    """Return a file that evrig wrote, unless variables were added, removed or resized since."""
    if METADATA_VARIABLE not in variables or variables[METADATA_VARIABLE].dtype.kind != "U":
        return None
    fields = json.loads(variables[METADATA_VARIABLE].item())
    metadata = Recording({}, **decode_metadata(fields))
    if variables.keys() != {METADATA_VARIABLE, *fields["variables"]}:
        return None
    channels: dict[str, Channel] = {}
    for name, entry in fields["channels"].items():
        values = variables[entry["values"]].ravel()
        if len(values) != entry["samples"]:
            return None
        if entry["kind"] == "edges":
            channels[name] = Edges(values)
        else:
            rate_hz = entry["rate"] and float(variables[entry["rate"]].item())
            stamps_s = entry["stamps"] and variables[entry["stamps"]].ravel()
            channels[name] = Sampled(
                values, rate_hz, entry["unit"], float(entry["start_s"]), stamps_s
            )
    return replace(metadata, channels=channels)


def save_mat(recording: Recording, path: Path) -> list[str]:
    """Write each channel as a column vector `x`, with `x_rate_hz` or `x_time_s`, and `x_unit`."""
    if (value_count := sum(map(len, recording.channels.values()))) > MAX_WRITTEN_VALUES:
        raise InputError(
            f"{value_count:,} values is past the limit of {MAX_WRITTEN_VALUES:,} for MAT; "
            "write .nc, which MATLAB's ncread opens"
        )
    variables: dict[str, Any] = {}

    def add_variable(name: str, value: object) -> str | None:
        if value is None:
            return None
        key = make_identifier(name, {*variables, *KEYWORDS.split(), METADATA_VARIABLE})
        variables[key] = np.asarray(value)
        return key

    entries: dict[str, dict[str, Any]] = {}
    for name, channel in recording.channels.items():
        if isinstance(channel, Edges):
            key = add_variable(f"{name}_edges_s", channel.times_s)
            entries[name] = {"kind": "edges", "values": key}
        else:
            key = add_variable(name, channel.values)
            entries[name] = {
                "kind": "sampled",
                "values": key,
                "unit": channel.unit,
                "start_s": channel.start_s,
                "rate": add_variable(f"{key}_rate_hz", channel.rate_hz and float(channel.rate_hz)),
                "stamps": add_variable(f"{key}_time_s", channel.stamps_s),
            }
            add_variable(f"{key}_unit", channel.unit or None)
        entries[name]["samples"] = len(channel)
    fields = encode_metadata(recording) | {"variables": list(variables), "channels": entries}
    with path.open("wb") as file:
        scipy.io.savemat(
            file, variables | {METADATA_VARIABLE: encode_json(fields)}, oned_as="column"
        )
    return []


FORMAT = FileFormat(
    name="MAT",
    load=partial(load_isolated, load_mat),
    # Version 4 begins with five int32: type, rows, columns, is complex, and name length.
    signature=rb"MATLAB \d\.\d MAT-file|.{124}(\x00[\x01\x02]IM|[\x01\x02]\x00MI)"
    rb"|[\0-\x35]\0{3}.{8}[\0\1]\0{3}[^\0]\0{3}[A-Za-z]|\0\0[\3\4].{9}\0{3}[\0\1]\0{3}[^\0][A-Za-z]",
    suffixes=(".mat",),
    save=save_mat,
)
