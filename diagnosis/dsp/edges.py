"""Edge times from any pulse channel: a crank or cam sensor, or a tacho.

A Schmitt trigger follows the signal's own envelope, so offset, amplitude, duty cycle and pulse
rate need not be known and may drift. The envelope at a sample depends only on a fixed interval
around it, so the edges do not depend on how the signal is divided into blocks.
"""

import copy
import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from evrig_core.arrays import Float64Array, FloatArray
from recordings.channels import Channel, Edges

FRAME_S = 0.001  # the trigger levels are constant within a frame
WINDOW_FRAMES = tuple(2**k for k in range(10))  # envelope windows, on each side of a frame
LOOKAHEAD_FRAMES = WINDOW_FRAMES[-1]
HISTORY_FRAMES = 4 * LOOKAHEAD_FRAMES
BATCH_FRAMES = 8 * LOOKAHEAD_FRAMES  # bounds the working memory
MAX_BLOCKS = 32  # buffered separately, so that a sample is not copied with each new block
HYSTERESIS = 0.17  # of the peak-to-peak amplitude, on each side of the mid level
MIN_RELATIVE_AMPLITUDE = 0.02  # of the largest so far; less means that the shaft is at rest
RATE_ESTIMATE_SAMPLES = 256  # non-uniform timestamps from which the frame size is estimated


class Crossings(NamedTuple):
    """Times [s] of a channel's rising and falling edges. An `Edges` channel has only the first."""

    rising_s: Float64Array
    falling_s: Float64Array

    def get_times(self, edge: str) -> Float64Array:
        """Return the times [s] of one direction of `edge`: `rising` or `falling`."""
        return self.rising_s if edge == "rising" else self.falling_s

    @classmethod
    def from_parts(cls, parts: Iterable[Crossings]) -> Crossings:
        """Concatenate the edges of consecutive blocks."""
        return cls(*(np.concatenate(times) for times in zip(NO_EDGES, *parts, strict=True)))


NO_EDGES = Crossings(np.empty(0), np.empty(0))


def find_edges(channel: Channel) -> Crossings:
    """Find the times at which a channel crosses its mid level, interpolated between samples.

    Noise alone gives irregular edges, so check that the result fits a rotating shaft.

    Parameters
    ----------
    channel : Sampled or Edges

    Returns
    -------
    Crossings

    Raises
    ------
    InputError
        If a sampled channel has no time base.

    Examples
    --------
    >>> from recordings import Sampled
    >>> pulses = Sampled(np.tile([0.0, 0, 0, 4, 5, 0], 3), rate_hz=1)
    >>> find_edges(pulses).rising_s.tolist()
    [2.625, 8.625, 14.625]
    """
    detector = EdgeDetector()
    return Crossings.from_parts([detector.feed(channel), detector.peek_edges()])


class EdgeDetector:
    """The streaming form of `find_edges`. It buffers up to the latest second of a sampled signal.

    Attributes
    ----------
    settled_s : float
        Every edge that has not been returned yet lies at or after this time [s].
    """

    def __init__(self) -> None:
        self.settled_s = -math.inf
        self._start_s, self._rate_hz = 0.0, 0.0  # no rate: the samples have timestamps
        self._blocks: tuple[FloatArray, ...] = ()  # the buffered samples
        self._times_s: Float64Array = np.empty(0)
        self._sample_count = self._frame_size = 0
        self._peaks: FloatArray = np.empty((2, 0), np.float32)  # of the preceding frames
        self._max_amplitude = 0.0
        self._last_sample = (math.nan, math.nan, -1)  # value, timestamp and zone
        self._outer_zone = -1  # the outer zone last visited
        self._crossing_s = math.nan
        self._levels: FloatArray = np.empty((3, 0))  # lower, middle and upper, of the last frames
        self._has_fixed_levels = False

    def feed(self, channel: Channel) -> Crossings:
        """Process the next block, and return the edges that no later sample can change."""
        if not len(channel):
            return NO_EDGES
        if isinstance(channel, Edges):
            times_s = channel.times_s[np.isfinite(channel.times_s)]
            self.settled_s = times_s.max(initial=self.settled_s)
            return Crossings(times_s, NO_EDGES.falling_s)
        if channel.rate_hz and not self._rate_hz:
            self._start_s, self._rate_hz = channel.start_s, channel.rate_hz
        if not self._rate_hz:
            self._times_s = np.append(self._times_s, channel.times_s)
        if self._has_fixed_levels:
            return self._find_transitions(channel.values[None])
        if len(self._blocks) > MAX_BLOCKS:
            self._join_blocks()
        self._blocks += (channel.values,)
        size, edges = sum(map(len, self._blocks)), []
        if size >= RATE_ESTIMATE_SAMPLES:
            count = size // self._get_frame_size()
            while count >= 2 * LOOKAHEAD_FRAMES:
                batch_count = min(count - LOOKAHEAD_FRAMES, BATCH_FRAMES)
                edges.append(self._process_frames(batch_count))
                count -= batch_count
        self._blocks = (*self._blocks[:-1], self._blocks[-1].copy())  # the caller may reuse it
        return Crossings.from_parts(edges) if edges else NO_EDGES

    def is_at_rest(self, channel: Channel) -> bool:
        """Return whether a block is too flat for an edge, given the largest amplitude so far."""
        if isinstance(channel, Edges) or not len(channel):
            return not len(channel)
        amplitude = float(channel.values.max()) - float(channel.values.min())
        return amplitude < MIN_RELATIVE_AMPLITUDE * self._max_amplitude

    def peek_edges(self) -> Crossings:
        """Return the edges in the buffer as if the signal ended here, without consuming it."""
        if not self._blocks:
            return NO_EDGES
        flushed, values = copy.copy(self), self._join_blocks()
        padding = (0, -values.size % flushed._get_frame_size())
        flushed._blocks = (np.pad(values, padding, "edge") if padding[1] else values,)
        if not self._rate_hz:
            flushed._times_s = np.pad(self._times_s, padding, "edge")
        edges = flushed._process_frames(flushed._blocks[0].size // flushed._frame_size)
        self._levels = flushed._levels
        return edges

    def copy_with_fixed_levels(self) -> tuple[Self, Crossings | None]:
        """Return a copy that needs no look-ahead, and its edges in the buffered samples, if any.

        The copy keeps the median trigger levels of the last `peek_edges`. It is several times as
        fast, and right for as long as the amplitude and the offset are steady.
        """
        fixed = copy.copy(self)
        if not self._blocks:
            return fixed, None
        fixed._levels, fixed._has_fixed_levels = np.median(self._levels, 1, keepdims=True), True
        fixed._blocks = ()
        return fixed, fixed._find_transitions(self._join_blocks()[None])

    def _join_blocks(self) -> FloatArray:
        """Return the buffered samples as one array."""
        if len(self._blocks) > 1:
            self._blocks = (np.concatenate(self._blocks),)
        return self._blocks[0]

    def _get_frame_size(self) -> int:
        """Return the number of samples per frame, which the first call fixes."""
        if not self._frame_size:
            times_s = self._times_s[:RATE_ESTIMATE_SAMPLES]
            rate_hz = self._rate_hz or times_s.size / max(np.ptp(times_s), 1e-4)
            self._frame_size = max(round(rate_hz * FRAME_S), 4)
        return self._frame_size

    def _process_frames(self, count: int) -> Crossings:
        """Consume `count` frames of the buffer, and return their edges."""
        size = count * self._frame_size
        values = self._join_blocks()[: size + LOOKAHEAD_FRAMES * self._frame_size]
        starts = np.arange(0, values.size, self._frame_size)
        peaks = np.stack(
            [np.maximum.reduceat(values, starts), -np.minimum.reduceat(values, starts)]
        )
        if has_nan := not np.isfinite(peaks).all():
            values = np.where(np.isfinite(values), values, np.nan)
            peaks = np.stack([np.fmax.reduceat(values, starts), -np.fmin.reduceat(values, starts)])
        start = self._peaks.shape[1]
        peaks = np.hstack([self._peaks, np.where(np.isnan(peaks), -np.inf, peaks)])
        self._peaks = peaks[:, : start + count][:, -HISTORY_FRAMES:]
        high, low, sustained = _compute_envelope(peaks, start, count)
        max_amplitude = np.fmax.accumulate(np.fmax(sustained, self._max_amplitude))
        self._max_amplitude = float(max_amplitude[-1])
        middle, amplitude = (high + low) / 2, high - low
        is_active = amplitude > MIN_RELATIVE_AMPLITUDE * max_amplitude
        margin = np.where(is_active, HYSTERESIS * amplitude, np.inf)
        self._levels = np.array([middle - margin, middle, middle + margin])
        self._blocks = (self._blocks[0][size:],)
        return self._find_transitions(values[:size].reshape(count, -1), has_nan=has_nan)

    def _find_transitions(self, frames: FloatArray, *, has_nan: bool = False) -> Crossings:
        """Time each transition between the outer zones by its last mid-level crossing.

        `frames` holds the next samples, with a row for each column of the trigger levels.
        """
        lower, middle, upper = self._levels
        zones = (frames > lower[:, None]).view(np.int8)  # 0 and 3 are the outer zones
        zones += (frames > middle[:, None]).view(np.int8)
        zones += (frames > upper[:, None]).view(np.int8)
        if has_nan:
            zones[np.isnan(frames)] = -1
        values, zones = frames.ravel(), zones.ravel()
        last_value, last_s, last_zone = self._last_sample
        changes = (zones[1:] != zones[:-1]).nonzero()[0] + 1
        if zones[0] != last_zone:
            changes = np.append(0, changes)
        entered = zones[changes]
        exited = np.append(last_zone, entered)[:-1]
        crossings = np.flatnonzero((entered > 1) != (exited > 1))
        after = changes[crossings]
        before = np.where(after > 0, values[after - 1].astype(np.float64), last_value)
        with np.errstate(divide="ignore", invalid="ignore"):
            weights = (middle[after // frames.shape[1]] - before) / (values[after] - before)
        if not self._rate_hz:
            # A logic analyser timestamps the change itself, so there is nothing to interpolate.
            weights[np.abs(entered[crossings] - exited[crossings]) == 3] = 1
            before_s = np.where(after > 0, self._times_s[after - 1], last_s)
            after_s, last_s = self._times_s[after], self._times_s[values.size - 1]
            crossings_s = after_s - (1 - weights.clip(0, 1)) * (after_s - before_s)
        else:
            positions = self._sample_count + after - 1 + weights.clip(0, 1)
            crossings_s = self._start_s + positions / self._rate_hz
            last_s = self._start_s + (self._sample_count + values.size - 1) / self._rate_hz
        crossings_s = np.append(self._crossing_s, crossings_s)
        outer = np.flatnonzero((entered != 1) & (entered != 2))
        levels = np.append(self._outer_zone, entered[outer])
        times_s = crossings_s[np.searchsorted(crossings, outer, "right")]
        is_edge = (levels[:-1] + levels[1:] == 3) & np.isfinite(times_s)
        self._last_sample = (float(values[-1]), last_s, int(zones[-1]))
        self._times_s = self._times_s[values.size :]
        self._sample_count += values.size
        self._outer_zone, self._crossing_s = int(levels[-1]), crossings_s[-1]
        in_transition = (self._outer_zone, zones[-1]) in ((0, 2), (3, 1))
        if in_transition and last_s - self._crossing_s > HISTORY_FRAMES * FRAME_S:
            self._crossing_s = math.nan  # the shaft stopped within a transition
        self.settled_s = float(np.fmin(self._crossing_s, last_s) if in_transition else last_s)
        return Crossings(*(times_s[is_edge & (levels[1:] == zone)] for zone in (3, 0)))


def _compute_envelope(
    peaks: FloatArray, start: int, size: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the upper and lower envelope of `size` frames from `start`, and their least amplitude.

    `peaks` holds the frames' maxima and negated minima. An envelope is the smaller of the peaks
    before and after a frame, which rejects a single spike and drift. Its window is halved while
    the amplitude is sustained, so that it spans a few pulses.
    """
    ahead = LOOKAHEAD_FRAMES
    maxima = _slice_padded(peaks, start - HISTORY_FRAMES, start + size + ahead, -np.inf)
    for width in WINDOW_FRAMES[:-1]:
        maxima = np.maximum(maxima[:, :-width], maxima[:, width:])
    overall = np.max([maxima[:, k : k + size] for k in range(1, HISTORY_FRAMES + 2, ahead)], axis=0)
    maxima, scales = _slice_padded(peaks, start - ahead, start + size + ahead, np.inf), []
    for width in WINDOW_FRAMES:
        sides = np.minimum(maxima[:, ahead - width :][:, :size], maxima[:, ahead + 1 :][:, :size])
        scales.append(np.minimum(sides, overall))
        maxima = np.maximum(maxima[:, :-width], maxima[:, width:])
    stack = np.stack([overall, *scales[::-1]])
    amplitudes = stack[:, 0] + stack[:, 1]
    wide, narrow = amplitudes[:-1], amplitudes[1:]
    with np.errstate(invalid="ignore"):
        is_centred = np.abs(np.diff(stack[:, 0] - stack[:, 1], axis=0)) < 0.5 * wide
    # A pickup overshoots symmetrically at a wheel's gap, whereas pulses are one-sided.
    is_sustained = (narrow >= 0.4 * wide) | is_centred & (narrow >= 0.15 * wide)
    is_sustained[0] = narrow[0] >= 0.1 * wide[0]  # a pickup's range as an engine starts
    depth = np.logical_and.accumulate(is_sustained).sum(axis=0)
    envelope = stack[np.maximum(depth - 2, depth > 0), :, np.arange(size)]
    envelope[np.isinf(envelope)] = np.nan
    return envelope[:, 0], -envelope[:, 1], narrow[0]


def _slice_padded(peaks: FloatArray, start: int, stop: int, fill_value: float) -> FloatArray:
    """Return the columns from `start` to `stop`, with `fill_value` in those outside `peaks`."""
    result, inside = (
        np.full((2, stop - start), fill_value, peaks.dtype),
        peaks[:, max(start, 0) : stop],
    )
    result[:, max(-start, 0) :][:, : inside.shape[1]] = inside
    return result
