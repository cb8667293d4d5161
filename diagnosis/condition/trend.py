"""The health index and the state of one specimen, record by record."""

import math
import statistics
from collections import deque
from collections.abc import Mapping
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from diagnosis.condition.indicators import CLIPPED, VALID, Observation, split_key
from diagnosis.condition.limits import BaselineLimits, Reason, compute_offset
from diagnosis.condition.scale import Scale
from evrig_core.config import Settings

type State = Literal["normal", "warning", "alarm", "undecided"]

MIN_REFERENCE_COUNT, INITIAL_REFERENCE_COUNT = 5, 10
MIN_SCATTER_COUNT = 20  # records that the reference takes whatever the state
MAX_RETAINED_COUNT = 128  # records, of the latest ones and of a sample of all
OVERALL_LEVELS = ("rms", "high_frequency_rms")
NOISE_SPREADS = 4.0  # an indicator's limit is at least this many standard deviations
STOPPED_DB = 12.0  # below the reference RMS; run-in lowers it by up to 5 dB
MIN_RECOVERY_COUNT, RECOVERY_RATIO = 10, 3  # quiet records, and their ratio to the elevated ones


class TrendThresholds(Settings):
    """The criteria of the states.

    Parameters
    ----------
    warning_db, alarm_db : float
        The health index from which the state is `warning` and `alarm` [dB]. The defaults are
        twice and four times the reference level.
    persistence : int
        The number of consecutive records in which one indicator must reach a limit. The RMS and
        the band levels, which knocks affect least, need one fewer, but at least two.

    Raises
    ------
    InputError
        If a value is out of range, or `alarm_db` is below `warning_db`.
    """

    warning_db: PositiveFloat = 6.0
    alarm_db: PositiveFloat = 12.0
    persistence: int = Field(3, ge=1, le=1000)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.alarm_db < self.warning_db:
            raise ValueError(f"alarm_db must be at least {self.warning_db}, got {self.alarm_db}")
        return self


class Health(NamedTuple):
    """The condition of a specimen at one record.

    Attributes
    ----------
    elapsed_s : float
    state : {"normal", "warning", "alarm", "undecided"}
    health_index : float or None
        The largest of `rises_db`, and at least 0 [dB].
    indicator : str or None
        The indicator that has it.
    onset_s : float or None
        The time of the first record above the warning limit, while that warning stands [s].
    reason : str
        Why the record could not be assessed, if so.
    rises_db : dict of str to float
        Each indicator's rise over its reference [dB], scaled down if its scatter is large. It
        exceeds the warning limit by no more than the overall level of its channel has risen.
    overall_rise_db : float or None
        The largest rise of an RMS or a high-frequency RMS [dB]; without those, `health_index`.
    limits_db : dict of str to float
        Each indicator's warning limit, as a level on its `Scale`.
    """

    elapsed_s: float
    state: State
    health_index: float | None = None
    indicator: str | None = None
    onset_s: float | None = None
    reason: str = ""
    rises_db: Mapping[str, float] = frozendict()
    overall_rise_db: float | None = None
    limits_db: Mapping[str, float] = frozendict()


type _Limits = dict[str, tuple[float, float]]  # the reference level and its noise margin [dB]


class _Reference:
    """The records of one operating point before the onset.

    The level is the median of their earlier half. It so follows run-in in either direction, and
    lags far behind a gradual rise. The scatter comes from the falls between successive records,
    which recurring shocks affect, but a lasting rise does not.
    """

    def __init__(self, origin: Observation, persistence: int) -> None:
        self.origin, self._persistence = origin, persistence
        self.count, self._next_count, self._stride = 0, MIN_REFERENCE_COUNT, 1
        self._sample: list[dict[str, float]] = []  # every `_stride`-th record
        self._latest = deque[dict[str, float]](maxlen=MAX_RETAINED_COUNT)
        self._limits: _Limits = {}

    def add_levels(self, levels: dict[str, float]) -> None:
        """Add the levels [dB] of a record, in bounded memory."""
        self._latest.append(levels)
        self._sample += [levels] * (self.count % self._stride == 0)
        self.count += 1
        if len(self._sample) > MAX_RETAINED_COUNT:
            self._sample, self._stride = self._sample[::2], 2 * self._stride

    def get_limits(self) -> _Limits:
        """Return the level and the noise margin of each indicator that most records have."""
        if self.count < self._next_count:
            return self._limits
        self._next_count = math.ceil(1.05 * self.count)
        # The latest records may be the start of a rise that has yet to persist.
        rows = [*self._latest][: max(len(self._latest) - self._persistence, MIN_REFERENCE_COUNT)]
        early = self._sample[: max(len(self._sample) // 2, min(INITIAL_REFERENCE_COUNT, len(rows)))]
        self._limits = {}
        for key in {**row for row in early}:
            if 2 * len(levels := [row[key] for row in early if key in row]) > len(early):
                falls = np.minimum(np.diff([row[key] for row in rows if key in row]), 0)
                spread_db = math.sqrt(falls @ falls / max(falls.size, 1))
                self._limits[key] = statistics.median(levels), NOISE_SPREADS * spread_db
        return self._limits


class HealthTracker:
    """Assesses the consecutive records of one specimen, each from itself and the earlier ones.

    Parameters
    ----------
    baseline : Baseline, optional
        The healthy levels. By default they come from the specimen's early records at the same
        speed and load.
    thresholds : TrendThresholds, optional
    """

    def __init__(
        self, baseline: BaselineLimits | None = None, thresholds: TrendThresholds | None = None
    ) -> None:
        self.baseline, self.thresholds = baseline, thresholds or TrendThresholds()
        self._references: list[_Reference] = []
        self._recent = deque[tuple[float, dict[str, float]]](maxlen=self.thresholds.persistence)
        self._scales: dict[str, Scale | None] = {}
        self._state: State = "normal"
        self._onset_s: float | None = None
        self._elevated_count = self._quiet_count = 0

    def add_record(self, elapsed_s: float, observation: Observation) -> Health:
        """Assess the next record.

        Parameters
        ----------
        elapsed_s : float
            Its running time [s].
        observation : Observation
            Its indicators, from `measure_indicators`.

        Returns
        -------
        Health
            A record that cannot be assessed is `undecided`, unless a warning or alarm stands.
        """
        levels, reference = self._convert_levels(observation), None
        if self.baseline:
            limits, causes = self._get_baseline_limits(self.baseline, observation)
        else:
            limits = (reference := self._find_reference(observation)).get_limits()
            causes = [] if limits else ["the first records at an operating point are its reference"]
        defects = _list_defects(observation, levels, limits)
        obstacles, warning_db = defects + causes, self.thresholds.warning_db
        rises, overall_db = self._compute_rises(levels, limits)
        # Among the indicators that their overall level bounds, the one that has risen most leads.
        indicator = max(rises, key=lambda k: (rises[k], levels[k] - limits[k][0]), default=None)
        index = max(rises[indicator], 0.0) if indicator else 0.0
        if is_assessed := not obstacles or index >= warning_db:
            self._update_state(elapsed_s, rises, index)
        is_normal = self._state == "normal"
        is_usable = levels and not defects
        if reference and is_usable and (is_normal or reference.count < MIN_SCATTER_COUNT):
            reference.add_levels(levels)
        if not is_assessed:
            return self.skip_record(elapsed_s, obstacles[0])
        return Health(
            elapsed_s,
            "undecided" if obstacles and is_normal else self._state,
            index,
            indicator,
            self._onset_s,
            "".join(obstacles[:1]),
            rises,
            max(overall_db.values(), default=index),
            {key: level + max(warning_db, margin) for key, (level, margin) in limits.items()},
        )

    def skip_record(self, elapsed_s: float, reason: str) -> Health:
        """Return the result at `elapsed_s` [s] of a record that is unusable for `reason`."""
        state = "undecided" if self._state == "normal" else self._state
        return Health(elapsed_s, state, onset_s=self._onset_s, reason=reason)

    def _convert_levels(self, observation: Observation) -> dict[str, float]:
        """Return the levels [dB] by key. Those of a clipped channel are valid lower bounds."""
        levels, baseline = {}, self.baseline
        values = (
            baseline.select_values(observation) if baseline else observation.get_steady_values()
        )
        for key, value in values.items():
            if key not in self._scales:
                self._scales[key] = Scale.from_key(key)
            is_valid = observation.quality.get(split_key(key)[0], VALID) in (VALID, CLIPPED)
            if is_valid and (scale := self._scales[key]):
                levels[key] = scale.convert_to_db(value)
        return levels

    def _compute_rises(
        self, levels: dict[str, float], limits: _Limits
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Return each indicator's rise [dB] as in `Health`, and each channel's overall rise.

        A line or a band shows damage early, but only the overall level shows that it is severe.
        """
        warning_db, overall_db = self.thresholds.warning_db, dict[str, float]()
        rises = {
            key: (levels[key] - level) * warning_db / max(warning_db, margin)
            for key, (level, margin) in limits.items()
            if key in levels
        }
        for (channel, name), rise in zip(map(split_key, rises), rises.values(), strict=True):
            if name in OVERALL_LEVELS:
                overall_db[channel] = max(rise, overall_db.get(channel, rise))
        return {
            key: min(rise, warning_db + max(overall_db.get(split_key(key)[0], math.inf), 0))
            for key, rise in rises.items()
        }, overall_db

    @staticmethod
    def _get_baseline_limits(
        baseline: BaselineLimits, observation: Observation
    ) -> tuple[_Limits, list[str]]:
        """Return the baseline's limits at the operating point, or none and the cause."""
        if isinstance(expected := baseline.find_expectation(observation), Reason):
            return {}, [expected.text]
        margins = baseline.compute_margins(expected.sample_count, 1, observation.duration_s)
        pairs = zip(expected.high_db.tolist(), margins.tolist(), strict=True)
        causes = [reason.text] if (reason := baseline.check_rates(observation)) else []
        return dict(zip([each.key for each in baseline.indicators], pairs, strict=True)), causes

    def _find_reference(self, observation: Observation) -> _Reference:
        """Return the reference for the speed, load, rates and units of `observation`."""
        origins = [reference.origin for reference in self._references]
        max_load = max(abs(each.load or 0) for each in [observation, *origins])
        for reference, origin in zip(self._references, origins, strict=True):
            offsets = compute_offset(origin, observation.rpm, observation.load, max_load)
            if (
                max(map(abs, offsets)) <= 1
                and bool(origin.rpm) == bool(observation.rpm)
                and all(observation.units.get(k, unit) == unit for k, unit in origin.units.items())
                and all(
                    math.isclose(rate_hz, observation.rates_hz.get(name, rate_hz), rel_tol=0.01)
                    for name, rate_hz in origin.rates_hz.items()
                )
            ):
                return reference
        self._references.append(_Reference(observation, self.thresholds.persistence))
        return self._references[-1]

    def _update_state(self, elapsed_s: float, rises: dict[str, float], index: float) -> None:
        """Raise the state on a persistent rise, and clear it only after a long recovery.

        The edges of a spall are rolled smooth, so that a damaged bearing is quieter for a time.
        """
        limits, recent = self.thresholds, self._recent
        recent.append((elapsed_s, rises))
        lasting = {}
        for key in rises:
            count = limits.persistence - (
                limits.persistence > 2 and key.endswith((".rms", "frequency_rms", "_hz"))
            )
            if len(rows := [*recent][-count:]) == count:
                lasting[key] = min(row.get(key, 0.0) for _, row in rows)
                if lasting[key] >= limits.warning_db and self._state == "normal":
                    self._state, self._onset_s = "warning", rows[0][0]
        level_db = max(lasting.values(), default=0.0)
        self._state = "alarm" if level_db >= limits.alarm_db else self._state
        self._elevated_count += level_db >= limits.warning_db
        is_quiet = level_db < limits.warning_db / 2 and index < limits.warning_db
        self._quiet_count = self._quiet_count + 1 if is_quiet else 0
        if self._quiet_count >= max(MIN_RECOVERY_COUNT, RECOVERY_RATIO * self._elevated_count):
            self._state, self._onset_s, self._elevated_count = "normal", None, 0


def _list_defects(observation: Observation, levels: dict[str, float], limits: _Limits) -> list[str]:
    """Return why a record with these `levels` [dB] cannot be called normal."""
    # A channel that has never been valid, such as a constant one, is not monitored.
    monitored = {split_key(key)[0] for key in limits}
    measured = {split_key(key)[0] for key in limits if key in levels}
    defects = [
        f"{name}: {code}"
        for name, code in observation.quality.items()
        if code != VALID and (name in monitored or not levels)
    ]
    defects += [
        f"{key} is {level - levels[key]:.0f} dB below its reference; is the machine running?"
        for key, (level, margin) in limits.items()
        if key.endswith(".rms") and levels.get(key, level) < level - max(STOPPED_DB, margin)
    ]
    return defects + [f"{name} could not be measured" for name in sorted(monitored - measured)]
