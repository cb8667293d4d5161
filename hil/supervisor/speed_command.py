"""The speed that the machine has been commanded to, against which its speed sensor is checked."""

from evrig_core.intervals import Ramp
from hil.supervisor.hardware import Hardware

STANDSTILL_FRACTION = 0.1  # the end of a ramp to 0 rpm, where a pickup's signal vanishes


class SpeedCommand:
    """Follows the `rpm` set-point of `hardware`, which the client or a controller commands."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._ramp: Ramp | None = None

    def start_ramp(self, now_s: float, target_rpm: float, *, ramp_s: float) -> None:
        start_rpm = float(self._ramp.evaluate(now_s)) if self._ramp else self._hardware.initial_rpm
        self._ramp = Ramp(now_s, now_s + ramp_s, start_rpm if ramp_s else target_rpm, target_rpm)

    def get_rpm(self, time_s: float) -> float | None:
        """Return the magnitude of the set-point at the run's `time_s`; None if there is none."""
        if (controlled_rpm := self._hardware.controlled_rpm) is not None:
            return abs(controlled_rpm)
        if (ramp := self._ramp) is None:
            return None
        rpm = abs(float(ramp.evaluate(max(time_s, 0.0))))
        is_stopping = ramp.stop_value == 0 and rpm <= STANDSTILL_FRACTION * abs(ramp.start_value)
        return 0.0 if is_stopping else rpm
