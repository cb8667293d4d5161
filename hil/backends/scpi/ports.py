"""Byte I/O on a VISA resource, in calls that an abort or Ctrl-C can interrupt at any time."""

import logging
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

lazy import pyvisa
lazy from pyvisa.ctwrapper.highlevel import IVIVisaLibrary

from hil.backends.blocking import start_call, wait_for_call
from hil.device_config import SerialConfig
from hil.devices import WAIT_SLICE_S

MIN_BYTES_PER_S = 50e3
CHUNK_BYTES = 20 << 10
# pyvisa-py misses a refused connection on Windows, and waits for the whole timeout.
CONNECT_ATTEMPT_S = 1.0
# Larger messages through pyvisa-py's USB back end are reported to hang a Keysight generator.
MAX_PY_USB_MESSAGE_BYTES = 1 << 20

logger = logging.getLogger(__name__)


class InvalidResponseError(Exception):
    """A response does not have the expected form."""


def select_visa_library(resource: str, visa_library: str) -> str:
    """Resolve "auto": an installed vendor library for USB and GPIB, and otherwise pyvisa-py."""
    if visa_library != "auto":
        return visa_library
    # A vendor's kernel driver hides a USB instrument from pyvisa-py on Windows.
    is_vendor_bus = resource.upper().startswith(("USB", "GPIB"))
    has_vendor_library = is_vendor_bus and IVIVisaLibrary.get_library_paths()
    return "@ivi" if has_vendor_library else "@py"


class VisaPort:
    """One session of any VISA library. `check_abort` is called while waiting, and may raise.

    A VISA call cannot be interrupted, and a short timeout would lose data, so it runs in a thread.
    """

    def __init__(self, line_ending: bytes, check_abort: Callable[[], None]) -> None:
        self._line_ending, self._check_abort = line_ending, check_abort
        self._resource: Any = None
        self._socket: socket.socket | None = None
        self._usb_device: Any = None
        self._call: Future[Any] | None = None

    def open_resource(
        self, name: str, visa_library: str, serial: SerialConfig, timeout_s: float, *, clear: bool
    ) -> None:
        """Open the session; with `clear`, also send a device clear where the bus has one."""
        is_socket = name.upper().endswith("SOCKET")
        deadline = time.monotonic() + timeout_s
        attempt_s = min(timeout_s, CONNECT_ATTEMPT_S) if is_socket else timeout_s

        def open_session() -> None:
            manager = pyvisa.ResourceManager(visa_library)
            self._resource = manager.open_resource(name, open_timeout=int(attempt_s * 1e3))

        while self._resource is None:
            started_at = time.monotonic()
            try:
                self._run_call(open_session)
            except Exception:  # pyvisa-py raises plain Exception
                if not started_at + 0.9 * attempt_s < time.monotonic() < deadline:
                    raise
        resource = self._resource
        resource.read_termination = None
        # Sockets and serial ports are byte streams; the other buses mark the end of each message.
        is_serial = resource.resource_name.upper().startswith("ASRL")
        self._is_framed = not (is_serial or resource.resource_name.upper().endswith("SOCKET"))
        # pyvisa-py reads a socket 4 kB at a time, spins when the peer closes, cannot disable
        # Nagle's algorithm (44 ms a query), and has no timeout on socket or USB writes.
        session = getattr(resource.visalib, "sessions", {}).get(resource.session)
        interface = getattr(session, "interface", None)
        self._usb_device = getattr(interface, "usb_dev", None)
        if isinstance(interface, socket.socket):
            self._socket = interface
            interface.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            interface.settimeout(WAIT_SLICE_S)
        elif is_socket and visa_library == "@py":
            logger.warning("%s: this version of pyvisa-py hides its socket; I/O is slower", name)
        if is_serial:
            resource.baud_rate, resource.data_bits = serial.baud_rate, serial.data_bits
            resource.parity = pyvisa.constants.Parity[serial.parity]
            resource.stop_bits = pyvisa.constants.StopBits(10 * serial.stop_bits)
            resource.flow_control = pyvisa.constants.ControlFlow[serial.flow_control]
        if clear and self._is_framed:
            try:
                self._run_call(resource.clear)
            except Exception as error:  # pyvisa-py has none for USB; resynchronisation suffices
                self._check_abort()
                logger.debug("%s: no device clear: %r", name, error)

    def _run_call[T](self, function: Callable[[], T]) -> T:
        self._check_abort()
        self._call = call = start_call(function)
        return wait_for_call(call, self._check_abort)

    def _retry_socket_call(
        self, function: Callable[[memoryview], int], view: memoryview, timeout_s: float
    ) -> int:
        deadline = time.monotonic() + timeout_s
        while True:
            self._check_abort()
            try:
                return function(view)
            except TimeoutError:
                if time.monotonic() > deadline:
                    raise

    def send_bytes(self, data: bytes, timeout_s: float) -> None:
        if self._socket:
            view = memoryview(data)
            while view:
                view = view[self._retry_socket_call(self._socket.send, view, timeout_s) :]
            return
        if self._usb_device:
            if len(data) > MAX_PY_USB_MESSAGE_BYTES:
                raise OSError("pyvisa-py cannot send over 1 MiB by USB; use LAN or a vendor's VISA")
            self._usb_device.default_timeout = int(timeout_s * 1e3)
        self._resource.timeout = timeout_s * 1e3
        self._run_call(lambda: self._resource.write_raw(data))

    def receive_bytes(self, timeout_s: float, *, count: int | None = None) -> bytes:
        """Return part of a line, or of a block of which `count` bytes remain."""
        if self._socket:
            view = memoryview(bytearray(count or 4096))
            return bytes(view[: self.receive_into(view, timeout_s)])
        resource = self._resource
        resource.timeout = max(timeout_s * 1e3, 1)
        if not self._is_framed:
            resource.read_termination = None if count else self._line_ending.decode()
            return bytes(
                self._run_call(lambda: resource.read_bytes(count) if count else resource.read_raw())
            )
        # Requesting extra bytes consumes the final LF, which queues an error if left unread.
        size = max((count or 0) + 2, CHUNK_BYTES)
        # `read_raw` would read again, and time out, after a message of exactly `size` bytes.
        with resource.ignore_warning(
            full_status := pyvisa.constants.StatusCode.success_max_count_read
        ):
            data, status = self._run_call(lambda: resource.visalib.read(resource.session, size))
        return bytes(data) + self._line_ending * (not count and status != full_status)

    def receive_into(self, view: memoryview, timeout_s: float) -> int:
        """Fill the start of `view` with the next part of a block, and return the byte count."""
        if self._socket:
            if not (count := self._retry_socket_call(self._socket.recv_into, view, timeout_s)):
                raise ConnectionResetError("closed by the instrument")
            return count
        data = self.receive_bytes(timeout_s + len(view) / MIN_BYTES_PER_S, count=len(view))
        if data[len(view) :].strip():
            raise InvalidResponseError("a block longer than its header declares")
        view[: len(data)] = data[: len(view)]
        return min(len(data), len(view))

    def close(self) -> None:
        """Close the session now, or as soon as an interrupted VISA call returns."""

        def close_session(_: object) -> None:
            with suppress(Exception):  # each VISA library raises its own types on a dead link
                self._resource.close()

        if self._call:
            self._call.add_done_callback(close_session)
