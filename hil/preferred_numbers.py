"""The 1-2-5 series of instrument ranges and gains."""

import math


def round_up_to_125_series(value: float) -> float:
    """Return the smallest of ... 0.5, 1, 2, 5, 10 ... that is not below `value`.

    >>> [round_up_to_125_series(value) for value in (0.21, 2.0, 51)]
    [0.5, 2.0, 100.0]
    """
    decade = math.floor(math.log10(value))
    steps = (float(f"{digit}e{decade}") for digit in (1, 2, 5, 10))
    return next(step for step in steps if step >= value * (1 - 1e-9))
