"""The content of a baseline, and the limits that it gives at an operating point."""

import math
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from scipy.special import stdtrit

from diagnosis.condition.indicators import Observation, split_key
from diagnosis.condition.limit_check import LimitCheck
from diagnosis.condition.scale import Scale
from diagnosis.indicator_set import format_fault_name
from evrig_core.arrays import Float64Array
from evrig_core.config import Settings

FORMAT_VERSION = 1
SPEED_TOLERANCE = 0.07  # ln of the speed ratio within one operating point; about 1 dB of level
LOAD_TOLERANCE = 0.07  # of the largest load
MAX_SPEED_GAP = math.log(1.5)  # to a neighbouring operating point, for interpolation
MIN_LOWER_MARGIN_DB = 6.0  # run-in lowers the RMS of the PRONOSTIA bearings by up to 5 dB
RATE_TOLERANCE = 0.01
PASSBAND_FRACTION = 0.4  # of the sample rate, below which an anti-aliasing filter is flat
SVDD_KEY = "svdd_distance"


class Reason(NamedTuple):
    """Why a comparison is not possible: a stable code and its text."""

    code: str
    text: str


class MonitoredIndicator(Settings):
    """One indicator of a baseline, with its standard deviation and its least margin [dB]."""

    key: str
    unit: str
    scale: Scale
    spread_db: PositiveFloat
    min_margin_db: PositiveFloat = 3.0


class OperatingPoint(Settings):
    """The mean level [dB] of each indicator in `sample_count` independent records."""

    rpm: PositiveFloat | None
    load: float | None
    sample_count: PositiveInt
    levels_db: list[float]


class Sphere(Settings):
    """A support vector data description of standardised levels, with a Weibull kernel."""

    support: list[list[float]]
    alpha: list[PositiveFloat]
    scale: PositiveFloat
    shape: PositiveFloat
    limit: float = 0.0

    def compute_distance(self, residuals: Float64Array) -> float:
        """Return a distance that rises with that to the centre, but does not saturate."""
        distances = np.linalg.norm(np.array(self.support) - residuals, axis=1) / self.scale
        log_kernel = np.logaddexp.reduce(np.log(self.alpha) - distances**self.shape)
        return float(max(-log_kernel, 0) ** (1 / self.shape))


class Expectation(NamedTuple):
    """The range of the mean levels [dB] around an operating point, and its least sample count."""

    low_db: Float64Array
    high_db: Float64Array
    sample_count: int


class BaselineLimits(Settings):
    """The fields of a baseline file. See `Baseline`."""

    format: Literal["evrig-baseline"]
    version: Literal[1]
    created: str
    software_version: str
    nameplate: dict[str, Any]
    rates_hz: dict[str, PositiveFloat]
    window_s: PositiveFloat
    load_name: str | None
    false_alarm_rate: float = Field(gt=0, le=0.5)
    record_count: PositiveInt
    degrees_of_freedom: PositiveFloat
    indicators: list[MonitoredIndicator] = Field(min_length=1)
    points: list[OperatingPoint] = Field(min_length=1)
    known_faults: dict[str, list[str]]
    known_reasons: list[str]
    excluded: dict[str, str]
    sphere: Sphere | None = None

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        rows = [point.levels_db for point in self.points]
        if sphere := self.sphere:
            rows += sphere.support
            if not 0 < len(sphere.alpha) == len(sphere.support):
                raise ValueError("sphere must have one alpha for each support vector")
        if any(len(row) != len(self.indicators) for row in rows):
            raise ValueError("points and sphere must have one level for each indicator")
        if len({(point.rpm is None, point.load is None) for point in self.points}) > 1:
            raise ValueError("points must all have, or all lack, each of rpm and load")
        return self

    def select_values(self, observation: Observation) -> dict[str, float]:
        """Return the steady values of `observation` that its sample rates allow to be compared."""
        values = observation.get_steady_values()
        for channel, rate_hz in self._find_differing_rates(observation).items():
            max_hz = PASSBAND_FRACTION * min(rate_hz, self.rates_hz[channel])
            for key in [key for key in values if split_key(key)[0] == channel]:
                band = re.fullmatch(r"band_(\d+)_hz", split_key(key)[1])
                if not band or int(band[1]) * math.sqrt(2) > max_hz:
                    del values[key]
        return values

    def check_rates(self, observation: Observation) -> Reason | None:
        """Return why `observation` can fail but not pass, if a sample rate differs."""
        for name, rate_hz in self._find_differing_rates(observation).items():
            text = f"{name} is sampled at {rate_hz:g} Hz, and the baseline at "
            return Reason("rate_differs", f"{text}{self.rates_hz[name]:g} Hz")
        return None

    def _find_differing_rates(self, observation: Observation) -> dict[str, float]:
        return {
            name: rate_hz
            for name, rate_hz in observation.rates_hz.items()
            if abs(rate_hz / self.rates_hz.get(name, rate_hz) - 1) > RATE_TOLERANCE
        }

    def compute_levels(self, observation: Observation) -> Float64Array:
        """Return the level [dB] of each monitored indicator, or NaN where it was not measured."""
        values = self.select_values(observation)
        return np.array(
            [
                each.scale.convert_to_db(values[each.key]) if each.key in values else math.nan
                for each in self.indicators
            ]
        )

    def find_expectation(self, observation: Observation) -> Expectation | Reason:
        """Return the healthy levels at the operating point of `observation`, or why there are none.

        Between operating points, the range is that of the nearest one in each direction.
        """
        if reason := self._check_channels(observation):
            return reason
        first, rpm, load = self.points[0], observation.rpm, observation.load
        if first.rpm and not rpm:
            return Reason("speed_unknown", "the baseline needs the speed; specify rpm or a tacho")
        if first.load is not None and load is None:
            return Reason("load_unknown", f"the baseline needs the load ({self.load_name})")
        max_load = max(abs(point.load or 0) for point in self.points)
        offsets = np.array([compute_offset(point, rpm, load, max_load) for point in self.points])
        distances = np.abs(offsets).max(axis=1)
        indices = {int(distances.argmin())}
        if distances.min() > 0.5:
            distances[np.abs(offsets[:, 0]) * SPEED_TOLERANCE > MAX_SPEED_GAP] = math.inf
            for signs in [(1, 1), (1, -1), (-1, 1), (-1, -1)]:
                candidates = np.where((offsets * signs >= -1).all(axis=1), distances, math.inf)
                if candidates.min() == math.inf:
                    actual = describe_condition([rpm] * bool(first.rpm), [load] * bool(max_load))
                    text = f"{actual} is outside the baseline's conditions ({self.conditions})"
                    return Reason("outside_conditions", text)
                indices.add(int(candidates.argmin()))
        points = [self.points[index] for index in indices]
        levels = np.array([point.levels_db for point in points])
        return Expectation(levels.min(0), levels.max(0), min(p.sample_count for p in points))

    @property
    def conditions(self) -> str:
        """The speeds and loads that the baseline covers, as a phrase."""
        speeds, loads = zip(*[(point.rpm, point.load) for point in self.points], strict=True)
        return describe_condition(speeds, loads) or "one unspecified speed"

    @property
    def spreads_db(self) -> Float64Array:
        """The standard deviation of each indicator [dB]."""
        return np.array([indicator.spread_db for indicator in self.indicators])

    def compute_margins(
        self, sample_count: int, window_count: int = 1, duration_s: float = math.inf
    ) -> Float64Array:
        """Return each indicator's one-sided Student prediction margin [dB].

        The false-alarm rate is divided among the indicators and `window_count` windows
        (Bonferroni). A window of `duration_s` below `window_s` scatters more.
        """
        probability = self.false_alarm_rate / len(self.indicators) / window_count
        variance_ratio = max(self.window_s / duration_s, 1) + 1 / sample_count
        factor = -float(stdtrit(self.degrees_of_freedom, probability)) * math.sqrt(variance_ratio)
        return np.maximum(factor * self.spreads_db, [e.min_margin_db for e in self.indicators])

    def list_checks(
        self, observation: Observation, expected: Expectation, window_count: int = 1
    ) -> list[LimitCheck]:
        """Return each indicator with its limits. Only an RMS is limited in both directions."""
        margins = self.compute_margins(expected.sample_count, window_count, observation.duration_s)
        values = self.select_values(observation)
        checks, bounds = [], (expected.low_db, expected.high_db, margins)
        for each, low_db, high_db, margin in zip(self.indicators, *bounds, strict=True):
            limit = each.scale.convert_from_db(float(high_db + margin))
            low, high = (limit, None) if (each.scale.step or 1) < 0 else (None, limit)
            if split_key(each.key)[1] == "rms":
                low = each.scale.convert_from_db(float(low_db - max(margin, MIN_LOWER_MARGIN_DB)))
            checks.append(LimitCheck(each.key, values.get(each.key), each.unit, low, high))
        return checks

    def compute_residuals(self, observation: Observation, expected: Expectation) -> Float64Array:
        """Return each level's distance from the expected range, in standard deviations."""
        levels = self.compute_levels(observation)
        levels -= levels.clip(expected.low_db, expected.high_db)
        return levels / self.spreads_db

    def _check_channels(self, observation: Observation) -> Reason | None:
        """Return how the channels differ from those of the baseline, if they do."""
        for name in self.rates_hz:
            if name not in observation.rates_hz:
                return Reason("channel_missing", f"the baseline needs the channel {name!r}")
        for each in self.indicators:
            if (unit := observation.units.get(each.key, each.unit)) != each.unit:
                text = f"{each.key} is in {unit!r}, and the baseline in {each.unit!r}"
                return Reason("unit_differs", text)
        return None


def format_level_key(channel: str, fault: str) -> str:
    """Return the key of the level that the default diagnosis measures for `fault`."""
    return f"{channel}.{format_fault_name(fault)}_level"


def compute_offset(
    point: OperatingPoint | Observation, rpm: float | None, load: float | None, max_load: float
) -> tuple[float, float]:
    """Return how far `point` is from a speed and a load, in tolerances; 0 where one is unknown."""
    speed_offset = math.log(point.rpm / rpm) if point.rpm and rpm else 0.0
    has_load = point.load is not None and load is not None and max_load
    load_offset = ((point.load or 0) - (load or 0)) / max_load if has_load else 0.0
    return speed_offset / SPEED_TOLERANCE, load_offset / LOAD_TOLERANCE


def describe_condition(speeds: Sequence[float | None], loads: Sequence[float | None]) -> str:
    """Return speeds [rpm] and loads as a phrase, such as "400, 600 rpm"."""
    phrases = []
    for template, values in {"{} rpm": speeds, "load {}": loads}.items():
        texts = list(dict.fromkeys(f"{v:.5g}" for v in sorted(v for v in values if v is not None)))
        if texts:
            text = ", ".join(texts) if len(texts) <= 6 else f"{texts[0]} to {texts[-1]}"
            phrases.append(template.format(text))
    return " at ".join(phrases)
