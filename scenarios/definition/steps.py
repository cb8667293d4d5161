"""The steps of a TOML timeline."""

from collections.abc import Generator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from evrig_core.config import Settings

MAX_DURATION_S = 86_400.0
MAX_MEASUREMENT_S = 600  # the signal of a measure step is held in memory

type Timeline = Generator[Any, Any]  # a SimPy process
type Duration = Annotated[float, Field(ge=0, le=MAX_DURATION_S)]


class IndicatorLimits(Settings):
    """The inclusive limits of an indicator, and the unit in which they are stated."""

    min: float | None = None
    max: float | None = None
    unit: str | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("needs min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min must not exceed max, got {self.min:g} and {self.max:g}")
        return self


class Step(Settings):
    """One action: `set`, `wait_s`, `inject`, `clear`, `expect` or `measure`."""

    set: dict[str, float] | None = None
    ramp_s: Duration = 0.0
    wait_s: Duration | None = None
    inject: dict[str, Any] | None = None
    clear: Literal[True] | None = None
    expect: str | None = None
    within_s: Duration = 0.0
    for_s: Duration = 0.0
    # Empty for "baseline". A union would report each error once for each alternative.
    measure: dict[str, IndicatorLimits] | None = None

    @field_validator("measure", mode="before")
    @classmethod
    def _parse_measure(cls, value: object) -> object:
        if value != "baseline" and not (isinstance(value, dict) and value):
            raise ValueError('must be "baseline" or a table such as { rms = { max = 2 } }')
        return {} if value == "baseline" else value

    @model_validator(mode="after")
    def _check_single_action(self) -> Self:
        action_of_option = {"ramp_s": "set", "within_s": "expect", "for_s": "expect"}
        keys = self.model_fields_set
        if self.measure is not None:
            if keys != {"measure", "for_s"} or not 0 < self.for_s <= MAX_MEASUREMENT_S:
                raise ValueError(
                    f"measure takes only for_s, above 0 and at most {MAX_MEASUREMENT_S}"
                )
            return self
        if (
            len({action_of_option.get(key, key) for key in keys}) != 1
            or keys <= action_of_option.keys()
        ):
            raise ValueError(
                "a step is one of set (with ramp_s), wait_s, inject, clear, measure, or expect "
                f"(with within_s, for_s); this one has {', '.join(sorted(keys)) or 'none'}"
            )
        if self.expect is not None and not self.seconds:
            raise ValueError("expect needs within_s or for_s")
        return self

    @property
    def seconds(self) -> float:
        """The duration of this step [s]. A ramp continues during later steps."""
        return (self.wait_s or 0) + self.within_s + self.for_s
