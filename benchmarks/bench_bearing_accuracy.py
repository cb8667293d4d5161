"""The accuracy of the bearing diagnosis, for docs/bearings.md. EVRIG_DATA has the real records."""

import os
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.harness import register_study
from diagnosis import BearingMonitor, BearingThresholds, classify_window, diagnose, measure_bearing
from diagnosis.bearing.summary import ChannelSummary, create_verdict
from recordings import Replay
from recordings.manifest import read_manifest
from tests.support import bearing_cases as cases
from tests.support.bearing_signals import BACKGROUND_KINDS
lazy from simulator import Wheel

OUTCOMES = cases.FAULTY_OUTCOMES + cases.HEALTHY_OUTCOMES
DEFECTS = ("outer", "inner", "ball")
MOTOR_2 = "motor_sound, motor 2"  # labelled healthy, but its inner-race lines may be real
MODIFICATIONS = {
    **{
        f"rpm {error:+} % off": partial(cases.scale_rpm, factor=1 + error / 100)
        for error in (-6, 6)
    },
    "no rpm": partial(cases.scale_rpm, factor=None),
    **{f"first {s} s": lambda recording, s=s: recording.between(0, s) for s in (2, 1)},
    "resampled to 10 kHz": partial(cases.resample_recording, new_rate_hz=10_000),
    **{f"white noise at {db} dB SNR": partial(cases.add_noise, snr_db=db) for db in (10, 0, -5)},
    **{f"played on a {r * 100:g} % ramp": partial(cases.vary_speed, ramp=r) for r in (0.04, 0.4)},
}


def create_row(heading, name, counts, outcomes=OUTCOMES):
    return {heading: name} | {outcome: counts[outcome] for outcome in outcomes}


def read_real_records():
    """Return the rig, label and recording of each real record."""
    records = []
    for directory in ("bearings", "bearings2"):
        for entry in read_manifest(Path(os.environ["EVRIG_DATA"], directory, "manifest.csv")):
            rig = MOTOR_2 if entry.path.name.startswith("motor2") else entry.columns["rig"]
            records.append((rig, entry.label, entry.read()))
    return records


@register_study
def measure_bearing_real():
    records = read_real_records()
    for name in dict.fromkeys(rig for rig, _, _ in records):
        counts = cases.count_outcomes(record[1:] for record in records if record[0] == name)
        yield create_row("rig", name, counts)


def count_measured_outcomes(measured, thresholds):
    """Decide again on cached measurements, and count the outcomes."""
    counts = Counter()
    for label, nameplate, windows in measured:
        summary = ChannelSummary()
        for window in windows:
            summary.add_window(classify_window(window, thresholds))
        verdict = create_verdict([summary], nameplate, thresholds)
        counts[cases.classify_outcome(label, verdict.label)] += 1
    return counts


def select_thresholds(measured):
    """Return the lowest scores that maximise correct verdicts and passes, less 10 per error."""

    def compute_utility(values):
        counts = count_measured_outcomes(measured, BearingThresholds(**values))
        return counts["correct"] + counts["passed"] - 10 * (counts["wrong"] + counts["false alarm"])

    best = {"min_score": 22, "min_ball_score": 12}
    for name, trials in (("min_score", range(12, 36)), ("min_ball_score", range(8, 22))):
        best = max((best | {name: value} for value in trials), key=compute_utility)
    return BearingThresholds(**best)


@register_study
def measure_bearing_held_out():
    """Score each rig with thresholds that were selected on the others."""
    rigs = {}
    for rig, label, each in read_real_records():
        if rig != MOTOR_2:
            rigs.setdefault(rig, []).append((label, each.nameplate, measure_bearing(each)))
    for name in [*rigs, "none"]:
        limits = select_thresholds([*rigs[rig] for rig in rigs if rig != name])
        scored = rigs.get(name) or [*measured for measured in rigs.values()]
        row = {"rig held out": name, "scores": f"{limits.min_score:g}, {limits.min_ball_score:g}"}
        yield row | create_row("rig held out", name, count_measured_outcomes(scored, limits))


@register_study
def measure_bearing_corruptions():
    """Corrupt each real record whose verdict is correct."""
    records = [(label, each) for _, label, each in read_real_records()]
    records = [(label, each) for label, each in records if diagnose(each).label == label]
    for kind in cases.CORRUPTION_KINDS:
        corrupt = partial(cases.corrupt_recording, kind=kind, random=np.random.default_rng(2027))
        corrupted = ((label, corrupt(each)) for label, each in records)
        yield create_row("corruption", kind, cases.count_outcomes(corrupted))


@register_study
def measure_bearing_robustness():
    records = [record[1:] for record in read_real_records() if record[0] not in (MOTOR_2, "rotor")]
    for name, modify in MODIFICATIONS.items():
        counts = cases.count_outcomes((label, modify(each)) for label, each in records)
        yield create_row("modification", name, counts)


@register_study
def measure_bearing_false_alarms(count=60):
    for background in BACKGROUND_KINDS:
        counts = cases.count_outcomes(cases.generate_healthy_cases(background, count))
        yield create_row("background", background, counts, cases.HEALTHY_OUTCOMES)


@register_study
def measure_bearing_synthetic(count=90):
    for label in (*DEFECTS, "cage", "inner+outer"):
        counts = cases.count_outcomes(cases.generate_faulty_cases(label, count))
        yield create_row("defect", label, counts, cases.FAULTY_OUTCOMES)


@register_study
def measure_bearing_wheels(specimen_count=5):
    """Every record is of another specimen."""
    speeds = ((300, None), (450, None), (600, None), (300, 600), (600, 300))
    labels = [label for label, _ in product(("healthy", *DEFECTS), range(specimen_count))]
    for index, (rpm, to_rpm) in enumerate(speeds):
        records = [
            (label, cases.simulate_wheel(label, unit, rpm, to_rpm=to_rpm))
            for unit, label in enumerate(labels, start=index * len(labels))
        ]
        name = f"{rpm} to {to_rpm} rpm" if to_rpm else f"{rpm} rpm"
        for duration_s in (10, 4):
            counts = cases.count_outcomes((label, r.between(0, duration_s)) for label, r in records)
            yield create_row("record", f"{name}, {duration_s} s", counts)


@register_study
def measure_bearing_two_faults(specimen_count=20):
    """The criteria were developed on units below 200, such as those at 600 rpm."""
    speeds = np.random.default_rng(0).uniform(300, 600, specimen_count)
    groups = {"600": enumerate([600] * specimen_count), "300 to 600": enumerate(speeds, 2000)}
    for name, units in ((name, list(group)) for name, group in groups.items()):
        for label in ("inner+outer", "ball+inner", "ball+outer"):
            records = ((label, cases.simulate_wheel(label, unit, rpm, 6)) for unit, rpm in units)
            counts = cases.count_outcomes(records)
            yield {"rpm": name} | create_row("defects", label, counts, cases.FAULTY_OUTCOMES)


@register_study
def measure_bearing_healthy_wheels(count=300):
    speeds = enumerate(np.random.default_rng(0).uniform(300, 600, count), start=1000)
    records = (("healthy", cases.simulate_wheel("healthy", unit, rpm, 4)) for unit, rpm in speeds)
    yield create_row("record", "healthy, 300 to 600 rpm, 4 s", cases.count_outcomes(records))


def measure_onset_latency(recording, label, onset_s, call_count):
    """Return the delay until `label`. A second call of `verdict` forces a full analysis."""
    monitor = BearingMonitor(recording.nameplate, memory_s=BearingMonitor.SESSION_MEMORY_S)
    for block in Replay(recording).blocks(0.1):
        monitor.feed(block)
        verdicts = [monitor.verdict() for _ in range(call_count if block.stop_s > onset_s else 1)]
        if block.stop_s > onset_s and verdicts[-1].label == label:
            return block.stop_s - onset_s
    return np.inf


@register_study
def measure_bearing_latency(specimen_count=12):
    random = np.random.default_rng(0)
    for index, kind in enumerate(DEFECTS):
        latencies_s = []
        for unit in range(3000 + 100 * index, 3000 + 100 * index + specimen_count):
            wheel, onset_s = (
                Wheel({"rpm": random.uniform(300, 600)}, unit=unit),
                random.uniform(5, 13),
            )
            wheel.inject({"kind": kind, "width_mm": 0.3, "depth_mm": 0.1, "start_s": onset_s})
            recording = wheel.read(onset_s + 10).blind()
            latencies_s.append([measure_onset_latency(recording, kind, onset_s, n) for n in (1, 2)])
        medians_s, maxima_s = np.median(latencies_s, axis=0), np.max(latencies_s, axis=0)
        yield {
            "0.3 mm spall": kind,
            "specimens": specimen_count,
            "median [s]": round(medians_s[0], 2),
            "longest [s]": round(maxima_s[0], 2),
            "median, full analysis [s]": round(medians_s[1], 2),
            "longest, full analysis [s]": round(maxima_s[1], 2),
        }
