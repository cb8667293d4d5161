"""The tables of an NI device, and the tasks and calls of one connection to NI-DAQmx."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator
lazy import grpc
lazy import nidaqmx

from hil.backends.blocking import start_call, wait_for_call
from hil.device_config import (
    InstrumentConfig,
    RelayConfig,
    Timeout,
    VoltageChannelConfig,
    VoltageSetpointConfig,
    VoltageStreamConfig,
)
from hil.errors import InstrumentError, InstrumentSettingError

# DAQmx codes for an invalid value, device, physical channel, attribute, route or terminal.
SETTING_ERROR_CODES = frozenset({-200077, -200220, -200170, -200452, -89125, -89120, -89129})
GRPC_OPTIONS = (("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 200))

type AnalogOutputName = Annotated[str, Field(pattern=r"^/?[\w-]+/ao\d+$")]

logger = logging.getLogger(__name__)


class NiConfig(InstrumentConfig):
    """`server` is the `host:port` of an NI gRPC Device Server; by default the device is local."""

    server: str | None = None
    rate_hz: Annotated[float, Field(ge=1, le=1e8)] = 51_200.0
    stream_rate_hz: Annotated[float, Field(ge=1000, le=1e7)] = 100_000.0
    timeout_s: Timeout = 5.0
    iepe_settle_s: Annotated[float, Field(ge=0, le=600)] = 3.0
    timebase: str | None = None
    timebase_hz: PositiveFloat | None = None

    @property
    def address(self) -> str | None:
        return self.server  # NI-DAQmx reserves local devices itself

    @model_validator(mode="after")
    def _validate_timebase(self) -> Self:
        if (self.timebase is None) != (self.timebase_hz is None):
            raise ValueError("timebase and timebase_hz are given together")
        return self


class NiChannelConfig(VoltageChannelConfig):
    """An analog input, or a counter that time-stamps the rising edges at `terminal`."""

    input: Annotated[str, Field(pattern=r"^/?[\w-]+/(ai|_?ctr)\d+$")]
    range_v: Annotated[float, Field(ge=1e-3, le=1000)] = 5.0
    iepe: bool = False
    excitation_a: Annotated[float, Field(gt=0, le=0.02)] = 0.002
    coupling: Literal["ac", "dc"] | None = None
    terminal: str | None = None

    @property
    def is_counter(self) -> bool:
        return bool(re.search(r"ctr\d+$", self.input))

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if self.is_counter != bool(self.terminal):
            raise ValueError("a counter needs terminal, and an analog input takes none")
        if self.is_counter and (
            keys := self.model_fields_set - {"instrument", "input", "terminal"}
        ):
            raise ValueError(f"a counter gives edge times, so it takes no {min(keys)}")
        return self


class NiSetpointConfig(VoltageSetpointConfig):
    output: AnalogOutputName


class NiStreamConfig(VoltageStreamConfig):
    output: AnalogOutputName


class NiRelayConfig(RelayConfig):
    output: Annotated[str, Field(pattern=r"^/?[\w-]+/port\d+/line\d+$")]


class NiSession:
    """Creates tasks, and runs NI-DAQmx calls with a timeout. `check_abort` may end a wait."""

    def __init__(self, config: NiConfig, check_abort: Callable[[], None]) -> None:
        self.name = config.server or "NI-DAQmx"
        self._timeout_s, self._check_abort = config.timeout_s, check_abort
        self._channel = config.server and grpc.insecure_channel(config.server, GRPC_OPTIONS)
        self._tasks: list[Any] = []
        self._is_responsive = True

    def create_task(self) -> Any:
        options = nidaqmx.GrpcSessionOptions(self._channel, "") if self._channel else None
        self._tasks.append(task := nidaqmx.Task(grpc_options=options))
        return task

    def close_task(self, task: Any) -> None:
        task.close()
        self._tasks.remove(task)

    def run_call[T](
        self, action: str, function: Callable[[], T], *, is_abortable: bool = True
    ) -> T:
        """Return `function()`; raise InstrumentError, naming `action`, if it fails or hangs."""
        check_abort = self._check_abort if is_abortable else lambda: None
        check_abort()
        logger.debug("%s: %s", self.name, action)
        try:
            return wait_for_call(start_call(function), check_abort, self._timeout_s)
        except (nidaqmx.errors.Error, TimeoutError) as error:
            self._is_responsive = not isinstance(error, TimeoutError)
            is_setting = getattr(error, "error_code", 0) in SETTING_ERROR_CODES
            error_class = InstrumentSettingError if is_setting else InstrumentError
            cause = " ".join(str(error).split())
            raise error_class(f"{self.name}: cannot {action}: {cause}") from None

    def close(self) -> None:
        def close_tasks() -> None:
            for task in self._tasks:
                with suppress(nidaqmx.errors.Error):
                    task.close()

        if self._is_responsive:
            with suppress(InstrumentError):
                self.run_call("close the tasks", close_tasks, is_abortable=False)
        else:
            start_call(close_tasks)
        if self._channel:
            self._channel.close()
