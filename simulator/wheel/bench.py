"""The wheel as a Bench."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from evrig_core.config import validate_config
from evrig_core.errors import InputError, add_error_context
from evrig_core.units import RAD_S_PER_RPM
from simulator.base import MIN_STEP_S, SimulatedBench
from simulator.degradation import GROWTH_EXPONENT, Life, Snapshot, plan_snapshots
from simulator.faults import TimedFault, ToothFault
from simulator.wheel import parameters
from simulator.wheel.parameters import CageFault, ElementSpall, Spall
from simulator.wheel.specimen import SURFACES, WheelSpecimen
lazy from simulator.integrator import SimulationContext
lazy from simulator.wheel.integrator import WheelIntegrator

# Limits on one step: its duration, the phase advance of the ring mode, and the rolling distance.
DEFAULT_STEP_S, MAX_STEP_S = 13.1e-6, 50e-6
DEFAULT_STEP_RAD, MAX_STEP_RAD = 0.19, 0.6
DEFAULT_STEP_M, MAX_STEP_M = 20e-6, 100e-6


class BearingRig[P: parameters.RigParameters](SimulatedBench[P]):
    """A machine on a rolling bearing."""

    def plan_life(self, life: Mapping[str, Any]) -> list[Snapshot]:
        """Draw this specimen's run to failure at the initial `rpm` and `load_n`.

        Parameters
        ----------
        life : mapping
            The keys of a scenario's `[life]` table; see docs/parameters.md.

        Returns
        -------
        list of Snapshot
            The spall at each recording time. The result depends on `seed` and `unit`, not on `run`.

        Raises
        ------
        InputError
            If a key is invalid, `rpm` is 0, or there would be too many snapshots.
        """
        config, params = validate_config(Life, life, "life"), self.parameters
        if not params.rpm or params.profile:
            raise InputError("life: requires a constant rpm above 0, and no profile")
        preset = params.get_preset_values(params.model_dump(exclude_unset=True))
        preset_load_n = preset.get(
            "load_n", parameters.RigParameters.model_fields["load_n"].default
        )
        load_ratio = (config.rating_n or 2 * preset_load_n) / params.load_n
        rating_revolutions = 1e6 * load_ratio ** (3 if params.contact == "ball" else 10 / 3)
        growth_revolutions = (
            config.growth_revolutions * (preset_load_n / params.load_n) ** GROWTH_EXPONENT
        )
        # Failure: the spall spans the spacing of the elements, or a quarter of an element.
        counts = (params.bearing.elements, params.bearing.elements, 4)
        final_widths_mm = (
            1e3 * math.tau * np.divide(self.nominal.surface_radii_m, np.maximum(counts, 4))
        )
        width_ranges_mm = {
            kind: (min(params.spall_width_mm, width_mm / 2), width_mm)
            for kind, width_mm in zip(SURFACES, final_widths_mm.tolist(), strict=True)
        }
        rng, period_s = self.create_scatter("life").rng, 60 / params.rpm
        with add_error_context("life"):
            return plan_snapshots(
                config,
                rng,
                rating_revolutions * period_s,
                growth_revolutions * period_s,
                width_ranges_mm,
            )

    @cached_property
    def nominal(self) -> WheelSpecimen:
        """The specimen without manufacturing variation."""
        return WheelSpecimen(self.parameters, self.create_scatter("bearing")._replace(level=0))

    @property
    def _has_bearing(self) -> bool:
        return bool(self._find_recorded("vibration", "contact_force"))

    def _get_max_step_s(self) -> float:
        """Return the largest step that the machine's excitation allows."""
        return 0.2 / self.parameters.inverter_hz if self.parameters.tone_forces_n[3] else math.inf

    def _select_oversampling(self) -> int:
        # The step follows from the nominal specimen, so that all specimens of a rig share it.
        params = self.parameters
        ring_rad_s = self._compute_ring_mode_rad_s(params.load_n)
        max_step_s = min(MAX_STEP_RAD / ring_rad_s, 0.2 / params.resonance_hz, MAX_STEP_S)
        max_step_s = min(max_step_s, self._get_max_step_s())
        if max_step_s < MIN_STEP_S:
            raise InputError(
                f"stator_kg, rotor_kg: these masses give a ring mode of {ring_rad_s / math.tau:.0f}"
                f" Hz, which requires a step below {MIN_STEP_S * 1e6:g} µs"
            )
        rolling_step_s = DEFAULT_STEP_M / self._compute_rolling_m_s(max(params.rpm, 1))
        step_s = min(DEFAULT_STEP_S, DEFAULT_STEP_RAD / ring_rad_s, rolling_step_s, max_step_s)
        return max(self._count_steps_per_sample(max(step_s, MIN_STEP_S), max_step_s), 2)

    def _compute_rolling_m_s(self, rpm: float) -> float:
        return float(self.nominal.rolling_m_per_rad * rpm * RAD_S_PER_RPM)

    def _compute_ring_mode_rad_s(self, load_n: float) -> float:
        """Return the natural frequency of the two rings on the contact stiffness."""
        return math.sqrt(self.nominal.solve_equilibrium(load_n)[1] / self.nominal.reduced_mass_kg)

    def _check_setpoints(self, setpoints: Mapping[str, float]) -> None:
        params, step_s = self.parameters, 1 / (self.parameters.rate_hz * self.oversampling)
        if rpm := setpoints.get("rpm"):
            max_step_s = MAX_STEP_M / self._compute_rolling_m_s(rpm)
            if step_s > max_step_s and self._has_bearing:
                raise InputError(
                    f"rpm: {rpm:g} is too fast for a step of {step_s * 1e6:.3g} µs; "
                    f"it requires a step_us of at most {max_step_s * 1e6:.2g}"
                )
            # Twelve samples per pulse give three in its high interval, enough for both edges.
            pulse_rate_hz = rpm / 60 * params.pulses_per_turn
            if "tacho_voltage" in self.channels and 12 * pulse_rate_hz > params.rate_hz:
                raise InputError(
                    f"pulses_per_turn: tacho_voltage at {params.rate_hz:g} Hz cannot resolve "
                    f"{params.pulses_per_turn} pulses per revolution at {rpm:g} rpm"
                )
        if load_n := setpoints.get("load_n"):
            deflection_m = self.nominal.solve_equilibrium(load_n)[0] - self.nominal.gap_m
            if deflection_m > 0.03 * params.bearing.element_mm / 1e3:
                raise InputError(f"load_n: {load_n:g} N deflects the elements by more than 3 %")
            step_rad = self._compute_ring_mode_rad_s(load_n) * step_s * self._has_bearing
            if step_rad > MAX_STEP_RAD or not 0.02 <= load_n / params.load_n <= 20:
                raise InputError(
                    f"load_n: {load_n:g} N is too far from the {params.load_n:g} N for which the "
                    "step and the contact law were selected; specify a closer load_n parameter"
                )

    def _check_fault(self, fault: TimedFault) -> None:
        params, bearing = self.parameters, self.parameters.bearing
        if isinstance(fault, ToothFault) and (fault.tooth or 0) > params.pulses_per_turn:
            raise InputError(
                f"tooth: the tacho has only {params.pulses_per_turn}, got {fault.tooth}"
            )
        if isinstance(fault, ElementSpall | CageFault) and fault.element > bearing.elements:
            raise InputError(f"element: a row has only {bearing.elements}, got {fault.element}")
        if isinstance(fault, Spall):
            max_mm = math.pi * self.nominal.surface_radii_m[SURFACES.index(fault.kind)] * 1e3
            if (fault.width_mm or params.spall_width_mm) > max_mm:
                raise InputError(f"width_mm: at most {max_mm:.3g}, half the circumference")
            if (fault.depth_mm or params.spall_depth_mm) > bearing.element_mm / 2:
                raise InputError(f"depth_mm: at most {bearing.element_mm / 2:g}, half an element")

    def describe_machine(self) -> dict[str, Any]:
        params = self.parameters
        return {
            "bearing": params.bearing,
            "rotating_ring": params.rotating_ring,
            "channel": self._find_recorded("vibration", "contact_force"),
            "tacho": self._find_recorded("tacho", "tacho_voltage"),
            "pulses_per_turn": params.pulses_per_turn,
            "pole_pairs": params.pole_pairs if any(params.tone_forces_n) else None,
        }


class Wheel(BearingRig[parameters.WheelParameters]):
    """An in-wheel motor on a rolling bearing, or a test rig for any other bearing.

    Parameters
    ----------
    parameters, seed, unit, run, channels, **keys
        See `SimulatedBench`. docs/parameters.md lists the parameters, faults and channels.

    Examples
    --------
    >>> wheel = Wheel({"rpm": 600}, seed=1)
    >>> wheel.inject({"kind": "outer", "width_mm": 0.3, "depth_mm": 0.1})
    >>> recording = wheel.read(0.5)
    >>> len(recording["vibration"]), recording.truth.label
    (6400, 'outer')
    """

    MACHINE = "wheel"
    Parameters = parameters.WheelParameters
    Setpoints = parameters.WheelSetpoints
    FAULTS = parameters.FAULTS
    CHANNELS = parameters.CHANNELS
    DEFAULT = ("vibration", "tacho")
    WIRED = ("vibration", "tacho_voltage")

    def _create_integrator(
        self, context: SimulationContext
    ) -> WheelIntegrator[parameters.WheelParameters]:
        return WheelIntegrator(self.parameters, context)
