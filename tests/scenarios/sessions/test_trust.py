"""A session that did not measure or finish what it claims must not pass, or leave a pass behind."""

import json
import threading
import time
from datetime import datetime
from xml.etree import ElementTree

import numpy as np
import pytest

import diagnosis
import hil
import recordings
import scenarios
import simulator
from recordings import InputError
from scenarios.sessions.runner import LIMITS_CHECK
from tests.support.mock_machine import MockMachine
from tests.support.streaming_methods import create_periodic_method

WHEEL = 'machine = "wheel"\nrpm = 600\n'


@pytest.fixture
def serve_bench(tmp_path):
    """Serve a virtual bench, by default with a wheel; the result's `file` is its bench file."""
    servers = []

    def start_server(machine=None, *, fast=True, header=""):
        machine = machine or simulator.Wheel(channels=simulator.Wheel.WIRED)
        servers.append(virtual := hil.serve(machine, instrument="bench", fast=fast))
        virtual.file = tmp_path / "bench.toml"
        virtual.file.write_text(f"{header}\n{virtual.bench_toml()}")
        return virtual

    yield start_server
    for virtual in servers:
        assert virtual.outputs_on() == []
        virtual.close()


@pytest.fixture
def run_script(write_text_file, tmp_path):
    def run_timeline(body, keys="", **options):
        header = f"import time\nscenario = dict(machine='wheel', rpm=600, {keys})\n"
        path = write_text_file(f"{header}def timeline(rig):\n    {body}", "session.py")
        return scenarios.run(path, out=tmp_path / "out", **options)

    return run_timeline


def read_outcome(directory):
    """Return `passed` of result.json, and whether junit.xml is free of failures."""
    has_failure = bool(ElementTree.parse(directory / "junit.xml").findall(".//failure"))
    return json.loads((directory / "result.json").read_text())["passed"], not has_failure


@pytest.mark.parametrize("fault", ['kind = "dropout"', 'kind = "missed_tooth", probability = 1'])
@pytest.mark.parametrize(("machine", "rpm"), [("engine", 2000), ("wheel", 450)])
def test_speed_limit_fails_when_sensor_is_lost(write_text_file, tmp_path, machine, rpm, fault):
    session = f"""
        machine = "{machine}"
        rpm = {rpm}
        limits.rpm.max = {1.25 * rpm}
        step = [{{wait_s = 1}}, {{inject = {{{fault}}}}},
                {{set = {{rpm = {2.5 * rpm}}}}}, {{wait_s = 8}}]
    """
    result = scenarios.run(write_text_file(session), method=lambda _: "healthy", out=tmp_path)
    assert "rpm cannot be measured" in result.checks[0].seen
    assert (result.passed, 1 < result.seconds < 1.5) == (False, True)


def test_limit_beyond_input_range_is_rejected(serve_bench, write_text_file, tmp_path):
    session = write_text_file(WHEEL + "seconds = 1\nlimits.vibration.max = 1e6")
    with pytest.raises(InputError, match=r"limits\.vibration: .* could never trip"):
        scenarios.run(session, bench=serve_bench().file, out=tmp_path / "out")


def test_limit_fails_when_simulated_sensor_clips(write_text_file, tmp_path):
    session = write_text_file(WHEEL + "seconds = 1\nsensor_range = 1e-3\nlimits.vibration.max = 99")
    assert "clips" in scenarios.run(session, out=tmp_path).checks[0].seen


def test_hung_method_switches_off_and_ends_session(serve_bench, write_text_file, tmp_path):
    virtual, session = serve_bench(header="client_timeout_s = 1"), WHEEL + "seconds = 3"
    with pytest.raises(hil.ClientTimeout):
        scenarios.run(
            write_text_file(session),
            bench=virtual.file,
            method=lambda _: time.sleep(600),
            out=tmp_path,
        )
    assert read_outcome(tmp_path) == (False, False)
    assert recordings.read(tmp_path / "recording.nc").seconds == pytest.approx(0.5)


def test_late_command_fails_session(serve_bench, run_script):
    body = "yield rig.wait(0.1); time.sleep(2.3); rig.set(rpm=500); yield rig.wait(0.1)"
    result = run_script(body, bench=serve_bench(fast=False).file)
    assert [(check.name, check.passed) for check in result.checks] == [
        ("commands act on time", False)
    ]
    assert result.events[-2].data["delay_s"] > 2


def test_lagging_session_omits_only_unobserved_verdicts(serve_bench, run_script):
    times_s = []
    run_script(
        "yield rig.wait(0.1); time.sleep(2.3); yield rig.wait(1.2)\n"
        "    yield rig.expect('fault', within_s=0.7)",
        bench=serve_bench(fast=False).file,
        method=create_periodic_method(0.5, times_s),
    )
    assert times_s == pytest.approx([0.1, 1.3, 1.8, 2.0])


def test_script_cannot_pass_by_catching_violation(serve_bench, run_script):
    body = """yield rig.wait(0.1); rig.set(rpm=1400)
    try:
        while True: rig.clear(); time.sleep(0.1)
    except Exception: rig.check("mine", True)"""
    keys, virtual = "limits={'rpm': {'max': 700}}", serve_bench(fast=False)
    result = run_script(body, keys, bench=virtual.file)
    assert [check.passed for check in result.checks] == [True, False]


def test_diagnosis_is_warmed_up_before_first_output(serve_bench, run_script, monkeypatch):
    virtual, outputs = serve_bench(), []
    monitor_class = type(diagnosis.monitor_for(simulator.Wheel().nameplate))
    compute_verdict = monitor_class.verdict
    monkeypatch.setattr(
        monitor_class,
        "verdict",
        lambda self: outputs.append(virtual.outputs_on()) or compute_verdict(self),
    )
    run_script("yield rig.wait(0.1)", bench=virtual.file)
    *warm_up, live = outputs
    assert (set(map(len, warm_up)), live) == ({0}, [("supply", 1)])


def test_script_runs_once_on_bench(serve_bench, write_text_file, tmp_path, capsys):
    script = """
        print("module")
        scenario = {"machine": "wheel", "rpm": 600}
        def timeline(rig):
            yield rig.wait(0.1)
            print("timeline")
            if rig.now > 1:
                rig.inject(kind="not on this bench")
    """
    scenarios.run(write_text_file(script, "a.py"), bench=serve_bench().file, out=tmp_path)
    assert capsys.readouterr().out == "module\ntimeline\n"


@pytest.mark.parametrize(
    ("body", "is_passed"),
    [
        ("rig.wait(5); yield rig.wait(0.1)", False),
        ("rig.wait(0.1); yield rig.wait(0.2)", False),
        ("rig.expect('undecided', for_s=0.1); yield rig.wait(0.2)", False),
        ("yield rig.wait(0.1) | rig.wait(5)", True),
        ("first = rig.wait(0.1); yield rig.wait(0.2); yield first", True),
    ],
)
def test_session_fails_when_event_is_not_yielded(run_script, body, is_passed):
    result = run_script(body)
    failures = [check.name for check in result.checks if not check.passed]
    assert failures == ["every event is yielded"] * (not is_passed)


def test_dataset_rejects_event_that_is_not_yielded(write_text_file, tmp_path):
    script = "scenario = {'machine': 'wheel'}\ndef timeline(rig): rig.wait(5); yield rig.wait(0.1)"
    with pytest.raises(InputError, match=r"rig\.wait\(5\) at 0 s was never yielded"):
        scenarios.simulate(write_text_file(script, "a.py"), tmp_path / "data", jobs=1)


def test_old_pass_is_removed_before_overwriting_run_starts(write_text_file, tmp_path):
    session, out = write_text_file(WHEEL + "seconds = 0.1"), tmp_path / "out"
    scenarios.run(session, out=out)
    outcomes = [read_outcome(out)]

    def start_second_run(*_):
        outcomes.append(read_outcome(out))
        with pytest.raises(InputError, match="another run is writing"):
            scenarios.run(session, out=out, overwrite=True, junit=tmp_path / "second.xml")

    scenarios.run(session, out=out, overwrite=True, on_block=start_second_run)
    assert [*outcomes, read_outcome(out)] == [(True, True), (False, False), (True, True)]
    assert "another run is writing" in (tmp_path / "second.xml").read_text()


def test_rejected_run_leaves_failure_and_old_recording(write_text_file, tmp_path):
    scenarios.run(write_text_file(WHEEL + "seconds = 0.1"), out=tmp_path)
    with pytest.raises(InputError, match="secnds"):
        scenarios.run(write_text_file(WHEEL + "secnds = 1"), out=tmp_path, overwrite=True)
    assert read_outcome(tmp_path) == (False, False)
    assert recordings.read(tmp_path / "recording.nc").seconds == pytest.approx(0.1)


def test_sessions_started_together_get_separate_directories(write_text_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(time, "strftime", lambda _: "now")
    session = write_text_file(WHEEL + "seconds = 0.1")
    assert scenarios.run(session).folder != scenarios.run(session).folder


@pytest.mark.parametrize(("limits", "skipped_count"), [("", 1), ("limits.vibration.max = 1e3", 0)])
def test_junit_reports_session_without_check_as_skipped(
    write_text_file, tmp_path, limits, skipped_count
):
    scenarios.run(write_text_file(f"{WHEEL}seconds = 0.1\n{limits}"), out=tmp_path)
    junit = ElementTree.parse(tmp_path / "junit.xml")
    assert [len(junit.findall(f".//{tag}")) for tag in ("testcase", "skipped")] == [
        1,
        skipped_count,
    ]


def test_events_have_wall_time(run_script):
    before = time.time()
    path = run_script("yield rig.wait(0.1)").folder / "events.jsonl"
    event = json.loads(path.read_text().splitlines()[0])
    assert before - 0.001 <= datetime.fromisoformat(event["wall_time"]).timestamp() <= time.time()


def test_session_accepts_sensor_fault_on_wired_channel(write_text_file, tmp_path):
    fault = '{kind = "dropout", channel = "crank_voltage"}'
    session = write_text_file(f'machine = "engine"\nseconds = 0.1\nfaults = [{fault}]')
    recording = recordings.read(scenarios.run(session, out=tmp_path).folder / "recording.nc")
    assert np.isnan(recording["crank_voltage"].values).all()


def test_user_bench_object_is_supervised(write_text_file, tmp_path):
    class LoggingBench(MockMachine):
        nameplate = recordings.Nameplate()

        def close(self):
            (tmp_path / "closed").write_text(str(self.rpm))

    session = (
        WHEEL + "limits.speed.max = 0.7\nstep = [{wait_s = 0.2}, {set = {rpm = 800}}, {wait_s = 9}]"
    )
    options = {"method": lambda _: "healthy", "out": tmp_path / "out"}
    result = scenarios.run(write_text_file(session), bench=LoggingBench(), **options)
    assert "speed reached 0.8" in result.checks[0].seen
    assert (tmp_path / "closed").read_text() == "800.0"

    (connected := LoggingBench()).lock = threading.Lock()
    with pytest.raises(InputError, match="open its connections in __enter__"):
        scenarios.run(write_text_file(session), bench=connected, overwrite=True, **options)


def test_simulator_object_runs_in_process(write_text_file, tmp_path):
    wheel = simulator.Wheel(channels=simulator.Wheel.WIRED)
    scenarios.run(write_text_file(WHEEL + "seconds = 0.3"), bench=wheel, out=tmp_path)
    assert wheel.time_s == pytest.approx(0.3)


def test_results_table_needs_session_with_check(write_text_file, run_script, tmp_path):
    session, results = write_text_file(WHEEL + "seconds = 0.1"), tmp_path / "results.csv"
    with pytest.raises(InputError, match="results needs a session with"):
        scenarios.run(session, out=tmp_path / "a", results=results)
    assert not results.exists()
    assert not run_script("yield rig.wait(0.1)", results=results).passed


def test_limit_of_bench_file_counts_as_check(serve_bench, run_script):
    virtual = serve_bench(header="limits.tacho_voltage.max = 9")
    result = run_script("yield rig.wait(0.1)", bench=virtual.file)
    assert [(check.name, check.passed) for check in result.checks] == [(LIMITS_CHECK, True)]


def test_replay_fails_when_script_takes_other_branch(write_text_file, tmp_path):
    script = """
        scenario = {"machine": "wheel", "rpm": 600}
        def timeline(rig):
            yield rig.wait(0.5)
            rig.set(rpm=500 if rig.verdict.label == "healthy" else 400)
            yield rig.wait(0.1)
    """
    path = write_text_file(script, "a.py")
    first = scenarios.run(path, method=lambda _: "healthy", out=tmp_path / "first")
    options = {"replay": first.folder / "recording.nc", "out": tmp_path / "b", "overwrite": True}
    assert scenarios.run(path, method=lambda _: "healthy", **options).passed
    [check] = scenarios.run(path, method=lambda _: "outer", **options).checks
    assert "issued set rpm = 400 at 0.500 s, but the recording has set rpm = 500" in check.seen


def test_violation_that_is_read_ahead_stops_session_at_its_own_time(write_text_file, tmp_path):
    steps = "step = [{wait_s = 0.05}, {set = {rpm = 900}, ramp_s = 1}, {wait_s = 900}]"
    session, times_s = write_text_file(f"{WHEEL}limits.rpm.max = 700\n{steps}"), []

    def diagnose_slowly(window):
        time.sleep(0.2)  # the supervisor reaches the violation meanwhile
        times_s.append(window.stop_s)
        return "healthy"

    result = scenarios.run(session, method=diagnose_slowly, out=tmp_path)
    assert (result.passed, times_s) == (False, pytest.approx([0.5]))
    assert result.seconds == pytest.approx(0.85, abs=0.11)
    assert recordings.read(tmp_path / "recording.nc").seconds == pytest.approx(result.seconds)


def test_inject_event_states_whether_fault_is_mounted(serve_bench, run_script):
    fault = "dict(kind='outer')"
    bench_path = serve_bench(header='mounted = "outer"').file
    for bench in (None, bench_path):
        result = run_script("yield rig.wait(0.1)", f"faults=[{fault}]", bench=bench, overwrite=True)
        assert result.events[1].data["mounted"] == bool(bench)
