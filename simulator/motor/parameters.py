"""The motor's parameters, set-points, faults and channels."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from simulator.faults import TimedFault
from simulator.parameters import define_field
from simulator.sensors.channels import ChannelSpec
from simulator.wheel import parameters as wheel

type Phase = Literal["a", "b", "c"]

CURRENTS = ("current_a", "current_b", "current_c")
VOLTAGES = ("voltage_a", "voltage_b", "voltage_c")
# In the order of the kernel's output. It applies the current sensors' gains and offsets itself.
ELECTRICAL_CHANNELS = frozendict(
    **dict.fromkeys(CURRENTS, ChannelSpec("Measured phase current", "A", 0.3, (-1000, 1000))),
    **dict.fromkeys(VOLTAGES, ChannelSpec("Phase voltage command, at the time it acts", "V")),
    rotor_angle=ChannelSpec("Mechanical angle of the d axis, 0 to 2π", "rad", is_filtered=False),
    torque=ChannelSpec("Air-gap torque, with cogging", "N m"),
    fault_current=ChannelSpec("Current in the shorted turns", "A"),
)
CHANNELS = wheel.CHANNELS | ELECTRICAL_CHANNELS


class MotorSetpoints(wheel.WheelSetpoints):
    """The parameters that `Motor.set` can change during a run."""

    rpm: float = define_field(450.0, 0, 30_000, "Speed, which the load imposes")
    torque_nm: float = define_field(100.0, -1e5, 1e5, "Torque command; negative for braking")


class MotorParameters(MotorSetpoints, wheel.RigParameters):
    """The defaults are a plausible motor for a 16-inch rim, not a measured one."""

    RANDOM_EFFECTS = (*wheel.RigParameters.RANDOM_EFFECTS, "dead_time_us")

    slots: int = define_field(36, 3, 300, "Stator slots; each tooth has a coil, all in series")
    turns_per_coil: int = define_field(10, 1, 1000, "Turns of one coil")
    resistance_ohm: float = define_field(0.045, 1e-4, 100, "Phase resistance")
    inductance_mh: float = define_field(0.6, 1e-2, 1000, "Synchronous inductance, Ld = Lq")
    flux_wb: float = define_field(0.1134, 1e-3, 10, "Magnet flux linkage of a phase, peak")
    cogging_nm: float = define_field(1.5, 0, 100, "Cogging torque, peak")
    gap_radius_mm: float = define_field(160.0, 10, 1000, "Radius of the air gap")
    stack_mm: float = define_field(50.0, 5, 1000, "Axial length of the stator")
    air_gap_mm: float = define_field(1.2, 0.2, 10, "Mechanical air gap")
    magnet_mm: float = define_field(5.0, 1, 50, "Magnet thickness")
    stator_mode_hz: float = define_field(2200.0, 100, 10_000, "Stator mode that the teeth excite")
    stator_mode_kg: float = define_field(3.3, 0.1, 1e6, "Its modal mass at the sensor")

    dc_link_v: float = define_field(400.0, 10, 2000, "DC link voltage")
    dead_time_us: float = define_field(1.0, 0, 5, "Inverter dead time")
    pwm: bool = Field(True, description="Switch the inverter; false applies each period's mean")
    current_loop_hz: float = define_field(500.0, 10, 5000, "Bandwidth of the current controller")
    torque_limit_nm: float = define_field(400.0, 0.1, 1e5, "Torque at the current limit")

    @property
    def torque_constant_nm_a(self) -> float:
        return 1.5 * self.pole_pairs * self.flux_wb

    @property
    def rated_current_a(self) -> float:
        return self.torque_limit_nm / self.torque_constant_nm_a

    @property
    def nameplate_keys(self) -> dict[str, Any]:
        keys = self.model_dump(include={"pole_pairs", "slots", "resistance_ohm", "inductance_mh"})
        return keys | {"rated_current_a": round(self.rated_current_a, 3)}

    @model_validator(mode="after")
    def _check_drive(self) -> Self:
        is_balanced = self.slots // math.gcd(self.slots, self.pole_pairs) % 3 == 0
        if not (is_balanced and 0.5 <= 2 * self.pole_pairs / self.slots <= 1.5):
            raise ValueError(
                f"slots, pole_pairs: {self.slots} slots and {self.pole_pairs} pole pairs do not "
                "give a balanced three-phase tooth-coil winding"
            )
        if self.inductance_mh / 1e3 / self.resistance_ohm < 2 / self.inverter_hz:
            raise ValueError("inductance_mh, resistance_ohm: L/R should be at least 2 PWM periods")
        if self.current_loop_hz > self.inverter_hz / 10:
            raise ValueError("current_loop_hz: should be at most a tenth of inverter_hz")
        return self


class ElectricalFault(TimedFault):
    """A fault of the motor, its inverter or its current sensors."""


class PhaseFault(ElectricalFault):
    """A fault in one phase."""

    phase: Phase = Field("a", description="The affected phase: `a`, `b` or `c`")


class InterTurn(PhaseFault):
    """A resistance bridges some turns of one coil."""

    turns: int = define_field(3, 1, 1000, "Number of shorted turns")
    resistance_ohm: float = define_field(1e-3, 0, 1e3, "Resistance of the short circuit")


class OpenPhase(PhaseFault):
    """A phase carries no current."""


class OpenSwitch(PhaseFault):
    """A transistor never conducts; its diode still does."""

    side: Literal["upper", "lower"] = Field("upper", description="`upper` or `lower`")


class CurrentSensor(PhaseFault):
    """A current sensor has an offset or a gain error, on which the controller acts."""

    offset_a: float = define_field(0.0, -500, 500, "Offset; 3 A if neither key is specified")
    gain: float = define_field(1.0, 0, 2, "Factor on the measured current")


class Demagnetisation(ElectricalFault):
    """Adjacent magnets lose a part of their flux."""

    fraction: float = Field(0.5, gt=0, le=1, description="Fraction of the flux that is lost")
    magnets: int = define_field(1, 1, 200, "Number of affected magnets")


class Eccentricity(ElectricalFault):
    """The rotor is off centre, which gives an unbalanced magnetic pull."""

    dynamic_mm: float = define_field(
        0.0, 0, 10, "Rotating offset; 30 % of the gap if neither is set"
    )
    static_mm: float = define_field(0.0, 0, 10, "Stationary offset")
    position_deg: float = define_field(0.0, -360, 360, "Its narrowest gap, from the load zone")


FAULTS = frozendict[str, type[TimedFault]](
    inter_turn=InterTurn,
    open_phase=OpenPhase,
    open_switch=OpenSwitch,
    current_sensor=CurrentSensor,
    demagnetisation=Demagnetisation,
    eccentricity=Eccentricity,
    **wheel.FAULTS,
)
