"""Small versions of the studies. No test asserts a paper's ranking."""

import json
from functools import partial

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from diagnosis import SVM, SVDDSearch
from recordings import InputError
from scenarios.studies import bearing, misfire, reproduce, uci


@pytest.fixture
def short_search(monkeypatch):
    for study in bearing, uci:
        monkeypatch.setattr(study, "SVDDSearch", partial(SVDDSearch, population=8, generations=2))


def get_headlines(study):
    rows = json.loads(json.dumps(study.as_json(), allow_nan=False))["rows"]
    return [row for row in rows if row["headline"]]


def index_cells(study):
    return {row[:3]: row for row in study.rows}


def test_reproduce_misfire_reports_every_published_figure(monkeypatch):
    monkeypatch.setattr(misfire, "DRAW_COUNT", 4)
    steps = []
    study = reproduce("misfire", repeats=1, jobs=1, progress=lambda *step: steps.append(step))
    shtm, siostm = get_headlines(study)
    assert [(row["method"], row["paper"]) for row in (shtm, siostm)] == [
        ("SHTM", 97.5),
        ("SIOSTM", 96.25),
    ]
    assert min(shtm["measured"], siostm["measured"]) > 95
    assert index_cells(study)[misfire.TEETH, "SIOSTM", "held-out speeds"].measured >= 95
    counts = [r.measured for r in study.rows if r.method.startswith("SHTM, ")]
    assert sum(counts) / 0.8 == pytest.approx(shtm["measured"], abs=1e-3)
    assert misfire._list_published_figures().keys() <= index_cells(study).keys()
    assert "simulated" in study.notes[0]
    assert study.source.startswith("Simulated")
    assert steps == [(1, 1)]


def test_reduce_to_span_preserves_linear_classifier_outputs():
    long, y = make_blobs(30, 200, cluster_std=40, random_state=0)
    outputs = [
        SVM().fit(X[:20], y[:20]).compute_pair_outputs(X)
        for X in (long, misfire._reduce_to_span(long))
    ]
    np.testing.assert_allclose(*outputs, atol=1e-2)


@pytest.mark.usefixtures("short_search")
def test_reproduce_bearing_detects_specimen_leakage(monkeypatch):
    def generate_motor_features(seed, repeat, rpm):
        """Return features that identify each motor and are unrelated to its state."""
        offsets = np.random.default_rng(repeat).normal(0, 20, (4, 1, 8))
        return offsets + np.random.default_rng(rpm).normal(size=(4, 90, 8))

    monkeypatch.setattr(bearing, "simulate_wheel_set", generate_motor_features)
    monkeypatch.setattr(bearing, "WHEEL_RPM", (300, 400))
    study = reproduce("bearing", repeats=2, jobs=1)
    assert [(row["paper"], row["measured"]) for row in get_headlines(study)] == [(98.75, 100)] * 2
    scores = [
        index_cells(study)["Accuracy at 300 rpm (%)", bearing.PIPELINE, p] for p in bearing.HELD_OUT
    ]
    assert [row.measured > 70 for row in scores] == [False, True, False]
    assert bearing._list_published_figures().keys() <= index_cells(study).keys()


@pytest.mark.usefixtures("short_search")
def test_paper_protocol_reaches_published_accuracy_on_simulator():
    values = bearing.run_paper_protocol(bearing.simulate_wheel_set(0, 0, 300), 300, 0)
    results = {value[:3]: value[3] for value in values}
    assert results["Accuracy at 300 rpm (%)", bearing.PIPELINE, bearing.PAPER_SPLIT] >= 95


def test_real_folds_share_no_specimen(real_data):
    folds = list(bearing.build_real_folds(real_data / "bearings" / "manifest.csv", 0))
    held_out = [fold for fold in folds if fold.protocol.startswith("held-out")]
    assert len(held_out) == 5 + 3
    for fold in held_out:
        assert not set(fold.groups[fold.train]) & set(fold.groups[fold.test])


@pytest.mark.usefixtures("short_search")
def test_reproduce_uci_skips_seeds_when_file_is_absent():
    study = reproduce("uci", repeats=2, jobs=1)
    assert [(row["paper"], row["measured"] > 85) for row in get_headlines(study)] == [
        (90.0, True),
        (86.7, True),
    ]
    assert "Seeds was skipped" in study.notes[-1]


@pytest.mark.parametrize(("separator", "header"), [(",", "a,b,c,d,e,f,g,kind"), ("\t\t", "")])
def test_read_seeds_accepts_csv_and_original_format(separator, header, tmp_path):
    X, y = make_blobs(210, 7, center_box=(20, 30), random_state=0)
    np.savetxt(tmp_path / "s", np.c_[X, y + 1], delimiter=separator, header=header, comments="")
    features, classes = uci.read_seeds(tmp_path / "s")
    np.testing.assert_array_equal(np.c_[features, classes], np.c_[X, y])


@pytest.mark.parametrize("text", ["", "a,b\n", "1,2,3\n", "1,2,3,4,5,6,7,1\n", "a\n1,x\n"])
def test_reproduce_uci_rejects_other_table(text, tmp_path):
    (tmp_path / "other.csv").write_text(text)
    with pytest.raises(InputError, match=r"other\.csv"):
        reproduce("uci", seeds_file=tmp_path / "other.csv")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("bearings", {}, "did you mean 'bearing'"),
        ("uci", {"repeats": 0}, "repeats"),
        ("misfire", {"seeds_file": "seeds.csv"}, "only the uci study"),
    ],
)
def test_reproduce_rejects_invalid_arguments(name, options, message):
    with pytest.raises(InputError, match=message):
        reproduce(name, **options)
