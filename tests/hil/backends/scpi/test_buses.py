"""The drivers over VXI-11, HiSLIP and a serial port, through pyvisa-py's own clients."""

import io
import os
import threading
from contextlib import suppress

import pytest

import hil
from hil.backends.scpi.ports import CHUNK_BYTES
from hil.backends.scpi.transport import Transport
from hil.virtual.syntax import encode_block, read_message
from tests.support.lan_bridges import serve_lan_protocol

parametrize_protocols = pytest.mark.parametrize("protocol", ["vxi11", "hislip"])


@parametrize_protocols
@pytest.mark.parametrize("name", ["daq", "ds1000z", "infiniivision"])
def test_driver_records_and_reconnects_over_lan_protocol(serve, machine, protocol, name):
    (instrument,) = serve(name).instruments.values()
    with serve_lan_protocol(protocol, instrument) as resource, hil.connect(resource) as driver:
        driver.configure_inputs({})
        driver.transport.write_command("*IDN?")  # an unread response
        driver.transport.close()
        driver.start_acquisition(0.3)
        clock = driver.read(0.3)["ch1"]
    error_v = abs(clock.values - machine.compute_clock_v(clock.times_s))[1000:].max()
    assert error_v < (1.6e-4 if name == "daq" else 0.11)


@parametrize_protocols
@pytest.mark.parametrize("size", [CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 2 * CHUNK_BYTES])
def test_transport_reads_response_of_exactly_chunk_size(serve, protocol, size):
    instrument = serve().instruments["daq"]
    instrument.read_data = lambda: encode_block(b"\n" * (size - 10), 8)
    instrument.get_status = lambda: "x" * (size - 1)
    with serve_lan_protocol(protocol, instrument) as resource:
        transport = Transport(resource, timeout_s=2)
        assert transport.query_block("WAV:DATA?").size == size - 10
        assert transport.query_value("WAV:STAT?", len) == size - 1
        transport.close()


def test_supply_uses_serial_settings_and_crlf(serve, write_text_file):
    termios = pytest.importorskip("termios")
    virtual = serve("dp832", None)
    controller, device = os.openpty()
    lines = []

    def serve_terminal():
        with suppress(OSError), open(controller, "r+b", buffering=0) as stream:  # noqa: PTH123
            for line in stream:
                lines.append(line)
                commands = read_message(io.BytesIO(line))
                stream.write(virtual.instruments["supply"].execute_message(commands))

    threading.Thread(target=serve_terminal, daemon=True).start()
    text = f"""
        [instruments.supply]
        resource = "ASRL{os.ttyname(device)}::INSTR"
        pause_s = 0
        serial = {{ baud_rate = 38400, stop_bits = 2 }}
        [setpoints]
        rpm = {{ instrument = "supply", output = 1, volts_per_unit = 0.002, max = 3000 }}
    """
    with hil.open_bench(write_text_file(text)) as bench:
        bench.set(rpm=1000)
        assert virtual.instruments["supply"].get_output_v(1) == 2
        _, _, flags, _, speed, *_ = termios.tcgetattr(device)
    os.close(device)
    assert (speed, flags & termios.CSTOPB) == (termios.B38400, termios.CSTOPB)
    assert all(line.endswith(b"\r\n") for line in lines)
    assert virtual.outputs_on() == []
