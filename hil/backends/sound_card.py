"""The `sound-card` driver: audio interfaces and USB accelerometers, through PortAudio."""

import logging
import re
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PositiveFloat
lazy import sounddevice

from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError
from hil.backends.blocking import poll_until
from hil.backends.buffered import AdcCodes, AdcScale, BufferedInput
from hil.device_config import ChannelConfig, InstrumentConfig, Timeout, VoltageStreamConfig
from hil.devices import DriverContext, StreamOutput
from hil.errors import InstrumentError, InstrumentSettingError
lazy from recordings.formats import check_extra

FULL_SCALE = 1 << 31
CLIPPING_CODE = FULL_SCALE - (1 << 16)  # the top code of a 16-bit converter, left-justified
BUFFER_S = 0.5
FRAMES_PER_BUFFER = 1024
OUTPUT_BUFFER_FACTOR = 2  # the output buffer's capacity over the queued signal
# These mix and resample in the operating system, and do not report the hardware's rate.
CONVERTING_HOST_APIS = ("MME", "Windows DirectSound")
SOUND_SERVER_DEVICES = ("default", "pulse", "pipewire")
# Digiducer and Modal Shop sensors: model, format digit, serial number, two sensitivities, date.
CALIBRATED_NAME = re.compile(
    r"(?:333D|485B|633A|SDC0)\w\w.(?:1\w{6}(\d{5})(\d{5})|([23])\w{6}(\d{7})(\d{7}))(\d{6})"
)
CALIBRATED_FULL_SCALE = 1 << 23
FORMAT_3_FACTOR = 20

logger = logging.getLogger(__name__)


class SoundCardConfig(InstrumentConfig):
    """`device` and `host_api` are parts of PortAudio's names. Full scales are peak values."""

    device: Annotated[str, Field(min_length=1)]
    host_api: str = ""
    rate_hz: Annotated[float, Field(ge=1000, le=1_536_000)] | None = None
    full_scale_v: PositiveFloat | None = None
    output_full_scale_v: PositiveFloat | None = None
    timeout_s: Timeout = 5.0

    @property
    def address(self) -> str:
        return f"sound-card {self.device}"


class SoundChannelConfig(ChannelConfig):
    input: Annotated[int, Field(ge=1, le=256)]


class SoundStreamConfig(VoltageStreamConfig):
    output: Annotated[int, Field(ge=1, le=256)]


def parse_calibration(device_name: str) -> tuple[str, list[float], str] | None:
    """Return the unit, both inputs' full scales and the date that a USB sensor's name holds."""
    if not (match := CALIBRATED_NAME.search(device_name)):
        return None
    counts = [int(text) for text in filter(None, match.group(1, 2, 4, 5))]
    factor = FORMAT_3_FACTOR if match[3] == "3" else 1
    if not all(counts):
        return None
    unit = "V" if match[3] else "m/s²"
    return unit, [CALIBRATED_FULL_SCALE / (factor * count) for count in counts], match[6]


def _find_device(config: SoundCardConfig, direction: str) -> dict[str, Any]:
    """Return PortAudio's description of the device, with its host API's name as `host_api`."""
    try:
        host_apis = [host_api["name"] for host_api in sounddevice.query_hostapis()]
    except OSError as error:
        raise InputError(f"{error}; on Debian or Ubuntu, install libportaudio2") from None
    devices = [
        device | {"host_api": host_apis[device["hostapi"]]}
        for device in sounddevice.query_devices()
        if device[f"max_{direction}_channels"]
        and host_apis[device["hostapi"]] not in CONVERTING_HOST_APIS
        and device["name"] not in SOUND_SERVER_DEVICES
    ]
    matches = [
        device
        for device in devices
        if config.device.lower() in device["name"].lower()
        and config.host_api.lower() in device["host_api"].lower()
    ]
    matches = [device for device in matches if device["name"] == config.device] or matches
    if len(matches) != 1:
        names = "; ".join(f"{d['name']!r} on {d['host_api']!r}" for d in matches or devices)
        raise InstrumentSettingError(
            f"device = {config.device!r} and host_api = {config.host_api!r} match {len(matches)} "
            f"of the {direction}s that do not resample: {names or 'there is none'}"
        )
    device: dict[str, Any] = matches[0]
    return device


class SoundCard(BufferedInput, StreamOutput):
    """Reads and writes 32-bit samples at a rate of the hardware. An overflow becomes a gap."""

    config_model = SoundCardConfig
    channel_model = SoundChannelConfig
    stream_model = SoundStreamConfig
    stream_rate_hz: float

    def __init__(self, config: SoundCardConfig, direction: str = "input") -> None:
        self.config, self._device = config, _find_device(config, direction)
        self._stream: Any = None
        self._output: Any = None
        self._output_lock = threading.Lock()
        self.settings: dict[str, Any] = {key: self._device[key] for key in ("name", "host_api")}

    def __str__(self) -> str:
        return str(self._device["name"])

    @classmethod
    def validate_ports(
        cls, config: SoundCardConfig, ports: Sequence[Any], context: DriverContext
    ) -> None:
        check_extra("audio", "sounddevice")
        full_scale_v = config.output_full_scale_v or 0
        for port in ports:
            if isinstance(port, SoundStreamConfig) and port.max_v > full_scale_v:
                raise InputError(
                    f"{port.port} has max_v = {port.max_v:g}, so it needs an output_full_scale_v "
                    f"of at least that, got {config.output_full_scale_v}"
                )

    @classmethod
    def from_config(cls, config: SoundCardConfig, context: DriverContext) -> Self:
        has_streams = any(isinstance(port, SoundStreamConfig) for port in context.ports)
        return cls(config, "output" if has_streams else "input")

    def configure_inputs(self, channels: Mapping[str, SoundChannelConfig]) -> None:
        input_count = self._device["max_input_channels"]
        default_numbers = range(1, min(input_count, 2) + 1)
        channels = channels or {f"ch{n}": SoundChannelConfig(input=n) for n in default_numbers}
        unit, full_scales = "FS", [1.0] * input_count
        if self.config.full_scale_v:
            unit, full_scales = "V", [self.config.full_scale_v] * input_count
        elif calibration := parse_calibration(str(self)):
            unit, full_scales, self.settings["calibration_date"] = calibration
        scales = {}
        for name, channel in channels.items():
            if channel.input > min(input_count, len(full_scales)):
                raise InstrumentSettingError(f"{self} has no input {channel.input}")
            if unit != "V" and channel.model_fields_set & {"volts_per_unit", "unit"}:
                raise InstrumentSettingError(
                    f"channels.{name}: {self} gives {unit}; a sensitivity needs full_scale_v"
                )
            step = full_scales[channel.input - 1] / FULL_SCALE
            scales[name] = AdcScale(step, 0.0, -CLIPPING_CODE, CLIPPING_CODE)
        self._set_scales(scales)
        self._units = dict.fromkeys(channels, unit)
        self._columns = [channel.input - 1 for channel in channels.values()]
        # A stereo device that is opened as mono may give the sum of both inputs.
        self._stream = self._open_stream(
            sounddevice.InputStream,
            max(max(self._columns) + 1, len(default_numbers)),
            blocksize=FRAMES_PER_BUFFER,
            latency=BUFFER_S,
        )
        self.rate_hz = float(self._stream.samplerate)
        full_scale = {name: scale.step_v * FULL_SCALE for name, scale in scales.items()}
        self.settings |= {"rate_hz": self.rate_hz, "full_scale": full_scale, "unit": unit}

    def _open_stream(self, stream_class: Any, channel_count: int, **options: float) -> Any:
        native_hz, host_api = self._device["default_samplerate"], self._device["host_api"]
        rate_hz = self.config.rate_hz or native_hz
        if host_api == "ALSA" and "(hw:" not in str(self) and rate_hz != native_hz:
            raise InstrumentSettingError(
                f"{self} would resample from {native_hz:g} to rate_hz = {rate_hz:g}; "
                "use its hardware device, whose name has `(hw:`"
            )
        extra_settings = None
        if host_api == "Windows WASAPI":
            extra_settings = sounddevice.WasapiSettings(exclusive=True)
        elif host_api == "Core Audio":
            extra_settings = sounddevice.CoreAudioSettings(
                change_device_parameters=True, fail_if_conversion_required=True
            )
        logger.debug("%s: opening %d channels at %g Hz", self, channel_count, rate_hz)
        try:
            return stream_class(
                samplerate=rate_hz,
                device=self._device["index"],
                channels=channel_count,
                dtype="int32",
                extra_settings=extra_settings,
                dither_off=True,
                **options,
            )
        except sounddevice.PortAudioError as error:
            raise InstrumentSettingError(f"{self} at {rate_hz:g} S/s: {error}") from None

    def start_acquisition(self, duration_s: float) -> None:
        self._stream.start()
        self._record_restart(time.monotonic())

    def _fetch_codes(self, max_count: int) -> AdcCodes:
        stream, timeout_s = self._stream, self.config.timeout_s
        interval_s = min(max_count, FRAMES_PER_BUFFER) / self.rate_hz / 2
        if not poll_until(lambda: stream.read_available, timeout_s, self.check_abort, interval_s):
            raise InstrumentError(f"{self}: no samples came for {timeout_s:g} s")
        codes, has_overflowed = stream.read(min(stream.read_available, max_count))
        if has_overflowed:  # PortAudio does not tell how much was lost
            buffered_count = len(codes) + self._stream.read_available
            self._record_restart(time.monotonic() - buffered_count / self.rate_hz)
        return np.asarray(codes[:, self._columns])

    def configure_streams(self, streams: Sequence[SoundStreamConfig], queue_s: float) -> None:
        self._output_columns = [stream.output - 1 for stream in streams]
        number, count = max(self._output_columns) + 1, self._device["max_output_channels"]
        if number > count:
            raise InstrumentSettingError(f"{self} has no output {number}")
        # A stereo device that is opened as mono would play the stream on both outputs.
        self._output = self._open_stream(
            sounddevice.OutputStream,
            max(number, min(count, 2)),
            latency=OUTPUT_BUFFER_FACTOR * queue_s,
        )
        self.stream_rate_hz = self.settings["stream_rate_hz"] = float(self._output.samplerate)

    def start_streams(self, queue_s: float) -> None:
        with self._output_lock:
            self.check_abort()
            self._output.abort()
            self._output.start()
            # Some host APIs start with a buffer that already holds silence.
            available = self._output.write_available
            self._capacity = max(available, round(self._output.latency * self.stream_rate_hz))
            count = min(round(queue_s * self.stream_rate_hz) - self._capacity, 0) + available
        self.write_streams(np.zeros((len(self._output_columns), max(count, 0))))

    def write_streams(self, samples: Float64Array) -> float | None:
        codes = np.zeros((samples.shape[1], self._output.channels), np.int32)
        scaled = np.rint(samples.T * (FULL_SCALE / (self.config.output_full_scale_v or 1)))
        codes[:, self._output_columns] = np.minimum(scaled, FULL_SCALE - 1)
        deadline = time.monotonic() + self.config.timeout_s
        while time.monotonic() < deadline:
            with self._output_lock:  # a write that blocked would delay the safe state
                self.check_abort()
                if (room := self._output.write_available - len(codes)) >= 0:
                    has_underflowed = self._output.write(codes)
                    return (
                        None if has_underflowed else (self._capacity - room) / self.stream_rate_hz
                    )
            self.wait_unless_aborted(-room / self.stream_rate_hz)
        raise InstrumentError(f"{self}: it took no samples for {self.config.timeout_s:g} s")

    def enter_safe_state(self) -> None:
        with self._output_lock:
            if self._output is not None and not self._output.stopped:
                self._output.abort(ignore_errors=False)

    def close(self) -> None:
        with self._output_lock:
            for stream in filter(None, (self._stream, self._output)):
                stream.close()
            self._output = None
