"""A virtual instrument on a TCP port, and the faults that can be injected into its link."""

import math
import os
import socket
import socketserver
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from evrig_core.errors import InputError
from hil.virtual.syntax import Command


@dataclass
class LinkFault:
    """Affects `times` messages whose headers contain `on`, after skipping `after` of them."""

    kind: Literal["delay", "disconnect", "garbage"]
    seconds: float = 0.0
    data: bytes = b""
    on: str = ""
    after: int = 0
    times: float = 1

    def should_trigger(self, commands: list[Command]) -> bool:
        headers = ";".join(command.header for command in commands)
        if self.on.upper() not in headers or (self.kind != "disconnect" and "?" not in headers):
            return False
        self.after -= 1
        return -self.times <= self.after < 0


class Endpoint:
    """The link of one instrument. `lock` is shared by a whole bench.

    The instrument has `execute_message`, `busy_until` and `RESOURCE`, the format of its address.
    """

    def __init__(self, instrument: Any, lock: threading.RLock) -> None:
        self.instrument, self.lock = instrument, lock
        self.link_faults: list[LinkFault] = []
        self._closing = threading.Event()
        self._down_until = 0.0

    def set_address(self, host: str, port: int) -> None:
        self.host, self.port = socket.gethostname() if host in ("", "0.0.0.0") else host, port
        self.resource: str = self.instrument.RESOURCE.format(host=self.host, port=port)

    @property
    def is_up(self) -> bool:
        return time.monotonic() >= self._down_until and not self._closing.is_set()

    def process_message(self, commands: list[Command]) -> tuple[bytes, bool]:
        """Execute one message; return the response, and whether the link is still up."""
        with self.lock:
            triggered = {f.kind: f for f in self.link_faults if f.should_trigger(commands)}
            if disconnect := triggered.get("disconnect"):
                self._down_until = time.monotonic() + disconnect.seconds
            # A command is lost with the link; a query's response is truncated.
            is_lost = disconnect and not any("?" in command.header for command in commands)
            is_lost = is_lost or self._closing.is_set()
            response = b"" if is_lost else self.instrument.execute_message(commands)
        wait_s = max(self.instrument.busy_until - time.monotonic(), 0.0)
        if wait_s := wait_s + (triggered["delay"].seconds if "delay" in triggered else 0.0):
            self._closing.wait(None if math.isinf(wait_s) else wait_s)
        if "garbage" in triggered:
            response = triggered["garbage"].data
        return response[: len(response) // 2] if disconnect else response, not disconnect

    def close(self) -> None:
        self._closing.set()


class _Connection(socketserver.StreamRequestHandler):
    server: Server
    disable_nagle_algorithm = True

    def handle(self) -> None:
        server, is_up = self.server, True
        with server.lock:
            server.connections.add(self.connection)
        try:
            with suppress(OSError):
                while is_up and server.is_up:
                    if (commands := server.instrument.read_message(self.rfile)) is None:
                        break
                    response, is_up = server.process_message(commands)
                    self.connection.sendall(response)
        finally:
            with server.lock:
                server.connections.discard(self.connection)


class Server(Endpoint, socketserver.ThreadingTCPServer):
    """Serves an instrument that has `read_message` to any number of TCP connections."""

    allow_reuse_address = os.name != "nt"  # on Windows, it lets two servers bind one port
    daemon_threads = True

    def __init__(self, instrument: Any, host: str, port: int, lock: threading.RLock) -> None:
        Endpoint.__init__(self, instrument, lock)
        try:
            socketserver.ThreadingTCPServer.__init__(self, (host, port), _Connection)
        except (OSError, OverflowError) as error:
            raise InputError(f"cannot listen on {host}, port {port}: {error}") from None
        self.connections: set[socket.socket] = set()
        self.set_address(host, self.server_address[1])
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self) -> None:
        super().close()
        self.shutdown()
        self.server_close()
        with self.lock:
            for connection in self.connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
