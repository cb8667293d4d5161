import json
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.neighbors import KNeighborsClassifier

import recordings
import scenarios
from diagnosis import METHODS, MethodPipeline, WindowFeatures
from recordings import InputError, Nameplate, Recording, Sampled


@pytest.fixture
def specimen_manifest(tmp_path):
    """Six specimens that differ only in a DC offset, which is unrelated to the label."""
    rows = ["file,label,unit"]
    for unit in range(6):
        for repeat in range(3):
            values = unit + np.random.default_rng([unit, repeat]).normal(0, 0.01, 200)
            recording = Recording({"a": Sampled(values, 100.0, "g")}, Nameplate(bearing="6205"))
            recordings.write(recording, tmp_path / f"{unit}-{repeat}.nc")
            rows.append(f"{unit}-{repeat}.nc,{['healthy', 'outer'][unit % 2]},{unit}")
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    return tmp_path / "manifest.csv"


def test_evaluate_holds_out_specimens_or_warns(specimen_manifest):
    nearest_neighbour = KNeighborsClassifier(1)
    grouped = scenarios.evaluate(specimen_manifest, nearest_neighbour)
    assert (grouped.split, grouped.warnings) == ("by unit, 5 folds", [])
    assert grouped.accuracy < 0.2
    specimen_manifest.write_text(specimen_manifest.read_text().replace(",unit", ",note"))
    ungrouped = scenarios.evaluate(specimen_manifest, nearest_neighbour)
    assert ungrouped.accuracy == 1
    assert "NOT SPLIT BY SPECIMEN" in ungrouped.warnings[0]
    assert (
        scenarios.evaluate(specimen_manifest, nearest_neighbour, group="note").accuracy
        == grouped.accuracy
    )


def test_evaluate_strips_ground_truth_and_counts_method_errors(wheel_manifest):
    received = []

    def predict_label(recording):
        received.append((recording.truth, dict(recording.provenance)))
        return ["healthy", "undecided", None][len(received) % 4]

    result = scenarios.evaluate(wheel_manifest, predict_label, jobs=1)
    assert received == [(None, {})] * 48
    assert (result.shares["errors"].hits, result.shares["undecided"].hits) == (24, 12)
    assert result.accuracy == 3 / 48


def test_evaluate_reports_errors_when_estimator_fit_raises(specimen_manifest):
    class FailingEstimator(BaseEstimator):
        predict = None

        def fit(self, x, y):
            raise RuntimeError("no")

    result = scenarios.evaluate(specimen_manifest, FailingEstimator)
    assert result.accuracy == 0
    assert "RuntimeError: no" in result.answers[0].reason
    assert scenarios.evaluate(specimen_manifest, DummyClassifier).shares["errors"].hits == 0


def test_evaluate_command_compares_methods_and_applies_gates(wheel_manifest, examples, evrig):
    shutil.copy(examples / "my_method.py", ".")
    methods = ["default", "my_method:by_kurtosis", "my_method:forest", "order-logistic"]
    arguments = ["evaluate", wheel_manifest, "--jobs", 1, "--by", "rpm", "--json"]
    process = evrig(
        *arguments, *(f"--method={m}" for m in methods), "--min-accuracy", "90%", "--junit", "j.xml"
    )
    results = [json.loads(line) for line in process.stdout.splitlines()]
    assert [result["method"] for result in results] == methods
    assert process.returncode == 1
    assert "FAILED: my_method:by_kurtosis" in process.stderr
    for suite, result in zip(ElementTree.parse("j.xml").getroot(), results, strict=True):
        wrong = 48 - np.trace(result["confusion"])
        assert len(suite.findall(".//failure")) == wrong + (result["accuracy"] < 0.9)
    assert evrig(*arguments, "--min-accuracy", 0.9, "--max-false-alarms", 0).returncode == 0


def test_evaluate_rejects_truncated_file(specimen_manifest):
    path = specimen_manifest.with_name("3-1.nc")
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(InputError, match=r"3-1\.nc"):
        scenarios.evaluate(specimen_manifest, lambda recording: "healthy")


class LevelClassifier(BaseEstimator):
    """Predicts the label whose index is a window's mean."""

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.array(["healthy", "inner", "outer"])[X.mean(axis=(1, 2)).round().astype(int)]


def extract_levels(recording):
    levels = recording["a"].values.reshape(-1, 64).mean(axis=1)
    (rows,) = np.isfinite(levels).nonzero()
    return WindowFeatures(
        inputs={"level": levels[rows, None]},
        starts_s=0.64 * rows,
        stops_s=0.64 * (rows + 1),
        rejected_count=len(levels) - len(rows),
    )


def test_evaluate_aggregates_windows_equally_for_pipelines_and_estimators(tmp_path, monkeypatch):
    pipeline = MethodPipeline(
        machine="wheel",
        extract_windows=extract_levels,
        fit=lambda *_: {},
        predict=lambda _, levels: levels[:, 0].round().astype(int),
    )
    monkeypatch.setattr("diagnosis.models.fitting.score_held_out", lambda *_: None)
    monkeypatch.setitem(METHODS._entry_points, "levels", None)
    monkeypatch.setitem(METHODS._loaded, "levels", pipeline)
    cases = [  # the level of each window, and the verdict; a plurality vote differs on the last 4
        ([0, 0, 0, 1], "healthy"),
        ([1, 1, 2], "inner"),
        ([0] * 9 + [2] * 3, "outer"),
        ([0, 1, 0, 2, 0], "undecided"),
        ([1, 2, 1, 0], "undecided"),
        ([0, np.nan, np.nan], "undecided"),
    ]
    rows = ["file,label,unit"]
    for unit, (levels, _) in enumerate(cases):
        channel = Sampled(np.repeat(np.array(levels, dtype=float), 64), 100.0, "g")
        recordings.write(Recording({"a": channel}), tmp_path / f"{unit}.nc")
        rows += [f"{unit}.nc,{label},{unit}" for label in ("healthy", "inner", "outer")]
    (manifest := tmp_path / "manifest.csv").write_text("\n".join(rows))
    for method in "levels", LevelClassifier:
        predictions = scenarios.evaluate(manifest, method, jobs=1).answers[::3]
        assert [each.answer for each in predictions] == [expected for _, expected in cases]


UNRELIABLE_METHODS = """
import ctypes, os

def predict(recording):
    level = round(recording["a"].values.mean())
    if level == 1:
        ctypes.PyDLL(None).sleep(1000)  # native code that holds the interpreter lock
    if level == 2:
        os._exit(9)
    return "normal"

class Estimator:
    predict = None

    def fit(self, X, y):
        os._exit(9)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="calls the POSIX sleep function")
def test_evaluate_reports_errors_when_method_hangs_or_crashes(specimen_manifest, monkeypatch):
    monkeypatch.chdir(specimen_manifest.parent)
    Path("unreliable.py").write_text(UNRELIABLE_METHODS)
    Path("m.csv").write_text("file,label\n1-0.nc,outer\n2-0.nc,outer\n0-0.nc,OK")
    hung, crashed, _ = scenarios.evaluate("m.csv", "unreliable:predict", timeout_s=3).answers
    assert (hung.answer, hung.reason, crashed.answer) == ("error", "timed out after 3 s", "error")
    Path("m.csv").write_text("file,label\n2-0.nc,outer\n0-0.nc,OK")
    result = scenarios.evaluate("m.csv", "unreliable:predict", jobs=1)
    assert [each.answer for each in result.answers] == ["error", "healthy"]
    assert result.shares["false_alarms"] == (0, 1)
    assert scenarios.evaluate("m.csv", "unreliable:Estimator", jobs=1).shares["errors"] == (2, 2)


@pytest.mark.parametrize("timeout_s", [0, -1, np.nan])
def test_evaluate_rejects_non_positive_timeout(specimen_manifest, timeout_s):
    with pytest.raises(InputError, match="timeout_s"):
        scenarios.evaluate(specimen_manifest, timeout_s=timeout_s)


def test_evaluate_reports_window_count_of_each_label(specimen_manifest):
    specimen_manifest.write_text(specimen_manifest.read_text().replace("healthy,0", "outer,0"))
    result = scenarios.evaluate(specimen_manifest, DummyClassifier)
    assert result.as_json()["windows"] == {"healthy": 6 * 3, "outer": 12 * 3}
    (section,) = scenarios.reports.of_evaluations("manifest", [result])
    assert "Windows: 18 healthy, 36 outer." in section.notes[0]
