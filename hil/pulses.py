"""Synthesis of the voltage of a Hall sensor or an optical tacho from edge times."""

import numpy as np

from evrig_core.arrays import Float64Array

HIGH_V = 5.0
RISE_SAMPLES = 4
PULSE_RATE_HZ = 200_000


def find_min_interval_s(edges_s: Float64Array) -> float:
    """Return the shortest interval between two edges, or 5 ms if there are fewer than two."""
    intervals_s = np.diff(edges_s)
    return float(min(intervals_s[intervals_s > 0], default=5e-3))


def choose_pulse_width_s(edges_s: Float64Array) -> float:
    """Return a width at which pulses do not overlap at up to four times the speed of `edges_s`."""
    return find_min_interval_s(edges_s) / 5


def synthesise_pulses(
    edges_s: Float64Array, times_s: Float64Array, *, rate_hz: float, width_s: float
) -> Float64Array:
    """Return 0 to 5 V pulses that rise through 2.5 V exactly at each edge.

    The flanks are linear and span several samples, so that edge times can be interpolated.
    """
    if not edges_s.size:
        return np.zeros_like(times_s)
    rise_s = min(RISE_SAMPLES / rate_hz, width_s)
    knots_s = np.maximum.accumulate((edges_s[:, None] + [-rise_s / 2, rise_s / 2]).ravel())
    counts = (np.arange(knots_s.size) + 1) // 2
    level = np.interp(times_s, knots_s, counts) - np.interp(times_s - width_s, knots_s, counts)
    return HIGH_V * np.minimum(level, 1.0)
