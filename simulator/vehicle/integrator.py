"""The vehicle's integrator: runs the motors and the range extender, and merges their signals."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from evrig_core.arrays import Float64Array
from evrig_core.intervals import TIME_TOLERANCE_S, Ramp
from recordings.channels import Channel, Mark, Sampled, count_samples_before
from recordings.faults import FaultSpan
from recordings.nameplate.vehicle import LOCATIONS
from recordings.recording import Recording, join
from simulator.engine.bench import Engine
from simulator.faults import ChannelFault, FaultList
from simulator.integrator import Integrator, SimulationContext
from simulator.motor.bench import Motor
from simulator.motor.integrator import MotorIntegrator
from simulator.motor.parameters import MotorParameters
from simulator.profiles import Setpoint
from simulator.sensors.sampling import apply_dropouts
from simulator.vehicle import dynamics, parameters
from simulator.vehicle.range_extender import CONTROL_PERIOD_S, EnergyManager, StartStopEngine

RADIUS_SCATTER_PERCENT = 0.3
SHOCK_REFERENCE_RAD_S = 47.0  # `shock_n` applies at this speed, about 450 rpm


class QuarterCar(MotorIntegrator):
    """A motor under a quarter of the body, on one track of the road."""

    def __init__(
        self,
        params: MotorParameters,
        context: SimulationContext,
        sprung_kg: float,
        road_m: Float64Array,
    ) -> None:
        self.sprung_kg, self._road_m = sprung_kg, road_m
        super().__init__(params, context)
        self._initial_height_m = self._get_heights_m(np.array([self.start_s]))

    def _get_heights_m(self, times_s: Float64Array) -> Any:
        return dynamics.interpolate_road(
            self._road_m, self.evaluate_setpoint("distance_m", times_s)
        )

    def compute_rotor_forces_n(self, times_s: Float64Array, speeds: Float64Array) -> Any:
        road_n = self.params.rotor_n_m * (self._initial_height_m - self._get_heights_m(times_s))
        unbalance_n = super().compute_rotor_forces_n(times_s, speeds)
        return road_n if unbalance_n is None else road_n + unbalance_n

    def get_shock_n(self, speed: float) -> float:
        return self.params.shock_n * speed / SHOCK_REFERENCE_RAD_S


class VehicleIntegrator:
    """Steps its parts together, and runs the energy manager at each multiple of its period."""

    def __init__(
        self,
        params: parameters.VehicleParameters,
        context: SimulationContext,
        cycle: dynamics.DriveCycle,
        motor: Motor,
        engine: Engine,
    ) -> None:
        self.context, motor_params = context, motor.parameters
        factors = context.create_scatter("tyres").draw_factor(RADIUS_SCATTER_PERCENT, 4)
        radii_m = motor_params.tyre_radius_m * factors
        self.driving = dynamics.Driving(
            params, cycle, context.setpoints, radii_m, motor_params.rotor_kg
        )
        road_m = dynamics.generate_road(params, context.create_rng("road"))
        sprung_kg = params.mass_kg / 4 - motor_params.stator_kg - motor_params.rotor_kg
        self.wheels = []
        for index, location in enumerate(LOCATIONS):
            names = ("rpm", "torque_nm", "load_n", "distance_m")
            commands = {name: dynamics.WheelCommand(self.driving, name, index) for name in names}
            channels = {
                n: s
                for n, s in parameters.WHEEL_CHANNELS.items()
                if f"{n}_{location}" in context.channels
            }
            part = self._create_context(location, channels, commands, motor.oversampling)
            part = part._replace(channel_suffix=f"_{location}")
            self.wheels.append(QuarterCar(motor_params, part, sprung_kg, road_m[index % 2]))
        initial = engine.parameters.model_dump(include=set(engine.Setpoints.model_fields))
        setpoints: dict[str, Setpoint] = {
            n: Ramp(-math.inf, -math.inf, x, x) for n, x in initial.items()
        }
        self.manager = EnergyManager(params, setpoints, engine.nominal.size_ratio)
        channels = {
            n: s
            for n, s in parameters.ENGINE_CHANNELS.items()
            if n in (*context.channels, "generator_torque")
        }
        part = self._create_context("engine", channels, setpoints, engine.oversampling)
        self.engine = StartStopEngine(engine.parameters, part, engine.nominal.total_inertia)
        self._parts: dict[str, Integrator[Any]] = dict(zip(LOCATIONS, self.wheels, strict=True))
        self._parts["engine"] = self.engine
        self._period_count, self._energies_j = 0, np.zeros(2)

    @property
    def integrated_s(self) -> float:
        """The time up to which the furthest part has been integrated [s]."""
        return max(part.integrated_s for part in self._parts.values())

    def _create_context(
        self,
        name: str,
        channels: Mapping[str, Any],
        setpoints: Mapping[str, Setpoint],
        oversampling: int,
    ) -> SimulationContext:
        """Return the context of one part, which has its own random streams."""
        create_scatter = partial(_open_stream, self.context.create_scatter, name)
        create_rng = partial(_open_stream, self.context.create_rng, name)
        return SimulationContext(
            channels, setpoints, FaultList(), oversampling, create_scatter, create_rng
        )

    def record_channels(self, span_s: tuple[float, float]) -> tuple[dict[str, Channel], list[Mark]]:
        """Return the channels and the data-quality marks of the next interval."""
        for name, part in self._parts.items():
            part.context.faults[:] = [
                fault
                for fault in self.context.faults
                if isinstance(fault.spec, ChannelFault)
                or getattr(fault.spec, "location", "engine") == name
            ]
        (start_s, stop_s), blocks = span_s, []
        while True:
            control_s = self._period_count * CONTROL_PERIOD_S
            blocks.append(self._record_block((start_s, min(control_s, stop_s))))
            if control_s > stop_s + TIME_TOLERANCE_S:
                break
            self._run_manager(start_s := control_s)
        recording = join([block for block in blocks if block.seconds > 0] or blocks[:1])
        return dict(recording.channels), list(recording.marks)

    def _run_manager(self, time_s: float) -> None:
        """Pass the energy of the last period to the manager. The settling time does not count."""
        motors_j = sum(wheel.motor_state["energy_j"].item() for wheel in self.wheels)
        energies_j = np.array([motors_j, self.engine.energy_j])
        motors_w, generator_w = (energies_j - self._energies_j) / CONTROL_PERIOD_S * (time_s > 0)
        self.manager.update_state(time_s, motors_w, generator_w)
        self._period_count, self._energies_j = self._period_count + 1, energies_j

    def _record_block(self, span_s: tuple[float, float]) -> Recording:
        """Record an interval within one control period."""
        self.driving.cache.clear()
        channels, marks = dict[str, Channel](), list[Mark]()
        for part in self._parts.values():
            part_channels, part_marks = part.record_channels(span_s)
            channels |= part_channels
            marks += part_marks
        rate_hz, manager = parameters.STATE_RATE_HZ, self.manager
        first, stop = (count_samples_before(time_s, rate_hz) for time_s in span_s)
        states = {
            "vehicle_speed": 3.6 * self.driving.cycle.evaluate(np.arange(first, stop) / rate_hz)[1],
            "state_of_charge": manager.state_of_charge,
            "battery_power": manager.battery_w,
            "generator_power": manager.generator_w,
        }
        for name in states.keys() & self.context.channels:
            values = np.full(stop - first, states[name], np.float32)
            channel = Sampled(
                values, rate_hz, self.context.channels[name].unit or "", first / rate_hz
            )
            channels[name], gaps = apply_dropouts(name, channel, span_s, self.context.faults)
            marks += gaps
        marks = [mark for mark in marks if mark.channel in (None, *self.context.channels)]
        selected = {name: channels[name] for name in self.context.channels}
        return Recording(selected, marks=tuple(marks), span_s=span_s)

    def collect_fault_spans(self, start_s: float, stop_s: float) -> list[FaultSpan]:
        """Return the intervals in which the parts' faults were active."""
        spans = [*part.collect_fault_spans(start_s, stop_s) for part in self._parts.values()]
        return list(dict.fromkeys(spans))


def _open_stream(create: Any, part_name: str, stream_name: str) -> Any:
    return create(f"{part_name} {stream_name}")
