"""The parameters that all simulated machines share."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, TypeAdapter, model_validator

from evrig_core.config import Settings

_BOOLEAN = TypeAdapter(bool)


def define_field(default: Any, minimum: float, maximum: float, description: str) -> Any:
    """Return a pydantic field with inclusive bounds."""
    return Field(default, ge=minimum, le=maximum, description=description)


def format_path(value: object) -> object:
    """Convert a path object to a string, and leave any other value to its field."""
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class MachineParameters(Settings):
    """Base model of a machine's parameters: sampling, sensors and random effects.

    Attributes
    ----------
    RANDOM_EFFECTS : tuple of str
        The fields that `ideal = true` sets to 0, unless they are specified.
    FILE_KEYS : tuple of str
        The fields that can hold a path, which a scenario file gives relative to itself.
    """

    RANDOM_EFFECTS: ClassVar[tuple[str, ...]] = (
        "scatter",
        "random_start",
        "speed_wander",
        "sensor_noise",
        "sensor_bits",
        "edge_jitter_deg",
        "timer_hz",
    )

    FILE_KEYS: ClassVar[tuple[str, ...]] = ("profile",)

    profile: Annotated[str, BeforeValidator(format_path)] | None = Field(
        None, description="CSV file of `time_s` and set-points"
    )
    rate_hz: float = define_field(12_800.0, 1000, 250_000, "Sample rate")
    settle_s: float = define_field(0.5, 0, 5, "Time simulated and discarded before time 0")
    speed_wander: float = define_field(0.005, 0, 0.1, "Random drift of the set speed, rms fraction")
    ideal: bool = Field(False, description="Disable every random effect that is not specified")
    scatter: float = define_field(1.0, 0, 2, "Multiplier of the manufacturing variation")
    random_start: bool = Field(True, description="Start each run at a random shaft angle")
    sensor_noise: float = define_field(1.0, 0, 1e4, "Multiplier of each channel's sensor noise")
    sensor_range: float = define_field(1.0, 1e-4, 1e4, "Multiplier of each channel's sensor range")
    sensor_bits: int = define_field(16, 0, 24, "Resolution over the range; 0 disables quantisation")
    timer_hz: float = define_field(1e7, 0, 1e10, "Clock rate of the edge timer; 0 is exact")
    edge_jitter_deg: float = define_field(0.02, 0, 0.5, "Jitter of the tacho's edges, rms")
    step_us: float | None = define_field(None, 1, 1000, "Maximum step; automatic if omitted")

    @classmethod
    def get_preset_values(cls, specified: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return the values that replace the field defaults, given the `specified` keys."""
        return {}

    @model_validator(mode="before")
    @classmethod
    def _apply_presets(cls, specified: object) -> object:
        if not isinstance(specified, Mapping):
            return specified
        ideal = specified.get("ideal", False)  # an invalid value is reported by the field
        is_ideal = _BOOLEAN.validator.isinstance_python(ideal) and _BOOLEAN.validate_python(ideal)
        disabled = dict.fromkeys(cls.RANDOM_EFFECTS if is_ideal else (), 0)
        return {**cls.get_preset_values(specified), **disabled, **specified}

    @model_validator(mode="after")
    def _check_timer(self) -> Self:
        if 0 < self.timer_hz < 1e4:
            raise ValueError(f"timer_hz: should be 0 or at least 10000, got {self.timer_hz:g}")
        return self
