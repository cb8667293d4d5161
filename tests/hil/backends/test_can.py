"""All on python-can's virtual bus, which connects only buses within this process."""

import itertools
import threading
import uuid
from contextlib import contextmanager

import can
import numpy as np
import pytest
from cantools.autosar.end_to_end import compute_profile2_crc
from cantools.database import load_string

import hil
from hil.backends.can_protection import MessageProtection, ProtectionConfig
from recordings import InputError
from tests.support.drivers import connect_driver

DBC = """
BO_ 2364540158 EEC1: 8 ECU
 SG_ EngineSpeed : 24|16@1+ (0.125,0) [0|8031.875] "rpm" RIG
BO_ 256 Command: 4 RIG
 SG_ Torque : 0|16@1- (0.1,0) [-300|300] "Nm" ECU
 SG_ Cut : 16|1@1+ (1,0) [0|1] "" ECU
 SG_ Enable : 17|1@1+ (1,0) [0|1] "" ECU
 SG_ Mode : 24|8@1+ (1,0) [0|9] "" ECU
BO_ 257 Status: 2 ECU
 SG_ Torque : 0|16@1- (0.1,0) [-300|300] "Nm" RIG
BO_ 258 Guarded: 8 RIG
 SG_ Crc : 0|8@1+ (1,0) [0|255] "" ECU
 SG_ Alive : 8|4@1+ (1,0) [0|15] "" ECU
 SG_ Level : 16|8@1+ (1,0) [0|255] "" ECU
BA_DEF_ BO_ "GenMsgCycleTime" INT 0 10000;
BA_ "GenMsgCycleTime" BO_ 256 20;
BA_ "GenMsgCycleTime" BO_ 258 5;
"""
SPEED = 'channels.speed = { instrument = "bus", input = "EngineSpeed" }'
OUTPUTS = """
relays = [{ instrument = "bus", output = "Cut", fault = { kind = "misfire" }, feedback = "" }]
[setpoints]
torque = { instrument = "bus", output = "Command.Torque", min = -99, max = 200, feedback = "" }
"""
INSTRUMENT = """
[instruments.bus]
driver = "can"
interface = "virtual"
channel = "{channel}"
dbc = "a.dbc"
constants = {{ Mode = 3 }}
enable = {{ Enable = 1 }}
"""
PROTECTION = 'protection.Guarded = { counter = "Alive", checksum = "Crc", algorithm = "sum" }'
# A frame of 700 rpm, from the manual of a generator controller (Thomson MEC 310).
FRAME_700_RPM = bytes.fromhex("FF7D7DE015FFF0FF")


@pytest.fixture
def peer():
    with can.Bus(name := uuid.uuid4().hex, "virtual", ignore_config=True) as bus:
        bus.name = name
        yield bus


@pytest.fixture
def write_bench(peer, write_text_file):
    write_text_file(DBC, "a.dbc")

    def write_file(ports, old="", new=""):
        return write_text_file((ports + INSTRUMENT.format(channel=peer.name)).replace(old, new))

    return write_file


@contextmanager
def repeat_in_thread(function):
    stop = threading.Event()

    def call_until_stopped():
        while not stop.wait(0.005):
            function()

    (thread := threading.Thread(target=call_until_stopped)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def send_frames(bus, payloads):
    """Keep sending `payloads`, by identifier. The caller may change the dict."""
    return repeat_in_thread(
        lambda: [bus.send(can.Message(arbitration_id=k, data=v)) for k, v in [*payloads.items()]]
    )


def read_until_gap(bench):
    while not (block := bench.read(0.1)).marks:
        assert block.stop_s < 20
    return block


@pytest.mark.parametrize("identifier", [0x0CF00400, 0x18F00417])
@pytest.mark.parametrize("loss", ["not available", "no frames"])
def test_can_bus_reads_j1939_speed_and_marks_gap(peer, write_bench, identifier, loss):
    payloads = {identifier: FRAME_700_RPM, 0x0CF00403: b"\xff" * 8}
    with send_frames(peer, payloads), hil.open_bench(write_bench(SPEED)) as bench:
        speed = bench.read(0.1)["speed"]
        payloads.clear() if loss == "no frames" else payloads.update({identifier: b"\xff" * 8})
        block = read_until_gap(bench)
    assert (speed.unit, speed.rate_hz, speed.values[-1]) == ("rpm", 1000, 700)
    assert (block.marks[0].kind, np.isnan(block["speed"].values[-1])) == ("gap", True)


def test_can_bus_requires_source_address_when_two_nodes_send(peer, write_bench):
    with send_frames(peer, {0x0CF00400: FRAME_700_RPM, 0x0CF00401: bytes(8)}):
        with pytest.raises(InputError, match="set source_address"):  # noqa: SIM117
            with hil.open_bench(write_bench(SPEED)) as bench:
                bench.read(1)
        with hil.open_bench(write_bench(SPEED, '" }', '", source_address = 1 }')) as bench:
            assert not bench.read(0.1)["speed"].values.any()


def test_can_bus_reports_silent_signal(write_bench):
    bench = hil.open_bench(write_bench(SPEED), timeout_s=0.1)
    with bench, pytest.raises(hil.InstrumentError, match="no value of speed"):
        bench.read(0.1)


def test_can_bus_transmits_cyclically_and_ends_with_safe_values(peer, write_bench):
    with connect_driver(write_bench(OUTPUTS), "bus") as (driver, config):
        assert peer.recv(0) is None
        driver.write_setpoint(config.setpoints["torque"], -12.3)
        frames = [peer.recv(20) for _ in range(3)]
        driver.switch_relay(config.relays["1"], True)
        driver.abort()
        driver.enter_safe_state()
        with pytest.raises(hil.InstrumentError, match="aborted"):
            driver.write_setpoint(config.setpoints["torque"], 1)
    assert {(frame.arbitration_id, frame.data.hex()) for frame in frames} == {(256, "85ff0203")}
    payloads = [frame.data.hex() for frame in iter(lambda: peer.recv(0), None)]
    assert "85ff0303" in payloads
    assert payloads[-3:] == ["00000003"] * 3


def test_can_bus_confirms_commands_with_feedback(peer, write_bench):
    path = write_bench(OUTPUTS, '200, feedback = ""', '200, feedback = "Status.Torque"')
    state = {"torque": bytes(2), "is_stuck": False}

    def echo_torque():
        for frame in iter(lambda: peer.recv(0), None):
            state["torque"] = state["torque"] if state["is_stuck"] else frame.data[:2]
        peer.send(can.Message(arbitration_id=257, is_extended_id=False, data=state["torque"]))

    with repeat_in_thread(echo_torque), connect_driver(path, "bus") as (driver, config):
        assert driver.read_outputs() == {"output Command.Torque": False, "output Cut": None}
        driver.write_setpoint(config.setpoints["torque"], 50)
        driver.poll_outputs()
        driver.config, state["is_stuck"] = driver.config.model_copy(update={"timeout_s": 0.1}), True
        with pytest.raises(hil.InstrumentError, match="did not follow 60"):
            driver.write_setpoint(config.setpoints["torque"], 60)
        with pytest.raises(hil.UnsafeError, match="does not confirm"):
            driver.enter_safe_state()
        state["is_stuck"] = False
        driver.config = driver.config.model_copy(update={"timeout_s": 20})
        driver.enter_safe_state()
    assert state["torque"] == bytes(2)


def create_protection(**keys):
    message = load_string(DBC).get_message_by_name("Guarded")
    return MessageProtection(message, ProtectionConfig(counter="Alive", checksum="Crc", **keys))


def test_protection_matches_example_of_autosar_profile_1():
    protection = create_protection(algorithm="autosar-p01", data_id=0x123)
    payloads = [protection.protect_payload(bytes(8)) for _ in range(16)]
    assert [payload[:2].hex() for payload in payloads[:2]] == ["cc00", "9101"]
    assert [payload[1] for payload in payloads] == [*range(15), 0]


def test_protection_matches_cantools_for_autosar_profile_2():
    data_ids = tuple(range(100, 116))
    protection = create_protection(algorithm="autosar-p02", data_id_list=data_ids)
    for index in range(18):
        payload = protection.protect_payload(bytes([0, 0, 7 * index, 0, 0, 0, 0, 0]))
        assert payload[:2] == bytes(
            [compute_profile2_crc(payload, data_ids[index % 16]), index % 16]
        )


@pytest.mark.parametrize("algorithm", ["xor", "sum", "crc8-sae-j1850"])
def test_protection_rejects_repeated_old_corrupt_and_short_frames(algorithm):
    sender, receiver = (create_protection(algorithm=algorithm) for _ in range(2))
    frames = [sender.protect_payload(bytes([0, 0, 200, 0, 0, 0, 0, 0])) for _ in range(6)]
    received = [*frames[:2], frames[1], frames[3], frames[2], frames[3]]
    received += [frames[4][:-1] + b"\x10", frames[4][:4], frames[5]]
    results = [receiver.verify_payload(258, payload) for payload in received]
    assert results == [False, True, False, True, False, True, False, False, True]


def test_can_bus_advances_counter_in_cyclic_and_safe_frames(peer, write_bench):
    ports = 'setpoints.level = { instrument = "bus", output = "Level", max = 99, feedback = "" }'
    path = write_bench(ports, "enable", f"{PROTECTION}\nenable")
    with connect_driver(path, "bus") as (driver, config):
        driver.write_setpoint(config.setpoints["level"], 40)
        frames = [peer.recv(20) for _ in range(25)]
        driver.abort()
        driver.enter_safe_state()
    frames += iter(lambda: peer.recv(0), None)
    payloads = [frame.data for frame in frames if frame.arbitration_id == 258]
    assert [payload[1] for payload in payloads] == [index % 16 for index in range(len(payloads))]
    assert all(payload[0] == sum(payload[1:]) for payload in payloads)
    assert (payloads[0][2], payloads[-1][2]) == (40, 0)


def test_can_bus_marks_gap_when_sender_repeats_frozen_frame(peer, write_bench):
    counters = [itertools.cycle(range(16))]

    def send_frame():
        payload = [(counter := next(counters[0])) + 9, counter, 9, 0, 0, 0, 0, 0]
        peer.send(can.Message(arbitration_id=258, is_extended_id=False, data=payload))

    ports = 'channels.level = { instrument = "bus", input = "Level" }'
    path = write_bench(ports, "enable", f"{PROTECTION}\nenable")
    with repeat_in_thread(send_frame), hil.open_bench(path) as bench:
        assert bench.read(0.1)["level"].values[-1] == 9
        counters[0] = itertools.repeat(3)
        assert np.isnan(read_until_gap(bench)["level"].values[-1])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Command.Torque", "Torque", "choose from Command.Torque, Status.Torque"),
        ("Command.Torque", "Command.Torqe", "no signal 'Command.Torqe'"),
        ("max = 200", "max = 400", "cannot carry the value 400"),
        ("Mode = 3", "Mode = 10", "cannot carry the value 10"),
        ("Mode = 3", '"Command.Cut" = 1', "Cut is used 2 times"),
        ('"virtual"', '"virtaul"', "did you mean 'virtual'"),
        ('200, feedback = ""', "200", "feedback is required"),
        ("enable", 'protection.Comand.counter = "Mode"\nenable', "did you mean 'Command'"),
        ("enable", 'protection.Command.counter = "Mod"\nenable', "has a signal 'Mod'"),
        ("enable", 'protection.Command.counter = "Mode"\nenable', "computed by protection"),
        ("enable", 'protection.Command.checksum = "Cut"\nenable', "given together"),
        (
            "enable",
            'protection.Command = {checksum = "Cut", algorithm = "xor"}\nenable',
            "one byte",
        ),
        ("a.dbc", "b.dbc", "no such file"),
    ],
)
def test_can_bus_rejects_invalid_configuration(write_bench, old, new, cause):
    with pytest.raises(InputError, match=cause):
        hil.open_bench(write_bench(OUTPUTS, old, new))
