"""What the DAQ and oscilloscope drivers share."""

import time
from typing import Annotated

from pydantic import Field

from hil.backends.buffered import BufferedInput
from hil.backends.scpi.base import ScpiConfig, ScpiDriver
from hil.backends.scpi.transport import Transport
from hil.device_config import VoltageChannelConfig
from hil.devices import FAST_SUFFIX

DEFAULT_RATE_HZ = 200_000  # sufficient for a crank pickup


class NumberedChannelConfig(VoltageChannelConfig):
    """A channel on a numbered input. Keysight's channel 101 is input 1."""

    input: Annotated[int, Field(ge=1, le=164)]
    range_v: Annotated[float, Field(ge=1e-3, le=1000)] = 10.0

    @property
    def port(self) -> str:
        return f"input {self.input % 100}"


class Digitiser(ScpiDriver, BufferedInput):
    """A SCPI instrument that transfers blocks of ADC codes without time stamps."""

    channel_model = NumberedChannelConfig

    def __init__(self, transport: Transport, config: ScpiConfig) -> None:
        super().__init__(transport, config)
        self.inputs: dict[str, NumberedChannelConfig] = {}
        self.is_real_time = not transport.identity.endswith(FAST_SUFFIX)

    def _wait_for_poll(self, deadline: float, interval_s: float, timeout_message: str) -> None:
        if time.monotonic() > deadline:
            self.check_errors()
            raise self.transport.create_error(timeout_message)
        self.wait_unless_aborted(interval_s)
