"""A virtual Keysight U2500A or U2300A."""

import re
import time
from typing import Any

import numpy as np

from evrig_core.arrays import Float64Array
from hil.backends.scpi.base import SOURCE_ENDED
from hil.backends.scpi.daq import DAQ_MODELS, RANGES_V
from hil.virtual.instrument import Response, Setting, VirtualInstrument, register_header
from hil.virtual.syntax import Boolean, Enumeration, Number, ParameterType, ScpiError, encode_block
from hil.virtual.wiring import Wiring

BUFFER_SAMPLES = 4_000_000
MAX_SKIP_S = 60.0
# In a fast run, commands take effect between blocks, so this is their time resolution.
FAST_BLOCK_S = 0.01

_PER_INPUT: frozendict[str, tuple[ParameterType, Any]] = frozendict(
    range_v=(Number(RANGES_V[0], RANGES_V[-1], "g"), 10.0),
    polarity=(Enumeration("BIPolar", "UNIPolar"), "BIP"),
    signal_type=(Enumeration("DIFFerential", "RSE", "NRSE"), "DIFF"),
)


class VirtualDaq(VirtualInstrument):
    """Samples by the host's clock into a buffer that can overflow, or if `fast`, as it is read.

    With `clock_hz`, the true rate is that clock divided by an integer.
    """

    DRIVER = "daq"
    IDENTITY = "Agilent Technologies,{},TW00000000,virtual"
    SETTINGS = frozendict(
        rate_hz=Setting("ACQuire:SRATe", Number(3, 2e6, "d"), 1000),
        shot_points=Setting("ACQuire:POINts", Number(1, 8e6, "d"), 500),
        block_points=Setting("WAVeform:POINts", Number(1, 4e6, "d"), 500),
        trigger=Setting("TRIGger:SOURce", Enumeration("NONE"), "NONE"),
    )

    def __init__(self, wiring: Wiring, *, fast: bool, model: str = "U2542A") -> None:
        self.wiring, self.fast = wiring, fast
        self.limits = DAQ_MODELS[model]
        self.buffer_samples = BUFFER_SAMPLES
        self.clock_hz: float | None = None
        self._mode = "idle"
        super().__init__(model)
        self.block_ending = b""
        inputs_per_converter = 4 if self.limits.is_multiplexed else 1
        rate_hz = min(
            max(round(wiring.rate_hz), 3), self.limits.max_rate_hz // inputs_per_converter
        )
        self.state["rate_hz"] = rate_hz  # as if inherited from a previous user

    def reset_state(self) -> None:
        super().reset_state()
        self._mode = "idle"
        self._has_overflowed = False
        for name, (_, default) in _PER_INPUT.items():
            self.state |= {(name, n): default for n in range(1, self.limits.input_count + 1)}
        self._scan = [1]

    def describe_instrument(self, host: str, port: int) -> dict[str, Any]:
        table = super().describe_instrument(host, port) | {"rate_hz": self.state["rate_hz"]}
        return (
            table | {"block_s": FAST_BLOCK_S} if self.fast and self.wiring.is_commanded else table
        )

    def describe_input(self, number: int) -> dict[str, Any]:
        return {"input": number, "range_v": 10, **self.wiring.describe_sensitivity(number)}

    def store_setting(self, key: Any, value: Any) -> Response:
        self._require_idle()
        if key == "rate_hz" and value > self.limits.max_rate_hz:
            raise ScpiError(-222)
        return super().store_setting(key, value)

    def _require_idle(self) -> None:
        if self._mode == "running":
            raise ScpiError(-221, "Settings conflict; stop the acquisition first")

    def _parse_channel_list(self, channels: str) -> list[int]:
        numbers: list[int] = []
        if not re.fullmatch(r"\(@.*\)", channels):
            raise ScpiError(-104)
        for part in channels[2:-1].split(","):
            if not (match := re.fullmatch(r"\s*(\d{1,4})(?::(\d{1,4}))?\s*", part)):
                raise ScpiError(-102)
            numbers += range(int(match[1]) - 100, int(match[2] or match[1]) - 99)
            if not numbers or len(numbers) > 100:
                raise ScpiError(-222)
        if min(numbers) < 1 or max(numbers) > self.limits.input_count:
            raise ScpiError(-222)
        return numbers

    def _set_each(self, name: str, text: str, channels: str) -> None:
        value = _PER_INPUT[name][0].parse_value(text)
        if name == "range_v" and value not in RANGES_V:
            raise ScpiError(-222)
        for number in self._parse_channel_list(channels):
            self.store_setting((name, number), value)

    def _format_each(self, name: str, channels: str) -> str:
        kind = _PER_INPUT[name][0]
        return ",".join(
            kind.format_value(self.state[name, n]) for n in self._parse_channel_list(channels)
        )

    def _require_family(self, *, is_multiplexed: bool) -> None:
        if self.limits.is_multiplexed != is_multiplexed:
            raise ScpiError(-113)

    @register_header("ROUTe:ENABle")
    def enable_inputs(self, on: str, channels: str) -> None:
        self._require_family(is_multiplexed=False)
        self._require_idle()
        selected = {*self._parse_channel_list(channels)}
        self._scan = sorted(
            {*self._scan} | selected if Boolean().parse_value(on) else {*self._scan} - selected
        )

    @register_header("ROUTe:ENABle?")
    def get_enabled(self, channels: str) -> str:
        self._require_family(is_multiplexed=False)
        return ",".join(
            Boolean().format_value(number in self._scan)
            for number in self._parse_channel_list(channels)
        )

    @register_header("ROUTe:SCAN")
    def set_scan(self, channels: str) -> None:
        self._require_family(is_multiplexed=True)
        self._require_idle()
        self._scan = self._parse_channel_list(channels)

    @register_header("ROUTe:SCAN?")
    def get_scan_list(self) -> str:
        self._require_family(is_multiplexed=True)
        return ",".join(str(100 + number) for number in self._scan)

    @register_header("ROUTe:CHANnel:STYPe")
    def set_signal_type(self, kind: str, channels: str) -> None:
        self._require_family(is_multiplexed=True)
        self._set_each("signal_type", kind, channels)

    @register_header("ROUTe:CHANnel:STYPe?")
    def get_signal_type(self, channels: str) -> str:
        self._require_family(is_multiplexed=True)
        return self._format_each("signal_type", channels)

    @register_header("ROUTe:CHANnel:RANGe")
    def set_range(self, volts: str, channels: str) -> None:
        self._set_each("range_v", volts, channels)

    @register_header("ROUTe:CHANnel:RANGe?")
    def get_range(self, channels: str) -> str:
        return self._format_each("range_v", channels)

    @register_header("ROUTe:CHANnel:POLarity")
    def set_polarity(self, polarity: str, channels: str) -> None:
        self._set_each("polarity", polarity, channels)

    @register_header("ROUTe:CHANnel:POLarity?")
    def get_polarity(self, channels: str) -> str:
        return self._format_each("polarity", channels)

    def _start_acquisition(self, mode: str, points: int, max_samples: int) -> None:
        self._require_idle()
        rate_hz, input_count = self.state["rate_hz"], len(self._scan)
        shared_hz = rate_hz * (input_count if self.limits.is_multiplexed else 1)
        if (
            not input_count
            or shared_hz > self.limits.max_rate_hz
            or points * input_count > max_samples
        ):
            raise ScpiError(-221)
        self.wiring.require_rate(rate_hz)
        if self._has_overflowed and not self.fast:  # the machine kept running during the overflow
            lost_s = self._first_s + time.monotonic() - self._started_at - self.wiring.now_s
            lost_count = round(min(lost_s, MAX_SKIP_S) * self._rate_hz)
            self.wiring.advance_time(self.wiring.now_s + lost_count / self._rate_hz, self._rate_hz)
        self._rate_hz: float = (
            self.clock_hz / round(self.clock_hz / rate_hz) if self.clock_hz else rate_hz
        )
        self._mode, self._points, self._has_overflowed = mode, points, False
        self._first_s: float = self.wiring.now_s
        self._started_at: float = time.monotonic()
        self._sent_count = 0

    @register_header("RUN")
    def run_continuously(self) -> None:
        self._start_acquisition("running", self.state["block_points"], BUFFER_SAMPLES)

    @register_header("DIGitize")
    def start_single_shot(self) -> None:
        self._start_acquisition("shot", self.state["shot_points"], 2 * BUFFER_SAMPLES)

    @register_header("STOP")
    def stop_acquisition(self) -> None:
        self._mode = "idle"

    def force_overflow(self) -> None:
        """Overflow now, as if the host had fallen behind."""
        if self._mode == "running" and not self._has_overflowed:
            self._has_overflowed = True
            if self.fast:  # the driver assumes that one block was lost
                self.wiring.advance_time(
                    self.wiring.now_s + self._points / self._rate_hz, self._rate_hz
                )

    def _count_buffered(self) -> int:
        """Return how many samples of each input are in the buffer."""
        if self.fast:
            return self._points
        buffered_count = (
            int((time.monotonic() - self._started_at) * self._rate_hz) - self._sent_count
        )
        if self._mode == "running" and buffered_count * len(self._scan) > self.buffer_samples:
            self._has_overflowed = True
        return buffered_count

    def advance_source(self) -> None:
        """Read the Source up to the present, so that a command affects only later samples.

        Until the first block has been sent, commands still set the machine's initial state.
        """
        if self._mode == "running" and not self.fast and self._sent_count:
            buffered_count = self._count_buffered()
            if not self._has_overflowed:
                self.wiring.read_until(
                    self._first_s + (self._sent_count + buffered_count) / self._rate_hz
                )

    def _get_next_block_size(self) -> int:
        """Return the size of the next block. Only the last of a finite Source is short."""
        return self.wiring.count_available(self.wiring.now_s, self._points, self._rate_hz)

    def _report_end(self) -> None:
        if self.wiring.end_error not in self.errors:
            self.queue_error(self.wiring.end_error)

    @register_header("WAVeform:STATus?")
    def get_status(self) -> str:
        buffered_count = self._count_buffered() if self._mode == "running" else 0
        if buffered_count and self._has_overflowed:
            return "OVER"
        if not buffered_count or buffered_count < self._points:
            return "FRAG" if buffered_count else "EPTY"
        if self._get_next_block_size():
            return "DATA"
        self._report_end()
        return "EPTY"

    @register_header("WAVeform:COMPlete?")
    def is_complete(self) -> str:
        is_done = self._mode == "idle" or (
            self._mode == "shot" and self._count_buffered() >= self._points
        )
        return "YES" if is_done else "NO"

    @register_header("WAVeform:DATA?")
    def read_data(self) -> bytes:
        if self._mode == "idle" or self._count_buffered() < self._points or self._has_overflowed:
            raise ScpiError(-230)
        if (points := self._get_next_block_size()) < self._points:
            self._report_end()
            if self.wiring.end_error.code != SOURCE_ENDED:
                points = 0
        codes = np.empty((points, len(self._scan)), "<i2")
        for index, number in enumerate(self._scan):
            lag_s = self.limits.is_multiplexed * index / (len(self._scan) * self._rate_hz)
            volts = self.wiring.sample_input(
                number, self.wiring.now_s + lag_s, points, self._rate_hz
            )
            codes[:, index] = self._quantise_samples(volts / self.state["range_v", number], number)
        self._sent_count += points
        self.wiring.advance_time(self._first_s + self._sent_count / self._rate_hz, self._rate_hz)
        if self._mode == "shot":
            self._mode = "idle"
        return encode_block(codes.tobytes(), 8)

    def _quantise_samples(self, fraction: Float64Array, number: int) -> Float64Array:
        if self.state["polarity", number] == "UNIP":
            fraction = 2 * fraction - 1
        full_scale_code = 1 << (self.limits.bits - 1)
        return np.asarray(
            np.clip(np.rint(fraction * full_scale_code), -full_scale_code, full_scale_code - 1)
            * (32768 // full_scale_code)
        )
