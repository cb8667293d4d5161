"""Dropouts, clipping and undersampling of the crank channel."""

import numpy as np

from diagnosis.engine.wheel import RecordArray, select_records
from evrig_core.intervals import find_true_runs
from recordings.channels import Sampled
from recordings.recording import Recording

DROPOUT_MARGIN_S = 0.1  # excluded on each side of a dropout
MIN_SAMPLES_PER_TOOTH = 4


class SignalQuality:
    """The defects of one channel, accumulated over consecutive blocks."""

    def __init__(self, *, is_current: bool = False) -> None:
        self._is_current = is_current
        self._dropouts_s: list[tuple[float, float]] = []
        self._clipped_until_s: float | None = None
        self._rate_hz: float | None = None

    @property
    def dropout_s(self) -> float:
        """The total duration of gaps and non-finite samples [s]."""
        return sum(stop_s - start_s for start_s, stop_s in self._dropouts_s)

    @property
    def has_dropouts(self) -> bool:
        """Whether there is any gap or non-finite sample, however short."""
        return bool(self._dropouts_s)

    def feed(self, block: Recording, name: str) -> None:
        """Record the defects of the channel `name` in the next block."""
        marks = [mark for mark in block.marks if mark.channel in (None, name)]
        stops_s = [mark.stop_s for mark in marks if mark.kind == "clipped"]
        self._clipped_until_s = max(stops_s, default=self._clipped_until_s)
        intervals_s = [[mark.start_s, mark.stop_s] for mark in marks if mark.kind == "gap"]
        if isinstance(channel := block[name], Sampled):
            self._rate_hz = channel.rate_hz
            if not np.isfinite(channel.values.sum()):
                runs = find_true_runs(~np.isfinite(channel.values))
                bounds_s = channel.times_s[runs - np.arange(2)]
                bounds_s[:, 1] += 1 / (channel.rate_hz or np.inf)
                intervals_s += bounds_s.tolist()
        for start_s, stop_s in sorted(intervals_s):
            while self._dropouts_s and start_s <= self._dropouts_s[-1][1] + DROPOUT_MARGIN_S:
                previous = self._dropouts_s.pop()
                start_s, stop_s = min(start_s, previous[0]), max(stop_s, previous[1])
            self._dropouts_s.append((start_s, stop_s))

    def discard_before(self, time_s: float) -> None:
        """Discard the defects that end by `time_s`."""
        self._dropouts_s = [interval for interval in self._dropouts_s if interval[1] > time_s]
        if self._clipped_until_s is not None and self._clipped_until_s <= time_s:
            self._clipped_until_s = None

    def select_valid_firings(self, firings: RecordArray) -> RecordArray:
        """Return the `firings` that lie outside every dropout and its margins."""
        if not self._dropouts_s:
            return firings
        times_s = firings["time_s"]
        starts_s, stops_s = np.reshape(self._dropouts_s, (-1, 2)).T
        started = starts_s.searchsorted(times_s + DROPOUT_MARGIN_S)
        return select_records(firings, started == stops_s.searchsorted(times_s - DROPOUT_MARGIN_S))

    def describe_dropouts(self) -> list[str]:
        """Return a note on the dropouts, if there are any."""
        note = f"{self.dropout_s:.3g} s of the crank signal is lost (NaN or a gap)"
        if self._is_current:
            note = (
                f"for {self.dropout_s:.3g} s the generator's currents have no reliable phase "
                "(too little load, a faulty sensor, NaN or a gap)"
            )
        return [note] * self.has_dropouts

    def list_warnings(self, tooth_hz: float) -> list[str]:
        """Describe the defects that displace no edge, but may explain an undecided verdict."""
        warnings = ["the crank signal is clipped"] * (self._clipped_until_s is not None)
        if (rate_hz := self._rate_hz) and rate_hz < MIN_SAMPLES_PER_TOOTH * tooth_hz:
            warnings.append(f"{rate_hz:g} Hz gives under {MIN_SAMPLES_PER_TOOTH} samples per tooth")
        return warnings
