"""Complete revolutions of the crankshaft: their speeds, and how well they fit the wheel."""

import copy
import math
from typing import Self

import numpy as np

from diagnosis.engine.decoder import NO_TEETH, CrankDecoder, DecodedSegment, split_sync_segments
from diagnosis.engine.statistics import compute_median
from diagnosis.engine.wheel import RecordArray, TriggerWheel, join_records, select_records_from
from diagnosis.verdict import Speed
from recordings.nameplate import Nameplate
from recordings.recording import Recording

REVOLUTION = np.dtype(
    [
        ("time_s", "f8"),  # of its end
        ("seconds", "f4"),
        ("sync_segment", "i4"),
        ("missed", "i2"),
        ("missed_index", "i2"),  # of the tooth after its last missed one, or -1
        ("spurious", "i2"),
        ("speed_jumps", "i2"),
        ("gap_filled", "?"),
        ("residual_cost", "f4"),  # per tooth
    ]
)
NO_REVOLUTIONS = np.empty(0, REVOLUTION)
SPEED_JUMP = 0.33  # change of the log speed between consecutive teeth


class RevolutionCounter:
    """Decodes blocks, and keeps the revolutions of the last `memory_s`, from `start_s` on."""

    def __init__(self, nameplate: Nameplate, memory_s: float | None) -> None:
        self.decoder, self._memory_s, self.start_s = CrankDecoder(nameplate), memory_s, -math.inf
        self._chunks, self._remainder = [NO_REVOLUTIONS], NO_TEETH

    @property
    def revolutions(self) -> RecordArray:
        """The complete revolutions that end within the window."""
        return select_records_from(join_records(self._chunks), self.start_s)

    def feed(self, block: Recording) -> list[DecodedSegment]:
        """Process the next block, and return the teeth that it completes."""
        segments = list(self.decoder.feed(block))
        self._add_segments(segments)
        if self._memory_s and block.seconds > 0:
            self.start_s = block.stop_s - self._memory_s
            if segments:
                self._chunks = [self.revolutions]
        return segments

    def copy_and_flush(self) -> tuple[Self, list[DecodedSegment]]:
        """Return a copy for which the signal has ended, and the teeth that were buffered."""
        flushed = copy.copy(self)
        flushed.decoder, segments = self.decoder.copy_and_flush()
        flushed._chunks = [*self._chunks]
        flushed._add_segments(segments)
        return flushed, segments

    def _add_segments(self, segments: list[DecodedSegment]) -> None:
        """Record the revolutions that `segments` complete."""
        if segments:
            teeth = join_records([self._remainder, *(segment.teeth for segment in segments)])
            revolutions, self._remainder = find_revolutions(teeth, self.decoder.wheel)
            self._chunks.append(revolutions)


def find_revolutions(teeth: RecordArray, wheel: TriggerWheel) -> tuple[RecordArray, RecordArray]:
    """Return the revolutions between reference teeth, and the teeth of the incomplete last one."""
    parts, remainder, count = [NO_REVOLUTIONS], teeth, wheel.tooth_count
    for segment in split_sync_segments(teeth):
        numbers = segment["tooth"]
        references = count * np.arange(-(-numbers[0] // count), numbers[-1] // count + 1)
        bounds = numbers.searchsorted(references, "right")
        remainder = segment[bounds[-1] - 1 :] if bounds.size else segment
        if bounds.size < 2:
            continue
        angle_rad = wheel.compute_angles(numbers)
        times_s = np.interp(wheel.compute_angles(references), angle_rad, segment["time_s"])
        inside, starts = segment[: bounds[-1]], np.minimum(bounds[:-1], bounds[-1] - 1)
        indices = inside["tooth"] % count
        rows = np.empty(starts.size, REVOLUTION)
        rows["time_s"], rows["seconds"] = times_s[1:], np.diff(times_s)
        rows["sync_segment"] = segment["sync_segment"][0]
        for name in ("missed", "spurious", "residual_cost"):
            rows[name] = np.add.reduceat(inside[name], starts)
        rows["residual_cost"] /= count
        rows["missed_index"] = np.maximum.reduceat(np.where(inside["missed"], indices, -1), starts)
        gap_sizes = wheel.gap_sizes[indices - 1]
        is_filled = (gap_sizes > 0) & (inside["spurious"] >= gap_sizes)
        rows["gap_filled"] = np.logical_or.reduceat(is_filled, starts)
        inverse_speeds = np.diff(segment["time_s"]) / np.diff(angle_rad)
        jumps = np.append(0, np.cumsum(np.abs(np.diff(np.log(inverse_speeds))) > SPEED_JUMP))
        firsts, lasts = np.minimum(bounds[:-1] - 1, jumps.size - 1), np.maximum(bounds[1:] - 2, 0)
        rows["speed_jumps"] = jumps[lasts] - jumps[firsts]
        parts.append(rows)
    return join_records(parts), remainder


def compute_speed(revolutions: RecordArray) -> Speed:
    """Return the minimum, mean and maximum speed of `revolutions`."""
    periods_s = revolutions["seconds"].astype(np.float64)
    mean_s = periods_s.sum() / periods_s.size
    return Speed(*(60 / float(s) for s in (periods_s.max(), mean_s, periods_s.min())))


def find_wheel_mismatch(revolutions: RecordArray, wheel: TriggerWheel) -> str | None:
    """Return why `revolutions` do not come from `wheel`, or None if they fit it."""
    if not revolutions.size:
        return "it has no complete revolution"
    missed, count = revolutions["missed"], wheel.tooth_count
    indices = revolutions["missed_index"][missed > 0]
    if revolutions["gap_filled"].mean() > 0.3:
        return "there are teeth where the gap should be"
    if indices.size > (0.85 if wheel.pattern_size > 1 else 0.15) * missed.size:
        has_broken_tooth = np.bincount(indices).max() > 0.8 * indices.size
        if compute_median(missed) > 1 or not has_broken_tooth:
            return "teeth are missing in most revolutions"
    if missed.mean() + revolutions["spurious"].mean() > 0.2 * count:
        return "too many teeth are missing or spurious"
    is_irregular = (
        wheel.pitch_rad < 0.6 and compute_median(revolutions["speed_jumps"]) > 0.35 * count
    )
    if is_irregular or compute_median(revolutions["residual_cost"]) > 1:
        return "the tooth spacing differs"
    return None
