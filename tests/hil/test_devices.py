"""A user-defined driver takes the same path as the built-in ones."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import hil
from recordings import InputError

DRIVER_MODULE = """
import numpy as np

from hil.devices import AnalogInput, AnalogOutput, DigitalOutput
from recordings import Recording, Sampled


class Dyno(AnalogInput, AnalogOutput, DigitalOutput):
    def __init__(self, is_stuck=False):
        self.outputs, self.is_stuck = {}, is_stuck

    def configure_inputs(self, channels):
        self.input_ranges = dict.fromkeys(channels, (-5, 5))

    def read(self, seconds):
        volts = np.full(round(seconds * 1000), min(self.outputs.get("speed", 0) / 1000, 5.0))
        volts[10:20] = np.nan if self.outputs.get("cut") else volts[0]
        return Recording({"speed": Sampled(volts, 1000, "V")})

    def write_setpoint(self, setpoint, value):
        self.outputs[setpoint.output] = value

    def switch_relay(self, relay, is_on):
        self.outputs[relay.output] = is_on

    def enter_safe_state(self):
        if self.is_stuck:
            raise OSError("no response")
        self.outputs.clear()
"""
BENCH_FILE = """
instruments.dyno = { driver = "dyno_driver:Dyno", options = { is_stuck = false } }
channels.speed = { instrument = "dyno", input = 0, volts_per_unit = 0.001, unit = "rpm" }
setpoints.rpm = { instrument = "dyno", output = "speed", max = 6000 }
relays = [{ instrument = "dyno", output = "cut", fault = { kind = "misfire", cylinder = 1 } }]
"""


@pytest.fixture
def open_dyno(write_text_file, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "dyno_driver", raising=False)
    write_text_file(DRIVER_MODULE, "dyno_driver.py")
    return lambda old="", new="": hil.open_bench(write_text_file(BENCH_FILE.replace(old, new)))


def test_user_driver_gets_commands_and_marks(open_dyno):
    with open_dyno() as bench:
        assert bench.capabilities == ({"rpm": (0, 6000)}, ({"kind": "misfire", "cylinder": 1},))
        bench.set(rpm=2000)
        healthy = bench.read(0.1)
        bench.inject({"kind": "misfire", "cylinder": 1})
        gapped = bench.read(0.1)
        bench.clear()
        bench.set(rpm=6000)
        clipped = bench.read(0.1)
    assert (healthy.marks, healthy["speed"].unit) == ((), "rpm")
    assert np.all(healthy["speed"].values == 2000)
    assert gapped.marks == (("gap", pytest.approx(0.11), pytest.approx(0.12), "speed"),)
    assert clipped.marks == (("clipped", pytest.approx(0.2), pytest.approx(0.3), "speed"),)


def test_user_driver_failure_in_safe_state_raises_unsafe_error(open_dyno):
    with (
        pytest.raises(hil.UnsafeError, match=r"MAY STILL BE ON.*dyno.*no response"),
        open_dyno("false", "true") as bench,
    ):
        bench.set(rpm=2000)


def test_open_bench_rejects_port_when_driver_lacks_capability(open_dyno):
    with pytest.raises(InputError, match=r"stimuli\.1: dyno .* cannot play a file"):
        open_dyno("relays", "stimuli")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("max = 4000", "max = 40000", "needs 80 V"),
        ("max = 4000", "max = 4000\namps = 4", "amps"),
        ("output = 3", "output = 4", "output"),
        ("input = 2", "input = 165", "input"),
    ],
)
def test_open_bench_rejects_impossible_value_when_driver_is_unnamed(serve, old, new, cause):
    virtual = serve("bench", edit=lambda text: text.replace(old, new).replace("driver =", "#"))
    virtual.close()
    with pytest.raises(InputError, match=cause):
        hil.open_bench(virtual.file)


def test_transport_logs_traffic_at_debug_level(serve, caplog):
    with caplog.at_level("DEBUG", logger="hil"), hil.open_bench(serve().file) as bench:
        bench.read(0.1)
    assert "<- b'*IDN?'" in caplog.text
    assert "U2542A" in caplog.text
    assert {record.levelname for record in caplog.records} == {"DEBUG"}


@pytest.mark.parametrize("driver", ["scpi", "modbus", "nidaqmx", "sound-card"])
def test_open_bench_accepts_driver_example_from_manual(write_text_file, driver):
    manual = (Path(__file__).parents[2] / "docs" / "drivers.md").read_text()
    blocks = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    bench = hil.open_bench(write_text_file(next(b for b in blocks if f'= "{driver}"' in b)))
    assert [item.config.driver for item in bench.config.instruments.values()] == [driver]
