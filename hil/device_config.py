"""The tables of a bench file that describe one instrument and its ports.

Each model has the keys that every driver accepts. A driver extends them by subclassing.
"""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from evrig_core.arrays import Float64Array
from evrig_core.config import Settings
from evrig_core.errors import InputError, format_suggestion
from evrig_core.units import get_volts_per_unit
from hil.limits import Limit
from hil.pulses import PULSE_RATE_HZ, choose_pulse_width_s, synthesise_pulses
from recordings.channels import Edges, Sampled, count_samples_before
from recordings.faults import faults_of
from recordings.machines import get_fault_kinds
from recordings.recording import Recording

MAX_WAVEFORM_POINTS = 1 << 25  # bounds the memory of a synthesised pulse train


def _validate_fault(fault: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(fault.get("kind"), str):
        raise ValueError('a fault needs a kind, as in { kind = "misfire", cylinder = 2 }')
    return fault


type FaultTable = Annotated[dict[str, Any], AfterValidator(_validate_fault)]
type Timeout = Annotated[float, Field(ge=0.01, le=600)]


class InstrumentConfig(Settings):
    """An `[instruments.NAME]` table.

    Parameters
    ----------
    driver : str, optional
        A name registered under `evrig.drivers`, or `module:Class`.
    """

    driver: str | None = None

    @property
    def address(self) -> str | None:
        """A string that identifies the physical device, if the table has one."""
        return None


class OptionsConfig(InstrumentConfig):
    """The table of a driver that takes `options`, the keyword arguments of its constructor."""

    options: dict[str, Any] = Field(default_factory=dict)


class SerialConfig(Settings):
    """The line settings of a serial port."""

    baud_rate: Annotated[int, Field(ge=50, le=12_000_000)] = 9600
    data_bits: Literal[7, 8] = 8
    parity: Literal["none", "even", "odd"] = "none"
    stop_bits: Literal[1, 2] = 1
    flow_control: Literal["none", "xon_xoff", "rts_cts", "dtr_dsr"] = "none"


class PortConfig(Settings):
    """A table that uses one input or output of the instrument named `instrument`."""

    instrument: str = ""


class ChannelConfig(PortConfig, Limit):
    """A `[channels.NAME]` table, with limits in `unit`.

    Parameters
    ----------
    input : int or str
        The instrument's number or name for the input.
    volts_per_unit : float
        The sensitivity, by which the bench divides the driver's samples.
    unit : str
        The unit after that division.
    """

    input: int | str
    volts_per_unit: Annotated[float, Field(ge=1e-15, le=1e15)] = 1.0
    unit: str = "V"

    @property
    def port(self) -> str:
        """The canonical name of the input, which no two channels may share."""
        return f"input {self.input}"


class VoltageChannelConfig(ChannelConfig):
    """A channel on an input that spans ±`range_v`, or 0 to `range_v` if it is `unipolar`."""

    range_v: Annotated[float, Field(ge=1e-3, le=1000)] | None = None
    unipolar: bool = False
    single_ended: bool = False

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        full_scale = (self.range_v or math.inf) / self.volts_per_unit
        for limit in (self.min, self.max, self.max_rms):
            if limit is not None and abs(limit) >= full_scale * 0.999:
                raise ValueError(
                    f"a limit of {limit:g} could never trip, "
                    f"since the input clips at {full_scale:g} {self.unit}"
                )
        return self


class OutputConfig(PortConfig):
    """A table that uses `output`, the instrument's number or name for an output."""

    output: int | str

    @property
    def port(self) -> str:
        """The canonical name of the output, which no two tables may share."""
        return f"output {self.output}"


class SetpointConfig(OutputConfig):
    """A `[setpoints.NAME]` table, in the unit of the set-point.

    Parameters
    ----------
    min, max : float
        The bench writes no value outside this range.
    start : float, optional
        The value from the first read on, if none was set. By default the output stays off.
    """

    min: float = 0.0
    max: float
    start: float | None = None

    @property
    def initial_value(self) -> float:
        """The value at which the first ramp starts."""
        return self.min if self.start is None else self.start

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.min >= self.max or not self.min <= self.initial_value <= self.max:
            raise ValueError("min must be below max, and start between them")
        return self


class VoltageSetpointConfig(SetpointConfig):
    """A set-point that is commanded as `offset_v + value * volts_per_unit` volts."""

    volts_per_unit: PositiveFloat
    offset_v: float = 0.0

    def to_volts(self, value: float) -> float:
        """Return the output voltage [V] for a set-point value."""
        return self.offset_v + value * self.volts_per_unit


class RelayConfig(OutputConfig):
    """A `[[relays]]` table: an output that causes `fault` while it is on."""

    fault: FaultTable


class StimulusConfig(OutputConfig):
    """A `[[stimuli]]` table: a channel of a recording, played as a voltage.

    Parameters
    ----------
    file, channel : str
        The recording, relative to the bench file, and the name of its channel.
    volts_per_unit : float, optional
        Required unless the channel is in volts or consists of edges, which become 5 V pulses.
    max_v : float
        The largest magnitude that the device under test tolerates [V].
    repeat : bool
        Whether to loop the waveform.
    """

    file: str
    channel: str
    volts_per_unit: PositiveFloat | None = None
    max_v: PositiveFloat = 5.0
    repeat: bool = True

    def build_waveform(self, recording: Recording) -> Sampled:
        """Return `channel` of `recording` in volts; raise InputError if it cannot be played."""
        name, channel = self.channel, recording[self.channel]
        if isinstance(channel, Edges):
            point_count = count_samples_before(recording.seconds, PULSE_RATE_HZ)
            if point_count > MAX_WAVEFORM_POINTS:
                raise InputError(f"{name} needs {point_count:,} points, too many to play")
            times_s = recording.start_s + np.arange(point_count, dtype=np.float64) / PULSE_RATE_HZ
            width_s = choose_pulse_width_s(channel.times_s)
            pulses = synthesise_pulses(
                channel.times_s, times_s, rate_hz=PULSE_RATE_HZ, width_s=width_s
            )
            channel = Sampled(pulses, PULSE_RATE_HZ, "V")
        if channel.rate_hz is None:
            raise InputError(f"{name} has no uniform sample rate, so it cannot be played")
        if not (gain := self.volts_per_unit or get_volts_per_unit(channel.unit)):
            raise InputError(f"{name} is in {channel.unit}; give volts_per_unit to play it")
        volts = channel.values.astype(np.float64) * gain
        if not math.isfinite(peak_v := np.abs(volts).max(initial=0)):
            raise InputError(f"{name} has a gap, so it cannot be played")
        if peak_v > self.max_v:
            raise InputError(f"{name} would reach {peak_v:.4g} V, past max_v = {self.max_v:g}")
        return Sampled(volts, channel.rate_hz, "V")


class StreamConfig(OutputConfig):
    """A `[streams.NAME]` table: a signal of the simulated plant, sent to an output in real time.

    Parameters
    ----------
    channel : str, optional
        A channel of the plant.
    fault : str, optional
        In place of `channel`, a label such as `misfire-2`. The signal is 1 while the plant's
        ground truth has that fault, and otherwise 0.
    """

    channel: str | None = None
    fault: str | None = None

    def to_output_units(self, values: Float64Array) -> Float64Array:
        """Return what the driver receives for `values`; raise InputError if it is out of range."""
        return values

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.channel is None) == (self.fault is None):
            raise ValueError("specify either channel or fault")
        if self.fault is not None:
            faults, kinds = faults_of(self.fault), get_fault_kinds()
            if len(faults) != 1 or faults[0].kind not in kinds:
                hint = format_suggestion(self.fault, kinds)
                raise ValueError(f"fault = {self.fault!r} is not the label of one fault; {hint}")
        return self


class VoltageStreamConfig(StreamConfig):
    """A stream that is generated as `offset_v + value * volts_per_unit` volts.

    Parameters
    ----------
    max_v : float
        The largest magnitude that the device under test tolerates [V].
    pulse_width_s : float, optional
        The width [s] of the pulses of height 5 that edges become. By default 6 samples.
    """

    volts_per_unit: float = 1.0
    offset_v: float = 0.0
    max_v: PositiveFloat = 5.0
    pulse_width_s: Annotated[float, Field(gt=0, le=1)] | None = None

    def to_output_units(self, values: Float64Array) -> Float64Array:
        # A lost sensor gives no signal.
        volts = self.offset_v + np.nan_to_num(values) * self.volts_per_unit
        if (peak_v := np.abs(volts).max(initial=0)) > self.max_v:
            raise InputError(f"would reach {peak_v:.4g} V, past max_v = {self.max_v:g}")
        return volts
