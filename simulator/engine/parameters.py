"""The engine's parameters, set-points and faults."""

import math
from collections.abc import Mapping, Sized
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from evrig_core.config import Settings
from recordings.nameplate.engine import parse_tooth_angles_deg
from simulator.faults import SENSOR_FAULTS, TimedFault
from simulator.parameters import MachineParameters, define_field

DEFAULT_FIRING_ORDERS = frozendict(
    {2: (1, 2), 3: (1, 2, 3), 4: (1, 3, 4, 2), 6: (1, 5, 3, 6, 2, 4)}
)

Cylinder = Annotated[int, Field(ge=1, le=max(DEFAULT_FIRING_ORDERS))]
Inertia = Annotated[float, Field(ge=1e-4, le=100)]
Stiffness = Annotated[float, Field(ge=5e3, le=1e9)]
Damper = Annotated[float, Field(ge=0, le=1e4)]
Mass = Annotated[float, Field(ge=0.1, le=1e5)]
Frequency = Annotated[float, Field(ge=1, le=20_000)]
Damping = Annotated[float, Field(ge=0.002, le=0.9)]
Friction = Annotated[float, Field(ge=0, le=3)]

_COMBUSTION_EFFECTS = ("cycle_variation", "load_step_nm")
_TOOTH_EFFECTS = ("tooth_error_deg", "wheel_runout_deg", "wheel_ovality_deg", "cam_jitter_deg")


class EngineSetpoints(Settings):
    """The parameters that `Engine.set` can change during a run."""

    rpm: float = define_field(1500.0, 600, 8000, "Speed that the generator holds")
    manifold_bar: float = define_field(0.8, 0.2, 2.5, "Manifold pressure; sets the load")
    electrical_load_nm: float = define_field(0.0, -1000, 1000, "Generator torque disturbance")
    fuel: float = define_field(1.0, 0, 1, "Commanded fuel fraction; 0 is a fuel cut, not a fault")
    generator: float = define_field(1.0, 0, 1, "Available fraction of the torque limit; 0 coasts")
    fuel_1: float = define_field(1.0, 0, 1, "Multiplier of `fuel` for one cylinder")
    fuel_2: float = define_field(1.0, 0, 1, "Multiplier of `fuel` for one cylinder")
    fuel_3: float = define_field(1.0, 0, 1, "Multiplier of `fuel` for one cylinder")
    fuel_4: float = define_field(1.0, 0, 1, "Multiplier of `fuel` for one cylinder")
    fuel_5: float = define_field(1.0, 0, 1, "Multiplier of `fuel` for one cylinder")
    fuel_6: float = define_field(1.0, 0, 1, "Multiplier of `fuel` for one cylinder")


class EngineParameters(EngineSetpoints, MachineParameters):
    """The defaults are a 1.5 litre in-line four, run as in the misfire paper."""

    RANDOM_EFFECTS = MachineParameters.RANDOM_EFFECTS + _COMBUSTION_EFFECTS + _TOOTH_EFFECTS

    preset: Literal["paper"] = Field("paper", description="The rig")
    rate_hz: float = define_field(10_000.0, 200, 250_000, "Sample rate, except of the voltages")
    voltage_rate_hz: float = define_field(200_000.0, 5000, 2e6, "Sample rate of the voltages")
    settle_s: float = define_field(2.0, 0, 10, "Time simulated and discarded before time 0")
    speed_wander: float = define_field(0.002, 0, 0.1, "Random drift of the set speed, rms fraction")
    load_step_nm: float = define_field(1.5, 0, 50, "Random steps of electrical load, rms")
    load_steps_per_s: float = define_field(0.2, 0, 50, "Mean rate of those steps")
    cycle_variation: float = define_field(1.0, 0, 4, "Multiplier of the cycle-to-cycle variation")

    cylinders: int = Field(4, description="2, 3, 4 or 6, in line and firing at equal intervals")
    bore_mm: float = define_field(75.0, 30, 200, "Cylinder bore")
    crank_radius_mm: float = define_field(42.4, 10, 120, "Half the stroke")
    rod_mm: float = define_field(140.0, 30, 600, "Length of the connecting rod")
    compression_ratio: float = define_field(11.0, 4, 24, "Maximum over minimum cylinder volume")
    reciprocating_kg: float = define_field(0.45, 0, 20, "Piston, pin and small end")
    unbalanced_kg: float = define_field(0.25, 0, 20, "Unbalanced mass at each crank pin")
    firing_order: tuple[Cylinder, ...] = Field(
        (1, 3, 4, 2), description="The cylinders in firing order"
    )

    heat_mj_kg: float = define_field(2.42, 0, 4, "Heat released by a kilogram of charge")
    burn_start_deg: float = define_field(-20.0, -60, 40, "Ignition, from top dead centre")
    burn_duration_deg: float = define_field(55.0, 20, 120, "Duration of combustion")
    gamma: float | None = define_field(
        None, 1.1, 1.67, "A fixed ratio of specific heats; if omitted, it falls with temperature"
    )
    heat_loss: float = define_field(1.0, 0, 4, "Multiplier of Woschni's wall heat transfer")
    wall_k: float = define_field(450.0, 250, 700, "Wall temperature")
    charge_k: float = define_field(350.0, 250, 600, "Temperature of the trapped charge")
    leak_mm2: float = define_field(0.2, 0, 20, "Leakage area of a healthy cylinder")
    exhaust_bar: float = define_field(1.08, 0.5, 4, "Exhaust pressure")
    crankcase_bar: float = define_field(1.013, 0.5, 2, "Pressure under the pistons")
    manifold_lag_s: float = define_field(0.15, 1e-3, 10, "Time constant of the manifold")

    inertias_kg_m2: tuple[Inertia, ...] = Field(
        (0.006, 0.003, 0.005, 0.005, 0.005, 0.005, 0.075, 0.05),
        description="Damper ring, pulley, each throw, flywheel and generator",
    )
    stiffnesses_nm_rad: tuple[Stiffness, ...] = Field(
        (2.5e4, 1.2e5, 3.5e5, 3.5e5, 3.5e5, 4.5e5, 2e5),
        description="The springs between those",
    )
    dampings_nm_s: tuple[Damper, ...] = Field(
        (2.5, 1.2, 3.5, 3.5, 3.5, 4.5, 6.0),
        description="The dampers beside the springs",
    )
    friction: tuple[Friction, Friction, Friction, Friction] = Field(
        (0.5, 0.06, 0.0009, 0.03),
        description="Friction pressure in bar: constant, per m/s and per (m/s)² of mean piston "
        "speed, and per bar in the cylinder",
    )
    governor_hz: float = define_field(1.0, 0.2, 3, "Bandwidth of the speed governor")
    generator_limit_nm: float = define_field(200.0, 10, 1e4, "Torque limit of the generator")
    generator_pole_pairs: int = define_field(4, 1, 50, "Pole pairs of the generator")
    generator_flux_wb: float = define_field(0.12, 1e-3, 10, "Its magnet flux linkage, peak")

    block_masses: tuple[Mass, Mass, Mass] = Field(
        (130.0, 5.0, 150.0), description="Bounce (kg), roll (kg m²) and each structural mode (kg)"
    )
    block_modes_hz: tuple[Frequency, Frequency, Frequency, Frequency, Frequency] = Field(
        (10.0, 12.0, 900.0, 1700.0, 3100.0), description="Bounce, roll and three structural modes"
    )
    block_damping: tuple[Damping, Damping] = Field(
        (0.08, 0.03), description="Damping ratios of the mounts and of the structural modes"
    )

    wheel: str = Field("60-2", description="The trigger wheel, as on a nameplate")
    tdc_deg: float = Field(90.0, ge=0, lt=360, description="Cylinder 1's TDC after tooth 1")
    tooth_error_deg: float = define_field(0.02, 0, 1, "Position error of each tooth, rms")
    wheel_runout_deg: float = define_field(0.1, 0, 2, "Maximum tooth error at order 1")
    wheel_ovality_deg: float = define_field(0.03, 0, 2, "Maximum tooth error at order 2")
    edge_jitter_deg: float = define_field(0.005, 0, 0.5, "Jitter of the crank's edges, rms")
    pickup_v_per_krpm: float = define_field(0.85, 1e-3, 100, "Peak crank voltage at 1000 rpm")
    cam_deg: float = Field(
        600.0, ge=0, lt=720, description="Cam edge after cylinder 1's firing TDC"
    )
    cam_width_deg: float = define_field(60.0, 5, 360, "Cam pulse width, in crank angle")
    cam_jitter_deg: float = define_field(0.5, 0, 3, "Jitter of the cam's edges, rms")

    @classmethod
    def get_preset_values(cls, specified: Mapping[str, Any]) -> Mapping[str, Any]:
        """Adapt the defaults of the in-line four to the number of cylinders."""
        order = specified.get("firing_order")
        count = specified.get("cylinders", len(order) if isinstance(order, Sized) else 4)
        count = next((n for n in DEFAULT_FIRING_ORDERS if count in (n, str(n))), 4)
        if count == 4:
            return {}
        scale = count / 4
        return {
            "cylinders": count,
            "firing_order": DEFAULT_FIRING_ORDERS[count],
            "inertias_kg_m2": (0.006, 0.003, *[0.005] * count, 0.075, 0.05),
            "stiffnesses_nm_rad": (2.5e4, 1.2e5, *[3.5e5] * (count - 1), 4.5e5, 2e5),
            "dampings_nm_s": (2.5, 1.2, *[3.5] * (count - 1), 4.5, 6.0),
            "generator_limit_nm": 200 * max(scale, 1),
            "block_masses": (130 * scale, 5 * scale, 150 * scale),
        }

    @field_validator("wheel")
    @classmethod
    def _check_wheel(cls, wheel: str) -> str:
        parse_tooth_angles_deg(wheel)
        return wheel

    @property
    def tooth_pitch(self) -> float:
        """The smallest angle between two teeth of the trigger wheel [rad]."""
        return float(np.diff(np.radians(parse_tooth_angles_deg(self.wheel)), append=math.tau).min())

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        if (count := self.cylinders) not in DEFAULT_FIRING_ORDERS:
            raise ValueError(f"cylinders: should be 2, 3, 4 or 6, got {count}")
        if sorted(self.firing_order) != list(range(1, count + 1)):
            raise ValueError(
                f"firing_order: should name each of {count} cylinders once, "
                f"got {self.firing_order!s:.60}"
            )
        for key, extra in (("inertias_kg_m2", 4), ("stiffnesses_nm_rad", 3), ("dampings_nm_s", 3)):
            if (size := len(getattr(self, key))) != count + extra:
                raise ValueError(
                    f"{key}: {count} cylinders require {count + extra} values, got {size}"
                )
        if self.rod_mm < 2 * self.crank_radius_mm:
            raise ValueError(f"rod_mm: {self.rod_mm:g} is shorter than the stroke")
        max_error_deg = 2.5 * self.tooth_error_deg + 5 * self.edge_jitter_deg
        if math.radians(max_error_deg) > self.tooth_pitch / 4:
            raise ValueError("tooth_error_deg, edge_jitter_deg: too large for the tooth pitch")
        return self


class CylinderFault(TimedFault):
    """A fault that affects individual firings."""

    cylinder: Cylinder | None = Field(None, description="The affected cylinder")
    cylinders: tuple[Cylinder, ...] = Field((), description="Several cylinders, such as `[1, 4]`")
    probability: float = define_field(1.0, 0, 1, "Probability that a firing is affected")
    every: int = define_field(1, 1, 1_000_000, "Affect only every n-th firing of those cylinders")
    burst: int = define_field(1, 1, 1_000_000, "Number of consecutive firings affected")

    @model_validator(mode="after")
    def _check_cylinders(self) -> Self:
        if bool(self.cylinder) == bool(self.cylinders):
            raise ValueError("cylinder: specify either cylinder or cylinders")
        return self


class Misfire(CylinderFault):
    """The charge does not burn, or only a part of it does."""

    burn: float = Field(0.0, ge=0, lt=1, description="Fraction that still burns")


class CompressionLoss(CylinderFault):
    """Gas leaks past the piston or a valve."""

    leak_mm2: float = Field(3.0, gt=0, le=20, description="Additional leakage area")


class LateBurn(CylinderFault):
    """Combustion starts late."""

    delay_deg: float = Field(30.0, gt=0, le=90, description="Delay in crank angle")


FAULTS = frozendict[str, type[TimedFault]](
    misfire=Misfire, compression_loss=CompressionLoss, late_burn=LateBurn, **SENSOR_FAULTS
)
