"""Seeded random streams, manufacturing variation, and random processes in time."""

import bisect
import hashlib
from typing import Any, NamedTuple

import numpy as np

from evrig_core.arrays import Float64Array


def create_rng(*keys: object) -> np.random.Generator:
    """Create the random stream identified by `keys`.

    Each effect draws from a separate stream, in time order, so its draws depend neither on the
    block sizes nor on which other effects are enabled.
    """
    digest = hashlib.sha256(repr(keys).encode()).digest()
    return np.random.Generator(np.random.SFC64(np.frombuffer(digest, "<u4")))


class Scatter(NamedTuple):
    """Draws a specimen's deviations from the nominal values.

    Parameters
    ----------
    rng : numpy.random.Generator
    level : float
        Multiplier of every deviation; 0 gives the nominal specimen.
    """

    rng: np.random.Generator
    level: float

    def draw_offset(self, rms: float, size: int | None = None) -> Any:
        """Return `size` normal deviations of the given `rms`, clipped at 2.5 sigma."""
        return self.level * rms * np.clip(self.rng.standard_normal(size), -2.5, 2.5)

    def draw_factor(self, percent: float, size: int | None = None) -> Any:
        """Return `size` log-normal factors with a median of 1 and a spread of `percent` (rms)."""
        return np.exp(self.draw_offset(percent / 100, size))

    def draw_uniform(self, minimum: float, maximum: float) -> float:
        """Return a uniform deviation between `minimum` and `maximum`."""
        return self.level * self.rng.uniform(minimum, maximum)


class RandomEvents:
    """A Poisson process from `start_s` on. Each event has a normal value, clipped at 3 sigma."""

    def __init__(self, rng: np.random.Generator, start_s: float, rate_hz: float) -> None:
        self._rng, self._rate_hz = rng, rate_hz
        self._times_s, self._values = [start_s], [self._draw_value()]

    def _draw_interval_s(self) -> float:
        return self._rng.exponential() / self._rate_hz if self._rate_hz else 1e30

    def _draw_value(self) -> float:
        return min(max(self._rng.standard_normal(), -3.0), 3.0)

    def get_events(self, times_s: Float64Array) -> tuple[list[float], list[float]]:
        """Return the times and values of the events that bracket `times_s`; drop earlier ones."""
        while self._times_s[-1] <= times_s[-1]:
            self._times_s.append(self._times_s[-1] + self._draw_interval_s())
            self._values.append(self._draw_value())
        stale_count = max(bisect.bisect_right(self._times_s, times_s[0]) - 1, 0)
        del self._times_s[:stale_count], self._values[:stale_count]
        return self._times_s, self._values

    def get_latest_values(self, times_s: Float64Array) -> Any:
        """Return the value of the latest event at each of `times_s`, as a scalar if it is one."""
        event_times_s, values = self.get_events(times_s)
        if event_times_s[1] > times_s[-1]:
            return values[0]
        return np.repeat(values[:-1], np.diff(np.searchsorted(times_s, event_times_s)))


class DriftKnots(RandomEvents):
    """Knots of a piecewise linear drift. Their minimum spacing bounds its slope."""

    def _draw_interval_s(self) -> float:
        return self._rng.uniform(0.5, 1.5) / self._rate_hz
