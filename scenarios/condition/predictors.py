"""Simple predictors of remaining life, as references for the default one and for a user's.

Each takes the records of one specimen so far, and all records of the other specimens.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

type Predictor = Callable[[pd.DataFrame, pd.DataFrame], Sequence[float] | float | None]

COVERAGE, NORMAL_QUANTILE = 0.9, 1.645
REFERENCE_COUNT, MIN_FIT_COUNT = 10, 5  # records


def predict_exponential(series: pd.DataFrame, history: pd.DataFrame) -> Sequence[float] | None:
    """Extrapolate ln(RMS) since the onset to the ratio at which the other specimens failed."""
    elapsed_s, onset_s = series["elapsed_s"].iloc[-1], series["onset_s"].iloc[-1]
    if "rms" not in series or np.isnan(onset_s):
        return None
    levels = _select_failures(history, "specimen", "rms").groupby("specimen")["rms"]
    references = levels.agg(lambda rms: rms[:REFERENCE_COUNT].median())
    valid = series[["elapsed_s", "rms"]].dropna()
    rows = valid[-max((valid["elapsed_s"] >= onset_s).sum(), MIN_FIT_COUNT) :]
    if len(rows) < 2 or references.empty:
        return None
    rises = np.log(rows["rms"] / valid["rms"][:REFERENCE_COUNT].median())
    slope, level = np.polyfit(rows["elapsed_s"] - elapsed_s, rises, 1)
    gaps = np.quantile(np.log(levels.last() / references), [0.05, 0.5, 0.95]) - level
    # A level that does not rise never reaches the limit; the elapsed time bounds the life then.
    return list(np.minimum(gaps.clip(0) / max(slope, 1e-300), elapsed_s))


def predict_elapsed_fraction(series: pd.DataFrame, history: pd.DataFrame) -> Sequence[float] | None:
    """Return 0 to the multiple of the elapsed time that held 90 % of the others' warnings."""
    if np.isnan(series["onset_s"].iloc[-1]):
        return None
    rows = _select_failures(history, "onset_s", "elapsed_s", "remaining_life_s")
    if (rows := rows[rows["elapsed_s"] > 0]).empty:
        return None
    fractions = np.quantile(rows["remaining_life_s"] / rows["elapsed_s"], [0.5, COVERAGE])
    return [0.0, *fractions * series["elapsed_s"].iloc[-1]]


def predict_mean_life(series: pd.DataFrame, history: pd.DataFrame) -> Sequence[float] | None:
    """Return the mean and the spread of the other specimens' lives, less the elapsed time."""
    is_final = ~history["specimen"].duplicated(keep="last") & ~history["censored"]
    if (lives_s := (history["elapsed_s"] + history["remaining_life_s"])[is_final]).empty:
        return None
    bounds_s = lives_s.mean() + NORMAL_QUANTILE * lives_s.std(ddof=0) * np.array([-1, 0, 1])
    return list(np.maximum(bounds_s - series["elapsed_s"].iloc[-1], 0))


def _select_failures(history: pd.DataFrame, *columns: str) -> pd.DataFrame:
    """Return the complete rows of `columns` for the specimens that failed."""
    return history.reindex(columns=list(columns))[~history["censored"]].dropna()


REFERENCES: dict[str, Predictor] = {
    "exponential": predict_exponential,
    "elapsed-fraction": predict_elapsed_fraction,
    "mean-life": predict_mean_life,
}
