"""Keysight U2500A and U2300A USB DAQs, acquiring continuously."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from hil.backends.buffered import AdcCodes, AdcScale, SourceEndedError
from hil.backends.scpi.base import KEYSIGHT
from hil.backends.scpi.digitiser import DEFAULT_RATE_HZ, Digitiser, NumberedChannelConfig
from hil.backends.scpi.responses import create_enum_parser, parse_positive
from hil.errors import InstrumentError

RANGES_V = (1.25, 2.5, 5.0, 10.0)
MIN_RATE_HZ = 3
MIN_INHERITED_RATE_HZ = 10_000  # without `rate_hz`, a present rate of at least this is kept

_parse_status = create_enum_parser("EPTY", "FRAG", "DATA", "OVER")


class DaqModel(NamedTuple):
    """A multiplexed model has one converter, whose `max_rate_hz` its inputs share."""

    max_rate_hz: int
    bits: int = 16
    input_count: int = 4
    is_multiplexed: bool = False


DAQ_MODELS = frozendict(
    U2531A=DaqModel(2_000_000, bits=14),
    U2541A=DaqModel(250_000),
    U2542A=DaqModel(500_000),
    U2331A=DaqModel(1_000_000, 12, 64, is_multiplexed=True),
    U2351A=DaqModel(250_000, 16, 16, is_multiplexed=True),
    U2352A=DaqModel(250_000, 16, 16, is_multiplexed=True),
    U2353A=DaqModel(500_000, 16, 16, is_multiplexed=True),
    U2354A=DaqModel(500_000, 16, 16, is_multiplexed=True),
    U2355A=DaqModel(250_000, 16, 64, is_multiplexed=True),
    U2356A=DaqModel(500_000, 16, 64, is_multiplexed=True),
)


def _format_channel_list(numbers: Iterable[int]) -> str:
    return "(@" + ",".join(str(100 + number) for number in numbers) + ")"


class Daq(Digitiser):
    """Streams without gaps. After a buffer overflow it restarts, and marks the lost samples."""

    TITLE = "Keysight U2500A and U2300A"
    MAKER_PATTERN = KEYSIGHT
    MODEL_PATTERN = "|".join(DAQ_MODELS)
    FIRST_RESPONSE_TIMEOUT_S = None

    def configure_inputs(self, channels: Mapping[str, NumberedChannelConfig]) -> None:
        model, transport = DAQ_MODELS[self.model], self.transport
        channels = channels or {f"ch{n}": NumberedChannelConfig(input=n) for n in range(1, 5)}
        # Samples are interleaved in the order of the input numbers.
        self.inputs = dict(sorted(channels.items(), key=lambda item: item[1].input % 100))
        numbers = [channel.input % 100 for channel in self.inputs.values()]
        if missing := [number for number in numbers if not 1 <= number <= model.input_count]:
            raise transport.create_setting_error(f"the {self} has no input {missing[0]}")
        rate_hz = self._choose_rate_hz(model)

        for command in ("STOP", "*RST", "*CLS"):  # a killed run leaves it acquiring
            transport.write_command(command)
        if model.is_multiplexed:
            self.send_commands(f"ROUT:SCAN {_format_channel_list(numbers)}")
        else:
            self.send_commands(f"ROUT:ENAB ON,{_format_channel_list(numbers)}")
            if unused := sorted({1, 2, 3, 4} - {*numbers}):
                self.send_commands(f"ROUT:ENAB OFF,{_format_channel_list(unused)}")
        ranges_v = {name: self._configure_input(c, model) for name, c in self.inputs.items()}
        self.send_commands("TRIG:SOUR NONE", f"ACQ:SRAT {rate_hz}")
        self.rate_hz = transport.query_value("ACQ:SRAT?", parse_positive)
        if not 0.5 < self.rate_hz / rate_hz < 2:
            raise transport.create_error(f"set to {rate_hz:,} S/s, it reports {self.rate_hz:,g}")
        self._block_size = max(1, round(self.rate_hz * self.config.block_s))
        self.send_commands(f"WAV:POIN {self._block_size}")

        scales = {
            name: AdcScale(
                step_v=ranges_v[name] / (65536 if channel.unipolar else 32768),
                zero_v=ranges_v[name] / 2 * channel.unipolar,
                min_code=-32768,
                max_code=32768 - (1 << (16 - model.bits)),  # codes are left-justified
                delay_s=model.is_multiplexed * index / (len(numbers) * self.rate_hz),
            )
            for index, (name, channel) in enumerate(self.inputs.items())
        }
        self._set_scales(scales)
        self.settings |= {"rate_hz": self.rate_hz, "range_v": ranges_v}

    def _choose_rate_hz(self, model: DaqModel) -> int:
        max_rate_hz = model.max_rate_hz // (len(self.inputs) if model.is_multiplexed else 1)
        if (rate_hz := self.config.rate_hz) is None:
            present_hz = self.transport.query_value("ACQ:SRAT?", parse_positive)
            rate_hz = present_hz if present_hz >= MIN_INHERITED_RATE_HZ else DEFAULT_RATE_HZ
            rate_hz = min(rate_hz, max_rate_hz)
        if not MIN_RATE_HZ <= rate_hz <= max_rate_hz:
            raise self.transport.create_setting_error(
                f"the {self} samples {len(self.inputs)} input(s) at {MIN_RATE_HZ} to "
                f"{max_rate_hz:,} S/s, got rate_hz = {rate_hz:,.0f}"
            )
        return round(rate_hz)

    def _configure_input(self, channel: NumberedChannelConfig, model: DaqModel) -> float:
        """Set up one input, and return its range [V] as read back."""
        range_v = next((range_v for range_v in RANGES_V if range_v >= channel.range_v), None)
        if range_v is None:
            raise self.transport.create_setting_error(
                f"range_v is at most 10, got {channel.range_v:g}"
            )
        channel_list = _format_channel_list([channel.input % 100])
        if model.is_multiplexed:
            signal_type = "RSE" if channel.single_ended else "DIFF"
            self.send_commands(f"ROUT:CHAN:STYP {signal_type},{channel_list}")
        self.send_commands(
            f"ROUT:CHAN:RANG {range_v:g},{channel_list}",
            f"ROUT:CHAN:POL {'UNIP' if channel.unipolar else 'BIP'},{channel_list}",
        )
        actual_v = self.transport.query_value(f"ROUT:CHAN:RANG? {channel_list}", parse_positive)
        if actual_v not in RANGES_V:
            raise self.transport.create_error(f"it reports an impossible range of {actual_v:g} V")
        return actual_v

    def start_acquisition(self, duration_s: float) -> None:
        self.transport.write_command("RUN")
        self._record_restart(time.monotonic(), min_lost_count=self._block_size)

    def _fetch_codes(self, max_count: int) -> AdcCodes:
        transport, block_s = self.transport, self._block_size / self.rate_hz
        deadline = time.monotonic() + block_s + transport.timeout_s
        while (status := transport.query_value("WAV:STAT?", _parse_status)) != "DATA":
            if status == "OVER":
                transport.write_command("STOP")
                transport.drain_errors()  # it may have queued the overflow
                self.start_acquisition(0)
                return self._codes
            if status == "EPTY":
                self.check_errors(" while acquiring")
            message = f"no samples came for {transport.timeout_s:g} s"
            self._wait_for_poll(deadline, min(block_s / 4, 0.02), message)
        data = transport.query_block("WAV:DATA?")
        frame_size = 2 * len(self.inputs)
        if data.size != (expected_size := self._block_size * frame_size):
            try:  # only the last block of a virtual instrument's Source may be short
                self.check_errors(" while acquiring")
            except SourceEndedError:
                self._has_ended = True
            if not self._has_ended or data.size % frame_size:
                raise transport.create_error(
                    f"a block has {data.size:,} bytes, expected {expected_size:,}"
                )
        return data.view("<i2").reshape(-1, len(self.inputs))

    def close(self) -> None:
        self.transport.is_aborted = False
        if self._started_at is not None and self.transport.is_connected:
            with suppress(InstrumentError):
                self.transport.write_command("STOP")
        super().close()
