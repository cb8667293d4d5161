"""False alarms and detections of baselines, on simulated and on real machines."""

import os
import tempfile
import warnings
from collections import Counter
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks.harness import register_study
from diagnosis import Baseline, diagnose
from recordings.manifest import read_manifest
from simulator import Engine, Motor, Vehicle, Wheel

SEED = 21  # no rule or constant was chosen on these units
SPALLS = [{"kind": kind, "width_mm": 0.3, "depth_mm": 0.1} for kind in ("outer", "inner", "ball")]
MOTOR_FAULTS = [
    {"kind": "inter_turn", "phase": "a", "turns": 3, "resistance_ohm": 0.001},
    {"kind": "demagnetisation", "fraction": 0.5},
    {"kind": "current_sensor", "phase": "a", "offset_a": 3},
    *SPALLS,
]
create_wheel = partial(Wheel, {"rpm": 500})


def simulate_unit(create_machine, duration_s, unit, run=0, fault=None):
    machine = create_machine(seed=SEED, unit=unit, run=run)
    if fault:
        machine.inject(fault)
    return machine.read(duration_s)


def learn_quietly(recordings, **options):
    with warnings.catch_warnings(action="ignore"):
        return Baseline.from_recordings(recordings, **options)


def score_station(name, simulate, counts, faults, methods=("limits",)):
    """Yield a row for each method, given the numbers of baseline, good and faulty units."""
    training_count, good_count, faulty_count = counts
    training = [simulate(unit) for unit in range(training_count)]
    baselines = {method: learn_quietly(training, method=method) for method in methods}
    results = Counter()
    cases = [None] * good_count + faults * (faulty_count // len(faults))
    for unit, fault in enumerate(cases, training_count):
        recording = simulate(unit, fault=fault)
        results["default"] += bool(fault) and diagnose(recording).label != "healthy"
        for method, baseline in baselines.items():
            results[method, bool(fault), baseline.diagnose(recording).verdict] += 1
    for method in methods:
        good, faulty = (
            results[method, is_faulty, "fault"] + results[method, is_faulty, "undecided"]
            for is_faulty in (False, True)
        )
        yield {
            "units": name,
            "baseline": f"{method}, {training_count} units",
            "good units rejected": f"{good} of {good_count:,}",
            "of those, undecided": str(results[method, False, "undecided"]),
            "faulty units rejected": f"{faulty} of {faulty_count}",
            "the same without a baseline": f"{results['default']} of {faulty_count}",
        }


@register_study
def measure_end_of_line():
    simulate = partial(simulate_unit, create_wheel, 4)
    yield from score_station("wheels", simulate, (30, 1000, 300), SPALLS, ("limits", "svdd"))


@register_study
def measure_machine_baselines():
    yield from score_station(
        "motors", partial(simulate_unit, Motor, 4), (30, 150, 60), MOTOR_FAULTS
    )
    misfires = [{"kind": "misfire", "cylinder": number} for number in (1, 2, 3, 4)]
    yield from score_station("engines", partial(simulate_unit, Engine, 4), (30, 100, 20), misfires)
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "cycle.csv")).write_text("time_s,speed_kmh\n0,60\n100,60\n")
        simulate = partial(simulate_unit, partial(Vehicle, {"drive_cycle": str(path)}), 4)
        faults = [fault | {"location": "rear_right"} for fault in MOTOR_FAULTS]
        yield from score_station("vehicles", simulate, (10, 20, 6), faults)


@register_study
def measure_small_baselines():
    """Draw 40 baselines of each size, and test 10 other healthy recordings against each."""
    rng, simulate = np.random.default_rng(0), partial(simulate_unit, create_wheel, 4)
    wheels = [[simulate(unit, run) for run in range(25)] for unit in range(8)]
    population = [[simulate(unit) for unit in range(200)]]
    for name, pools, is_named in [
        ("one wheel", wheels, False),
        ("different wheels, named in `specimen`", population, True),
        ("different wheels, not named", population, False),
    ]:
        row = {"recordings of": name}
        for count in (2, 4):
            anomaly_count = 0
            for pool in pools * (40 // len(pools)):
                drawn = [pool[index] for index in rng.permutation(len(pool))[: count + 10]]
                specimens = [*map(str, range(count))] if is_named else None
                baseline = learn_quietly(drawn[:count], specimens=specimens)
                anomaly_count += sum(bool(baseline.diagnose(each).faults) for each in drawn[count:])
            row[f"false alarms, baseline of {count}"] = f"{anomaly_count} of 400"
        yield row


def read_recording(entry):
    with entry.stream() as source:
        return source.read(60)


def iterate_real_groups(directory):
    """Yield each rig's name, with the baseline, healthy and faulty recordings of one specimen."""
    entries = [
        entry
        for name in ("bearings", "bearings2")
        for entry in read_manifest(directory / name / "manifest.csv")
    ]

    def select_recordings(column, value):
        members = [entry for entry in entries if entry.columns[column].startswith(value)]
        healthy = [read_recording(entry) for entry in members if entry.label == "healthy"]
        return healthy, [read_recording(entry) for entry in members if entry.label != "healthy"]

    for specimen in sorted({e.columns["bearing_id"] for e in entries if e.columns["rig"] == "ims"}):
        healthy, faulty = select_recordings("bearing_id", specimen)
        yield "IMS, every other healthy record", healthy[::2], healthy[1::2], faulty
    healthy, faulty = select_recordings("rig", "hit_mfs")
    yield "HIT, one record at each speed", healthy, [], faulty
    (healthy,), faulty = select_recordings("bearing_id", "cwru_DE")
    halves = [healthy.between(0, 2.5), healthy.between(2.5, 5)]
    yield "CWRU drive end, two halves of one record", halves, [], faulty


@register_study
def measure_real_baselines():
    """Needs the directory in EVRIG_DATA."""
    groups = iterate_real_groups(Path(os.environ["EVRIG_DATA"]))
    for rig, members in groupby(groups, key=lambda group: group[0]):
        healthy, default, compared = [], [], []
        for _, training, others, faulty in members:
            baseline = learn_quietly(training)
            healthy += [baseline.diagnose(each).verdict for each in others]
            default += [diagnose(each).verdict for each in faulty]
            compared += [baseline.diagnose(each).verdict for each in faulty]

        def format_counts(verdicts):
            names = ("fault", "undecided", "no-fault-found")
            return " / ".join(str(verdicts.count(name)) for name in names) if verdicts else "none"

        yield {
            "rig and baseline": rig,
            "faulty, no baseline": format_counts(default),
            "faulty, with the baseline": format_counts(compared),
            "other healthy records": format_counts(healthy),
        }
