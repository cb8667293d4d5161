"""The native `.nc` format. docs/files.md has the layout, which later versions must still read."""

import json
import mmap
import os
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any
lazy import shutil
lazy import tempfile

import numpy as np
from numpy.typing import NDArray
lazy import netCDF4
lazy import scipy.io

from evrig_core.arrays import FloatArray
from evrig_core.errors import InputError
from recordings.channels import Channel, Edges, LazyArray, Sampled, iterate_chunks
from recordings.formats import FileFormat, ReadContext
from recordings.formats.isolation import limit_cpu_time, load_isolated
from recordings.formats.names import make_identifier
from recordings.metadata import decode_metadata, encode_json, encode_metadata
from recordings.recording import Recording
lazy from recordings.formats.netcdf_edited import build_edited_recording

HDF5_CHUNK_SIZE = 1 << 15  # samples
CACHE_BYTES = 1 << 20  # for each variable; the library's default is 16 MB
CHECKSUM_PREFIX = b"evrig crc32 "
CHECKSUM_COVERAGE_BYTES = 1 << 24
OPEN_CPU_LIMIT_S = 5.0  # for parsing the metadata, which takes 1.5 s for 4,096 variables
JSON_ATTRIBUTES = ("nameplate", "provenance", "marks", "truth")

_lock = threading.RLock()  # netCDF and HDF5 are not thread-safe, even for different files


def save_netcdf(recording: Recording, path: Path) -> list[str]:
    """Write every channel. The bytes depend only on `recording`."""
    with _stage_output(path) as staged_path, _lock, netCDF4.Dataset(staged_path, "w") as dataset:
        metadata = encode_metadata(recording)
        dataset.setncatts(metadata | {key: encode_json(metadata[key]) for key in JSON_ATTRIBUTES})
        # Defining all variables before the first write avoids an HDF5 flush for each.
        variables = _define_variables(dataset, recording)
        dataset.set_auto_maskandscale(False)
        for chunk in iterate_chunks(max(len(values) for _, values in variables)):
            for variable, values in variables:
                if (part := values[chunk]).size:
                    variable[chunk.start : chunk.start + part.size] = part
    with path.open("r+b") as file:
        trailer = _compute_trailer(file, file.seek(0, os.SEEK_END))
        file.seek(0, os.SEEK_END)
        file.write(trailer)
    return []


def _compute_trailer(file: IO[bytes], size: int) -> bytes:
    """Return the 16-byte checksum that follows `size` bytes of netCDF, where HDF5 ignores it.

    HDF5 has no checksum on its global heap, where one corrupt byte can cause an infinite loop.
    """
    file.seek(0)
    return CHECKSUM_PREFIX + zlib.crc32(file.read(min(size, CHECKSUM_COVERAGE_BYTES))).to_bytes(4)


def _verify_checksum(path: Path) -> bool:
    """Verify the trailer, and return whether it exists. An edit by another program drops it."""
    with path.open("rb") as file:
        size = file.seek(max(path.stat().st_size - len(CHECKSUM_PREFIX) - 4, 0))
        has_trailer = (trailer := file.read()).startswith(CHECKSUM_PREFIX)
        if has_trailer and trailer != _compute_trailer(file, size):
            raise InputError("damaged: its checksum does not match")
    return has_trailer


def _define_variables(
    dataset: netCDF4.Dataset, recording: Recording
) -> list[tuple[Any, FloatArray]]:
    """Define the channels and their time axes, and return each variable with its values."""
    used_names: set[str] = set()

    def reserve_name(name: str) -> str:
        used_names.add(identifier := make_identifier(name, used_names))
        return identifier

    keys = {name: reserve_name(name) for name in recording}
    dimensions: dict[object, str] = {}
    variables = []
    for name, channel in recording.channels.items():
        attributes: dict[str, Any] = {"long_name": name}
        if isinstance(channel, Edges):
            dataset.createDimension(dimension := reserve_name(f"{keys[name]}_edge"), len(channel))
            values: FloatArray = channel.times_s
            attributes |= {"kind": "edges", "units": "s"}
        else:
            if (time_base := channel.time_base) not in dimensions:
                dimensions[time_base] = reserve_name("time" if channel.has_time_base else "sample")
                variables += _define_axis(dataset, dimensions[time_base], channel)
            dimension, values = dimensions[time_base], channel.values
            attributes |= {"kind": "sampled", "units": channel.unit}
            attributes["start_s"] = float(channel.start_s)
            if channel.rate_hz is not None:
                attributes["rate_hz"] = float(channel.rate_hz)
        variables.append(_define_variable(dataset, keys[name], dimension, values, attributes))
    return variables


def _define_axis(
    dataset: netCDF4.Dataset, name: str, channel: Sampled
) -> list[tuple[Any, FloatArray]]:
    """Define a dimension, and the coordinate from which xarray and MATLAB take its times."""
    dataset.createDimension(name, len(channel))
    attributes: dict[str, Any] = {"long_name": "time", "units": "s"}
    if channel.stamps_s is not None:
        return [_define_variable(dataset, name, name, channel.stamps_s, attributes)]
    if channel.rate_hz is None:
        return []
    # Sample indices, packed by the CF convention, compress to almost nothing.
    dtype = np.int32 if len(channel) < 2**31 else np.int64
    indices = LazyArray(len(channel), partial(np.arange, dtype=dtype))
    attributes |= {"scale_factor": 1 / channel.rate_hz, "add_offset": float(channel.start_s)}
    return [_define_variable(dataset, name, name, indices, attributes, compression="zlib")]


def _define_variable(
    dataset: netCDF4.Dataset,
    name: str,
    dimension: str,
    values: FloatArray,
    attributes: dict[str, Any],
    compression: Any = None,
) -> tuple[Any, FloatArray]:
    """Define a chunked variable with checksums, and return it with `values`."""
    dtype = values[:0].dtype
    # HDF5 stores complete chunks, so a short channel is divided into equal ones.
    size = max(len(values), 1)
    chunk_count = -(-size // HDF5_CHUNK_SIZE)
    variable = dataset.createVariable(
        name,
        dtype.type if compression or dtype == np.float32 else np.float64,
        (dimension,),
        compression=compression,
        complevel=1,
        chunksizes=(HDF5_CHUNK_SIZE if chunk_count > 16 else -(-size // chunk_count),),
        fletcher32=True,
        fill_value=None if compression else np.nan,  # the value of a missing chunk
        chunk_cache=CACHE_BYTES,
    )
    variable.setncatts(attributes)
    return variable, values


def load_netcdf(path: Path, context: ReadContext) -> Recording:
    """Open a netCDF file. Its samples are read on demand."""
    if not _verify_checksum(path):
        return load_isolated(partial(_load_unverified, OPEN_CPU_LIMIT_S), path, context)
    with _lock:
        dataset = _open_dataset(path, context.stack)
        dataset.set_auto_maskandscale(False)
        variables = [v for v in dataset.variables.values() if "kind" in v.ncattrs()]
        channels = {variable.long_name: _open_channel(dataset, variable) for variable in variables}
        return replace(_read_metadata(dataset), channels=channels)


def _load_unverified(cpu_limit_s: float, path: Path, context: ReadContext) -> Recording:
    """Open a file that has no checksum, in the worker process."""
    with limit_cpu_time(cpu_limit_s):
        dataset = _open_dataset(path, context.stack)
        metadata = _read_metadata(dataset) if "evrig_format" in dataset.__dict__ else None
        for variable in dataset.variables.values():
            if variable.ncattrs() and dataset.disk_format == "HDF5":  # parse them within the limit
                variable.set_var_chunk_cache(size=CACHE_BYTES)
    if dataset.disk_format == "NETCDF3":  # the library reads zeros past the end; SciPy raises
        scipy.io.netcdf_file(context.stack.enter_context(path.open("rb")), mmap=True).close()
    return build_edited_recording(dataset, metadata)


def _read_metadata(dataset: netCDF4.Dataset) -> Recording:
    """Return the metadata in the global attributes."""
    fields = dataset.__dict__
    fields = fields | {key: json.loads(fields.get(key, "null")) for key in JSON_ATTRIBUTES}
    return Recording({}, **decode_metadata(fields))


def _is_path_supported(path: Path) -> bool:
    """Return whether the netCDF library can open the absolute `path`, which it rewrites."""
    text = path.as_posix()
    is_encodable = text.isascii() if sys.platform == "win32" else text.isprintable()
    return is_encodable and "\\" not in text and text == text.strip()


def _open_dataset(path: Path, stack: ExitStack) -> netCDF4.Dataset:
    """Open a file for reading until `stack` closes."""
    if _is_path_supported(path := path.absolute()):
        dataset = netCDF4.Dataset(path)
    else:
        with path.open("rb") as file:  # the dataset keeps the mapping until it is closed
            memory: Any = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        dataset = netCDF4.Dataset("memory", memory=memory)
    stack.callback(_close_dataset, dataset)
    return dataset


@contextmanager
def _stage_output(path: Path) -> Iterator[Path]:
    """Yield `path`, or else a path that the library supports, which is then copied to `path`."""
    if _is_path_supported(path.absolute()):
        yield path.absolute()
        return
    # The temporary directory of a Windows user contains the user name, which may not be ASCII.
    parents = [tempfile.gettempdir(), os.environ.get("PUBLIC"), os.environ.get("PROGRAMDATA")]
    parent = next((p for p in parents if p and _is_path_supported(Path(p))), None)
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        yield Path(directory, "staged.nc")
        shutil.copyfile(Path(directory, "staged.nc"), path)


def _close_dataset(dataset: netCDF4.Dataset) -> None:
    """Close `dataset` under the library lock."""
    with _lock:
        dataset.close()


def _open_channel(dataset: netCDF4.Dataset, variable: Any) -> Channel:
    """Return the channel that `variable` stores."""
    attributes = variable.__dict__
    if attributes["kind"] == "edges":
        return Edges(_open_array(variable))
    rate_hz = float(attributes["rate_hz"]) if "rate_hz" in attributes else None
    axis = None if rate_hz else dataset.variables.get(variable.dimensions[0])
    stamps_s = None if axis is None else _open_array(axis)[:]
    start_s = float(attributes["start_s"])
    return Sampled(_open_array(variable), rate_hz, attributes["units"], start_s, stamps_s)


def _open_array(variable: Any) -> LazyArray:
    """Return the values of a 1-D variable."""
    if len(variable) * variable.dtype.itemsize > CACHE_BYTES:  # the call reopens the variable
        variable.set_var_chunk_cache(size=CACHE_BYTES)

    def read_slice(start: int, stop: int) -> NDArray[Any]:
        with _lock:
            return np.asarray(variable[start:stop]) if stop > start else np.empty(0, variable.dtype)

    return LazyArray(len(variable), read_slice)


FORMAT = FileFormat(
    name="netCDF",
    load=load_netcdf,
    signature=rb"\x89HDF|CDF[\x01\x02]",
    suffixes=(".nc",),
    save=save_netcdf,
)
