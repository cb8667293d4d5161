"""The application of a caller's `rate_hz` to a file's channels."""

from dataclasses import replace

import numpy as np

from evrig_core.errors import InputError
from recordings.channels import Mark, Sampled, iterate_chunks
from recordings.formats.chunked import insert_gaps
from recordings.formats.quality import mark_invalid_samples
from recordings.recording import Recording
from recordings.timestamps import rates_match

MAX_SLOW_RATIO = 0.6  # a slower channel has at most half the samples; this allows for rounding
PLACEHOLDER_HZ = 1.0  # LabVIEW writes an interval of 1 s for data that has no time base


def apply_sample_rate(recording: Recording, rate_hz: float) -> Recording:
    """Assign `rate_hz` to the channels that have no rate, unless the selected ones contradict it.

    The selected channels are those in the nameplate's `channel`, or else all. A channel without
    timestamps gets no rate if it is not selected and its length differs much from theirs.
    """
    sampled = recording.sampled_channels
    selected = {n: c for n, c in sampled.items() if n in recording.nameplate.channel} or sampled
    stated_hz = sorted({c.rate_hz for c in selected.values() if c.rate_hz} - {PLACEHOLDER_HZ})
    longest = max(
        selected.values(), key=lambda c: (len(c), c.has_time_base), default=Sampled(np.empty(0))
    )
    if (
        stated_hz
        and longest.has_time_base
        and not any(rates_match(rate_hz, hz) for hz in stated_hz)
    ):
        raise InputError(
            f"the file states {' and '.join(f'{hz:.9g}' for hz in stated_hz[:4])} Hz, "
            f"not {rate_hz:.9g} Hz; omit rate_hz",
            parameters=("rate_hz",),
        )
    channels, marks, span_s = dict(recording.channels), list(recording.marks), recording.span_s
    for name, channel in sampled.items():
        if channel.rate_hz not in (None, PLACEHOLDER_HZ) or channel.rate_hz == rate_hz:
            continue
        if stated_hz and channel.has_time_base:
            continue  # rate_hz is the rate of other channels
        if channel.stamps_s is None:
            smaller_size, larger_size = sorted([len(channel), len(longest)])
            is_selected = name in recording.nameplate.channel
            if is_selected or smaller_size >= MAX_SLOW_RATIO * larger_size:
                channels[name], new_marks = mark_invalid_samples(
                    name, replace(channel, rate_hz=rate_hz)
                )
                marks, span_s = marks + new_marks, None
        elif regularised := _regularise_time_base(name, channel, rate_hz):
            channels[name], new_marks = regularised
            marks, span_s = marks + new_marks, None
        elif name in selected:
            mean_hz = (len(channel) - 1) / max(channel.times_s[-1] - channel.times_s[0], 1e-300)
            raise InputError(
                f"the timestamps of {name} are uneven, {mean_hz:.6g} per second on average, and do "
                f"not fit {rate_hz:.9g} Hz; for a list of transitions, omit rate_hz",
                parameters=("rate_hz",),
            )
    return replace(recording, channels=channels, marks=tuple(marks), span_s=span_s)


def _regularise_time_base(
    name: str, channel: Sampled, rate_hz: float
) -> tuple[Sampled, list[Mark]] | None:
    """Put timestamped samples on a uniform grid, with NaN for lost ones, if they fit `rate_hz`."""
    uniform = replace(channel, rate_hz=rate_hz, stamps_s=None)
    step_count, times_s = len(channel) - 1, channel.times_s
    if step_count < 1:
        return uniform, []
    total_steps = (times_s[-1] - times_s[0]) * rate_hz
    gap_indices, gap_steps = [], []
    min_later_lag = np.inf
    for chunk in reversed(list(iterate_chunks(step_count))):
        positions = (times_s[chunk.start : chunk.stop + 1] - channel.start_s) * rate_hz
        steps, lags = np.diff(positions), positions - np.arange(chunk.start, chunk.stop + 1)
        # Early timestamps compensate for late ones; only a permanent lag is a gap.
        later_lags = np.minimum(np.minimum.accumulate(lags[::-1])[::-1], min_later_lag)
        is_gap = (steps > 1.5) & (later_lags[1:] - lags[:-1] > 0.5)
        if steps.min() < 0.5 and rates_match(total_steps, step_count, 0.01):
            is_gap &= steps > 2 * np.quantile(steps, 0.999) + 2  # timestamped in bursts
        min_later_lag = later_lags[0]
        gap_indices.append(chunk.start + 1 + np.flatnonzero(is_gap))
        gap_steps.append(steps[is_gap])
    indices, steps = np.concatenate(gap_indices[::-1]), np.concatenate(gap_steps[::-1])
    if (
        indices.size > 0.25 * step_count
        or not rates_match(total_steps - steps.sum(), step_count - indices.size, 0.01)
        or total_steps > 10 * len(channel)
    ):
        return None
    counts = np.rint(steps).astype(np.int64) - 1
    stops = indices + counts.cumsum()
    gaps_s = channel.start_s + np.column_stack([stops - counts, stops]) / rate_hz
    marks = [Mark("gap", start_s, stop_s, name) for start_s, stop_s in gaps_s.tolist()]
    return replace(uniform, values=insert_gaps(channel.values, indices, counts)), marks
