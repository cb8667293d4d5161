"""Windows of raw samples for a user's estimator: by crank angle or by time."""

from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction

import numpy as np
lazy from scipy.signal import resample_poly

from diagnosis.bearing.channels import select_vibration_channels
from diagnosis.features.vibration import measure_speed
from diagnosis.features.windows import UnusableRecordingError, flag_invalid_windows
from evrig_core.arrays import Float64Array, FloatArray
from evrig_core.errors import InputError
from recordings.channels import Sampled
from recordings.recording import Recording


def has_engine_cycles(recording: Recording) -> bool:
    """Return whether the nameplate gives a source of crank angle, so `engine_cycles` applies."""
    return bool(recording.nameplate.wheel or recording.nameplate.generator_pole_pairs)


def select_uniform_channels(
    recording: Recording, names: Sequence[str] | None
) -> dict[str, Sampled]:
    """Return the channels `names`; by default all sampled ones of an engine, else the vibration."""
    if names is None and not has_engine_cycles(recording):
        names = list(select_vibration_channels(recording, recording.nameplate))
    channels = {}
    for name in names or [n for n, c in recording.channels.items() if isinstance(c, Sampled)]:
        if not isinstance(channel := recording[name], Sampled) or not channel.rate_hz:
            raise InputError(f"{name} has no uniform sample rate, which windows by time require")
        channels[name] = channel
    return channels


def extract_time_windows(
    recording: Recording, names: Sequence[str] | None, window_s: float, point_count: int
) -> tuple[FloatArray, Float64Array, Float64Array]:
    """Return windows × channels × `point_count` samples (NaN if invalid), and their bounds [s]."""
    channels, rows = select_uniform_channels(recording, names), []
    for channel in channels.values():
        values, ratio = channel.values, Fraction(point_count / window_s / (channel.rate_hz or 1))
        if abs(ratio - 1) * point_count <= 0.5:  # only the rounding of `point_count` differs
            window_s = point_count / (channel.rate_hz or 1)
        else:
            up, down = ratio.limit_denominator(10_000).as_integer_ratio()
            values = resample_poly(values, up, down, padtype="edge")
        rows.append(values)
    count = min(map(len, rows)) // point_count
    windows = np.stack([row[: count * point_count].reshape(count, point_count) for row in rows], 1)
    starts_s = recording.start_s + window_s * np.arange(count, dtype=np.float64)
    windows[flag_invalid_windows(recording, list(channels), starts_s, starts_s + window_s)] = np.nan
    return windows, starts_s, starts_s + window_s


def describe_windows(
    recording: Recording, starts_s: Float64Array, stops_s: Float64Array, is_by_cycle: bool
) -> dict[str, Float64Array]:
    """Return each window's bounds [s], speed [rpm], load [N] and defect size [mm], or NaN."""
    means = {}
    for name, unit in ("speed", "rpm"), ("load", "N"), ("defect_size", "mm"):
        means[name] = np.full(len(starts_s), np.nan)
        if isinstance(channel := recording.channels.get(name), Sampled) and channel.unit == unit:
            segments = map(channel.between, starts_s, stops_s, strict=True)
            means[name][:] = [each.values.mean() if len(each) else np.nan for each in segments]
    rpm = means.pop("speed")
    if is_by_cycle:
        rpm = 120 / (stops_s - starts_s)
    elif np.isnan(rpm).all():
        with suppress(UnusableRecordingError):
            rpm[:] = measure_speed(recording, (starts_s + stops_s) / 2)[0]
    return {"start_s": starts_s, "stop_s": stops_s, "rpm": rpm, **means}
