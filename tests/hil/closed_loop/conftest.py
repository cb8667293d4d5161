import pytest

import hil
from hil.supervisor import client, connection
from tests.support.closed_loop import MockPlant


@pytest.fixture
def open_loop(monkeypatch, write_text_file):
    """Open a bench whose supervisor is a thread, which python-can's virtual bus can reach."""
    monkeypatch.setattr(client, "ProcessConnection", connection.Connection)

    def open_bench(text, plant=None):
        return hil.open_bench(write_text_file(text, "bench.toml"), plant=plant or MockPlant())

    return open_bench
