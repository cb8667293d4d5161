"""The result rows, timer and registry that the `bench_*.py` modules share."""

import importlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Row(NamedTuple):
    """One measurement of speed."""

    name: str
    size: str
    seconds: float
    peer: str | None = None  # the strongest baseline: what an expert would write, or a faster tool
    peer_seconds: float | None = None
    error: float | None = None  # how far the two results differ
    note: str = ""
    library: str | None = None  # what a user would choose first, if that is not the baseline
    library_seconds: float | None = None
    limit: str = ""  # the measured cause, where the ratio to the baseline can be under 2
    is_headline: bool = False


type Benchmark = Callable[[], Iterator[Row | dict[str, Any]]]

BENCHMARKS: dict[str, Benchmark] = {}
STUDIES: dict[str, Benchmark] = {}


def _get_name(function: Benchmark) -> str:
    return function.__name__.removeprefix("measure_").replace("_", "-")


def register_benchmark(function: Benchmark) -> Benchmark:
    """Register a generator of rows under its name, less any `measure_`."""
    BENCHMARKS[_get_name(function)] = function
    return function


def register_study(function: Benchmark) -> Benchmark:
    """Register a generator of `{column heading: cell}`, which runs only when it is named."""
    STUDIES[_get_name(function)] = function
    return function


def measure_time[T](
    job: Callable[[], T], *, repeats: int = 25, budget_s: float = 2.0
) -> tuple[float, T]:
    """Return the best wall time of `job` and its result. Call it once before, if it compiles."""
    best_s, started_s = math.inf, time.perf_counter()
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        best_s = min(best_s, time.perf_counter() - start)
        if time.perf_counter() - started_s > budget_s:
            break
    return best_s, result


def import_peer(name: str) -> Any:
    """Return a peer's module, or None where it is not installed."""
    try:
        return importlib.import_module(name)
    except ImportError:
        return None
