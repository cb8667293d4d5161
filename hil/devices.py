"""The capability interfaces that a driver implements, and the driver registry.

A driver subclasses one or more of `AnalogInput`, `DigitalInput`, `AnalogOutput`, `DigitalOutput`,
`WaveformOutput` and `StreamOutput`. A bench file selects it by its entry point in the group
`evrig.drivers`, or as `module:Class`. The bench calls, in this order:

1. `validate_ports`, when the file is read. Nothing is connected yet.
2. `from_config`, which connects, and then the `configure_…` methods. Outputs stay off.
3. `start_acquisition`, and then `read`, `poll_outputs` and the commands, repeatedly.
4. `enter_safe_state`, however the run ends, and then `close`.

Except for `abort` and the calls of a running stream, no two calls on one driver overlap. The bench
converts any exception from these calls into an `InstrumentError`.
"""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from evrig_core.arrays import Float64Array
from evrig_core.registry import Registry
from hil.device_config import (
    ChannelConfig,
    InstrumentConfig,
    OptionsConfig,
    RelayConfig,
    SetpointConfig,
    StimulusConfig,
    StreamConfig,
    VoltageChannelConfig,
)
from hil.errors import InstrumentError, UnsafeError
from recordings.channels import Sampled
from recordings.recording import Recording

WAIT_SLICE_S = 0.05  # the longest wait between two checks for an abort or for Ctrl-C
MIN_SAFE_STATE_ATTEMPTS = 3
FAST_SUFFIX = " FAST-VIRTUAL"  # ends the identity of a virtual instrument that is not real-time


class DriverContext(NamedTuple):
    """What a driver needs beside its own table.

    Parameters
    ----------
    directory : Path
        The directory of the bench file, to which its paths are relative.
    visa_library : str
        PyVISA's name for the VISA library, or "auto".
    ports : sequence of PortConfig
        In `from_config`, every channel, set-point, relay, stimulus and stream on the instrument.
    """

    directory: Path = Path()
    visa_library: str = "auto"
    ports: Sequence[Any] = ()


class Driver:
    """Base class of all drivers.

    Attributes
    ----------
    config_model : type
        The model of the `[instruments.NAME]` table. By default it takes `options`.
    settings : mapping
        JSON values for the recording's provenance: the identity, and settings as read back.
    """

    config_model: ClassVar[type[InstrumentConfig]] = OptionsConfig
    settings: Mapping[str, Any] = frozendict()
    is_aborted = False

    @classmethod
    def validate_ports(cls, config: Any, ports: Sequence[Any], context: DriverContext) -> None:
        """Raise InputError if the instrument cannot serve `ports`, without connecting.

        Parameters
        ----------
        config : InstrumentConfig
            An instance of `config_model`.
        ports : sequence of PortConfig
            Every channel, set-point, relay, stimulus and stream on this instrument.
        context : DriverContext
        """

    @classmethod
    def from_config(cls, config: Any, context: DriverContext) -> Self:
        """Connect to the instrument and return its driver, by default `cls(**config.options)`."""
        return cls(**config.options)

    def abort(self) -> None:
        """Make a call that is waiting in another thread raise InstrumentError, without blocking.

        Afterwards the bench calls only `enter_safe_state` and `close`, which must still work.
        """
        self.is_aborted = True

    def check_abort(self) -> None:
        """Raise InstrumentError if `abort` has been called."""
        if self.is_aborted:
            raise InstrumentError("the operation was aborted")

    def wait_unless_aborted(self, duration_s: float) -> None:
        """Sleep for `duration_s` [s]; raise InstrumentError as soon as `abort` is called."""
        deadline = time.monotonic() + duration_s
        self.check_abort()
        while (remaining_s := deadline - time.monotonic()) > 0:
            time.sleep(min(remaining_s, WAIT_SLICE_S))
            self.check_abort()

    def close(self) -> None:
        """Release the connection."""


DRIVERS = Registry[type[Driver]]("evrig.drivers", "driver")


class InputDriver(Driver, ABC):
    """Base class of `AnalogInput` and `DigitalInput`.

    Attributes
    ----------
    channel_model : type
        The model of a `[channels.NAME]` table on this instrument.
    input_ranges : mapping of str to (float, float)
        By channel name, the values at which the input clips, in the unit that `read` returns.
    is_always_recorded : bool
        Whether an instrument without any table is recorded even if other instruments have channels.
    is_real_time : bool
        False only for a virtual instrument whose signal advances as it is read.
    is_continuous : bool
        False for an instrument that acquires finite records, such as an oscilloscope.
    """

    channel_model: ClassVar[type[ChannelConfig]] = ChannelConfig
    input_ranges: Mapping[str, tuple[float, float]] = frozendict()
    is_always_recorded: ClassVar[bool] = True
    is_real_time = True
    is_continuous = True

    @abstractmethod
    def configure_inputs(self, channels: Mapping[str, Any]) -> None:
        """Set up `channels`, instances of `channel_model` by name; if empty, the default inputs."""

    def start_acquisition(self, duration_s: float) -> None:
        """Start sampling. `duration_s` is the expected length of the capture, or of one read."""

    def discard_record(self) -> None:
        """Replace the unread part of a finite record by a gap, because it predates a command."""

    @abstractmethod
    def read(self, seconds: float) -> Recording:
        """Wait for the next `seconds` of signal, and return it under the channels' names.

        The bench joins blocks end to end, so each may start at time 0. It also applies each
        sensitivity, marks NaN as a gap, and marks samples at `input_ranges` as clipped. Return NaN
        for lost samples, and a block of zero length at the end of the signal.
        """


class AnalogInput(InputDriver):
    """An instrument that returns `Sampled` channels."""

    channel_model: ClassVar[type[ChannelConfig]] = VoltageChannelConfig


class DigitalInput(InputDriver):
    """An instrument that time-stamps pulses, and returns them as `Edges` channels."""


class OutputDriver(Driver, ABC):
    """Base class of `AnalogOutput`, `DigitalOutput`, `WaveformOutput` and `StreamOutput`."""

    @abstractmethod
    def enter_safe_state(self) -> None:
        """Switch every output off and confirm it, or raise.

        It may be called repeatedly, from another thread, after any other call has failed, and
        straight after `from_config`.
        """

    def poll_outputs(self) -> None:
        """Raise if the link is lost or an enabled output has dropped out. Called every 0.5 s."""

    def read_outputs(self) -> Mapping[str, bool | None]:
        """Return whether each output is on, or None if it has no read-back. Changes nothing."""
        return {}

    def probe_outputs(self) -> Self:
        """Read the outputs, so that a wrong address fails before any write; close if it does."""
        try:
            self.read_outputs()
        except BaseException:
            self.close()
            raise
        return self

    def retry_switch_off(self, switch_off: Callable[[], None], timeout_s: float) -> None:
        """Call `switch_off` until it succeeds: at least three times, and for `timeout_s` [s].

        Raises
        ------
        UnsafeError
            If every attempt raised InstrumentError.
        """
        deadline = time.monotonic() + timeout_s
        for attempt in itertools.count(1):
            try:
                switch_off()
                return
            except InstrumentError as error:
                if attempt >= MIN_SAFE_STATE_ATTEMPTS and time.monotonic() > deadline:
                    raise UnsafeError.from_cause(str(self), error) from None
            time.sleep(min(0.02 * (attempt - 1), WAIT_SLICE_S))


class AnalogOutput(OutputDriver):
    """An instrument that commands set-points. `setpoint_model` is the model of their tables."""

    setpoint_model: ClassVar[type[SetpointConfig]] = SetpointConfig

    def configure_setpoint(self, setpoint: Any) -> None:
        """Prepare the output of `setpoint`, an instance of `setpoint_model`, and leave it off."""

    @abstractmethod
    def write_setpoint(self, setpoint: Any, value: float) -> None:
        """Command `value`, which is within the set-point's range; enable and confirm the output."""

    def write_ramp_step(self, setpoint: Any, value: float) -> None:
        """Command an intermediate value of a ramp. A slow instrument may skip it."""
        self.write_setpoint(setpoint, value)


class DigitalOutput(OutputDriver):
    """An instrument that switches faults. `relay_model` is the model of their tables."""

    relay_model: ClassVar[type[RelayConfig]] = RelayConfig

    def configure_relay(self, relay: Any) -> None:
        """Prepare the output of `relay`, an instance of `relay_model`, and leave it off."""

    @abstractmethod
    def switch_relay(self, relay: Any, is_on: bool) -> None:
        """Switch the output of `relay`, and confirm its state."""


class WaveformOutput(OutputDriver):
    """An instrument that plays recordings. `stimulus_model` is the model of their tables."""

    stimulus_model: ClassVar[type[StimulusConfig]] = StimulusConfig

    @abstractmethod
    def configure_stimulus(self, stimulus: Any, waveform: Sampled) -> None:
        """Upload `waveform` [V] for `stimulus`, an instance of `stimulus_model`; leave it off."""

    @abstractmethod
    def start_stimuli(self) -> None:
        """Start all uploaded waveforms simultaneously."""


class StreamOutput(OutputDriver):
    """An instrument that outputs the signals of a closed loop's plant as they are computed.

    The loop's thread calls `start_streams` and `write_streams`, also while `read` is waiting.
    After `abort`, neither may switch an output on.

    Attributes
    ----------
    stream_model : type
        The model of a `[streams.NAME]` table on this instrument.
    stream_rate_hz : float or None
        The rate of the sample clock, once configured. None if it takes one value per step.
    """

    stream_model: ClassVar[type[StreamConfig]] = StreamConfig
    stream_rate_hz: float | None = None

    @abstractmethod
    def configure_streams(self, streams: Sequence[Any], queue_s: float) -> None:
        """Prepare `streams`, instances of `stream_model`, for a queue of `queue_s`; stay off."""

    def start_streams(self, queue_s: float) -> None:
        """Queue `queue_s` [s] of zeros and start the sample clock, also after an underrun."""

    @abstractmethod
    def write_streams(self, samples: Float64Array) -> float | None:
        """Output one step of the plant.

        Parameters
        ----------
        samples : ndarray of shape (stream, sample)
            In the order of `configure_streams`, as from each stream's `to_output_units`.

        Returns
        -------
        float or None
            The signal that is now queued [s], or None if the queue had run empty.
        """
