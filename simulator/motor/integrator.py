"""The motor's integrator: runs the electrical kernel, and applies its forces to the bearing."""

import itertools
import math

import numpy as np

from evrig_core.arrays import Float32Array, Float64Array
from evrig_core.errors import InputError
from simulator.compilation import build_mode_filters, create_record
from simulator.integrator import SimulationContext
from simulator.motor import kernel, parameters
from simulator.motor.parameters import (
    CURRENTS,
    ELECTRICAL_CHANNELS,
    VOLTAGES,
    ElectricalFault,
    MotorParameters,
)
from simulator.motor.specimen import MU_0, MotorSpecimen
from simulator.wheel.integrator import WheelIntegrator

STATOR_MODE_DAMPING = 0.05
DEFAULT_OFFSET_A, DEFAULT_ECCENTRICITY = 3.0, 0.3


class MotorIntegrator(WheelIntegrator[MotorParameters]):
    """Integrates the motor at an imposed speed, and the bearing if its channels are recorded."""

    def __init__(self, params: MotorParameters, context: SimulationContext) -> None:
        self.motor = motor = MotorSpecimen(params, context.create_scatter("motor"))
        self.magnetic_stiffness_n_m = motor.magnetic_stiffness_n_m
        super().__init__(params, context, [n for n in ELECTRICAL_CHANNELS if n in context.channels])
        # The two extra rows of the output take the signals not recorded, and the stator mode.
        count, names = len(self.signals), [*self.signals, *ELECTRICAL_CHANNELS]
        rows = [min(names.index(name), count) for name in ELECTRICAL_CHANNELS]
        self._rows = tuple(np.array([*rows, count + 1], np.uint64))
        self._noise_generator = context.create_rng("current sensors").bit_generator
        tooth_n_per_t2 = motor.gap_area_m2 / params.slots / (2 * MU_0)
        self.motor_constants = create_record(
            step_s=self.step_s,
            period_s=1 / params.inverter_hz,
            is_switching=params.pwm,
            has_vibration="vibration" in self.signals,
            has_phase_signals=any(name in self.signals for name in CURRENTS + VOLTAGES),
            has_torque_or_fault_current="torque" in self.signals or "fault_current" in self.signals,
            dc_link_v=params.dc_link_v,
            dead_time_duty=params.dead_time_us * 1e-6 * params.inverter_hz,
            pole_pairs=params.pole_pairs,
            resistance=motor.resistance_ohm,
            inductance=motor.inductance_h,
            nominal_resistance=params.resistance_ohm,
            nominal_inductance=params.inductance_mh / 1e3,
            nominal_flux=params.flux_wb,
            torque_constant=params.torque_constant_nm_a,
            bandwidth=math.tau * params.current_loop_hz,
            max_voltage=params.dc_link_v / math.sqrt(3),
            max_current=params.rated_current_a,
            sensor_noise_a=ELECTRICAL_CHANNELS["current_a"].noise * params.sensor_noise,
            tooth_t_per_a=MU_0 * params.turns_per_coil / motor.gap_m,
            **build_mode_filters(
                np.array([motor.mode_rad_s * self.step_s]),
                np.array([STATOR_MODE_DAMPING]),
                np.array([motor.mode_kg / tooth_n_per_t2]),
            ),
            # `_configure_faults` sets these. Rows of `is_open`: upper switch, lower switch, phase.
            has_circuit_fault=0,
            is_open=np.zeros((3, 3)),
            **dict.fromkeys(["sensor_gains", "sensor_offsets", "short_fractions"], np.zeros(3)),
            **dict.fromkeys(["loop_resistances", "loop_inductances"], np.zeros(3)),
        )
        self.motor_state = create_record(
            **dict.fromkeys(["current", "fault_vector", "flux", "integral"], 0j),
            **dict.fromkeys(
                ["command", "next_command", "command_integral", "reference", "lead"], 0j
            ),
            **dict.fromkeys(["duties", "on_times_s", "loop_currents"], np.zeros(3)),
            period_time_s=0,
            energy_j=0,  # taken from the DC link
            modes=np.zeros((2, 1)),
        )
        self._configure_faults([], self.shaft.angles[0])

    def _configure_faults(self, faults: list[ElectricalFault], angle: float) -> None:
        """Set the kernel's constants and table for the active `faults`, at the rotor `angle`."""
        params, motor, fields = self.params, self.motor, self.motor_constants[0]
        strengths, static_m, dynamic_m = motor.air_gap
        fields["sensor_gains"], fields["sensor_offsets"] = (
            motor.sensor_gains,
            motor.sensor_offsets_a,
        )
        fields["is_open"] = fields["short_fractions"] = 0
        for fault in faults:
            phase = "abc".index(getattr(fault, "phase", "a"))
            match fault:
                case parameters.OpenPhase():
                    fields["is_open"][2, phase] = 1
                case parameters.OpenSwitch():
                    fields["is_open"][int(fault.side == "lower"), phase] = 1
                case parameters.CurrentSensor():
                    is_default = fault.model_fields_set.isdisjoint({"offset_a", "gain"})
                    fields["sensor_gains"][phase] *= fault.gain
                    fields["sensor_offsets"][phase] += (
                        fault.offset_a + is_default * DEFAULT_OFFSET_A
                    )
                case parameters.InterTurn():
                    self._configure_short(fault, phase)
                case parameters.Demagnetisation():
                    is_affected = np.arange(strengths.size) < fault.magnets
                    strengths = strengths * (1 - fault.fraction * is_affected)
                case parameters.Eccentricity():
                    is_default = fault.model_fields_set.isdisjoint({"static_mm", "dynamic_mm"})
                    default_mm = is_default * DEFAULT_ECCENTRICITY * params.air_gap_mm
                    dynamic_m += (fault.dynamic_mm + default_mm) / 1e3
                    static_m += (
                        fault.static_mm / 1e3 * np.exp(1j * math.radians(fault.position_deg))
                    )
        if abs(static_m) + abs(dynamic_m) >= params.air_gap_mm / 1e3:
            raise InputError(f"eccentricity: the offsets close air_gap_mm, {params.air_gap_mm:g}")
        fields["has_circuit_fault"] = fields["is_open"].any() or fields["short_fractions"].any()
        air_gap = motor.air_gap._replace(
            magnet_strengths=strengths, static_m=static_m, dynamic_m=dynamic_m
        )
        self._table, self._pull_n = motor.tabulate_field(air_gap), motor.compute_pull_n(air_gap)
        state, self._active_faults = self.motor_state[0], faults
        state["flux"] = kernel.interpolate_table(self._table, angle % math.tau, 0)
        state["loop_currents"] *= fields["short_fractions"] > 0
        state["fault_vector"] *= fields["short_fractions"].any()

    def _configure_short(self, fault: parameters.InterTurn, phase: int) -> None:
        """Set the constants of the loop that the shorted turns form."""
        motor, fields, coil_count = self.motor, self.motor_constants[0], self.params.slots / 3
        if fields["short_fractions"][phase]:
            raise InputError(f"inter_turn: phase {fault.phase} can have only one short at a time")
        fraction = fault.turns / (coil_count * self.params.turns_per_coil)
        winding_ohm = fraction * motor.resistance_ohm * (1 - 2 * fraction / 3)
        fields["short_fractions"][phase] = fraction
        fields["loop_resistances"][phase] = fault.resistance_ohm + winding_ohm
        fields["loop_inductances"][phase] = fraction**2 * motor.inductance_h * (coil_count - 2 / 3)

    def integrate_signals(self, times_s: Float64Array) -> Float32Array:
        speeds, tick_count = self.advance_shaft(times_s), times_s.size - 1
        angles = self.shaft.angles[-times_s.size :]
        torques_nm = np.full(tick_count, self.evaluate_setpoint("torque_nm", times_s[:-1]), float)
        shape = (tick_count, math.ceil(self.tick_s * self.params.inverter_hz) + 1, 1)
        draws = self._noise_generator.random_raw(shape).view(np.int16)
        output = np.empty((len(self.signals) + 2, tick_count * self.steps_per_tick), np.float32)
        pull_n = np.empty((2, tick_count), complex)  # at the start and the end of each tick
        faults = self.context.faults.select_by_type(ElectricalFault)
        changes = np.searchsorted(times_s[:-1], [*(f.start_s, f.stop_s) for f in faults]).tolist()
        for start, stop in itertools.pairwise(sorted({0, tick_count, *changes})):
            active = [fault.spec for fault in faults if fault.is_active(times_s[start])]
            if active != self._active_faults:
                self._configure_faults(active, angles[start])
            kernel.integrate_ticks(
                self.motor_constants,
                self.motor_state,
                self._table,
                angles[start : stop + 1],
                torques_nm[start:stop],
                draws[start:stop],
                start * self.steps_per_tick,
                self._rows,
                output,
            )
            if "vibration" in self.signals:
                pull = self._pull_n[0] + self._pull_n[1] * np.exp(1j * angles[start : stop + 1])
                pull_n[:, start:stop] = pull[:-1], pull[1:]
        self.integrate_rig(times_s, speeds, pull_n, output)
        if "vibration" in self.signals:
            output[0] += output[-1]
        return output[:-2]
