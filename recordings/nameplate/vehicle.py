"""The nameplate keys of a vehicle with in-wheel motors and a range extender."""

from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field

from recordings.machines import MachineType
from recordings.nameplate.engine import ENGINE, EngineNameplate
from recordings.nameplate.motor import MOTOR, MotorNameplate

Location = Literal["front_left", "front_right", "rear_left", "rear_right"]
LOCATIONS: tuple[str, ...] = get_args(Location)


class VehicleNameplate(MotorNameplate, EngineNameplate):
    """The nameplate keys of a vehicle: those of its equal motors, those of its engine, and these.

    Parameters
    ----------
    locations : sequence of str, optional
        The names of the wheels. A wheel's channels are named `vibration_<location>`,
        `tacho_<location>`, `current_a_<location>` and so on.
    """

    IDENTIFYING_KEYS: ClassVar[Any] = ("locations",)
    CHANNEL_KEYS: ClassVar[Any] = EngineNameplate.CHANNEL_KEYS

    locations: Annotated[tuple[str, ...], Field(max_length=16)] = ()


VEHICLE = MachineType(
    VehicleNameplate, frozendict(**MOTOR.fault_kinds, **ENGINE.fault_kinds), "simulator:Vehicle"
)
