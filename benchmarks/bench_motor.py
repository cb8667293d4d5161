"""The accuracy of the motor and vehicle diagnoses, for docs/motor.md."""

import os
from collections import Counter
from pathlib import Path

import diagnosis
from benchmarks.harness import register_study
from simulator import Vehicle
lazy from tests.support import motor_study

HEALTHY_SPECIMEN_COUNT, FAULTY_SPECIMEN_COUNT = 200, 20
# Each fault at decreasing sizes.
FAULT_SIZES = (
    ({"kind": "inter_turn", "turns": 1}, "resistance_ohm", (0.001, 0.003, 0.01)),
    ({"kind": "inter_turn", "turns": 3}, "resistance_ohm", (0.01, 0.02, 0.05)),
    ({"kind": "demagnetisation"}, "fraction", (0.45, 0.4, 0.3)),
    ({"kind": "current_sensor"}, "offset_a", (2, 1.5)),
    ({"kind": "current_sensor"}, "gain", (1.04, 1.03)),
    ({"kind": "eccentricity"}, "dynamic_mm", (0.3, 0.24, 0.18)),
    *(({"kind": kind}, "width_mm", (0.3, 0.2, 0.1)) for kind in ("outer", "inner", "ball")),
    ({"kind": "cage"}, "interference_um", (8, 4, 2)),
)


def count_outcomes(fault, specimen_count, seed):
    """Return a table row. A verdict is correct only with the true label and the true phase."""
    counts = dict.fromkeys(["correct", "wrong", "cleared", "undecided"], 0)
    for unit in range(specimen_count):
        recording, injected = motor_study.simulate_specimen(fault, unit, seed=seed)
        verdict = diagnosis.diagnose(recording)
        phases = {each.phase for each in verdict.faults} - {None}
        if verdict.label == recording.truth.label and phases <= {(injected or {}).get("phase")}:
            counts["correct"] += 1
        else:
            counts[
                {"healthy": "cleared", "undecided": "undecided"}.get(verdict.label, "wrong")
            ] += 1
    settings = dict(fault or {"kind": "healthy"})
    state = f"`{settings.pop('kind')}`"
    size = ", ".join(f"{key} = {value:g}" for key, value in settings.items())
    return {"state": state, "size": size} | counts


@register_study
def measure_motor_accuracy():
    """Every state has its own specimens. The thresholds were set on those of seed 0."""
    for seed, fault in enumerate(motor_study.FAULTS.values(), 1):
        count = FAULTY_SPECIMEN_COUNT if fault else HEALTHY_SPECIMEN_COUNT
        yield count_outcomes(fault, count, seed)


@register_study
def measure_motor_detection_limits():
    for fault, key, sizes in FAULT_SIZES:
        for size in sizes:
            yield count_outcomes(fault | {key: size}, FAULTY_SPECIMEN_COUNT, 100)


@register_study
def measure_motor_real():
    counts = {}
    for row, recording in motor_study.load_real_records(Path(os.environ["EVRIG_DATA"])):
        extent = f", {row['shorted_percent']} % of a phase" * bool(row["shorted_percent"])
        cases = {"healthy" if row["label"] == "healthy" else f"short{extent}": recording}
        if row["fault_start_s"]:
            cases["before the short"] = recording.between(0, float(row["fault_start_s"]))
        for state, each in cases.items():
            counts.setdefault((row["rig"], state), Counter())[diagnosis.diagnose(each).label] += 1
    for (rig, state), labels in counts.items():
        labels = {"inter_turn": 0, "undecided": 0} | labels
        yield {"rig": rig, "state": state} | {f"`{key}`": count for key, count in labels.items()}


def diagnose_wltc(state, seed, *faults):
    """Return a table row with the verdict on one vehicle over the whole WLTC."""
    vehicle = Vehicle(seed=seed)
    for fault in faults:
        vehicle.inject(fault)
    monitor = diagnosis.monitor_for(vehicle.nameplate)
    for block in vehicle.blocks(4, vehicle.duration_s):
        monitor.feed(block.blind())
    verdict = monitor.verdict()
    return {"vehicle": state, "verdict": verdict.sentence, "reason": verdict.reason}


@register_study
def measure_vehicle_wltc():
    spall = {"kind": "outer", "location": "rear_right", "width_mm": 0.5, "depth_mm": 0.1}
    yield diagnose_wltc("Healthy", 1)
    yield diagnose_wltc("Outer-race spall of 0.5 mm at `rear_right`", 2, spall)
