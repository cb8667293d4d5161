"""The log, the alarms and the result of a monitor, on a source with scripted verdicts."""

import gc
import json
import math
import shutil
import signal
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot

import recordings
from diagnosis import Measurement, Verdict
from recordings import InputError, Mark
from scenarios import run_monitor
from scenarios.monitoring.trend import MAX_POINT_COUNT, TrendHistory, TrendPoint
from tests.support.monitoring import LevelDecoder, create_signal, read_events

DECODER = "tests.support.monitoring:LevelDecoder"


@pytest.fixture
def monitor_intervals(tmp_path):
    def run_intervals(*intervals, **options):
        options = {"out": tmp_path, "method": LevelDecoder, "interval_s": 0.5} | options
        return run_monitor(create_signal(*intervals), **options)

    return run_intervals


def test_alarm_saves_signal_before_and_after(tmp_path, monitor_intervals):
    intervals = ("healthy", 30), ("outer", 15)
    [alarm] = monitor_intervals(*intervals, before_s=6, after_s=2).alarms

    saved, expected = recordings.read(alarm.file), create_signal(*intervals).between(24.5, 32.5)
    assert (alarm.time_s, alarm.label, alarm.cleared_s) == (30.5, "outer", None)
    assert (saved.start_s, saved.provenance["alarm"]["label"]) == (24.5, "outer")
    np.testing.assert_array_equal(saved["vibration"].values, expected["vibration"].values)
    kinds = [event["event"] for event in read_events(tmp_path) if event["event"] != "trend"]
    assert kinds == ["start", "verdict", "verdict", "alarm", "capture", "stop"]


@pytest.mark.parametrize(
    ("intervals", "expected"),
    [
        ([("healthy", 9.5), ("outer", 1)], [(0.5, None)]),
        ([("healthy", 10), ("outer", 1)], [(0.5, 11), (11.5, None)]),
        ([("undecided", 30), ("healthy", 9)], [(0.5, None)]),
        ([("inner", 11)], [(0.5, 11), (1.5, None)]),
    ],
)
def test_alarm_clears_after_ten_decided_seconds(monitor_intervals, intervals, expected):
    result = monitor_intervals(("outer", 1), *intervals, max_disk_mb=0)
    assert [(alarm.time_s, alarm.cleared_s) for alarm in result.alarms] == expected
    assert not result.passed


@pytest.mark.parametrize(
    ("score", "intervals", "expected_s"),
    [
        (15, [("outer", 1), ("healthy", 20)], [0.5]),
        (14, [("outer", 4), ("healthy", 10), ("outer", 4), ("healthy", 1)], []),
        (14, [("outer", 5), ("healthy", 1)], [4.5]),
        (14, [("outer", 3), ("healthy", 5), ("outer", 3), ("healthy", 1)], [9.5]),
        (14, [("healthy", 5), ("outer", 1)], [6]),  # the signal ends before a confirmation
    ],
)
def test_marginal_fault_raises_alarm_when_it_persists(
    monitor_intervals, score, intervals, expected_s
):
    class ScoredDecoder(LevelDecoder):
        def verdict(self):
            measurement = Measurement("vibration", "outer", 1, "g", score, threshold=10)
            return replace(Verdict.of(super().verdict(), score=score), measurements=[measurement])

    result = monitor_intervals(*intervals, method=ScoredDecoder, max_disk_mb=0)
    assert [alarm.time_s for alarm in result.alarms] == expected_s


def test_quota_logs_every_alarm_and_reserves_space_for_new_faults(tmp_path, monitor_intervals):
    intervals = [("healthy", 60), ("outer", 1)] * 4 + [("inner", 11)]
    result = monitor_intervals(*intervals, interval_s=1, before_s=40, max_disk_mb=1)

    logged = read_events(tmp_path, "alarm")  # 50 s of float32 at 1 kHz are 0.2 MB
    assert [bool(event["file"]) for event in logged] == [True, True, False, False, True]
    assert "max_disk_mb" in logged[2]["capture_error"]
    assert sorted((tmp_path / "alarms").iterdir()) == [a.file for a in result.alarms if a.file]


def test_full_disk_keeps_alarm_in_log(tmp_path, monitor_intervals, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1_000_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monitor_intervals(("outer", 1))
    [event] = read_events(tmp_path, "alarm")
    assert (event["file"], event["capture_error"]) == (None, "not saved: the disk is nearly full")


@pytest.mark.parametrize(
    ("intervals", "expected"),
    [([("undecided", 1), ("healthy", 2)], True), ([("undecided", 2), ("healthy", 1)], False)],
)
def test_result_passes_only_when_mostly_decided(monitor_intervals, intervals, expected):
    assert monitor_intervals(*intervals).passed == expected


def test_result_has_notebook_views(monitor_intervals):
    result = monitor_intervals(("healthy", 2), ("outer", 1))
    [ax] = result.plot()
    assert "Monitored for 3.0 s" in result._repr_html_()
    assert ax.get_xlim() == (0, 3)
    pyplot.close(ax.figure)


def test_gap_is_undecided_although_method_passes(tmp_path):
    recording = replace(create_signal(("healthy", 3)), marks=(Mark("gap", 1.2, 1.4),))
    run_monitor(recording, out=tmp_path, method=LevelDecoder)
    actual = [(event["time_s"], event["label"]) for event in read_events(tmp_path, "verdict")]
    assert actual == [(0.1, "healthy"), (1.3, "undecided"), (1.5, "healthy")]


def test_method_error_is_undecided_until_method_recovers(tmp_path, monitor_intervals):
    monitor_intervals(("healthy", 1), ("error", 2), ("outer", 2))
    _, failure, fault = read_events(tmp_path, "verdict")
    assert (failure["reason_code"], fault["label"]) == ("method_failed", "outer")
    assert "scripted failure" in failure["reason"]


def test_method_that_never_works_raises(tmp_path, monitor_intervals):
    with pytest.raises(InputError, match="scripted failure"):
        monitor_intervals(("error", 2))
    assert read_events(tmp_path)[-1]["passed"] is False


def test_trend_has_indicators_of_each_interval(tmp_path, monitor_intervals):
    monitor_intervals(("healthy", 12))
    events = read_events(tmp_path, "trend")
    assert [event["time_s"] for event in events] == [5, 10, 12]
    assert events[1]["indicators"]["vibration.rms"] == pytest.approx(0.1 / math.sqrt(2), rel=1e-3)
    assert events[0]["units"]["vibration.rms"] == "g"


@given(st.integers(1, 5 * MAX_POINT_COUNT), st.floats(0, 1, exclude_max=True))
def test_trend_history_is_bounded_and_keeps_extremes(count, peak_fraction):
    history = TrendHistory()
    for index in range(count):
        is_peak = index == int(peak_fraction * count)
        history.add_point(TrendPoint(index, {"a.rms": 1 + is_peak}, is_peak), {})
    assert len(history.points) <= MAX_POINT_COUNT
    assert history.points[-1].time_s == count - 1
    assert [point.values["a.rms"] for point in history.points if point.has_alarm] == [2]


def test_memory_does_not_grow_with_signal_time(monitor_intervals):
    sizes = []

    def measure_memory(event):
        if event["event"] == "trend" and event["time_s"] in (100, 400):
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
            tracemalloc.start()

    try:
        monitor_intervals(("healthy", 400), trend_s=100, on_event=measure_memory)
    finally:
        tracemalloc.stop()
    assert sizes[1] < 60_000  # the 600 blocks in between take 400 kB without their samples


def test_earlier_run_is_replaced_only_with_overwrite(tmp_path, monitor_intervals):
    [alarm] = monitor_intervals(("outer", 1)).alarms
    with pytest.raises(InputError, match="already holds"):
        monitor_intervals(("healthy", 1))
    with pytest.raises(InputError, match="is also an input"):
        run_monitor(alarm.file, out=tmp_path, overwrite=True)
    assert read_events(tmp_path, "alarm")
    assert monitor_intervals(("healthy", 1), overwrite=True).passed
    assert not alarm.file.exists()


@pytest.mark.parametrize(
    "options",
    [{"seconds": 0}, {"interval_s": math.nan}, {"before_s": 1e9}, {"port": 70_000}, {"case": "a"}],
)
def test_invalid_argument_is_named(tmp_path, monitor_intervals, options):
    with pytest.raises(InputError, match=next(iter(options))):
        monitor_intervals(("healthy", 1), **options)
    assert not any(tmp_path.iterdir())


def test_command_prints_log_and_fails_only_with_require_pass(tmp_path, evrig):
    recordings.write(create_signal(("healthy", 1), ("outer", 1)), tmp_path / "signal.nc")
    arguments = "monitor", "signal.nc", "--method", DECODER

    as_json = evrig(*arguments, "--json", "--out", "first")
    as_text = evrig(*arguments, "--require-pass")

    assert (as_json.returncode, as_text.returncode) == (0, 1)
    assert list(map(json.loads, as_json.stdout.splitlines())) == read_events(tmp_path / "first")
    assert "1.1 s  ALARM 1: signal: an outer-race defect" in as_text.stdout
    assert "Live page: http://127.0.0.1:" in as_text.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_signal_during_capture_loses_nothing(tmp_path, spawn, evrig, number, monkeypatch, request):
    recordings.write(create_signal(("outer", 300)), tmp_path / "signal.nc")
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    options = ["--realtime", "--after", "200", "--json", "--out", "out", "--method"]
    process = spawn("evrig", "monitor", "signal.nc", *options, DECODER)
    alarm = next(each for each in map(json.loads, process.stdout) if each["event"] == "alarm")

    process.send_signal(number)

    assert process.wait(60) == (0 if number == signal.SIGINT else -number)
    path = tmp_path / "out" / alarm["file"]
    if number == signal.SIGKILL:
        assert evrig("recover", path).returncode == 0
    assert recordings.read(path).stop_s >= alarm["time_s"]
    assert read_events(tmp_path / "out", "alarm") == [alarm]
    assert bool(read_events(tmp_path / "out", "stop")) == (number == signal.SIGINT)
