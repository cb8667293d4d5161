"""The state of a run as the JSON values that the live page draws."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
lazy from scipy import fft

from diagnosis.condition.indicators import measure_window, split_key
from evrig_core.arrays import FloatArray
from evrig_core.errors import InputError
from recordings.channels import Sampled
from recordings.recording import Recording
from scenarios.monitoring.assignment import LIMITS_PART
from scenarios.monitoring.part_state import NOT_OPERATING, PartState
from scenarios.monitoring.sources import SIGNAL_TIMEOUT_S
from scenarios.monitoring.state import MonitorState, format_wall_time
from scenarios.monitoring.trend import PLOTTED_INDICATORS, TrendHistory
lazy from diagnosis.engine.angle import crank_angle

DISPLAY_WINDOW_S = 1.0
WAVEFORM_S = 0.5  # a few revolutions of a wheel, or cycles of an engine
BIN_COUNT = 400  # of each plot, about its width in pixels
MAX_PLOTTED_CHANNELS = 16
LISTED_ALARM_COUNT = 20


def create_snapshot(state: MonitorState, header: Mapping[str, Any]) -> dict[str, Any]:
    """Return all that the page shows. `age_s` is the time since the last block was acquired."""
    parts = [_describe_part(state, each) for each in state.parts]
    return {
        **header,
        "is_running": state.is_running,
        "is_simulated": state.is_simulated,
        "outage": state.outage,
        "outage_count": state.outage_count,
        "time_s": state.time_s,
        "wall_time": format_wall_time(),
        "age_s": time.monotonic() - state.acquired_at,
        "max_age_s": SIGNAL_TIMEOUT_S + state.settings.interval_s,
        "parts": parts,
        "alarms": [
            # A user's score may be infinite, which a browser's JSON parser rejects.
            {key: value for key, value in alarm.as_json().items() if key != "fault"}
            for alarm in list(state.alarms)[: -LISTED_ALARM_COUNT - 1 : -1]
        ],
        "alarm_count": sum(part["alarm_count"] for part in parts),
    }


def _describe_part(run: MonitorState, state: PartState) -> dict[str, Any]:
    name, verdict = state.part.name, state.verdict
    active = list(run.trackers[name].alarms.values())
    rpm, channels = verdict.rpm.mean if verdict.rpm else None, dict[str, Sampled]()
    if name != LIMITS_PART and (signal := state.get_signal(DISPLAY_WINDOW_S)):
        measured_rpm, channels = _select_channels(signal)
        rpm = measured_rpm or rpm
    return {
        "name": name,
        "verdict": verdict.verdict,
        "reason": verdict.reason,
        "is_idle": verdict.reason_code == NOT_OPERATING,
        "rpm": rpm if rpm and math.isfinite(rpm) else None,
        "alarms": [
            # With several channels, the one at fault must be named.
            alarm.description + f" in {channel}" * bool(channel and len(channels) != 1)
            for alarm, channel in ((each, each.finding.channel) for each in active)
        ],
        "alarm_count": run.alarm_counts[name],
        "channels": [
            {
                "name": state.part.channels.get(key, key),
                "unit": channel.unit,
                "waveform": _compute_waveform(channel),
                "spectrum": _compute_spectrum(channel),
            }
            for key, channel in list(channels.items())[:MAX_PLOTTED_CHANNELS]
        ],
        "trend": _describe_trend(state.trend),
    }


def _select_channels(signal: Recording) -> tuple[float | None, dict[str, Sampled]]:
    """Return the current speed [rpm], and the diagnosed channels, a crank's as its speed."""
    nameplate, rpm = signal.nameplate, None
    uniform = {n: c for n, c in signal.sampled_channels.items() if c.rate_hz and len(c) > 1}
    channels = {}
    with suppress(InputError):
        if nameplate.wheel or nameplate.generator_pole_pairs:
            angle = crank_angle(signal)
            times_s, speeds = (angle.times_s[1:] + angle.times_s[:-1]) / 2, angle.speed()[1]
            grid_s, step_s = np.linspace(times_s[0], times_s[-1], times_s.size, retstep=True)
            values = np.interp(grid_s, times_s, speeds)
            channels["crank speed"] = Sampled(values, 1 / float(step_s), "rpm", grid_s[0])
            rpm = float(values.mean())
        observation = measure_window(signal, None, False)
        channels |= {name: uniform[name] for name in observation.quality if name in uniform}
        rpm = rpm or observation.rpm
    names = [*nameplate.channel, *nameplate.channel_keys.values()] or list(uniform)
    return rpm, channels or {name: uniform[name] for name in names[:1] if name in uniform}


def _compute_waveform(channel: Sampled) -> list[list[float | None]]:
    """Return the time before now [s], and the least and the greatest value of each interval."""
    rate_hz = channel.rate_hz or math.nan
    values = channel.values[-max(round(WAVEFORM_S * rate_hz), 2) :]
    starts = np.unique(np.linspace(0, values.size, BIN_COUNT, endpoint=False).astype(np.intp))
    extremes = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    times_s = np.repeat((starts - values.size) / rate_hz, 2)
    return [_round_values(times_s), _round_values(np.column_stack(extremes).ravel())]


def _compute_spectrum(channel: Sampled) -> list[list[float | None]]:
    """Return the frequency [Hz], and the greatest RMS amplitude of each interval."""
    values, window = channel.values.astype(np.float64), np.hanning(len(channel) + 2)[1:-1]
    with np.errstate(all="ignore"):  # a gap gives NaN, and so an empty plot
        spectrum = fft.rfft((values - values.mean()) * window)[1:]
    amplitudes = np.abs(spectrum) * math.sqrt(2) / window.sum()
    starts = np.unique(np.linspace(0, amplitudes.size, BIN_COUNT, endpoint=False).astype(np.intp))
    centres = (starts + np.append(starts[1:], amplitudes.size) + 1) / 2
    peaks = np.maximum.reduceat(amplitudes, starts)
    frequencies_hz = centres * (channel.rate_hz or math.nan) / values.size
    return [_round_values(frequencies_hz), _round_values(np.where(peaks > 0, peaks, np.nan))]


def _describe_trend(trend: TrendHistory) -> dict[str, Any]:
    """Return the times, the alarm flags, and a group of series for each plotted indicator."""
    points, units = trend.points, trend.units
    groups = []
    for ending, title in PLOTTED_INDICATORS.items():
        if keys := sorted(key for key in units if key.endswith(ending)):
            channels, names = zip(*map(split_key, keys), strict=True)
            labels = [name.removesuffix(ending).removeprefix("cylinder_") for name in names]
            is_ambiguous = len(set(labels)) < len(labels)
            series = [
                {
                    "name": channel
                    if key == channel + ending
                    else f"{channel} " * is_ambiguous + label,
                    "values": _round_values([each.values.get(key, math.nan) for each in points]),
                }
                for key, channel, label in zip(keys, channels, labels, strict=True)
            ]
            unit = ", ".join(dict.fromkeys(units[key] for key in keys))
            groups.append({"title": title, "unit": unit, "series": series})
    return {
        "times_s": [round(point.time_s, 3) for point in points],
        "has_alarm": [point.has_alarm for point in points],
        "groups": groups,
    }


def _round_values(values: FloatArray | list[float]) -> list[float | None]:
    """Round to five significant digits. JSON has no NaN, so that becomes None."""
    return [float(f"{x:.5g}") if math.isfinite(x) else None for x in np.asarray(values).tolist()]
