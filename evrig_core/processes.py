"""Reusable worker processes, which end with their parent and can be killed one by one."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
lazy from concurrent import futures

lazy import psutil
lazy from joblib.externals import loky
lazy from joblib.externals.loky.backend.utils import kill_process_tree

from evrig_core.errors import InputError

IDLE_TIMEOUT_S = 300  # a worker is kept this long for the next map, as it is slow to start
PARENT_POLL_S = 0.2
THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

_idle_workers: deque[Any] = deque()


class WorkerError(InputError):
    """A task exceeded its timeout or ended its worker process."""


class WorkerPool:
    """One executor for each process, so that killing a worker affects only its own task."""

    def __init__(self) -> None:
        self._busy_workers: set[Any] = set()
        self._prepared_workers: set[Any] = set()
        self._is_cancelled = False

    def run_task[T, R](self, function: Callable[[T], R], timeout_s: float | None, item: T) -> R:
        """Return `function(item)` from a worker; raise WorkerError on a crash or a timeout."""
        try:
            worker = _idle_workers.pop()
        except IndexError:
            worker = loky.ProcessPoolExecutor(
                1,
                timeout=IDLE_TIMEOUT_S,
                initializer=partial(_initialise_worker, os.getpid()),
                env={name: os.environ.get(name, "1") for name in THREAD_COUNT_VARIABLES},
            )
        self._busy_workers.add(worker)
        try:
            if worker not in self._prepared_workers:
                # Start-up and imports happen in this first call, outside the timeout.
                worker.submit(_enter_context, Path.cwd(), sys.path, timeout_s and function).result()
                self._prepared_workers.add(worker)
            if self._is_cancelled:
                raise futures.CancelledError
            future = worker.submit(function, item)
            if not futures.wait([future], timeout_s).done:
                raise WorkerError(f"timed out after {timeout_s:g} s")
            if isinstance(error := future.exception(), futures.BrokenExecutor):
                raise error
        except (futures.BrokenExecutor, WorkerError) as error:
            worker.shutdown(kill_workers=True)
            if isinstance(error, WorkerError):
                raise
            raise WorkerError("a worker process crashed or was killed") from error
        finally:
            self._busy_workers.discard(worker)
        if not self._is_cancelled:
            _idle_workers.append(worker)
        return future.result()  # type: ignore[no-any-return]

    def kill_busy_workers(self) -> None:
        """Cancel the running tasks and any later ones."""
        self._is_cancelled = True
        for worker in list(self._busy_workers):
            # `shutdown` would race with a task that is being submitted. `run_task` calls it.
            for process in list((worker._processes or {}).values()):
                kill_process_tree(process)


def _initialise_worker(parent_pid: int) -> None:
    sys.stdout = sys.stderr  # what a user's code prints must stay out of the results
    # loky would take the lazy imports of a later task for a leak, and restart the worker.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    threading.Thread(target=_exit_with_parent, args=[parent_pid], daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    # A parent that was killed cannot end its workers.
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(PARENT_POLL_S)
    os._exit(1)


def _enter_context(directory: Path, import_path: list[str], _function: object) -> None:
    """Give a reused worker the caller's working directory and import path."""
    os.chdir(directory)
    sys.path[:] = import_path
