"""The shipped example, with a real supervisor process and timeouts that allow for a loaded host."""

import json

import pytest

import recordings
import scenarios
from scenarios.sessions.closed_loop import UNDERRUN_CHECK
from tests.support.closed_loop import measure_fuel_cut_delays_s

STEP_S = 0.05
SHORT_SESSION = """
machine = "engine"
rpm = 1800
seconds = 2
channels = ["crank", "cam"]
"""
STALLING_DRIVER = """
import time
from hil.devices import StreamOutput

class Stalling(StreamOutput):
    write_count = 0
    def configure_streams(self, streams, queue_s): ...
    def enter_safe_state(self): ...
    def write_streams(self, samples):
        self.write_count += 1
        time.sleep(1.2 * (self.write_count == 5))
        return 0.0
"""
STALLING_STREAM = """
[instruments.stalling]
driver = "stalling_driver:Stalling"
[streams.torque]
channel = "generator_torque"
instrument = "stalling"
output = 1
"""


@pytest.fixture
def bench_path(tmp_path):
    scenarios.copy_examples(tmp_path)
    text = (path := tmp_path / "loop_bench.toml").read_text().replace("= 0.05", "= 1")
    path.write_text(text.replace("0.005", str(STEP_S)).replace("max = 1", "max = 1, max_age_s = 9"))
    return path


def test_run_closes_loop_of_example(evrig, bench_path, tmp_path):
    process = evrig("run", "loop_session.toml", "--bench", bench_path, "--out", "a")

    result = json.loads((tmp_path / "a/result.json").read_text())
    assert [check for check in result["checks"] if not check["passed"]] == []
    assert (process.returncode, len(result["checks"])) == (0, 5)
    recording = recordings.read(tmp_path / "a/recording.nc")
    assert set(recording["ecu_fuel_1"].values) == {1}
    assert 0 in recording["ecu_fuel_2"].values
    # The reported latency also has the step in which the command waits, and that step's delay.
    delays_s, response = (
        measure_fuel_cut_delays_s(recording),
        result["loop"]["responses"]["fuel_cut"],
    )
    assert len(delays_s) == response["count"] >= 2
    excess_s = response["worst_s"] - max(delays_s) - STEP_S
    assert -0.001 < excess_s < result["loop"]["steps"]["worst_s"] + 0.001


def test_run_fails_on_underrun_and_on_unmeasured_response(bench_path, write_text_file, tmp_path):
    write_text_file(STALLING_DRIVER, "stalling_driver.py")
    bench_path.write_text(bench_path.read_text() + STALLING_STREAM)

    result = scenarios.run(write_text_file(SHORT_SESSION), bench=bench_path, out=tmp_path / "a")

    assert [(check.name, check.passed) for check in result.checks] == [
        (UNDERRUN_CHECK, False),
        ("fuel_cut responds within 1 s", False),
    ]
    assert result.loop["underrun_count"] >= 1
    assert recordings.read(tmp_path / "a/recording.nc")["loop_delay"].values.max() > 1.2
