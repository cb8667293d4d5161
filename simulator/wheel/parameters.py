"""The wheel's parameters, set-points, presets, faults and channels."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from evrig_core.config import Settings, validate_config
from recordings.nameplate.bearing import BEARINGS, Bearing, BearingNameplate
from simulator.faults import SENSOR_FAULTS, TimedFault
from simulator.parameters import MachineParameters, define_field
from simulator.sensors.channels import TACHO_CHANNELS, ChannelSpec, define_accelerometer

ROAD_CLASS_A_M3 = 16e-6  # ISO 8608 displacement spectral density at 0.1 cycles/m

Force = Annotated[float, Field(ge=0, le=1e5)]

CHANNELS = frozendict(
    vibration=define_accelerometer("Vertical acceleration of the stationary ring's housing"),
    **TACHO_CHANNELS,
    contact_force=ChannelSpec("Vertical force through the rolling elements", "N"),
    speed=ChannelSpec("True shaft speed", "rpm", is_filtered=False),
    load=ChannelSpec("True radial load", "N", is_filtered=False),
    defect_size=ChannelSpec("True width of the widest spall", "mm", is_filtered=False),
)

_BEARING_EFFECTS = ("slip", "element_wander", "waviness_um", "roughness_um", "debris_um")
_EXCITATIONS = ("road_roughness", "runout_mm", "shocks_per_s")

CWRU: Mapping[str, Any] = frozendict(
    rpm=1797.0,
    load_n=500.0,
    rate_hz=12_000.0,
    bearing=BEARINGS["6205"],
    rotating_ring="inner",
    rows=1,
    contact="ball",
    clearance_um=10.0,
    spall_width_mm=0.178,
    spall_depth_mm=0.28,
    stator_kg=8.0,
    stator_n_m=5e7,
    stator_n_s_m=2000.0,
    rotor_kg=5.0,
    rotor_n_m=1e5,
    rotor_n_s_m=500.0,
    resonance_hz=3300.0,
    path_gain=1.0,
    slip=0.002,
    speed_wander=0.0005,
    road_roughness=0.0,
    runout_mm=0.0,
    shocks_per_s=0.0,
    motor_forces_n=(0.0, 0.0, 0.0),
    inverter_n=0.0,
)


def scale_cwru_rig(bearing: Bearing) -> dict[str, Any]:
    """Return the CWRU rig scaled to `bearing`, at the same contact stress and ring mode."""
    size_ratio = bearing.element_mm / CWRU["bearing"].element_mm
    cosine = math.cos(math.radians(min(bearing.contact_deg, 60)))
    stiffness_ratio = size_ratio * bearing.elements / CWRU["bearing"].elements * cosine**2
    masses_and_mounts = [key for key in CWRU if key.startswith(("stator", "rotor"))]
    return {
        **CWRU,
        **{key: CWRU[key] * stiffness_ratio for key in masses_and_mounts},
        "load_n": CWRU["load_n"] * stiffness_ratio * size_ratio / cosine,
        "clearance_um": CWRU["clearance_um"] * size_ratio,
        "spall_width_mm": 0.3 * size_ratio,
        "lip_um": 30 * size_ratio,
    }


class WheelSetpoints(Settings):
    """The parameters that `Wheel.set` can change during a run."""

    rpm: float = define_field(450.0, 0, 30_000, "Speed of the rotating ring")
    load_n: float = define_field(9810.0, 0.1, 1e7, "Radial load on the bearing")


class RigParameters(WheelSetpoints, MachineParameters):
    """A bearing between two masses. The defaults are the in-wheel motor of the bearing paper."""

    RANDOM_EFFECTS = MachineParameters.RANDOM_EFFECTS + _BEARING_EFFECTS + _EXCITATIONS

    bearing: Bearing = Field(
        Bearing(elements=19, element_mm=5.6, pitch_mm=39, contact_deg=14),
        description="A designation, or a table of `elements`, `element_mm`, `pitch_mm` and "
        "`contact_deg`",
    )
    rotating_ring: Literal["inner", "outer"] = Field("outer", description="The rotating ring")
    rows: int = define_field(2, 1, 4, "Rows of rolling elements; spalls are in the first")
    contact: Literal["ball", "roller"] = Field(
        "roller", description="Point or line contact: force grows as deflection to the 3/2 or 10/9"
    )
    contact_stiffness: float | None = define_field(
        None,
        1e6,
        1e12,
        "K of one element, in N and m; if omitted, it follows from the element size",
    )
    clearance_um: float = define_field(0.0, -100, 1000, "Diametral clearance; preload if < 0")
    contact_damping: float = define_field(0.04, 0.002, 0.5, "Damping ratio of the ring mode")
    slip: float = define_field(0.01, 0, 0.1, "Mean loss of cage and spin speed, as a fraction")
    element_wander: float = define_field(0.01, 0, 0.1, "Cage play, rms fraction of the spacing")
    waviness_um: float = define_field(0.3, 0, 10, "Waviness of each race at order 2")
    roughness_um: float = define_field(0.03, 0, 3, "Effective roughness at the contacts, rms")
    spall_width_mm: float = define_field(0.3, 1e-3, 200, "Default width of a spall")
    spall_depth_mm: float = define_field(0.1, 1e-4, 20, "Default depth of a spall")
    lip_um: float = define_field(30.0, 0, 1000, "Raised exit edge of a spall 1.1 elements wide")
    debris_um: float = define_field(0.05, 0, 3, "Added roughness from such a spall, rms")

    stator_kg: float = define_field(12.0, 0.01, 1e5, "Mass on the stationary ring")
    stator_n_m: float = define_field(3e4, 1, 1e11, "Stiffness of its suspension or housing")
    stator_n_s_m: float = define_field(2000.0, 0, 1e7, "Its damper to ground")
    rotor_kg: float = define_field(25.0, 0.01, 1e5, "Mass on the rotating ring")
    rotor_n_m: float = define_field(3e5, 1, 1e11, "Stiffness of its tyre or shaft")
    rotor_n_s_m: float = define_field(300.0, 0, 1e7, "Its damper to ground")
    resonance_hz: float = define_field(3600.0, 100, 40_000, "Structural resonance at the sensor")
    resonance_damping: float = define_field(0.03, 0.002, 0.9, "Its damping ratio")
    path_gain: float = define_field(0.1, 0, 10, "Gain of the transmission path above 200 Hz")

    tyre_radius_m: float = define_field(0.28, 0.05, 2, "Rolling radius")
    road_roughness: float = define_field(1.0, 0, 1024, "ISO 8608 class: A is 1, B is 4, C is 16")
    runout_mm: float = define_field(0.2, 0, 10, "Tyre run-out at order 1")
    shocks_per_s: float = define_field(0.5, 0, 50, "Mean rate of road shocks")
    shock_n: float = define_field(2000.0, 0, 1e5, "Median peak force of a shock")
    unbalance_g_m: float = define_field(0.0, 0, 1e5, "Rotor unbalance: mass times radius")
    looseness_n: float = define_field(0.0, 0, 1e5, "Impact force of a loose housing; 0 is tight")
    pole_pairs: int = define_field(16, 1, 100, "Pole pairs of the motor")
    inverter_hz: float = define_field(10_000.0, 1000, 50_000, "Inverter switching frequency")

    pulses_per_turn: int = define_field(1, 1, 4096, "Tacho pulses per revolution")

    @property
    def tone_forces_n(self) -> tuple[float, ...]:
        """The prescribed forces of the motor's three tones and of the inverter's carrier."""
        return (0.0,) * 4

    @field_validator("bearing", mode="before")
    @classmethod
    def _parse_bearing(cls, value: object) -> object:
        return _resolve_bearing(value)

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.bearing.contact_deg > 60:
            raise ValueError("bearing: contact_deg: a radial bearing has at most 60 degrees")
        if self.edge_jitter_deg > 18 / self.pulses_per_turn:
            raise ValueError("edge_jitter_deg: should be under a twentieth of the tacho's pitch")
        return self


class WheelParameters(RigParameters):
    """The rig with presets, and with force tones that stand in for the motor."""

    RANDOM_EFFECTS = (*RigParameters.RANDOM_EFFECTS, "motor", "inverter_n")

    preset: Literal["paper", "cwru", "bench"] = Field(
        "paper", description="The rig; `bench` if `bearing` is given without a preset"
    )
    motor: float = define_field(1.0, 0, 100, "Multiplier of `motor_forces_n`")
    motor_forces_n: tuple[Force, Force, Force] = Field(
        (30.0, 15.0, 5.0), description="Forces at 2, 6 and 12 times the electrical frequency"
    )
    inverter_n: float = define_field(100.0, 0, 1e4, "Force at `inverter_hz`")

    @classmethod
    def get_preset_values(cls, specified: Mapping[str, Any]) -> Mapping[str, Any]:
        preset = specified.get("preset", "bench" if "bearing" in specified else "paper")
        bearing = _resolve_bearing(specified.get("bearing", CWRU["bearing"]))
        if preset == "bench":
            return {"preset": preset, **scale_cwru_rig(bearing)}
        return CWRU if preset == "cwru" else {}

    @property
    def tone_forces_n(self) -> tuple[float, ...]:
        return (*(self.motor * force_n for force_n in self.motor_forces_n), self.inverter_n)


def _resolve_bearing(bearing: object) -> Bearing:
    """Return the geometry for a designation or a table."""
    geometry = validate_config(BearingNameplate, {"bearing": bearing}).bearing
    if geometry is None:
        raise ValueError("bearing: should be a designation or a table of its geometry")
    return geometry


class Spall(TimedFault):
    """A localised surface defect. Its width is measured along the rolling path."""

    width_mm: float | None = define_field(None, 1e-3, 200, "If omitted, `spall_width_mm`")
    depth_mm: float | None = define_field(None, 1e-4, 20, "If omitted, `spall_depth_mm`")
    growth_mm_s: float = define_field(0.0, 0, 100, "Growth, up to half the circumference")
    damage: float = define_field(1.0, 0, 10, "Multiplier of `lip_um` and `debris_um`")


class RaceSpall(Spall):
    """A spall on the inner or the outer race."""

    position_deg: float | None = define_field(
        None, -360, 360, "From the middle of the load zone; on the rotating ring, at a tacho pulse"
    )


class ElementSpall(Spall):
    """A spall on a ball or roller, which contacts each race once per spin revolution."""

    element: int = define_field(1, 1, 200, "Number of the element in the first row")


class CageFault(TimedFault):
    """A broken pocket lets its element skew and jam, once per cage revolution in the load zone."""

    element: int = define_field(1, 1, 200, "Number of the element in the first row")
    interference_um: float = Field(8.0, gt=0, le=100, description="Peak interference")


FAULTS = frozendict[str, type[TimedFault]](
    inner=RaceSpall, outer=RaceSpall, ball=ElementSpall, cage=CageFault, **SENSOR_FAULTS
)
