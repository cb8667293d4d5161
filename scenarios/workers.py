"""An ordered parallel map: in this process, in local worker processes or on a Dask cluster."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any
lazy import multiprocessing
lazy from concurrent import futures

lazy from joblib import cpu_count

from evrig_core.errors import InputError
from evrig_core.processes import WorkerError, WorkerPool

type Progress = Callable[[int, int], None]  # completed count, total count

MIN_PARALLEL_DURATION_S = 4.0  # below this, starting workers costs more than they save
MAX_JOBS = 1024
MAX_PENDING_TASKS = 256  # submitted ahead of the result that is awaited, or twice the threads


@dataclass(frozen=True, slots=True)
class Workers:
    """Where tasks run. With `jobs=None`, all cores are used if the work repays starting them."""

    jobs: int | None = None
    scheduler: str | None = None
    progress: Progress | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and not (1 <= self.jobs <= MAX_JOBS or self.jobs == -1):
            message = f"jobs must be from 1 to {MAX_JOBS}, or -1 for every core; got {self.jobs}"
            raise InputError(message, parameters=["jobs"])

    def map[T, R](
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        total: int,
        expected_s: float,
        timeout_s: float | None = None,
        on_failure: Callable[[T, str], R] | None = None,
    ) -> Iterator[R]:
        """Yield `function` of each of `total` items, which take about `expected_s` on one core.

        With `timeout_s`, each item runs in a child process, which is killed after that time. An
        item that times out or ends its process yields `on_failure(item, reason)`, or else raises.
        """
        jobs = self.jobs or (-1 if expected_s > MIN_PARALLEL_DURATION_S else 1)
        jobs = max(min(cpu_count() if jobs == -1 else jobs, total), 1)
        with ExitStack() as stack:
            tasks: Iterable[tuple[T, Callable[[], R]]]
            if self.scheduler:
                tasks = _submit_to_cluster(self.scheduler, stack, function, items, timeout_s)
            elif jobs > 1 or timeout_s:
                threads, pool = futures.ThreadPoolExecutor(jobs), WorkerPool()
                stack.callback(threads.shutdown, cancel_futures=True)
                stack.callback(pool.kill_busy_workers)
                run_task = partial(pool.run_task, function, timeout_s)
                submitted = ((item, threads.submit(run_task, item).result) for item in items)
                tasks = _prefetch_tasks(submitted, jobs)
            else:
                tasks = ((item, partial(function, item)) for item in items)
            for count, (item, get_result) in enumerate(tasks, 1):
                try:
                    result = get_result()
                except WorkerError as error:
                    if on_failure is None:
                        raise
                    result = on_failure(item, str(error))
                if self.progress:
                    self.progress(count, total)
                yield result


def _prefetch_tasks[T](tasks: Iterator[T], thread_count: int) -> Iterator[T]:
    pending = deque(itertools.islice(tasks, max(MAX_PENDING_TASKS, 2 * thread_count)))
    while pending:
        pending.extend(itertools.islice(tasks, 1))
        yield pending.popleft()


def _submit_to_cluster[T, R](
    address: str,
    stack: ExitStack,
    function: Callable[[T], R],
    items: Iterable[T],
    timeout_s: float | None,
) -> Iterator[tuple[T, Callable[[], R]]]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError('a scheduler needs Dask: pip install ".[cluster]"') from None
    try:
        client = stack.enter_context(Client(address, timeout=5, set_as_default=False))
        client.wait_for_workers(1, timeout=30)
    except TimeoutError:
        raise InputError(f"{address}: no Dask worker joined within 30 s") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{address}: no Dask scheduler answers there: {error}") from None

    def get_result(future: Any) -> R:
        try:
            return future.result()  # type: ignore[no-any-return]
        except KilledWorker:
            raise WorkerError("the task crashed every Dask worker that ran it") from None

    # Arguments are bound by partial, as Dask would search plain ones for its own collections.
    task = partial(_run_on_dask_worker, function, timeout_s) if timeout_s else function
    submit = partial(client.submit, pure=False)
    tasks = ((item, partial(get_result, submit(partial(task, item)))) for item in items)
    return _prefetch_tasks(tasks, sum(client.nthreads().values()))


def _run_on_dask_worker[T, R](function: Callable[[T], R], timeout_s: float, item: T) -> R:
    multiprocessing.current_process().daemon = False  # a daemon may not start a child process
    return WorkerPool().run_task(function, timeout_s, item)
