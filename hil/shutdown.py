"""Entering the safe state before an operating-system signal or interpreter exit ends a program."""

import atexit
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

from hil import operating_system
from hil.operating_system import SUSPEND_SIGNAL, TERMINATION_SIGNALS


class ShutdownHandler:
    """Calls `enter_safe_state` inside the signal handler, so that no clean-up code can skip it.

    SIGINT then raises KeyboardInterrupt, and the other signals SystemExit(128 + number). If the
    program's previous handler returns normally, the run continues. `on_suspend` is called before
    Ctrl-Z suspends the process.
    """

    def __init__(
        self, enter_safe_state: Callable[[], None], on_suspend: Callable[[], None] | None = None
    ) -> None:
        self._enter_safe_state, self._on_suspend = enter_safe_state, on_suspend
        self._previous_handlers: dict[int, Any] = {}
        self._cleanup = ExitStack()
        self._is_deferring = False
        self._interruption_lock = threading.Lock()  # no signal may be sent once its handler is gone
        self._deferred: int | None = None
        self._interruption: Callable[[], None] | None = None

    def install_handlers(self) -> None:
        self._cleanup.close()
        atexit.register(self._enter_safe_state)
        self._cleanup.callback(atexit.unregister, self._enter_safe_state)
        self._cleanup.callback(operating_system.install_console_handler(self._enter_safe_state))
        if threading.current_thread() is threading.main_thread():
            suspend_signals = {SUSPEND_SIGNAL} if SUSPEND_SIGNAL and self._on_suspend else set()
            for number in (TERMINATION_SIGNALS | suspend_signals) - self._previous_handlers.keys():
                if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                    self._previous_handlers[number] = handler
                    signal.signal(number, self._handle_signal)

    def restore_handlers(self) -> None:
        self._cleanup.close()
        if threading.current_thread() is threading.main_thread():
            with self._interruption_lock:
                for number in self._get_handled_signals():
                    signal.signal(number, self._previous_handlers.pop(number))

    def call_in_main_thread(self, function: Callable[[], None]) -> None:
        """Interrupt the main thread with `function`, if any signal handler is installed."""
        with self._interruption_lock:
            if numbers := self._get_handled_signals():
                self._interruption = function
                operating_system.interrupt_main_thread(numbers)

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Defer signals until the block ends. An exception from the block takes precedence."""
        is_nested, self._is_deferring = self._is_deferring, True
        try:
            yield
        finally:
            self._is_deferring = is_nested
            deferred, self._deferred = self._deferred, self._deferred if is_nested else None
        if deferred and not is_nested:
            signal.raise_signal(deferred)

    def _get_handled_signals(self) -> set[int]:
        return {n for n in self._previous_handlers if signal.getsignal(n) == self._handle_signal}

    def _handle_signal(self, number: int, frame: FrameType | None) -> None:
        handler = self._previous_handlers.get(number)
        if function := self._interruption:
            self._interruption = None
            function()
        elif self._is_deferring:
            self._deferred = number
        elif number == SUSPEND_SIGNAL and self._on_suspend:
            self._on_suspend()
            handler(number, frame) if callable(handler) else operating_system.suspend_process()
        else:
            try:
                if not callable(handler):
                    raise SystemExit(128 + number)
                handler(number, frame)
            except BaseException:
                self._enter_safe_state()
                raise
