"""Behaviour, API and stored files of release 0.1.0, whose formats are all at version 1."""

import functools
import json
import shutil
import tomllib

import numpy as np
import pytest

import diagnosis
import hil
import recordings
import scenarios
import simulator
from tests.compatibility import golden
from tests.compatibility.golden import DATA_DIRECTORY

GOLDEN = json.loads((DATA_DIRECTORY / "golden.json").read_text())
SAMPLE_TOLERANCE = 1e-3  # of the RMS: one quantisation step, as processors round differently
simulate_case = functools.cache(golden.simulate_case)


def assert_channels_match(actual, expected):
    for name, (sample_count, rms, *samples) in expected.items():
        assert actual[name][0] == sample_count, name
        np.testing.assert_allclose(
            actual[name][1:], [rms, *samples], rtol=0, atol=SAMPLE_TOLERANCE * rms, err_msg=name
        )


def assert_stored_recording_matches(recording, expected):
    np.testing.assert_equal(golden.summarise_recording(recording), expected)


@pytest.mark.parametrize("case", golden.CASES)
def test_simulator_reproduces_released_samples(case):
    machine, parameters, faults = golden.CASES[case]
    expected = GOLDEN["samples"][case]
    bench = simulator.MACHINES[machine](parameters, seed=7, unit=3, channels=list(expected))
    for fault in faults:
        bench.inject(fault)
    assert_channels_match(golden.summarise_channels(bench.read(0.3)), expected)


@pytest.mark.parametrize("case", golden.CASES)
def test_diagnose_reproduces_released_verdict(case):
    actual = golden.summarise_verdict(diagnosis.diagnose(simulate_case(case)))
    expected = GOLDEN["verdicts"][case]
    assert actual["label"] == expected["label"]
    assert actual["rpm"] == pytest.approx(expected["rpm"], rel=2e-3)
    assert actual["turns"] == pytest.approx(expected["turns"], abs=1)


@pytest.mark.parametrize("package", golden.PUBLIC_PACKAGES)
def test_package_keeps_released_names_and_parameters(package):
    for name, expected in GOLDEN["api"][package].items():
        actual = golden.list_parameters(package, name)
        assert [key for key in actual or () if key in (expected or ())] == (expected or []), name


def test_read_opens_released_recording():
    recording = recordings.read(DATA_DIRECTORY / "engine.nc")
    assert recording.marks
    assert_stored_recording_matches(recording, GOLDEN["recording"])


def test_recover_finalises_released_journal(tmp_path):
    [journal_path] = DATA_DIRECTORY.glob("interrupted.nc?*")
    shutil.copy(journal_path, tmp_path)
    recording = recordings.read(recordings.recover(tmp_path / "interrupted.nc"))
    assert_stored_recording_matches(recording, GOLDEN["recording"])


@pytest.mark.parametrize("method", GOLDEN["models"])
def test_model_load_gives_released_predictions(method):
    model = diagnosis.Model.load(DATA_DIRECTORY / f"{method}.model")
    expected = GOLDEN["models"][method]
    assert {case: model.diagnose(simulate_case(case)).label for case in expected} == expected


def test_read_manifest_opens_released_dataset():
    entries = recordings.read_manifest(DATA_DIRECTORY / "dataset" / "manifest.csv")
    assert [entry.path.name for entry in entries] == list(GOLDEN["dataset"])
    for entry in entries:
        assert_stored_recording_matches(entry.read(), GOLDEN["dataset"][entry.path.name])


def test_simulate_reproduces_released_dataset_from_its_scenario(tmp_path):
    manifest = scenarios.simulate(DATA_DIRECTORY / "scenario.toml", tmp_path, jobs=1)
    released = recordings.read_manifest(DATA_DIRECTORY / "dataset" / "manifest.csv")
    for entry, released_entry in zip(recordings.read_manifest(manifest), released, strict=True):
        columns = dict(entry.columns)  # a run whose speed changes now has `initial_rpm`
        columns["rpm"] = columns.pop("initial_rpm") or columns["rpm"]
        assert columns == released_entry.columns
        expected = GOLDEN["dataset"][entry.path.name]["channels"]
        assert_channels_match(golden.summarise_channels(entry.read()), expected)
    actual, expected = (
        json.loads((directory / "dataset.json").read_text())
        for directory in (tmp_path, DATA_DIRECTORY / "dataset")
    )
    assert actual["fingerprint"] == expected["fingerprint"]


def test_open_bench_runs_released_bench_file(tmp_path):
    engine = simulator.Engine(channels=simulator.Engine.WIRED)
    with hil.serve(engine, instrument="bench", fast=True) as virtual:
        text = (DATA_DIRECTORY / "bench.toml").read_text()
        for name, instrument in tomllib.loads(virtual.bench_toml())["instruments"].items():
            text = text.replace(f"{name.upper()}_RESOURCE", instrument["resource"])
        (tmp_path / "bench.toml").write_text(text)
        with hil.open_bench(tmp_path / "bench.toml") as bench:
            bench.inject({"kind": "misfire", "cylinder": 2})
            verdict = diagnosis.diagnose(bench.read(2.0))
        assert virtual.outputs_on() == []
    assert verdict.label == "misfire-2"
    assert verdict.rpm.mean == pytest.approx(2000, rel=0.05)
