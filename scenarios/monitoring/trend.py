"""The indicators of a whole run, in a bounded number of points."""

from collections.abc import Mapping
from typing import NamedTuple

MAX_POINT_COUNT = 360
# The indicators that the page plots, by the end of their names; first the default plot.
PLOTTED_INDICATORS = frozendict(
    {
        "_contribution": "Contribution of cylinder",
        "_score": "Detection score",
        "_envelope": "Envelope level",
        ".rms": "RMS",
        ".kurtosis": "Kurtosis",
    }
)


class TrendPoint(NamedTuple):
    """The indicators of an interval that ends at `time_s` [s], and whether it had an alarm."""

    time_s: float
    values: Mapping[str, float]
    has_alarm: bool


class TrendHistory:
    """Halves its resolution whenever it is full, and keeps the extremes that indicate damage.

    `points` and `units` are replaced, never modified, so another thread may read them.
    """

    def __init__(self) -> None:
        self.points: tuple[TrendPoint, ...] = ()
        self.units: Mapping[str, str] = {}
        self._samples_per_point, self._sample_count = 1, 0

    def add_point(self, point: TrendPoint, units: Mapping[str, str]) -> None:
        """Append the plotted indicators of `point`."""
        values = {k: v for k, v in point.values.items() if k.endswith((*PLOTTED_INDICATORS,))}
        points = [*self.points, point._replace(values=values)]
        if self._sample_count % self._samples_per_point:
            points[-2:] = [_merge_points(*points[-2:])]
        self._sample_count += 1
        if self._sample_count == MAX_POINT_COUNT * self._samples_per_point:
            points = list(map(_merge_points, points[::2], points[1::2], strict=True))
            self._samples_per_point *= 2
        self.units = {**self.units, **units}
        self.points = tuple(points)


def _merge_points(first: TrendPoint, second: TrendPoint) -> TrendPoint:
    values = {**first.values, **second.values}
    for key in first.values.keys() & second.values.keys():
        select = min if key.endswith("_contribution") else max
        values[key] = select(first.values[key], second.values[key])
    return TrendPoint(second.time_s, values, first.has_alarm or second.has_alarm)
