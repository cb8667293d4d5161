"""Everything in `hil` that differs between POSIX and Windows."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
lazy import ctypes
lazy import fcntl

IS_WINDOWS = sys.platform == "win32"
_SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")
TERMINATION_SIGNALS = frozenset(getattr(signal, n) for n in _SIGNAL_NAMES if hasattr(signal, n))
SUSPEND_SIGNAL = getattr(signal, "SIGTSTP", None)  # Ctrl-Z

# From the Win32 headers.
CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, HIGH_PRIORITY_CLASS = 0x200, 0x0800_0000, 0x80
CTRL_CLOSE_EVENT, CTRL_LOGOFF_EVENT, CTRL_SHUTDOWN_EVENT = 2, 5, 6
ES_CONTINUOUS, ES_SYSTEM_REQUIRED = 0x8000_0000, 0x1


def _load_kernel32() -> Any:
    return ctypes.windll.kernel32  # type: ignore[attr-defined]


def start_detached_process(arguments: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a process that neither the terminal's keys nor its closing can reach."""
    if IS_WINDOWS:
        flags = CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW | HIGH_PRIORITY_CLASS
        return subprocess.Popen(arguments, creationflags=flags, **options)
    return subprocess.Popen(arguments, start_new_session=True, **options)


def apply_raised_priority() -> None:
    """Apply a negative `nice` value to this process's new session, which Linux schedules first."""
    if sys.platform == "linux" and (niceness := os.nice(0)) < 0:
        with suppress(OSError):  # the kernel may have no autogroups
            Path("/proc/self/autogroup").write_text(str(niceness))


def resize_pipe(descriptor: int, size_bytes: int) -> None:
    """Set the capacity of a pipe, where the system allows it."""
    if sys.platform == "linux":
        with suppress(OSError):  # the user's pipes may have reached their quota
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, size_bytes)


def install_console_handler(callback: Callable[[], object]) -> Callable[[], object]:
    """Call `callback` when a Windows console closes or the user logs off; return the uninstaller.

    Windows ends the process as soon as the handler returns, so a Python signal handler is too late.
    """
    if not IS_WINDOWS:
        return lambda: None

    def handle_event(event: int) -> bool:
        if event in (CTRL_CLOSE_EVENT, CTRL_LOGOFF_EVENT, CTRL_SHUTDOWN_EVENT):
            callback()
        return False  # continue with the next handler

    handler = getattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE)(ctypes.c_int, ctypes.c_uint)(
        handle_event
    )
    _load_kernel32().SetConsoleCtrlHandler(handler, True)
    return lambda: _load_kernel32().SetConsoleCtrlHandler(handler, False)


def prevent_sleep() -> None:
    """Keep Windows from sleeping while idle, for as long as the calling thread lives."""
    if IS_WINDOWS:
        _load_kernel32().SetThreadExecutionState(ctypes.c_uint(ES_CONTINUOUS | ES_SYSTEM_REQUIRED))


def interrupt_main_thread(handled_signals: set[int]) -> None:
    """Deliver one of `handled_signals`, so that it also ends a sleep of the main thread."""
    if IS_WINDOWS and signal.SIGINT in handled_signals:
        signal.raise_signal(signal.SIGINT)
    elif not IS_WINDOWS and (numbers := handled_signals & TERMINATION_SIGNALS):
        signal.pthread_kill(threading.main_thread().ident or 0, min(numbers))


def suspend_process() -> None:
    """Stop this process until SIGCONT, as Ctrl-Z does by default."""
    os.kill(os.getpid(), signal.SIGSTOP)


def get_lock_directory() -> Path:
    """Return a directory that all users of this computer share, whatever TMPDIR says."""
    return Path(os.environ["PROGRAMDATA"], "evrig") if IS_WINDOWS else Path("/tmp")
