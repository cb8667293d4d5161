"""When a live monitor analyses its open window again.

An analysis costs as much as a whole window of a file, so it cannot follow every block. It is
repeated at a fixed interval, and sooner while a change of the vibration may become a detection.
"""

import math

import numpy as np
from scipy import fft

from diagnosis.bearing.measurement import MIN_REVOLUTION_COUNT
from diagnosis.bearing.windows import get_window_duration_s
from diagnosis.dsp.arrays import apply_taper
from diagnosis.verdict import Verdict
from evrig_core.arrays import FloatArray
from evrig_core.intervals import TIME_TOLERANCE_S

FRAME_S = 0.1
BAND_COUNT = 8
RECENT_FRAME_COUNT = 5  # their median ignores a road shock, which lasts for one or two
MIN_REFERENCE_FRAME_COUNT, MAX_REFERENCE_FRAME_COUNT = 8, 24
MIN_LEVEL_STEP = 0.17  # in ln(amplitude), or 1.5 dB: 5 standard deviations of stationary noise
MIN_STEP_SPREAD_RATIO = 2.5  # over the interquartile range of the reference frames
CHANGE_AGE_S = 0.3  # when it is detected
EXTRA_ANALYSIS_RATE, MAX_EXTRA_ANALYSIS_COUNT = 1.0, 12  # per window duration, and in a burst
SCORE_GROWTH = 40.0  # of a new fault's score per ln(age); 25 to 50 on simulated wheels
MIN_AGE_RATIO, MAX_AGE_RATIO = 1.12, 2.0  # between consecutive extra analyses


class LevelChangeDetector:
    """Detects a step in the band levels of one channel, at a small cost per sample."""

    def __init__(self, rate_hz: float) -> None:
        size = fft.next_fast_len(max(round(FRAME_S * rate_hz), 64), real=True)
        self._taper = apply_taper(np.ones(size, np.float32), 0.1)
        self._band_starts = 2 + size // 2 * np.arange(BAND_COUNT) // BAND_COUNT
        self._remainder: FloatArray = np.empty(0, np.float32)
        self._levels: FloatArray = np.empty((0, BAND_COUNT))

    def detect_change(self, values: FloatArray) -> bool:
        """Process the next samples, and return whether a level has changed in them."""
        values, size = np.concatenate([self._remainder, values]), self._taper.size
        frames = values[: values.size // size * size].reshape(-1, size)
        self._remainder = values[frames.size :]
        if not frames.size:
            return False
        frame_count = MAX_REFERENCE_FRAME_COUNT + RECENT_FRAME_COUNT
        with np.errstate(all="ignore"):  # a lost or dead signal gives NaN, which is a change
            magnitudes = np.abs(np.fft.rfft(frames[-frame_count:] * self._taper))
            levels = np.log(np.add.reduceat(magnitudes, self._band_starts, axis=1))
            self._levels = levels = np.concatenate([self._levels, levels])[-frame_count:]
            if (count := len(levels) - RECENT_FRAME_COUNT) < MIN_REFERENCE_FRAME_COUNT:
                return False
            reference = np.sort(levels[:count], axis=0)
            steps = np.sort(levels[count:], axis=0)[RECENT_FRAME_COUNT // 2] - reference[count // 2]
            spreads = reference[3 * count // 4] - reference[count // 4]
            if (abs(steps) <= np.maximum(MIN_STEP_SPREAD_RATIO * spreads, MIN_LEVEL_STEP)).all():
                return False
        self._levels = levels[-3:]
        return True


class AnalysisSchedule:
    """The times of the analyses, on the clock of a signal that starts at `start_s` [s]."""

    def __init__(self, start_s: float, memory_s: float | None) -> None:
        self._origin_s, self._memory_s = start_s, memory_s or math.inf
        self._regular_s = self._extra_s = self._analysed_s = self._change_s = start_s
        self._extra_count: float = MAX_EXTRA_ANALYSIS_COUNT  # a token bucket
        self._settled_faults: set[object] = set()  # those reported before the change
        self._faults: set[object] = set()

    def is_due(self, now_s: float) -> bool:
        """Return whether the signal up to `now_s` [s] requires an analysis."""
        extra_s = self._extra_s if self._extra_count >= 1 else math.inf
        return now_s > min(self._regular_s, extra_s) - TIME_TOLERANCE_S

    def record_change(self, now_s: float) -> None:
        """Bring the next analyses forward, since the vibration has just changed."""
        self._change_s, self._settled_faults = now_s - CHANGE_AGE_S, self._faults
        self._extra_s = min(self._extra_s, now_s + CHANGE_AGE_S)

    def record_analysis(self, now_s: float, verdict: Verdict, revolution_count: float) -> None:
        """Plan the next analysis from the result of this one, which covered `revolution_count`."""
        window_s = get_window_duration_s(verdict.rpm and verdict.rpm.mean)
        interval_s = min(window_s / 2, self._memory_s / 4)
        count = self._extra_count + EXTRA_ANALYSIS_RATE * (now_s - self._analysed_s) / window_s
        is_extra = verdict.measurements and now_s < self._regular_s - TIME_TOLERANCE_S
        self._extra_count = max(min(count, MAX_EXTRA_ANALYSIS_COUNT) - bool(is_extra), 0)
        elapsed_s = now_s - self._origin_s + TIME_TOLERANCE_S
        self._regular_s = self._origin_s + (elapsed_s // interval_s + 1) * interval_s
        self._analysed_s, self._faults = now_s, {(f.channel, f.kind) for f in verdict.faults}
        self._extra_s, age_s = math.inf, now_s - self._change_s
        if self._faults - self._settled_faults or age_s > window_s / 2:
            return
        if revolution_count < MIN_REVOLUTION_COUNT:
            ratio = MIN_REVOLUTION_COUNT / max(revolution_count, 1)
        else:  # the age at which the nearest score can reach its threshold
            deficits = [
                (each.threshold or 0) - each.score
                for each in verdict.measurements
                if (each.channel, each.fault) not in self._faults and each.fault != "cage"
            ]
            ratio = max(math.exp(min(deficits, default=math.inf) / SCORE_GROWTH), MIN_AGE_RATIO)
        self._extra_s = self._change_s + age_s * min(ratio, MAX_AGE_RATIO)
