import socket
from contextlib import ExitStack

import pytest
import pyvisa

import hil
from tests.support.mock_machine import MockMachine


@pytest.fixture
def machine():
    return MockMachine()


@pytest.fixture
def serve(machine, tmp_path):
    """Serve a source, by default a MockMachine; the result's `file` is its bench file."""
    with ExitStack() as stack:

        def start_server(instrument="daq", source=machine, *, fast=True, edit=str, **options):
            virtual = hil.serve(source, instrument=instrument, fast=fast, **options)
            virtual.file = tmp_path / "bench.toml"
            virtual.file.write_text(edit(virtual.bench_toml()))
            return stack.enter_context(virtual)

        yield start_server


@pytest.fixture
def visa():
    """Open a resource with plain PyVISA."""
    with ExitStack() as stack:
        manager = pyvisa.ResourceManager("@py")
        yield lambda resource, timeout=5000: stack.enter_context(
            manager.open_resource(
                resource, read_termination="\n", write_termination="\n", timeout=timeout
            )
        )


@pytest.fixture
def dead_resource():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"TCPIP0::127.0.0.1::{listener.getsockname()[1]}::SOCKET"
