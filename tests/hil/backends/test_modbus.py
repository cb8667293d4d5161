import ctypes
import ctypes.util
import os
import select
import shutil
import subprocess
import threading
import time
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hil
from hil.backends.modbus import ModbusSetpointConfig
from hil.virtual import drive as virtual_drive
from recordings import InputError
from tests.support.drivers import connect_driver

MISFIRE = {"kind": "misfire", "cylinder": 2}
SPEED_CHANNEL = '\n[channels.drive_speed]\ninstrument = "drive"\ninput = 4\nunit = "rpm"\n'


@pytest.fixture
def serve_drive(serve):
    """Serve the NI bench, and leave only the drive in its bench file."""

    def remove_chassis(text):
        drive = text[text.index("[instruments.drive]") : text.index("[channels.")]
        return drive + SPEED_CHANNEL

    return lambda old="", new="": serve(
        "ni-bench", edit=lambda text: remove_chassis(text).replace(old, new)
    )


def test_modbus_drive_commands_speed_and_relays(serve_drive, machine):
    virtual = serve_drive()
    with hil.open_bench(virtual.file) as bench:
        bench.set(rpm=2237)
        bench.inject(MISFIRE)
        speed = bench.read(0.35)["drive_speed"]
        assert virtual.outputs_on() == [("drive", 1), ("drive", 3)]
        assert (machine.rpm, machine.cut_cylinders) == (2237, {2})
    assert (speed.values[-1], speed.unit, speed.rate_hz) == (2237, "rpm", 10)
    assert virtual.outputs_on() == []


def test_modbus_watchdog_stops_drive_when_writes_stop(serve_drive):
    virtual = serve_drive("value = 20", "value = 3")
    for _ in range(2):  # the second start resets the trip
        with connect_driver(virtual.file, "drive") as (driver, config):
            driver.configure_setpoint(config.setpoints["rpm"])
            driver.write_setpoint(config.setpoints["rpm"], 1000)
            assert virtual.instruments["drive"].registers[virtual_drive.LOSS_TIME] == 3
            deadline = time.monotonic() + 20
            while virtual.outputs_on():
                assert time.monotonic() < deadline
                time.sleep(0.02)
            with pytest.raises(hil.InstrumentError, match="stopped by itself"):
                driver.poll_outputs()


def test_modbus_poll_outputs_rewrites_setpoint(serve_drive):
    virtual = serve_drive()
    with connect_driver(virtual.file, "drive") as (driver, config):
        driver.write_setpoint(config.setpoints["rpm"], 1000)
        virtual.instruments["drive"].registers[virtual_drive.REFERENCE] = 0
        driver.poll_outputs()
        assert virtual.instruments["drive"].rpm == 1000
    with connect_driver(virtual.file, "drive") as (driver, _):  # as after a killed supervisor
        assert driver.read_outputs()["output 1"]
        driver.enter_safe_state()
    assert virtual.outputs_on() == []


@pytest.mark.parametrize("header", ["READ", "WRITE"])
@pytest.mark.parametrize("link_fault", ["delay", "disconnect", "garbage"])
def test_modbus_drive_enters_safe_state_when_link_fault_occurs(serve_drive, link_fault, header):
    virtual = serve_drive()
    with hil.open_bench(virtual.file, timeout_s=0.5) as bench:
        bench.set(rpm=1000)
        bench.inject(MISFIRE)
        getattr(virtual, link_fault)(instrument="drive", on=header)
        with pytest.raises(hil.InstrumentError, match=virtual.resources["drive"]):
            bench.read(20)
    assert virtual.outputs_on() == []


def test_modbus_drive_raises_unsafe_error_when_unreachable(serve_drive):
    virtual = serve_drive()
    bench = hil.open_bench(virtual.file, timeout_s=0.3)
    with pytest.raises(hil.UnsafeError, match="MAY STILL BE ON"), bench:  # noqa: PT012
        bench.set(rpm=1000)
        virtual.disconnect("drive", down_s=60)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("watchdog =", "#", "watchdog is required"),
        ("running =", "#", "start needs stop, and running"),
        ("max = 4000", "max = 70000", "beyond the range of uint16"),
        ("output = 1\ntype", "output = 0\ntype", "register 0 is used 2 times"),
        ("host =", "#", "either host or serial_port"),
        ("input = 4", "input = 400", "illegal address"),
    ],
)
def test_modbus_drive_rejects_invalid_configuration(serve_drive, old, new, cause):
    virtual = serve_drive(old, new)
    with pytest.raises(InputError, match=cause), hil.open_bench(virtual.file) as bench:
        bench.read(0.1)


@given(fraction=st.floats(0, 1), counts_per_unit=st.floats(0.1, 10))
def test_encode_value_stays_within_setpoint_range(fraction, counts_per_unit):
    setpoint = ModbusSetpointConfig(output=1, min=-999, max=2999, counts_per_unit=counts_per_unit)
    value = -999 + 3998 * fraction
    (word,) = setpoint.encode_value(value)
    counts = word - 65_536 * (word >= 32_768)
    assert abs(counts - value * counts_per_unit) < 1
    assert -999 - 1e-6 <= counts / counts_per_unit <= 2999 + 1e-6


@pytest.mark.skipif(not shutil.which("mbpoll"), reason="needs the program mbpoll")
@pytest.mark.parametrize(("word_order", "flags"), [("big", ["-B"]), ("little", [])])
def test_modbus_float_agrees_with_mbpoll(serve_drive, word_order, flags):
    virtual = serve_drive('output = 1\ntype = "uint16"', 'output = 8\ntype = "float32"')
    text = virtual.file.read_text().replace("host =", f'word_order = "{word_order}"\nhost =')
    virtual.file.write_text(text)
    with connect_driver(virtual.file, "drive") as (driver, config):
        driver.write_setpoint(config.setpoints["rpm"], 1500.5)
    port = virtual.resources["drive"].split(":")[1]
    command = ["mbpoll", "-1", "-0", "-p", port, "-r", "8", "-t", "4:float", *flags, "127.0.0.1"]
    assert "1500.5" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.skipif(not ctypes.util.find_library("modbus"), reason="needs libmodbus")
def test_modbus_rtu_works_against_libmodbus(write_text_file):
    library = ctypes.CDLL(ctypes.util.find_library("modbus"))
    library.modbus_new_rtu.restype = library.modbus_mapping_new.restype = ctypes.c_void_p
    (host_end, host_tty), (device_end, device_tty) = os.openpty(), os.openpty()
    server = ctypes.c_void_p(
        library.modbus_new_rtu(os.ttyname(device_tty).encode(), 19_200, 78, 8, 1)
    )
    mapping = ctypes.c_void_p(library.modbus_mapping_new(8, 0, 8, 0))
    library.modbus_set_slave(server, 7)
    assert library.modbus_connect(server) == 0

    def forward_bytes():
        with suppress(OSError):
            while True:
                for source in select.select([host_end, device_end], [], [])[0]:
                    os.write(host_end + device_end - source, os.read(source, 256))

    def answer_requests():
        request = ctypes.create_string_buffer(260)
        while (size := library.modbus_receive(server, request)) > 0:
            library.modbus_reply(server, request, size, mapping)

    for function in (forward_bytes, answer_requests):
        threading.Thread(target=function, daemon=True).start()
    text = f"""
        [instruments.dyno]
        driver = "modbus"
        serial_port = "{os.ttyname(host_tty)}"
        serial = {{ baud_rate = 19200 }}
        device_id = 7
        watchdog = []
        [setpoints]
        torque = {{ instrument = "dyno", output = 2, type = "int32", min = -9e4, max = 9e4 }}
        [channels]
        echo = {{ instrument = "dyno", input = 2, type = "int32", counts_per_unit = 10 }}
    """
    with hil.open_bench(write_text_file(text)) as bench:
        bench.set(torque=-70_000)
        assert bench.read(0.5)["echo"].values[-1] == -7000
    os.close(host_tty)
