"""Rigol DS1000Z and Keysight InfiniiVision oscilloscopes, which acquire one record at a time."""

import math
import re
import time
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from hil.backends.buffered import AdcCodes, AdcScale
from hil.backends.scpi.base import KEYSIGHT
from hil.backends.scpi.digitiser import DEFAULT_RATE_HZ, Digitiser, NumberedChannelConfig
from hil.backends.scpi.responses import (
    create_enum_parser,
    parse_boolean,
    parse_integer,
    parse_positive,
    parse_preamble,
)
from hil.preferred_numbers import round_up_to_125_series

MAX_DEFAULT_RECORD_S = 60.0
POLL_INTERVAL_S = 0.02
RESET_DURATION_S = 5.0
PROBE_UNITS = frozendict(VOLT="V", AMP="A", WATT="W", UNKN="")


class Scope(Digitiser):
    """Reads continue from one record into the next. The dead time between them is a gap."""

    is_continuous = False
    SETUP_COMMANDS: ClassVar[tuple[str, ...]]
    BOOLEAN_WORDS: ClassVar[tuple[str, str]]

    def configure_inputs(self, channels: Mapping[str, NumberedChannelConfig]) -> None:
        """Without `channels`, use the displayed channels with their front-panel settings."""
        self._input_numbers = (1, 2) if re.search(r"\d{3}2", self.model) else (1, 2, 3, 4)
        self.transport.write_command("*CLS")
        if channels:
            self.inputs = dict(channels)
            self.send_commands("*RST", wait_s=RESET_DURATION_S)
            for channel in channels.values():
                self._configure_input(channel)
        else:
            displayed = [
                number
                for number in self._input_numbers
                if self.transport.query_value(f":CHAN{number}:DISP?", parse_boolean)
            ]
            self.inputs = {f"ch{n}": NumberedChannelConfig(input=n) for n in displayed or [1]}
            parse_unit = create_enum_parser(*PROBE_UNITS)
            for name, channel in self.inputs.items():
                unit = self.transport.query_value(f":CHAN{channel.input}:UNIT?", parse_unit)
                self._units = {**self._units, name: PROBE_UNITS[unit]}
        self._used_inputs = {channel.input for channel in self.inputs.values()}
        trigger = self.config.trigger
        if trigger and trigger.input not in self._used_inputs:
            range_v = max(10, 2 * abs(trigger.level_v))
            self._configure_input(NumberedChannelConfig(input=trigger.input, range_v=range_v))
            self._used_inputs.add(trigger.input)
        display_commands = [
            f":CHAN{number}:DISP {self.BOOLEAN_WORDS[number in self._used_inputs]}"
            for number in self._input_numbers
        ]
        self.send_commands(
            *display_commands,
            ":TIM:MODE MAIN",
            ":ACQ:TYPE NORM",
            ":TRIG:MODE EDGE",
            *self.SETUP_COMMANDS,
        )
        if trigger:
            self.send_commands(
                ":TRIG:SWE NORM",
                f":TRIG:EDGE:SOUR CHAN{trigger.input}",
                f":TRIG:EDGE:SLOP {'NEG' if trigger.falling else 'POS'}",
                f":TRIG:EDGE:LEV {trigger.level_v:g}",
            )

    def _configure_input(self, channel: NumberedChannelConfig) -> None:
        if channel.input not in self._input_numbers:
            raise self.transport.create_setting_error(f"the {self} has no input {channel.input}")
        if channel.unipolar:
            raise self.transport.create_setting_error(
                "`unipolar` is for a DAQ's inputs, not a scope's"
            )
        self.send_commands(
            f":CHAN{channel.input}:DISP {self.BOOLEAN_WORDS[True]}",
            f":CHAN{channel.input}:PROB 1",
            f":CHAN{channel.input}:SCAL {round_up_to_125_series(channel.range_v / 4):g}",  # ±4 div
            f":CHAN{channel.input}:OFFS 0",
        )

    def start_acquisition(self, duration_s: float) -> None:
        default_s = min(max(duration_s, 1.0), MAX_DEFAULT_RECORD_S)
        self._record_s = self._set_timebase(self.config.record_s or default_s, self.config.rate_hz)

    def _fetch_codes(self, max_count: int) -> AdcCodes:
        self._capture_record(time.monotonic() + 2 * self._record_s + self.transport.timeout_s)
        ended_at = time.monotonic()
        self.check_errors(" while capturing")
        traces = [self._download_trace(channel.input) for channel in self.inputs.values()]
        self.check_errors(" while sending a waveform")
        codes, scales, rates_hz = zip(*traces, strict=True)
        if len({*map(len, codes)}) > 1 or len({*rates_hz, self.rate_hz or rates_hz[0]}) > 1:
            raise self.transport.create_error("its channels or records differ in rate or length")
        self.rate_hz = rates_hz[0]
        self._set_scales(dict(zip(self.inputs, scales, strict=True)))
        if not self._record_s / 100 < len(codes[0]) / self.rate_hz < self._record_s * 100:
            raise self.transport.create_error(
                f"it sent {len(codes[0]):,} points at {self.rate_hz:g} S/s "
                f"for a record of {self._record_s:g} s"
            )
        ranges_v = {n: s.step_v * (s.max_code - s.min_code) / 2 for n, s in self._scales.items()}
        self.settings |= {"rate_hz": self.rate_hz, "range_v": ranges_v}
        self._record_restart(ended_at - len(codes[0]) / self.rate_hz)
        return np.stack(codes, axis=1)

    def _wait_for_trigger(self, deadline: float) -> None:
        self._wait_for_poll(deadline, POLL_INTERVAL_S, "the capture timed out: no trigger came")

    @abstractmethod
    def _set_timebase(self, duration_s: float, rate_hz: float | None) -> float:
        """Set a record length of at least `duration_s`, and return the actual length [s]."""

    @abstractmethod
    def _capture_record(self, deadline: float) -> None: ...

    @abstractmethod
    def _download_trace(self, number: int) -> tuple[AdcCodes, AdcScale, float]:
        """Return the codes of input `number`, their scale, and their rate [Hz]."""


class DS1000Z(Scope):
    """Uses the smallest memory depth that reaches the requested rate."""

    TITLE = "Rigol DS1000Z"
    MAKER_PATTERN = "Rigol"
    MODEL_PATTERN = r"(DS|MSO)1\d{3}Z.*"
    FIRST_RESPONSE_TIMEOUT_S = None
    SETUP_COMMANDS = (":WAV:FORM BYTE",)
    BOOLEAN_WORDS = ("OFF", "ON")
    DEPTHS = (12_000, 120_000, 1_200_000, 12_000_000)
    POINTS_PER_READ = 250_000
    SCREEN_POINTS = 1200

    def _write_setting(self, command: str, wait_s: float = 0.0) -> None:
        # This model can drop a command that arrives while it executes the previous one.
        self.transport.write_command(command)
        self.transport.query_value("*OPC?", parse_integer, wait_s=wait_s)

    def _set_timebase(self, duration_s: float, rate_hz: float | None) -> float:
        self.send_commands(f":TIM:MAIN:SCAL {round_up_to_125_series(duration_s / 12):g}")
        record_s = 12 * self.transport.query_value(":TIM:MAIN:SCAL?", parse_positive)
        depths = [depth // min(1 << (len(self._used_inputs) - 1), 4) for depth in self.DEPTHS]
        min_depth = record_s * (rate_hz or DEFAULT_RATE_HZ) * (1 - 1e-9)
        depth = next((depth for depth in depths if depth >= min_depth), depths[-1])
        self.send_commands(":RUN", f":ACQ:MDEP {depth}")  # the depth changes only while it runs
        if (actual := self.transport.query_value(":ACQ:MDEP?", str)) != str(depth):
            raise self.transport.create_error(f"the depth was set to {depth} but is {actual!r:.20}")
        return record_s

    def _capture_record(self, deadline: float) -> None:
        self.transport.write_command(":SING")
        # Until this time, STOP may be the stale status of the previous capture.
        stale_until = time.monotonic() + self._record_s + 0.5
        parse_status = create_enum_parser("TD", "WAIT", "RUN", "AUTO", "STOP")
        while True:
            status = self.transport.query_value(":TRIG:STAT?", parse_status)
            if status != "STOP":
                stale_until = 0.0
            elif time.monotonic() > stale_until:
                return
            if status not in ("STOP", "TD") and not self.config.trigger:
                self.transport.write_command(":TFOR")
            self._wait_for_trigger(deadline + 0.5)

    def _download_trace(self, number: int) -> tuple[AdcCodes, AdcScale, float]:
        transport = self.transport
        self.send_commands(f":WAV:SOUR CHAN{number}", ":WAV:MODE RAW")
        preamble = transport.query_value(":WAV:PRE?", parse_preamble)
        rate_hz = transport.query_value(":ACQ:SRAT?", parse_positive)  # x_step_s may print as 0
        point_count = preamble.point_count
        if point_count <= self.SCREEN_POINTS:  # some firmware counts the screen even in RAW mode
            auto_depth = round(self._record_s * rate_hz)
            point_count = transport.query_value(
                ":ACQ:MDEP?", lambda text: auto_depth if text == "AUTO" else parse_integer(text)
            )
        if preamble.format != 0 or not 0 < point_count <= 2 * self.DEPTHS[-1]:
            raise transport.create_error(f"invalid waveform: {point_count:,} points, {preamble}")
        codes = np.empty(point_count, np.uint8)
        for first in range(0, point_count, self.POINTS_PER_READ):
            part = codes[first : first + self.POINTS_PER_READ]
            self._write_setting(f":WAV:STAR {first + 1}")
            self._write_setting(f":WAV:STOP {first + part.size}")
            data = transport.query_block(":WAV:DATA?")
            if data.size != part.size:
                raise transport.create_error(f"it sent {data.size:,} of {part.size:,} points")
            part[:] = data
        zero_v = -(preamble.y_origin + preamble.y_reference) * preamble.y_step_v
        return codes, AdcScale(preamble.y_step_v, zero_v, min_code=0, max_code=255), rate_hz


class InfiniiVision(Scope):
    """Uses the whole memory, or the point count that is nearest to the requested rate."""

    TITLE = "Keysight InfiniiVision"
    MAKER_PATTERN = KEYSIGHT
    MODEL_PATTERN = r"(DSO|MSO|EDU)(X[1-6]|[5-7])\d{3}[A-Z]*"
    SETUP_COMMANDS = (":WAV:FORM WORD", ":WAV:UNS ON", ":WAV:BYT LSBF")
    BOOLEAN_WORDS = ("0", "1")
    MAX_POINTS = 8_000_000
    RUNNING_BIT = 8  # in :OPER:COND?

    def _set_timebase(self, duration_s: float, rate_hz: float | None) -> float:
        duration_s *= 1.05  # a record can be slightly shorter than the screen
        self._points = "MAX"
        if rate_hz and (count := max(100, math.ceil(duration_s * rate_hz))) <= self.MAX_POINTS:
            self._points, duration_s = str(count), count / rate_hz
        self.send_commands(f":TIM:RANG {duration_s:.12g}")
        return self.transport.query_value(":TIM:RANG?", parse_positive)

    def _capture_record(self, deadline: float) -> None:
        transport = self.transport
        transport.write_command(":STOP")
        transport.query_value("*OPC?", parse_integer)
        # Only the X-series can force a trigger. :DIG blocks all commands until the record ends.
        if not self.config.trigger and "X" not in self.model:
            transport.write_command(":TRIG:SWE AUTO")
            transport.write_command(":DIG " + ",".join(f"CHAN{n}" for n in self._used_inputs))
            transport.query_value("*OPC?", parse_integer, wait_s=2 * self._record_s)
            return
        transport.query_value(":AER?", parse_integer)  # reading clears the register
        transport.write_command(":SING")
        while not transport.query_value(":AER?", parse_integer):
            self._wait_for_trigger(deadline)
        if not self.config.trigger:
            transport.write_command(":TRIG:FORC")
        while transport.query_value(":OPER:COND?", parse_integer) & self.RUNNING_BIT:
            self._wait_for_trigger(deadline)

    def _download_trace(self, number: int) -> tuple[AdcCodes, AdcScale, float]:
        transport = self.transport
        self.send_commands(
            f":WAV:SOUR CHAN{number}", ":WAV:POIN:MODE RAW", f":WAV:POIN {self._points}"
        )
        # A DSO-X 2022A is reported to respond "+0" once after an acquisition.
        preamble = transport.query_value(
            ":WAV:PRE?", lambda text: None if text == "+0" else parse_preamble(text)
        ) or transport.query_value(":WAV:PRE?", parse_preamble)
        if preamble.format != 1 or preamble.x_step_s < 1e-15 or not preamble.point_count:
            raise transport.create_error(f"invalid waveform: {preamble}")
        data = transport.query_block(":WAV:DATA?")
        if data.size != (expected_size := 2 * preamble.point_count):
            raise transport.create_error(f"it sent {data.size:,} of {expected_size:,} bytes")
        zero_v = preamble.y_origin - preamble.y_reference * preamble.y_step_v
        scale = AdcScale(preamble.y_step_v, zero_v, 0x0100, 0xFF00, missing_code=0)
        return data.view("<u2"), scale, float(f"{1 / preamble.x_step_s:.8g}")
