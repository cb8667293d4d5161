"""Library calls that cannot be interrupted, run in a thread so that the wait for them can be."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from hil.devices import WAIT_SLICE_S


def start_call[T](function: Callable[[], T]) -> Future[T]:
    """Run `function` in a daemon thread, which a call that hangs cannot keep from exiting."""
    call: Future[T] = Future()

    def run_function() -> None:
        try:
            call.set_result(function())
        except Exception as error:
            call.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return call


def poll_until(
    is_met: Callable[[], object],
    timeout_s: float,
    check_abort: Callable[[], None],
    interval_s: float = WAIT_SLICE_S / 10,
) -> bool:
    """Return whether `is_met` became true in time. `check_abort` is called while waiting."""
    deadline = time.monotonic() + timeout_s
    while not is_met():
        check_abort()
        if time.monotonic() > deadline:
            return False
        time.sleep(interval_s)
    return True


def wait_for_call[T](
    call: Future[T], check_abort: Callable[[], None], timeout_s: float = math.inf
) -> T:
    """Return the result of `call`. `check_abort` is called while waiting, and may raise."""
    if not poll_until(lambda: wait([call], WAIT_SLICE_S).done, timeout_s, check_abort, 0):
        raise TimeoutError(f"no response within {timeout_s:g} s")
    return call.result()
