from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import recordings
import scenarios
from diagnosis import Model
from recordings import InputError
from scenarios.datasets.labelled import read_labelled_manifest
from scenarios.training import examples, fit, read_examples
from scenarios.updating import update_model
from simulator import Engine

pytestmark = pytest.mark.filterwarnings("ignore:no specimen could be held out")

RELEASED_DIRECTORY = Path(__file__).parents[1] / "compatibility" / "data"
LABELS = ["healthy", "misfire-1", "misfire-2"]
SESSION = """
machine = "engine"
rpm = 3600
step = [
    { wait_s = 1.1 },
    { inject = { kind = "misfire", cylinder = 2 } },
    { wait_s = 1.5 },
    { clear = true },
    { expect = "healthy", within_s = 1.2 },
]
"""


@cache
def simulate_engine(label, rpm, run=0, channels=("crank", "cam")):
    with Engine({"rpm": rpm}, seed=2, unit=run, run=run, channels=channels) as bench:
        for fault in recordings.faults_of(label):
            bench.inject(fault._asdict())
        return bench.read(4300 / rpm)


@cache
def train_cached_model(method, channels):
    runs = [(label, 1800, run, channels) for label in LABELS for run in (0, 1)]
    return fit([examples(simulate_engine(*run), method, run[0]) for run in runs], method)


def train_model(method, channels=("crank", "cam")):
    return replace(train_cached_model(method, channels))


def diagnose_labels(model, rpm, run, labels=LABELS):
    return [model.diagnose(simulate_engine(label, rpm, run)).label for label in labels]


@pytest.mark.parametrize("method", ["siostm", "siosvm"])
def test_partial_fit_learns_new_speed_and_retains_old(method, tmp_path):
    model = train_model(method)
    assert diagnose_labels(model, 3600, 3) == ["undecided"] * 3

    for label in LABELS:
        assert model.partial_fit(simulate_engine(label, 3600, 2), label) is model
    model.save(tmp_path / "updated.model")
    loaded = Model.load(tmp_path / "updated.model")

    assert diagnose_labels(loaded, 3600, 3) == diagnose_labels(loaded, 1800, 3) == LABELS
    assert loaded.card == model.card
    assert loaded.card.online.undecided >= 3


@pytest.mark.parametrize("method", ["siostm", "siosvm"])
def test_partial_fit_moves_decision_boundary(method):
    """With two labels exchanged, only a change of the weights can classify the windows."""
    model = train_model(method)
    exchanged = {"misfire-1": "misfire-2", "misfire-2": "misfire-1"}
    stream = [examples(simulate_engine(a, 1800), method, b) for a, b in exchanged.items()]
    for each in stream * 6:
        model.partial_fit(each)

    parameters = model._get_parameters(model.card.inputs[0])
    for label, expected in exchanged.items():
        windows = examples(simulate_engine(label, 1800, 3), method, label).windows
        (features,) = windows.inputs.values()
        assert {*model.pipeline.predict(parameters, features)} == {LABELS.index(expected)}
    assert model.card.online.wrong > 0


@pytest.mark.parametrize("method", ["siostm", "siosvm"])
def test_partial_fit_bounds_storage_and_retains_faults_in_long_healthy_stream(method):
    model, rng = train_model(method), np.random.default_rng(0)
    healthy = examples(simulate_engine("healthy", 1800, 2), method, "healthy")
    rows = rng.integers(len(healthy.labels), size=150)
    sizes = []
    for _ in range(6):
        windows = healthy.windows[rows]
        inputs = {
            name: x * rng.normal(1, 0.3, x.shape).astype(x.dtype)
            for name, x in windows.inputs.items()
        }
        windows = replace(windows, inputs=inputs)
        model.partial_fit(replace(healthy, windows=windows, labels=healthy.labels[rows]))
        sizes.append(sum(v.nbytes for k, v in model.arrays.items() if not k.endswith("support")))

    assert model.card.windows[0] == model.pipeline.max_windows_per_class
    assert sizes[-1] < 1.05 * sizes[2]
    assert len(model.arrays.get("0/support", ())) <= 3 * 64
    assert diagnose_labels(model, 1800, 3) == LABELS


@pytest.mark.parametrize("method", ["siostm", "siosvm"])
def test_update_accepts_released_model(method, tmp_path, evrig):
    labels = ["healthy", "misfire-2"]
    for label in labels:
        recordings.write(simulate_engine(label, 3600, 2), tmp_path / f"{label}.nc")
    (tmp_path / "new.csv").write_text("file,label\nhealthy.nc,OK\nmisfire-2.nc,misfire-2\n")
    path = RELEASED_DIRECTORY / f"{method}.model"

    result = evrig("update", path, "new.csv", "--out", "new.model")

    assert result.returncode == 0, result.stderr
    assert "before they were learned" in result.stderr
    assert diagnose_labels(Model.load(path), 3600, 3, labels) == ["undecided"] * 2
    assert diagnose_labels(Model.load("new.model"), 3600, 3, labels) == labels


def test_update_rejects_batch_method():
    with pytest.raises(InputError, match=r"'shtm' cannot learn online.*siostm or siosvm"):
        update_model(RELEASED_DIRECTORY / "shtm.model", "unread.csv")


@pytest.mark.parametrize(
    ("label", "seconds", "message"),
    [
        ("misfire-4", 2, "not misfire-4; to add a label"),
        (None, 2, "label is required"),
        ("healthy", 0.2, "cannot be trained on"),
    ],
)
def test_partial_fit_rejects_signal_and_leaves_model_unchanged(label, seconds, message):
    model = train_model("siostm")
    card, arrays = model.card, model.arrays
    with pytest.raises(InputError, match=message):
        model.partial_fit(simulate_engine("healthy", 1800).between(0, seconds), label)
    assert model.card is card
    assert model.arrays is arrays


def test_update_labels_session_by_event_log_as_ground_truth_does(tmp_path, write_text_file):
    directory = scenarios.run(write_text_file(SESSION), out=tmp_path / "run").folder
    [entry] = read_labelled_manifest(directory)
    expected = read_examples("siostm", entry).labels.tolist()
    recordings.write(replace(entry.read(), truth=None), entry.path, overwrite=True)
    model = train_model("siostm")

    updated = update_model(model, directory)

    assert read_examples("siostm", entry).labels.tolist() == expected
    assert {*expected} == {"healthy", "misfire-2"}
    assert (model.card.online, updated.card.online.windows) == (None, len(expected))
    assert diagnose_labels(updated, 3600, 3, LABELS[::2]) == LABELS[::2]
    (directory / "events.jsonl").write_text("")
    with pytest.raises(InputError, match="condition is unknown"):
        update_model(model, directory)
