"""The golden cases, and the writer of the files in `data/`.

The files were written by running this module with release 0.1.0 installed, so it uses only that
release's public API. They stand for what users have stored: never write them again.
"""

import importlib
import inspect
import json
import multiprocessing
import os
import tempfile
from pathlib import Path

import numpy as np

import diagnosis
import recordings
import scenarios
import simulator
from recordings.journal import Journal

DATA_DIRECTORY = Path(__file__).parent / "data"
PUBLIC_PACKAGES = [
    "recordings",
    "simulator",
    "diagnosis",
    "hil",
    "scenarios",
    "scenarios.plots",
]
CASES = {
    "engine": ("engine", {}, []),
    "engine-misfire": ("engine", {"rpm": 2200}, [{"kind": "misfire", "cylinder": 2}]),
    "engine-pair": (
        "engine",
        {"rpm": 3000, "wheel": "36-1"},
        [{"kind": "misfire", "cylinder": 1}, {"kind": "misfire", "cylinder": 3}],
    ),
    "engine-random": ("engine", {}, [{"kind": "misfire", "cylinder": 4, "probability": 0.3}]),
    "engine-sensor": ("engine", {}, [{"kind": "missed_tooth"}, {"kind": "mains_hum"}]),
    "wheel": ("wheel", {"rpm": 600}, []),
    "wheel-outer": ("wheel", {"rpm": 600}, [{"kind": "outer"}]),
    "wheel-inner": ("wheel", {"rpm": 500}, [{"kind": "inner"}]),
    "wheel-ball": ("wheel", {"rpm": 600}, [{"kind": "ball"}]),
    "wheel-cwru": ("wheel", {"preset": "cwru"}, [{"kind": "inner"}]),
}
TRAINING_SCENARIOS = {
    "engine": 'machine = "engine"\nseconds = 1.0\nrpm = 2200\nunits = 2\n[[case]]\n[[case]]\n'
    'faults = [{kind = "misfire", cylinder = 2}]',
    "wheel": 'machine = "wheel"\nseconds = 4\nrpm = 600\nunits = 5\n[[case]]\n[[case]]\n'
    'faults = [{kind = "outer"}]',
}
MODEL_CASES = {"engine": ["engine-misfire", "wheel"], "wheel": ["wheel", "wheel-outer", "engine"]}


def simulate_case(name, duration_s=4.0, all_channels=False):
    machine, parameters, faults = CASES[name]
    bench_class = simulator.MACHINES[machine]
    channels = list(bench_class.CHANNELS) if all_channels else None
    bench = bench_class(parameters, seed=7, unit=3, channels=channels)
    for fault in faults:
        bench.inject(fault)
    return bench.read(duration_s)


def summarise_channels(recording):
    """Return each channel's length, RMS and six evenly spaced values."""
    summaries = {}
    for name, channel in recording.channels.items():
        values = getattr(channel, "values", None)
        values = np.asarray(channel.times_s if values is None else values, float)
        samples = values[np.linspace(0, values.size - 1, 6).astype(int)]
        summaries[name] = [values.size, np.sqrt(np.nanmean(values**2)), *samples]
    return summaries


def summarise_recording(recording):
    summary = {
        "channels": summarise_channels(recording),
        "units": {name: getattr(each, "unit", None) for name, each in recording.channels.items()},
        "nameplate": recording.nameplate.model_dump(mode="json", exclude_unset=True),
        "marks": recording.marks,
        "provenance": dict(recording.provenance),
        "truth": [recording.truth.label, recording.truth.spans],
        "span_s": [recording.start_s, recording.stop_s],
    }
    return json.loads(json.dumps(summary))


def summarise_verdict(verdict):
    return {"label": verdict.label, "rpm": verdict.rpm.mean, "turns": verdict.turns}


def list_parameters(package, name):
    """Return the parameter names of a public function, or None for any other object."""
    member = getattr(importlib.import_module(package), name)
    return list(inspect.signature(member).parameters) if inspect.isfunction(member) else None


def create_marked_engine():
    engine = simulator.Engine({"rpm": 3000}, channels=["crank_speed", "crank", "cam"])
    engine.inject({"kind": "misfire", "cylinder": 2})
    engine.inject({"kind": "dropout", "channel": "crank_speed", "start_s": 0.05, "stop_s": 0.06})
    return engine


def write_interrupted_journal():
    with Journal(DATA_DIRECTORY / "interrupted.nc") as journal:
        for block in create_marked_engine().blocks(0.05, 0.15):
            journal.append(block)
        os._exit(0)


def write_models():
    labels = {}
    with tempfile.TemporaryDirectory() as directory:
        for machine, text in TRAINING_SCENARIOS.items():
            (path := Path(directory, f"{machine}.toml")).write_text(text)
            manifest = scenarios.simulate(path, Path(directory, machine), jobs=1)
            signals = {name: simulate_case(name) for name in MODEL_CASES[machine]}
            for method in diagnosis.METHODS:
                if ("-" in method) == (machine == "wheel"):
                    model = scenarios.train(manifest, method, jobs=1)
                    model.save(DATA_DIRECTORY / f"{method}.model")
                    labels[method] = {n: model.diagnose(s).label for n, s in signals.items()}
    return labels


def main():
    recordings.write(recording := create_marked_engine().read(0.15), DATA_DIRECTORY / "engine.nc")
    process = multiprocessing.Process(target=write_interrupted_journal)
    process.start()
    process.join()
    manifest = scenarios.simulate(DATA_DIRECTORY / "scenario.toml", DATA_DIRECTORY / "dataset")
    entries = recordings.read_manifest(manifest)
    golden = {
        "samples": {name: summarise_channels(simulate_case(name, 0.3, True)) for name in CASES},
        "verdicts": {
            name: summarise_verdict(diagnosis.diagnose(simulate_case(name))) for name in CASES
        },
        "recording": summarise_recording(recording),
        "dataset": {entry.path.name: summarise_recording(entry.read()) for entry in entries},
        "models": write_models(),
        "api": {
            package: {
                name: list_parameters(package, name)
                for name in importlib.import_module(package).__all__
            }
            for package in PUBLIC_PACKAGES
        },
    }
    (DATA_DIRECTORY / "golden.json").write_text(json.dumps(golden) + "\n")


if __name__ == "__main__":
    main()
