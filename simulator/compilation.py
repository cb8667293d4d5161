"""Support for the numba kernels."""

from collections.abc import Callable
from typing import Any, Protocol, cast

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evrig_core.arrays import Float64Array


class _Decorator(Protocol):
    def __call__[F: Callable[..., Any]](self, function: F, /) -> F: ...


def create_compilers(fastmath: bool | set[str]) -> tuple[_Decorator, _Decorator]:
    """Return decorators for a kernel that Python calls, and for a helper that only kernels call.

    Both omit reference counts, which halves the time of a step but rules out allocating arrays.
    numba recompiles a cached kernel when its own file changes, but not when an imported one does.
    """
    options: dict[str, Any] = {"fastmath": fastmath, "error_model": "numpy", "_nrt": False}
    options |= {"forceinline": True, "no_cfunc_wrapper": True}
    helper_options: dict[str, Any] = {**options, "no_cpython_wrapper": True}  # compiles sooner
    return (
        cast("_Decorator", njit(cache=True, nogil=True, **options)),
        cast("_Decorator", njit(**helper_options)),
    )


# NaN must reach the checks for divergence, and the order of operations is kept.
compile_kernel, compile_helper = create_compilers({"contract", "arcp", "nsz"})


def create_record(**fields: Any) -> NDArray[np.void]:
    """Pack numbers and arrays into a structured array of one record, in double precision.

    The shapes are part of the record's type, so a kernel is specialised for them.
    """
    layout = [
        (name, complex if type(value) is complex else float, np.shape(value))
        for name, value in fields.items()
    ]
    return np.array([tuple(fields.values())], np.dtype(layout, align=True))


def build_mode_filters(
    step_rad: Float64Array, damping: Float64Array, masses: Float64Array
) -> dict[str, Any]:
    """Return the constants of `filter_mode`, given each mode's phase advance in one step."""
    poles = np.exp(step_rad * (-damping + 1j * np.sqrt(1 - damping**2)))
    gains = np.abs(1 - poles) ** 2 / step_rad**2 / masses
    return {"mode_poles": [-2 * poles.real, np.abs(poles) ** 2], "mode_gains": gains}


@compile_helper
def filter_mode(c: Any, s: Any, mode: int, force: float) -> Any:
    """Return a mode's acceleration: a biquad with the exact poles and a double zero at DC."""
    excitation = c.mode_gains[mode] * force
    acceleration = excitation + s.modes[0, mode]
    s.modes[0, mode] = s.modes[1, mode] - 2 * excitation - c.mode_poles[0, mode] * acceleration
    s.modes[1, mode] = excitation - c.mode_poles[1, mode] * acceleration
    return acceleration
