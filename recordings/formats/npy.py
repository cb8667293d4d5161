"""NumPy's `.npy` and `.npz` files."""

import math
from pathlib import Path
from typing import Any
lazy import zipfile

import numpy as np
from numpy.typing import NDArray

from evrig_core.errors import InputError
from recordings.channels import check_value_count
from recordings.formats import FileFormat, ReadContext
from recordings.recording import Recording
lazy from recordings.formats import variables


def load_numpy(path: Path, context: ReadContext) -> Recording:
    """Load a `.npy` or `.npz` file. Pickled objects are rejected, because they can run code."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return variables.convert_variables({"": _read_array(file)}, context)
        with zipfile.ZipFile(file) as archive:
            members = [item for item in archive.infolist() if item.filename.endswith(".npy")]
            check_value_count(sum(item.file_size for item in members) / 8)
            arrays = {
                m.filename.removesuffix(".npy"): _read_array(archive.open(m)) for m in members
            }
    return variables.convert_variables(arrays, context)


def _read_array(file: Any) -> NDArray[Any]:
    """Read one array, after checking the type and size in its header."""
    npy = np.lib.format
    file.seek(0)
    is_version_1 = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0)(
        file
    )
    if dtype.hasobject:
        raise InputError("contains pickled objects, which evrig never loads; save plain arrays")
    check_value_count(math.prod(shape) * max(dtype.itemsize / 8, 1))
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


FORMAT = FileFormat(
    name="NumPy",
    load=load_numpy,
    signature=rb"\x93NUMPY|PK\x03\x04.{26}[^\0]{1,200}?\.npy",
    suffixes=(".npy", ".npz"),
)
