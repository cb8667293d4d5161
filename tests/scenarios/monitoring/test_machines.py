"""The monitor with the built-in diagnoses, on simulated machines."""

import pytest

import recordings
import scenarios
from diagnosis import Baseline, diagnose, monitor_for
from recordings import InputError
from recordings.nameplate.vehicle import LOCATIONS
from recordings.recording import select_channels
from simulator import Vehicle, Wheel
from tests.support.monitoring import read_events

SPALL = {"kind": "outer", "width_mm": 0.5, "depth_mm": 0.1}
ONSET_S = 3.0


@pytest.fixture(scope="module")
def vehicle_recording():
    names = [f"{name}_{location}" for name in ("vibration", "tacho") for location in LOCATIONS]
    keys = {"cycle_start_s": 1180, "state_of_charge": 0.2, "step_us": 40}
    vehicle = Vehicle(keys, channels=[*names, "crank", "cam", "fuel_command", "vehicle_speed"])
    vehicle.inject(location="rear_right", start_s=ONSET_S, **SPALL)
    vehicle.inject(kind="misfire", cylinder=3, start_s=ONSET_S)
    return vehicle.read(6)


def test_vehicle_has_verdict_and_capture_for_each_part(vehicle_recording, tmp_path):
    result = scenarios.run_monitor(vehicle_recording, out=tmp_path, interval_s=1)

    expected = dict.fromkeys(LOCATIONS, "healthy") | {"rear_right": "outer", "engine": "misfire-3"}
    assert {name: part.verdict.label for name, part in result.parts.items()} == expected
    assert result.parts["engine"].durations_s["idle"] == 2  # its fuel starts after 1.05 s
    engine, wheel = sorted(result.alarms, key=lambda alarm: alarm.part)
    assert min(engine.time_s, wheel.time_s) > ONSET_S
    assert (wheel.finding.location, wheel.finding.channel) == ("rear_right", "vibration_rear_right")
    assert diagnose(wheel.file).label == "outer"
    speeds_rpm = {event["part"]: event["rpm"] for event in read_events(tmp_path, "trend")}
    assert len(set(speeds_rpm.values())) == 5  # the tyres' radii differ
    assert speeds_rpm["engine"] > 1400 > speeds_rpm["rear_left"] > 600


def test_function_gets_each_part_and_fails_on_one_alone(vehicle_recording, tmp_path):
    def check_vibration(recording):
        return "healthy" if len(recording["vibration"]) else "undecided"

    result = scenarios.run_monitor(vehicle_recording, out=tmp_path, method=check_vibration)

    assert [part.passed for part in result.parts.values()] == [True] * 4 + [False]
    assert result.parts["engine"].verdict.reason_code == "method_failed"


def test_baseline_applies_to_parts_of_its_machine(vehicle_recording, tmp_path):
    baseline = Baseline.from_recordings([Wheel(rpm=300, run=run).read(2) for run in range(2)])
    names = ["vibration_rear_left", "tacho_rear_left", "crank", "cam"]
    options = {"out": tmp_path, "baseline": baseline, "interval_s": 3, "overwrite": True}

    with pytest.warns(UserWarning, match="not monitored.*front_left, front_right, rear_right"):
        result = scenarios.run_monitor(select_channels(vehicle_recording, names), **options)

    assert "baseline" in result.parts["rear_left"].verdict.details
    assert result.parts["engine"].verdict.label == "misfire-3"
    with (
        pytest.raises(InputError, match="is for machine 'wheel'"),
        pytest.warns(UserWarning, match="not monitored"),
    ):
        scenarios.run_monitor(select_channels(vehicle_recording, names[2:]), **options)


def test_scenario_continues_for_seconds_and_checks_limits(write_text_file, tmp_path):
    path = write_text_file("""
        machine = "wheel"
        rpm = 500
        limits.rpm.max = 550
        step = [{ wait_s = 1 }, { set = { rpm = 600 }, ramp_s = 1 }]
    """)
    result = scenarios.run_monitor(path, out=tmp_path, seconds=2.5, method=lambda _: "healthy")

    [alarm] = result.alarms
    assert (result.seconds, alarm.part, alarm.finding.channel) == (2.5, "limits", "rpm")
    assert alarm.time_s == pytest.approx(1.7, abs=0.21)  # 550 rpm at 1.5 s; one pulse a revolution


class WrappedMonitor:
    def __init__(self, nameplate, memory_s=None):
        self._monitor = monitor_for(nameplate, memory_s=memory_s)

    def feed(self, block):
        self._monitor.feed(block)

    def verdict(self):
        return self._monitor.verdict()


@pytest.mark.parametrize(
    ("machine", "fault", "label"),
    [
        ('"engine"\nrpm = 1800', 'kind = "misfire", cylinder = 2', "misfire-2"),
        ('"wheel"\nrpm = 600', 'kind = "outer", width_mm = 1', "outer"),
    ],
)
def test_wrapped_monitor_has_built_in_latency_in_every_command(
    write_text_file, tmp_path, machine, fault, label
):
    steps = (
        f'{{ wait_s = 1.5 }}, {{ inject = {{ {fault} }} }}, {{ expect = "{label}", within_s = 2 }}'
    )
    path = write_text_file(f"machine = {machine}\nstep = [{steps}]")
    manifest = write_text_file(f"file,label\nrun/recording.nc,{label}", "manifest.csv")
    latencies_s = []
    for method in None, WrappedMonitor:
        options = {"method": method, "overwrite": True}
        [check] = scenarios.run(path, out=tmp_path / "run", **options).checks
        [events] = scenarios.evaluate_events(manifest, method, jobs=1).files
        with recordings.stream(tmp_path / "run" / "recording.nc") as source:
            scenarios.run_monitor(source, out=tmp_path, **options)
        named_s = min(e["time_s"] for e in read_events(tmp_path, "verdict") if e["faults"])
        # The ground truth dates a misfire from its first firing, not from the command.
        [(_, _, onset_s, latency_s)] = events.onsets
        latencies_s += [check.latency_s, onset_s + latency_s - 1.5, named_s - 1.5]
    assert latencies_s == pytest.approx([latencies_s[0]] * 6, abs=1e-5)
