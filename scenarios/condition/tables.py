"""Indicators of files as a table, their ranking, and baselines from files."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal

lazy import numpy as np
lazy import pandas as pd

from diagnosis.condition.baseline import DEFAULT_FALSE_ALARM_RATE, Baseline
from diagnosis.condition.indicators import (
    Observation,
    measure_indicators,
    measure_windows,
    split_key,
)
from evrig_core.errors import InputError, add_error_context
from recordings.faults import faults_of
from recordings.manifest import Entry, get_number
from recordings.nameplate import Nameplate
from scenarios.condition import inputs
from scenarios.datasets.labelled import estimate_duration_s
from scenarios.workers import Progress, Workers

type Row = dict[str, Any]

DESCRIPTIVE_COLUMNS = (
    *("file", "specimen", "label", "elapsed_s", "channel"),
    *("start_s", "duration_s", "rpm", "quality", "unit"),
)


def compute_indicators(
    files: inputs.Inputs,
    *,
    window_s: float | None = None,
    diagnose: bool = True,
    rate_hz: float | None = None,
    nameplate: Nameplate | None = None,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Compute the condition indicators of files, as `evrig indicators` does.

    Parameters
    ----------
    files : path-like or iterable of path-like
        Recordings, manifests or the directories of datasets.
    window_s : float, optional
        Give a row for each complete window of this length [s], not for the whole file.
    diagnose : bool
        Whether to include the levels and scores that the default diagnosis measures.
    rate_hz, nameplate : optional
        Sample rate [Hz] and nameplate keys, as for `recordings.read`.
    jobs : int, optional
        Number of worker processes. By default every core, if the work justifies starting them.

    Returns
    -------
    DataFrame
        A row for each file, channel and window. `unit` is that of the channel, and so of its
        levels; docs/condition.md defines the columns. What could not be measured is NaN.

    Raises
    ------
    InputError
        If a file is unreadable or shorter than `window_s`, or a named channel is missing.
    """
    entries = inputs.read_entries(files, rate_hz, nameplate)
    return create_frame(list(iterate_rows(entries, window_s, diagnose, jobs)))


def create_frame(rows: Sequence[Row]) -> pd.DataFrame:
    """Return the rows of `iterate_rows` as a DataFrame."""
    return pd.DataFrame([{k: v for k, v in row.items() if k != "units"} for row in rows])


def iterate_rows(
    entries: Sequence[Entry],
    window_s: float | None,
    diagnose: bool,
    jobs: int | None,
    progress: Progress | None = None,
) -> Iterator[Row]:
    """Yield the rows of `compute_indicators`, each with the `units` of its indicators."""
    specimens, times_s = defaultdict(list), dict[int, float]()
    for entry in entries:
        specimens[inputs.get_specimen(entry)].append(entry)
    for members in specimens.values():
        times_s |= zip(map(id, members), inputs.read_times(members) or (), strict=False)
    measure = partial(_measure_entry, window_s, diagnose)
    workers = Workers(jobs, progress=progress)
    results = workers.map(measure, entries, len(entries), estimate_duration_s(entries))
    for entry, observations in zip(entries, results, strict=True):
        columns = {"file": entry.columns["file"], "specimen": inputs.get_specimen(entry)}
        columns |= {"label": entry.label or ""}
        head: Row = {key: cell for key, cell in columns.items() if cell}
        head |= {"elapsed_s": times_s[id(entry)]} if id(entry) in times_s else {}
        for observation in observations:
            yield from (head | row for row in _split_channels(observation))


def _measure_entry(window_s: float | None, diagnose: bool, entry: Entry) -> list[Observation]:
    with add_error_context(entry.path), entry.stream() as source:
        if window_s is None:
            results = [measure_indicators(source, diagnose=diagnose, steady=False)]
        else:
            results = measure_windows(source, window_s, diagnose=diagnose, steady=False)
        if not any(each.quality or each.values for each in results):
            reason = f": {verdict.reason}" if (verdict := results[0].verdict) else ""
            raise InputError(f"no indicator could be measured{reason}")
        return results


def _split_channels(observation: Observation) -> Iterator[Row]:
    """Yield a row for each channel of `observation`."""
    keys: dict[str, list[str]] = {channel: [] for channel in observation.quality}
    for key in observation.values:
        keys.setdefault(split_key(key)[0], []).append(key)
    for channel, members in keys.items():
        units = {split_key(key)[1]: observation.units[key] for key in members}
        yield {
            "channel": channel,
            "start_s": round(observation.start_s, 9),
            "duration_s": round(observation.duration_s, 9),
            "rpm": observation.rpm and round(observation.rpm, 3),
            "quality": observation.quality.get(channel, "ok"),
            "unit": units.get("rms", units.get("positive_sequence", "")),
            **{split_key(key)[1]: observation.values[key] for key in members},
            "units": units,
        }


def rank_indicators(table: pd.DataFrame, by: Literal["label", "time"] = "label") -> pd.DataFrame:
    """Rank the indicators of each channel, best first.

    Parameters
    ----------
    table : DataFrame
        From `compute_indicators`. Rows whose `quality` is not `ok` are ignored.
    by : {"label", "time"}
        Rank by how well an indicator separates the labels, or by its monotonicity over time.

    Returns
    -------
    DataFrame
        By label: `separation`, the fraction of the variance of ranks that lies between labels
        (Kruskal-Wallis ε²), and `fisher_ratio`, that of the variances between and within labels.
        By time: `monotonicity`, the absolute mean over specimens of Spearman's correlation with
        time, and `trendability`, the least absolute correlation of any specimen.

    Raises
    ------
    InputError
        If `by` is invalid, or the table has fewer than two labels or three times.
    """
    if by not in ("label", "time"):
        raise InputError(f"by must be 'label' or 'time', got {by!r}", parameters=["rank"])
    table = table[table["quality"] == "ok"]
    if by == "time":
        table = table.assign(
            specimen=table.get("specimen", "" if "elapsed_s" in table else table["file"])
        )
        table = table.assign(elapsed_s=table.get("elapsed_s", 0) + table["start_s"])
    column, min_count = ("label", 2) if by == "label" else ("elapsed_s", 3)
    if column not in table or table[column].nunique() < min_count:
        raise InputError(f"ranking by {by} needs a manifest with {min_count} values of {column}")
    rows = []
    for channel, group in table.dropna(subset=column).groupby("channel", sort=False):
        for name in table.columns.difference(list(DESCRIPTIVE_COLUMNS), sort=False):
            if (valid := group.dropna(subset=name))[name].nunique() > 1:
                scores = (_score_separation if by == "label" else _score_monotonicity)(valid, name)
                rows.append({"channel": channel, "indicator": name, **scores})
    if not rows:
        raise InputError("no indicator varies between the rows")
    ranking = pd.DataFrame(rows)
    return ranking.sort_values(list(ranking.columns[2:]), ascending=False, ignore_index=True)


def _score_separation(rows: pd.DataFrame, name: str) -> dict[str, float]:
    def compute_explained_fraction(values: pd.Series) -> float:
        return float(values.groupby(rows["label"]).transform("mean").var() / values.var())

    fraction = compute_explained_fraction(rows[name])
    return {
        "separation": round(compute_explained_fraction(rows[name].rank()), 12),
        "fisher_ratio": fraction / max(1 - fraction, 1e-12),
    }


def _score_monotonicity(rows: pd.DataFrame, name: str) -> dict[str, float]:
    correlations = [
        each[name].rank().corr(each["elapsed_s"].rank()) if each[name].nunique() > 1 else 0.0
        for _, each in rows.groupby("specimen")
        if each["elapsed_s"].nunique() > 2
    ] or [math.nan]
    return {
        "monotonicity": float(abs(np.mean(correlations))),
        "trendability": float(np.abs(correlations).min()),
    }


def learn_baseline(
    files: inputs.Inputs,
    *,
    method: Literal["limits", "svdd"] = "limits",
    false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
    load: str | None = None,
    rate_hz: float | None = None,
    nameplate: Nameplate | None = None,
) -> Baseline:
    """Learn a baseline from healthy recordings, as `evrig baseline` does.

    Parameters
    ----------
    files : path-like or iterable of path-like
        Recordings, manifests or the directories of datasets. Rows with a fault label are skipped.
    method, false_alarm_rate
        As for `diagnosis.Baseline.from_recordings`.
    load : str, optional
        The manifest's column, or the channel, that gives the load. By default a column `load`,
        `load_n` or `torque_nm` that varies, or else a motor's current.
    rate_hz, nameplate : optional
        Sample rate [Hz] and nameplate keys, as for `recordings.read`.

    Returns
    -------
    diagnosis.Baseline

    Raises
    ------
    InputError
        As for `diagnosis.Baseline.from_recordings`, or if a file is unreadable.
    """
    listed = inputs.read_entries(files, rate_hz, nameplate)
    healthy = [entry for entry in listed if not (entry.label and faults_of(entry.label))]
    if skipped_count := len(listed) - len(healthy):
        message = f"{skipped_count} of {len(listed)} rows have a label other than healthy"
        warnings.warn(f"{message}, and are skipped", stacklevel=2)
    entries = list({entry.path.resolve(): entry for entry in healthy}.values())
    load = load or inputs.find_load_column(entries)
    return Baseline.from_recordings(
        [entry.stream for entry in entries],
        names=[str(entry.path) for entry in entries],
        specimens=[inputs.get_specimen(entry) for entry in entries],
        load_name=load,
        loads=[get_number(entry.columns, load) for entry in entries],
        method=method,
        false_alarm_rate=false_alarm_rate,
    )
