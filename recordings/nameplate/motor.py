"""The nameplate keys of a three-phase motor."""

from typing import Annotated, Any, ClassVar

from pydantic import Field, PositiveFloat

from recordings.machines import FaultKind, MachineType
from recordings.nameplate.bearing import WHEEL, BearingNameplate

CURRENT_KEYS = ("current_a", "current_b", "current_c")
VOLTAGE_KEYS = ("voltage_a", "voltage_b", "voltage_c")


class MotorNameplate(BearingNameplate):
    """The nameplate keys of a three-phase motor, beside those of its bearing.

    Parameters
    ----------
    current_a, current_b, current_c : str, optional
        Names of the phase-current channels. With two sensors, omit `current_c`.
    voltage_a, voltage_b, voltage_c : str, optional
        Names of the channels of the phase voltages or their commands.
    rotor_angle : str, optional
        Name of the channel of the mechanical rotor angle [rad].
    slots : int, optional
        Stator slots of a permanent-magnet motor with a tooth-coil winding.
    resistance_ohm, inductance_mh : float, optional
        Phase resistance [Ω] and synchronous inductance [mH].
    rated_current_a : float, optional
        Peak phase current at the torque limit [A]. Setting it states that the star point is
        isolated and that the current sensors are calibrated, which enables their test.
    """

    IDENTIFYING_KEYS = ("current_a",)
    CHANNEL_KEYS: ClassVar[Any] = ("tacho", *CURRENT_KEYS, *VOLTAGE_KEYS, "rotor_angle")

    current_a: str | None = None
    current_b: str | None = None
    current_c: str | None = None
    voltage_a: str | None = None
    voltage_b: str | None = None
    voltage_c: str | None = None
    rotor_angle: str | None = None
    slots: Annotated[int, Field(ge=3, le=1000)] | None = None
    resistance_ohm: PositiveFloat | None = None
    inductance_mh: PositiveFloat | None = None
    rated_current_a: PositiveFloat | None = None

    @property
    def slot_order(self) -> float | None:
        """The electrical order of the slot harmonic, if a healthy rotor has no flux at it."""
        if not (self.slots and self.pole_pairs and 0.5 <= 2 * self.pole_pairs / self.slots <= 1.5):
            return None
        order = 1 - self.slots / self.pole_pairs
        return None if order % 2 == 1 else order


MOTOR = MachineType(
    MotorNameplate,
    frozendict(
        open_phase=FaultKind("an open phase"),
        open_switch=FaultKind("an open inverter switch"),
        current_sensor=FaultKind("a current-sensor error"),
        inter_turn=FaultKind("an inter-turn short circuit"),
        demagnetisation=FaultKind("partial demagnetisation", is_switchable=False),
        eccentricity=FaultKind("rotor eccentricity", is_switchable=False),
        **WHEEL.fault_kinds,
    ),
    "simulator:Motor",
)
