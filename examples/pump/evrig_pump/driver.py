"""An output driver: the pump's speed command as a PWM duty cycle, through Linux's sysfs files."""

from pathlib import Path

from hil.device_config import SetpointConfig
from hil.devices import AnalogOutput


class PwmDriver(AnalogOutput):
    """Commands a set-point's range as 0 to 100 % of the period on the exported channel `output`.

    Parameters
    ----------
    directory : str
        The PWM chip, such as /sys/class/pwm/pwmchip0.
    """

    def __init__(self, directory: str) -> None:
        self._chip = Path(directory)
        self._outputs: list[Path] = []

    def configure_setpoint(self, setpoint: SetpointConfig) -> None:
        self._outputs.append(self._chip / f"pwm{setpoint.output}")
        self.enter_safe_state()

    def write_setpoint(self, setpoint: SetpointConfig, value: float) -> None:
        output = self._chip / f"pwm{setpoint.output}"
        period_ns = int((output / "period").read_text())
        _write_and_confirm(output / "duty_cycle", round(period_ns * value / setpoint.max))
        _write_and_confirm(output / "enable", 1)

    def enter_safe_state(self) -> None:
        for output in self._outputs:
            _write_and_confirm(output / "enable", 0)


def _write_and_confirm(path: Path, value: int) -> None:
    path.write_text(str(value))
    if (actual := int(path.read_text())) != value:
        raise OSError(f"{path} is {actual} after writing {value}")
