"""The condition indicators of a recording of any machine, whole or in windows."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from diagnosis.bearing.channels import find_tacho_channel
from diagnosis.bearing.faults import fault_lines
from diagnosis.condition.levels import measure_levels
from diagnosis.dsp.quality import check_signal_quality
from diagnosis.dsp.speed import ShaftAngle
from diagnosis.dsp.tacho import TachoReader
from diagnosis.indicator_set import IndicatorSet, Levels
from diagnosis.monitor import MONITORS, monitor_for
from diagnosis.verdict import Verdict
from evrig_core.errors import InputError, PathLike, add_error_context
from evrig_core.intervals import TIME_TOLERANCE_S
from recordings.channels import Sampled
from recordings.nameplate import Nameplate
from recordings.recording import Recording, join
from recordings.source import Source
lazy from recordings.storage import stream

type Signal = Recording | Source | PathLike

VALID, CLIPPED = "ok", "clipped"
SEGMENT_S = 20.0  # a longer signal is measured in segments, which bounds the memory
MIN_SAMPLE_COUNT = 64
MIN_TACHO_COVERAGE = 0.5


@dataclass
class Observation:
    """The indicators of one interval of a recording.

    Attributes
    ----------
    start_s, duration_s : float
        The interval [s].
    rpm, load : float or None
        The operating point, where it is known.
    values : dict of str to float
        The indicators by key, which is ``channel.indicator``.
    units : dict of str to str
        The unit for each key.
    quality : dict of str to str
        For each signal channel, `ok`, `clipped`, `no_signal`, `signal_lost` or `too_short`.
    rates_hz : dict of str to float
        The sample rate of each signal channel [Hz].
    verdict : Verdict or None
        The default diagnosis of the interval, if the nameplate identifies a machine.
    steady_values : dict of str to float
        The lower values that some indicators have without isolated transients, such as road
        shocks. Baselines and trends use these; see `get_steady_values`.
    """

    start_s: float
    duration_s: float
    rpm: float | None = None
    load: float | None = None
    values: dict[str, float] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    quality: dict[str, str] = field(default_factory=dict)
    rates_hz: dict[str, float] = field(default_factory=dict)
    verdict: Verdict | None = field(default=None, repr=False)
    steady_values: dict[str, float] = field(default_factory=dict)

    def get_steady_values(self) -> dict[str, float]:
        """Return every indicator by key, without isolated transients."""
        return self.values | self.steady_values

    def add_levels(self, channel: str, levels: Levels) -> None:
        """Add the finite values of `levels` as indicators of `channel`."""
        for name, (value, unit) in levels.items():
            if math.isfinite(value):
                key = f"{channel}.{name}"
                self.values[key], self.units[key] = float(value), unit

    def add_verdict(self, verdict: Verdict, nameplate: Nameplate) -> None:
        """Add what the default diagnosis measured, and its speed if that is a measured one."""
        self.verdict, indicator_set = replace(verdict, evidence=None), _get_indicator_set(nameplate)
        if verdict.rpm and indicator_set.HAS_VERDICT_SPEED:
            self.rpm = verdict.rpm.mean
        for measurement in verdict.measurements:
            self.add_levels(measurement.channel, indicator_set.convert_measurement(measurement))


def _get_indicator_set(nameplate: Nameplate) -> IndicatorSet:
    machine = nameplate.machine
    return MONITORS.load(machine).INDICATORS if machine and machine in MONITORS else IndicatorSet()


def split_key(key: str) -> tuple[str, str]:
    """Return the channel and the indicator of `key`. Only the channel can contain a dot."""
    channel, _, name = key.rpartition(".")
    return channel, name


class WindowSplitter:
    """Cuts consecutive blocks into windows of `window_s`, and retains the latest such interval."""

    def __init__(self, window_s: float) -> None:
        self.window_s = window_s
        self._blocks: list[Recording] = []
        self._closed_s = math.nan

    @property
    def pending_s(self) -> float:
        """The duration after the last complete window [s]."""
        return self._blocks[-1].stop_s - self._closed_s if self._blocks else 0.0

    def feed(self, block: Recording) -> Iterator[Recording]:
        """Buffer `block`, and yield each window that it completes."""
        self._closed_s = self._closed_s if self._blocks else block.start_s
        self._blocks.append(block)
        if self.pending_s >= self.window_s - TIME_TOLERANCE_S:
            buffer = self._join_blocks()
            while self.pending_s >= self.window_s - TIME_TOLERANCE_S:
                yield buffer.between(self._closed_s, self._closed_s + self.window_s)
                self._closed_s += self.window_s
            self._blocks = [self.get_latest_window()]

    def get_latest_window(self) -> Recording:
        """Return the last `window_s` of the signal, or all of a shorter one."""
        buffer = self._join_blocks()
        return buffer.between(buffer.stop_s - self.window_s, buffer.stop_s)

    def _join_blocks(self) -> Recording:
        self._blocks = [join(self._blocks)] if len(self._blocks) > 1 else self._blocks
        return self._blocks[0]


@contextmanager
def open_blocks(signal: Signal) -> Iterator[tuple[Nameplate, Iterator[Recording]]]:
    """Yield the nameplate of `signal` and its blocks, without ground truth."""
    with ExitStack() as stack:
        if isinstance(signal, str | os.PathLike):
            stack.enter_context(add_error_context(Path(signal)))
            signal = stack.enter_context(stream(signal))
        if not isinstance(signal, Recording | Source):
            name = type(signal).__name__
            raise InputError(f"signal must be a Recording, a Source or a path, got {name}")
        blocks = [signal] if isinstance(signal, Recording) else signal.blocks(SEGMENT_S)
        nameplate = signal.nameplate
        yield nameplate, (replace(block.blind(), nameplate=nameplate) for block in blocks)


def measure_indicators(
    signal: Signal, *, load: str | float | None = None, diagnose: bool = True, steady: bool = True
) -> Observation:
    """Measure the indicators of a whole recording, in memory that does not grow with its length.

    Parameters
    ----------
    signal : Recording, Source or path-like
    load : str or float, optional
        The load, or the name of a channel whose mean is the load. A motor's load is by default
        its positive-sequence current.
    diagnose : bool
        Whether to include the levels and scores that the default diagnosis measures.
    steady : bool
        Whether to measure `steady_values` too, which a baseline and a trend need.

    Returns
    -------
    Observation

    Raises
    ------
    InputError
        If the file is unreadable, a named channel is missing, or there is nothing to measure.
    """
    with open_blocks(signal) as (nameplate, blocks):
        has_monitor = diagnose and nameplate.machine in MONITORS
        monitor = monitor_for(nameplate) if has_monitor else None
        segments: list[Observation] = []
        buffer: Recording | None = None
        for block in blocks:
            if monitor:
                monitor.feed(block)
            buffer = block if buffer is None else join([buffer, block])
            while buffer.seconds >= 2 * SEGMENT_S:
                split_s = buffer.start_s + SEGMENT_S
                segments.append(
                    measure_window(buffer.between(-math.inf, split_s), load, False, steady)
                )
                buffer = buffer.between(split_s, math.inf)
        if buffer is None:
            raise InputError("the signal is empty")
        result = _merge_segments([*segments, measure_window(buffer, load, False, steady)])
        if monitor:
            result.add_verdict(monitor.verdict(), nameplate)
        if not (result.quality or result.values or result.verdict):
            raise InputError("there is no sampled channel to measure", parameters=["channel"])
        return result


def measure_windows(
    signal: Signal,
    window_s: float,
    *,
    load: str | float | None = None,
    diagnose: bool = True,
    steady: bool = True,
) -> list[Observation]:
    """Measure each complete window of `window_s` [s], as `measure_indicators` does a recording."""
    if not 0 < window_s < math.inf:
        raise InputError(f"window_s must be above 0 s, got {window_s}", parameters=["window_s"])
    splitter, results = WindowSplitter(window_s), list[Observation]()
    with open_blocks(signal) as (_, blocks):
        for window in (window for block in blocks for window in splitter.feed(block)):
            results.append(measure_window(window, load, diagnose, steady))
            if set(results[-1].quality.values()) == {"too_short"}:
                message = f"window_s must hold {MIN_SAMPLE_COUNT} samples, got {window_s:g} s"
                raise InputError(message, parameters=["window_s"])
        if not results:
            message = f"the signal lasts {splitter.pending_s:g} s, less than window_s={window_s:g}"
            raise InputError(message, parameters=["window_s"])
    return results


def measure_window(
    window: Recording, load: str | float | None, diagnose: bool, steady: bool = True
) -> Observation:
    """Measure an interval that is in memory; the arguments are those of `measure_indicators`."""
    nameplate, indicator_set = window.nameplate, _get_indicator_set(window.nameplate)
    result = Observation(window.start_s, window.seconds)
    parts = [
        (each, _get_indicator_set(each.nameplate)) for each in indicator_set.split_parts(window)
    ]
    points = [
        _add_machine(result, *part, load, steady) for part in parts or [(window, indicator_set)]
    ]
    result.rpm, result.load = points[0]
    if isinstance(load, str):
        loads = window.sampled_channels.get(load)
        load = float(loads.values.mean()) if loads else math.nan
    if load is not None:
        result.load = load if math.isfinite(load) else None
    if diagnose and nameplate.machine in MONITORS:
        (monitor := monitor_for(nameplate)).feed(window)
        result.add_verdict(monitor.verdict(), nameplate)
    return result


def _add_machine(
    result: Observation, window: Recording, indicator_set: IndicatorSet, load: object, steady: bool
) -> tuple[float | None, float | None]:
    """Add the indicators of one machine to `result`; return its speed [rpm] and its load."""
    nameplate = window.nameplate
    tacho = find_tacho_channel(window, nameplate) if indicator_set.HAS_TACHO else None
    angle, names = _find_shaft_angle(window, tacho), indicator_set.select_waveforms(window)
    lines = fault_lines(nameplate) if nameplate.fault_orders else ()
    fault_orders = {line.kind: line.order for line in lines}
    for name in _select_waveforms(window, {tacho, load}) if names is None else names:
        channel = window[name]
        if not (isinstance(channel, Sampled) and channel.rate_hz):
            message = f"{name} has no uniform sample rate; specify rate_hz or another channel"
            raise InputError(message, parameters=["rate_hz", "channel"])
        result.quality[name] = quality = _check_channel(window, name, channel)
        result.rates_hz[name] = channel.rate_hz
        if quality not in ("signal_lost", "too_short"):
            levels, lower = measure_levels(channel, angle, fault_orders, steady)
            result.add_levels(name, levels)
            result.steady_values |= {f"{name}.{key}": value for key, (value, _) in lower.items()}
    specific = indicator_set.measure_window(window)
    for name, levels in specific.levels.items():
        result.add_levels(name, levels)
    if not (angle and window.seconds):
        return None, specific.load
    revolution_count = float(np.ptp(angle.turns_at([window.start_s, window.stop_s])))
    return 60 * revolution_count / window.seconds, specific.load


def _select_waveforms(window: Recording, auxiliary: set[object]) -> Sequence[str]:
    """Return the channels that the nameplate names, or else those with no other role."""
    nameplate, sampled = window.nameplate, window.sampled_channels
    auxiliary = {*auxiliary, *nameplate.channel_keys.values()}
    uniform = [name for name, channel in sampled.items() if channel.stamps_s is None]
    return nameplate.channel or [name for name in uniform or sampled if name not in auxiliary]


def _check_channel(window: Recording, name: str, channel: Sampled) -> str:
    """Return the quality code of a channel."""
    kinds = {mark.kind for mark in window.marks if mark.channel in (None, name)}
    if len(channel) < MIN_SAMPLE_COUNT or "gap" in kinds:
        return "signal_lost" if "gap" in kinds else "too_short"
    defect = check_signal_quality(channel.values)
    return defect.name.lower() if defect else CLIPPED if kinds else VALID


def _find_shaft_angle(window: Recording, tacho: str | None) -> ShaftAngle | None:
    """Return the angle from the tacho if there is one, and otherwise from the nominal speed."""
    nameplate = window.nameplate
    if tacho is None:
        return ShaftAngle.steady(nameplate.rpm) if nameplate.rpm else None
    reader = TachoReader(tacho, nameplate.pulses_per_turn, nameplate.rpm)
    reader.feed(window[tacho])
    with suppress(InputError):  # too few or irregular pulses: the speed is unknown
        angle = reader.get_angle(window.start_s, window.stop_s)
        if np.ptp(angle.times_s) >= MIN_TACHO_COVERAGE * window.seconds:
            return angle
    return None


def _merge_segments(segments: Sequence[Observation]) -> Observation:
    """Return the indicators of consecutive segments. Each segment's mean is removed separately."""
    if len(segments) == 1:
        return segments[0]
    durations_s = [segment.duration_s for segment in segments]
    result = replace(segments[0], duration_s=sum(durations_s))
    points = np.array([(segment.rpm, segment.load) for segment in segments], dtype=np.float64)
    means = np.average(points, axis=0, weights=durations_s).tolist()
    result.rpm, result.load = (mean if math.isfinite(mean) else None for mean in means)
    for channel in result.quality:
        codes = [segment.quality[channel] for segment in segments]
        result.quality[channel] = min(codes, key=lambda code: (code == VALID, code == CLIPPED))
    result.values = _merge_values([segment.values for segment in segments], durations_s)
    steady = _merge_values([segment.get_steady_values() for segment in segments], durations_s)
    keys = {*segment.steady_values for segment in segments}
    result.steady_values = {key: value for key, value in steady.items() if key in keys}
    return result


def _merge_values(rows: Sequence[dict[str, float]], durations_s: list[float]) -> dict[str, float]:
    """Return the value over all segments of each indicator that every segment has."""
    merged, compute_mean = {}, partial(np.average, weights=durations_s)
    for key in rows[0]:
        channel, name = split_key(key)
        values, rms = ([row.get(k, math.nan) for row in rows] for k in (key, f"{channel}.rms"))
        ratios = np.divide(rms, math.sqrt(compute_mean(np.square(rms))) or math.nan)
        match name:
            case "mean":
                value = compute_mean(values)
            case "peak":
                value = np.max(values)
            case "crest_factor":
                value = np.max(values * ratios)
            case "skewness" | "kurtosis":
                value = compute_mean(values * ratios ** (3 if name == "skewness" else 4))
            case _:
                value = np.sqrt(compute_mean(np.square(values)))
        merged[key] = float(value)
    return {key: value for key, value in merged.items() if math.isfinite(value)}
