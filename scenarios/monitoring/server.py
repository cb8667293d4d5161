"""The read-only HTTP server of the live page, on loopback."""

import json
import logging
import math
import re
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from evrig_core.errors import InputError
from scenarios.monitoring.page import render_page

HOST = "127.0.0.1"
# Any other name is a web site's, whose DNS entry points here. A tunnel may change the port.
HOST_PATTERN = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
MIN_REFRESH_S, MAX_REFRESH_S = 0.25, 2.0  # an older snapshot would be shown as stale
MAX_CPU_FRACTION = 0.1  # of one core for snapshots, however many browsers ask
MIN_ACCEPT_INTERVAL_S = 0.01
MAX_CONNECTION_COUNT = 32
SOCKET_TIMEOUT_S = 5.0

logger = logging.getLogger(__name__)


class PageServer(socketserver.ThreadingTCPServer):
    """Serves each request in a thread. The diagnosis never waits for one."""

    daemon_threads, block_on_close = True, False
    request_queue_size = MAX_CONNECTION_COUNT

    def __init__(self, create_snapshot: Callable[[], dict[str, Any]], port: int) -> None:
        # On Windows, SO_REUSEADDR would let two servers share a port.
        self.allow_reuse_address = hasattr(socketserver, "ForkingMixIn")
        super().__init__((HOST, port), _RequestHandler)
        self._create_snapshot, self._lock = create_snapshot, threading.Lock()
        self._slots = threading.Semaphore(MAX_CONNECTION_COUNT)
        self._snapshot: dict[str, Any] = {}
        self._created_at = self._expires_at = -math.inf

    def get_snapshot(self) -> dict[str, Any]:
        """Return a recent snapshot, whose `age_s` includes its time in the cache."""
        with self._lock:
            if (now := time.monotonic()) >= self._expires_at:
                started_s = time.thread_time()
                self._snapshot, self._created_at = self._create_snapshot(), now
                interval_s = (time.thread_time() - started_s) / MAX_CPU_FRACTION
                self._expires_at = now + min(max(interval_s, MIN_REFRESH_S), MAX_REFRESH_S)
            age_s = self._snapshot["age_s"] + now - self._created_at
            return self._snapshot | {"age_s": age_s}

    def verify_request(self, request: Any, client_address: Any) -> bool:
        time.sleep(MIN_ACCEPT_INTERVAL_S)
        return self._slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        except OSError as error:  # a closed or stalled browser
            logger.debug("page: %s", error)
        finally:
            self._slots.release()


class _RequestHandler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = SOCKET_TIMEOUT_S

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if not HOST_PATTERN.fullmatch(self.headers.get("Host", "")):
            self.send_error(HTTPStatus.FORBIDDEN, "The Host header must name loopback")
        elif path == "/":
            self._send_text("text/html", render_page(self.server.get_snapshot()))
        elif path == "/state.json":
            self._send_text("application/json", json.dumps(self.server.get_snapshot()))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _send_text(self, content_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug("page: %r", format % args)


@contextmanager
def serve_page(create_snapshot: Callable[[], dict[str, Any]], port: int) -> Iterator[str]:
    """Serve the page in a thread, and yield its URL; raise InputError if `port` is in use."""
    try:
        server = PageServer(create_snapshot, port)
    except OSError as error:
        message = f"cannot serve the page on port {port}: {error.strerror}"
        raise InputError(message, parameters=["port"]) from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_address[1]}/"
        finally:
            server.shutdown()
