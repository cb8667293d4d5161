"""The state of a bench's outputs: set-point ramps and energised relays."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from evrig_core.intervals import TIME_TOLERANCE_S, Ramp
from hil.device_config import RelayConfig, SetpointConfig

type DriverAccess = Callable[[str], AbstractContextManager[Any]]


class OutputController:
    """Writes validated commands to the drivers of `use_driver`. `values` has the last of each."""

    def __init__(self, setpoints: Mapping[str, SetpointConfig], use_driver: DriverAccess) -> None:
        self._setpoints, self._use_driver = setpoints, use_driver
        self.values: dict[str, float] = {}
        self._ramps: dict[str, Ramp] = {}
        self._energised_relays: list[RelayConfig] = []

    def start_ramps(self, values: Mapping[str, float], now_s: float, ramp_s: float) -> None:
        for name, value in values.items():
            start_value = self.values.get(name, self._setpoints[name].initial_value)
            self._ramps[name] = Ramp(now_s, now_s + ramp_s, start_value, value)
        self.step_ramps(now_s)

    def step_ramps(self, time_s: float) -> None:
        for name, ramp in list(self._ramps.items()):
            setpoint = self._setpoints[name]
            is_complete = time_s >= ramp.stop_s - TIME_TOLERANCE_S
            value = ramp.stop_value if is_complete else float(ramp.evaluate(time_s))
            self.values[name] = value
            with self._use_driver(setpoint.instrument) as driver:
                if value == ramp.stop_value:
                    del self._ramps[name]
                    driver.write_setpoint(setpoint, value)
                else:
                    driver.write_ramp_step(setpoint, value)

    def energise_relay(self, relay: RelayConfig) -> None:
        if relay not in self._energised_relays:
            self._energised_relays.append(relay)
            with self._use_driver(relay.instrument) as driver:
                driver.switch_relay(relay, True)

    def release_relays(self) -> None:
        while self._energised_relays:
            relay = self._energised_relays.pop()
            with self._use_driver(relay.instrument) as driver:
                driver.switch_relay(relay, False)
