import json

import numpy as np
import pytest

from diagnosis import Baseline, diagnose
from recordings import InputError, Replay
from simulator import Engine, Motor, Vehicle, Wheel
from tests.support.bearing_signals import generate_impulse_responses
from tests.support.condition import RATE_HZ, create_noise, create_recording


@pytest.fixture(scope="module")
def baseline():
    return Baseline.from_recordings([create_noise(seed, rpm=1500) for seed in (0, 1)])


def create_population(seed, count, **options):
    gains_db = np.random.default_rng(seed).normal(0, 2, count)
    return [
        create_noise([seed, index], gain, 0.125, **options) for index, gain in enumerate(gains_db)
    ]


def create_impacts(seed, amplitude):
    times_s = np.arange(0.01, 2, 1 / 25 / 3.585)
    impacts = generate_impulse_responses(times_s, np.ones(times_s.size), 2 * RATE_HZ, RATE_HZ, 2500)
    values = create_noise(seed, duration_s=2)["x"].values + amplitude * impacts / impacts.std()
    return create_recording(values, rpm=1500, bearing="6205")


def test_diagnose_reports_anomaly_from_two_records(baseline):
    assert baseline.diagnose(create_noise(2, rpm=1500)).label == "healthy"
    verdict = baseline.diagnose(create_noise(2, 7, rpm=1500))
    assert (verdict.label, verdict.faults[0].channel) == ("anomaly", "x")
    rms = next(row for row in verdict.details["limits"] if row["indicator"] == "x.rms")
    assert (rms["value"], rms["unit"], rms["passed"]) == (pytest.approx(2.24, 0.03), "m/s²", False)


@pytest.mark.parametrize(
    ("recording", "code"),
    [
        (create_noise(2, rpm=2000), "outside_conditions"),
        (create_noise(2, -20), "level_too_low"),
        (create_noise(2, duration_s=0.1), "too_short"),
        (create_noise(2, unit="g"), "unit_differs"),
        (create_noise(2, rate_hz=8000), "rate_differs"),
        (create_recording(np.zeros(RATE_HZ)), "no_signal"),
        (create_recording(create_noise(2)["x"].values.clip(-2, 2)), "clipped"),
        (create_recording(np.append(create_noise(2)["x"].values[1:], np.nan)), "signal_lost"),
    ],
)
def test_diagnose_is_undecided_when_it_cannot_compare(baseline, recording, code):
    verdict = baseline.diagnose(recording)
    assert (verdict.verdict, verdict.reason_code) == ("undecided", code)


def test_diagnose_compares_the_shared_bands_when_the_rate_differs(baseline):
    verdict = baseline.diagnose(create_noise(2, 15, rate_hz=4096))
    measured = {row["indicator"] for row in verdict.details["limits"] if row["value"]}
    assert verdict.label == "anomaly"
    assert measured == {f"x.band_{hz}_hz" for hz in (31, 62, 125, 250, 500, 1000)}


@pytest.mark.parametrize(("interval_s", "label"), [(0.9, "healthy"), (0.1, "anomaly")])
def test_diagnose_ignores_knocks_unless_they_recur_with_the_shaft(interval_s, label):
    learned = Baseline.from_recordings(
        [create_noise(seed, duration_s=2, rpm=1500) for seed in (0, 1)]
    )
    times_s = np.arange(0.35, 2, interval_s)
    knocks = generate_impulse_responses(times_s, np.ones(times_s.size), 2 * RATE_HZ, RATE_HZ, 300)
    values = create_noise(2, duration_s=2)["x"].values + 40 * knocks / knocks.max()
    assert learned.diagnose(create_recording(values, rpm=1500)).label == label


def test_learn_widens_the_limits_when_two_records_are_of_different_specimens():
    pair, louder = [create_noise(0), create_noise(1)], create_noise(2, 8)
    assert Baseline.from_recordings(pair).diagnose(louder).label == "anomaly"
    assert Baseline.from_recordings(pair, specimens=["a", "b"]).diagnose(louder).label == "healthy"


def test_diagnose_finds_an_anomaly_in_the_last_part_of_a_stream(baseline):
    values = create_noise(3, duration_s=10.3)["x"].values
    assert baseline.diagnose(Replay(create_recording(values))).label == "healthy"
    values[-RATE_HZ // 4 :] *= 6
    assert baseline.diagnose(Replay(create_recording(values))).label == "anomaly"


def test_create_monitor_passes_again_after_its_memory(baseline):
    monitor, labels = baseline.create_monitor(create_noise(0).nameplate, memory_s=1), []
    values = create_noise(3, duration_s=4)["x"].values * np.repeat([1, 4, 1, 1], RATE_HZ)
    for block in Replay(create_recording(values)).blocks(1):
        monitor.feed(block)
        labels.append(monitor.verdict().label)
    assert labels == ["healthy", "anomaly", "healthy", "healthy"]


@pytest.mark.filterwarnings("ignore:.*is excluded")
@pytest.mark.parametrize(
    ("method", "record_count", "baseline_count"),
    [("limits", 3, 16), ("limits", 30, 4), ("svdd", 12, 4)],
)
def test_learn_bounds_the_false_alarm_rate_over_all_indicators(
    method, record_count, baseline_count
):
    labels, specimens = [], list(map(str, range(record_count)))
    for seed in range(baseline_count):  # the rate holds on average over baselines
        training = create_population(seed, record_count)
        learned = Baseline.from_recordings(
            training, specimens=specimens, method=method, false_alarm_rate=0.02
        )
        units = create_population(seed + baseline_count, 200 // baseline_count)
        labels += [learned.diagnose(each).label for each in units]
    assert labels.count("anomaly") <= 8  # 4 are expected, with a standard deviation of 2
    assert learned.diagnose(create_noise(0, 22, 0.125)).label == "anomaly"


def test_learn_gives_limits_for_each_speed_and_load():
    points = [(1000, 100, 0), (1400, 100, 10), (1000, 300, 10), (1400, 300, 20)] * 2
    recordings = [create_noise(n, gain, rpm=rpm) for n, (rpm, _, gain) in enumerate(points)]
    learned = Baseline.from_recordings(
        recordings, load_name="load_n", loads=[row[1] for row in points]
    )
    for rpm, load, gain_db, code in [
        (1400, 100, 10, "within_baseline"),
        (1000, 100, 10, "outside_baseline"),
        (1200, 200, 10, "within_baseline"),
        (1400, 400, 20, "outside_conditions"),
        (1400, None, 20, "load_unknown"),
        (None, 100, 0, "speed_unknown"),
    ]:
        assert learned.diagnose(create_noise(9, gain_db, rpm=rpm), load=load).reason_code == code


def test_learn_excludes_a_faulty_record_of_a_population():
    with pytest.warns(UserWarning, match="recording 21 is excluded"):
        learned = Baseline.from_recordings([*create_population(0, 20), create_noise(0, 25, 0.125)])
    assert learned.diagnose(create_noise(1, 25, 0.125)).label == "anomaly"


def test_diagnose_passes_a_known_line_until_it_grows():
    with pytest.warns(UserWarning, match="lines of: outer"):
        learned = Baseline.from_recordings([create_impacts(seed, 1) for seed in range(4)])
    assert diagnose(create_impacts(9, 1)).label == "outer"
    assert learned.diagnose(create_impacts(9, 1)).label == "healthy"
    assert learned.diagnose(create_impacts(9, 8)).label == "outer"


@pytest.mark.parametrize(
    ("machine", "fault", "label"),
    [
        (Wheel, {"kind": "inner", "width_mm": 0.3, "depth_mm": 0.1}, "inner"),
        (Engine, {"kind": "misfire", "cylinder": 2}, "misfire-2"),
        (Motor, {"kind": "open_phase", "phase": "b"}, "open_phase"),
    ],
)
def test_diagnose_names_the_fault_of_each_machine(machine, fault, label):
    *healthy, tested, faulty = (machine(seed=1, run=run) for run in range(6))
    faulty.inject(fault)
    learned = Baseline.from_recordings([bench.read(2.5) for bench in healthy])
    assert learned.diagnose(tested.read(2.5)).label == "healthy"
    recording = faulty.read(2.5)
    assert learned.diagnose(recording).label == label
    with pytest.raises(InputError, match="needs healthy recordings"):
        Baseline.from_recordings([recording, recording])


def test_learn_limits_each_wheel_of_a_vehicle(write_text_file):
    cycle = {"drive_cycle": str(write_text_file("time_s,speed_kmh\n0,60\n9,60\n", "cycle.csv"))}
    *healthy, tested = (Vehicle(cycle, seed=1, run=run).read(4) for run in range(3))
    learned, name = Baseline.from_recordings(healthy), "vibration_rear_right"
    assert learned.diagnose(tested).label == "healthy"
    tested[name].values[:] *= 4
    verdict = learned.diagnose(tested)
    assert (verdict.label, verdict.faults[0].channel) == ("anomaly", name)


@pytest.mark.parametrize(
    ("recordings", "message"),
    [
        ([create_noise(0)], "at least 2 recordings"),
        ([create_noise(0), create_noise(1, unit="g")], "one rate and one unit"),
        ([create_recording(np.zeros(RATE_HZ))] * 2, "no_signal"),
    ],
)
def test_learn_rejects_unusable_recordings(recordings, message):
    with pytest.raises(InputError, match=message):
        Baseline.from_recordings(recordings)


def test_load_restores_a_baseline_and_rejects_damage(baseline, tmp_path):
    baseline.save(path := tmp_path / "a.baseline")
    assert Baseline.load(path) == baseline
    fields = json.loads(text := path.read_text())
    for damaged, message in [
        (text[:300], "is damaged"),
        (json.dumps(fields | {"version": 2}), "format version 2"),
        (json.dumps(fields | {"indicators": fields["indicators"][1:]}), "one level for each"),
    ]:
        path.write_text(damaged)
        with pytest.raises(InputError, match=message):
            Baseline.load(path)
