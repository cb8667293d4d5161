import json
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from diagnosis.bearing.monitor import BearingMonitor
from diagnosis.monitor import diagnose
from recordings import Edges, InputError, Mark, Nameplate, Recording, Replay, Sampled
from tests.support.bearing_cases import count_outcomes, generate_healthy_cases
from tests.support.bearing_signals import (
    BACKGROUND_KINDS,
    SignalGenerator,
    generate_impulse_responses,
)


def create_generator(seed=0, **changes):
    return SignalGenerator(
        seed, **{"rate_hz": 12_000, "seconds": 4, "rpm": 1420, "bearing": "6205"} | changes
    )


def replace_nameplate_keys(recording, **keys):
    return replace(recording, nameplate=recording.nameplate.updated(Nameplate(**keys)))


@pytest.mark.parametrize("label", ["outer", "inner", "ball", "cage", "inner+outer"])
@pytest.mark.parametrize("speed", [{"tacho": True}, {"rpm_error": 0.04}, {"rpm_error": -0.04}])
def test_diagnose_names_each_fault_among_gears_and_hum(label, speed):
    generator = create_generator()
    verdict = diagnose(
        generator.create_recording(
            generator.generate_faulty_signal(label, "gears and hum"), **speed
        )
    )
    assert verdict.label == label
    assert verdict.rpm.mean == pytest.approx(1420, rel=0.003)
    assert verdict.turns in (94, 95)
    json.dumps(verdict.as_json(), allow_nan=False)


@pytest.mark.parametrize(
    "changes", [{"rate_hz": 200_000, "seconds": 1}, {"rpm": 40, "seconds": 30}, {"rpm": 6100}]
)
def test_diagnose_names_fault_at_extreme_rates_and_speeds(changes):
    generator = create_generator(
        **{"rate_hz": 25_600 if changes.get("rpm", 0) > 99 else 10_000} | changes
    )
    assert (
        diagnose(
            generator.create_recording(
                generator.generate_noise() + 2 * generator.generate_defect("inner")
            )
        ).label
        == "inner"
    )


def test_diagnose_names_exactly_periodic_impacts():
    generator = create_generator(rpm=1500)
    impulse_times_s = np.arange(0, 4, 1 / 89.5)
    values = (
        generate_impulse_responses(
            impulse_times_s, np.ones(impulse_times_s.size), generator.sample_count, 12_000, 3000
        )
        + 0.3 * generator.generate_noise()
    )
    assert diagnose(generator.create_recording(values)).label == "outer"


@pytest.mark.parametrize("kind", BACKGROUND_KINDS)
def test_diagnose_passes_healthy_backgrounds(kind):
    counts = count_outcomes(generate_healthy_cases(kind, 6))
    assert counts["false alarm"] == 0
    assert counts["passed"] >= 5


def test_diagnose_ignores_two_impulses_at_outer_race_period():
    generator = create_generator()
    impulses = generate_impulse_responses(
        np.array([2, 2 + 60 / 1420 / 3.585]), np.ones(2), generator.sample_count, 12_000, 3000
    )
    assert (
        diagnose(generator.create_recording(30 * impulses + generator.generate_noise())).label
        == "healthy"
    )


@pytest.mark.parametrize(
    ("order", "rpm", "source"), [(3.0, 1420, "shaft harmonic 3"), (100 * 60 / 1965, 1965, "mains")]
)
def test_diagnose_is_undecided_when_another_source_has_the_fault_order(order, rpm, source):
    generator = create_generator(bearing="6203", rpm=rpm)
    values = generator.generate_background("shaft harmonics") + generator.generate_impacts(
        order, jitter=0.004
    )
    verdict = diagnose(generator.create_recording(values))
    assert verdict.verdict == "undecided"
    assert source in verdict.reason


def test_diagnose_is_undecided_when_impacts_match_no_fault_order():
    generator = create_generator()
    verdict = diagnose(
        generator.create_recording(
            generator.generate_noise() + generator.generate_impacts(4.21), tacho=True
        )
    )
    assert verdict.verdict == "undecided"
    assert "order 4.21" in verdict.reason


@pytest.mark.parametrize("tacho", [True, False])
def test_diagnose_tracks_run_up(tacho):
    generator = create_generator(ramp=0.5)
    verdict = diagnose(
        generator.create_recording(
            generator.generate_faulty_signal("inner", "shaft harmonics"), tacho=tacho
        )
    )
    assert verdict.label == "inner"
    np.testing.assert_allclose(verdict.rpm, [0.75 * 1420, 1420, 1.25 * 1420], rtol=0.02)


def test_diagnose_is_undecided_when_run_up_speed_is_unknown():
    generator = create_generator(ramp=0.5)
    verdict = diagnose(
        generator.create_recording(generator.generate_faulty_signal("outer"), rpm_error=-0.33)
    )
    assert verdict.verdict == "undecided"
    assert "tacho" in verdict.reason


def test_diagnose_estimates_speed_only_when_a_fault_confirms_it():
    generator, nameplate = create_generator(), Nameplate(bearing="6205")
    shaft = generator.generate_noise() + generator.generate_tones(range(1, 9), np.ones(8))
    verdict = diagnose(
        replace(
            generator.create_recording(shaft + generator.generate_defect("outer")),
            nameplate=nameplate,
        )
    )
    assert (verdict.label, round(verdict.rpm.mean, -1)) == ("outer", 1420)
    for values in (shaft, generator.generate_faulty_signal("outer")):
        verdict = diagnose(replace(generator.create_recording(values), nameplate=nameplate))
        assert (verdict.verdict, verdict.rpm) == ("undecided", None)
        assert "rpm" in verdict.reason


def insert_nan(values):
    return np.where(np.arange(values.size) == 30_000, np.nan, values)


def add_shocks(values):
    return values * np.where(values[:160] > -0.6, 30, 1).repeat(values.size // 160)


@pytest.mark.parametrize(
    ("changes", "corrupt_signal", "cause"),
    [
        ({}, insert_nan, "NaN"),
        ({}, lambda values: values.clip(-2.5, 2.5), "clipped"),
        ({}, lambda values: values * 0 + 3, "dead"),
        ({}, lambda values: values * (np.arange(values.size) < 30_000), "dead"),
        ({}, add_shocks, "rough road"),
        ({"seconds": 0.3}, np.copy, "too short: 7.1 revolutions"),
        ({"seconds": 0.001}, np.copy, "too short"),
        ({"rate_hz": 500}, np.copy, "too low for the fault lines"),
        ({"rate_hz": 2000}, np.copy, "too low to rule a fault out"),
    ],
)
def test_diagnose_reports_reason_and_speed_when_signal_is_invalid(changes, corrupt_signal, cause):
    generator = create_generator(**changes)
    verdict = diagnose(generator.create_recording(corrupt_signal(generator.generate_noise())))
    assert verdict.verdict == "undecided"
    assert cause in verdict.reason
    assert verdict.rpm.mean == pytest.approx(1420)


@settings(max_examples=60)
@given(
    st.integers(0, 5000),
    st.sampled_from([300, 5000, 44_100]),
    st.sampled_from([None, 20, 900, 20_000]),
    st.sampled_from([{"ftf": 0.4}, {"bpfo": 3.6, "bsf": 2.4}, {"bpfi": 52}]),
)
def test_diagnose_never_reports_fault_in_noise(count, rate_hz, rpm, orders):
    noise = Sampled(np.random.default_rng(count).standard_normal(count), rate_hz)
    verdict = diagnose(Recording({"v": noise}, Nameplate(orders=orders, rpm=rpm)))
    assert verdict.reason
    assert not verdict.faults


def test_diagnose_applies_marks_to_their_own_channel():
    generator = create_generator()
    recording = generator.create_recording(generator.generate_noise())
    assert diagnose(replace(recording, marks=(Mark("clipped", 1, 1.1),))).verdict == "undecided"
    assert diagnose(replace(recording, marks=(Mark("gap", 1, 2, "other"),))).label == "healthy"


def test_diagnose_tolerates_quantisation_scale_and_offset():
    generator = create_generator()
    values = generator.generate_faulty_signal("outer")
    for scaled in (np.rint(2 * values), 1e-9 * values, 1e12 * values, values + 1e4):
        assert diagnose(generator.create_recording(scaled)).label == "outer"


@pytest.mark.parametrize("form", ["voltage", "logic"])
def test_diagnose_accepts_voltage_and_logic_tachos(form):
    generator = create_generator(ramp=0.4, seconds=8)
    recording = generator.create_recording(generator.generate_faulty_signal("ball"), tacho=True)
    high = (generator.revolutions % 1 < 0.25).astype(float)
    changes = np.flatnonzero(np.diff(high, prepend=-1))
    tacho = {
        "voltage": Sampled(5 * high + 0.05 * generator.generate_noise(), generator.rate_hz, "V"),
        "logic": Sampled(high[changes], None, stamps_s=generator.times_s[changes]),
    }[form]
    recording = replace(recording, channels={**recording.channels, "tacho": tacho})
    expected = diagnose(recording)
    assert (expected.label, expected.turns) == ("ball", 189)
    assert feed_monitor(recording, 0.37).verdict().as_json() == expected.as_json()


def test_diagnose_is_undecided_when_tacho_is_silent():
    generator = create_generator()
    recording = generator.create_recording(generator.generate_noise(), tacho=True)
    for times_s, cause in (([], "speed is unknown"), (recording["tacho"].times_s[:40], "tacho")):
        verdict = diagnose(
            replace(recording, channels={**recording.channels, "tacho": Edges(times_s)})
        )
        assert verdict.verdict == "undecided"
        assert cause in verdict.reason


def feed_monitor(recording, block_s, *, request_verdicts=False, **options):
    monitor = BearingMonitor(recording.nameplate, **options)
    for index, block in enumerate(Replay(recording).blocks(block_s)):
        monitor.feed(block)
        if request_verdicts and index % 7 == 0:
            monitor.verdict()
    return monitor


@cache
def diagnose_long_recording(tacho):
    generator = create_generator(seconds=10.5, rate_hz=6000)
    recording = generator.create_recording(generator.generate_faulty_signal("inner"), tacho=tacho)
    return recording, diagnose(recording)


@settings(max_examples=6)
@given(st.floats(0.2, 9), st.booleans())
def test_monitor_verdict_is_independent_of_block_size(block_s, tacho):
    recording, expected = diagnose_long_recording(tacho)
    assert feed_monitor(recording, block_s, request_verdicts=True).verdict() == expected


def test_monitor_reports_intermittent_fault_until_memory_expires():
    generator = create_generator(seconds=40, rate_hz=8000)
    defect = 0.5 * generator.generate_defect("outer") * (abs(generator.times_s - 12) < 6)
    recording = generator.create_recording(generator.generate_noise() + defect, tacho=True)
    assert diagnose(recording).label == "outer"
    for stop_s, memory_s, label in ((14, 3, "outer"), (22, 3, "healthy"), (40, 20, "healthy")):
        monitor = feed_monitor(recording.between(0, stop_s), 1, memory_s=memory_s)
        assert monitor.verdict().label == label


def test_diagnose_excludes_and_reports_gap_in_long_recording():
    generator = create_generator(seconds=44, rate_hz=5000)
    values = generator.generate_noise()
    values[15_000] = np.nan
    verdict = diagnose(generator.create_recording(values, tacho=True))
    assert verdict.label == "healthy"
    assert "4.0 s excluded" in verdict.reason


def test_monitor_memory_use_is_bounded():
    values, traced_bytes = create_generator(rate_hz=8000).generate_noise(), []
    monitor = BearingMonitor(Nameplate(bearing="6205", tacho="t"))
    tracemalloc.start()
    for start_s in range(0, 56, 4):
        pulses = Edges(start_s + np.arange(0, 4, 0.04))
        monitor.feed(Recording({"v": Sampled(values, 8000, start_s=start_s), "t": pulses}))
        traced_bytes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert traced_bytes[-1] < 1.1 * traced_bytes[5]


def test_diagnose_gives_one_verdict_in_threads_and_in_processes(monkeypatch):
    generator, verdicts = create_generator(seconds=6.5, rate_hz=6000), []
    signals = {label: generator.generate_faulty_signal(label) for label in ("inner", "outer")}
    channels = {name: Sampled(values, 6000, "g") for name, values in signals.items()}
    for thread_count, min_sample_count in ("1", 0), ("2", 10**9), ("2", 0):
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        monkeypatch.setattr("diagnosis.bearing.monitor.MIN_PROCESS_SAMPLE_COUNT", min_sample_count)
        verdicts.append(diagnose(Recording(channels, Nameplate(bearing="6205", rpm=1420))))
    assert verdicts[0] == verdicts[1] == verdicts[2]
    assert {f.channel: f.kind for f in verdicts[0].faults} == {"inner": "inner", "outer": "outer"}


def test_diagnose_selects_channels_by_name_or_unit():
    generator, nameplate = create_generator(), Nameplate(bearing="6205", rpm=1420)
    healthy, faulty = (
        Sampled(generator.generate_noise(), 12_000, "g"),
        Sampled(generator.generate_faulty_signal("outer"), 12_000, "in/s²"),
    )
    recording = Recording(
        {"a": healthy, "b": faulty, "heat": Sampled(np.ones(40), 10, "°C")}, nameplate
    )
    assert diagnose(recording).details["lines"][0]["channel"] == "b"
    assert diagnose(replace_nameplate_keys(recording, channel="a")).label == "healthy"
    assert diagnose(replace_nameplate_keys(recording, channel=("a", "heat"))).verdict == "undecided"
    with pytest.raises(InputError, match="channel must name"):
        diagnose(
            Recording({"a": replace(healthy, unit=""), "b": replace(faulty, unit="")}, nameplate)
        )
    with pytest.raises(InputError, match="rate_hz"):
        diagnose(Recording({"a": replace(healthy, rate_hz=None)}, nameplate))


@pytest.mark.parametrize(
    ("orders", "label"),
    [({"bpfo": 3.585}, "outer"), ({"bsf": 2.357}, "ball"), ({"ftf": 0.4}, "cage")],
)
def test_diagnose_names_fault_when_only_its_order_is_known(orders, label):
    generator = create_generator()
    nameplate = Nameplate(orders=orders, rpm=1420)
    assert (
        diagnose(
            replace(
                generator.create_recording(generator.generate_faulty_signal(label)),
                nameplate=nameplate,
            )
        ).label
        == label
    )


def test_diagnose_imports_no_slow_module():
    script = (
        "import sys, numpy; from recordings import *; from diagnosis.monitor import diagnose;"
        "v = Sampled(numpy.random.rand(20000), 1e4);"
        "diagnose(Recording({'v': v}, Nameplate(bearing='6205', rpm=900)));"
        "print(*{'scipy.signal', 'scipy.ndimage', 'numba', 'pandas', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []
