"""Analog inputs and counter time stamps of an NI device, on one clock."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
lazy from nidaqmx import DaqError, constants, stream_readers

from evrig_core.arrays import Float64Array
from hil.backends.buffered import AdcCodes, AdcScale, BufferedInput
from hil.backends.nidaqmx.session import NiChannelConfig, NiConfig, NiSession
from hil.devices import FAST_SUFFIX, DigitalInput
from hil.errors import InstrumentError, InstrumentSettingError
from recordings.channels import Edges, Mark
from recordings.recording import Recording

BUFFER_S = 20.0
MAX_READ_VALUES = 1 << 18  # gRPC limits a message to 4 MiB
MAX_READ_S = 0.1
MAX_EDGE_RATE_HZ = 100_000
CLIPPING_FRACTION = 0.999  # a calibrated converter saturates slightly inside its nominal range
COUNTER_MODULUS = 1 << 32
# The host buffer, the device's FIFO (two codes) or a counter (two codes) has overflowed.
OVERFLOW_CODES = frozenset({-200279, -200361, -200010, -200141, -201314})
# For each IEPE fault: the channel attribute that enables its detection, and its status attribute.
IEPE_FAULTS = frozendict(
    open=("ai_open_chan_detect_enable", "open_chans"),
    shorted=("ai_overcurrent_detect_enable", "overcurrent_chans"),
)


def _get_optional(owner: Any, attribute: str, default: Any = None) -> Any:
    """Return an attribute that only some modules have."""
    with suppress(DaqError):
        return getattr(owner, attribute)
    return default


class NiInputs(BufferedInput, DigitalInput):
    """Times are those at the terminals: the delay of the converter's filter is removed."""

    channel_model = NiChannelConfig
    config: NiConfig
    session: NiSession
    settings: dict[str, Any]

    def configure_inputs(self, channels: Mapping[str, NiChannelConfig]) -> None:
        analog = {name: channel for name, channel in channels.items() if not channel.is_counter}
        if not analog:
            raise InstrumentSettingError(f"{self}: it needs an analog input, as the bench's clock")
        self.session.run_call("set up the analog inputs", lambda: self._create_analog_task(analog))
        self._counters = {
            name: self.session.run_call(f"set up {name}", partial(self._create_counter, channel))
            for name, channel in channels.items()
            if channel.is_counter
        }
        self._edges_s = dict.fromkeys(self._counters, np.empty(0))
        self._overloads: list[Mark] = []
        if self.is_real_time and any(channel.iepe for channel in analog.values()):
            self.wait_unless_aborted(self.config.iepe_settle_s)

    def _create_analog_task(self, channels: Mapping[str, NiChannelConfig]) -> None:
        self._task = task = self.session.create_task()
        self._iepe_faults: set[str] = set()
        inputs = {name: self._add_analog_input(channel) for name, channel in channels.items()}
        continuous = constants.AcquisitionType.CONTINUOUS
        task.timing.cfg_samp_clk_timing(self.config.rate_hz, sample_mode=continuous)
        self.rate_hz = float(task.timing.samp_clk_rate)
        task.in_stream.input_buf_size = round(BUFFER_S * self.rate_hz)
        task.control(constants.TaskMode.TASK_COMMIT)  # this switches the IEPE current on
        delays_s = {name: _get_optional(c, "ai_filter_delay", 0.0) for name, c in inputs.items()}
        self._delay_count = round(max(delays_s.values()) * self.rate_hz)
        ranges_v = {name: (c.ai_rng_low, c.ai_rng_high) for name, c in inputs.items()}
        scales = {
            name: AdcScale(
                step_v=1.0,
                zero_v=0.0,
                min_code=CLIPPING_FRACTION * low_v,
                max_code=CLIPPING_FRACTION * high_v,
                delay_s=self._delay_count / self.rate_hz - delays_s[name],
            )
            for name, (low_v, high_v) in ranges_v.items()
        }
        self._set_scales(scales)
        self._names = {channel.name: name for name, channel in inputs.items()}
        self._has_overload_flag = True
        self._reader = stream_readers.AnalogMultiChannelReader(task.in_stream)
        self._reader.verify_array_shape = False
        devices = {device.name: device.product_type for device in task.devices}
        self.is_real_time = not any(product.endswith(FAST_SUFFIX) for product in devices.values())
        self.settings |= {
            "devices": devices,
            "rate_hz": self.rate_hz,
            "range_v": {name: high_v for name, (_, high_v) in ranges_v.items()},
            "filter_delay_s": delays_s,
        }

    def _add_analog_input(self, config: NiChannelConfig) -> Any:
        modes = constants.TerminalConfiguration
        channel = self._task.ai_channels.add_ai_voltage_chan(
            config.input,
            terminal_config=modes.RSE if config.single_ended else modes.DEFAULT,
            min_val=0 if config.unipolar else -config.range_v,
            max_val=config.range_v,
        )
        if config.iepe:
            channel.ai_excit_src = constants.ExcitationSource.INTERNAL
            channel.ai_excit_val = config.excitation_a
            for fault, (attribute, _) in IEPE_FAULTS.items():
                with suppress(DaqError):
                    setattr(channel, attribute, True)
                    self._iepe_faults.add(fault)
        coupling = config.coupling or ("ac" if config.iepe else "dc")
        try:
            channel.ai_coupling = constants.Coupling[coupling.upper()]
        except DaqError:
            if config.coupling:  # otherwise the module's fixed coupling is accepted
                raise
        with suppress(DaqError):
            channel.ai_filter_delay_units = constants.DigitalWidthUnits.SECONDS
        return channel

    def _create_counter(self, config: NiChannelConfig) -> Any:
        """Count the analog timebase, and latch the count at each edge, so that neither drifts."""
        timing, task = self._task.timing, self.session.create_task()
        channel = task.ci_channels.add_ci_count_edges_chan(config.input)
        channel.ci_count_edges_term = self.config.timebase or timing.samp_clk_timebase_term
        self._timebase_hz: float = self.config.timebase_hz or timing.samp_clk_timebase_rate
        continuous = constants.AcquisitionType.CONTINUOUS
        task.timing.cfg_samp_clk_timing(MAX_EDGE_RATE_HZ, config.terminal, sample_mode=continuous)
        task.in_stream.input_buf_size = round(BUFFER_S * MAX_EDGE_RATE_HZ)
        task.triggers.arm_start_trigger.trig_type = constants.TriggerType.DIGITAL_EDGE
        task.triggers.arm_start_trigger.dig_edge_src = self._task.triggers.start_trigger.term
        return task

    def _start_tasks(self) -> None:
        for task in (*self._counters.values(), self._task):  # the analog task arms the counters
            task.start()
        self._record_restart(time.monotonic())
        self._origin_s, self._skip_count = self._fetched_count / self.rate_hz, self._delay_count

    def start_acquisition(self, duration_s: float) -> None:
        self.session.run_call("start the acquisition", self._start_tasks)

    def _fetch_codes(self, max_count: int) -> AdcCodes:
        max_per_read = min(MAX_READ_VALUES // len(self._scales), MAX_READ_S * self.rate_hz)
        count = max(1, min(max_count, int(max_per_read)))
        deadline = time.monotonic() + count / self.rate_hz + self.config.timeout_s
        while isinstance(
            result := self.session.run_call("read", lambda: self._try_read(count)), int
        ):
            if time.monotonic() > deadline:
                raise InstrumentError(f"{self}: no samples came for {self.config.timeout_s:g} s")
            self.wait_unless_aborted(result / self.rate_hz)
        return result

    def _try_read(self, count: int) -> AdcCodes | int:
        """Return `count` samples, or how many are not yet available. Restart after an overflow."""
        stream, total = self._task.in_stream, count + self._skip_count
        try:
            if (missing := total - stream.avail_samp_per_chan) > 0:
                return int(missing)
            volts = np.empty((len(self._scales), total))
            self._reader.read_many_sample(volts, total, self.config.timeout_s)
            for name, task in self._counters.items():
                self._edges_s[name] = np.append(self._edges_s[name], self._read_edges(task))
        except DaqError as error:
            if error.error_code not in OVERFLOW_CODES:
                raise
            for task in (self._task, *self._counters.values()):
                task.stop()
            self._start_tasks()
            return np.empty((0, len(self._scales)))
        self._check_status(count)
        self._skip_count = 0
        return volts[:, total - count :].T

    def _read_edges(self, task: Any) -> Float64Array:
        ticks = np.empty(min(task.in_stream.avail_samp_per_chan, MAX_READ_VALUES), np.uint32)
        if ticks.size:
            reader = stream_readers.CounterReader(task.in_stream)
            reader.read_many_sample_uint32(ticks, ticks.size, self.config.timeout_s)
        # The counter wraps within minutes, also while a shaft stands; the samples tell how often.
        now_ticks = (self._fetched_count / self.rate_hz - self._origin_s) * self._timebase_hz
        wrap_counts = np.rint((now_ticks - ticks) / COUNTER_MODULUS)
        edges_s: Float64Array = (ticks + wrap_counts * COUNTER_MODULUS) / self._timebase_hz
        return self._origin_s + edges_s

    def _check_status(self, count: int) -> None:
        stream = self._task.in_stream
        for fault in self._iepe_faults:
            if getattr(stream, f"{(attribute := IEPE_FAULTS[fault][1])}_exist"):
                names = ", ".join(self._names[name] for name in getattr(stream, attribute))
                raise InstrumentError(f"{self}: the IEPE sensor of {names} is {fault}")
        if not self._has_overload_flag:
            return
        # The modulator can overload on a signal that the filter then removes from the samples.
        is_overloaded = _get_optional(stream, "overloaded_chans_exist")
        self._has_overload_flag = is_overloaded is not None
        start_s, stop_s = (
            n / self.rate_hz for n in (self._fetched_count, self._fetched_count + count)
        )
        for name in stream.overloaded_chans if is_overloaded else ():
            self._overloads.append(Mark("clipped", start_s, stop_s, self._names[name]))

    def read(self, seconds: float) -> Recording:
        block = super().read(seconds)
        channels = dict(block.channels)
        for name, edges_s in self._edges_s.items():
            count = np.searchsorted(edges_s, block.stop_s)
            channels[name], self._edges_s[name] = Edges(edges_s[:count]), edges_s[count:]
        overloads, self._overloads = self._overloads, []
        return replace(block, channels=channels, marks=(*block.marks, *overloads))
