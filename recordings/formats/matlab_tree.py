"""The variables of a MAT file as a tree (see `variables`), with vendors' layouts made generic."""

from collections import Counter
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
import scipy.io
lazy import pyfive

from evrig_core.errors import InputError
from recordings.channels import check_value_count
from recordings.formats.text.header_patterns import parse_time_unit

MAX_DEPTH = 16
MAX_CELL_COUNT = 100_000
OBJECT = "a MATLAB object, such as a table or a time series; save its data as arrays"
SPARSE = "a sparse matrix"
HDF5_CONTIGUOUS_LAYOUT = 1


def _check_nesting(depth: int, cell_count: int) -> None:
    """Raise InputError past the limits on nesting and on the size of a cell or struct array."""
    if depth > MAX_DEPTH:
        raise InputError(f"structs and cells nest past the limit of {MAX_DEPTH} levels")
    if cell_count > MAX_CELL_COUNT:
        raise InputError(f"{cell_count:,} cells is past the limit of {MAX_CELL_COUNT:,}")


def convert_scipy_value(value: Any, depth: int = 1) -> Any:
    """Return a variable from `scipy.io.loadmat` as a tree."""
    if isinstance(value, scipy.io.matlab.MatlabOpaque | scipy.io.matlab.MatlabFunction):
        return OBJECT
    if not isinstance(value, np.ndarray):
        return np.empty(0) if value is None else SPARSE
    if not value.dtype.hasobject:
        return value
    _check_nesting(depth, value.size)
    if names := value.dtype.names:
        return [
            _convert_vendor_struct({n: convert_scipy_value(item[n], depth + 1) for n in names})
            for item in value.ravel("F")
        ]
    return [convert_scipy_value(item, depth + 1) for item in value.ravel("F")]


class Hdf5Reader:
    """Reads a version 7.3 file, which is HDF5 after a 512-byte header, through pyfive."""

    def __init__(self, handle: BinaryIO) -> None:
        # Given a descriptor, pyfive 1.3 reopens the file and then ignores the header's length.
        stream = SimpleNamespace(read=handle.read, seek=handle.seek, tell=handle.tell, closed=False)
        self._handle, self._file = handle, pyfive.File(stream)
        self._value_count = 0
        # pyfive would search the file once for each reference.
        self._references = self._file.get("#refs#")
        links = self._references._links if self._references else {}
        self._referenced_names = {address: name for name, address in links.items()}

    def read_variables(self) -> dict[str, Any]:
        """Return the tree of the file."""
        return {name: self._read_node(self._file[name], 1) for name in self._file if name[0] != "#"}

    def _read_node(self, node: Any, depth: int) -> Any:
        """Return a group or a dataset as a tree."""
        matlab_class = node.attrs.get("MATLAB_class", b"")
        matlab_class = matlab_class.decode() if isinstance(matlab_class, bytes) else matlab_class
        if "MATLAB_sparse" in node.attrs:
            return SPARSE
        if "MATLAB_object_decode" in node.attrs or matlab_class == "function_handle":
            return OBJECT
        if node.attrs.get("MATLAB_empty"):  # the dataset has the dimensions
            return np.empty(0)
        if isinstance(node, pyfive.Group):
            return self._read_struct(node, depth)
        values = self._read_dataset(node)
        if _has_references(node):
            _check_nesting(depth, values.size)
            names = [self._referenced_names[address] for address in values.ravel().tolist()]
            return [self._read_node(self._references[name], depth + 1) for name in names]
        values = values.T  # MATLAB is column-major
        if matlab_class == "char":
            return np.array(["".join(map(chr, row[:200])) for row in np.atleast_2d(values)[:1000]])
        return values["real"] + 1j * values["imag"] if values.dtype.names else values

    def _read_struct(self, group: Any, depth: int) -> list[Any]:
        """Return the elements of a struct array, whose fields are references without a class."""
        _check_nesting(depth, 0)
        nodes = {name: group[name] for name in group}
        fields = {name: self._read_node(node, depth + 1) for name, node in nodes.items()}
        elements = [fields]
        if nodes and all(
            _has_references(n) and "MATLAB_class" not in n.attrs for n in nodes.values()
        ):
            elements = [
                dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)
            ]
        return list(map(_convert_vendor_struct, elements))

    def _read_dataset(self, dataset: Any) -> Any:
        """Return the values of a dataset; references are file addresses."""
        self._value_count += dataset.size
        check_value_count(self._value_count)
        dtype = "<u8" if _has_references(dataset) else dataset.dtype
        # Without a descriptor, pyfive cannot read contiguous references.
        if dataset.id.layout_class == HDF5_CONTIGUOUS_LAYOUT and dataset.size:
            self._handle.seek(self._file.userblock_size + dataset.id.data_offset)
            return np.fromfile(self._handle, dtype, dataset.size).reshape(dataset.shape)
        values = np.asarray(dataset[...])
        if values.dtype.hasobject:
            return np.array([reference.address_of_reference for reference in values.flat], dtype)
        return values.view(dtype)


def _has_references(node: Any) -> bool:
    """Return whether `node` is a dataset of object references."""
    return isinstance(node, pyfive.Dataset) and node.dtype.kind in "OV" and not node.dtype.names


def _get_items(node: Any, *keys: str) -> list[Any]:
    """Return what nested field names select, across all elements of cells and struct arrays."""
    if isinstance(node, list):
        return [*_get_items(item, *keys) for item in node]
    if not keys:
        return [node]
    return (
        _get_items(node[keys[0]], *keys[1:]) if isinstance(node, dict) and keys[0] in node else []
    )


def _get_scalars(node: Any, *keys: str) -> list[Any]:
    """Return the numbers or texts that nested field names select."""
    arrays = [item for item in _get_items(node, *keys) if isinstance(item, np.ndarray)]
    return [*array.ravel()[:10_000].tolist() for array in arrays]


def _get_scalar(node: Any, *keys: str, default: Any = "") -> Any:
    """Return the first number or text that nested field names select, or `default`."""
    return next(iter(_get_scalars(node, *keys)), default)


def _convert_vendor_struct(struct: dict[str, Any]) -> Any:
    """Return a Testlab or ControlDesk struct with `Name`, `Data`, `Unit` and its time base."""
    if _get_items(struct, "x_values") and _get_items(struct, "y_values", "values"):
        return _convert_testlab_block(struct)
    if _get_items(struct, "X", "Data") and _get_items(struct, "Y", "Name"):
        return _convert_controldesk_capture(struct)
    return struct


def _convert_testlab_block(block: dict[str, Any]) -> Any:
    """Convert a Simcenter Testlab export, which stores SI values beside the display unit."""
    axis, ordinate = block["x_values"], block["y_values"]
    if not parse_time_unit(axis_unit := _get_scalar(axis, "quantity", "label", default="s")):
        return f"a function of {axis_unit}, not of time"
    values = np.atleast_2d(_get_items(ordinate, "values")[0])
    if len(values) != _get_scalar(axis, "number_of_values", default=max(values.shape)):
        values = values.T
    if times_s := _get_items(axis, "values"):
        time_base = {"time_s": times_s[0]}
    else:
        interval_s, start_s = _get_scalar(axis, "increment"), _get_scalar(axis, "start_value")
        time_base = {"dt": np.array(interval_s), "t0": np.array(start_s)}
    names = _get_scalars(block, "function_record", "name")
    quantities = _get_items(ordinate, "quantity") or [{}]
    signals = []
    for index, column in enumerate(values.T):
        quantity = quantities[min(index, len(quantities) - 1)]
        factor, offset, log_factor = (
            _get_scalar(quantity, "unit_transformation", key, default=default)
            for key, default in {"factor": 1.0, "offset": 0.0, "log_factor": 0.0}.items()
        )
        signal = {"Name": np.array(str(names[index]).strip() if index < len(names) else "")}
        if log_factor:  # a decibel display; the stored values are linear, in an unnamed SI unit
            signal["Data"] = column
        else:
            signal |= {
                "Data": column * factor + offset,
                "Unit": np.array(_get_scalar(quantity, "label")),
            }
        signals.append(signal | time_base)
    return signals


def _convert_controldesk_capture(capture: dict[str, Any]) -> Any:
    """Convert a dSPACE ControlDesk export, in which each `Y` has the time axis `X(XIndex)`."""
    axes, signals = _get_items(capture, "X"), _get_items(capture, "Y")
    name_counts = Counter(_get_scalar(signal, "Name") for signal in signals)
    converted = []
    for signal in signals:
        name, directory = _get_scalar(signal, "Name"), _get_scalar(signal, "Path")
        axis = axes[int(_get_scalar(signal, "XIndex", default=1)) - 1]
        unit = _get_scalar(axis, "Unit", default="s")
        if not (scale := parse_time_unit(unit)):
            return f"a function of {unit}, not of time"
        converted.append(
            {
                "Name": np.array(
                    f"{directory}/{name}" if directory and name_counts[name] > 1 else name
                ),
                "Data": signal["Data"],
                "Unit": np.array(_get_scalar(signal, "Unit")),
                "time_s": axis["Data"] if scale == 1 else axis["Data"] * scale,
            }
        )
    others = {name: value for name, value in capture.items() if name not in ("X", "Y")}
    return others | {"Y": converted}
