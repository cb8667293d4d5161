"""The base model of all faults, and the sensor faults that every machine has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from evrig_core.config import Settings
from simulator.parameters import define_field


class TimedFault(Settings):
    """Base model of a fault. A subclass adds the fault's parameters as pydantic fields.

    Attributes
    ----------
    kind : str
        Key of the fault in the machine's `FAULTS`. It is also the ground-truth label.
    start_s, stop_s : float
        Run times [s] between which the fault is active, once it has been injected.
    """

    kind: str
    start_s: float = define_field(0.0, 0, 1e9, "Run time at which the fault starts")
    stop_s: float | None = define_field(None, 0, 1e9, "Run time at which the fault ends")

    @model_validator(mode="after")
    def _check_interval(self) -> Self:
        if self.stop_s is not None and self.stop_s <= self.start_s:
            raise ValueError(f"stop_s: {self.stop_s:g} is not after start_s, {self.start_s:g}")
        return self


class SensorFault(TimedFault):
    """A fault of the measurement chain. It is not part of the ground-truth label."""


class ChannelFault(SensorFault):
    """A sensor fault on one channel or on all."""

    channel: str | None = Field(None, description="The affected channel; all if omitted")

    def affects_channel(self, channel: str) -> bool:
        return self.channel in (None, channel)


class Dropout(ChannelFault):
    """The signal is lost: samples are NaN, edges are missing, and the interval is marked."""


class MainsHum(ChannelFault):
    """Mains interference on sampled channels, with a third harmonic of 30 %."""

    amplitude: float | None = define_field(None, 0, 1e9, "Peak; 10 × sensor noise if omitted")
    frequency_hz: float = define_field(50.0, 1, 1000, "Mains frequency")


class ToothFault(SensorFault):
    """A fault of the crank or tacho pulses."""

    tooth: int | None = define_field(None, 1, 100_000, "Only this tooth; 1 follows the gap")
    probability: float | None = define_field(
        None, 0, 1, "Probability per passing tooth; if omitted, 1 with `tooth` and otherwise 0.002"
    )


class MissedTooth(ToothFault):
    """The crank or tacho sensor gives no pulse for a tooth."""


class DoubledTooth(ToothFault):
    """The crank or tacho sensor gives a second pulse half a pitch after a tooth."""


SENSOR_FAULTS: Mapping[str, type[TimedFault]] = frozendict(
    dropout=Dropout, mains_hum=MainsHum, missed_tooth=MissedTooth, doubled_tooth=DoubledTooth
)


@dataclass(slots=True)
class InjectedFault[F: TimedFault]:
    """A fault in a running machine. `start_s` is -inf if it is active during the settling time."""

    spec: F
    start_s: float
    stop_s: float
    rng: np.random.Generator
    firing_count: int = 0
    remaining_burst_count: int = 0

    def is_active(self, time_s: Any) -> Any:
        """Return whether the fault is active at `time_s`, a scalar or an array."""
        return (self.start_s <= time_s) & (time_s < self.stop_s)

    def find_overlap(self, start_s: float, stop_s: float) -> tuple[float, float] | None:
        """Return the part of an interval in which the fault is active, or None."""
        first_s, last_s = max(start_s, self.start_s), min(stop_s, self.stop_s)
        return (first_s, last_s) if first_s < last_s else None


class FaultList(list[InjectedFault[Any]]):
    """The injected faults that have not ended."""

    def select_by_type[F: TimedFault](self, model: type[F]) -> list[InjectedFault[F]]:
        return [fault for fault in self if isinstance(fault.spec, model)]
