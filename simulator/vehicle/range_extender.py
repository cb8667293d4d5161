"""The battery, the range extender's operating strategy, and an engine that starts and stops."""

import itertools
import math

import numpy as np

from evrig_core.arrays import Float32Array, Float64Array
from evrig_core.errors import InputError
from evrig_core.units import RAD_S_PER_RPM
from simulator.engine.integrator import EngineIntegrator
from simulator.profiles import Profile, Setpoint
from simulator.vehicle.parameters import VehicleParameters

CONTROL_PERIOD_S = 1.0
COMMAND_DELAY_S = 0.05  # longer than the engine is integrated ahead of the samples
START_CHARGE, TARGET_CHARGE, STOP_CHARGE = 0.22, 0.25, 0.28
MIN_ON_S, MIN_OFF_S = 60.0, 30.0
CHARGE_GAIN_W, DEMAND_LAG_S, SLEW_W_S = 200e3, 20.0, 5e3
# The operating line of the default engine, between two points near its best efficiency.
LINE_W, LINE_RPM, LINE_BAR = (11.5e3, 31.7e3), (1500, 3000), (0.8, 1.0)
CRANKING_RPM, CRANKING_S, STOPPING_S, CLOSED_THROTTLE_BAR = 1000, 0.5, 1.5, 0.3
MIN_DYNAMIC_RAD_S = 500 * RAD_S_PER_RPM


class StartStopEngine(EngineIntegrator):
    """An engine that can stand still. Below 500 rpm the generator imposes the crank angle."""

    energy_j = 0.0  # mechanical work on the generator
    _is_dynamic = False

    def integrate_signals(self, times_s: Float64Array) -> Float32Array:
        is_dynamic = self.compute_set_speeds(times_s[:-1]) > MIN_DYNAMIC_RAD_S
        changes = np.flatnonzero(np.diff(is_dynamic)) + 1
        outputs = []
        for start, stop in itertools.pairwise([0, *changes, is_dynamic.size]):
            section_s = times_s[start : stop + 1]
            if is_dynamic[start]:
                if not self._is_dynamic:
                    self.initialise_state(section_s[0])
                outputs.append(super().integrate_signals(section_s))
            else:
                outputs.append(self._impose_speed(section_s))
            self._is_dynamic = is_dynamic[start]
        output = np.concatenate(outputs, axis=1)
        power_w = (
            output[self.signals.index("generator_torque")] * self.shaft.speeds[-times_s.size : -1]
        )
        # A sequential sum does not depend on how the steps are divided between calls.
        self.energy_j = np.cumsum(np.r_[self.energy_j, power_w * self.step_s])[-1]
        return output

    def _impose_speed(self, times_s: Float64Array) -> Float32Array:
        """Turn the shaft at the set speed, without gas forces."""
        output = np.zeros((len(self.signals), times_s.size - 1), np.float32)
        values = {"crank_speed": self.advance_shaft(times_s)[:-1], "manifold_pressure": 1.0}
        for name in values.keys() & self.signals:
            output[self.signals.index(name)] = values[name]
        return output


class EnergyManager:
    """Integrates the battery's charge, and commands the range extender through `setpoints`."""

    def __init__(
        self, params: VehicleParameters, setpoints: dict[str, Setpoint], size_ratio: float
    ) -> None:
        self.params, self._setpoints, self._size_ratio = params, setpoints, size_ratio
        self.state_of_charge, self.battery_w, self.generator_w = params.state_of_charge, 0.0, 0.0
        self._demand_w = self._command_w = 0.0
        self._is_on, self._switch_s = False, -math.inf
        for name, value in (("rpm", 0), ("fuel", 0), ("manifold_bar", CLOSED_THROTTLE_BAR)):
            setpoints[name] = Profile(np.array([-math.inf]), np.array([float(value)]))

    def update_state(self, time_s: float, motors_w: float, generator_shaft_w: float) -> None:
        """Account for one control period that ends at `time_s`, given its mean powers."""
        params, efficiency = self.params, self.params.generator_efficiency
        self.generator_w = generator_shaft_w * (
            efficiency if generator_shaft_w > 0 else 1 / efficiency
        )
        self.battery_w = motors_w - self.generator_w
        discriminant = params.battery_v**2 - 4 * params.battery_ohm * self.battery_w
        current_a = 2 * self.battery_w / (params.battery_v + math.sqrt(max(discriminant, 0)))
        used = current_a * params.battery_v * CONTROL_PERIOD_S / (params.battery_kwh * 3.6e6)
        if discriminant < 0 or used >= self.state_of_charge:
            raise InputError(
                f"the battery cannot supply the drive cycle at {time_s:g} s: increase battery_kwh "
                "or state_of_charge, or reduce battery_ohm"
            )
        self.state_of_charge = min(self.state_of_charge - used, 1.0)  # the brakes take the rest
        self._demand_w += CONTROL_PERIOD_S / DEMAND_LAG_S * (motors_w - self._demand_w)
        self._command_engine(time_s)

    def _command_engine(self, time_s: float) -> None:
        """Start, stop or move the engine along its operating line."""
        elapsed_s, charge = time_s - self._switch_s, self.state_of_charge
        if not self._is_on and charge < START_CHARGE and elapsed_s >= MIN_OFF_S:
            self._is_on, self._switch_s, self._command_w = True, time_s, LINE_W[0]
            self._move_setpoints(time_s, CRANKING_S, rpm=CRANKING_RPM)
        elif self._is_on and charge > STOP_CHARGE and elapsed_s >= MIN_ON_S:
            self._is_on, self._switch_s = False, time_s
            self._move_setpoints(time_s, 0, fuel=0, manifold_bar=CLOSED_THROTTLE_BAR)
            self._move_setpoints(time_s, STOPPING_S, rpm=0)
        elif self._is_on and elapsed_s >= CRANKING_S:
            target_w = (
                self._demand_w + CHARGE_GAIN_W * (TARGET_CHARGE - charge)
            ) / self._size_ratio
            max_step_w = SLEW_W_S * CONTROL_PERIOD_S
            self._command_w += np.clip(
                np.clip(target_w, *LINE_W) - self._command_w, -max_step_w, max_step_w
            )
            rpm, bar = (
                float(np.interp(self._command_w, LINE_W, line)) for line in (LINE_RPM, LINE_BAR)
            )
            self._move_setpoints(time_s, 0, fuel=1)
            self._move_setpoints(time_s, CONTROL_PERIOD_S, rpm=rpm, manifold_bar=bar)

    def _move_setpoints(self, time_s: float, duration_s: float, **values: float) -> None:
        """Append a ramp to each set-point, from `COMMAND_DELAY_S` after `time_s`."""
        times_s = time_s + np.array([0, COMMAND_DELAY_S, COMMAND_DELAY_S + duration_s])
        for name, value in values.items():
            current = self._setpoints[name].evaluate(times_s[:2])
            self._setpoints[name] = Profile(times_s, np.r_[current, value])
