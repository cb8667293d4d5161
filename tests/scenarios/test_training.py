import json
import pickle
import subprocess
import sys
import tracemalloc
import zipfile
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import signal

import recordings
from diagnosis.models.labels import label_windows
from diagnosis.models.methods import METHODS
from diagnosis.models.model import Model
from recordings import Fault, FaultSpan, InputError, Nameplate, Recording, Sampled, Truth, join
from recordings.manifest import read_manifest
from scenarios.training import examples, fit, train
from simulator import Engine, Wheel

pytestmark = pytest.mark.filterwarnings("ignore:no specimen could be held out")

ENGINE_LABELS = ["healthy", *(f"misfire-{cylinder}" for cylinder in range(1, 5))]
WHEEL_LABELS = ["healthy", "inner", "outer"]


@cache
def simulate_engine(label, rpm, unit, channels=None, seconds=1.6, **parameters):
    with Engine({"rpm": rpm} | parameters, seed=2, unit=unit, run=rpm, channels=channels) as bench:
        for fault in recordings.faults_of(label):
            bench.inject(fault._asdict())
        return bench.read(seconds)


@cache
def simulate_wheel(label, run=0, rpm=500):
    with Wheel({"rpm": rpm}, seed=2, run=run) as bench:
        if label != "healthy":
            bench.inject({"kind": label, "width_mm": 0.3, "depth_mm": 0.1})
        return bench.read(5.2)


@cache
def train_model(method, channels=None):
    if METHODS[method].machine == "engine":
        runs = [
            (label, rpm, unit) for label in ENGINE_LABELS for unit, rpm in enumerate([1500, 2800])
        ]
        return fit(
            [examples(simulate_engine(*run, channels), method, run[0]) for run in runs], method
        )
    return fit([examples(simulate_wheel(label), method, label) for label in WHEEL_LABELS], method)


def replace_vibration(recording, **changes):
    vibration = replace(recording["vibration"], **changes)
    return replace(recording, channels={**recording.channels, "vibration": vibration})


@pytest.mark.parametrize("method", ["siostm", "shtm", "siosvm", "svm"])
def test_misfire_model_generalises_to_other_engine_and_speed(method):
    verdicts = [
        train_model(method).diagnose(simulate_engine(label, 2100, 7)) for label in ENGINE_LABELS
    ]
    assert [verdict.label for verdict in verdicts] == ENGINE_LABELS
    assert verdicts[2].faults[0][:2] == ("misfire", 2)
    assert verdicts[0].rpm.min < verdicts[0].rpm.mean == pytest.approx(2100, rel=0.02)
    assert verdicts[0].turns == pytest.approx(56, abs=2)


@pytest.mark.parametrize("training_channels", [None, ("crank", "cam"), Engine.WIRED])
def test_misfire_model_accepts_crank_and_cam_voltages(training_channels):
    model = train_model("siostm", training_channels)
    for label in ENGINE_LABELS:
        assert model.diagnose(simulate_engine(label, 2100, 7, Engine.WIRED)).label == label


def test_misfire_model_generalises_to_lighter_load():
    for label in "healthy", "misfire-3":
        assert (
            train_model("siostm").diagnose(simulate_engine(label, 2700, 7, manifold_bar=0.45)).label
            == label
        )


def test_misfire_model_ignores_speed_ramp():
    with Engine({"rpm": 1500}, seed=2, unit=7) as bench:
        bench.read(0.1)
        bench.set(rpm=2700, ramp_s=3)
        verdicts = [train_model("siostm").diagnose(bench.read(1.5))]
        bench.inject({"kind": "misfire", "cylinder": 1})
        verdicts.append(train_model("siostm").diagnose(bench.read(1.5)))
    assert [verdict.label for verdict in verdicts] == ["healthy", "misfire-1"]


def test_model_supplies_nameplate_when_recording_has_none():
    undescribed = replace(simulate_engine("misfire-4", 2100, 7), nameplate=Nameplate())
    assert train_model("siostm").diagnose(undescribed).label == "misfire-4"


@pytest.mark.parametrize(
    "fault", [{"cylinders": [1, 4]}, {"cylinders": [1, 3]}, {"cylinder": 2, "every": 12}]
)
def test_misfire_model_is_undecided_when_pattern_is_untrained(fault):
    with Engine({"rpm": 2100}, seed=2, unit=7) as bench:
        bench.inject({"kind": "misfire"} | fault)
        verdict = train_model("siostm").diagnose(bench.read(2.0))
    assert verdict.verdict == "undecided"
    assert "unlike the training data" in verdict.reason


def test_misfire_model_detects_onset_during_recording():
    with Engine({"rpm": 2400}, seed=2, unit=7) as bench:
        before = bench.read(4.0)
        bench.inject({"kind": "misfire", "cylinder": 3})
        recording = join([before, bench.read(2.0)])
    labelled = pickle.loads(pickle.dumps(examples(recording, "siostm", "misfire-3")))
    assert set(labelled.labels[labelled.windows.stops_s < 4]) == {"healthy"}
    assert set(labelled.labels[labelled.windows.starts_s > 4]) == {"misfire-3"}
    assert train_model("siostm").diagnose(recording).label == "misfire-3"
    assert train_model("siostm").diagnose(labelled) == train_model("siostm").diagnose(recording)


@pytest.mark.parametrize("method", ["apmdp-svdd", "mdp-svdd", "lpp-svdd", "lda-svdd"])
def test_bearing_model_classifies_other_run_of_same_motor(method):
    for label in WHEEL_LABELS:
        verdict = train_model(method).diagnose(simulate_wheel(label, run=1))
        assert verdict.label == label
    assert verdict.rpm.mean == pytest.approx(500, rel=0.02)
    assert train_model(method).project(simulate_wheel("inner", run=1)).shape == (8, 3)


@pytest.mark.parametrize(("up", "down"), [(4, 1), (15, 16), (441, 128)])
def test_bearing_model_converts_rate_and_unit(up, down):
    recording = simulate_wheel("outer", run=1)
    values = signal.resample(
        recording["vibration"].values, len(recording["vibration"]) * up // down
    )
    other = replace_vibration(
        recording, values=values / 9.80665, rate_hz=12_800 * up / down, unit="g"
    )
    actual, expected = (
        examples(r, "apmdp-svdd", "outer").windows.inputs for r in (other, recording)
    )
    for name, features in expected.items():
        np.testing.assert_allclose(actual[name][:, :4], features[:, :4], rtol=0.03)
    assert train_model("apmdp-svdd").diagnose(other).label == "outer"


def transform_vibration(recording, function):
    return replace_vibration(recording, values=function(recording["vibration"].values))


def apply_nameplate_keys(recording, **keys):
    return recording.described(Nameplate(**keys))


@pytest.mark.parametrize(
    ("method", "create_recording", "reason"),
    [
        ("apmdp-svdd", lambda: simulate_engine("healthy", 2100, 7), "not 'engine'"),
        (
            "apmdp-svdd",
            lambda: apply_nameplate_keys(simulate_wheel("inner"), bearing="6205"),
            "9 elements",
        ),
        ("apmdp-svdd", lambda: simulate_wheel("healthy", rpm=250), "speeds were"),
        (
            "apmdp-svdd",
            lambda: replace_vibration(simulate_wheel("inner"), unit="V"),
            "vibration in V",
        ),
        (
            "apmdp-svdd",
            lambda: replace_vibration(simulate_wheel("inner"), unit=""),
            "no stated unit",
        ),
        ("apmdp-svdd", lambda: replace_vibration(simulate_wheel("inner"), rate_hz=8000), "8000 Hz"),
        (
            "apmdp-svdd",
            lambda: transform_vibration(simulate_wheel("healthy"), lambda x: 9.8 * x),
            "unlike",
        ),
        (
            "apmdp-svdd",
            lambda: transform_vibration(simulate_wheel("inner"), lambda x: x / 1000),
            "unlike",
        ),
        (
            "apmdp-svdd",
            lambda: transform_vibration(simulate_wheel("inner"), lambda x: x.clip(-4, 4)),
            "clipped",
        ),
        (
            "apmdp-svdd",
            lambda: transform_vibration(simulate_wheel("inner"), lambda x: x * np.nan),
            "NaN",
        ),
        (
            "apmdp-svdd",
            lambda: transform_vibration(simulate_wheel("inner"), lambda x: x * 0),
            "flat",
        ),
        ("apmdp-svdd", lambda: simulate_wheel("inner").between(0, 0.6), "too short"),
        ("siostm", lambda: simulate_wheel("inner"), "not 'wheel'"),
        ("siostm", lambda: Recording({"x": Sampled(np.ones(99), 100.0)}), "for an engine"),
        ("siostm", lambda: simulate_engine("healthy", 5000, 7), "speeds were"),
        ("siostm", lambda: simulate_engine("misfire-1", 2100, 7).between(0, 0.4), "too short"),
        (
            "siostm",
            lambda: apply_nameplate_keys(simulate_engine("healthy", 2100, 7), wheel="36-1"),
            "36-1",
        ),
        (
            "siostm",
            lambda: apply_nameplate_keys(
                simulate_engine("healthy", 2100, 7), firing_order=(1, 2, 4, 3)
            ),
            "1-2",
        ),
    ],
)
def test_model_is_undecided_when_input_differs_from_training(method, create_recording, reason):
    verdict = train_model(method).diagnose(create_recording())
    assert verdict.verdict == "undecided"
    assert reason in verdict.reason
    assert train_model(method).project(create_recording()).shape[1] == 3


def test_model_excludes_only_window_with_gap():
    gap = np.arange(len(simulate_wheel("inner", run=1)["vibration"])) // 100 == 120
    verdict = train_model("apmdp-svdd").diagnose(
        transform_vibration(simulate_wheel("inner", run=1), lambda x: np.where(gap, np.nan, x))
    )
    assert verdict.label == "inner"
    assert len(verdict.evidence) == 7


def test_model_rejects_recording_without_rate():
    with pytest.raises(InputError, match="rate_hz"):
        train_model("apmdp-svdd").diagnose(Recording({"x": Sampled(np.ones(99), None)}))


def test_model_memory_is_independent_of_duration():
    model, peaks = train_model("apmdp-svdd"), []
    for copies in 15, 45:
        values = np.tile(simulate_wheel("inner")["vibration"].values[: 8 * 8192], copies)
        recording = Recording({"x": Sampled(values, 12_800, "m/s²")}, Nameplate(rpm=500))
        tracemalloc.start()
        verdict = model.diagnose(recording)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert (verdict.label, len(verdict.evidence)) == ("inner", 8 * copies)
        assert verdict.turns == int(500 / 60 * recording.seconds)
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("method", METHODS)
def test_model_round_trip_preserves_predictions(method, tmp_path):
    train_model(method).save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model")
    assert loaded.card == train_model(method).card
    for recording in simulate_engine("misfire-1", 2100, 7), simulate_wheel("outer", run=1):
        assert loaded.diagnose(recording) == train_model(method).diagnose(recording)
        np.testing.assert_array_equal(
            loaded.project(recording), train_model(method).project(recording)
        )
    with pytest.raises(InputError, match="already exists"):
        loaded.save(tmp_path / "model")


def test_model_load_does_not_import_scikit_learn(tmp_path):
    train_model("apmdp-svdd").save(tmp_path / "model")
    code = "import sys, diagnosis as m; m.Model.load('model'); print('sklearn' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"False"


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(
    ("header", "arrays", "message"),
    [
        ({"version": 3}, {}, "version 3"),
        ({"format": "other"}, {}, "another format"),
        ({"method": "os:getcwd"}, {}, "no trainable method"),
        ({"labels": ["a", "b"]}, {}, "labels"),
        ({"inputs": 3}, {}, "inputs"),
        ({}, {"0/coef": np.zeros(3)}, "not a usable model"),
        ({}, {"0/intercept": np.full(10, 1e3)}, "self-test"),
        ({}, {"0/coef": PicklePayload}, "not an evrig model"),
    ],
)
def test_model_load_rejects_altered_file_without_executing_it(header, arrays, message, tmp_path):
    path, marker_path = tmp_path / "model.npz", tmp_path / "ran"
    train_model("shtm").save(path)
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read("header.json")) | header
    arrays = {
        k: np.array([PicklePayload(marker_path)]) if v is PicklePayload else v
        for k, v in arrays.items()
    }
    np.savez(path, **{**train_model("shtm").arrays, **arrays})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("header.json", json.dumps(header))
    with pytest.raises(InputError, match=message):
        Model.load(path)
    assert not marker_path.exists()


def test_model_load_rejects_truncated_corrupt_and_foreign_files(tmp_path):
    path = tmp_path / "model"
    train_model("shtm").save(path)
    content = path.read_bytes()
    middle = len(content) // 2
    corrupt = content[:middle] + bytes(200) + content[middle + 200 :]
    for data in b"", content[:middle], content[:-5], corrupt, pickle.dumps([1]), b"file,label":
        path.write_bytes(data)
        with pytest.raises(InputError, match="model"):
            Model.load(path)


def test_train_reads_manifest_and_rejects_invalid_entries(tmp_path):
    manifest = tmp_path / "manifest.csv"
    for label in WHEEL_LABELS:
        recordings.write(simulate_wheel(label), tmp_path / f"{label}.nc")
    recordings.write(simulate_wheel("inner").between(0, 0.5), tmp_path / "short.nc")
    recordings.write(replace_vibration(simulate_wheel("inner"), unit="V"), tmp_path / "volts.nc")
    rows = "file,label\nhealthy.nc,Healthy\n"
    manifest.write_text(rows + "inner.nc,inner\nouter.nc,outer\n")
    assert train(manifest, "apmdp-svdd").diagnose(simulate_wheel("outer", run=1)).label == "outer"
    for extra_row, method, message in [
        ("", "apmdp-svdd", "two or more labels"),
        ("short.nc,inner", "apmdp-svdd", r"short\.nc: cannot be trained on"),
        ("volts.nc,inner", "apmdp-svdd", "do not measure the same quantity"),
        ("inner.nc,inner", "siostm", r"healthy\.nc: siostm is a method for engine"),
        ("inner.nc,inner", "siostn", "did you mean 'siostm'"),
    ]:
        manifest.write_text(rows + extra_row)
        with pytest.raises(InputError, match=message):
            train(manifest, method)


def test_bearing_model_classifies_real_recordings_at_mixed_rates(real_data):
    manifest = real_data / "bearings" / "manifest.csv"
    entries = read_manifest(manifest)
    selected = [
        e for e in entries if e.path.name.startswith(("DE_IR007", "DE_OR007_13", "DE_normal"))
    ]
    labelled = [examples(entry.read(), "apmdp-svdd", entry.label) for entry in selected]
    training = [
        each for each, e in zip(labelled, selected, strict=True) if e.columns["load"] != "1 hp"
    ]
    model = fit(training, "apmdp-svdd")
    assert len(training) < len(labelled)
    assert [model.diagnose(each).label for each in labelled] == [entry.label for entry in selected]


@pytest.mark.parametrize(
    ("label", "spans", "expected"),
    [
        ("worn", [], ["worn"] * 3),
        ("worn", [("outer", 1.6, 3)], ["healthy", "healthy", "worn"]),
        ("healthy", [("outer", 0, 1)], ["outer", "healthy", "healthy"]),
        ("misfire", [("misfire", 0.99, 1.1)], ["healthy", "misfire", "healthy"]),
        ("inner+outer", [("outer", 1, 3), ("inner", 2, 3)], ["healthy", "outer", "inner+outer"]),
    ],
)
def test_label_windows_follows_fault_spans(label, spans, expected):
    truth = Truth(label, tuple(FaultSpan(Fault(kind), *times) for kind, *times in spans))
    assert label_windows(truth, label, [0, 1, 2], [1, 2, 3]).tolist() == expected
