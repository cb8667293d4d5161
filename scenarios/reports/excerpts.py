"""The parts of a signal that a report shows, read in one pass in bounded memory."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.recording import Recording, join
from recordings.source import Replay, Source
from scenarios.plots.chart import Chart, Span
from scenarios.plots.signal import create_channel_chart, join_channel_charts
from scenarios.reports.page import MAX_POINT_COUNT

type ChartFactory = Callable[[Recording], Chart]  # plots one block against time

EXCERPT_S = 60.0  # the longest interval that is analysed for plots and levels
OVERVIEW_POINT_COUNT = 40_000  # of one channel
BLOCK_POINT_COUNT = 4000  # of one channel in one block of a longer signal


class Excerpts(NamedTuple):
    """What a report holds of a signal.

    Parameters
    ----------
    recordings : sequence of Recording
        The signal in each requested interval, without those that it does not reach.
    overview : sequence of Chart
        The selected channels over the whole signal. Empty if an interval covers all of it.
    span_s : (float, float)
        The start and the stop of the whole signal [s].
    """

    recordings: Sequence[Recording]
    overview: Sequence[Chart]
    span_s: Span


def open_signal(signal: Recording | Source) -> tuple[Recording, Source]:
    """Return the first block of `signal`, and the source of the rest."""
    if isinstance(signal, Recording) and signal.seconds <= EXCERPT_S:
        return signal, Replay(Recording({}))  # whole, so that a channel needs no time base
    source = Replay(signal) if isinstance(signal, Recording) else signal
    return source.read(EXCERPT_S), source


def read_excerpts(
    first: Recording, rest: Source, spans_s: Sequence[Span], factories: Sequence[ChartFactory]
) -> Excerpts:
    """Read a signal to its end, and keep the intervals `spans_s` and each factory's chart."""
    blocks = rest.blocks(EXCERPT_S)
    second = next(blocks, None)
    if not second and any(_contains_block(span_s, first) for span_s in spans_s):
        return Excerpts([first], [], (first.start_s, first.stop_s))
    point_count = BLOCK_POINT_COUNT if second else MAX_POINT_COUNT
    parts: list[list[Recording]] = [[] for _ in spans_s]
    charts: list[list[Chart]] = [[] for _ in factories]
    for block in itertools.chain([first], filter(None, [second]), blocks):
        for (start_s, stop_s), kept in zip(spans_s, parts, strict=True):
            if (part := block.between(start_s, stop_s)).seconds > TIME_TOLERANCE_S:
                kept.append(part)
        for create_chart, earlier in zip(factories, charts, strict=True):
            earlier.append(create_chart(block).reduce_points(point_count))
    overview = [
        join_channel_charts(each).reduce_points(OVERVIEW_POINT_COUNT) if second else each[0]
        for each in charts
    ]
    return Excerpts([join(kept) for kept in parts if kept], overview, (first.start_s, block.stop_s))


def list_channel_factories(names: Iterable[str]) -> list[ChartFactory]:
    """Return the factory of each channel's chart."""
    return [partial(create_channel_chart, name=name) for name in names]


def _contains_block(span_s: Span, block: Recording) -> bool:
    start_s, stop_s = span_s
    return start_s <= block.start_s + TIME_TOLERANCE_S and stop_s >= block.stop_s - TIME_TOLERANCE_S
