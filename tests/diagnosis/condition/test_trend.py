import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnosis import Baseline, HealthTracker, HistorySeries, LifeModel, measure_indicators
from diagnosis.condition.indicators import Observation
from tests.support.condition import create_noise, iterate_real_series


def track_levels(levels_db, speeds_rpm=None):
    tracker, results = HealthTracker(), []
    for index, level_db in enumerate(levels_db):
        values, rpm = {"x.rms": 10 ** (level_db / 20)}, speeds_rpm and speeds_rpm[index]
        results.append(tracker.add_record(60.0 * index, Observation(0, 1, rpm, values=values)))
    return results


def format_states(results):
    return "".join(health.state[0] for health in results)


def create_life(rng):
    growth_count = round(30 * math.exp(0.4 * rng.standard_normal()))
    levels = [0] * rng.integers(40, 120) + list(np.linspace(7, 16, growth_count))
    return track_levels(levels + rng.normal(0, 1, len(levels)))


def test_add_record_gives_states_and_onset_of_a_rise():
    results = track_levels([0] * 30 + [7] * 3 + [13] * 3)
    assert format_states(results) == "u" * 5 + "n" * 26 + "www" + "aa"
    assert (results[-1].onset_s, results[-1].health_index) == (1800, pytest.approx(13))


@pytest.mark.parametrize(
    "levels_db",
    [
        [0] * 20 + [30] + [0] * 20,
        [8, 7, 6, 5, 4, 3, 2, 1] + [0] * 40,
        [0] * 8 + [4] * 40 + [7] * 10,
        [0, 12, 0, 0, 12, 12, 0, *list(12 * np.random.default_rng(0).integers(2, size=200))],
    ],
    ids=["knock", "falling run-in", "rising run-in", "recurring shocks"],
)
def test_add_record_ignores_run_in_and_shocks(levels_db):
    assert set(format_states(track_levels(levels_db))[5:]) == {"n"}


def test_add_record_keeps_a_warning_until_a_long_recovery():
    states = format_states(track_levels([0] * 30 + [8] * 8 + [1] * 30))
    assert states[31:58] == "w" * 27
    assert states[-1] == "n"


def test_add_record_keeps_its_limit_after_an_early_onset():
    assert track_levels([0] * 12 + [25] * 15)[-1].health_index == pytest.approx(25)


def test_add_record_reaches_the_alarm_limit_only_with_the_overall_level():
    tracker, results = HealthTracker(), []
    for index, (band_db, rms_db) in enumerate([(0, 0)] * 30 + [(20, 2)] * 3 + [(20, 7)] * 3):
        values = {"x.band_500_hz": 10 ** (band_db / 20), "x.rms": 10 ** (rms_db / 20)}
        results.append(tracker.add_record(index, Observation(0, 1, values=values)))
    assert format_states(results)[30:] == "nwwwaa"
    assert [results[index].health_index for index in (32, 35)] == pytest.approx([8, 13])


def test_add_record_has_bounded_memory():
    tracker, sizes = HealthTracker(), []
    for index in range(2048):
        tracker.add_record(index, Observation(0, 1, values={"x.rms": 1.0}))
        sizes += [len(pickle.dumps(tracker))] * (index % 1024 == 1023)
    assert sizes[1] < 1.05 * sizes[0]


def test_add_record_compares_only_equal_speeds():
    results = track_levels([0, 15] * 20 + [15, 15], [1000, 2000] * 20 + [1000, 1000])
    assert format_states(results) == "u" * 10 + "n" * 31 + "a"


def test_add_record_is_undecided_when_the_machine_stops():
    assert format_states(track_levels([0] * 10 + [-40] * 30 + [0] * 5))[10:] == "u" * 30 + "n" * 5


def test_add_record_assesses_the_first_records_against_a_baseline():
    tracker = HealthTracker(Baseline.from_recordings([create_noise(0), create_noise(1)]))
    results = [tracker.add_record(n, measure_indicators(create_noise(n, 15))) for n in (2, 3)]
    assert format_states(results) == "na"


@given(st.lists(st.floats(-10, 30), min_size=1, max_size=40), st.integers(0, 40))
def test_estimate_lives_is_ordered_and_ignores_later_records(levels_db, count):
    levels_db = [0] * 25 + levels_db
    lives = LifeModel().estimate_lives(track_levels(levels_db))
    assert LifeModel().estimate_lives(track_levels(levels_db[: 25 + count])) == lives[: 25 + count]
    assert lives[:25] == [None] * 25
    assert all(0 <= life.low <= life.median <= life.high for life in lives if life)


def test_estimate_lives_is_calibrated_and_narrows_with_history():
    rng = np.random.default_rng(0)
    fleets, hits, ratios = [[create_life(rng) for _ in range(20)] for _ in range(2)], [], []
    for history, fleet in (fleets, fleets[::-1]):  # the coverage holds on average over histories
        model = LifeModel(map(HistorySeries, history))
        for records in fleet:
            pairs = [p for p in zip(records, model.estimate_lives(records), strict=True) if p[1]]
            hits += [e.low <= records[-1].elapsed_s - h.elapsed_s <= e.high for h, e in pairs]
            ratios.append(np.ptp(pairs[-2][1]) / np.ptp(pairs[0][1]))
    assert 0.85 <= np.mean(hits) <= 0.98
    assert np.median(ratios) < 0.4


def test_estimate_lives_does_not_take_the_step_at_the_onset_for_growth():
    small, large, grown = (
        LifeModel().estimate_lives(track_levels([0] * 50 + levels_db))[-1].median
        for levels_db in ([7] * 9, [25] * 9, [7] * 5 + [12] * 4)
    )
    assert large == pytest.approx(small)
    assert grown < small / 2


def test_estimate_lives_treats_a_censored_series_as_a_lower_bound():
    records = track_levels([0] * 200 + [10] * 20)
    failed, survived = (
        LifeModel([HistorySeries(records, flag)] * 10).estimate_lives(records)[205].median
        for flag in (False, True)
    )
    assert failed == pytest.approx(14 * 60, rel=0.15)
    assert survived > 1.3 * failed


def test_add_record_warns_of_real_failures_in_time(real_data):
    for row, times_s, recordings in iterate_real_series(real_data):
        tracker, observations = (
            HealthTracker(),
            (measure_indicators(r, diagnose=False) for r in recordings),
        )
        results = list(map(tracker.add_record, times_s, observations, strict=False))
        raised_s = [health.elapsed_s for health in results if health.state in ("warning", "alarm")]
        if row["censored"] == "1":
            assert min(raised_s, default=math.inf) > 0.85 * times_s[-1], row["file"]
        else:
            assert 0.1 * times_s[-1] < raised_s[0] < times_s[-1], row["file"]
