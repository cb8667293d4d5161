"""The engine as a Bench."""

import math
from collections.abc import Mapping
from typing import Any

from evrig_core.errors import InputError
from recordings.nameplate.engine import parse_tooth_angles_deg
from recordings.source import Capabilities
from simulator.base import MIN_STEP_S, SimulatedBench
from simulator.engine import channels, parameters
from simulator.engine.specimen import EngineSpecimen, estimate_torque_nm
from simulator.faults import TimedFault, ToothFault
from simulator.sensors.channels import ChannelSpec
lazy from simulator.engine.integrator import EngineIntegrator
lazy from simulator.integrator import SimulationContext

DEFAULT_STEP_S = 100e-6
MAX_STEP_S = 160e-6  # limited by the valves' time constant, and by combustion at full speed
MAX_STEP_RAD = 2.5  # phase advance of the fastest mode; Runge-Kutta diverges above 2.6 to 2.8


class Engine(SimulatedBench[parameters.EngineParameters]):
    """A range extender with 2, 3, 4 or 6 cylinders, whose generator controls its speed.

    Parameters
    ----------
    parameters, seed, unit, run, channels, **keys
        See `SimulatedBench`. docs/parameters.md lists the parameters, faults and channels.

    Examples
    --------
    >>> engine = Engine({"rpm": 3000}, seed=1)
    >>> engine.inject({"kind": "misfire", "cylinder": 2})
    >>> recording = engine.read(0.5)
    >>> len(recording["crank_speed"]), recording.truth.label
    (5000, 'misfire-2')
    """

    MACHINE = "engine"
    Parameters = parameters.EngineParameters
    Setpoints = parameters.EngineSetpoints
    FAULTS = parameters.FAULTS
    CHANNELS = channels.list_channels(4)
    DEFAULT = ("crank_speed", "crank_acceleration", "piston_force", "bearing_force", "crank", "cam")
    WIRED = ("crank_voltage", "cam_voltage")

    @property
    def channel_specs(self) -> Mapping[str, ChannelSpec]:
        return channels.list_channels(self.parameters.cylinders)

    @property
    def capabilities(self) -> Capabilities:
        """The set-points of the existing cylinders, and a misfire of each."""
        ranges = super().capabilities.setpoint_ranges
        numbers = range(1, self.parameters.cylinders + 1)
        return Capabilities(
            {name: bounds for name, bounds in ranges.items() if name not in self._absent_setpoints},
            tuple({"kind": "misfire", "cylinder": number} for number in numbers),
        )

    @property
    def _absent_setpoints(self) -> list[str]:
        return [f"fuel_{number}" for number in range(self.parameters.cylinders + 1, 7)]

    def _select_oversampling(self) -> int:
        params, scatter = self.parameters, self.create_scatter("engine")
        max_step_s = MAX_STEP_RAD / EngineSpecimen(params, scatter).compute_fastest_mode_rad_s()
        self.nominal = EngineSpecimen(params, scatter._replace(level=0))
        if max_step_s < MIN_STEP_S:
            raise InputError(
                "inertias_kg_m2, stiffnesses_nm_rad, dampings_nm_s: this shaft requires a step "
                f"of {max_step_s * 1e6:.2g} µs, and the minimum is {MIN_STEP_S * 1e6:g}"
            )
        step_s = min(DEFAULT_STEP_S, 0.85 * max_step_s)
        min_count = math.ceil(max(params.block_modes_hz) / 0.35 / params.rate_hz - 1e-9)
        return max(self._count_steps_per_sample(step_s, min(max_step_s, MAX_STEP_S)), min_count)

    def _check_setpoints(self, setpoints: Mapping[str, float]) -> None:
        params = self.parameters
        for name in self._absent_setpoints:
            if setpoints.get(name, 1) != 1:
                raise InputError(f"{name}: this engine has only {params.cylinders} cylinders")
        if manifold_bar := setpoints.get("manifold_bar"):
            torque_nm = estimate_torque_nm(self.nominal.size_ratio, manifold_bar, 1)
            if torque_nm > 0.85 * params.generator_limit_nm:
                raise InputError(
                    f"manifold_bar: {manifold_bar:g} gives about {torque_nm:.0f} N m, which is "
                    f"over 85 % of generator_limit_nm, {params.generator_limit_nm:g}"
                )
        tooth_rate_hz = (rpm := setpoints.get("rpm", 0)) / 60 * math.tau / params.tooth_pitch
        if "crank_voltage" in self.channels and 4 * tooth_rate_hz > params.voltage_rate_hz:
            raise InputError(
                f"voltage_rate_hz: {params.voltage_rate_hz:g} gives under 4 samples per tooth at "
                f"{rpm:g} rpm"
            )

    def _check_fault(self, fault: TimedFault) -> None:
        if isinstance(fault, parameters.CylinderFault):
            key, count = "cylinder" if fault.cylinder else "cylinders", self.parameters.cylinders
            if (number := fault.cylinder or max(fault.cylinders)) > count:
                raise InputError(f"{key}: this engine has only {count}, got {number}")
        tooth_count = len(parse_tooth_angles_deg(self.parameters.wheel))
        if isinstance(fault, ToothFault) and (fault.tooth or 0) > tooth_count:
            raise InputError(f"tooth: the wheel has only {tooth_count}, got {fault.tooth}")

    def describe_machine(self) -> dict[str, Any]:
        params = self.parameters
        crank = self._find_recorded("crank", "crank_voltage")
        uses_currents = not crank and set(channels.GENERATOR_CURRENTS) <= set(self.channels)
        return {
            **params.model_dump(
                include={"wheel", "cylinders", "firing_order", "tdc_deg", "cam_deg"}
            ),
            "channel": channels.GENERATOR_CURRENTS if uses_currents else crank,
            "generator_pole_pairs": params.generator_pole_pairs if uses_currents else None,
            "cam": self._find_recorded("cam", "cam_voltage"),
            "inertia_kg_m2": round(self.nominal.total_inertia, 6),
            "displacement_l": round(params.cylinders * self.nominal.swept_m3 * 1e3, 4),
        }

    def _create_integrator(self, context: SimulationContext) -> EngineIntegrator:
        return EngineIntegrator(self.parameters, context, self.nominal.total_inertia)
