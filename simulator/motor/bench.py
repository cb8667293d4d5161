"""The motor as a Bench."""

import math
from collections.abc import Mapping
from typing import Any

from evrig_core.errors import InputError
from evrig_core.units import RAD_S_PER_RPM
from simulator.faults import TimedFault
from simulator.motor import parameters
from simulator.motor.parameters import CURRENTS, VOLTAGES
from simulator.wheel.bench import BearingRig
lazy from simulator.integrator import SimulationContext
lazy from simulator.motor.integrator import MotorIntegrator

MIN_PWM_RATIO = 12  # PWM periods per electrical period


class Motor(BearingRig[parameters.MotorParameters]):
    """An in-wheel permanent-magnet motor under field-oriented control, on its bearing.

    Parameters
    ----------
    parameters, seed, unit, run, channels, **keys
        See `SimulatedBench`. docs/parameters.md lists the parameters, faults and channels.

    Examples
    --------
    >>> motor = Motor({"rpm": 450, "torque_nm": 100}, seed=1)
    >>> motor.inject({"kind": "open_phase", "phase": "b"})
    >>> recording = motor.read(0.5)
    >>> round(recording["current_b"].values.std()), recording.truth.label
    (0, 'open_phase')
    """

    MACHINE = "motor"
    Parameters = parameters.MotorParameters
    Setpoints = parameters.MotorSetpoints
    FAULTS = parameters.FAULTS
    CHANNELS = parameters.CHANNELS
    DEFAULT = ("vibration", *CURRENTS, *VOLTAGES, "rotor_angle", "torque", "tacho")
    WIRED = ("vibration", *CURRENTS, *VOLTAGES, "tacho_voltage")
    SWITCHABLE_FAULTS = tuple({"kind": "open_phase", "phase": phase} for phase in "abc")

    def _select_oversampling(self) -> int:
        params = self.parameters
        if params.pwm or not params.step_us or self._has_bearing:
            return super()._select_oversampling()
        # Without ripple or vibration, a step can be as long as a PWM period.
        return self._count_steps_per_sample(params.step_us * 1e-6, 1 / params.inverter_hz)

    def _get_max_step_s(self) -> float:
        params = self.parameters
        return min(0.5 / params.inverter_hz, 0.2 / params.stator_mode_hz)

    def _check_setpoints(self, setpoints: Mapping[str, float]) -> None:
        super()._check_setpoints(setpoints)
        params, rpm = self.parameters, setpoints.get("rpm", 0)
        if abs(torque_nm := setpoints.get("torque_nm", 0)) > params.torque_limit_nm:
            raise InputError(
                f"torque_nm: {torque_nm:g} exceeds torque_limit_nm, {params.torque_limit_nm:g}"
            )
        electrical_rad_s = params.pole_pairs * rpm * RAD_S_PER_RPM
        if MIN_PWM_RATIO * electrical_rad_s > math.tau * params.inverter_hz:
            raise InputError(
                f"rpm: {rpm:g} leaves under {MIN_PWM_RATIO} periods of inverter_hz per electrical "
                "period"
            )
        min_flux_wb = params.flux_wb - params.inductance_mh / 1e3 * params.rated_current_a
        if min_flux_wb * electrical_rad_s > 0.9 * params.dc_link_v / math.sqrt(3):
            raise InputError(f"rpm: {rpm:g} is beyond the field-weakening range of dc_link_v")

    def _check_fault(self, fault: TimedFault) -> None:
        super()._check_fault(fault)
        params = self.parameters
        match fault:
            case parameters.InterTurn() if fault.turns > params.turns_per_coil:
                raise InputError(
                    f"turns: a coil has only {params.turns_per_coil}, got {fault.turns}"
                )
            case parameters.Demagnetisation() if fault.magnets > 2 * params.pole_pairs:
                raise InputError(
                    f"magnets: the rotor has only {2 * params.pole_pairs}, got {fault.magnets}"
                )
            case parameters.Eccentricity() if (
                fault.static_mm + fault.dynamic_mm > 0.8 * params.air_gap_mm
            ):
                raise InputError("static_mm, dynamic_mm: their sum is at most 80 % of air_gap_mm")

    def describe_machine(self) -> dict[str, Any]:
        channels = {
            name: self._find_recorded(name) for name in (*CURRENTS, *VOLTAGES, "rotor_angle")
        }
        return super().describe_machine() | self.parameters.nameplate_keys | channels

    def _create_integrator(self, context: SimulationContext) -> MotorIntegrator:
        return MotorIntegrator(self.parameters, context)
