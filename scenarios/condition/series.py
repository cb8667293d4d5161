"""The trend of each specimen in a manifest: state and remaining life, record by record."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

from diagnosis.condition.baseline import Baseline
from diagnosis.condition.indicators import Observation, measure_indicators
from diagnosis.condition.remaining_life import HistorySeries, LifeModel, RemainingLife
from diagnosis.condition.trend import Health, HealthTracker, TrendThresholds
from evrig_core.display import Displayable
from evrig_core.errors import InputError, PathLike, add_error_context
from recordings.manifest import Entry, get_number, read_manifest
from recordings.nameplate import Nameplate
from scenarios.condition import inputs
from scenarios.datasets.labelled import estimate_duration_s
from scenarios.workers import Progress, Workers


@dataclass(frozen=True)
class Trend(Displayable):
    """The records of one specimen, in time order.

    Attributes
    ----------
    specimen : str
    entries : list of Entry
        The manifest's rows.
    observations : list of Observation
        The indicators of each record.
    health : list of Health
        The time, the state and the health index of each record.
    lives : list of RemainingLife or None
        The 90 % interval at each record [s]; None where there is no basis for one.
    thresholds : TrendThresholds
    reference : str
        Where the healthy levels come from.
    history_count : int
        The number of earlier specimens behind `lives`.
    """

    specimen: str
    entries: Sequence[Entry] = field(repr=False)
    observations: Sequence[Observation] = field(repr=False)
    health: Sequence[Health] = field(repr=False)
    lives: Sequence[RemainingLife | None] = field(repr=False)
    thresholds: TrendThresholds
    reference: str
    history_count: int = 0

    @property
    def is_censored(self) -> bool:
        """Whether the manifest states that the series ends without a failure."""
        return any(inputs.parse_flag(entry, "censored") for entry in self.entries)

    def as_json(self) -> list[dict[str, Any]]:
        """Return the objects that `evrig trend --json` prints, one for each record."""
        return [
            {
                "file": entry.columns["file"],
                "specimen": self.specimen,
                "elapsed_s": health.elapsed_s,
                "state": health.state,
                "health_index": health.health_index and round(health.health_index, 2),
                "remaining_life_s": life
                and {k: float(f"{v:.4g}") for k, v in life._asdict().items()},
                "indicator": health.indicator,
                "onset_s": health.onset_s,
                "reason": health.reason,
            }
            for entry, health, life in zip(self.entries, self.health, self.lives, strict=True)
        ]


def compute_trends(
    manifest: PathLike,
    *,
    history: PathLike | None = None,
    baseline: Baseline | PathLike | None = None,
    thresholds: TrendThresholds | None = None,
    load: str | None = None,
    rate_hz: float | None = None,
    nameplate: Nameplate | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> list[Trend]:
    """Assess each record of a manifest from itself and earlier ones, as `evrig trend` does.

    Parameters
    ----------
    manifest : path-like
        A manifest or a dataset's directory, with the columns `file`, `elapsed_s` or `time`, and
        for several specimens `specimen` or `unit`.
    history : path-like, optional
        Such a manifest of earlier specimens. Each series ends at its failure, unless its column
        `censored` is 1. A series that shares a file with the assessed one is not used for it.
    baseline : Baseline or path-like, optional
        The healthy levels. By default they come from each specimen's early records.
    thresholds : TrendThresholds, optional
    load : str, optional
        The column or the channel that gives the load, as for `learn_baseline`.
    rate_hz, nameplate : optional
        Sample rate [Hz] and nameplate keys, as for `recordings.read_manifest`.
    jobs : int, optional
        Number of worker processes. By default every core, if the work justifies starting them.
    progress : callable, optional
        Called with the number of measured files and their total.

    Returns
    -------
    list of Trend
        One for each specimen. An unreadable record is `undecided`, with a warning.

    Raises
    ------
    InputError
        If a manifest is invalid, two records of a specimen have one time, or none is readable.
    """
    if not isinstance(baseline, Baseline | None):
        baseline = Baseline.load(baseline)
    assess = partial(
        _assess_manifest,
        baseline=baseline,
        thresholds=thresholds or TrendThresholds(),
        load=load or (baseline.load_name if baseline else None),
        workers=Workers(jobs, progress=progress),
        options={"rate_hz": rate_hz, "nameplate": nameplate},
    )
    trends = assess(path := inputs.find_manifest(manifest))
    if history is None:
        return estimate_lives(trends, [])
    history_path = inputs.find_manifest(history)
    earlier = trends if history_path.resolve() == path.resolve() else assess(history_path)
    with add_error_context(history_path):
        return estimate_lives(trends, earlier)


def estimate_lives(trends: Sequence[Trend], history: Sequence[Trend]) -> list[Trend]:
    """Return `trends` with their lives, each from the series in `history` that lack its files."""
    series = [HistorySeries(each.health, each.is_censored) for each in history]
    paths = [{entry.path.resolve() for entry in each.entries} for each in history]
    complete_model, results = LifeModel(series), []
    for trend in trends:
        own = {entry.path.resolve() for entry in trend.entries} if history else set()
        others = [each for each, files in zip(series, paths, strict=True) if not files & own]
        model = LifeModel(others) if len(others) < len(series) else complete_model
        lives = model.estimate_lives(trend.health)
        results.append(replace(trend, lives=lives, history_count=len(others)))
    return results


def _assess_manifest(
    path: PathLike,
    baseline: Baseline | None,
    thresholds: TrendThresholds,
    load: str | None,
    workers: Workers,
    options: dict[str, Any],
) -> list[Trend]:
    """Return the trend of each specimen, without its lives."""
    entries, trends = read_manifest(path, **options), []
    with add_error_context(path):
        series = _sort_series(entries)
    entries = [entry for members in series.values() for _, entry in members]
    load_name = load or (None if baseline else inputs.find_load_column(entries))
    measure = partial(_measure_entry, baseline.nameplate if baseline else {}, load_name)
    results = list(workers.map(measure, entries, len(entries), estimate_duration_s(entries)))
    errors = [result for result in results if isinstance(result, InputError)]
    if len(errors) == len(results):
        raise errors[0]
    if errors:
        warnings.warn(f"{len(errors)} records are undecided; the first: {errors[0]}", stacklevel=2)
    if load and not baseline and all(getattr(result, "load", None) is None for result in results):
        message = f"load must name a channel or a manifest's column, got {load!r}"
        raise InputError(message, parameters=["load"])
    remaining, reference = iter(results), "The specimen's own early records"
    if baseline:
        reference = (
            f"A baseline of {baseline.record_count} recordings, learned {baseline.created[:10]}"
        )
    for specimen, members in series.items():
        tracker, observations, health = HealthTracker(baseline, thresholds), [], []
        for (elapsed_s, _), result in zip(members, remaining, strict=False):
            if isinstance(result, InputError):
                observations.append(Observation(0, 0))
                health.append(tracker.skip_record(elapsed_s, str(result)))
            else:
                observations.append(result)
                health.append(tracker.add_record(elapsed_s, result))
        own_entries = [entry for _, entry in members]
        trends.append(Trend(specimen, own_entries, observations, health, [], thresholds, reference))
    return trends


def _sort_series(entries: Sequence[Entry]) -> dict[str, list[tuple[float, Entry]]]:
    """Return each specimen's times [s] and entries, in time order."""
    specimens, series = defaultdict(list), {}
    for entry in entries:
        specimens[inputs.get_specimen(entry)].append(entry)
    for specimen, members in specimens.items():
        if (times_s := inputs.read_times(members)) is None:
            raise InputError("a trend manifest needs a column elapsed_s or time")
        series[specimen] = sorted(zip(times_s, members, strict=True), key=lambda pair: pair[0])
        for (time_s, first), (next_s, second) in pairwise(series[specimen]):
            if time_s == next_s:
                raise InputError(
                    f"{first.columns['file']} and {second.columns['file']} have the same time "
                    "and specimen; name each bearing or unit in a column specimen"
                )
    return series


def _measure_entry(
    defaults: dict[str, Any], load_name: str | None, entry: Entry
) -> Observation | InputError:
    load = get_number(entry.columns, load_name)
    try:
        with add_error_context(entry.path), entry.stream() as source:
            if defaults:
                source.nameplate = Nameplate(**defaults).updated(source.nameplate)
            return measure_indicators(source, load=load_name if load is None else load)
    except InputError as error:
        return error
