"""Type aliases of NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Float64Array = NDArray[np.float64]
type Float32Array = NDArray[np.float32]
type FloatArray = NDArray[np.floating[Any]]  # single or double precision
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
