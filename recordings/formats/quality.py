"""Marks for the missing and out-of-range samples of a file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from evrig_core.intervals import find_true_runs
from recordings.channels import LazyArray, Mark, Sampled, iterate_chunks

MAX_MARK_COUNT = 10_000  # of one kind and channel; more are merged into one


def mark_invalid_samples(
    name: str, channel: Sampled, segment_starts: Sequence[int] = ()
) -> tuple[Sampled, list[Mark]]:
    """Mark NaN and the indices `segment_starts` as gaps, and infinite values as clipped.

    The channel is returned with NaN in place of infinite values.
    """
    with np.errstate(all="ignore"):
        sums = (channel.values[chunk].sum() for chunk in iterate_chunks(len(channel)))
        if not segment_starts and all(map(np.isfinite, sums)):
            return channel, []
    marks = find_marks("gap", name, channel, np.isnan, segment_starts)
    marks += find_marks("clipped", name, channel, np.isinf)
    values = channel.values
    values = (
        values.map(_replace_infinite)
        if isinstance(values, LazyArray)
        else _replace_infinite(values)
    )
    return replace(channel, values=values), marks


def _replace_infinite(values: NDArray[Any]) -> NDArray[Any]:
    """Return `values` with NaN in place of infinite values."""
    return np.where(np.isinf(values), np.nan, values)


def find_marks(
    kind: Literal["gap", "clipped"],
    name: str,
    channel: Sampled,
    is_invalid: Callable[[NDArray[Any]], NDArray[np.bool_]],
    invalid_indices: Sequence[int] = (),
) -> list[Mark]:
    """Return a mark for each run of samples that `is_invalid` or `invalid_indices` selects."""
    if not channel.has_time_base:
        return []
    runs: list[list[int]] = []
    is_merged = False
    for chunk in iterate_chunks(len(channel)):
        mask = is_invalid(channel.values[chunk])
        mask[[i - chunk.start for i in invalid_indices if chunk.start <= i < chunk.stop]] = True
        new_runs = (find_true_runs(mask) + chunk.start).tolist()
        if runs and new_runs and runs[-1][1] == new_runs[0][0]:
            new_runs[0][0] = runs.pop()[0]
        runs += new_runs
        if is_merged := is_merged or len(runs) > MAX_MARK_COUNT:
            runs = [[runs[0][0], runs[-1][1]]]
    return [Mark(kind, _get_time(channel, a), _get_time(channel, b), name) for a, b in runs]


def _get_time(channel: Sampled, index: int) -> float:
    """Return the time [s] of sample `index`, which may be one past the end."""
    if channel.rate_hz:
        return channel.start_s + index / channel.rate_hz
    return float(channel.times_s[min(index, len(channel) - 1)])
