"""The tables of Xu et al. (2018), doi:10.1177/1687814018816563, on the simulated engine."""

import itertools
import time
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from diagnosis import SHTM, SIOSTM, SIOSVM, SVM
from diagnosis.estimators.cp import Factors, cp_decompose
from evrig_core.arrays import Float64Array
from scenarios.studies.drift import DRIFT_NOTE, score_drift
from scenarios.studies.signals import ENGINE_RPM, ENGINE_STATES, simulate_engine_set
from scenarios.studies.tables import (
    PAPER,
    SIMULATED_SOURCE,
    CellKey,
    CellValue,
    ResultCells,
    Study,
    format_ranking,
)
from scenarios.workers import Workers

DRAW_COUNT = 20  # of the 20 training tensors, for each engine
BAND_COUNT = 4  # of four neighbouring speeds
ENGINE_DURATION_S = 10.0

ACCURACY = "Accuracy (%)"
UNSEEN = "Accuracy on the 60 tensors outside the batch fit (%)"
STEP = "SIOSTM accuracy by step size (%)"
EVICTION = "SIOSTM accuracy by eviction rule (%)"
TEETH = "Accuracy from the crank and cam signals alone (%)"
TIME = "Time to train and predict, with any decomposition (s)"
HELD_OUT_BOTH = "held-out engines and speeds"

PAPER_COUNTS = frozendict(  # in the paper's order, from worst to best
    SVM=(16, 6, 6, 6, 6),
    SIOSVM=(16, 12, 12, 12, 12),
    SIOSTM=(15, 15, 15, 16, 16),
    SHTM=(15, 16, 15, 16, 16),
)
PAPER_SECONDS = frozendict(SVM=9.42, SIOSVM=11.25, SIOSTM=5.09, SHTM=5.59)
VARIANTS: frozendict[tuple[str, str], dict[str, Any]] = frozendict(
    {
        (STEP, "η = 1e-4"): {"step_size": 1e-4},
        (STEP, "η = 1e-5"): {"step_size": 1e-5},
        (STEP, "η by formula"): {},
        (EVICTION, "budget (default)"): {},
        (EVICTION, "none"): {"eviction": "none"},
        (EVICTION, "as published"): {"eviction": "paper"},
    }
)


class _EngineResult(NamedTuple):
    """One engine's results under the paper's protocol, and its samples for the held-out ones."""

    values: list[CellValue]
    flat: Float64Array
    factors: Factors
    tooth_factors: Factors
    states: Any


def run_misfire_study(repeats: int, seed: int, workers: Workers) -> Study:
    """Return the paper's protocol on each of `repeats` engines, then the held-out ones."""
    job = partial(_run_engine, seed)
    engines = list(workers.map(job, range(repeats), repeats, repeats * ENGINE_DURATION_S))
    drift_values = [*score_drift(each.tooth_factors, each.states, seed) for each in engines]
    paper_values = [*each.values for each in engines]
    cells = ResultCells([*paper_values, *_score_held_out(engines, seed), *drift_values])
    headlines = {(ACCURACY, name, PAPER) for name in ("SHTM", "SIOSTM")}
    title = "Misfire by support tensor machines (Xu et al., 2018)"
    return Study(
        "misfire",
        title,
        cells.build_rows(_list_published_figures(), headlines),
        _write_notes(cells, repeats),
        SIMULATED_SOURCE,
    )


def _list_published_figures() -> dict[CellKey, float]:
    """Return the paper's value of each cell."""
    figures: dict[CellKey, float] = {(STEP, "η = 1e-4", PAPER): 60, (STEP, "η = 1e-5", PAPER): 82.5}
    figures |= {(STEP, "η by formula", PAPER): 96.25, (EVICTION, "as published", PAPER): 96.25}
    for name, counts in PAPER_COUNTS.items():
        figures[ACCURACY, name, PAPER] = 100 * sum(counts) / 80
        figures[TIME, name, PAPER] = PAPER_SECONDS[name]
        for state, count in zip(ENGINE_STATES, counts, strict=True):
            figures["Correct, of 16", f"{name}, {state}", PAPER] = count
    return figures


def _reduce_to_span(flat: Float64Array) -> Float64Array:
    """Return n × n coordinates with the inner products of n long rows.

    A linear classifier depends only on those, so it gives the same predictions in far less time.
    """
    values, vectors = np.linalg.eigh((flat @ flat.T).astype(np.float64))
    return np.asarray(vectors * np.sqrt(values.clip(0)))


def _run_engine(seed: int, unit: int) -> _EngineResult:
    """Run the paper's protocol on one simulated engine."""
    tensors, teeth, states = simulate_engine_set(seed, unit)
    flat = tensors.reshape(len(tensors), -1)
    factors, reduced = cp_decompose(tensors), _reduce_to_span(flat)
    results: list[CellValue] = []
    for draw in range((seed + unit) * DRAW_COUNT, (seed + unit + 1) * DRAW_COUNT):
        online: dict[str, Any] = {"initial": 0.25, "random_state": draw}
        start = SIOSTM(**online, steps=0).fit(factors, states).initial_
        classifiers: dict[str, tuple[Any, Any, Any]] = {
            "SVM": (SVM(), reduced, start),
            "SIOSVM": (SIOSVM(**online), reduced, slice(None)),
            "SHTM": (SHTM(), factors, start),
            "SIOSTM": (SIOSTM(**online), factors, slice(None)),
        }
        for name, (classifier, X, rows) in classifiers.items():
            is_correct = classifier.fit(X[rows], states[rows]).predict(X) == states
            results.append((ACCURACY, name, PAPER, 100 * is_correct.mean()))
            for state, count in zip(ENGINE_STATES, np.bincount(states, is_correct), strict=True):
                results.append(("Correct, of 16", f"{name}, {state}", PAPER, count))
            results.append((UNSEEN, name, PAPER, 100 * np.delete(is_correct, start).mean()))
        for (table, method), options in VARIANTS.items():
            score = SIOSTM(**online, **options).fit(factors, states).score(factors, states)
            results += [(table, method, PAPER, 100 * score)]
    for name, (classifier, _, rows) in classifiers.items():
        start_s = time.perf_counter()
        X = cp_decompose(tensors) if isinstance(classifier, SHTM) else flat
        classifier.fit(X[rows], states[rows]).predict(X)
        results += [(TIME, name, PAPER, time.perf_counter() - start_s)]
    return _EngineResult(results, flat.astype(np.float32), factors, cp_decompose(teeth), states)


def _score_held_out(engines: list[_EngineResult], seed: int) -> Iterator[CellValue]:
    """Score the default classifiers on engines and speeds that they were not trained on."""
    states = np.concatenate([each.states for each in engines])
    unit = np.repeat(range(len(engines)), len(engines[0].states))
    band = np.arange(len(states)) % len(ENGINE_RPM) * BAND_COUNT // len(ENGINE_RPM)
    reduced = _reduce_to_span(np.concatenate([each.flat for each in engines], dtype=np.float64))
    factors, teeth = (
        Factors(np.concatenate([part.values for part in parts]), parts[0].shape)
        for parts in ([e.factors for e in engines], [e.tooth_factors for e in engines])
    )
    folds = [("held-out speeds", band != b, band == b) for b in range(BAND_COUNT)]
    if len(engines) > 1:
        folds += [("held-out engines", unit != u, unit == u) for u in range(len(engines))]
        folds += [
            (HELD_OUT_BOTH, (unit != u) & (band != b), (unit == u) & (band == b))
            for u, b in itertools.product(range(min(len(engines), 8)), range(BAND_COUNT))
        ]
    classifiers: list[tuple[str, str, Any, Any]] = [
        (ACCURACY, "SVM", SVM(), reduced),
        (ACCURACY, "SIOSVM", SIOSVM(random_state=seed), reduced),
        (ACCURACY, "SHTM", SHTM(), factors),
        (ACCURACY, "SIOSTM", SIOSTM(random_state=seed), factors),
        (TEETH, "SHTM", SHTM(), teeth),
        (TEETH, "SIOSTM", SIOSTM(random_state=seed), teeth),
        (TEETH, "SIOSTM from a 25 % start", SIOSTM(initial=0.25, random_state=seed), teeth),
    ]
    for (protocol, train, test), (table, name, classifier, X) in itertools.product(
        folds, classifiers
    ):
        score = classifier.fit(X[train], states[train]).score(X[test], states[test])
        yield table, name, protocol, 100 * score


def _write_notes(cells: ResultCells, repeats: int) -> list[str]:
    """State the conditions, and whether the paper's ranking is reproduced."""
    runs = np.array([cells[ACCURACY, name, PAPER] for name in PAPER_COUNTS])
    reproduced_count = int((np.diff(runs, axis=0) > 0).all(axis=0).sum())
    means = {name: cells.get_mean(ACCURACY, name) for name in PAPER_COUNTS}
    is_reproduced = (np.diff(runs.mean(axis=1)) > 0).all()
    published, budget = (cells.get_mean(EVICTION, n) for n in ("as published", "budget (default)"))
    notes = [
        f"The signals are simulated: {repeats} engine{'s' * (repeats > 1)}, with {DRAW_COUNT} "
        "draws of the training set on each. The paper's came from one real engine.",
        f"The paper's ranking, {' < '.join(PAPER_COUNTS)}, "
        f"{'appears' if is_reproduced else 'does not appear'} in the means "
        f"({format_ranking(means)} %). It appeared in {reproduced_count} of {runs.shape[1]} runs.",
        "The paper's protocol leaks: it tests on all 80 tensors, of which 20 trained the batch "
        "classifiers, and the online ones draw from all 80. SVM and SHTM are SIOSVM and SIOSTM "
        "before their online steps.",
        f"The published eviction rule scored {published:.1f} %, against {budget:.1f} % for the "
        "budget that SIOSTM uses here.",
        "The paper's fixed step sizes depend on its unstated scaling, and its times are from "
        "MATLAB on a Core i3.",
        DRIFT_NOTE,
    ]
    if repeats == 1:
        return [*notes, "No engine was held out, since there was only one."]
    paper, teeth = (cells.get_mean(table, "SIOSTM", HELD_OUT_BOTH) for table in (ACCURACY, TEETH))
    summary = f"SIOSTM scored {paper:.1f} %, and {teeth:.1f} % from the crank and cam signals alone"
    return [*notes, f"On {HELD_OUT_BOTH}, {summary}."]
