"""The Windows branches, against a mock of kernel32. They have not been run on Windows."""

import signal
import subprocess
from unittest import mock

import pytest

from hil import operating_system
from hil.shutdown import ShutdownHandler


@pytest.fixture
def kernel32(monkeypatch):
    monkeypatch.setattr(operating_system, "IS_WINDOWS", True)
    monkeypatch.setattr(operating_system, "_load_kernel32", mock.Mock())
    return operating_system._load_kernel32()


@pytest.mark.parametrize(("event", "call_count"), [(0, 0), (1, 0), (2, 1), (5, 1), (6, 1)])
def test_console_handler_switches_off_on_close_logoff_and_shutdown(kernel32, event, call_count):
    shutdown = ShutdownHandler(enter_safe_state := mock.Mock())
    shutdown.install_handlers()
    try:
        handler, is_added = kernel32.SetConsoleCtrlHandler.call_args.args
        assert (is_added, handler(event), enter_safe_state.call_count) == (True, 0, call_count)
    finally:
        shutdown.restore_handlers()
    kernel32.SetConsoleCtrlHandler.assert_called_with(handler, False)


def test_detached_process_gets_own_console_on_windows(kernel32, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", popen := mock.Mock())
    operating_system.start_detached_process(["python"])
    popen.assert_called_once_with(["python"], creationflags=0x0800_0280)


def test_prevent_sleep_requests_running_system(kernel32):
    operating_system.prevent_sleep()
    assert kernel32.SetThreadExecutionState.call_args.args[0].value == 0x8000_0001


def test_interruption_uses_sigint_on_windows(kernel32):
    shutdown = ShutdownHandler(enter_safe_state := mock.Mock())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    shutdown.install_handlers()
    try:
        with pytest.raises(ZeroDivisionError):
            shutdown.call_in_main_thread(lambda: 1 / 0)
    finally:
        shutdown.restore_handlers()
        signal.signal(signal.SIGINT, previous)
    enter_safe_state.assert_not_called()
