"""Tooth times without look-ahead, continued from teeth that the decoder has numbered."""

from typing import Self

import numpy as np

from diagnosis.dsp.edges import EdgeDetector
from diagnosis.engine.revolutions import REVOLUTION, SPEED_JUMP
from diagnosis.engine.wheel import RecordArray, TriggerWheel
from diagnosis.engine.window import MAX_BRIDGED_RAD
from evrig_core.arrays import Float64Array
from recordings.channels import Channel
lazy from diagnosis.engine import sync_kernel

MAX_SILENCE = 2.0  # without an edge, relative to the wheel's longest step


class ToothFollower:
    """Takes each new edge as the wheel's next tooth, and decodes only those that do not fit.

    Attributes
    ----------
    times_s : ndarray
        The time of each consecutive tooth. A missed tooth's is interpolated.
    angle_rad : ndarray
        The nominal angle of each tooth that can be followed.
    """

    def __init__(
        self,
        wheel: TriggerWheel,
        trigger: EdgeDetector,
        edge: str,
        edges_s: Float64Array,
        teeth: RecordArray,
        cycle_count: int,
    ) -> None:
        self._wheel, self._trigger, self._edge, self.times_s = wheel, trigger, edge, edges_s
        self._first_tooth = int(teeth["tooth"][np.abs(teeth["time_s"] - edges_s[0]).argmin()])
        self._last = teeth[-1]
        self._decoded_count = int(self._last["tooth"]) - self._first_tooth + 1
        count = self._decoded_count + 2 * cycle_count * wheel.tooth_count
        self.angle_rad = wheel.compute_angles(self._first_tooth + np.arange(count))
        self._steps_rad = np.diff(self.angle_rad)
        self._checked_count, self._stop_s = 0, float(edges_s[-1])
        self._defects: list[tuple[int, str]] = []  # a tooth's index, and `missed` or `spurious`

    @classmethod
    def from_teeth(
        cls,
        wheel: TriggerWheel,
        edge_detector: EdgeDetector,
        edge: str,
        teeth: RecordArray,
        cycle_count: int,
    ) -> Self | None:
        """Continue `teeth`, the latest `edge` edges of `edge_detector`, for `cycle_count` cycles.

        Returns None if too few of them are found again at fixed trigger levels.
        """
        trigger, edges = edge_detector.copy_with_fixed_levels()
        edges_s = teeth["time_s"] if edges is None else edges.get_times(edge)
        edges_s = edges_s[edges_s.searchsorted(teeth["time_s"][0]) :]
        return cls(wheel, trigger, edge, edges_s, teeth, cycle_count) if edges_s.size > 2 else None

    @property
    def is_expired(self) -> bool:
        """Whether there are more edges than teeth that can be followed."""
        return self.times_s.size > self.angle_rad.size

    def feed(self, channel: Channel, stop_s: float) -> None:
        """Buffer the edges of the crank `channel` in the next block, which ends at `stop_s`."""
        edges_s = self._trigger.feed(channel).get_times(self._edge)
        self.times_s, self._stop_s = np.concatenate([self.times_s, edges_s]), stop_s

    def confirm_sync(self) -> bool:
        """Number the new edges, and return whether they follow the wheel to the block's end."""
        start = max(self._checked_count - 3, 0)
        intervals_s = self.times_s[start + 1 :] - self.times_s[start:-1]
        if not intervals_s.min() > 0:
            return False
        inverse_speeds = intervals_s / self._steps_rad[start : start + intervals_s.size]
        jumps = np.abs(np.log(inverse_speeds[1:] / inverse_speeds[:-1]))
        if jumps.max(initial=0) > SPEED_JUMP and not self._repair_edges(start, inverse_speeds[0]):
            return False
        is_first, self._checked_count = not self._checked_count, self.times_s.size
        if is_first:  # the numbers must agree with the decoder's
            nearest = np.abs(self.times_s - self._last["time_s"]).argmin()
            if nearest != self._decoded_count - 1:
                return False
        timeout_s = MAX_SILENCE * self._wheel.steps_rad.max() * inverse_speeds[0]
        return bool(self._stop_s - self.times_s[-1] < timeout_s)

    def find_revolutions(self) -> RecordArray:
        """Return the revolutions that end after the decoded teeth."""
        count = self._wheel.tooth_count
        first = self._decoded_count - 1 - int(self._last["tooth"]) % count
        bounds_s = self.times_s[first::count]
        rows = np.zeros(bounds_s.size - 1, REVOLUTION)
        rows["time_s"], rows["seconds"] = bounds_s[1:], bounds_s[1:] - bounds_s[:-1]
        rows["sync_segment"] = self._last["sync_segment"]
        for index, field in self._defects:
            if 0 <= (row := (index - first - 1) // count) < rows.size:
                rows[field][row] += 1
        return rows

    def _repair_edges(self, start: int, inverse_speed: float) -> bool:
        """Drop spurious edges and insert missed teeth from index `start`; return if in sync."""
        wheel, edges_s = self._wheel, self.times_s[start:]
        size, is_narrow = wheel.pattern_size, np.zeros(edges_s.size, bool)
        tooth = (self._first_tooth + start) % size
        path, advances, *_ = sync_kernel.decode_viterbi(
            edges_s, is_narrow, wheel.steps_rad[:size], tooth, float(inverse_speed)
        )
        indices, is_tooth = start + np.cumsum(advances), path != sync_kernel.SPURIOUS
        steps = advances[is_tooth][1:]
        if (
            not (steps.size and steps.min() > 0)
            or (steps.max() - 1) * wheel.pitch_rad > MAX_BRIDGED_RAD
            or indices[-1] >= self.angle_rad.size
        ):
            return False
        angle_rad, indices = self.angle_rad[start : indices[-1] + 1], indices[is_tooth]
        repaired_s = np.interp(angle_rad, self.angle_rad[indices], edges_s[is_tooth])
        self.times_s = np.concatenate([self.times_s[:start], repaired_s])
        skipped_counts = np.diff(is_tooth.nonzero()[0]) - 1
        for field, counts in (("missed", steps - 1), ("spurious", skipped_counts)):
            self._defects += [(index, field) for index in np.repeat(indices[1:], counts).tolist()]
        return True
