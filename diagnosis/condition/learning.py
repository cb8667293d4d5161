"""Estimation of a baseline's limits from the indicators of healthy recordings."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from diagnosis.condition.indicators import VALID, Observation, split_key
from diagnosis.condition.limits import (
    FORMAT_VERSION,
    MonitoredIndicator,
    OperatingPoint,
    Sphere,
    compute_offset,
    format_level_key,
)
from diagnosis.condition.scale import Scale
from diagnosis.condition.scatter import PRIOR_RECORD_COUNT, get_family, shrink_spreads
from evrig_core.arrays import Float64Array, IntArray
from evrig_core.errors import InputError
from evrig_core.intervals import TIME_TOLERANCE_S
lazy from diagnosis.estimators.svdd import SVDD

MIN_MEASURED_FRACTION = 0.8  # of the windows, for an indicator or a channel to be monitored
MIN_SCREENING_COUNT = 8  # records at an operating point, to recognise an outlier among them
MIN_KURTOSIS_WINDOW_S = 0.5  # in a shorter window, a knock cannot be recognised as isolated
OUTLIER_SPREADS, MIN_OUTLIER_DB, MAX_OUTLIER_FRACTION = 6.0, 6.0, 0.15
MAD_TO_SPREAD = 1.4826
KNOWN_SCORE_FRACTION = 0.75  # of the detection threshold, from which a line counts as present
MIN_SVDD_COUNT, MAX_SVDD_COUNT, SVDD_FOLD_COUNT = 10, 2000, 10


class Record(NamedTuple):
    """The windows of one healthy recording. Records of one `specimen` are not independent."""

    name: str
    specimen: str
    windows: Sequence[Observation]


def estimate_limits(
    records: Sequence[Record], false_alarm_rate: float, use_svdd: bool
) -> dict[str, Any]:
    """Return the fields of `BaselineLimits` that depend on the indicators of `records`."""
    records, rates_hz, excluded = _select_valid_records(records)
    table = _LevelTable(records, rates_hz)
    if outliers := table.find_outliers():
        excluded |= outliers
        table = _LevelTable(records := [r for r in records if r.name not in outliers], rates_hz)
    residuals, points = table.subtract_means()
    degrees_of_freedom = sum(point.sample_count - 1 for point in points)
    spreads_db = table.estimate_spreads(residuals, points, degrees_of_freedom)
    verdicts = [window.verdict for window in table.windows if window.verdict]
    if use_svdd:
        sphere = _fit_sphere(np.nan_to_num(residuals / spreads_db), table.samples, false_alarm_rate)
    return {
        "format": "evrig-baseline",
        "version": FORMAT_VERSION,
        "created": datetime.now().astimezone().isoformat(timespec="seconds"),
        "software_version": version("evrig"),
        "rates_hz": rates_hz,
        "false_alarm_rate": false_alarm_rate,
        "record_count": len(records),
        "degrees_of_freedom": degrees_of_freedom + PRIOR_RECORD_COUNT,
        "indicators": [
            MonitoredIndicator(
                key=key,
                unit=table.units[key],
                scale=scale,
                spread_db=spread_db,
                min_margin_db=get_family(key).min_margin_db,
            )
            for (key, scale), spread_db in zip(table.scales.items(), spreads_db, strict=True)
        ],
        "points": points,
        "known_faults": table.known_faults,
        "known_reasons": sorted({each.reason_code for each in verdicts}),
        "excluded": excluded,
        "sphere": sphere if use_svdd else None,
    }


def _select_valid_records(
    records: Sequence[Record],
) -> tuple[list[Record], dict[str, float], dict[str, str]]:
    """Return the usable records, the rate [Hz] of each usable channel, and what was excluded."""
    windows = [window for record in records for window in record.windows]
    counts = Counter(name for w in windows for name, code in w.quality.items() if code == VALID)
    channels = [name for name, count in counts.items() if count > len(windows) / 2]
    excluded = {name: code for w in windows for name, code in w.quality.items() if code != VALID}
    excluded = {f"channel {name}": code for name, code in excluded.items() if name not in channels}
    if not channels and (excluded or counts):
        causes = excluded or {"the files": "their channel names differ"}
        listed = "; ".join(f"{name}: {cause}" for name, cause in causes.items())
        raise InputError(f"no channel is valid in most recordings ({listed})")
    has_speed = sum(bool(window.rpm) for window in windows) > len(windows) / 2
    has_load = sum(window.load is not None for window in windows) > len(windows) / 2

    def find_defect(window: Observation) -> str | None:
        codes = {name: window.quality.get(name, "missing") for name in channels}
        defects = [f"{name}: {code}" for name, code in codes.items() if code != VALID]
        defects += ["the speed is unknown"] * (has_speed and not window.rpm)
        defects += ["the load is unknown"] * (has_load and window.load is None)
        return next(iter(defects), None)

    selected = []
    for record in records:
        if valid := [window for window in record.windows if not find_defect(window)]:
            selected.append(record._replace(windows=valid))
        else:
            excluded[record.name] = str(find_defect(record.windows[0]))
    if len(selected) < 2:
        listed = "".join(f"; {name}: {cause}" for name, cause in excluded.items())
        raise InputError(f"a baseline needs 2 usable recordings, got {len(selected)}{listed}")
    first = selected[0].windows[0]
    for record, name in [(record, name) for record in selected for name in channels]:
        expected, actual = (
            f"{w.rates_hz[name]:.3g} Hz in {w.units[f'{name}.rms']!r}"
            for w in (first, record.windows[0])
        )
        if actual != expected:
            raise InputError(
                f"{record.name}: {name} is sampled at {actual}, but at {expected} in "
                f"{selected[0].name}; a baseline needs one rate and one unit"
            )
    return selected, {name: first.rates_hz[name] for name in channels}, excluded


class _LevelTable:
    """The levels [dB] of all windows, with each window's operating point and independent sample."""

    def __init__(self, records: Sequence[Record], rates_hz: dict[str, float]) -> None:
        self.windows = [window for record in records for window in record.windows]
        self.names = np.array([record.name for record in records for _ in record.windows])
        self.is_population = is_population = len({record.specimen for record in records}) > 1
        samples = [r.specimen if is_population else r.name for r in records for _ in r.windows]
        self.samples: IntArray = np.unique(samples, return_inverse=True)[1]
        self.has_speed = all(window.rpm for window in self.windows)
        self.has_load = all(window.load is not None for window in self.windows)
        self.masks = self._group_operating_points()
        self.units = {**window.units for window in self.windows}
        self.scales, columns = dict[str, Scale](), []
        self.known_faults = self._find_known_faults()
        rows = [window.get_steady_values() for window in self.windows]
        for key in self._select_keys(rates_hz):
            if scale := Scale.from_key(key):
                column = np.array([scale.convert_to_db(row.get(key, math.nan)) for row in rows])
                if all(np.isfinite(column[m]).mean() >= MIN_MEASURED_FRACTION for m in self.masks):
                    self.scales[key] = scale
                    columns.append(column)
        self.known_faults = {
            channel: limited
            for channel, faults in self.known_faults.items()
            if (limited := [f for f in faults if format_level_key(channel, f) in self.scales])
        }
        if not columns:
            reasons = [f": {window.verdict.reason}" for window in self.windows if window.verdict]
            raise InputError(f"no indicator was measured in most recordings{''.join(reasons[:1])}")
        self.levels = np.column_stack(columns)

    def _select_keys(self, rates_hz: dict[str, float]) -> Iterator[str]:
        """Yield the keys of the indicators whose healthy values have a predictable distribution."""
        unusable = {*window.quality for window in self.windows} - rates_hz.keys()
        is_short = self.windows[0].duration_s < MIN_KURTOSIS_WINDOW_S - TIME_TOLERANCE_S
        known = {format_level_key(c, f) for c, faults in self.known_faults.items() for f in faults}
        for key in self.units:
            # The depth of a line that is absent is that of any shock; its envelope level is steady.
            is_noise = key.removesuffix("_level") + "_envelope" in self.units and key not in known
            is_unreliable = is_noise or (is_short and key.endswith("kurtosis"))
            if not (is_unreliable or split_key(key)[0] in unusable):
                yield key

    def _group_operating_points(self) -> list[Any]:
        """Return a mask for each group of windows within one tolerance of its first member."""
        windows = self.windows
        max_load = max(abs(window.load or 0) for window in windows) * self.has_load
        rpm = windows[0].rpm if self.has_speed else None
        offsets = np.array([compute_offset(window, rpm, 0.0, max_load) for window in windows])
        masks, is_free = [], np.ones(len(windows), bool)
        for index in np.lexsort(offsets.T[::-1]):
            if is_free[index]:
                masks.append(is_free & (np.abs(offsets - offsets[index]).max(axis=1) <= 1))
                is_free &= ~masks[-1]
        return masks

    def find_outliers(self) -> dict[str, str]:
        """Return the few records that are faulty or far above the others, and so widen limits."""
        outliers, keys = {}, list(self.scales)
        for mask in self.masks:
            names = self.names[mask]
            if np.unique(self.samples[mask]).size < MIN_SCREENING_COUNT:
                continue
            rises = np.nan_to_num(self.levels[mask] - np.nanmedian(self.levels[mask], axis=0))
            spreads = MAD_TO_SPREAD * np.median(np.abs(rises), axis=0)
            spreads = np.maximum(spreads, [get_family(key).min_spread_db for key in keys])
            ratios = rises / np.maximum(OUTLIER_SPREADS * spreads, MIN_OUTLIER_DB)
            # What many records show, such as a road shock, is part of the healthy distribution.
            ratios[:, (ratios > 0.5).mean(axis=0) > MAX_OUTLIER_FRACTION] = 0
            for row in np.flatnonzero(ratios.max(axis=1) > 1):
                column = ratios[row].argmax()
                text = f"{keys[column]} is {rises[row, column]:.0f} dB above the other recordings"
                outliers[str(names[row])] = text
            faulty = {
                str(self.names[index]): f"its diagnosis is {verdict.label}"
                for index in np.flatnonzero(mask)
                if (verdict := self.windows[index].verdict) and verdict.faults
            }
            outliers |= faulty if len(faulty) <= MAX_OUTLIER_FRACTION * len(set(names)) else {}
        return outliers

    def subtract_means(self) -> tuple[Float64Array, list[OperatingPoint]]:
        """Return the levels less the mean of their operating point, and those points."""
        residuals, points = self.levels.copy(), []
        for mask in self.masks:
            residuals[mask] -= (means := np.nanmean(self.levels[mask], axis=0))
            members = [self.windows[index] for index in np.flatnonzero(mask)]
            rpm, load = np.mean([(w.rpm or 0, w.load or 0) for w in members], axis=0).tolist()
            point = OperatingPoint(
                rpm=float(f"{rpm:.4g}") if self.has_speed else None,
                load=float(f"{load:.4g}") if self.has_load else None,
                sample_count=np.unique(self.samples[mask]).size,
                levels_db=means.tolist(),
            )
            points.append(point)
        return residuals, points

    def estimate_spreads(
        self, residuals: Float64Array, points: Sequence[OperatingPoint], degrees_of_freedom: int
    ) -> list[float]:
        """Return each indicator's standard deviation [dB], pooled over the operating points."""
        # Damage raises a level. Where the upper tail is the longer one, it sets the spread.
        squares = np.zeros((2, len(self.scales)))
        for mask, point in zip(self.masks, points, strict=True):
            deviations = np.array([residuals[mask], math.sqrt(2) * np.maximum(residuals[mask], 0)])
            squares += np.nanmean(deviations**2, axis=1) * point.sample_count
        keys = list(self.scales)
        return list(shrink_spreads(keys, squares.max(0), degrees_of_freedom, self.is_population))

    def _find_known_faults(self) -> dict[str, list[str]]:
        """Return, by channel, the faults whose line most windows of an operating point show."""
        known: dict[str, set[str]] = {}
        for mask in self.masks:
            verdicts = [self.windows[index].verdict for index in np.flatnonzero(mask)]
            counts = Counter(
                (each.channel, each.fault)
                for each in [*verdict.measurements for verdict in verdicts if verdict]
                if each.threshold and each.score >= KNOWN_SCORE_FRACTION * each.threshold
            )
            for (channel, fault), count in counts.items():
                if count > max(len(verdicts) / 2, 1):
                    known.setdefault(channel, set()).add(fault)
        return {channel: sorted(faults) for channel, faults in known.items()}


def _fit_sphere(residuals: Float64Array, samples: IntArray, false_alarm_rate: float) -> Sphere:
    """Fit an SVDD, and set its limit from the distances of records that were held out."""
    if (count := int(samples.max()) + 1) < MIN_SVDD_COUNT:
        message = f"method 'svdd' needs {MIN_SVDD_COUNT} independent recordings, got {count}"
        raise InputError(message, parameters=["method"])

    def fit_rows(rows: Float64Array) -> Sphere:
        rows = rows[:: 1 + len(rows) // MAX_SVDD_COUNT]
        fitted = SVDD().fit(rows, np.zeros(len(rows))).spheres_
        return Sphere(
            support=fitted.support.tolist(),
            alpha=fitted.alpha.tolist(),
            scale=fitted.scale[0],
            shape=fitted.power[0],
        )

    distances, folds = list[float](), samples % SVDD_FOLD_COUNT
    for fold in range(SVDD_FOLD_COUNT):
        distances += map(
            fit_rows(residuals[folds != fold]).compute_distance, residuals[folds == fold]
        )
    logs = np.log(distances)
    # The distance has a heavier tail than a log-normal one, as any indicator can dominate it.
    probability = false_alarm_rate / residuals.shape[1]
    margin = -stdtrit(count - 1, probability) * logs.std(ddof=1) * math.sqrt(1 + 1 / count)
    return fit_rows(residuals).model_copy(update={"limit": float(np.exp(logs.mean() + margin))})
