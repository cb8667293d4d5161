"""The bearing paper's comparison of SVDD kernels on Iris, Wine and Seeds."""

import itertools
import time
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import load_iris, load_wine
from sklearn.preprocessing import StandardScaler

from diagnosis import SVDD, SVDDSearch
from diagnosis.estimators.sampling import sample_per_class
from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from evrig_core.filesystem import PathLike, read_text
from scenarios.studies.kernels import (
    BASELINE,
    KERNELS,
    measure_sphere_coverage,
    predict_nearest_exemplar,
)
from scenarios.studies.tables import CellKey, CellValue, ResultCells, Study, format_ranking
from scenarios.workers import Workers

STANDARDISED, RAW = "paper, standardised features", "paper, raw features"
CLASSES = ("I", "II", "III")
TEST_COUNTS = frozendict(
    Iris=20, Wine=15, Seeds=20
)  # of each class, as the paper's percentages imply
MAX_SEEDS_ROWS = 1000
SPLIT_DURATION_S = 2.0

# For each kernel: the accuracy on each class in per cent, and the time in ms.
PUBLISHED = frozendict(
    Iris=((100, 75, 90, 367), (100, 75, 90, 379), (100, 75, 95, 350)),
    Wine=((86.7, 73.3, 100, 365), (86.7, 66.7, 100, 360), (86.7, 73.3, 100, 355)),
    Seeds=((55, 45, 85, 396), (55, 40, 85, 397), (65, 80, 85, 389)),
)
ACCURACY = "{}: mean accuracy (%)"
BY_CLASS = "{}: accuracy by class (%)"
COVERAGE = "{}: test samples by the Weibull spheres that hold them (%)"
TIME = "{}: time to fit with tuned parameters and predict (ms)"

type Dataset = tuple[Float64Array, Any]


def read_seeds(path: PathLike) -> Dataset:
    """Return UCI's Seeds from its original file, or from a CSV of the same columns."""
    lines = read_text(path, max_bytes=1 << 20).replace(",", " ").strip().splitlines()
    if len(lines) < 2:
        raise InputError(f"the Seeds table has 210 rows, got {len(lines)}", path=path)
    try:
        table = np.loadtxt(lines, skiprows=int(lines[0][:1] not in "0123456789"), ndmin=2)
    except ValueError as error:
        raise InputError(f"not the Seeds table: {error}", path=path) from None
    if table.shape[1] != 8 or len(table) > MAX_SEEDS_ROWS or not np.isfinite(table).all():
        raise InputError(f"the Seeds table is 210 × 8 finite numbers, got {table.shape}", path=path)
    _, classes, counts = np.unique(table[:, 7], return_inverse=True, return_counts=True)
    if len(counts) != len(CLASSES) or counts.min() < 2 * TEST_COUNTS["Seeds"]:
        raise InputError(f"Seeds has 70 rows of each of 3 varieties, got {counts[:9]}", path=path)
    return table[:, :7], classes


def run_uci_study(repeats: int, seed: int, workers: Workers, seeds_file: PathLike | None) -> Study:
    """Return each kernel's accuracy over `repeats` random splits of each data set."""
    datasets = {"Iris": load_iris(return_X_y=True), "Wine": load_wine(return_X_y=True)}
    if seeds_file is not None:
        datasets["Seeds"] = read_seeds(seeds_file)
    splits = list(itertools.product(datasets, (STANDARDISED, RAW), range(seed, seed + repeats)))
    duration_s = len(splits) * SPLIT_DURATION_S
    results = workers.map(partial(_run_split, datasets), splits, len(splits), duration_s)
    cells = ResultCells(itertools.chain.from_iterable(results))
    headlines = {(ACCURACY.format(name), "Weibull", STANDARDISED) for name in datasets}
    title = "SVDD kernels on UCI data (Liu et al., 2023)"
    return Study(
        "uci",
        title,
        cells.build_rows(_list_published_figures(), headlines),
        _write_notes(cells, [*datasets], repeats),
        "UCI data sets",
    )


def _list_published_figures() -> dict[CellKey, float]:
    """Return the paper's value of each cell."""
    figures: dict[CellKey, float] = {}
    for (name, rows), protocol in itertools.product(PUBLISHED.items(), (STANDARDISED, RAW)):
        for kernel, (*accuracies, time_ms) in zip(KERNELS, rows, strict=True):
            figures[ACCURACY.format(name), kernel, protocol] = round(sum(accuracies) / 3, 1)
            figures[TIME.format(name), kernel, protocol] = time_ms
            for label, accuracy in zip(CLASSES, accuracies, strict=True):
                figures[BY_CLASS.format(name), f"{kernel}, class {label}", protocol] = accuracy
    return figures


def _run_split(datasets: dict[str, Dataset], split: tuple[str, str, int]) -> list[CellValue]:
    """Tune and test each kernel on one split, given as data set, protocol and seed."""
    name, protocol, seed = split
    X, y = datasets[name]
    test = sample_per_class(y, TEST_COUNTS[name], seed)
    if protocol == STANDARDISED:
        X = StandardScaler().fit(X[~test]).transform(X)
    results = []
    for title, kernel in KERNELS.items():
        search = SVDDSearch(kernel, random_state=seed).fit(X[~test], y[~test])
        start_s = time.perf_counter()
        predictions = SVDD(kernel, **search.best_params_).fit(X[~test], y[~test]).predict(X[test])
        elapsed_ms, scores = 1e3 * (time.perf_counter() - start_s), 100 * (predictions == y[test])
        results.append((ACCURACY, title, scores.mean()))
        for index, label in enumerate(CLASSES):
            results.append((BY_CLASS, f"{title}, class {label}", scores[y[test] == index].mean()))
        results.append((TIME, title, elapsed_ms))
    is_correct = predict_nearest_exemplar(search, X[test]) == y[test]
    results.append((ACCURACY, BASELINE, 100 * is_correct.mean()))
    results += [(COVERAGE, *case) for case in measure_sphere_coverage(search, X[test])]
    return [(table.format(name), method, protocol, value) for table, method, value in results]


def _write_notes(cells: ResultCells, names: list[str], repeats: int) -> list[str]:
    """State the conditions, and whether the Weibull kernel leads as in the paper."""
    notes = [
        f"These are real measurements, over {repeats} random split{'s' * (repeats > 1)}. The paper "
        "gives no split: its percentages imply 20 test samples a class, and 15 for Wine. No sample "
        "is both trained and tested on, so there is no second protocol.",
    ]
    for name in names:
        table = ACCURACY.format(name)
        means = {kernel: cells.get_mean(table, kernel, STANDARDISED) for kernel in KERNELS}
        leads = round(means["Weibull"], 1) > round(max(means["Polynomial"], means["Gaussian"]), 1)
        deviation = np.std(cells[table, "Weibull", STANDARDISED])
        notes.append(
            f"{name}: the Weibull kernel {'leads, as' if leads else 'does not lead, unlike'} in "
            f"the paper ({format_ranking(means)} %; a split varies by {deviation:.1f} points). The "
            f"nearest exemplar alone scores {cells.get_mean(table, BASELINE, STANDARDISED):.1f} %. "
            "On raw features, which the paper seems to use, Weibull scores "
            f"{cells.get_mean(table, 'Weibull', RAW):.1f} %."
        )
    if "Seeds" not in names:
        notes.append("Seeds was skipped: it is not bundled. Specify its file as seeds_file.")
    return notes
