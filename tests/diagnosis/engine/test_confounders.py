"""Conditions that resemble a misfire, or hide one."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diagnosis import EngineMonitor, MisfireThresholds, diagnose
from diagnosis.engine.classification import ReasonCode
from diagnosis.engine.firings import FiringStatus
from diagnosis.engine.messages import STATUS_MESSAGES
from recordings import InputError, Nameplate, Replay, join, read
from simulator import Engine
from tests.support.misfire_study import score_firings
from tests.support.rigid_engine import simulate_rigid_engine

EDGES, ALL_CYLINDERS = ("crank", "cam"), [1, 2, 3, 4]
BALANCE = (*EDGES, "generator_torque", "manifold_pressure")
ALL_MISFIRE = "misfire-1+misfire-2+misfire-3+misfire-4"
LIGHT_LOAD = {"rpm": 3000, "manifold_bar": 0.4}


def create_engine(fault=None, channels=EDGES, unit=0, **parameters):
    engine = Engine({"rpm": 2000, **parameters}, seed=2, unit=unit, channels=channels, settle_s=0.5)
    if fault:
        engine.inject({"kind": "misfire", **fault})
    return engine


def is_cylinder_2(cycle, cylinder):
    return cylinder == 2


@pytest.mark.parametrize("parameters", [{}, LIGHT_LOAD, {"rpm": 1300, "manifold_bar": 1.0}])
@pytest.mark.parametrize(
    ("timing", "reason_code"),
    [
        ({}, "combustion_unconfirmed"),
        ({"start_s": 1}, "combustion_interrupted"),
        ({"stop_s": 1}, "combustion_interrupted"),
        ({"start_s": 1, "stop_s": 1.2}, "combustion_interrupted"),
    ],
)
def test_diagnose_is_undecided_when_all_cylinders_are_dead(parameters, timing, reason_code):
    verdict = diagnose(create_engine({"cylinders": ALL_CYLINDERS, **timing}, **parameters).read(2))
    assert (verdict.verdict, verdict.reason_code) == ("undecided", reason_code)


@pytest.mark.parametrize("burst", [4, 5, 8, 12])
def test_diagnose_flags_repeated_bursts(burst):
    recording = create_engine({"cylinders": ALL_CYLINDERS, "every": 40, "burst": burst}).read(3)
    counts = score_firings(recording)
    assert diagnose(recording).label == ALL_MISFIRE
    assert counts["false"] == 0
    assert counts["found"] >= counts["covered"] - burst  # a burst may be cut by an end


@settings(max_examples=25)
@given(
    st.sampled_from([(1, "12-1"), (3, "36-2"), (4, "60-2"), (4, "0/70/180/250"), (6, "36-1")]),
    st.integers(0, 150),
    st.integers(2, 150),
)
def test_diagnose_never_clears_consecutive_misfires(engine, start, length):
    cylinders, wheel = engine
    indices = iter(range(240))
    recording = simulate_rigid_engine(
        cylinders=cylinders,
        wheel=wheel,
        cycles=240 // cylinders,
        inertia_kg_m2=0.5,
        rpm=2400,
        misfires=lambda *_: 0 <= next(indices) - 30 - start < length,
    )
    assert diagnose(recording).verdict != "no-fault-found"


def test_diagnose_does_not_clear_engine_that_rarely_fires():
    recording = simulate_rigid_engine(misfires=lambda cycle, number: (cycle % 5, number) != (0, 1))
    assert diagnose(recording).verdict != "no-fault-found"


@pytest.mark.parametrize("start_s", [0, 1])
def test_fuel_command_identifies_total_misfire(start_s):
    fault = {"cylinders": ALL_CYLINDERS, "start_s": start_s}
    assert diagnose(create_engine(fault, (*BALANCE, "fuel_command")).read(2)).label == ALL_MISFIRE


@pytest.mark.parametrize(("fuel", "duration_s"), [(0, 0.05), (0, 1), (0.3, 0.5)])
def test_fuel_command_excludes_commanded_cut(fuel, duration_s):
    engine = create_engine(channels=(*BALANCE, "fuel_command"))
    blocks = [engine.read(1)]
    for setpoint, seconds in ((fuel, duration_s), (1, 0.5)):
        engine.set(fuel=setpoint)
        blocks.append(engine.read(seconds))
    assert diagnose(join(blocks)).label == "healthy"


def test_torque_confirms_combustion_without_cycle_variation():
    recording = create_engine(channels=BALANCE, cycle_variation=0).read(2)
    crank_only = replace(recording, channels={name: recording[name] for name in EDGES})
    assert diagnose(crank_only).reason_code == "combustion_unconfirmed"
    assert diagnose(recording).label == "healthy"


def test_auxiliary_channels_are_converted_from_their_units_in_any_blocks():
    recording = create_engine({"cylinders": ALL_CYLINDERS}, BALANCE).read(2)
    manifold = recording["manifold_pressure"]
    channels = {name: recording[name] for name in EDGES} | {
        "dyno": recording["generator_torque"],
        "map": replace(manifold, values=100 * manifold.values, unit="kPa"),
    }
    nameplate = recording.nameplate.updated(Nameplate(torque="dyno", manifold="map"))
    verdict = diagnose(recording)
    monitor = EngineMonitor(nameplate)
    for block in Replay(replace(recording, channels=channels)).blocks(0.0731):
        monitor.feed(block)
    assert verdict.reason_code == "combustion_interrupted"
    assert monitor.verdict() == verdict


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"manifold": "generator_torque"}, r"manifold = 'generator_torque' .* got 'N m'"),
        ({"fuel": "absent"}, "absent"),
        ({"torque": "generator_torque", "inertia_kg_m2": None}, "requires inertia_kg_m2"),
    ],
)
def test_diagnose_rejects_unusable_auxiliary_channel(keys, message):
    recording = create_engine(channels=BALANCE).read(0.1)
    with pytest.raises(InputError, match=message):
        diagnose(recording.described(Nameplate(**keys)))


@settings(max_examples=15)
@given(st.floats(0.3, 0.7) | st.just(0.5), st.floats(0.1, 0.6), st.integers(0, 999))
def test_load_ripple_neither_causes_nor_hides_misfire(order, amplitude, seed):
    parameters = {"ripple": (order, amplitude), "seed": seed}
    assert diagnose(simulate_rigid_engine(**parameters)).verdict != "fault"
    verdict = diagnose(simulate_rigid_engine(**parameters, misfires=is_cylinder_2))
    assert verdict.label in ("misfire-2", "undecided")


@pytest.mark.parametrize(("cylinders", "order"), [(4, 0.5), *product([3, 4, 6], [0.4, 0.48, 0.7])])
def test_load_ripple_is_removed(order, cylinders):
    parameters = {"ripple": (order, 0.3), "cylinders": cylinders}
    assert diagnose(simulate_rigid_engine(**parameters)).label == "healthy"
    assert (
        diagnose(simulate_rigid_engine(**parameters, misfires=is_cylinder_2)).label == "misfire-2"
    )


@pytest.mark.parametrize(("name", "label"), [("false", "healthy"), ("hidden", "misfire")])
def test_diagnose_sees_through_washboard_road(real_data, name, label):
    path = real_data / "cases" / f"washboard-{name}-misfire.csv"
    assert diagnose(read(path, nameplate=Nameplate(wheel="60-2", cylinders=4))).label == label


@pytest.mark.parametrize("unit", range(8))
def test_diagnose_does_not_report_runout_as_pair(unit):
    recording = create_engine(unit=unit, wheel_runout_deg=0.3, **LIGHT_LOAD).read(3)
    assert diagnose(recording).label in ("healthy", "undecided")


def test_cycle_variation_separates_runout_from_pair():
    def count_labels(label, **parameters):
        recordings = (
            simulate_rigid_engine(rpm=2500, load_bar=0.5, runout_deg=0.3, seed=seed, **parameters)
            for seed in range(20)
        )
        labels = [diagnose(recording).label for recording in recordings]
        return labels.count(label), labels.count("undecided")

    healthy_count, undecided_count = count_labels("healthy")
    assert healthy_count >= 16
    assert healthy_count + undecided_count == 20
    pair_count, undecided_count = count_labels(
        "misfire-2+misfire-3", misfires=lambda _, number: number in (2, 3)
    )
    assert pair_count >= 8
    assert pair_count + undecided_count == 20


def test_torque_balance_resolves_pair_that_crank_signal_leaves_ambiguous():
    parameters = {"channels": BALANCE, "edge_jitter_deg": 0.02, **LIGHT_LOAD}
    crank_labels, labels = [], []
    for unit in range(6):
        recording = create_engine({"cylinders": [1, 4]}, unit=unit, **parameters).read(2)
        crank_only = replace(recording, channels={name: recording[name] for name in EDGES})
        crank_labels.append(diagnose(crank_only).label)
        labels.append(diagnose(recording).label)
    assert labels.count("undecided") <= 1 < crank_labels.count("undecided")
    assert set(labels) <= {"misfire-1+misfire-4", "undecided"}


def test_second_operating_point_separates_runout_from_pair():
    def collect_labels(**parameters):
        keys = {"runout_deg": 0.3, "variation": 0.01, "jitter_deg": 0.04, "load_bar": 0.6}
        recordings = (simulate_rigid_engine(seed=seed, **keys, **parameters) for seed in range(12))
        return [diagnose(recording).reason_code for recording in recordings]

    steady, ramped = collect_labels(rpm=2400), collect_labels(rpm=(1800, 2400))
    assert ramped.count("runout_or_pair") < steady.count("runout_or_pair") / 2
    assert "fault_detected" not in ramped


def test_diagnose_names_pair_that_fires_now_and_then():
    recording = create_engine({"cylinders": [2, 3], "probability": 0.8}).read(3)
    assert diagnose(recording).label == "misfire-2+misfire-3"


@pytest.mark.parametrize(
    "fault",
    [
        {"burn": 0.65},
        {"burn": 0.8},
        {"burn": 0.8, "start_s": 2.5},
        {"kind": "late_burn"},
        {"kind": "compression_loss"},
    ],
)
def test_diagnose_is_undecided_when_cylinder_is_weak(fault):
    verdict = diagnose(create_engine({"cylinder": 2, **fault}).read(4))
    assert (verdict.verdict, verdict.reason_code) == ("undecided", "weak_cylinder")
    assert "cylinder 2" in verdict.reason


@pytest.mark.parametrize("seed", range(3))
def test_diagnose_is_undecided_when_engine_runs_roughly(seed):
    verdict = diagnose(simulate_rigid_engine(rpm=1200, variation=0.2, seed=seed))
    assert (verdict.verdict, verdict.reason_code) == ("undecided", "rough_running")


def test_verdict_measures_each_cylinder():
    result = diagnose(create_engine({"cylinder": 3, "every": 2}).read(3)).as_json()
    measurements = result["measurements"]["crank"]
    assert (result["reason_code"], result["faults"][0]["channel"]) == ("fault_detected", "crank")
    assert list(measurements) == ["misfire-1", "misfire-3", "misfire-4", "misfire-2"]
    np.testing.assert_allclose([m["score"] for m in measurements.values()], [0, 50, 0, 0], atol=2)
    np.testing.assert_allclose([m["level"] for m in measurements.values()], [0, 50, 0, 0], atol=12)


@pytest.mark.parametrize(
    ("keys", "reason_code"),
    [
        ({}, "weak_cylinder"),
        ({"max_imbalance": 0.28}, "no_fault_detected"),
        ({"min_deficit": 0.1, "min_sigmas": 3, "fault_deficit": 0.1}, "fault_detected"),
        ({"min_rpm": 2500}, "cranking"),
    ],
)
def test_thresholds_change_decision(keys, reason_code):
    recording = create_engine({"cylinder": 2, "burn": 0.8}).read(2)
    assert diagnose(recording, thresholds=MisfireThresholds(**keys)).reason_code == reason_code


@pytest.mark.parametrize("value", [-1, np.nan, "0.3"])
def test_thresholds_reject_invalid_value(value):
    with pytest.raises(InputError, match="min_deficit must be"):
        MisfireThresholds(min_deficit=value)


def test_monitor_rejects_thresholds_of_another_type():
    with pytest.raises(InputError, match=r"MisfireThresholds .* got dict"):
        EngineMonitor(Nameplate(wheel="60-2"), thresholds={"min_deficit": 0.2})


def test_each_status_has_reason_code_and_message():
    names = {status.name.lower() for status in FiringStatus} - {"evaluated"}
    assert names == set(STATUS_MESSAGES)
    assert names <= set(ReasonCode)
