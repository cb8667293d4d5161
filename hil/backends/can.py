"""The `can` driver: signals of a DBC file as channels, set-points, relays and streams."""

import logging
import math
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
lazy import can
lazy import cantools

from evrig_core.arrays import Float64Array
from evrig_core.errors import InputError, format_suggestion
from evrig_core.user_code import describe_exception, load_object
from hil.backends.blocking import poll_until, start_call
from hil.backends.can_signals import (
    CanChannelConfig,
    CanConfig,
    CanOutputConfig,
    CanRelayConfig,
    CanSetpointConfig,
    CanStreamConfig,
    DbcSignal,
    SignalCatalog,
)
from hil.backends.sample_hold import HeldChannel, SampleHoldInput
from hil.devices import WAIT_SLICE_S, AnalogOutput, DigitalOutput, DriverContext, StreamOutput
from hil.errors import InstrumentError, InstrumentSettingError, LimitExceeded
lazy from recordings.formats import dbc

SAFE_FRAME_COUNT = 3
SAFE_FRAME_INTERVAL_S = 0.005
MAX_CLASSIC_BYTES = 8

logger = logging.getLogger(__name__)


class Subscription(NamedTuple):
    """A received signal, for the channel or the feedback `name`."""

    source: DbcSignal
    name: str
    is_channel: bool = False
    source_address: int | None = None


class CanBus(AnalogOutput, DigitalOutput, StreamOutput, SampleHoldInput):
    """From the first command on, transmits its messages at each change and at their cycle times."""

    config_model = CanConfig
    channel_model = CanChannelConfig
    setpoint_model = CanSetpointConfig
    relay_model = CanRelayConfig
    stream_model = CanStreamConfig

    def __init__(self, config: CanConfig, context: DriverContext) -> None:
        self.config, self._catalog = config, SignalCatalog(config, context)
        self.settings = {"driver": "can", "address": str(self), "dbc": config.dbc}
        self._outputs = [port for port in context.ports if isinstance(port, CanOutputConfig)]
        self._commands: dict[str, float] = {}  # by signal; any other output has its safe value
        self._frames: list[tuple[DbcSignal, bytes]] = []  # the payload of each message
        self._transmitter: Future[None] | None = None
        self._lock = threading.RLock()
        self._bus: Any = None
        self._subscriptions: dict[tuple[int, bool | None], list[Subscription]] = {}
        self._feedback: dict[str, tuple[float, float]] = {}  # host time and value, by signal
        self._sources: dict[Subscription, int] = {}
        for name in filter(None, (output.feedback for output in self._outputs)):
            self._subscribe_signal(Subscription(self._catalog.find_signal(name), name))
        functions = {name: load_object(name, context.directory) for name in config.virtual_nodes}
        self._open_bus()
        self._nodes = {}
        for name, function in functions.items():
            bus = can.Bus(config.channel, config.interface, ignore_config=True)
            self._nodes[name] = bus, start_call(partial(function, bus))

    def _check_nodes(self) -> None:
        for name, (_, call) in self._nodes.items():
            if call.done() and (error := call.exception()):
                raise InstrumentError(f"{self}: {name} raised {describe_exception(error)}")

    def _check_receiver(self) -> None:
        super()._check_receiver()
        self._check_nodes()

    def _open_bus(self) -> None:
        config = self.config
        options: dict[str, Any] = config.options | (
            {"bitrate": config.bitrate} if config.bitrate else {}
        )
        try:
            self._bus = can.Bus(config.channel, config.interface, ignore_config=True, **options)
        except (can.CanError, OSError, ValueError, TypeError) as error:
            raise InstrumentError(f"{self}: cannot be opened: {error}") from None
        self._receiver = start_call(partial(self._run_receiver, self._bus))

    def _close_bus(self) -> None:
        bus, self._bus, self._frames = self._bus, None, []
        wait([self._receiver], self.config.timeout_s)
        if bus:
            with suppress(can.CanError, OSError):  # the adapter may have been unplugged
                bus.shutdown()

    def __str__(self) -> str:
        return f"{self.config.interface} {self.config.channel}"

    @classmethod
    def validate_ports(
        cls, config: CanConfig, ports: Sequence[Any], context: DriverContext
    ) -> None:
        catalog = SignalCatalog(config, context)
        if config.interface not in can.VALID_INTERFACES:
            hint = format_suggestion(config.interface, sorted(can.VALID_INTERFACES))
            raise InputError(f"python-can has no interface {config.interface!r}; {hint}")
        if config.virtual_nodes and config.interface != "virtual":
            raise InputError(f"virtual_nodes needs interface 'virtual', got {config.interface!r}")
        for name in config.virtual_nodes:
            if not callable(load_object(name, context.directory)):
                raise InputError(f"virtual_nodes: {name} is not a function")
        transmitted = [*config.constants.items(), *config.enable.items()]
        for port in ports:
            if isinstance(port, CanChannelConfig):
                catalog.find_signal(port.input)
                continue
            transmitted.append((port.output, port.safe))
            for key in ("on", "min", "max"):
                if (value := getattr(port, key, None)) is not None:
                    catalog.find_signal(port.output).encode_value(value)
            if port.feedback:
                catalog.find_signal(port.feedback)
        targets = [catalog.find_signal(name) for name, _ in transmitted]
        for target in targets:
            protection = catalog.protections.get(target.message)
            if protection and target.signal.name in protection.signal_names:
                raise InputError(
                    f"{target.signal.name} is computed by protection; give it no value"
                )
            if targets.count(target) > 1:
                raise InputError(f"{target.signal.name} is used {targets.count(target)} times")
            payload = catalog.encode_payload(target.message, dict(transmitted))
            if target.signal.name not in target.message.decode(payload):
                raise InputError(f"select {target.signal.name} with its multiplexer in constants")

    @classmethod
    def from_config(cls, config: CanConfig, context: DriverContext) -> Self:
        return cls(config, context)

    def _subscribe_signal(self, subscription: Subscription) -> None:
        message = subscription.source.message
        key: tuple[int, bool | None] = (message.frame_id, message.is_extended_frame)
        if dbc.is_j1939_message(message):  # its priority and its addresses may vary
            key = (dbc.get_pgn(message.frame_id), None)
        self._subscriptions[key] = [*self._subscriptions.get(key, ()), subscription]

    def _run_receiver(self, bus: can.BusABC) -> None:
        while bus is self._bus:  # the safe state still needs feedback after an abort
            frame = bus.recv(WAIT_SLICE_S)
            if not frame or frame.is_error_frame or frame.is_remote_frame or not frame.is_rx:
                continue
            identifier = frame.arbitration_id
            subscriptions = self._subscriptions.get((identifier, frame.is_extended_id), [])
            if frame.is_extended_id:
                pgn_key = (dbc.get_pgn(identifier), None)
                subscriptions = subscriptions + self._subscriptions.get(pgn_key, [])
            # A counter advances once for each frame, however many of its signals are subscribed.
            messages = {subscription.source.message for subscription in subscriptions}
            decoded = {message: self._decode_frame(frame, message) for message in messages}
            for subscription in subscriptions:
                if subscription.source_address in (None, identifier & 0xFF):
                    raw = decoded[subscription.source.message]
                    self._store_signal(subscription, raw, identifier & 0xFF)

    def _decode_frame(self, frame: can.Message, message: Any) -> Any:
        """Return the raw values by signal name; none if the frame is stale or corrupt."""
        logger.debug("%s -> %s", self, frame)
        payload, protection = bytes(frame.data), self._catalog.protections.get(message)
        with suppress(cantools.database.DecodeError):  # a multiplexer value that the DBC file lacks
            if not protection or protection.verify_payload(frame.arbitration_id, payload):
                return message.decode(
                    payload, decode_choices=False, scaling=False, allow_truncated=True
                )
        logger.debug("%s: the frame is discarded", self)
        return {}

    def _store_signal(self, subscription: Subscription, raw: Any, address: int) -> None:
        signal = subscription.source.signal
        if signal.name not in raw:
            return
        value = float(dbc.scale_raw_values(signal, np.array([raw[signal.name]]))[0])
        first = address if math.isnan(value) else self._sources.setdefault(subscription, address)
        if first != address:
            raise InstrumentSettingError(
                f"{self}: nodes {first} and {address} both send {signal.name}; set source_address"
            )
        if self._sources.get(subscription, address) != address:  # another node's "not available"
            return
        if subscription.is_channel:
            self._store_value(subscription.name, value)
        else:
            self._feedback[subscription.name] = time.monotonic(), value

    def configure_inputs(self, channels: Mapping[str, CanChannelConfig]) -> None:
        if not channels:
            raise InstrumentSettingError(f"{self}: the bench file uses none of its signals")
        sources = {name: self._catalog.find_signal(c.input) for name, c in channels.items()}
        held = {}
        for name, channel in channels.items():
            unit = channel.unit if "unit" in channel.model_fields_set else sources[name].signal.unit
            default = HeldChannel.from_period(unit or "", sources[name].period_s)
            held[name] = default._replace(max_age_s=channel.max_age_s or default.max_age_s)
        timeout_s = max(self.config.timeout_s, *(channel.max_age_s for channel in held.values()))
        self._configure_hold(held, self.config.rate_hz, timeout_s)
        for name, channel in channels.items():
            self._subscribe_signal(Subscription(sources[name], name, True, channel.source_address))

    def _transmit_commands(self, urgent: Collection[Any] | None = None) -> None:
        """Encode every message with the present commands; send it now if it is in `urgent`."""
        config, catalog = self.config, self._catalog
        values = {name: value * bool(self._commands) for name, value in config.enable.items()}
        values |= config.constants | {port.output: port.safe for port in self._outputs}
        targets = {target.message: target for target in map(catalog.find_signal, values)}
        self._frames = [
            (target, catalog.encode_payload(message, values | self._commands))
            for message, target in targets.items()
        ]
        for target, payload in self._frames:
            if urgent is None or target.message in urgent:
                self._send_frame(target.message, payload)

    def _send_frame(self, message: Any, payload: bytes) -> None:
        protection = self._catalog.protections.get(message)
        frame = can.Message(
            arbitration_id=message.frame_id,
            is_extended_id=message.is_extended_frame,
            is_fd=message.is_fd or message.length > MAX_CLASSIC_BYTES,
            data=protection.protect_payload(payload) if protection else payload,
        )
        logger.debug("%s <- %s", self, frame)
        try:
            self._bus.send(frame, WAIT_SLICE_S)
        except (can.CanError, OSError) as error:
            raise InstrumentError(
                f"{self}: cannot send {frame.arbitration_id:#x}: {error}"
            ) from None

    def _run_transmitter(self) -> None:
        # A thread of this process, unlike an adapter's cyclic task, stops when the process dies.
        due_at = [time.monotonic() + target.period_s for target, _ in self._frames]
        while True:
            self.wait_unless_aborted(min(due_at) - time.monotonic())
            with self._lock:
                for index, (target, payload) in enumerate(self._frames):
                    if due_at[index] <= (now := time.monotonic()):
                        period_s = target.period_s
                        due_at[index] = max(due_at[index] + period_s, now + period_s / 2)
                        self._send_frame(target.message, payload)

    def _get_feedback(self, output: CanOutputConfig, since: float) -> float:
        """Return the feedback of `output` if it arrived after the host time `since`, else NaN."""
        received_at, value = self._feedback.get(output.feedback or "", (-math.inf, math.nan))
        return value if received_at >= since else math.nan

    def _is_confirmed(self, output: CanOutputConfig, since: float) -> bool:
        if not output.feedback:
            return True
        signals = [self._catalog.find_signal(n).signal for n in (output.output, output.feedback)]
        error = self._get_feedback(output, since) - self._commands.get(output.output, output.safe)
        return bool(abs(error) <= sum(abs(signal.scale) for signal in signals) / 2 - 1e-9)

    def _write_signal(self, output: CanOutputConfig, value: float, *, confirm: bool = True) -> None:
        with self._lock:
            self.check_abort()
            self._commands[output.output], sent_at = value, time.monotonic()
            self._transmit_commands()
            self._transmitter = self._transmitter or start_call(self._run_transmitter)
        is_confirmed = partial(self._is_confirmed, output, sent_at)
        if confirm and not poll_until(is_confirmed, self.config.timeout_s, self._check_receiver):
            raise InstrumentError(f"{self}: {output.feedback} did not follow {value:g}")

    def write_setpoint(self, setpoint: CanSetpointConfig, value: float) -> None:
        self._write_signal(setpoint, value)

    def write_ramp_step(self, setpoint: CanSetpointConfig, value: float) -> None:
        self._write_signal(setpoint, value, confirm=False)

    def switch_relay(self, relay: CanRelayConfig, is_on: bool) -> None:
        self._write_signal(relay, relay.on if is_on else relay.safe)

    def configure_streams(self, streams: Sequence[CanStreamConfig], queue_s: float) -> None:
        self._streams = [(stream, self._catalog.find_signal(stream.output)) for stream in streams]

    def write_streams(self, samples: Float64Array) -> float:
        """Update the cyclic frames. A changed fault, or a message without a cycle, goes at once."""
        with self._lock:
            self.check_abort()
            urgent, commands = set(), {}
            for (stream, target), value in zip(self._streams, samples[:, 0].tolist(), strict=True):
                try:
                    target.encode_value(value)
                except InputError as error:
                    raise LimitExceeded(f"{self}: {error}") from None
                is_event = stream.fault or not target.message.cycle_time
                if is_event and value != self._commands.get(stream.output):
                    urgent.add(target.message)
                commands[stream.output] = value
            self._commands |= commands
            self._transmit_commands(urgent if self._transmitter else None)
            self._transmitter = self._transmitter or start_call(self._run_transmitter)
        return 0.0

    def poll_outputs(self) -> None:
        self._check_receiver()
        if self._transmitter and self._transmitter.done():
            self._transmitter.result()
        since = time.monotonic() - self.config.timeout_s
        for output in self._outputs if self._commands else ():
            if output.feedback and math.isnan(self._get_feedback(output, since)):
                raise InstrumentError(f"{self}: {output.feedback} is no longer available")

    def read_outputs(self) -> dict[str, bool | None]:
        def list_missing() -> list[str]:
            outputs = self._outputs
            return [
                o.feedback for o in outputs if o.feedback and math.isnan(self._get_feedback(o, 0))
            ]

        if not poll_until(lambda: not list_missing(), self.config.timeout_s, self.check_abort):
            raise InstrumentError(f"{self}: no value of {', '.join(list_missing())} came")
        return {o.port: not self._is_confirmed(o, 0) if o.feedback else None for o in self._outputs}

    def enter_safe_state(self) -> None:
        started_at = time.monotonic()

        def send_safe_frames() -> None:
            if self._receiver.done():  # the adapter has failed, and may work once it is reopened
                with self._lock:
                    self._close_bus()
                    self._open_bus()
            for _ in range(SAFE_FRAME_COUNT):
                with self._lock:
                    self._commands = {}
                    self._transmit_commands()
                time.sleep(SAFE_FRAME_INTERVAL_S)
            for output in self._outputs:
                if not self._is_confirmed(output, started_at):
                    raise InstrumentError(f"{output.feedback} does not confirm the safe value")

        if self._outputs:
            self.retry_switch_off(send_safe_frames, self.config.timeout_s)

    def close(self) -> None:
        self.abort()
        with self._lock:
            self._close_bus()
        for bus, _ in self._nodes.values():
            bus.shutdown()
