"""The transport, on sockets and on a mock of a vendor's VISA library with a USB instrument."""

import io
import itertools
import socket
import threading
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyvisa import ctwrapper, highlevel
from pyvisa.constants import ResourceAttribute, StatusCode

import hil
from hil.backends.scpi import responses
from hil.backends.scpi.ports import select_visa_library
from hil.backends.scpi.transport import Transport
from hil.virtual.syntax import read_message

USB = "USB0::0x0957::0x1518::TW00000000::INSTR"


class MockVisa(highlevel.VisaLibraryBase):
    """VISA's read rules over an in-memory instrument, whose output queue outlives a session."""

    def _init(self):
        self.attributes, self.pending = {}, []
        self.instrument = None
        self.corrupt_response = lambda response: response
        self.late = False

    def open_default_resource_manager(self):
        return 1, StatusCode.success

    def open(self, session, resource_name, *_):
        self.attributes = {ResourceAttribute.resource_name: resource_name}
        self.marks_end = not resource_name.endswith("SOCKET")
        return 2, StatusCode.success

    def close(self, *_):
        return StatusCode.success

    disable_event = discard_events = close

    def get_attribute(self, session, attribute):
        return self.attributes.get(attribute, 0), StatusCode.success

    def set_attribute(self, session, attribute, value):
        self.attributes[attribute] = value

    def write(self, session, data):
        if response := self.corrupt_response(
            self.instrument.execute_message(read_message(io.BytesIO(data)))
        ):
            self.pending.append(response)
        return len(data), StatusCode.success

    def read(self, session, count):
        if not self.marks_end and self.pending:
            self.pending = [b"".join(self.pending)]
        if self.late or not self.pending:
            self.late = False
            self.handle_return_value(session, StatusCode.error_timeout)
        data, status = self.pending[0][:count], StatusCode.success_max_count_read
        if self.attributes.get(ResourceAttribute.termchar_enabled) and b"\n" in data:
            data, status = (
                data[: data.index(b"\n") + 1],
                StatusCode.success_termination_character_read,
            )
        elif len(data) < count and not self.marks_end:
            self.handle_return_value(session, StatusCode.error_timeout)
        self.pending[0] = self.pending[0][len(data) :]
        if not self.pending[0]:
            self.pending.pop(0)
            status = StatusCode.success if self.marks_end else status
        return data, status


LIBRARIES = itertools.count()


def create_vendor_library(virtual):
    library = MockVisa(f"mock {next(LIBRARIES)}")
    library.instrument = next(iter(virtual.instruments.values()))
    return library


@pytest.mark.parametrize("resource", [USB, "TCPIP0::127.0.0.1::5025::SOCKET"])
@pytest.mark.parametrize("ending", [b"", b"\n"])
@pytest.mark.parametrize("instrument", ["daq", "infiniivision"])
def test_drivers_work_through_vendor_library(serve, machine, resource, ending, instrument):
    library = create_vendor_library(serve(instrument))
    library.instrument.block_ending = ending
    with hil.open_bench(resource, visa_library=library, rate_hz=12_800) as bench:
        clock = bench.read(1)["ch1"]
    tolerance_v = 1.6e-4 if instrument == "daq" else 0.11
    assert clock.values == pytest.approx(machine.compute_clock_v(clock.times_s), abs=tolerance_v)
    assert library.pending == [] or resource != USB  # there, unread bytes queue an error


def test_transport_discards_late_response_on_usb(serve):
    library = create_vendor_library(serve())
    transport = Transport(USB, visa_library=library)
    assert "U2542A" in transport.query_identity()
    for _ in range(2):  # the second time, it is the reply to the recovering *IDN? that is late
        library.late = True
        with pytest.raises(hil.InstrumentError, match="no complete response"):
            transport.query_value("WAV:POIN?", responses.parse_integer)
    assert transport.query_value("ACQ:SRAT?", responses.parse_integer) == 12_800


def test_transport_discards_late_response_on_socket(serve):
    virtual = serve()
    transport = Transport(virtual.resource, timeout_s=0.5)
    virtual.delay(0.6, on="POIN?")
    with pytest.raises(
        hil.InstrumentError, match=r"no complete response to WAV:POIN\? within 0\.5 s"
    ):
        transport.query_value("WAV:POIN?", responses.parse_integer)
    assert transport.query_value("ACQ:SRAT?", responses.parse_integer) == 12_800
    transport.close()


@pytest.mark.parametrize(
    "response", [b"#0abc\n", b"#9999999999", b"#2-1\n", b"#x\n", b"1,2,3\n", b"#15ab", b"#"]
)
def test_transport_recovers_from_invalid_block(serve, response):
    virtual = serve()
    transport = Transport(virtual.resource, timeout_s=0.5)
    virtual.garbage(data=response, on="DATA?")
    with pytest.raises(hil.InstrumentError, match=r"WAV:DATA\?"):
        transport.query_block("WAV:DATA?")
    assert transport.query_value("ACQ:SRAT?", responses.parse_integer) == 12_800
    transport.close()


def test_connect_reports_invalid_address(dead_resource, tmp_path):
    with pytest.raises(hil.InstrumentError, match=f"{dead_resource}: the connection was refused"):
        hil.record(dead_resource, 1, tmp_path / "a.nc")
    with pytest.raises(hil.InstrumentError, match="cannot be opened"):
        hil.connect("NONSENSE::1")
    with pytest.raises(hil.InstrumentError, match="cannot be opened with '@absent'"):
        hil.connect(dead_resource, visa_library="@absent")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "identity", [b"ACME,Toaster,1,2\n", b"HTTP/1.1 400 Bad Request\r\n\x1b[2J"]
)
def test_connect_reports_unknown_instrument(serve, identity):
    virtual = serve()
    virtual.garbage(data=identity)
    with pytest.raises(
        hil.InstrumentError, match=f"unknown instrument '{identity[:4].decode()}.*DP832"
    ):
        hil.connect(virtual.resource)


@pytest.mark.parametrize("filler", [b"", b"x", b"\n"])
def test_connect_times_out_when_response_is_unterminated(filler):
    finished = threading.Event()

    def send_filler(listener):
        with listener.accept()[0] as connection, suppress(OSError):
            while not finished.wait(0.01):
                connection.sendall(filler)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=send_filler, args=[listener]).start()
        resource = f"TCPIP0::127.0.0.1::{listener.getsockname()[1]}::SOCKET"
        with pytest.raises(
            hil.InstrumentError, match=r"no complete response to \*IDN\? within 0\.2 s"
        ):
            hil.connect(resource, timeout_s=0.2)
        finished.set()


FRAGMENTS = st.sampled_from(
    [b"0", b"9", b"-", b"E9", b"e-30", b",", b"\n", b"#", b"nan", b"inf", b'"', b"\xff", b" ", b"."]
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    target=st.integers(0, 24),
    index=st.integers(0, 80),
    cut=st.sampled_from([0, 1, 2, 5, 10**9]),
    insert=st.lists(FRAGMENTS | st.binary(max_size=3), max_size=3).map(b"".join),
)
@pytest.mark.parametrize("instrument", ["daq", "ds1000z", "infiniivision", "dp832", "33500b"])
def test_driver_raises_only_instrument_error_when_response_is_corrupt(
    instrument, machine, monkeypatch, target, index, cut, insert
):
    monkeypatch.setattr("hil.backends.scpi.supply.DP832.DEFAULT_PAUSE_S", 0)
    monkeypatch.setattr("hil.devices.Driver.wait_unless_aborted", lambda *_: None)
    monkeypatch.setattr(
        "hil.virtual.bench.Server",
        lambda *_: type("NoPort", (), {"resource": USB, "host": "", "port": 0}),
    )
    library = create_vendor_library(hil.serve(type(machine)(), instrument=instrument, fast=True))
    counter = itertools.count()

    def corrupt_response(response):
        if response and next(counter) == target:
            return (
                response[: index % len(response)] + insert + response[index % len(response) + cut :]
            )
        return response

    library.corrupt_response = corrupt_response
    try:
        with hil.connect(USB, visa_library=library, timeout_s=0.2) as driver:
            if instrument == "dp832":
                driver.limit_output(1, max_v=5, amps=0.1)
                driver.apply_voltage(1, 2.0)
            elif instrument == "33500b":
                driver.play(machine.read(0.01), "speed")
            else:
                driver.config = driver.config.model_copy(update={"rate_hz": 1000})
                driver.configure_inputs({})
                driver.start_acquisition(0.5)
                channels = driver.read(0.5).channels.values()
                assert not any(np.isinf(channel.values).any() for channel in channels)
    except hil.InstrumentError as error:
        assert str(error).isprintable()  # noqa: PT017 - either outcome is allowed
    if instrument in ("dp832", "33500b"):
        assert not library.instrument.is_on(1)


@given(st.text(max_size=30) | st.lists(st.floats().map(str), max_size=11).map(",".join))
@pytest.mark.parametrize(
    "name", ["number", "positive", "integer", "boolean", "error_entry", "model", "preamble"]
)
def test_response_parsers_raise_only_value_error(name, text):
    with suppress(ValueError):
        value = getattr(responses, f"parse_{name}")(text)
        assert not isinstance(value, float) or np.isfinite(value)


@pytest.mark.parametrize(
    "identity",
    [
        "TEKTRONIX,MSO4054B,C0,1",
        "RIGOL TECHNOLOGIES,MSO5074,M0,1",
        "RIGOL TECHNOLOGIES,MSO2072A,D0,1",
        "Hantek,DSO4102C,0,1",
        "Agilent Technologies,DSO9104A,MY0,1",
        "Agilent Technologies,DSO1024A,CN0,1",
        "Agilent Technologies,33502A,MY0,1",
    ],
)
def test_connect_rejects_similar_model_of_other_family(serve, identity):
    virtual = serve("infiniivision")
    virtual.instruments["scope"].IDENTITY = identity
    with pytest.raises(hil.InstrumentError, match="unknown instrument"):
        hil.connect(virtual.resource)


def test_connect_names_scpi_port_when_it_receives_telnet_banner(serve):
    virtual = serve()
    virtual.garbage(data=b"Welcome to the 33522B\r\n33522B> ")
    with pytest.raises(hil.InstrumentError, match=r"telnet.*5025"):
        hil.connect(virtual.resource)


@pytest.mark.parametrize(
    ("method", "cause"), [("open", "Windows software"), ("write", "link failed.*No such device")]
)
def test_connect_explains_usb_failure(serve, method, cause):
    def raise_usb_error(*_):
        raise ValueError("[Errno 19] No such device")

    library = create_vendor_library(serve())
    setattr(library, method, raise_usb_error)
    with pytest.raises(hil.InstrumentError, match=cause):
        hil.connect(USB, visa_library=library)


@pytest.mark.parametrize(
    ("resource", "paths", "expected"),
    [
        (USB, ["visa64.dll"], "@ivi"),
        ("GPIB0::5::INSTR", ["visa64.dll"], "@ivi"),
        (USB, [], "@py"),
        ("TCPIP0::127.0.0.1::5025::SOCKET", ["visa64.dll"], "@py"),
    ],
)
def test_select_visa_library_prefers_vendor_for_usb(monkeypatch, resource, paths, expected):
    monkeypatch.setattr(ctwrapper.IVIVisaLibrary, "get_library_paths", lambda: paths)
    assert select_visa_library(resource, "auto") == expected
    assert select_visa_library(resource, "@sim") == "@sim"


@pytest.mark.parametrize("blocked_by", ["socket", "vendor library", "pause"])
def test_abort_interrupts_wait_and_safe_state_still_works(serve, blocked_by):
    virtual, release = serve("dp832", None), threading.Event()
    library = create_vendor_library(virtual)
    resource, name = (USB, library) if blocked_by == "vendor library" else (virtual.resource, "@py")
    with hil.connect(resource, visa_library=name, timeout_s=600) as supply:
        supply.transport.pause_s = 0
        supply.limit_output(1, 5, 0.1)
        supply.apply_voltage(1, 2)
        virtual.delay(on="OUTP?") if blocked_by == "socket" else None
        supply.transport.pause_s = 600 * (blocked_by == "pause")
        library.read = lambda *_: release.wait()
        threading.Timer(0.1, supply.abort).start()
        with pytest.raises(hil.InstrumentError, match="aborted"):
            supply.poll_outputs()
        del library.read
        supply.transport.pause_s = 0
    release.set()
    assert virtual.outputs_on() == []
