"""The tables of a bench file that close the loop around a simulated plant."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from evrig_core.config import Settings
from hil.device_config import FaultTable, Timeout


class LoopConfig(Settings):
    """The `[loop]` table.

    Parameters
    ----------
    step_s : float
        The interval at which the plant takes its controls and writes its streams [s].
    buffer_s : float
        The delay of a step that is an underrun [s]. Analog outputs queue this much signal.
    """

    step_s: Annotated[float, Field(ge=0.001, le=0.1)] = 0.005
    buffer_s: Annotated[float, Field(le=1)] = 0.05

    @model_validator(mode="after")
    def _validate_buffer(self) -> Self:
        if self.buffer_s < self.step_s:
            raise ValueError(f"buffer_s = {self.buffer_s:g} is below step_s = {self.step_s:g}")
        return self


class ControlConfig(Settings):
    """A `[controls.NAME]` table: a channel of the bench that commands the plant.

    Parameters
    ----------
    channel : str
        The name of a `[channels.NAME]` table.
    scale, offset : float
        The control's value is `offset + sample * scale`.
    min, max : float, optional
        The value saturates at these, and is the plant's set-point NAME.
    fault : dict, optional
        In place of `min` and `max`, a fault that acts while the value is above `threshold`.
    max_age_s : float
        The longest time without a valid sample [s], during which the last value is held.
    """

    channel: str
    scale: float = 1.0
    offset: float = 0.0
    min: float | None = None
    max: float | None = None
    fault: FaultTable | None = None
    threshold: float = 0.5
    max_age_s: Timeout = 0.5

    @model_validator(mode="after")
    def _validate_target(self) -> Self:
        if self.fault:
            if keys := self.model_fields_set & {"min", "max"}:
                raise ValueError(f"the control of a fault takes no {keys.pop()}")
            if self.fault.keys() & {"start_s", "stop_s"}:
                raise ValueError("the channel times the fault, so it takes no start_s or stop_s")
        elif self.min is None or self.max is None or self.min >= self.max:
            raise ValueError("specify min and a greater max for a set-point, or else fault")
        elif "threshold" in self.model_fields_set:
            raise ValueError("the control of a set-point takes no threshold")
        return self


class Condition(Settings):
    """A value that is `above` a level, `below` one, or between the two."""

    above: float | None = None
    below: float | None = None

    def evaluate(self, values: Any) -> Any:
        """Return whether each of `values` meets the condition. NaN never does."""
        is_above = self.above is None or values > self.above
        return is_above & (self.below is None or values < self.below)

    @model_validator(mode="after")
    def _validate_levels(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("specify above or below")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError(f"no value is above {self.above:g} and below {self.below:g}")
        return self


class StreamCondition(Condition):
    stream: str


class ControlCondition(Condition):
    control: str


class ResponseConfig(Settings):
    """A `[responses.NAME]` table: once `when` becomes true, `then` must be so `within_s` [s]."""

    when: StreamCondition
    then: ControlCondition
    within_s: Timeout
