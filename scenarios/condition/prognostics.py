"""Scores of remaining-life predictors, with each specimen left out in turn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diagnosis.condition.baseline import Baseline
from diagnosis.condition.indicators import split_key
from diagnosis.condition.remaining_life import RemainingLife
from evrig_core.display import Displayable
from evrig_core.errors import InputError, PathLike, format_suggestion
from evrig_core.user_code import describe_exception, load_object
from recordings.nameplate import Nameplate
from scenarios.condition import inputs
from scenarios.condition.predictors import REFERENCES, Predictor
from scenarios.condition.series import Trend, compute_trends, estimate_lives
from scenarios.workers import Progress, Workers

DEFAULT_TIMEOUT_S = 600.0  # for all records of one specimen
ALPHA = 0.2  # the relative error that the α-λ accuracy allows (Saxena et al. 2010)
MISS_PENALTY = 20.0  # 2 / (1 − 0.9), in the interval score of Gneiting and Raftery (2007)
LATE_HALF_PERCENT, EARLY_HALF_PERCENT = 5.0, 20.0  # errors that halve the PHM 2012 score
EARLY_METRICS = ("predicted_record_count", "coverage", "median_width", "median_error")


class LifePrediction(NamedTuple):
    """One record of a failed specimen: its time, true remaining life and prediction [s]."""

    specimen: str
    elapsed_s: float
    true_s: float
    predicted: RemainingLife | None
    is_after_onset: bool = True


@dataclass(frozen=True)
class LifeEvaluation(Displayable):
    """The scores of one predictor.

    Attributes
    ----------
    method : str
    predictions : list of LifePrediction
        Every record of every failed specimen.
    metrics : dict of str to float or None
        Over the records after an onset; see docs/condition.md. Times are fractions of the
        specimen's life. Keys that start with `before_onset_` are over any earlier predictions.
    """

    method: str
    predictions: Sequence[LifePrediction] = field(repr=False)
    metrics: dict[str, float | None]

    def as_json(self) -> dict[str, Any]:
        """Return the object that `evrig evaluate --remaining-life --json` prints."""
        return {"method": self.method} | self.metrics


def evaluate_life(
    manifest: PathLike,
    methods: Sequence[str | Predictor] = (),
    *,
    baseline: Baseline | PathLike | None = None,
    rate_hz: float | None = None,
    nameplate: Nameplate | None = None,
    timeout_s: float | None = None,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> list[LifeEvaluation]:
    """Score remaining-life predictors on run-to-failure series, with the others as history.

    Parameters
    ----------
    manifest : path-like
        As for `compute_trends`. A failure is at a series' last record, unless a column
        `remaining_life_s` gives it. Censored series serve only as history.
    methods : sequence of str or callable, optional
        `default`, `exponential`, `elapsed-fraction`, `mean-life`, or a function or its
        ``"module:name"``. A function takes a DataFrame of the specimen's records so far and one of
        the other specimens. It returns None, a life [s], or its 5, 50 and 95 % points. By default
        the four built-in ones.
    timeout_s : float, optional
        The time that a function may take for one specimen [s]. By default 600 s for a
        ``"module:name"``. With a timeout, the function runs in a child process.
    baseline, rate_hz, nameplate, jobs, progress
        As for `compute_trends`.

    Returns
    -------
    list of LifeEvaluation

    Raises
    ------
    InputError
        If no series ends in a failure, or a function raises, times out, ends its process or
        returns an invalid value.
    """
    methods = [methods] if isinstance(methods, str) or callable(methods) else methods
    if timeout_s is not None and not timeout_s > 0:
        raise InputError(f"timeout_s must be above 0 s, got {timeout_s}", parameters=["timeout_s"])
    for spec in methods:  # a wrong name is reported before the files are measured
        _load_predictor(spec)
    options: dict[str, Any] = {"rate_hz": rate_hz, "nameplate": nameplate, "jobs": jobs}
    trends = compute_trends(manifest, baseline=baseline, progress=progress, **options)
    trends = estimate_lives(trends, trends)
    return [
        score_predictor(trends, each, timeout_s) for each in methods or ["default", *REFERENCES]
    ]


def _load_predictor(spec: str | Predictor) -> Predictor | None:
    """Return the function that `spec` names, or None for the default."""
    if not isinstance(spec, str):
        return spec
    if ":" in spec:
        return load_object(spec, Path.cwd())  # type: ignore[no-any-return]
    if spec != "default" and spec not in REFERENCES:
        suggestion = format_suggestion(spec, ["default", *REFERENCES])
        raise InputError(f"no predictor is named {spec!r} (yours is module:name); {suggestion}")
    return REFERENCES.get(spec)


def score_predictor(
    trends: Sequence[Trend], spec: str | Predictor, timeout_s: float | None = None
) -> LifeEvaluation:
    """Score a predictor on the failed specimens. `default` is the lives that `trends` have."""
    name = spec if isinstance(spec, str) else getattr(spec, "__name__", type(spec).__name__)
    if not (failed := [index for index, trend in enumerate(trends) if not trend.is_censored]):
        raise InputError("no series ends in a failure; all are censored")
    frames, predictions = [_create_frame(trend) for trend in trends], []
    results = [trends[index].lives for index in failed]
    if spec != "default":
        is_imported = isinstance(spec, str) and spec not in REFERENCES
        timeout_s = timeout_s or (DEFAULT_TIMEOUT_S if is_imported else math.inf)

        def raise_failure(index: int, reason: str) -> Any:
            raise InputError(f"{name}: specimen {trends[index].specimen!r}: {reason}")

        predict = partial(_predict_lives, name, spec, frames)
        limit_s = timeout_s if math.isfinite(timeout_s) else None
        results = list(Workers(1).map(predict, failed, len(failed), 0, limit_s, raise_failure))
    for index, lives in zip(failed, results, strict=True):
        frame, specimen = frames[index], trends[index].specimen
        columns = frame["elapsed_s"], frame["remaining_life_s"], lives, frame["onset_s"].notna()
        predictions += [LifePrediction(specimen, *row) for row in zip(*columns, strict=True)]
    metrics = compute_metrics([each for each in predictions if each.is_after_onset])
    early = compute_metrics([each for each in predictions if not each.is_after_onset])
    if early["predicted_record_count"]:
        metrics |= {f"before_onset_{key}": early[key] for key in EARLY_METRICS}
    return LifeEvaluation(name, predictions, metrics | {"specimen_count": len(failed)})


def _create_frame(trend: Trend) -> pd.DataFrame:
    """Return a row for each record: its time, health, indicators and ground truth."""
    failure_s, last = trend.health[-1].elapsed_s, trend.entries[-1]
    if last.columns.get("remaining_life_s") and not trend.is_censored:
        failure_s += inputs.parse_duration(last, "remaining_life_s")
    rows = []
    for health, observation in zip(trend.health, trend.observations, strict=True):
        row = {"specimen": trend.specimen, "rpm": observation.rpm, "state": health.state}
        row |= {key: getattr(health, key) for key in ("elapsed_s", "health_index", "onset_s")}
        # The first channel's indicators are also available without its name.
        plain = {split_key(key)[1]: value for key, value in reversed(observation.values.items())}
        truth = {"remaining_life_s": failure_s - health.elapsed_s, "censored": trend.is_censored}
        rows.append(row | plain | observation.values | truth)
    return pd.DataFrame(rows).astype(dict.fromkeys(["rpm", "health_index", "onset_s"], float))


def _predict_lives(
    name: str, spec: str | Predictor, frames: Sequence[pd.DataFrame], index: int
) -> list[RemainingLife | None]:
    """Return the prediction at each record of `frames[index]`, from the rows up to it."""
    frame, predictor, lives = frames[index], _load_predictor(spec), list[RemainingLife | None]()
    history = pd.concat([frame[:0], *frames[:index], *frames[index + 1 :]], ignore_index=True)
    series = frame.drop(columns=["remaining_life_s", "censored"]).copy()
    for count, (specimen, elapsed_s) in enumerate(frame[["specimen", "elapsed_s"]].to_numpy(), 1):
        context = f"{name}: specimen {specimen!r} at {elapsed_s:g} s"
        try:
            result = predictor(series[:count].copy(), history[:]) if predictor else None
        except (Exception, SystemExit) as error:
            raise InputError(f"{context}: {describe_exception(error)}") from error
        try:
            values = None if result is None else np.broadcast_to(np.asarray(result, float), 3)
        except TypeError, ValueError:
            values = np.full(3, math.nan)
        if values is not None and not 0 <= values[0] <= values[1] <= values[2] < math.inf:
            expected = "None, a life [s], or three with 0 ≤ low ≤ median ≤ high"
            raise InputError(f"{context}: must return {expected}, got {result!r:.80}")
        lives.append(None if values is None else RemainingLife(*values.tolist()))
    return lives


def compute_metrics(predictions: Sequence[LifePrediction]) -> dict[str, float | None]:
    """Return the prognostic metrics over the records that have a prediction."""
    scored = [each for each in predictions if each.predicted]
    counts: dict[str, float | None] = {
        "specimen_count": len({each.specimen for each in predictions}),
        "predicted_specimen_count": len({each.specimen for each in scored}),
        "record_count": len(predictions),
        "predicted_record_count": len(scored),
    }
    if not scored:
        return counts
    rows = [(each.elapsed_s, each.true_s, *(each.predicted or ())) for each in scored]
    elapsed, true, low, median, high = np.transpose(rows)
    life, is_running = np.maximum(elapsed + true, 1e-300), true > 0
    miss = np.maximum(np.maximum(low - true, true - high), 0) / life
    errors = np.abs(median - true) / life
    percent = 100 * (true - median)[is_running] / true[is_running]
    halvings = np.where(percent < 0, -percent / LATE_HALF_PERCENT, percent / EARLY_HALF_PERCENT)
    horizons = dict.fromkeys((each.specimen for each in predictions), 0.0)
    has_left_band: set[str] = set()
    for each, error, fraction in reversed([*zip(scored, errors, true / life, strict=True)]):
        if error > ALPHA / 2:
            has_left_band.add(each.specimen)
        elif each.specimen not in has_left_band:
            horizons[each.specimen] = fraction
    values = {
        "coverage": np.mean(miss < 1e-9),
        "median_width": np.median((high - low) / life),
        "median_error": np.median(errors),
        "interval_score": np.mean((high - low) / life + MISS_PENALTY * miss),
        "alpha_lambda": np.mean(np.abs(percent) <= 100 * ALPHA) if percent.size else None,
        "relative_accuracy": np.median(1 - np.abs(percent) / 100) if percent.size else None,
        "phm_score": np.mean(0.5**halvings) if percent.size else None,
        "prognostic_horizon": np.median(list(horizons.values())),
    }
    return counts | {key: None if v is None else round(float(v), 4) for key, v in values.items()}
