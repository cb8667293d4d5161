import json
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diagnosis.engine import EngineMonitor
from diagnosis.monitor import diagnose
from recordings import Edges, InputError, Mark, Nameplate, Recording, Replay, Sampled, join, read
from simulator import Engine
from tests.support.misfire_study import PATTERNS, score_firings, simulate_specimen
from tests.support.rigid_engine import simulate_rigid_engine

EDGES = ("crank", "cam")


def create_engine(*faults, channels=EDGES, unit=0, **keys):
    bench = Engine({"rpm": 2200, **keys}, unit=unit, channels=channels, settle_s=0.5)
    for fault in faults:
        bench.inject({"kind": "misfire", **fault})
    return bench


@cache
def simulate_dead_cylinder(cylinder=3, channels=EDGES):
    return create_engine({"cylinder": cylinder}, channels=channels).read(3)


def select_nameplate_keys(recording, *keys):
    known = recording.nameplate.model_dump(include={"wheel", "channel", *keys})
    return replace(recording, nameplate=Nameplate(**known))


def replace_crank_channel(recording, **changes):
    name = recording.nameplate.channel[0]
    return replace(
        recording, channels={**recording.channels, name: replace(recording[name], **changes)}
    )


@pytest.mark.parametrize("pattern", PATTERNS)
def test_diagnose_flags_each_misfire_through_load_steps_and_ramps(pattern):
    for unit in range(4):
        counts = score_firings(simulate_specimen(pattern, unit, seed=7))
        assert (counts["correct"], counts["false"], counts["found"]) == (1, 0, counts["covered"])
        assert counts["covered"] >= counts["misfires"] - 2


@pytest.mark.parametrize("cylinder", [1, 2, 3, 4])
def test_diagnose_names_cylinder_from_16_bit_voltages(cylinder):
    recording = simulate_dead_cylinder(cylinder, Engine.WIRED)
    channels = {
        name: replace(c, values=np.round(c.values * 3276.8) / 3276.8)
        for name, c in recording.channels.items()
    }
    verdict = diagnose(replace(recording, channels=channels))
    assert verdict.label == f"misfire-{cylinder}"
    details = json.loads(json.dumps(verdict.as_json()))["misfire"]
    assert details["obd_code"] == f"P030{cylinder}"
    assert details["percent_per_200_revolutions"] == pytest.approx(25, abs=0.5)


@pytest.mark.parametrize(
    ("cylinders", "wheel"),
    [
        (1, "12-1"),
        (2, "36-1"),
        (3, "36-2"),
        (4, "0/70/180/250"),
        (4, "24-0"),
        (5, "60-2"),
        (6, "36-1-1"),
        (8, "60-2"),
    ],
)
def test_diagnose_flags_misfires_of_other_engines_and_wheels(cylinders, wheel):
    keys = {"cylinders": cylinders, "wheel": wheel}
    assert diagnose(simulate_rigid_engine(**keys)).label == "healthy"
    recording = simulate_rigid_engine(
        **keys, misfires=lambda cycle, number: number == cylinders and cycle % 5 == 0
    )
    counts = score_firings(recording)
    assert (counts["correct"], counts["false"], counts["found"]) == (1, 0, counts["misfires"])


@pytest.mark.parametrize(
    ("keys", "label", "expected_text"),
    [
        ((), "misfire", "cylinders = 4"),
        (("cylinders",), "misfire", "number is unknown"),
        (
            ("cylinders", "cam"),
            "misfire",
            "position 2 in the firing order, position 1 being the first after the cam",
        ),
        (("firing_order", "tdc_deg"), "misfire", "cylinder 2 or 3"),
        (("firing_order", "tdc_deg", "cam"), "misfire", "without cam_deg"),
        (
            ("cylinders", "cam", "cam_deg"),
            "misfire",
            "position 2 in the firing order, position 1 being cylinder 1",
        ),
        (("firing_order", "cam", "cam_deg"), "misfire-3", "at cylinder 3"),
    ],
)
def test_diagnose_numbers_cylinder_only_when_nameplate_determines_it(keys, label, expected_text):
    verdict = diagnose(select_nameplate_keys(simulate_dead_cylinder(), *keys))
    assert (verdict.label, len(verdict.faults)) == (label, 1)
    assert expected_text in verdict.reason


@pytest.mark.parametrize(
    ("extra_deg", "label"),
    [([150, 180], "misfire-3"), ([360], "misfire"), ([180, 360, 540], "misfire")],
)
def test_diagnose_numbers_cylinder_when_multi_pulse_cam_is_asymmetric(extra_deg, label):
    recording = simulate_dead_cylinder()
    cam_s = np.sort(
        np.add.outer(recording["cam"].times_s, np.array([0, *extra_deg]) / 13_200), None
    )
    assert (
        diagnose(replace(recording, channels={**recording.channels, "cam": Edges(cam_s)})).label
        == label
    )


def test_diagnose_omits_cylinder_number_when_cam_is_flat():
    recording = simulate_dead_cylinder()
    assert (
        diagnose(replace(recording, channels={**recording.channels, "cam": Edges([])})).label
        == "misfire"
    )


@settings(max_examples=6)
@given(st.floats(0.03, 3), st.sampled_from([EDGES, Engine.WIRED]))
def test_monitor_is_independent_of_block_size_and_intermediate_verdicts(block_s, channels):
    recording = simulate_long_record(channels)
    monitor, expected = EngineMonitor(recording.nameplate), diagnose(recording)
    for count, block in enumerate(Replay(recording).blocks(block_s)):
        monitor.feed(block)
        if count % 17 == 0:
            monitor.verdict()
    assert monitor.verdict().label == expected.label
    verdict = monitor.analyse_signal()
    assert verdict == expected
    np.testing.assert_array_equal(verdict.evidence.firings, expected.evidence.firings)


@cache
def simulate_long_record(channels):
    fault = {"cylinders": [1, 2], "probability": 0.1}
    return create_engine(fault, channels=channels, rpm=3000, voltage_rate_hz=50_000).read(8)


def test_monitor_reports_each_firing_once_across_windows():
    recording = simulate_long_record(EDGES)
    counts = score_firings(recording)
    assert (counts["false"], counts["found"]) == (0, counts["covered"])
    assert set(np.diff(diagnose(recording).evidence.firings["position"]) % 4) == {1}


def test_monitor_follows_transient_fault_in_bounded_memory():
    bench = create_engine({"cylinders": [1, 4], "start_s": 12, "stop_s": 24}, rpm=3000)
    monitor, labels, sizes = EngineMonitor(bench.nameplate, memory_s=2), [], []
    for block in bench.blocks(4, 48):
        monitor.feed(block)
        labels.append(monitor.verdict().label)
        sizes.append(len(pickle.dumps(monitor)))
    assert labels == 3 * ["healthy"] + 3 * ["misfire-1+misfire-4"] + 6 * ["healthy"]
    assert max(sizes) < 1_600_000  # two copies of a window's teeth; all 48 s of them take 4 MB


def test_diagnose_calibrates_large_runout_from_coast_down():
    bench = create_engine(rpm=3000, manifold_bar=0.4, wheel_runout_deg=1.5, unit=2)
    assert diagnose(bench.read(2)).label != "misfire-1+misfire-4"
    bench.set(fuel=0, generator=0)
    coast = bench.read(2)
    bench.set(fuel=1, generator=1)
    recording = join([coast, bench.read(5)])
    assert diagnose(recording).label == "healthy"
    bench.inject({"kind": "misfire", "cylinders": [2, 3]})
    counts = score_firings(join([recording, bench.read(8)]))
    assert (counts["correct"], counts["false"], counts["found"]) == (1, 0, counts["covered"])


@pytest.mark.parametrize(
    "change", [{"fuel": 0}, {"electrical_load_nm": 50}, {"electrical_load_nm": -50}]
)
def test_monitor_reports_no_misfire_during_fuel_cut_or_load_step(change):
    bench = create_engine(rpm=1500, manifold_bar=0.5, channels=(*EDGES, "fuel_command"))
    monitor = EngineMonitor(bench.nameplate)
    monitor.feed(bench.read(1))
    bench.set(**change)
    for block in bench.blocks(0.02, 0.6):
        monitor.feed(block)
        assert monitor.verdict().label == "healthy"


@pytest.mark.parametrize("kind", ["missed_tooth", "doubled_tooth"])
@pytest.mark.parametrize("options", [{"probability": 0.01}, {"tooth": 20}])
def test_diagnose_is_unaffected_by_tooth_faults(kind, options):
    assert diagnose(create_engine({"kind": kind, **options}).read(3)).label == "healthy"
    assert (
        diagnose(create_engine({"kind": kind, **options}, {"cylinder": 2}).read(3)).label
        == "misfire-2"
    )


@pytest.mark.parametrize("seed", range(4))
def test_diagnose_does_not_clear_dead_cylinder_of_rough_engine(seed):
    keys = {"rpm": 1200, "load_bar": 0.4, "variation": 0.2, "seed": seed}
    assert diagnose(simulate_rigid_engine(**keys)).verdict != "fault"
    assert diagnose(
        simulate_rigid_engine(**keys, misfires=lambda cycle, number: number == 2)
    ).label in (
        "misfire-2",
        "undecided",
    )


def test_diagnose_is_unaffected_by_clipping():
    recording = simulate_dead_cylinder(3, Engine.WIRED)
    clipped = replace_crank_channel(
        recording, values=recording["crank_voltage"].values.clip(-0.8, 0.8)
    )
    assert diagnose(replace(clipped, marks=(Mark("clipped", 0, 3),))).label == "misfire-3"


def test_diagnose_states_reason_when_undecided():
    recording = create_engine(channels=Engine.WIRED).read(2)
    volts = recording["crank_voltage"].values
    with_nan = np.where(np.arange(volts.size) // 2000 == 70, np.nan, volts)
    smooth = Edges(np.delete(np.arange(6000).reshape(-1, 60), [58, 59], 1).ravel() / 2000)
    cases = {
        "NaN": replace_crank_channel(recording, values=with_nan),
        "gap": replace(recording, marks=(Mark("gap", 1, 1.01),)),
        "flat": replace_crank_channel(recording, values=0 * volts),
        "too few": recording.between(0, 0.2),
        "no complete revolution": recording.between(0, 0.01),
        "samples per tooth": replace_crank_channel(
            recording, values=volts[::45], rate_hz=200_000 / 45
        ),
        "no firing pulses": Recording({"crank": smooth}, Nameplate(wheel="60-2", cylinders=4)),
        "too few teeth": simulate_rigid_engine(cylinders=8, wheel="4-1"),
        "cranking": simulate_rigid_engine(rpm=300, inertia_kg_m2=2),
    }
    for expected_text, case in cases.items():
        verdict = diagnose(case)
        assert verdict.verdict == "undecided", expected_text
        assert expected_text in verdict.reason
    assert diagnose(cases["NaN"]).rpm.mean == pytest.approx(2200, rel=0.01)
    assert EngineMonitor(recording.nameplate).verdict().verdict == "undecided"


def test_diagnose_names_parameter_when_input_is_invalid():
    zeros, nameplate = Sampled(np.zeros(9), 100), Nameplate(wheel="60-2")
    with pytest.raises(InputError, match=r"channel.*a, b"):
        diagnose(Recording({"a": zeros, "b": zeros}, nameplate))
    with pytest.raises(InputError, match="rate"):
        diagnose(Recording({"a": replace(zeros, rate_hz=None)}, nameplate))
    with pytest.raises(InputError, match="wheel"):
        EngineMonitor(Nameplate())


@pytest.mark.parametrize(
    ("file", "wheel", "channel", "cylinders", "reason_code"),
    [
        ("4b11-running.csv", "36-2-1", "Channel 0", 4, "rough_running"),
        ("4b11-running-doubled-edge.csv", "36-2-1", "Channel 0", 4, "rough_running"),
        ("full_load.txt", "60-2", "column 3", 1, "no_fault_detected"),
        ("E5_N0_load_1.txt", "60-2", "column 2", 1, "rough_running"),
    ],
)
def test_diagnose_clears_only_smooth_real_capture(
    real_data, file, wheel, channel, cylinders, reason_code
):
    nameplate = Nameplate(wheel=wheel, channel=channel, cylinders=cylinders)
    assert (
        diagnose(read(real_data / "engine" / file, nameplate=nameplate)).reason_code == reason_code
    )
