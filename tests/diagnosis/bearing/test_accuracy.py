import json
from dataclasses import replace

import numpy as np
import pytest

from diagnosis.monitor import diagnose
from recordings.manifest import read_manifest
from simulator import Wheel
from tests.support.bearing_cases import (
    add_impacts,
    count_outcomes,
    get_signal,
    replace_signal,
    scale_rpm,
    simulate_wheel,
    vary_speed,
)
from tests.support.motor_study import simulate_specimen

LABELS = ("healthy", "outer", "inner", "ball")


@pytest.fixture(scope="module")
def real(real_data):
    entries = [
        *read_manifest(real_data / name / "manifest.csv") for name in ("bearings", "bearings2")
    ]
    # The inner-race lines of motor 2 may be real, whatever its label says.
    return {e.path.stem: (e.label, e.read()) for e in entries if "motor2" not in e.path.stem}


def test_diagnose_names_no_wrong_part_in_real_records(real):
    counts = count_outcomes(real.values())
    assert counts["correct"] >= 72
    assert counts["cleared"] <= 8
    assert counts["passed"] >= 63
    assert counts["wrong"] == counts["false alarm"] == 0


@pytest.mark.parametrize("value", [9.9e37, -9999])
@pytest.mark.parametrize("name", ["test2_b1_820", "OR8_0900rpm", "DE_IR007_105"])
def test_diagnose_names_real_fault_despite_overload_sample(real, name, value):
    label, recording = real[name]
    values, rate_hz = get_signal(recording)
    values[values.size // 3] = value
    verdict = diagnose(replace_signal(recording, values, rate_hz))
    assert verdict.label == label
    assert "outlier samples excluded: 1" in verdict.reason


@pytest.mark.parametrize("factor", [0.77, 0.9, 1.17, 1.24])
@pytest.mark.parametrize("name", ["DE_OR007_130", "OR5_1200rpm", "test2_b1_820", "DE_IR014_170"])
def test_diagnose_names_true_part_or_nothing_when_rpm_is_wrong(real, name, factor):
    label, recording = real[name]
    assert diagnose(scale_rpm(recording, factor)).label in (label, "undecided")


@pytest.mark.parametrize(
    ("name", "times_s", "amplitude"),
    [
        ("DE_normal_097", np.arange(0, 4.9, 2 * 60 / 1796), 15),
        ("DE_normal_097", np.arange(0, 4.9, 3 * 60 / 1796), 15),
        ("Normal_1200rpm", [1.234], 100),
    ],
    ids=["half order", "third order", "one knock"],
)
def test_diagnose_reports_no_fault_for_looseness_or_knock(real, name, times_s, amplitude):
    assert not diagnose(add_impacts(real[name][1], times_s, amplitude)).faults


@pytest.mark.parametrize(
    ("arguments", "label", "reason_code"),
    [
        ("low-rate-reason.csv --rate 137 --rpm 1797", "undecided", "rate_too_low"),
        (
            "speed-column.csv --rate 12000 --channel drive_end --tacho RPM",
            "outer",
            "fault_detected",
        ),
        (
            "tacho-pulse-times.mat --rate 12000 --channel vibration --tacho tach",
            "outer",
            "fault_detected",
        ),
        ("wandering-speed.npy --rate 10000 --rpm 1500", "inner", "fault_detected"),
    ],
)
def test_diagnose_command_labels_case_files(real_data, evrig, arguments, label, reason_code):
    name, *options = arguments.split()
    output = evrig(
        "diagnose", real_data / "cases" / name, "--bearing", "6205-2RS", "--json", *options
    )
    result = json.loads(output.stdout)
    assert ("+".join(fault["kind"] for fault in result["faults"]) or result["verdict"]) == label
    assert result["reason_code"] == reason_code


@pytest.mark.parametrize(
    ("label", "unit"), [("inner+outer", 10), ("ball+inner", 15), ("ball+outer", 6)]
)
def test_diagnose_names_weak_second_fault_of_simulated_wheel(label, unit):
    assert diagnose(simulate_wheel(label, unit, 600, 6)).label == label


def test_diagnose_names_outer_race_whose_line_is_split_by_slip():
    wheel = Wheel({"rpm": 600}, seed=1, unit=5, run=656600193558293442)  # from wheel_sweep.toml
    wheel.inject({"kind": "outer", "width_mm": 0.3, "depth_mm": 0.1})
    assert diagnose(wheel.read(4)).label == "outer"


@pytest.mark.parametrize(
    ("size", "unit", "seed"),
    [({}, 17, 12), ({"interference_um": 4}, 6, 100)],
    ids=["ball", "outer"],
)
def test_diagnose_does_not_take_harmonic_of_cage_impacts_for_another_part(size, unit, seed):
    recording, _ = simulate_specimen({"kind": "cage"} | size, unit, seed=seed)
    assert diagnose(recording).label == "cage"  # their orders are near its harmonics 12 and 14


def test_diagnose_does_not_pass_real_fault_that_wrong_rpm_puts_on_shaft_harmonic(real):
    label, recording = real["DE_OR007_147"]
    recording = scale_rpm(recording, 1932 / recording.nameplate.rpm)
    assert diagnose(recording).label in (label, "undecided")


@pytest.mark.parametrize("factor", [0.94, 0.97])
def test_diagnose_does_not_take_cage_harmonics_for_shaft_speed(real, factor):
    for name in ("test2_b1_730", "test2_b1_820", "test2_b1_850", "test2_b1_940"):
        assert diagnose(scale_rpm(real[name][1], factor)).label == "outer"


@pytest.mark.parametrize(("factor", "ramp"), [(0.94, 0), (None, 0), (1, 0.04)])
def test_diagnose_names_no_wrong_part_when_speed_is_inexact(real, factor, ramp):
    counts = count_outcomes(
        (label, vary_speed(scale_rpm(each, factor), ramp))
        for label, each in [*real.values()][:96:8]
    )
    assert counts["correct"] >= 5
    assert counts["wrong"] == counts["false alarm"] == 0


@pytest.mark.parametrize("label", LABELS)
@pytest.mark.parametrize(("rpm", "to_rpm"), [(300, None), (600, None), (300, 600)])
def test_diagnose_labels_simulated_wheels(label, rpm, to_rpm):
    assert diagnose(simulate_wheel(label, rpm + len(label), rpm, 4, to_rpm)).label == label


@pytest.mark.parametrize("label", LABELS)
def test_diagnose_labels_wheels_quantised_to_16_bits(label):
    recording = simulate_wheel(label, 7, 300, 4, channels=Wheel.WIRED)
    steps = {"vibration": 1000 / 2**16, "tacho_voltage": 20 / 2**16}
    channels = {
        name: replace(channel, values=np.rint(channel.values / steps[name]) * steps[name])
        for name, channel in recording.channels.items()
    }
    verdict = diagnose(replace(recording, channels=channels))
    assert (verdict.label, verdict.turns) == (label, 20)
