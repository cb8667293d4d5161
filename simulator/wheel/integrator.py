"""The wheel's integrator: initialises the kernel, and supplies speed, load, noise and faults."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import expm

from evrig_core.arrays import Float32Array, Float64Array
from evrig_core.errors import InputError
from evrig_core.units import RAD_S_PER_RPM
from simulator.compilation import create_record
from simulator.integrator import Integrator, SimulationContext
from simulator.random import RandomEvents
from simulator.wheel import kernel
from simulator.wheel.parameters import (
    ROAD_CLASS_A_M3,
    CageFault,
    ElementSpall,
    RaceSpall,
    RigParameters,
    Spall,
)
from simulator.wheel.specimen import SURFACES, WAVINESS_ORDERS, WheelSpecimen

BUMP_LENGTH_M, CLICK_DURATION_S = 0.15, 0.3e-3
MAX_RING_OFFSET_M = 0.05
MIN_SHOCK_RAD_S = 0.5  # a slower wheel meets no road shocks
DAMAGE_ONSET = 0.1  # in element diameters; a narrower spall has neither lip nor debris
LOOSENESS_DELAY = math.radians(2)  # rms of the shaft angle by which an impact is late
KERNEL_SIGNALS = ("vibration", "contact_force")
DEFECT_FIELDS = (
    "start_s stop_s first_element stop_element is_spinning is_rotating position exit_side "
    "radius_m pivot_m width_m growth_m_s depth_m onset_m base_lip_m lip_m debris_m"
)
DEFECT_DTYPE = np.dtype([(name, np.float64) for name in DEFECT_FIELDS.split()], align=True)
# The inverter's force lines: electrical order relative to the carrier, and relative amplitude.
SIDEBAND_ORDERS, SIDEBAND_GAINS = np.array([[0, -2, 2, -4, 4], [1, 0.6, 0.6, 0.25, 0.25]])


class WheelIntegrator[P: RigParameters](Integrator[P]):
    """Integrates the bearing and its rig at an imposed shaft speed."""

    steps_per_tick = kernel.STEPS
    magnetic_stiffness_n_m = 0.0  # acts against the contacts
    sprung_kg = math.inf  # the body on the stator's spring and damper

    def __init__(
        self, params: P, context: SimulationContext, extra_signals: Sequence[str] = ()
    ) -> None:
        has_bearing = not context.channels.keys().isdisjoint(KERNEL_SIGNALS)
        states = [name for name in ("speed", "load", "defect_size") if name in context.channels]
        super().__init__(params, context, [*KERNEL_SIGNALS * has_bearing, *states, *extra_signals])
        self.specimen = specimen = WheelSpecimen(params, context.create_scatter("bearing"))
        self._bit_generator = context.create_rng("surface and road").bit_generator
        rng = context.create_rng("shocks")
        self._shock_events = RandomEvents(rng, self.start_s - 1e-9, params.shocks_per_s)
        self._looseness_rng = context.create_rng("looseness")
        self._described_faults: list[Any] = []
        self._defects = np.empty(0, DEFECT_DTYPE)
        self._shocks: list[tuple[int, float, float, float]] = []

        angles = context.create_rng("start").uniform(0, math.tau, 12) * params.random_start
        shaft, cage, spin, *phases = angles
        self.start_shaft(shaft)
        self.add_tacho(params.pulses_per_turn)
        load_n = self.get_setpoint("load_n", self.start_s)
        self.constants = self._create_constants(load_n, phases.pop() - shaft)
        tones_n = np.r_[specimen.motor_forces_n, specimen.inverter_n * SIDEBAND_GAINS]
        self.state = create_record(
            y=np.zeros(4),
            z=np.zeros(6),
            shaft=shaft,
            cage=cage,
            spin=spin,
            slip=0,
            path=0,
            body=np.zeros(2),
            roughness=np.zeros(4),
            road=np.zeros(3),
            tones=tones_n * [np.cos(phases), np.sin(phases)],
            tone_rotations=np.zeros((2, kernel.TONES)),
            tone_forces=np.zeros((2, kernel.STEPS)),
            shock_forces=np.zeros((2, kernel.STEPS)),
        )
        self._initialise_elements(cage)

    def _create_constants(self, load_n: float, runout_phase: float) -> NDArray[np.void]:
        """Return the kernel's record `c`, linearised at `load_n`."""
        params, specimen, step_s = self.params, self.specimen, self.step_s
        sag_m, spring_n_m = specimen.solve_equilibrium(load_n * specimen.load_factor)
        deflection_m = sag_m * specimen.contact_cosine - specimen.gap_m
        path = math.tan(math.pi * 200 * step_s)
        road_m3 = params.road_roughness * ROAD_CLASS_A_M3
        return create_record(
            **vars(specimen),
            step_s=step_s,
            transition=expm(self._build_system_matrix(spring_n_m) * step_s),
            velocity_per_n=step_s / specimen.masses_kg,
            spring_n_m=spring_n_m,
            sag_m=sag_m,
            deflection_m=deflection_m,
            force_n=specimen.stiffness * deflection_m**specimen.exponent * specimen.contact_cosine,
            gap=specimen.gap_m / deflection_m,
            drift=params.element_wander * math.tau / specimen.elements_per_row,
            tyre_radius_m=params.tyre_radius_m,
            road_n=params.rotor_n_m * math.tau * 0.1 * math.sqrt(road_m3 / 2),
            runout_n=params.rotor_n_m * params.runout_mm / 1e3,
            runout_phase=runout_phase,
            has_tones=any(params.tone_forces_n),
            tone_orders=params.pole_pairs * np.r_[2, 6, 12, SIDEBAND_ORDERS],
            tone_rad_s=np.repeat([0, math.tau * params.inverter_hz], [3, 5]),
            suspension=[params.stator_n_m, params.stator_n_s_m],
            body_gain=step_s / self.sprung_kg,
            path_weight=path / (1 + path),
        )

    def _build_system_matrix(self, spring_n_m: float) -> Float64Array:
        """Return A of dx/dt = A x, for the position and velocity of stator, rotor and resonator."""
        params, specimen = self.params, self.specimen
        damper = 2 * specimen.contact_damping * math.sqrt(spring_n_m * specimen.reduced_mass_kg)
        spring_n_m -= self.magnetic_stiffness_n_m
        contact = np.array([spring_n_m, damper, -spring_n_m, -damper])
        stator_kg, rotor_kg = specimen.masses_kg
        system = np.zeros((6, 6))
        system[[0, 2, 4], [1, 3, 5]] = 1
        system[1, :4] = (-contact - [params.stator_n_m, params.stator_n_s_m, 0, 0]) / stator_kg
        system[3, :4] = (contact - [0, 0, params.rotor_n_m, params.rotor_n_s_m]) / rotor_kg
        system[5, :2], system[5, 4:] = specimen.resonator, np.negative(specimen.resonator)
        return system

    def _initialise_elements(self, cage_angle: float) -> None:
        """Create the kernel's arrays of the rolling elements, and the waviness table."""
        specimen, count = self.specimen, self.specimen.elements_per_row
        rows, indices = np.divmod(np.arange(specimen.row_count * count), count)
        angles = math.tau * (indices + rows / specimen.row_count) / count
        zeros = np.zeros(angles.size)
        self._angles = np.array([angles, 0.37 * math.tau * rows, zeros, zeros, cage_angle + angles])
        lane_count = kernel.LANES * math.ceil(angles.size / kernel.LANES)
        self._elements = np.zeros((6, lane_count), np.float32)
        self._elements[[kernel.SINE, kernel.COSINE], : angles.size] = np.sin(angles), np.cos(angles)
        self._elements[kernel.SURFACE_END, : angles.size] = -self.constants["gap"]
        self._surface = np.zeros((kernel.STEPS, lane_count), np.float32)
        heights = specimen.waviness_m * np.exp(1j * specimen.waviness_phases)
        spectrum = np.zeros((2, WAVINESS_ORDERS[-1] + 1, 2), complex)  # race, order, derivative
        spectrum[:, WAVINESS_ORDERS, 0] = heights / self.constants["deflection_m"]
        spectrum[:, WAVINESS_ORDERS, 1] = 1j * WAVINESS_ORDERS * spectrum[:, WAVINESS_ORDERS, 0]
        table = np.fft.irfft(spectrum / 2, kernel.WAVINESS_POINTS, axis=1, norm="forward")
        self._waviness = np.empty(2, [("table", np.float32, (kernel.WAVINESS_POINTS + 1, 2))])
        self._waviness["table"] = np.concatenate([table, table[:, :1]], axis=1)

    def integrate_signals(self, times_s: Float64Array) -> Float32Array:
        output = np.empty((len(self.signals), (times_s.size - 1) * kernel.STEPS), np.float32)
        self.integrate_rig(times_s, self.advance_shaft(times_s), None, output)
        return output

    def integrate_rig(
        self, times_s: Float64Array, speeds: Float64Array, pull_n: Any, output: Float32Array
    ) -> None:
        """Write `signals`, except `extra_signals`, for the ticks between `times_s` to `output`.

        `pull_n` is None, or the force z + jy between the rings at the start and end of each tick.
        """
        loads_n = np.full(times_s.size - 1, self.specimen.load_factor)
        loads_n *= self.evaluate_setpoint("load_n", times_s[:-1])
        faults = [(fault.spec, fault.start_s, fault.stop_s) for fault in self.context.faults]
        if faults != self._described_faults:
            self._described_faults, self._defects = faults, self._describe_defects()
        defects = self._defects
        if "vibration" in self.signals:
            self._run_kernel(times_s, speeds, loads_n, pull_n, defects, output)
        states = {"speed": speeds[:-1] / RAD_S_PER_RPM, "load": loads_n}
        if "defect_size" in self.signals:
            states["defect_size"] = _compute_defect_size_mm(defects, times_s[:-1, None])
        for name in states.keys() & self.signals:
            output[self.signals.index(name)] = states[name].repeat(kernel.STEPS)

    def compute_rotor_forces_n(self, times_s: Float64Array, speeds: Float64Array) -> Any:
        """Return the external force z + jy on the rotor at the latest tick boundaries, or None."""
        unbalance_kg_m, angles = self.params.unbalance_g_m / 1e3, self.shaft.angles[-times_s.size :]
        return unbalance_kg_m * speeds**2 * np.exp(1j * angles) if unbalance_kg_m else None

    def _run_kernel(
        self,
        times_s: Float64Array,
        speeds: Float64Array,
        loads_n: Float64Array,
        pull_n: Any,
        defects: NDArray[np.void],
        output: Float32Array,
    ) -> None:
        """Integrate the bearing into the first two rows of `output`."""
        rotor_n = self.compute_rotor_forces_n(times_s, speeds)
        forces_n, tick_count = np.empty((2, 2, 0), complex), loads_n.size
        if pull_n is not None or rotor_n is not None:
            forces_n = np.zeros((2, 2, tick_count), complex)
            forces_n[0] = 0 if pull_n is None else pull_n
            forces_n[1] = 0 if rotor_n is None else (rotor_n[:-1], rotor_n[1:])
        word_count = kernel.STEPS + math.ceil((1 + self._angles.shape[1]) / 4)  # 4 draws per word
        kernel.integrate_ticks(
            self.constants,
            self.state,
            self.tick,
            (speeds[:-1] + speeds[1:]) / 2,
            loads_n,
            forces_n,
            self._bit_generator.random_raw((tick_count, word_count)).view(np.int16),
            defects,
            self._update_shocks(times_s, speeds),
            fit_contact_law(self.specimen.exponent),
            self._waviness,
            self._angles,
            self._elements,
            self._surface,
            output,
        )
        if not np.abs(self.state["z"][0, 0] - self.state["z"][0, 2]) < MAX_RING_OFFSET_M:
            raise InputError(
                f"the bearing model diverged by {times_s[-1]:.2f} s: reduce load_n, the size of "
                "the spalls or the excitation"
            )

    def _describe_defects(self) -> NDArray[np.void]:
        """Return the kernel's `defects`: a record for each race that a fault acts on."""
        specimen, rows = self.specimen, []
        for fault in self.context.faults:
            spec, interval = fault.spec, {"start_s": fault.start_s, "stop_s": fault.stop_s}
            if isinstance(spec, Spall):
                rows += [interval | fields for fields in self._describe_spall(spec)]
            elif isinstance(spec, CageFault):
                race = int(self.params.rotating_ring == "inner")  # the stationary one
                fields = {
                    "first_element": spec.element - 1,
                    "stop_element": spec.element,
                    "position": specimen.spall_position,
                    "radius_m": specimen.surface_radii_m[race],
                    "pivot_m": specimen.pivot_radii_m[race],
                    "base_lip_m": spec.interference_um * 1e-6 * specimen.spall_factor,
                }
                rows.append(interval | fields)
        names = DEFECT_FIELDS.split()
        return np.array([tuple(row.get(name, 0) for name in names) for row in rows], DEFECT_DTYPE)

    def _describe_spall(self, spall: Spall) -> list[dict[str, float]]:
        """Return the fields of a spall's records in `defects`."""
        params, specimen, index = self.params, self.specimen, SURFACES.index(spall.kind)
        fields = {
            "radius_m": specimen.surface_radii_m[index],
            "width_m": (spall.width_mm or params.spall_width_mm) * specimen.spall_factor / 1e3,
            "growth_m_s": spall.growth_mm_s / 1e3,
            "depth_m": (spall.depth_mm or params.spall_depth_mm) / 1e3,
            "onset_m": DAMAGE_ONSET * params.bearing.element_mm * specimen.spall_factor / 1e3,
            "lip_m": spall.damage * params.lip_um * 1e-6,
            "debris_m": spall.damage * params.debris_um * 1e-6,
            "exit_side": -1 if spall.kind == params.rotating_ring else 1,
        }
        if isinstance(spall, ElementSpall):
            phase = 2.4 * (spall.element - 1)  # the elements do not spin in phase
            fields |= {"first_element": spall.element - 1, "stop_element": spall.element}
            fields |= {"is_spinning": True, "debris_m": fields["debris_m"] / math.sqrt(2)}
            return [
                fields | {"position": phase + race * math.pi, "pivot_m": pivot_m}
                for race, pivot_m in enumerate(specimen.pivot_radii_m)
            ]
        assert isinstance(spall, RaceSpall)
        degrees = spall.position_deg
        fields["position"] = specimen.spall_position if degrees is None else math.radians(degrees)
        fields["is_rotating"] = spall.kind == params.rotating_ring
        return [
            fields
            | {"pivot_m": specimen.pivot_radii_m[index], "stop_element": params.bearing.elements}
        ]

    def _update_shocks(self, times_s: Float64Array, speeds: Float64Array) -> Float64Array:
        """Return the body, start time, duration and peak force of each active shock pulse."""
        params, shocks = self.params, [s for s in self._shocks if s[1] + s[2] > times_s[0]]
        for start_s, draw in zip(*self._shock_events.get_events(times_s), strict=True):
            if not times_s[0] <= start_s < times_s[-1]:
                continue
            if (speed := float(np.interp(start_s, times_s, speeds))) > MIN_SHOCK_RAD_S:
                peak_n = self.get_shock_n(speed) * math.exp(0.5 * draw)
                shocks.append((1, start_s, BUMP_LENGTH_M / (params.tyre_radius_m * speed), peak_n))
                shocks.append((0, start_s, CLICK_DURATION_S, peak_n / 10))
        if params.looseness_n:
            # The housing crosses its clearance twice per revolution, and hits one side harder.
            first, last = self.shaft.angles[[-times_s.size, -1]]
            numbers = np.arange(math.floor(first / math.pi), math.ceil(last / math.pi) + 1)
            numbers = numbers[(first <= numbers * math.pi) & (numbers * math.pi < last)]
            crossings = self.shaft.find_crossings(numbers * math.pi)
            for number, time_s, speed in zip(numbers, *crossings, strict=True):
                delay, level = self._looseness_rng.standard_normal(2)
                peak_n = params.looseness_n * math.exp(0.3 * level) * (-0.5 if number % 2 else 1)
                delay_s = LOOSENESS_DELAY * abs(delay) / max(speed, MIN_SHOCK_RAD_S)
                shocks.append((0, time_s + delay_s, CLICK_DURATION_S, peak_n))
        self._shocks = sorted(shocks, key=lambda shock: shock[1])
        return np.array(self._shocks, float).reshape(-1, 4)

    def get_shock_n(self, speed: float) -> float:
        """Return the median peak force of a road shock at the shaft `speed` [rad/s]."""
        return self.params.shock_n


def _compute_defect_size_mm(defects: NDArray[np.void], times_s: Float64Array) -> Any:
    """Return the width of the widest active spall at `times_s`, which has the shape (time, 1)."""
    ages_s = np.maximum(times_s - np.maximum(defects["start_s"], 0), 0)
    widths_m = defects["width_m"] + defects["growth_m_s"] * ages_s
    is_active = (defects["start_s"] <= times_s) & (times_s < defects["stop_s"])
    return 1e3 * (np.minimum(widths_m, math.pi * defects["radius_m"]) * is_active).max(1, initial=0)


@functools.cache
def fit_contact_law(exponent: float) -> Float32Array:
    """Return the polynomial P for which x P(x^(1/4)) approximates x^exponent from 0.01 to 30."""
    roots = np.geomspace(0.01, 30, 200) ** 0.25
    targets = roots ** (4 * (exponent - 1))
    weights = np.minimum(roots, 1) ** 4 / targets
    return np.polynomial.polynomial.polyfit(roots, targets, 5, w=weights).astype(np.float32)
