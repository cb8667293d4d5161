import json
import math

import numpy as np
import pytest

import recordings
from recordings import Fault, FaultSpan, InputError, Recording, Sampled, Truth, join
from scenarios.evaluation.events import evaluate_events
from simulator import Engine


def write_manifest(directory, recording, label):
    recordings.write(recording, directory / "signal.nc")
    (path := directory / "manifest.csv").write_text(f"file,label\nsignal.nc,{label}\n")
    return path


def create_scripted_monitor(alarms):
    """Return a streaming class that reports each label from its start [s] to its stop [s]."""

    class ScriptedMonitor:
        def __init__(self, nameplate):
            self.now_s = 0

        def feed(self, block):
            assert block.truth is None
            self.now_s = round(block.stop_s, 6)

        def verdict(self):
            active = (label for label, start_s, stop_s in alarms if start_s <= self.now_s < stop_s)
            return next(active, "healthy")

    return ScriptedMonitor


def evaluate_scripted_monitor(directory, alarms, truth):
    recording = Recording({"vibration": Sampled(np.zeros(2000), rate_hz=100.0)}, truth=truth)
    manifest = write_manifest(directory, recording, "outer")
    return evaluate_events(manifest, create_scripted_monitor(alarms), memory_s=1, jobs=1)


TRUTH = Truth("outer", (FaultSpan(Fault("outer"), 4.0, 6.0), FaultSpan(Fault("outer"), 12.0, 13.0)))


@pytest.mark.parametrize(
    ("alarms", "latencies_s", "false_count", "wrong_count"),
    [
        ([], [None, None], 0, 0),
        ([("outer", 4.3, 7.0), ("outer", 12.7, 14.0)], [0.3, 0.7], 0, 0),
        ([("outer", 1.0, 2.0), ("inner", 5.0, 6.0), ("outer", 17.0, 18.0)], [None, None], 2, 1),
        ([("outer", 0.0, 21.0)], [None, None], 3, 0),  # a constant alarm detects nothing
    ],
)
def test_evaluate_events_scores_scripted_alarms(
    tmp_path, alarms, latencies_s, false_count, wrong_count
):
    score = evaluate_scripted_monitor(tmp_path, alarms, TRUTH).as_json()

    fault_free_h = (20 - (2 + 2) - (1 + 2)) / 3600  # each fault is held for memory_s + 1 s
    assert [event["latency_s"] for event in score["onsets"]["events"]] == latencies_s
    assert (score["false_alarms"]["count"], score["wrong_faults"]) == (false_count, wrong_count)
    assert score["false_alarms"]["per_hour"] == pytest.approx(false_count / fault_free_h)
    if not false_count:
        expected = -math.log(0.05) / fault_free_h
        assert score["false_alarms"]["upper_per_hour"] == pytest.approx(expected)
    assert score["firings"] is None


@pytest.mark.parametrize(
    ("alarms", "bounds", "expected"),
    [
        ([("outer", 4.3, 7), ("outer", 12.7, 14)], (1, 0.7, 0), [True, True, True]),
        ([("outer", 4.3, 7), ("outer", 12.7, 14)], (None, 0.6, None), [False]),
        ([("outer", 4.3, 7)], (None, 5, None), [False]),
        ([("outer", 4.3, 7)], (0.5, 5, None), [True, True]),
        ([("outer", 4.3, 7), ("inner", 1, 2)], (0.6, None, 270), [False, False]),  # 3600 / 13 s
        ([("inner", 1, 2)], (0, 5, 280), [True, False, True]),
        ([("undecided", 0, 21)], (None, None, 1), [False]),
    ],
)
def test_check_bounds_fails_unless_measured_within_bound(tmp_path, alarms, bounds, expected):
    keys = dict(zip(["min_detection", "max_latency_s", "max_alarms_per_hour"], bounds, strict=True))
    checks = evaluate_scripted_monitor(tmp_path, alarms, TRUTH).check_bounds(**keys)
    assert [check.passed for check in checks] == expected


def test_file_checks_list_each_onset_and_other_alarms(tmp_path):
    result = evaluate_scripted_monitor(tmp_path, [("outer", 4.3, 7), ("inner", 1, 2)], TRUTH)
    actual = [(check.passed, check.latency_s) for check in result.file_checks]
    assert actual == [(True, 0.3), (False, None), (False, None)]
    assert "1/2" in result._repr_html_()


def test_evaluate_events_uses_label_when_file_has_no_truth(tmp_path):
    score = evaluate_scripted_monitor(tmp_path, [("outer", 1.5, 21)], None).as_json()
    assert score["onsets"]["latency_s"]["max"] == 1.5
    assert score["false_alarms"]["per_hour"] is None


def test_evaluate_events_raises_when_method_fails(tmp_path):
    with pytest.raises(InputError, match=r"signal\.nc.*returned 5"):
        evaluate_scripted_monitor(tmp_path, [(5, 1, 2)], TRUTH)


def test_evaluate_command_scores_each_firing(tmp_path, evrig):
    with Engine({"rpm": 1800}, seed=1, channels=("crank", "cam")) as bench:
        blocks = [bench.read(1.5)]
        bench.inject({"kind": "misfire", "cylinder": 2})
        blocks.append(bench.read(0.8))
        bench.clear()
        recording = join([*blocks, bench.read(0.5)])
    manifest = write_manifest(tmp_path, recording, "misfire-2")

    score = json.loads(evrig("evaluate", manifest, "--events", "--json").stdout)
    options = "--report", "events.html", "--junit", "events.xml", "--max-latency", 0.01
    failed = evrig("evaluate", manifest, "--events", *options)

    misfire_count = len(recording.truth.spans)
    assert misfire_count == pytest.approx(0.8 * 1800 / 120, abs=1)
    assert score["firings"]["detected"]["count"] == misfire_count
    assert score["firings"]["false"] == score["false_alarms"]["count"] == 0
    assert 0 < score["onsets"]["latency_s"]["max"] < 0.5
    assert score["cpu_load"]["median"] > 0
    assert f"{misfire_count}/{misfire_count}" in failed.stdout
    assert (failed.returncode, (tmp_path / "events.xml").read_text().count("<failure")) == (1, 1)
    assert "Latency of each misfire" in (tmp_path / "events.html").read_text()
