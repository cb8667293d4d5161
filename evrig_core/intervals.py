"""Intervals of samples and of time."""

from typing import Any, NamedTuple

import numpy as np

from evrig_core.arrays import BoolArray, IntArray

TIME_TOLERANCE_S = 1e-9  # far above the rounding error of a day's time, far below a sample period


def find_true_runs(mask: BoolArray) -> IntArray:
    """Return the start and the exclusive stop index of each run of True, with shape (n, 2).

    >>> find_true_runs(np.array([True, False, True, True])).tolist()
    [[0, 1], [2, 4]]
    """
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


class Ramp(NamedTuple):
    """A linear transition between two values, constant before and after."""

    start_s: float
    stop_s: float
    start_value: float
    stop_value: float

    def evaluate(self, times_s: Any) -> Any:
        """Return the value at a time or at an array of times [s].

        >>> Ramp(1, 3, 0, 10).evaluate([0, 2, 4]).tolist()
        [0.0, 5.0, 10.0]
        """
        return np.interp(times_s, (self.start_s, self.stop_s), (self.start_value, self.stop_value))
