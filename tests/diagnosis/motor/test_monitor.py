"""The motor diagnosis on simulated specimens, synthetic phasors and real records."""

import pickle
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from diagnosis import diagnose, monitor_for
from diagnosis.motor.classification import MotorThresholds
from diagnosis.motor.measurement import Modulation
from diagnosis.motor.summary import MotorSummary, MotorWindow
from recordings import InputError, Nameplate, Recording, Replay, Sampled
from recordings.recording import select_channels
from simulator import Motor
from tests.support.motor_study import (
    ELECTRICAL_CHANNELS,
    FAULTS,
    load_real_records,
    simulate_specimen,
)

CURRENTS = {f"current_{phase}": f"current_{phase}" for phase in "abc"}
ELECTRICAL_CASES = list(FAULTS)[:7]


def simulate_motor(*faults, seconds=1, channels=ELECTRICAL_CHANNELS, **parameters):
    motor = Motor({"settle_s": 0.2} | parameters, channels=channels)
    for fault in faults:
        motor.inject(fault)
    return motor.read(seconds)


@cache
def simulate_electrical_case(case, unit):
    return simulate_specimen(FAULTS[case], unit, 0.75, ELECTRICAL_CHANNELS)


def generate_mains_currents(negative_ratio, order=1):
    """Return 2 s of 50 Hz currents with the given negative sequence."""
    rotation = np.exp(2j * np.pi * 50 * np.arange(4000) / 2000)
    vector = 10 * (rotation + negative_ratio / rotation)
    phases = (vector * np.exp(-2j * np.pi / 3 * order * np.arange(3))[:, None]).real
    phases += np.random.default_rng(0).normal(0, 0.1, phases.shape)
    channels = {name: Sampled(values, 2000) for name, values in zip(CURRENTS, phases, strict=True)}
    return Recording(channels, Nameplate(**CURRENTS))


@pytest.mark.parametrize("channel_count", [6, 7], ids=["without angle", "with angle"])
@pytest.mark.parametrize("case", ELECTRICAL_CASES)
def test_diagnose_names_electrical_fault_and_phase(case, channel_count):
    for unit in range(3):
        recording, fault = simulate_electrical_case(case, unit)
        verdict = diagnose(select_channels(recording, ELECTRICAL_CHANNELS[:channel_count]))
        assert verdict.label == recording.truth.label
        assert [f.phase for f in verdict.faults] == ([fault.get("phase")] if fault else [])
        assert verdict.rpm.mean == pytest.approx(recording.nameplate.rpm, rel=0.03)


@pytest.mark.parametrize("case", ["healthy", "eccentricity", "demagnetisation", "outer"])
def test_diagnose_names_fault_when_vibration_is_recorded(case):
    recording, _ = simulate_specimen(FAULTS[case], 1, 3)
    assert diagnose(recording).label == case


def test_diagnose_does_not_take_bearing_line_on_one_sideband_for_eccentricity():
    recording, _ = simulate_specimen({"kind": "inner", "width_mm": 0.3}, 5, seed=100)
    assert diagnose(recording).label == "inner"  # its sixth harmonic lies on order 65


def test_summary_reports_late_eccentricity_in_constant_memory():
    weights, summary, sizes = np.full(4, 1e4), MotorSummary(MotorThresholds()), []
    for index in range(1000):
        depth = 0.1 * (index >= 960)
        summary.add_window(
            MotorWindow(True, (0, 1), modulation=Modulation(depth * weights + 0j, weights))
        )
        sizes += [len(pickle.dumps(summary))] * (index in (300, 900))
    assert summary.create_verdict("current", "vibration").label == "eccentricity"
    assert sizes[0] == sizes[1]


def test_diagnose_names_electrical_and_bearing_fault_together():
    recording = simulate_motor(FAULTS["inter_turn"], FAULTS["inner"], seconds=3, channels=None)
    assert diagnose(recording).label == "inner+inter_turn"


def test_diagnose_passes_healthy_motor_through_ramps_and_torque_reversals():
    motor = Motor({"rpm": 0}, channels=ELECTRICAL_CHANNELS)
    monitor = monitor_for(motor.nameplate)
    motor.set(rpm=1500, ramp_s=6)
    for torque_nm in np.random.default_rng(0).uniform(-250, 250, 40):
        motor.set(torque_nm=torque_nm)
        monitor.feed(motor.read(0.17))
    assert monitor.verdict().label == "healthy"


@pytest.mark.parametrize(
    ("options", "reason_code"),
    [
        ({"seconds": 0.4}, "too_short"),
        ({"torque_nm": 3}, "no_operating_point"),
        ({"rpm": 0}, "no_operating_point"),
        ({"rpm": 100}, "short_not_excluded"),
        ({"channels": ELECTRICAL_CHANNELS[:3]}, "short_not_excluded"),
        ({"sensor_range": 0.02}, "invalid_signal"),
    ],
)
def test_diagnose_is_undecided_when_signals_cannot_tell(options, reason_code):
    verdict = diagnose(simulate_motor(**options))
    assert (verdict.label, verdict.reason_code) == ("undecided", reason_code)


def test_diagnose_is_undecided_when_signal_is_lost_or_pole_pairs_are_wrong():
    lost = simulate_motor({"kind": "dropout", "channel": "voltage_b", "start_s": 1}, seconds=2)
    assert diagnose(lost).reason_code == "invalid_signal"
    assert diagnose(simulate_motor().described(Nameplate(pole_pairs=8))).label == "undecided"


def test_diagnose_does_not_claim_eccentricity_from_currents():
    verdict = diagnose(simulate_motor(FAULTS["eccentricity"]))
    assert not verdict.faults
    assert "not assessed: eccentricity" in verdict.reason


def test_diagnose_distinguishes_dead_sensor_from_open_phase():
    recording = generate_mains_currents(0)
    recording["current_b"].values[:] = 0
    assert [(f.kind, f.phase) for f in diagnose(recording).faults] == [("current_sensor", "b")]


def test_diagnose_names_short_with_two_current_sensors():
    channels = [name for name in ELECTRICAL_CHANNELS if name != "current_c"]
    verdict = diagnose(simulate_motor(FAULTS["inter_turn"] | {"phase": "c"}, channels=channels))
    assert [(f.kind, f.phase) for f in verdict.faults] == [("inter_turn", "c")]


@pytest.mark.parametrize("order", [1, -1])
def test_currents_alone_measure_negative_sequence(order):
    verdict = diagnose(generate_mains_currents(0.15, order))
    [level] = [each.level for each in verdict.measurements if each.fault == "inter_turn"]
    assert (verdict.label, level) == ("inter_turn", pytest.approx(0.15, abs=0.003))
    assert diagnose(generate_mains_currents(0.05, order)).label == "undecided"
    step = 0.04 + 0.04j * (abs(np.arange(4000) - 2200) < 200)
    verdict = diagnose(generate_mains_currents(step, order))
    start_s, stop_s = verdict.details["electrical_window_s"]
    assert (verdict.label, start_s <= 1.1 <= stop_s <= start_s + 0.5) == ("inter_turn", True)


def test_monitor_is_independent_of_block_size_and_discards_old_windows():
    recording = simulate_motor({"kind": "open_switch", "stop_s": 1}, seconds=3).blind()
    verdicts = []
    for memory_s in (None, 1):
        monitor = monitor_for(recording.nameplate, memory_s=memory_s)
        for block in Replay(recording).blocks(0.13):
            monitor.feed(block)
            monitor.verdict()
        verdicts.append(monitor.verdict())
    assert verdicts[0] == diagnose(recording)
    assert [verdict.label for verdict in verdicts] == ["open_switch", "healthy"]


def test_monitor_rejects_incomplete_channels():
    recording = generate_mains_currents(0)
    with pytest.raises(InputError, match="current_b"):
        diagnose(replace(recording, nameplate=Nameplate(current_a="current_a")))
    with pytest.raises(InputError, match="twice"):
        diagnose(recording.described(Nameplate(current_b="current_a")))


def test_diagnose_real_winding_faults_from_currents(real_data):
    counts = Counter()
    for row, recording in load_real_records(real_data):
        counts[row["rig"], row["label"], diagnose(recording).label] += 1
        if row["fault_start_s"]:
            assert not diagnose(recording.between(0, float(row["fault_start_s"]))).faults
    assert counts == {
        ("guanajuato", "healthy", "undecided"): 5,
        ("guanajuato", "inter-turn", "inter_turn"): 49,
        ("guanajuato", "inter-turn", "undecided"): 11,
        ("sao_paulo", "inter-turn", "inter_turn"): 11,
        ("sao_paulo", "inter-turn", "undecided"): 10,
    }
