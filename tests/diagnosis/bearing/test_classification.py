import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diagnosis import BearingThresholds, classify_window, diagnose, measure_bearing
from diagnosis.bearing.messages import MESSAGES
from recordings import InputError, Nameplate, Recording, Sampled
from tests.support.bearing_cases import vary_speed
from tests.support.bearing_signals import SignalGenerator

RATE_HZ, RPM = 12_000, 1420


@pytest.fixture
def generator():
    return create_generator()


def create_generator(**changes):
    return SignalGenerator(
        0, **{"rate_hz": RATE_HZ, "seconds": 3, "rpm": RPM, "bearing": "6205"} | changes
    )


def diagnose_values(generator, values, **options):
    return diagnose(generator.create_recording(values, **options))


def test_measure_bearing_gives_depth_of_amplitude_modulated_noise(generator):
    depths = []
    for index in (0.2, 0.4):
        envelope = 1 + index * np.cos(2 * np.pi * 3.585 * generator.revolutions)
        recording = generator.create_recording(envelope * generator.generate_noise(), tacho=True)
        (window,) = measure_bearing(recording)
        best = window.candidates[0]
        assert (best.kind, best.order) == ("outer", pytest.approx(3.585, abs=0.01))
        depths.append(best.modulation_depth / index)
    # Squaring doubles the depth; compression and tone suppression about halve it.
    np.testing.assert_allclose(depths, 1, rtol=0.2)


def test_thresholds_change_decision_on_one_measurement(generator):
    recording = generator.create_recording(generator.generate_faulty_signal("outer"))
    (window,) = measure_bearing(recording)
    score = window.candidates[0].score
    codes = {-1: "fault_detected", 1: "borderline", 10: "no_fault_detected"}
    for excess, code in codes.items():
        thresholds = BearingThresholds(min_score=score + excess)
        assert classify_window(window, thresholds)[0].reason.code == code
        assert diagnose(recording, thresholds=thresholds).reason_code == code


def test_thresholds_reject_invalid_values(generator):
    with pytest.raises(InputError, match="min_score"):
        BearingThresholds(min_score=-1)
    with pytest.raises(InputError, match="BearingThresholds"):
        diagnose(generator.create_recording(generator.generate_noise()), thresholds={})


def test_verdict_lists_measurements_of_all_faults_when_healthy(generator):
    result = diagnose_values(generator, generator.generate_noise()).as_json()
    levels = result["measurements"]["vibration"]
    assert list(levels) == ["outer", "inner", "ball", "cage"]
    assert all(each["score"] < 5 and 0 <= each["level"] < 0.15 for each in levels.values())


@settings(max_examples=8)
@given(
    st.sampled_from([9.9e37, -9999, 1e4]), st.lists(st.integers(0, 35_999), min_size=1, max_size=30)
)
def test_diagnose_excludes_outliers_and_names_fault(value, indices):
    generator = create_generator()
    values = generator.generate_faulty_signal("inner")
    values[indices] = value
    verdict = diagnose_values(generator, values)
    assert verdict.label == "inner"
    assert verdict.reason.endswith(f"outlier samples excluded: {len(set(indices))}")


@pytest.mark.parametrize("error", [-0.24, -0.13, 0.15, 0.24])
@pytest.mark.parametrize("label", ["outer", "inner", "ball"])
def test_diagnose_corrects_wrong_rpm_only_when_shaft_harmonics_show(generator, label, error):
    values = generator.generate_faulty_signal(label)
    verdict = diagnose_values(generator, values, rpm_error=error)
    assert verdict.label in (label, "undecided")
    values += generator.generate_tones(range(1, 9), np.ones(8))
    verdict = diagnose_values(generator, values, rpm_error=error)
    assert (verdict.label, verdict.rpm.mean) == (label, pytest.approx(RPM, rel=0.003))


def test_diagnose_reports_implied_speed_when_rpm_is_wrong(generator):
    verdict = diagnose_values(generator, generator.generate_faulty_signal("inner"), rpm_error=0.15)
    assert verdict.reason_code == "speed_mismatch"
    assert int(
        re.search(r"inner race if the speed is about (\d+)", verdict.reason)[1]
    ) == pytest.approx(RPM, rel=0.02)


def test_diagnose_tracks_drifting_speed(generator):
    recording = generator.create_recording(generator.generate_faulty_signal("inner"))
    verdict = diagnose(vary_speed(recording, drift=0.03))
    assert verdict.label == "inner"
    assert verdict.rpm.max / verdict.rpm.min == pytest.approx(1.06, abs=0.015)


@pytest.mark.parametrize("sharpness", [1, 8, 60])
def test_diagnose_reports_no_fault_for_modulation_at_cage_order(generator, sharpness):
    bursts = np.cos(np.pi * 0.4 * generator.revolutions) ** (2 * sharpness)
    verdict = diagnose_values(generator, generator.generate_noise() * (1 + 2 * bursts))
    assert verdict.reason_code in ("cage_modulation", "no_fault_detected")


@pytest.mark.parametrize("order", [1 / 2, 1 / 3])
@pytest.mark.parametrize("tacho", [True, False])
def test_diagnose_reports_no_fault_for_subharmonic_impacts(generator, order, tacho):
    values = generator.generate_noise() + generator.generate_impacts(order, jitter=0.001)
    assert not diagnose_values(generator, values, tacho=tacho).faults


def test_diagnose_reports_no_fault_when_random_knocks_give_one_chance_line():
    generator = SignalGenerator(54)
    generator.random.uniform()
    assert not diagnose_values(
        generator, generator.generate_background("impulsive"), tacho=True
    ).faults


def test_diagnose_does_not_take_removed_transient_at_end_for_clipping(generator):
    values = generator.generate_faulty_signal("outer")
    values[-100:] = np.geomspace(5, 500, 100)
    assert diagnose_values(generator, values).label == "outer"


def test_diagnose_names_harmonic_when_only_it_shows(generator):
    values = generator.generate_noise() + generator.generate_impacts(2 * 3.585)
    verdict = diagnose_values(generator, values, tacho=True)
    assert verdict.reason_code == "unattributed_impacts"
    assert "harmonic 2 of the outer race" in verdict.reason


@pytest.mark.parametrize(("mains_hz", "noise_rms"), [(50, 1e-4), (59.95, 0.1)])
def test_diagnose_is_undecided_when_channel_holds_only_hum(generator, mains_hz, noise_rms):
    phases = 2 * np.pi * mains_hz * generator.times_s
    values = np.sin(phases) + 0.4 * np.sin(3 * phases) + noise_rms * generator.generate_noise()
    assert diagnose_values(generator, values).reason_code == "mains_hum"
    values += generator.generate_tones(range(1, 9), np.full(8, noise_rms / 2))
    assert diagnose_values(generator, values).reason_code == "no_fault_detected"


def test_diagnose_reports_second_family_that_is_also_a_shaft_harmonic():
    generator = create_generator(bearing="6203")
    values = generator.generate_faulty_signal("inner") + 0.7 * generator.generate_impacts(3)
    verdict = diagnose_values(generator, values, tacho=True)
    assert verdict.label == "inner"
    assert re.search("not excluded.*outer race and shaft harmonic 3", verdict.reason)


def test_diagnose_does_not_pass_weak_family_with_sidebands(generator):
    recording = generator.create_recording(generator.generate_faulty_signal("inner"), tacho=True)
    (window,) = measure_bearing(recording)
    for has_sidebands, code in ((True, "borderline"), (False, "no_fault_detected")):
        weak = replace(window.candidates[0], score=13, has_sidebands=has_sidebands)
        assert classify_window(replace(window, candidates=[weak]))[0].reason.code == code


def test_diagnose_reports_no_fault_for_beats_beside_magnetic_order():
    generator = create_generator(rpm=600, seconds=8)
    orders = [7.92, 15.84, 24.08, 32, 39.92, 47.84, 56.08, 64]  # 7.92 n from multiples of 32
    beats = generator.generate_tones(orders, [0.2, 0.15, 0.2, 0.45, 0.2, 0.15, 0.15, 0.15])
    recording = generator.create_recording((1 + beats) * generator.generate_noise(), tacho=True)
    nameplate = Nameplate(orders={"bpfo": 8.1}, rotating_ring="outer")
    assert diagnose(replace(recording, nameplate=nameplate)).reason_code == "coincident_source"


def test_weak_ball_line_on_harmonic_of_sharp_cage_family_is_no_fault(generator):
    recording = generator.create_recording(generator.generate_faulty_signal("ball"), tacho=True)
    (window,) = measure_bearing(recording)
    ball = replace(window.candidates[0], score=9, has_sidebands=False)
    for crest_factor, code in ((0, "fault_detected"), (14, "cage_modulation")):
        cage = replace(
            ball, kind="cage", order=ball.order / 12, score=26, crest_factor=crest_factor
        )
        assert classify_window(replace(window, candidates=[cage, ball]))[0].reason.code == code


def test_pole_pairs_keep_motor_tone_from_being_named(generator):
    slip_order = 4 / (1 - 0.02)  # twice the supply frequency of a four-pole induction motor
    values = generator.generate_noise() + generator.generate_impacts(slip_order)
    recording = generator.create_recording(values, tacho=True)
    for pole_pairs, label in ((None, "outer"), (3, "outer"), (2, "undecided")):
        nameplate = Nameplate(orders={"bpfo": 4.1}, pole_pairs=pole_pairs)
        verdict = diagnose(replace(recording, nameplate=nameplate))
        assert verdict.label == label
    assert "electrical frequency" in verdict.reason


def test_diagnose_blames_rate_when_few_samples_span_many_revolutions():
    recording = Recording({"v": Sampled(np.random.default_rng(0).random(900), 137)})
    verdict = diagnose(replace(recording, nameplate=Nameplate(bearing="6205", rpm=1797)))
    assert verdict.reason_code == "rate_too_low"


def test_verdict_keeps_result_of_every_channel(generator):
    signals = {
        "front": generator.generate_faulty_signal("outer"),
        "rear": generator.generate_faulty_signal("outer"),
        "left": generator.generate_noise(),
        "right": np.zeros(generator.sample_count),
    }
    channels = {name: Sampled(values, RATE_HZ, "g") for name, values in signals.items()}
    verdict = diagnose(Recording(channels, Nameplate(bearing="6205", rpm=RPM)))
    assert {(f.kind, f.channel) for f in verdict.faults} == {("outer", "front"), ("outer", "rear")}
    assert "right is dead" in verdict.reason
    codes = [verdict.details["channels"][name] for name in signals]
    assert codes == ["fault_detected", "fault_detected", "no_fault_detected", "no_signal"]


@pytest.mark.parametrize(("start_s", "stop_s"), [(8, 12), (10, 13), (21, 24)])
def test_diagnose_names_brief_fault_in_long_recording(start_s, stop_s):
    generator = create_generator(seconds=24, rate_hz=8000)
    is_active = (start_s < generator.times_s) & (generator.times_s < stop_s)
    values = generator.generate_noise() + 0.7 * generator.generate_defect("outer") * is_active
    verdict = diagnose_values(generator, values, tacho=True)
    assert verdict.label == "outer"
    assert "of 24 s" in verdict.reason


def test_manual_lists_every_reason_code_and_threshold():
    page = (Path(__file__).parents[3] / "docs" / "bearings.md").read_text()
    names = [*MESSAGES, *BearingThresholds.model_fields]
    assert [name for name in names if f"`{name}`" not in page] == []
