import json
import signal
import time
from xml.etree import ElementTree

import numpy as np
import pytest

import recordings
import scenarios
from diagnosis import Verdict
from recordings import InputError
from tests.support.streaming_methods import create_periodic_method

EXAMPLE_FAULT_EDITS = {
    "engine_session.toml": ('inject = { kind = "misfire", cylinder = 2 }', "wait_s = 0"),
    "wheel_session.toml": ("faults = ", "# "),
    "cut_each_cylinder.py": ("rig.inject(", "dict("),
}


def run_on_virtual_bench(session, directory, served=None, **options):
    with scenarios.serve(served or session, instrument="bench", fast=True) as virtual:
        # These sessions command at multiples of 0.1 s, so longer transfers lose no resolution.
        text = virtual.bench_toml().replace("block_s = 0.01", "block_s = 0.1")
        (bench := directory / "bench.toml").write_text(text)
        try:
            return scenarios.run(session, bench=bench, out=directory / "on-bench", **options)
        finally:
            assert virtual.outputs_on() == []


@pytest.mark.parametrize("name", EXAMPLE_FAULT_EDITS)
def test_example_passes_on_simulator_and_virtual_bench(examples, tmp_path, name):
    simulated = scenarios.run(examples / name, out=tmp_path / "simulated")
    measured = run_on_virtual_bench(examples / name, tmp_path)
    assert simulated.passed
    assert measured.passed
    assert [c.name for c in simulated.checks] == [c.name for c in measured.checks] != []
    expected, actual = (recordings.read(r.folder / "recording.nc") for r in (simulated, measured))
    assert actual.truth is None
    for channel in expected.channels:
        a, b = (r[channel].between(0, 5.9).values for r in (expected, actual))
        code = np.diff(np.unique(b)).min() if channel != "tacho_voltage" else 10 / 32768
        assert np.abs(a - b).max() <= 0.51 * code


@pytest.mark.parametrize("name", EXAMPLE_FAULT_EDITS)
def test_example_fails_without_its_fault(examples, tmp_path, write_text_file, evrig, name):
    session = write_text_file(
        (examples / name).read_text().replace(*EXAMPLE_FAULT_EDITS[name]), name
    )
    assert evrig("run", session, "--junit", "j.xml").returncode == 1
    assert ElementTree.parse("j.xml").findall(".//failure")
    assert not run_on_virtual_bench(session, tmp_path).passed


def test_run_writes_files_and_replays_with_other_method(examples, tmp_path):
    session = examples / "engine_session.toml"
    first = scenarios.run(session, out=tmp_path / "first")
    log = [json.loads(line) for line in (first.folder / "events.jsonl").read_text().splitlines()]
    injected_s = next(event["time_s"] for event in log if event["event"] == "inject")
    detected_s = next(event["time_s"] for event in log if event["text"] == "misfire-2")
    assert first.checks[1].latency_s == pytest.approx(detected_s - injected_s)
    assert json.loads((first.folder / "result.json").read_text())["passed"]
    with pytest.raises(InputError, match="already holds"):
        scenarios.run(session, out=first.folder)

    recording = first.folder / "recording.nc"
    assert scenarios.run(session, replay=recording, out=tmp_path / "same").checks == first.checks

    def report_healthy(window):
        assert window.truth is None
        assert not window.provenance
        return Verdict("no-fault-found")

    other = scenarios.run(session, replay=recording, method=report_healthy, out=tmp_path / "other")
    assert [check.passed for check in other.checks] == [True, False, False, True]

    recordings.write(recordings.read(recording).between(0, 5), short := tmp_path / "short.nc")
    assert not scenarios.run(session, replay=short, out=tmp_path / "short").passed


@pytest.mark.parametrize("limit", ["vibration = {max_rms = 0.01}", "rpm = {max = 500}"])
def test_limit_stops_run_and_keeps_violating_samples(write_text_file, tmp_path, limit):
    text = 'machine = "wheel"\nrpm = 400\nstep = [{set = {rpm = 600}, ramp_s = 4}, {wait_s = 20}]\n'
    result = run_on_virtual_bench(write_text_file(f"{text}[limits]\n{limit}"), tmp_path)
    assert not result.passed
    assert 0 < result.seconds < 3.5
    assert recordings.read(result.folder / "recording.nc").seconds == pytest.approx(result.seconds)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.toml",
            'machine="wheel"\nstep=[{wait_s=1},{inject={kind="inner"}}]',
            "cannot inject inner",
        ),
        (
            "a.toml",
            'machine="wheel"\nseconds=1\nlimits={vibraton={max=1}}',
            "did you mean 'vibration'",
        ),
        ("a.toml", 'machine="wheel"\nstep=[{expect="outter",for_s=1}]', "did you mean 'outer'"),
        ("a.toml", 'machine="wheel"\nseconds=1\nrpm=[400,500]', "a session is one run"),
        ("a.toml", 'machine="engine"\nseconds=1', "the session is for 'engine'"),
        (
            "a.py",
            "scenario = dict(machine='wheel')\ndef timeline(rig):\n"
            "    for load in (1, 5000):\n        yield rig.wait(2)\n        rig.set(load_n=load)",
            "no set-point 'load_n'",
        ),
    ],
)
def test_run_rejects_unsupported_session_before_start(
    examples, write_text_file, tmp_path, name, text, message
):
    with pytest.raises(InputError, match=message):
        run_on_virtual_bench(
            write_text_file(text, name), tmp_path, served=examples / "wheel_session.toml"
        )
    assert not (tmp_path / "on-bench").exists()


def test_script_exception_switches_off_and_keeps_recording(write_text_file, tmp_path):
    script = (
        "scenario = dict(machine='wheel', rpm=400)\ndef timeline(rig): yield rig.wait(0.55); 1/0"
    )
    with pytest.raises(InputError, match="ZeroDivisionError"):
        run_on_virtual_bench(write_text_file(script, "a.py"), tmp_path)
    assert recordings.read(tmp_path / "on-bench" / "recording.nc").seconds == pytest.approx(0.55)
    assert ElementTree.parse(tmp_path / "on-bench" / "junit.xml").findall(".//failure")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_signal_switches_off_and_finalises_recording(write_text_file, tmp_path, spawn, stop):
    session, out = write_text_file('machine = "wheel"\nrpm = 400\nseconds = 600'), tmp_path / "out"
    with scenarios.serve(session, instrument="bench") as virtual:
        (tmp_path / "bench.toml").write_text(virtual.bench_toml())
        process = spawn("evrig", "run", session, "--bench", "bench.toml", "--out", out)
        while not any(path.stat().st_size > 1000 for path in out.glob("*.journal")):
            assert process.poll() is None
            time.sleep(0.02)
        assert virtual.outputs_on()
        process.send_signal(stop)
        assert process.wait(30) == 128 + stop
        assert virtual.outputs_on() == []
    assert recordings.read(out / "recording.nc").seconds > 0
    assert not json.loads((out / "result.json").read_text())["passed"]


def test_speed_limit_is_independent_of_method(write_text_file, tmp_path):
    text = 'machine = "wheel"\nrpm = 600\nseconds = 3\nlimits = {rpm = {max = 500}}'
    result = scenarios.run(write_text_file(text), method=lambda recording: "healthy", out=tmp_path)
    assert "past its max of 500" in result.checks[0].seen


@pytest.mark.parametrize(
    ("body", "status", "seen"),
    [
        ("yield rig.wait(1)", 1, "still waiting"),
        ("rig.env.process(later(rig)); yield rig.wait(0.1)", 1, "still waiting"),
        ("rig.background(later(rig)); yield rig.wait(0.1); rig.check('mine', True)", 0, "mine"),
        ("yield rig.wait(0.1); assert rig.now > 1", 1, "AssertionError"),
        ("yield rig.wait(0.1); raise SystemExit", 2, "SystemExit"),
        ("rig.wait(0.1)", 2, "never yields"),
        ("yield rig.expect('outter', within_s=0.1)", 2, "did you mean 'outer'"),
    ],
)
def test_script_fails_when_checks_are_incomplete(
    write_text_file, evrig, tmp_path, body, status, seen
):
    script = "scenario = dict(machine='wheel', seconds=0.5)\ndef later(rig): yield rig.wait(9)\n"
    write_text_file(f"{script}def timeline(rig): print('noise'); {body}", "s.py")
    completed = evrig("run", "s.py", "--junit", "j.xml", "--json")
    assert completed.returncode == status
    assert seen in (tmp_path / "j.xml").read_text()
    assert "noise" not in completed.stdout


def test_replay_rejects_overwriting_its_input(write_text_file, tmp_path):
    session = write_text_file('machine = "wheel"\nseconds = 0.2')
    recording = scenarios.run(session, out=tmp_path).folder / "recording.nc"
    with pytest.raises(InputError, match="also an input"):
        scenarios.run(session, replay=recording, out=tmp_path, overwrite=True)


def test_run_is_independent_of_previous_session(write_text_file, tmp_path):
    slow, fast = (
        write_text_file(f'machine = "wheel"\nrpm = {n}\nseconds = 0.33', f"{n}.toml")
        for n in (300, 600)
    )
    with scenarios.serve(slow, instrument="bench", fast=True) as virtual:
        (bench := tmp_path / "bench.toml").write_text(virtual.bench_toml())
        for number, session in enumerate((slow, fast, slow)):
            scenarios.run(session, bench=bench, out=tmp_path / str(number))
    first, last = (recordings.read(tmp_path / n / "recording.nc")["vibration"] for n in "02")
    np.testing.assert_array_equal(first.values, last.values)


def test_verdict_is_updated_at_its_interval_and_at_each_event(write_text_file, tmp_path):
    session, times_s = (
        write_text_file('machine = "wheel"\nstep = [{wait_s = 1.2}, {wait_s = 1}]'),
        [],
    )
    scenarios.run(session, out=tmp_path, method=create_periodic_method(0.5, times_s))
    assert times_s == pytest.approx([0.5, 1, 1.2, 1.7, 2.2])
