"""The test is the controller, on python-can's virtual bus. Its timeouts allow for a loaded host."""

import threading
import time
import uuid

import can
import numpy as np
import pytest

import hil
from recordings import InputError, join
from tests.support.closed_loop import MockPlant

DBC = """
BO_ 256 State: 2 PLANT
 SG_ Level : 0|8@1+ (0.1,0) [0|25] "" ECU
 SG_ Outer : 8|1@1+ (1,0) [0|1] "" ECU
BO_ 257 Command: 2 ECU
 SG_ Gain : 0|8@1+ (1,0) [0|250] "" PLANT
 SG_ Short : 8|1@1+ (1,0) [0|1] "" PLANT
BA_DEF_ BO_ "GenMsgCycleTime" INT 0 10000;
BA_ "GenMsgCycleTime" BO_ 256 20;
"""
BENCH = """
loop = { step_s = 0.02, buffer_s = 1 }
instruments.bus = { driver = "can", interface = "virtual", channel = "BUS", dbc = "a.dbc" }
streams.level = { channel = "level", instrument = "bus", output = "Level", scale = 2 }
streams.outer = { fault = "outer", instrument = "bus", output = "Outer" }
channels.command = { instrument = "bus", input = "Gain" }
channels.short = { instrument = "bus", input = "Short" }
controls.gain = { channel = "command", scale = 0.1, min = 0, max = 10, max_age_s = 9 }
controls.short = { channel = "short", fault = { kind = "inner" }, max_age_s = 9 }
[responses.derate]
when = { stream = "outer", above = 0.5 }
then = { control = "gain", below = 1 }
within_s = 9
"""


class Controller:
    """Sends `command` cyclically, and keeps the payloads that it receives."""

    def __init__(self, bus, name):
        self.bus, self.text = bus, BENCH.replace("BUS", name)
        self.command, self.payloads, self.is_running = [30, 0], [], True

    def exchange_frames(self):
        while self.is_running:
            if self.command:
                self.bus.send(
                    can.Message(arbitration_id=257, is_extended_id=False, data=self.command)
                )
            while frame := self.bus.recv(0):
                self.payloads.append(list(frame.data))
            time.sleep(0.01)


@pytest.fixture
def controller(write_text_file):
    write_text_file(DBC, "a.dbc")
    with can.Bus(name := uuid.uuid4().hex, "virtual", ignore_config=True) as bus:
        controller = Controller(bus, name)
        (thread := threading.Thread(target=controller.exchange_frames)).start()
        yield controller
        controller.is_running = False
        thread.join()


def read_until(bench, is_complete):
    for _ in range(200):
        if is_complete(block := bench.read(0.1)):
            return block
    raise TimeoutError


def wait_for_payload(controller, expected):
    deadline = time.monotonic() + 20
    while controller.payloads[-1:] != [expected]:
        assert time.monotonic() < deadline, controller.payloads[-1:]
        time.sleep(0.01)


def get_fault_kinds(block):
    return {span.fault.kind for span in block.truth.spans}


def test_loop_obeys_controls_and_streams_result(open_loop, controller):
    with open_loop(controller.text) as bench:
        read_until(bench, lambda block: np.allclose(block["level"].values, 3))
        wait_for_payload(controller, [60, 0])
        controller.command = [200, 0]  # saturates at max = 10
        block = read_until(bench, lambda block: np.allclose(block["level"].values, 10))
        wait_for_payload(controller, [200, 0])

    assert set(block.channels) == {"command", "short", "loop_delay", *MockPlant.channels}
    wait_for_payload(controller, [0, 0])  # the safe state


def test_loop_keeps_faults_of_session_and_controller_apart(open_loop, controller):
    with open_loop(controller.text) as bench:
        bench.inject({"kind": "outer"})
        for command, expected in ((1, {"outer", "inner"}), (0, {"outer"}), (1, {"outer", "inner"})):
            controller.command = [30, command]
            read_until(bench, lambda block, expected=expected: get_fault_kinds(block) == expected)
        wait_for_payload(controller, [60, 1])
        bench.clear()
        read_until(bench, lambda block: get_fault_kinds(block) == {"inner"})


def test_loop_reports_latency_of_slow_controller(open_loop, controller):
    with open_loop(controller.text) as bench:
        bench.read(0.1)
        started_at = time.monotonic()
        bench.inject({"kind": "outer"})
        wait_for_payload(controller, [60, 1])
        time.sleep(0.3)
        controller.command = [0, 0]
        read_until(bench, lambda _: bench.loop_report["responses"]["derate"]["count"])
        elapsed_s = time.monotonic() - started_at

    report = bench.loop_report
    max_s = elapsed_s + report["steps"]["worst_s"] + 0.02  # the plant may have been behind
    assert 0.3 < report["responses"]["derate"]["worst_s"] < max_s


def test_loop_times_fault_from_end_of_settling(open_loop, controller):
    with open_loop("settle_s = 0.3\n" + controller.text) as bench:
        bench.inject({"kind": "outer", "start_s": 1.5, "stop_s": 1.6})
        recording = join(bench.blocks(0.1, 1.7))

    ((_, *span_s),) = recording.truth.spans
    assert span_s == pytest.approx([1.5, 1.6])
    assert len(recording["tone"]) == 17_000


@pytest.mark.parametrize("command", [None, [255, 0]], ids=["silent", "not available"])
def test_loop_stops_when_control_is_lost(open_loop, controller, command):
    with open_loop(controller.text.replace("10, max_age_s = 9", "10, max_age_s = 1")) as bench:
        bench.read(0.1)
        controller.command = command
        with pytest.raises(hil.InstrumentError, match=r"controls\.gain: command has had no valid"):
            bench.read(9)

    wait_for_payload(controller, [0, 0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("scale = 2", "scale = 3", "Level cannot carry the value 30"),
        ("[responses", "limits.level = { max = 9 }\n[responses", "level"),
    ],
)
def test_loop_enters_safe_state_when_plant_exceeds_range(open_loop, controller, old, new, message):
    with open_loop(controller.text.replace(old, new)) as bench:
        bench.read(0.1)
        controller.command = [100, 0]
        with pytest.raises(hil.LimitExceeded, match=message):
            bench.read(9)

    wait_for_payload(controller, [0, 0])
    assert len({tuple(payload) for payload in controller.payloads}) > 1


def test_loop_sends_not_available_when_plant_sensor_is_lost(open_loop, controller):
    (plant := MockPlant()).gain = np.nan
    text = controller.text[: controller.text.index("controls.")]
    with open_loop(text, plant) as bench:
        bench.read(0.1)
        wait_for_payload(controller, [255, 0])


def test_loop_stops_when_virtual_node_raises(open_loop, controller, write_text_file):
    write_text_file("def run_node(bus):\n    bus.recv()\n    1 / 0\n", "failing_node.py")
    text = controller.text.replace("dbc =", 'virtual_nodes = ["failing_node:run_node"], dbc =')
    with pytest.raises(hil.InstrumentError, match="ZeroDivisionError"), open_loop(text) as bench:
        bench.read(9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("buffer_s = 1", "buffer_s = 0.01", "buffer_s = 0.01 is below step_s"),
        ('channel = "level"', 'channel = "levl"', "does not record 'levl'"),
        ('channel = "level"', 'channel = "teeth"', "not edge times"),
        ('channel = "level", ', "", "either channel or fault"),
        ('fault = "outer"', 'fault = "outter"', "not the label of one fault"),
        ('channel = "command"', 'channel = "comand"', "no channel is named 'comand'"),
        ("min = 0, max = 10", "min = 0", "specify min and a greater max"),
        ("max = 10", "max = 11", "controls.gain: the plant rejects gain = 11"),
        ('stream = "outer"', 'stream = "other"', "no stream is named 'other'"),
        (", below = 1", "", "specify above or below"),
        (
            "channels.short",
            'channels.tone.instrument = "bus"\nchannels.tone.input = "Level"\nchannels.short',
            "the plant has a channel",
        ),
        ('"virtual"', '"socketcan", virtual_nodes = ["a:b"]', "needs interface 'virtual'"),
    ],
)
def test_loop_rejects_invalid_bench_before_streaming(open_loop, controller, old, new, message):
    with pytest.raises(InputError, match=message), open_loop(controller.text.replace(old, new)):
        pass

    assert all(payload == [0, 0] for payload in controller.payloads)


def test_loop_rejects_command_of_controlled_setpoint(open_loop, controller):
    with pytest.raises(InputError, match=r"controls\.gain commands gain"):
        open_loop(controller.text).check({"gain": 2})


def test_open_bench_rejects_loop_without_plant(controller, write_text_file):
    with pytest.raises(InputError, match="needs a plant"):
        hil.open_bench(write_text_file(controller.text))
