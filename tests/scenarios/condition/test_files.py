import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import scenarios
from diagnosis.condition.remaining_life import RemainingLife
from recordings import InputError
from scenarios.condition.prognostics import LifePrediction, compute_metrics, score_predictor
from simulator.degradation import Life, plan_snapshots
from tests.support.condition import write_series

FLEET = {
    name: [0] * count + list(np.linspace(7, 18, 8)) for name, count in {"a": 22, "b": 26}.items()
}


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_series(tmp_path_factory.mktemp("series"), FLEET)


@pytest.fixture(scope="module")
def trends(manifest):
    return scenarios.compute_trends(manifest)


def read_json_lines(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_indicators_command_gives_equal_csv_json_and_frame(evrig, manifest):
    file = manifest.with_name("a_29.wav")
    rows = read_json_lines(evrig("indicators", file, "--window", 0.125, "--json", "--out", "a.csv"))
    assert [row["start_s"] for row in rows] == [0, 0.125]
    assert rows[0]["rms"] == pytest.approx(10 ** (18 / 20), rel=0.05)
    for table in (pd.read_csv("a.csv"), scenarios.compute_indicators(file, window_s=0.125)):
        assert list(table["rms"]) == pytest.approx([row["rms"] for row in rows])


def test_rank_indicators_agrees_with_scipy(manifest):
    table = scenarios.compute_indicators(manifest)
    table["label"] = np.where(table["elapsed_s"] > 14_000, "worn", "healthy")
    by_time, by_label = (
        scenarios.rank_indicators(table, by).set_index("indicator") for by in ("time", "label")
    )
    correlations = [stats.spearmanr(g.elapsed_s, g.rms)[0] for _, g in table.groupby("specimen")]
    assert by_time["monotonicity"]["rms"] == pytest.approx(np.mean(correlations))
    statistic = stats.kruskal(*(group.rms for _, group in table.groupby("label")))[0]
    assert by_label["separation"]["rms"] == pytest.approx(statistic / (len(table) - 1))
    assert by_label["separation"].is_monotonic_decreasing


def test_trend_command_prints_each_record_and_ignores_its_own_history(evrig, manifest):
    rows = read_json_lines(
        evrig("trend", manifest, "--history", manifest, "--json", "--report", "a.html")
    )
    assert all(
        text in Path("a.html").read_text() for text in ("Health index", "90 % interval", "Onset")
    )
    assert [row["state"] for row in rows[21:24]] == ["normal", "normal", "warning"]
    assert (rows[29]["state"], rows[29]["onset_s"]) == ("alarm", 22 * 600)
    assert rows[21]["remaining_life_s"] is None
    header, *lines = manifest.read_text().splitlines()
    (other := manifest.with_name("b.csv")).write_text("\n".join([header, *lines[30:]]))
    (start := manifest.with_name("a.csv")).write_text("\n".join([header, *lines[26::-1]]))
    assert read_json_lines(evrig("trend", start, "--history", other, "--json")) == rows[:27]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2027-01-31T23:00:00Z", "2027-02-01 01:00+01:00"], 3600),
        (["31.01.2027 12:00", "01.02.2027 12:00"], 86_400),
        (["1/31/2027 12:00", "2/1/2027 12:00"], 86_400),
        (["01/02/2027 12:00", "02/02/2027 12:00"], "day or the month first"),
        (["1", "2"], "column elapsed_s"),
        (["2027-01-31", "2027-01-31"], "the same time"),
    ],
)
def test_compute_trends_reads_time_stamps(manifest, cells, expected):
    path = manifest.with_name("stamps.csv")
    path.write_text(f"file,time\na_0.wav,{cells[0]}\na_1.wav,{cells[1]}\n")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            scenarios.compute_trends(path)
    else:
        assert scenarios.compute_trends(path)[0].health[1].elapsed_s == expected


def test_compute_trends_continues_after_an_unreadable_record(tmp_path):
    path = write_series(tmp_path, {"a": [0] * 8})
    (tmp_path / "a_6.wav").write_bytes(b"RIFF")
    with pytest.warns(UserWarning, match="a_6.wav"):
        (trend,) = scenarios.compute_trends(path)
    assert [health.state for health in trend.health[5:]] == ["normal", "undecided", "normal"]


def test_evaluate_command_scores_a_baseline_with_the_load_of_each_row(evrig, tmp_path):
    write_series(tmp_path, {"a": [0, 0, 12, 12, 12]})
    rows = [f"a_{index}.wav,healthy,{load}" for index, load in enumerate([100, 100, 300, 300])]
    lines = ["file,label,load_n", *rows, "a_4.wav,anomaly,100"]
    (tmp_path / "set.csv").write_text("\n".join(lines))
    assert "1 of 5 rows" in evrig("baseline", "set.csv", "--out", "a.baseline").stderr
    result = evrig("evaluate", "set.csv", "--baseline", "a.baseline", "--min-accuracy", 1)
    assert result.returncode == 0, result.stdout
    options = "--model", "a.baseline", "--json"
    assert read_json_lines(evrig("diagnose", "a_4.wav", *options))[0]["verdict"] == "undecided"


def test_evaluate_life_hides_the_future_from_a_predictor(manifest):
    def predict_life(series, history):
        assert {"remaining_life_s", "censored"}.isdisjoint(series)
        assert set(series["specimen"]).isdisjoint(history["specimen"])
        assert series["elapsed_s"].max() == 600 * (len(series) - 1)
        return 600 * (len(FLEET[series["specimen"][0]]) - len(series))

    (result,) = scenarios.evaluate_life(manifest, [predict_life])
    counts = [result.metrics[f"{prefix}predicted_record_count"] for prefix in ("before_onset_", "")]
    assert counts == [50, 14]
    assert [result.metrics[key] for key in ("coverage", "median_error", "phm_score")] == [1, 0, 1]


@pytest.mark.parametrize(
    ("statement", "timeout_s", "message"),
    [
        ("return 3, 2, 1", math.inf, "at 0 s: must return .* low ≤ median"),
        ("return 'soon'", math.inf, "must return .* got 'soon'"),
        ("return 1 / 0", math.inf, r"specimen 'a' at 0 s: ZeroDivisionError.*line 2"),
        ("raise SystemExit", math.inf, "SystemExit"),
        ("__import__('time').sleep(60)", 0.2, "specimen 'a': timed out after 0.2 s"),
    ],
)
def test_score_predictor_names_the_failure(
    trends, tmp_path, monkeypatch, statement, timeout_s, message
):
    module = f"predictor_{abs(hash(statement))}"
    (tmp_path / f"{module}.py").write_text(f"def predict(series, history):\n    {statement}\n")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        score_predictor(trends, f"{module}:predict", timeout_s)


def test_plan_snapshots_ends_a_stopped_life_with_one_snapshot():
    life = Life(interval_s=0.3, stop_s=2.1)  # 2.1 / 0.3 rounds to just above 7
    snapshots = plan_snapshots(life, np.random.default_rng(0), 1e6, 1e6, {"outer": (0.1, 1)})
    assert [each.elapsed_s for each in snapshots] == pytest.approx(0.3 * np.arange(8))


def test_compute_metrics_matches_hand_calculation():
    predictions = [
        LifePrediction("a", 0, 100, None),
        LifePrediction("a", 50, 50, RemainingLife(10, 30, 40)),
        LifePrediction("a", 80, 20, RemainingLife(10, 21, 30)),
    ]
    expected = {"coverage": 0.5, "median_width": 0.25, "median_error": 0.105, "phm_score": 0.375}
    expected |= {"interval_score": 1.25, "alpha_lambda": 0.5, "prognostic_horizon": 0.2}
    metrics = compute_metrics(predictions)
    assert {key: metrics[key] for key in expected} == expected
