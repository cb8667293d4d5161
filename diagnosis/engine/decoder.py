"""Streaming conversion of the crank and cam channels to numbered teeth."""

import copy
import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from diagnosis.dsp.edges import NO_EDGES, Crossings, EdgeDetector
from diagnosis.engine.auxiliary import DEFAULT_NAMES
from diagnosis.engine.wheel import RecordArray, TriggerWheel, join_records
from evrig_core.arrays import BoolArray, Float64Array
from evrig_core.errors import InputError
from recordings.channels import Edges
from recordings.nameplate import Nameplate
from recordings.recording import Recording
lazy from diagnosis.engine import sync_kernel

TOOTH = np.dtype(
    [
        ("time_s", "f8"),
        ("tooth", "i8"),
        ("sync_segment", "i4"),  # increases at each loss of sync
        ("missed", "i2"),  # teeth missed before this one
        ("spurious", "i2"),  # spurious edges before it
        ("residual_cost", "f8"),
    ]
)
NO_TEETH = np.empty(0, TOOTH)
FRAME_S = 2.0  # frames are fixed in time, so that the block size has no effect
MAX_UNSORTED_BLOCKS = 100
MAX_BATCH_EDGES = 20_000  # bounds the Viterbi decoder's memory
BOUNCE_RAD = math.radians(0.7)  # edges closer than this are contact bounce
MAX_BOUNCE_FRACTION = 0.15  # of the tooth pitch
DEBOUNCE_EDGES = 16  # on each side, from which the local tooth period is taken
EDGE_SELECTION_REVOLUTIONS = 40
FALLING_EDGE_COST_RATIO = 0.8  # the falling edge is used if its cost is this much of the rising's


class DecodedSegment(NamedTuple):
    """Decoded teeth, and the times of the rising cam edges since the previous segment."""

    teeth: RecordArray
    cam_s: Float64Array


def split_sync_segments(teeth: RecordArray) -> list[RecordArray]:
    """Split `teeth` at each loss of sync."""
    return np.split(teeth, np.flatnonzero(np.diff(teeth["sync_segment"])) + 1) if teeth.size else []


def get_crank_channel(block: Recording, nameplate: Nameplate) -> str:
    """Return the name of the crank sensor's channel."""
    if nameplate.channel:
        return nameplate.channel[0]
    others = {*nameplate.channel_keys.values(), *DEFAULT_NAMES.values()}
    names = [name for name in block.channels if name not in others]
    if len(names) != 1:
        message = f"channel must name the crank sensor; the candidates are {', '.join(names)}"
        raise InputError(message if names else "no crank channel", parameters=("channel",))
    return names[0]


class CrankDecoder:
    """Decodes both edges of the crank signal, then selects the one that fits the wheel better.

    Its methods replace arrays and never write into them, so a shallow copy is a snapshot.
    """

    def __init__(self, nameplate: Nameplate) -> None:
        if nameplate.wheel is None:
            message = "wheel must specify the trigger wheel, such as '60-2'"
            raise InputError(message, parameters=("wheel",))
        self.nameplate, self.wheel = nameplate, TriggerWheel(nameplate.wheel)
        self.edge_count = 0
        self._detectors = [EdgeDetector() for _ in range(2 if nameplate.cam else 1)]
        self._crank, self._cam_s = NO_EDGES, np.empty(0)
        self._unsorted: tuple[list[Crossings], ...] = ()  # the crank's and cam's edges, by block
        self._due_s = -math.inf  # no frame ends before this time
        self._trackers = [_ToothTracker(self.wheel, edge) for edge in ("rising", "falling")]

    @property
    def edge(self) -> str | None:
        """`rising` or `falling`, once it is selected."""
        return self._trackers[0].edge if len(self._trackers) == 1 else None

    @property
    def edge_detector(self) -> EdgeDetector:
        """The detector of the crank channel's edges."""
        return self._detectors[0]

    def feed(self, block: Recording) -> Iterator[DecodedSegment]:
        """Process the next block, and yield the teeth that no later block can change."""
        names = [get_crank_channel(block, self.nameplate), self.nameplate.cam]
        pairs = list(zip(self._detectors, [block[name] for name in names if name], strict=True))
        self._unsorted += ([detector.feed(channel) for detector, channel in pairs],)
        settled_s = min(block.stop_s if isinstance(c, Edges) else d.settled_s for d, c in pairs)
        if settled_s >= self._due_s or len(self._unsorted) > MAX_UNSORTED_BLOCKS:
            yield from self._decode_frames(settled_s)

    def copy_and_flush(self) -> tuple[Self, list[DecodedSegment]]:
        """Return a copy for which the signal has ended, and the teeth that were buffered."""
        flushed = copy.copy(self)
        flushed._trackers = [copy.copy(tracker) for tracker in self._trackers]
        flushed._unsorted += ([detector.peek_edges() for detector in self._detectors],)
        segments = list(flushed._decode_frames(math.inf))
        for tracker in flushed._trackers:
            tracker.decode_edges(lag=0)
        flushed._select_edge()
        return flushed, [
            *segments,
            DecodedSegment(flushed._trackers[0].pop_teeth(), flushed._cam_s),
        ]

    def _sort_edges(self) -> None:
        """Move new edges to the sorted buffers. A stable sort takes linear time on sorted input."""
        crank, cam, *_ = *map(Crossings.from_parts, zip(*self._unsorted, strict=True)), NO_EDGES
        self._unsorted = ()
        self.edge_count += crank.rising_s.size
        merged = Crossings.from_parts([self._crank, crank])
        self._crank = Crossings(*(np.sort(times_s, stable=True) for times_s in merged))
        self._cam_s = np.sort(np.append(self._cam_s, cam.rising_s), stable=True)
        if not any(map(len, self._crank)):  # without crank edges, no frame consumes the cam's
            self._cam_s = self._cam_s[-MAX_BATCH_EDGES:]

    def _decode_frames(self, settled_s: float) -> Iterator[DecodedSegment]:
        """Decode every frame that ends by `settled_s`."""
        self._sort_edges()
        while firsts := [times_s[0] for times_s in self._crank if times_s.size]:
            stop_s = max((min(firsts) // FRAME_S + 1) * FRAME_S, np.nextafter(min(firsts), np.inf))
            if stop_s > settled_s:
                self._due_s = stop_s
                return
            parts = [np.split(times_s, [times_s.searchsorted(stop_s)]) for times_s in self._crank]
            self._crank = Crossings(parts[0][1], parts[1][1])
            edges = _remove_bounce(Crossings(parts[0][0], parts[1][0]), self.wheel)
            for tracker in self._trackers:
                tracker.feed(*edges[tracker.edge])
            tooth_count = max(tracker.teeth.size for tracker in self._trackers)
            if tooth_count > EDGE_SELECTION_REVOLUTIONS * self.wheel.tooth_count:
                self._select_edge()
            if self.edge:
                cam_s, self._cam_s = np.split(self._cam_s, [self._cam_s.searchsorted(stop_s)])
                yield DecodedSegment(self._trackers[0].pop_teeth(), cam_s)

    def _select_edge(self) -> None:
        """Keep only the tracker with the lower cost, preferring the rising edge."""
        rising, falling = self._trackers[0], self._trackers[-1]
        use_falling = falling.mean_cost < FALLING_EDGE_COST_RATIO * rising.mean_cost
        self._trackers = [falling if use_falling else rising]


def _remove_bounce(
    edges: Crossings, wheel: TriggerWheel
) -> dict[str, tuple[Float64Array, BoolArray]]:
    """Return, by direction, the debounced edge times and which of them belong to narrow pulses.

    A burst that ends on the other level is one edge. A burst that returns to its level is kept as
    one pulse, because some signal conditioners output only narrow pulses.
    """
    times_s = np.concatenate(edges)
    order = np.argsort(times_s, kind="stable")
    times_s, is_rising = times_s[order], order < edges.rising_s.size
    keep, is_narrow = np.ones(times_s.size, bool), np.zeros(times_s.size, bool)
    if edges.falling_s.size and times_s.size > 2:
        durations_s, width = np.diff(times_s), DEBOUNCE_EDGES
        longest_s = sliding_window_view(np.pad(durations_s, width, "reflect"), width).max(axis=1)
        level_s = np.minimum(longest_s[: -width - 1], longest_s[width + 1 :])
        fraction = min(BOUNCE_RAD / wheel.pitch_rad, MAX_BOUNCE_FRACTION)
        starts_burst = np.append(True, durations_s > level_s * fraction)
        starts = np.flatnonzero(starts_burst)
        pulses = starts[np.diff(starts, append=times_s.size) % 2 == 0]
        is_narrow[pulses] = is_narrow[pulses + 1] = True
        keep = is_narrow | starts_burst
    masks = {"rising": keep & is_rising, "falling": keep & ~is_rising}
    return {edge: (times_s[mask], is_narrow[mask]) for edge, mask in masks.items()}


class _ToothTracker:
    """Numbers the edges of one direction, two patterns late so that a gap can correct a slip."""

    def __init__(self, wheel: TriggerWheel, edge: str) -> None:
        self.wheel, self.edge, self.teeth = wheel, edge, NO_TEETH
        self._times_s, self._is_narrow = np.empty(0), np.empty(0, bool)
        # Tooth number and inverse speed of the first buffered edge; None out of sync
        self._state: tuple[int, float] | None = None
        self._sync_segment = self._edge_count = 0
        self._cost = 0.0

    @property
    def mean_cost(self) -> float:
        """The Viterbi cost per edge [nats]."""
        return self._cost / self._edge_count if self._edge_count > 2 else math.inf

    def pop_teeth(self) -> RecordArray:
        """Remove and return the decoded teeth."""
        teeth, self.teeth = self.teeth, NO_TEETH
        return teeth

    def feed(self, times_s: Float64Array, is_narrow: BoolArray) -> None:
        """Buffer edges, and decode all but the latest."""
        for start in range(0, times_s.size, MAX_BATCH_EDGES):
            self._times_s = np.append(self._times_s, times_s[start:][:MAX_BATCH_EDGES])
            self._is_narrow = np.append(self._is_narrow, is_narrow[start:][:MAX_BATCH_EDGES])
            self.decode_edges(lag=2 * self.wheel.pattern_size + 24)

    def decode_edges(self, lag: int) -> None:
        """Decode the buffered edges, except the last `lag`."""
        if self._times_s.size <= lag + 1:
            return
        size, kernel, in_sync = self.wheel.pattern_size, sync_kernel, bool(self._state)
        number, inverse_speed = self._state or (0, 0.0)
        first_tooth = number % size if in_sync else kernel.LOST
        path, advances, inverse_speeds, costs = kernel.decode_viterbi(
            self._times_s, self._is_narrow, self.wheel.steps_rad[:size], first_tooth, inverse_speed
        )
        last = np.flatnonzero(path[: path.size - lag] != kernel.SPURIOUS)[-1]
        indices = np.flatnonzero(path[: last + 1] >= 0)
        spurious = np.cumsum((path == kernel.SPURIOUS) & ~self._is_narrow)
        teeth, advances = np.zeros(indices.size, TOOTH), advances[indices]
        teeth["time_s"], teeth["residual_cost"] = self._times_s[indices], costs[indices]
        teeth["missed"] = np.maximum(advances - 1, 0)
        teeth["spurious"] = np.diff(spurious[indices], prepend=0)
        # A sync segment is numbered from the first reference tooth that it may contain.
        starts = advances == 0
        numbers = np.where(path > 0, path + self.wheel.tooth_count - size, 0)[indices[starts]]
        if in_sync:
            numbers[0] = number
        segments, counts = np.cumsum(starts) - 1, np.cumsum(advances)
        teeth["tooth"] = counts + (numbers - counts[starts])[segments]
        teeth["sync_segment"] = self._sync_segment + segments + (not in_sync)

        self._edge_count += last
        self._cost += costs[indices].sum() + kernel.LOST_COST * (path[:last] == kernel.LOST).sum()
        self._cost += kernel.MISSED_COST * (teeth["missed"].sum() + teeth["spurious"].sum())
        self._sync_segment = int(teeth["sync_segment"].max(initial=self._sync_segment))
        self.teeth = join_records([self.teeth, teeth[in_sync:]])
        self._state = (int(teeth["tooth"][-1]), inverse_speeds[last]) if path[last] >= 0 else None
        rest = slice(last + (not self._state), None)
        self._times_s, self._is_narrow = self._times_s[rest], self._is_narrow[rest]
