"""Reading in a subprocess, for libraries whose C code can crash or hang on a damaged file."""

import atexit
import faulthandler
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
lazy import subprocess

import numpy as np

from evrig_core.errors import InputError
from recordings.channels import LazyArray
from recordings.formats import ReadContext
from recordings.nameplate import Nameplate
from recordings.recording import Recording, map_lazy_arrays

READ_TIMEOUT_S = 20.0  # plus the time to read the file at MIN_BYTES_PER_S
MIN_BYTES_PER_S = 1e5
MAX_TRANSFERRED_VALUES = 1 << 22  # a smaller file is sent at once, which is faster than on demand

_lock = threading.RLock()
_file_ids = count()
_workers: dict[int, Any] = {}  # by parent process ID, because a forked child needs its own
_open_files: dict[int, tuple[ExitStack, list[LazyArray]]] = {}  # in the worker, by file ID


class _OpenRequest(NamedTuple):
    """What the worker needs to open a file, or to reopen it after a restart."""

    file_id: int
    load: Callable[[Path, ReadContext], Recording]
    path: Path
    rate_hz: float | None
    nameplate: Nameplate
    timeout_s: float


def load_isolated(
    load: Callable[[Path, ReadContext], Recording], path: Path, context: ReadContext
) -> Recording:
    """Call the module-level function `load` in the worker, which also serves its lazy arrays.

    The worker is reused, so only the first file waits for it to start.
    """
    timeout_s = READ_TIMEOUT_S + path.stat().st_size / MIN_BYTES_PER_S
    request = _OpenRequest(
        next(_file_ids), load, path.absolute(), context.rate_hz, context.nameplate, timeout_s
    )
    recording: Recording = _call_worker(_open_file, request)
    context.stack.callback(_release_file, request)
    return recording


def _release_file(request: _OpenRequest) -> None:
    """Close a file in the worker, if that is still running."""
    if os.getpid() in _workers:
        _call_worker(_close_file, request)


def _call_worker(function: Callable[..., Any], request: _OpenRequest, *arguments: int) -> Any:
    """Return `function(request, *arguments)`, evaluated in the worker."""
    with _lock:
        worker = _workers.get(os.getpid())
        if not worker or worker.poll() is not None:
            worker = _start_worker()
        result: Any = RuntimeError("its library crashed or hung on it")
        try:
            with suppress(EOFError, OSError, pickle.UnpicklingError):
                pickle.dump((function, request, arguments), worker.stdin)
                worker.stdin.flush()
                result = pickle.load(worker.stdout)
        finally:
            if isinstance(result, RuntimeError):  # its reply may be partial, or its memory corrupt
                stop_worker()
    if isinstance(result, Exception):
        raise result
    return result


def _start_worker() -> Any:
    """Start the worker of this process."""
    stop_worker()
    _workers[os.getpid()] = subprocess.Popen(
        [sys.executable, "-P", "-c", f"import {__name__} as worker; worker.serve_requests()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # asammdf prints a traceback before it raises
        pipesize=1 << 20,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, map(Path, sys.path)))},
    )
    return _workers[os.getpid()]


@atexit.register
def stop_worker() -> None:
    """Kill the worker of this process, if there is one."""
    if worker := _workers.pop(os.getpid(), None):
        with suppress(OSError), worker:
            worker.kill()


def serve_requests() -> None:
    """Run as the worker: evaluate the requests on standard input until it closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C ends
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not mix with the replies
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, request, arguments = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(request.timeout_s, exit=True)
        try:
            with np.errstate(all="ignore"):
                result = function(request, *arguments)
        except InputError as error:
            result = error
        except Exception as error:  # a library's exception type would make the parent import it
            # A read past the end of a file is no sign of corrupt memory, and needs no restart.
            error_type = OSError if isinstance(error, OSError) else RuntimeError
            result = error_type(
                getattr(error, "strerror", None) or str(error) or type(error).__name__
            )
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(result, replies)
        replies.flush()
        del result


@contextmanager
def limit_cpu_time(limit_s: float) -> Iterator[None]:
    """In the worker, end the process if the block uses more than `limit_s` of CPU time.

    Unlike a timeout, this is independent of the load. Windows has only the timeout.
    """
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, limit_s)
    try:
        yield
    finally:
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_PROF, 0)


def _open_file(request: _OpenRequest) -> Recording:
    """Load a file, and replace its lazy arrays by proxies that call the worker."""
    arrays: list[LazyArray] = []

    def create_proxy(array: LazyArray) -> LazyArray:
        arrays.append(array)
        return LazyArray(array.size, partial(_call_worker, _read_slice, request, len(arrays) - 1))

    with ExitStack() as stack:
        recording = request.load(
            request.path, ReadContext(stack, request.rate_hz, request.nameplate)
        )
        is_small = sum(map(len, recording.channels.values())) <= MAX_TRANSFERRED_VALUES
        recording = map_lazy_arrays(recording, np.asarray if is_small else create_proxy)
        _open_files[request.file_id] = stack.pop_all(), arrays
    return recording


def _read_slice(request: _OpenRequest, array_index: int, start: int, stop: int) -> Any:
    """Read from a lazy array. The file is reopened if another one caused a restart."""
    if request.file_id not in _open_files:
        _open_file(request)
    return _open_files[request.file_id][1][array_index].read_slice(start, stop)


def _close_file(request: _OpenRequest) -> None:
    """Release the resources of a file."""
    if request.file_id in _open_files:
        _open_files.pop(request.file_id)[0].close()
