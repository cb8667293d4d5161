"""The SCPI transport beside a plain socket and PyVISA, a long capture, and killed captures."""

import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyvisa

import hil
from benchmarks.harness import Row, measure_time, register_benchmark, register_study
from hil.backends.scpi.responses import parse_integer
from hil.backends.scpi.transport import Transport
from tests.support.killed_captures import RATE_HZ, CounterSource, kill_captures, verify_samples

HEADER_SIZE = 10  # "#8" and eight digits
CLIENT_COUNT = 3


@contextmanager
def _serve_response(response: bytes) -> Iterator[tuple[str, int]]:
    """Send `response` to every query, and do no other work, which would hide the client's."""

    def serve_clients(listener: socket.socket) -> None:
        for _ in range(CLIENT_COUNT):
            with listener.accept()[0] as connection, suppress(ConnectionError):
                for line in connection.makefile("rb"):
                    if b"?" in line:
                        connection.sendall(response)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_clients, args=[listener], daemon=True).start()
        yield f"TCPIP0::127.0.0.1::{(port := listener.getsockname()[1])}::SOCKET", port


def _open_pyvisa(resource: str) -> pyvisa.resources.MessageBasedResource:
    manager = pyvisa.ResourceManager("@py")
    return manager.open_resource(resource, read_termination="\n", timeout=60_000)


def _open_socket(port: int) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _query_block_by_socket(connection: socket.socket) -> np.ndarray:
    connection.sendall(b"WAV:DATA?\n")
    size = int(connection.recv(HEADER_SIZE, socket.MSG_WAITALL)[2:])
    connection.recv_into(block := np.empty(size + 1, np.uint8), 0, socket.MSG_WAITALL)
    return block[:-1].view("<i2")


def _query_block_by_read_bytes(instrument: Any) -> np.ndarray:
    instrument.write("WAV:DATA?")
    size = int(instrument.read_bytes(HEADER_SIZE)[2:])
    return np.frombuffer(instrument.read_bytes(size + 1, chunk_size=1 << 20)[:-1], "<i2")


def _measure_transfer(codes: np.ndarray) -> Row:
    with _serve_response(b"#8%08d%b\n" % (codes.nbytes, codes.tobytes())) as (resource, port):
        transport = Transport(resource)
        duration_s, actual = measure_time(lambda: transport.query_block("WAV:DATA?"), repeats=200)
        transport.close()
        with _open_socket(port) as connection:
            socket_s, _ = measure_time(lambda: _query_block_by_socket(connection), repeats=200)
        with _open_pyvisa(resource) as peer:
            library_s, expected = measure_time(
                lambda: peer.query_binary_values("WAV:DATA?", "h", container=np.array)
            )
            peer.read_termination = None
            read_bytes_s, _ = measure_time(lambda: _query_block_by_read_bytes(peer))
    return Row(
        "block transfer",
        f"{codes.nbytes / 1e6:.2g} MB of noise",
        duration_s,
        "a plain socket",
        socket_s,
        float(np.count_nonzero(actual.view("<i2") != expected)),
        f"{codes.nbytes / duration_s / 1e6:,.0f} MB/s; "
        f"{read_bytes_s / duration_s:.2g}× PyVISA's read_bytes with termination off",
        library="PyVISA query_binary_values",
        library_seconds=library_s,
        limit="A plain socket only lets the kernel copy the bytes, which evrig must do too; "
        "its timeouts and checks add the rest. A gigabit link carries at most 125 MB/s.",
    )


@register_benchmark
def measure_block_transfer() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for sample_count in (20_480, 2_000_000):
        yield _measure_transfer(rng.integers(-32768, 32768, sample_count).astype("<i2"))


@register_benchmark
def measure_write_and_query() -> Iterator[Row]:
    def measure_mean_s(write: Callable, query: Callable, count: int) -> float:
        def repeat_exchange() -> None:
            for _ in range(count):
                write("ACQ:SRAT 25600")
                assert query("ACQ:SRAT?") == 25_600

        return measure_time(repeat_exchange, budget_s=1)[0] / count

    def write_line(command: str) -> None:
        connection.sendall(f"{command}\n".encode())

    with _serve_response(b"25600\n") as (resource, port):
        transport = Transport(resource)
        duration_s = measure_mean_s(
            transport.write_command, lambda query: transport.query_value(query, parse_integer), 200
        )
        transport.close()
        with _open_socket(port) as connection, connection.makefile("rb") as lines:
            socket_s = measure_mean_s(write_line, lambda q: write_line(q) or int(next(lines)), 200)
        with _open_pyvisa(resource) as peer:
            library_s = measure_mean_s(peer.write, lambda query: int(peer.query(query)), 10)
    yield Row(
        "write and query",
        "one of each, mean",
        duration_s,
        "a plain socket with TCP_NODELAY",
        socket_s,
        0.0,
        library="PyVISA",
        library_seconds=library_s,
        limit=f"The round trip through the kernel takes {socket_s * 1e6:.0f} µs on both sides; "
        f"timeouts, logging and validation add {(duration_s - socket_s) * 1e6:.0f} µs.",
    )


@register_benchmark
def measure_long_capture() -> Iterator[Row]:
    """Ten minutes of signal, as fast as it is read; with EVRIG_REAL_TIME set, by the clock."""
    fast = not os.environ.get("EVRIG_REAL_TIME")
    process, finished = psutil.Process(), threading.Event()
    resident_mb = [0.0]

    def sample_memory() -> None:
        while not finished.wait(0.02):
            resident_mb[0] = max(resident_mb[0], process.memory_info().rss / 1e6)

    threading.Thread(target=sample_memory, daemon=True).start()
    peaks_mb = []
    for seconds in (60, 600):
        with (
            tempfile.TemporaryDirectory() as directory,
            hil.serve(CounterSource(), fast=fast or seconds == 60) as virtual,
        ):
            started_at = time.perf_counter()
            path = hil.record(virtual.resource, seconds, Path(directory, "a.nc"), rate_hz=RATE_HZ)
            elapsed_s = time.perf_counter() - started_at
            peaks_mb.append(resident_mb[0])
            lost = seconds * RATE_HZ - verify_samples(path) if seconds == 600 else None
    finished.set()
    yield Row(
        "long capture",
        "10 min, 4 × 51.2 kS/s, finalised",
        elapsed_s,
        error=lost,
        note=f"error: samples lost; peak memory {peaks_mb[1] - peaks_mb[0]:+.0f} MB over 1 min's",
    )


@register_study
def measure_killed_captures() -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as directory:
        lost_counts = kill_captures(100, Path(directory))
    yield {
        "captures killed": len(lost_counts),
        "lost nothing": lost_counts.count(0),
        "most blocks of 0.1 s lost": round(max(lost_counts)),
    }
