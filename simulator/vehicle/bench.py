"""The vehicle as a Bench."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from evrig_core.errors import InputError, add_error_context
from evrig_core.intervals import Ramp
from evrig_core.units import STANDARD_GRAVITY_M_S2
from recordings.nameplate.vehicle import LOCATIONS
from simulator.base import SimulatedBench
from simulator.engine.bench import Engine
from simulator.faults import ChannelFault, TimedFault
from simulator.motor.bench import Motor
from simulator.motor.parameters import CURRENTS, VOLTAGES
from simulator.vehicle import parameters
from simulator.vehicle.dynamics import DriveCycle, Driving
lazy from simulator.integrator import SimulationContext
lazy from simulator.vehicle.integrator import VehicleIntegrator

SHARED_KEYS = {
    "ideal",
    "scatter",
    "random_start",
    "sensor_noise",
    "sensor_range",
    "sensor_bits",
    "timer_hz",
}
CONTROLLED_KEYS = {
    "rpm",
    "torque_nm",
    "load_n",
    "road_roughness",
    "manifold_bar",
    "fuel",
    "profile",
}
_WHEEL_SIGNALS = ("vibration", "tacho", *CURRENTS, *VOLTAGES, "rotor_angle")
_ENGINE_SIGNALS = ("crank", "cam", "fuel_command", "generator_torque", "manifold_pressure")


class Vehicle(SimulatedBench[parameters.VehicleParameters]):
    """A car with four in-wheel motors and a range extender, which follows a drive cycle.

    Parameters
    ----------
    parameters, seed, unit, run, channels, **keys
        See `SimulatedBench`. docs/parameters.md lists the parameters, faults and channels.

    Examples
    --------
    >>> vehicle = Vehicle({"cycle_start_s": 1200}, channels=["vibration_rear_right"])
    >>> vehicle.inject({"kind": "outer", "location": "rear_right", "width_mm": 0.5})
    >>> vehicle.duration_s, vehicle.read(0.1).truth.label
    (600.0, 'outer')
    """

    MACHINE = "vehicle"
    Parameters = parameters.VehicleParameters
    Setpoints = parameters.VehicleSetpoints
    FAULTS = parameters.FAULTS
    CHANNELS = parameters.CHANNELS
    DEFAULT = WIRED = (
        *(f"{name}_{location}" for name in _WHEEL_SIGNALS for location in LOCATIONS),
        *_ENGINE_SIGNALS,
        "vehicle_speed",
        "state_of_charge",
    )

    def _select_oversampling(self) -> int:
        params = self.parameters
        self._cycle = DriveCycle(params.drive_cycle, params.cycle_start_s)
        self.duration_s = float(self._cycle.times_s[-1])
        shared = params.model_dump(include=SHARED_KEYS) | {"speed_wander": 0}
        for part in ("motor", "engine"):
            if keys := sorted(CONTROLLED_KEYS & getattr(params, part).keys()):
                raise InputError(f"{part}: {keys[0]} follows from the vehicle, and cannot be set")
        with add_error_context("engine"):
            keys_of_engine = shared | {"settle_s": 0, "load_step_nm": 0, "manifold_bar": 1}
            self.engine = Engine(keys_of_engine | params.engine)
        with add_error_context("motor"):
            timing = params.model_dump(
                include={"rate_hz", "settle_s", "step_us", "edge_jitter_deg"}
            )
            keys_of_motor = {**parameters.MOTOR_DEFAULTS, **shared, **timing, **params.motor}
            self.motor = Motor(keys_of_motor)
            rotor_kg = self.motor.parameters.rotor_kg
            if params.mass_kg / 4 <= 2 * (rotor_kg + self.motor.parameters.stator_kg):
                raise InputError("rotor_kg, stator_kg: the wheels exceed half of mass_kg")
            load_n = (params.mass_kg / 4 - rotor_kg) * STANDARD_GRAVITY_M_S2
            # The top speed selects the step.
            rpm = self._compute_commands({})["rpm"].max()
            self.motor = Motor(
                keys_of_motor | {"rpm": rpm, "torque_nm": 0, "load_n": load_n, "road_roughness": 0}
            )
        return 1

    def _compute_commands(self, setpoints: Mapping[str, float]) -> dict[str, Any]:
        """Return the motors' commands over the whole cycle, at constant `setpoints`."""
        values = {name: setpoints.get(name, 0) for name in self.Setpoints.model_fields}
        constants = {name: Ramp(0, 0, value, value) for name, value in values.items()}
        knots_s, motor = self._cycle.times_s, self.motor.parameters
        times_s = np.interp(
            np.arange(0, knots_s.size - 0.9, 0.25), np.arange(knots_s.size), knots_s
        )
        driving = Driving(
            self.parameters, self._cycle, constants, np.full(4, motor.tyre_radius_m), motor.rotor_kg
        )
        return driving.compute_commands(times_s[times_s >= 0])

    def _check_setpoints(self, setpoints: Mapping[str, float]) -> None:
        commands = self._compute_commands(setpoints)
        with add_error_context(f"drive_cycle at {setpoints}"):
            self.motor.check(
                {name: abs(commands[name]).max() for name in ("rpm", "torque_nm", "load_n")}
            )

    def _check_fault(self, fault: TimedFault) -> None:
        if not isinstance(fault, ChannelFault):
            part = self.engine if getattr(fault, "location", "engine") == "engine" else self.motor
            part._check_fault(fault)

    def describe_machine(self) -> dict[str, Any]:
        motor = self.motor.nameplate.model_dump(
            include={"bearing", "rotating_ring", "pulses_per_turn"}
        )
        engine = self.engine.describe_machine() | {
            "channel": None,
            "cam": self._find_recorded("cam"),
        }
        return {**motor, **self.motor.parameters.nameplate_keys, **engine, "locations": LOCATIONS}

    def _create_integrator(self, context: SimulationContext) -> VehicleIntegrator:
        return VehicleIntegrator(self.parameters, context, self._cycle, self.motor, self.engine)
