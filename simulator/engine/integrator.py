"""The engine's integrator: initialises the kernel, and sets up each charge before it fires."""

import functools
import math
import operator
from typing import Any

import numpy as np

from evrig_core.arrays import Float32Array, Float64Array
from evrig_core.errors import InputError
from evrig_core.units import RAD_S_PER_RPM
from recordings.faults import Fault, FaultSpan
from simulator.compilation import build_mode_filters, create_record
from simulator.engine import channels, kernel
from simulator.engine.parameters import CylinderFault, EngineParameters
from simulator.engine.specimen import PASCAL_PER_BAR, EngineSpecimen, draw_teeth, estimate_torque_nm
from simulator.faults import FaultList, InjectedFault
from simulator.integrator import Integrator, SimulationContext
from simulator.random import RandomEvents
from simulator.sensors.pulses import Teeth

CHARGE_LEAD = math.radians(270)  # a charge is set up this angle before its firing top dead centre
TRAPPING_ANGLE = math.radians(-140)
MAX_TOOTH_WIDTH = math.radians(2.5)
FUEL_COMMANDS = tuple(f"fuel_command_{number}" for number in range(1, 7))
INPUT_SETPOINTS = frozendict(
    {
        kernel.MANIFOLD: "manifold_bar",
        kernel.ELECTRICAL_LOAD: "electrical_load_nm",
        kernel.FUEL: "fuel",
        kernel.GENERATOR_FRACTION: "generator",
    }
)
# Fields of the kernel's record that it sets itself, with one value per cylinder.
CYLINDER_FIELDS = (
    "tdc intake_pa trapped_kg heat_j_kg burn_start progress_per_rad leak_m2 angle sine cosine "
    "secant displacement ds_dphi d2s_dphi2 volume exhaust intake burning cooling leaking"
)


class EngineIntegrator(Integrator[EngineParameters]):
    """Firing n has its top dead centre at n times the firing interval; firing 0 is cylinder 1's."""

    lookahead_s = 0.015  # the extent of a tooth's flux just above the stall speed

    def __init__(
        self, params: EngineParameters, context: SimulationContext, nominal_inertia: float
    ) -> None:
        count = params.cylinders
        kernel_signals = list(channels.list_kernel_signals(count))
        signals = [name for name in context.channels if name in kernel_signals]
        self._fuel_channels = [n for n in ("fuel_command", *FUEL_COMMANDS) if n in context.channels]
        self._has_currents = not context.channels.keys().isdisjoint(channels.GENERATOR_CURRENTS)
        signals += ["generator_angle", "generator_torque"] * self._has_currents
        self._signal_indices = np.array([kernel_signals.index(name) for name in signals], np.intp)
        signals += [*channels.GENERATOR_CURRENTS * self._has_currents, *self._fuel_channels]
        super().__init__(params, context, signals)
        self._firing_interval = 2 * math.tau / count
        scatter, self.voltage_rate_hz = context.create_scatter("engine"), params.voltage_rate_hz
        self.specimen = EngineSpecimen(params, scatter)
        rng = context.create_rng("load")
        self._load_steps = RandomEvents(rng, self.start_s, params.load_steps_per_s)
        self._combustion_rng = context.create_rng("combustion")
        self._order = np.roll(params.firing_order, -params.firing_order.index(1)).tolist()
        self._pending: list[tuple[float, Fault]] = []  # with their top dead centre
        self._spans: list[FaultSpan] = []

        angle = context.create_rng("start").uniform(0, 2 * math.tau) * params.random_start
        self.start_shaft(angle)
        self._add_pickups(draw_teeth(params, scatter))
        self._constants = self._compute_constants(nominal_inertia)
        vector_signals = {
            name: np.zeros(size) for name, size in channels.get_vector_sizes(count).items()
        }
        self._signal_record = create_record(
            **vector_signals, **dict.fromkeys(channels.SCALAR_SIGNALS, 0)
        )
        self.initialise_state(self.start_s)

    def initialise_state(self, time_s: float) -> None:
        """Start the kernel at the shaft's last angle, with a rigid crankshaft and fresh charges."""
        specimen, count, angle = self.specimen, self.params.cylinders, self.shaft.angles[-1]
        speed, manifold_bar, load_nm, fuel, _ = self._compute_inputs(np.array([time_s]))[:, 0]
        braking_nm = estimate_torque_nm(specimen.size_ratio, manifold_bar, fuel)
        initial = {
            "angles": np.full(count + 4, angle),
            "speeds": np.full(count + 4, speed),
            "pressures": np.full(count, manifold_bar * PASCAL_PER_BAR),
            "masses": np.zeros(count),
            "governor": np.array([speed, -load_nm, braking_nm]),
        }
        self.state = create_record(
            **{name: [values, values, 0 * values] for name, values in initial.items()},
            **dict.fromkeys(CYLINDER_FIELDS.split(), np.zeros(count)),
            accelerations=np.zeros(count + 4),
            link_nm=np.zeros(count + 5),  # before each node, and after the last
            per_inertia=1 / specimen.inertias,
            manifold_bar=manifold_bar,
            modes=np.zeros((2, 5)),
            is_running=0,
            **self._constants,
        )
        self._firing = math.floor((angle + CHARGE_LEAD) / self._firing_interval) + 1 - count
        for _ in range(count):
            self._prepare_charge(time_s)

    def _add_pickups(self, tooth_angles: Float64Array) -> None:
        """Add the crank and cam pickups. Tooth faults affect only the crank's."""
        params, pitch, cycle = self.params, self.params.tooth_pitch, 2 * math.tau
        width, jitter = min(pitch / 4, MAX_TOOTH_WIDTH), math.radians(params.edge_jitter_deg)
        gain = params.pickup_v_per_krpm / (1000 * RAD_S_PER_RPM)
        crank = Teeth(tooth_angles, math.tau, pitch, width, jitter, gain)
        self.add_pickup("crank", crank, "crank jitter", self.context.faults)
        width, jitter = math.radians(params.cam_width_deg), math.radians(params.cam_jitter_deg)
        cam = Teeth(np.radians([params.cam_deg]), cycle, cycle, width, jitter)
        self.add_pickup("cam", cam, "cam jitter", FaultList())

    def _compute_constants(self, nominal_inertia: float) -> dict[str, Any]:
        """Return the constant fields of the kernel's record."""
        params, specimen, step_s = self.params, self.specimen, self.step_s
        bandwidth = math.tau * params.governor_hz
        sine, cosine = math.sin(TRAPPING_ANGLE), math.cos(TRAPPING_ANGLE)
        trapping_m = kernel.solve_slider_crank(specimen.radius_m, specimen.rod_m, sine, cosine)[0]
        modes = math.tau * specimen.block_modes_hz * step_s
        damping = np.repeat(params.block_damping, [2, 3])
        modal_masses = np.repeat(params.block_masses, [1, 1, 3])
        positions = np.arange(0.5, params.cylinders) * math.pi / params.cylinders
        piston_signals = (
            channels.list_kernel_signals(params.cylinders).keys() - kernel.SHAFT_SIGNALS
        )
        return dict(
            **vars(specimen),
            step_s=step_s,
            has_piston_signals=not piston_signals.isdisjoint(self.signals),
            trapped_m3=specimen.clearance_m3 + specimen.area_m2 * trapping_m,
            charge_k=params.charge_k,
            unbalanced_kg=params.unbalanced_kg,
            gamma=(params.gamma, 0, 0) if params.gamma else (1.338, -6e-5, 1e-8),
            woschni=params.heat_loss * 3.26 * specimen.bore_m**-0.2,
            wall_k=params.wall_k,
            exhaust_pa=params.exhaust_bar * PASCAL_PER_BAR,
            crankcase_pa=params.crankcase_bar * PASCAL_PER_BAR,
            manifold_weight=-math.expm1(-step_s / params.manifold_lag_s),
            nominal_inertia=nominal_inertia,
            proportional_gain=1.6 * bandwidth * nominal_inertia * specimen.governor_factors[0],
            integral_gain=bandwidth**2 * nominal_inertia * specimen.governor_factors[1],
            limit_nm=params.generator_limit_nm,
            **build_mode_filters(modes, damping, modal_masses),
            mode_shapes=np.cos(np.outer(range(3), positions)),
        )

    def _compute_inputs(self, times_s: Float64Array) -> Float64Array:
        """Return the kernel's `inputs`, with shape (input, time)."""
        inputs = np.empty((1 + len(INPUT_SETPOINTS), times_s.size))
        inputs[kernel.SET_SPEED] = self.compute_set_speeds(times_s)
        for row, name in INPUT_SETPOINTS.items():
            inputs[row] = self.evaluate_setpoint(name, times_s)
        load_steps = self._load_steps.get_latest_values(times_s)
        inputs[kernel.ELECTRICAL_LOAD] += self.params.load_step_nm * load_steps
        trims = [self.evaluate_setpoint(f"fuel_{number}", times_s) for number in self._order]
        inputs[kernel.FUEL] *= functools.reduce(operator.add, trims) / len(trims)
        # The generator holds the speed during the settling time, even if `generator` is 0.
        inputs[kernel.GENERATOR_FRACTION, : times_s.searchsorted(0)] = 1
        return inputs

    def integrate_signals(self, times_s: Float64Array) -> Float32Array:
        inputs, step_count, step = self._compute_inputs(times_s), times_s.size - 1, 0
        output = np.empty((len(self.signals), step_count), np.float32)
        flywheel = np.empty((2, step_count))
        while True:
            step = kernel.integrate_steps(
                self.state,
                self._signal_record,
                inputs,
                step,
                self._firing * self._firing_interval - CHARGE_LEAD,
                self._signal_indices,
                output,
                flywheel,
            )
            if step < 0:
                raise self._create_error(times_s[~step])
            if step == step_count:
                break
            self._prepare_charge(times_s.item(step))
        self.shaft.append_steps(*flywheel)
        self._update_fault_spans()
        self._derive_signals(times_s[:-1], inputs[kernel.FUEL, :-1], output)
        return output

    def _derive_signals(
        self, times_s: Float64Array, mean_fuel: Float64Array, output: Float32Array
    ) -> None:
        """Fill the rows of `output` that the kernel does not compute."""
        if self._has_currents:
            # The current loop is ideal: the current vector is on the negative q axis.
            row, pole_pairs = self._signal_indices.size, self.params.generator_pole_pairs
            amplitude_a = output[row - 1] / (1.5 * pole_pairs * self.params.generator_flux_wb)
            phases = pole_pairs * output[row - 2] - math.tau / 3 * np.arange(3)[:, None]
            output[row : row + 3] = amplitude_a * np.sin(phases)
        for name in self._fuel_channels:
            fuel, setpoint = mean_fuel, name.replace("_command", "")
            if name in FUEL_COMMANDS:
                trim = self.evaluate_setpoint(setpoint, times_s)
                fuel = self.evaluate_setpoint("fuel", times_s) * trim
            output[self.signals.index(name)] = fuel

    def _create_error(self, time_s: float) -> InputError:
        """Return the error for a kernel failure at `time_s`."""
        angles, speeds = (self.state[name][0, kernel.START] for name in ("angles", "speeds"))
        when = f"at {time_s:.2f} s" if time_s >= 0 else "during settle_s"
        if not abs(angles[kernel.FIRST_THROW] - angles[kernel.FLYWHEEL]) < kernel.MAX_TWIST_RAD:
            return InputError(
                f"the crankshaft twist exceeded {kernel.MAX_TWIST_RAD} rad {when}: increase "
                "stiffnesses_nm_rad or dampings_nm_s"
            )
        if speeds[kernel.FLYWHEEL] < kernel.OVERSPEED_RAD_S / 2:
            return InputError(
                f"the engine stalled {when}: increase rpm, reduce the load or the faults, or "
                "restore generator earlier in the coast-down"
            )
        return InputError(
            f"the engine exceeded 10000 rpm {when}: increase generator_limit_nm or generator, or "
            "reduce manifold_bar or fuel"
        )

    def _prepare_charge(self, time_s: float) -> None:
        """Set the charge and the combustion parameters of the next cylinder to fire."""
        number = self._order[self._firing % len(self._order)]
        tdc = self._firing * self._firing_interval
        self._firing += 1
        fuel = self.get_setpoint("fuel", time_s) * self.get_setpoint(f"fuel_{number}", time_s)
        variation = self.specimen.cycle_variation
        heat, start, duration = self._combustion_rng.standard_normal(3).tolist()
        burn, delay_deg = fuel * (1 + 0.015 * variation * heat), 1.5 * variation * start
        leak_mm2 = 0.0
        for fault in self.context.faults.select_by_type(CylinderFault):
            if number != (spec := fault.spec).cylinder and number not in spec.cylinders:
                continue
            tdc_time_s = time_s + CHARGE_LEAD / self.state["governor"].item(kernel.MEASURED_SPEED)
            if not (fault.is_active(tdc_time_s) and _draw_fault_activation(fault)):
                continue
            values = vars(spec)
            burn *= values.get("burn", 1)
            leak_mm2 += values.get("leak_mm2", 0)
            delay_deg += values.get("delay_deg", 0)
            if fuel or "leak_mm2" in values:  # a fuel cut has no combustion faults
                self._pending.append((tdc, Fault(spec.kind, number)))
        kernel.start_charge(
            self.state,
            number - 1,
            tdc,
            burn,
            math.radians(delay_deg),
            math.exp(0.07 * variation * duration),
            leak_mm2 * 1e-6,
        )

    def _update_fault_spans(self) -> None:
        """Convert the faulty firings that have reached top dead centre to spans of one interval."""
        first_angle, last_angle = self.shaft.angles.item(0), self.shaft.angles.item(-1)
        if due := [f for f in dict.fromkeys(self._pending) if first_angle <= f[0] < last_angle]:
            angles, faults = zip(*due, strict=True)
            times_s, speeds = self.shaft.find_crossings(np.array(angles))
            stops_s = times_s + self._firing_interval / speeds
            self._spans += map(FaultSpan, faults, times_s.tolist(), stops_s.tolist(), strict=True)
        self._pending = [item for item in self._pending if item[0] >= last_angle]

    def collect_fault_spans(self, start_s: float, stop_s: float) -> list[FaultSpan]:
        self._spans = [span for span in self._spans if span.stop_s > start_s]
        return [span for span in self._spans if span.start_s < stop_s]


def _draw_fault_activation(fault: InjectedFault[CylinderFault]) -> bool:
    """Count a firing of the fault's cylinders, and return whether the fault affects it."""
    if fault.firing_count % fault.spec.every == 0 and fault.rng.random() < fault.spec.probability:
        fault.remaining_burst_count = fault.spec.burst
    fault.firing_count += 1
    fault.remaining_burst_count -= 1
    return fault.remaining_burst_count >= 0
