"""Accuracy studies of the trained bearing models, and the papers' tables for the manual."""

import os
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import compress, product
from pathlib import Path

import numpy as np

from benchmarks.harness import register_study
lazy from diagnosis.estimators.sampling import assign_folds
lazy from recordings import read_manifest
lazy from scenarios import reproduce, train_from_nameplate
lazy from scenarios.studies import bearing, drift, misfire, uci
lazy from scenarios.training import examples, fit
lazy from simulator import Wheel

OUTCOMES = ("fault named", "passed", "wrong part", "fault passed", "false alarm", "undecided")


def classify_outcome(label, predicted):
    if predicted == "undecided":
        return predicted
    if label == "healthy":
        return "passed" if predicted == label else "false alarm"
    return {label: "fault named", "healthy": "fault passed"}.get(predicted, "wrong part")


def format_counts(counts):
    return {"recordings": counts.total()} | {outcome: counts[outcome] for outcome in OUTCOMES}


def get_data_path(*parts):
    return Path(os.environ["EVRIG_DATA"], *parts)


def simulate_wheel_runs(units):
    """Return the recording, label and specimen of four 4 s runs per wheel, at 400 or 600 rpm."""
    runs = []
    for unit, (run, label) in product(units, enumerate(("healthy", "inner", "outer", "ball"))):
        parameters = {"rpm": 400 + 200 * (unit % 2)}
        wheel = Wheel(parameters, seed=7, unit=unit, run=run, channels=["vibration", "tacho"])
        if label != "healthy":
            width_mm = np.random.default_rng([unit, run]).uniform(0.2, 0.5)
            wheel.inject({"kind": label, "width_mm": width_mm})
        runs.append((wheel.read(4), label, unit))
    return runs


def read_real_runs(directory, column="bearing_id"):
    """Return the recording, the label and the manifest's `column` of each real record."""
    entries = read_manifest(get_data_path(directory, "manifest.csv"))
    return [(entry.read(), entry.label, entry.columns[column]) for entry in entries]


@register_study
def measure_trained_models():
    """Verdicts of the bearing models on specimens that they were not trained on."""
    sets = simulate_wheel_runs(range(6)), simulate_wheel_runs(range(100, 140))
    sets += read_real_runs("bearings"), read_real_runs("bearings2")
    for method in "order-logistic", "order-svdd", "apmdp-svdd":
        simulated, unseen, real, more_real = (
            [(examples(recording, method, label), label, group) for recording, label, group in runs]
            for runs in sets
        )
        folds = assign_folds([row[1] for row in real], [row[2] for row in real], 5)
        protocols = {
            "simulated": [(simulated, unseen)],
            "real": [
                (list(compress(real, folds != fold)), list(compress(real, folds == fold)))
                for fold in range(5)
            ],
            "real, second set": [(real, more_real)],
        }
        for protocol, splits in protocols.items():
            counts, raw_counts = Counter(), Counter()
            for train, test in splits:
                windows, _, groups = zip(*train, strict=True)
                model = fit(windows, method, groups=groups)
                raw = replace(model, card=model.card.model_copy(update={"held_out": {}}))
                for counter, variant in (counts, model), (raw_counts, raw):
                    counter.update(
                        classify_outcome(y, variant.diagnose(x).label) for x, y, _ in test
                    )
            error_count = sum(raw_counts[outcome] for outcome in OUTCOMES[2:5])
            row = {"method": f"`{method}`", "test set": protocol} | format_counts(counts)
            yield row | {"errors without thresholds": error_count}


@register_study
def measure_nameplate_models():
    """One model for each bearing type of each rig, trained on the simulator alone."""
    models, counts = {}, defaultdict(Counter)
    for recording, label, rig in read_real_runs("bearings", "rig") + read_real_runs(
        "bearings2", "rig"
    ):
        if (key := (rig, recording.nameplate.orders)) not in models:
            rate_hz = next(iter(recording.channels.values())).rate_hz
            duration_s = min(recording.seconds, 4)
            models[key] = train_from_nameplate(
                recording.nameplate, rate_hz=rate_hz, seconds=duration_s
            )
        counts[rig][classify_outcome(label, models[key].diagnose(recording).label)] += 1
    for rig, counter in counts.items():
        yield {"rig": rig} | format_counts(counter)


@cache
def reproduce_once(name, **options):
    """Run a study once for all its tables, and print the notes that the manual summarises."""
    study = reproduce(name, jobs=1, **options)
    print(*study.notes, sep="\n")
    return study


def index_cells(study):
    """Return the measured and the published figures as text, by table, method and protocol."""
    measured = {
        row[:3]: f"{row.measured:.1f}" + (f" ± {row.spread:.1f}" if row.spread >= 0.05 else "")
        for row in study.rows
    }
    return measured, {row[:3]: f"{row.paper:g}" for row in study.rows if row.paper is not None}


@register_study
def measure_misfire_paper():
    measured, published = index_cells(reproduce_once("misfire"))
    methods = {name: (misfire.ACCURACY, name) for name in misfire.PAPER_COUNTS} | {
        "SIOSTM, published eviction": (misfire.EVICTION, "as published"),
        "SIOSTM, η = 1e-4": (misfire.STEP, "η = 1e-4"),
        "SIOSTM, η = 1e-5": (misfire.STEP, "η = 1e-5"),
        "SIOSTM, crank and cam alone": (misfire.TEETH, "SIOSTM"),
    }
    for name, key in methods.items():
        row = {"method": name, "published": published.get((*key, "paper"))}
        row["paper's protocol"] = measured.get((*key, "paper"))
        yield row | {
            p: measured.get((*key, p)) for p in ("held-out engines", misfire.HELD_OUT_BOTH)
        }


@register_study
def measure_misfire_drift():
    """Accuracy in each third of the stream; model size and CPU time in the last third."""
    measured, _ = index_cells(reproduce_once("misfire"))
    for kind, method in product(drift.FINAL_SHIFTS_DEG, drift.UPDATES):
        row = {"drift": kind, "method": method}
        for segment in drift.SEGMENTS:
            row[f"{segment}, %"] = measured[drift.ACCURACY.format(kind), method, segment]
        for heading, table in ("support tensors", drift.SIZE), ("ms per update", drift.TIME):
            row[heading] = measured[table.format(kind), method, drift.SEGMENTS[-1]].split()[0]
        yield row


@register_study
def measure_bearing_paper():
    measured, published = index_cells(reproduce_once("bearing"))
    for protocol in (
        *(f"paper, {percent} % training" for percent in (60, 50, 40)),
        *bearing.HELD_OUT,
    ):
        keys = {
            f"{rpm} rpm": (bearing.ACCURACY.format(rpm), bearing.PIPELINE, protocol)
            for rpm in bearing.WHEEL_RPM
        }
        floor = published.get(keys["300 rpm"])
        row = {"protocol": protocol, "published": floor and f"≥ {floor}"}
        yield row | {heading: measured[key] for heading, key in keys.items()}


@register_study
def measure_bearing_paper_real():
    folds = list(bearing.build_real_folds(get_data_path("bearings", "manifest.csv"), 0))
    scores = defaultdict(lambda: defaultdict(list))
    for fold in folds:
        for _, method, protocol, accuracy in bearing.run_fold(0, fold):
            scores[protocol][method].append(accuracy)
    for protocol, methods in scores.items():
        cells = {name: f"{np.mean(v):.0f} ± {np.std(v, ddof=1):.0f}" for name, v in methods.items()}
        yield {"split": protocol, "folds": len(methods[bearing.PIPELINE])} | cells


@register_study
def measure_uci_paper():
    seeds_file = get_data_path("uci", "seeds.csv")
    measured, published = index_cells(reproduce_once("uci", seeds_file=seeds_file))
    for name in uci.PUBLISHED:
        table = uci.ACCURACY.format(name)
        row = {"data": name, "published Weibull": published[table, "Weibull", uci.STANDARDISED]}
        row |= {
            m: measured[table, m, uci.STANDARDISED] for m in (*reversed(uci.KERNELS), uci.BASELINE)
        }
        yield row | {"Weibull, raw features": measured[table, "Weibull", uci.RAW]}
