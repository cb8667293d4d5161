"""Remaining life as a 90 % interval, from a specimen's own series and from earlier failures."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from diagnosis.condition.trend import Health
from evrig_core.arrays import Float64Array, IntArray

QUANTILES = (0.05, 0.5, 0.95)
# From the series alone the hazard is constant, so that the life is exponentially distributed. Its
# median is PRIOR_FACTOR √(time since onset × elapsed time), divided by the growth of the
# vibration's power. The form and the factor were chosen on nine PRONOSTIA and IMS failures.
PRIOR_FACTOR = 0.8
GROWTH_KNEE_DB = 8.0  # growth beyond this counts half, as debris raises the level for a time
# A larger step at the onset shows how quiet the healthy machine was, not how far damage has grown.
MAX_ONSET_GROWTH_DB = 3.0
# Two records are similar within these differences of ln(time since onset), ln(elapsed time), the
# overall level's growth since the onset [dB], and its present rise [dB].
BANDWIDTHS = (0.4, 0.7, 3.0, 3.0)
SMOOTHING = 0.7  # of ln(remaining life) for one similar specimen; it falls with their number
MAX_HISTORY_RECORDS = 200  # of each specimen
# From this many failures on, the level bandwidths shrink, and the history's spread is scaled so
# that it covers 90 % of their own lives.
MIN_CALIBRATION_FAILURES, MAX_CALIBRATION_RECORDS = 10, 200
SPREAD_FACTORS = np.geomspace(0.3, 1.5, 33)
GRID = np.linspace(-14, 8, 441)  # ln(remaining life / elapsed time)


class RemainingLife(NamedTuple):
    """The 5 %, 50 % and 95 % points of the remaining life [s]."""

    low: float
    median: float
    high: float


class HistorySeries(NamedTuple):
    """An earlier specimen's records, which end at its failure unless `is_censored`."""

    records: Sequence[Health]
    is_censored: bool = False


class _Degradation:
    """Follows one series, and describes how far it has degraded."""

    def __init__(self) -> None:
        self._times_s, self._rises_db = deque[float](maxlen=8), deque[float](maxlen=2)
        self._peak_db, self._step_db = 0.0, math.nan

    @property
    def interval_s(self) -> float:
        """The usual time between records, which is the resolution of a life [s]."""
        return float(np.median(np.diff(self._times_s))) if len(self._times_s) > 1 else 0.0

    def add_record(self, health: Health) -> list[float] | None:
        """Return the features of BANDWIDTHS, or None before the onset and for an invalid record."""
        self._times_s.append(health.elapsed_s)
        if health.overall_rise_db is None:
            return None
        self._rises_db.append(health.overall_rise_db)
        if health.onset_s is None or not min(self.interval_s, health.elapsed_s) > 0:
            self._peak_db, self._step_db = 0.0, math.nan
            return None
        self._peak_db = max(self._peak_db, min(self._rises_db))
        age_s = health.elapsed_s - health.onset_s + self.interval_s
        if math.isnan(self._step_db):
            self._step_db = max(self._peak_db - MAX_ONSET_GROWTH_DB, 0.0)
        growth_db = self._peak_db - self._step_db
        return [math.log(age_s), math.log(health.elapsed_s), growth_db, health.overall_rise_db]


class LifeModel:
    """The degradation of earlier specimens, from which `estimate_lives` predicts.

    Parameters
    ----------
    history : iterable of HistorySeries, optional
    """

    def __init__(self, history: Iterable[HistorySeries] = ()) -> None:
        rows: list[list[float]] = []
        for index, (records, is_censored) in enumerate(history):
            degradation, own_rows = _Degradation(), []
            for health in records:
                if features := degradation.add_record(health):
                    life_s = records[-1].elapsed_s - health.elapsed_s + degradation.interval_s
                    own_rows.append([*features, life_s, is_censored, index])
            if is_censored and own_rows:  # a survivor is credited with its expected further life
                further_s = _compute_prior_median_s(own_rows[-1][:-3]) / math.log(2)
                for row in own_rows:
                    row[-3] += further_s
            rows += own_rows[:: -(1 + len(own_rows) // MAX_HISTORY_RECORDS)]
        table = np.array(rows).reshape(-1, len(BANDWIDTHS) + 3)
        self._features, self._log_lives = table[:, :-3], np.log(table[:, -3])
        _, self._starts, self._specimens = np.unique(table[:, -1], True, True)
        self._bandwidths, self._spread_factor = np.array(BANDWIDTHS), 1.0
        failed_rows = np.flatnonzero(table[:, -2] == 0)
        if (count := np.unique(self._specimens[failed_rows]).size) >= MIN_CALIBRATION_FAILURES:
            self._bandwidths[2:] *= math.sqrt(MIN_CALIBRATION_FAILURES / count)
            self._spread_factor = self._calibrate_spread(failed_rows)

    def estimate_lives(self, records: Iterable[Health]) -> list[RemainingLife | None]:
        """Estimate the remaining life at each record, from it and the earlier ones only.

        Parameters
        ----------
        records : iterable of Health
            One specimen's series, from `HealthTracker`.

        Returns
        -------
        list of RemainingLife or None
            None before the onset, and for a record that could not be assessed.
        """
        degradation, lives = _Degradation(), list[RemainingLife | None]()
        for health in records:
            lives.append(None)
            if features := degradation.add_record(health):
                # The distribution is that of the life plus one interval, so that it includes 0.
                step_s = degradation.interval_s
                quantiles_s = (
                    np.exp(self._compute_quantiles(features, self._spread_factor)) - step_s
                )
                lives[-1] = RemainingLife(
                    *np.maximum(quantiles_s, [0, step_s / 2, step_s]).tolist()
                )
        return lives

    def _calibrate_spread(self, failed_rows: IntArray) -> float:
        """Return the least factor that covers the history's lives, each predicted from the rest."""
        hits, factors = [], SPREAD_FACTORS[:, None]
        for row in failed_rows[:: 1 + failed_rows.size // MAX_CALIBRATION_RECORDS]:
            is_other = self._specimens != self._specimens[row]
            low, _, high = self._compute_quantiles(
                self._features[row].tolist(), factors, is_other
            ).T
            hits.append((low <= self._log_lives[row]) & (self._log_lives[row] <= high))
        index = int(np.searchsorted(np.mean(hits, axis=0), QUANTILES[-1] - QUANTILES[0]))
        return float(SPREAD_FACTORS[min(index, SPREAD_FACTORS.size - 1)])

    def _compute_quantiles(
        self, features: list[float], spread_factor: ArrayLike, is_used: ArrayLike = True
    ) -> Float64Array:
        """Return the QUANTILES of ln(life [s]), as a mean of the prior's and the history's."""
        prior = np.log(-np.log2(1 - np.array(QUANTILES)) * _compute_prior_median_s(features))
        if not self._log_lives.size:
            return np.asarray(prior)
        # A specimen counts once, by its most similar record, however many records it has.
        kernel = np.exp(-0.5 * (((self._features - features) / self._bandwidths) ** 2).sum(axis=1))
        kernel = kernel * is_used + 1e-300
        peaks, sums = (f.reduceat(kernel, self._starts) for f in (np.maximum, np.add))
        grid, count = GRID + features[1], peaks.sum()
        indices = grid.searchsorted(self._log_lives).clip(0, grid.size - 1)
        weights = np.bincount(indices, kernel * (peaks / sums)[self._specimens] / count, grid.size)
        spread = SMOOTHING * max(count, 1) ** -0.4
        density = np.convolve(weights, np.exp(-0.5 * ((GRID - GRID.mean()) / spread) ** 2), "same")
        history = np.interp(QUANTILES, np.cumsum(density) / density.sum(), grid)
        history = history[1] + (history - history[1]) * spread_factor
        # The prior weighs as much as one identical specimen, and little beside several.
        weight = count * max(count, 1)
        return np.asarray((prior + weight * history) / (1 + weight))


def _compute_prior_median_s(features: Sequence[float]) -> float:
    """Return the median remaining life [s] that a series suggests by itself."""
    log_age, log_elapsed, growth_db, _ = features
    power_ratio = math.pow(10, min(growth_db, (growth_db + GROWTH_KNEE_DB) / 2) / 10)
    return PRIOR_FACTOR * math.exp((log_age + log_elapsed) / 2) / power_ratio
