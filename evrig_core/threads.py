"""An ordered parallel map in threads, for work that releases the interpreter lock."""

import os
from collections.abc import Callable, Iterable, Iterator, Sized
lazy from concurrent import futures


def get_thread_count() -> int:
    """Return the number of usable cores, or `OMP_NUM_THREADS`, which worker processes set to 1."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() else os.process_cpu_count() or 1


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], max_thread_count: int | None = None
) -> Iterator[R]:
    """Yield `function` of each item, in order. Only the calling thread iterates over `items`."""
    limits = get_thread_count(), max_thread_count, len(items) if isinstance(items, Sized) else None
    if (thread_count := min(limit for limit in limits if limit is not None)) < 2:
        yield from map(function, items)
        return
    with futures.ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, items, buffersize=2 * thread_count)
