"""Time integration of a machine, and the sampling of its signals."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from evrig_core.arrays import Float32Array, Float64Array
from evrig_core.units import RAD_S_PER_RPM
from recordings.channels import Channel, Edges, Mark, count_samples_before
from recordings.faults import Fault, FaultSpan
from simulator.faults import FaultList, SensorFault
from simulator.parameters import MachineParameters
from simulator.profiles import Setpoint
from simulator.random import DriftKnots, Scatter
from simulator.sensors.channels import ChannelSpec
from simulator.sensors.pulses import Pickup, ShaftHistory, Teeth
from simulator.sensors.sampling import FILTER_RADIUS, Decimator, Sensor, apply_dropouts

# Keeps the working arrays in the processor's cache. At a power of two their rows would conflict.
MAX_STEPS_PER_CALL = 26_400
CREEP_RAD_S = 1e-9  # a shaft at rest creeps, which keeps its angle strictly increasing


class SimulationContext(NamedTuple):
    """The inputs of an integrator. The bench updates `setpoints` and `faults` in place."""

    channels: Mapping[str, ChannelSpec]
    setpoints: Mapping[str, Setpoint]
    faults: FaultList
    oversampling: int
    create_scatter: Callable[[str], Scatter]  # the specimen's variation, by stream name
    create_rng: Callable[[str], np.random.Generator]  # the run's noise, by stream name
    channel_suffix: str = ""  # appended to the recorded names, for a part of a larger machine


class Recorder(Protocol):
    """What a bench requires of an `Integrator`."""

    @property
    def integrated_s(self) -> float: ...

    def record_channels(
        self, span_s: tuple[float, float]
    ) -> tuple[dict[str, Channel], list[Mark]]: ...

    def collect_fault_spans(self, start_s: float, stop_s: float) -> list[FaultSpan]: ...


class Integrator[P: MachineParameters](ABC):
    """Integrates a machine slightly beyond the time that has been read, and samples its signals.

    The integrated time depends only on the time read, so a command given at a certain time takes
    effect at the same step for all block sizes. A tick is `steps_per_tick` integration steps.
    """

    shaft: ShaftHistory
    lookahead_s = 0.003
    steps_per_tick = 1

    def __init__(self, params: P, context: SimulationContext, signals: Sequence[str]) -> None:
        self.params, self.context, self.signals = params, context, list(signals)
        self.rate_hz = self.voltage_rate_hz = params.rate_hz
        self.step_s = 1 / (self.rate_hz * context.oversampling)
        self.tick_s = self.steps_per_tick * self.step_s
        divisors = [spec.rate_divisor for spec in context.channels.values() if spec.is_filtered]
        self._radius = FILTER_RADIUS * max(divisors, default=1)
        settle_s = max(params.settle_s, (self._radius + 1) / self.rate_hz)
        self.tick = -math.ceil(settle_s / self.tick_s - 1e-6)
        self.start_s = self.tick * self.tick_s
        self.pickups: dict[str, Pickup] = {}  # by edge channel; the voltage is `<name>_voltage`
        self._drift = DriftKnots(context.create_rng("speed"), self.start_s, 0.5)
        first_step = self.tick * self.steps_per_tick
        self._decimator = Decimator(len(signals), first_step, context.oversampling)
        self._sensors = {}
        for name, spec in context.channels.items():
            if spec.unit is not None:
                scatter, rng = context.create_scatter(name), context.create_rng(name)
                self._sensors[name] = Sensor(
                    name + context.channel_suffix, spec, params, scatter, rng
                )

    @property
    def integrated_s(self) -> float:
        """The time up to which the machine has been integrated [s]."""
        return self.tick * self.tick_s

    @abstractmethod
    def integrate_signals(self, times_s: Float64Array) -> Float32Array:
        """Integrate between the tick boundaries `times_s`, and extend `shaft`.

        Return `signals` with shape (signal, step). Raise InputError if the machine fails.
        """

    def collect_fault_spans(self, start_s: float, stop_s: float) -> list[FaultSpan]:
        """Return the intervals in which machine faults were active in the span just recorded."""
        spans = [
            FaultSpan(Fault(fault.spec.kind), *overlap_s)
            for fault in self.context.faults
            if not isinstance(fault.spec, SensorFault)
            and (overlap_s := fault.find_overlap(start_s, stop_s))
        ]
        return list(dict.fromkeys(spans))

    def evaluate_setpoint(self, name: str, times_s: Float64Array) -> Any:
        """Return the set-point `name` at the ascending `times_s`, as a scalar if it is constant."""
        ramp = self.context.setpoints[name]
        return ramp.stop_value if times_s.item(0) >= ramp.stop_s else ramp.evaluate(times_s)

    def get_setpoint(self, name: str, time_s: float) -> float:
        """Return the set-point `name` at one time."""
        ramp = self.context.setpoints[name]
        return ramp.stop_value if time_s >= ramp.stop_s else float(ramp.evaluate(time_s))

    def compute_set_speeds(self, times_s: Float64Array) -> Any:
        """Return the speed set-point [rad/s] with its random drift, `speed_wander`."""
        # Linear interpolation between independent draws retains 2/3 of their variance.
        drift_rms = self.params.speed_wander * math.sqrt(1.5)
        knots_s, draws = self._drift.get_events(times_s)
        rad_s_per_rpm = [RAD_S_PER_RPM * (1 + drift_rms * draw) for draw in draws]
        return self.evaluate_setpoint("rpm", times_s) * np.interp(times_s, knots_s, rad_s_per_rpm)

    def start_shaft(self, angle: float) -> None:
        """Create `shaft` at `angle` [rad] and the set speed."""
        speed = max(self.compute_set_speeds(np.array([self.start_s]))[0], CREEP_RAD_S)
        self.shaft = ShaftHistory(self.tick, self.tick_s, angle, speed)

    def advance_shaft(self, times_s: Float64Array) -> Any:
        """Extend `shaft` at the set speed, and return that speed [rad/s] at `times_s`."""
        speeds = np.maximum(self.compute_set_speeds(times_s), CREEP_RAD_S)
        speeds[0] = self.shaft.speeds[-1]  # the set-point may have stepped since the last call
        increments = (speeds[:-1] + speeds[1:]) / 2 * self.tick_s
        increments[0] += self.shaft.angles[-1]
        self.shaft.append_steps(increments.cumsum(), speeds[1:])
        return speeds

    def add_pickup(self, name: str, teeth: Teeth, stream_name: str, faults: FaultList) -> None:
        """Add a pickup on `shaft`, if the edges `name` or their voltage are recorded."""
        if name in self.context.channels or f"{name}_voltage" in self.context.channels:
            rng = self.context.create_rng(stream_name)
            self.pickups[name] = Pickup(teeth, self.shaft, self.params.timer_hz, rng, faults)

    def add_tacho(self, pulse_count: int) -> None:
        """Add the pickup `tacho`, with `pulse_count` equally spaced pulses per revolution."""
        pitch = math.tau / pulse_count
        angles = pitch * np.arange(pulse_count, dtype=np.float64)
        teeth = Teeth(angles, math.tau, pitch, pitch / 4, math.radians(self.params.edge_jitter_deg))
        self.add_pickup("tacho", teeth, "tacho", self.context.faults)

    def integrate_ticks(self, tick_count: int) -> Float32Array:
        """Integrate the next `tick_count` ticks."""
        ticks = np.arange(self.tick, self.tick + tick_count + 1, dtype=np.float64)
        signals = self.integrate_signals(ticks * self.tick_s)
        self.tick += tick_count
        return signals

    def record_channels(self, span_s: tuple[float, float]) -> tuple[dict[str, Channel], list[Mark]]:
        """Return the channels and the data-quality marks of the next interval."""
        horizon_s = span_s[1] + self.lookahead_s + (self._radius + 1) / self.rate_hz
        last_tick = math.ceil(horizon_s / self.tick_s) + 1
        while (count := min(last_tick - self.tick, MAX_STEPS_PER_CALL // self.steps_per_tick)) > 0:
            self._decimator.discard_before(
                count_samples_before(span_s[0], self.rate_hz) - self._radius
            )
            self._decimator.append_steps(self.integrate_ticks(count))
            for pickup in self.pickups.values():
                pickup.update_pulses()
        channels, marks = {}, []
        for name in self.context.channels:
            channel, clipping_marks = self._sample_channel(name, span_s)
            name += self.context.channel_suffix
            channels[name], gaps = apply_dropouts(name, channel, span_s, self.context.faults)
            marks += clipping_marks + gaps
        self.shaft.discard_before(span_s[1])
        return channels, list(dict.fromkeys(marks))

    def _sample_channel(self, name: str, span_s: tuple[float, float]) -> tuple[Channel, list[Mark]]:
        """Return one channel as its sensor records it, and its clipping marks."""
        if name in self.pickups:
            return Edges(self.pickups[name].get_edges(*span_s)), []
        pickup = self.pickups.get(name.removesuffix("_voltage"))
        spec = self.context.channels[name]
        rate_hz = self.voltage_rate_hz if pickup else self.rate_hz / spec.rate_divisor
        samples = range(*(count_samples_before(time_s, rate_hz) for time_s in span_s))
        if pickup:
            values = pickup.compute_voltage(samples, rate_hz)
        else:
            values = self._decimator.get_samples(self.signals.index(name), samples, spec)
        return self._sensors[name].record(values, samples.start, rate_hz, self.context.faults)
