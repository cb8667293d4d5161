"""The SCPI transport of every driver, over any VISA resource and library.

A late, truncated or corrupt response desynchronises queries and responses. Any incomplete exchange
therefore closes the connection, and the next query reconnects and resynchronises first.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numpy.typing import NDArray

from hil.backends.scpi.ports import (
    MIN_BYTES_PER_S,
    InvalidResponseError,
    VisaPort,
    select_visa_library,
)
from hil.backends.scpi.responses import parse_error_entry
from hil.device_config import SerialConfig
from hil.devices import WAIT_SLICE_S
from hil.errors import InstrumentError, InstrumentSettingError

DEFAULT_TIMEOUT_S = 5.0
MAX_LINE_BYTES = 1 << 16
MAX_BLOCK_BYTES = 1 << 26
MAX_QUEUED_ERRORS = 64
USB_HINT = (
    ". On Windows, install the maker's VISA library. On Linux, a U2300A or U2500A may not appear "
    "until the maker's Windows software has initialised it after power-up"
)

logger = logging.getLogger(__name__)


class Transport:
    """The connection to one instrument, opened on first use. Every failure is an InstrumentError.

    `pause_s` is the minimum time between two commands. While `is_aborted` is set, every exchange
    fails. Traffic is logged at debug level.
    """

    def __init__(
        self,
        resource: str,
        *,
        visa_library: str = "auto",
        timeout_s: float | None = None,
        serial: SerialConfig | None = None,
        termination: str | None = None,
    ) -> None:
        self.resource = resource
        self.timeout_s = timeout_s or DEFAULT_TIMEOUT_S
        self.pause_s = 0.0
        self.is_aborted = False
        self.identity = ""
        self.identity_query, self.sync_query = "*IDN?", "SYST:ERR?"
        self._visa_library = select_visa_library(resource, visa_library)
        self._serial = serial or SerialConfig()
        # Some serial ports need CR LF, and IEEE 488.2 makes the CR harmless on the others.
        default_termination = "\r\n" if resource.upper().startswith("ASRL") else "\n"
        self._termination = (termination or default_termination).encode()
        self._port: VisaPort | None = None
        self._buffer = bytearray()
        self._is_synchronised = self._is_busy = False
        self._sent_at = -math.inf

    @property
    def is_connected(self) -> bool:
        return self._port is not None and not self._is_busy

    @property
    def is_ready(self) -> bool:
        """Whether `pause_s` has elapsed since the last command."""
        return time.monotonic() >= self._sent_at + self.pause_s

    def query_identity(self, timeout_s: float | None = None) -> str:
        """Query `*IDN?`, and store the response as `identity` for resynchronisation."""
        timeout_s = timeout_s or self.timeout_s
        with self._open_exchange(self.identity_query, timeout_s) as port:
            self._send_query(port, self.identity_query)
            self.identity = self._read_line(port, time.monotonic() + timeout_s)
        return self.identity

    def write_command(self, command: str, block: bytes | None = None) -> None:
        """Send a command, followed by `block` as definite-length binary data."""
        data = command.encode("ascii")
        if block is not None:
            data += b"#%d%d%b" % (len(str(len(block))), len(block), block)
        # No resynchronisation: an instrument that does not respond may still execute OFF.
        with self._open_exchange(command, self.timeout_s) as port:
            self._send_message(port, data)

    def query_value[T](self, command: str, parse: Callable[[str], T], *, wait_s: float = 0.0) -> T:
        """Return the parsed response to a query, which may take `wait_s` more than the timeout."""
        with self._open_exchange(command, self.timeout_s + wait_s) as port:
            response = self._read_line(port, self._send_query(port, command) + wait_s)
            with suppress(ValueError):
                if not self._buffer.strip():  # otherwise there is more than one response
                    return parse(response)
            raise InvalidResponseError(f"{response!r:.60}")

    def query_block(self, command: str) -> NDArray[np.uint8]:
        """Return the bytes of a definite-length block, with or without a line feed after it."""
        with self._open_exchange(command, self.timeout_s) as port:
            deadline = self._send_query(port, command)
            while (start := self._read_bytes(port, 1, deadline)).isspace():
                pass
            digits = self._read_bytes(port, 1, deadline) if start == b"#" else b""
            size = self._read_bytes(port, int(digits), deadline) if digits.isdigit() else b""
            if not size.isdigit() or int(size) > MAX_BLOCK_BYTES:
                header = start + digits + size + bytes(self._buffer[:20])
                raise InvalidResponseError(
                    f"{header!r}, not a block of up to {MAX_BLOCK_BYTES:,} bytes"
                )
            block = np.empty(int(size), np.uint8)
            filled = min(len(self._buffer), block.size)
            block.data[:filled] = self._read_bytes(port, filled, deadline)
            deadline += block.size / MIN_BYTES_PER_S
            while filled < block.size:
                timeout_s = min(self.timeout_s, _get_remaining_time(deadline))
                filled += port.receive_into(block.data[filled:], timeout_s)
            if self._buffer.strip():
                raise InvalidResponseError("a block longer than its header declares")
            logger.debug("%s -> block of %d bytes", self.resource, block.size)
            return block

    def drain_errors(self, *, wait_s: float = 0.0) -> list[tuple[int, str]]:
        """Empty the instrument's error queue, and return its codes and texts."""
        entries: list[tuple[int, str]] = []
        while len(entries) < MAX_QUEUED_ERRORS:
            entry = self.query_value("SYST:ERR?", parse_error_entry, wait_s=wait_s)
            if entry[0] == 0:
                break
            entries.append(entry)
        return entries

    def create_error(self, cause: str) -> InstrumentError:
        """Return an error that names this instrument's resource."""
        return InstrumentError(f"{self.resource}: {cause}")

    def create_setting_error(self, cause: str) -> InstrumentSettingError:
        """Return an error for a configuration that this instrument cannot serve."""
        return InstrumentSettingError(f"{self.resource}: {cause}")

    def close(self) -> None:
        """Close the connection; a later command opens a new one."""
        port, self._port = self._port, None
        self._is_synchronised = self._is_busy = False
        self._buffer = bytearray()
        if port:
            port.close()

    def _check_abort(self) -> None:
        if self.is_aborted:
            raise InterruptedError("the operation was aborted")

    def _open_port(self, port: VisaPort) -> None:
        library = self._visa_library
        logger.debug("%s: connecting with %r", self.resource, library)
        try:
            port.open_resource(
                self.resource, library, self._serial, self.timeout_s, clear=bool(self.identity)
            )
        except Exception as error:  # pyvisa-py raises plain Exception
            cause = f"cannot be opened with {library!r}: {' '.join(str(error).split())}"
            is_usb = self.resource.upper().startswith("USB")
            raise self.create_error(cause + USB_HINT * is_usb) from None

    @contextmanager
    def _open_exchange(self, command: str, timeout_s: float) -> Iterator[VisaPort]:
        if self._is_busy:  # a signal handler has interrupted the previous exchange
            self.close()
        is_open = self._port is not None
        port = self._port = self._port or VisaPort(self._termination[-1:], self._check_abort)
        self._is_busy = True
        try:
            if not is_open:
                self._open_port(port)
            yield port
        except BaseException as error:
            if self._port is port:
                self.close()
            if isinstance(error, InstrumentError) or not isinstance(error, Exception):
                raise
            raise self.create_error(_describe_failure(error, command, timeout_s)) from None
        self._is_busy = False

    def _send_message(self, port: VisaPort, data: bytes) -> None:
        while (delay_s := self._sent_at + self.pause_s - time.monotonic()) > 0:
            self._check_abort()
            time.sleep(min(delay_s, WAIT_SLICE_S))
        logger.debug("%s <- %r", self.resource, data[:200])
        port.send_bytes(data + self._termination, self.timeout_s + len(data) / MIN_BYTES_PER_S / 20)
        self._sent_at = time.monotonic()

    def _send_query(self, port: VisaPort, command: str) -> float:
        """Send a query, and return the deadline of its response."""
        if not self._is_synchronised and self.identity:
            self._resynchronise_responses(port)
        self._is_synchronised = True
        self._send_message(port, command.encode("ascii"))
        return time.monotonic() + self.timeout_s

    def _resynchronise_responses(self, port: VisaPort) -> None:
        """Skip the responses that a bus has buffered, which may include one to `*IDN?`."""
        deadline = time.monotonic() + self.timeout_s
        model = self.identity.split(",")[:2][-1]
        self._send_message(port, self.identity_query.encode())
        while model not in self._read_line(port, deadline, max_bytes=MAX_BLOCK_BYTES):
            pass
        self._send_message(port, self.sync_query.encode())
        while model in self._read_line(port, deadline):
            pass

    def _read_bytes(self, port: VisaPort, count: int, deadline: float) -> bytes:
        while (missing := count - len(self._buffer)) > 0:
            self._buffer += port.receive_bytes(_get_remaining_time(deadline), count=missing)
        data = bytes(self._buffer[:count])
        del self._buffer[:count]
        return data

    def _read_line(self, port: VisaPort, deadline: float, max_bytes: int = MAX_LINE_BYTES) -> str:
        """Return the next non-blank line; the line feed of a previous block may precede it."""
        while True:
            searched = 0
            while (end := self._buffer.find(self._termination[-1:], searched)) < 0:
                if (searched := len(self._buffer)) > max_bytes:
                    raise InvalidResponseError(f"a line of more than {max_bytes:,} bytes")
                self._buffer += port.receive_bytes(_get_remaining_time(deadline))
            if line := self._read_bytes(port, end + 1, deadline).strip():
                logger.debug("%s -> %r", self.resource, line[:200])
                return line.decode("latin-1")


def _get_remaining_time(deadline: float) -> float:
    if (remaining_s := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return remaining_s


def _describe_failure(error: BaseException, command: str, timeout_s: float) -> str:
    if isinstance(error, TimeoutError) or getattr(error, "abbreviation", "") == "VI_ERROR_TMO":
        return f"no complete response to {command} within {timeout_s:g} s"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused; check the address and port, and that it is switched on"
    if isinstance(error, InvalidResponseError):
        return f"invalid response to {command}: {error}"
    return f"the link failed during {command}: {error}"
