"""Sampled channels: anti-aliasing, noise, clipping, quantisation and sensor faults."""

import functools
import math
from statistics import NormalDist

import numpy as np
from numba import njit
from numpy.typing import NDArray

from evrig_core.arrays import Float32Array
from evrig_core.intervals import find_true_runs
from recordings.channels import Channel, Edges, Mark, Sampled, count_samples_before
from simulator.faults import Dropout, FaultList, MainsHum
from simulator.parameters import MachineParameters
from simulator.random import Scatter
from simulator.sensors.channels import ChannelSpec

FILTER_RADIUS = 16  # in samples

# Noise is a table look-up by a uniform 16-bit draw, which is several times as fast as a normal
# draw. The table ends at 4.3 sigma.
_LOWER_HALF = list(map(NormalDist().inv_cdf, ((np.arange(1 << 15) + 0.5) / (1 << 16)).tolist()))
NORMAL_QUANTILES = np.r_[_LOWER_HALF, np.negative(_LOWER_HALF)].astype(np.float32)


@functools.lru_cache(maxsize=16)
def build_anti_alias_filter(oversampling: int) -> Float32Array:
    """Return a Kaiser-windowed FIR low-pass filter with -6 dB at 0.45 of the sample rate."""
    lags = np.linspace(-FILTER_RADIUS, FILTER_RADIUS, 2 * FILTER_RADIUS * oversampling + 1)
    taps = np.sinc(0.9 * lags) * np.kaiser(lags.size, 8)
    return (taps / taps.sum()).astype(np.float32)


@njit(cache=True, nogil=True, fastmath=True)
def _decimate_signal(
    values: Float32Array, taps: Float32Array, stride: int, count: int
) -> Float32Array:
    """Return `count` filtered samples. The summation order is independent of the block size."""
    output = np.empty(count, np.float32)
    for i in range(count):
        window = values[i * stride : i * stride + taps.size]
        total = np.float32(0)
        for k in range(taps.size):
            total += window[k] * taps[k]
        output[i] = total
    return output


@njit(cache=True, nogil=True, error_model="numpy")
def _digitise_signal(
    values: Float32Array, draws: NDArray[np.uint16], quantiles: Float32Array, sensor: Float32Array
) -> int:
    """Apply gain, offset, noise, quantisation and clipping in place; count the clipped samples."""
    gain, offset, noise_rms, minimum, maximum, resolution = sensor
    for i in range(values.size):  # on its own, because a table look-up is not vectorised
        values[i] = gain * values[i] + offset + noise_rms * quantiles[draws[i]]
    clipped_count = 0
    for i in range(values.size):
        value = values[i]
        if resolution > 0:
            value = np.rint(value / resolution) * resolution
        clipped_count += (value <= minimum) | (value >= maximum)
        values[i] = min(max(value, minimum), maximum)
    return clipped_count


class Decimator:
    """Buffers signals at the rate of the integration steps, and decimates them without delay."""

    def __init__(self, signal_count: int, first_step: int, oversampling: int) -> None:
        self._buffer, self._step_count = np.empty((signal_count, 0), np.float32), 0
        self._first_step, self._oversampling = first_step, oversampling

    def append_steps(self, values: Float32Array) -> None:
        """Append steps with shape (signal, step)."""
        start, self._step_count = self._step_count, self._step_count + values.shape[1]
        if self._step_count > self._buffer.shape[1]:
            self._buffer = np.pad(self._buffer[:, :start], ((0, 0), (0, values.shape[1] + 256)))
        self._buffer[:, start : self._step_count] = values

    def discard_before(self, sample_index: int) -> None:
        """Drop the steps before the sample `sample_index`."""
        count = min(sample_index * self._oversampling - self._first_step, self._step_count)
        if count > 0:
            remaining = self._buffer[:, count : self._step_count]
            self._first_step, self._step_count = self._first_step + count, remaining.shape[1]
            self._buffer[:, : self._step_count] = remaining

    def get_samples(self, signal_index: int, samples: range, spec: ChannelSpec) -> Float32Array:
        """Return one signal at the sample indices `samples`."""
        stride = self._oversampling * spec.rate_divisor
        is_filtered = spec.is_filtered and stride > 1
        half_width = FILTER_RADIUS * stride * is_filtered
        first_index = samples.start * stride - half_width - self._first_step
        values = self._buffer[signal_index, first_index : self._step_count]
        assert first_index >= 0
        assert values.size > (len(samples) - 1) * stride + 2 * half_width
        if is_filtered:
            return _decimate_signal(values, build_anti_alias_filter(stride), stride, len(samples))
        return values[::stride][: len(samples)].copy()


class Sensor:
    """Converts the true values of one sampled channel to the recorded ones."""

    def __init__(
        self,
        name: str,
        spec: ChannelSpec,
        params: MachineParameters,
        scatter: Scatter,
        rng: np.random.Generator,
    ) -> None:
        self.name, self._spec, self._bit_generator = name, spec, rng.bit_generator
        self._spare_draws = np.empty(0, np.uint16)
        self._span = np.array(spec.span or (0, 0), np.float32) * np.float32(params.sensor_range)
        # A voltage is quantised by the instrument that it is wired to.
        bits = 0 if spec.unit == "V" else params.sensor_bits
        resolution = np.ptp(self._span) / 2**bits if bits else 0
        gain, offset = scatter.draw_factor(spec.gain_percent), scatter.draw_offset(spec.offset)
        noise_rms = spec.noise * params.sensor_noise
        self._settings = np.array([gain, offset, noise_rms, *self._span, resolution], np.float32)

    def record(
        self, values: Float32Array, first_index: int, rate_hz: float, faults: FaultList
    ) -> tuple[Sampled, list[Mark]]:
        """Return the channel and its clipping marks, for true `values` from `first_index` on."""
        marks = []
        if self._spec.span:
            self._add_hum(values, first_index, rate_hz, faults)
            draws = self._draw_uniform(values.size)
            if _digitise_signal(values, draws, NORMAL_QUANTILES, self._settings):
                intervals = find_true_runs((values <= self._span[0]) | (values >= self._span[1]))
                times_s = ((first_index + intervals) / rate_hz).tolist()
                marks = [Mark("clipped", start_s, stop_s, self.name) for start_s, stop_s in times_s]
        return Sampled(values, rate_hz, self._spec.unit or "", first_index / rate_hz), marks

    def _draw_uniform(self, count: int) -> NDArray[np.uint16]:
        """Return `count` draws. A 64-bit word gives four, and the remainder is kept."""
        word_count = max(math.ceil((count - self._spare_draws.size) / 4), 0)
        words = self._bit_generator.random_raw(word_count)
        draws = np.concatenate([self._spare_draws, words.view(np.uint16)])
        self._spare_draws = draws[count:].copy()
        return draws[:count]

    def _add_hum(
        self, values: Float32Array, first_index: int, rate_hz: float, faults: FaultList
    ) -> None:
        """Add the active `MainsHum` faults to `values` in place."""
        for fault in faults.select_by_type(MainsHum):
            if (spec := fault.spec).affects_channel(self.name):
                times_s = (first_index + np.arange(values.size)) / rate_hz
                phase = math.tau * spec.frequency_hz * times_s
                peak = 10 * self._spec.noise if spec.amplitude is None else spec.amplitude
                values += fault.is_active(times_s) * sum(
                    fraction * peak * np.sin(harmonic * phase)
                    for harmonic, fraction in ((1, 1.0), (3, 0.3))
                    if harmonic * spec.frequency_hz < 0.45 * rate_hz
                )


def apply_dropouts(
    name: str, channel: Channel, span_s: tuple[float, float], faults: FaultList
) -> tuple[Channel, list[Mark]]:
    """Return `channel` without the data lost to `Dropout` faults, and the marks of the gaps."""
    marks = []
    for fault in faults.select_by_type(Dropout):
        if fault.spec.affects_channel(name) and (gap_s := fault.find_overlap(*span_s)):
            marks.append(Mark("gap", *gap_s, fault.spec.channel))
            if isinstance(channel, Edges):
                channel = Edges(channel.times_s[~fault.is_active(channel.times_s)])
            elif rate_hz := channel.rate_hz:
                first, start, stop = (count_samples_before(t, rate_hz) for t in (span_s[0], *gap_s))
                channel.values[start - first : stop - first] = np.nan
    return channel, marks
